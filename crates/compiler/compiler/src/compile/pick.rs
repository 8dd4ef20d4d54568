//! Picks a variant's anchor and its windows, and refuses what harmless traffic would unlock.
//!
//! Rarity is in bits: `n` bits is once in `2^n` messages. It is judged for a greedy
//! middlebox, which asks wherever it has a lock, whatever else the rule says.

use std::collections::HashSet;

use bb_harmless::{Model, usual_len_bits};
use bb_rule::{Action, Content, Rule, Variant};
use bb_ruleset::{Choices, Grid, LanePurpose, Pick};
use bb_tokenizer::padded::marked;

use super::grids::{self, OFF_WEB, STREAM, text_of};
use super::needs::{needs_scan, opened_buffers};

/// The two refusals that depend on the model of harmless traffic.
pub const COMMON: &str = "its contents are common in harmless traffic";
pub const OFTEN_OPENED: &str = "harmless traffic would often be opened for it";

/// The refusal of an anchor whose windows stand for too many places already.
pub const SHARED: &str =
    "each part of its text is also in eight other keywords or contents, of other lengths";

/// The least rarity of an anchor with a scan under it.
const MIN_ANCHOR: f32 = 4.0;

/// The least rarity of an opening's contents together. In a body, that is 40 bits of surprise.
const MIN_OPENING: f32 = 24.0;

/// The least rarity of a guard's window.
const MIN_GUARD: f32 = 7.0;

/// The bits that a window of letters in a body loses, as some trade may use that word far more than the samples.
const WORD_PENALTY: f32 = 2.0;

const MAX_GUARDS: usize = 2;

/// The rarity past which a window is no better. For a whole content the cap is twice this.
const RARE_ENOUGH: f32 = 24.0;

/// Gives the pick for a rule's nth variant, or why there is none.
pub type Picker<'a> = &'a dyn Fn(&Rule, usize) -> Result<Pick, &'static str>;

/// Whether these windows of a content can be signed in a grid.
pub type HasRoom<'a> = &'a dyn Fn(&Content, Grid, &[usize]) -> bool;

/// The least rarity of an anchor's first window, and of any more.
fn least_rarities(grid: Grid) -> (f32, f32) {
    match grid.purpose {
        // The model knows only the Web, where three bytes are seldom rare.
        _ if grid == OFF_WEB => (-6.0, 11.0),
        LanePurpose::Heads => (2.0, 14.0),
        _ => (1.0, 11.0),
    }
}

/// Whether `pick` could have been made for `variant`.
pub fn suits(pick: &Pick, rule: &Rule, variant: &Variant, choices: &Choices) -> bool {
    let Some(anchor) = variant.contents.get(pick.content) else { return false };
    let width = usize::from(pick.grid.width);
    let has_windows = |content: &Content, windows: &[usize]| {
        let len = text_of(pick.grid, content).len();
        !content.negated
            && content.buffer == anchor.buffer
            && (!windows.is_empty() || len + 1 == width)
            && windows.iter().all(|&start| start.saturating_add(width) <= len)
    };
    let stride = pick.grid.stride.clamp(1, choices.max_stride.max(1));
    let is_allowed =
        |narrow: Grid| [narrow, grids::wide(rule, variant, narrow, stride)].contains(&pick.grid);
    grids::narrow(rule, variant, anchor.buffer, choices).into_iter().any(is_allowed)
        && has_windows(anchor, &pick.windows)
        && pick.guards.iter().all(|(nth, windows)| {
            variant.contents.get(*nth).is_some_and(|guard| has_windows(guard, windows))
        })
}

pub fn best(
    rule: &Rule,
    variant: &Variant,
    choices: &Choices,
    model: &Model,
) -> Result<Pick, &'static str> {
    best_with_room(rule, variant, choices, model, &|_, _, _| true)
}

pub const TOO_SHORT: &str = "no content is long enough to look for";

