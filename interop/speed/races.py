"""Each race, with its contestants in turns."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median

from lab import line
from lab.browser import Browser
from lab.report import require

from . import site
from .contestants import BlindBox, Contestant, Run
from .targets import Scores, interleave, spread

CONNECTIONS = 8
RANGE_LEN = 2_000_000


@dataclass
class Effort:
    rounds: int
    # The times that each document is fetched in a round.
    passes: int
    small_requests: int
    connections: int
    video_len: int


@dataclass
class Track:
    scores: Scores
    effort: Effort
    documents: list[str]

    def race(self, title: str, contestants: list[Contestant], *options: str) -> list[list[Run]]:
        turns: dict[str, Callable[[], Run]] = {
            each.name: partial(each.load, *options) for each in contestants
        }
        results = interleave(self.effort.rounds, turns)
        sizes = {run.bytes for runs in results.values() for run in runs}
        require(len(sizes) == 1, f"the contestants gave different bytes: {sizes}")
        for name, runs in results.items():
            cpu = {
                part: median(run.cpu[part] / run.requests for run in runs) for part in runs[0].cpu
            }
            shares = ", ".join(f"{part} {1e6 * seconds:.0f}" for part, seconds in cpu.items())
            rate = spread(per_second(runs), "requests/s")
            self.scores.report.figure(f"{title}, {name}: {rate}; CPU µs for each: {shares}")
        return list(results.values())

    def text_options(self) -> list[str]:
        requests = self.effort.passes * len(self.documents)
        return [f"--connections={CONNECTIONS}", f"--requests={requests}", *self.documents]

    def inner_loops(self, ours: BlindBox) -> None:
        inputs = ["--bundle", f"{ours.name}.bundle", "--text", "www/all.txt"]
        measured = json.loads(ours.workspace.run("bb-measure", "ratios", *inputs))
        self.scores.report.figure(f"the kernel is {measured['kernel']}")
        for name, times in measured["ratios"].items():
            self.scores.add(name, times["ours"], times["theirs"], "ns")

    def prepare(self, far: BlindBox) -> None:
        """The bytes are those of the line's packets, with their headers and acknowledgements."""
        runs = [far.prepare_anew(line.NEAR_DEVICE) for _ in range(self.effort.rounds)]
        self.scores.add_figure("prepare_far", [run.seconds for run in runs], "s")
        self.scores.add_figure("prepare_far_down", [run.received / 1e6 for run in runs], "MB")
        self.scores.add_figure("prepare_far_up", [run.sent / 1e6 for run in runs], "MB")

    def text(self, contestants: list[Contestant]) -> None:
        ours, lean, mitmproxy, sslsplit, *_ = self.race("text", contestants, *self.text_options())
        self.scores.add("text", megabits(ours), megabits(mitmproxy), "Mbit/s")
        self.scores.add("text_lean", megabits(lean), megabits(mitmproxy), "Mbit/s")
        costs = cpu_per_byte(lean, "bb-mbox"), cpu_per_byte(sslsplit, "sslsplit")
        self.scores.add("mbox_cpu", *costs, "ns a byte")

    def media(self, contestants: list[Contestant]) -> None:
        ranges = [f"--range={RANGE_LEN}", f"--requests={self.effort.video_len // RANGE_LEN}"]
        for title, options in (("video", []), ("video in ranges", ranges)):
            ours, mitmproxy, *_ = self.race(title, contestants, *options, "/video.mp4")
            self.scores.add("media", megabits(ours), megabits(mitmproxy), "Mbit/s")

    def requests(self, contestants: list[Contestant]) -> None:
        options = [f"--connections={4 * CONNECTIONS}", f"--requests={self.effort.small_requests}"]
        ours, mitmproxy, *_ = self.race("small requests", contestants, *options, "/small.json")
        self.scores.add("requests", per_second(ours), per_second(mitmproxy), "requests/s")

    def connect(self, contestants: list[Contestant]) -> None:
        options = ["--reconnect=10", f"--requests={self.effort.connections}", "/small.json"]
        results = self.race("new connections", contestants, *options)
        waits = [[1000 * run.first_byte for run in runs] for runs in results]
        for contestant, wait in list(zip(contestants, waits, strict=True))[2:]:
            self.scores.report.figure(f"first byte, {contestant.name}: {spread(wait, 'ms')}")
        self.scores.add("connect", waits[0], waits[1], "ms")

    def pages(
        self, browser: Browser, page: str, contestants: dict[str, Contestant | None]
    ) -> dict[str, list[float]]:
        def load(via: Contestant | None) -> float:
            seconds, size = browser.load(
                f"https://{site.FAR}/{page}/", via.address if via else None
            )
            require(size == site.PAGE_LEN, f"the page had {size} bytes")
            return seconds

        turns: dict[str, Callable[[], float]] = {
            name: partial(load, via) for name, via in contestants.items()
        }
        # The first load has Chromium's and the proxies' caches to fill.
        if self.effort.rounds > 1:
            interleave(1, turns)
        times = interleave(self.effort.rounds, turns)
        for name, seconds in times.items():
            self.scores.report.figure(f"the {page} page, {name}: {spread(seconds, 's')}")
        return times


def per_second(runs: list[Run]) -> list[float]:
    return [run.requests / run.seconds for run in runs]


def megabits(runs: list[Run]) -> list[float]:
    return [8e-6 * run.bytes / run.seconds for run in runs]


def cpu_per_byte(runs: list[Run], process: str) -> list[float]:
    """In nanoseconds."""
    return [1e9 * run.cpu[process] / run.bytes for run in runs]
