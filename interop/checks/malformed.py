"""A seeded grammar of malformed HTTP/1 responses.

A fault is a function that changes a draft of the response. Faults come in families.
"""

import gzip
import subprocess
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from random import Random

from lab.scripted import Reply, tidy

MAX_HEAD = 256 * 1024


@dataclass
class Draft:
    random: Random
    # The watermark, or harmless text in its place.
    word: bytes
    body: bytes
    status: bytes = b"HTTP/1.1 200 OK"
    lines: list[bytes] = field(default_factory=list)
    endings: tuple[bytes, ...] = (b"\r\n",)
    # The header lines that frame the body, if not a correct length.
    framing: list[bytes] | None = None
    is_encoded: bool = False
    # Bytes after the response. The connection then stays open for another request.
    stray: bytes = b""
    is_dropped: bool = False

    def encode(self, label: bytes, body: bytes) -> None:
        self.lines.append(b"Content-Encoding: " + label)
        self.body = body
        self.is_encoded = True

    def reply(self) -> Reply:
        framing = self.framing
        if framing is None:
            framing = [b"Content-Length: %d" % len(self.body)]
        lines = [self.status, b"Content-Type: text/plain", b"Cache-Control: no-store"]
        lines += [] if self.stray else [b"Connection: close"]
        lines += [*self.lines, *framing, b""]
        head = b"".join(line + self.random.choice(self.endings) for line in lines)
        wire = head + self.body + self.stray
        return Reply(wire, "stay" if self.stray else "drop" if self.is_dropped else "close")


Fault = Callable[[Draft], None]


@cache
def compress(coding: str, text: bytes) -> bytes:
    if coding == "gzip":
        return gzip.compress(text, mtime=0)
    if coding == "deflate":
        return zlib.compress(text)
    program = {"br": "brotli", "zstd": "zstd"}[coding]
    return subprocess.run([program, "-c"], input=text, capture_output=True, check=True).stdout


def status(line: bytes) -> Fault:
    return lambda draft: setattr(draft, "status", line)


def header(line: bytes) -> Fault:
    return lambda draft: draft.lines.append(line)


def endings(*choices: bytes) -> Fault:
    return lambda draft: setattr(draft, "endings", choices)


def large_head(size: int, count: int) -> Fault:
    # This leaves room for the lines that any response has.
    width = (size - 400) // count - len(b"X-0000: \r\n")
    lines = [b"X-%04d: %b" % (nth, b"v" * width) for nth in range(count)]
    return lambda draft: draft.lines.extend(lines)


def framed(*lines: bytes, is_dropped: bool = False) -> Fault:
    """In a line, `{n}` is the body's length, and `{less}` and `{more}` are wrong ones."""

    def apply(draft: Draft) -> None:
        size = len(draft.body)
        sizes = {"n": size, "less": max(size - 7, 0), "more": size + 7}
        draft.framing = [line.decode("latin-1").format(**sizes).encode("latin-1") for line in lines]
        draft.is_dropped = is_dropped

    return apply


def chunked(
    *lines: bytes, size: bytes = b"%x\r\n", after: bytes = b"\r\n", last: bytes = b"0\r\n\r\n"
) -> Fault:
    def apply(draft: Draft) -> None:
        # Shorter than the watermark, so that each chunk's edge can hide it.
        step = draft.random.randint(11, 19)
        parts = (draft.body[at : at + step] for at in range(0, len(draft.body), step))
        draft.body = b"".join(size % len(part) + part + after for part in parts) + last
        framed(*(lines or [b"Transfer-Encoding: chunked"]))(draft)

    return apply


def coded(label: bytes, *codings: str, damage: Callable[[bytes], bytes] = bytes) -> Fault:
    def apply(draft: Draft) -> None:
        body = draft.body
        for coding in codings:
            body = compress(coding, body)
        draft.encode(label, damage(body))

    return apply


def continued(coding: str, gap: bytes, is_compressed: bool) -> Fault:
    """The word is only in what follows the first compressed stream."""

    def apply(draft: Draft) -> None:
        rest = compress(coding, draft.body) if is_compressed else draft.body
        draft.encode(coding.encode(), compress(coding, b"The first part. ") + gap + rest)

    return apply


def ranged(coding: str, start: int, cut: int) -> Fault:
    def apply(draft: Draft) -> None:
        whole = compress(coding, draft.body)
        end = len(whole) - cut
        draft.status = b"HTTP/1.1 206 Partial Content"
        draft.lines.append(b"Content-Range: bytes %d-%d/%d" % (start, end - 1, len(whole)))
        draft.encode(coding.encode(), whole[start:end])

    return apply


