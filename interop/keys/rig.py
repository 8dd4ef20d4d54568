"""A client, a NAT, three middleboxes and an ordinary server, in a row."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from lab import origin, router, sharing
from lab.operating import ATTACK, RULES, SUSPECT
from lab.processes import Daemon, Workspace
from lab.sharing import Agent, Forwarder

NAMES = {4: "four.test", 6: "six.test"}
TUNNELLED = "10.78.0.2"
HOSTS = {NAMES[each]: router.SERVER[each] for each in NAMES} | {"inner.test": TUNNELLED}
SITE = f"https://{NAMES[4]}"
POLICY = "ids and (site:hq or 2 of (audited, eu, backup))"
SECRET, MASK = "project-nightjar", "################"
CBC = ["--tls-max", "1.2", "--ciphers", "ECDHE-ECDSA-AES128-SHA256"]
LARGE_LEN = 6_000_000

MORE_RULES = f"""
drop http any any -> any any (flow:to_client; file.data; content:"{ATTACK}"; sid:3;)
drop tcp any any -> any [22,4433] (msg:"stream"; content:"{ATTACK}"; sid:4;)
alert tcp any any -> any [22,4433] (msg:"stream"; content:"{SUSPECT}"; sid:5;)
alert tls any any -> any any (msg:"certificate"; tls.cert_issuer; content:"site-ca"; sid:6;)
"""

NGINX = """
daemon off; master_process off; user root; pid site.pid; error_log stderr notice; events {}
http {
    access_log arrived.log; root www; default_type text/html;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    server {
        listen 443 ssl http2; listen [::]:443 ssl http2; listen 80;
        ssl_protocols TLSv1.2 TLSv1.3; ssl_certificate site.pem; ssl_certificate_key site.key;
        ssl_ciphers ALL:@SECLEVEL=0;
        location /files/ {}
        location / { return 200 "<p>seen from $remote_addr</p>"; }
    }
}
"""


@dataclass
class Rig:
    server: Workspace
    client: Workspace
    nat: Workspace
    # The first and the last satisfy the policy.
    near: Forwarder
    other: Forwarder
    far: Forwarder
    agent: Agent

    @property
    def boxes(self) -> list[Forwarder]:
        return [self.near, self.other, self.far]

    def forget_events(self) -> None:
        for box in self.boxes:
            box.forget_events()

    def arrived(self) -> str:
        return (self.server.folder / "arrived.log").read_text()

    def is_whole(self, download: str, name: str) -> bool:
        folder = self.server.folder
        return (folder / download).read_bytes() == (folder / "www/files" / name).read_bytes()


def write_site(server: Workspace) -> None:
    files, noise = server.folder / "www/files", random.Random(1).randbytes(LARGE_LEN)
    files.mkdir(parents=True)
    (files / "large").write_bytes(noise)
    (files / "bad").write_text(f"<p>{ATTACK}</p>")
    (files / "late-bad").write_bytes(noise[:500_000] + ATTACK.encode() + noise)
    # The rules and the rewriting work on records, which nginx fills to 16 kB.
    plans = f"<p>{SECRET}</p>".encode().ljust(1 << 14, b".")
    (files / "plans").write_bytes(b"." * 5000 + plans * 40)
    (server.folder / "site.conf").write_text(NGINX)
    (server.folder / "lab.rules").write_text(RULES + MORE_RULES)
    (server.folder / "masks").write_text(f"{SECRET} '{MASK}'\n")


@contextmanager
def start(server: Workspace) -> Iterator[Rig]:
    server.set_up_network(HOSTS)
    server.run("mount", "-t", "tmpfs", "run", "/run")
    origin.make_certificates(server, *HOSTS)
    write_site(server)
    sharing.make_keys(server, ["near", "other", "far"], "--rules", "lab.rules")
    with ExitStack() as stack:
        client, nat, *routers = stack.enter_context(router.row(server, 4))
        # The second shows that a middlebox may be a NAT itself.
        router.masquerade(nat)
        router.masquerade(routers[2])
        nginx = ["nginx", "-e", "stderr", "-p", ".", "-c", "site.conf"]
        stack.enter_context(Daemon(server, "site", 443, *nginx))
        boxes = [
            ("near", "ids,site:hq", "shared-keys"),
            ("other", "ids,eu", "shared-keys unkeyed=log"),
            ("far", "ids,audited,eu", "shared-keys"),
        ]
        settings: dict[str, object] = {"agent_listen": "0.0.0.0:8442", "key_timeout": "1s"}
        # The last one keeps the default, which passes no signal on.
        relaying = settings | {"next_middlebox": True}
        near, other, far = (
            stack.enter_context(Forwarder(host, name, attributes, policy, **own))
            for host, (name, attributes, policy), own in zip(
                routers, boxes, [relaying, relaying, settings], strict=True
            )
        )
        agent = stack.enter_context(Agent(client, "agent", "--strongswan-log", "charon.pipe"))
        yield Rig(server, client, nat, near, other, far, agent)
