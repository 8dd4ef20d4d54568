use std::path::Path;
use std::sync::Arc;

use bb_files::{Access, FileError, Format, FormatError};
use bb_manifest::{
    Entry, Manifest, ManifestError, PartId, PublicKey, SecretKey, Signature, SignedManifest,
    Signing,
};
use bb_rule::{HashedSet, HomeNet, Keyword, Rule, Unsupported};
use bb_rule_prep::{Commitment, Input, Opening, Plan};
use serde::{Deserialize, Serialize};

use crate::{Choices, KindNotes, Picks, Screening, domain_lists};

/// The most bytes in a bundle.
pub const MAX_BUNDLE_LEN: u64 = 512 << 20;

const FORMAT: Format = Format { name: "bundle", version: 2 };
const PURPOSE: &str = "blindbox v2 bundle";

/// What the rule generator gives a middlebox. Its signatures have been checked.
pub struct Bundle {
    manifest: Manifest,
    stored: Stored,
}

/// The part of a bundle that endpoints must not see.
#[derive(Serialize, Deserialize)]
pub struct Secret {
    /// The rules as they run, exact or weakened, by group and number. Those that are
    /// [public](Rule::is_public) are in the public part too, in the same order.
    pub rules: Vec<Rule>,
    /// Secret copies of the public rules that secret rules depend on. They run on tags, and log only a `pass`.
    pub copies: Vec<Rule>,
    /// For each rule that runs on plaintext, the keywords that are probable cause for it.
    pub screens: Vec<Rule>,
    /// The rules that were left out.
    pub unsupported: Vec<Unsupported>,
    /// What reports say about the kinds of some rules.
    pub notes: KindNotes,
    /// Every rule that can run on plaintext, unchanged, for connections that have no TLS.
    pub written: Arc<Vec<Rule>>,
    /// `HOME_NET`, if the operator has set it.
    pub home_net: Option<HomeNet>,
    /// How each keyword that tags show whole is made of entries.
    pub covers: Vec<Cover>,
    /// The anchors, scans and plans of the `screened` profile.
    pub screening: Screening,
    /// The entries, the canary first.
    pub entries: Vec<Entry>,
    /// The secret from which the commitments' blindings are derived.
    pub opening: Opening,
    /// The commitment to each column of the entries' codeword. The manifest has their Merkle root.
    pub commitments: Vec<Commitment>,
    /// The rule generator's choices.
    pub choices: Choices,
    /// The compiler's choices.
    pub picks: Picks,
}

/// The entries that make up a keyword.
#[derive(Serialize, Deserialize)]
pub struct Cover {
    /// The keyword.
    pub keyword: Keyword,
    /// Each entry's offset in the keyword, and its number, in order.
    pub fragments: Vec<(u32, u32)>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    signer: PublicKey<Signing>,
    manifest: SignedManifest,
    secret: Secret,
    /// Empty if there is no public rule. The manifest has its hash.
    #[serde(with = "serde_bytes")]
    public_part: Vec<u8>,
    /// The lists of domains. Their rules have their hashes.
    domain_lists: Vec<HashedSet>,
    /// Covers the manifest and the secret part together, so that neither can be swapped.
    signature: Signature,
}

/// Why a bundle file could not be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BundleError {
    /// The file could not be read.
    #[error("{0}; `bb-rules compile` makes a bundle")]
    File(FileError),
    /// The file is not a whole bundle.
    #[error("cannot use {0}: {1}; copy it again, or make a new one with `bb-rules compile`")]
    Format(String, FormatError),
    /// The file is in the format of an earlier release.
    #[error(
        "cannot use {0}: an earlier release of BlindBox made it; `bb-rules upgrade FILE` signs it again in today's format"
    )]
    Outdated(String),
    /// The file is the opening of a bundle of an earlier release.
    #[error(
        "cannot use {0}: an earlier release of BlindBox made it; after `bb-rules upgrade` of its bundle, `bb-rules disclose` makes a new opening"
    )]
    OutdatedDisclosure(String),
    /// The file was changed after it was signed.
    #[error("cannot use {0}: it was changed after signing; make a new one with `bb-rules compile`")]
    Signature(String),
    /// An opening could not be read.
    #[error("{0}; `bb-rules disclose` writes an opening")]
    Disclosure(FileError),
    /// The manifest is refused.
    #[error("cannot use {0}: {1}")]
    Manifest(String, ManifestError),
}

impl Bundle {
    /// Signs a manifest, and the secret and public parts that it was made from.
    pub fn sign(
        manifest: Manifest,
        secret: Secret,
        public_part: Vec<u8>,
        key: &SecretKey<Signing>,
    ) -> Result<Self, ManifestError> {
        let signed = manifest.sign(key)?;
        let signature = key.sign(PURPOSE, &FORMAT.seal(&(&signed, &secret)));
        let domain_lists = domain_lists::detach(&secret.written);
        let stored = Stored {
            signer: key.public(),
            manifest: signed,
            secret,
            public_part,
            domain_lists,
            signature,
        };
        Ok(Self { manifest, stored })
    }

