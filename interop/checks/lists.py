"""What long lists of secret keywords and of domains cost."""

import gzip
import json
import random
import re
import time
from typing import Any

from lab import captures
from lab.deployment import SITES, deploy
from lab.processes import Workspace
from lab.report import Report, require

from .price import Bench


def watermarks(count: int) -> list[str]:
    """Keywords of 24 bytes, which share nothing but their start."""
    generator = random.Random(count)
    return [f"WM-{generator.getrandbits(84):021x}" for _ in range(count)]


def gzipped(document: bytes) -> captures.Exchange:
    request, response = captures.download(gzip.compress(document))
    return request, response.replace(b"\r\n", b"\r\nContent-Encoding: gzip\r\n", 1)


def scan(
    workspace: Workspace, keywords: list[str], exchanges: list[captures.Exchange]
) -> dict[str, Any]:
    """The statistics of a blind scan, which must log nothing."""
    (workspace.folder / "marks.txt").write_text("\n".join(keywords))
    captures.write(workspace.folder / "made.pcap", exchanges)
    command = ["bb-mbox", "scan", "--via", "screened", "--stats", "stats.json"]
    events = workspace.run(*command, "--keywords", "marks.txt", "--pcap", "made.pcap")
    require(not events, events[:2000])
    return dict(json.loads((workspace.folder / "stats.json").read_text()))


def check_keywords(bench: Bench, is_short: bool) -> None:
    workspace, report = bench.workspace, bench.report
    harmless = captures.read(bench.corpus / "oracle/harmless.pcap.gz")
    pages = [gzipped(response.partition(b"\r\n\r\n")[2]) for _, response in harmless]
    for count in (100,) if is_short else (1, 100, 10_000):
        stats = scan(workspace, watermarks(count), pages)
        overhead = stats["overhead_bytes"] / stats["text_bytes"]
        bench.at_most(f"{count} keywords on gzipped pages", overhead, 0.4, " bytes a byte")
        bench.at_most("their set-up", stats["prep_bytes"] / 1e6, 30, " MB")

    with report.check("a table with the shared start of many keywords on each row passes"):
        keywords = [f"QX7-PROJECT-ZEBU-{nth:07}" for nth in range(100 if is_short else 10_000)]
        table = b"".join(b"<tr><td>QX7-PROJECT-ZEBU-<td>%d\n" % row for row in range(20_000))
        require(scan(workspace, keywords, [gzipped(table)])["asks"], "no row came near")
    if is_short:
        return
    with report.check("100,000 keywords are refused at once, with the limit"):
        (workspace.folder / "marks.txt").write_text("\n".join(watermarks(100_000)))
        start = time.monotonic()
        done = workspace.attempt("bb-rules", "report", "--keywords", "marks.txt")
        report.figure(f"{time.monotonic() - start:.1f} s")
        require(done.returncode and "the limit is 50000" in done.stderr, done.stderr)


def check_domains(report: Report, workspace: Workspace, count: int) -> None:
    generator = random.Random(count)
    domains = [f"{generator.getrandbits(64):x}.example" for _ in range(count)]
    (workspace.folder / "domains").write_text("\n".join(domains))
    start = time.monotonic()
    summary = workspace.run("bb-rules", "compile", "--rules", "domains")
    with report.check(f"{count} domains need no set-up, and a bundle of at most 100 MB"):
        megabytes = (workspace.folder / "rules.bundle").stat().st_size / 1e6
        report.figure(f"{megabytes:.1f} MB, compiled in {time.monotonic() - start:.1f} s")
        require(re.search(r"Set-up +no preparation", summary) and megabytes <= 100, summary)
    with deploy(workspace) as lab:
        for mode, site in SITES.items():
            with report.check(f"{mode}: of those, a listed Host is blocked, and another is not"):
                lab.expect(403, "Blocked", site, "--header", f"Host: www.{domains[-1]}")
                page = f"{site}/plain.txt"
                require(lab.curl(page, "--header", "Host: other.example").returncode == 0, page)
                require(lab.events()[-1]["alert"]["metadata"]["blindbox_mode"] == [mode], "logged")
        with report.check("the middlebox's peak is at most 300 MB"):
            report.figure(f"{lab.middlebox.peak_megabytes():.0f} MB")
            require(lab.middlebox.peak_megabytes() <= 300 and lab.preparations() == 0, "too much")
