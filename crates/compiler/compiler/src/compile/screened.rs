//! The `screened` profile: tags show only an anchor's windows, and the rest is asked for.

use std::collections::{BTreeSet, HashMap};

use bb_asks::{Lock, Placement, Terms};
use bb_manifest::{Asking, Buffer, Direction, Entry, Field, Privacy};
use bb_rule::{Content, Keyword, Rule, Stage, Unsupported, Variant};
use bb_ruleset::{Anchor, AskPlan, Choices, Grid, Pick, Picks, ScanGroup, Screening, Source};
use bb_tokenizer::padded;

use super::layout::{LaneKind, Layout};
use super::needs::{opened_buffers, shows_all, sketched};
use super::pick::{self, Picker};
use super::stage::{keep_variants, refuse_handshake_tests};

/// The budgets of a manifest. Twice the usual depth of a response is retained, and the reserve pays
/// for about eight scans of one.
const BUDGETS: Asking = Asking {
    fields: Vec::new(),
    openable: Vec::new(),
    retained: 2 << 20,
    weight_per_batch: 3072,
    reserve: 16 << 20,
    refill: 2,
};

/// The most port ranges in an opening's terms. With more, the last range is widened to cover the rest.
const MAX_PORT_RANGES: usize = 64;

pub fn fit(
    rule: &Rule,
    choices: &Choices,
    picker: Picker<'_>,
    picks: &mut Picks,
) -> Result<Rule, Unsupported> {
    refuse_handshake_tests(rule)?;
    let pick = |nth, variant: &Variant| {
        let on_raw = || variant.buffer_tests.iter().filter(|tests| tests.buffer == Buffer::Raw);
        if !needs_anchor(variant) {
            Ok(None)
        } else if on_raw().any(|tests| !tests.transforms.is_empty()) {
            Err("it transforms the raw stream")
        } else {
            // Pick first, so that no one asks users for probable cause in vain.
            let pick = picker(rule, nth)?;
            let is_allowed =
                choices.privacy > Privacy::ExactMatch || opened_buffers(rule, variant).is_empty();
            is_allowed.then_some(Some(pick)).ok_or("it needs the text itself, as for `pcre` or a script, and so `--privacy probable-cause`")
        }
    };
    let mut picked = Vec::new();
    let fitted = keep_variants(rule, Stage::Tags, |nth, variant| {
        let outcome = pick(nth, variant);
        picked.push(outcome.clone().unwrap_or_default());
        outcome.map(drop)
    })?;
    picks.insert(rule.id(), picked);
    Ok(fitted)
}

fn needs_anchor(variant: &Variant) -> bool {
    !variant.contents.is_empty() || !variant.buffer_tests.is_empty()
}

/// Signs windows, locks and scans.
#[derive(Default)]
pub struct Leads {
    pub screening: Screening,
    anchors: HashMap<(Lock, u8, Vec<usize>, bool), usize>,
    sweeps: HashMap<(usize, Buffer, usize, bool), usize>,
    fields: BTreeSet<Field>,
    openable: BTreeSet<Field>,
}

impl Leads {
    pub fn add(&mut self, rule: &mut Rule, picks: &[Option<Pick>], layout: &mut Layout) {
        // Such rules depend on when either side sends, or how much.
        let reads_turns = rule
            .variants
            .iter()
            .flat_map(|variant| &variant.buffer_tests)
            .any(|tests| tests.buffer == Buffer::Raw);
        if reads_turns || rule.is_bare() || !rule.conditions.is_empty() {
            self.fields
                .extend(Direction::BOTH.map(|direction| Field { direction, buffer: Buffer::Raw }));
        }
        // A variant that was left out has no pick.
        let mut picks = picks.iter().flatten();
        for nth in 0..rule.variants.len() {
            let variant = &rule.variants[nth];
            let pick = if needs_anchor(variant) { picks.next() } else { None };
            self.fields.extend(
                variant.buffers().map(|buffer| Field { direction: variant.direction, buffer }),
            );
            rule.variants[nth].lead = pick.map(|pick| {
                let lead = self.lead(rule, variant, pick, layout);
                self.screening.plans.push(lead);
                self.screening.plans.len() - 1
            });
        }
    }

    pub fn asking(&self) -> Asking {
        Asking {
            fields: self.fields.iter().copied().collect(),
            openable: self.openable.iter().copied().collect(),
            ..BUDGETS
        }
    }

