"""The classic profile with the real programs: curl and Chromium to caddy, solo and paired."""

import argparse
import os
import re
import sys
import tempfile
from pathlib import Path

from checks.browsing import MARKER, SAMPLES, check_bulk, check_chromium, check_curl, write_site
from checks.conformance import RULE_SETS
from lab import origin
from lab.deployment import SITES, Deployment, deploy
from lab.processes import Workspace
from lab.report import Report, require

FEW_ET_FILES = ["emerging-web_server.rules", "emerging-web_client.rules"]


def compile_rules(workspace: Workspace, more: list[Path]) -> dict[int, str]:
    """Returns the status of each rule by its sid."""
    choices = ["--profile", "classic", "--strict", "--response-depth", "all"]
    workspace.run("bb-rules", "compile", *choices, *SAMPLES, *more)
    rows = [row.split("\t") for row in workspace.run("bb-rules", "inspect", "--rules").splitlines()]
    return {int(row[0].removeprefix("1:")): row[1] for row in rows if row[0].startswith("1:")}


def check_failures(report: Report, lab: Deployment) -> None:
    with report.check("solo works with a TLS 1.2 server"):
        lab.expect(200, MARKER, f"https://{origin.OLD_TLS}")

    with report.check("a certificate for another name, or from nobody, gives an error page"):
        for host in (origin.WRONG_NAME, origin.UNTRUSTED):
            lab.expect(502, "certificate is not valid", f"https://{host}")

    with report.check("a paired server refuses a client that goes round the middlebox"):
        direct = lab.workspace.attempt("curl", "-sS", "--cacert", "site-ca.pem", SITES["paired"])
        require(direct.returncode != 0 and MARKER not in direct.stdout, direct)

    with report.check("a stopped middlebox gives a page that says what to do"):
        lab.middlebox.stop()
        try:
            lab.expect(502, "Check your connection", SITES["solo"])
        finally:
            lab.middlebox.start()


def check_state(report: Report, lab: Deployment) -> None:
    folder = lab.workspace.folder
    with report.check("each mode prepared once, and a restart of all three prepares nothing"):
        for daemon in lab.daemons:
            daemon.stop()
            daemon.start()
        for site in SITES.values():
            lab.expect(200, MARKER, site)
        require(lab.preparations() == len(SITES), lab.middlebox.log())

    with report.check("secret files are private to their owner"):
        secrets = [folder / name for name in ("signing.key", "middlebox.key", "rules.bundle")]
        secrets += [folder / "proxy/ca.key", *folder.glob("*/preparations/*")]
        shared = [path for path in secrets if path.stat().st_mode & 0o077]
        require(len(secrets) >= 9 and not shared, (secrets, shared))

    with report.check("the middlebox's logs, state and decrypted link input hold no marker"):
        stored = list(folder.glob("mbox/preparations/*"))
        held = [folder / "eve.json", lab.middlebox.log_path, folder / "input", *stored]
        record = (folder / "input").read_bytes()
        require(stored and origin.PAIRED.encode() in record, "the record is incomplete")
        report.figure(f"{len(record) / 1e6:.0f} MB of link input searched")
        for path in held:
            content = path.read_bytes().lower()
            for start in range(0, len(MARKER) - 7, 4):
                fragment = MARKER[start : start + 8].lower().encode()
                require(fragment not in content, f"{path.name} holds {fragment!r}")


def check_public_rules(
    report: Report, lab: Deployment, files: list[Path], statuses: dict[int, str]
) -> None:
    with report.check("at least 300 Emerging Threats rules are loaded, and they fire"):
        running = [sid for sid, status in statuses.items() if status != "unsupported"]
        running = [sid for sid in running if sid >= 2_000_000]
        report.figure(f"{len(running)} Emerging Threats rules running")
        require(len(running) >= 300, len(running))
        require(f"enforcing {len(running) + 8} rules" in lab.middlebox.log(), lab.middlebox.log())

        # Rules for any port whose only test is one plain content in the URI.
        simple = re.compile(
            r"^alert http \S+ any -> \S+ (?:any|\$HTTP_PORTS) "
            r'.*?; flow:[\w,]*to_server[\w,]*; http\.uri; content:"([\w./=?&-]+)";'
            r"(?: nocase;| fast_pattern;)* (?:reference|classtype).* sid:(\d+);",
            re.MULTILINE,
        )
        found = [match for file in files for match in simple.findall(file.read_text())]
        aimed = [(text, int(sid)) for text, sid in found if statuses[int(sid)] == "exact"][:40]
        require(len(aimed) >= 5, aimed)
        for site in SITES.values():
            before = len(lab.events())
            for text, _ in aimed:
                lab.curl(f"{site}/?{text}")
            raised = {event["alert"]["signature_id"] for event in lab.events()[before:]}
            require(raised >= {sid for _, sid in aimed}, (aimed, raised))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="move 3 MB, under fewer rules")
    is_short = parser.parse_args().short
    corpus = os.environ.get("BB_CORPUS")
    public = Path(corpus).resolve() / "rules" / RULE_SETS[0] if corpus else None
    few = [public / name for name in FEW_ET_FILES] if public else []
    many = sorted(public.glob("*.rules")) if public and not is_short else few

    report = Report()
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        workspace.set_up_network(origin.HOSTS)
        write_site(workspace.folder / "www")
        workspace.run("bb-rules", "keygen")
        with origin.serve(workspace):
            compile_rules(workspace, few)
            with deploy(workspace, "--danger-record-input", "input") as lab:
                for mode, site in SITES.items():
                    check_curl(report, lab, mode, site, is_classic=True)
                    check_chromium(report, lab, mode, site)
                check_failures(report, lab)
                check_state(report, lab)

            # Without the recording, which would take gigabytes here.
            statuses = compile_rules(workspace, many)
            with deploy(workspace) as lab:
                check_bulk(report, lab, 3 if is_short else 100)
                if many:
                    check_public_rules(report, lab, many, statuses)
                else:
                    report.not_run("the Emerging Threats rules", "BB_CORPUS is not set")
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
