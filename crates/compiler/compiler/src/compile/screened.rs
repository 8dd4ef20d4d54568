//! The `screened` profile: tags show only an anchor's windows, and the rest is asked for.

use std::collections::{BTreeSet, HashMap};

use bb_asks::{AnchorKind, Location, Lock, Placement, Terms};
use bb_manifest::limits::MAX_CONTENT_LEN;
use bb_manifest::{Asking, Buffer, Direction, Entry, Field, Privacy};
use bb_rule::{Content, Keyword, Rule, Stage, Unsupported, Variant};
use bb_ruleset::{Anchor, AskPlan, Choices, Pick, Picks, ScanGroup, Screening, Source};

use super::grids;
use super::layout::{LaneKind, Layout};
use super::needs::{opened_buffers, shows_all, sketched};
use super::pick::Picker;
use super::places::Placed;
use super::stage::{keep_variants, refuse_handshake_tests};

const WEIGHT_PER_BATCH: u32 = 3072;

/// The budgets of a manifest. Twice the usual depth of a response is retained, and the reserve pays
/// at first for a dozen scans of one. A script with `collectGarbage` in it can need as many.
const BUDGETS: Asking = Asking {
    fields: Vec::new(),
    openable: Vec::new(),
    retained: 2 << 20,
    weight_per_batch: WEIGHT_PER_BATCH,
    reserve: 32 << 20,
    refill: 8,
};

/// The budgets of a manifest whose rules need no scan and no opening.
const CONFIRMING: Asking = Asking {
    fields: Vec::new(),
    openable: Vec::new(),
    retained: MAX_CONTENT_LEN as u32,
    weight_per_batch: WEIGHT_PER_BATCH,
    reserve: 0,
    refill: 0,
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
    });
    let fitted = fitted.map_err(|refusal| match &*refusal.reason {
        super::pick::TOO_SHORT => rule.unsupported(super::pick::explain_too_short(rule, choices)),
        _ => refusal,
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
        let only_confirms = self.screening.scan_groups.is_empty() && self.openable.is_empty();
        Asking {
            fields: self.fields.iter().copied().collect(),
            openable: self.openable.iter().copied().collect(),
            ..if only_confirms { CONFIRMING } else { BUDGETS }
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
        let kind = grids::kind_of(rule, variant);
        let location_of = |content: &Content| {
            let buffer = if kind == AnchorKind::Keyword { Buffer::Raw } else { content.buffer };
            Location { buffer, ..bb_ruleset::location_of(content, 0) }
        };
        let lock_of = |content: &Content| {
            Lock::of_anchor(direction, kind, location_of(content), &content.keyword.text)
        };
        let lock = lock_of(content);
        let lane = layout.lane(LaneKind::Windows(grids::lane_id(pick.grid, direction)), field);
        if pick.grid == grids::OFF_WEB {
            layout.add_ports(lane, grids::own_ports(rule, variant).unwrap_or_default());
        }
        layout.places.add(Placed { content, direction, kind }, pick.grid, &pick.windows);
        let mut number = |content: &Content, windows: &Vec<usize>, is_guard: bool| {
            let lock = lock_of(content);
            *self.anchors.entry((lock, lane, windows.clone(), is_guard)).or_insert_with(|| {
                let mut sign = |(end, token)| (end, layout.number(Entry::token(lane, token)));
                let covers = grids::covers(content, pick.grid, windows).into_iter();
                let covers =
                    covers.map(|cover| cover.into_iter().map(&mut sign).collect()).collect();
                let lock = (!is_guard).then(|| layout.triple(lock.entries()));
                let location = location_of(content);
                self.screening.anchors.push(Anchor { direction, kind, location, covers, lock });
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
            let texts =
                positive().map(|own| (bb_ruleset::location_of(own, 0), &own.keyword.text[..]));
            let lock = layout.triple(Lock::new(direction, Some(&terms), texts).entries());
            (terms, lock)
        });
        AskPlan { anchor, buffer: content.buffer, guards, contents, sketched, opening }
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
