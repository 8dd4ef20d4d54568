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

pub use connection::{Connection, PacketOutcome};
pub use header::{Header, Kind, MAX_ID_LEN, packets, version_negotiation};
pub use proof::Proof;
