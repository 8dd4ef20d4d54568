//! Slows a relay to the memory that its connection may have.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use bb_manifest::{Direction, PerDirection};

use crate::memory::{Account, Charge, Need, Pressure, Reservation, Withheld};
use crate::{Error, Port, limits};

/// Frames that wait for a slow client may take this many times a read buffer's size.
const BUFFERS_FOR_CLIENT: usize = 4;

pub struct Pacing {
    /// The charge for what the relay and its judge hold.
    charge: Charge,
    /// The room for handling each sender's next frame, while it is awaited.
    awaited: PerDirection<Option<Reservation>>,
    /// As it was at the start of this turn.
    pressure: Pressure,
    /// What the connection has kept others waiting for, and for how long.
    withheld: Option<(Withheld, Duration)>,
}

impl Pacing {
    pub fn new(account: &Account) -> Self {
        Self {
            charge: account.charge(),
            awaited: PerDirection::default(),
            pressure: Pressure::default(),
            withheld: None,
        }
    }

    pub fn account(&self) -> &Account {
        self.charge.account()
    }

    pub fn begin_turn(&mut self) {
        self.pressure = self.account().pressure();
    }

    /// Ready when a frame may be handled. Keep the result until [`hold`](Self::hold) has been told the outcome.
    pub fn poll_room(
        &mut self,
        direction: Direction,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Reservation>, Error>> {
        let account = self.charge.account();
        ready!(
            self.awaited[direction].get_or_insert_with(|| account.reserve(Need::Handling)).poll(cx)
        )?;
        Poll::Ready(Ok(self.awaited[direction].take()))
    }

    /// Call this once in each [`limits::QUIET`]. Says whether the connection has kept others waiting for too
    /// long, with one overdraft or while it `is_quiet`.
    pub fn has_stalled_others(&mut self, is_quiet: bool) -> bool {
        let now = self.account().pressure().withheld;
        let now = now.filter(|&withheld| is_quiet || withheld != Withheld::Pool);
        let before = self.withheld.filter(|(before, _)| Some(*before) == now);
        let time = before.map_or(Duration::ZERO, |(_, time)| time + limits::QUIET);
        self.withheld = now.map(|withheld| (withheld, time));
        time >= limits::STALL_TIMEOUT
    }

    pub fn stop_waiting(&mut self) {
        self.awaited = PerDirection::default();
    }

    /// States the bytes that the relay and its judge hold.
    pub fn hold(&mut self, bytes: usize) {
        self.charge.set(bytes);
    }

    /// Whether the sender must get no more credit for now. A connection with an overdraft first lets all that
    /// it holds for the `receiver` leave, or a long transfer to a slow one would never return the overdraft.
    pub fn is_draining(&self, receiver: &Port) -> bool {
        self.pressure.is_overdrawn && receiver.unwritten() > 0
    }

    /// How much may be read ahead from a solo server, which only the middlebox's reading can slow. That is
    /// `None` while too much waits for the client.
    pub fn room_toward(&self, client: &Port) -> Option<usize> {
        let Pressure { buffer_len, is_overdrawn, .. } = self.pressure;
        match is_overdrawn {
            true => (client.unwritten() == 0).then_some(1),
            false => (client.unwritten() < BUFFERS_FOR_CLIENT * buffer_len)
                .then_some(buffer_len.min(limits::INBOX_LEN)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::MemoryBudget;

    #[test]
    fn a_frame_that_never_comes_loses_its_overdraft_only_if_others_wait() {
        let budget = MemoryBudget::default();
        let [stalled, other] = [1, 2].map(|client| budget.open([client; 16]));
        let mut pacing = Pacing::new(&stalled);
        let _room = stalled.reserve(Need::Frame(limits::MAX_FRAME_LEN));
        let mut ticks_until_ended = || (0..100).find(|_| pacing.has_stalled_others(false));
        assert_eq!(ticks_until_ended(), None);
        let _waiting = other.reserve(Need::Frame(limits::MAX_FRAME_LEN));
        assert_eq!(ticks_until_ended(), Some(limits::STALL_TIMEOUT.as_secs()));
        assert_eq!(other.pressure().withheld, None);
    }
}
