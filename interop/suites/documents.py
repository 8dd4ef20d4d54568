"""Marks in real documents, sent by a form, as JSON and by PUT; the rule pack; and speed."""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from checks import unseen
from documents import files, sending, timing
from lab import captures, origin
from lab.browser import open_browser
from lab.deployment import Deployment, deploy, trust_in_chromium
from lab.processes import Workspace
from lab.report import Report, require
from lab.routes import BLIND, SPLIT

MARK, TWIN = "Company Confidential", "Company Picnic Notes"
PACK = Path(__file__).parents[2] / "rules/leaks"
PARTS = ["uploads", "pack", "speed"]

SOLO = replace(BLIND, name="solo", host=origin.SOLO)
PAIRED = replace(BLIND, name="paired", host=origin.PAIRED)
ROUTES = (SOLO, PAIRED, replace(SPLIT, host=origin.SOLO))


@contextmanager
def deploy_list(workspace: Workspace, flag: str, *options: str) -> Iterator[Deployment]:
    workspace.run("bb-rules", "compile", flag, "marks.txt")
    split = ["--classifier", "classifier.conf", "--origin-ca", "site-ca.pem"]
    with deploy(workspace, *split, *options) as deployment:
        # A browser would be shown the preparation's progress in place of the form.
        for route in (SOLO, PAIRED):
            deployment.expect(200, "form", sending.url_of(route, "/form.html"))
        yield deployment


def check_uploads(report: Report, workspace: Workspace, is_short: bool) -> None:
    marked = files.make(workspace, "marked", MARK, is_short)
    twins = files.make(workspace, "twins", TWIN, is_short)
    report.figure(f"{len(marked)} files: {' '.join(path.name for path in marked)}")
    (workspace.folder / "marks.txt").write_text(MARK)
    (workspace.folder / "classifier.conf").write_text("blind via=link\nsplit\n")
    workspace.run("bb-mbox", "make-ca")
    trust_in_chromium(workspace, SPLIT.authority)
    with origin.serve(workspace):
        (workspace.folder / "www").mkdir(exist_ok=True)
        (workspace.folder / "www/form.html").write_text(sending.FORM)
        for kind, flag in (("secret", "--keywords"), ("public", "--public-keywords")):
            with deploy_list(workspace, flag) as deployment, open_browser(workspace) as browser:
                for route in ROUTES:
                    senders = {
                        "Chromium's form": sending.by_form(browser, route),
                        "JSON": sending.by_json(deployment, route),
                        "PUT": sending.by_put(deployment, route),
                    }
                    for way, send in senders.items():
                        with report.check(f"{kind}, {route.name}, {way}: only the twins arrive"):
                            for file, twin in zip(marked, twins, strict=True):
                                sending.require_blocked(deployment, send, file)
                                sending.require_intact(deployment, send, twin)
        check_unopened(report, workspace, twins[0])


def check_unopened(report: Report, workspace: Workspace, file: Path) -> None:
    locked = workspace.folder / "locked.zip"
    workspace.run("zip", "-j", "--password", "secret", locked, file)
    with (
        deploy_list(workspace, "--keywords", "--block-unopened") as deployment,
        report.check("with --block-unopened, no byte of an encrypted archive arrives"),
    ):
        for route in ROUTES:
            sending.require_blocked(deployment, sending.by_put(deployment, route), locked)
            require("document_encrypted" in str(deployment.events()[-3:]), deployment.events()[-3:])


def check_pack(report: Report, workspace: Workspace, is_short: bool) -> None:
    if not (corpus := os.environ.get("BB_CORPUS")):
        return report.not_run("the rule pack's false alerts", "BB_CORPUS is not set")
    harmless = captures.read(Path(corpus) / "oracle/harmless.pcap.gz")
    documents = [response.partition(b"\r\n\r\n")[2] for _, response in harmless]
    if not is_short:
        documents += [path.read_bytes() for path in unseen.pages()]
    captures.write(workspace.folder / "made.pcap", list(map(captures.upload, documents)))
    with report.check("the rule pack raises no alert on harmless documents that are uploaded"):
        output = workspace.run("bb-mbox", "scan", "--public-rules", PACK, "--pcap", "made.pcap")
        events = [json.loads(line) for line in output.splitlines()]
        report.figure(f"{len(events)} events in {len(documents)} documents")
        require(not events, events)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="fewer and smaller files")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="run these parts")
    options, report = parser.parse_args(), Report()
    checks = {"uploads": check_uploads, "pack": check_pack, "speed": timing.check}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        workspace = Workspace(Path(folder))
        workspace.set_up_network(origin.HOSTS)
        workspace.run("bb-rules", "keygen")
        for part in options.only:
            checks[part](report, workspace, options.short)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
