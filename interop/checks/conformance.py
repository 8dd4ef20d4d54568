"""Verdicts on captures, against those that Suricata recorded."""

import json
import re
from pathlib import Path

from lab.processes import Argument, Workspace
from lab.report import Report, require

RULE_SETS = ["et-suricata-2025", "et-2015", "snort2-community", "snort3-community"]

# The rules that their publisher has left with no setter for their bit.
DEAD_RULES = {"et-2015": 1}

# The cases of `suricata-verify-more` that give another verdict, each with the reason.
KNOWN_MISSES = {
    "bug-1450-03": "a certificate's wrong length is not told from its other faults",
    "decode-teredo-01": "`flow.age` runs on TCP alone",
    "file-match-crossed": "all of a rule's tests on files must hold in one file",
    "http-event-chunk": "events come from a message's head, and a chunk's extension is in its body",
    "http2-userinfo-authority": "its HTTP/2 is taken as malformed, and logged as undecided",
    "websocket": "`frame:` is not supported",
}

Alerts = set[tuple[int, int]]


def scan(
    workspace: Workspace, rules: Path, capture: Path, *options: Argument, flag: str = "--rules"
) -> Alerts:
    """Each alert's client port and sid."""
    output = workspace.run("bb-mbox", "scan", flag, rules, "--pcap", capture, *options)
    events = [json.loads(line) for line in output.splitlines()]
    return {
        (max(event["src_port"], event["dest_port"]), event["alert"]["signature_id"])
        for event in events
        if event["event_type"] == "alert"
    }


def rows(table: Path) -> list[list[str]]:
    return [line.split() for line in table.read_text().splitlines()[1:]]


def score(corpus: Path, alerts: Alerts) -> tuple[Alerts, Alerts, Alerts]:
    """Suricata's alerts on the aimed exchanges, those that `alerts` lacks, and its extra ones."""
    compared = set(map(int, (corpus / "oracle/compared-sids.txt").read_text().split()))
    expected = {(int(port), int(sid)) for port, sid in rows(corpus / "oracle/aimed.tsv")}
    raised = {alert for alert in alerts if alert[1] in compared}
    return expected, expected - raised, raised - expected


def check_oracle(report: Report, workspace: Workspace, corpus: Path) -> None:
    rules, oracle = corpus / "rules" / RULE_SETS[0], corpus / "oracle"
    with report.check("all of Suricata's alerts, and no other"):
        expected, missed, extra = score(corpus, scan(workspace, rules, oracle / "aimed.pcap.gz"))
        report.figure(f"of {len(expected)} alerts, {len(missed)} missed; {len(extra)} extra")
        require(expected and not missed and not extra, (missed, extra))

    with report.check("harmless documents raise nothing"):
        raised = scan(workspace, rules, oracle / "harmless.pcap.gz")
        require(not raised, raised)


def check_loading(report: Report, workspace: Workspace, corpus: Path) -> None:
    for name in [*RULE_SETS, "ut1"]:
        with report.check(f"{name} loads with no bad line, as a folder and as an archive"):
            workspace.run("tar", "-czf", "rules.tar.gz", "-C", corpus / "rules", name)
            command = ["bb-rules", "report", "--summary", "--profile", "plain"]
            loaded = workspace.attempt(*command, "--rules", corpus / "rules" / name)
            warnings = re.findall("^warning: .*", loaded.stderr, re.MULTILINE)
            dead = [warning for warning in warnings if "never matches" in warning]
            require(warnings == dead and len(dead) == DEAD_RULES.get(name, 0), warnings)
            summary = loaded.stdout
            require(summary == workspace.run(*command, "--rules", "rules.tar.gz"), summary)
            supported, total = (
                int(re.findall(pattern, summary)[0])
                for pattern in (r"Protocol III\D+(\d+)", r"Of (\d+) rules")
            )
            report.figure(f"{supported} of {total} HTTP and TCP payload rules are supported")
            if name == "ut1":
                # A whole list is one rule. So is the one URL with a `#`, which no request has.
                require((supported, total) == (4, 5), summary)
            else:
                require(supported >= 0.995 * total, summary)


def check_handshakes(report: Report, workspace: Workspace, corpus: Path) -> None:
    with report.check("TLS rules see a real handshake's name, fingerprint and certificate"):
        # The fingerprints are those that tshark computes.
        tests = [
            'tls.sni; content:"example.ulfheim.net";',
            'ja3.hash; content:"36d715579d31b7f031149c4560b5914f";',
            'ja3s.hash; content:"5a450169db1f168548fb87aa841fe743";',
            'tls.version:1.2; tls.cert_subject; content:"C=US, CN=example.ulfheim.net";',
            'tls.cert_serial; content:"15:5A:92:AD:C2:04:8F:90";',
        ]
        lines = (f"alert tls any any -> any any ({t} sid:{n};)\n" for n, t in enumerate(tests, 1))
        rules = workspace.folder / "tls.rules"
        rules.write_text("".join(lines))
        raised = scan(workspace, rules, corpus / "captures/illustrated-tls12/capture.pcap")
        require({sid for _, sid in raised} == {1, 2, 3, 4, 5}, raised)


def cases(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir())


def wrong_sids(workspace: Workspace, case: Path) -> list[str]:
    capture = next(case.glob("input.pcap*"))
    done = workspace.attempt("bb-mbox", "scan", "--rules", case / "test.rules", "--pcap", capture)
    fired = re.findall(r'"signature_id":(\d+)', done.stdout)
    expected = rows(case / "expected.tsv")
    # Some captures are cut short on purpose.
    if done.returncode != 0 and "cut short" not in done.stderr:
        return [done.stderr]
    require(expected, "the case expects nothing")
    return [sid for sid, fires in expected if (sid in fired) != (fires == "yes")]


def check_cases(report: Report, workspace: Workspace, corpus: Path) -> None:
    for case in cases(corpus / "suricata-verify"):
        with report.check(f"suricata-verify {case.name}"):
            wrong = wrong_sids(workspace, case)
            require(not wrong, wrong)

    with report.check("further cases of suricata-verify pass, but for the known ones"):
        more = cases(corpus / "suricata-verify-more")
        misses = {case.name for case in more if wrong_sids(workspace, case)}
        report.figure(f"{len(more) - len(misses)} of {len(more)} pass")
        for name, reason in KNOWN_MISSES.items():
            report.figure(f"{name} does not: {reason}")
        require(misses == set(KNOWN_MISSES), misses ^ set(KNOWN_MISSES))


def check_blind(report: Report, workspace: Workspace, corpus: Path, profile: str) -> None:
    rules, capture = corpus / "rules" / RULE_SETS[0], corpus / "oracle/aimed.pcap.gz"
    for privacy in (["--privacy", "exact-match"], ["--privacy", "probable-cause"]):
        with report.check(f"at {privacy[1]}, blind verdicts are plaintext's for every exact rule"):
            listing = workspace.run(
                "bb-rules", "report", "--rules", rules, "--profile", profile, *privacy
            )
            exact = set(map(int, re.findall(r"^1:(\d+)\texact", listing, re.MULTILINE)))
            plain, blind = (
                {
                    a
                    for a in scan(workspace, rules, capture, "--via", via, *privacy)
                    if a[1] in exact
                }
                for via in ("plain", profile)
            )
            report.figure(f"{len(plain)} alerts of {len(exact)} exact rules")
            require(len(plain) > 500 and plain == blind, plain ^ blind)
