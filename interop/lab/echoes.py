"""A WebSocket and a gRPC server that answer each message, for caddy to stand in front of."""

import codecs
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import grpc
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import ServerConnection, serve

# Every message that has reached either server.
arrived: list[str] = []


def scrambled(text: str) -> str:
    """Its own inverse, so that a client can have a keyword sent to it without sending it."""
    return codecs.encode(text, "rot13")


def answer(message: str) -> str:
    arrived.append(message)
    return scrambled(message)


def on_socket(connection: ServerConnection) -> None:
    with suppress(ConnectionClosed):
        for message in connection:
            connection.send(answer(str(message)))


def on_stream(messages: Iterator[bytes], _: grpc.ServicerContext) -> Iterator[bytes]:
    with suppress(grpc.RpcError):
        yield from (answer(message.decode()).encode() for message in messages)


def refuse(_: bytes, context: grpc.ServicerContext) -> bytes:
    context.abort(grpc.StatusCode.NOT_FOUND, "nothing here")


@contextmanager
def serve_both() -> Iterator[None]:
    methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        "Stream": grpc.stream_stream_rpc_method_handler(on_stream),
        "Refuse": grpc.unary_unary_rpc_method_handler(refuse),
    }
    handlers = [grpc.method_handlers_generic_handler("lab.Echo", methods)]
    calls = grpc.server(ThreadPoolExecutor(4), handlers, compression=grpc.Compression.Gzip)
    calls.add_insecure_port("127.0.0.1:8002")
    calls.start()
    try:
        with serve(on_socket, "127.0.0.1", 8001) as sockets:
            threading.Thread(target=sockets.serve_forever, daemon=True).start()
            yield
    finally:
        calls.stop(None)
