"""The sites: caddy for files, and an application that is both behind it and a site of its own."""

import hashlib
import ssl
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

from lab import origin
from lab.processes import Daemon, Workspace

# These have certificates from `site-ca.pem`, which only the proxy trusts. A client that goes round
# the proxy therefore fails.
MODERN = "modern.test"
HTTP1 = "http1.test"
# This has one from `system-ca.pem`, which stands for the system's roots. It is in `no_proxy`.
DIRECT = "direct.test"
HOSTS = {MODERN: "127.0.0.2", HTTP1: "127.0.0.3", DIRECT: "127.0.0.4"}

CADDYFILE = f"""{{
    admin off
    auto_https off
    ocsp_stapling off
    servers {{
        protocols h1 h2
    }}
}}
(site) {{
    root * www
    encode zstd gzip
    reverse_proxy /git/* 127.0.0.1:8000
    reverse_proxy /upload* 127.0.0.1:8000
    file_server
}}
https://{MODERN} {{
    bind {HOSTS[MODERN]}
    tls site.pem site.key
    import site
}}
http://{MODERN} {{
    bind {HOSTS[MODERN]}
    import site
}}
https://{DIRECT} {{
    bind {HOSTS[DIRECT]}
    tls direct.pem direct.key
    import site
}}
"""


class Application(origin.Sink):
    """Speaks git's smart protocol under /git, and answers any other POST with its SHA-256."""

    workspace: ClassVar[Workspace]
    # The body of the last POST to each path.
    uploads: ClassVar[dict[str, bytes]] = {}

    def do_GET(self) -> None:
        self.run_git(b"")

    def do_POST(self) -> None:
        if "Content-Length" not in self.headers and "Transfer-Encoding" not in self.headers:
            self.send_error(411)
        elif self.path.startswith("/git/"):
            self.run_git(b"".join(self.body()))
        else:
            body = self.uploads[self.path] = b"".join(self.body())
            self.reply(["Content-Type: text/plain"], hashlib.sha256(body).hexdigest().encode())

    def run_git(self, body: bytes) -> None:
        path, _, query = self.path.removeprefix("/git").partition("?")
        variables = self.workspace.environment | {
            "GIT_PROJECT_ROOT": str(self.workspace.folder / "git"),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        command = ["git", "http-backend"]
        done = subprocess.run(command, input=body, env=variables, capture_output=True, check=True)
        head, _, output = done.stdout.partition(b"\r\n\r\n")
        self.reply(head.decode().splitlines(), output)

    def reply(self, headers: list[str], body: bytes) -> None:
        self.send_response(200)
        for header in [*headers, f"Content-Length: {len(body)}"]:
            self.send_header(*header.split(": ", 1))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def run_application(address: tuple[str, int], tls: ssl.SSLContext | None) -> Iterator[None]:
    with origin.SinkServer(address, Application) as server:
        if tls:
            server.socket = tls.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


@contextmanager
def serve(workspace: Workspace) -> Iterator[None]:
    origin.make_certificates(workspace, MODERN, HTTP1)
    origin.make_certificate(workspace, "system-ca")
    leaf = ["-addext", f"subjectAltName=DNS:{DIRECT}", "-addext", "basicConstraints=CA:FALSE"]
    issuer = ["-CA", "system-ca.pem", "-CAkey", "system-ca.key"]
    origin.make_certificate(workspace, "direct", *leaf, *issuer)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(workspace.folder / "site.pem", workspace.folder / "site.key")
    tls.set_alpn_protocols(["http/1.1"])
    Application.workspace = workspace
    (workspace.folder / "Caddyfile").write_text(CADDYFILE)
    with (
        run_application(("127.0.0.1", 8000), None),
        run_application((HOSTS[HTTP1], 443), tls),
        Daemon(workspace, "caddy", "serving initial configuration", "caddy", "run"),
    ):
        yield
