use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};

use super::*;
use crate::limits::{CONNECTION_MEMORY, MAX_FRAME_LEN, MIN_CONNECTION_MEMORY, OVERDRAFT, WINDOW};

const BATCH: usize = 64 * 1024;

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// A connection that holds all that it is granted. It polls only after a wake, as a task would.
struct Holder {
    charge: Charge,
    held: usize,
    waiting: Option<Reservation>,
    woken: Arc<Woken>,
}

impl Holder {
    fn new(budget: &MemoryBudget, client: u8) -> Self {
        let charge = budget.open([client; 16]).charge();
        Self { charge, held: 0, waiting: None, woken: Arc::default() }
    }

    fn read(&mut self, len: usize) -> bool {
        if self.waiting.is_some() && !self.woken.0.swap(false, Ordering::Relaxed) {
            return false;
        }
        let account = self.charge.account();
        let room = self.waiting.get_or_insert_with(|| account.reserve(Need::Frame(len)));
        let poll = room.poll(&mut Context::from_waker(&Waker::from(self.woken.clone())));
        if poll != Poll::Ready(Ok(())) {
            return false;
        }
        self.held += len;
        self.charge.set(self.held);
        self.waiting = None;
        true
    }

    fn pressure(&self) -> Pressure {
        self.charge.account().pressure()
    }
}

/// Connections of the `clients` in turn, which have read until none is granted more.
fn flood(budget: &MemoryBudget, clients: u8, connections: usize) -> Vec<Holder> {
    let mut all =
        Vec::from_iter((0..clients).cycle().take(connections).map(|c| Holder::new(budget, c)));
    while all.iter_mut().map(|holder| holder.read(BATCH)).filter(|&read| read).count() > 0 {}
    all
}

#[test]
fn the_parts_add_up_to_the_total() {
    for total in [MIN_CONNECTION_MEMORY, CONNECTION_MEMORY, 3_000_000_000] {
        let Sizes { pool, tables, overdrafts } = Sizes::of(total);
        assert_eq!(pool + tables + overdrafts * OVERDRAFT + limits::MAX_OVERDRAFT, total);
    }
}

#[test]
fn connections_that_never_free_anything_stay_within_the_total() {
    for (clients, connections) in [(1, 1), (1, 500), (200, 5000)] {
        let budget = MemoryBudget::default();
        let all = flood(&budget, clients, connections);
        let tables = all.iter().filter(|each| each.charge.account().keep_tables(3 << 20)).count();
        let held = all.iter().map(|holder| holder.held).sum::<usize>() + tables * (3 << 20);
        assert!((CONNECTION_MEMORY / 4..=CONNECTION_MEMORY).contains(&held), "{held}");
        drop(all);
        assert_eq!(budget.used(), 0);
    }
}

#[test]
fn one_clients_flood_leaves_another_a_window_its_tables_and_an_overdraft() {
    let budget = MemoryBudget::default();
    let all = flood(&budget, 1, 1000);
    all.iter().for_each(|each| _ = each.charge.account().keep_tables(3 << 20));
    let mut other = Holder::new(&budget, 9);
    assert!(other.read(WINDOW) && !other.pressure().is_overdrawn);
    assert!(other.charge.account().keep_tables(3 << 20));
    assert!(other.pressure().buffer_len > all[0].pressure().buffer_len);
    while other.read(BATCH) {}
    assert!(other.pressure().is_overdrawn);
}

#[test]
fn a_clients_stalled_uploads_leave_room_for_its_next_request() {
    let budget = MemoryBudget::default();
    let _stalled = flood(&budget, 1, 100);
    assert!(Holder::new(&budget, 0).read(BATCH));
}

/// Each connection frees nothing before it has read all that it needs, as when an answer comes last.
#[test]
fn connections_that_must_read_on_to_free_memory_all_finish() {
    for clients in [1, 7, 200] {
        let budget = MemoryBudget::default();
        let needs = [WINDOW, BATCH, WINDOW + BATCH, 5 * WINDOW, 3 * BATCH].into_iter().cycle();
        let holders = (0..clients).cycle().take(1000).map(|client| Holder::new(&budget, client));
        let mut all = Vec::from_iter(holders.zip(needs));
        all[999].1 = MAX_FRAME_LEN;
        while !all.is_empty() {
            let mut has_moved = false;
            all.retain_mut(|(holder, needs)| {
                has_moved |= holder.read(BATCH);
                holder.held < *needs
            });
            assert!(has_moved, "{} connections of {clients} clients are stuck", all.len());
            assert!(budget.used() <= CONNECTION_MEMORY - Sizes::of(CONNECTION_MEMORY).tables);
        }
    }
}

#[test]
fn an_overdraft_goes_to_the_longest_waiting_and_not_back_to_its_holder() {
    let budget = MemoryBudget::default();
    let Sizes { pool, overdrafts, .. } = Sizes::of(CONNECTION_MEMORY);
    let mut full = budget.open([0; 16]).charge();
    full.set(pool);
    let mut all = Vec::from_iter((0..overdrafts as u8 + 2).map(|nth| Holder::new(&budget, nth)));
    let granted = all.iter_mut().map(|holder| holder.read(BATCH)).filter(|&read| read).count();
    assert_eq!(granted, overdrafts);
    all[0].charge.set(0);
    assert!(!all[0].read(BATCH) && !all[overdrafts + 1].read(BATCH));
    assert!(all[overdrafts].read(BATCH));
}

#[test]
fn handling_waits_once_the_state_that_it_left_has_filled_the_pool() {
    let budget = MemoryBudget::default();
    let cx = &mut Context::from_waker(Waker::noop());
    let handle = |_| {
        let mut charge = budget.open([0; 16]).charge();
        let mut room = charge.account().reserve(Need::Handling);
        room.poll(cx).is_ready().then(|| charge.set(WINDOW)).map(|()| charge)
    };
    let handled = Vec::from_iter((0..1000).map_while(handle));
    assert!((40..70).contains(&handled.len()), "{}", handled.len());
}

#[test]
fn what_no_overdraft_covers_is_refused_and_a_larger_total_serves_those_that_wait() {
    let budget = MemoryBudget::default();
    let mut room = budget.open([0; 16]).reserve(Need::Frame(limits::MAX_OVERDRAFT + 1));
    let poll = room.poll(&mut Context::from_waker(Waker::noop()));
    assert_eq!(poll, Poll::Ready(Err(Reason::Limit)));
    let mut all = flood(&budget, 1, 100);
    assert!(all[50].pressure().is_waiting);
    budget.resize(4 * CONNECTION_MEMORY);
    assert!(all[50].read(BATCH));
}
