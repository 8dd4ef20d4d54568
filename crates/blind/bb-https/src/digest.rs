use bb_dpienc::Nonce;
use bb_manifest::{Direction, Reading};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use crate::wire::{self, Answer, Ask, BatchPayload, Digest};

/// The running digest of a paired direction: all the input to the middlebox's verdicts. The
/// receiver recomputes it from the plaintext.
///
/// Lanes and the length of their epochs enter through the manifest; fields, offsets and tags
/// through each batch's steps.
pub struct RunningDigest(Digest);

impl RunningDigest {
    pub fn new(
        manifest: &Digest,
        direction: Direction,
        nonce: Nonce,
        port: u16,
        reading: Reading,
    ) -> Self {
        let mut start = Vec::new();
        wire::put(&(manifest, direction, nonce, port, reading), &mut start);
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
pub fn batch(tags: &[u8], payload: &BatchPayload) -> Digest {
    // The tags go first: BLAKE3 is fastest from the start of its input.
    let mut hasher = blake3::Hasher::new_derive_key("blindbox v1 batch");
    hasher
        .update(tags)
        .update(&(payload.tls.len() as u64).to_le_bytes())
        .update(&[payload.end.into(), payload.continues.into()]);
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
pub struct PayloadMacs {
    key: Zeroizing<[u8; 32]>,
    count: u64,
}

impl PayloadMacs {
    pub fn new(key: [u8; 32]) -> Self {
        Self { key: key.into(), count: 0 }
    }

    pub fn next(&mut self, payload: &BatchPayload) -> Digest {
        self.count += 1;
        let mut hasher = blake3::Hasher::new_keyed(&self.key);
        hasher
            .update(&payload.tls)
            .update(&self.count.to_le_bytes())
            .update(&[payload.end.into(), payload.continues.into()]);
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

#[cfg(test)]
mod tests {
    use bb_asks::{Location, Want};
    use bb_manifest::Buffer::Uri;
    use bb_manifest::Direction::{ToClient, ToServer};

    use super::*;

    #[test]
    fn the_digest_and_the_mac_are_those_of_the_wire_reference() {
        let payload = BatchPayload { tls: vec![1, 2], end: true, ..BatchPayload::default() };
        let (at_start, at_end) = (false, false);
        let locations =
            vec![Location { buffer: Uri, offset: 1, len: 9, fold: true, at_start, at_end }];
        let ask = Ask {
            direction: ToServer,
            batch: 0,
            message: Some(0),
            locations,
            want: Want::Confirm(bb_asks::AnchorKind::Content),
        };
        let answers = [answer(&Answer::Sealed(b"sealed".into()))];
        let mut running =
            RunningDigest::new(&[5; 32], ToClient, *b"0123456789", 443, Reading::Lenient);
        let running = running.add(&batch(b"tags", &payload), &[ask], &answers);
        for value in [running, PayloadMacs::new([5; 32]).next(&payload)] {
            let hex = blake3::Hash::from(value).to_hex();
            assert!(include_str!("../../../../docs/wire.md").contains(&*hex), "{hex}");
        }
    }
}
