"""Both sides of a preparation at once."""

from dataclasses import dataclass, field
from functools import reduce

from . import circuit, group
from .codeword import Codeword, weighted
from .notation import (
    aes,
    bits_of,
    derive,
    framed,
    hashed,
    joined,
    keyed,
    le,
    number,
    pieces,
    stream,
    times,
    tweaked,
    xor,
)

SEED, EXPORTER = bytes([1] * 32), bytes([2] * 32)
# What a middlebox would draw at random: its base OTs' secret, the key of its random rows, and `r`.
SECRET, ROWS_KEY, CLAIM_OPENING = 2**200 + 4, 5, bytes([3] * 32)
MODULUS = 1 << 128 | 0x87


def seeded(length: int, purpose: str, part: bytes = b"") -> bytes:
    return keyed(SEED, framed(purpose, part), length)


DELTA = number(seeded(16, "delta")) | 1


def offset(index: int, choice: int, other: bytes) -> bytes:
    return group.mapped(hashed(64, "base offset", bytes([index, choice]), other))


def request() -> list[list[bytes]]:
    pairs = []
    for index in range(128):
        choice = ~DELTA >> index & 1
        decoy = group.mapped(seeded(64, "base decoy", bytes([index])))
        real = group.multiple(number(seeded(64, "base secret", bytes([index]))))
        pair = [group.subtract(real, offset(index, choice, decoy)), decoy]
        pairs.append(pair[::-1] if choice else pair)
    return pairs


def plant(pairs: list[list[bytes]], digest: bytes) -> tuple[bytes, list[list[int]]]:
    """The reply to a request, and each tree's keys of streams."""
    reply = public = group.multiple(SECRET)
    forest = []
    for tree in range(16):
        nodes = [le(tree)]
        for index in range(8 * tree, 8 * tree + 8):
            both = [hashed(32, "tree children", node) for node in nodes]
            sides = [[two[:16] for two in both], [two[16:] for two in both]]
            for choice, children in enumerate(sides):
                own, other = pairs[index][choice], pairs[index][1 - choice]
                shared = group.multiple(SECRET, group.add(own, offset(index, choice, other)))
                key = hashed(16, "base key", digest, public, bytes([index, choice]), shared)
                reply += le(xor(map(number, [key, *children])))
            nodes = sides[0] + sides[1]
        leaves = [hashed(48, "tree leaf", node) for node in nodes]
        proofs = [leaf[16:] for leaf in leaves]
        reply += le(xor(map(number, proofs)), 32) + hashed(32, "tree proofs", b"".join(proofs))
        forest.append([number(leaf[:16]) for leaf in leaves])
    return reply, forest


def column_hash(challenge: int, blocks: list[int]) -> int:
    """POLYVAL is from RFC 8452, section 3."""
    modulus = 1 << 128 | 1 << 127 | 1 << 126 | 1 << 121 | 1
    factor = times(challenge, 1 << 127 | 1 << 124 | 1 << 121 | 1 << 114 | 1, modulus)
    return reduce(lambda sum, new: times(sum ^ new, factor, modulus), blocks[:-1], 0) ^ blocks[-1]


def fold(values: list[int]) -> int:
    return reduce(lambda total, value: times(2, total, MODULUS) ^ value, reversed(values), 0)


def blocks_of(streams: int, rows: int) -> list[int]:
    return [number(block) for block in pieces(le(streams, 16 * rows), 16)]


def extend(forest: list[list[int]], rows: int) -> tuple[list[list[int]], list[list[int]]]:
    """The blocks of the XOR of each tree's streams, and those of each of the 128 OT columns."""
    sums, columns = [], []
    for tree in forest:
        streams = [number(stream(key, rows)) for key in tree]
        sums.append(blocks_of(xor(streams), rows))
        for level in range(8):
            chosen = (own for leaf, own in enumerate(streams) if leaf >> level & 1)
            columns.append(blocks_of(xor(chosen), rows))
    return sums, columns


def transposed(columns: list[list[int]]) -> list[int]:
    digits = ["".join(f"{block:0128b}"[::-1] for block in column) for column in reversed(columns)]
    return [int("".join(value), 2) for value in zip(*digits, strict=True)]


