use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use bb_manifest::Timestamp;
use parking_lot::Mutex;

use crate::Reason;

const HOUR: u64 = 60 * 60;

/// How many runs in an hour count as few: enough for a new bundle, a restart and a retry.
const FEW: usize = 3;

/// How many of a peer's runs in an hour may fail the equality test. A modified client can learn a bit of the
/// middlebox's input in each run, and fails half of those. An honest one fails none.
const MOST_FAILED: usize = 2;

/// How many preparations a middlebox or a paired server runs. Past any of these it answers
/// [`Reason::Busy`]. A peer is an enrolled device, or else a client's IPv4 address or IPv6 /64.
///
/// Half of each total is kept for peers that have had few runs, so that a flood leaves room for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Budget {
    /// The most preparations at one time for one peer. By default 8.
    pub running_per_peer: usize,
    /// The most preparations at one time. Each holds about 30 bytes for each entry. By default 32.
    pub running: usize,
    /// The most preparations started in an hour for one peer. By default 120.
    pub hourly_per_peer: usize,
    /// The most runs started in an hour, by default 3,600. With their lifetime, it bounds the
    /// store.
    pub hourly: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { running_per_peer: 8, running: 32, hourly_per_peer: 120, hourly: 3600 }
    }
}

/// A pseudonym for a client's device or address.
pub type Peer = [u8; 16];

/// The preparations that count against a [`Budget`].
#[derive(Default)]
pub struct Ledger {
    budget: Budget,
    runs: Arc<Mutex<VecDeque<Run>>>,
}

struct Run {
    peer: Peer,
    started: Timestamp,
    permit: Weak<()>,
    has_failed: Arc<AtomicBool>,
}

/// A run counts as running until this is dropped.
pub struct Permit {
    _running: Arc<()>,
    has_failed: Arc<AtomicBool>,
}

impl Permit {
    /// Notes that the peer has failed the equality test.
    pub fn fail(&self) {
        self.has_failed.store(true, Relaxed);
    }
}

impl Ledger {
    pub fn new(budget: Budget) -> Self {
        Self { budget, runs: Arc::default() }
    }

    /// A ledger that shares this one's runs, under another budget.
    pub fn with_budget(&self, budget: Budget) -> Self {
        Self { budget, runs: self.runs.clone() }
    }

    pub fn admit(&self, peer: Peer, now: Timestamp) -> Result<Permit, Reason> {
        let is_running = |run: &Run| run.permit.strong_count() > 0;
        let mut runs = self.runs.lock();
        runs.retain(|run| run.started.0 + HOUR > now.0 || is_running(run));
        let own = || runs.iter().filter(|run| run.peer == peer);
        let has_few_runs = own().count() < FEW && !own().any(is_running);
        let share = |total: usize| if has_few_runs { total } else { total.div_ceil(2) };
        if runs.len() >= share(self.budget.hourly)
            || own().count() >= self.budget.hourly_per_peer
            || own().filter(|run| run.has_failed.load(Relaxed)).count() >= MOST_FAILED
            || runs.iter().filter(|run| is_running(run)).count() >= share(self.budget.running)
            || own().filter(|run| is_running(run)).count() >= self.budget.running_per_peer
        {
            return Err(Reason::Busy);
        }
        let running = Arc::new(());
        let has_failed = Arc::<AtomicBool>::default();
        let permit = Arc::downgrade(&running);
        runs.push_back(Run { peer, started: now, permit, has_failed: has_failed.clone() });
        Ok(Permit { _running: running, has_failed })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_the_four_bounds_refuses_and_then_recovers() {
        let ledger =
            Ledger::new(Budget { running_per_peer: 1, running: 2, hourly_per_peer: 2, hourly: 4 });
        let admit = |peer, now| ledger.admit([peer; 16], Timestamp(now));
        let first = admit(1, 0).unwrap();
        assert!(admit(1, 0).is_err());
        let second = admit(2, 0).unwrap();
        assert!(admit(3, 0).is_err());
        drop((first, second));
        admit(1, 0).unwrap();
        assert!(admit(1, 0).is_err());
        admit(3, 0).unwrap();
        assert!(admit(4, HOUR - 1).is_err());
        admit(1, HOUR).unwrap();
    }

    #[test]
    fn a_flood_leaves_room_for_a_newcomer() {
        let ledger = Ledger::default();
        let admit = |peer| ledger.admit([peer; 16], Timestamp(0)).ok();
        let flood = || (0..200).filter_map(|nth| admit(nth / 25));
        let stalled = Vec::from_iter(flood());
        assert!(stalled.len() >= 16 && admit(100).is_some());
        drop(stalled);
        let started: usize = (0..40).map(|peer| (0..200).filter_map(|_| admit(peer)).count()).sum();
        assert!(started >= 1700 && admit(101).is_some());
    }
}
