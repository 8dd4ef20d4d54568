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

/// A rule that blocks `text`, in any case, wherever and however it is sent.
pub fn rule(text: &str, place: Place, sid: u32, is_public: bool) -> Result<Rule, Unsupported> {
    let keyword = Keyword { text: text.as_bytes().to_ascii_lowercase(), fold: true };
    let variant = |(direction, buffer)| {
        Variant::of(direction, vec![Content::anywhere(keyword.clone(), buffer)])
    };
    let places = [
        (Direction::ToServer, Buffer::Raw),
        (Direction::ToServer, Buffer::Uri),
        (Direction::ToServer, Buffer::Body),
        (Direction::ToServer, Buffer::WebSocket),
        (Direction::ToClient, Buffer::Raw),
        (Direction::ToClient, Buffer::WebSocket),
        (Direction::ToClient, Buffer::Body),
    ];
    // The keyword is itself the secret, so alerts only point to it.
    let line = place.line;
    let mut rule = Rule::of_list(place, (KEYWORDS_GID, sid), |list| {
        // Endpoints read a public rule's message, and must not learn the operator's folders.
        let list = if is_public { list.rsplit(['/', '\\']).next().unwrap_or(list) } else { list };
        format!("Keyword on line {line} of {list}")
    });
    rule.variants = places.map(variant).into();
    rule.variants.extend(in_path(&keyword));
    if text.len() > bb_rule::MAX_CONTENT_LEN {
        return Err(rule.unsupported("the keyword is longer than 4096 bytes"));
    }
    Ok(rule)
}

/// The variant that finds a keyword in a request's path, if normalising a path changes it.
pub fn in_path(keyword: &Keyword) -> Option<Variant> {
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
