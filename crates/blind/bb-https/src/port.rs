//! The queue of frames between a state machine and whatever carries them.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bb_manifest::{Middlebox, PublicKey};
use parking_lot::Mutex;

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
    /// Why no more frames will come in.
    ended: Option<Error>,
    /// Whether frames can no longer leave.
    broken: bool,
    abandoned: bool,
    sent: u64,
    written: u64,
    allowance: Option<Duration>,
    machine: Option<Waker>,
    reader: Option<Waker>,
    writer: Option<Waker>,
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
        let shared = Shared::default();
        (Self(shared.clone()), Wire(shared))
    }

    pub(crate) fn send(&self, frame: Frame) {
        let mut state = self.0.lock();
        state.sent += 1;
        if !state.broken {
            state.outbox.push(frame);
            wake(&mut state.writer);
        }
    }

    /// Sends a large frame, and waits until there is room for another.
    pub(crate) async fn send_bulk(&self, frame: Frame) -> Result<(), Error> {
        self.send(frame);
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
        self.0.lock().machine = Some(waker.clone());
    }

    /// The next frame, if one has come. The link's end, and a `Close`, are errors.
    pub(crate) fn try_recv(&self) -> Result<Option<Frame>, Error> {
        let mut state = self.0.lock();
        match state.inbox.pop() {
            Some(Frame::Close(reason)) => Err(Error::Ended(reason)),
            Some(frame) => {
                wake(&mut state.reader);
                Ok(Some(frame))
            }
            None => state.ended.clone().map_or(Ok(None), Err),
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

    /// How many frames have been sent, and how many of those the transport has written.
    pub(crate) fn progress(&self) -> (u64, u64) {
        let state = self.0.lock();
        (state.sent, state.written)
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
        if state.inbox.weight < limits::INBOX_LEN { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Gives the machine a frame.
    pub fn deliver(&self, frame: Frame) {
        let mut state = self.0.lock();
        if !state.abandoned {
            state.inbox.push(frame);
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
                wake(&mut state.machine);
                Poll::Ready(frame)
            }
        }
    }

    /// Tells the machine that every frame taken so far is written.
    pub fn confirm_written(&self) {
        let mut state = self.0.lock();
        state.written = state.sent - state.outbox.frames.len() as u64;
        wake(&mut state.machine);
    }

    /// Tells the machine that no more frames can leave.
    pub fn break_output(&self) {
        let mut state = self.0.lock();
        (state.broken, state.outbox) = (true, Queue::default());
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
