"""A gateway with a private and a public address, and the sites in a network beyond it."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from lab import origin, router
from lab.operating import User
from lab.processes import Daemon, Workspace
from manual.pages import ROOT, blocks, following

GATEWAY = "gateway.example"
OFFICE, PUBLIC = "10.0.0.1", "192.0.2.1"
SITES, SAFE_SITES = "198.51.100.80", "198.51.100.81"
NAMES = ["example.com", "adult.example", "play.example", "chess.example", "homework.example"]
NAMES += ["www.google.com", "www.youtube.com"]
SAFE_NAMES = ["forcesafesearch.google.com", "restrict.youtube.com"]
PORTS = count(8481)

NGINX = """
daemon off; master_process off; user root; pid site.pid; error_log stderr notice; events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    server {
        listen 443 ssl; listen 80; root .;
        ssl_protocols TLSv1.3; ssl_certificate site.pem; ssl_certificate_key site.key;
        location /slow { limit_rate 10k; }
        location / { return 200 "welcome to $server_addr"; }
    }
}
"""


@contextmanager
def start(host: Workspace) -> Iterator[None]:
    hosts = dict.fromkeys(NAMES, SITES) | dict.fromkeys(SAFE_NAMES, SAFE_SITES)
    host.set_up_network(hosts | {GATEWAY: OFFICE})
    origin.make_certificates(host, *NAMES)
    (host.folder / "site.conf").write_text(NGINX)
    (host.folder / "slow").write_text("a long download " * 60_000)
    with router.network(host, "internet") as (internet, pid):
        host.run("ip", "link", "add", "wan", "type", "veth", "peer", "name", "wan", "netns", pid)
        for side, interface, address in (
            (host, "lo", OFFICE),
            (host, "lo", PUBLIC),
            (host, "wan", "198.51.100.1/24"),
            (internet, "wan", f"{SITES}/24"),
            (internet, "wan", f"{SAFE_SITES}/24"),
        ):
            side.run("ip", "address", "add", address, "dev", interface)
            side.run("ip", "link", "set", interface, "up")
        nginx = ["nginx", "-e", "stderr", "-p", ".", "-c", "site.conf"]
        with Daemon(internet, "site", 443, *nginx):
            yield


@contextmanager
def away(host: Workspace) -> Iterator[None]:
    """Laptops reach the gateway at its public address, and so come from a public one."""
    hosts = host.folder / "hosts"
    usual = hosts.read_text()
    hosts.write_text(usual.replace(OFFICE, PUBLIC))
    try:
        yield
    finally:
        hosts.write_text(usual)


def save_files(host: Workspace, page: str) -> None:
    """Writes each block of a page whose first line names a file, and its roster."""
    text = (ROOT / page).read_text()
    for content, name in re.findall(r"^```(?:toml|text)\n(# (\S+)\n.*?)^```", text, re.M | re.S):
        (host.folder / name).write_text(content)
    for roster in re.findall(r"^```csv\n(.*?)^```", text, re.M | re.S):
        (host.folder / "people.csv").write_text(roster)


def events(gateway: Workspace) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (gateway.folder / "eve.json").read_text().splitlines()]


def invitation(gateway: Workspace, user: str) -> Path:
    return next((gateway.folder / "invitations").glob(f"{user}-*"))


class Person(User):
    """Someone who has followed the manual with `file`, on a laptop of their own."""

    def __init__(self, stack: ExitStack, gateway: Workspace, file: Path) -> None:
        self.address = f"127.0.0.1:{(port := next(PORTS))}"
        (folder := gateway.folder.parent / f"laptop-{port}").mkdir()
        shutil.copy(file, folder / "invitation.toml")
        trust = gateway.environment["SSL_CERT_FILE"]
        home = Workspace(folder).with_environment(SSL_CERT_FILE=trust)
        enrol, run = blocks("docs/people.md")[2]
        self.told = home.run("bash", "-c", f"{enrol} --yes")
        run = run.replace("&", f"--listen {self.address}")
        (self.proxy,) = stack.enter_context(following(home, run))
        self.authority = ".local/share/blindbox/proxy/ca.pem"
        super().__init__(home, "--proxy", self.address, "--cacert", self.authority)
