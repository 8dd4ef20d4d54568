//! Finds the names of headers in what a rule looks for.

use std::ops::Range;

use bb_manifest::Buffer;

use super::text::{Symbol, Text};

/// Common headers as HTTP/1 programs usually spell them. A rule with another spelling means it.
const USUAL: &str = "Accept Accept-Charset Accept-Encoding Accept-Language Accept-Ranges \
    Access-Control-Allow-Origin Authorization Cache-Control Connection Content-Disposition \
    Content-Encoding Content-Language Content-Length Content-Location Content-Range \
    Content-Security-Policy Content-Type Cookie Date ETag Expect Expires Host If-Match \
    If-Modified-Since If-None-Match If-Range Keep-Alive Last-Modified Location Origin Pragma \
    Proxy-Authenticate Proxy-Authorization Proxy-Connection Range Referer Refresh Server \
    Set-Cookie SOAPAction Transfer-Encoding Upgrade User-Agent Vary Via WWW-Authenticate \
    X-Forwarded-For X-Powered-By X-Requested-With";

/// Shorter words are too often a part of some name by chance.
const MIN_PART_LEN: usize = 4;

/// A header's name, or the part of one that a text starts or ends with.
pub struct Name {
    /// The range of the name's symbols in the text.
    pub at: Range<usize>,
    pub spelling: String,
    /// Whether the name is a common header's, spelt in an unusual case.
    pub is_odd: bool,
    /// Whether the text also has some of the header's value.
    pub has_value: bool,
}

/// The names in a text.
#[derive(Default)]
pub struct Names {
    pub found: Vec<Name>,
    /// Whether the text has other upper case that may belong to a name.
    pub has_unrecognised: bool,
}

/// What lies next to a word, past any operators and further parts of a name.
#[derive(Clone, Copy, PartialEq)]
enum Neighbour {
    LineBreak,
    /// A colon that may end a name, as a space or unknown text follows it.
    Separator,
    /// Another colon, as in `https://`.
    Colon,
    /// The text ends, or anything may come.
    Unknown,
    Other,
}

/// Whether a buffer has the names of headers.
pub fn has_names(buffer: Buffer) -> bool {
    use Buffer::{Header, HeaderLines, HeaderNames, Raw, RawHeader, Start};
    matches!(buffer, Header | HeaderLines | HeaderNames | Raw | RawHeader | Start)
}

/// Whether a script's source has the name of a header, in a case that HTTP/2 does not send.
pub fn is_any_in(source: &str) -> bool {
    let mut words = source.split(|letter| !u8::try_from(letter).is_ok_and(is_name_byte));
    words.any(|word| word.starts_with("X-") || USUAL.split(' ').any(|usual| usual == word))
}

pub fn find(text: &Text) -> Names {
    let mut names = Names::default();
    if !has_names(text.buffer) {
        return names;
    }
    let symbols = &text.symbols[..];
    // A relative `pcre` goes on from a content, which is nearly always a name and its colon.
    let mut is_in_value = text.is_regex && text.is_relative;
    let mut at = 0;
    while let Some(&symbol) = symbols.get(at) {
        let word = String::from_iter(symbols[at..].iter().map_while(|symbol| match *symbol {
            Symbol::Byte(byte) if is_name_byte(byte) => Some(char::from(byte)),
            _ => None,
        }));
        let end = at + word.len().max(1);
        match symbol {
            Symbol::Byte(b'\n') => is_in_value = false,
            Symbol::Byte(b':') => is_in_value = true,
            Symbol::Class { needs_upper_case: true } => {
                names.has_unrecognised |= is_in_names_place(text, at..end, is_in_value);
            }
            _ if !word.is_empty() => names.add_word(text, at..end, word, is_in_value),
            _ => {}
        }
        at = end;
    }
    names.has_unrecognised &= !text.ignores_case;
    names
}

