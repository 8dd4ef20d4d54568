"""Clients that go through the proxy by hand, to do what curl and browsers won't."""

import socket
import ssl
from contextlib import suppress

from .deployment import PROXY, PROXY_CA, Deployment
from .report import require

TIMEOUT = 20


def to_proxy() -> socket.socket:
    host, port = PROXY.split(":")
    return socket.create_connection((host, int(port)), TIMEOUT)


def tunnel(target: str) -> socket.socket:
    connection = to_proxy()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.sendall(f"CONNECT {target} HTTP/1.1\r\n\r\n".encode())
    require(b" 200 " in connection.recv(999), "the proxy refused the tunnel")
    return connection


def strict_tls(lab: Deployment) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=lab.workspace.folder / PROXY_CA)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    return context


def read_all(connection: socket.socket) -> bytes:
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def awkward_request(lab: Deployment, address: str, name: str, request: bytes) -> bytes:
    """Sends a 2 kB hello in two records and many segments, then `request`, then half-closes."""
    context, incoming, outgoing = strict_tls(lab), ssl.MemoryBIO(), ssl.MemoryBIO()
    context.set_alpn_protocols([letter * 220 for letter in "abcdefgh"] + ["http/1.1"])
    tls = context.wrap_bio(incoming, outgoing, server_hostname=name)
    with suppress(ssl.SSLWantReadError):
        tls.do_handshake()
    hello = outgoing.read()[5:]
    require(len(hello) > 2000, len(hello))
    halves = hello[:130], hello[130:]
    records = b"".join(b"\x16\x03\x01" + len(half).to_bytes(2) + half for half in halves)
    with tunnel(address) as connection:
        for start in range(0, len(records), 50):
            connection.sendall(records[start : start + 50])
        while tls.version() is None:
            require(incoming.write(connection.recv(1 << 16)), "the handshake was cut")
            with suppress(ssl.SSLWantReadError):
                tls.do_handshake()
        tls.write(request)
        with suppress(ssl.SSLWantReadError):
            tls.unwrap()
        connection.sendall(outgoing.read())
        connection.shutdown(socket.SHUT_WR)
        incoming.write(read_all(connection))
    reply = b""
    with suppress(ssl.SSLZeroReturnError):
        while part := tls.read(1 << 16):
            reply += part
    return reply
