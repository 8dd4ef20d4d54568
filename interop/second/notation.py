"""The page's notation. Blocks are numbers."""

from collections.abc import Iterable
from functools import cache, reduce
from pathlib import Path
from typing import TypeVar

from blake3 import blake3
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs/wire.md"

Sliced = TypeVar("Sliced", bytes, list[int], list[tuple[int, int]])


def le(value: int, length: int = 16) -> bytes:
    return value.to_bytes(length, "little")


def number(data: bytes) -> int:
    return int.from_bytes(data, "little")


def joined(blocks: Iterable[int]) -> bytes:
    return b"".join(map(le, blocks))


def xor(values: Iterable[int]) -> int:
    return reduce(int.__xor__, values, 0)


def bits_of(data: bytes) -> list[int]:
    return [byte >> bit & 1 for byte in data for bit in range(8)]


def pieces(whole: Sliced, length: int) -> list[Sliced]:
    return [whole[at : at + length] for at in range(0, len(whole), length)]


def enc(*values: object) -> bytes:
    """A number is a varint, a list or text has its length, and bytes are taken as they are."""
    out = b""
    for value in values:
        match value:
            case int() if value < 128:
                out += bytes([value])
            case int():
                out += bytes([value & 127 | 128]) + enc(value >> 7)
            case str():
                out += sized(value.encode())
            case list():
                out += enc(len(value), *value)
            case tuple():
                out += enc(*value)
            case bytes():
                out += value
            case _:
                raise TypeError(value)
    return out


def sized(data: bytes) -> bytes:
    return enc(len(data), data)


def derive(label: str, message: bytes, length: int = 32) -> bytes:
    return blake3(message, derive_key_context=f"blindbox v1 {label}").digest(length)


def keyed(key: bytes, message: bytes, length: int = 32) -> bytes:
    return blake3(message, key=key).digest(length)


def framed(purpose: str, *parts: bytes) -> bytes:
    return b"".join(le(len(part), 8) + part for part in (purpose.encode(), *parts))


def hashed(length: int, purpose: str, *parts: bytes) -> bytes:
    return derive("rule preparation", framed(purpose, *parts), length)


@cache
def _cipher(key: int) -> CipherContext:
    return Cipher(algorithms.AES(le(key)), modes.ECB()).encryptor()


def aes(key: int, block: int) -> int:
    return number(_cipher(key).update(le(block)))


def stream(key: int, blocks: int) -> bytes:
    """AES of each number from 0."""
    return _cipher(key).update(joined(range(blocks)))


def tweaked(key: int, block: int, tweak: int) -> int:
    permuted = aes(key, block)
    return aes(key, permuted ^ tweak) ^ permuted


def seal(key: bytes, message: bytes) -> bytes:
    return AESGCM(key).encrypt(bytes(12), message, None)


def times(left: int, right: int, modulus: int) -> int:
    """The product of two polynomials over GF(2), under a modulus of degree 128."""
    product = 0
    while left:
        product ^= right * (left & 1)
        left, right = left >> 1, right << 1
        right ^= modulus * (right >> 128)
    return product
