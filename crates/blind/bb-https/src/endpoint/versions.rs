//! Which of the middlebox's bundles a client uses, and which one it has yet to prepare.

use std::sync::atomic::{AtomicUsize, Ordering};

use bb_manifest::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::RulesInForce;
use crate::wire::Digest;

/// What a client and its clones know of the middlebox's bundles.
#[derive(Default)]
pub struct Versions {
    known: Mutex<KnownManifests>,
    /// Notified when a middlebox offers another current bundle.
    pub changed: Notify,
    /// The number of running calls of `keep_prepared`.
    preparers: AtomicUsize,
}

#[derive(Default)]
struct KnownManifests {
    in_use: Option<RulesInForce>,
    /// The last manifest that a middlebox has called its current one, accepted or not.
    offered: Option<Digest>,
    /// The last current manifest that was accepted, and when it was first seen.
    newest: Option<(RulesInForce, Timestamp)>,
    /// Until this time, connections use the earlier rules rather than wait to prepare the newest.
    postponed_until: Option<Timestamp>,
}

/// Counts as a running call of `keep_prepared` until it is dropped.
pub struct Preparer<'a>(&'a Versions);

impl Versions {
    /// Notes the middlebox's current manifest, with its `rules` if they are accepted.
    pub fn note_offer(&self, digest: Digest, rules: Option<RulesInForce>, now: Timestamp) {
        let mut known = self.known.lock();
        if known.offered.replace(digest) != Some(digest) {
            self.changed.notify_one();
        }
        if let Some(rules) =
            rules.filter(|new| known.newest.as_ref().is_none_or(|(old, _)| old != new))
        {
            known.newest = Some((rules, now));
        }
    }

    /// Notes the rules that the client is prepared for, and that its connections use.
    pub fn note_use(&self, rules: RulesInForce) {
        self.known.lock().in_use = Some(rules);
    }

    pub fn in_use(&self) -> Option<RulesInForce> {
        self.known.lock().in_use.clone()
    }

    /// The middlebox's current rules, if connections do not use them yet.
    pub fn waiting(&self) -> Option<RulesInForce> {
        let known = self.known.lock();
        let newest = known.newest.as_ref().map(|(rules, _)| rules);
        newest.filter(|&newest| Some(newest) != known.in_use.as_ref()).cloned()
    }

    /// When the current rules were first seen.
    pub fn first_seen(&self) -> Option<Timestamp> {
        self.known.lock().newest.as_ref().map(|(_, seen)| *seen)
    }

    /// Whether a connection should wait for an urgent preparation, as nothing runs it in the background.
    pub fn connection_prepares(&self, now: Timestamp) -> bool {
        self.preparers.load(Ordering::Relaxed) == 0
            && self.known.lock().postponed_until.is_none_or(|until| until <= now)
    }

    /// Makes connections use the earlier rules until `until`, as the middlebox is too busy to prepare.
    pub fn postpone(&self, until: Timestamp) {
        self.known.lock().postponed_until = Some(until);
    }

    pub fn add_preparer(&self) -> Preparer<'_> {
        self.preparers.fetch_add(1, Ordering::Relaxed);
        Preparer(self)
    }
}

impl Drop for Preparer<'_> {
    fn drop(&mut self) {
        self.0.preparers.fetch_sub(1, Ordering::Relaxed);
    }
}
