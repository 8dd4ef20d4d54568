"""The rows of the page's test vectors, and the middlebox's messages beside them."""

import hashlib
from collections.abc import Iterator
from functools import cache

from blake3 import blake3
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from . import preparation, tokens
from .codeword import Codeword
from .notation import aes, derive, enc, joined, keyed, le, number, seal, sized, stream, tweaked

Rows = Iterator[tuple[str, bytes]]
NONCE, MASTER, TABLE_SEED = b"0123456789", number(bytes([7] * 16)), bytes([6] * 16)
ENTRY = number(b"password" + bytes([0, 0, 0, 0, 0, 8, 2, 2]))
FIELD = b"/Login.php?token=0123456789abcdefghij&x"
# The `uri` of requests, and a part of it in lower case.
URI, ANCHOR = (0, 1), (1, 1, 9, True, False, False)
CONFIRM = (0, 0, (1, 0), [ANCHOR], (0, 0))
# A canary and an entry in one column; or any 112 cells in columns of 3.
INPUTS = {"garbled": (joined([1 << 120, ENTRY]), 128, 2), "table": (stream(MASTER, 35), 40, 3)}


def short(message: bytes) -> bytes:
    return blake3(message).digest(16)


@cache
def codeword(suite: str) -> Codeword:
    return Codeword(*INPUTS[suite])


def manifest(suite: str) -> bytes:
    shape = (1, TABLE_SEED, 4, 7) if suite == "table" else 0
    lane = ([URI], [443], (2, 6, 2), True, 3, 4096, False, 4)
    asking = ([URI], [URI], 1000, 100, 4000, 2)
    head = (2, "default", 5, 1000, 2000, (60, 0), [bytes([9] * 32)], 1, shape, 1)
    code = codeword(suite)
    commitment = (code.height, code.width, code.length, code.root)
    # No public part; tags; and each other host once.
    return enc(head, [lane], asking, (100, 200, 300, 400), 2, commitment, 0, True, 1)


@cache
def prepared(suite: str) -> preparation.Run:
    return preparation.run(derive("manifest digest", manifest(suite)), codeword(suite))


def middlebox_messages(suite: str) -> bytes:
    return enc([sized(message) for message in prepared(suite).middlebox])


def tags() -> Rows:
    key, salt = aes(MASTER, ENTRY), number(NONCE) << 48
    yield "The entry for `password` in lane 2", le(ENTRY)
    yield "Its key under `garbled`, if `k` is 16 bytes of 7", le(key)
    yield "Its first tag, whole, under the nonce `0123456789`", le(aes(key, salt))
    yield (
        "The salt of its fourth occurrence in the second epoch",
        le(salt := salt | 1 << 20 | 3 << 1),
    )
    yield "The tag under that", le(aes(key, salt))


def shapes() -> Rows:
    pieces = [(FIELD, 0, 27), (FIELD, 27, len(FIELD))]
    name = f"Window tokens of `{FIELD.decode()}`, cut after 27 bytes, hashed"
    yield name, short(b"".join(tokens.window(*piece) for piece in pieces))
    cut = (tokens.delimited(*piece) for piece in pieces)
    yield "Delimited ones, each piece's after its bitmap, hashed", short(b"".join(cut))
    cut = (tokens.padded(*piece, 6, 2) for piece in pieces)
    yield "Padded ones of width 6 and stride 2, hashed", short(b"".join(cut))
    cut = (tokens.padded(*piece, 12, 13) for piece in pieces)
    yield "Those of width 12 and stride 13, hashed", short(b"".join(cut))
    name = "The count and URLs of `www.example.com/a/b/c`, up to 2 labels and 4 bytes"
    yield name, tokens.listed(b"www.example.com", 2, b"/a/b")


def joint_key(wide: bytes) -> int:
    first, second, third = (aes(MASTER, number(wide[at : at + 15] + b"\4")) for at in (0, 16, 32))
    joining = number(b"blindbox v1 join")
    return tweaked(joining, tweaked(joining, first, second), third)


