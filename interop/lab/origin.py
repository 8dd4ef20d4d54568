"""The sites: caddy for files, and behind it an upload sink that keeps all that arrives."""

import hashlib
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar

from .processes import Daemon, Workspace

SOLO = "solo.test"
PAIRED = "paired.test"
WRONG_NAME = "wrong-name.test"
HOSTS = {SOLO: "127.0.0.2", WRONG_NAME: "127.0.0.2", PAIRED: "127.0.0.3"}
OLD_TLS = f"{SOLO}:1200"
UNTRUSTED = f"{SOLO}:4000"

# Chromium prints a page once it has loaded. This holds that back until a script calls `release()`.
HOLD = """<script>const release = () => fetch("/sink/release")</script><img src=/sink/hold>"""
page_is_done = threading.Event()

SITE = """
https://:{port} {{
    bind 127.0.0.2 ::1
    tls {name}.pem {name}.key {{
        protocols tls1.2 {newest}
    }}
    root * www
    encode /*.html gzip
    reverse_proxy /upload 127.0.0.1:8000
    reverse_proxy /sink/* 127.0.0.1:8000
    reverse_proxy /socket 127.0.0.1:8001
    reverse_proxy /lab.Echo/* h2c://127.0.0.1:8002
    file_server
}}
"""


class Sink(BaseHTTPRequestHandler):
    """Answers an upload with its SHA-256."""

    protocol_version = "HTTP/1.1"
    arrived = bytearray()
    # The path and the headers of each GET.
    asked: ClassVar[list[tuple[str, dict[str, str]]]] = []
    # Each body for /sink/NAME, with its headers, as parts that may take their time.
    replies: ClassVar[dict[str, tuple[dict[str, str], Callable[[], Iterable[bytes]]]]] = {}

    def do_GET(self) -> None:
        self.asked.append((self.path, {key.lower(): text for key, text in self.headers.items()}))
        headers, parts = self.replies[self.path.removeprefix("/sink/")]
        self.send_response(200)
        for name, value in {"Transfer-Encoding": "chunked", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for part in parts():
            self.wfile.write(b"%x\r\n%b\r\n" % (len(part), part))
        self.wfile.write(b"0\r\n\r\n")

    def do_PUT(self) -> None:
        """Refuses an upload without reading it, unless it is for /sink/kept."""
        if self.path == "/sink/kept":
            self.do_POST()
        else:
            self.send_error(413)

    def do_POST(self) -> None:
        digest = hashlib.sha256()
        for part in self.body():
            self.arrived.extend(part)
            digest.update(part)
        self.send_response(200)
        self.send_header("Content-Length", "64")
        self.end_headers()
        self.wfile.write(digest.hexdigest().encode())

    def body(self) -> Iterator[bytes]:
        if "Content-Length" in self.headers:
            yield from self.exactly(int(self.headers["Content-Length"]))
            return
        while size := int(self.rfile.readline().strip() or b"0", 16):
            yield from self.exactly(size)
            self.rfile.readline()
        self.rfile.readline()

    def exactly(self, left: int) -> Iterator[bytes]:
        while left and (part := self.rfile.read1(min(left, 1 << 20))):
            left -= len(part)
            yield part

    def log_message(self, format: str, *args: object) -> None:
        pass


def hold() -> Iterator[bytes]:
    page_is_done.wait(60)
    yield b"done"


def release() -> list[bytes]:
    page_is_done.set()
    return [b"done"]


Sink.replies.update(hold=({}, hold), release=({}, release))


def arrived(encoding: str) -> bytes:
    """All that can be decoded of what the sink has received, once that has stopped growing."""
    length = -1
    while length < len(Sink.arrived):
        length = len(Sink.arrived)
        time.sleep(0.2)
    received = bytes(Sink.arrived)
    return zlib.decompressobj(wbits=31).decompress(received) if encoding == "gzip" else received


class SinkServer(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, request: object, client_address: object) -> None:
        """A blocked upload breaks its connection, which is no error here."""


def make_certificate(workspace: Workspace, name: str, *options: str) -> None:
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
    workspace.run("openssl", "req", "-x509", "-days", "2", *key, *files, *options)


def make_certificates(workspace: Workspace, *names: str) -> None:
    """`site.pem` from `site-ca.pem`, and `self-signed.pem`."""
    leaf = ["-addext", f"subjectAltName={''.join(f'DNS:{name},' for name in names)}IP:::1"]
    leaf += ["-addext", "basicConstraints=CA:FALSE"]
    make_certificate(workspace, "site-ca")
    make_certificate(workspace, "site", *leaf, "-CA", "site-ca.pem", "-CAkey", "site-ca.key")
    make_certificate(workspace, "self-signed", *leaf)


@contextmanager
def serve(workspace: Workspace, *more_names: str) -> Iterator[None]:
    """Serves the folder `www`, under certificates from `site-ca.pem`."""
    make_certificates(workspace, SOLO, PAIRED, *more_names)
    (workspace.folder / "Caddyfile").write_text(
        "{\nadmin off\nauto_https off\nocsp_stapling off\ndefault_sni solo.test\n"
        + "servers {\ntimeouts {\nidle 1s\n}\n}\n}"
        + SITE.format(port=443, name="site", newest="tls1.3")
        + SITE.format(port=1200, name="site", newest="tls1.2")
    )
    # In a caddy of its own, since one picks among all its certificates by name.
    (workspace.folder / "Untrusted").write_text(
        "{\nadmin off\nauto_https off\nocsp_stapling off\n}"
        + SITE.format(port=4000, name="self-signed", newest="tls1.3")
    )

    def caddy(config: str) -> Daemon:
        command = ["caddy", "run", "--adapter", "caddyfile", "--config", config]
        return Daemon(workspace, config, "serving initial configuration", *command)

    with SinkServer(("127.0.0.1", 8000), Sink) as sink, caddy("Caddyfile"), caddy("Untrusted"):
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            sink.shutdown()
