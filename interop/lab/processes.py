"""Starts programs in a suite's own folder and network, and stops them by id."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from .report import require

Argument = str | Path
TIME_LIMIT = 600


def wait_until(condition: Callable[[], object], what: str, seconds: int = 30) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        require(time.monotonic() < deadline, f"timed out waiting for {what}")
        time.sleep(0.02)


def cpu_seconds(process: subprocess.Popen[Any]) -> float:
    """In user and kernel mode, over all its threads and its children that still run."""
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    # The clock that clock_getcpuclockid(3) gives for a process.
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in (process.pid, *map(int, children)))


class Workspace:
    """A folder that is every program's home and working folder."""

    def __init__(self, folder: Path, *enter: str) -> None:
        """Each program is started through `enter`, as into another network."""
        self.folder = folder
        self.enter = enter
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        if kernel := os.environ.get("BLINDBOX_KERNEL"):
            self.environment["BLINDBOX_KERNEL"] = kernel

    def with_environment(self, **variables: str) -> "Workspace":
        other = Workspace(self.folder, *self.enter)
        other.environment |= variables
        return other

    def attempt(self, *command: Argument) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [*self.enter, *command],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIME_LIMIT,
            check=False,
        )

    def run(self, *command: Argument) -> str:
        done = self.attempt(*command)
        require(done.returncode == 0, f"{command[0]} failed: {done.stderr}")
        return done.stdout

    def set_up_network(self, hosts: dict[str, str]) -> None:
        """Brings loopback up, and names hosts on it for this mount namespace alone."""
        require(os.environ.get("BB_IN_NAMESPACE"), "start the suite with interop/run")
        names = {"localhost": "127.0.0.1", **hosts}
        (self.folder / "hosts").write_text("".join(f"{ip} {name}\n" for name, ip in names.items()))
        self.run("ip", "link", "set", "lo", "up")
        self.run("mount", "--bind", "hosts", "/etc/hosts")


class Daemon:
    """A program that runs until it is stopped. Each run appends to one log.

    It is `ready` once it has logged that text, or listens on that port. With none, it is at once.
    """

    def __init__(
        self,
        workspace: Workspace,
        name: str,
        ready: str | int,
        *command: Argument,
        is_udp: bool = False,
    ) -> None:
        self.workspace = workspace
        self.log_path = workspace.folder / f"{name}.log"
        self.ready = ready
        self.is_udp = is_udp
        self.command = command
        self.log_path.write_text("")
        self.start()

    def start(self) -> None:
        runs = self.log().count(str(self.ready))
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                [*self.workspace.enter, *self.command],
                cwd=self.workspace.folder,
                env=self.workspace.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

        def is_ready() -> bool:
            require(self.process.poll() is None, self.log())
            if isinstance(self.ready, str):
                return not self.ready or self.log().count(self.ready) > runs
            kind, state = ("udp", "07") if self.is_udp else ("tcp", "0A")
            sockets = Path(f"/proc/{self.process.pid}/net/{kind}").read_text()
            return f":{self.ready:04X} 00000000:0000 {state}" in sockets

        try:
            wait_until(is_ready, self.log_path.stem)
        except Exception:
            self.stop()
            raise

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(5)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def wait_for_log(self, text: str) -> None:
        wait_until(lambda: text in self.log(), f"{text!r} in {self.log_path.name}", 10)

    @contextmanager
    def expecting_log(self, text: str) -> Iterator[None]:
        """Waits, at the end of the block, until it has logged this text once more."""
        count = self.log().count(text)
        yield
        wait_until(lambda: self.log().count(text) > count, f"{text!r} in {self.log_path.name}", 10)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def status(self, name: str) -> str:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return status.split(f"\n{name}:")[1].split()[0]

    def megabytes(self) -> float:
        return int(self.status("VmRSS")) * 1024 / 1e6

    def peak_megabytes(self) -> float:
        return int(self.status("VmHWM")) * 1024 / 1e6

    def forget_peak(self) -> None:
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
