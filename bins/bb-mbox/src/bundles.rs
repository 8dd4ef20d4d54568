//! Keeps the bundle that the operator has replaced, so that its grace period outlasts a restart.

use std::path::Path;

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
    let names = [CURRENT, EARLIER].into_iter().filter(|_| now < new.grace_ends());
    names.filter_map(|name| Bundle::load(&folder.join(name)).ok()).find(is_before)
}

/// Records what now runs. A failure costs only the grace period of the next change.
pub fn remember(folder: &Path, bundle: &Bundle, earlier: Option<&Bundle>) {
    if earlier.is_none() {
        _ = std::fs::remove_file(folder.join(EARLIER));
    }
    let kept = earlier.map_or(Ok(()), |earlier| earlier.save(&folder.join(EARLIER)));
    if let Err(error) = kept.and_then(|()| bundle.save(&folder.join(CURRENT))) {
        tracing::warn!("{error}; the next bundle may have no grace period");
    }
}
