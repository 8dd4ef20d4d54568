//! A link that is opened before it is needed, which spares a connection three round trips.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::{Error, LinkInfo, Port};

/// How long a spare link is kept: well under the time after which the middlebox gives up on it.
const LIFETIME: Duration = Duration::from_secs(20);

/// The wait before opening a spare, so that the connection that has just begun goes first.
const DELAY: Duration = Duration::from_millis(5);

/// Holds at most one spare link. Clones share it.
#[derive(Clone, Default)]
pub struct Spare(Arc<Mutex<Slot>>);

#[derive(Default)]
struct Slot {
    /// Counts the links that were opened, so that each link's task expires only its own.
    turn: u64,
    is_opening: bool,
    /// The open link, with its middlebox's address.
    ready: Option<(String, (Port, LinkInfo))>,
}

impl Spare {
    pub fn take(&self, middlebox: &str) -> Option<(Port, LinkInfo)> {
        self.0.lock().ready.take_if(|(address, _)| address == middlebox).map(|(_, link)| link)
    }

    /// Runs `opening` to make the next spare link, unless one is ready or being opened.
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
                if let Some(slot) = shared.upgrade() {
                    change(&mut slot.lock());
                }
            };
            tokio::time::sleep(DELAY).await;
            // A failure is ignored, as the next connection will meet it and report it.
            let mut ready = opening.await.ok().map(|link| (middlebox, link));
            update(&mut |slot| (slot.is_opening, slot.ready) = (false, ready.take()));
            drop(ready);
            tokio::time::sleep(LIFETIME).await;
            update(&mut |slot| _ = slot.ready.take_if(|_| slot.turn == turn));
        });
    }
}
