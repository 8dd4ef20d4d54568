//! The `attested` mode's tunnel (EndBox): functions run on each client, in a measured program that alone
//! holds its WireGuard key, and the gateway admits only what has come through that.
//!
//! ```text
//! programs ─ TUN ─ relay ═ trusted half ═ relay ─ UDP ─ gateway ─ TUN ─ network
//!                    └──── challenges and quotes, by TLS ────┘
//! ```
//!
//! This crate has what both ends share. The ends are `bb-tunnel-client` and `bb-tunnel-gateway`.

pub mod limits;
mod publication;
mod terms;
pub mod wire;

pub use publication::{Publication, PublicationKey};
pub use terms::Terms;

/// The limits of the mode's protection, to be shown wherever a client's state is.
pub const PROTECTION: &str = "its functions run in a sandboxed process that a TPM has measured, not in an enclave: \
    that resists an ordinary user, but not the machine's administrator, who can also read the rules";
