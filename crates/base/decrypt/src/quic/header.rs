//! Parses the unencrypted part of QUIC packets.

use bb_bytes::{be_u32, varint_vector, vector};

/// Bytes in a connection ID.
pub const MAX_ID_LEN: usize = 20;

/// Bytes in a datagram that starts a connection.
pub const MIN_FIRST_LEN: usize = 1200;

const LONG: u8 = 0x80;

/// The versions that are followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    One = 1,
    Two = 0x6b33_43cf,
}

/// The type of a QUIC packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is QUIC's packet of that name")]
pub enum Kind {
    Initial,
    ZeroRtt,
    Handshake,
    Retry,
    OneRtt,
    VersionNegotiation,
    /// A long header of another version.
    Unknown,
}

/// The start of a packet.
#[derive(Clone, Copy, Debug)]
pub struct Header<'a> {
    /// The packet's type.
    pub kind: Kind,
    /// The destination connection ID. A short header does not give its length, so more may follow.
    pub destination: &'a [u8],
    pub(super) source: &'a [u8],
    pub(super) version: Version,
    /// In a long header, where the packet number starts.
    pub(super) number_at: usize,
    len: usize,
}

impl Version {
    /// The first byte of a long header. Version 2 numbers the long headers' kinds from one further on.
    pub fn first_byte(self, kind: Kind) -> u8 {
        0xc0 | ((kind as u8 + u8::from(self == Self::Two)) % 4) << 4
    }
}

impl<'a> Header<'a> {
    /// Parses the header of the packet that `bytes` start with.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (&first, mut rest) = bytes.split_first()?;
        let destination = &rest[..rest.len().min(MAX_ID_LEN)];
        let mut header = Self {
            kind: Kind::OneRtt,
            destination,
            source: &[],
            version: Version::One,
            number_at: 0,
            len: bytes.len(),
        };
        if first & LONG == 0 {
            return Some(header);
        }
        let number = be_u32(&mut rest)?;
        (header.destination, header.source) = (vector(&mut rest, 1)?, vector(&mut rest, 1)?);
        let mut versions = [Version::One, Version::Two].into_iter();
        let Some(version) = versions.find(|&known| known as u32 == number) else {
            return Some(Self {
                kind: if number == 0 { Kind::VersionNegotiation } else { Kind::Unknown },
                ..header
            });
        };
        (header.destination.len().max(header.source.len()) <= MAX_ID_LEN).then_some(())?;
        let mut kinds = [Kind::Initial, Kind::ZeroRtt, Kind::Handshake, Kind::Retry].into_iter();
        (header.version, header.kind) =
            (version, kinds.find(|&kind| version.first_byte(kind) & 0x30 == first & 0x30)?);
        if header.kind == Kind::Initial {
            varint_vector(&mut rest)?;
        }
        if header.kind != Kind::Retry {
            let sealed_len = varint_vector(&mut rest)?.len();
            header.len -= rest.len();
            header.number_at = header.len - sealed_len;
        }
        Some(header)
    }

    /// Whether the packet could be addressed to this connection ID.
    pub fn is_for(&self, id: &[u8]) -> bool {
        if self.kind == Kind::OneRtt {
            self.destination.starts_with(id)
        } else {
            self.destination == id
        }
    }
}

/// The packets in a datagram. Any remainder that cannot be split is given as the last.
pub fn packets(mut datagram: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let len = Header::parse(datagram).map_or(datagram.len(), |header| header.len);
        datagram.split_off(..len).filter(|packet| !packet.is_empty())
    })
}

/// The answer to a datagram that starts a connection in another version: it offers those that are followed.
pub fn version_negotiation(datagram: &[u8]) -> Option<Vec<u8>> {
    let header = Header::parse(datagram)
        .filter(|header| header.kind == Kind::Unknown && datagram.len() >= MIN_FIRST_LEN)?;
    let versions = [Version::One, Version::Two].map(|version| (version as u32).to_be_bytes());
    let ids = ids(header.source, header.destination);
    Some([&[0xc0, 0, 0, 0, 0], &ids[..], versions.as_flattened()].concat())
}

/// A long header's two connection IDs.
pub fn ids(destination: &[u8], source: &[u8]) -> Vec<u8> {
    [&[destination.len() as u8], destination, &[source.len() as u8], source].concat()
}
