"""The programs as an operator and a user run them: from files, with signals and health checks."""

import json
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .processes import Argument, Daemon, Workspace, wait_until
from .report import require

ATTACK, SUSPECT = "attack-marker-2d41f7", "suspect-marker-8c03be"
RULES = f"""
drop http any any -> any any (msg:"attack"; http.uri; content:"{ATTACK}"; sid:1;)
alert http any any -> any any (msg:"suspect"; http.uri; content:"{SUSPECT}"; sid:2;)
"""


def write_settings(host: Workspace, name: str, settings: dict[str, Any]) -> None:
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
    (host.folder / name).write_text("".join(lines))


def variable(event: dict[str, Any], name: str) -> str | None:
    """One of BlindBox's own values in an event that is not an alert."""
    variables = event.get("metadata", {}).get("flowvars", [])
    return next(
        (each[key] for each in variables for key in each if key == f"blindbox_{name}"), None
    )


class Middlebox(Daemon):
    def __init__(
        self, host: Workspace, name: str, *, launcher: object = ("bb-mbox",), **settings: object
    ) -> None:
        assert isinstance(launcher, tuple)
        self.file = f"{name}.toml"
        self.settings: dict[str, Any] = {"state": name, "eve": f"{name}.eve", **settings}
        write_settings(host, self.file, self.settings)
        super().__init__(host, name, "admin listening on", *launcher, "run", "--config", self.file)

    def reload(self, **changes: object) -> str:
        """Reloads its first settings with these changes, and gives what it logged."""
        write_settings(self.workspace, self.file, self.settings | changes)
        seen = len(self.log())
        self.process.send_signal(signal.SIGHUP)
        ends = ("INFO reloaded", "reload failed")
        wait_until(lambda: any(end in self.log()[seen:] for end in ends), "the reload")
        return self.log()[seen:]

    def take_over(self) -> subprocess.Popen[bytes]:
        """Starts a successor, which this then stands for. Gives the process that drains."""
        predecessor, command = self.process, self.command
        self.command = (*command, "--take-over")
        self.start()
        self.command = command
        return predecessor

    def load_firewall(self) -> None:
        """As an operator does at boot, or with `external_firewall`."""
        script = f"bb-mbox routes --config {self.file} | sh -e; bb-mbox nft --config {self.file}"
        self.workspace.run("bash", "-eo", "pipefail", "-c", f"{script} | nft -f -")

    def admin(self, path: str) -> str:
        url = f"http://{self.settings['admin']}{path}"
        return self.workspace.run("curl", "-sS", "--max-time", "10", url)

    def metric(self, name: str) -> float:
        lines = (line.rsplit(" ", 1) for line in self.admin("/metrics").splitlines())
        return sum(float(value) for key, value in lines if key.startswith(f"blindbox_{name}"))

    def events(self) -> list[dict[str, Any]]:
        lines = (self.workspace.folder / self.settings["eve"]).read_text().splitlines()
        return [json.loads(line) for line in lines]

    def alerts(self, sid: int) -> list[dict[str, Any]]:
        return [each for each in self.events() if each.get("alert", {}).get("signature_id") == sid]

    def anomalies(self, name: str) -> list[dict[str, Any]]:
        wanted = f"blindbox.{name}"
        return [each for each in self.events() if each.get("anomaly", {}).get("event") == wanted]

    def wait_for(self, name: str, count: int = 1) -> list[dict[str, Any]]:
        wait_until(lambda: len(self.anomalies(name)) >= count, f"{name} in {self.file}", 10)
        return self.anomalies(name)

    def forget_events(self) -> None:
        (self.workspace.folder / self.settings["eve"]).write_text("")


class User:
    """Runs curl, through a proxy or with none."""

    def __init__(self, host: Workspace, *options: str) -> None:
        self.host = host
        self.options = options

    def command(self, url: str, *options: Argument) -> list[Argument]:
        common = ["-sS", "--globoff", "--max-time", "120", "--write-out", "\n%{http_code}"]
        return ["curl", *common, *self.options, *options, url]

    def fetch(self, url: str, *options: Argument) -> str:
        """The body and the status, or `failed` and why."""
        done = self.host.attempt(*self.command(url, *options))
        return done.stdout if done.returncode == 0 else f"failed: {done.stderr}"

    def gets(self, url: str, *options: Argument) -> bool:
        return self.fetch(url, *options).endswith("\n200")

    def expect(self, status: int, text: str, url: str, *options: Argument) -> None:
        reply = self.fetch(url, *options)
        require(reply.endswith(f"\n{status}") and text in reply, (url, reply))

    def expect_cut(self, url: str, *options: Argument) -> None:
        reply = self.fetch(url, *options)
        require(reply.startswith("failed"), (url, reply))

    def begin(self, url: str, *options: Argument) -> subprocess.Popen[bytes]:
        command = [*self.host.enter, *self.command(url, *options)]
        quiet, host = subprocess.DEVNULL, self.host
        return subprocess.Popen(
            command, cwd=host.folder, env=host.environment, stdout=quiet, stderr=quiet
        )

    @contextmanager
    def repeating(self, *urls: str) -> Iterator[list[str]]:
        """Fetches each again and again, on a thread of its own. Gives the replies as they come."""
        replies: list[str] = []
        stop = threading.Event()

        def repeat(url: str) -> None:
            while not stop.is_set():
                replies.append(self.fetch(url))

        threads = [threading.Thread(target=repeat, args=[url]) for url in urls]
        for thread in threads:
            thread.start()
        try:
            wait_for_more(replies)
            yield replies
            wait_for_more(replies)
        finally:
            stop.set()
            for thread in threads:
                thread.join()


def wait_for_more(replies: list[str]) -> None:
    enough = len(replies) + 10
    wait_until(lambda: len(replies) >= enough, "replies")


class Laptop(Daemon):
    """A `bb-proxy run`, with its state in the folder `name`."""

    def __init__(self, host: Workspace, name: str, port: int, *options: Argument) -> None:
        self.name = name
        self.address = f"127.0.0.1:{port}"
        self.user = User(host, "--proxy", self.address, "--cacert", f"{name}/ca.pem")
        command = ["bb-proxy", "run", "--state", name, "--listen", self.address]
        super().__init__(
            host, name, "listening on", *command, "--origin-ca", "site-ca.pem", *options
        )

    def state(self) -> dict[str, Any]:
        status = self.workspace.attempt("bb-proxy", "status", "--json", "--state", self.name)
        require(status.stdout, status.stderr)
        return dict(json.loads(status.stdout))

    def wait_until_prepared(self) -> None:
        wait_until(lambda: self.state()["prepared_until"], "the preparation", 120)
