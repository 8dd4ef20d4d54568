//! The flows of one queue, within their budgets.

use std::collections::{BTreeSet, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use bb_address::network_of;
use bb_decrypt::Subject;
use bb_decrypt::quic::{Header, Kind};
use bb_inspector::Policy;
use bb_manifest::Direction;
use foldhash::HashMap;

use crate::action::Outbox;
use crate::asking::Asks;
use crate::flow::{Flow, Phase};
use crate::routes::Routes;
use crate::{Key, limits};

/// The clients' interface that a packet comes from, or `None` for the outside.
pub type Origin = Option<Arc<str>>;

pub struct Entry {
    pub flow: Box<dyn Flow>,
    /// The interface that the client's packets come from.
    pub origin: Origin,
    /// The flow that carries its signals: itself, or its outermost tunnel.
    pub root: Key,
    pub tunnels: usize,
    pub asks: Asks,
    pub signal_allowance: usize,
    /// The time of the flow's last packet, or of its end.
    pub last: Instant,
    phase: Phase,
    cost: usize,
}

#[derive(Default)]
pub struct Table {
    entries: HashMap<Key, Entry>,
    pub routes: Routes,
    /// For each client, the number of its flows that are not over.
    counts: HashMap<IpAddr, usize>,
    /// Flows that could be evicted when they were added here, oldest first.
    expendable: VecDeque<Key>,
    waiting: BTreeSet<(Subject, Key)>,
    busy: BTreeSet<Key>,
    cost: usize,
}

impl Entry {
    pub fn new(
        flow: Box<dyn Flow>,
        origin: Origin,
        root: Key,
        tunnels: usize,
        last: Instant,
    ) -> Self {
        let asks = Asks::default();
        let signal_allowance = limits::SIGNAL_ALLOWANCE;
        let phase = Phase::Starting;
        Self { flow, origin, root, tunnels, asks, signal_allowance, last, phase, cost: 0 }
    }
}

impl Table {
    pub fn get(&mut self, key: &Key) -> Option<&mut Entry> {
        self.entries.get_mut(key)
    }

    /// A packet's flow and direction. It is `Err` if the packet comes from the wrong side.
    pub fn find(&self, key: Key, origin: &Origin) -> Option<Result<(Key, Direction), ()>> {
        let check = |key, direction| {
            let is_clients = self.entries.get(&key)?.origin == *origin;
            let is_right = is_clients == (direction == Direction::ToServer);
            Some(is_right.then_some((key, direction)).ok_or(()))
        };
        check(key, Direction::ToServer).or_else(|| check(key.reverse(), Direction::ToClient))
    }

    /// Finds a QUIC packet's flow and direction, like [`find`](Self::find). A signal has no header.
    pub fn find_quic(
        &self,
        ends: Key,
        header: Option<Header<'_>>,
        origin: &Origin,
    ) -> Option<Result<(Key, Direction), ()>> {
        let by_ends = self.routes.by_ends(ends);
        let (key, direction) = header.map_or(by_ends, |header| {
            let owns = |(key, direction): &(Key, Direction)| {
                self.entries.get(key).is_some_and(|entry| entry.flow.owns(*direction, &header))
            };
            let is_new = |(_, direction): &(Key, Direction)| {
                header.kind == Kind::Initial && *direction == Direction::ToServer
            };
            let by_id = || {
                self.routes.by_id(ends.server, &header).filter(|(key, _)| key.within == ends.within)
            };
            by_ends.filter(owns).or_else(by_id).or(by_ends.filter(|found| !is_new(found)))
        })?;
        // A client may move to another of the clients' interfaces.
        let is_right = if direction == Direction::ToServer {
            origin.is_some()
        } else {
            self.entries.get(&key)?.origin != *origin
        };
        Some(is_right.then_some((key, direction)).ok_or(()))
    }

    pub fn waiting_for(&self, subject: Subject) -> Vec<Key> {
        let lowest = SocketAddr::from(([0; 4], 0));
        let first = Key { client: lowest, server: lowest, is_tcp: false, within: None, serial: 0 };
        let waiting = self.waiting.range((subject, first)..);
        waiting.take_while(|(each, _)| *each == subject).map(|&(_, key)| key).collect()
    }

    pub fn keys(&self) -> Vec<Key> {
        self.entries.keys().copied().collect()
    }

    pub fn busy(&self) -> Vec<Key> {
        self.busy.iter().copied().collect()
    }

    pub fn is_short_of_memory(&self) -> bool {
        self.cost > limits::MAX_KEPT_BYTES
    }

    /// Whether there is, or can be made, room for a flow of `root`'s client.
    pub fn make_room(&mut self, root: Key, policy: &Policy, out: &mut Outbox) -> bool {
        let count = self.counts.get(&network_of(root.client.ip()));
        if count.is_some_and(|&count| count >= policy.max_connections_per_client.get()) {
            return false;
        }
        while self.entries.len() >= policy.max_connections.get() || self.is_short_of_memory() {
            let Some(oldest) = self.expendable.pop_front() else { return false };
            if self.is_expendable(&oldest) {
                self.remove(&oldest, out);
            }
        }
        true
    }

    pub fn insert(&mut self, key: Key, entry: Entry) {
        *self.counts.entry(network_of(entry.root.client.ip())).or_default() += 1;
        self.expendable.push_back(key);
        self.entries.insert(key, entry);
    }

    /// Applies `change` to a flow's entry, and updates the table's indexes and totals.
    pub fn update(&mut self, key: Key, now: Instant, change: impl FnOnce(&mut Entry)) {
        let Some(entry) = self.entries.get_mut(&key) else { return };
        entry.asks.subjects().for_each(|subject| _ = self.waiting.remove(&(subject, key)));
        change(entry);
        self.waiting.extend(entry.asks.subjects().map(|subject| (subject, key)));
        match entry.flow.is_busy() || !entry.asks.is_empty() {
            true => self.busy.insert(key),
            false => self.busy.remove(&key),
        };
        let cost = entry.flow.cost() + entry.asks.cost();
        self.cost = self.cost + cost - std::mem::replace(&mut entry.cost, cost);
        if entry.phase != Phase::Over {
            entry.phase = entry.flow.phase();
            if entry.phase == Phase::Over {
                entry.last = now;
                self.expendable.push_back(key);
                uncount(&mut self.counts, entry);
            }
        }
    }

    pub fn remove(&mut self, key: &Key, out: &mut Outbox) {
        let Some(mut entry) = self.entries.remove(key) else { return };
        entry.flow.abandon(out);
        entry.asks.subjects().for_each(|subject| _ = self.waiting.remove(&(subject, *key)));
        self.busy.remove(key);
        self.routes.remove(*key);
        self.cost -= entry.cost;
        if entry.phase != Phase::Over {
            uncount(&mut self.counts, &entry);
        }
    }

    /// Forgets the flows whose time is up.
    pub fn sweep(&mut self, policy: &Policy, out: &mut Outbox) {
        let is_due = |entry: &Entry| {
            let timeout = match entry.phase {
                Phase::Starting => limits::START_TIMEOUT,
                Phase::Established => policy.idle_timeout.min(entry.flow.idle_timeout()),
                Phase::Over => limits::LINGER,
            };
            out.now - entry.last >= timeout
        };
        let due = self.entries.iter().filter(|(_, entry)| is_due(entry));
        let due = Vec::from_iter(due.map(|(&key, _)| key));
        due.iter().for_each(|key| self.remove(key, out));
        let (mut expendable, mut seen) = (std::mem::take(&mut self.expendable), BTreeSet::new());
        expendable.retain(|key| self.is_expendable(key) && seen.insert(*key));
        self.expendable = expendable;
    }

    fn is_expendable(&self, key: &Key) -> bool {
        self.entries.get(key).is_some_and(|entry| entry.phase != Phase::Established)
    }
}

fn uncount(counts: &mut HashMap<IpAddr, usize>, entry: &Entry) {
    let peer = network_of(entry.root.client.ip());
    if let Some(count) = counts.remove(&peer).filter(|&count| count > 1) {
        counts.insert(peer, count - 1);
    }
}
