//! What all parties agree on: field names, lanes, entries, keys and the signed manifest.

mod asking;
mod block;
mod category;
mod code;
mod coverage;
mod depth;
mod entry;
mod expiry;
mod field;
mod invitation;
mod keys;
mod lane;
pub mod limits;
mod listed;
mod manifest;
mod step;
mod time;
mod trust;
mod upload;

pub use asking::Asking;
pub use block::{Block, BlockCause, Operator};
pub use category::Category;
pub use code::CodeShape;
pub use coverage::Coverage;
pub use depth::Depth;
pub use entry::{Entry, Hit, TOKEN_LEN, Token};
pub use field::{Buffer, Direction, Field, HeaderName, PerDirection, TlsPart};
pub use invitation::Invitation;
pub use keys::{Device, KeyError, Middlebox, PublicKey, Role, SecretKey, Signature, Signing};
pub use lane::{Lane, Shape};
pub use listed::{MAX_DOMAIN_LEN, domains_of, forms_of_url};
pub use manifest::{
    HostReports, Manifest, ManifestError, PartId, Privacy, Profile, SignedManifest, Suite,
    TableShape,
};
pub use step::{MessageKind, Notice, Piece, Reading, Step};
pub use time::Timestamp;
pub use trust::{SeenVersions, Trust};
pub use upload::{Previewing, Unopened};

/// Bytes from the operating system's generator.
///
/// # Panics
///
/// If the system has none: nothing here is safe without it.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system gives no random bytes");
    bytes
}
