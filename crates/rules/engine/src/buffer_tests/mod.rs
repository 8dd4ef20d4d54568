//! Runs the tests that need a field's text, with backtracking: where a test can match in several
//! places, each is tried as the cursor for the rest.

mod analysis;
mod automaton;
mod formats;
mod hir;
mod regexes;
mod relaxed;
mod screening;
mod tempered;
mod transform;

use std::collections::HashMap;
use std::net::IpAddr;
use std::ops::Range;

use bb_manifest::Buffer;
use bb_rule::{BufferTests, Comparison, Dataset, Jump, Keyword, Read, Test, Value};

use crate::datasets::Datasets;
use crate::needle::Needle;
use crate::{Gap, Limit, limits};
use analysis::depends_on_cursor;
pub use analysis::is_monotone;
use formats::{calculate, decode_base64, digits};
use regexes::Patterns;
pub use regexes::Regexes;
pub use screening::Resumption;

/// For some buffers whose text is not known, where each keyword of their tests starts.
pub type Sketch = HashMap<Buffer, Starts>;
type Starts = HashMap<Keyword, Vec<u64>>;

/// A run of one rule's buffer tests, which share their variables and their budget.
pub struct Search<'a> {
    /// The patterns of all the rule's buffer tests.
    all_patterns: &'a [Box<Patterns>],
    /// The patterns of the buffer tests that are running.
    patterns: &'a Patterns,
    resumption: &'a mut Resumption,
    sender: IpAddr,
    datasets: &'a Datasets,
    /// The changes to datasets that a match is to make.
    changes: Vec<(Dataset, Vec<u8>)>,
    variables: foldhash::HashMap<usize, u64>,
    budget: Budget,
    /// The keyword positions that replace the text under test, and that text's offset in its field.
    sketch: Option<(&'a Starts, u64)>,
}

/// What is left of [`limits::MAX_SEARCHED`].
pub struct Budget(usize);

/// A search's outcome: the start and the end of a match, and how many bytes it read.
type Found = (Option<(usize, usize)>, usize);

impl Budget {
    fn spend(&mut self, cost: usize) -> Result<(), Gap> {
        let left = self.0.checked_sub(cost);
        self.0 = left.unwrap_or(0);
        left.map(drop).ok_or(Gap::TooComplex(Limit::Search))
    }
}

impl<'a> Search<'a> {
    pub fn new(
        all_patterns: &'a [Box<Patterns>],
        resumption: &'a mut Resumption,
        sender: IpAddr,
        datasets: &'a Datasets,
    ) -> Self {
        Self {
            all_patterns,
            patterns: &[],
            resumption,
            sender,
            datasets,
            changes: Vec::new(),
            variables: Default::default(),
            budget: Budget(limits::MAX_SEARCHED),
            sketch: None,
        }
    }

