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
}

impl Pipeline<'_> {
    /// Counts `tokens`, and appends their tags to `out`.
    pub fn count_and_tag(self, counters: &mut Counters, tokens: &[Token], out: &mut Vec<u8>) {
        // With one run, nothing overlaps.
        if tokens.len() <= RUN {
            let counts = &mut [0; RUN][..tokens.len()];
            counters.count(tokens, counts);
            return self.tag(tokens, counts, out);
        }
        let kernel = self.master.kernel();
        let mut out = Packer::new(out, tokens.len(), self.tag_len);
        let mut runs = [(); 2].map(|()| Run::default());
        let ([now, next], mut pending, mut tally) =
            (&mut runs, Pending::default(), Tally::default());
        let (mut now, mut next, mut len) = (now, next, 0);
        kernel.vectorised(
            #[inline(always)]
            || {
                for coming in tokens.chunks(RUN) {
                    next.fill_entries(self.blank, coming);
                    let finder = counters.finder(coming, &mut tally);
                    self.master.begin(&next.keys[..coming.len()], &mut pending, finder);
                    let mut counting = counters.start(coming, &mut tally);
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
                    let (counts, salts, first_salt) =
                        (counting.finish(), &mut next.tags, self.first_salt);
                    out.add(&now.tags[..len]);
                    self.master.finish(
                        &mut next.keys[..coming.len()],
                        &mut pending,
                        #[inline(always)]
                        move |nth| salts[nth % RUN] = salt::with_count(first_salt, counts[nth]),
                    );
                    std::mem::swap(&mut now, &mut next);
                    len = coming.len();
                }
            },
        );
        kernel.encrypt_each(&now.keys[..len], &mut now.tags[..len]);
        out.add(&now.tags[..len]);
    }

    /// Appends to `out` the tags of tokens that are counted already.
    pub fn tag(self, tokens: &[Token], counts: &[u32], out: &mut Vec<u8>) {
        let mut run = Run::default();
        let mut out = Packer::new(out, tokens.len(), self.tag_len);
        for (tokens, counts) in tokens.chunks(RUN).zip(counts.chunks(RUN)) {
            run.fill_entries(self.blank, tokens);
            run.fill_salts(self.first_salt, counts);
            let (keys, tags) = (&mut run.keys[..tokens.len()], &mut run.tags[..tokens.len()]);
            self.master.derive(keys);
            self.master.kernel().encrypt_each(keys, tags);
            out.add(tags);
        }
    }
}

impl Run {
    #[inline(always)]
    fn fill_entries(&mut self, blank: Entry, tokens: &[Token]) {
        let rest: Token = *blank.block().last_chunk().expect("it is longer");
        for (entry, &token) in self.keys.iter_mut().zip(tokens) {
            entry.copy_from_slice([token, rest].as_flattened());
        }
    }

    #[inline(always)]
    fn fill_salts(&mut self, first_salt: Block, counts: &[u32]) {
        for (salt, &count) in self.tags.iter_mut().zip(counts) {
            *salt = salt::with_count(first_salt, count);
        }
    }
}

impl Default for Run {
    fn default() -> Self {
        Self { keys: [[0; 16]; RUN], tags: [[0; 16]; RUN] }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        wipe(&mut self.keys);
        // Under Protocol III some of them are the pads of the escrow key.
        wipe(&mut self.tags);
    }
}

/// Appends tags, cut to their length. Each whole block overwrites the unwanted end of the one before.
struct Packer<'a> {
    out: &'a mut Vec<u8>,
    end: usize,
    tag_len: usize,
}

impl<'a> Packer<'a> {
    fn new(out: &'a mut Vec<u8>, tags: usize, tag_len: usize) -> Self {
        let end = out.len();
        out.resize(end + tags * tag_len + size_of::<Block>(), 0);
        Self { out, end, tag_len }
    }

    #[inline(always)]
    fn add(&mut self, tags: &[Block]) {
        let (room, tag_len) = (&mut self.out[self.end..], self.tag_len);
        let last = room.len().checked_sub(size_of::<Block>()).expect("a block is spare");
        let mut at = 0;
        for tag in tags {
            assert!(at <= last);
            room[at..][..size_of::<Block>()].copy_from_slice(tag);
            at += tag_len;
        }
        self.end += at;
    }
}

impl Drop for Packer<'_> {
    fn drop(&mut self) {
        self.out.truncate(self.end);
    }
}
