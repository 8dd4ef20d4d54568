//! Position arithmetic for a variant's contents. [`reaches`] applies `offset`, `depth`, `distance` and
//! `within` to keep scans small, and [`witness`] picks the occurrences that justify an opening.

use std::collections::BTreeSet;
use std::ops::Range;

use bb_engine::{Evidence, FieldState};
use bb_manifest::Buffer;
use bb_rule::Content;

/// The known occurrences of each of a variant's contents, for the chains in one field.
pub struct KnownOccurrences<'a> {
    pub field: &'a FieldState,
    pub starts: &'a [&'a BTreeSet<u64>],
}

impl Evidence for KnownOccurrences<'_> {
    fn len(&self) -> i64 {
        self.field.len() as i64
    }

    fn is_closed(&self) -> bool {
        self.field.final_len().is_some()
    }

    fn starts(&self, content: usize, lowest: i64) -> impl Iterator<Item = i64> {
        self.starts[content].range(lowest.max(0) as u64..).map(|&start| start as i64)
    }
}

/// The first and the last offset at which a content can start.
type Reach = (i64, i64);

/// Stands for "unbounded", and is small enough that sums do not overflow.
const FAR: i64 = i64::MAX / 4;

/// For each content, the range in which a start can matter. `known` bounds the starts already found.
pub fn reaches(
    contents: &[Content],
    fields: &[&FieldState],
    known: impl Fn(usize) -> Option<(u64, u64)>,
) -> Vec<Range<u64>> {
    let narrow =
        |reach: &mut Reach, (first, last): Reach| *reach = (reach.0.max(first), reach.1.min(last));
    let from_base = |nth: usize, reaches: &[Reach]| {
        let (first, last) = base_of(contents, nth).map_or((0, 0), |base| {
            (reaches[base].0 + len(&contents[base]), reaches[base].1 + len(&contents[base]))
        });
        let (least, most) = gap(&contents[nth]);
        (first + least, last + most)
    };
    let mut reaches = Vec::new();
    for (nth, (content, field)) in contents.iter().zip(fields).enumerate() {
        let last = field.len() as i64 - len(content);
        let mut reach = (field.rest as i64, last);
        if content.at_end {
            narrow(&mut reach, (field.final_len().map_or(FAR, |_| last), last));
        }
        if !content.negated {
            narrow(&mut reach, from_base(nth, &reaches));
            if let Some((first, last)) = known(nth) {
                narrow(&mut reach, (first as i64, last as i64));
            }
        }
        reaches.push(reach);
    }
    for (nth, content) in contents.iter().enumerate().rev().filter(|(_, content)| !content.negated)
    {
        if let Some(base) = base_of(contents, nth) {
            let ((first, last), (least, most), len) =
                (reaches[nth], gap(content), len(&contents[base]));
            narrow(&mut reaches[base], (first - most - len, last - least - len));
        }
    }
    for nth in (0..contents.len()).filter(|&nth| contents[nth].negated) {
        let window = from_base(nth, &reaches);
        narrow(&mut reaches[nth], window);
    }
    reaches.into_iter().map(|(first, last)| first as u64..(last + 1).max(first) as u64).collect()
}

/// Picks a start for each positive content so that all position constraints hold. No start in the raw stream
/// is before `raw_floor`.
pub fn witness(
    contents: &[Content],
    fields: &[&FieldState],
    starts: &[&BTreeSet<u64>],
    raw_floor: u64,
) -> Option<Vec<u64>> {
    let positive = || (0..contents.len()).filter(|&nth| !contents[nth].negated);
    let mut possible = vec![BTreeSet::<i64>::new(); contents.len()];
    let base_for = |nth: usize, start: i64, possible: &[BTreeSet<i64>]| {
        let (least, most) = gap(&contents[nth]);
        match base_of(contents, nth) {
            None => (least..=most).contains(&start).then_some(0),
            Some(base) => {
                let first = start - most - len(&contents[base]);
                let last = start - least - len(&contents[base]);
                possible[base].range(first..).next().copied().filter(|&start| start <= last)
            }
        }
    };
    for nth in positive() {
        let content = &contents[nth];
        let lowest = match (content.buffer, content.at_end) {
            (Buffer::Raw, _) => raw_floor,
            (_, true) => fields[nth].final_len()?.saturating_sub(len(content) as u64),
            _ => 0,
        };
        let placed = starts[nth]
            .range(lowest..)
            .map(|&start| start as i64)
            .filter(|&start| base_for(nth, start, &possible).is_some());
        possible[nth] = placed.collect();
    }
    let mut chosen = vec![None; contents.len()];
    for nth in positive().rev() {
        let start = *chosen[nth].get_or_insert(*possible[nth].last()?);
        if let Some(base) = base_of(contents, nth) {
            chosen[base] = base_for(nth, start, &possible);
        }
    }
    Some(chosen.into_iter().flatten().map(|start| start as u64).collect())
}

/// The content that the `nth` is relative to.
fn base_of(contents: &[Content], nth: usize) -> Option<usize> {
    let is_base = |earlier: &Content| !earlier.negated && earlier.buffer == contents[nth].buffer;
    contents[nth].relative.then(|| contents[..nth].iter().rposition(is_base)).flatten()
}

/// The least and the most bytes between the end of a content's base and the content's start.
fn gap(content: &Content) -> (i64, i64) {
    (content.from, content.span.map_or(FAR, |span| content.from + i64::from(span) - len(content)))
}

fn len(content: &Content) -> i64 {
    content.keyword.text.len() as i64
}
