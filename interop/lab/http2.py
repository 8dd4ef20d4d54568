"""An HTTP/2 site that misbehaves on request, and a client that never repeats a request."""

import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError

from .report import require
from .routes import TIMEOUT
from .scripted import WELCOME, Request, Site

# Neither end lets the connection's window run out, so only a proxy's own can.
WIDE_WINDOW = 1 << 30
FILLER = bytes(range(256)) * 64


class Peer:
    def __init__(self, stream: socket.socket, is_client: bool) -> None:
        self.socket = stream
        self.h2 = H2Connection(H2Configuration(is_client, validate_inbound_headers=False))
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(WIDE_WINDOW)
        # The streams that send as much as their windows allow, for ever.
        self.endless: set[int] = set()
        self.last_filled = time.monotonic()

    def flush(self) -> None:
        for stream in self.endless:
            while room := min(self.h2.local_flow_control_window(stream), len(FILLER)):
                self.h2.send_data(stream, FILLER[:room])
                self.last_filled = time.monotonic()
        self.socket.sendall(self.h2.data_to_send())

    def exchange(self) -> list[events.Event]:
        self.flush()
        if not (received := self.socket.recv(1 << 16)):
            raise EOFError("the connection has ended")
        return self.h2.receive_data(received)


class Http2Site(Site):
    """Speaks both versions. Over HTTP/2, a target's first segment says what it does.

    `endless` is a download with no end, and `stalled` an upload that is never read. `http1` is
    always refused with HTTP_1_1_REQUIRED. `refuse` and `goaway` turn a target away once, at its
    head; with `-late`, once its body has come. `reset`, `vanish` and `leave` process the request,
    and then fail in place of a response.
    """

    protocols = ("h2", "http/1.1")

    def __init__(self) -> None:
        super().__init__()
        self.turned_away: set[bytes] = set()
        self.peers: list[Peer] = []

    def handle(self, peer: socket.socket) -> None:
        if not isinstance(peer, ssl.SSLSocket) or peer.selected_alpn_protocol() != "h2":
            return super().handle(peer)
        client = Peer(peer, is_client=False)
        self.peers.append(client)
        requests: dict[int, Request] = {}
        with suppress(ProtocolError):
            while True:
                for event in client.exchange():
                    self.handle_event(client, requests, event)

    def handle_event(self, client: Peer, requests: dict[int, Request], event: events.Event) -> None:
        match event:
            case events.RequestReceived(stream_id=stream):
                headers = {bytes(name): bytes(value) for name, value in event.headers}
                request = Request(headers[b":method"], headers[b":path"], headers)
                if not self.turn_away(client, stream, request, ""):
                    requests[stream] = request
            case events.DataReceived(stream_id=stream) if stream in requests:
                requests[stream].body += event.data
                if behaviour(requests[stream]) != "stalled":
                    client.h2.acknowledge_received_data(event.flow_controlled_length, stream)
            case events.StreamEnded(stream_id=stream) if stream in requests:
                request = requests.pop(stream)
                if not self.turn_away(client, stream, request, "-late"):
                    self.requests.append(request)
                    respond(client, stream, request)
            case events.StreamReset(stream_id=stream):
                client.endless.discard(stream)

    def turn_away(self, client: Peer, stream: int, request: Request, when: str) -> bool:
        is_first = request.target not in self.turned_away
        if behaviour(request) == "http1":
            client.h2.reset_stream(stream, ErrorCodes.HTTP_1_1_REQUIRED)
        elif behaviour(request) == f"refuse{when}" and is_first:
            client.h2.reset_stream(stream, ErrorCodes.REFUSED_STREAM)
        elif behaviour(request) == f"goaway{when}" and is_first:
            self.turned_away.add(request.target)
            go_away(client, max(stream - 2, 0))
        else:
            return False
        self.turned_away.add(request.target)
        return True


def behaviour(request: Request) -> str:
    return request.target.split(b"/")[1].decode("latin-1")


