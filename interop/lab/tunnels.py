"""The parties of the attested mode: devices with a simulated TPM, and their gateway."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from . import router
from .operating import Middlebox
from .processes import Argument, Daemon, Workspace, wait_until

SERVER, FILE_SERVER, PORT = router.SERVER[4], "10.9.2.3", 8445
GATEWAY = f"10.9.1.1:{PORT}"
PUBLISHED = "www/functions.published"
FORWARDING = "function it forward\noutbound -> it -> deliver\ninbound -> it -> deliver"

NGINX = f"""
daemon off; master_process off; user root; pid site.pid; error_log stderr notice; events {{}}
http {{
    access_log arrived.log; root www; default_type text/html;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    server {{ listen {FILE_SERVER}:80; }}
    server {{
        listen {SERVER}:80; listen {SERVER}:8001; listen {SERVER}:8002; listen {SERVER}:8003;
        listen {SERVER}:443 ssl http2; ssl_protocols TLSv1.2 TLSv1.3;
        ssl_certificate site.pem; ssl_certificate_key site.key;
        location /files/ {{}}
        location /slow/ {{ alias www/files/; limit_rate 1m; }}
        location / {{ return 200 "port $server_port, seen from $remote_addr"; }}
    }}
}}
"""


def program(name: str) -> str:
    return shutil.which(name) or name


def serve(server: Workspace) -> Daemon:
    server.run("ip", "address", "add", f"{FILE_SERVER}/24", "dev", "uplink")
    server.run("ip", "route", "add", "10.200.0.0/15", "via", "10.9.2.1")
    (server.folder / "site.conf").write_text(NGINX)
    return Daemon(server, "site", 8003, "nginx", "-e", "stderr", "-p", ".", "-c", "site.conf")


class Device:
    """A machine with swtpm."""

    def __init__(self, host: Workspace, name: str, number: int) -> None:
        self.host, self.name, self.address = host, name, f"10.200.0.{number}"
        self.options = ["--tpm", f"{name}.tpm", "--runtime", f"{name}.run"]
        (host.folder / f"{name}.state").mkdir()
        socket = f"--server=type=unixio,path={name}.tpm,mode=0600"
        simulator = ["swtpm", "socket", "--tpm2", f"--tpmstate=dir={name}.state", socket]
        self.tpm = Daemon(
            host, f"{name}-tpm", "", *simulator, "--flags=not-need-init,startup-clear"
        )
        wait_until((host.folder / f"{name}.tpm").exists, "the TPM")
        identity = host.run("bb-launch", "identity", name, *self.options[:2])
        self.line = f"{identity.strip()} address={self.address}\n"

    def tunnel(self, ready: str = "is in force", *more: Argument) -> Daemon:
        gateway = ["--gateway", GATEWAY, "--gateway-key", "gateway-keys/middlebox.pub"]
        options = [
            *gateway,
            "--trust=sharing/signing.pub",
            "--trusted-user",
            "daemon",
            *self.options,
            *more,
        ]
        return Daemon(self.host, self.name, ready, "bb-proxy", "tunnel", *options)


@contextmanager
def device(host: Workspace, name: str, number: int) -> Iterator[Device]:
    made = Device(host, name, number)
    with made.tpm:
        yield made


def enrol(host: Workspace, devices: list[Device], name: str, *, is_lenient: bool = True) -> None:
    lines = [each.line for each in devices] + [host.run("bb-launch", "measure", program(name))]
    lines += ["danger_accept simulated\n"] * is_lenient
    (host.folder / f"{name}.attestation").write_text("".join(lines))


class TunnelGateway(Middlebox):
    def __init__(self, host: Workspace, **settings: object) -> None:
        self.workspace, self.version = host, 0
        self.publish(FORWARDING)
        own: dict[str, object] = {
            "key": "gateway-keys/middlebox.key",
            "admin": "127.0.0.1:9440",
            "tunnel_listen": GATEWAY,
            "tunnel_only": [router.CLIENTS_INTERFACE],
            "tunnel_exempt": [FILE_SERVER],
            "attestation": "bb-trusted.attestation",
            "functions": "functions.published",
            "functions_url": f"http://{FILE_SERVER}/functions.published",
        }
        super().__init__(host, "gateway", **own | settings)

    def publish(self, graph: str, *options: Argument, is_served: bool = True) -> None:
        folder, self.version = self.workspace.folder, self.version + 1
        (folder / "functions.conf").write_text(graph)
        signed = ["--key=sharing/signing.key", f"--version={self.version}"]
        self.workspace.run("bb-rules", "publish", *signed, *options)
        if is_served:
            self.serve((folder / "functions.published").read_bytes())

    def serve(self, published: bytes) -> None:
        draft = self.workspace.folder / "draft"
        draft.write_bytes(published)
        draft.replace(self.workspace.folder / PUBLISHED)

    def update(self, graph: str, *options: Argument, **changes: object) -> None:
        self.publish(graph, *options)
        self.announce(**changes)
        self.wait_for_clients()

    def announce(self, **changes: object) -> None:
        logged = self.reload(**changes)
        assert "INFO reloaded" in logged, logged

    def clients(self) -> list[dict[str, Any]]:
        return [each for each in json.loads(self.admin("/clients")) if "state" not in each]

    def wait_for_clients(self) -> None:
        def have_it() -> bool:
            return {each["version"] for each in self.clients()} == {self.version}

        wait_until(have_it, "the clients' update", 30)
