//! What rules remember: bits, and the counters of thresholds.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use bb_ruleset::{BitOperation, BitUse, Rate, RateKind, Rule, Track};

use crate::limits;

/// One connection has one of these, and all connections share another.
#[derive(Default)]
pub struct Memory(HashMap<(Subject, Owner), Remembered>);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Subject {
    Bit(String),
    /// A rule's group and number, and which of its rates.
    Counter((u32, u32), usize),
}

type Owner = [Option<IpAddr>; 2];

struct Remembered {
    /// `None` is never.
    expires: Option<SystemTime>,
    count: u64,
}

/// When a rule matched, and between whom.
#[derive(Clone, Copy)]
pub struct Occasion {
    pub now: SystemTime,
    pub source: IpAddr,
    pub destination: IpAddr,
}

impl Occasion {
    fn owner(&self, track: Track) -> Owner {
        match track {
            Track::Connection | Track::Everyone => [None, None],
            Track::Source => [Some(self.source), None],
            Track::Destination => [Some(self.destination), None],
            Track::Pair => {
                [self.source.min(self.destination), self.source.max(self.destination)].map(Some)
            }
        }
    }

    fn after(&self, seconds: u64) -> Option<SystemTime> {
        self.now.checked_add(Duration::from_secs(seconds))
    }
}

impl Remembered {
    fn is_live(&self, now: SystemTime) -> bool {
        self.expires.is_none_or(|expires| now < expires)
    }
}

impl Memory {
    /// Whether a test holds. A change always does.
    pub fn allows(&self, bit: &BitUse, occasion: &Occasion) -> bool {
        let mut values = bit.names.iter().map(|name| self.value(name, bit, occasion));
        values.any(|value| match bit.operation {
            BitOperation::IsSet => value.is_some(),
            BitOperation::IsNotSet => value.is_none(),
            BitOperation::IsWithin(bounds) => value.is_some_and(|value| bounds.contains(value)),
            _ => true,
        })
    }

    pub fn change(&mut self, bit: &BitUse, occasion: &Occasion) {
        for name in bit.names.iter().filter(|_| !bit.operation.is_test()) {
            let key = (Subject::Bit(name.clone()), occasion.owner(bit.track));
            let count = match (bit.operation, self.value(name, bit, occasion)) {
                (BitOperation::Set, _) | (BitOperation::Toggle, None) => 1,
                (BitOperation::Assign(value), _) => value,
                (BitOperation::Add(more), value) => value.unwrap_or(0).saturating_add_signed(more),
                _ => {
                    self.0.remove(&key);
                    continue;
                }
            };
            let expires = occasion.after(bit.seconds).filter(|_| bit.track != Track::Connection);
            self.make_room(occasion.now);
            self.0.insert(key, Remembered { expires, count });
        }
    }

    /// Counts a match of `rule` under its `nth` rate, and says whether it counts. Where a rate only
    /// keeps the log short, a match that `blocks` always does.
    pub fn count(
        &mut self,
        (rule, nth): (&Rule, usize),
        rate: &Rate,
        blocks: bool,
        occasion: &Occasion,
    ) -> bool {
        self.make_room(occasion.now);
        let fresh = || Remembered { expires: occasion.after(rate.seconds), count: 0 };
        let counter = self
            .0
            .entry((Subject::Counter((rule.gid, rule.sid), nth), occasion.owner(rate.track)))
            .or_insert_with(fresh);
        if !counter.is_live(occasion.now) {
            *counter = fresh();
        }
        counter.count += 1;
        match rate.kind {
            RateKind::Limit => counter.count <= rate.count || blocks,
            RateKind::Threshold => counter.count.is_multiple_of(rate.count),
            RateKind::Both => counter.count == rate.count || (counter.count > rate.count && blocks),
            RateKind::Beyond => counter.count > rate.count,
        }
    }

    fn value(&self, name: &str, bit: &BitUse, occasion: &Occasion) -> Option<u64> {
        let key = (Subject::Bit(name.to_owned()), occasion.owner(bit.track));
        self.0
            .get(&key)
            .filter(|remembered| remembered.is_live(occasion.now))
            .map(|remembered| remembered.count)
    }

    fn make_room(&mut self, now: SystemTime) {
        if self.0.len() >= limits::MAX_REMEMBERED {
            let mut expiries: Vec<_> =
                self.0.values().map(|remembered| remembered.expires).collect();
            let middle = *expiries.select_nth_unstable(limits::MAX_REMEMBERED / 2).1;
            self.0.retain(|_, remembered| remembered.is_live(now) && remembered.expires > middle);
        }
    }
}
