//! Keyword lists: one watermark or phrase a line (the paper's Protocol I).

use bb_manifest::{Buffer, Direction, TOKEN_LEN};
use bb_rule::{Content, KEYWORDS_GID, Keyword, Place, Rule, Unsupported, Variant};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

/// What a browser escapes in a path, besides bytes that are not ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ');

/// Each keyword of a list with its line's number.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..)
        .zip(text.lines().map(str::trim))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

/// Who may read a list, and which traffic it is for.
#[derive(Clone, Copy, PartialEq)]
pub enum ListKind {
    Secret,
    /// A secret list for what clients send.
    Upload,
    Public,
}

/// The buffers that a keyword is looked for in.
const PLACES: [(Direction, Buffer); 8] = [
    (Direction::ToServer, Buffer::Raw),
    (Direction::ToServer, Buffer::Uri),
    (Direction::ToServer, Buffer::Body),
    (Direction::ToServer, Buffer::WebSocket),
    (Direction::ToClient, Buffer::Raw),
    (Direction::ToClient, Buffer::WebSocket),
    (Direction::ToClient, Buffer::Body),
    (Direction::ToClient, Buffer::BodyRest),
];

/// A rule that blocks `text`, in any case, wherever and however it is sent.
pub fn rule(text: &str, place: Place, sid: u32, kind: ListKind) -> Result<Rule, Unsupported> {
    let visible = bb_extract::without_invisible(text);
    let keyword = Keyword { text: visible.trim().as_bytes().to_ascii_lowercase(), fold: true };
    let is_public = kind == ListKind::Public;
    // The keyword is itself the secret, so alerts only point to it.
    let line = place.line;
    let mut rule = Rule::of_list(place, (KEYWORDS_GID, sid), |list| {
        // Endpoints read a public rule's message, and must not learn the operator's folders.
        let list = if is_public { list.rsplit(['/', '\\']).next().unwrap_or(list) } else { list };
        format!("Keyword on line {line} of {list}")
    });
    rule.variants = variants(&keyword, kind != ListKind::Upload);
    let mut contents = rule.variants.iter().flat_map(|variant| &variant.contents);
    if keyword.text.is_empty() {
        return Err(rule.unsupported("the keyword has only invisible characters"));
    } else if contents
        .any(|content| content.keyword.text.len() > bb_manifest::limits::MAX_CONTENT_LEN)
    {
        return Err(rule.unsupported("the keyword is longer than 4096 bytes"));
    }
    Ok(rule)
}

/// The variants that find `keyword` in what clients send, and perhaps `in_downloads`.
pub fn variants(keyword: &Keyword, in_downloads: bool) -> Vec<Variant> {
    let variant = |(direction, buffer)| {
        Variant::of(direction, vec![Content::anywhere(keyword.clone(), buffer)])
    };
    let places = PLACES.into_iter().filter(|place| in_downloads || place.0 == Direction::ToServer);
    let normal = Keyword { text: bb_extract::normalise(&keyword.text), fold: true };
    let in_text = [Buffer::Text, Buffer::QueryText].map(|buffer| {
        Variant::of(Direction::ToServer, vec![Content::anywhere(normal.clone(), buffer)])
    });
    places.map(variant).chain(in_path(keyword)).chain(in_text).collect()
}

/// The variant that finds a keyword in a request's path, if normalising a path changes it.
fn in_path(keyword: &Keyword) -> Option<Variant> {
    let plain = bb_fields::plain_path_characters(&keyword.text);
    let (text, buffer) = match plain.len() >= keyword.text.len().min(TOKEN_LEN) {
        _ if plain == keyword.text => return None,
        true => (plain, Buffer::Uri),
        // That could be too short to look for, so this is the keyword as a browser sends it.
        false => (percent_encode(&keyword.text, ESCAPED).to_string().into_bytes(), Buffer::Raw),
    };
    let keyword = Keyword { text: text.to_ascii_lowercase(), fold: true };
    Some(Variant::of(Direction::ToServer, vec![Content::anywhere(keyword, buffer)]))
}
