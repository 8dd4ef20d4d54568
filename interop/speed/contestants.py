"""The ways to reach the site: directly, through BlindBox, and through proxies that decrypt."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from subprocess import PIPE, Popen

from lab import line
from lab.processes import Argument, Daemon, Workspace, cpu_seconds
from lab.report import require

from .site import FAR, HOSTS, NEAR

PORTS = count(9000)


@dataclass
class Run:
    """One load: what the client saw, and the CPU seconds of each process."""

    seconds: float
    requests: int
    bytes: int
    first_byte: float
    cpu: dict[str, float]


@dataclass
class Contestant:
    name: str
    workspace: Workspace
    address: str
    authority: str
    is_proxy: bool
    daemons: dict[str, Daemon] = field(default_factory=dict)
    host: str = NEAR

    def load(self, *options: Argument) -> Run:
        command = ["bb-measure", "load", "--address", self.address, "--ca", self.authority]
        command += ["--host", self.host, *["--tunnel"] * self.is_proxy]
        with Popen(
            [*self.workspace.enter, *command, *options],
            cwd=self.workspace.folder,
            env=self.workspace.environment,
            stdin=PIPE,
            stdout=PIPE,
            bufsize=0,
        ) as client:
            processes = {name: daemon.process for name, daemon in self.daemons.items()}
            processes["client"] = client

            def next_stage() -> tuple[bytes, dict[str, float]]:
                assert client.stdin and client.stdout
                said = client.stdout.readline()
                require(said, f"a request through {self.name} failed")
                clocks = {name: cpu_seconds(process) for name, process in processes.items()}
                client.stdin.write(b"\n")
                return said, clocks

            (_, before), (seen, after) = next_stage(), next_stage()
        return Run(**json.loads(seen), cpu={name: after[name] - before[name] for name in after})


@dataclass
class Preparation:
    """A first request's time, and the bytes that a network device carried for it."""

    seconds: float
    received: int
    sent: int


@dataclass
class BlindBox(Contestant):
    def prepare_anew(self, device: str = "lo") -> Preparation:
        """Restarts the proxy with nothing stored, and times its first request."""
        proxy, middlebox = self.daemons["bb-proxy"], self.daemons["bb-mbox"]
        proxy.stop()
        shutil.rmtree(self.workspace.folder / Path(self.authority).parent / "preparations")
        proxy.start()
        before = middlebox.log().count("INFO prepared")
        received, sent = device_bytes(device)
        seconds = self.load("--reconnect", "0", "/small.json").first_byte
        require(middlebox.log().count("INFO prepared") == before + 1, "it did not prepare")
        now_received, now_sent = device_bytes(device)
        return Preparation(seconds, now_received - received, now_sent - sent)

    def require_inspected(self) -> None:
        """Nothing was blocked, left undecided or cut short, any of which could save time."""
        lines = (self.workspace.folder / f"{self.name}.eve").read_text().splitlines()
        events = [json.loads(line) for line in lines]
        notes = {event["anomaly"]["event"] for event in events if "anomaly" in event}
        require(all(".bypass." in note or ".probable_cause." in note for note in notes), notes)


def device_bytes(device: str) -> tuple[int, int]:
    """The bytes that a network device has received, and those that it has sent."""
    counters = Path("/proc/net/dev").read_text().split(f" {device}:")[1].split()
    return int(counters[0]), int(counters[8])


def direct(workspace: Workspace, origin: Daemon) -> Contestant:
    address = f"{HOSTS[NEAR]}:443"
    return Contestant("direct", workspace, address, "site-ca.pem", False, {"nginx": origin})


@contextmanager
def blindbox(
    workspace: Workspace,
    origin: Daemon,
    name: str,
    *choices: Argument,
    enter: list[str] | None = None,
) -> Iterator[BlindBox]:
    """Runs solo at probable-cause. With `enter`, the middlebox ends up behind the line."""
    bundle, address, port = f"{name}.bundle", f"127.0.0.1:{next(PORTS)}", next(PORTS)
    workspace.run("bb-rules", "compile", "--privacy", "probable-cause", "--out", bundle, *choices)
    link = f"{line.FAR_ADDRESS if enter else '127.0.0.1'}:{port}"
    middlebox = ["bb-mbox", "run", "--bundle", bundle, "--listen", link, "--eve", f"{name}.eve"]
    middlebox += ["--state", f"{name}-mbox"]
    proxy = ["bb-proxy", "run", "--trust", "signing.pub", "--origin-ca", "site-ca.pem"]
    proxy += ["--privacy", "probable-cause", "--listen", address, "--state", f"{name}-proxy"]
    proxy.append("--prepare-on-demand")
    if enter:
        # Behind the line, the site has the middlebox's own address, which `*` leaves out.
        middlebox += ["--allow-destinations", line.FAR_ADDRESS]
    with (
        Daemon(workspace, name, "listening on", *(enter or []), *middlebox) as box,
        Daemon(workspace, f"{name}-proxy", "listening on", *proxy, "--middlebox", link) as local,
    ):
        daemons = {"bb-proxy": local, "bb-mbox": box, "nginx": origin}
        host = FAR if enter else NEAR
        yield BlindBox(name, workspace, address, f"{name}-proxy/ca.pem", True, daemons, host)


@contextmanager
def mitmproxy(workspace: Workspace, origin: Daemon) -> Iterator[Contestant]:
    """With no add-on and no output. It streams large bodies, which it would otherwise hold."""
    port = next(PORTS)
    command = ["mitmdump", "--quiet", "--listen-host", "127.0.0.1", "--listen-port", str(port)]
    for setting in (
        "confdir=mitmproxy",
        "stream_large_bodies=1m",
        "ssl_verify_upstream_trusted_ca=site-ca.pem",
    ):
        command += ["--set", setting]
    with Daemon(workspace, "mitmproxy", port, *command) as it:
        authority, daemons = "mitmproxy/mitmproxy-ca-cert.pem", {"mitmproxy": it, "nginx": origin}
        yield Contestant("mitmproxy", workspace, f"127.0.0.1:{port}", authority, True, daemons)


@contextmanager
def sslsplit(
    workspace: Workspace, origin: Daemon, own: str = "127.0.0.1", site: str = HOSTS[NEAR]
) -> Iterator[Contestant]:
    """As `ssl`, its fastest mode: it reads no HTTP, and leaves connections open."""
    port = next(PORTS)
    authority = ["-newkey", "rsa:2048", "-nodes", "-keyout", "split.key", "-out", "split.pem"]
    if not (workspace.folder / "split.pem").exists():
        workspace.run("openssl", "req", "-x509", "-days", "2", "-subj", "/CN=split", *authority)
    command = ["sslsplit", "-u", "root", "-k", "split.key", "-c", "split.pem", "-K", "site.key"]
    command += ["-p", f"split-{port}.pid", "ssl", own, str(port), site, "443"]
    with Daemon(workspace, "sslsplit", port, *command) as it:
        daemons = {"sslsplit": it, "nginx": origin}
        yield Contestant("sslsplit", workspace, f"{own}:{port}", "split.pem", False, daemons)
