"""Blind mode with only public rules, beside the peers that inspect nothing."""

import time
from statistics import median

from .contestants import BlindBox, Contestant
from .races import CONNECTIONS, Track, cpu_per_byte, megabits, per_second
from .targets import spread


def race(track: Track, ours: BlindBox, mitmproxy: Contestant, sslsplit: Contestant) -> None:
    scores = track.scores
    scores.add_figure(
        "public_start", [start_seconds(ours) for _ in range(track.effort.rounds)], "s"
    )
    scores.add_figure("public_idle_memory", [ours.daemons["bb-proxy"].megabytes()], "MB")

    text, theirs, split = track.race("text", [ours, mitmproxy, sslsplit], *track.text_options())
    scores.add("public_text", megabits(text), megabits(theirs), "Mbit/s")
    costs = cpu_per_byte(text, "bb-mbox"), cpu_per_byte(split, "sslsplit")
    scores.add("public_mbox_cpu", *costs, "ns a byte")

    options = [f"--connections={4 * CONNECTIONS}", f"--requests={track.effort.small_requests}"]
    small, theirs = track.race("small requests", [ours, mitmproxy], *options, "/small.json")
    scores.add("public_requests", per_second(small), per_second(theirs), "requests/s")
    scores.add_figure("public_idle_memory", [ours.daemons["bb-proxy"].megabytes()], "MB")

    video = [megabits(runs) for runs in track.race("video", [ours, mitmproxy], "/video.mp4")]
    ratio = median(video[0]) / median(video[1])
    scores.report.figure(f"video: {spread(video[0], 'Mbit/s')}, {ratio:.3g} times mitmproxy's")


def start_seconds(ours: BlindBox) -> float:
    """From the proxy's start to its first reply, with the rules stored."""
    proxy = ours.daemons["bb-proxy"]
    proxy.stop()
    start = time.monotonic()
    proxy.start()
    ours.load("/small.json")
    return time.monotonic() - start
