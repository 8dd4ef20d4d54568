//! Splits a multipart body at its boundaries as it arrives, and reads its parts' headers (RFC 2046).

use std::ops::Range;

use memchr::memmem::Finder;

use crate::limits::MAX_BOUNDARY_LEN;

/// Finds the boundaries in one body.
pub struct Splitter {
    /// A line feed, two hyphens and the boundary.
    finder: Finder<'static>,
    /// The last bytes, which may start a boundary's line or be the line ending before it.
    held: Vec<u8>,
    /// How many of those are the ending of the last boundary's line.
    skipped: usize,
}

/// A stretch of a multipart body.
pub enum Segment<'a> {
    /// Bytes between boundaries, and where they start in the latest text, if they are in it.
    Data(&'a [u8], Option<usize>),
    /// A boundary, which a part follows.
    Boundary,
    /// The boundary after the last part.
    LastBoundary,
}

impl Splitter {
    /// Starts a body. Returns `None` if its `boundary` is empty or too long.
    pub fn new(boundary: &[u8]) -> Option<Self> {
        (1..=MAX_BOUNDARY_LEN).contains(&boundary.len()).then(|| Self {
            finder: Finder::new(&[b"\n--", boundary].concat()).into_owned(),
            held: b"\n".into(),
            skipped: 1,
        })
    }

    /// Visits the segments that the body's next `text` completes.
    pub fn push<E>(
        &mut self,
        text: &[u8],
        is_last: bool,
        mut visit: impl FnMut(Segment<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut joined, needle) = (std::mem::take(&mut self.held), self.finder.needle());
        let held_len = joined.len();
        let all = if held_len == 0 {
            text
        } else {
            joined.extend_from_slice(text);
            &joined
        };
        let data = |Range { start, end }: Range<usize>| {
            let end = end.max(start);
            let middle = held_len.clamp(start, end);
            [(start..middle, None), (middle..end, middle.checked_sub(held_len))]
                .into_iter()
                .filter(|(range, _)| !range.is_empty())
                .map(|(range, at)| Segment::Data(&all[range], at))
        };
        let before_return = |at: usize| at - usize::from(all[..at].ends_with(b"\r"));

        let (mut start, mut from) = (self.skipped, 0);
        let keep = loop {
            let Some(at) = self.finder.find(&all[from..]).map(|at| from + at) else {
                let feed = memchr::memrchr(b'\n', all).filter(|&at| needle.starts_with(&all[at..]));
                break if is_last { all.len() } else { before_return(feed.unwrap_or(all.len())) };
            };
            let after = &all[at + needle.len()..];
            let rest = after.strip_prefix(b"--").unwrap_or(after);
            let padding =
                rest.iter().take(MAX_BOUNDARY_LEN).take_while(|byte| b" \t\r".contains(byte));
            let end = all.len() - rest.len() + padding.count();
            if !is_last && (end == all.len() || after == b"-") {
                break before_return(at);
            }
            from = at + 1;
            if all.get(end).is_none_or(|&byte| byte == b'\n') {
                data(start..before_return(at)).try_for_each(&mut visit)?;
                let is_final = rest.len() < after.len();
                visit(if is_final { Segment::LastBoundary } else { Segment::Boundary })?;
                (start, from) = (all.len().min(end + 1), end);
            }
        };
        data(start..keep).try_for_each(visit)?;
        (self.held, self.skipped) = (all[keep..].into(), start.saturating_sub(keep));
        Ok(())
    }
}

/// The value of the first header of this `name` in `lines`, with the lines that are folded under it.
pub fn header<'a>(lines: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let mut starts = [0].into_iter().chain(memchr::memchr_iter(b'\n', lines).map(|at| at + 1));
    let value = starts.find_map(|start| {
        let (own, rest) = lines[start..].split_at_checked(name.len())?;
        rest.strip_prefix(b":").filter(|_| own.eq_ignore_ascii_case(name.as_bytes()))
    })?;
    let is_end = |&at: &usize| !matches!(value.get(at + 1), Some(b' ' | b'\t'));
    Some(
        value[..memchr::memchr_iter(b'\n', value).find(is_end).unwrap_or(value.len())].trim_ascii(),
    )
}

/// The value of a `header`'s parameter, without its quotes.
pub fn parameter<'a>(header: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let (mut is_quoted, mut last) = (false, 0);
    let mut parameters = header.split(|&byte| {
        is_quoted ^= byte == b'"' && last != b'\\';
        last = byte;
        byte == b';' && !is_quoted
    });
    parameters.find_map(|parameter| {
        let (own, value) = parameter.split_at(memchr::memchr(b'=', parameter)?);
        let value = value[1..].trim_ascii();
        let unquoted =
            value.strip_prefix(b"\"").map(|rest| rest.strip_suffix(b"\"").unwrap_or(rest));
        own.trim_ascii().eq_ignore_ascii_case(name.as_bytes()).then(|| unquoted.unwrap_or(value))
    })
}