def answers() -> Rows:
    def lock(terms: object) -> bytes:
        return derive("lock", enc(0, terms, 1, True, False, False, 9) + FIELD[1:10].lower())

    def context(earlier: int, want: object, places: int = 1) -> bytes:
        return derive("ask", enc(NONCE, earlier, CONFIRM[:-2], [ANCHOR] * places, want))

    def lock_key(lock: bytes) -> int:
        return joint_key(keyed(b"blindbox v1 the entries of locks", lock, 48))

    def sealed(lock: bytes, context: bytes, answer: bytes) -> bytes:
        return seal(keyed(context, le(lock_key(lock))), answer)

    def confirmed(lock: bytes, context: bytes, earlier: int) -> bytes:
        return le(aes(lock_key(lock), number(context[:16]) ^ earlier))[:8]

    yield "`Ask` to confirm `login.php` in that `uri`", enc(24, CONFIRM)
    yield "Its answer", confirmed(lock(0), context(0, (0, 0)), 0)
    scan, finder = context(1, (1, 1, 11, 3, 5, False, 2)), enc(lock(0), 1, False)
    texts = [keyed(derive("scan entries", finder), FIELD[at : at + 5], 48) for at in (11, 12, 13)]
    found = (aes(joint_key(text), number(scan[:16]) ^ nth) for nth, text in enumerate(texts))
    name = "The answer to a scan next, for 5 bytes at 11 to 13 with 2-byte tags"
    yield name, sealed(lock(0), scan, b"".join(le(tag)[:2] for tag in found))
    # A signed 1 is written as 2.
    terms = ([1], [(False, 2, (1, 20))], [(1, 500)])
    opening = context(2, (2, terms, [(1, 11, 5)]))
    yield "The answer to an opening of the first 5", sealed(lock((1, terms)), opening, b"token")
    keyword, twice = derive("keyword lock", b"\0login.php"), context(3, (0, 1), places=2)
    name = "The answer for it as a keyword, if the next ask names its place twice"
    yield name, confirmed(keyword, twice, 0) + confirmed(keyword, twice, 1)


def preparations() -> Rows:
    body = manifest("table")
    signer = Ed25519PrivateKey.from_private_bytes(bytes([8] * 32))
    yield "A manifest's body", body
    yield "Its signer's public key", signer.public_key().public_bytes_raw()
    yield "Its signature", sized(signer.sign(derive("manifest", body)))
    for suite in INPUTS:
        name = f"The endpoint's messages under `{suite}`, if its seed is 32 bytes of 1, hashed"
        yield name, short(b"".join(prepared(suite).endpoint))
    key = preparation.table_key(TABLE_SEED, 16, 7, prepared("table").zeros, ENTRY)
    yield "The key of that entry for `password` under that table", le(key)


def messages() -> Rows:
    yield "`Open` for example.com, port 443", enc(3, "example.com", 443)
    yield "`Mode`: solo", enc(8, 0)
    yield "`Offer` of a solo preparation", enc(11, 1, bytes([9] * 16), 0)
    yield "`Start` to the client, with a canary of 8s", enc(20, 1, NONCE, bytes([8] * 16))
    payload = (sized(b"\1\2"), True, False, 0)
    yield "`Batch` to the client: the last, with the TLS bytes 1 and 2", enc(22, 1, payload, [])
    yield "`Verdict` on its batch 300", enc(23, 1, 300)
    yield "`Close`: the reason 39", enc(0, 39)
    yield (
        "`Stop` for a rule's block 7 in message 2, after 3 batches",
        enc(34, 1, 0, 7, 0, 3, [2], False),
    )
    yield "`Outdated`, which has no fields", enc(35)
    name = "The step for a closing piece of a `user-agent`"
    yield name, enc(1, (1, 3), (17, 9), 200, 7, True, (1, 4))
    first = derive("running digest", enc(bytes([5] * 32), 1, NONCE, 443, 1))
    batch = derive("batch", b"tags" + le(2, 8) + enc(True, False))
    running = keyed(first, batch + enc([CONFIRM], [derive("answer", b"sealed")]))
    yield "A running digest after that batch and ask", running
    yield "That payload's MAC", keyed(bytes([5] * 32), b"\1\2" + le(1, 8) + enc(True, False))
    subject = hashlib.sha256(b"blindbox v1 subject tls\0" + bytes([1] * 32)).digest()[:16]
    yield "A claim of the TLS session whose client random is 32 bytes of 1", enc(1, 5, subject)
    binding = enc(sized(NONCE), sized(b"tunnel" + bytes([9] * 32)))
    yield "What a tunnel's quote carries, if its key is 32 bytes of 9", derive("quote", binding)
    yield "An admission's refusal, `no`", enc(1, 4, "no")
    yield "A ping with the version 300", enc(1, 0, 300)


def table() -> str:
    rows = [*tags(), *shapes(), *answers(), *preparations(), *messages()]
    return "".join(f"| {name} | `{value.hex()}` |\n" for name, value in rows)
