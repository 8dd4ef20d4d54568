use bb_manifest::{Entry, Lane, Token};
use zeroize::Zeroizing;

use crate::{Block, Counters, EntryKeys, Epoch, Exhausted, Nonce};

/// Tokens per pass through the kernels: few enough that the keys stay in the first-level cache.
const RUN: usize = 256;

/// Room for a run of whole tags. Taking offsets modulo this spares a bounds check.
const PACKED_LEN: usize = RUN * size_of::<Block>();

/// Tags the tokens of one lane in one direction.
pub struct Tagger {
    lane: u8,
    tag_len: usize,
    epoch: Epoch,
    counters: Counters,
    escrow_key: Option<Zeroizing<Block>>,
}

impl Tagger {
    /// Starts the lane that the manifest numbers `number`.
    pub fn new(number: u8, lane: &Lane, nonce: Nonce) -> Self {
        Self {
            lane: number,
            tag_len: lane.tag_len.into(),
            epoch: Epoch::first(nonce, lane.epoch_tokens),
            counters: Counters::default(),
            escrow_key: None,
        }
    }

    /// Has each token carry `key`, masked under its [cause twin](Entry::cause).
    pub fn carrying(self, key: Block) -> Self {
        Self { escrow_key: Some(key.into()), ..self }
    }

    /// Appends to `out` the tags of `tokens`, and then any masked keys.
    pub fn tag(
        &mut self,
        master: &EntryKeys,
        mut tokens: &[Token],
        out: &mut Vec<u8>,
    ) -> Result<(), Exhausted> {
        out.reserve(tokens.len() * self.tag_len);
        let (mut counts, mut keys, mut tags) = ([0; RUN], [[0; 16]; RUN], [[0; 16]; RUN]);
        let mut packed = [0; PACKED_LEN + size_of::<Block>()];
        let mut shares = Vec::new();
        while !tokens.is_empty() {
            let (len, fresh) = self.epoch.take(tokens.len().min(RUN))?;
            if fresh {
                self.counters.reset();
            }
            let run;
            (run, tokens) = tokens.split_at(len);
            let (keys, tags) = (&mut keys[..len], &mut tags[..len]);

            self.counters.count(run, &mut counts);
            for (key, &token) in keys.iter_mut().zip(run) {
                *key = Entry::token(self.lane, token).block();
            }
            for (salt, &count) in tags.iter_mut().zip(&counts) {
                *salt = self.epoch.salt(count);
            }
            master.derive(keys);
            master.kernel().encrypt_each(keys, tags);
            // Each whole block overwrites the unwanted end of the one before.
            for (tag, at) in tags.iter().zip((0..).step_by(self.tag_len)) {
                packed[at % PACKED_LEN..][..16].copy_from_slice(tag);
            }
            out.extend_from_slice(&packed[..len * self.tag_len]);

            if let Some(escrow_key) = &self.escrow_key {
                for ((key, salt), (&token, &count)) in
                    keys.iter_mut().zip(&mut *tags).zip(run.iter().zip(&counts))
                {
                    (*key, *salt) =
                        (Entry::token(self.lane, token).cause().block(), self.epoch.salt(count));
                }
                master.derive(keys);
                crate::mask(master.kernel(), keys, tags, **escrow_key);
                shares.extend_from_slice(tags.as_flattened());
            }
        }
        out.extend(shares);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use bb_manifest::Shape;

    use super::*;
    use crate::kernel::tests::naive_aes;
    use crate::{Cipher, Kernel};

    const KEY: Block = [7; 16];
    const NONCE: Nonce = *b"0123456789";

    fn master(kernel: Kernel) -> EntryKeys {
        EntryKeys::Garbled(Cipher::new(kernel, &KEY).into())
    }

    fn lane(tag_len: u8, epoch_tokens: u32) -> Lane {
        Lane {
            fields: vec![],
            ports: vec![],
            shape: Shape::Window,
            fold: false,
            tag_len,
            epoch_tokens,
            carries_key: false,
        }
    }

    #[test]
    fn tags_equal_the_papers_formula_on_every_kernel_at_every_split() {
        let tokens: Vec<Token> = (0..1500u64).map(|n| (n * n % 601).to_le_bytes()).collect();
        for (tag_len, epoch_tokens) in [(3, 16), (9, 700), (16, 4096)] {
            let mut expected = Vec::new();
            for (epoch, tokens) in tokens.chunks(epoch_tokens as usize).enumerate() {
                let mut counts = HashMap::new();
                for token in tokens {
                    let count = counts.entry(token).or_insert(0);
                    let mut salt = (((epoch as u128) << 20) | (*count << 1)).to_le_bytes();
                    salt[6..].copy_from_slice(&NONCE);
                    let key = naive_aes(KEY, Entry::token(3, *token).block());
                    expected.extend_from_slice(&naive_aes(key, salt)[..tag_len as usize]);
                    *count += 1;
                }
            }
            for kernel in Kernel::available() {
                for split in [1, 7, 255, 257, 1500] {
                    let mut tagger = Tagger::new(3, &lane(tag_len, epoch_tokens), NONCE);
                    let mut tags = Vec::new();
                    for run in tokens.chunks(split) {
                        tagger.tag(&master(kernel), run, &mut tags).unwrap();
                    }
                    assert!(tags == expected, "{kernel}, {tag_len}-byte tags, runs of {split}");
                }
            }
        }
    }

    #[test]
    fn a_carried_key_is_masked_under_the_cause_twin_and_an_odd_salt() {
        let (token, escrow_key, mut out) = ([1; 8], [9; 16], Vec::new());
        let mut tagger = Tagger::new(3, &lane(16, 64), NONCE).carrying(escrow_key);
        tagger.tag(&master(Kernel::best()), &[token; 2], &mut out).unwrap();
        for (count, share) in [0u128, 1].into_iter().zip(out[32..].chunks(16)) {
            let mut salt = (count << 1 | 1).to_le_bytes();
            salt[6..].copy_from_slice(&NONCE);
            let key = naive_aes(KEY, Entry::token(3, token).cause().block());
            assert_eq!(share, crate::xor(naive_aes(key, salt), escrow_key));
        }
        assert_eq!(out.len(), 64);
    }

    #[test]
    fn one_token_never_has_the_same_tag_twice() {
        let master = master(Kernel::best());
        let mut tags = Vec::new();
        for (number, nonce) in [(0, NONCE), (1, NONCE), (0, [0; 10])] {
            Tagger::new(number, &lane(16, 64), nonce)
                .tag(&master, &[[0; 8]; 300], &mut tags)
                .unwrap();
        }
        assert_eq!(tags.chunks(16).collect::<HashSet<_>>().len(), 900);
    }
}
