"""Sites that send exactly the bytes that a check gives them, and keep each request."""

import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BufferedReader
from typing import Literal

ADDRESS = "127.0.0.2"
WELCOME = b"welcome to the site"


@dataclass
class Request:
    method: bytes
    target: bytes
    headers: dict[bytes, bytes]
    body: bytes = b""


@dataclass
class Reply:
    wire: bytes
    # `close` sends TLS's close_notify first, and `drop` does not.
    then: Literal["stay", "close", "drop"] = "stay"


def tidy(body: bytes = WELCOME) -> Reply:
    head = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n\r\n"
    return Reply(head % len(body) + body)


class Site:
    """An HTTP/1.1 site. A target that is not in `replies` gets `WELCOME`."""

    protocols: tuple[str, ...] = ("http/1.1",)

    def __init__(self) -> None:
        self.replies: dict[bytes, Reply] = {}
        self.requests: list[Request] = []
        self.client_certificates: list[bytes] = []

    def handle(self, peer: socket.socket) -> None:
        if isinstance(peer, ssl.SSLSocket) and (shown := peer.getpeercert(binary_form=True)):
            self.client_certificates.append(shown)
        with peer.makefile("rb") as source:
            while request := read_request(source):
                self.requests.append(request)
                reply = self.replies.get(request.target, tidy())
                peer.sendall(reply.wire)
                if reply.then == "close" and isinstance(peer, ssl.SSLSocket):
                    peer.unwrap()
                if reply.then != "stay":
                    return

    def bodies(self, target: str) -> list[bytes]:
        """The body of each whole request for this target."""
        return [each.body for each in self.requests if each.target == target.encode()]

    @contextmanager
    def serve(self, tls: ssl.SSLContext | None, address: str = ADDRESS) -> Iterator[int]:
        """Gives the port."""

        def converse(peer: socket.socket) -> None:
            # Refused and blocked connections break at any point.
            with suppress(OSError, EOFError), peer:
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                with tls.wrap_socket(peer, server_side=True) if tls else peer as stream:
                    self.handle(stream)

        def accept() -> None:
            with suppress(OSError):
                while True:
                    in_background(converse, listener.accept()[0])

        with socket.create_server((address, 0)) as listener:
            in_background(accept)
            try:
                yield listener.getsockname()[1]
            finally:
                listener.shutdown(socket.SHUT_RDWR)


def in_background(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def read_request(source: BufferedReader) -> Request | None:
    if not (line := source.readline()):
        return None
    method, target, _ = line.split(b" ")
    request = Request(method, target, {})
    while line := source.readline().strip():
        name, _, value = line.partition(b":")
        request.headers[name.lower()] = value.strip()
    if b"transfer-encoding" not in request.headers:
        request.body = read_exactly(source, int(request.headers.get(b"content-length", 0)))
        return request
    while size := int(source.readline().strip() or b"0", 16):
        request.body += read_exactly(source, size + 2)[:-2]
    read_exactly(source, 2)
    return request


def read_exactly(source: BufferedReader, length: int) -> bytes:
    if len(content := source.read(length)) < length:
        raise EOFError
    return content
