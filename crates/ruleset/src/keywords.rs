//! Keyword lists: one watermark or phrase a line (the paper's Protocol I).

use std::path::Path;

use bb_manifest::{Buffer, Direction};

use crate::{Action, Content, Header, Keyword, Place, Rule, Unsupported, Variant, limits};

/// The group of all keywords, which no public rule set uses.
const GID: u32 = 900;

/// Each keyword of a list with its line's number.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..)
        .zip(text.lines().map(str::trim))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

/// A rule that blocks `text`, in any case, wherever and however it is sent.
pub fn rule(text: &str, place: Place, sid: u32) -> Result<Rule, Unsupported> {
    let keyword = Keyword { text: text.as_bytes().to_ascii_lowercase(), fold: true };
    let variant = |(direction, buffer)| Variant {
        direction,
        contents: vec![Content::anywhere(keyword.clone(), buffer)],
        sizes: Vec::new(),
        passages: Vec::new(),
    };
    let places = [
        (Direction::ToServer, Buffer::Raw),
        (Direction::ToServer, Buffer::Uri),
        (Direction::ToServer, Buffer::Body),
        (Direction::ToClient, Buffer::Raw),
        (Direction::ToClient, Buffer::Body),
    ];
    let list = Path::new(&place.file).file_name().unwrap_or_default().display();
    let rule = Rule {
        // The keyword is itself the secret, so alerts only point to it.
        message: format!("Keyword on line {} of {list}", place.line),
        place,
        gid: GID,
        sid,
        rev: 1,
        category: "policy-violation".into(),
        severity: 1,
        metadata: Vec::new(),
        action: Action::Drop,
        header: Header::ANY,
        http_only: false,
        variants: places.map(variant).into(),
        bits: Vec::new(),
        rates: Vec::new(),
        silent: false,
        weakened: Vec::new(),
    };
    if text.len() > limits::MAX_CONTENT_LEN {
        return Err(rule.unsupported("the keyword is longer than 4096 bytes"));
    }
    Ok(rule)
}
