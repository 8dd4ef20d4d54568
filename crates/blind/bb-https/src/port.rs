//! The queue of frames between a state machine and whatever carries them.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bb_manifest::{Middlebox, PublicKey};
use futures_util::future::OptionFuture;
use parking_lot::Mutex;

use crate::memory::{Account, Charge, GRANULE, Need, Reservation, trim};
use crate::wire::Frame;
use crate::{Error, limits};

/// What a link's handshake established.
#[derive(Clone)]
pub struct LinkInfo {
    /// A secret that only the link's two ends know.
    pub exporter: [u8; 32],
    /// The key that the middlebox proved.
    pub middlebox: PublicKey<Middlebox>,
}

impl LinkInfo {
    /// What a device signs, so that its proof holds on no other link.
    pub(crate) fn binding(&self) -> Vec<u8> {
        [self.exporter, self.middlebox.to_bytes()].concat()
    }
}

/// A machine's end of a link. Dropping it closes the link once its frames have left.
pub struct Port(Shared);

/// The transport's end of a [`Port`].
#[derive(Clone)]
pub struct Wire(Shared);

type Shared = Arc<Mutex<State>>;

#[derive(Default)]
struct State {
    inbox: Queue,
    outbox: Queue,
    /// The inbox takes frames while it weighs less than this.
    inbox_limit: usize,
    /// The weight of the frames that the transport has taken and not yet written.
    writing: usize,
    /// The bytes that the transport has read ahead of its frames.
    read_ahead: usize,
    /// At the middlebox, the charge for all of those.
    charge: Option<Charge>,
    /// Why no more frames will come in.
    ended: Option<Error>,
    /// Whether frames can no longer leave.
    broken: bool,
    abandoned: bool,
    sent: u64,
    written: u64,
    allowance: Option<Duration>,
    machine: Option<Waker>,
    /// Whether the transport's progress in writing leaves the machine asleep.
    ignores_writes: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl State {
    fn update_charge(&mut self) {
        if let Some(charge) = &mut self.charge {
            charge.set(self.inbox.weight + self.outbox.weight + self.writing + self.read_ahead);
        }
    }

    fn wake_for_write(&mut self) {
        if !self.ignores_writes {
            wake(&mut self.machine);
        }
    }

    fn account(&self) -> Option<&Account> {
        self.charge.as_ref().map(Charge::account)
    }

    /// Waits for room for `len` more bytes in a queue. A queue of a few small frames needs none.
    fn reserve(&self, queued: usize, len: usize) -> Option<Reservation> {
        Some(self.account().filter(|_| queued + len >= GRANULE)?.reserve(Need::Frame(len)))
    }
}

async fn granted(room: Option<Reservation>) -> Result<Option<Reservation>, Error> {
    Ok(OptionFuture::from(room.map(Reservation::granted)).await.transpose()?)
}

#[derive(Default)]
struct Queue {
    frames: VecDeque<Frame>,
    weight: usize,
}

impl Queue {
    fn push(&mut self, frame: Frame) {
        self.weight += frame.weight();
        self.frames.push_back(frame);
    }

    fn pop(&mut self) -> Option<Frame> {
        trim(&mut self.frames);
        self.frames.pop_front().inspect(|frame| self.weight -= frame.weight())
    }
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}

impl Port {
    /// A port, and its other end.
    pub fn new() -> (Self, Wire) {
        let (port, wire) = Self::paused();
        port.limit_inbox(limits::INBOX_LEN);
        (port, wire)
    }

    /// A port of the middlebox, which takes no frame before it [has an account](Self::charge_to).
    pub(crate) fn paused() -> (Self, Wire) {
        let shared = Shared::default();
        (Self(shared.clone()), Wire(shared))
    }

    /// Charges the port's memory to `account`, and makes its transport wait for room there.
    pub(crate) fn charge_to(&self, account: &Account) {
        self.0.lock().charge = Some(account.charge());
        self.limit_inbox(limits::INBOX_LEN);
    }

