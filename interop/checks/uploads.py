"""Uploads in the encodings of S3's clients, Prometheus and `zstd --long`."""

from collections.abc import Callable
from functools import partial

from lab.processes import Workspace, wait_until
from lab.report import Report, require
from lab.routes import HARMLESS, ROUTES, WATERMARK, Rig, Route
from lab.scripted import Site

# Each encoder cuts its text here, so that only a decoder finds the watermark.
CUT = 9


def aws_chunked(text: bytes, is_signed: bool) -> bytes:
    extension = b";chunk-signature=" + b"5a" * 32 if is_signed else b""
    trailer = b"" if is_signed else b"x-amz-checksum-crc32:AAAAAA==\r\n"
    parts = (text[:CUT], text[CUT:])
    chunks = b"".join(b"%x%b\r\n%b\r\n" % (len(part), extension, part) for part in parts)
    return chunks + b"0%b\r\n%b\r\n" % (extension, trailer)


def snappy_block(text: bytes) -> bytes:
    """The text's start, a space, a copy of that start, and then the rest."""

    def literal(part: bytes) -> bytes:
        return bytes([(len(part) - 1) << 2]) + part

    copy = bytes([(CUT - 1) << 2 | 2]) + (CUT + 1).to_bytes(2, "little")
    return bytes([CUT + 1 + len(text)]) + literal(text[:CUT] + b" ") + copy + literal(text[CUT:])


def snappy_framed(text: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in text[:CUT] + b" " + text:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
    chunk = masked.to_bytes(4, "little") + snappy_block(text)
    return b"\xff\x06\0\0sNaPpY\0" + len(chunk).to_bytes(3, "little") + chunk


def zstd_long(workspace: Workspace, text: bytes) -> bytes:
    (workspace.folder / "unpacked").write_bytes((text[:-3] + b" " + text[3:]) * 9 + text)
    # From a pipe it cannot know the size, so it declares its whole window of 128 MiB.
    workspace.run("sh", "-c", "cat unpacked | zstd --long >packed")
    return (workspace.folder / "packed").read_bytes()


def check_upload(rig: Rig, route: Route, coding: str, encode: Callable[[bytes], bytes]) -> None:
    site, file = Site(), rig.workspace.folder / "upload"
    options = ["-X", "PUT", "--data-binary", "@upload", "-H", f"Content-Encoding: {coding}"]
    with rig.serve(site, route) as port:
        url = f"{route.scheme}://{route.host}:{port}/"
        file.write_bytes(harmless := encode(HARMLESS))
        rig.user(route).expect(200, "welcome", url, *options)

        seen = rig.log_position()
        file.write_bytes(encode(WATERMARK))
        require(WATERMARK not in file.read_bytes(), "the encoding hides nothing")
        require(not rig.user(route).gets(url, *options), "the watermark was sent")
        wait_until(lambda: rig.has_blocked_since(seen), "the rule's alert", 5)
    require(site.bodies("/") == [harmless], site.requests)


def check(report: Report, rig: Rig) -> None:
    encoders: list[tuple[str, str, Callable[[bytes], bytes]]] = [
        ("signed aws-chunked", "aws-chunked", partial(aws_chunked, is_signed=True)),
        ("aws-chunked with a trailer", "aws-chunked", partial(aws_chunked, is_signed=False)),
        ("a snappy block", "snappy", snappy_block),
        ("framed snappy", "x-snappy-framed", snappy_framed),
        ("zstd --long", "zstd", partial(zstd_long, rig.workspace)),
    ]
    for route in ROUTES:
        for name, coding, encode in encoders:
            with report.check(f"{route.name}: an upload in {name} arrives, unless it is marked"):
                check_upload(rig, route, coding, encode)
