//! Fits rules to the `classic` profile: keywords are covered by 8-byte fragments.

mod bits;
mod fit;
mod layout;

use std::time::Duration;

use bb_manifest::{
    Depth, Entry, Manifest, ManifestError, Middlebox, Privacy, Profile, PublicKey, SecretKey,
    Shape, Signing, Suite, Timestamp,
};
use bb_rule_prep::Input;

pub use fit::{Fitting, fit};
use layout::Layout;
pub use layout::lane_sizes;

use crate::{Bundle, RuleSet, Secret, Stage};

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
    /// Tokens between counter resets. By default chosen from the number of entries.
    pub epoch_tokens: Option<u32>,
}

/// What decides which rules run, and how well.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Choices {
    /// Where tokens are cut. By default at every offset.
    pub shape: Shape,
    /// The most that endpoints are asked to allow. By default `exact-match`.
    pub privacy: Privacy,
    /// How much of each body is inspected.
    pub depth: Depth,
    /// Whether keys are prepared from a table, and not by garbling. A middlebox can search for an
    /// accidental entry in a table, so a single entry must then unlock nothing.
    pub uses_table: bool,
    /// Whether to leave out rules rather than weaken them.
    pub exact_only: bool,
}

impl Default for Choices {
    fn default() -> Self {
        Self {
            shape: Shape::Window,
            privacy: Privacy::ExactMatch,
            depth: Depth::default(),
            uses_table: false,
            exact_only: false,
        }
    }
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
            epoch_tokens: None,
        }
    }
}

/// Why no bundle was made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CompileError {
    /// The rules need more entries than an endpoint will prepare.
    #[error(
        "the rules need more entries than an endpoint prepares; use `--suite table`, or fewer rules"
    )]
    TooManyEntries,
    /// See [`Choices::uses_table`].
    #[error("under the classic profile, probable cause needs `--suite garbled`")]
    UnsafeSuite,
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
    let Fitting { rules, screens, unsupported } = fit(set, &settings.choices);
    let mut layout = Layout::new(settings.choices.shape);
    rules.iter().filter(|rule| rule.stage == Stage::Tags).try_for_each(|rule| layout.add(rule))?;
    screens.iter().try_for_each(|screen| layout.add_screen(screen))?;
    let lanes = layout.lanes(settings.epoch_tokens);
    let privacy = if screens.is_empty() { Privacy::ExactMatch } else { Privacy::ProbableCause };
    let secret = Secret {
        rules,
        screens,
        unsupported,
        written: set.rules().cloned().collect::<Vec<_>>().into(),
        covers: layout.covers,
        entries: layout.entries,
        opening: bb_manifest::random(),
    };

    let suite = match settings.choices.uses_table {
        true if !secret.screens.is_empty() => return Err(CompileError::UnsafeSuite),
        true => Suite::Table(bb_rule_prep::table_shape_for(&Vec::from_iter(
            secret.entries.iter().map(Entry::block),
        ))),
        false => Suite::Garbled,
    };
    if secret.entries.len() > suite.max_entries() as usize {
        return Err(CompileError::TooManyEntries);
    }
    let input =
        Input::new(suite, &secret.entries, &secret.opening).expect("the shape was made for them");
    let manifest = Manifest {
        deployment: settings.deployment.clone(),
        version: settings.version,
        issued: settings.issued,
        expires: settings.issued + settings.valid_for,
        grace: settings.grace,
        middlebox_keys: settings.middlebox_keys.clone(),
        profile: Profile::Classic,
        suite,
        privacy,
        lanes,
        depth: settings.choices.depth,
        entry_count: secret.entries.len() as u32,
        commitment: input.commitment(),
    };
    Ok(Bundle::sign(manifest, secret, key)?)
}
