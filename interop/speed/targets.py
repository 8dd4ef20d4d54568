"""The targets, and the medians that are held against them."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import TypeVar

from lab.report import Report, require

AT_MOST = {
    "tag_classic": 12,
    "tag_table": 16,
    "detect_growth": 2.5,
    "garble": 10,
    "mbox_cpu": 1.5,
    "connect": 1,
    "page_near": 1.2,
    "page_far": 2.5,
    "split_connect": 0.7,
    "keys_connect": 0.5,
    "quic_page": 1.3,
    "quic_bulk": 2,
    "public_mbox_cpu": 1,
    "public_page_far": 1.2,
    # These two are in megabytes and in seconds, and are no ratios.
    "public_idle_memory": 100,
    "public_start": 1,
}
AT_LEAST = {"text_lean": 1, "text": 1.2, "media": 1.2, "requests": 12, "keywords_text": 2.5}
AT_LEAST |= {"split_bulk": 1.2, "metadata_bulk": 0.9, "attested_bulk": 0.85}
AT_LEAST |= {"public_text": 2.5, "public_requests": 15, "split_text": 2.5, "keys_text": 2.5}

Result = TypeVar("Result")


def interleave(rounds: int, turns: dict[str, Callable[[], Result]]) -> dict[str, list[Result]]:
    """Gives everyone a turn in each round, and each round another one the first."""
    names = list(turns)
    results: dict[str, list[Result]] = {name: [] for name in names}
    for first in (nth % len(names) for nth in range(rounds)):
        for name in names[first:] + names[:first]:
            results[name].append(turns[name]())
    return results


def spread(values: Sequence[float], unit: str) -> str:
    return f"{median(values):.4g} {unit} ({min(values):.4g} to {max(values):.4g})"


@dataclass
class Scores:
    report: Report
    is_judged: bool
    ratios: dict[str, float] = field(default_factory=dict)

    def add(self, name: str, ours: Sequence[float], theirs: Sequence[float], unit: str) -> None:
        ratio = median(ours) / median(theirs)
        self.keep(name, ratio)
        self.report.figure(f"{name} {ratio:.3g}: {spread(ours, unit)} to {spread(theirs, unit)}")

    def add_figure(self, name: str, values: Sequence[float], unit: str) -> None:
        """For a target that no peer sets."""
        self.keep(name, median(values))
        self.report.figure(f"{name}: {spread(values, unit)}")

    def keep(self, name: str, score: float) -> None:
        """A target with two races keeps the worse score."""
        worse = max if name in AT_MOST else min
        self.ratios[name] = worse(score, self.ratios.get(name, score))

    def finish(self, path: Path) -> None:
        rounded = {name: round(ratio, 3) for name, ratio in self.ratios.items()}
        path.write_text(json.dumps(rounded, indent=2) + "\n")
        self.report.figure(f"the ratios are in {path}")
        if not self.is_judged:
            self.report.not_run("the targets", "only a whole run is held against them")
            return
        for name, most in AT_MOST.items():
            with self.report.check(f"{name}: at most {most}"):
                require(self.ratios[name] <= most, self.ratios[name])
        for name, least in AT_LEAST.items():
            with self.report.check(f"{name}: at least {least}"):
                require(self.ratios[name] >= least, self.ratios[name])
