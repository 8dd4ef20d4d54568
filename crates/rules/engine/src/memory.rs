//! What rules remember: bits, and the counters of thresholds.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bb_manifest::Direction;
use bb_rule::{BitOperation, BitUse, Rate, RateKind, Rule, Track};
use parking_lot::{Mutex, MutexGuard};

use crate::{Flow, limits};

/// The bits and threshold counters of rules. Each connection has its own, and all share one for hosts.
#[derive(Default)]
pub struct Memory {
    own: Mutex<HashMap<Key, Remembered>>,
    /// What reports have written. It is kept apart, so that false ones can evict nothing else.
    reported: Mutex<HashMap<Key, Remembered>>,
    shared: Option<Arc<dyn SharedMemory>>,
}

/// A store through which several middleboxes share hosts' bits and counters. Each middlebox falls
/// back on its own copy when the store has no answer.
pub trait SharedMemory: Send + Sync {
    /// The bit called `name`.
    fn get(&self, name: &str) -> Option<Remembered>;

    /// Keeps a bit until it expires.
    fn set(&self, name: &str, bit: Remembered);

    /// Adds one to a counter that lasts `seconds` from its first use, and returns the sum.
    fn count(&self, name: &str, seconds: u64) -> Option<u64>;
}

/// A bit or a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remembered {
    /// The value, or `None` if the bit has been unset.
    pub value: Option<u64>,
    /// When the value was written. Of two copies, the later one wins.
    pub written: SystemTime,
    /// When the value expires, if ever.
    pub expires: Option<SystemTime>,
}

/// What is remembered, for whom, and the one reporter that it holds for, if it is confined.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key(Subject, Owner, Option<IpAddr>);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Subject {
    Bit(String),
    /// A rule's group and number, and which of its rates.
    Counter((u32, u32), usize),
}

type Owner = [Option<IpAddr>; 2];

/// When a rule matched, and between whom.
#[derive(Clone, Copy)]
pub struct MatchContext {
    now: SystemTime,
    source: IpAddr,
    destination: IpAddr,
    /// The endpoint whose confined bits the match's tests see too.
    viewer: Option<IpAddr>,
    is_reported: bool,
    is_confined: bool,
}

impl MatchContext {
    /// A match in `direction` that the evaluator has seen for itself.
    pub fn new(now: SystemTime, flow: &Flow, direction: Direction) -> Self {
        let (source, destination) = flow.parties(direction);
        Self {
            now,
            source: source.ip(),
            destination: destination.ip(),
            viewer: None,
            is_reported: false,
            is_confined: false,
        }
    }

    /// The match, with tests that also see what is confined to the endpoint at `viewer`.
    pub(crate) fn seen_by(self, viewer: IpAddr) -> Self {
        Self { viewer: Some(viewer), ..self }
    }

    /// The match as the endpoint at `reporter` tells of it. If it `is_confined`, no other endpoint's tests
    /// see its changes and counts.
    pub fn reported_by(self, reporter: IpAddr, is_confined: bool) -> Self {
        Self { is_reported: true, is_confined, ..self.seen_by(reporter) }
    }

    /// The key that a change or a count is written under.
    fn key(&self, subject: Subject, track: Track) -> Key {
        Key(subject, self.owner(track), self.viewer.filter(|_| self.is_confined))
    }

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

impl Key {
    /// The key's name in shared memory. Middleboxes of different versions must agree on it.
    fn name(&self) -> String {
        let [source, destination] =
            self.1.map(|host| host.map(|host| host.to_string()).unwrap_or_default());
        let reporter = self.2.map(|reporter| format!("by {reporter} ")).unwrap_or_default();
        match &self.0 {
            Subject::Bit(name) => format!("{reporter}{source} {destination} bit {name}"),
            Subject::Counter((gid, sid), nth) => {
                format!("{reporter}{source} {destination} counter {gid} {sid} {nth}")
            }
        }
    }
}

impl Memory {
    /// A memory that is shared with other middleboxes through `shared`.
    pub fn shared(shared: Arc<dyn SharedMemory>) -> Self {
        Self { shared: Some(shared), ..Self::default() }
    }

    /// Whether `bit`'s test holds. An operation that changes a bit always passes.
    pub fn allows(&self, bit: &BitUse, context: &MatchContext) -> bool {
        let value = |name: &String| self.latest(name, bit.track, context)?.value;
        bit.names.iter().any(|name| match bit.operation {
            BitOperation::IsSet => value(name).is_some(),
            BitOperation::IsNotSet => value(name).is_none(),
            BitOperation::IsWithin(bounds) => value(name).is_some_and(|n| bounds.contains(n)),
            _ => true,
        })
    }

    /// The names of the bits that are set, for any owner.
    pub fn set_bits(&self) -> Vec<String> {
        let name = |(Key(subject, ..), remembered): (&Key, &Remembered)| match subject {
            Subject::Bit(name) => remembered.value.map(|_| name.clone()),
            Subject::Counter(..) => None,
        };
        let set_in =
            |is_reported| Vec::from_iter(self.table(is_reported).lock().iter().filter_map(name));
        [false, true].map(set_in).concat()
    }

