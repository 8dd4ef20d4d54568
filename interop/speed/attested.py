"""The attested tunnel beside wireguard-go, and its functions beside the same at the gateway."""

import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from lab import origin, router, sharing, tunnels, wireguard
from lab.operating import User
from lab.processes import Daemon, Workspace, cpu_seconds
from lab.report import Report, require
from lab.tunnels import FORWARDING, SERVER, Device, TunnelGateway

from .races import Track
from .targets import interleave, spread

# The server's address by way of wireguard-go, and by no tunnel.
STOCK, DIRECT = "10.9.2.4", tunnels.FILE_SERVER
RULES = ["--bundle", "rules.bundle"]
FIREWALL = "firewall " + " ".join(f"'deny port={port}'" for port in range(1, 16)) + " allow"
FUNCTIONS = {
    "forward": "forward",
    "firewall": FIREWALL,
    "balance": f"balance {SERVER}:80 {SERVER}:8001",
    "limit": "limit bytes=4000000000 per=host",
    "ips": "ips",
}
TEXT = f"http://{SERVER}/files/text"

# The median time until a closed port answers, in microseconds.
ECHO = """
import errno, socket, statistics, sys, time
def once() -> float:
    start = time.perf_counter()
    with socket.socket() as probe:
        assert probe.connect_ex((sys.argv[1], 99)) == errno.ECONNREFUSED
        took = time.perf_counter() - start
    time.sleep(0.002)
    return took
print(statistics.median(once() for _ in range(200)) * 1e6)
"""


def graph(function: str) -> str:
    return FORWARDING.replace("forward", function)


def bulk(client: Workspace, address: str, seconds: int, *options: str) -> float:
    # iperf3's server takes no client until it has closed its last test.
    time.sleep(0.3)
    result = json.loads(
        client.run("iperf3", "--json", f"--time={seconds}", "-c", address, *options)
    )
    require("error" not in result, result.get("error"))
    return float(result["end"]["sum_received"]["bits_per_second"]) / 1e6


def join_stock(stack: ExitStack, server: Workspace, client: Workspace, middle: Workspace) -> None:
    near = stack.enter_context(wireguard.end(client, "near", "10.201.0.2/24"))
    far = stack.enter_context(wireguard.end(middle, "far", "10.201.0.1/24"))
    client.run("wg", "set", "near", "peer", far, "endpoint", "10.9.1.1:51820", "allowed-ips", STOCK)
    middle.run("wg", "set", "far", "peer", near, "allowed-ips", "10.201.0.2")
    client.run("ip", "route", "add", STOCK, "dev", "near")
    client.run("ip", "route", "add", DIRECT, "via", "10.9.1.1")
    server.run("ip", "address", "add", f"{STOCK}/24", "dev", "uplink")


def race_functions(track: Track, gateway: TunnelGateway, client: Workspace) -> None:
    report, rounds = track.scores.report, track.effort.rounds
    seconds = min(rounds, 2)
    gateway.update(graph(FIREWALL))
    for options in ([], ["--reverse"]):
        turns: dict[str, Callable[[], float]] = {
            address: partial(bulk, client, address, seconds, *options)
            for address in (SERVER, STOCK)
        }
        ours, stock = interleave(rounds, turns).values()
        track.scores.add("attested_bulk", ours, stock, "Mbit/s")
    for name, address in (("no tunnel", DIRECT), ("wireguard-go", STOCK), ("attested", SERVER)):
        report.figure(
            f"round trip, {name}: {float(client.run('python3', '-c', ECHO, address)):.0f} µs"
        )
    for name, function in FUNCTIONS.items():
        gateway.update(graph(function), *RULES * (name == "ips"))
        fetch = ["curl", "-fsS", "--output", "/dev/null", "--write-out", "%{speed_download}", TEXT]
        rates = [float(client.run(*fetch)) * 8e-6 for _ in range(rounds)]
        report.figure(f"text through {name}: {spread(rates, 'Mbit/s')}")


def gateway_cost(gateway: TunnelGateway, clients: list[Device]) -> float:
    """Its process's nanoseconds for each byte, while all fetch the text at once."""
    before = cpu_seconds(gateway.process)
    downloads = [User(each.host).begin(TEXT, "--fail", "--output", "/dev/null") for each in clients]
    require(all(each.wait() == 0 for each in downloads), "a download failed")
    size = (gateway.workspace.folder / "www/files/text").stat().st_size
    return 1e9 * (cpu_seconds(gateway.process) - before) / size / len(clients)


def race_crowd(report: Report, gateway: TunnelGateway, devices: list[Device]) -> None:
    counts = [count for count in (1, 4, 16) if count <= len(devices)]
    for place, function in (("clients", "ips"), ("gateway", "forward")):
        gateway.update(graph(function), *RULES * (function == "ips"))
        if place == "gateway":
            gateway.load_firewall()
        for count in counts:
            cost = median(gateway_cost(gateway, devices[:count]) for _ in range(1 + 2 // count))
            report.figure(
                f"the gateway's CPU, {count} clients, ips on the {place}: {cost:.3g} ns/B"
            )


def add_client(stack: ExitStack, server: Workspace, middle: Workspace, number: int) -> Workspace:
    host, pid = stack.enter_context(router.network(server, f"crowd-{number}"))
    middle.run(
        "ip", "link", "add", f"lan{number}", "type", "veth", "peer", "name", "uplink", "netns", pid
    )
    router.address(middle, f"lan{number}", 100 + number, 1)
    router.address(host, "uplink", 100 + number, 2)
    host.run("ip", "route", "add", "default", "via", f"10.9.{100 + number}.1")
    host.run("ip", "route", "add", "10.9.1.1", "via", f"10.9.{100 + number}.1")
    server.run("ip", "route", "add", f"10.9.{100 + number}.0/24", "via", "10.9.2.1")
    return host


def race(track: Track, outer: Workspace, rules: Path) -> None:
    server, is_whole = Workspace(outer.folder / "attested"), track.effort.rounds > 1
    (server.folder / "www/files").mkdir(parents=True)
    text = (outer.folder / "www/all.txt").read_bytes()
    (server.folder / "www/files/text").write_bytes((text * 8)[: 10**7 if is_whole else 10**6])
    server.run("mount", "-t", "tmpfs", "run", "/run")
    origin.make_certificates(server, "site.test")
    # Seventeen processes hold these at once.
    sharing.make_keys(server, ["gateway"], "--rules", rules)
    server.run(
        "bb-rules", "issue", "gateway", "--attributes=ids", "--middlebox=gateway-keys/middlebox.pub"
    )
    (server.folder / "classifier").write_text("shared-keys port=80\n")
    with ExitStack() as stack:
        start = stack.enter_context
        client, middle = start(router.row(server, 1))
        start(tunnels.serve(server))
        hosts = [
            client,
            *(add_client(stack, server, middle, nth) for nth in range(15 if is_whole else 1)),
        ]
        devices = [
            start(tunnels.device(host, f"pc{nth}", 2 + nth)) for nth, host in enumerate(hosts)
        ]
        tunnels.enrol(server, devices, "bb-trusted")
        gateway = start(
            TunnelGateway(
                middle,
                inline="bb-tunnels",
                classifier="classifier",
                credential="middlebox.credential",
                # Only the last race has its queues.
                external_firewall=True,
            )
        )
        join_stock(stack, server, client, middle)
        start(Daemon(server, "iperf", "listening", "iperf3", "--server", "--forceflush"))
        start(devices[0].tunnel())
        race_functions(track, gateway, client)
        for each in devices[1:]:
            start(each.tunnel())
        race_crowd(track.scores.report, gateway, devices)
