//! Why an ask is refused. That depends on the ask, the port and the fields' lengths, never on text.

use std::collections::HashMap;

use bb_manifest::limits::{MAX_CONTENT_LEN, RAW_WINDOW};
use bb_manifest::{Asking, Buffer, Field};

use crate::ask::FieldRange;
use crate::{Ask, Location, Terms, Want, limits};

/// Why an ask is refused. The middlebox is told only of the refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// The ask has no location or no part, an empty one, or a size out of range.
    Malformed,
    /// The ask names a field that the manifest, or the want's own terms, do not.
    Field,
    /// The ask breaks the want's offsets or distances.
    Placement,
    /// The server's port is not one of the want's.
    Port,
    /// The ask names bytes that had not come by its batch, or are no longer retained.
    NotRetained,
    /// The ask spans more than one message, or than one window of the raw stream.
    Scope,
    /// A budget is spent.
    Budget,
}

pub fn require(holds: bool, refusal: Refusal) -> Result<(), Refusal> {
    holds.then_some(()).ok_or(refusal)
}

/// Runs the checks that do not depend on the stream.
pub fn check_form(ask: &Ask, asking: &Asking, port: u16) -> Result<(), Refusal> {
    let is_len = |len| (1..=MAX_CONTENT_LEN as u32).contains(&len);
    let has_form = match &ask.want {
        Want::Confirm(_) => (1..=limits::MAX_CONFIRMED).contains(&ask.locations.len()),
        Want::Scan(scan) => {
            ask.locations.len() == 1
                && is_len(scan.len)
                && (1..=limits::MAX_SCAN_POSITIONS).contains(&scan.count)
                && (1..=16).contains(&scan.tag_len)
        }
        Want::Open(terms, parts) => {
            !parts.is_empty()
                && parts.iter().all(|part| part.len > 0)
                && !ask.locations.is_empty()
                && ask.locations.len() == terms.placements.len()
                && ask.answer_len() <= limits::MAX_OPENED
        }
    };
    let has_lens = ask.locations.iter().all(|location| is_len(location.len));
    require(has_form && has_lens, Refusal::Malformed)?;

    let field = |buffer| Field { direction: ask.direction, buffer };
    require(ranges(ask).all(|(buffer, _)| asking.fields.contains(&field(buffer))), Refusal::Field)?;
    let is_placed = ask.locations.iter().all(|location| !location.at_start || location.offset == 0);
    require(is_placed, Refusal::Placement)?;
    let Want::Open(terms, parts) = &ask.want else { return Ok(()) };
    let is_openable = terms.buffers.iter().all(|&buffer| asking.openable.contains(&field(buffer)));
    let is_in_terms = parts.iter().all(|part| terms.buffers.contains(&part.buffer));
    require(is_openable && is_in_terms, Refusal::Field)?;
    require(terms.ports.iter().any(|&(low, high)| (low..=high).contains(&port)), Refusal::Port)?;
    require(are_placed(terms, &ask.locations), Refusal::Placement)?;
    let opens_raw = parts.iter().any(|part| part.buffer == Buffer::Raw);
    let fits = !opens_raw || raw_extent(ask).is_some_and(|(low, high)| high - low <= RAW_WINDOW);
    require(fits, Refusal::Scope)
}

/// All the bytes that an ask touches.
pub fn ranges(ask: &Ask) -> impl Iterator<Item = FieldRange> {
    ask.locations.iter().map(Location::range).chain(ask.want.ranges())
}

/// Where the ask's first range in the raw stream starts, and where its last ends.
pub fn raw_extent(ask: &Ask) -> Option<(u64, u64)> {
    let in_raw = ranges(ask).filter(|(buffer, _)| *buffer == Buffer::Raw);
    in_raw.map(|(_, range)| (range.start, range.end)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

fn are_placed(terms: &Terms, locations: &[Location]) -> bool {
    let mut cursors = HashMap::<Buffer, i128>::new();
    terms.placements.iter().zip(locations).all(|(placement, location)| {
        let (start, len) = (i128::from(location.offset), i128::from(location.len));
        let cursor = cursors.insert(location.buffer, start + len).filter(|_| placement.relative);
        let first = cursor.unwrap_or(0) + i128::from(placement.from);
        start >= first && placement.span.is_none_or(|span| start + len <= first + i128::from(span))
    })
}
