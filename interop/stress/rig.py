"""One middlebox, one proxy and one site, and load on them."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from lab.operating import ATTACK, Laptop, Middlebox
from lab.processes import Daemon, Workspace
from lab.report import require
from speed.site import NEAR

SITE = f"https://{NEAR}"
TRUST = ["--trust", "signing.pub", "--privacy", "probable-cause"]


@dataclass
class Rig:
    host: Workspace
    box: Middlebox
    laptop: Laptop
    site: Daemon
    documents: list[str]
    is_whole: bool

    def require_working(self) -> None:
        """The site has a file under the attack's name, so only a block keeps it from the user."""
        self.laptop.user.expect(200, "", f"{SITE}/small.json")
        self.laptop.user.expect(403, "Blocked", f"{SITE}/{ATTACK}")

    @contextmanager
    def connected(self, connections: int, requests: int, *paths: str) -> Iterator[None]:
        """Opens connections, which each fetch the first path. They make the rest on leaving."""
        command = [
            "bb-measure",
            "load",
            "--address",
            self.laptop.address,
            "--tunnel",
            "--warm-whole",
        ]
        command += ["--host", NEAR, "--ca", f"{self.laptop.name}/ca.pem"]
        command += [
            "--connections",
            str(connections // 4),
            "--requests",
            str(requests // 4),
            *paths,
        ]
        pipe, folder = subprocess.PIPE, self.host.folder
        loads = [subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe) for _ in range(4)]
        try:
            for load in loads:
                require(load.stdout and load.stdout.readline(), "a client could not connect")
            yield
            for load in loads:
                if load.stdin:
                    load.stdin.close()
            require(all(load.wait() == 0 for load in loads), "a response did not come whole")
        finally:
            for load in loads:
                load.kill()
                load.wait()
