//! Decides for each rule what it runs on, and what that changes.

use std::collections::BTreeSet;

use bb_manifest::{Buffer, Privacy, Shape, TOKEN_LEN};

use super::{Choices, bits};
use crate::{
    Action, Condition, Content, Packet, PacketTest, Protocol, Rule, RuleSet, Stage, Test, Track,
    Unsupported, Variant,
};

const NEEDS_EDGES: &str = "a content may be missed inside a longer word";

/// What becomes of a rule set under the `classic` profile.
pub struct Fitting {
    /// The rules as they run, exact or weakened.
    pub rules: Vec<Rule>,
    /// For each of those that runs on plaintext, the keywords that are probable cause for it.
    pub screens: Vec<Rule>,
    /// The rules that are left out.
    pub unsupported: Vec<Unsupported>,
}

/// Fits each rule to the chosen shape and privacy level.
pub fn fit(set: &RuleSet, choices: &Choices) -> Fitting {
    let written: Vec<_> = set.rules().collect();
    let mut fitted: Vec<_> = written.iter().map(|rule| fit_alone(rule, choices)).collect();
    bits::weaken_dependants(set, &mut fitted, |nth| on_plaintext(written[nth], choices));

    let mut fitting = Fitting {
        rules: Vec::new(),
        screens: Vec::new(),
        unsupported: set.unsupported().cloned().collect(),
    };
    for outcome in fitted {
        match outcome {
            // A `pass` rule that matched more would switch inspection off.
            Ok(rule)
                if !rule.weakened.is_empty()
                    && (choices.exact_only || rule.action == Action::Pass) =>
            {
                let reason = format!("it would be weakened: {}", rule.weakened.join("; "));
                fitting.unsupported.push(rule.unsupported(reason));
            }
            Ok(rule) => {
                fitting.screens.extend(
                    Some(&rule).filter(|rule| rule.stage == Stage::Plaintext).and_then(screen),
                );
                fitting.rules.push(rule);
            }
            Err(unsupported) => fitting.unsupported.push(unsupported),
        }
    }
    fitting.unsupported.sort_by_key(|rule| (rule.gid, rule.sid));
    fitting
}

fn fit_alone(rule: &Rule, choices: &Choices) -> Result<Rule, Unsupported> {
    let has_own_bits = rule.bits.iter().any(|bit| bit.track == Track::Connection);
    let is_on_addresses = rule.protocol == Protocol::Any
        && rule.is_bare()
        && !(has_own_bits && rule.conditions.is_empty())
        && rule.conditions.iter().all(|condition| matches!(condition, Condition::Packet(_)));
    let packets = if is_on_addresses {
        &[Packet::DATA, Packet::SYN, Packet::SYN_ACK][..]
    } else {
        &[Packet::DATA]
    };
    if !fits_packets(rule, packets) {
        return Err(rule.unsupported("it tests TCP headers, which a relay does not see"));
    }
    if is_on_addresses || rule.protocol == Protocol::Tls {
        return Ok(Rule { stage: Stage::Handshake, ..rule.clone() });
    }
    match on_tags(rule.clone(), choices.shape) {
        Ok(fitted)
            if fitted
                .weakened
                .iter()
                .all(|how| how == NEEDS_EDGES || rule.weakened.contains(how)) =>
        {
            Ok(fitted)
        }
        outcome => on_plaintext(rule, choices).map_or(outcome, Ok),
    }
}

/// The rule as it runs after probable cause, if it may.
fn on_plaintext(rule: &Rule, choices: &Choices) -> Option<Rule> {
    let is_allowed = choices.privacy == Privacy::ProbableCause && rule.action != Action::Pass;
    let screen = is_allowed.then(|| screen(rule)).flatten()?;
    let mut rule = rule.clone();
    rule.weakened.extend(needs_edges(&screen, choices.shape).then(|| NEEDS_EDGES.into()));
    Some(rule)
}

/// Takes out of a rule what tags cannot show, and notes how that changes it.
fn on_tags(mut rule: Rule, shape: Shape) -> Result<Rule, Unsupported> {
    let contents = || rule.variants.iter().flat_map(|variant| &variant.contents);
    let passages = || rule.variants.iter().flat_map(|variant| &variant.passages);
    let is_streamed = rule.variants.iter().flat_map(Variant::buffers).any(Buffer::is_streamed);
    let needs_text = passages().next().is_some()
        || rule.conditions.iter().any(|c| !matches!(c, Condition::Packet(_)));
    if passages().any(|passage| matches!(passage.tests[..], [Test::Listed(_)])) {
        let reason =
            "inside TLS a domain list is matched against the server name, and not each Host";
        return Err(Unsupported { has_stand_in: true, ..rule.unsupported(reason) });
    }
    let refusal = if rule.action == Action::Pass && is_streamed {
        // A sender could put its text behind an attack, in the same batch.
        Some("a `pass` rule can read only a head, so other rules still apply")
    } else if contents().all(|content| content.negated || is_short(content))
        && (needs_text || !rule.is_bare())
    {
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
        rule.weakened.push("contents shorter than 8 bytes are left out, so it matches more".into());
    }
    rule.weakened.extend(needs_edges(&rule, shape).then(|| NEEDS_EDGES.into()));
    rule.stage = Stage::Tags;
    for variant in &mut rule.variants {
        // The buffers whose last positive content was left out, so nothing can count from it.
        let mut adrift = BTreeSet::<Buffer>::new();
        variant.contents.retain_mut(|content| {
            let lost_base = content.relative && adrift.contains(&content.buffer);
            if content.negated {
                return !lost_base && !is_short(content);
            }
            if lost_base {
                (content.relative, content.from, content.span) = (false, 0, None);
            }
            match is_short(content) {
                true => adrift.insert(content.buffer),
                false => adrift.remove(&content.buffer),
            };
            !is_short(content)
        });
    }
    Ok(rule)
}

/// The rule's long contents, anywhere in their buffers. Whatever matches the rule matches this.
fn screen(rule: &Rule) -> Option<Rule> {
    let mut screen = Rule {
        gid: rule.gid,
        sid: rule.sid,
        // It stands for its rule when that is undecided.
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
        screen
            .variants
            .push(Variant::of(variant.direction, long.into_iter().map(anywhere).collect()));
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

/// Whether its tests of packets hold for one of `packets`, which stand in for those not seen.
fn fits_packets(rule: &Rule, packets: &[Packet]) -> bool {
    let holds = |condition: &Condition, packet| match condition {
        Condition::Packet(test @ PacketTest::Flags { .. }) => test.holds(packet),
        other => !matches!(other, Condition::Packet(_)),
    };
    packets.iter().any(|packet| rule.conditions.iter().all(|condition| holds(condition, packet)))
}
