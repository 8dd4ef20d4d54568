//! Fits rules to a profile, and turns them into entries and lanes.

mod bits;
mod classic;
mod fit;
mod grids;
mod kinds;
mod layout;
mod needs;
mod part;
pub(crate) mod pick;
mod places;
mod public;
mod screened;
mod secret;
mod stage;
pub(crate) mod strides;

use std::collections::HashSet;
use std::time::Duration;

use bb_harmless::Model;
use bb_manifest::limits::{MAX_GARBLED_ENTRIES, MAX_TABLE_ENTRIES};
use bb_manifest::{
    Asking, Entry, Lane, Manifest, ManifestError, Middlebox, PartId, Privacy, Profile, PublicKey,
    SecretKey, Signing, Suite, Timestamp,
};
use bb_public::part::privacy_of;

pub use fit::Fitting;
pub(crate) use fit::fit_with;
use layout::Layout;
pub use layout::lane_sizes;

use crate::{RuleSet, limits};
use bb_rule::{KEYWORDS_GID, Stage};
use bb_ruleset::{Bundle, Choices, Secret};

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
    /// How the rules are to run.
    pub choices: Choices,
    /// The model of harmless traffic, for the `screened` profile.
    pub harmless: Model,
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
            choices: Choices::default(),
            harmless: Model::default(),
            epoch_tokens: None,
        }
    }
}

/// Why no bundle was made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CompileError {
    /// The rules need more entries than an endpoint will prepare.
    #[error("the secret rules need {needed} entries, and an endpoint prepares {limit}; {advice}")]
    TooManyEntries {
        /// The entries that the rules need.
        needed: usize,
        /// The most that the suite allows.
        limit: u32,
        /// What the operator can do.
        advice: &'static str,
    },
    /// The lists have more secret keywords than the `screened` profile takes.
    #[error(
        "the lists have {0} secret keywords, and the limit is {limit}; give those that users may read with --public-keywords, or list a part that many of them share",
        limit = limits::MAX_SECRET_KEYWORDS
    )]
    TooManyKeywords(usize),
    /// Probable cause under the `classic` profile is unsafe with a table. See [`Choices::uses_table`].
    #[error("under the classic profile, probable cause needs `--suite garbled`")]
    UnsafeSuite,
    /// The public part is larger than an endpoint will fetch, or unpack.
    #[error(
        "the public rules take {len} bytes {form}, and endpoints accept {limit}; publish fewer rules, or shorter lists"
    )]
    PublicPartTooLarge {
        /// `packed` or `unpacked`.
        form: &'static str,
        /// The part's bytes in that form.
        len: usize,
        /// The most bytes that it may have.
        limit: usize,
    },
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
    sign(set, fit(set, &settings.choices, &settings.harmless)?, settings, key)
}

/// Fits each rule to the chosen profile and privacy level. Anchors are those that are rare by `harmless`.
pub fn fit(set: &RuleSet, choices: &Choices, harmless: &Model) -> Result<Fitting, CompileError> {
    let keywords = set.rules().filter(|rule| rule.gid == KEYWORDS_GID && !rule.is_public).count();
    if keywords > limits::MAX_SECRET_KEYWORDS && choices.profile == Profile::Screened {
        return Err(CompileError::TooManyKeywords(keywords));
    }
    Ok(strides::fit(set, choices, harmless, &|rule, nth| {
        pick::best(rule, &rule.variants[nth], choices, harmless)
    }))
}

