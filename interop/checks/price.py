"""What the screened profile decides, shows and costs under Emerging Threats."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from checks import conformance
from lab import captures
from lab.processes import Workspace
from lab.report import Report, require

BROWSER_REQUEST = (
    b"GET /api/articles/2026/a-long-story?from=front-page&view=comments HTTP/1.1\r\n"
    b"Host: www.example.com\r\nConnection: keep-alive\r\n"
    b'sec-ch-ua: "Chromium";v="140", "Not=A?Brand";v="24"\r\nsec-ch-ua-mobile: ?0\r\n'
    b'sec-ch-ua-platform: "Linux"\r\nUpgrade-Insecure-Requests: 1\r\n'
    b"User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) "
    b"Chrome/140.0.0.0 Safari/537.36\r\n"
    b"Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,"
    b"image/apng,*/*;q=0.8,application/signed-exchange;v=b3;q=0.7\r\n"
    b"Sec-Fetch-Site: same-origin\r\nSec-Fetch-Mode: navigate\r\nSec-Fetch-User: ?1\r\n"
    b"Sec-Fetch-Dest: document\r\nReferer: https://www.example.com/\r\n"
    b"Accept-Encoding: gzip, deflate, br, zstd\r\nAccept-Language: en-US,en;q=0.9\r\n"
    b"Cookie: theme=dark; session=0123456789abcdef0123456789abcdef\r\n\r\n"
)
SMALL_REPLY = (
    b"HTTP/1.1 200 OK\r\nServer: nginx\r\nDate: Mon, 14 Sep 2026 10:00:00 GMT\r\n"
    b"Content-Type: application/json\r\nCache-Control: no-cache\r\nContent-Length: 200\r\n\r\n"
    + b'{"title": "A long story", "comments": [], "closed": false}'.ljust(200)
)


@dataclass
class Bench:
    report: Report
    workspace: Workspace
    corpus: Path
    # The flag that gives the rules, as secret or as public ones.
    flag: str = "--rules"

    @property
    def rules(self) -> Path:
        return self.corpus / "rules" / conformance.RULE_SETS[0]

    def at_least(self, name: str, part: float, whole: float, percent: float) -> None:
        with self.report.check(f"{name}: at least {percent}%"):
            self.report.figure(f"{part} of {whole}, {100 * part / whole:.2f}%")
            require(100 * part >= percent * whole, part)

    def at_most(self, name: str, value: float, limit: float, unit: str) -> None:
        with self.report.check(f"{name}: at most {limit}{unit}"):
            self.report.figure(f"{value:.4g}{unit}")
            require(value <= limit, value)

    def exact(self, *options: str) -> tuple[int, int, int, int]:
        """Rules decided as in plaintext, and all rules: on payloads, then on response bodies."""
        summary = self.workspace.run(
            "bb-rules", "report", "--summary", "--rules", self.rules, *options
        )
        patterns = [
            r"as in plaintext\s+(\d+)",
            r"Of (\d+) rules",
            r"(\d+) are decided",
            r"Of the (\d+)",
        ]
        exact, rules, on_bodies, bodies = (int(re.findall(p, summary)[0]) for p in patterns)
        return exact, rules, on_bodies, bodies

    def scan(self, capture: Path, *options: str) -> tuple[dict[str, Any], conformance.Alerts]:
        via = ["--via", "screened", "--stats", "stats.json", *options]
        alerts = conformance.scan(self.workspace, self.rules, capture, *via, flag=self.flag)
        return json.loads((self.workspace.folder / "stats.json").read_text()), alerts

    def scan_made(self, exchanges: list[captures.Exchange], *options: str) -> dict[str, Any]:
        captures.write(self.workspace.folder / "made.pcap", exchanges)
        return self.scan(self.workspace.folder / "made.pcap", *options)[0]

    def check_round_trips(self, name: str, stats: dict[str, Any]) -> None:
        trips = {int(count): messages for count, messages in stats["round_trips"].items()}
        quick = sum(messages for count, messages in trips.items() if count <= 4)
        self.at_least(
            f"{name} messages with a verdict in 4 round trips", quick, sum(trips.values()), 95
        )
        self.report.figure(f"messages by round trips: {trips}")


def check_rules(bench: Bench) -> None:
    for privacy, percent in (("probable-cause", 95), ("exact-match", 74)):
        bench.at_least(
            f"rules decided as in plaintext at {privacy}",
            *bench.exact("--privacy", privacy)[:2],
            percent,
        )
    lean = bench.exact("--privacy", "probable-cause", "--preset", "lean")
    bench.at_least("rules kept under lean", *lean[:2], 90)
    bench.at_least("rules on response bodies kept under lean", *lean[2:], 90)


def check_harmless(bench: Bench) -> None:
    stats, alerts = bench.scan(bench.corpus / "oracle/harmless.pcap.gz")
    with bench.report.check("harmless documents raise nothing"):
        require(stats["flows"] == 86 and not alerts, (stats, alerts))
    # The thresholds were set with these in view, so the target of 1% is for the unseen ones.
    bench.at_most("harmless flows opened", stats["flows_opened"], 1, " of 86")
    bench.at_most("by a greedy middlebox", 100 * stats["flows_openable"] / stats["flows"], 10, "%")
    bench.at_most("bytes revealed", 100 * stats["revealed_bytes"] / stats["text_bytes"], 0.2, "%")
    bench.at_most("overhead", stats["overhead_bytes"] / stats["text_bytes"], 5, " bytes a byte")
    bench.at_most("set-up", stats["prep_bytes"] / 1e6, 20, " MB")
    bench.at_most("set-up from the client", stats["prep_upload_bytes"] / 1e6, 3, " MB")
    bench.check_round_trips("harmless", stats)


def check_other_traffic(bench: Bench) -> None:
    harmless = bench.corpus / "oracle/harmless.pcap.gz"
    stats = bench.scan(harmless, "--preset", "lean")[0]
    bench.at_most(
        "lean overhead", stats["overhead_bytes"] / stats["text_bytes"], 1.5, " bytes a byte"
    )

    bodies = [reply.partition(b"\r\n\r\n")[2] for _, reply in captures.read(harmless)]
    stats = bench.scan_made([captures.upload(body) for body in bodies])
    bench.at_most("uploads opened, greedily", 100 * stats["flows_openable"] / len(bodies), 10, "%")
    bench.report.figure(f"uploads revealed: {stats['revealed_bytes'] / stats['text_bytes']:.3%}")

    stats = bench.scan_made([(BROWSER_REQUEST, SMALL_REPLY)])
    bench.at_most(
        "a connection with a browser's request and a small reply",
        stats["overhead_bytes"] / 1e3,
        15,
        " kB",
    )


def check_aimed(bench: Bench) -> None:
    stats, alerts = bench.scan(bench.corpus / "oracle/aimed.pcap.gz")
    expected, missed, extra = conformance.score(bench.corpus, alerts)
    bench.at_least("Suricata's alerts", len(expected - missed), len(expected), 97)
    bench.at_most("extra alerts", 100 * len(extra) / len(expected), 0.5, "%")
    bench.check_round_trips("aimed", stats)


def check_rule_files(bench: Bench) -> None:
    files = [path.read_bytes() for path in sorted(bench.rules.glob("*.rules"))]
    stats = bench.scan_made([captures.download(b"".join(files))], "--response-depth", "all")
    # A byte has 3 of tags. It is in the raw stream and the body, and earns 8 for each. The rest is
    # for confirmations.
    budget = (16 << 20) + (3 + 2 * 8 + 7) * stats["text_bytes"]
    with bench.report.check("all the rule files as one download stay within the budgets"):
        ratio = stats["overhead_bytes"] / stats["text_bytes"]
        bench.report.figure(f"{stats['asks']} asks, {ratio:.1f} bytes a byte")
        require(stats["text_bytes"] > sum(map(len, files)), stats)
        require(stats["overhead_bytes"] <= budget, stats)
