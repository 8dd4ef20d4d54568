//! Plans the next asks for one clause whose anchor is present.
//!
//! Every ask costs a round trip and reveals something, so the cheapest evidence comes first: scans for the
//! other contents, then scans for keyword-only buffer tests, and last an opening of the plaintext. Planning
//! stops as soon as a required content is known to be absent.

use std::collections::BTreeSet;
use std::ops::Range;

use bb_asks::limits::MAX_SCAN_POSITIONS;
use bb_asks::{Location, Part, Scan, Want};
use bb_engine::{FieldState, Limit, Program, Run, Shown, Sketch, View};
use bb_manifest::Buffer;
use bb_rule::Variant;
use bb_ruleset::{AskPlan, Source};

use super::ScreeningIndex;
use super::answers::{AnchorHits, Answers, FULL_TAG_LEN};
use super::contents::{self, KnownOccurrences};

/// Up to this many positions, a second round trip costs more than full tags do.
const SMALL_SCAN: u64 = 1024;

/// A negated content is first sought in this many bytes of a field's start. Rules negate what harmless text has
/// early, such as `<html`, and finding that spares every other scan.
const PROBE_LEN: u64 = 32 * 1024;

/// The tag length of the first pass of a longer scan.
const SHORT_TAG_LEN: u8 = 2;

/// The most matches of short tags that are confirmed one by one, for one keyword in one round.
const MAX_CONFIRMED: usize = 32;

static NOWHERE: BTreeSet<u64> = BTreeSet::new();

pub enum NextStep {
    /// The clause's contents do not match so far.
    Nothing,
    Ask(Vec<PlannedAsk>),
    Judge(Shown),
}

impl NextStep {
    pub fn unsettled(limit: Limit) -> Self {
        Self::Judge(Shown::Unsettled(limit))
    }
}

/// An ask that has no batch or message number yet.
pub struct PlannedAsk {
    pub locations: Vec<Location>,
    pub want: Want,
    pub lock: u32,
    /// The scan group's number, if the ask is a scan.
    pub group: Option<usize>,
}

/// One clause in one scope, with all that is known about that scope.
pub struct Planner<'a> {
    pub program: &'a Program,
    pub index: &'a ScreeningIndex,
    pub clause: usize,
    pub variant: &'a Variant,
    pub plan: &'a AskPlan,
    pub view: View<'a>,
    pub anchored: &'a AnchorHits,
    pub answers: &'a Answers,
}

/// The ranges that a clause still needs scanned for one scan group.
struct Unscanned {
    group: usize,
    ranges: Vec<Range<u64>>,
    /// Whether at most [`SMALL_SCAN`] starts can matter.
    is_small: bool,
    is_found: bool,
}

