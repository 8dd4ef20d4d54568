//! The `classic` profile: keywords are covered by 8-byte fragments.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use bb_manifest::{Buffer, Entry, Field, Privacy, Shape, TOKEN_LEN};
use bb_rule::{Action, Condition, Content, Keyword, Rule, Stage, Unsupported, Variant, Weakness};
use bb_ruleset::{Choices, Cover};

use super::layout::{LaneKind, Layout};

const NEEDS_EDGES: &str = "a content may be missed inside a longer word";

pub fn fit(rule: &Rule, choices: &Choices) -> Result<Rule, Unsupported> {
    match on_tags(rule.clone(), choices.shape) {
        Ok(fitted)
            if fitted.weakened.iter().all(|weakness| {
                weakness.how == NEEDS_EDGES || rule.weakened.contains(weakness)
            }) =>
        {
            Ok(fitted)
        }
        outcome => on_plaintext(rule, choices).map_or(outcome, Ok),
    }
}

/// The rule as it runs after probable cause, if it may.
pub fn on_plaintext(rule: &Rule, choices: &Choices) -> Option<Rule> {
    let is_allowed = choices.privacy == Privacy::ProbableCause && rule.action != Action::Pass;
    let screen = is_allowed.then(|| screen(rule)).flatten()?;
    let mut rule = rule.clone();
    rule.weakened
        .extend(needs_edges(&screen, choices.shape).then(|| Weakness::everywhere(NEEDS_EDGES)));
    Some(rule)
}

/// Removes from a rule what tags cannot show, and records how that weakens it.
fn on_tags(mut rule: Rule, shape: Shape) -> Result<Rule, Unsupported> {
    let contents = || rule.variants.iter().flat_map(|variant| &variant.contents);
    let buffer_tests = || rule.variants.iter().flat_map(|variant| &variant.buffer_tests);
    let needs_text = buffer_tests().next().is_some()
        || rule
            .conditions
            .iter()
            .any(|c| !matches!(c, Condition::Packet(_) | Condition::Address(..)));
    let lacks_text = |variant: &Variant| {
        variant.contents.iter().all(|content| content.negated || is_short(content))
    };
    let refusal = if rule.variants.iter().any(lacks_text) && (needs_text || !rule.is_bare()) {
        Some("it has no text of 8 bytes or more to look for")
    } else if contents().any(|content| content.fast_pattern && is_short(content)) {
        // What is left without it is typically common text, which would raise alerts on everything.
        Some("its fast_pattern is shorter than 8 bytes")
    } else if needs_text {
        Some(
            "it needs the text itself, as for `pcre` or a script, and so `--privacy probable-cause`",
        )
    } else {
        None
    };
    if let Some(reason) = refusal {
        return Err(rule.unsupported(reason));
    }
    if contents().any(is_short) {
        rule.weakened.push(Weakness::everywhere(
            "contents shorter than 8 bytes are left out, so it matches more",
        ));
    }
    rule.weakened.extend(needs_edges(&rule, shape).then(|| Weakness::everywhere(NEEDS_EDGES)));
    rule.stage = Stage::Tags;
    for variant in &mut rule.variants {
        // The buffers whose last positive content was left out, so nothing can count from it.
        let mut without_base = BTreeSet::<Buffer>::new();
        variant.contents.retain_mut(|content| {
            let lost_base = content.relative && without_base.contains(&content.buffer);
            if content.negated {
                return !lost_base && !is_short(content);
            }
            if lost_base {
                (content.relative, content.from, content.span) = (false, 0, None);
            }
            match is_short(content) {
                true => without_base.insert(content.buffer),
                false => without_base.remove(&content.buffer),
            };
            !is_short(content)
        });
    }
    Ok(rule)
}

