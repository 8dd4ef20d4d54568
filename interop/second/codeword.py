"""The rule generator's side of a preparation: the codeword, its commitments and their tree."""

from functools import cache

from . import group
from .notation import aes, bits_of, hashed, le, number, pieces, xor

OPENING, SAMPLES = bytes([4] * 32), 130


@cache
def generator(index: int) -> bytes:
    return group.mapped(hashed(64, "generator", le(index, 8)))


def weighted(values: list[int]) -> bytes:
    """Of one value for each bit of a blinding and of a column."""
    total = bytes(32)
    for index, own in enumerate([values[:256], *pieces(values[256:], 248)]):
        scalar = sum(value << place for place, value in enumerate(own))
        total = group.add(total, group.multiple(scalar, generator(index)))
    return total


class Codeword:
    def __init__(self, data: bytes, cell_bits: int, height: int) -> None:
        self.input, self.cell_bits, self.height = data, cell_bits, height
        self.cells = [number(cell) for cell in pieces(data, cell_bits // 8)]
        self.width = -(-len(self.cells) // height)
        self.length = 1 if self.width == 1 else -(-762 * (self.width + 64) // 100)
        self.samples = 1 if self.width == 1 else SAMPLES
        self.column_bits = 256 + height * cell_bits
        self.commitments = [weighted(bits_of(self.opened(c))) for c in range(self.length)]
        level = [hashed(32, "merkle leaf", commitment) for commitment in self.commitments]
        self.levels = []
        while len(level) > 1:
            self.levels.append(level := level + [bytes(32)] * (len(level) % 2))
            pairs = zip(level[::2], level[1::2], strict=True)
            level = [hashed(32, "merkle node", *pair) for pair in pairs]
        self.root = level[0]

    def encode(self, cells: list[int], column: int) -> list[int]:
        if self.width == 1:
            return cells
        key = number(hashed(16, "code"))
        chosen = [j for j in range(self.width) if aes(key, column << 64 | j // 128) >> j % 128 & 1]
        padded = cells + [0] * self.height
        return [xor(padded[j * self.height + row] for j in chosen) for row in range(self.height)]

    def opened(self, column: int) -> bytes:
        """A column's blinding, and then its cells."""
        cells = (le(cell, self.cell_bits // 8) for cell in self.encode(self.cells, column))
        return hashed(32, "blinding", OPENING, le(column, 8)) + b"".join(cells)

    def proof(self, column: int) -> bytes:
        path = (level[column >> height ^ 1] for height, level in enumerate(self.levels))
        return self.commitments[column] + b"".join(path)

    def sample(self, name: bytes) -> list[int]:
        numbers = pieces(hashed(8 * self.samples, "columns", name), 8)
        return [number(own) % self.length for own in numbers]
