//! Decides which connection gets memory, and which waits.
//!
//! The total has three parts:
//!
//! - The *pool* is for frames, batches and asks. As with the dynamic thresholds of a switch's shared buffer
//!   (Choudhury and Hahne, 1998), a client may hold only a multiple of what is still free. So some is always
//!   left for a newcomer, and a client's small connections get past its large ones.
//! - *Overdrafts* prevent a deadlock. A held batch is freed by an answer, which may come behind a window of other
//!   frames, so a connection may need more memory before it can free any. A connection that the pool refuses
//!   waits for a small overdraft, and one that outgrows that waits for the large one. Its holder waits for nothing.
//! - *Tables* can be rebuilt, so nobody waits for them. They are never taken from a connection either: one that is
//!   refused rebuilds its own for each turn, and the others run at full speed.

use std::collections::BTreeMap;
use std::task::{Poll, Waker};

use foldhash::HashMap;

use crate::budget::Peer;
use crate::{Reason, limits};

/// A connection and its client may together hold this many times what is free of the pool.
const POOL_FACTOR: usize = 3;

/// Likewise for a client's tables, and for its pool when it only handles frames that it has read.
const LENIENT_FACTOR: usize = 7;

/// Buffers that only save system calls are sized so that this many fit in a client's room.
const BUFFERS_IN_ROOM: usize = 512;

/// The queue is searched again once this many bytes have been freed for each reservation in it. That bounds
/// the searches' cost for each byte.
const FREED_PER_WAITER: usize = 256;

/// A connection with fewer bytes of the pool delays nobody.
const NOTABLE_SHARE: usize = 128 * 1024;

/// What a reservation is for.
#[derive(Clone, Copy, Debug)]
pub enum Need {
    /// A frame of this many bytes.
    Frame(usize),
    /// Handling a frame that is charged already. That mostly frees memory, but may leave state for asks.
    Handling,
}

impl Need {
    fn bytes(self) -> usize {
        match self {
            Self::Frame(bytes) => bytes,
            Self::Handling => 0,
        }
    }
}

/// How short of memory a connection is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pressure {
    /// The size for a buffer that only saves system calls.
    pub buffer_len: usize,
    /// Whether the connection has an overdraft, for which others may be waiting.
    pub is_overdrawn: bool,
    /// Whether one of its reservations waits.
    pub is_waiting: bool,
    /// What it holds that others wait for, unless it waits itself.
    pub withheld: Option<Withheld>,
}

/// Memory that one connection holds while others wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Withheld {
    /// Much of the pool.
    Pool,
    /// An overdraft, with a number that differs each time that one is lent.
    Overdraft(u64),
}

/// The parts of a total.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub pool: usize,
    pub tables: usize,
    /// How many small overdrafts there are. There is one large one.
    pub overdrafts: usize,
}

