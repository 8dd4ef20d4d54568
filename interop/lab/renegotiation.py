"""A TLS 1.2 site that answers only after a second handshake, which Python's `ssl` cannot start."""

import select
import socket
from contextlib import suppress
from pathlib import Path

from OpenSSL import SSL

from .scripted import Site, tidy


class RenegotiatingSite(Site):
    """Does its own TLS, so it is served with none."""

    def __init__(self, identity: Path) -> None:
        super().__init__()
        self.context = SSL.Context(SSL.TLS_SERVER_METHOD)
        self.context.set_max_proto_version(SSL.TLS1_2_VERSION)
        self.context.use_certificate_file(str(identity))
        self.context.use_privatekey_file(str(identity))

    def handle(self, peer: socket.socket) -> None:
        tls = SSL.Connection(self.context, peer)
        tls.set_accept_state()
        with suppress(SSL.Error):
            request = b""
            while not request.endswith(b"\r\n\r\n"):
                request += tls.recv(1 << 16)
            tls.renegotiate()
            tls.do_handshake()
            # Only a read drives the handshake, and no data will come to end that read.
            peer.setblocking(False)
            while tls.renegotiate_pending():
                select.select([peer], [], [])
                with suppress(SSL.WantReadError):
                    tls.recv(1)
            tls.sendall(tidy().wire)
