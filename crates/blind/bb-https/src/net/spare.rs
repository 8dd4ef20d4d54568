//! A link that is opened before it is needed, which spares a connection three round trips.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::{Error, LinkInfo, Port};

/// It is closed well before the middlebox would give up on it.
const LIFETIME: Duration = Duration::from_secs(20);

/// The connection that has just begun goes first.
const DELAY: Duration = Duration::from_millis(5);

/// Clones share it.
#[derive(Clone, Default)]
pub struct Spare(Arc<Mutex<Slot>>);

#[derive(Default)]
struct Slot {
    /// Counts the links that were wanted, so that each one's task minds only its own.
    turn: u64,
    is_opening: bool,
    /// With its middlebox's address.
    ready: Option<(String, (Port, LinkInfo))>,
}

impl Spare {
    pub fn take(&self, middlebox: &str) -> Option<(Port, LinkInfo)> {
        self.0.lock().ready.take_if(|(address, _)| address == middlebox).map(|(_, link)| link)
    }

    /// Has `opening` make the next, unless there is one.
    pub fn replace(
        &self,
        middlebox: String,
        opening: impl Future<Output = Result<(Port, LinkInfo), Error>> + Send + 'static,
    ) {
        let mut slot = self.0.lock();
        if slot.ready.is_some() || std::mem::replace(&mut slot.is_opening, true) {
            return;
        }
        slot.turn += 1;
        let (shared, turn) = (Arc::downgrade(&self.0), slot.turn);
        tokio::spawn(async move {
            let update = |change: &mut dyn FnMut(&mut Slot)| {
                shared.upgrade().into_iter().for_each(|slot| change(&mut slot.lock()))
            };
            tokio::time::sleep(DELAY).await;
            // A failure is for the next connection to meet, and to report.
            let mut ready = opening.await.ok().map(|link| (middlebox, link));
            update(&mut |slot| (slot.is_opening, slot.ready) = (false, ready.take()));
            drop(ready);
            tokio::time::sleep(LIFETIME).await;
            update(&mut |slot| _ = slot.ready.take_if(|_| slot.turn == turn));
        });
    }
}
