//! Keeps the bundle that the operator has replaced, so that its grace period outlasts a restart.

use std::path::Path;

use bb_files::FileError;
use bb_manifest::Timestamp;
use bb_ruleset::Bundle;

const CURRENT: &str = "current.bundle";
const EARLIER: &str = "earlier.bundle";

/// The bundle that ran in `folder` before `bundle`, if its grace period has not ended.
pub fn earlier(folder: &Path, bundle: &Bundle, now: Timestamp) -> Option<Bundle> {
    let new = bundle.manifest();
    let is_before = |kept: &Bundle| {
        kept.manifest().deployment == new.deployment && kept.manifest().version < new.version
    };
    // A grace period that starts in the future would keep the old rules for longer than was meant.
    let is_in_grace = now < new.grace_ends() && !new.issued.is_ahead_of(now);
    let names = [CURRENT, EARLIER].into_iter().filter(|_| is_in_grace);
    names.filter_map(|name| Bundle::load(&folder.join(name)).ok()).find(is_before)
}

/// Saves copies of the running bundles. A failure costs only the grace period of the next change.
pub fn remember(folder: &Path, bundle: &Bundle, earlier: Option<&Bundle>) {
    if earlier.is_none() {
        _ = std::fs::remove_file(folder.join(EARLIER));
    }
    let kept = earlier.map_or(Ok(()), |earlier| keep(earlier, &folder.join(EARLIER)));
    if let Err(error) = kept.and_then(|()| keep(bundle, &folder.join(CURRENT))) {
        tracing::warn!("{error}; the next bundle may have no grace period");
    }
}

/// `Bundle::save` overwrites nothing but a bundle. These files are the middlebox's own copies, so one
/// that is no longer a bundle is replaced too.
fn keep(bundle: &Bundle, path: &Path) -> Result<(), FileError> {
    bundle.save(path).or_else(|error| {
        if Bundle::load(path).is_ok() || std::fs::remove_file(path).is_err() {
            return Err(error);
        }
        tracing::warn!("{} could not be read, and is replaced", path.display());
        bundle.save(path)
    })
}
