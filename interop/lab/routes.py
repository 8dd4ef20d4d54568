"""One middlebox and one proxy, and each route through them to a scripted site."""

import json
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from . import functions, pki, scripted
from .operating import Laptop, Middlebox, User
from .processes import Argument, Workspace
from .report import require

WATERMARK = b"WM-7b3d-internal-only"
# As long as the watermark, so that a message has the same shape with either.
HARMLESS = b"an-unremarkable-words"

WWW, OTHER, CHAINED = (f"{name}.web.test" for name in ("www", "other", "chained"))
HYPHENATED = ("-lead.web.test", "trail-.web.test")
# The middlebox's `allow_destinations` leaves this one out.
OUTSIDE = "outside.test"
HOSTS = dict.fromkeys((WWW, OTHER, CHAINED, OUTSIDE, *HYPHENATED), scripted.ADDRESS)

GATEWAY = "127.0.0.1:8440"
TIMEOUT = 15

# The chain's one function is the gateway's own return address, so it needs no other program.
CLASSIFIER = f"""
function nothing proxy {functions.RETURN}
chain short nothing

blind via=link
split chain=short name={CHAINED}
split
"""


@dataclass(frozen=True)
class Route:
    name: str
    proxy: str
    authority: str
    scheme: str = "https"
    host: str = WWW


DIRECT = Route("direct", "", "site-ca.pem")
BLIND = Route("blind", "127.0.0.1:8480", "proxy/ca.pem")
CLEARTEXT = Route("cleartext", BLIND.proxy, BLIND.authority, scheme="http")
SPLIT = Route("split", GATEWAY, "split-ca.pem")
CHAIN = Route("split with a chain", GATEWAY, SPLIT.authority, host=CHAINED)
ROUTES = (BLIND, CLEARTEXT, SPLIT)


@dataclass
class Rig:
    workspace: Workspace
    authority: pki.Identity
    box: Middlebox
    laptop: Laptop

    def site_tls(self, identity: pki.Identity | None = None) -> ssl.SSLContext:
        """A site's settings, by default with a valid wildcard certificate."""
        identity = identity or pki.issue("site", self.authority, "*.web.test")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(identity.save(self.workspace.folder))
        return context

    @contextmanager
    def serve(self, site: scripted.Site, route: Route) -> Iterator[int]:
        tls = self.site_tls()
        tls.set_alpn_protocols(site.protocols)
        with site.serve(tls if route.scheme == "https" else None) as port:
            yield port

    def user(self, route: Route) -> User:
        options = ["--proxy", route.proxy, "--cacert", route.authority]
        return User(self.workspace, *options, "--max-time", str(TIMEOUT))

    def connect(self, route: Route, port: int, protocol: str) -> socket.socket:
        """A connection on which to send requests. For `http://` it ends at the proxy."""
        proxy_host, proxy_port = route.proxy.split(":")
        connection = socket.create_connection((proxy_host, int(proxy_port)), TIMEOUT)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if route.scheme == "http":
            return connection
        connection.sendall(f"CONNECT {route.host}:{port} HTTP/1.1\r\n\r\n".encode())
        require(b" 200 " in connection.recv(999), "the proxy refused the tunnel")
        context = ssl.create_default_context(cafile=self.workspace.folder / route.authority)
        context.set_alpn_protocols([protocol])
        secured = context.wrap_socket(connection, server_hostname=route.host)
        require(secured.selected_alpn_protocol() == protocol, f"{protocol} was not agreed")
        return secured

    def log_position(self) -> int:
        return (self.workspace.folder / "mbox.eve").read_bytes().rfind(b"\n") + 1

    def events_since(self, position: int) -> list[dict[str, Any]]:
        with (self.workspace.folder / "mbox.eve").open("rb") as log:
            log.seek(position)
            # The last line may still be being written.
            return [json.loads(line) for line in log if line.endswith(b"\n")]

    def has_blocked_since(self, position: int) -> bool:
        alerts = (event.get("alert", {}) for event in self.events_since(position))
        return any(alert.get("action") == "blocked" for alert in alerts)


@contextmanager
def deploy(
    workspace: Workspace,
    authority: pki.Identity,
    shared: dict[str, list[str]],
    *proxy_options: Argument,
) -> Iterator[Rig]:
    """Runs both programs under one watermark. Both take the `shared` settings."""
    (workspace.folder / "site-ca.pem").write_bytes(authority.pem)
    (workspace.folder / "keywords").write_bytes(WATERMARK)
    (workspace.folder / "classifier.conf").write_text(CLASSIFIER)
    workspace.run("bb-rules", "keygen")
    workspace.run("bb-rules", "compile", "--keywords", "keywords")
    workspace.run("bb-mbox", "make-ca")
    settings: dict[str, object] = {"classifier": "classifier.conf", "admin": "127.0.0.1:9440"}
    settings |= {"chain_return": functions.RETURN, "allow_destinations": ["*.web.test"]}
    settings |= shared | {"origin_ca": ["site-ca.pem", *shared["origin_ca"]]}
    flags = [f"--{key.replace('_', '-')}={each}" for key in shared for each in shared[key]]
    with (
        Middlebox(workspace, "mbox", **settings) as box,
        Laptop(workspace, "proxy", 8480, "--trust=signing.pub", *flags, *proxy_options) as laptop,
    ):
        laptop.wait_until_prepared()
        yield Rig(workspace, authority, box, laptop)