/// Signs a bundle of the rules of `set` as they have been fitted.
pub(crate) fn sign(
    set: &RuleSet,
    fitting: Fitting,
    settings: &Settings,
    key: &SecretKey<Signing>,
) -> Result<Bundle, CompileError> {
    let public_part = fitting.public_part()?;
    let public_privacy = privacy_of(fitting.public_rules());
    let is_tagged = fitting.is_tagged();
    let host_reports = fitting.host_reports();
    let (mut secret, lanes, asking) =
        lay_out(set, fitting, &settings.choices, settings.epoch_tokens);
    let opens = !secret.screens.is_empty() || !asking.openable.is_empty();
    let privacy = if opens { Privacy::ProbableCause } else { Privacy::ExactMatch };
    let privacy = privacy.max(public_privacy);
    let (limit, advice) = match settings.choices.uses_table {
        true => (MAX_TABLE_ENTRIES, "use fewer rules, or give some with --public-rules"),
        false => (MAX_GARBLED_ENTRIES, "use `--suite table`, or fewer rules"),
    };
    if secret.entries.len() > limit as usize {
        return Err(CompileError::TooManyEntries { needed: secret.entries.len(), limit, advice });
    }
    let suite = match settings.choices.uses_table {
        true if !secret.screens.is_empty() => return Err(CompileError::UnsafeSuite),
        true => Suite::Table(bb_rule_prep::table_shape_for(&Vec::from_iter(
            secret.entries.iter().map(Entry::block),
        ))),
        false => Suite::Garbled,
    };
    let code = bb_rule_prep::code_shape_for(suite, secret.entries.len());
    secret.commitments = bb_rule_prep::commit(suite, code, &secret.entries, &secret.opening)
        .expect("the shapes were made for them");
    let manifest = Manifest {
        deployment: settings.deployment.clone(),
        version: settings.version,
        issued: settings.issued,
        expires: settings.issued + settings.valid_for,
        grace: settings.grace,
        middlebox_keys: settings.middlebox_keys.clone(),
        profile: settings.choices.profile,
        suite,
        privacy,
        lanes,
        asking,
        depth: bb_rule::depth_for(set.rules(), settings.choices.depth),
        entry_count: secret.entries.len() as u32,
        code,
        commitment: bb_rule_prep::merkle_root(&secret.commitments),
        public_part: public_part.as_deref().map(PartId::of),
        is_tagged,
        host_reports,
    };
    Ok(Bundle::sign(manifest, secret, public_part.unwrap_or_default(), key)?)
}

/// Builds a bundle's secret part, with the lanes and the terms of asks that its manifest needs.
pub(crate) fn lay_out(
    set: &RuleSet,
    fitting: Fitting,
    choices: &Choices,
    epoch_tokens: Option<u32>,
) -> (Secret, Vec<Lane>, Asking) {
    let Fitting {
        mut rules, mut copies, screens, unsupported, notes, picks, price_setters, ..
    } = fitting;
    let (mut layout, mut leads, mut covered) =
        (Layout::new(), screened::Leads::default(), HashSet::new());
    for rule in rules.iter_mut().chain(&mut copies).filter(|rule| rule.stage == Stage::Tags) {
        match picks.get(&rule.id()) {
            _ if layout.add_urls(rule) => {}
            Some(picks) => leads.add(rule, picks, &mut layout),
            None => classic::lay_out(rule, choices.shape, &mut layout, &mut covered),
        }
    }
    for screen in &screens {
        classic::lay_out(screen, choices.shape, &mut layout, &mut covered);
        classic::lay_out_causes(screen, choices.shape, &mut layout);
    }
    let lanes = layout.lanes(epoch_tokens);
    leads.screening.price_setters = layout.price_setters(price_setters);
    let asking =
        if choices.profile == Profile::Classic { Asking::default() } else { leads.asking() };
    let written = Vec::from_iter(set.rules().map(|rule| fit::with_kind(rule, &notes).into_owned()));
    let secret = Secret {
        rules,
        copies,
        screens,
        unsupported,
        written: written.into(),
        notes,
        home_net: set.home_net(),
        covers: layout.covers,
        screening: leads.screening,
        entries: layout.entries,
        opening: bb_manifest::random(),
        commitments: Vec::new(),
        choices: *choices,
        picks,
    };
    (secret, lanes, asking)
}
