"""A slow line to a second network. The kernel may have no netem, so packets wait in this program.

TCP runs over it for real, with its handshakes, slow start and losses.
"""

import fcntl
import os
import select
import struct
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from .processes import Daemon, Workspace

NEAR_ADDRESS, FAR_ADDRESS = "10.77.0.1", "10.77.0.2"
NEAR_DEVICE = "near"
DOWN_BITS, UP_BITS, ROUND_TRIP = 50e6, 10e6, 0.020

# A packet that would wait longer than this for its turn is lost, as in a home router.
LONGEST_QUEUE = 0.100
LIFETIME = 3600
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000


@dataclass
class Way:
    source: int
    sink: int
    bits_per_second: float
    free_at: float = 0
    in_flight: deque[tuple[float, bytes]] = field(default_factory=deque)

    def take(self, now: float) -> None:
        with suppress(BlockingIOError):
            while packet := os.read(self.source, 2048):
                if self.free_at - now < LONGEST_QUEUE:
                    self.free_at = max(self.free_at, now) + 8 * len(packet) / self.bits_per_second
                    self.in_flight.append((self.free_at + ROUND_TRIP / 2, packet))

    def deliver(self, now: float) -> None:
        while self.in_flight and self.in_flight[0][0] <= now:
            # A device that is not up yet takes nothing.
            with suppress(OSError):
                os.write(self.sink, self.in_flight.popleft()[1])


def open_device(name: str) -> int:
    device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH", name.encode(), IFF_TUN | IFF_NO_PI))
    return device


def carry() -> None:
    near, far = open_device(NEAR_DEVICE), open_device("far")
    ways, end = [Way(near, far, UP_BITS), Way(far, near, DOWN_BITS)], time.monotonic() + LIFETIME
    print("carrying", flush=True)
    while (now := time.monotonic()) < end:
        due = min((way.in_flight[0][0] for way in ways if way.in_flight), default=end)
        ready = select.select([near, far], [], [], max(due - now, 0))[0]
        now = time.monotonic()
        for way in ways:
            if way.source in ready:
                way.take(now)
            way.deliver(now)


@contextmanager
def far_network(workspace: Workspace) -> Iterator[list[str]]:
    """Gives the words that run a command in the network at the line's other end."""
    carrier = f"import sys; sys.path = {sys.path!r}; import {__name__}; {__name__}.carry()"
    holder = ["unshare", "--net", "sh", "-c", f"echo apart; exec sleep {LIFETIME}"]
    with (
        Daemon(workspace, "far", "apart", *holder) as far,
        Daemon(workspace, "line", "carrying", sys.executable, "-B", "-c", carrier),
    ):
        enter = ["nsenter", "--net", "--target", str(far.process.pid)]
        workspace.run("ip", "link", "set", "far", "netns", str(far.process.pid))
        workspace.run(*enter, "ip", "link", "set", "lo", "up")
        for there, device, address in (
            ([], NEAR_DEVICE, NEAR_ADDRESS),
            (enter, "far", FAR_ADDRESS),
        ):
            workspace.run(*there, "ip", "address", "add", f"{address}/24", "dev", device)
            workspace.run(*there, "ip", "link", "set", device, "up")
            # Otherwise one load would start with what an earlier one had learnt of the line.
            setting = "echo 1 > /proc/sys/net/ipv4/tcp_no_metrics_save"
            workspace.run(*there, "sh", "-c", setting)
        yield enter