impl Planner<'_> {
    /// The number of occurrences that [`next`](Self::next) examines.
    pub fn cost(&self) -> usize {
        let sources =
            self.plan.contents.iter().chain(self.plan.sketched.iter().map(|(.., source)| source));
        sources.map(|&source| self.starts(source).len()).sum()
    }

    /// Decides the clause's next step. Nothing is asked for its buffer tests unless the rule `may_apply`.
    pub fn next(&self, may_apply: bool) -> NextStep {
        let fields = self.variant.contents.iter().map(|content| self.view.field(content.buffer));
        let Some(fields) = fields.collect::<Option<Vec<_>>>() else { return NextStep::Nothing };
        let starts: Vec<_> = self.plan.contents.iter().map(|&source| self.starts(source)).collect();
        match self.for_contents(&fields, &starts) {
            Some(next) => next,
            None if !may_apply && !self.variant.buffer_tests.is_empty() => {
                NextStep::Judge(Shown::Contents)
            }
            None => self.for_buffer_tests(&fields, &starts),
        }
    }

    /// The next step for the clause's contents, or `None` if they all match.
    fn for_contents(&self, fields: &[&FieldState], starts: &[&BTreeSet<u64>]) -> Option<NextStep> {
        let (contents, sources) = (&self.variant.contents, &self.plan.contents);
        let of_anchor =
            self.anchored.starts.first().copied().zip(self.anchored.starts.last().copied());
        let known = |nth: usize| {
            of_anchor
                .filter(|_| sources[nth] == Source::Anchor && self.anchored.incomplete.is_none())
        };
        let reaches = contents::reaches(contents, fields, known);

        let mut to_scan = Vec::new();
        let mut unsettled = None;
        for &number in &self.program.clauses[self.clause].chains {
            let chain = &self.program.chains[number];
            let field = fields[chain.keywords().next()?];
            let mut run = Run::new(chain, field.floor(number));
            run.advance(chain, &KnownOccurrences { field, starts });

            // More occurrences of a positive content can only make it hold, and of a negated one only fail.
            let could_change = |&nth: &usize| contents[nth].negated == run.holds;
            let is_missed = |nth: usize| {
                let unscanned = self.unscanned(sources[nth], reaches[nth].clone());
                !contents[nth].negated
                    && (reaches[nth].is_empty()
                        || (unscanned.is_none()
                            && self.incomplete(sources[nth]).is_none()
                            && starts[nth].range(reaches[nth].clone()).next().is_none()))
            };
            if chain.keywords().any(is_missed) {
                return Some(NextStep::Nothing);
            }
            let open: Vec<_> = chain
                .keywords()
                .filter(could_change)
                .filter_map(|nth| self.unscanned(sources[nth], reaches[nth].clone()))
                .collect();
            let hole =
                chain.keywords().filter(could_change).find_map(|nth| self.incomplete(sources[nth]));
            if !run.holds && open.is_empty() && hole.is_none() {
                return Some(NextStep::Nothing);
            }
            unsettled = unsettled.or(hole);
            to_scan.extend(open);
        }
        match to_scan.is_empty() {
            true => unsettled.map(NextStep::unsettled),
            false => Some(self.scans(to_scan)),
        }
    }

    fn for_buffer_tests(&self, fields: &[&FieldState], starts: &[&BTreeSet<u64>]) -> NextStep {
        let (mut sketch, mut to_scan) = (Sketch::new(), Vec::new());
        let is_opened = |buffer| {
            self.plan.opening.as_ref().is_some_and(|(terms, _)| terms.buffers.contains(&buffer))
        };
        let tested = self.variant.buffer_tests.iter().map(|tests| tests.buffer);
        let sketched = tested.filter(|&buffer| !is_opened(buffer));
        sketch.extend(sketched.map(|buffer| (buffer, Default::default())));
        for (buffer, keyword, source) in &self.plan.sketched {
            let window = self.view.field(*buffer).map_or(0..0, FieldState::window);
            let reach = window.start
                ..(window.end + 1).saturating_sub(keyword.text.len() as u64).max(window.start);
            if let Some(limit) = self.incomplete(*source) {
                return NextStep::unsettled(limit);
            }
            to_scan.extend(self.unscanned(*source, reach.clone()));
            sketch
                .entry(*buffer)
                .or_default()
                .insert(keyword.clone(), self.starts(*source).range(reach).copied().collect());
        }
        if !to_scan.is_empty() {
            return self.scans(to_scan);
        }

        let Some((terms, lock)) = &self.plan.opening else {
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
        // Tests on the raw stream include the contents, so the contents must lie in the stream's window.
        let raw_floor = if is_opened(Buffer::Raw) { self.view.raw.window().start } else { 0 };
        let contents = &self.variant.contents;
        let Some(witness) = contents::witness(contents, fields, starts, raw_floor) else {
            return self.for_later_contents(raw_floor);
        };
        if let Some(&limit) = self.answers.unopened.get(&self.clause) {
            return NextStep::unsettled(limit);
        }
        let positive = contents.iter().filter(|content| !content.negated);
        let locations = positive
            .zip(witness)
            .map(|(content, start)| bb_ruleset::location_of(content, start))
            .collect();
        NextStep::Ask(vec![PlannedAsk {
            locations,
            want: Want::Open(terms.clone(), parts),
            lock: *lock,
            group: None,
        }])
    }

    fn holds(&self, sketch: Sketch, starts: &[&BTreeSet<u64>]) -> NextStep {
        let contents = self.variant.contents.iter().zip(starts);
        let on_raw =
            contents.filter(|(content, _)| content.buffer == Buffer::Raw && !content.negated);
        let raw_starts = on_raw.filter_map(|(_, starts)| starts.last().copied()).collect();
        NextStep::Judge(Shown::Holds { sketch, raw_starts })
    }

    /// Looks for the contents inside the raw stream's window, as scanning stopped at an earlier match.
    fn for_later_contents(&self, raw_floor: u64) -> NextStep {
        let in_raw = || {
            let contents = self.variant.contents.iter().zip(&self.plan.contents);
            contents.filter(|(content, _)| content.buffer == Buffer::Raw)
        };
        let reach = |len: usize| raw_floor..(self.view.raw.len() + 1).saturating_sub(len as u64);
        let to_scan: Vec<_> = in_raw()
            .filter_map(|(content, &source)| {
                self.unscanned(source, reach(content.keyword.text.len()))
            })
            .collect();
        let is_anchor_gone = self.plan.buffer == Buffer::Raw
            && self.anchored.starts.last().is_none_or(|&start| start < raw_floor);
        if !to_scan.is_empty() && !is_anchor_gone {
            self.scans(to_scan)
        } else {
            in_raw()
                .find_map(|(_, &source)| self.incomplete(source))
                .map_or(NextStep::Nothing, NextStep::unsettled)
        }
    }

    fn starts(&self, source: Source) -> &BTreeSet<u64> {
        let Source::Scan { group, sought } = source else { return &self.anchored.starts };
        self.answers
            .scans
            .get(&group)
            .and_then(|results| results.starts.get(&sought))
            .unwrap_or(&NOWHERE)
    }

    fn incomplete(&self, source: Source) -> Option<Limit> {
        let Source::Scan { group, .. } = source else { return self.anchored.incomplete };
        self.answers.scans.get(&group)?.incomplete
    }

    fn unscanned(&self, source: Source, reach: Range<u64>) -> Option<Unscanned> {
        let Source::Scan { group, .. } = source else { return None };
        let is_small = reach.end.saturating_sub(reach.start) <= SMALL_SCAN;
        let ranges = match self.answers.scans.get(&group) {
            Some(results) => results.settled.missing(reach),
            None => Vec::from_iter((!reach.is_empty()).then_some(reach)),
        };
        (!ranges.is_empty()).then(|| Unscanned {
            group,
            ranges,
            is_small,
            is_found: !self.starts(source).is_empty(),
        })
    }

    /// Asks for the small scans first, then for the probes, or else for one keyword not yet found, as its
    /// absence spares the rest.
    fn scans(&self, mut to_scan: Vec<Unscanned>) -> NextStep {
        let Some(&start) = self.anchored.starts.last() else {
            return self.anchored.incomplete.map_or(NextStep::Nothing, NextStep::unsettled);
        };
        let serves = |unscanned: &Unscanned, negated: bool| {
            let contents = self.variant.contents.iter().zip(&self.plan.contents);
            let mut own = contents.filter(|(content, _)| content.negated == negated);
            own.any(|(_, source)| matches!(source, Source::Scan { group, .. } if *group == unscanned.group))
        };
        let is_needed = |unscanned: &&Unscanned| !unscanned.is_found && serves(unscanned, false);
        let is_probed = |unscanned: &Unscanned| {
            serves(unscanned, true) && unscanned.ranges[0].start < PROBE_LEN
        };
        let longest = to_scan
            .iter()
            .filter(is_needed)
            .max_by_key(|unscanned| self.index.screening.scan_groups[unscanned.group].len);
        if to_scan.iter().any(|unscanned| unscanned.is_small) {
            to_scan.retain(|unscanned| unscanned.is_small);
        } else if to_scan.iter().any(is_probed) {
            to_scan.retain(is_probed);
            for Unscanned { ranges, .. } in &mut to_scan {
                ranges.retain(|range| range.start < PROBE_LEN);
                ranges.iter_mut().for_each(|range| range.end = range.end.min(PROBE_LEN));
            }
        } else if let Some(&Unscanned { group, .. }) = longest {
            to_scan.retain(|unscanned| unscanned.group == group);
        }
        let anchor = &self.index.screening.anchors[self.plan.anchor];
        let need = |(group, scan)| PlannedAsk {
            locations: vec![Location { offset: start, ..anchor.location }],
            want: Want::Scan(scan),
            lock: anchor.lock.expect("a plan's anchor is no guard"),
            group: Some(group),
        };
        NextStep::Ask(
            to_scan.into_iter().flat_map(|unscanned| self.cut(unscanned)).map(need).collect(),
        )
    }

    fn cut(&self, Unscanned { group, mut ranges, is_small, .. }: Unscanned) -> Vec<(usize, Scan)> {
        let bb_ruleset::ScanGroup { buffer, len, fold, .. } =
            self.index.screening.scan_groups[group];
        // A few confirmations usually settle it. If they didn't, the keyword is everywhere.
        let results = self.answers.scans.get(&group);
        let has_found = results.is_some_and(|results| !results.starts.is_empty());
        let is_everywhere =
            ranges.len() > MAX_CONFIRMED * if has_found { 1 } else { MAX_CONFIRMED };
        if is_everywhere {
            ranges[0].end = ranges[ranges.len() - 1].end;
        }
        ranges.truncate(if is_everywhere { 1 } else { MAX_CONFIRMED });
        let mut scans = Vec::new();
        for range in ranges {
            let is_screened =
                results.is_some_and(|results| results.screened.missing(range.clone()).is_empty());
            let is_full = is_everywhere || is_screened || is_small;
            let tag_len = if is_full { FULL_TAG_LEN } else { SHORT_TAG_LEN };
            for from in range.clone().step_by(MAX_SCAN_POSITIONS as usize) {
                let count = (range.end - from).min(MAX_SCAN_POSITIONS.into()) as u32;
                scans.push((group, Scan { buffer, from, count, len, fold, tag_len }));
            }
        }
        scans
    }
}
