//! Made-up input for benchmarks, the same on every run.

/// SplitMix64.
fn numbers(mut state: u64) -> impl FnMut() -> u64 {
    move || {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }
}

/// Text like a web page: markup around words whose frequencies follow Zipf's law, so that some
/// tokens repeat often and most don't.
pub fn sample_text(len: usize) -> Vec<u8> {
    const GAPS: [&str; 8] =
        [" ", " ", " ", " ", ", ", ".</p>\n<p class=\"body\">", " <a href=\"/docs/", "</a> "];
    let mut next = numbers(1);
    let mut text = Vec::with_capacity(len + 64);
    while text.len() < len {
        let rank = next() % (2 << (next() % 13));
        let mut letter = numbers(rank);
        text.extend((0..2 + letter() % 8).map(|_| b'a' + (letter() % 26) as u8));
        text.extend(GAPS[next() as usize % GAPS.len()].as_bytes());
    }
    text.truncate(len);
    text
}

/// Distinct 8-byte keywords that [`sample_text`] never holds.
pub fn sample_keywords(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| format!("K{number:07}"))
}