/// The rule's long contents, anywhere in their buffers. Whatever matches the rule matches this.
pub fn screen(rule: &Rule) -> Option<Rule> {
    let mut screen = Rule {
        gid: rule.gid,
        sid: rule.sid,
        // The screen stands for its rule when the rule is undecided.
        action: rule.action,
        weakened: rule.weakened.clone(),
        header: rule.header.clone(),
        protocol: rule.protocol,
        stage: Stage::Tags,
        ..Rule::new(rule.place.clone())
    };
    for variant in &rule.variants {
        let (short, long): (Vec<_>, Vec<_>) = variant
            .contents
            .iter()
            .filter(|content| !content.negated)
            .partition(|content| is_short(content));
        if long.is_empty() || short.iter().any(|content| content.fast_pattern) {
            return None;
        }
        let anywhere = |content: &Content| Content {
            fast_pattern: content.fast_pattern,
            ..Content::anywhere(content.keyword.clone(), content.buffer)
        };
        let contents = long.into_iter().map(anywhere).collect();
        screen.variants.push(Variant {
            versions: variant.versions,
            ..Variant::of(variant.direction, contents)
        });
    }
    Some(screen)
}

fn is_short(content: &Content) -> bool {
    content.keyword.text.len() < TOKEN_LEN
}

/// Whether delimiter tokens could miss one of its contents.
fn needs_edges(rule: &Rule, shape: Shape) -> bool {
    let contents = rule.variants.iter().flat_map(|variant| &variant.contents);
    contents
        .filter_map(|content| bb_tokenizer::cover(shape, &content.keyword.text))
        .any(|cover| !cover.anywhere)
}

/// Signs the fragments of a rule's contents. There is a lane for each of exact and folded case.
pub fn lay_out(rule: &Rule, shape: Shape, layout: &mut Layout, covered: &mut HashSet<Keyword>) {
    for variant in &rule.variants {
        let field = |buffer| Field { direction: variant.direction, buffer };
        for Content { keyword, buffer, .. } in &variant.contents {
            let lane = layout.lane(LaneKind::Fragments(shape, keyword.fold), field(*buffer));
            if covered.insert(keyword.clone()) {
                let fragments = fragments(keyword, shape, lane)
                    .map(|(offset, entry)| (offset, layout.number(entry)))
                    .collect();
                layout.covers.push(Cover { keyword: keyword.clone(), fragments });
            }
        }
        // Outside HTTP, only a piece of the raw stream has it judged.
        if rule.is_bare() && !rule.protocol.is_web() {
            layout.lane(LaneKind::Fragments(shape, false), field(Buffer::Raw));
        }
        // The middlebox learns the length of a field only if it is in some lane.
        let fold = variant.contents.first().is_some_and(|content| content.keyword.fold);
        for &(buffer, _) in &variant.sizes {
            if !variant.contents.iter().any(|content| content.buffer == buffer) {
                layout.lane(LaneKind::Fragments(shape, fold), field(buffer));
            }
        }
    }
}

/// Signs the probable-cause entry of one fragment in each variant: the fragment with the most distinct bytes,
/// in the `fast_pattern` or else the longest content.
pub fn lay_out_causes(screen: &Rule, shape: Shape, layout: &mut Layout) {
    for variant in &screen.variants {
        let worth = |content: &&Content| (content.fast_pattern, content.keyword.text.len());
        let Content { keyword, buffer, .. } =
            variant.contents.iter().max_by_key(worth).expect("a screen has contents");
        let lane = layout.lane(
            LaneKind::Fragments(shape, keyword.fold),
            Field { direction: variant.direction, buffer: *buffer },
        );
        let variety = |(_, entry): &(u32, Entry)| Reverse(HashSet::from(entry.block()).len());
        let (_, suspicious) =
            fragments(keyword, shape, lane).min_by_key(variety).expect("a cover has fragments");
        layout.number(suspicious.cause());
        layout.carry_key(lane);
    }
}

fn fragments(
    keyword: &Keyword,
    shape: Shape,
    lane: u8,
) -> impl Iterator<Item = (u32, Entry)> + use<> {
    let cover = bb_tokenizer::cover(shape, &keyword.text).expect("short contents were left out");
    cover.fragments.into_iter().map(move |(offset, token)| (offset, Entry::token(lane, token)))
}
