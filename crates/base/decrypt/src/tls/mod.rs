//! Passive TLS 1.2 and 1.3: what a handshake shows to anyone, and records under given keys.

mod decryptor;
mod framing;
mod handshake;
mod keys;
mod opener;
mod proof;
mod protection;
mod running;
mod suite;

pub use decryptor::{Boundary, TlsDecryptor};
pub(crate) use framing::Framer;
pub use framing::RecordSizes;
pub(crate) use handshake::{EARLY_DATA, PROTOCOLS, TRANSPORT_PARAMETERS};
pub use handshake::{Handshake, Hello, Message};
pub use keys::TrafficKeys;
pub use opener::Opener;
pub(crate) use proof::{Hellos, client_random};
pub use proof::{Logged, Proof, Verified};
pub use running::Sample;
pub use suite::Suite;

/// TLS 1.2, as on the wire.
pub const TLS_1_2: u16 = 0x0303;

/// TLS 1.3, as on the wire.
pub const TLS_1_3: u16 = 0x0304;

/// A version's name, as Suricata writes it.
pub fn version_name(version: u16) -> String {
    match version {
        0x0300 => "SSLv3".into(),
        0x0301 => "TLSv1".into(),
        0x0302..=TLS_1_3 => format!("TLS 1.{}", version - 0x0301),
        other => format!("0x{other:04x}"),
    }
}
