"""Reads and writes captures of simple HTTP exchanges."""

import gzip
import struct
from collections import defaultdict
from pathlib import Path

Exchange = tuple[bytes, bytes]

CLIENT, SERVER = bytes([192, 168, 1, 10]), bytes([203, 0, 113, 7])
SEGMENT_LEN = 16_000
FIRST_PORT = 20_000
RAW_IP, ETHERNET = 101, 1
TCP, UDP = 6, 17
SYN, FIN_ACK, SYN_ACK, DATA = 0x02, 0x11, 0x12, 0x18


def write(path: Path, exchanges: list[Exchange]) -> None:
    write_turns(path, [[(1, request), (-1, response)] for request, response in exchanges])


def write_turns(
    path: Path, connections: list[list[tuple[int, bytes]]], *, at_once: bool = False
) -> None:
    """Each is from a client at home to a server outside. A turn has 1 if it is the client's.

    If they are `at_once`, their packets are interleaved, and so all are open together.
    """
    packets = []
    for port, turns in enumerate(connections, FIRST_PORT):
        segments, sent = [(1, 0, SYN, b""), (-1, 0, SYN_ACK, b"")], {1: 1, -1: 1}
        for way, text in turns:
            starts = range(0, len(text), SEGMENT_LEN)
            segments += [(way, sent[way] + at, DATA, text[at : at + SEGMENT_LEN]) for at in starts]
            sent[way] += len(text)
        segments += [(way, sequence, FIN_ACK, b"") for way, sequence in sent.items()]
        for nth, (way, sequence, flags, data) in enumerate(segments):
            tcp = struct.pack(">HHIIBBHI", *[port, 80][::way], sequence, 1, 0x50, flags, 65535, 0)
            packets.append((nth if at_once else 0, (way, TCP, tcp + data)))
    write_packets(path, [packet for _, packet in sorted(packets, key=lambda each: each[0])])


def write_datagrams(path: Path, turns: list[tuple[int, bytes]]) -> None:
    packets = [
        (way, UDP, struct.pack(">HHHH", *[20_000, 443][::way], 8 + len(data), 0) + data)
        for way, data in turns
    ]
    write_packets(path, packets)


def write_packets(path: Path, packets: list[tuple[int, int, bytes]]) -> None:
    records = [struct.pack("<IHHIIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, RAW_IP)]
    for way, protocol, data in packets:
        size, addresses = 20 + len(data), [CLIENT, SERVER][::way]
        ip = struct.pack(">BBHIBBH4s4s", 0x45, 0, size, 0, 64, protocol, 0, *addresses)
        records.append(bytes(8) + struct.pack("<II", size, size) + ip + data)
    path.write_bytes(b"".join(records))


def read(path: Path) -> list[Exchange]:
    """The two streams of each connection in a gzipped pcap of IPv4, with no loss or reordering."""
    capture, at = gzip.decompress(path.read_bytes()), 24
    link_len = {RAW_IP: 0, ETHERNET: 14}[struct.unpack_from("<I", capture, 20)[0]]
    streams: dict[int, list[bytes]] = defaultdict(lambda: [b"", b""])
    while at < len(capture):
        end = at + 16 + struct.unpack_from("<I", capture, at + 8)[0]
        ip, at = capture[at + 16 + link_len : end], end
        tcp = ip[4 * (ip[0] & 15) : int.from_bytes(ip[2:4])]
        source, destination = struct.unpack_from(">HH", tcp)
        streams[max(source, destination)][source < destination] += tcp[4 * (tcp[12] >> 4) :]
    return [(request, response) for request, response in streams.values()]


def download(document: bytes) -> Exchange:
    request = b"GET /document HTTP/1.1\r\nHost: www.example.com\r\nAccept: */*\r\n\r\n"
    head = f"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: {len(document)}\r\n\r\n"
    return request, head.encode() + document


def upload(document: bytes) -> Exchange:
    head = "POST /documents HTTP/1.1\r\nHost: www.example.com\r\nUser-Agent: Mozilla/5.0\r\n"
    head += f"Content-Type: text/plain\r\nContent-Length: {len(document)}\r\n\r\n"
    return head.encode() + document, b"HTTP/1.1 204 No Content\r\n\r\n"
