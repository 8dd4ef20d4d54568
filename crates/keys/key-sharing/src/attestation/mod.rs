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

pub use appraisal::{Appraisal, Attested, Device, Pending};
pub use dcap::Enclave;
#[cfg(unix)]
pub use launcher::{Launcher, serve_quotes};
pub use tpm::{Measured, Tpm};

/// The SHA-256 hash of a program, or of what an enclave's hardware has measured.
pub type Measurement = [u8; 32];

/// A source of quotes for the running program, such as a TPM behind the launcher.
pub trait Attester: Send {
    /// The identity of the device that makes the quotes.
    fn identity(&mut self) -> io::Result<Identity>;

    /// Answers a challenge, with `binding` in the quote.
    fn quote(&mut self, challenge: &Challenge, binding: &[u8]) -> io::Result<Quote>;
}

/// The identity that a device claims before it is challenged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Identity {
    /// A TPM, with the public points of its P-256 keys, each as `x` and then `y`.
    Tpm {
        /// The key that the device is enrolled by.
        endorsement: Vec<u8>,
        /// The key that signs quotes.
        attestation: Vec<u8>,
    },
    /// An SGX or TDX platform, which its quote names.
    Enclave,
}

/// The verifier's nonce, which makes a quote fresh.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Challenge {
    /// A nonce encrypted to a TPM with both keys: the arguments of `TPM2_ActivateCredential`.
    Credential(Vec<u8>),
    /// A nonce in the clear, for an enclave.
    Nonce([u8; 32]),
}

/// A signed statement of a measurement, a nonce and a binding.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Quote {
    /// A TPM's quote of one PCR.
    Tpm {
        /// The signed `TPMS_ATTEST`.
        statement: Vec<u8>,
        /// ECDSA's `r` and `s`.
        signature: Vec<u8>,
        /// Every measurement extended into the PCR since the machine started.
        log: Vec<Measurement>,
    },
    /// An SGX or TDX quote, with Intel's collateral for it as JSON.
    Dcap(Vec<u8>, String),
}

/// Why a quote is rejected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message describes it")]
pub enum Rejection {
    #[error("its device is not enrolled")]
    NotEnrolled,
    #[error("no trusted maker has certified its TPM, so that may be simulated")]
    Simulated,
    #[error("its quote is not valid: {0}")]
    Invalid(String),
    #[error("its quote is for another challenge or another key")]
    Unbound,
    #[error("the measurement {} is not allowed", hex::encode(.0))]
    Measurement(Measurement),
    #[error("its enclave is in debug mode")]
    Debug,
    #[error("its TCB status is {0}")]
    Status(String),
}

/// The 32 bytes that a quote carries: a TPM's qualifying data, or the start of an enclave's report data.
pub fn qualifier(nonce: &[u8], binding: &[u8]) -> [u8; 32] {
    blake3::derive_key("blindbox v1 quote", &crate::encode(&(nonce, binding)))
}

fn sha256(parts: &[&[u8]]) -> [u8; 32] {
    let mut context = aws_lc_rs::digest::Context::new(&aws_lc_rs::digest::SHA256);
    parts.iter().for_each(|part| context.update(part));
    let hash = context.finish();
    std::array::from_fn(|nth| hash.as_ref()[nth])
}

/// Computes the measurement of an executable.
pub fn measure(program: &[u8]) -> Measurement {
    sha256(&[program])
}
