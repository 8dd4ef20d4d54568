use bb_manifest::{Entry, Lane, Token};
use zeroize::Zeroizing;

use crate::pipeline::Pipeline;
use crate::{Block, Counters, EntryKeys, Epoch, Exhausted, Nonce, helpers, salt, xor};

/// Tokens that are tagged in one go. The counters make room for all to be new.
const MAX_CHUNK: usize = 16 * 1024;

/// Tags the tokens of one lane in one direction.
pub struct Tagger {
    lane: u8,
    tag_len: usize,
    epoch: Epoch,
    counters: Counters,
    escrow_key: Option<Zeroizing<Block>>,
    shares_work: bool,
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
            shares_work: false,
        }
    }

    /// Makes each token carry `key`, masked under its [cause twin](Entry::cause).
    pub fn carrying(self, key: Block) -> Self {
        Self { escrow_key: Some(key.into()), ..self }
    }

    /// Sets whether other cores may help. That speeds up one large stream, at more total cost.
    pub fn share_work(&mut self, shares_work: bool) {
        self.shares_work = shares_work;
    }

    /// Frees the room that is kept for more tokens.
    pub fn rest(&mut self) {
        self.counters.rest();
    }

    /// The bytes that this epoch's counts take.
    pub fn memory(&self) -> usize {
        self.counters.memory()
    }

    /// Appends to `out` the tags of `tokens`, and then any masked keys.
    pub fn tag(
        &mut self,
        master: &EntryKeys,
        mut tokens: &[Token],
        out: &mut Vec<u8>,
    ) -> Result<(), Exhausted> {
        let mut shares = Vec::new();
        while !tokens.is_empty() {
            let (len, fresh) = self.epoch.advance(tokens.len().min(MAX_CHUNK))?;
            if fresh {
                self.counters.reset();
            }
            let chunk;
            (chunk, tokens) = tokens.split_at(len);
            let blank = Entry::token(self.lane, Token::default());
            let tags =
                Pipeline { master, blank, first_salt: self.epoch.salt(0), tag_len: self.tag_len };
            self.counters.reserve(len);
            let Some(escrow_key) = &self.escrow_key else {
                match self.shares_work {
                    true => helpers::count_and_tag(tags, &mut self.counters, chunk, out),
                    false => tags.count_and_tag(&mut self.counters, chunk, out),
                }
                continue;
            };
            let mut counts = vec![0; len];
            self.counters.count(chunk, &mut counts);
            tags.tag(chunk, &counts, out);
            let (blank, first_salt) = (blank.cause(), salt::for_mask(tags.first_salt));
            let (masks, start) =
                (Pipeline { master, blank, first_salt, tag_len: Lane::SHARE_LEN }, shares.len());
            masks.tag(chunk, &counts, &mut shares);
            for share in shares[start..].as_chunks_mut().0 {
                *share = xor(*share, **escrow_key);
            }
        }
        out.extend(shares);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use bb_manifest::{Shape, TableShape};

    use super::*;
    use crate::kernel::tests::naive_aes;
    use crate::{Cipher, Kernel, KeyTable};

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
            places: 0,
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
    fn a_table_gives_the_same_tags_on_every_kernel_alone_and_with_helpers() {
        let tokens: Vec<Token> = (0..40_000u64).map(|n| (n * n % 9001).to_le_bytes()).collect();
        let shape = TableShape { seed: KEY, segment_bits: 6, segments: 5 };
        let cells = Vec::from_iter((0..320u128).map(|n| naive_aes(KEY, n.to_le_bytes())));
        let tag = |kernel, shares_work, split| {
            let table = KeyTable::new(kernel, shape, cells.clone().into(), &[0xc5; 16]).unwrap();
            let (master, mut tags) = (EntryKeys::Table(table.into()), Vec::new());
            let mut tagger = Tagger::new(3, &lane(3, 30_000), NONCE);
            tagger.share_work(shares_work);
            tokens.chunks(split).for_each(|run| tagger.tag(&master, run, &mut tags).unwrap());
            tags
        };
        let expected = tag(Kernel::available().last().unwrap(), false, 1);
        for kernel in Kernel::available() {
            for (shares_work, split) in [(false, 40_000), (true, 40_000), (true, 5001)] {
                assert!(tag(kernel, shares_work, split) == expected, "{kernel}, runs of {split}");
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
