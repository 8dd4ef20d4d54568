//! Proves that the middlebox's OT choices are the signed bits, without showing them.
//!
//! The OTs are turned into additive shares of `α·b_j`, for the endpoint's secret `α`. Weighted as
//! in the commitment `C`, the shares differ by `α·C` exactly if the bits are the signed ones.

use bb_dpienc::{Block, Cipher, xor};
use curve25519_dalek::RistrettoPoint;
use subtle::ConstantTimeEq;

use crate::commitment::weigh;
use crate::seed::hash;
use crate::{Error, Plan, bit, items};

/// The endpoint's side of a chunk: the message `d_j = h(j, q_j) + α − h(j, q_j ⊕ Δ)`, and its
/// part of `Σ s_i·H_i`.
pub fn share(
    plan: &Plan,
    chunk: usize,
    hasher: &Cipher,
    mut zeros: Vec<Block>,
    delta: &Block,
    alpha: u64,
) -> (Vec<u8>, RistrettoPoint) {
    let mut ones: Vec<Block> = zeros.iter().map(|&zero| xor(zero, *delta)).collect();
    hasher.hash(first_tweak(plan, chunk), &mut zeros);
    hasher.hash(first_tweak(plan, chunk), &mut ones);
    let number = u128::from_le_bytes;
    for (&zero, one) in zeros.iter().zip(&mut ones) {
        *one = number(zero).wrapping_add(alpha.into()).wrapping_sub(number(*one)).to_le_bytes();
    }
    (ones.into_flattened(), weigh(plan, chunk, |index| number(zeros[index])))
}

/// The middlebox's side of a chunk: its part of `Σ c_i·H_i`.
pub fn receive_share(
    plan: &Plan,
    chunk: usize,
    hasher: &Cipher,
    mut values: Vec<Block>,
    choices: &[Block],
    message: &[u8],
) -> Result<RistrettoPoint, Error> {
    let differences = items::<16>(message, values.len())?;
    hasher.hash(first_tweak(plan, chunk), &mut values);
    Ok(weigh(plan, chunk, |index| {
        let chosen = crate::times(bit(choices.as_flattened(), index), &differences[index]);
        u128::from_le_bytes(values[index]).wrapping_add(u128::from_le_bytes(chosen))
    }))
}

/// An OT's tweak is its number. Those of the circuits lie above all of these.
fn first_tweak(plan: &Plan, chunk: usize) -> u64 {
    plan.rows(chunk).start as u64 * 128
}

/// What the equality test compares: `W`, the transcript and the link's exporter.
pub struct Claim([u8; 32]);

impl Claim {
    pub fn new(sum: RistrettoPoint, transcript: &blake3::Hasher, link_exporter: &[u8; 32]) -> Self {
        let transcript = transcript.finalize();
        Self(hash("claim", &[sum.compress().as_bytes(), transcript.as_bytes(), link_exporter]))
    }

    /// The middlebox sends this first, so it has one guess at `α`.
    pub fn commitment(&self, opening: &[u8; 32]) -> [u8; 32] {
        hash("claim commitment", &[&self.0, opening])
    }

    /// The endpoint sends this second.
    pub fn digest(&self) -> [u8; 32] {
        hash("claim digest", &[&self.0])
    }
}

pub fn require_equal(ours: &[u8; 32], theirs: &[u8]) -> Result<(), Error> {
    if ours.ct_eq(theirs).into() { Ok(()) } else { Err(Error::Unauthorised) }
}

/// The hash of all that both sides have sent, starting from the manifest.
pub fn transcript(plan: &Plan) -> blake3::Hasher {
    let mut transcript = blake3::Hasher::new_derive_key("blindbox v1 preparation transcript");
    transcript.update(&plan.manifest_digest);
    transcript
}

/// The cipher behind `h` and the circuits' hash. A public key for each run keeps work spent on one
/// run from helping with another.
pub fn hasher(kernel: bb_dpienc::Kernel, transcript: &blake3::Hasher) -> Cipher {
    Cipher::new(kernel, &hash("hash key", &[transcript.finalize().as_bytes()]))
}
