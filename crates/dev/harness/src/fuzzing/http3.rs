//! HTTP/3's streams, and QUIC's headers.

use bb_decrypt::quic::{self, Connection, Header};
use bb_fields::{Decoded, Decoder, StreamPart};
use bb_manifest::{Depth, Direction};

use super::{SEPARATOR, parts};

/// Fuzzes the HTTP/3 decoder. Each part of the input starts with a byte for its direction and kind,
/// and one for its stream. Each part is also parsed as a QUIC datagram.
pub fn http3(input: &[u8]) {
    let (mut decoder, mut ended) = (Decoder::for_http3(Depth::default()), Vec::new());
    for part in parts(input) {
        quic::packets(part).for_each(|packet| _ = Header::parse(packet));
        drop((Connection::new(part), quic::version_negotiation(part)));
        let [kind, stream, bytes @ ..] = part else { continue };
        let direction = Direction::BOTH[usize::from(kind & 1)];
        if ended.contains(&(direction, stream)) {
            continue;
        }
        let part =
            [StreamPart::Data(bytes), StreamPart::End, StreamPart::Cut][usize::from(kind >> 1) % 3];
        ended.extend((!matches!(part, StreamPart::Data(_))).then_some((direction, stream)));
        decoder.push(direction, (*stream).into(), part);
        if decoder.decode_all(direction, &[], |_, _| ()).is_err() {
            return;
        }
    }
    Direction::BOTH
        .into_iter()
        .for_each(|direction| decoder.finish(direction, &mut Decoded::default()));
}

pub fn seeds() -> Vec<Vec<u8>> {
    let parts: [&[u8]; 6] = [
        b"\x01\x03\x00\x04\x03\x01\x40\xdc",
        b"\0\0\x01\x08\x02\x00\xd1\xd7\x50\x01a\x80",
        b"\0\x06\x02\x3f\xbd\x01\xc1\x02/a",
        b"\x02\0",
        b"\x01\0\x01\x03\0\0\xd9\x00\x04body",
        b"\xc0\0\0\0\x01\x02ab\x01c\0\x18twenty-four bytes follow",
    ];
    vec![parts.join(SEPARATOR)]
}
