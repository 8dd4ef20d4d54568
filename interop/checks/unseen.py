"""Secret rules on harmless documents that neither the model nor its thresholds were made from."""

import json
from pathlib import Path

from lab import captures
from lab.report import require

from . import evaluating
from .price import Bench

MANUALS = evaluating.ARCHIVES.parent / "manuals"
# The packages of `npm-packages.txt` that are not among the model's sources.
UNSEEN = ("echarts", "firebase", "mermaid", "monaco-editor", "sql.js", "three", "typescript")
DOCUMENT_LEN, PAGES_OF_EACH_MANUAL = 100_000, 100
# Node's whole API is one page of several megabytes.
LONGEST_PAGE = "nodejs-doc/usr/share/doc/nodejs/api/all.html"


def pages() -> list[Path]:
    """The largest pages of each manual."""
    chosen = []
    for manual in sorted(path for path in MANUALS.iterdir() if path.is_dir()):
        found = [path for path in manual.rglob("*.html") if not path.is_symlink()]
        chosen += sorted(found, key=lambda path: -path.stat().st_size)[:PAGES_OF_EACH_MANUAL]
    return chosen


def check_opened(bench: Bench, scripts: list[Path]) -> None:
    unseen = [path for path in scripts if any(f"/npm/{name}-" in str(path) for name in UNSEEN)]
    documents = [path.read_bytes()[:DOCUMENT_LEN] for path in pages() + unseen]
    stats = bench.scan_made([captures.download(document) for document in documents])
    bench.report.figure(f"{stats['flows_opened']} of {stats['flows']} unseen documents are opened")
    bench.at_most("unseen documents opened", 100 * stats["flows_opened"] / len(documents), 1, "%")
    bench.report.figure(f"a greedy middlebox could open {stats['flows_openable']}")


def check_decided(bench: Bench, files: list[Path]) -> None:
    workspace = bench.workspace
    with bench.report.check("with every rule set to drop, no harmless script or page is undecided"):
        depth = 2**20
        downloads = [captures.download(path.read_bytes()[: depth + 1]) for path in files]
        captures.write(workspace.folder / "made.pcap", downloads)
        (workspace.folder / "drop.conf").write_text("re:.\n")
        command = ["bb-mbox", "scan", "--via", "screened", "--drop-conf", "drop.conf"]
        output = workspace.run(*command, "--rules", bench.rules, "--pcap", "made.pcap")
        events = [json.loads(line) for line in output.splitlines()]
        undecided = [
            (files[event["dest_port"] - captures.FIRST_PORT].name, event["metadata"])
            for event in events
            if "undecided" in event.get("anomaly", {}).get("event", "")
        ]
        bench.report.figure(f"{len(files)} files")
        require(files and not undecided, undecided)


def check(bench: Bench, is_short: bool) -> None:
    folder = bench.workspace.folder / "npm"
    files = evaluating.unpack(folder, is_short)
    if is_short:
        check_decided(bench, [folder / evaluating.HARDEST[1]])
        return
    scripts = [path for path in files if path.suffix in evaluating.SCRIPTS + evaluating.PAGES]
    check_opened(bench, scripts)
    large = [path for path in pages() if path.stat().st_size > 3 * DOCUMENT_LEN]
    require(MANUALS / LONGEST_PAGE in large, large)
    check_decided(bench, scripts + large)