    /// Makes the transport deliver frames only while less than `weight` waits.
    pub(crate) fn limit_inbox(&self, weight: usize) {
        let mut state = self.0.lock();
        let before = std::mem::replace(&mut state.inbox_limit, weight);
        if (before..weight).contains(&state.inbox.weight) {
            wake(&mut state.reader);
        }
    }

    pub(crate) fn send(&self, frame: Frame) {
        let mut state = self.0.lock();
        state.sent += 1;
        if !state.broken {
            state.outbox.push(frame);
            state.update_charge();
            wake(&mut state.writer);
        }
    }

    /// Sends a large frame, and waits until there is room for another.
    pub(crate) async fn send_bulk(&self, frame: Frame) -> Result<(), Error> {
        let queued = self.unwritten();
        let room = self.0.lock().reserve(queued, frame.weight());
        let room = granted(room).await?;
        self.send(frame);
        drop(room);
        poll_fn(|cx| {
            self.watch(cx.waker());
            let state = self.0.lock();
            // Work for a peer that has gone is wasted, and its last frame may say why it went.
            match (state.inbox.frames.back(), &state.ended) {
                (Some(Frame::Close(reason)), _) => Poll::Ready(Err(Error::Ended(*reason))),
                (_, Some(error)) => Poll::Ready(Err(error.clone())),
                _ if state.outbox.weight < limits::OUTBOX_LEN => Poll::Ready(Ok(())),
                _ => Poll::Pending,
            }
        })
        .await
    }

    /// Registers `waker` to be woken at the next change on this port.
    pub(crate) fn watch(&self, waker: &Waker) {
        let mut state = self.0.lock();
        state.ignores_writes = false;
        if !state.machine.as_ref().is_some_and(|known| known.will_wake(waker)) {
            state.machine = Some(waker.clone());
        }
    }

    /// Until the next [`watch`](Self::watch), frames that leave do not wake the machine.
    pub(crate) fn ignore_writes(&self) {
        self.0.lock().ignores_writes = true;
    }

    /// The next frame, if one has come. The link's end, and a `Close`, are errors.
    pub(crate) fn try_recv(&self) -> Result<Option<Frame>, Error> {
        let mut state = self.0.lock();
        let was_full = state.inbox.weight >= state.inbox_limit;
        match state.inbox.pop() {
            Some(Frame::Close(reason)) => Err(Error::Ended(reason)),
            Some(frame) => {
                state.update_charge();
                if was_full {
                    wake(&mut state.reader);
                }
                Ok(Some(frame))
            }
            None => state.ended.clone().map_or(Ok(None), Err),
        }
    }

    /// Whether a frame has come. The link's end is an error, once no frame is left.
    pub(crate) fn has_frame(&self) -> Result<bool, Error> {
        let state = self.0.lock();
        match state.inbox.frames.is_empty() {
            true => state.ended.clone().map_or(Ok(false), Err),
            false => Ok(true),
        }
    }

    pub(crate) fn poll_recv(&self, cx: &mut Context<'_>) -> Poll<Result<Frame, Error>> {
        self.watch(cx.waker());
        self.try_recv().transpose().map_or(Poll::Pending, Poll::Ready)
    }

