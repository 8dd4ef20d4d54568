//! The other spellings of a path's characters that some servers accept, and that Suricata's stock
//! settings therefore undo.

use percent_encoding::percent_decode;

/// Each string is an ASCII character, and then those that a server with a Western code page may
/// take for it. The full-width forms are worked out instead.
#[rustfmt::skip]
const BEST_FITS: &[&str] = &[
    " \u{2000}\u{2001}\u{2002}\u{2003}\u{2004}\u{2005}\u{2006}\u{3000}", "!\u{1c3}", "\"\u{2ba}",
    "%\u{66a}", "'\u{2b9}\u{2bc}\u{2c8}\u{2032}", "*\u{2217}", "-\u{2010}\u{2011}\u{2212}",
    ".\u{2024}", "/\u{2044}\u{2215}", "0\u{2070}\u{2080}", "1\u{2081}", "2\u{2082}", "3\u{2083}",
    "4\u{2074}\u{2084}", "5\u{2075}\u{2085}", "6\u{2076}\u{2086}", "7\u{2077}\u{2087}",
    "8\u{2078}\u{2088}", "9\u{2089}", ":\u{589}\u{2236}", ";\u{37e}", "<\u{2329}\u{3008}",
    "=\u{2017}\u{2261}\u{2264}\u{2265}", ">\u{232a}\u{3009}", "AĀĂĄǍǞ", "B\u{212c}",
    "CĆĈĊČ\u{2102}\u{212d}", "DĎ", "EĒĔĖĘĚ\u{2130}", "F\u{2131}", "GĜĞĠĢǤǦ",
    "HĤĦ\u{210b}\u{210c}\u{210d}", "IĨĪĬĮİƗǏ\u{2110}\u{2111}", "JĴ", "KĶǨ\u{212a}", "LĹĻĽŁ\u{2112}",
    "M\u{2133}", "NŃŅŇ\u{2115}", "OŌŎŐƟƠǑǪǬ", "P\u{2119}", "Q\u{211a}",
    "RŔŖŘ\u{211b}\u{211c}\u{211d}", "SŚŜŞ", "TŢŤŦƮ", "UŨŪŬŮŰŲƯǓǕǗǙǛ", "WŴ", "YŶ",
    "ZŹŻ\u{2124}\u{2128}", "[\u{301a}", "\\\u{2216}", "]\u{301b}", "^\u{2c4}\u{2303}", "_\u{2cd}",
    "`\u{2cb}\u{2035}", "aāăąǎǟ", "bƀ", "cćĉċč", "dďđ", "eēĕėęě\u{212f}", "gĝğġģǥǧ\u{261}\u{210a}",
    "hĥħ\u{210e}", "iĩīĭįıǐ", "jĵǰ", "kķǩ", "lĺļľłƚ\u{2113}", "nńņň\u{207f}", "oōŏőơǒǫǭ\u{2134}",
    "rŕŗř", "sśŝş", "tţťŧƫ", "uũūŭůűųưǔǖǘǚǜ", "wŵ", "yŷ", "zźżƶ", "|\u{1c0}\u{2223}", "~\u{223c}",
];

/// Decodes each `%XX` and `%uXXXX` once. A malformed escape stays as it is.
pub fn decode_escapes(mut text: &[u8]) -> Vec<u8> {
    let mut decoded = Vec::with_capacity(text.len());
    let first_wide = |text: &[u8]| {
        memchr::memchr_iter(b'%', text).find_map(|at| Some((at, wide_escape(&text[at..])?)))
    };
    while let Some((at, character)) = first_wide(text) {
        decoded.extend(percent_decode(&text[..at]));
        match best_fit(character) {
            Some(byte) => decoded.push(byte),
            None => decoded.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
        text = &text[at + "%uXXXX".len()..];
    }
    decoded.extend(percent_decode(text));
    decoded
}

/// Writes a decoded path's backslashes as slashes, and each character that stands for an ASCII one
/// as that: an overlong form in UTF-8, a full-width form, or a best fit. Other characters stay, so
/// that paths in other scripts can still be told apart.
pub fn plain_path_characters(mut path: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(path.len());
    while let Some(&first) = path.first() {
        let fitted = multibyte(path).and_then(|(character, len)| Some((best_fit(character)?, len)));
        let (byte, len) = fitted.unwrap_or((first, 1));
        plain.push(if byte == b'\\' { b'/' } else { byte });
        path = &path[len..];
    }
    plain
}

/// The character of the `%uXXXX` that `text` starts with.
fn wide_escape(text: &[u8]) -> Option<char> {
    let [b'%', b'u' | b'U', digits @ ..] = text.first_chunk::<6>()? else { return None };
    let add = |code, &digit| Some(code << 4 | char::from(digit).to_digit(16)?);
    char::from_u32(digits.iter().try_fold(0, add)?)
}

/// The character of several bytes that `text` starts with, and their number. Unlike a strict decoder
/// of UTF-8, this accepts overlong forms.
fn multibyte(text: &[u8]) -> Option<(char, usize)> {
    let (&first, rest) = text.split_first()?;
    let len = Some(first.leading_ones() as usize).filter(|len| (2..=4).contains(len))?;
    let add = |code, &byte| (byte & 0xc0 == 0x80).then(|| code << 6 | u32::from(byte & 0x3f_u8));
    let code = rest.get(..len - 1)?.iter().try_fold(u32::from(first & (0x7f >> len)), add)?;
    Some((char::from_u32(code)?, len))
}

fn best_fit(character: char) -> Option<u8> {
    match character {
        '\0'..='\x7f' => Some(character as u8),
        '\u{ff01}'..='\u{ff5e}' => Some((u32::from(character) - 0xfee0) as u8),
        '\u{100}'..='\u{301b}' => {
            BEST_FITS.iter().find(|fits| fits.contains(character))?.bytes().next()
        }
        _ => None,
    }
}