/// Says how far the longest of a rule's contents is from being long enough.
pub fn explain_too_short(rule: &Rule, choices: &Choices) -> String {
    let lengths = rule.variants.iter().filter_map(|variant| {
        let positive = variant.contents.iter().filter(|content| !content.negated);
        let lengths = positive.filter_map(|content| {
            let grids = grids::narrow(rule, variant, content.buffer, choices);
            let least = |grid: &Grid| usize::from(grid.width) + usize::from(grid.stride) - 1;
            let follows_any_byte =
                matches!(grids[..], [Grid { stride: 1, .. }]) && content.buffer.is_streamed();
            let needed = grids.iter().map(least).min()? - usize::from(follows_any_byte);
            Some((content.keyword.text.len(), needed))
        });
        lengths.max_by_key(|(len, _)| *len)
    });
    match lengths.filter(|(len, needed)| len < needed).max_by_key(|(_, needed)| *needed) {
        Some((len, needed)) => {
            format!("{TOO_SHORT}: the longest has {len} bytes, and its buffer needs {needed}")
        }
        None => format!("{TOO_SHORT}: that takes 3 to 9 bytes by its buffer"),
    }
}

/// Like [`best`], among the windows that have room.
pub fn best_with_room(
    rule: &Rule,
    variant: &Variant,
    choices: &Choices,
    model: &Model,
    has_room: HasRoom<'_>,
) -> Result<Pick, &'static str> {
    let positive = || variant.contents.iter().enumerate().filter(|(_, content)| !content.negated);
    let mut options = Vec::new();
    let mut refusal = TOO_SHORT;
    for (content, anchor) in positive() {
        let grids = grids::narrow(rule, variant, anchor.buffer, choices);
        let rarity = rarity_of(anchor, model);
        let after_any_byte = || match grids[..] {
            [grid @ Grid { stride: 1, width, .. }]
                if anchor.buffer.is_streamed()
                    && anchor.keyword.text.len() + 1 == usize::from(width) =>
            {
                Some((grid, Vec::new(), rarity))
            }
            _ => None,
        };
        let Some((grid, windows, window_rarity)) = (grids.iter())
            .find_map(|&grid| best_windows(anchor, grid, model, has_room))
            .or_else(after_any_byte)
            .filter(|(grid, windows, _)| has_room(anchor, *grid, windows))
        else {
            continue;
        };
        // If such a keyword is common, the operator hears of it at once.
        let is_whole_rule = variant.buffers().count() == 1 && rule.action == Action::Drop;
        if (window_rarity < least_rarities(grid).0 && !is_whole_rule)
            || (rarity < MIN_ANCHOR && needs_scan(rule, variant, content))
        {
            refusal = COMMON;
            continue;
        }
        // An anchor in a head would have a whole body scanned, with no guard.
        let reach = if anchor.buffer.is_streamed() { RARE_ENOUGH / 2.0 } else { 0.0 };
        let cost = match (windows.len(), grid.width < STREAM.width) {
            (0, _) => 3.0 * RARE_ENOUGH,
            (_, is_narrow) => 8.0 * f32::from(is_narrow),
        };
        let worth = rarity.min(2.0 * RARE_ENOUGH) + window_rarity.min(RARE_ENOUGH) + reach - cost;
        options.push((worth, Pick { content, grid, windows, guards: Vec::new() }));
    }
    let (_, mut pick) = options.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).ok_or(refusal)?;
    if !opened_buffers(rule, variant).is_empty()
        && joint_rarity(positive().map(|(_, content)| content), model) < MIN_OPENING
    {
        return Err(OFTEN_OPENED);
    }
    pick.guards = guards(variant, &pick, model);
    Ok(pick)
}

/// Picks other contents whose rarest windows must hit before a scan, as scanning a body costs more than its tags.
pub fn guards(variant: &Variant, pick: &Pick, model: &Model) -> Vec<(usize, Vec<usize>)> {
    let anchor = &variant.contents[pick.content];
    let others = variant.contents.iter().enumerate().filter(|(_, other)| {
        anchor.buffer.is_streamed()
            && other.buffer == anchor.buffer
            && !other.negated
            && other.keyword != anchor.keyword
    });
    let mut guards = Vec::from_iter(others.filter_map(|(content, other)| {
        let (first, rarity) = rarest_run(&rarities(other, pick.grid, model), pick.grid)?;
        (rarity >= MIN_GUARD).then(|| {
            (rarity, content, Vec::from_iter(first..first + usize::from(pick.grid.stride)))
        })
    }));
    guards.sort_by(|a, b| b.0.total_cmp(&a.0));
    guards.into_iter().take(MAX_GUARDS).map(|(_, content, windows)| (content, windows)).collect()
}

