"""Verdicts on captures, against those that Suricata recorded."""

import argparse
import json
import os
import resource
import sys
import tempfile
from pathlib import Path

from lab.processes import Argument, Workspace
from lab.report import Report, require

RULE_SETS = ["et-suricata-2025", "et-2015", "snort2-community", "snort3-community"]

# Cases of suricata-verify that need something which is not built.
NO_HTTP2 = "HTTP/2 is not decoded"
NOT_BUILT = {
    "bug-5780-01-http2-header": NO_HTTP2,
    "http-request-header": "http.request_header and http.response_header are not supported",
    "http2-keywords2": NO_HTTP2,
    "tcp-fastopen-07": NO_HTTP2,
    "transform-header-lowercase": NO_HTTP2,
}

Alerts = set[tuple[int, int]]


def scan(workspace: Workspace, rules: Path, capture: Path, *options: Argument) -> Alerts:
    """Each alert's client port and sid."""
    output = workspace.run("bb-mbox", "scan", "--rules", rules, "--pcap", capture, *options)
    events = [json.loads(line) for line in output.splitlines()]
    return {
        (max(event["src_port"], event["dest_port"]), event["alert"]["signature_id"])
        for event in events
        if event["event_type"] == "alert"
    }


def rows(table: Path) -> list[list[str]]:
    return [line.split() for line in table.read_text().splitlines()[1:]]


def check_oracle(report: Report, workspace: Workspace, corpus: Path) -> None:
    rules, oracle = corpus / "rules" / RULE_SETS[0], corpus / "oracle"
    with report.check("at least 99.5% of Suricata's alerts, and at most 0.5% extra"):
        compared = set(map(int, (oracle / "compared-sids.txt").read_text().split()))
        expected = {(int(port), int(sid)) for port, sid in rows(oracle / "aimed.tsv")}
        raised = {a for a in scan(workspace, rules, oracle / "aimed.pcap.gz") if a[1] in compared}
        missed, extra = expected - raised, raised - expected
        report.figure(f"of {len(expected)} alerts, {len(missed)} missed; {len(extra)} extra")
        require(max(len(missed), len(extra)) <= 0.005 * len(expected), (missed, extra))

    with report.check("harmless documents raise nothing, and the rules take at most 500 MB"):
        raised = scan(workspace, rules, oracle / "harmless.pcap.gz")
        megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000
        report.figure(f"peak memory {megabytes:.0f} MB")
        require(not raised and megabytes <= 500, raised)


def check_cases(report: Report, workspace: Workspace, corpus: Path) -> None:
    for case in sorted(path for path in (corpus / "suricata-verify").iterdir() if path.is_dir()):
        if case.name in NOT_BUILT:
            report.not_run(f"suricata-verify {case.name}", NOT_BUILT[case.name])
            continue
        with report.check(f"suricata-verify {case.name}"):
            alerts = scan(workspace, case / "test.rules", next(case.glob("input.pcap*")))
            fired = {sid for _, sid in alerts}
            expected = rows(case / "expected.tsv")
            wrong = [sid for sid, fires in expected if (int(sid) in fired) != (fires == "yes")]
            require(expected and not wrong, wrong)


def check_blind(report: Report, workspace: Workspace, corpus: Path) -> None:
    rules, capture = corpus / "rules" / RULE_SETS[0], corpus / "oracle/aimed.pcap.gz"
    with report.check("blind verdicts equal plaintext ones for every exact rule"):
        workspace.run("bb-rules", "keygen")
        workspace.run("bb-rules", "compile", "--rules", rules)
        listing = map(str.split, workspace.run("bb-rules", "inspect", "--rules").splitlines())
        exact = {int(row[0].split(":")[1]) for row in listing if row[1] == "exact"}
        plain, blind = (
            {alert for alert in scan(workspace, rules, capture, "--via", via) if alert[1] in exact}
            for via in ("plain", "classic")
        )
        report.figure(f"{len(plain)} alerts of {len(exact)} exact rules")
        require(len(plain) > 500 and plain == blind, plain ^ blind)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="leave out the blind replay")
    is_short = parser.parse_args().short
    report = Report()
    if not os.environ.get("BB_CORPUS"):
        report.not_run("every check", "BB_CORPUS is not set")
        return report.finish()

    corpus = Path(os.environ["BB_CORPUS"]).resolve()
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        check_oracle(report, workspace, corpus)
        for name in RULE_SETS:
            with report.check(f"{name} loads with no bad line"):
                capture = corpus / "suricata-verify/bug-814/input.pcap"
                scan(workspace, corpus / "rules" / name, capture, "--strict")
        check_cases(report, workspace, corpus)
        if not is_short:
            check_blind(report, workspace, corpus)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
