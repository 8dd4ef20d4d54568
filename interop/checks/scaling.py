"""What a scan costs, and how that grows with the rules and with the capture."""

import gzip
import re
import string
import sys
from pathlib import Path

from lab.processes import Workspace
from lab.report import Report, require

from .conformance import RULE_SETS

PCAP_HEADER_LEN = 24
FACTOR = 10
# Caches make ten times the work cost somewhat more than ten times as much. Quadratic would be 100.
MOST_GROWTH = 15
# A child's peak starts at its parent's memory, so a small process must start the scan.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""

LIST_FORMS = {
    "plain": "{0}",
    "hosts": "0.0.0.0 {0}",
    "Adblock": "||{0}^",
    "dnsmasq": "local=/{0}/",
    "Unbound": 'local-zone: "{0}." always_nxdomain',
    "RPZ": "{0} CNAME .\n*.{0} CNAME .",
    "Squid": ".{0}",
}


def cost(workspace: Workspace, rules: Path, capture: Path, *options: str) -> tuple[float, float]:
    """A scan's processor seconds and peak megabytes."""
    command = ["bb-mbox", "scan", "--strict", "--rules", str(rules), "--pcap", str(capture)]
    return measure(workspace, *command, *options)


def measure(workspace: Workspace, *command: str) -> tuple[float, float]:
    seconds, kibibytes = workspace.run(sys.executable, "-c", MEASURE, *command).split()
    return float(seconds), int(kibibytes) * 1024 / 1e6


def disguise(rules: str, shift: int) -> str:
    """The same rules under other sids, with the letters of their contents turned by `shift`."""
    letters = string.ascii_lowercase
    turn = str.maketrans(letters, letters[shift:] + letters[:shift])

    def content(match: re.Match[str]) -> str:
        parts = enumerate(match[2].split("|"))
        return match[1] + "|".join(p if nth % 2 else p.translate(turn) for nth, p in parts) + '"'

    renumbered = re.sub(r"\bsid:(\d+);", lambda m: f"sid:{int(m[1]) + shift * 10**7};", rules)
    return re.sub(r'( content:!?")([^"\\]*)"', content, renumbered)


def check_memory(report: Report, workspace: Workspace, corpus: Path) -> None:
    with report.check("scanning under Emerging Threats takes at most 500 MB"):
        rules, capture = corpus / "rules" / RULE_SETS[0], corpus / "oracle/aimed.pcap.gz"
        _, megabytes = cost(workspace, rules, capture)
        report.figure(f"peak memory {megabytes:.0f} MB")
        require(megabytes <= 500, megabytes)


def check_growth(report: Report, workspace: Workspace, corpus: Path) -> None:
    rules, many = corpus / "rules" / RULE_SETS[0], workspace.folder / "many"
    many.mkdir()
    for file in rules.glob("*.rules"):
        text = file.read_text(errors="replace")
        (many / file.name).write_text("".join(disguise(text, shift) for shift in range(FACTOR)))
    packets = gzip.decompress((corpus / "oracle/aimed.pcap.gz").read_bytes())
    short, long = workspace.folder / "short.pcap", workspace.folder / "long.pcap"
    short.write_bytes(packets)
    long.write_bytes(packets + packets[PCAP_HEADER_LEN:] * (FACTOR - 1))

    seconds, megabytes = cost(workspace, rules, short)
    for name, inputs in {"rules": (many, short), "capture": (rules, long)}.items():
        with report.check(f"time and memory grow linearly at ten times the {name}"):
            larger = cost(workspace, *inputs)
            growth = larger[0] / seconds, larger[1] / megabytes
            report.figure(
                f"{growth[0]:.1f} times {seconds:.1f} s, {growth[1]:.1f} times the memory"
            )
            require(max(growth) <= MOST_GROWTH, growth)


def check_lists(report: Report, workspace: Workspace) -> None:
    path = workspace.folder / "long-list.txt"

    def load(form: str, count: int) -> tuple[float, float]:
        with path.open("w") as file:
            file.writelines(
                form.format(f"host-{n}.site-{n % 977}.example") + "\n" for n in range(count)
            )
        command = ["bb-rules", "report", "--strict", "--profile", "plain", "--rules", str(path)]
        return measure(workspace, *command)

    for name, form in LIST_FORMS.items():
        with report.check(f"five million names in the {name} form load in linear time and memory"):
            small, large = load(form, 5_000_000 // FACTOR), load(form, 5_000_000)
            growth = large[0] / small[0], large[1] / small[1]
            report.figure(
                f"{large[0]:.1f} s and {large[1]:.0f} MB, {max(growth):.1f} times a tenth's"
            )
            require(max(growth) <= MOST_GROWTH, growth)
    path.unlink()
