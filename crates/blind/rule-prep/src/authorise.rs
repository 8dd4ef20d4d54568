//! Proves that the middlebox's OT choices are the signed bits, without showing them.
//!
//! The OTs are turned into additive shares of `α·b_j`, for the endpoint's secret `α`. Weighted as
//! in the commitment `C`, the shares differ by `α·C` exactly if the bits are the signed ones.

use bb_dpienc::{Block, Cipher, Scratch, times};
use curve25519_dalek::RistrettoPoint;
use subtle::ConstantTimeEq;

use crate::commitment::WeightedSum;
use crate::seed::hash;
use crate::{Error, Plan, bit, items, xor_into};

/// The endpoint's side of a chunk: adds its part of `Σ s_i·H_i` to `sum`, and returns the message
/// `d_j = h(j, q_j) + α − h(j, q_j ⊕ Δ)`.
pub fn share(
    plan: &Plan,
    chunk: usize,
    hasher: &Cipher,
    mut zeros: Scratch<Block>,
    delta: &Block,
    alpha: u64,
    sum: &mut WeightedSum,
) -> Vec<u8> {
    let mut ones = zeros.to_vec();
    ones.iter_mut().for_each(|one| xor_into(one, delta));
    hasher.hash(first_tweak(plan, chunk), &mut zeros);
    hasher.hash(first_tweak(plan, chunk), &mut ones);
    let number = u128::from_le_bytes;
    for (&zero, one) in zeros.iter().zip(&mut ones) {
        *one = number(zero).wrapping_add(alpha.into()).wrapping_sub(number(*one)).to_le_bytes();
    }
    sum.add(plan, chunk, &zeros);
    ones.into_flattened()
}

/// The middlebox's side of a chunk: adds its part of `Σ c_i·H_i` to `sum`.
pub fn receive_share(
    plan: &Plan,
    chunk: usize,
    hasher: &Cipher,
    mut values: Scratch<Block>,
    choices: &[Block],
    message: &[u8],
    sum: &mut WeightedSum,
) -> Result<(), Error> {
    let differences = items::<16>(message, values.len())?;
    hasher.hash(first_tweak(plan, chunk), &mut values);
    for (index, (value, difference)) in values.iter_mut().zip(differences).enumerate() {
        let chosen = u128::from_le_bytes(times(bit(choices.as_flattened(), index), difference));
        *value = u128::from_le_bytes(*value).wrapping_add(chosen).to_le_bytes();
    }
    sum.add(plan, chunk, &values);
    Ok(())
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