def falsely_ranged(fault: Fault) -> Fault:
    """A body that can be read from its start, though it claims to be from an object's middle."""

    def apply(draft: Draft) -> None:
        fault(draft)
        draft.status = b"HTTP/1.1 206 Partial Content"
        draft.lines.append(b"Content-Range: bytes 100-%d/9000" % (99 + len(draft.body)))

    return apply


def stray(make: Callable[[bytes], bytes]) -> Fault:
    def apply(draft: Draft) -> None:
        draft.stray = make(draft.word)
        draft.body = draft.body.replace(draft.word, b"")

    return apply


def named(make: Callable[[bytes], Fault], *texts: bytes) -> dict[str, Fault]:
    return {repr(text)[1:]: make(text) for text in texts}


# fmt: off
STATUS_LINES = named(
    status,
    b"ICY 200 OK", b"HTTP/1.0 200 OK", b"HTTP/1.1 200", b"HTTP/1.1 200 ", b"HTTP/1.1  200  OK",
    b"http/1.1 200 ok", b"HTTP/1.2 200 OK", b"HTTP/2 200", b"HTTP 200 OK", b"HTTP/1.1\t200\tOK",
    b"HTTP/1.1 200OK", b"HTTP/1.1 200 Tr\xe8s bien", b"HTTP/1.1 200 O\x01K", b"HTTP/1.1 799 Odd",
    b"HTTP/1.1 2000 OK", b"HTTP/1.1 OK", b"\r\nHTTP/1.1 200 OK", b"\xef\xbb\xbfHTTP/1.1 200 OK",
    b"HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 200 OK",
    b"HTTP/1.1 100 Continue\nContent-Length: 4\n\nHTTP/1.1 200 OK",
)
HEADERS = named(
    header,
    b"X-Gap : 1", b"X-Tab\t: 1", b"Two Words: 1", b"X(odd)[name]@: 1", b"X-\xfcber: 1", b": none",
    b"no colon here", b"X-Empty:", b"X-Fold: a\r\n b\r\n\t c", b"X-Fold:\r\n \r\n b",
    b"X-Bell: a\x07b\x1b", b"X-Delete: a\x7fb", b"X-Null: a\0b", b"X-Return: a\rb",
    b"X-Hide: a\rContent-Length: 3", b"X-Hide: a\r\n Content-Length: 3",
    b"X-Hide: a\rContent-Encoding: gzip", b"Connection: content-length, content-encoding",
)
LINE_ENDINGS = {
    "LF": endings(b"\n"), "mixed": endings(b"\n", b"\r\n"), "CR CR LF": endings(b"\r\r\n", b"\r\n"),
}
LARGE_HEADS = {
    f"{size >> 10} KiB in {count} lines": large_head(size, count)
    for size, count in ((70 << 10, 1), (90 << 10, 900), (120 << 10, 5000), (MAX_HEAD, 4),
                        (MAX_HEAD, 200))
}
LENGTHS = named(
    framed,
    b"Content-Length: {n}\r\nContent-Length: {n}", b"Content-Length: {n}, {n}",
    b"Content-Length: {n}\r\nContent-Length: {less}", b"Content-Length: 3\r\nContent-Length: {n}",
    b"Content-Length: {less}", b"Content-Length: {more}", b"Content-Length: +{n}",
    b"Content-Length: 000{n}", b"Content-Length: -1", b"Content-Length: {n} bytes",
    b"Content-Length:", b"Content-Length : {less}", b"Content-Length:\r\n {less}",
    b"Content-Length: 99999999999999999999", b"Transfer-Encoding: identity\r\nContent-Length: {n}",
) | {"none": framed(), "none, and no close_notify": framed(is_dropped=True)}
CHUNKS = {
    **named(
        chunked,
        b"Transfer-Encoding: Chunked", b"Transfer-Encoding : chunked",
        b"Transfer-Encoding:\r\n chunked", b"Transfer-Encoding: chunked, chunked",
        b"Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        b"Transfer-Encoding: identity, chunked", b"Transfer-Encoding: chunked, identity",
        b"Content-Length: 3\r\nTransfer-Encoding: chunked",
        b"Transfer-Encoding: chunked\r\nContent-Length: {n}",
    ),
    **named(
        lambda size: chunked(size=size),
        b"%X \r\n", b"%x\t\r\n", b"%012x\r\n", b'%x;a="b;c"\r\n', b"%x ; a\r\n", b"%x\n",
        b" %x\r\n", b"0x%x\r\n", b"%xzz\r\n",
    ),
    "data ends with LF": chunked(after=b"\n"),
    "data ends with two lines": chunked(after=b"\r\n\r\n"),
    **named(
        lambda last: chunked(last=last),
        b"", b"0\r\n", b"000\n\n", b"0\r\nX-Sum: 1\r\n\r\n", b"0\r\nnot a field\r\n\r\n",
    ),
}
CODINGS = ("gzip", "deflate", "br", "zstd")
DAMAGE: dict[str, Callable[[bytes], bytes]] = {
    "with its end cut": lambda body: body[:-3],
    "with a wrong last byte": lambda body: body[:-1] + bytes([body[-1] ^ 0x55]),
    "with a wrong byte within": lambda body: body[:-20] + bytes([body[-20] ^ 4]) + body[-19:],
    "and a newline": lambda body: body + b"\r\n",
    "and zeros": lambda body: body + bytes(40),
}
ENCODINGS = {
    **{f"{coding} {name}": coded(coding.encode(), coding, damage=damage)
       for coding in CODINGS for name, damage in DAMAGE.items()},
    **{f"{coding} and plain text": continued(coding, b"", False) for coding in CODINGS},
    **{f"{coding} and another stream": continued(coding, b"", True) for coding in CODINGS},
    **{f"plain text called {coding}": coded(coding.encode()) for coding in CODINGS},
    "gzip, zeros and another stream": continued("gzip", bytes(4), True),
    "gzip called deflate": coded(b"deflate", "gzip"),
    "deflate called gzip": coded(b"gzip", "deflate"),
    "deflate with no wrapper": coded(b"deflate", "deflate", damage=lambda body: body[2:-4]),
    "gzip over br": coded(b"br, gzip", "br", "gzip"),
    "gzip twice, in two lines": coded(b"gzip\r\nContent-Encoding: gzip", "gzip", "gzip"),
    **{f"gzip called {name}": fault for name, fault in named(
        lambda label: coded(label, "gzip"),
        b"GZIP", b"x-gzip", b"gzip, gzip", b"gzip,", b"identity, gzip", b"gzip, utf-8",
        b"\r\n gzip", b"gzip;q=1",
    ).items()},
    **{f"plain text called {name}": fault for name, fault in named(
        coded, b"ISO-8859-1", b"text/plain", b"none", b"", b"compress", b"made-up",
    ).items()},
}
RANGES = {
    f"{coding} from {start}, less {cut}": ranged(coding, start, cut)
    for coding in ("gzip", "br", "zstd") for start, cut in ((0, 0), (0, 9), (15, 0))
} | {
    "plain text called a middle of gzip": falsely_ranged(coded(b"gzip")),
    **{f"all of {coding} called a middle": falsely_ranged(coded(coding.encode(), coding))
       for coding in CODINGS},
}
STRAY_BYTES = {
    "blank lines": stray(lambda word: b"\r\n\r\n"),
    "zeros": stray(lambda word: bytes(3)),
    "text": stray(lambda word: b"<!-- %b -->" % word),
    "a whole response": stray(lambda word: tidy(word).wire),
}
# fmt: on

