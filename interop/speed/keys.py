"""`shared-keys` on a router, beside sslsplit there and beside plain forwarding."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from lab import router, sharing
from lab.processes import Daemon, Workspace
from lab.report import require

from . import contestants, site
from .contestants import Contestant
from .races import Track, megabits
from .targets import interleave, spread

SERVER = router.SERVER[4]
BULK_LEN = 80_000_000


def fetch_over_quic(client: Workspace, port: int, name: str) -> None:
    url = f"https://{site.ROUTED}:{port}/{name}"
    client.run(
        "gtlsclient",
        "--quiet",
        "--download=got",
        "--exit-on-all-streams-close",
        site.ROUTED,
        str(port),
        url,
    )
    sizes = [(client.folder / folder / name).stat().st_size for folder in ("got", "www")]
    require(sizes[0] == sizes[1], sizes)


def time_on_the_wire(client: Workspace, port: int, name: str, count: int) -> float:
    """The median, in ms, from a connection's first packet to its client's last. That leaves out the
    program's own start, which takes longer."""
    command = ["tcpdump", "-lnn", "-tt", "--immediate-mode", "-i", "uplink", "-s", "64"]
    with Daemon(
        client, "times", "listening on", *command, f"udp dst port {port} and udp[8:4] != 0xbb"
    ) as dump:
        for _ in range(count):
            fetch_over_quic(client, port, name)
    times: dict[str, list[float]] = {}
    for words in map(str.split, dump.log().splitlines()):
        if words[1:2] == ["IP"]:
            times.setdefault(words[2], []).append(float(words[0]))
    return median(1000 * (each[-1] - each[0]) for each in times.values())


def time_whole(client: Workspace, port: int, name: str) -> float:
    start = time.monotonic()
    fetch_over_quic(client, port, name)
    return time.monotonic() - start


def race_quic(track: Track, server: Workspace, client: Workspace) -> None:
    """Only the port 443 is queued."""
    www, effort = server.folder / "www", track.effort
    (server.folder / "got").mkdir()
    text = (www / "all.txt").read_bytes()
    (www / "page.html").write_bytes(text[:1600])
    (www / "bulk.bin").write_bytes((text * (1 + BULK_LEN // len(text)))[:BULK_LEN])
    # A wire carries single datagrams, and a virtual link would pass a whole batch as one.
    server.run("ip", "link", "set", "uplink", "gso_max_segs", "1")
    with (
        sharing.ngtcp2_server(server, 443, "--quiet"),
        sharing.ngtcp2_server(server, 8443, "--quiet"),
    ):
        races: list[tuple[str, Callable[[int], float], str]] = [
            (
                "quic_page",
                lambda port: time_on_the_wire(client, port, "page.html", effort.connections),
                "ms",
            ),
            ("quic_bulk", lambda port: time_whole(client, port, "bulk.bin"), "s"),
        ]
        for name, measure, unit in races:
            turns: dict[str, Callable[[], float]] = {
                str(port): partial(measure, port) for port in (443, 8443)
            }
            ours, plain = interleave(effort.rounds, turns).values()
            track.scores.add(name, ours, plain, unit)


def race(track: Track, server: Workspace, rules: Path, mitmproxy: Contestant) -> None:
    sharing.make_keys(server, ["keys"], "--rules", rules, "--out", "keys.bundle")
    with (
        router.row(server, 1) as (client, gateway),
        site.nginx(server, site.ROUTED) as nginx,
        # The port 8443 is not diverted, so that it shows plain forwarding.
        sharing.Forwarder(
            gateway, "keys", "ids", "shared-keys port=443", bundle="keys.bundle", inline_ports=[80]
        ) as box,
        sharing.Agent(client, "agent") as agent,
        contestants.sslsplit(gateway, nginx, "10.9.1.1", SERVER) as sslsplit,
    ):
        agent.tell("allow", "ids")
        daemons = {"bb-mbox": box, "agent": agent, "nginx": nginx}
        ours = Contestant("shared-keys", agent.host, f"{SERVER}:443", "site-ca.pem", False, daemons)
        plain = Contestant(
            "forwarding", client, f"{SERVER}:8443", "site-ca.pem", False, {"nginx": nginx}
        )
        everyone = [ours, replace(sslsplit, workspace=client), plain]
        options = ["--reconnect=10", f"--requests={track.effort.connections}", "/small.json"]
        results = track.race("new connections", everyone, *options)
        waits = [[1000 * run.first_byte for run in runs] for runs in results]
        track.scores.add("keys_connect", waits[0], waits[1], "ms")
        track.scores.report.figure(f"first byte, forwarding: {spread(waits[2], 'ms')}")
        for title, load in (("video", ["/video.mp4"]), ("text", track.text_options())):
            for each, runs in zip(everyone, track.race(title, everyone, *load), strict=True):
                track.scores.report.figure(
                    f"{title}, {each.name}: {spread(megabits(runs), 'Mbit/s')}"
                )
        text, theirs = track.race("text", [ours, mitmproxy], *track.text_options())
        track.scores.add("keys_text", megabits(text), megabits(theirs), "Mbit/s")
        race_quic(track, server, agent.host)
        notes = {each["anomaly"]["event"] for each in box.events() if "anomaly" in each}
        require(all(".bypass." in note or ".classified." in note for note in notes), notes)
        require(
            box.metric('session_keys_total{outcome="opened"}') > track.effort.connections, "no keys"
        )
