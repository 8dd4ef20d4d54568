//! Gives a session's keys to just those middleboxes that its user's policy names (PlainBox).
//!
//! ```text
//! key logs ─► Secrets ─► Granter ◄──── ask: certificate, evidence ──── Grantee
//!          Permissions ─►   │ ─────── keys, under a Policy ──────────►   │
//!                           │ ◄────── acknowledgement ────────────────── │
//! ```
//!
//! Nothing here has a clock, and only the injector and the launcher have a socket.

pub mod abe;
pub mod attestation;
mod attesting;
mod authority;
mod envelope;
mod grantee;
mod granter;
pub mod in_band;
#[cfg(target_os = "linux")]
mod injector;
mod key_log;
pub mod limits;
mod message;
mod permission;
mod secrets;

pub use abe::Policy;
pub use authority::{Authority, AuthorityKey, Certificate, Credential, CredentialError, Issuer};
pub use grantee::{Answer, Grant, Grantee};
pub use granter::{Effect, Granter, Request, Sharing};
#[cfg(target_os = "linux")]
pub use injector::Injector;
pub use key_log::{Entry, LineError, StrongSwanLog};
pub use message::{Message, Refusal};
pub use permission::{Access, Permission, Protocol};
pub use secrets::{Found, Secrets};

fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("a Vec takes any length")
}
