//! Works out what one clause needs next: more asks, or the evaluator.

use std::collections::BTreeSet;
use std::ops::Range;

use bb_asks::limits::MAX_SCAN_POSITIONS;
use bb_asks::{Location, Part, Scan, Want};
use bb_engine::{FieldState, Limit, Program, Run, Shown, Sketch, View};
use bb_manifest::Buffer;
use bb_rule::Variant;
use bb_ruleset::{Lead, Source};

use super::Leads;
use super::case::{Anchored, Case, FULL_TAG_LEN};
use super::contents::{self, Known};

/// Up to so many positions, a round trip costs more than full tags do.
const SMALL_SCAN: u64 = 1024;

/// Bytes in the tags of a longer scan.
const SHORT_TAG_LEN: u8 = 2;

/// Matches of short tags that are confirmed one by one, for one keyword in one round.
const MAX_CONFIRMED: usize = 32;

static NOWHERE: BTreeSet<u64> = BTreeSet::new();

pub enum Next {
    /// Its contents don't hold, so far.
    Nothing,
    Ask(Vec<Need>),
    Judge(Shown),
}

impl Next {
    pub fn unsettled(limit: Limit) -> Self {
        Self::Judge(Shown::Unsettled(limit))
    }
}

/// An ask, but for its batch and its message.
pub struct Need {
    pub locations: Vec<Location>,
    pub want: Want,
    pub lock: u32,
    /// If it is a scan.
    pub sweep: Option<usize>,
}

/// One clause in one scope, with all that is known there.
pub struct Round<'a> {
    pub program: &'a Program,
    pub leads: &'a Leads,
    pub clause: usize,
    pub variant: &'a Variant,
    pub lead: &'a Lead,
    pub view: View<'a>,
    pub anchored: &'a Anchored,
    pub case: &'a Case,
}

/// A scan that a clause lacks.
struct Lack {
    sweep: usize,
    ranges: Vec<Range<u64>>,
    /// Whether all the starts that can matter are few.
    is_small: bool,
    is_found: bool,
}

