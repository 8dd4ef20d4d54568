//! Signs a bundle of an earlier release again in today's format.
//!
//! Each earlier format has a module that decodes it into an [`Earlier`]. The bundle is then compiled
//! anew from its rules, so it gains what the compiler has learnt since.

mod changes;
mod v1;

use std::collections::{HashMap, HashSet};

use bb_files::FormatError;
use bb_manifest::{ManifestError, PublicKey, SecretKey, Signing, Timestamp};
use bb_rule::{Rule, Unsupported, Variant};
use bb_ruleset::{Bundle, Pick, Picks};

use crate::compile::{self, pick, strides};
use crate::{CompileError, RuleSet, Settings};
pub use changes::Change;

/// A bundle in today's format, and how its rules differ from those of the earlier one.
pub struct Upgraded {
    /// The bundle.
    pub bundle: Bundle,
    /// Each rule that no longer runs as it did.
    pub changes: Vec<Change>,
}

/// Why a bundle was not upgraded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum UpgradeError {
    /// The bytes are not a whole bundle of an earlier release.
    #[error(transparent)]
    Format(#[from] FormatError),
    /// The bundle was changed after it was signed.
    #[error("it was changed after signing")]
    Signature,
    /// The bundle is signed by another key, whose fingerprint this is.
    #[error(
        "it is signed by the key {0}, which is not yours; give that key with --key, or if you trust it, its signing.pub with --trust"
    )]
    Untrusted(String),
    /// The signing key has expired.
    #[error(transparent)]
    Key(#[from] ManifestError),
    /// The bundle's rules do not compile.
    #[error(transparent)]
    Compile(#[from] CompileError),
}

/// What a bundle of an earlier release holds, in today's types.
struct Earlier {
    signer: PublicKey<Signing>,
    settings: Settings,
    /// Every rule that ran on plaintext, as today's loader would have read it.
    written: Vec<Rule>,
    /// The rules as they ran.
    running: Vec<Rule>,
    unsupported: Vec<Unsupported>,
    picks: Picks,
}

/// Compiles the bundle in `bytes` again, and signs it with `key`. It must have been signed by that
/// key, or by one of those that are `trusted`.
///
/// The bundle keeps its version, its grace period and its expiry. So an endpoint accepts it exactly when it
/// would have accepted the original, and upgrading an old file cannot displace a newer bundle.
pub fn upgrade(
    bytes: &[u8],
    key: &SecretKey<Signing>,
    trusted: &[PublicKey<Signing>],
    now: Timestamp,
) -> Result<Upgraded, UpgradeError> {
    key.public().check_date(now)?;
    let mut earlier = v1::open(bytes)?;
    if earlier.signer != key.public() && !trusted.contains(&earlier.signer) {
        return Err(UpgradeError::Untrusted(earlier.signer.fingerprint()));
    }
    if let Some(expires) = key.public().expires() {
        let settings = &mut earlier.settings;
        settings.valid_for = settings.valid_for.min(expires.after(settings.issued));
    }

    let is_written: HashSet<_> = earlier.written.iter().map(Rule::id).collect();
    let unread =
        earlier.unsupported.iter().filter(|rule| !is_written.contains(&(rule.gid, rule.sid)));
    let set = RuleSet::of(earlier.written.iter().cloned().map(Ok).chain(unread.cloned().map(Err)));
    let reasons: HashMap<_, _> =
        earlier.unsupported.iter().map(|rule| ((rule.gid, rule.sid), &rule.reason[..])).collect();

    // The samples of harmless traffic are not in a bundle, so what they decided is taken over.
    let Settings { choices, harmless, .. } = &earlier.settings;
    let fitting = strides::fit(&set, choices, harmless, &|rule, nth| {
        let refusals = [pick::COMMON, pick::OFTEN_OPENED];
        match refusals.into_iter().find(|refusal| reasons.get(&rule.id()) == Some(refusal)) {
            Some(refusal) => Err(refusal),
            None => earlier_pick(&earlier, rule, &rule.variants[nth])
                .map_or_else(|| pick::best(rule, &rule.variants[nth], choices, harmless), Ok),
        }
    });
    let changes = changes::between(&earlier, &fitting);
    Ok(Upgraded { bundle: compile::sign(&set, fitting, &earlier.settings, key)?, changes })
}

/// The pick of the written variant that has the same contents as `variant`, in any case.
fn earlier_pick(earlier: &Earlier, rule: &Rule, variant: &Variant) -> Option<Pick> {
    let contents = |variant: &Variant| {
        let each = variant.contents.iter();
        Vec::from_iter(each.map(|own| (own.buffer, own.keyword.text.to_ascii_lowercase())))
    };
    let mut picks = rule.variants.iter().zip(earlier.picks.get(&rule.id())?);
    let (_, pick) = picks.find(|(written, _)| {
        written.direction == variant.direction && contents(written) == contents(variant)
    })?;
    pick.clone().filter(|pick| pick::suits(pick, rule, variant, &earlier.settings.choices))
}
