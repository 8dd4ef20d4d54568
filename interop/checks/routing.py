"""An inline gateway's private destinations, its further ports, and its firewall rules."""

import shutil
import socketserver
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lab import router
from lab.operating import ATTACK, Laptop, Middlebox, User
from lab.processes import Daemon, Workspace, wait_until
from lab.report import Report, require

OWN = {4: "10.9.2.1", 6: "[fd09:2::1]"}
BROKEN = "nft-is-broken"
GREETING = b"220 ready\r\n"

FILE_SERVER = """
import http.server, socketserver
socketserver.TCPServer(("", 81), http.server.SimpleHTTPRequestHandler).serve_forever()
"""

# Connects to a port, sends its argument if that is not empty, and prints the first bytes that come.
CALLER = """
import socket, sys
with socket.create_connection((sys.argv[1], int(sys.argv[2])), 5) as stream:
    stream.sendall(bytes.fromhex(sys.argv[3]))
    print(stream.recv(99).hex())
"""


def check_destinations(report: Report, box: Middlebox, laptop: Laptop, names: list[str]) -> None:
    host, bare = box.workspace, User(laptop.workspace)
    with report.check("another private network is reached only if it is named"):
        box.reload(allow_destinations=["*"])
        for name in names:
            laptop.user.expect(502, "allow_destinations", f"https://{name}/")
            bare.expect_cut(f"http://{name}/")
        box.reload(allow_destinations=["*", names[0]])
        laptop.user.expect(200, "seen", f"https://{names[0]}/")
        bare.expect(200, "seen", f"http://{names[0]}/")
        # The name is only claimed, and belongs to another address.
        bare.expect_cut(f"http://{names[1]}/", "-H", f"Host: {names[0]}")

    through = ["--trust", "signing.pub", "--middlebox", "10.9.1.1:8440", "--prepare-on-demand"]
    with (
        report.check("so are the gateway's own addresses, by its explicit listener too"),
        Daemon(host, "own-service", 81, sys.executable, "-c", FILE_SERVER),
        Laptop(laptop.workspace, "explicit", 8481, *through) as explicit,
    ):
        # As on a router that shares an address with another. Any address can then be bound.
        host.run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_nonlocal_bind")
        box.reload(allow_destinations=["*"])
        for address in ("10.9.1.1:81", *(f"{own}:81" for own in OWN.values()), names[0]):
            explicit.user.expect(502, "allow_destinations", f"http://{address}/")
        box.reload(allow_destinations=["*", f"{OWN[4]}:81"])
        explicit.user.expect(200, "large.bin", f"http://{OWN[4]}:81/www/")
        explicit.user.expect(502, "allow_destinations", "http://10.9.1.1:81/")
    box.reload()


class Greeter(socketserver.BaseRequestHandler):
    """Greets a client that is silent for a second, and otherwise returns its bytes reversed."""

    def handle(self) -> None:
        self.request.settimeout(1)
        try:
            self.request.sendall(self.request.recv(99)[::-1])
        except TimeoutError:
            self.request.sendall(GREETING)
        except ConnectionResetError:
            pass


@contextmanager
def greeters(server: Workspace, address: str, *ports: int) -> Iterator[None]:
    """Serves these ports of a further address. The site has them on all its addresses."""
    server.run("ip", "address", "add", f"{address}/24", "dev", "uplink")
    with socketserver.ThreadingTCPServer((address, 7000), Greeter) as greeter:
        threading.Thread(target=greeter.serve_forever, daemon=True).start()
        listed = ", ".join(map(str, ports))
        rule = f"ip daddr {address} tcp dport {{ {listed} }} dnat to :7000"
        chain = f"chain in {{ type nat hook prerouting priority dstnat; {rule}; }}"
        server.run("nft", f"table ip greeters {{ {chain}; }}")
        try:
            yield
        finally:
            greeter.shutdown()


def check_ports(report: Report, box: Middlebox, server: Workspace, client: Workspace) -> None:
    bare, site, other = User(client, "--cacert", "site-ca.pem"), router.SERVER[4], "10.9.2.3"
    with report.check("HTTP on 8080 is inspected, and HTTPS on 8443 cannot avoid BlindBox"):
        bare.expect(200, "seen", f"http://{site}:8080/")
        bare.expect(403, "Blocked", f"http://{site}:8080/{ATTACK}")
        require(box.alerts(1)[-1]["dest_port"] == 8080, box.alerts(1)[-1])
        bare.expect_cut(f"https://{site}:8443/", "--insecure")
        require(box.anomalies("bypass")[-1]["dest_port"] == 8443, box.events()[-1])

    def call(port: int, words: bytes) -> bytes:
        done = client.attempt(sys.executable, "-c", CALLER, other, str(port), words.hex())
        return bytes.fromhex(done.stdout)

    openings = [b"", b"\x00\x01binary", b"SSH-2.0-lab\r\n", b"OPTIONS * RTSP/1.0\r\n\r\n", b"PING"]
    with (
        report.check("other protocols pass on those two ports, logged, and not on port 80"),
        greeters(server, other, 80, 8080, 8443),
    ):
        calls = [*((8080, words) for words in openings), (8443, b""), (8443, openings[1])]
        for port, words in calls:
            reply = call(port, words)
            require(reply == (words[::-1] or GREETING), (port, words, reply, box.events()[-2:]))
        logged = box.anomalies("bypass.other_protocol")
        require([each["dest_port"] for each in logged] == [port for port, _ in calls], logged)
        require(call(80, b"EHLO lab\r\n") == b"", "it passed on port 80")


def with_breakable_nft(host: Workspace) -> Workspace:
    """The same host, where `nft` loads no file while the file `BROKEN` exists."""
    wrapper = host.folder / "wrappers/nft"
    wrapper.parent.mkdir()
    refusal = f'[ "$1" = -f ] && [ -e {BROKEN} ] && exit 1'
    wrapper.write_text(f'#!/bin/sh\n{refusal}\nexec {shutil.which("nft")} "$@"\n')
    wrapper.chmod(0o755)
    return host.with_environment(PATH=f"{wrapper.parent}:{host.environment['PATH']}")


def check_firewall(report: Report, box: Middlebox, client: Workspace) -> None:
    host, bare, site = box.workspace, User(client), f"http://{router.SERVER[4]}"
    (host.folder / "nftables.conf").write_text("flush ruleset\ntable inet filter {}\n")
    for removal, part in (
        ("nft -f nftables.conf", "rules"),
        ("nft flush chain inet blindbox divert", "rules"),
        ("ip rule del fwmark 8441", "routes"),
    ):
        with report.check(f"inspection comes back after `{removal}`"):
            with box.expecting_log(f"{part} were removed or changed"):
                host.run(*removal.split())
            bare.expect(200, "seen", site)
            bare.expect(403, "Blocked", f"{site}/{ATTACK}")
            wait_until(lambda: box.admin("/readyz") == "ready\n", "readiness")

    with report.check("it is not ready while its table cannot be restored"):
        with box.expecting_log("cannot load the gateway's nftables rules"):
            (host.folder / BROKEN).touch()
            host.run("nft", "flush ruleset")
        wait_until(lambda: "nftables table" in box.admin("/readyz"), "unreadiness", 5)
        require(box.metric("ready") == 0, box.admin("/metrics"))
        (host.folder / BROKEN).unlink()
        wait_until(lambda: box.admin("/readyz") == "ready\n", "readiness", 5)
        bare.expect(403, "Blocked", f"{site}/{ATTACK}")
