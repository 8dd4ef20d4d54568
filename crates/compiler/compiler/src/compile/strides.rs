//! Settles each lane, once it is known which anchors are in it.
//!
//! An anchor of `L` bytes needs only one window of width `w` in every `L − w + 1`. So a lane whose anchors
//! are all long gets wide windows, at the widest stride that loses none of them. In any lane, an anchor whose
//! windows already stand for too many places gets others.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use bb_asks::AnchorKind;
use bb_harmless::Model;
use bb_manifest::limits::{MAX_GARBLED_ENTRIES, MAX_TABLE_ENTRIES};
use bb_manifest::{Buffer, Direction};
use bb_rule::{Content, Rule, Stage, Variant};
use bb_ruleset::{Choices, Grid, LanePurpose, Pick, PriceCause, PriceSetter};

use super::fit::{Fitting, fit_with};
use super::grids::{self, LONG_ANCHOR, LaneId, WIDE};
use super::pick::{self, Picker};
use super::places::{Placed, Places};
use crate::RuleSet;

/// The least rarity of a wide window. All the windows of a stride are signed, so each shows some text.
const MIN_WIDE_WINDOW: f32 = 4.0;

/// The entries of a keyword's locks, in both directions.
const LOCK_ENTRIES: usize = 6;

/// The anchor of one variant that runs.
struct Anchor<'a> {
    rule: &'a Rule,
    nth: usize,
    pick: Pick,
    /// Why the variant has no pick after all.
    refusal: Option<&'static str>,
    /// The widest stride that the anchor allows its lane, and why.
    allows: (usize, PriceCause),
}

/// Fits the rules with the anchors that `picker` gives, and then settles their lanes.
pub fn fit(set: &RuleSet, choices: &Choices, model: &Model, picker: Picker<'_>) -> Fitting {
    let picked = RefCell::new(HashMap::new());
    let remember = |rule: &Rule, nth| {
        picked.borrow_mut().entry((rule.id(), nth)).or_insert_with(|| picker(rule, nth)).clone()
    };
    let first = fit_with(set, choices, &remember);
    let mut anchors = running_anchors(set, &first);
    if anchors.is_empty() {
        return first;
    }
    drop(first);

    // The shortest anchors have the fewest windows to choose from, and so choose first.
    anchors.sort_by_key(|anchor| anchor.content().keyword.text.len());
    let mut lanes = HashMap::<LaneId, Vec<&mut Anchor<'_>>>::new();
    for anchor in &mut anchors {
        lanes.entry(anchor.lane_if_wide()).or_default().push(anchor);
    }
    lanes.values_mut().for_each(|lane| widen(lane, choices, model));
    let mut places = Places::default();
    for anchor in anchors.iter_mut().filter(|anchor| anchor.pick.grid.width != WIDE) {
        anchor.make_room(&mut places, choices, model);
    }

    let price_setters = price_setters(&anchors);
    let outcome = |anchor: Anchor<'_>| {
        ((anchor.rule.id(), anchor.nth), anchor.refusal.map_or(Ok(anchor.pick), Err))
    };
    picked.borrow_mut().extend(anchors.into_iter().map(outcome));
    Fitting { price_setters, ..fit_with(set, choices, &remember) }
}

fn running_anchors<'a>(set: &'a RuleSet, fitting: &Fitting) -> Vec<Anchor<'a>> {
    let written = BTreeMap::from_iter(set.rules().map(|rule| (rule.id(), rule)));
    let running = fitting.rules.iter().chain(&fitting.copies);
    let mut anchors = Vec::new();
    for id in running.filter(|rule| rule.stage == Stage::Tags).map(Rule::id) {
        for (nth, pick) in fitting.picks.get(&id).into_iter().flatten().enumerate() {
            let Some(pick) = pick.clone() else { continue };
            let rule = written[&id];
            let len = rule.variants[nth].contents[pick.content].keyword.text.len();
            let stride = if len < LONG_ANCHOR { 0 } else { len + 1 - usize::from(WIDE) };
            anchors.push(Anchor {
                rule,
                nth,
                pick,
                refusal: None,
                allows: (stride, PriceCause::Length),
            });
        }
    }
    anchors
}

