//! How many reports each client may make.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use bb_address::ClientId;
use parking_lot::Mutex;

use crate::limits;

/// The time that the budget takes to regain one report.
const REFILL: Duration = Duration::from_micros(1_000_000 / limits::REPORTS_PER_SECOND as u64);

/// A client, and the paired server if the budget is for that server's reports. A server has a budget
/// for each client, or one client could use it up for all.
type Owner = (ClientId, Option<IpAddr>);

/// For each budget, the time at which it is full again.
#[derive(Default)]
pub struct Budgets(Mutex<HashMap<Owner, SystemTime>>);

impl Budgets {
    /// Takes `count` reports from a budget, if it has that many.
    pub fn spend(
        &self,
        client: ClientId,
        server: Option<IpAddr>,
        count: u32,
        now: SystemTime,
    ) -> bool {
        let mut budgets = self.0.lock();
        if budgets.len() >= limits::MAX_BUDGETS {
            let mut times = Vec::from_iter(budgets.values().copied());
            let middle = *times.select_nth_unstable(limits::MAX_BUDGETS / 2).1;
            budgets.retain(|_, full| *full > middle);
        }
        let full = budgets.entry((client, server)).or_insert(now);
        let later = (*full).max(now) + REFILL * count;
        let has_room = later <= now + REFILL * limits::REPORT_BURST;
        if has_room {
            *full = later;
        }
        has_room
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_runs_out_for_its_owner_alone_and_comes_back() {
        let budgets = Budgets::default();
        let [client, other, server] = [1, 2, 3].map(|last| IpAddr::from([10, 0, 0, last]));
        let start = SystemTime::UNIX_EPOCH;
        assert!(budgets.spend(client.into(), None, limits::REPORT_BURST, start));
        assert!(!budgets.spend(client.into(), None, 1, start));
        assert!(budgets.spend(other.into(), None, 1, start));
        assert!(budgets.spend(client.into(), Some(server), 1, start));
        let later = start + Duration::from_secs(1);
        assert!(!budgets.spend(client.into(), None, limits::REPORTS_PER_SECOND + 1, later));
        assert!(budgets.spend(client.into(), None, limits::REPORTS_PER_SECOND, later));
    }
}
