"""The plaintext evaluator on real scripts, and on the text that its prefilter likes least."""

import json
import re
import subprocess
import tarfile
from pathlib import Path

from lab import captures
from lab.processes import TIME_LIMIT, Workspace, cpu_seconds
from lab.report import Report, require

from .conformance import RULE_SETS
from .price import BROWSER_REQUEST, SMALL_REPLY

INTEROP = Path(__file__).resolve().parents[1]
ARCHIVES = INTEROP.parent / "target/npm"
LARGE = 50_000
SCRIPTS, DATA, BINARIES = (".js", ".mjs", ".cjs"), (".json", ".map"), (".wasm", ".ttf")
PAGES = (".html", ".css")
# Minified scripts on which some rule's `pcre` begins to match thousands of times.
HARDEST = [
    "monaco-editor-0.52.2/package/min/vs/editor/editor.main.js",
    "firebase-11.0.2/package/firebase-compat.js",
    "sql.js-1.12.0/package/dist/sql-asm.js",
]
SHORT_BODY, LONG_BODY = 100_000, 1_000_000
# Were the cost quadratic, a byte would cost ten times as much in a long body as in a short one.
MOST_GROWTH = 3


def unpack(folder: Path, is_short: bool) -> list[Path]:
    """The large files of the npm packages that `interop/install` has fetched."""
    names = (INTEROP / "npm-packages.txt").read_text().replace("@", "-").split()
    files = []
    for name in [path.split("/")[0] for path in HARDEST] if is_short else names:
        with tarfile.open(ARCHIVES / f"{name}.tgz") as archive:
            for member in archive:
                if member.size >= LARGE and (content := archive.extractfile(member)):
                    require(".." not in Path(member.name).parts, member.name)
                    files.append(folder / name / member.name.lstrip("/"))
                    files[-1].parent.mkdir(parents=True, exist_ok=True)
                    files[-1].write_bytes(content.read())
    return sorted(files)


def scan_seconds(workspace: Workspace, rules: Path, exchanges: list[captures.Exchange]) -> float:
    """The processor time of a plain scan, from when it has loaded its rules."""
    capture = workspace.folder / "timed.pcap"
    captures.write(capture, exchanges)
    with subprocess.Popen(
        ["bb-mbox", "scan", "--rules", str(rules), "--pcap", "-"],
        env=workspace.environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    ) as process:
        if not (process.stdin and process.stderr):
            raise BrokenPipeError
        require(any(line.startswith(b"rules:") for line in process.stderr), "it loaded no rules")
        loaded = cpu_seconds(process)
        # This returns once no more than a pipe's worth is unread.
        process.stdin.write(capture.read_bytes())
        seconds = cpu_seconds(process) - loaded
        errors = process.communicate(timeout=TIME_LIMIT)[1]
    require(process.returncode == 0, errors)
    return seconds


def contents(rules: Path) -> bytes:
    """The longest content of each rule on a response's body."""

    def decode(content: str) -> bytes:
        parts = enumerate(content.split("|"))
        return b"".join(bytes.fromhex(part) if nth % 2 else part.encode() for nth, part in parts)

    texts = (file.read_text(errors="replace") for file in sorted(rules.glob("*.rules")))
    tails = (tail for text in texts for tail in re.findall(r"(?m)^alert .*file[._]data;(.*)", text))
    found = (re.findall(r' content:"([^"\\]+)"', tail) for tail in tails)
    return b" ".join(max(map(decode, each), key=len) for each in found if each)


def check_decided(report: Report, workspace: Workspace, rules: Path, files: list[Path]) -> None:
    with report.check("with every rule set to drop, no large script or page is undecided"):
        output = workspace.run("bb-measure", "download", "--rules", rules, *files)
        results = [json.loads(line) for line in output.splitlines()]
        matched = sum(bool(result["alerts"]) for result in results)
        report.figure(f"{len(results)} files, of which {matched} match a rule")
        undecided = [result for result in results if result["undecided"]]
        require(files and len(results) == len(files) and not undecided, undecided)


def check_harmless(report: Report, workspace: Workspace, corpus: Path, passes: int) -> None:
    rules = corpus / "rules" / RULE_SETS[0]
    with report.check("a scan of harmless pages and of small exchanges is timed"):
        pages = captures.read(corpus / "oracle/harmless.pcap.gz") * passes
        size = sum(len(request) + len(response) for request, response in pages)
        report.figure(f"pages: {1e9 * scan_seconds(workspace, rules, pages) / size:.1f} ns a byte")
        small = [(BROWSER_REQUEST, SMALL_REPLY)] * 1000 * passes
        microseconds = 1e6 * scan_seconds(workspace, rules, small) / len(small)
        report.figure(f"a connection with a small exchange: {microseconds:.0f} µs")


def check_linear(report: Report, workspace: Workspace, rules: Path, kind: str, text: bytes) -> None:
    def nanoseconds_a_byte(body_len: int) -> float:
        bodies = (text[at : at + body_len] for at in range(0, len(text), body_len))
        return 1e9 * scan_seconds(workspace, rules, [*map(captures.download, bodies)]) / len(text)

    with report.check(f"{kind}: the cost of a scan is linear in a body's length"):
        short, long = nanoseconds_a_byte(SHORT_BODY), nanoseconds_a_byte(LONG_BODY)
        report.figure(f"{short:.1f} ns a byte in bodies of 100 kB, and {long:.1f} in those of 1 MB")
        require(long <= MOST_GROWTH * short, (short, long))


def check(report: Report, workspace: Workspace, corpus: Path, is_short: bool) -> None:
    rules, folder = corpus / "rules" / RULE_SETS[0], workspace.folder / "npm"
    files = unpack(folder, is_short)

    def sample(suffixes: tuple[str, ...]) -> bytes:
        return b"".join(file.read_bytes()[:LONG_BODY] for file in files if file.suffix in suffixes)

    if is_short:
        hardest = [folder / name for name in HARDEST]
        check_decided(report, workspace, rules, hardest)
        script = hardest[0].read_bytes()[:LONG_BODY]
        check_linear(report, workspace, rules, "a large script", script)
        return
    check_decided(report, workspace, rules, [f for f in files if f.suffix in SCRIPTS + PAGES])
    check_harmless(report, workspace, corpus, passes=20)
    check_linear(report, workspace, rules, "large scripts", sample(SCRIPTS))
    check_linear(report, workspace, rules, "JSON", sample(DATA))
    check_linear(report, workspace, rules, "binaries", sample(BINARIES) * 5)
    check_linear(report, workspace, rules, "text full of anchors", contents(rules) * 42)