/// The windows of `anchor` to sign, and the rarity of their hits. `None` if it is too short.
fn best_windows(
    anchor: &Content,
    grid: Grid,
    model: &Model,
    has_room: HasRoom<'_>,
) -> Option<(Grid, Vec<usize>, f32)> {
    let (mut rarities, stride) = (rarities(anchor, grid, model), usize::from(grid.stride));
    for (start, rarity) in rarities.iter_mut().enumerate() {
        if !has_room(anchor, grid, &[start]) {
            *rarity = f32::NEG_INFINITY;
        }
    }
    let (first, best) = rarest_run(&rarities, grid).filter(|(_, best)| best.is_finite())?;
    let mut windows = Vec::from_iter(first..first + stride);

    // One short tag often matches by chance. More windows spare an ask, and each shows more text.
    let most = if anchor.buffer.is_streamed() && best < RARE_ENOUGH / 2.0 { 3 } else { 2 };
    let least = least_rarities(grid).1;
    while stride == 1 && windows.len() < most {
        let novelty = |start: usize| {
            windows
                .iter()
                .map(|other| other.abs_diff(start))
                .min()
                .map_or(0, |gap| gap.min(grid.width.into()))
        };
        let others = rarities
            .iter()
            .enumerate()
            .filter(|&(start, &rarity)| rarity >= least && novelty(start) > 0);
        let Some((start, _)) = others
            .map(|(start, rarity)| (start, rarity + novelty(start) as f32))
            .max_by(|a, b| a.1.total_cmp(&b.1))
        else {
            break;
        };
        windows.push(start);
    }
    windows.sort_unstable();
    Some((grid, windows, best))
}

/// The rarity of each window of a content.
pub fn rarities(content: &Content, grid: Grid, model: &Model) -> Vec<f32> {
    let rarity = |window: &[u8]| {
        // The model knows a field's edge by one marker.
        let repeats = |pair: &&[u8; 2]| pair[0] == pair[1] && pair[0].is_ascii_uppercase();
        let first = window.array_windows().take_while(repeats).count();
        let spare = window.array_windows().rev().take_while(repeats).count();
        let is_wordy = window.iter().all(|&byte| byte.is_ascii_lowercase() || byte == b' ');
        let penalty = if is_wordy && content.buffer.is_streamed() { WORD_PENALTY } else { 0.0 };
        model.rarity(content.buffer, &window[first..window.len() - spare]) - penalty
    };
    text_of(grid, content).windows(grid.width.into()).map(rarity).collect()
}

/// The first of the best windows in a row of which one is sure to be cut, and the least rarity there.
fn rarest_run(rarities: &[f32], grid: Grid) -> Option<(usize, f32)> {
    runs(rarities, grid).max_by(|a, b| a.1.total_cmp(&b.1))
}

/// The first of each run of a stride's windows, and the least rarity there.
pub fn runs(rarities: &[f32], grid: Grid) -> impl Iterator<Item = (usize, f32)> {
    let runs = rarities.windows(grid.stride.into());
    runs.map(|run| run.iter().copied().fold(f32::MAX, f32::min)).enumerate()
}

/// The rarity of all contents in their places. They tend to come together, so all but the rarest count half.
fn joint_rarity<'a>(contents: impl Iterator<Item = &'a Content>, model: &Model) -> f32 {
    let rarity = |content: &Content| {
        let is_at_edge = content.is_at_start() || content.at_end;
        let places = content
            .span
            .filter(|_| !is_at_edge)
            .map(|span| (span + 1).saturating_sub(content.keyword.text.len() as u32));
        let freedom = places.map_or(f32::MAX, |places| places.max(1).ilog2() as f32);
        // What is common in a head may always be in that very place.
        let fixity = if content.buffer.is_streamed() {
            (usual_len_bits(content.buffer) - freedom).max(0.0)
        } else {
            0.0
        };
        (rarity_of(content, model) + fixity).max(0.0)
    };
    // The same bytes can serve for a content that is repeated in no particular place.
    let mut seen = HashSet::new();
    let contents = contents
        .filter(|content| seen.insert((content.buffer, &content.keyword)) || content.relative);
    let (sum, most) =
        contents.map(rarity).fold((0.0, 0.0), |(sum, most), bits| (sum + bits, bits.max(most)));
    (sum + most) / 2.0
}

fn rarity_of(content: &Content, model: &Model) -> f32 {
    model.rarity(
        content.buffer,
        &marked(&content.keyword.text, content.is_at_start(), content.at_end, 1),
    )
}