    /// Reads a bundle, expired or not. Whether to trust its signer is for endpoints to say.
    pub fn load(path: &Path) -> Result<Self, BundleError> {
        Self::open(
            &bb_files::read(path, MAX_BUNDLE_LEN).map_err(BundleError::File)?,
            &path.display(),
        )
    }

    /// Reads a bundle from the bytes of a file that is called `name`.
    pub fn open(bytes: &[u8], name: &dyn std::fmt::Display) -> Result<Self, BundleError> {
        let name = || name.to_string();
        if Self::is_outdated(bytes) {
            return Err(BundleError::Outdated(name()));
        }
        let mut stored: Stored =
            FORMAT.open(bytes).map_err(|cause| BundleError::Format(name(), cause))?;
        let signed = FORMAT.seal(&(&stored.manifest, &stored.secret));
        if !stored.signer.verifies(PURPOSE, &signed, &stored.signature) {
            return Err(BundleError::Signature(name()));
        }
        let manifest = stored.manifest.open(&stored.signer);
        let manifest = manifest.map_err(|cause| BundleError::Manifest(name(), cause))?;
        let Secret { rules, written, .. } = &mut stored.secret;
        let rules = rules.iter_mut().chain(Arc::make_mut(written));
        let part = &stored.public_part;
        if manifest.public_part != (!part.is_empty()).then(|| PartId::of(part))
            || domain_lists::attach(rules, &stored.domain_lists).is_none()
        {
            return Err(BundleError::Signature(name()));
        }
        Ok(Self { manifest, stored })
    }

    /// Whether `bytes` are a bundle of an earlier release, which needs `bb-rules upgrade`.
    pub fn is_outdated(bytes: &[u8]) -> bool {
        is_earlier(FORMAT, bytes)
    }

    /// The bytes of the bundle's file.
    pub fn to_bytes(&self) -> Vec<u8> {
        FORMAT.seal(&self.stored).to_vec()
    }

    /// Writes the bundle atomically, private to its owner. It replaces a bundle and nothing else.
    pub fn save(&self, path: &Path) -> Result<(), FileError> {
        save_over_own_kind(path, FORMAT, &self.stored)
    }

    /// The manifest.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The manifest as endpoints get it.
    pub fn signed_manifest(&self) -> &SignedManifest {
        &self.stored.manifest
    }

    /// The public rules as endpoints fetch them. Empty if there is none.
    pub fn public_part(&self) -> &[u8] {
        &self.stored.public_part
    }

    /// The secret part.
    pub fn secret(&self) -> &Secret {
        &self.stored.secret
    }

    /// The middlebox's input to a preparation. `None` if the entries do not fit the manifest's table, or if
    /// the stored commitments are not the manifest's.
    pub fn input(&self) -> Option<Input> {
        let Secret { entries, opening, commitments, .. } = self.secret();
        Input::new(self.manifest.suite, entries, opening, commitments)
            .filter(|input| input.merkle_root() == self.manifest.commitment)
    }

    /// About how many bytes a client's link carries for one preparation.
    pub fn preparation_bytes(&self) -> u64 {
        let plan = Plan::new(&self.manifest, self.stored.manifest.digest());
        if self.manifest.is_tagged { plan.bytes() } else { 0 }
    }

    /// The key that signed the manifest and the secret part.
    pub fn signer(&self) -> &PublicKey<Signing> {
        &self.stored.signer
    }
}

/// Whether `bytes` start as an earlier version of `format` does.
pub fn is_earlier(format: Format, bytes: &[u8]) -> bool {
    let header = format.check_header(bytes, b'\n');
    matches!(header, Err(FormatError::Version(version)) if version < format.version)
}

/// Writes a private file atomically. It replaces a file of the same format, and no other.
pub fn save_over_own_kind(
    path: &Path,
    format: Format,
    value: &impl Serialize,
) -> Result<(), FileError> {
    let is_other_file = bb_files::read(path, MAX_BUNDLE_LEN).is_ok_and(|old| {
        !old.is_empty()
            && matches!(format.check_header(&old, b'\n'), Err(FormatError::OtherKind(_)))
    });
    if is_other_file {
        let cause = format!("it exists and is not a {}; choose another name", format.name);
        return Err(FileError::new("write", path, std::io::Error::other(cause)));
    }
    bb_files::replace(path, &format.seal(value), Access::Private)
}

#[cfg(test)]
mod tests {
    use bb_compiler::{RuleSet, Settings, compile};
    use bb_manifest::Timestamp;

    use super::*;

    #[test]
    fn rules_changed_after_signing_are_refused() {
        let mut set = RuleSet::default();
        set.add_keywords("list", "watermark-1");
        let settings = Settings::new("test", vec![SecretKey::generate().public()], Timestamp(0));
        let compiled = compile(&set, &settings, &SecretKey::generate()).unwrap();
        let mut bundle = Bundle::open(&compiled.to_bytes(), &"bundle").unwrap();
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("bundle");
        bundle.save(&path).unwrap();
        assert_eq!(Bundle::load(&path).unwrap().secret().rules, bundle.secret().rules);

        bundle.stored.secret.rules.clear();
        bundle.save(&path).unwrap();
        assert!(matches!(Bundle::load(&path), Err(BundleError::Signature(_))));
    }
}
