//! 128 random OTs from Diffie-Hellman on ristretto255: the endemic OT of Masny and Rindal (2019),
//! with one sender key for the batch and the OT's number in every hash, as McQuoid, Rosulek and
//! Roy (2021) require.
//!
//! The receiver sends two points. Each, plus a hash of the other, is a public key, and it can know
//! the secret key of only one.

use bb_dpienc::Block;
use curve25519_dalek::ristretto::CompressedRistretto;
use curve25519_dalek::traits::IsIdentity;
use curve25519_dalek::{RistrettoPoint, Scalar};
use subtle::{Choice, ConditionallySelectable};
use zeroize::Zeroizing;

use crate::seed::hash;
use crate::{Error, Seed, bit, items};

const COUNT: usize = 128;

/// Bytes in the sender's reply.
pub const REPLY_LEN: usize = 32;

/// The endpoint's side.
pub struct Receiver {
    secrets: Zeroizing<Vec<Scalar>>,
    request_digest: [u8; 32],
}

impl Receiver {
    /// Chooses by the bits of `choices`, and returns the request.
    pub fn new(seed: &Seed, choices: &Block) -> (Self, Vec<u8>) {
        let mut secrets = Zeroizing::new(Vec::with_capacity(COUNT));
        let mut request = Vec::with_capacity(COUNT * 64);
        for index in 0..COUNT {
            let secret =
                Scalar::from_bytes_mod_order_wide(&seed.derive("base secret", &[index as u8]));
            let decoy =
                RistrettoPoint::from_uniform_bytes(&seed.derive("base decoy", &[index as u8]));
            let choice = bit(choices, index);
            let mut second = decoy.compress().to_bytes();
            let real = RistrettoPoint::mul_base(&secret) - offset(index, choice, &second);
            let mut first = real.compress().to_bytes();
            for (a, b) in first.iter_mut().zip(&mut second) {
                u8::conditional_swap(a, b, Choice::from(choice));
            }
            request.extend([first, second].as_flattened());
            secrets.push(secret);
        }
        (Self { secrets, request_digest: hash("base request", &[&request]) }, request)
    }

    /// The chosen key of each OT.
    pub fn keys(
        self,
        reply: &[u8; REPLY_LEN],
        choices: &Block,
    ) -> Result<Zeroizing<Vec<Block>>, Error> {
        let sender =
            point(reply).and_then(|p| (!p.is_identity()).then_some(p).ok_or(Error::Malformed))?;
        let keys = self.secrets.iter().enumerate().map(|(index, secret)| {
            key(&self.request_digest, reply, index, bit(choices, index), sender * secret)
        });
        Ok(Zeroizing::new(keys.collect()))
    }
}

/// Both keys of each OT.
pub type KeyPairs = Zeroizing<Vec<[Block; 2]>>;

/// The middlebox's side: its reply and its keys.
pub fn send(request: &[u8]) -> Result<([u8; REPLY_LEN], KeyPairs), Error> {
    let secret = Zeroizing::new(Scalar::from_bytes_mod_order_wide(&bb_manifest::random()));
    let reply = RistrettoPoint::mul_base(&secret).compress().to_bytes();
    let request_digest = hash("base request", &[request]);
    let mut keys = Zeroizing::new(Vec::with_capacity(COUNT));
    for (index, pair) in items::<32>(request, 2 * COUNT)?.chunks_exact(2).enumerate() {
        let key_for = |choice: u8| {
            let (own, other) = (&pair[usize::from(choice)], &pair[usize::from(1 - choice)]);
            let public = point(own)? + offset(index, choice, other);
            Ok(key(&request_digest, &reply, index, choice, public * *secret))
        };
        keys.push([key_for(0)?, key_for(1)?]);
    }
    Ok((reply, keys))
}

fn point(bytes: &[u8; 32]) -> Result<RistrettoPoint, Error> {
    CompressedRistretto(*bytes).decompress().ok_or(Error::Malformed)
}

fn offset(index: usize, choice: u8, other: &[u8; 32]) -> RistrettoPoint {
    RistrettoPoint::from_uniform_bytes(&hash("base offset", &[&[index as u8, choice], other]))
}

fn key(
    request: &[u8; 32],
    reply: &[u8; 32],
    index: usize,
    choice: u8,
    shared: RistrettoPoint,
) -> Block {
    hash("base key", &[request, reply, &[index as u8, choice], shared.compress().as_bytes()])
}