def respond(client: Peer, stream: int, request: Request) -> None:
    match behaviour(request):
        case "reset":
            client.h2.reset_stream(stream, ErrorCodes.INTERNAL_ERROR)
        case "vanish":
            raise EOFError
        case "leave":
            go_away(client, stream)
        case "endless":
            client.h2.send_headers(stream, [(":status", "200")])
            client.endless.add(stream)
        case _:
            client.h2.send_headers(stream, [(":status", "200")])
            client.h2.send_data(stream, WELCOME, end_stream=True)


def go_away(client: Peer, last_stream: int) -> None:
    client.h2.close_connection(last_stream_id=last_stream)
    client.flush()
    # A close with input unread would be a reset, which can overtake the GOAWAY.
    client.socket.settimeout(0.5)
    while client.socket.recv(1 << 16):
        pass
    raise EOFError


@dataclass
class Response:
    status: int = 0
    body: bytes = b""
    is_over: bool = False
    is_paused: bool = False
    # The error code with which the stream was reset, or REFUSED_STREAM past a GOAWAY.
    error: int | None = None

    @property
    def is_welcome(self) -> bool:
        return (self.status, self.body, self.error) == (200, WELCOME, None)


class Client(Peer):
    def __init__(self, stream: socket.socket, authority: str) -> None:
        super().__init__(stream, is_client=True)
        self.socket.settimeout(0.05)
        self.authority = authority.encode()
        self.responses: dict[int, Response] = {}

    def begin(self, method: bytes, target: bytes, *, is_whole: bool, length: int = -1) -> int:
        """Sends a request's head, and gives its stream."""
        stream = self.h2.get_next_available_stream_id()
        headers = [(b":method", method), (b":scheme", b"https"), (b":path", target)]
        headers += [(b":authority", self.authority)]
        headers += [(b"content-length", b"%d" % length)] if length >= 0 else []
        self.h2.send_headers(stream, headers, end_stream=is_whole)
        self.responses[stream] = Response()
        return stream

    def request(
        self, method: bytes, target: bytes, body: bytes | None = None, has_length: bool = True
    ) -> Response:
        """With no `body`, HEADERS ends the stream. Otherwise an empty DATA frame does."""
        length = len(body) if body is not None and has_length else -1
        stream = self.begin(method, target, is_whole=body is None, length=length)
        response = self.responses[stream]

        def room() -> int:
            return min(self.h2.local_flow_control_window(stream), len(FILLER))

        rest = memoryview(body or b"")
        while rest:
            self.wait(lambda: response.is_over or room(), f"room to upload to {target!r}")
            if response.is_over:
                return response
            size = room()
            self.h2.send_data(stream, bytes(rest[:size]))
            rest = rest[size:]
        if body is not None:
            self.h2.end_stream(stream)
        self.wait(lambda: response.is_over, f"the response to {target!r}")
        return response

    def flush(self) -> None:
        self.socket.settimeout(TIMEOUT)
        super().flush()
        self.socket.settimeout(0.05)

    def wait(self, condition: Callable[[], object], what: str, seconds: int = TIMEOUT) -> None:
        deadline = time.monotonic() + seconds
        while not condition():
            require(time.monotonic() < deadline, f"timed out waiting for {what}")
            with suppress(TimeoutError):
                for event in self.exchange():
                    self.handle_event(event)

    def handle_event(self, event: events.Event) -> None:
        match event:
            case events.ResponseReceived(stream_id=stream):
                self.responses[stream].status = int(dict(event.headers)[b":status"])
            case events.DataReceived(stream_id=stream):
                self.responses[stream].body += event.data
                if not self.responses[stream].is_paused:
                    self.h2.acknowledge_received_data(event.flow_controlled_length, stream)
            case events.StreamEnded(stream_id=stream):
                self.responses[stream].is_over = True
            case events.StreamReset(stream_id=stream):
                self.fail(stream, event.error_code)
            case events.ConnectionTerminated(last_stream_id=last):
                for stream in self.responses:
                    is_unread = stream > (last or 0)
                    self.fail(stream, ErrorCodes.REFUSED_STREAM if is_unread else ErrorCodes.CANCEL)

    def fail(self, stream: int, error: int) -> None:
        self.endless.discard(stream)
        if not self.responses[stream].is_over:
            self.responses[stream].is_over = True
            self.responses[stream].error = error