# In the order in which they apply. A response has at most one family of each stage.
STAGES: list[dict[str, dict[str, Fault]]] = [
    {"status line": STATUS_LINES},
    {"header": HEADERS},
    {"line endings": LINE_ENDINGS, "large head": LARGE_HEADS},
    {"encoding": ENCODINGS, "range": RANGES},
    {"length": LENGTHS, "chunks": CHUNKS},
]
FAMILIES = {name: faults for stage in STAGES for name, faults in stage.items()}
FAMILIES["stray bytes"] = STRAY_BYTES


@dataclass
class Case:
    seed: int
    # The name of a fault for each of its families.
    faults: dict[str, str]

    def __str__(self) -> str:
        return " + ".join(f"{family} {name}" for family, name in self.faults.items())

    def draft(self, word: bytes) -> Draft:
        random = Random(self.seed)
        # With parts of the word before it, every compressor splits the word.
        before = b"%b, %b. " % (word[:-4], word[4:]) * 3
        after = b" ".join(b"%d" % random.randrange(999) for _ in range(random.randint(20, 60)))
        draft = Draft(random, word, b"Notes: %b%b %b." % (before, word, after))
        for family, faults in FAMILIES.items():
            if family in self.faults:
                faults[self.faults[family]](draft)
        return draft


def generate(seed: int, stride: int, mixtures: int) -> list[Case]:
    """Each family's every `stride`th fault alone, and then responses with several faults."""
    random = Random(seed)
    choices = [
        {family: name}
        for family, faults in FAMILIES.items()
        for name in list(faults)[seed % stride :: stride]
    ]
    for _ in range(mixtures):
        stages = random.sample(STAGES, random.randint(2, 3))
        families = [random.choice(list(stage)) for stage in stages]
        choices.append({family: random.choice(list(FAMILIES[family])) for family in families})
    return [Case(random.getrandbits(32), faults) for faults in choices]