impl Names {
    fn add_word(&mut self, text: &Text, at: Range<usize>, word: String, is_in_value: bool) {
        let usual = USUAL.split(' ').find(|usual| usual.eq_ignore_ascii_case(&word));
        let (before, after) = neighbours(text, &at);
        let has_colon = matches!(after, Neighbour::Separator | Neighbour::Colon);
        // A word with nothing around it could as well be part of a value.
        let is_alone = !is_in_value && (before, after) == (Neighbour::Unknown, Neighbour::Unknown);
        let is_name = is_in_names_place(text, at.clone(), is_in_value)
            || match usual {
                Some(_) if has_colon => before != Neighbour::Other,
                Some(_) if text.buffer == Buffer::Raw && !text.is_negated => false,
                // In another case, a name such as `Server` is more likely an ordinary word.
                Some(usual) => {
                    let is_name_in_any_case = word.contains('-') || text.is_negated;
                    is_alone && (usual == word || is_name_in_any_case)
                }
                None if text.buffer == Buffer::Raw => before == Neighbour::LineBreak && has_colon,
                None => is_alone && word.starts_with("X-"),
            };
        if is_name {
            let is_odd = !text.ignores_case && usual.is_some_and(|usual| usual != word);
            let mut line =
                text.symbols[at.end..].iter().take_while(|&&next| next != Symbol::Byte(b'\n'));
            let has_value =
                line.any(|next| matches!(next, Symbol::Byte(byte) if byte.is_ascii_alphanumeric()));
            self.found.push(Name { at, spelling: word, is_odd, has_value });
        } else if is_alone && text.buffer != Buffer::Raw && !text.is_relative {
            self.has_unrecognised |= resembles_name(&word);
        }
    }
}

/// Whether the symbols `at` lie where only a name can. The raw stream has other text there too.
fn is_in_names_place(text: &Text, at: Range<usize>, is_in_value: bool) -> bool {
    match (text.buffer, neighbours(text, &at)) {
        (Buffer::HeaderNames, _) => true,
        (Buffer::Raw, _) => false,
        _ if is_in_value => false,
        (_, (Neighbour::LineBreak, after)) => after != Neighbour::Other,
        (_, neighbours) => neighbours == (Neighbour::Unknown, Neighbour::Separator),
    }
}

fn neighbours(text: &Text, at: &Range<usize>) -> (Neighbour, Neighbour) {
    let is_skipped = |symbol: &&Symbol| match symbol {
        Symbol::Byte(byte) => is_name_byte(*byte),
        Symbol::Operator | Symbol::Class { .. } => true,
        Symbol::Wildcard => false,
    };
    let kind = |symbol: Option<&Symbol>| match symbol {
        Some(Symbol::Byte(b'\n')) => Neighbour::LineBreak,
        Some(Symbol::Byte(_)) => Neighbour::Other,
        _ => Neighbour::Unknown,
    };
    let before = kind(text.symbols[..at.start].iter().rfind(|symbol| !is_skipped(symbol)));
    let mut following = text.symbols[at.end..].iter().skip_while(is_skipped);
    let after = match (following.next(), following.next()) {
        (Some(Symbol::Byte(b':')), Some(&Symbol::Byte(next))) if next != b' ' => Neighbour::Colon,
        (Some(Symbol::Byte(b':')), _) => Neighbour::Separator,
        (next, _) => kind(next),
    };
    (before, after)
}

/// Whether a word with upper case is part of a common name, or has the form of `Some-Name`.
fn resembles_name(word: &str) -> bool {
    let is_capitalised = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_uppercase())
            && part[1..].bytes().all(|byte| byte.is_ascii_lowercase())
    };
    word.bytes().any(|byte| byte.is_ascii_uppercase())
        && ((word.len() >= MIN_PART_LEN && USUAL.contains(word))
            || (word.contains('-') && word.split('-').all(is_capitalised)))
}

pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_')
}