    fn lead(
        &mut self,
        rule: &Rule,
        variant: &Variant,
        pick: &Pick,
        layout: &mut Layout,
    ) -> AskPlan {
        let (direction, content) = (variant.direction, &variant.contents[pick.content]);
        let field = Field { direction, buffer: content.buffer };
        let lock = lock_of(direction, None, [content]);
        let lane = layout.lane(LaneKind::Windows(pick.grid, direction), field);
        if pick.grid == pick::OFF_WEB {
            layout.add_ports(lane, pick::own_ports(rule, variant).unwrap_or_default());
        }
        let mut number = |content: &Content, windows: &Vec<usize>, is_guard: bool| {
            let lock = lock_of(direction, None, [content]);
            *self.anchors.entry((lock, lane, windows.clone(), is_guard)).or_insert_with(|| {
                let location = bb_ruleset::location_of(content, 0);
                let covers = covers(content, pick.grid, windows, lane, layout);
                let lock = (!is_guard).then(|| layout.triple(lock.entries()));
                self.screening.anchors.push(Anchor { field, location, covers, lock });
                self.screening.anchors.len() - 1
            })
        };
        let anchor = number(content, &pick.windows, false);
        let guards = pick
            .guards
            .iter()
            .map(|(nth, windows)| number(&variant.contents[*nth], windows, true))
            .collect();
        let mut source = |buffer, keyword: &Keyword| match shows_all(content, buffer, keyword) {
            true => Source::Anchor,
            false => self.scan(
                anchor,
                buffer,
                keyword,
                layout.triple(lock.entries_to_find(buffer, keyword.fold, &keyword.text)),
            ),
        };
        let contents = (variant.contents.iter().enumerate())
            .map(|(nth, other)| {
                if nth == pick.content {
                    Source::Anchor
                } else {
                    source(other.buffer, &other.keyword)
                }
            })
            .collect();
        let sketched = sketched(rule, variant)
            .map(|(buffer, keyword)| (buffer, keyword.clone(), source(buffer, keyword)))
            .collect();

        let buffers = Vec::from_iter(opened_buffers(rule, variant));
        self.openable.extend(buffers.iter().map(|&buffer| Field { direction, buffer }));
        let opening = (!buffers.is_empty()).then(|| {
            let positive = || variant.contents.iter().filter(|content| !content.negated);
            let placements = positive()
                .map(|&Content { relative, from, span, .. }| Placement { relative, from, span })
                .collect();
            let mut ports = rule.header.server_ports(direction);
            if ports.len() > MAX_PORT_RANGES {
                ports[MAX_PORT_RANGES - 1].1 = ports[ports.len() - 1].1;
                ports.truncate(MAX_PORT_RANGES);
            }
            let terms = Terms { buffers, placements, ports };
            let lock = layout.triple(lock_of(direction, Some(&terms), positive()).entries());
            (terms, lock)
        });
        AskPlan { anchor, guards, contents, sketched, opening }
    }

    fn scan(&mut self, anchor: usize, buffer: Buffer, keyword: &Keyword, sought: u32) -> Source {
        let (len, fold, sweeps) =
            (keyword.text.len(), keyword.fold, &mut self.screening.scan_groups);
        let sweep = *self.sweeps.entry((anchor, buffer, len, fold)).or_insert_with(|| {
            sweeps.push(ScanGroup { buffer, len: len as u32, fold, sought: Vec::new() });
            sweeps.len() - 1
        });
        if !sweeps[sweep].sought.contains(&sought) {
            sweeps[sweep].sought.push(sought);
        }
        Source::Scan { group: sweep, sought }
    }
}

fn lock_of<'a>(
    direction: Direction,
    terms: Option<&Terms>,
    contents: impl IntoIterator<Item = &'a Content>,
) -> Lock {
    Lock::new(
        direction,
        terms,
        contents
            .into_iter()
            .map(|content| (bb_ruleset::location_of(content, 0), &content.keyword.text[..])),
    )
}

fn covers(
    anchor: &Content,
    grid: Grid,
    windows: &[usize],
    lane: u8,
    layout: &mut Layout,
) -> Vec<Vec<(u32, u32)>> {
    let (text, width) = (pick::text_of(grid, anchor), grid.width.into());
    let mut sign = |end: usize, window: &[u8]| {
        (end as u32, layout.number(Entry::token(lane, padded::token(window))))
    };
    if windows.is_empty() {
        // The byte after a keyword is often the start of a secret, and the one before it seldom is.
        let before = (0..=u8::MAX).filter(|byte| !byte.is_ascii_uppercase()).chain([padded::START]);
        return before.map(|byte| vec![sign(text.len(), &[&[byte], &text[..]].concat())]).collect();
    }
    let markers = if anchor.is_at_start() { width - 1 } else { 0 };
    let windows = Vec::from_iter(
        windows.iter().map(|&start| sign(start + width - markers, &text[start..][..width])),
    );
    windows.chunks(if grid.stride == 1 { windows.len() } else { 1 }).map(<[_]>::to_vec).collect()
}
