//! The normal form of text, which keywords and uploads share.

use bb_manifest::Unopened;
use icu_casemap::CaseMapper;
use icu_normalizer::ComposingNormalizer;
use icu_properties::CodePointSetData;
use icu_properties::props::DefaultIgnorableCodePoint;

use crate::Spool;
use crate::limits::{MAX_TEXT_LEN, PADDING};

/// Marks the end of a value, and becomes a line feed. Any other white space becomes a space.
const END: u8 = 0x1e;

/// Bytes that are normalised at a time.
const PORTION: usize = 32 << 10;

/// What each byte becomes, or 0 if it is dropped.
static NORMAL: [u8; 256] = {
    let mut table = [0; 256];
    let mut byte = 0;
    while byte < 256 {
        table[byte] = match byte as u8 {
            END => b'\n',
            b'\t'..=b'\r' => b' ',
            ..0x20 | 0x7f => 0,
            other => other.to_ascii_lowercase(),
        };
        byte += 1;
    }
    table
};

/// Folds case, applies NFKC, drops invisible characters, and makes each run of white space one space.
pub fn normalise(text: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    push_normal(text, &mut 0, &mut out);
    out
}

/// `text` without the characters that show nothing, such as a zero-width space or a soft hyphen.
pub fn without_invisible(text: &str) -> String {
    let invisible = CodePointSetData::new::<DefaultIgnorableCodePoint>();
    text.chars().filter(|&letter| !invisible.contains(letter)).collect()
}

/// Collects the normal form of some values, each on a line of its own.
pub struct Text {
    raw: Vec<u8>,
    normal: Vec<u8>,
    last: u8,
    spool: Spool,
    has_overflowed: bool,
}

impl Default for Text {
    fn default() -> Self {
        let (raw, normal, spool) = Default::default();
        Self { raw, normal, last: b'\n', spool, has_overflowed: false }
    }
}

impl Text {
    /// Adds to the current value. Bytes that are not UTF-8 count as Windows-1252.
    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        self.raw.extend_from_slice(bytes);
        if self.raw.len() >= PORTION {
            // An ASCII letter may yet combine with what follows it, but never with what precedes it.
            let back = |test: fn(&u8) -> bool| self.raw.iter().rev().take(256).position(test);
            let kept = back(u8::is_ascii).or_else(|| back(|&byte| byte >= 0xc0));
            self.flush(self.raw.len() - kept.map_or(0, |back| back + 1));
        }
    }

    /// Ends the current value, so that no keyword matches across it.
    pub fn end_value(&mut self) {
        self.push(&[END]);
    }

    pub fn check(&self) -> Result<(), Unopened> {
        if self.has_overflowed { Err(Unopened::TooLarge) } else { Ok(()) }
    }

    /// The padded text, and whether that is all of it.
    pub fn finish(mut self) -> (Spool, Result<(), Unopened>) {
        self.flush(self.raw.len());
        let missing = self.spool.len().next_multiple_of(PADDING) - self.spool.len();
        self.has_overflowed |= self.spool.push(&vec![b'\n'; missing as usize]).is_err();
        let outcome = self.check();
        (self.spool, outcome)
    }

    fn flush(&mut self, len: usize) {
        self.normal.clear();
        push_normal(&self.raw[..len], &mut self.last, &mut self.normal);
        self.raw.drain(..len);
        self.has_overflowed |=
            self.spool.len() > MAX_TEXT_LEN || self.spool.push(&self.normal).is_err();
    }
}

/// Appends the normal form of `text`, which follows the byte `last`.
fn push_normal(mut text: &[u8], last: &mut u8, out: &mut Vec<u8>) {
    loop {
        let ascii_len = encoding_rs::Encoding::ascii_valid_up_to(text);
        if ascii_len == text.len() {
            return push_bytes(text, last, out);
        }
        let start = ascii_len.saturating_sub(1);
        let other_len = text[ascii_len..].iter().take_while(|byte| !byte.is_ascii()).count();
        push_bytes(&text[..start], last, out);
        push_bytes(fold(&text[start..ascii_len + other_len]).as_bytes(), last, out);
        text = &text[ascii_len + other_len..];
    }
}

/// Normalises the ASCII in `text`, and copies the rest.
fn push_bytes(text: &[u8], last: &mut u8, out: &mut Vec<u8>) {
    let (mut len, mut before) = (out.len(), *last);
    out.resize(len + text.len(), 0);
    for &byte in text {
        let normal = NORMAL[usize::from(byte)];
        // Of the bytes that are kept, only a line feed is below a space.
        let is_dropped = (normal == 0) | ((normal <= b' ') & (before <= normal) & (before != 0));
        out[len] = normal;
        len += usize::from(!is_dropped);
        before = std::hint::select_unpredictable(is_dropped, before, normal);
    }
    out.truncate(len);
    *last = before;
}

fn fold(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text += chunk.valid();
        text += &encoding_rs::WINDOWS_1252.decode_without_bom_handling(chunk.invalid()).0;
    }
    let nfkc = ComposingNormalizer::new_nfkc();
    let visible = without_invisible(&text);
    let compatible = nfkc.normalize(&visible);
    let folded = CaseMapper::new().fold_string(&compatible);
    let spaced =
        |letter: char| if !letter.is_ascii() && letter.is_whitespace() { ' ' } else { letter };
    nfkc.normalize(&folded).chars().map(spaced).collect()
}