    pub(crate) async fn recv(&self) -> Result<Frame, Error> {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    /// The weight of the frames that the transport has not taken.
    pub(crate) fn backlog(&self) -> usize {
        self.0.lock().outbox.weight
    }

    /// The weight of the frames that the transport has not written.
    pub(crate) fn unwritten(&self) -> usize {
        let state = self.0.lock();
        state.outbox.weight + state.writing
    }

    /// How many frames have been sent, and how many of those the transport has written.
    pub(crate) fn progress(&self) -> (u64, u64) {
        let state = self.0.lock();
        (state.sent, state.written)
    }

    /// Frees the queues' spare room.
    pub(crate) fn rest(&self) {
        let mut state = self.0.lock();
        state.inbox.frames.shrink_to_fit();
        state.outbox.frames.shrink_to_fit();
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.0.lock().broken
    }

    /// Says how long the set-up's next stage may take, for an adapter that has a clock.
    pub(crate) fn allow(&self, time: Duration) {
        self.0.lock().allowance = Some(time);
    }

    pub(crate) fn wire(&self) -> Wire {
        Wire(self.0.clone())
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        (state.abandoned, state.inbox) = (true, Queue::default());
        state.update_charge();
        wake(&mut state.reader);
        wake(&mut state.writer);
        wake(&mut state.machine);
    }
}

impl Wire {
    /// Ready when the machine can take another frame.
    pub fn poll_room(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.0.lock();
        state.reader = Some(cx.waker().clone());
        let has_room = state.inbox.weight < state.inbox_limit || state.abandoned;
        if has_room { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Waits until the connection's account has room for a frame of `len` bytes. Keep the result until
    /// the frame is delivered.
    pub(crate) async fn reserve(&self, len: usize) -> Result<Option<Reservation>, Error> {
        let room = {
            let state = self.0.lock();
            if state.abandoned && state.charge.is_none() && state.inbox_limit == 0 {
                return Err(Error::Cut);
            }
            state.reserve(state.inbox.weight, len)
        };
        granted(room).await
    }

    /// The most bytes that the transport should read at once.
    pub(crate) fn read_len(&self) -> usize {
        let state = self.0.lock();
        let len = state.account().map_or(state.inbox_limit, |own| own.pressure().buffer_len);
        len.max(limits::MIN_READ_LEN)
    }

    /// States how many bytes the transport holds that it has read ahead of its frames.
    pub(crate) fn set_read_ahead(&self, len: usize) {
        let mut state = self.0.lock();
        state.read_ahead = len.saturating_sub(limits::MIN_READ_LEN);
        state.update_charge();
    }

    /// Gives the machine a frame.
    pub fn deliver(&self, frame: Frame) {
        let mut state = self.0.lock();
        if !state.abandoned {
            state.inbox.push(frame);
            state.update_charge();
            wake(&mut state.machine);
        }
    }

    /// Tells the machine that no more frames will come.
    pub fn end(&self, error: Error) {
        let mut state = self.0.lock();
        state.ended.get_or_insert(error);
        wake(&mut state.machine);
    }

    /// The machine's next frame, or `None` once it has gone and sent all.
    pub fn poll_take(&self, cx: &mut Context<'_>) -> Poll<Option<Frame>> {
        let mut state = self.0.lock();
        match state.outbox.pop() {
            None if !state.abandoned => {
                state.writer = Some(cx.waker().clone());
                Poll::Pending
            }
            frame => {
                state.writing += frame.as_ref().map_or(0, Frame::weight);
                state.wake_for_write();
                Poll::Ready(frame)
            }
        }
    }

    /// Tells the machine that every frame taken so far is written.
    pub fn confirm_written(&self) {
        let mut state = self.0.lock();
        state.written = state.sent - state.outbox.frames.len() as u64;
        state.writing = 0;
        state.update_charge();
        state.wake_for_write();
    }

    /// Tells the machine that no more frames can leave.
    pub fn break_output(&self) {
        let mut state = self.0.lock();
        (state.broken, state.outbox, state.writing) = (true, Queue::default(), 0);
        state.update_charge();
        wake(&mut state.machine);
    }

    /// Ready once the machine has gone. It shares [`poll_room`](Self::poll_room)'s waker.
    pub(crate) fn poll_abandoned(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.0.lock();
        state.reader = Some(cx.waker().clone());
        if state.abandoned { Poll::Ready(()) } else { Poll::Pending }
    }

    /// See [`Port::backlog`].
    pub(crate) fn backlog(&self) -> usize {
        self.0.lock().outbox.weight
    }

    pub(crate) fn take_allowance(&self) -> Option<Duration> {
        self.0.lock().allowance.take()
    }
}
