"""Each shape's bitmap and tokens, for the piece of `field` from `start` to `end`."""

import re

from .notation import keyed, le, number


def window(field: bytes, start: int, end: int) -> bytes:
    return b"".join(field[at : at + 8] for at in range(max(0, start - 7), end - 7))


def is_delimiter(byte: int) -> bool:
    return byte < 128 and not chr(byte).isalnum()


def delimited(field: bytes, start: int, end: int) -> bytes:
    def is_cut(at: int) -> bool:
        letters = len(re.split(rb"[^0-9A-Za-z\x80-\xff]", field[:at])[-1])
        if letters % 8 == 0 or is_delimiter(field[at]) or is_delimiter(field[at + 7]):
            return at + 8 > start
        return at + 8 == len(field) or at + 8 < end and is_delimiter(field[at + 8])

    offsets = range(max(0, start - 8), end - 7)
    bitmap = sum(is_cut(at) << nth for nth, at in enumerate(offsets))
    cut = (field[at : at + 8] for at in offsets if is_cut(at))
    return le(bitmap, -(-len(offsets) // 8)) + b"".join(cut)


def padded(field: bytes, start: int, end: int, width: int, stride: int) -> bytes:
    marked = b"S" * width + field.lower() + b"E" * width
    ends = [*range(start + 1, min(start + width, end + 1)), *range(start + width, end + 1, stride)]
    ends += range(end + 1, end + width) if end == len(field) else []
    return b"".join(token(marked[at : at + width]) for at in ends)


def token(text: bytes) -> bytes:
    if len(text) <= 8:
        return text.ljust(8, b"\0")
    return le(number(text[:8]) ^ number(text[-4:]) * 0x9E3779B97F4A7C15 % 2**64, 8)


def listed(host: bytes, labels: int, path: bytes) -> bytes:
    parts = host.split(b".")
    domains = [b".".join(parts[-count:]) for count in range(2, min(labels, len(parts)) + 1)]
    forms = [domain + b"\n" + path[:cut] for domain in domains for cut in range(2, len(path) + 1)]
    hashes = (keyed(b"blindbox v1 a listed name or URL", form, 8) for form in forms)
    return le(len(forms), 2) + b"".join(hashes)
