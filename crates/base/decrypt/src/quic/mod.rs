//! Passive QUIC, versions 1 and 2 (RFCs 9000, 9001 and 9369).

mod connection;
mod frames;
mod handshake;
mod header;
mod identifiers;
mod proof;
mod protection;
mod ranges;
mod streams;

use bb_manifest::varint;
pub use connection::{Connection, PacketOutcome};
pub use header::{Header, Kind, MAX_ID_LEN, packets, version_negotiation};
pub use proof::Proof;

/// Reads a variable-length integer, and then that many bytes.
fn sized<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = varint(input)?.try_into().ok()?;
    input.split_off(..len)
}