/// Gives the anchors of a lane wide windows, if that saves tags.
fn widen(lane: &mut [&mut Anchor<'_>], choices: &Choices, model: &Model) {
    if lane.iter().any(|anchor| anchor.allows.0 == 0) {
        return;
    }
    // The variants of a keyword all have the same windows.
    let mut texts = Vec::<(Vec<f32>, Vec<usize>)>::new();
    let mut numbers = HashMap::new();
    for (index, anchor) in lane.iter_mut().enumerate() {
        let content = anchor.content();
        let buffer =
            if anchor.kind() == AnchorKind::Keyword { Buffer::Raw } else { content.buffer };
        let key = (buffer, &content.keyword, content.is_at_start(), content.at_end);
        let number = *numbers.entry(key).or_insert_with(|| {
            let content = Content { buffer, ..content.clone() };
            texts.push((pick::rarities(&content, anchor.wide_grid(1), model), Vec::new()));
            texts.len() - 1
        });
        let (rarities, users) = &mut texts[number];
        users.push(index);
        let rare_runs = rarities.split(|&rarity| rarity < MIN_WIDE_WINDOW);
        let longest = rare_runs.map(<[f32]>::len).max().unwrap_or(0);
        let cause = if longest < anchor.allows.0 { PriceCause::Common } else { PriceCause::Length };
        anchor.allows = (longest, cause);
    }

    let most_entries = if choices.uses_table { MAX_TABLE_ENTRIES } else { MAX_GARBLED_ENTRIES };
    let room = (most_entries as usize * 3 / 4 / texts.len()).saturating_sub(LOCK_ENTRIES);
    let allowed = lane.iter().map(|anchor| anchor.allows.0);
    let widest = allowed.fold(room.min(choices.max_stride.into()), usize::min) as u8;
    let narrow = lane.iter().map(|anchor| anchor.pick.grid.stride).max().unwrap_or(1);
    for stride in (narrow + 1..=widest).rev() {
        let mut places = Places::default();
        let mut choose = |(rarities, users): &(Vec<f32>, Vec<usize>)| {
            lane[users[0]].wide_windows(rarities, stride, &mut places).ok_or(users[0])
        };
        match texts.iter().map(&mut choose).collect::<Result<Vec<_>, _>>() {
            Err(index) => lane[index].allows = (usize::from(stride) - 1, PriceCause::Shared),
            Ok(all_windows) => {
                for (windows, (_, users)) in all_windows.iter().zip(&texts) {
                    users.iter().for_each(|&index| lane[index].set_wide(stride, windows, model));
                }
                return;
            }
        }
    }
}

/// For each lane, the anchor that allows it the least stride, unless something else keeps it narrower.
fn price_setters(anchors: &[Anchor<'_>]) -> HashMap<LaneId, PriceSetter> {
    let mut least = HashMap::<LaneId, &Anchor<'_>>::new();
    for anchor in anchors.iter().filter(|anchor| anchor.refusal.is_none()) {
        let known =
            least.entry(grids::lane_id(anchor.pick.grid, anchor.direction())).or_insert(anchor);
        if anchor.allows.0 < known.allows.0 {
            *known = anchor;
        }
    }
    let setter = |(lane, anchor): (LaneId, &Anchor<'_>)| {
        let (stride, cause) = anchor.allows;
        let len = anchor.content().keyword.text.len();
        let cause = if stride > lane.0.stride.into() { PriceCause::Limit } else { cause };
        (lane, PriceSetter { place: anchor.rule.place.clone(), len, cause })
    };
    least.into_iter().map(setter).collect()
}

impl<'a> Anchor<'a> {
    fn variant(&self) -> &'a Variant {
        &self.rule.variants[self.nth]
    }

    fn content(&self) -> &'a Content {
        &self.variant().contents[self.pick.content]
    }

    fn direction(&self) -> Direction {
        self.variant().direction
    }

    fn kind(&self) -> AnchorKind {
        grids::kind_of(self.rule, self.variant())
    }

    fn placed(&self) -> Placed<'a> {
        Placed { content: self.content(), direction: self.direction(), kind: self.kind() }
    }

    fn wide_grid(&self, stride: u8) -> Grid {
        grids::wide(self.rule, self.variant(), self.pick.grid, stride)
    }

    /// Names the anchors that are widened together. Long keywords leave the lanes of rules.
    fn lane_if_wide(&self) -> LaneId {
        let grid = match self.wide_grid(1) {
            wide @ Grid { purpose: LanePurpose::Keywords | LanePurpose::UploadKeywords, .. } => {
                wide
            }
            _ => self.pick.grid,
        };
        grids::lane_id(grid, self.direction())
    }

    /// The rarest `stride` windows in a row that have room in `places`, to which they are added.
    fn wide_windows(
        &self,
        rarities: &[f32],
        stride: u8,
        places: &mut Places,
    ) -> Option<Vec<usize>> {
        let grid = self.wide_grid(stride);
        let mut runs = Vec::from_iter(pick::runs(rarities, grid));
        runs.retain(|&(_, rarity)| rarity >= MIN_WIDE_WINDOW);
        runs.sort_by(|a, b| b.1.total_cmp(&a.1));
        let mut runs =
            runs.into_iter().map(|(first, _)| Vec::from_iter(first..first + usize::from(stride)));
        let windows = runs.find(|windows| places.have_room(self.placed(), grid, windows))?;
        places.add(self.placed(), grid, &windows);
        Some(windows)
    }

    fn set_wide(&mut self, stride: u8, windows: &[usize], model: &Model) {
        (self.pick.grid, self.pick.windows) = (self.wide_grid(stride), windows.to_vec());
        self.pick.guards = pick::guards(self.variant(), &self.pick, model);
    }

    /// Picks again if the anchor's windows have no room in `places`, and adds them there.
    fn make_room(&mut self, places: &mut Places, choices: &Choices, model: &Model) {
        let (direction, kind) = (self.direction(), self.kind());
        let has_room = |content: &Content, grid, windows: &[usize]| {
            places.have_room(Placed { content, direction, kind }, grid, windows)
        };
        if !has_room(self.content(), self.pick.grid, &self.pick.windows) {
            match pick::best_with_room(self.rule, self.variant(), choices, model, &has_room) {
                Ok(pick) => self.pick = pick,
                Err(_) => return self.refusal = Some(pick::SHARED),
            }
        }
        places.add(self.placed(), self.pick.grid, &self.pick.windows);
    }
}
