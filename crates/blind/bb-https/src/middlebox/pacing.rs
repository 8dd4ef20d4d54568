//! Slows a relay to the memory that its connection may have.

use std::task::{Context, Poll, ready};

use bb_manifest::{Direction, PerDirection};

use crate::memory::{Account, Charge, Need, Pressure, Reservation};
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
}

impl Pacing {
    pub fn new(account: &Account) -> Self {
        Self {
            charge: account.charge(),
            awaited: PerDirection::default(),
            pressure: Pressure::default(),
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
