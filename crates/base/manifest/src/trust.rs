use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Manifest, ManifestError, Middlebox, Privacy, PublicKey, SignedManifest, Signing, Timestamp,
};

/// All that an endpoint installs: whose rules it accepts, and for which deployment.
#[derive(Clone, Debug)]
pub struct Trust {
    /// The trusted keys, the oldest first. There is at least one.
    keys: Vec<PublicKey<Signing>>,
    deployment: String,
    privacy: Privacy,
}

impl Trust {
    /// Trusts the rules that `key` signs for `deployment`, at the `exact-match` privacy level.
    pub fn new(key: PublicKey<Signing>, deployment: impl Into<String>) -> Self {
        Self { keys: vec![key], deployment: deployment.into(), privacy: Privacy::ExactMatch }
    }

    /// Also trusts a key that is to replace the earlier ones. Its rules retire older versions
    /// signed by those keys, but never the reverse: a stolen old key cannot lock the new one out.
    pub fn with_next_key(mut self, key: PublicKey<Signing>) -> Self {
        self.keys.push(key);
        self
    }

    /// The keys, the oldest first.
    pub fn keys(&self) -> &[PublicKey<Signing>] {
        &self.keys
    }

    /// Also accepts rules that need up to this privacy level.
    pub fn with_privacy(mut self, privacy: Privacy) -> Self {
        self.privacy = privacy;
        self
    }

    /// The highest privacy level that this endpoint accepts.
    pub fn privacy(&self) -> Privacy {
        self.privacy
    }

    /// Opens the manifest that `middlebox` presents, if this endpoint may tag for it.
    /// With it come the names of its signer's [`SeenVersions`], and then those of the older keys.
    pub fn accept(
        &self,
        signed: &SignedManifest,
        middlebox: &PublicKey<Middlebox>,
        now: Timestamp,
    ) -> Result<(Manifest, Vec<[u8; 32]>), ManifestError> {
        let mut attempts = self.keys.iter().map(|key| signed.open(key)).enumerate().rev();
        let (signer, manifest) = attempts
            .find(|(nth, opened)| *nth == 0 || !matches!(opened, Err(ManifestError::Unsigned(_))))
            .expect("there is a first key");
        let manifest = manifest?;
        self.keys[signer].check_date(now)?;
        if manifest.deployment != self.deployment {
            let (expected, found) = (self.deployment.clone(), manifest.deployment);
            return Err(ManifestError::OtherDeployment { expected, found });
        }
        if manifest.privacy > self.privacy {
            return Err(ManifestError::Privacy { needed: manifest.privacy, allowed: self.privacy });
        }
        manifest.check_use(middlebox, now)?;
        Ok((manifest, self.keys[..=signer].iter().rev().map(|key| self.digest(key)).collect()))
    }

    fn digest(&self, key: &PublicKey<Signing>) -> [u8; 32] {
        let name = format!("{} {}", key.undated(), self.deployment);
        blake3::derive_key("blindbox v1 trust digest", name.as_bytes())
    }
}

/// The versions of a deployment that an endpoint has seen, so that it can refuse a rollback.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeenVersions {
    grace_ends: BTreeMap<u64, Timestamp>,
}

