//! Finds one keyword in a text, with or without regard to case.

use bb_rule::Keyword;

/// Positions that are compared at once. The compiler turns the loop over them into vector code.
const BLOCK: usize = 32;

/// A keyword, and its two rarest bytes, which are compared first.
#[derive(Clone, Copy)]
pub struct Needle<'a> {
    keyword: &'a Keyword,
    pair: Pair,
}

/// The offsets of a keyword's two rarest bytes.
#[derive(Clone, Copy)]
pub struct Pair([u16; 2]);

impl Pair {
    pub fn of(keyword: &Keyword) -> Self {
        let text = &keyword.text;
        let offsets = 0..text.len().min(u16::MAX.into());
        let first = offsets.clone().max_by_key(|&at| surprise(text[at])).unwrap_or(0);
        let second =
            offsets.max_by_key(|&at| (text[at] != text[first], at != first, surprise(text[at])));
        Self([first as u16, second.unwrap_or(0) as u16])
    }

    /// The two bytes themselves.
    pub fn bytes(self, keyword: &Keyword) -> [u8; 2] {
        self.0.map(|offset| keyword.text.get(usize::from(offset)).copied().unwrap_or(0))
    }
}

impl<'a> Needle<'a> {
    pub fn new(keyword: &'a Keyword) -> Self {
        Self::with_pair(keyword, Pair::of(keyword))
    }

    pub fn with_pair(keyword: &'a Keyword, pair: Pair) -> Self {
        Self { keyword, pair }
    }

    /// Where the keyword first starts in `text`.
    pub fn find(&self, text: &[u8]) -> Option<usize> {
        let Keyword { text: wanted, fold } = self.keyword;
        let starts = (text.len() + 1).checked_sub(wanted.len())?;
        match wanted[..] {
            [] => return Some(0),
            [byte] if *fold => return memchr::memchr2(byte, byte.to_ascii_uppercase(), text),
            [byte] => return memchr::memchr(byte, text),
            _ => {}
        }
        let case = if *fold { 0x20 } else { 0 };
        let offsets = self.pair.0.map(usize::from);
        let [first, second] = offsets.map(|offset| wanted[offset] | case);
        let [firsts, seconds] = offsets.map(|offset| &text[offset..][..starts]);
        let has_pair = |a: u8, b: u8| (a | case == first) & (b | case == second);
        let is_there = |at: usize| is_at(self.keyword, text, at);

        let blocks = firsts.as_chunks::<BLOCK>().0.iter().zip(seconds.as_chunks::<BLOCK>().0);
        for (nth, (a, b)) in blocks.enumerate() {
            if !a.iter().zip(b).fold(false, |any, (&a, &b)| any | has_pair(a, b)) {
                continue;
            }
            let flags: [u8; BLOCK] = std::array::from_fn(|at| has_pair(a[at], b[at]).into());
            for (part, flags) in flags.as_chunks::<8>().0.iter().enumerate() {
                let mut flags = u64::from_le_bytes(*flags);
                while flags != 0 {
                    let at = nth * BLOCK + part * 8 + flags.trailing_zeros() as usize / 8;
                    if is_there(at) {
                        return Some(at);
                    }
                    flags &= flags - 1;
                }
            }
        }
        (starts - starts % BLOCK..starts)
            .find(|&at| has_pair(firsts[at], seconds[at]) && is_there(at))
    }
}

/// The bytes that a text has.
pub struct ByteSet([bool; 256]);

impl ByteSet {
    pub fn of(text: &[u8]) -> Self {
        let mut set = [false; 256];
        for &byte in text {
            set[usize::from(byte)] = true;
        }
        Self(set)
    }

    /// Whether the text may have `byte`, in either case.
    pub fn may_have(&self, byte: u8) -> bool {
        let other_case = if byte.is_ascii_alphabetic() { byte ^ 0x20 } else { byte };
        self.0[usize::from(byte)] | self.0[usize::from(other_case)]
    }
}

/// Whether `keyword` starts at this offset of `text`.
pub fn is_at(keyword: &Keyword, text: &[u8], at: usize) -> bool {
    text.get(at..at + keyword.text.len()).is_some_and(|there| match keyword.fold {
        true => there.eq_ignore_ascii_case(&keyword.text),
        false => there == keyword.text,
    })
}

/// Roughly how many bits of surprise a byte has in pages, scripts and binaries, whatever its case.
pub fn surprise(byte: u8) -> u8 {
    const TABLE: [u8; 256] = {
        let mut table = [0; 256];
        let mut byte = 0;
        while byte < table.len() {
            table[byte] = match (byte as u8).to_ascii_lowercase() {
                0 | b' ' => 2,
                b'e' | b't' => 3,
                b'a' | b'i' | b'n' | b'o' | b'r' | b's' => 4,
                b'c' | b'd' | b'l' | b'p' | b'.' | b',' | b'"' | b'0' | b'\n' | 0xff => 5,
                b'f' | b'h' | b'm' | b'u' | b'(' | b')' | b'=' | b'/' | b'<' | b'>' | b'\t' => 6,
                b'b' | b'g' | b'v' | b'1' | b'2' | b';' | b':' | b'-' | b'_' | b'{' | b'}' => 7,
                b'w' | b'x' | b'y' | b'k' | b'3'..=b'9' | b'[' | b']' | b'\'' | b'\r' | 1..=4 => 8,
                _ => 10,
            };
            byte += 1;
        }
        table
    };
    TABLE[usize::from(byte)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keyword_is_found_at_every_offset_and_only_letters_fold() {
        for (wanted, fold, present, near_miss) in [
            ("q", true, "Q", "1"),
            ("q", false, "q", "Q"),
            ("a[z", true, "A[Z", "a{z"),
            ("aXa", false, "aXa", "axa"),
        ] {
            let keyword = Keyword { text: wanted.into(), fold };
            for before in 0..3 * BLOCK {
                for after in [0, 1, BLOCK] {
                    let start = [near_miss, &"a".repeat(before)].concat();
                    let find = |middle: &str| {
                        let text = format!("{start}{middle}{}", "a".repeat(after));
                        Needle::new(&keyword).find(text.as_bytes())
                    };
                    assert_eq!((find(present), find(near_miss)), (Some(start.len()), None));
                }
            }
        }
    }
}
