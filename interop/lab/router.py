"""Networks in a row: a client's, routers', and the suite's own, which has the site."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from .processes import Daemon, Workspace

CLIENT = {4: "10.9.1.2", 6: "fd09:1::2"}
SERVER = {4: "10.9.2.2", 6: "fd09:2::2"}
CLIENTS_INTERFACE = "lan"
# The server's network is private, so an inline gateway must name it.
DESTINATIONS = ["*", "10.9.2.0/24", "fd09:2::/64"]


@contextmanager
def network(workspace: Workspace, name: str) -> Iterator[tuple[Workspace, str]]:
    """A new network, and the id of the process that holds it."""
    holder = ["unshare", "--net", "sh", "-c", "echo made; exec sleep 3600"]
    with Daemon(workspace, name, "made", *holder) as daemon:
        pid = str(daemon.process.pid)
        host = Workspace(workspace.folder, "nsenter", "--net", "--target", pid)
        host.run("ip", "link", "set", "lo", "up")
        yield host, pid


def address(host: Workspace, interface: str, subnet: int, number: int) -> None:
    host.run("sh", "-c", f"echo 0 > /proc/sys/net/ipv6/conf/{interface}/accept_dad")
    host.run("ip", "address", "add", f"10.9.{subnet}.{number}/24", "dev", interface)
    host.run("ip", "address", "add", f"fd09:{subnet}::{number}/64", "dev", interface, "nodad")
    host.run("ip", "link", "set", interface, "up")


@contextmanager
def row(server: Workspace, count: int) -> Iterator[list[Workspace]]:
    """A client, and then so many routers toward the server."""
    subnets = [1, *range(3, count + 2), 2]
    with ExitStack() as stack:
        made = [stack.enter_context(network(server, f"net-{nth}")) for nth in range(count + 1)]
        hosts = [*made, (server, str(os.getpid()))]
        for nth, subnet in enumerate(subnets):
            (near, near_pid), (far, far_pid) = hosts[nth : nth + 2]
            near_end = "wan" if nth else "uplink"
            far_end, numbers = ("uplink", (1, 2)) if far is server else (CLIENTS_INTERFACE, (2, 1))
            peer = ["peer", "name", far_end, "netns", far_pid]
            server.run("ip", "link", "add", near_end, "netns", near_pid, "type", "veth", *peer)
            address(near, near_end, subnet, numbers[0])
            address(far, far_end, subnet, numbers[1])
            for prefix, size in (("10.9.{}.", "0/24"), ("fd09:{}::", "/64")):
                near_address, far_address = (f"{prefix.format(subnet)}{each}" for each in numbers)
                near.run("ip", "route", "add", "default", "via", far_address)
                for earlier in subnets[:nth]:
                    far.run(
                        "ip", "route", "add", prefix.format(earlier) + size, "via", near_address
                    )
        for router, _ in made[1:]:
            for switch in ("ipv4/ip_forward", "ipv6/conf/all/forwarding"):
                router.run("sh", "-c", f"echo 1 > /proc/sys/net/{switch}")
        yield [host for host, _ in made]


def masquerade(router: Workspace) -> None:
    """It drops what its tracking finds invalid, as many do."""
    rules = """table inet nat {
        chain out { type nat hook postrouting priority srcnat; oifname wan masquerade random; }
        chain strict { type filter hook forward priority filter; ct state invalid drop; }
    }"""
    router.run("nft", rules.replace("\n", " ").replace("} ", "}; "))


@contextmanager
def losing(router: Workspace, which: str) -> Iterator[None]:
    """Drops the packets that meet this expression of nftables."""
    chain = f"chain lose {{ type filter hook forward priority -10; {which} counter drop; }}"
    router.run("nft", f"table inet loss {{ {chain}; }}")
    try:
        yield
    finally:
        router.run("nft", "delete table inet loss")