impl SeenVersions {
    /// Records `manifest`, unless a newer one has been seen whose grace period is over.
    ///
    /// A version is normally the time of its signing. A version from a clock that was ahead would
    /// outrank those that are signed after the clock is corrected, so it is not kept before its
    /// time has come.
    pub fn admit(&mut self, manifest: &Manifest, now: Timestamp) -> Result<(), ManifestError> {
        self.grace_ends.entry(manifest.version).or_insert(manifest.grace_ends());
        self.grace_ends.retain(|&version, &mut grace_end| {
            // A version that is later than its own grace period's end is a serial number, not a time.
            let signed = Timestamp(version);
            signed > grace_end || !signed.is_ahead_of(now)
        });
        let in_force = self.grace_ends.iter().rev().find(|&(_, &grace_end)| grace_end <= now);
        let floor = in_force.map_or(0, |(&version, _)| version);
        self.grace_ends.retain(|&version, _| version >= floor);
        if manifest.version < floor {
            return Err(ManifestError::Replaced { found: manifest.version, newer: floor });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{Profile, SecretKey, Suite};

    fn manifest(middlebox: PublicKey<Middlebox>) -> Manifest {
        Manifest {
            deployment: "office".into(),
            version: 1,
            issued: Timestamp(100),
            expires: Timestamp(1000),
            grace: Duration::from_secs(50),
            middlebox_keys: vec![middlebox],
            profile: Profile::Classic,
            suite: Suite::Garbled,
            privacy: Privacy::ExactMatch,
            lanes: vec![],
            asking: crate::Asking::default(),
            depth: crate::Depth::default(),
            entry_count: 1,
            code: crate::CodeShape::new(1, 1),
            commitment: [0; 32],
            public_part: None,
            is_tagged: true,
            host_reports: crate::HostReports::Never,
        }
    }

    #[test]
    fn each_reason_to_refuse_a_manifest_is_enough() {
        let key = SecretKey::generate();
        let middlebox = SecretKey::generate().public();
        let trust = Trust::new(key.public(), "office");
        let good = manifest(middlebox);
        let accept = |signed: SignedManifest, now| {
            trust.accept(&signed, &middlebox, Timestamp(now)).map(|(manifest, _)| manifest)
        };
        let refusal = |changed: Manifest| accept(changed.sign(&key).unwrap(), 500).unwrap_err();

        assert_eq!(accept(good.sign(&key).unwrap(), 999), Ok(good.clone()));
        assert!(matches!(accept(good.sign(&key).unwrap(), 1000), Err(ManifestError::Expired(_))));
        let foreign = good.sign(&SecretKey::generate()).unwrap();
        assert!(matches!(accept(foreign, 500), Err(ManifestError::Unsigned(_))));
        assert!(matches!(
            refusal(Manifest { deployment: "home".into(), ..good.clone() }),
            ManifestError::OtherDeployment { .. }
        ));
        assert!(matches!(
            refusal(Manifest { privacy: Privacy::ProbableCause, ..good.clone() }),
            ManifestError::Privacy { .. }
        ));
        assert!(matches!(
            refusal(manifest(SecretKey::generate().public())),
            ManifestError::UnnamedMiddlebox(_)
        ));
    }

    #[test]
    fn an_older_version_works_until_a_newer_ones_grace_period_ends() {
        let base = manifest(SecretKey::generate().public());
        let at = |version, issued| Manifest { version, issued: Timestamp(issued), ..base.clone() };
        let (first, second, third) = (at(1, 100), at(2, 200), at(3, 240));
        let mut seen = SeenVersions::default();
        seen.admit(&second, Timestamp(210)).unwrap();
        seen.admit(&third, Timestamp(245)).unwrap();
        seen.admit(&first, Timestamp(249)).unwrap();
        // The third's grace period does not extend the first's life.
        let refusal = seen.admit(&first, Timestamp(250));
        assert_eq!(refusal, Err(ManifestError::Replaced { found: 1, newer: 2 }));
        seen.admit(&second, Timestamp(289)).unwrap();
        assert!(seen.admit(&second, Timestamp(290)).is_err());
        seen.admit(&third, Timestamp(290)).unwrap();
    }

    #[test]
    fn a_version_from_a_fast_clock_never_outranks_those_signed_after_it() {
        let base = manifest(SecretKey::generate().public());
        let at = |time| Manifest { version: time, issued: Timestamp(time), ..base.clone() };
        // The endpoint's own clock was right, or it was just as fast.
        for first_seen in [1000, 9000] {
            let mut seen = SeenVersions::default();
            seen.admit(&at(9000), Timestamp(first_seen)).unwrap();
            seen.admit(&at(2000), Timestamp(2000)).unwrap();
            seen.admit(&at(2000), Timestamp(9999)).unwrap();
            assert!(seen.admit(&at(1999), Timestamp(9999)).is_err());
        }
    }

    #[test]
    fn a_high_serial_number_is_not_taken_for_a_time() {
        let base = manifest(SecretKey::generate().public());
        let numbered = |version| Manifest { version, ..base.clone() };
        let mut seen = SeenVersions::default();
        seen.admit(&numbered(2_027_010_202), Timestamp(100)).unwrap();
        assert!(seen.admit(&numbered(2_027_010_201), Timestamp(150)).is_err());
    }
}
