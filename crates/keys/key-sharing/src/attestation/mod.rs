//! Remote attestation: a program proves what it is, on which device, and that it holds a key.
//!
//! ```text
//! Attester ── Identity ─► Appraisal
//!          ◄─ Challenge ──
//!          ── Quote ────►  ─► Attested
//! ```

mod appraisal;
mod dcap;
#[cfg(unix)]
mod launcher;
mod tpm;

use std::io;

use serde::{Deserialize, Serialize};

pub use appraisal::{Appraisal, Attested, Device, Pending, Rejection};
pub use dcap::Enclave;
#[cfg(unix)]
pub use launcher::{Launcher, serve_quotes};
pub use tpm::{Measured, Tpm};

/// The SHA-256 hash of a program, or of what an enclave's hardware has measured.
pub type Measurement = [u8; 32];

/// What proves a program to be what it is. A TPM behind a launcher is one, and an enclave's hardware could be.
pub trait Attester: Send {
    /// What its device is known by.
    fn identity(&mut self) -> io::Result<Identity>;

    /// Answers a challenge, with `binding` in the quote.
    fn quote(&mut self, challenge: &Challenge, binding: &[u8]) -> io::Result<Quote>;
}

/// What a device says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Identity {
    /// The points of a TPM's keys on P-256, each its `x` and then its `y`.
    Tpm {
        /// The key that the device is enrolled by.
        endorsement: Vec<u8>,
        /// The one that signs quotes.
        attestation: Vec<u8>,
    },
    /// An SGX or TDX platform, which its quote names.
    Enclave,
}

/// What makes a quote fresh.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Challenge {
    /// A nonce that only a TPM with both keys can get, as the two arguments of `TPM2_ActivateCredential`.
    Credential(Vec<u8>),
    /// A nonce.
    Nonce([u8; 32]),
}

/// A signed statement of a measurement, a nonce and a binding.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Quote {
    /// Of one PCR.
    Tpm {
        /// Its `TPMS_ATTEST`.
        statement: Vec<u8>,
        /// ECDSA's `r` and `s`.
        signature: Vec<u8>,
        /// All that has been measured into that PCR since the machine started.
        log: Vec<Measurement>,
    },
    /// Of SGX or TDX, with Intel's collateral for it as JSON.
    Dcap(Vec<u8>, String),
}

/// The 32 bytes that a quote carries: a TPM's qualifying data, or the start of an enclave's report data.
pub fn qualifier(nonce: &[u8], binding: &[u8]) -> [u8; 32] {
    blake3::derive_key("blindbox v1 quote", &crate::message::encode(&(nonce, binding)))
}

fn sha256(parts: &[&[u8]]) -> [u8; 32] {
    let mut context = aws_lc_rs::digest::Context::new(&aws_lc_rs::digest::SHA256);
    parts.iter().for_each(|part| context.update(part));
    let hash = context.finish();
    std::array::from_fn(|nth| hash.as_ref()[nth])
}

/// That of a program with these bytes.
pub fn measure(program: &[u8]) -> Measurement {
    sha256(&[program])
}
