//! Tags tokens run by run. While the vector units encrypt one run, the scalar units count the next
//! and fetch its cells, which would otherwise take as long again.

use bb_manifest::{Entry, Token};

use crate::counters::Tally;
use crate::keys::{Pending, RUN};
use crate::{Block, Counters, EntryKeys, salt, wipe};

/// What the tags of one lane's tokens in one epoch have in common.
#[derive(Clone, Copy)]
pub struct Pipeline<'a> {
    pub master: &'a EntryKeys,
    /// A token's entry, but for its text.
    pub blank: Entry,
    /// The salt for the count 0.
    pub first_salt: Block,
    pub tag_len: usize,
}

#[repr(align(64))]
struct Run {
    /// Entries, and then their keys.
    keys: [Block; RUN],
    /// Salts, and then whole tags.
    tags: [Block; RUN],
    packed: [u8; (RUN + 1) * size_of::<Block>()],
}

impl Pipeline<'_> {
    /// Counts `tokens`, and appends their tags to `out`.
    pub fn count_and_tag(self, counters: &mut Counters, tokens: &[Token], out: &mut Vec<u8>) {
        let kernel = self.master.kernel();
        out.reserve(tokens.len() * self.tag_len);
        let mut runs = [(); 2].map(|()| Run::default());
        let ([now, next], mut pending, mut tally) =
            (&mut runs, Pending::default(), Tally::default());
        let (mut now, mut next, mut len) = (now, next, 0);
        kernel.vectorised(
            #[inline(always)]
            || {
                for coming in tokens.chunks(RUN) {
                    let mut counting = counters.start(coming, &mut tally, |nth, token| {
                        next.keys[nth] = self.blank.with(token).block()
                    });
                    self.master.begin(&next.keys[..coming.len()], &mut pending);
                    let (keys, tags, fetch) =
                        (&now.keys[..len], &mut now.tags[..len], self.master.fetcher(&pending));
                    if len == coming.len() {
                        counting = kernel.encrypt_each_while(
                            keys,
                            tags,
                            counting,
                            #[inline(always)]
                            move |counting, nth| {
                                fetch(nth % RUN);
                                counting.step(nth);
                            },
                        );
                    } else {
                        (0..coming.len()).for_each(fetch);
                        kernel.encrypt_each(keys, tags);
                        (0..coming.len()).for_each(|nth| counting.step(nth));
                    }
                    next.fill_salts(self.first_salt, counting.finish());
                    now.pack(len, self.tag_len, out);
                    self.master.finish(&mut next.keys[..coming.len()], &mut pending);
                    std::mem::swap(&mut now, &mut next);
                    len = coming.len();
                }
            },
        );
        kernel.encrypt_each(&now.keys[..len], &mut now.tags[..len]);
        now.pack(len, self.tag_len, out);
    }

    /// Appends to `out` the tags of tokens that are counted already.
    pub fn tag(self, tokens: &[Token], counts: &[u32], out: &mut Vec<u8>) {
        let mut run = Run::default();
        out.reserve(tokens.len() * self.tag_len);
        for (tokens, counts) in tokens.chunks(RUN).zip(counts.chunks(RUN)) {
            run.keys
                .iter_mut()
                .zip(tokens)
                .for_each(|(key, &token)| *key = self.blank.with(token).block());
            run.fill_salts(self.first_salt, counts);
            let (keys, tags) = (&mut run.keys[..tokens.len()], &mut run.tags[..tokens.len()]);
            self.master.derive(keys);
            self.master.kernel().encrypt_each(keys, tags);
            run.pack(tokens.len(), self.tag_len, out);
        }
    }
}

impl Run {
    #[inline(always)]
    fn fill_salts(&mut self, first_salt: Block, counts: &[u32]) {
        for (salt, &count) in self.tags.iter_mut().zip(counts) {
            *salt = salt::with_count(first_salt, count);
        }
    }

    /// Appends the first `len` tags to `out`.
    #[inline(always)]
    fn pack(&mut self, len: usize, tag_len: usize, out: &mut Vec<u8>) {
        let (tags, packed) = (&self.tags[..len], &mut self.packed);
        const ROOM: usize = RUN * size_of::<Block>();
        // Each whole block overwrites the unwanted end of the one before.
        for (nth, tag) in tags.iter().enumerate() {
            // The remainder changes nothing, and spares a bounds check.
            packed[nth * tag_len % ROOM..][..size_of::<Block>()].copy_from_slice(tag);
        }
        out.extend_from_slice(&packed[..len * tag_len]);
    }
}

impl Default for Run {
    fn default() -> Self {
        Self { keys: [[0; 16]; RUN], tags: [[0; 16]; RUN], packed: [0; (RUN + 1) * 16] }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        wipe(&mut self.keys);
    }
}
