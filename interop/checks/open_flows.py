"""The memory of a scan whose flows are all open at once."""

import json
from pathlib import Path

from lab import captures
from lab.processes import Workspace
from lab.report import Report, require

from .conformance import RULE_SETS, scan
from .scaling import cost

# The most kilobytes for a flow: between two exchanges, and in the middle of a response.
KILOBYTES = {"plain": (5, 12), "screened": (100, 100)}
# Loading the rules peaks above a scan's steady memory, and so would hide the first flows.
FEWER, MORE = {"plain": 5_000, "screened": 2_000}, {"plain": 20_000, "screened": 6_000}
TOTAL_MEBIBYTES = 64
# So many flows keep buffers and tables, which the total leaves out.
BUSY = 64

REQUEST = (
    "GET /search/results.html?q={}&lang=en HTTP/1.1\r\nHost: www.example.com\r\n"
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko)"
    " Chrome/120.0.0.0 Safari/537.36\r\n"
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8\r\n"
    "Accept-Language: en-US,en;q=0.9\r\nAccept-Encoding: gzip, deflate, br\r\n"
    "Referer: http://www.example.com/\r\nCookie: session=0123456789abcdef\r\n\r\n"
)
HEAD = "HTTP/1.1 200 OK\r\nServer: nginx\r\nContent-Type: text/html\r\nContent-Length: {}\r\n\r\n"
BODY = b"<html><head><title>Results</title></head><body>Nothing was found.</body></html>"


def write(workspace: Workspace, flows: int, body: bytes, *, is_cut: bool) -> Path:
    """If a response `is_cut`, its last bytes come only once every flow has sent the others."""
    response = HEAD.format(len(body)).encode() + body
    parts = [response[:-20], response[-20:]] if is_cut else [response]
    turns = [
        [(1, REQUEST.format(nth).encode()), *((-1, part) for part in parts)] for nth in range(flows)
    ]
    captures.write_turns(path := workspace.folder / "open.pcap", turns, at_once=True)
    return path


def check(report: Report, workspace: Workspace, corpus: Path, via: str, is_short: bool) -> None:
    rules = corpus / "rules" / RULE_SETS[0]
    check_each(report, workspace, rules, via)
    if not is_short:
        # Compiling all the rules would take more memory than the flows may.
        check_total(report, workspace, rules / "emerging-web_client.rules", via)
        check_alerts(report, workspace, corpus, via)


def check_each(report: Report, workspace: Workspace, rules: Path, via: str) -> None:
    for is_cut, most in zip((False, True), KILOBYTES[via], strict=True):
        where = "in the middle of a response" if is_cut else "between exchanges"
        with report.check(f"{via}: a flow that is open {where} takes at most {most} kB"):
            few, many = (
                cost(workspace, rules, write(workspace, flows, BODY, is_cut=is_cut), "--via", via)[
                    1
                ]
                for flows in (FEWER[via], MORE[via])
            )
            each = (many - few) * 1000 / (MORE[via] - FEWER[via])
            report.figure(f"{each:.1f} kB each; {MORE[via]} flows peak at {many:.0f} MB")
            require(each <= most, each)


def check_total(report: Report, workspace: Workspace, rules: Path, via: str) -> None:
    with report.check(f"{via}: past --flow-memory, flows are closed and logged, and it holds"):
        options = ["--via", via, "--flow-memory", str(TOTAL_MEBIBYTES)]
        body, flows = BODY * 300, 5_000 if via == "plain" else 1_500
        _, alone = cost(workspace, rules, write(workspace, BUSY, body, is_cut=True), *options)
        capture = write(workspace, flows, body, is_cut=True)
        _, peak = cost(workspace, rules, capture, *options)
        output = workspace.run("bb-mbox", "scan", "--rules", rules, "--pcap", capture, *options)
        names = [json.loads(line).get("anomaly", {}).get("event") for line in output.splitlines()]
        evicted = names.count("blindbox.undecided.flow_evicted")
        report.figure(f"{evicted} evictions; {peak - alone:.0f} MB more than with {BUSY} flows")
        require(evicted and peak - alone <= 1.5 * TOTAL_MEBIBYTES, (evicted, peak, alone))


def check_alerts(report: Report, workspace: Workspace, corpus: Path, via: str) -> None:
    with report.check(f"{via}: flows that rest between their packets raise the same alerts"):
        turns = [
            [
                (way, part)
                for way, text in ((1, request), (-1, response))
                for part in (text[: len(text) // 2], text[len(text) // 2 :])
            ]
            for request, response in captures.read(corpus / "oracle/aimed.pcap.gz")
        ]
        # A threshold or a host's bit depends on the order of the flows.
        sids = set(map(int, (corpus / "oracle/compared-sids.txt").read_text().split()))
        raised = []
        for at_once in (False, True):
            captures.write_turns(path := workspace.folder / "aimed.pcap", turns, at_once=at_once)
            alerts = scan(workspace, corpus / "rules" / RULE_SETS[0], path, "--via", via)
            raised.append({alert for alert in alerts if alert[1] in sids})
        report.figure(f"{len(raised[1])} alerts")
        require(raised[0] and raised[0] == raised[1], raised[0] ^ raised[1])
