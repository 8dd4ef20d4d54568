//! The budget for the memory of the middlebox's linked connections.
//!
//! Each connection has an [`Account`]. Whatever holds bytes for it states them in a [`Charge`], and whatever
//! would add bytes first waits for a [`Reservation`]. So a connection that is short of memory is read more
//! slowly, and its peers meet back-pressure. The [`ledger`] decides who waits.

mod ledger;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;

pub use ledger::{Need, Pressure, Withheld};

use crate::budget::Peer;
use crate::{Reason, limits};
use ledger::{Ledger, Sizes};

/// Charges are rounded down to a multiple of this, so that small frames neither wait nor take a shared lock.
pub const GRANULE: usize = 4096;

/// The memory that connections share. Clones share it too.
#[derive(Clone)]
pub struct MemoryBudget(Arc<Mutex<Ledger>>);

impl Default for MemoryBudget {
    fn default() -> Self {
        Self(Arc::new(Ledger::new(Sizes::of(limits::CONNECTION_MEMORY)).into()))
    }
}

impl MemoryBudget {
    /// Changes the total. Connections that hold more than it allows give that back as they go on.
    pub fn resize(&self, total: usize) {
        self.0.lock().resize(Sizes::of(total));
    }

    /// The bytes that are in use.
    pub fn used(&self) -> usize {
        self.0.lock().used()
    }

    /// Opens the account of a connection of `client`.
    pub fn open(&self, client: Peer) -> Account {
        Account(Arc::new(Opened { id: self.0.lock().open(client), budget: self.clone() }))
    }
}

/// One connection's part of the budget. It is closed with its last clone, charge and reservation.
#[derive(Clone)]
pub struct Account(Arc<Opened>);

struct Opened {
    id: u64,
    budget: MemoryBudget,
}

impl Drop for Opened {
    fn drop(&mut self) {
        self.budget.0.lock().close(self.id);
    }
}

impl Account {
    /// A charge of no bytes yet.
    pub fn charge(&self) -> Charge {
        Charge { account: self.clone(), bytes: 0 }
    }

    /// Asks for room. Reservations that must wait are served in the order that they were made.
    pub fn reserve(&self, need: Need) -> Reservation {
        let ticket = self.with(|ledger, id| ledger.reserve(id, need));
        Reservation { account: self.clone(), need, ticket }
    }

    /// Asks to keep `bytes` of tables, in place of those kept so far. If it is refused, they must be freed.
    pub fn keep_tables(&self, bytes: usize) -> bool {
        self.with(|ledger, id| ledger.keep_tables(id, bytes))
    }

    /// How short of memory the connection is.
    pub fn pressure(&self) -> Pressure {
        self.with(|ledger, id| ledger.pressure(id))
    }

    fn with<T>(&self, call: impl FnOnce(&mut Ledger, u64) -> T) -> T {
        call(&mut self.0.budget.0.lock(), self.0.id)
    }
}

/// Bytes that a connection holds, until this is dropped.
pub struct Charge {
    account: Account,
    bytes: usize,
}

impl Charge {
    pub fn account(&self) -> &Account {
        &self.account
    }

    /// States the bytes that are held now. This never waits, so a [`Reservation`] must cover any growth.
    pub fn set(&mut self, bytes: usize) {
        let bytes = bytes / GRANULE * GRANULE;
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes != before {
            self.account.with(|ledger, id| ledger.replace(id, before, bytes));
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// Room that a connection waits for or has been given, until this is dropped.
pub struct Reservation {
    account: Account,
    need: Need,
    /// Its place in the queue, until it is known to be granted.
    ticket: Option<u64>,
}

impl Reservation {
    /// Ready once the room is granted. It fails if no connection may ever hold so much.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Reason>> {
        let Some(ticket) = self.ticket else { return Poll::Ready(Ok(())) };
        let poll = self.account.with(|ledger, _| ledger.poll(ticket, cx.waker()));
        self.ticket = self.ticket.filter(|_| poll != Poll::Ready(Ok(())));
        poll
    }

    /// Waits until the room is granted.
    pub async fn granted(mut self) -> Result<Self, Reason> {
        poll_fn(|cx| self.poll(cx)).await?;
        Ok(self)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.account.with(|ledger, id| ledger.release(id, self.need, self.ticket));
    }
}

/// Frees the room that a burst has left in a queue, since only its items are charged.
pub fn trim<T>(queue: &mut VecDeque<T>) {
    if (queue.capacity() - queue.len()) * size_of::<T>()
        > 4 * GRANULE + 3 * queue.len() * size_of::<T>()
    {
        queue.shrink_to(2 * queue.len());
    }
}

#[cfg(test)]
mod tests;
