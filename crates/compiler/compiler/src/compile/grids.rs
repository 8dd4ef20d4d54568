//! The grids that a lane can have, and the windows that an anchor is signed with.

use bb_asks::AnchorKind;
use bb_manifest::{Buffer, Direction, Token};
use bb_rule::{Content, KEYWORDS_GID, Rule, Variant};
use bb_ruleset::{Choices, Grid, LanePurpose};
use bb_tokenizer::padded::{self, marked};

/// The ports on which a lane that doubles the raw stream's tags would be felt.
const WEB_PORTS: [u16; 5] = [80, 443, 8000, 8080, 8443];

/// The most ports that a rule can have and still get a lane for those ports alone.
const MAX_OWN_PORTS: usize = 16;

pub const STREAM: Grid = Grid { width: 6, stride: 1, tag_len: 3, purpose: LanePurpose::Streams };
const LEAN_STRIDE: u8 = 3;
/// The grid for the raw stream outside the Web. It is tagged only on the ports of its rules.
pub const OFF_WEB: Grid = Grid { width: 3, ..STREAM };
const HEAD: Grid = Grid { purpose: LanePurpose::Heads, ..STREAM };
const NARROW: Grid = Grid { width: 4, ..HEAD };
const TINY: Grid = Grid { width: 3, ..HEAD };
const SPARSE: Grid = Grid { stride: 4, ..HEAD };

/// The width of a lane whose anchors are all long.
pub const WIDE: u8 = 12;

/// The bytes that each anchor of such a lane has, at least.
pub const LONG_ANCHOR: usize = 16;

/// Names a lane. A middlebox expects a tag for every entry of a lane, so each direction has its own, unless
/// their entries are the same.
pub type LaneId = (Grid, Option<Direction>);

pub fn lane_id(grid: Grid, direction: Direction) -> LaneId {
    (grid, (grid.purpose != LanePurpose::Keywords).then_some(direction))
}

/// The grids that an anchor in `buffer` may have, the most private first, unless its lane is wide.
pub fn narrow(rule: &Rule, variant: &Variant, buffer: Buffer, choices: &Choices) -> Vec<Grid> {
    let stream = Grid { stride: if choices.is_lean { LEAN_STRIDE } else { 1 }, ..STREAM };
    let grids = match buffer {
        Buffer::Raw if own_ports(rule, variant).is_some() => vec![stream, OFF_WEB],
        Buffer::BodyRest => vec![Grid { purpose: LanePurpose::BodyRest, ..stream }],
        _ if buffer.is_streamed() => vec![stream],
        // Each of these is the whole head once more.
        Buffer::Start | Buffer::RawHeader | Buffer::HeaderLines => vec![SPARSE],
        Buffer::Header | Buffer::HeaderNames => vec![HEAD],
        Buffer::Method | Buffer::StatusCode => vec![HEAD, TINY],
        _ => vec![HEAD, NARROW],
    };
    let limited = |grid: Grid| Grid { stride: grid.stride.min(choices.max_stride), ..grid };
    grids.into_iter().map(limited).collect()
}

/// The wide grid at `stride`, for an anchor that would otherwise be in the grid `narrow`.
pub fn wide(rule: &Rule, variant: &Variant, narrow: Grid, stride: u8) -> Grid {
    let purpose = match kind_of(rule, variant) {
        AnchorKind::Content => narrow.purpose,
        AnchorKind::Keyword if rule.directions().count() == 1 => LanePurpose::UploadKeywords,
        AnchorKind::Keyword => LanePurpose::Keywords,
    };
    Grid { width: WIDE, stride, purpose, ..narrow }
}

/// The kind of a variant's anchor.
pub fn kind_of(rule: &Rule, variant: &Variant) -> AnchorKind {
    // A rule file can give a rule any group.
    let is_plain =
        |content: &Content| content.keyword.fold && content.span.is_none() && !content.at_end;
    let is_keyword = rule.gid == KEYWORDS_GID
        && variant.buffers().count() == 1
        && variant.contents.iter().all(is_plain);
    if is_keyword { AnchorKind::Keyword } else { AnchorKind::Content }
}

/// The server ports of a rule that has only a few, none of them the Web's.
pub fn own_ports(rule: &Rule, variant: &Variant) -> Option<Vec<u16>> {
    let ranges = rule.header.server_ports(variant.direction);
    let ports = Vec::from_iter(
        ranges.into_iter().flat_map(|(low, high)| low..=high).take(MAX_OWN_PORTS + 1),
    );
    ((1..=MAX_OWN_PORTS).contains(&ports.len())
        && !ports.iter().any(|port| WEB_PORTS.contains(port)))
    .then_some(ports)
}

/// The text that an anchor's windows are cut from.
pub fn text_of(grid: Grid, anchor: &Content) -> Vec<u8> {
    marked(&anchor.keyword.text, anchor.is_at_start(), anchor.at_end, usize::from(grid.width) - 1)
}

/// The sets of windows that each show `anchor`, if all of a set hit. A window is where it ends in the anchor,
/// and its token. `windows` has their starts in the anchor's [text](text_of).
pub fn covers(anchor: &Content, grid: Grid, windows: &[usize]) -> Vec<Vec<(u32, Token)>> {
    let (text, width) = (text_of(grid, anchor), grid.width.into());
    if windows.is_empty() {
        // The byte after a keyword is often the start of a secret, and the one before it seldom is.
        let before = (0..=u8::MAX).filter(|byte| !byte.is_ascii_uppercase()).chain([padded::START]);
        let cover = |byte| vec![(text.len() as u32, padded::token(&[&[byte], &text[..]].concat()))];
        return before.map(cover).collect();
    }
    let markers = if anchor.is_at_start() { width - 1 } else { 0 };
    let window =
        |&start: &usize| ((start + width - markers) as u32, padded::token(&text[start..][..width]));
    let covers = windows.chunks(if grid.stride == 1 { windows.len() } else { 1 });
    covers.map(|cover| cover.iter().map(window).collect()).collect()
}
