"""What a deployment costs as its rules grow in number."""

import random
from pathlib import Path
from statistics import median

from lab.processes import Daemon, Workspace

from .contestants import blindbox
from .races import Track, cpu_per_byte

# For each number of rules, each cost by its name.
Costs = dict[int, dict[str, float]]


def measure(
    track: Track, workspace: Workspace, origin: Daemon, rules: Path, counts: list[int]
) -> Costs:
    """Each set is a random sample of the enabled rules, and holds the one before it."""
    files = sorted(rules.glob("*.rules"))
    lines = [line for file in files for line in file.read_bytes().splitlines(keepends=True)]
    enabled = [line for line in lines if line[:1].isalpha()]
    random.Random(1).shuffle(enabled)
    costs: Costs = {}
    for count in (min(count, len(enabled)) for count in counts):
        (workspace.folder / "some.rules").write_bytes(b"".join(enabled[:count]))
        with blindbox(workspace, origin, f"rules-{count}", "--rules", "some.rules") as ours:
            preparations = [ours.prepare_anew() for _ in range(track.effort.rounds)]
            runs = [ours.load(*track.text_options()) for _ in range(track.effort.rounds)]
            ours.require_inspected()
        costs[count] = {
            "Preparation, MB": preparations[0].sent / 1e6,
            "Preparation, s": median(each.seconds for each in preparations),
            "bb-proxy, CPU ns per byte": median(cpu_per_byte(runs, "bb-proxy")),
            "bb-mbox, CPU ns per byte": median(cpu_per_byte(runs, "bb-mbox")),
        }
        figures = "; ".join(f"{name} {value:.3g}" for name, value in costs[count].items())
        track.scores.report.figure(f"{count} rules: {figures}")
    return costs
