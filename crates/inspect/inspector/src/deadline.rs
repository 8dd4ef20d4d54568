//! Tracks when each bundle stops being valid for the connections that still use it.

use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use bb_manifest::{Manifest, Timestamp};
use parking_lot::Mutex;

use crate::{Error, Settings};

/// The end of one bundle's time. Its connections share it, and a reload can bring it forward.
pub struct Deadline {
    /// The bundle's commitment, which no other bundle has.
    bundle: [u8; 32],
    expires: SystemTime,
    times: Mutex<Times>,
}

#[derive(Clone, Copy)]
struct Times {
    end: SystemTime,
    drain_timeout: Duration,
}

/// The deadlines of all the bundles that have a connection.
#[derive(Default)]
pub struct Deadlines(Vec<Weak<Deadline>>);

impl Deadline {
    /// How long the bundle has left. It is zero once its time is over.
    pub fn remaining(&self) -> Duration {
        self.times.lock().end.duration_since(SystemTime::now()).unwrap_or_default()
    }

    /// Whether its connections must have ended, `ahead` from now.
    pub fn is_drained(&self, ahead: Duration) -> bool {
        let Times { end, drain_timeout } = *self.times.lock();
        end.elapsed().is_ok_and(|overdue| overdue + ahead >= drain_timeout)
    }

    /// Fails if bytes may no longer pass under the bundle. Bytes that `start_exchange` get no drain period.
    pub fn check(&self, start_exchange: bool) -> Result<(), Error> {
        let is_late = if start_exchange {
            self.remaining().is_zero()
        } else {
            self.is_drained(Duration::ZERO)
        };
        if is_late { Err(Error::RulesChanged) } else { Ok(()) }
    }

    /// A bundle lasts until it expires, or until the grace period of any that has replaced it ends.
    fn follow(&self, latest: &Settings) {
        let current = &latest.manifest;
        let mut times = self.times.lock();
        times.drain_timeout = latest.policy.drain_timeout;
        times.end = if current.commitment == self.bundle {
            self.expires
        } else if current.issued.is_ahead_of(Timestamp::now()) {
            // A bundle from a fast clock gives no grace period.
            times.end.min(SystemTime::now())
        } else {
            // Even after a grace period that was over at the reload, connections get the whole drain.
            times.end.min(system_time(current.grace_ends()).max(SystemTime::now()))
        };
    }
}

impl Deadlines {
    /// The deadline of `manifest`, which is one of the bundles of `latest`.
    pub fn of(&mut self, manifest: &Manifest, latest: &Settings) -> Arc<Deadline> {
        let mut known = self.0.iter().filter_map(Weak::upgrade);
        if let Some(deadline) = known.find(|deadline| deadline.bundle == manifest.commitment) {
            return deadline;
        }
        let expires = system_time(manifest.expires);
        let times = Times { end: expires, drain_timeout: Duration::ZERO }.into();
        let deadline = Arc::new(Deadline { bundle: manifest.commitment, expires, times });
        deadline.follow(latest);
        self.0.retain(|known| known.strong_count() > 0);
        self.0.push(Arc::downgrade(&deadline));
        deadline
    }

    /// Brings the deadlines forward after a reload.
    pub fn follow(&self, latest: &Settings) {
        self.0.iter().filter_map(Weak::upgrade).for_each(|deadline| deadline.follow(latest));
    }
}

fn system_time(time: Timestamp) -> SystemTime {
    // A later time would overflow on some systems.
    const YEAR_9999: u64 = 253_402_300_799;
    SystemTime::UNIX_EPOCH + Duration::from_secs(time.0.min(YEAR_9999))
}
