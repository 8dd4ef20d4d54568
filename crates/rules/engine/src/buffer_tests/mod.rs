//! Runs the tests that need a field's text, with backtracking: where a test can match in several
//! places, each is tried as the cursor for the rest.

mod analysis;
mod formats;
mod regexes;
mod transform;

use std::collections::HashMap;
use std::net::IpAddr;
use std::ops::Range;

use bb_manifest::Buffer;
use bb_rule::{BufferTests, Comparison, Jump, Keyword, Read, Test, Value};

use crate::{Gap, Limit, limits};
use analysis::depends_on_cursor;
pub use analysis::is_monotone;
use formats::{calculate, decode_base64, digits};
pub use regexes::Regexes;

/// For some buffers whose text is not known, where each keyword of their tests starts.
pub type Sketch = HashMap<Buffer, Starts>;
type Starts = HashMap<Keyword, Vec<u64>>;

/// A run of one rule's buffer tests, which share their variables and their budget.
pub struct Search<'a> {
    regexes: &'a Regexes,
    sender: IpAddr,
    variables: HashMap<usize, u64>,
    budget: usize,
    /// The keyword positions that replace the text under test, and that text's offset in its field.
    sketch: Option<(&'a Starts, u64)>,
}

impl<'a> Search<'a> {
    pub fn new(regexes: &'a Regexes, sender: IpAddr) -> Self {
        Self {
            regexes,
            sender,
            variables: HashMap::new(),
            budget: limits::MAX_SEARCHED,
            sketch: None,
        }
    }

