//! The time that an endpoint spends on the patterns and scripts of public rules.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bb_public::Scheduler;
use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::budget::Peer;
use crate::{Reason, limits};

/// Times one connection's tests, and moves long ones out of the way of a runtime's other tasks.
#[derive(Default)]
pub struct WorkMeter(Mutex<Duration>);

impl WorkMeter {
    /// The time spent since the last call.
    pub fn take(&self) -> Duration {
        std::mem::take(&mut self.0.lock())
    }
}

impl Scheduler for WorkMeter {
    fn run(&self, is_large: bool, test: &mut dyn FnMut()) {
        let start = Instant::now();
        let is_long = is_large || *self.0.lock() > limits::INLINE_WORK;
        if is_long {
            blocking(test)
        } else {
            test()
        }
        *self.0.lock() += start.elapsed();
    }
}

thread_local! {
    static MAY_OFFLOAD: Cell<bool> = const { Cell::new(false) };
}

/// Calls `work`, in which [`blocking`] takes effect if it `is_allowed`. It must not be inside a `LocalSet`.
pub fn offloading<T>(is_allowed: bool, work: impl FnOnce() -> T) -> T {
    let before = MAY_OFFLOAD.replace(is_allowed);
    let outcome = work();
    MAY_OFFLOAD.set(before);
    outcome
}

/// Calls `work`, while another thread takes over the runtime's other tasks, if it has threads to spare.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) if MAY_OFFLOAD.get() => tokio::task::block_in_place(work),
        _ => work(),
    }
}

/// What each client of a paired server has used of its budget, and when. Clones share it.
#[derive(Clone, Default)]
pub struct WorkBudgets(Arc<Mutex<HashMap<Peer, (Duration, Instant)>>>);

impl WorkBudgets {
    /// Charges `peer` for the `work` on so many `bytes`. Fails once it has used more than it has earned.
    pub fn charge(&self, peer: Peer, work: Duration, bytes: usize) -> Result<(), Reason> {
        let now = Instant::now();
        let debt = |&(used, at): &(Duration, Instant)| {
            used.saturating_sub(now.duration_since(at) / limits::WORK_SHARE)
        };
        let mut debts = self.0.lock();
        let before = debts.remove(&peer).as_ref().map_or(Duration::ZERO, debt);
        let after = (before + work).saturating_sub(limits::WORK_PER_BYTE * bytes as u32);
        if !after.is_zero() {
            if debts.len() == debts.capacity() {
                debts.retain(|_, entry| !debt(entry).is_zero());
            }
            debts.insert(peer, (after, now));
        }
        if after > limits::WORK_BURST { Err(Reason::Limit) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_is_refused_only_for_work_that_its_bytes_have_not_earned() {
        let budgets = WorkBudgets::default();
        let second = Duration::from_secs(1);
        for _ in 0..20 {
            assert_eq!(budgets.charge([1; 16], second, 1_000_000), Ok(()));
        }
        assert_eq!(budgets.charge([2; 16], limits::WORK_BURST, 100), Ok(()));
        assert_eq!(budgets.charge([2; 16], 100 * second, 100), Err(Reason::Limit));
        assert_eq!(budgets.charge([2; 16], Duration::ZERO, 100), Err(Reason::Limit));
        assert_eq!(budgets.charge([1; 16], second, 0), Ok(()));
    }
}
