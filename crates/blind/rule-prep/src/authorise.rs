//! Proves that the middlebox's OT choices are the signed input, without showing it.
//!
//! The extra OTs become OTs on the bits of the sampled columns. Each side then computes two things, which
//! the equality test compares:
//!
//! - Each sampled column's cells, folded from the extra OTs, plus the same cells encoded from the input's.
//!   The two sides agree only if the new bits are the encoding of the middlebox's real input.
//! - Each sampled column's `W`. The extra OTs are turned into additive shares of `α·b_j`, for the endpoint's
//!   secret `α`. Weighted as in the commitment `C`, the shares differ by `α·C` only if the bits are the signed ones.

use std::ops::Range;

use bb_dpienc::{Block, Cipher, Kernel, Scratch, times, xor};
use curve25519_dalek::RistrettoPoint;
use subtle::ConstantTimeEq;

use crate::commitment::{BLINDING_LEN, Generators};
use crate::seed::hash;
use crate::values::{Values, fold};
use crate::{Error, Plan, code, items, secret_bit, xor_into};

/// The hash of the sampled columns' cells, each as the sum of its two forms. The sums must never be sent:
/// under a wrong input, one of the endpoint's would give away `Δ`.
pub fn encoding_hash(kernel: Kernel, plan: &Plan, values: &Values, columns: &[usize]) -> [u8; 32] {
    let width = 16 * plan.code.rows as usize;
    let mut sums = code::encode(kernel, values.cells.as_flattened(), width, columns);
    let cells = (values.extra.chunks(plan.column_bits()))
        .flat_map(|column| column[8 * BLINDING_LEN..].chunks(plan.suite.cell_bits()));
    sums.chunks_mut(16).zip(cells).for_each(|(sum, cell)| xor_into(sum, &fold(cell)));
    hash("encoding", &[&sums])
}

/// The endpoint's side of some extra OTs: replaces each `q_j` by its share `h(j, q_j)`, and returns the
/// message `d_j = h(j, q_j) + α − h(j, q_j ⊕ Δ)`.
pub fn share(
    hasher: &Cipher,
    extra: &mut [Block],
    ots: Range<usize>,
    delta: &Block,
    alpha: u64,
) -> Vec<u8> {
    // An OT's tweak is its number among the extra ones. Those of the circuits lie above all of these.
    let (first_tweak, zeros) = (ots.start as u64, &mut extra[ots]);
    let mut ones = Vec::from_iter(zeros.iter().map(|&zero| xor(zero, *delta)));
    hasher.hash(first_tweak, zeros);
    hasher.hash(first_tweak, &mut ones);
    let number = u128::from_le_bytes;
    for (&zero, one) in zeros.iter().zip(&mut ones) {
        *one = number(zero).wrapping_add(alpha.into()).wrapping_sub(number(*one)).to_le_bytes();
    }
    ones.into_flattened()
}

/// The middlebox's side of some extra OTs: replaces each value by its share, `h(j, q_j) + α·b_j`.
pub fn receive_share(
    hasher: &Cipher,
    extra: &mut [Block],
    ots: Range<usize>,
    bits: &[u8],
    message: &[u8],
) -> Result<(), Error> {
    let differences = items::<16>(message, ots.len())?;
    let values = &mut extra[ots.clone()];
    hasher.hash(ots.start as u64, values);
    for ((index, value), difference) in ots.zip(values).zip(differences) {
        let chosen = u128::from_le_bytes(times(secret_bit(bits, index), difference));
        *value = u128::from_le_bytes(*value).wrapping_add(chosen).to_le_bytes();
    }
    Ok(())
}

/// The hash of each sampled column's `W`: the weighted sum of its shares, plus its offset. The endpoint's
/// offsets are `α·C`, and the middlebox's are zero.
pub fn sums_hash(
    plan: &Plan,
    shares: &[Block],
    offsets: impl Iterator<Item = RistrettoPoint>,
) -> [u8; 32] {
    let generators = Generators::new(plan.column_bits() / 8 - BLINDING_LEN);
    let columns = shares.chunks(plan.column_bits()).zip(offsets);
    let mut sums = Scratch(Vec::with_capacity(plan.code.samples()));
    for (shares, offset) in columns {
        sums.0.push((generators.weighted_sum(shares) + offset).compress().to_bytes());
    }
    hash("sums", &[sums.as_flattened()])
}

/// What the equality test compares: both hashes, the transcript and the link's exporter.
pub struct Claim([u8; 32]);

impl Claim {
    pub fn new(
        encoding_hash: &[u8; 32],
        sums_hash: &[u8; 32],
        transcript: &blake3::Hasher,
        link_exporter: &[u8; 32],
    ) -> Self {
        let transcript = transcript.finalize();
        Self(hash("claim", &[encoding_hash, sums_hash, transcript.as_bytes(), link_exporter]))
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
pub fn hasher(kernel: Kernel, transcript: &blake3::Hasher) -> Cipher {
    Cipher::new(kernel, &hash("hash key", &[transcript.finalize().as_bytes()]))
}