    /// Whether `buffer_tests` hold in `text`, or in one of its items if it is a list.
    pub fn holds(&mut self, buffer_tests: &BufferTests, text: &[u8]) -> Result<bool, Gap> {
        for item in items(buffer_tests.buffer, text) {
            let item = transform::apply(&buffer_tests.transforms, item);
            if self.run(&buffer_tests.tests, &item, 0)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether tests that [need only keywords](BufferTests::needs_only_keywords) hold in `window`.
    pub fn holds_in_sketch(
        &mut self,
        buffer_tests: &BufferTests,
        window: Range<u64>,
        keywords: &'a Starts,
    ) -> Result<bool, Gap> {
        self.sketch = Some((keywords, window.start));
        let holds =
            self.run(&buffer_tests.tests, &vec![0; (window.end - window.start) as usize], 0);
        self.sketch = None;
        holds
    }

    fn run(&mut self, tests: &[Test], text: &[u8], cursor: usize) -> Result<bool, Gap> {
        let Some((test, rest)) = tests.split_first() else { return Ok(true) };
        self.spend(limits::TEST_COST)?;
        let base = |relative: bool| if relative { cursor } else { 0 };
        let next_cursor = match *test {
            Test::Content { ref keyword, negated, relative, from, span, at_end } => {
                let start = base(relative) as i128 + self.value(from);
                let clamp = |place: i128| place.clamp(0, text.len() as i128) as usize;
                let end = span.map_or(text.len(), |span| clamp(start + self.value(span)));
                let lowest = if at_end { text.len().saturating_sub(keyword.text.len()) } else { 0 };
                let sketch = self.sketch.map(|(keywords, origin)| {
                    (keywords.get(keyword).map_or(&[][..], |starts| starts), origin)
                });
                let find = |from: usize| {
                    let found = match sketch {
                        Some((starts, origin)) => {
                            let next = starts
                                .get(starts.partition_point(|&start| start < origin + from as u64));
                            next.map(|start| (start - origin) as usize)
                                .filter(|at| at + keyword.text.len() <= end)
                        }
                        None => find(keyword, &text[..end], from),
                    };
                    Ok(found.map(|at| (at, at + keyword.text.len())))
                };
                let window = clamp(start).max(lowest)..end;
                return self.try_each(rest, text, cursor, window, negated, find);
            }
            Test::Regex { ref pattern, negated, relative } => {
                // A relative expression sees the text from the cursor on, so `^` anchors there.
                let (regex, start) =
                    (self.regexes.get(pattern, text.len() - base(relative))?, base(relative));
                let find = |from: usize| {
                    let found = regex
                        .find_from_pos(&text[start..], from - start)
                        .map_err(|_| Gap::TooComplex(Limit::Backtracking))?;
                    Ok(found.map(|found| (start + found.start(), start + found.end())))
                };
                return self.try_each(rest, text, cursor, start..text.len(), negated, find);
            }
            Test::Compare { ref read, comparison, negated, value } => {
                let value = self.value(value) as u64;
                let compare = |number: u64| match comparison {
                    Comparison::Less => number < value,
                    Comparison::Greater => number > value,
                    Comparison::Equal => number == value,
                    Comparison::SharesBits => number & value != 0,
                };
                self.read(read, text, cursor)
                    .and_then(|(number, _)| (compare(number) != negated).then_some(cursor))
            }
            Test::Jump { ref read, base, post_offset } => {
                self.read(read, text, cursor).and_then(|(number, end)| {
                    let base = match base {
                        Jump::FromNumber => end,
                        Jump::FromStart => 0,
                        Jump::FromEnd => text.len(),
                    };
                    let target =
                        (base as i128 + i128::from(number) + self.value(post_offset)).max(0);
                    (target <= text.len() as i128).then_some(target as usize)
                })
            }
            Test::Extract { ref read, math, variable } => {
                self.read(read, text, cursor).map(|(number, end)| {
                    let result = math.map_or(number, |(operator, value)| {
                        calculate(number, operator, self.value(value) as u64)
                    });
                    self.variables.insert(variable, result);
                    end
                })
            }
            Test::DataAt { offset, negated, relative } => {
                // Suricata counts a relative offset from 1, and an absolute one from 0.
                let needed = self.value(offset) + if relative { cursor as i128 } else { 1 };
                ((needed <= text.len() as i128) != negated).then_some(cursor)
            }
            Test::Size(bounds) => bounds.contains(text.len() as u64).then_some(cursor),
            Test::Listed(ref listing) => listing.covers(text).then_some(cursor),
            Test::FtpBounce => {
                let named = formats::ftp_address(&text[cursor..]);
                named.is_some_and(|address| self.sender.to_canonical() != address).then_some(cursor)
            }
            Test::Asn1 { offset, relative, oversize, bitstring_overflow, double_overflow } => {
                let start = base(relative).checked_add_signed(offset as isize);
                let mut elements =
                    formats::elements(start.and_then(|at| text.get(at..)).unwrap_or_default());
                let is_faulty = elements.any(|element| {
                    oversize.is_some_and(|most| element.len > most)
                        || (bitstring_overflow && element.overflows_bitstring())
                        || (double_overflow && element.overflows_double())
                });
                is_faulty.then_some(cursor)
            }
            Test::Base64 { len, offset, relative } => {
                let encoded = text.get(base(relative).saturating_add(offset)..).unwrap_or_default();
                let decoded = decode_base64(
                    &encoded[..if len == 0 { encoded.len() } else { len.min(encoded.len()) }],
                );
                self.spend(decoded.len())?;
                return Ok(!decoded.is_empty() && self.run(rest, &decoded, 0)?);
            }
        };
        next_cursor.map_or(Ok(false), |cursor| self.run(rest, text, cursor))
    }

    /// Tries `rest` after each match in `window`. `find` gives the next match's start and end.
    fn try_each(
        &mut self,
        rest: &[Test],
        text: &[u8],
        cursor: usize,
        mut window: Range<usize>,
        negated: bool,
        find: impl Fn(usize) -> Result<Option<(usize, usize)>, Gap>,
    ) -> Result<bool, Gap> {
        loop {
            let found = if window.start <= window.end { find(window.start)? } else { None };
            self.spend(found.map_or(window.len(), |(_, end)| end - window.start))?;
            match found {
                _ if negated => return Ok(found.is_none() && self.run(rest, text, cursor)?),
                Some((_, end)) if self.run(rest, text, end)? => return Ok(true),
                Some((start, _)) if depends_on_cursor(rest) => window.start = start + 1,
                _ => return Ok(false),
            }
        }
    }

    fn spend(&mut self, cost: usize) -> Result<(), Gap> {
        self.budget = self.budget.checked_sub(cost).ok_or(Gap::TooComplex(Limit::Search))?;
        Ok(())
    }

    fn value(&self, value: Value) -> i128 {
        match value {
            Value::Number(number) => number.into(),
            Value::Variable(variable) => self.variables.get(&variable).copied().unwrap_or(0).into(),
        }
    }

    /// Reads a number from `text`, and returns it with the offset where its bytes end.
    fn read(&self, read: &Read, text: &[u8], cursor: usize) -> Option<(u64, usize)> {
        let start = usize::try_from(
            self.value(read.offset) + if read.relative { cursor as i128 } else { 0 },
        )
        .ok()?;
        let bytes = text.get(start..)?.get(..usize::try_from(self.value(read.len)).ok()?)?;
        let join = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
        let (number, len) = match read.radix {
            Some(radix) if !bytes.is_empty() => digits(bytes, radix)?,
            _ if read.little_endian => (bytes.iter().rev().fold(0, join), bytes.len()),
            _ => (bytes.iter().fold(0, join), bytes.len()),
        };
        let number = (number & read.mask).unbounded_shr(read.mask.trailing_zeros());
        Some((
            number.checked_mul(read.multiplier)?.checked_next_multiple_of(read.align)?,
            start + len,
        ))
    }
}

/// The items of a list, or else the whole text.
pub fn items(buffer: Buffer, mut text: &[u8]) -> Vec<&[u8]> {
    let certificate_len = |text: &mut &[u8]| {
        let &[a, b, c] = text.split_off(..3)? else { return None };
        Some(u32::from_be_bytes([0, a, b, c]) as usize)
    };
    match buffer {
        _ if !buffer.is_list() => vec![text],
        Buffer::HeaderLines => {
            text.split(|&byte| byte == b'\n').filter_map(|line| line.strip_suffix(b"\r")).collect()
        }
        _ => {
            std::iter::from_fn(|| certificate_len(&mut text).and_then(|len| text.split_off(..len)))
                .collect()
        }
    }
}

fn find(keyword: &Keyword, text: &[u8], from: usize) -> Option<usize> {
    let (text, wanted) = (text.get(from..)?, &keyword.text);
    let is_there = |&at: &usize| {
        text[at..].get(..wanted.len()).is_some_and(|there| there.eq_ignore_ascii_case(wanted))
    };
    let found = match keyword.fold {
        true => {
            memchr::memchr2_iter(wanted[0], wanted[0].to_ascii_uppercase(), text).find(is_there)
        }
        false => memchr::memmem::find(text, wanted),
    };
    found.map(|at| from + at)
}
