"""Public rules: their targets on captures, and then curl and Chromium under Emerging Threats."""

import argparse
import json
import os
import re
import sys
import tempfile
from pathlib import Path

from checks import browsing, conformance, price
from lab import captures, origin
from lab.deployment import PROXY, SITES, Deployment, deploy
from lab.processes import Argument, Workspace
from lab.report import Report, require

from .screened import SQL_PATH, SQL_SID

TARGET = Path(__file__).resolve().parents[2] / "target"
LINK_PORT = 8440
COUNTERS = f"""
table inet link {{
    counter up {{}}
    counter down {{}}
    chain output {{
        type filter hook output priority 0;
        tcp dport {LINK_PORT} counter name up;
        tcp sport {LINK_PORT} counter name down;
    }}
}}
"""


def check_captures(bench: price.Bench, is_short: bool) -> None:
    stats, alerts = bench.scan(bench.corpus / "oracle/harmless.pcap.gz")
    with bench.report.check("harmless documents give no report, and show no text"):
        shown = [stats[name] for name in ("reports", "revealed_bytes", "flows_openable", "asks")]
        require(stats["flows"] == 86 and not alerts and not any(shown), (stats, alerts))
    bench.at_most("set-up", stats["prep_bytes"] / 1e6, 3, " MB")
    if is_short:
        return
    stats, alerts = bench.scan(bench.corpus / "oracle/aimed.pcap.gz")
    with bench.report.check("all of Suricata's alerts, and no other, with no text shown"):
        expected, missed, extra = conformance.score(bench.corpus, alerts)
        bench.report.figure(f"of {len(expected)} alerts, {len(missed)} missed; {len(extra)} extra")
        require(expected and not missed and not extra, (missed, extra))
        require(stats["revealed_bytes"] == stats["flows_opened"] == 0, stats)


def link_bytes(workspace: Workspace) -> dict[str, int]:
    """The bytes of the client's links since the last call, with their TCP and IP headers."""
    listed = json.loads(workspace.run("nft", "-j", "reset", "counters"))["nftables"]
    return {each["counter"]["name"]: each["counter"]["bytes"] for each in listed[1:]}


def check_price(bench: price.Bench, lab: Deployment) -> None:
    workspace, site = lab.workspace, SITES["solo"]
    pages: list[Argument] = []
    for nth, (_, response) in enumerate(captures.read(bench.corpus / "oracle/harmless.pcap.gz")):
        (workspace.folder / f"www/{nth}.html").write_bytes(response.partition(b"\r\n\r\n")[2])
        pages += ["--output", "/dev/null", f"{site}/{nth}.html"]
    (workspace.folder / "counters.nft").write_text(COUNTERS)
    workspace.run("nft", "-f", "counters.nft")
    written = "%{http_version} %{http_code} %header{content-encoding}\n"
    options = ["--http2", "--header", "Accept-Encoding: gzip", "--write-out", written]
    done = lab.curl(str(pages.pop()), *options, *pages)
    sent = link_bytes(workspace)
    with bench.report.check("the harmless pages come gzipped, over HTTP/2"):
        require(done.stdout.splitlines() == ["2 200 gzip"] * 86, done)
    bench.at_most("bytes up for each byte down", sent["up"] / sent["down"], 0.05, "")


def check_recorded(report: Report, lab: Deployment) -> None:
    with report.check("the middlebox has received no text, and no room for tags"):
        record = lab.workspace.folder / "input.bin"
        text = f"{browsing.MARKER} ".encode() * 40_000
        (lab.workspace.folder / "body").write_bytes(text)
        before = record.stat().st_size
        lab.expect(200, "", f"{SITES['solo']}/upload", "--data-binary", "@body")
        received = record.read_bytes()
        require(origin.SOLO.encode() in received, "the record is incomplete")
        require(
            not re.search(f"{browsing.MARKER}|passwd|UNION|unescape".encode(), received), "text"
        )
        require(len(text) < len(received) - before < 1.03 * len(text), len(received) - before)


def check_pages(report: Report, lab: Deployment) -> None:
    def page(path: str, name: str) -> str:
        screenshot = f"--screenshot={TARGET / name}.png"
        return lab.chromium(f"http://{PROXY}{path}", screenshot, "--window-size=1200,900")

    with report.check("the proxy's pages list the public rules, searchably, and the reports"):
        require("Public rules in force" in page("/", "asks"), "no link")
        found = page("/rules?q=ETC%2Fpasswd+traversal", "public-rules")
        require("1:1000001" in found and "1:1000002" not in found, found)
        reports = page("/reports", "reports")
        require("Path traversal to /etc/passwd" in reports and origin.PAIRED in reports, reports)
        require(browsing.MARKER not in reports, reports)


def check_live(report: Report, workspace: Workspace, bench: price.Bench | None) -> None:
    inputs: list[Argument] = ["--public-keywords", browsing.RULES / "watermarks.txt"]
    inputs += ["--public-rules", browsing.RULES, *([bench.rules] if bench else [])]
    summary = workspace.run("bb-rules", "compile", "--privacy", "probable-cause", *inputs)
    with report.check("the manifest names the public rules, and no others"):
        workspace.run("bb-rules", "disclose")
        manifest = re.findall(r"Manifest .*", summary)[0]
        require(manifest in workspace.run("bb-rules", "verify", *inputs), manifest)
        require(workspace.attempt("bb-rules", "verify", *inputs[2:]).returncode, "it verified")
    with deploy(workspace, "--danger-record-input", "input.bin", privacy="probable-cause") as lab:
        for mode, site in SITES.items():
            browsing.check_curl(report, lab, mode, site)
            browsing.check_chromium(report, lab, mode, site)
            if bench:
                with report.check(f"{mode}: a regex of Emerging Threats is logged once"):
                    before = len(lab.events())
                    lab.curl(site + SQL_PATH)
                    sids = [e.get("alert", {}).get("signature_id") for e in lab.events()[before:]]
                    require(sids.count(SQL_SID) == 1, sids)
        with report.check("nothing was prepared, and nothing is undecided"):
            require(lab.preparations() == 0, lab.middlebox.log())
            undecided = [event for event in lab.events() if "undecided" in str(event)]
            require(not undecided, undecided)
        check_recorded(report, lab)
        check_pages(report, lab)
        if bench:
            check_price(bench, lab)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="leave out the aimed exchanges")
    is_short, report = parser.parse_args().short, Report()
    with tempfile.TemporaryDirectory() as folder:
        workspace, bench = Workspace(Path(folder)), None
        if corpus := os.environ.get("BB_CORPUS"):
            bench = price.Bench(report, workspace, Path(corpus).resolve(), "--public-rules")
            check_captures(bench, is_short)
        else:
            report.not_run("the targets, and Emerging Threats", "BB_CORPUS is not set")
        workspace.set_up_network(origin.HOSTS)
        browsing.write_site(workspace.folder / "www")
        workspace.run("bb-rules", "keygen")
        with origin.serve(workspace):
            check_live(report, workspace, bench)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