impl Sizes {
    pub fn of(total: usize) -> Self {
        let rest = total.max(limits::MIN_CONNECTION_MEMORY) - limits::MAX_OVERDRAFT;
        let overdrafts = (rest / 13 * 2 / limits::OVERDRAFT).max(2);
        let tables = rest / 13 * 8;
        Self { pool: rest - tables - overdrafts * limits::OVERDRAFT, tables, overdrafts }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Overdraft {
    Small,
    Large,
}

impl Overdraft {
    fn len(self) -> usize {
        match self {
            Self::Small => limits::OVERDRAFT,
            Self::Large => limits::MAX_OVERDRAFT,
        }
    }
}

/// What one client, or all, have taken of each part.
#[derive(Default)]
struct Use {
    pool: usize,
    tables: usize,
    overdrafts: usize,
    accounts: usize,
}

#[derive(Default)]
struct Balance {
    client: Peer,
    pool: usize,
    tables: usize,
    overdraft: Option<Overdraft>,
    /// How often its overdraft has changed.
    loans: u64,
    /// The bytes that it holds under its overdraft.
    borrowed: usize,
    /// Its granted reservations. They keep its overdraft, while bytes move from one charge to another.
    granted: usize,
    /// The tickets of its waiting reservations.
    tickets: Vec<u64>,
}

struct Waiter {
    account: u64,
    need: Need,
    waker: Option<Waker>,
}

pub struct Ledger {
    sizes: Sizes,
    all: Use,
    clients: HashMap<Peer, Use>,
    balances: HashMap<u64, Balance>,
    is_large_lent: bool,
    /// The reservations that wait, by their tickets.
    queue: BTreeMap<u64, Waiter>,
    /// The pool's bytes and the overdrafts that have come back since the queue was searched for their takers.
    freed: usize,
    returned: usize,
    /// The last number that an account or a ticket was given.
    count: u64,
}

const IS_OPEN: &str = "an account is open while it has a handle";

impl Ledger {
    pub fn new(sizes: Sizes) -> Self {
        Self {
            sizes,
            all: Use::default(),
            clients: HashMap::default(),
            balances: HashMap::default(),
            is_large_lent: false,
            queue: BTreeMap::new(),
            freed: 0,
            returned: 0,
            count: 0,
        }
    }

    pub fn resize(&mut self, sizes: Sizes) {
        self.sizes = sizes;
        self.search_queue();
    }

    pub fn used(&self) -> usize {
        let borrowed: usize = self.balances.values().map(|balance| balance.borrowed).sum();
        self.all.pool + self.all.tables + borrowed
    }

    pub fn open(&mut self, client: Peer) -> u64 {
        self.count += 1;
        self.clients.entry(client).or_default().accounts += 1;
        self.balances.insert(self.count, Balance { client, ..Balance::default() });
        self.count
    }

    /// Closes an account that has no charge and no reservation left.
    pub fn close(&mut self, id: u64) {
        self.keep_tables(id, 0);
        let (balance, [client, _]) = self.parts(id);
        client.accounts -= 1;
        if client.accounts == 0 {
            let peer = balance.client;
            self.clients.remove(&peer);
        }
        self.balances.remove(&id);
    }

    pub fn keep_tables(&mut self, id: u64, bytes: usize) -> bool {
        let size = self.sizes.tables;
        let (balance, [client, all]) = self.parts(id);
        let [own, total] = [&client, &all].map(|used| used.tables - balance.tables + bytes);
        let fits = bytes == 0 || own <= size.saturating_sub(total).saturating_mul(LENIENT_FACTOR);
        let kept = if fits { bytes } else { 0 };
        for used in [client, all] {
            used.tables = used.tables - balance.tables + kept;
        }
        balance.tables = kept;
        fits
    }

    pub fn pressure(&self, id: u64) -> Pressure {
        let balance = &self.balances[&id];
        let room = self.room(balance, 0).filter(|_| balance.overdraft.is_none()).unwrap_or(0);
        let held = match balance.overdraft {
            Some(_) => Some(Withheld::Overdraft(balance.loans)),
            None => (balance.pool >= NOTABLE_SHARE).then_some(Withheld::Pool),
        };
        Pressure {
            withheld: held.filter(|_| balance.tickets.is_empty() && !self.queue.is_empty()),
            buffer_len: (room / BUFFERS_IN_ROOM).max(limits::MIN_READ_LEN),
            is_overdrawn: balance.overdraft.is_some(),
            is_waiting: !balance.tickets.is_empty(),
        }
    }

    /// Grants a reservation, or else queues it and returns its ticket.
    pub fn reserve(&mut self, id: u64, need: Need) -> Option<u64> {
        if self.grant(id, need) {
            self.serve(id);
            return None;
        }
        self.count += 1;
        let ticket = self.count;
        self.queue.insert(ticket, Waiter { account: id, need, waker: None });
        self.parts(id).0.tickets.push(ticket);
        Some(ticket)
    }

    pub fn poll(&mut self, ticket: u64, waker: &Waker) -> Poll<Result<(), Reason>> {
        let Some(waiter) = self.queue.get_mut(&ticket) else { return Poll::Ready(Ok(())) };
        if self.balances[&waiter.account].borrowed + waiter.need.bytes() > limits::MAX_OVERDRAFT {
            return Poll::Ready(Err(Reason::Limit));
        }
        waiter.waker = Some(waker.clone());
        Poll::Pending
    }

    /// Ends a reservation, granted or not.
    pub fn release(&mut self, id: u64, need: Need, ticket: Option<u64>) {
        if ticket.and_then(|ticket| self.dequeue(ticket)).is_none() {
            self.parts(id).0.granted -= 1;
            self.replace(id, need.bytes(), 0);
        }
    }

    /// Changes one of an account's charges.
    pub fn replace(&mut self, id: u64, before: usize, bytes: usize) {
        let balance = self.parts(id).0;
        let held = balance.pool + balance.borrowed + bytes - before;
        let pool = if balance.overdraft.is_some() { balance.pool.min(held) } else { held };
        balance.borrowed = held - pool;
        self.set_pool(id, pool);

        let balance = &self.balances[&id];
        if balance.overdraft.is_some()
            && balance.granted == 0
            && (balance.borrowed == 0 || self.fits_pool(balance, Need::Frame(balance.borrowed)))
        {
            self.parts(id).0.borrowed = 0;
            self.set_pool(id, held);
            self.set_overdraft(id, None);
        }
        self.serve(id);
    }

    /// How much more than `more` bytes the client's threshold allows, if it allows those.
    fn room(&self, balance: &Balance, more: usize) -> Option<usize> {
        let free = self.sizes.pool.checked_sub(self.all.pool + more)?;
        free.saturating_mul(POOL_FACTOR).checked_sub(self.clients[&balance.client].pool + more)
    }

    fn fits_pool(&self, balance: &Balance, need: Need) -> bool {
        match need {
            Need::Frame(more) => {
                self.room(balance, more).is_some_and(|room| balance.pool + more <= room)
            }
            Need::Handling => self.sizes.pool.checked_sub(self.all.pool).is_some_and(|free| {
                self.clients[&balance.client].pool <= free.saturating_mul(LENIENT_FACTOR)
            }),
        }
    }

    /// The overdraft under which an account may borrow `more`: its own, or one that is free.
    fn overdraft_for(&self, balance: &Balance, more: usize) -> Option<Overdraft> {
        let needed = balance.borrowed + more;
        match balance.overdraft {
            Some(own) if needed <= own.len() => Some(own),
            None if needed <= limits::OVERDRAFT => (self.all.overdrafts < self.sizes.overdrafts
                && self.clients[&balance.client].overdrafts < self.sizes.overdrafts.div_ceil(2))
            .then_some(Overdraft::Small),
            _ => {
                (!self.is_large_lent && needed <= limits::MAX_OVERDRAFT).then_some(Overdraft::Large)
            }
        }
    }

    fn can_grant(&self, id: u64, need: Need) -> bool {
        let balance = &self.balances[&id];
        self.is_for_pool(balance, need) || self.overdraft_for(balance, need.bytes()).is_some()
    }

    fn is_for_pool(&self, balance: &Balance, need: Need) -> bool {
        balance.overdraft.is_none() && self.fits_pool(balance, need)
    }

    fn grant(&mut self, id: u64, need: Need) -> bool {
        let balance = &self.balances[&id];
        if self.is_for_pool(balance, need) {
            self.set_pool(id, balance.pool + need.bytes());
        } else if let Some(overdraft) = self.overdraft_for(balance, need.bytes()) {
            self.set_overdraft(id, Some(overdraft));
            self.parts(id).0.borrowed += need.bytes();
        } else {
            return false;
        }
        self.parts(id).0.granted += 1;
        true
    }

    /// Grants what a change of this account has made possible.
    fn serve(&mut self, id: u64) {
        if self.queue.is_empty() {
            (self.freed, self.returned) = (0, 0);
            return;
        }
        // Others go first, or a busy connection would never pass its overdraft on.
        self.pass_on_overdrafts();
        self.serve_own(id);
        self.pass_on_overdrafts();
        if self.freed >= FREED_PER_WAITER * self.queue.len() {
            self.search_queue();
        }
    }

    fn pass_on_overdrafts(&mut self) {
        while self.returned > 0 {
            let first = self.queue.iter().find(|(_, each)| self.can_grant(each.account, each.need));
            let Some((&ticket, &Waiter { account, .. })) = first else { return self.returned = 0 };
            let before = self.balances[&account].overdraft;
            self.serve_ticket(ticket);
            self.returned -= usize::from(self.balances[&account].overdraft != before);
            self.serve_own(account);
        }
    }

    fn search_queue(&mut self) {
        self.freed = 0;
        for ticket in Vec::from_iter(self.queue.keys().copied()) {
            if let Some(account) = self.serve_ticket(ticket) {
                self.serve_own(account);
            }
        }
        self.pass_on_overdrafts();
    }

    fn serve_own(&mut self, id: u64) {
        // A ticket that is granted an overdraft may make room for an earlier one.
        while self.balances[&id]
            .tickets
            .clone()
            .into_iter()
            .any(|own| self.serve_ticket(own).is_some())
        {}
    }

    /// Grants a ticket's reservation if that is possible, and then returns its account.
    fn serve_ticket(&mut self, ticket: u64) -> Option<u64> {
        let &Waiter { account, need, .. } = self.queue.get(&ticket)?;
        if !self.grant(account, need) {
            return None;
        }
        if let Some(waker) = self.dequeue(ticket)?.waker {
            waker.wake();
        }
        Some(account)
    }

    fn dequeue(&mut self, ticket: u64) -> Option<Waiter> {
        let waiter = self.queue.remove(&ticket)?;
        self.parts(waiter.account).0.tickets.retain(|&other| other != ticket);
        Some(waiter)
    }

    fn set_pool(&mut self, id: u64, bytes: usize) {
        let (balance, uses) = self.parts(id);
        let before = std::mem::replace(&mut balance.pool, bytes);
        for used in uses {
            used.pool = used.pool - before + bytes;
        }
        self.freed += before.saturating_sub(bytes);
    }

    fn set_overdraft(&mut self, id: u64, overdraft: Option<Overdraft>) {
        let (balance, uses) = self.parts(id);
        let before = std::mem::replace(&mut balance.overdraft, overdraft);
        if before == overdraft {
            return;
        }
        balance.loans += 1;
        let small = |overdraft| usize::from(overdraft == Some(Overdraft::Small));
        for used in uses {
            used.overdrafts = used.overdrafts - small(before) + small(overdraft);
        }
        if [before, overdraft].contains(&Some(Overdraft::Large)) {
            self.is_large_lent = overdraft == Some(Overdraft::Large);
        }
        self.returned += usize::from(before.is_some());
    }

    /// An account's balance, and what its client and all clients use.
    fn parts(&mut self, id: u64) -> (&mut Balance, [&mut Use; 2]) {
        let balance = self.balances.get_mut(&id).expect(IS_OPEN);
        let client = self.clients.get_mut(&balance.client).expect(IS_OPEN);
        (balance, [client, &mut self.all])
    }
}
