//! Fits rules to the `classic` profile: keywords are covered by 8-byte fragments.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use bb_manifest::limits::MAX_ENTRIES;
use bb_manifest::{
    Buffer, Direction, Entry, Field, Lane, Manifest, ManifestError, Middlebox, Privacy, Profile,
    PublicKey, SecretKey, Shape, Signing, Suite, TOKEN_LEN, Timestamp,
};
use bb_rule_prep::Input;

use crate::{
    Action, BitOperation, Bundle, Content, Cover, Keyword, Rule, RuleSet, Secret, Unsupported,
};

/// What the rule generator chooses besides the rules.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The name that endpoints are set up with.
    pub deployment: String,
    /// The middleboxes that may use the bundle.
    pub middlebox_keys: Vec<PublicKey<Middlebox>>,
    /// The time of signing.
    pub issued: Timestamp,
    /// Orders a deployment's bundles. By default the time of signing.
    pub version: u64,
    /// How long the bundle lasts. By default 30 days.
    pub valid_for: Duration,
    /// How long older bundles go on working. By default a day.
    pub grace: Duration,
    /// Where tokens are cut. By default at every offset.
    pub shape: Shape,
    /// Whether to leave out rules rather than weaken them.
    pub exact_only: bool,
    /// Tokens between counter resets. By default chosen from the number of entries.
    pub epoch_tokens: Option<u32>,
}

impl Settings {
    /// The default settings for a deployment.
    pub fn new(
        deployment: &str,
        middlebox_keys: Vec<PublicKey<Middlebox>>,
        issued: Timestamp,
    ) -> Self {
        const DAY: Duration = Duration::from_secs(24 * 60 * 60);
        Self {
            deployment: deployment.into(),
            middlebox_keys,
            issued,
            version: issued.0,
            valid_for: 30 * DAY,
            grace: DAY,
            shape: Shape::Window,
            exact_only: false,
            epoch_tokens: None,
        }
    }
}

/// Why no bundle was made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CompileError {
    /// The rules need more entries than an endpoint will prepare.
    #[error("the rules need more than {MAX_ENTRIES} entries; use fewer rules or shorter keywords")]
    TooManyEntries,
    /// The settings give an invalid manifest.
    #[error(transparent)]
    Manifest(#[from] ManifestError),
}

/// Compiles and signs a bundle.
pub fn compile(
    set: &RuleSet,
    settings: &Settings,
    key: &SecretKey<Signing>,
) -> Result<Bundle, CompileError> {
    let mut secret = Secret {
        rules: Vec::new(),
        unsupported: set.unsupported().cloned().collect(),
        covers: Vec::new(),
        entries: vec![Entry::CANARY],
        opening: bb_manifest::random(),
    };
    let mut layout = Layout::default();
    let mut fitted: Vec<_> = set.rules().map(|rule| fit(rule.clone(), settings.shape)).collect();
    weaken_dependants(set, &mut fitted);
    for outcome in fitted {
        match outcome.and_then(|rule| admit(rule, settings)) {
            Ok(rule) => {
                layout.add(&rule, settings.shape, &mut secret)?;
                secret.rules.push(rule);
            }
            Err(unsupported) => secret.unsupported.push(unsupported),
        }
    }
    secret.unsupported.sort_by_key(|rule| (rule.gid, rule.sid));

    let manifest = Manifest {
        deployment: settings.deployment.clone(),
        version: settings.version,
        issued: settings.issued,
        expires: settings.issued + settings.valid_for,
        grace: settings.grace,
        middlebox_keys: settings.middlebox_keys.clone(),
        profile: Profile::Classic,
        suite: Suite::Garbled,
        privacy: Privacy::ExactMatch,
        lanes: layout.lanes(settings, secret.entries.len()),
        entry_count: secret.entries.len() as u32,
        commitment: Input::new(&secret.entries, &secret.opening).commitment(),
    };
    Ok(Bundle::sign(manifest, secret, key)?)
}