impl Round<'_> {
    /// The occurrences that [`next`](Self::next) goes over.
    pub fn cost(&self) -> usize {
        let sources =
            self.lead.contents.iter().chain(self.lead.sketched.iter().map(|(.., source)| source));
        sources.map(|&source| self.starts(source).len()).sum()
    }

    /// Nothing of a passage is asked for unless the rule `may_apply`.
    pub fn next(&self, may_apply: bool) -> Next {
        let fields = self.variant.contents.iter().map(|content| self.view.field(content.buffer));
        let Some(fields) = fields.collect::<Option<Vec<_>>>() else { return Next::Nothing };
        let starts: Vec<_> = self.lead.contents.iter().map(|&source| self.starts(source)).collect();
        match self.for_contents(&fields, &starts) {
            Some(next) => next,
            None if !may_apply && !self.variant.passages.is_empty() => Next::Judge(Shown::Contents),
            None => self.for_passages(&fields, &starts),
        }
    }

    /// `None` if they hold.
    fn for_contents(&self, fields: &[&FieldState], starts: &[&BTreeSet<u64>]) -> Option<Next> {
        let (contents, sources) = (&self.variant.contents, &self.lead.contents);
        let of_anchor =
            self.anchored.starts.first().copied().zip(self.anchored.starts.last().copied());
        let known = |nth: usize| {
            of_anchor
                .filter(|_| sources[nth] == Source::Anchor && self.anchored.incomplete.is_none())
        };
        let reaches = contents::reaches(contents, fields, known);

        let mut lacks = Vec::new();
        let mut unsettled = None;
        for &number in &self.program.clauses[self.clause].chains {
            let chain = &self.program.chains[number];
            let field = fields[chain.keywords().next()?];
            let mut run = Run::new(chain, field.floor(number));
            run.advance(chain, &Known { field, starts });

            // More occurrences of a positive content can only make it hold, and of a negated one only fail.
            let could_change = |&nth: &usize| contents[nth].negated == run.holds;
            let is_missed = |nth: usize| {
                let lack = self.lack(sources[nth], reaches[nth].clone());
                !contents[nth].negated
                    && (reaches[nth].is_empty()
                        || (lack.is_none()
                            && self.incomplete(sources[nth]).is_none()
                            && starts[nth].range(reaches[nth].clone()).next().is_none()))
            };
            if chain.keywords().any(is_missed) {
                return Some(Next::Nothing);
            }
            let open: Vec<_> = chain
                .keywords()
                .filter(could_change)
                .filter_map(|nth| self.lack(sources[nth], reaches[nth].clone()))
                .collect();
            let hole =
                chain.keywords().filter(could_change).find_map(|nth| self.incomplete(sources[nth]));
            if !run.holds && open.is_empty() && hole.is_none() {
                return Some(Next::Nothing);
            }
            unsettled = unsettled.or(hole);
            lacks.extend(open);
        }
        match lacks.is_empty() {
            true => unsettled.map(Next::unsettled),
            false => Some(self.scans(lacks)),
        }
    }

    fn for_passages(&self, fields: &[&FieldState], starts: &[&BTreeSet<u64>]) -> Next {
        let (mut sketch, mut lacks) = (Sketch::new(), Vec::new());
        let is_opened = |buffer| {
            self.lead.opening.as_ref().is_some_and(|(terms, _)| terms.buffers.contains(&buffer))
        };
        let sketched = self
            .variant
            .passages
            .iter()
            .map(|passage| passage.buffer)
            .filter(|&buffer| !is_opened(buffer));
        sketch.extend(sketched.map(|buffer| (buffer, Default::default())));
        for (buffer, keyword, source) in &self.lead.sketched {
            let window = self.view.field(*buffer).map_or(0..0, FieldState::window);
            let reach = window.start
                ..(window.end + 1).saturating_sub(keyword.text.len() as u64).max(window.start);
            if let Some(limit) = self.incomplete(*source) {
                return Next::unsettled(limit);
            }
            lacks.extend(self.lack(*source, reach.clone()));
            sketch
                .entry(*buffer)
                .or_default()
                .insert(keyword.clone(), self.starts(*source).range(reach).copied().collect());
        }
        if !lacks.is_empty() {
            return self.scans(lacks);
        }

        let Some((terms, lock)) = &self.lead.opening else {
            return self.holds(sketch, starts);
        };
        let part = |&buffer: &Buffer| {
            let missing = self.view.field(buffer)?.missing();
            (!missing.is_empty()).then(|| Part {
                buffer,
                offset: missing.start,
                len: (missing.end - missing.start) as u32,
            })
        };
        let parts: Vec<_> = terms.buffers.iter().filter_map(part).collect();
        if parts.is_empty() {
            return self.holds(sketch, starts);
        }
        // A passage on the raw stream holds its contents, so they must be in its window.
        let raw_floor = if is_opened(Buffer::Raw) { self.view.raw.window().start } else { 0 };
        let contents = &self.variant.contents;
        let Some(witness) = contents::witness(contents, fields, starts, raw_floor) else {
            return self.for_later_contents(raw_floor);
        };
        if let Some(&limit) = self.case.unopened.get(&self.clause) {
            return Next::unsettled(limit);
        }
        let positive = contents.iter().filter(|content| !content.negated);
        let locations = positive
            .zip(witness)
            .map(|(content, start)| bb_ruleset::location_of(content, start))
            .collect();
        Next::Ask(vec![Need {
            locations,
            want: Want::Open(terms.clone(), parts),
            lock: *lock,
            sweep: None,
        }])
    }

    fn holds(&self, sketch: Sketch, starts: &[&BTreeSet<u64>]) -> Next {
        let contents = self.variant.contents.iter().zip(starts);
        let on_raw =
            contents.filter(|(content, _)| content.buffer == Buffer::Raw && !content.negated);
        let raw_starts = on_raw.filter_map(|(_, starts)| starts.last().copied()).collect();
        Next::Judge(Shown::Holds { sketch, raw_starts })
    }

    /// Scanning stopped when the contents first held, which was before the raw stream's window.
    fn for_later_contents(&self, raw_floor: u64) -> Next {
        let in_raw = || {
            self.variant
                .contents
                .iter()
                .zip(&self.lead.contents)
                .filter(|(content, _)| content.buffer == Buffer::Raw)
        };
        let reach = |len: usize| raw_floor..(self.view.raw.len() + 1).saturating_sub(len as u64);
        let lacks: Vec<_> = in_raw()
            .filter_map(|(content, &source)| self.lack(source, reach(content.keyword.text.len())))
            .collect();
        let is_anchor_gone = self.leads.screening.anchors[self.lead.anchor].field.buffer
            == Buffer::Raw
            && self.anchored.starts.last().is_none_or(|&start| start < raw_floor);
        if !lacks.is_empty() && !is_anchor_gone {
            self.scans(lacks)
        } else {
            in_raw()
                .find_map(|(_, &source)| self.incomplete(source))
                .map_or(Next::Nothing, Next::unsettled)
        }
    }

    fn starts(&self, source: Source) -> &BTreeSet<u64> {
        let Source::Scan { sweep, sought } = source else { return &self.anchored.starts };
        self.case.sweeps.get(&sweep).and_then(|swept| swept.starts.get(&sought)).unwrap_or(&NOWHERE)
    }

    fn incomplete(&self, source: Source) -> Option<Limit> {
        let Source::Scan { sweep, .. } = source else { return self.anchored.incomplete };
        self.case.sweeps.get(&sweep)?.incomplete
    }

    fn lack(&self, source: Source, reach: Range<u64>) -> Option<Lack> {
        let Source::Scan { sweep, .. } = source else { return None };
        let is_small = reach.end.saturating_sub(reach.start) <= SMALL_SCAN;
        let ranges = match self.case.sweeps.get(&sweep) {
            Some(swept) => swept.settled.missing(reach),
            None => Vec::from_iter((!reach.is_empty()).then_some(reach)),
        };
        (!ranges.is_empty()).then(|| Lack {
            sweep,
            ranges,
            is_small,
            is_found: !self.starts(source).is_empty(),
        })
    }

    /// The small scans first. Then one keyword that is not found yet, as its absence spares the rest.
    fn scans(&self, mut lacks: Vec<Lack>) -> Next {
        let Some(&start) = self.anchored.starts.last() else {
            return self.anchored.incomplete.map_or(Next::Nothing, Next::unsettled);
        };
        let is_needed = |lack: &&Lack| {
            let mut positive = self
                .variant
                .contents
                .iter()
                .zip(&self.lead.contents)
                .filter(|(content, _)| !content.negated);
            !lack.is_found && positive.any(|(_, source)| matches!(source, Source::Scan { sweep, .. } if *sweep == lack.sweep))
        };
        let longest = lacks
            .iter()
            .filter(is_needed)
            .max_by_key(|lack| self.leads.screening.sweeps[lack.sweep].len);
        if lacks.iter().any(|lack| lack.is_small) {
            lacks.retain(|lack| lack.is_small);
        } else if let Some(&Lack { sweep, .. }) = longest {
            lacks.retain(|lack| lack.sweep == sweep);
        }
        let anchor = &self.leads.screening.anchors[self.lead.anchor];
        let need = |(sweep, scan)| Need {
            locations: vec![Location { offset: start, ..anchor.location }],
            want: Want::Scan(scan),
            lock: anchor.lock.expect("a lead's anchor is no guard"),
            sweep: Some(sweep),
        };
        Next::Ask(lacks.into_iter().flat_map(|lack| self.cut(lack)).map(need).collect())
    }

    fn cut(&self, Lack { sweep, mut ranges, is_small, .. }: Lack) -> Vec<(usize, Scan)> {
        let bb_ruleset::Sweep { buffer, len, fold, .. } = self.leads.screening.sweeps[sweep];
        // A few confirmations usually settle it. If they didn't, the keyword is everywhere.
        let has_found = self.case.sweeps.get(&sweep).is_some_and(|swept| !swept.starts.is_empty());
        let is_everywhere =
            ranges.len() > MAX_CONFIRMED * if has_found { 1 } else { MAX_CONFIRMED };
        if is_everywhere {
            ranges[0].end = ranges[ranges.len() - 1].end;
        }
        ranges.truncate(if is_everywhere { 1 } else { MAX_CONFIRMED });
        let mut scans = Vec::new();
        for range in ranges {
            let is_screened = self
                .case
                .sweeps
                .get(&sweep)
                .is_some_and(|swept| swept.screened.missing(range.clone()).is_empty());
            let is_full = is_everywhere || is_screened || is_small;
            let tag_len = if is_full { FULL_TAG_LEN } else { SHORT_TAG_LEN };
            for from in range.clone().step_by(MAX_SCAN_POSITIONS as usize) {
                let count = (range.end - from).min(MAX_SCAN_POSITIONS.into()) as u32;
                scans.push((sweep, Scan { buffer, from, count, len, fold, tag_len }));
            }
        }
        scans
    }
}
