//! Lets someone who has the rules check what a manifest commits to.

use std::path::Path;

use bb_files::{FileError, Format};
use bb_manifest::{Lane, Manifest, ManifestError, PublicKey, SignedManifest, Signing};
use bb_rule::Rule;
use bb_rule_prep::{Input, Opening};
use bb_ruleset::{Bundle, BundleError, Choices, Picks, is_earlier, save_over_own_kind};
use serde::{Deserialize, Serialize};

use crate::RuleSet;
use crate::compile::{fit_with, lay_out, pick};

const FORMAT: Format = Format { name: "rule-opening", version: 2 };

/// A manifest, the opening of its commitment, and the compiler's choices. It holds no rule's text,
/// but whoever has it can test guesses at the rules.
#[derive(Serialize, Deserialize)]
pub struct Disclosure {
    manifest: SignedManifest,
    opening: Opening,
    choices: Choices,
    picks: Picks,
}

/// Why a manifest does not commit to some rules.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Mismatch {
    /// The manifest is invalid, or is not signed by the given key.
    #[error(transparent)]
    Manifest(#[from] ManifestError),
    /// The rules give other entries.
    #[error(
        "the manifest does not commit to these rules; give the same files, lists in the same order, and the same variables"
    )]
    Entries,
    /// The manifest has endpoints tag or reveal more than the rules need.
    #[error("the manifest's lanes or fields are not those that these rules need")]
    Lanes,
}

impl Disclosure {
    /// The disclosure of a bundle.
    pub fn of(bundle: &Bundle) -> Self {
        let secret = bundle.secret();
        Self {
            manifest: bundle.signed_manifest().clone(),
            opening: secret.opening,
            choices: secret.choices,
            picks: secret.picks.clone(),
        }
    }

    /// Reads a disclosure from a file.
    pub fn load(path: &Path) -> Result<Self, BundleError> {
        let bytes =
            bb_files::read(path, bb_ruleset::MAX_BUNDLE_LEN).map_err(BundleError::Disclosure)?;
        if is_earlier(FORMAT, &bytes) {
            return Err(BundleError::OutdatedDisclosure(path.display().to_string()));
        }
        FORMAT.open(&bytes).map_err(|cause| {
            BundleError::Disclosure(FileError::new("use", path, std::io::Error::other(cause)))
        })
    }

    /// Writes the disclosure atomically, private to its owner. It replaces no other kind of file.
    pub fn save(&self, path: &Path) -> Result<(), FileError> {
        save_over_own_kind(path, FORMAT, self)
    }

    /// The manifest as endpoints get it.
    pub fn signed_manifest(&self) -> &SignedManifest {
        &self.manifest
    }

    /// Checks that `signer` signed the manifest, and that all its entries come from the rules of
    /// `set`. Returns it, with the rules that run.
    ///
    /// The picks only choose among a rule's own contents. Whether those are rare is not checked.
    pub fn verify(
        &self,
        set: &RuleSet,
        signer: &PublicKey<Signing>,
    ) -> Result<(Manifest, Vec<Rule>), Mismatch> {
        let manifest = self.manifest.open(signer)?;
        let fitting = fit_with(set, &self.choices, &|rule, nth| {
            let pick = self.picks.get(&rule.id()).and_then(|picks| picks.get(nth)?.clone());
            pick.filter(|pick| pick::suits(pick, rule, &rule.variants[nth], self.choices.is_lean))
                .ok_or("it was left out")
        });
        let (secret, lanes, asking) = lay_out(set, fitting, &self.choices, None);
        let input = Input::new(manifest.suite, &secret.entries, &self.opening);
        if input.is_none_or(|input| input.commitment() != manifest.commitment) {
            return Err(Mismatch::Entries);
        }
        let cut = |lane: &Lane| {
            (lane.fields.clone(), lane.ports.clone(), lane.shape, lane.fold, lane.carries_key)
        };
        let is_same = lanes.iter().map(cut).eq(manifest.lanes.iter().map(cut))
            && (asking.fields, asking.openable)
                == (manifest.asking.fields.clone(), manifest.asking.openable.clone());
        if is_same { Ok((manifest, secret.rules)) } else { Err(Mismatch::Lanes) }
    }
}