/// Takes out of a rule what tags cannot show, and notes how that changes it.
fn fit(mut rule: Rule, shape: Shape) -> Result<Rule, Unsupported> {
    // A sender could put its text behind an attack, in the same batch.
    if rule.action == Action::Pass {
        return Err(rule.unsupported("`pass` runs only on plaintext, so other rules still apply"));
    }
    if rule.variants.iter().any(|variant| !variant.passages.is_empty()) {
        return Err(
            rule.unsupported("it needs the text itself, as for `pcre`, `byte_test` or a transform")
        );
    }
    let is_short = |content: &Content| content.keyword.text.len() < TOKEN_LEN;
    let contents = || rule.variants.iter().flat_map(|variant| &variant.contents);
    if contents().all(|content| content.negated || is_short(content)) {
        return Err(rule.unsupported("it has no text of 8 bytes or more to look for"));
    }
    // What is left without it is typically common text, which would raise alerts on everything.
    if contents().any(|content| content.fast_pattern && is_short(content)) {
        return Err(rule.unsupported("its fast_pattern is shorter than 8 bytes"));
    }
    let needs_edges = contents()
        .filter_map(|content| bb_tokenizer::cover(shape, &content.keyword.text))
        .any(|cover| !cover.anywhere);
    if contents().any(is_short) {
        rule.weakened.push("contents shorter than 8 bytes are left out, so it matches more".into());
    }
    if needs_edges {
        rule.weakened.push("a content may be missed inside a longer word".into());
    }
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

/// Rules that match in one batch are not ordered by their bytes. So a test of a bit is exact only
/// if no order matters: the bit is only ever set, by exact rules, from the other direction.
fn weaken_dependants(set: &RuleSet, fitted: &mut [Result<Rule, Unsupported>]) {
    let either_way = |name| Direction::BOTH.map(|direction| (name, direction));
    // Each bit, with each direction whose rules cannot rely on it.
    let mut unsure: HashSet<_> =
        set.unsupported().flat_map(|rule| &rule.changed_bits).flat_map(either_way).collect();
    loop {
        let before = unsure.len();
        for (rule, fit) in set.rules().zip(&*fitted) {
            let is_exact = fit.as_ref().is_ok_and(|rule| rule.weakened.is_empty());
            for bit in rule.bits.iter().filter(|bit| !bit.operation.is_test()) {
                let is_plain = is_exact && bit.operation == BitOperation::Set;
                let affects = |(_, tester): &(_, Direction)| {
                    !is_plain || rule.variants.iter().any(|variant| variant.direction == *tester)
                };
                unsure.extend(bit.names.iter().flat_map(either_way).filter(affects));
            }
        }
        for rule in fitted.iter_mut().flatten().filter(|rule| rule.weakened.is_empty()) {
            let mut tested =
                rule.bits.iter().filter(|bit| bit.operation.is_test()).flat_map(|bit| &bit.names);
            if tested.any(|name| {
                rule.variants.iter().any(|variant| unsure.contains(&(name, variant.direction)))
            }) {
                rule.weakened.push("it tests a bit that may be changed out of order, or by a rule that is not exact".into());
            }
        }
        if unsure.len() == before {
            return;
        }
    }
}

fn admit(rule: Rule, settings: &Settings) -> Result<Rule, Unsupported> {
    if settings.exact_only && !rule.weakened.is_empty() {
        return Err(rule.unsupported(format!("it would be weakened: {}", rule.weakened.join("; "))));
    }
    Ok(rule)
}

/// The lanes and entries so far. There is a lane for each of exact and folded case, if used.
#[derive(Default)]
struct Layout {
    lanes: Vec<(bool, BTreeSet<Field>)>,
    entries: HashMap<Entry, u32>,
    covered: HashSet<Keyword>,
}

impl Layout {
    fn add(&mut self, rule: &Rule, shape: Shape, secret: &mut Secret) -> Result<(), CompileError> {
        for variant in &rule.variants {
            for Content { keyword, buffer, .. } in &variant.contents {
                let lane = self.lanes.iter().position(|(fold, _)| *fold == keyword.fold);
                let lane = lane.unwrap_or_else(|| {
                    self.lanes.push((keyword.fold, BTreeSet::new()));
                    self.lanes.len() - 1
                });
                self.lanes[lane].1.insert(Field { direction: variant.direction, buffer: *buffer });
                if self.covered.insert(keyword.clone()) {
                    self.cover(keyword, lane as u8, shape, secret);
                }
            }
            // The middlebox learns the length of a field only if it is in some lane.
            for &(buffer, _) in &variant.sizes {
                let field = Field { direction: variant.direction, buffer };
                if !self.lanes.iter().any(|(_, fields)| fields.contains(&field)) {
                    self.lanes[0].1.insert(field);
                }
            }
        }
        if secret.entries.len() > MAX_ENTRIES as usize {
            Err(CompileError::TooManyEntries)
        } else {
            Ok(())
        }
    }

    fn cover(&mut self, keyword: &Keyword, lane: u8, shape: Shape, secret: &mut Secret) {
        let cover =
            bb_tokenizer::cover(shape, &keyword.text).expect("short contents were left out");
        let fragments = cover.fragments.into_iter().map(|(offset, token)| {
            let number =
                self.entries.entry(Entry::token(lane, token)).or_insert_with_key(|entry| {
                    secret.entries.push(*entry);
                    secret.entries.len() as u32 - 1
                });
            (offset, *number)
        });
        secret.covers.push(Cover { keyword: keyword.clone(), fragments: fragments.collect() });
    }

    fn lanes(self, settings: &Settings, entries: usize) -> Vec<Lane> {
        let (tag_len, epoch_tokens) = lane_sizes(entries, self.lanes.len(), settings.epoch_tokens);
        let lane = |(fold, fields): (bool, BTreeSet<Field>)| Lane {
            fields: fields.into_iter().collect(),
            shape: settings.shape,
            fold,
            tag_len,
            epoch_tokens,
        };
        self.lanes.into_iter().map(lane).collect()
    }
}

/// The tag length and the epoch of each lane in a bundle, unless the epoch is `chosen`.
pub fn lane_sizes(entries: usize, lanes: usize, chosen: Option<u32>) -> (u8, u32) {
    // A reset costs the middlebox a tag per entry; a long epoch costs endpoints cache misses.
    let balanced =
        ((4 * entries / lanes.max(1)) as u32).next_power_of_two().clamp(1 << 13, 1 << 18);
    let epoch_tokens = chosen.unwrap_or(balanced);
    (tag_len(entries + lanes * epoch_tokens as usize), epoch_tokens)
}

/// The shortest tags with under one chance hit, and so under one false verdict, per petabyte of
/// field text. The middlebox expects a tag per entry, and one more per hit until the reset.
fn tag_len(most_expected_tags: usize) -> u8 {
    const PETABYTE: u128 = 10u128.pow(15);
    ((most_expected_tags.max(1) as u128 * PETABYTE).ilog2() / 8 + 1) as u8
}

#[cfg(test)]
mod tests {
    #[test]
    fn tags_grow_when_a_chance_hit_per_petabyte_gets_likely() {
        // 2^64 / 10^15 = 18,446.7
        assert_eq!((super::tag_len(18_446), super::tag_len(18_447)), (8, 9));
    }
}
