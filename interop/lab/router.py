"""Three networks in a row: a client's, a router's, and the suite's own, which has the site."""

from collections.abc import Iterator
from contextlib import contextmanager

from .processes import Daemon, Workspace

CLIENT = {4: "10.9.1.2", 6: "fd09:1::2"}
SERVER = {4: "10.9.2.2", 6: "fd09:2::2"}
CLIENTS_INTERFACE = "lan"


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
def client_and_router(server: Workspace) -> Iterator[tuple[Workspace, Workspace]]:
    with network(server, "client-net") as client, network(server, "router-net") as (router, pid):
        ends = [(*client, CLIENTS_INTERFACE), (server, None, "wan")]
        for subnet, (host, host_pid, interface) in enumerate(ends, 1):
            own = ["netns", host_pid] if host_pid else []
            peer = ["peer", "name", interface, "netns", pid]
            server.run("ip", "link", "add", "uplink", *own, "type", "veth", *peer)
            address(router, interface, subnet, 1)
            address(host, "uplink", subnet, 2)
            for gateway in (f"10.9.{subnet}.1", f"fd09:{subnet}::1"):
                host.run("ip", "route", "add", "default", "via", gateway)
        for switch in ("ipv4/ip_forward", "ipv6/conf/all/forwarding"):
            router.run("sh", "-c", f"echo 1 > /proc/sys/net/{switch}")
        yield client[0], router