    /// Makes `bit`'s change. An operation that tests a bit does nothing.
    pub fn change(&self, bit: &BitUse, context: &MatchContext) {
        for name in bit.names.iter().filter(|_| !bit.operation.is_test()) {
            let key = context.key(Subject::Bit(name.clone()), bit.track);
            let seen = self.latest(name, bit.track, context);
            let mut own = self.with_room(context.is_reported, context.now);
            // Another connection may have changed the bit since it was read.
            let stored = own.get(&key).copied().filter(|old| old.is_live(context.now));
            let old = seen.into_iter().chain(stored).max_by_key(|old| old.written);
            let value = match (bit.operation, old.and_then(|old| old.value)) {
                (BitOperation::Set, _) | (BitOperation::Toggle, None) => Some(1),
                (BitOperation::Assign(value), _) => Some(value),
                (BitOperation::Add(more), old) => {
                    Some(old.unwrap_or(0).saturating_add_signed(more))
                }
                _ => None,
            };
            let expires = match (value, old) {
                (Some(_), _) => {
                    context.after(bit.seconds).filter(|_| bit.track != Track::Connection)
                }
                // The unsetting must outlast other middleboxes' copies of the bit.
                (None, Some(old)) => old.expires,
                (None, None) => continue,
            };
            // Later than what it replaces, even if another machine's clock is ahead.
            let after_old = old.map(|old| old.written + Duration::from_millis(1));
            let new = Remembered {
                value,
                written: context.now.max(after_old.unwrap_or(context.now)),
                expires,
            };
            own.insert(key.clone(), new);
            drop(own);
            if let Some(shared) = &self.shared {
                shared.set(&key.name(), new);
            }
        }
    }

    /// Counts a match of `rule` under its `nth` rate, and says whether it counts. Where a rate only
    /// keeps the log short, a match that `blocks` always does.
    pub fn count(
        &self,
        (rule, nth): (&Rule, usize),
        rate: &Rate,
        blocks: bool,
        context: &MatchContext,
    ) -> bool {
        let key = context.key(Subject::Counter(rule.id(), nth), rate.track);
        let of_all =
            self.shared.as_ref().and_then(|shared| shared.count(&key.name(), rate.seconds));
        let fresh =
            Remembered { value: None, written: context.now, expires: context.after(rate.seconds) };
        // A public rule has one count, for the matches that are reported and for those in cleartext.
        let mut own = self.with_room(rule.is_public, context.now);
        let counter = own.entry(key).or_insert(fresh);
        if !counter.is_live(context.now) {
            *counter = fresh;
        }
        let count = of_all.unwrap_or(counter.value.unwrap_or(0).saturating_add(1));
        counter.value = Some(count);
        match rate.kind {
            RateKind::Limit => count <= rate.count || blocks,
            RateKind::Threshold => count.is_multiple_of(rate.count),
            RateKind::Both => count == rate.count || (count > rate.count && blocks),
            RateKind::Beyond => count > rate.count,
        }
    }

    /// The latest of a bit's values that hold for everyone, or for the match's viewer.
    fn latest(&self, name: &str, track: Track, context: &MatchContext) -> Option<Remembered> {
        let live = |holder: Option<IpAddr>| {
            let key = Key(Subject::Bit(name.into()), context.owner(track), holder);
            self.refresh(&key, context.is_reported || holder.is_some(), context.now);
            [false, true].map(|is_reported| self.table(is_reported).lock().get(&key).copied())
        };
        let holders = [None].into_iter().chain(context.viewer.map(Some));
        let values = holders.flat_map(live).flatten();
        values.filter(|bit| bit.is_live(context.now)).max_by_key(|bit| bit.written)
    }

    fn table(&self, is_reported: bool) -> &Mutex<HashMap<Key, Remembered>> {
        if is_reported { &self.reported } else { &self.own }
    }

    /// Replaces the local copy of a bit with the shared one, if that was written later.
    fn refresh(&self, key: &Key, is_reported: bool, now: SystemTime) {
        if let Some(theirs) = self.shared.as_ref().and_then(|shared| shared.get(&key.name())) {
            let mut own = self.with_room(is_reported, now);
            if own.get(key).is_none_or(|ours| ours.written < theirs.written) {
                own.insert(key.clone(), theirs);
            }
        }
    }

    fn with_room(
        &self,
        is_reported: bool,
        now: SystemTime,
    ) -> MutexGuard<'_, HashMap<Key, Remembered>> {
        let mut own = self.table(is_reported).lock();
        if own.len() >= limits::MAX_REMEMBERED {
            let mut expiries: Vec<_> = own.values().map(|remembered| remembered.expires).collect();
            let middle = *expiries.select_nth_unstable(limits::MAX_REMEMBERED / 2).1;
            own.retain(|_, remembered| remembered.is_live(now) && remembered.expires > middle);
        }
        own
    }
}
