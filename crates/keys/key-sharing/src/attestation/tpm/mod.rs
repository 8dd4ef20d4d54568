//! TPM 2.0. The structures are those of the TCG's library specification, parts 1 to 3.

mod device;
pub mod verifier;

pub use device::{Measured, Tpm};

use super::{Measurement, sha256};

const SHA256: [u8; 2] = [0, 0x0b];
const POINT_LEN: usize = 64;

/// PCRs from here on can be reset.
const FIRST_RESETTABLE: u8 = 16;

/// The endorsement key's `TPMT_PUBLIC` up to its point: the template L-2 of the TCG's profile.
const ENDORSEMENT: &[u8] = b"\0\x23\0\x0b\0\x03\0\xb2\0\x20\
    \x83\x71\x97\x67\x44\x84\xb3\xf8\x1a\x90\xcc\x8d\x46\xa5\xd7\x24\
    \xfd\x52\xd7\x6e\x06\x52\x0b\x64\xf2\xa1\xda\x1b\x33\x14\x69\xaa\
    \0\x06\0\x80\0\x43\0\x10\0\x03\0\x10";

/// The attestation key's template: made in the TPM, fixed to it, and signing only what the TPM
/// itself states. It has no password to guess, and so is exempt from lockout.
const ATTESTATION: &[u8] = b"\0\x23\0\x0b\0\x05\x04\x72\0\0\0\x10\0\x18\0\x0b\0\x03\0\x10";

/// A `TPM2B`.
fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

fn point(xy: &[u8]) -> Vec<u8> {
    xy.chunks(POINT_LEN / 2).flat_map(sized).collect()
}

/// A `TPML_PCR_SELECTION` of one PCR.
fn selection(pcr: u8) -> Vec<u8> {
    [&[0, 0, 0, 1][..], &SHA256, &[3], &(1_u32 << pcr).to_le_bytes()[..3]].concat()
}

/// What a PCR holds after these measurements.
fn replay(log: &[Measurement]) -> [u8; 32] {
    log.iter().fold([0; 32], |value, next| sha256(&[&value, next]))
}
