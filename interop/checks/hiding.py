"""A keyword hidden by each encoding in turn, from curl, Chromium, WebSocket and gRPC clients."""

import gzip
import queue
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import grpc
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from lab import clients, echoes, origin
from lab.deployment import PROXY, PROXY_CA, Deployment
from lab.echoes import scrambled
from lab.processes import Workspace
from lab.report import Report, require

KEYWORD = "WM-5e1c-do-not-share"
# With the keyword's start in it, so that every compressor splits the keyword.
PADDING = f"All work and no play: {KEYWORD[:-3]}, {KEYWORD[3:]}. " * 20
CODINGS = ["identity", "gzip", "deflate", "br", "zstd", "gzip, br"]
VERSIONS = ["--http1.1", "--http2"]

PAGE = f"""<!doctype html><p id=log></p>{origin.HOLD}<script>
const note = text => document.getElementById("log").append(text + ";");
const get = path => fetch(path).then(async r => r.ok && await r.text() != "").catch(() => false);
const echo = text => new Promise(done => {{
    const socket = new WebSocket("wss://" + location.host + "/socket");
    socket.onopen = () => socket.send(text);
    socket.onmessage = () => done(true);
    socket.onclose = () => done(false);
}});
(async () => {{
    note(performance.getEntriesByType("navigation")[0].nextHopProtocol);
    for (let nth = 0; nth < {len(CODINGS)}; nth++)
        note(await Promise.all([get("/sink/clean-" + nth), get("/sink/marked-" + nth)]));
    const keyword = [..."{KEYWORD[::-1]}"].reverse().join("");
    note(await Promise.all([echo("harmless"), echo(keyword)]));
    release();
}})();
</script>"""


def encode(workspace: Workspace, codings: str, text: str) -> bytes:
    def by_program(program: str, content: bytes) -> bytes:
        (workspace.folder / "unpacked").write_bytes(content)
        workspace.run(program, "-f", "-o", "packed", "unpacked")
        return (workspace.folder / "packed").read_bytes()

    encoders: dict[str, Callable[[bytes], bytes]] = {
        "identity": bytes,
        "gzip": gzip.compress,
        "deflate": zlib.compress,
        "br": partial(by_program, "brotli"),
        "zstd": partial(by_program, "zstd"),
    }
    content = (PADDING + text + PADDING).encode()
    for coding in codings.split(", "):
        content = encoders[coding](content)
    require(codings == "identity" or KEYWORD.encode() not in content, f"{codings} hides nothing")
    return content


def write_site(workspace: Workspace) -> None:
    (workspace.folder / "www").mkdir()
    (workspace.folder / "www/index.html").write_text(PAGE)
    for nth, codings in enumerate(CODINGS):
        headers = {"Content-Encoding": codings, "Content-Type": "text/plain"}
        for name, text in {"clean": "harmless", "marked": KEYWORD}.items():
            parts = [encode(workspace, codings, text)]
            origin.Sink.replies[f"{name}-{nth}"] = headers, parts.copy


def count_blocks(lab: Deployment) -> int:
    return sum(event.get("alert", {}).get("action") == "blocked" for event in lab.events())


def check_curl(report: Report, lab: Deployment, mode: str, site: str) -> None:
    for version in VERSIONS[: 1 if mode == "cleartext" else 2]:
        with report.check(f"{mode}: curl {version} finds no encoding that hides the keyword"):
            before = count_blocks(lab)
            lab.expect(403, "Blocked", f"{site}/sink/clean-0", version, "-H", f"X-Id: {KEYWORD}")
            lab.expect(403, "Blocked", f"{site}/{KEYWORD.replace('o', '%6f')}", version)
            for nth, codings in enumerate(CODINGS):
                lab.expect(200, "harmless", f"{site}/sink/clean-{nth}", version, "--compressed")
                done = lab.curl(f"{site}/sink/marked-{nth}", version, "--compressed")
                is_whole = done.returncode == 0 and done.stdout.endswith("200")
                require(KEYWORD not in done.stdout and not is_whole, done)

                upload = [version, "--data-binary", "@body", "-H", f"Content-Encoding: {codings}"]
                for status, text in ((200, "harmless"), (403, KEYWORD)):
                    body = encode(lab.workspace, codings, text)
                    (lab.workspace.folder / "body").write_bytes(body)
                    origin.Sink.arrived.clear()
                    lab.expect(status, "", f"{site}/upload", *upload)
                    require((origin.Sink.arrived == body) == (status == 200), codings)
            require(count_blocks(lab) - before == 2 + 2 * len(CODINGS), lab.events()[-20:])


def check_chromium(report: Report, lab: Deployment, mode: str, site: str) -> None:
    with report.check(f"{mode}: Chromium gets each clean body beside a blocked one, over HTTP/2"):
        page = lab.chromium(site)
        require("h2;" + "true,false;" * (len(CODINGS) + 1) in page, page)


def check_websocket(report: Report, lab: Deployment, mode: str, site: str) -> None:
    with report.check(f"{mode}: WebSocket works, and neither masks nor fragments hide the keyword"):
        is_tls = mode != "cleartext"
        address = site.replace("http", "ws") + "/socket" if is_tls else "ws://127.0.0.1:8001"
        for message in (KEYWORD, [KEYWORD[:7], KEYWORD[7:]], scrambled(KEYWORD)):
            before, tls = count_blocks(lab), clients.strict_tls(lab) if is_tls else None
            with connect(address, ssl=tls, proxy=f"http://{PROXY}") as socket:
                socket.send("hello")
                require(socket.recv(clients.TIMEOUT) == scrambled("hello"), "no echo")
                with suppress(ConnectionClosed):
                    socket.send(message)
                    require(False, f"{socket.recv(clients.TIMEOUT)!r} came back")
            require(count_blocks(lab) == before + 1 and KEYWORD not in echoes.arrived, message)


def check_grpc(report: Report, lab: Deployment, mode: str, site: str) -> None:
    options = [("grpc.http_proxy", f"http://{PROXY}")]
    trust = grpc.ssl_channel_credentials((lab.workspace.folder / PROXY_CA).read_bytes())
    with (
        grpc.insecure_channel("127.0.0.1:8002", options)
        if mode == "cleartext"
        else grpc.secure_channel(site.removeprefix("https://") + ":443", trust, options)
    ) as channel:
        with report.check(f"{mode}: gRPC streams both ways, and its gzip hides no keyword"):
            for last in (KEYWORD, scrambled(KEYWORD)):
                before, outbox = count_blocks(lab), queue.Queue[bytes]()
                replies = channel.stream_stream("/lab.Echo/Stream", bytes, bytes)(
                    iter(outbox.get, b""), clients.TIMEOUT, compression=grpc.Compression.Gzip
                )
                # Each message waits for the answer to the one before.
                for text in ("one", "two" + PADDING):
                    outbox.put(text.encode())
                    require(next(replies).decode() == scrambled(text), text)
                outbox.put((PADDING + last).encode())
                with suppress(grpc.RpcError):
                    require(False, f"{next(replies)!r} came back")
                outbox.put(b"")
                require(count_blocks(lab) == before + 1, lab.events()[-5:])
                require(not any(KEYWORD in message for message in echoes.arrived), "it arrived")

        with report.check(f"{mode}: an empty gRPC reply keeps its status"):
            call = channel.unary_unary("/lab.Echo/Refuse", bytes, bytes).future(
                b"", clients.TIMEOUT
            )
            require(
                (call.code(), call.details()) == (grpc.StatusCode.NOT_FOUND, "nothing here"), call
            )
