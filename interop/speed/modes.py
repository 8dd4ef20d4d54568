"""`split` and `metadata` beside their peers, and what each function of a chain adds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from lab import functions
from lab.browser import Browser
from lab.operating import Middlebox
from lab.processes import Daemon, Workspace
from lab.report import require

from . import site
from .contestants import PORTS, Contestant
from .races import Track, megabits
from .targets import interleave, spread

HAPROXY = """
listen relay
    mode tcp
    timeout connect 2s
    timeout client 1h
    timeout server 1h
    bind {address}
    server site {site}:443
"""

# For each measure, the times of each length of chain.
Latencies = dict[str, dict[int, list[float]]]


@contextmanager
def gateway(
    workspace: Workspace, origin: Daemon, name: str, classifier: str, **settings: object
) -> Iterator[Contestant]:
    """`bb-mbox` alone, as the clients' proxy, with the default bundle."""
    (workspace.folder / f"{name}.conf").write_text(classifier)
    address = f"127.0.0.1:{next(PORTS)}"
    settings |= {"classifier": f"{name}.conf", "bundle": "default.bundle", "listen": address}
    settings |= {"origin_ca": "site-ca.pem", "admin": f"127.0.0.1:{next(PORTS)}"}
    authority = "split-ca.pem" if "split" in classifier else "site-ca.pem"
    with Middlebox(workspace, name, **settings) as box:
        ours = Contestant(
            name, workspace, address, authority, True, {"bb-mbox": box, "nginx": origin}
        )
        ours.load("/small.json")
        yield ours


@contextmanager
def haproxy(workspace: Workspace, origin: Daemon) -> Iterator[Contestant]:
    port = next(PORTS)
    address = f"127.0.0.1:{port}"
    settings = HAPROXY.format(address=address, site=site.HOSTS[site.NEAR])
    (workspace.folder / "relay.cfg").write_text(settings)
    with Daemon(workspace, "haproxy", port, "haproxy", "-db", "-f", "relay.cfg") as it:
        daemons = {"haproxy": it, "nginx": origin}
        yield Contestant("haproxy", workspace, address, "site-ca.pem", False, daemons)


def race(track: Track, origin: Daemon, mitmproxy: Contestant, sslsplit: Contestant) -> None:
    workspace = mitmproxy.workspace
    with (
        gateway(workspace, origin, "split", "split rules=no") as split,
        gateway(workspace, origin, "split-rules", "split") as judged,
        gateway(workspace, origin, "metadata", "metadata") as metadata,
        haproxy(workspace, origin) as relay,
    ):
        for name, pair in (("split_bulk", [split, sslsplit]), ("metadata_bulk", [metadata, relay])):
            ours, theirs = track.race("video", pair, "/video.mp4")
            track.scores.add(name, megabits(ours), megabits(theirs), "Mbit/s")
        options = ["--reconnect=10", f"--requests={track.effort.connections}", "/small.json"]
        results = track.race("new connections", [judged, mitmproxy], *options)
        waits = [[1000 * run.first_byte for run in runs] for runs in results]
        track.scores.add("split_connect", waits[0], waits[1], "ms")
        text, theirs, _ = track.race("text", [judged, mitmproxy, split], *track.text_options())
        track.scores.add("split_text", megabits(text), megabits(theirs), "Mbit/s")


def chain_latency(track: Track, origin: Daemon, browser: Browser, longest: int) -> Latencies:
    """Each function is a squid that stores nothing."""
    workspace, declaration = origin.workspace, f"function squid proxy 127.0.0.1:{functions.CACHE}\n"
    with (
        gateway(workspace, origin, "chained", "split", chain_return=functions.RETURN) as ours,
        functions.squid(workspace, caches=False),
    ):
        box = ours.daemons["bb-mbox"]
        assert isinstance(box, Middlebox)

        def measure(length: int) -> tuple[float, float]:
            lines = f"{declaration}chain all{' squid' * length}\nsplit chain=all rules=no"
            (workspace.folder / "chained.conf").write_text(lines)
            require("INFO reloaded" in box.reload(), box.log())
            run = ours.load(f"--requests={4 * track.effort.connections}", "/small.json")
            seconds, size = browser.load(f"https://{site.NEAR}/bundled/", ours.address)
            require(size == site.PAGE_LEN, f"the page had {size} bytes")
            return 1000 * run.seconds / run.requests, 1000 * seconds

        turns: dict[str, Callable[[], tuple[float, float]]] = {
            str(length): partial(measure, length) for length in range(longest + 1)
        }
        results = interleave(track.effort.rounds, turns)
    latencies: Latencies = {}
    for nth, name in enumerate(("A small request", "A page of 2 MB")):
        latencies[name] = {int(key): [run[nth] for run in runs] for key, runs in results.items()}
        for length, times in latencies[name].items():
            track.scores.report.figure(f"{name}, {length} functions: {spread(times, 'ms')}")
    return latencies
