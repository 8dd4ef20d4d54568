"""What is known to break in other TLS proxies."""

import resource
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from lab import clients, origin
from lab.deployment import PROXY, PROXY_CA, SITES, Deployment
from lab.processes import wait_until
from lab.report import Report, require

from .hiding import KEYWORD, VERSIONS

SITE = SITES["solo"]
CLEAN = "/sink/clean-0"


def wait_for_text(path: Path, text: str) -> None:
    wait_until(lambda: text in path.read_text(), f"{text!r} in {path.name}")


def check_streams(report: Report, lab: Deployment, mode: str, site: str) -> None:
    with report.check(f"{mode}: a slow reader holds back a fast origin, and stops it by leaving"):
        for version in VERSIONS:
            sent, has_stopped = [0], threading.Event()

            def flood(
                sent: list[int] = sent, stop: threading.Event = has_stopped
            ) -> Iterator[bytes]:
                try:
                    for sent[0] in range(1000):
                        yield bytes(1_000_000)
                finally:
                    stop.set()

            origin.Sink.replies["flood"] = {}, flood
            slowly = ["--limit-rate", "500k", "--max-time", "2", "--output", "/dev/null"]
            lab.curl(f"{site}/sink/flood", version, *slowly)
            require(has_stopped.wait(clients.TIMEOUT) and 0 < sent[0] < 100, sent)
        peaks = [daemon.peak_megabytes() for daemon in lab.daemons]
        require(max(peaks) < 200, peaks)

    with report.check(f"{mode}: a server-sent event arrives before the next is made"):
        for version in VERSIONS:
            output = lab.workspace.folder / "events"
            output.write_text("")

            def events() -> Iterator[bytes]:
                for nth in range(3):
                    yield b"data: %d\n\n" % nth
                    wait_for_text(lab.workspace.folder / "events", str(nth))

            origin.Sink.replies["events"] = {"Content-Type": "text/event-stream"}, events
            lab.expect(200, "", f"{site}/sink/events", version, "--no-buffer", "--output", output)
            require(output.read_text().count("data:") == 3, output.read_text())

    with report.check(f"{mode}: the next request works after the site closed an idle connection"):
        for version in VERSIONS:
            done = lab.curl(site + CLEAN, version, "--rate", "40/m", site + CLEAN)
            require(done.stdout.count("harmless") == 2, done)


def check_connections(report: Report, lab: Deployment) -> None:
    with report.check(
        "a split 2 kB hello keeps its name, a strict client takes the certificate,"
        " and a half-close gets its reply"
    ):
        request = f"GET {CLEAN} HTTP/1.1\r\nHost: {origin.SOLO}\r\n\r\n".encode()
        reply = clients.awkward_request(lab, "127.0.0.2:443", origin.SOLO, request)
        require(b"harmless" in reply and reply.endswith(b"0\r\n\r\n"), reply)

    with report.check("a reply is whole though the site leaves the upload unread"):
        with clients.to_proxy() as connection:
            head = b"PUT http://127.0.0.1:8000/ HTTP/1.1\r\nContent-Length: 9000000\r\n\r\n"
            connection.sendall(head + b" " * 9_000_000)
            connection.shutdown(socket.SHUT_WR)
            reply = clients.read_all(connection)
        require(b" 413 " in reply and reply.rstrip().endswith(b"</html>"), reply)

    with report.check("an IPv6 literal works, by CONNECT and by SOCKS5"):
        for proxy in (f"http://{PROXY}", f"socks5h://{PROXY}"):
            lab.expect(200, "harmless", f"https://[::1]{CLEAN}", "--proxy", proxy, "--noproxy", "")

    with report.check("running out of descriptors ends no program"):
        for daemon, address in (
            (lab.proxy, ("127.0.0.1", 8480)),
            (lab.middlebox, ("127.0.0.1", 8440)),
        ):
            usual = resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE)
            resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (64, usual[1]))
            with ExitStack() as held:
                for _ in range(100):
                    held.enter_context(socket.create_connection(address))
                wait_for_text(daemon.log_path, "cannot accept")
            resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, usual)
            lab.expect(200, "harmless", SITE + CLEAN)

    with report.check("a failed handshake earns no bypass"):
        for _ in range(3):
            require(lab.curl(SITE, "--cacert", "site-ca.pem").returncode != 0, "it was trusted")
        lab.expect(403, "Blocked", f"{SITE}/{KEYWORD}", "--cacert", PROXY_CA)


def check_server_first(report: Report, lab: Deployment) -> None:
    with report.check("a program that waits for the server to speak is refused, and doesn't hang"):
        with clients.tunnel(f"{origin.SOLO}:25") as connection:
            require(clients.read_all(connection) == b"", "something came")
        require("speak first" in lab.proxy.log(), lab.proxy.log())
