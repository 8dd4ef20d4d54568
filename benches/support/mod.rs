//! What both benchmarks measure.

use bb_dpienc::{Cipher, EntryKeys, Kernel, Tagger};
use bb_harness::{Lab, sample_keywords};
use bb_manifest::{Lane, Shape, Token};

pub const KEY: [u8; 16] = [7; 16];
pub const NONCE: [u8; 10] = [9; 10];

/// One batch's worth.
pub const BATCH: usize = 16 * 1024;

/// A deployment with one lane, on the raw stream, and one entry for each keyword.
pub fn lab(keywords: usize) -> Lab {
    let rule =
        |(sid, word)| format!("drop tcp any any -> any any (content:\"{word}\"; sid:{sid};)\n");
    Lab::classic(&(1..).zip(sample_keywords(keywords)).map(rule).collect::<String>())
}

/// The lane that the compiler makes for so many keywords.
pub fn lane(keywords: usize) -> Lane {
    let (tag_len, epoch_tokens) = bb_ruleset::lane_sizes(keywords + 1, 1, None);
    Lane {
        fields: Vec::new(),
        ports: Vec::new(),
        shape: Shape::Window,
        fold: false,
        tag_len,
        epoch_tokens,
        carries_key: false,
    }
}

pub fn tokens(text: &[u8]) -> Vec<Token> {
    text.array_windows().copied().collect()
}

/// Tags `tokens` batch by batch, as a connection does, and shows `each` every batch's tags.
pub fn tag(kernel: Kernel, lane: &Lane, tokens: &[Token], mut each: impl FnMut(&[u8])) {
    let (master, mut tagger, mut tags) = (
        EntryKeys::Garbled(Cipher::new(kernel, &KEY).into()),
        Tagger::new(0, lane, NONCE),
        Vec::new(),
    );
    for batch in tokens.chunks(BATCH) {
        tags.clear();
        tagger.tag(&master, batch, &mut tags).unwrap();
        each(&tags);
    }
}
