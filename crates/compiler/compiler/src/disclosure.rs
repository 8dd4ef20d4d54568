//! Lets someone who has the rules check what a manifest commits to.

use std::collections::BTreeMap;
use std::path::Path;

use bb_files::{FileError, Format};
use bb_manifest::{Lane, Manifest, ManifestError, PublicKey, SignedManifest, Signing};
use bb_public::part::{self, PartError};
use bb_rule::Rule;
use bb_rule_prep::{Opening, commit, merkle_root};
use bb_ruleset::{Bundle, BundleError, Choices, Picks, is_earlier, save_over_own_kind};
use serde::{Deserialize, Serialize};

use crate::RuleSet;
use crate::compile::{fit_with, lay_out, pick};

const FORMAT: Format = Format { name: "rule-opening", version: 2 };

/// A manifest, its public part, the opening of its commitment, and the compiler's choices. It holds
/// no secret rule's text, but whoever has it can test guesses at those rules.
#[derive(Serialize, Deserialize)]
pub struct Disclosure {
    manifest: SignedManifest,
    public_part: Vec<u8>,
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
    /// The manifest has endpoints report hosts other than as the domain lists need.
    #[error("the manifest's reports of hosts do not fit these rules; give the same domain lists")]
    HostReports,
    /// The disclosure's public part is not the manifest's, or endpoints would refuse it.
    #[error(transparent)]
    Part(#[from] PartError),
    /// The public part and the given public rules differ, first in this rule.
    #[error(
        "the public part does not hold these public rules: rule {gid}:{sid} {how}; give the same files as public and as secret, with the same variables and filters"
    )]
    PublicRule {
        /// The rule's group.
        gid: u32,
        /// The rule's number in its group.
        sid: u32,
        /// How it differs.
        how: &'static str,
    },
}

impl Disclosure {
    /// The disclosure of a bundle.
    pub fn of(bundle: &Bundle) -> Self {
        let secret = bundle.secret();
        Self {
            manifest: bundle.signed_manifest().clone(),
            public_part: bundle.public_part().into(),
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

    /// Checks that `signer` signed the manifest, and that all its entries and its public part come
    /// from the rules of `set`. Returns it, with the rules that run.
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
            pick.filter(|pick| pick::suits(pick, rule, &rule.variants[nth], &self.choices))
                .ok_or("it was left out")
        });
        let published = match manifest.public_part {
            Some(_) => part::unpack(&self.public_part, &manifest)?,
            None => Vec::new(),
        };
        compare_public(published, fitting.public_rules())?;
        let (is_tagged, host_reports) = (fitting.is_tagged(), fitting.host_reports());
        let (secret, lanes, asking) = lay_out(set, fitting, &self.choices, None);
        if secret.entries.len() != manifest.entry_count as usize
            || commit(manifest.suite, manifest.code, &secret.entries, &self.opening)
                .is_none_or(|commitments| merkle_root(&commitments) != manifest.commitment)
        {
            return Err(Mismatch::Entries);
        }
        if host_reports != manifest.host_reports {
            return Err(Mismatch::HostReports);
        }
        let cut = |lane: &Lane| Lane { tag_len: 0, epoch_tokens: 0, ..lane.clone() };
        let is_same = is_tagged == manifest.is_tagged
            && lanes.iter().map(cut).eq(manifest.lanes.iter().map(cut))
            && (asking.fields, asking.openable)
                == (manifest.asking.fields.clone(), manifest.asking.openable.clone());
        if is_same { Ok((manifest, secret.rules)) } else { Err(Mismatch::Lanes) }
    }
}

/// Checks that a part's `published` rules are just those that are `expected`.
fn compare_public<'a>(
    published: Vec<Rule>,
    expected: impl Iterator<Item = &'a Rule>,
) -> Result<(), Mismatch> {
    let mismatch = |(gid, sid), how| Err(Mismatch::PublicRule { gid, sid, how });
    let mut expected = BTreeMap::from_iter(expected.map(|rule| (rule.id(), rule)));
    for rule in published {
        let Some(mut own) = expected.remove(&rule.id()).map(part::published) else {
            return mismatch(rule.id(), "is in the part, and is not among them");
        };
        // A list's message has its file's name, and the auditor's copy may have another.
        if own.is_from_list() {
            own.message.clone_from(&rule.message);
        }
        if own != rule {
            return mismatch(rule.id(), "is different in the part");
        }
    }
    expected.into_keys().next().map_or(Ok(()), |id| mismatch(id, "is missing from the part"))
}