    /// Whether the rule's `nth` buffer tests hold in `text`, or in one of its items if it is a list.
    pub fn holds(
        &mut self,
        nth: usize,
        buffer_tests: &BufferTests,
        text: &[u8],
    ) -> Result<bool, Gap> {
        let of_transforms;
        (of_transforms, self.patterns) =
            self.all_patterns[nth].split_at(buffer_tests.transforms.len());
        for item in items(buffer_tests.buffer, text) {
            let item =
                transform::apply(&buffer_tests.transforms, of_transforms, item, &mut self.budget)?;
            self.resumption.cost += item.len() * buffer_tests.transforms.len();
            let may_hold = item.len() < automaton::MIN_TEXT_LEN
                || self.resumption.may_hold(nth, buffer_tests, self.patterns, &item);
            if may_hold && self.run_charged(&buffer_tests.tests, &item)? {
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
        let blank = vec![0; (window.end - window.start) as usize];
        let holds = self.run_charged(&buffer_tests.tests, &blank);
        self.sketch = None;
        holds
    }

    /// Makes the changes to datasets, once the whole rule has matched.
    pub fn change_datasets(&self) {
        self.changes.iter().for_each(|(set, text)| self.datasets.change(set, text));
    }

    fn run_charged(&mut self, tests: &[Test], text: &[u8]) -> Result<bool, Gap> {
        let before = self.budget.0;
        let holds = self.run(tests, text, 0);
        self.resumption.cost += before - self.budget.0;
        holds
    }

    fn run(&mut self, tests: &[Test], text: &[u8], cursor: usize) -> Result<bool, Gap> {
        let Some((test, rest)) = tests.split_first() else { return Ok(true) };
        self.budget.spend(limits::TEST_COST)?;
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
                let needle = Needle::new(keyword);
                let find = |from: usize, _: &mut Budget| {
                    let found = match sketch {
                        Some((starts, origin)) => {
                            let next = starts
                                .get(starts.partition_point(|&start| start < origin + from as u64));
                            next.map(|start| (start - origin) as usize)
                                .filter(|at| at + keyword.text.len() <= end)
                        }
                        None => needle.find(&text[from..end]).map(|at| from + at),
                    };
                    let found = found.map(|at| (at, at + keyword.text.len()));
                    Ok((found, found.map_or(end, |(_, end)| end) - from))
                };
                let window = clamp(start).max(lowest)..end;
                return self.try_each(rest, text, cursor, window, negated, find);
            }
            Test::Regex { negated, relative, .. } => {
                let pattern = self.patterns[self.patterns.len() - tests.len()].as_deref();
                let pattern = pattern.ok_or(Gap::TooComplex(Limit::RegexSize))?;
                let start = base(relative);
                let find =
                    |from: usize, budget: &mut Budget| pattern.search(text, start, from, budget);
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
            Test::Dataset(ref set) if set.is_change() => {
                let holds = self.datasets.allow(set, text) && self.run(rest, text, cursor)?;
                self.changes.extend(holds.then(|| (set.clone(), text.into())));
                return Ok(holds);
            }
            Test::Dataset(ref set) => self.datasets.allow(set, text).then_some(cursor),
            Test::Entropy { len, offset, bounds } => {
                let part = formats::part(text, offset, len);
                self.budget.spend(part.len())?;
                (!part.is_empty() && bounds.contains(formats::entropy(part))).then_some(cursor)
            }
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
                let decoded =
                    decode_base64(formats::part(text, base(relative).saturating_add(offset), len));
                self.budget.spend(decoded.len())?;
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
        find: impl Fn(usize, &mut Budget) -> Result<Found, Gap>,
    ) -> Result<bool, Gap> {
        loop {
            let (found, read) = match window.start <= window.end {
                true => find(window.start, &mut self.budget)?,
                false => (None, 0),
            };
            self.budget.spend(read)?;
            match found {
                _ if negated => return Ok(found.is_none() && self.run(rest, text, cursor)?),
                Some((_, end)) if self.run(rest, text, end)? => return Ok(true),
                Some((start, _)) if depends_on_cursor(rest) => window.start = start + 1,
                _ => return Ok(false),
            }
        }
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

/// Where in `text` the first of these tests' patterns matches that needs no cursor, or else their first content.
pub fn locate(
    buffer_tests: &BufferTests,
    patterns: &Patterns,
    text: &[u8],
) -> Option<Range<usize>> {
    let tests = || buffer_tests.tests.iter().filter(|_| buffer_tests.transforms.is_empty());
    let at_pattern = tests().zip(patterns).find_map(|(test, pattern)| {
        matches!(test, Test::Regex { negated: false, relative: false, .. }).then_some(())?;
        let found = pattern.as_ref()?.search(text, 0, 0, &mut Budget(limits::MAX_SEARCHED));
        found.ok()?.0.map(|(start, end)| start..end)
    });
    at_pattern.or_else(|| {
        tests().find_map(|test| match test {
            Test::Content { keyword, negated: false, .. } => {
                Needle::new(keyword).find(text).map(|start| start..start + keyword.text.len())
            }
            _ => None,
        })
    })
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
