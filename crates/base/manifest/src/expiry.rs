//! When to warn that something will stop working.

use std::time::Duration;

use crate::{Manifest, ManifestError, PublicKey, Role, Timestamp};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// How early to warn of a key's expiry. A new key has to reach every endpoint, which takes weeks.
const KEY_NOTICE: Duration = DAY.saturating_mul(30);

const BUNDLE_NOTICE: Duration = DAY.saturating_mul(7);

impl Manifest {
    /// When the versions before this manifest stop working.
    pub fn grace_ends(&self) -> Timestamp {
        self.issued + self.grace
    }

    /// A warning, if the manifest was signed at a time that has not come yet.
    pub fn clock_warning(&self, now: Timestamp) -> Option<String> {
        self.issued.is_ahead_of(now).then(|| {
            format!(
                "the rule bundle was signed at {}, which is in the future, so it gives no grace period; correct the clock of the machine that signed it and compile again, or correct this machine's clock",
                self.issued
            )
        })
    }

    /// A warning, in the last quarter of the manifest's life but no more than a week ahead.
    pub fn expiry_warning(&self, now: Timestamp) -> Option<String> {
        let notice = BUNDLE_NOTICE.min(self.expires.after(self.issued) / 4);
        warning("the rule bundle", self.expires, notice, now)
    }
}

impl<R: Role> PublicKey<R> {
    /// Checks that the key has not expired.
    pub fn check_date(&self, now: Timestamp) -> Result<(), ManifestError> {
        match self.expires().filter(|&expires| expires <= now) {
            Some(expires) => Err(ManifestError::KeyExpired(self.fingerprint(), expires)),
            None => Ok(()),
        }
    }

    /// A warning, from 30 days before the key expires.
    pub fn expiry_warning(&self, now: Timestamp) -> Option<String> {
        let what = format!("the {} key {}", R::FILE_STEM, self.fingerprint());
        warning(&what, self.expires()?, KEY_NOTICE, now)
    }
}

fn warning(what: &str, expires: Timestamp, notice: Duration, now: Timestamp) -> Option<String> {
    let tense = if expires <= now { "expired" } else { "expires" };
    (expires.after(now) <= notice).then(|| format!("{what} {tense} at {expires}"))
}