def encoding_hash(code: Codeword, sampled: list[int], values: list[int], extra: list[int]) -> bytes:
    cells = [fold(own) for own in pieces(values, code.cell_bits)]
    sums: list[int] = []
    for column, own in zip(sampled, pieces(extra, code.column_bits), strict=True):
        forms = code.encode(cells, column), map(fold, pieces(own[256:], code.cell_bits))
        sums += map(xor, zip(*forms, strict=True))
    return hashed(32, "encoding", joined(sums))


@dataclass
class Run:
    endpoint: list[bytes] = field(default_factory=list)
    middlebox: list[bytes] = field(default_factory=list)
    # The endpoint's side of each OT of the input.
    zeros: list[int] = field(default_factory=list)


def run(manifest_digest: bytes, code: Codeword) -> Run:
    done, transcript = Run(), [manifest_digest]

    def send(sender: list[bytes], message: bytes) -> None:
        sender.append(message)
        transcript.append(message)

    def digest() -> bytes:
        return derive("preparation transcript", b"".join(transcript))

    rows = [number(row) for row in pieces(code.input, 16)]
    input_bits, extra_bits = 128 * len(rows), code.samples * code.column_bits
    random_rows = stream(ROWS_KEY, -(-extra_bits // 128) + 1)
    pairs, choices = request(), rows + [number(row) for row in pieces(random_rows, 16)]
    send(done.endpoint, b"".join(map(b"".join, pairs)))
    reply, forest = plant(pairs, hashed(32, "base request", done.endpoint[0]))
    send(done.middlebox, reply)
    sums, columns = extend(forest, len(choices))
    for some in pieces(list(enumerate(choices)), 256):
        send(done.middlebox, joined(tree[row] ^ choice for row, choice in some for tree in sums))
    send(done.endpoint, challenge := seeded(16, "challenge"))
    hashes = joined(column_hash(number(challenge), blocks) for blocks in [choices, *columns])
    send(done.middlebox, hashes[:16] + hashed(32, "column hashes", hashes[16:]))

    send(done.endpoint, name := seeded(16, "columns"))
    sampled = code.sample(name)
    opened = b"".join(map(code.opened, sampled))
    masked = bytes(byte ^ mask for byte, mask in zip(opened, random_rows, strict=False))
    send(done.middlebox, b"".join(map(code.proof, sampled)) + masked)

    # The middlebox's values stay as they are, and stand for the columns' bits from here on.
    values, bits = transposed(columns)[: input_bits + extra_bits], bits_of(code.input + opened)
    zeros = [value ^ bit * DELTA for value, bit in zip(values, bits, strict=True)]
    encoding = encoding_hash(code, sampled, values[:input_bits], values[input_bits:])
    done.zeros, bits = zeros[:input_bits], bits[input_bits:]

    key, alpha = number(hashed(16, "hash key", digest())), number(seeded(8, "alpha"))
    sides = [[tweaked(key, q ^ d, j) for d in (0, DELTA)] for j, q in enumerate(zeros[input_bits:])]
    shares = [(zero + alpha - one) % 2**128 for zero, one in sides]
    for message in pieces(shares, 4096):
        send(done.endpoint, joined(message))
    received = [(sides[j][bit] + bit * shares[j]) % 2**128 for j, bit in enumerate(bits)]
    weights = hashed(32, "sums", b"".join(map(weighted, pieces(received, code.column_bits))))
    claim = hashed(32, "claim", encoding, weights, digest(), EXPORTER)
    done.middlebox += [hashed(32, "claim commitment", claim, CLAIM_OPENING), CLAIM_OPENING]
    done.endpoint.append(hashed(32, "claim digest", claim))
    master = number(seeded(16, "master key"))
    for entry in range(len(rows) if code.cell_bits == 128 else 0):
        done.endpoint.append(circuit.garble(entry, done.zeros[128 * entry :], master, DELTA, key))
    return done


def table_key(seed: bytes, size: int, segments: int, zeros: list[int], entry: int) -> int:
    placing, finishing = (aes(number(seed), number(bytes([nth] * 16))) for nth in (0, 1))
    y = aes(placing, entry) ^ entry
    first = y % 2**32 * (segments - 2) * size >> 32
    cells = [first, (first + size) ^ (y >> 32) % size, (first + 2 * size) ^ (y >> 48) % size]
    total = xor(fold(zeros[40 * cell : 40 * cell + 40]) for cell in cells)
    return tweaked(finishing, total ^ times(y >> 88, DELTA, MODULUS), entry)
