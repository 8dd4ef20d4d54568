use bb_dpienc::Nonce;
use bb_manifest::Direction;
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use crate::wire::{self, Answer, Ask, Cargo, Digest};

/// The running digest of a paired direction: all that the middlebox's verdicts rested on. The
/// receiver recomputes it from the plaintext.
///
/// Lanes and the length of their epochs enter through the manifest; fields, offsets and tags
/// through each batch's steps.
pub struct RunningDigest(Digest);

impl RunningDigest {
    pub fn new(manifest: &Digest, direction: Direction, nonce: Nonce, port: u16) -> Self {
        let mut start = Vec::new();
        wire::put(&(manifest, direction, nonce, port), &mut start);
        Self(blake3::derive_key("blindbox v1 running digest", &start))
    }

    /// Adds a batch, with its asks and the hashes of their answers.
    pub fn add(&mut self, batch: &Digest, asks: &[Ask], answers: &[Digest]) -> Digest {
        let mut input = batch.to_vec();
        wire::put(&(asks, answers), &mut input);
        self.0 = blake3::keyed_hash(&self.0, &input).into();
        self.0
    }
}

/// The hash of a batch, which can be taken before its verdict.
pub fn batch(tags: &[u8], cargo: &Cargo) -> Digest {
    // The tags go first: BLAKE3 is fastest from the start of its input.
    let mut hasher = blake3::Hasher::new_derive_key("blindbox v1 batch");
    hasher
        .update(tags)
        .update(&(cargo.tls.len() as u64).to_le_bytes())
        .update(&[cargo.end.into(), cargo.continues.into()]);
    hasher.finalize().into()
}

/// The hash of an answer.
pub fn answer(answer: &Answer) -> Digest {
    match answer {
        Answer::Refused => Digest::default(),
        Answer::Sealed(sealed) => blake3::derive_key("blindbox v1 answer", sealed),
    }
}

/// The MACs of one paired direction's batches, in order, under a key that the middlebox never gets.
pub struct CargoMacs {
    key: Zeroizing<[u8; 32]>,
    count: u64,
}

impl CargoMacs {
    pub fn new(key: [u8; 32]) -> Self {
        Self { key: key.into(), count: 0 }
    }

    pub fn next(&mut self, cargo: &Cargo) -> Digest {
        self.count += 1;
        let mut hasher = blake3::Hasher::new_keyed(&self.key);
        hasher
            .update(&cargo.tls)
            .update(&self.count.to_le_bytes())
            .update(&[cargo.end.into(), cargo.continues.into()]);
        hasher.finalize().into()
    }
}

/// The hash that a paired server sends in place of a preparation message.
pub fn preparation(message: &[u8]) -> Digest {
    blake3::derive_key("blindbox v1 preparation message", message)
}

pub fn equal(ours: &[u8], theirs: &[u8]) -> bool {
    ours.ct_eq(theirs).into()
}
