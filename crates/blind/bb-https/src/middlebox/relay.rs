//! Relays one connection once its set-up is done. Each batch's tags go to the judge, and its TLS
//! bytes are held until the judge passes it and its asks are answered. Credit bounds what one
//! connection holds, and [`Pacing`] what all hold.

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};

use bb_asks::Question;
use bb_manifest::Direction::{self, ToClient, ToServer};
use bb_manifest::limits::MAX_ASK_WEIGHT;
use bb_manifest::{PerDirection, Previewing};

use super::exchanges::Exchanges;
use super::observer::Observer;
use super::pacing::Pacing;
use super::preview::Preview;
use super::reporters::Reporters;
use super::unlocker::Unlocker;
use super::{BlockScope, Dialled, Judge, Verdicts};
use crate::digest::{self, RunningDigest};
use crate::memory::{Account, trim};
use crate::wire::{
    self, Answer, Ask, Batch, BatchPayload, Digest, Forward, Frame, PreviewStart, Report, Stop,
    Timing, Waiting,
};
use crate::{Error, Port, Reason, limits};

/// Frames handled before the relay lets other connections run.
const FRAMES_PER_TURN: usize = 64;

/// The least credit that a solo client is returned at once.
const CREDIT_STEP: usize = limits::WINDOW / 4;

/// About the memory for each unit of an ask's weight: the ask, its question and its answer's digest.
const MEMORY_PER_WEIGHT: usize = 4 * limits::LEN_PER_ASK_WEIGHT;

/// What a set-up leaves for a blind connection.
pub struct TagReader {
    pub observers: PerDirection<Observer>,
    /// Each direction's running digest, if the connection is paired.
    pub digests: Option<PerDirection<RunningDigest>>,
    pub unlocker: Unlocker,
    pub exchanges: Exchanges,
}

/// The middlebox's state machine once data may flow. It holds each batch's TLS bytes until the
/// judge has passed it and all before it.
pub struct Relay {
    /// Where each direction's data comes from.
    senders: PerDirection<Port>,
    is_paired: bool,
    judge: Box<dyn Judge>,
    /// The state for reading tags, or `None` if the connection has none.
    tag_reader: Option<TagReader>,
    flows: PerDirection<Flow>,
    /// For a solo server: the credit tied up in each frame that is not yet written to it.
    unwritten: VecDeque<(u64, usize)>,
    pacing: Pacing,
    /// The direction of the last batch.
    last_tagged: Direction,
    told_undeliverable: bool,
    has_moved: bool,
    /// Why the client's batches are no longer forwarded, while responses go on.
    stopped: Option<Error>,
    reporters: Reporters,
    /// Each endpoint's preview, until it has ended or is blocked.
    previews: PerDirection<Option<Box<Preview>>>,
    /// The message whose preview has blocked the connection.
    blocked_upload: Option<u64>,
    /// How the connection has ended, while endpoints still make their last reports.
    outcome: Option<Result<(), Error>>,
}

#[derive(Default)]
struct Flow {
    /// Credit that the sender has used and not got back.
    used: usize,
    /// The part of that which is due back.
    owed: usize,
    held: VecDeque<Held>,
    /// The [memory](Held::memory) of those.
    held_memory: usize,
    /// The unanswered questions, oldest first.
    asked: VecDeque<Question>,
    /// How many batches have been released. `approved` counts the held ones that the judge has passed.
    passed: u64,
    approved: usize,
    /// The cost and the asks' weight of each forwarded batch whose credit has not come back.
    forwarded: VecDeque<(usize, usize)>,
    forwarded_weight: usize,
    has_end: bool,
}

struct Held {
    payload: BatchPayload,
    hash: Digest,
    asks: Vec<Ask>,
    weight: usize,
    answers: Vec<Digest>,
    /// The reports on the batch, until they are judged.
    reports: Vec<Report>,
}

impl Held {
    fn memory(&self) -> usize {
        size_of::<Self>() + self.payload.tls.len() + self.weight * MEMORY_PER_WEIGHT
    }
}

impl Flow {
    fn forget_forwarded(&mut self, mut credit: usize) {
        while let Some((cost, weight)) = self.forwarded.pop_front_if(|(cost, _)| *cost <= credit) {
            credit -= cost;
            self.forwarded_weight -= weight;
        }
    }

    /// Removes the oldest held batch, if its receiver has room for its asks.
    fn take_first(&mut self, is_paired: bool) -> Option<Held> {
        let room = limits::MAX_FORWARDED_WEIGHT - self.forwarded_weight;
        let held = self.held.pop_front_if(|held| held.weight <= room)?;
        if is_paired {
            self.forwarded.push_back((wire::cost(&held.payload.tls), held.weight));
            self.forwarded_weight += held.weight;
        }
        self.approved -= 1;
        self.held_memory -= held.memory();
        trim(&mut self.held);
        trim(&mut self.asked);
        Some(held)
    }
}

impl Relay {
    pub(crate) fn new(
        client: Port,
        mut server: Dialled,
        tag_reader: Option<TagReader>,
        account: &Account,
    ) -> Self {
        Self {
            reporters: Reporters::new(&mut *server.judge, server.link.is_some()),
            previews: PerDirection::default(),
            blocked_upload: None,
            outcome: None,
            senders: PerDirection::from([client, server.port]),
            is_paired: server.link.is_some(),
            judge: server.judge,
            tag_reader,
            flows: PerDirection::default(),
            unwritten: VecDeque::new(),
            pacing: Pacing::new(account),
            last_tagged: ToServer,
            told_undeliverable: false,
            has_moved: true,
            stopped: None,
        }
    }

    /// Relays until both directions have ended cleanly or the connection fails, and the endpoints have made
    /// their last reports. They are told of a failure. Once it is ready, drop the relay.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if self.outcome.is_none() {
            let turn = self.turn(cx);
            self.end_turn();
            match ready!(turn).err().or(self.stopped.clone()) {
                Some(error) => self.fail(error),
                None => self.outcome = Some(Ok(())),
            }
        }
        for reporter in Direction::BOTH {
            self.take_last_reports(reporter, cx);
        }
        let is_waiting = Direction::BOTH.iter().any(|&sends| self.reporters.is_awaited[sends]);
        self.outcome.clone().filter(|_| !is_waiting).map_or(Poll::Pending, Poll::Ready)
    }

    /// Ends the connection, and tells the endpoints why. Go on polling it, for their last reports.
    pub fn fail(&mut self, error: Error) {
        self.pacing.stop_waiting();
        let error = match self.stopped.take() {
            Some(first) if !matches!(error, Error::Blocked(_)) => first,
            _ => error,
        };
        let error =
            Direction::BOTH.into_iter().fold(error, |error, d| self.judge_undelivered(d, error));
        self.send_stop(&error);
        let is_blocked = matches!(error, Error::Blocked(_));
        // A report may be false, so its block must not spare an unfinished message from the secret rules.
        if !is_blocked || self.reporters.has_blocked {
            self.judge.cut();
        }
        if is_blocked && !self.is_paired {
            // A solo client releases nothing more, and so has nothing left to report.
            self.reporters.is_awaited[ToServer] = false;
        }
        self.end_with(error);
    }

    /// How the connection has ended, if the relay only waits for the endpoints' last reports.
    pub fn outcome(&self) -> Option<&Result<(), Error>> {
        self.outcome.as_ref()
    }

    /// Stops waiting for the endpoints' last reports, and logs that they are missing.
    pub fn stop_waiting(&mut self) {
        Direction::BOTH.into_iter().for_each(|reporter| self.give_up_on(reporter));
    }

    fn give_up_on(&mut self, reporter: Direction) {
        // A block leaves no message to be judged.
        let is_blocked = matches!(self.outcome, Some(Err(Error::Blocked(_))));
        let has_data = Direction::BOTH.iter().any(|&direction| self.flows[direction].passed > 0);
        self.reporters.give_up(&mut *self.judge, reporter, has_data && !is_blocked);
    }

    fn end_with(&mut self, error: Error) {
        let frame = Frame::ending(&error);
        self.senders[ToServer].send(frame.clone());
        if self.is_paired {
            self.senders[ToClient].send(frame);
        }
        if matches!((&self.outcome, &error), (None | Some(Ok(())), _) | (_, Error::Blocked(_))) {
            self.outcome = Some(Err(error));
        }
    }

    /// Handles an endpoint's frames after the connection's end. A paired receiver may still be judging
    /// what it was forwarded, and releases that only once its reports are cleared.
    fn take_last_reports(&mut self, reporter: Direction, cx: &mut Context<'_>) {
        for _ in 0..FRAMES_PER_TURN {
            let port = &self.senders[reporter];
            if !self.reporters.is_awaited[reporter] {
                return;
            }
            let handled = match port.poll_recv(cx) {
                Poll::Pending => return,
                Poll::Ready(Ok(
                    frame
                    @ (Frame::Reports(Timing::Alone(_) | Timing::AfterCut, _) | Frame::Judged),
                )) => self.reporters.handle(&mut *self.judge, (reporter, port), frame),
                Poll::Ready(Ok(_)) => Ok(()),
                Poll::Ready(Err(_)) => return self.give_up_on(reporter),
            };
            self.has_moved = true;
            if let Err(error) = handled {
                self.send_stop(&error);
                self.end_with(error);
            }
        }
        cx.waker().wake_by_ref();
    }

    /// Logs the reports on a direction's batches that `error` keeps from passing. Returns the error, or else
    /// their block: what the log calls blocked must not be sent again.
    fn judge_undelivered(&mut self, direction: Direction, mut error: Error) -> Error {
        let Flow { held, passed, .. } = &mut self.flows[direction];
        let next = std::mem::take(&mut self.reporters.on_next_batch[direction]);
        let batches = held.iter_mut().map(|held| std::mem::take(&mut held.reports)).chain([next]);
        for (number, reports) in (*passed..).zip(batches) {
            let verdict =
                self.reporters.judge_batch(&mut *self.judge, (direction, number), reports);
            if let Err(block @ Error::Blocked(_)) = verdict
                && !matches!(error, Error::Blocked(_))
            {
                error = block;
            }
        }
        error
    }

    /// Whether only the responses to forwarded requests still pass.
    pub fn is_stopped(&self) -> bool {
        self.stopped.is_some()
    }

    /// Tells the client to put its next requests on a new connection.
    pub fn announce_outdated(&self) {
        self.senders[ToServer].send(Frame::Outdated);
    }

    /// If no frame has come since the last call, [rests](Self::rest). Returns whether the connection is quiet,
    /// which it is not while a frame waits for memory.
    pub fn rest_if_quiet(&mut self) -> bool {
        let is_still = !std::mem::take(&mut self.has_moved);
        if is_still {
            self.rest();
        }
        is_still && !self.pacing.account().pressure().is_waiting
    }

    /// See [`Pacing::has_stalled_others`].
    pub(crate) fn has_stalled_others(&mut self, is_quiet: bool) -> bool {
        self.pacing.has_stalled_others(is_quiet)
    }

    /// Frees the memory that can be rebuilt.
    pub fn rest(&mut self) {
        for direction in Direction::BOTH {
            self.senders[direction].rest();
            self.flows[direction].held.shrink_to_fit();
            self.flows[direction].asked.shrink_to_fit();
        }
        self.judge.rest();
        if let Some(TagReader { observers, .. }) = &mut self.tag_reader {
            Direction::BOTH.into_iter().for_each(|direction| observers[direction].rest());
            self.pacing.account().keep_tables(0);
        }
        self.pacing.hold(self.memory());
    }

    /// About how many bytes the relay and its judge hold for batches and messages, besides what a rest frees.
    pub fn memory(&self) -> usize {
        let of_direction = |direction| {
            let observer = self.tag_reader.as_ref().map(|reader| &reader.observers[direction]);
            self.flows[direction].held_memory
                + observer.map_or(0, |observer| observer.memory)
                + self.previews[direction].as_deref().map_or(0, Preview::memory)
        };
        of_direction(ToServer)
            + of_direction(ToClient)
            + self.reporters.memory()
            + self.judge.memory()
    }

    /// Whether each request is known to have had its whole response.
    pub fn is_between_messages(&self) -> bool {
        self.tag_reader.as_ref().is_some_and(|tag_reader| tag_reader.exchanges.are_done())
            && Direction::BOTH.into_iter().all(|direction| self.flows[direction].held.is_empty())
    }

    fn turn(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Direction::BOTH.into_iter().for_each(|direction| self.senders[direction].watch(cx.waker()));
        self.pacing.begin_turn();
        for _ in 0..FRAMES_PER_TURN {
            let mut is_idle = true;
            for direction in Direction::BOTH {
                if Direction::BOTH
                    .iter()
                    .all(|&d| self.flows[d].has_end && self.flows[d].held.is_empty())
                {
                    return Poll::Ready(Ok(()));
                }
                is_idle &= !self.take_frame(direction, cx)?;
                if self.senders[direction].backlog() > limits::MAX_BACKLOG {
                    return Poll::Ready(Err(Reason::Limit.into()));
                }
            }
            if !self.is_paired {
                self.follow_solo_server();
            }
            Direction::BOTH.into_iter().for_each(|direction| self.return_credit(direction));
            if is_idle {
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Handles the next frame from a direction's sender, if it has come and there is room. Says whether it did.
    fn take_frame(&mut self, direction: Direction, cx: &mut Context<'_>) -> Result<bool, Error> {
        // A link is read whatever its credit. A solo server is read only as the client has room.
        let is_bare = direction == ToClient && !self.is_paired;
        let sender = &self.senders[direction];
        if (is_bare && self.flows[ToClient].used >= limits::WINDOW) || !sender.has_frame()? {
            return Ok(false);
        }
        let Poll::Ready(_room) = self.pacing.poll_room(direction, cx)? else { return Ok(false) };
        let Some(frame) = sender.try_recv()? else { return Ok(false) };
        self.has_moved = true;
        let handled = match is_bare {
            true => self.pass_to_solo_client(frame),
            false => self.handle(direction, frame),
        };
        self.pacing.hold(self.memory());
        handled.map(|()| true)
    }

    /// Frees the tables unless there is room to keep them, and says how far a solo server may be read. A write
    /// wakes the relay only if credit or reading waits for it.
    fn end_turn(&mut self) {
        if let Some(TagReader { observers, .. }) = &mut self.tag_reader {
            let account = self.pacing.account();
            let fit = |observers: &PerDirection<Observer>| {
                account.keep_tables(
                    observers[ToServer].table_memory + observers[ToClient].table_memory,
                )
            };
            // The next batch is most likely in the direction of the last.
            for direction in [self.last_tagged.reverse(), self.last_tagged] {
                if fit(observers) {
                    break;
                }
                observers[direction].rest();
            }
        }
        let mut awaits_writes =
            PerDirection::new(|sends: Direction| self.flows[sends.reverse()].owed > 0);
        if !self.is_paired {
            let credit = limits::WINDOW.saturating_sub(self.flows[ToClient].used);
            let room = self.pacing.room_toward(&self.senders[ToServer]);
            self.senders[ToClient].limit_inbox(room.unwrap_or(0).min(credit));
            awaits_writes = [room.is_none(), self.flows[ToServer].used >= CREDIT_STEP].into();
        }
        for sends in Direction::BOTH.into_iter().filter(|&sends| !awaits_writes[sends]) {
            self.senders[sends].ignore_writes();
        }
    }

    /// Returns the credit that a direction's sender is owed.
    fn return_credit(&mut self, direction: Direction) {
        let (flow, least) =
            (&mut self.flows[direction], if self.is_paired { 1 } else { CREDIT_STEP });
        if flow.owed >= least && !self.pacing.is_draining(&self.senders[direction.reverse()]) {
            self.senders[direction].send(Frame::Credit(flow.owed as u32));
            flow.used -= std::mem::take(&mut flow.owed);
        }
    }

    /// The port of the endpoint that tags a direction.
    fn tagger(&self, direction: Direction) -> &Port {
        &self.senders[if self.is_paired { direction } else { ToServer }]
    }

    /// Handles a frame from the endpoint that sends in direction `sends`.
    fn handle(&mut self, sends: Direction, frame: Frame) -> Result<(), Error> {
        let tags = |direction| direction == sends || !self.is_paired;
        match frame {
            // These were on their way before the client heard of the stop.
            Frame::Batch(Batch { direction: ToServer, .. }) | Frame::Answer(ToServer, _)
                if sends == ToServer && self.stopped.is_some() =>
            {
                self.reporters.skip_batch(ToServer);
                Ok(())
            }
            Frame::Reports(..) | Frame::Judged => {
                self.reporters.handle(&mut *self.judge, (sends, &self.senders[sends]), frame)
            }
            Frame::Batch(batch) if tags(batch.direction) => {
                let direction = batch.direction;
                self.inspect(batch, sends).or_else(|error| self.stop_uploads(direction, error))
            }
            Frame::Answer(direction, answer) if tags(direction) => self
                .handle_answer(direction, answer)
                .or_else(|error| self.stop_uploads(direction, error)),
            Frame::PreviewStart(start) => self.start_preview(sends, start),
            Frame::PreviewReports(_) | Frame::PreviewBatch(_) | Frame::PreviewAnswer(_) => self
                .continue_preview(sends, frame)
                .or_else(|error| self.stop_uploads(ToServer, error)),
            Frame::PreviewEnd => self.previews[sends].take().map(drop).ok_or(wire::UNEXPECTED),
            Frame::Escrow(sealed) if !self.is_paired => {
                self.tag_reader.as_mut().ok_or(wire::UNEXPECTED)?.unlocker.receive_escrow(sealed)
            }
            Frame::Credit(amount) => {
                let (flow, amount) = (&mut self.flows[sends.reverse()], amount as usize);
                if amount > flow.used - flow.owed {
                    return Err(wire::UNEXPECTED);
                } else if self.is_paired {
                    flow.owed += amount;
                    flow.forget_forwarded(amount);
                    self.return_credit(sends.reverse());
                    self.release(sends.reverse());
                } else {
                    flow.used -= amount;
                }
                Ok(())
            }
            _ => Err(wire::UNEXPECTED),
        }
    }

    fn start_preview(&mut self, sends: Direction, start: PreviewStart) -> Result<(), Error> {
        let is_due = self.judge.previewing() != Previewing::Never && self.previews[sends].is_none();
        let judge = is_due.then(|| self.judge.preview_judge(sends, start.waiting));
        let observer = |nonce| {
            let reader = self.tag_reader.as_ref().ok_or(wire::UNEXPECTED);
            reader.map(|reader| reader.observers[ToServer].for_preview(nonce))
        };
        let observer = start.nonce.map(observer).transpose()?;
        let judge = judge.flatten().ok_or(wire::UNEXPECTED)?;
        self.previews[sends] = Some(Preview::new(judge, observer, sends, start.waiting).into());
        Ok(())
    }

    fn continue_preview(&mut self, sends: Direction, frame: Frame) -> Result<(), Error> {
        // After a block, frames were on their way before the endpoint heard of it.
        let Some(preview) = &mut self.previews[sends] else { return Ok(()) };
        let unlocker = self.tag_reader.as_mut().map(|reader| &mut reader.unlocker);
        let Err(error) = preview.handle(frame, &self.senders[sends], unlocker) else {
            return Ok(());
        };
        match (self.previews[sends].take().map(|preview| preview.waiting), &error) {
            (Some(Waiting::Batch(message)), Error::Blocked(_)) => {
                self.blocked_upload = Some(message)
            }
            (_, Error::Blocked(block)) => {
                self.senders[sends].send(Frame::PreviewVerdict(Some(*block)));
                return Ok(());
            }
            _ => {}
        }
        Err(error)
    }

    /// Ends only the client's direction for an `error` in `direction`, if the connection's other requests
    /// can still be answered. Otherwise it returns the error.
    fn stop_uploads(&mut self, direction: Direction, error: Error) -> Result<(), Error> {
        let spares_responses = match error {
            Error::Blocked(_) => {
                let block_scope = self.judge.block_scope();
                block_scope.is_upload && !block_scope.messages.is_empty()
            }
            _ => error.reason() == Reason::RulesChanged,
        };
        let is_multiplexed = self.reporters.is_multiplexed
            || self
                .tag_reader
                .as_ref()
                .is_some_and(|tag_reader| tag_reader.exchanges.is_multiplexed);
        if !(direction == ToServer && is_multiplexed && spares_responses) {
            return Err(error);
        }
        let error = self.judge_undelivered(ToServer, error);
        let flow = &mut self.flows[ToServer];
        flow.held.clear();
        flow.asked.clear();
        (flow.approved, flow.held_memory) = (0, 0);
        self.send_stop(&error);
        self.stopped = Some(error);
        Ok(())
    }

    /// Tells the client what a block, or the end of the bundle's time, means for its requests.
    fn send_stop(&self, error: &Error) {
        let block = match error {
            Error::Blocked(block) => Some(*block),
            Error::Aborted(Reason::RulesChanged) => None,
            _ => return,
        };
        let BlockScope { mut messages, has_bits, .. } = self.judge.block_scope();
        messages.extend(self.blocked_upload);
        let forwarded = self.flows[ToServer].passed;
        self.senders[ToServer].send(Frame::Stop(Stop { block, forwarded, messages, has_bits }));
    }

    fn inspect(&mut self, batch: Batch, sends: Direction) -> Result<(), Error> {
        let Batch { direction, payload, tags } = batch;
        let flow = &mut self.flows[direction];
        if flow.has_end
            || (direction != sends && !payload.tls.is_empty())
            || (payload.end && payload.continues)
            || (self.tag_reader.is_none() && !tags.is_empty())
        {
            return Err(wire::UNEXPECTED);
        }
        if flow.held.len() == limits::MAX_PENDING_BATCHES {
            return Err(Reason::Limit.into());
        }
        if direction == sends {
            if flow.used >= limits::WINDOW {
                return Err(Error::Protocol("data came without credit"));
            }
            flow.used += wire::cost(&payload.tls);
            self.judge.handle_bytes(direction, &payload.tls, payload.end)?;
        }
        if let Some(TagReader { observers, unlocker, exchanges, .. }) = &mut self.tag_reader {
            observers[direction].read(&tags, unlocker, exchanges, self.judge.tag_judge())?;
        }
        let has_digest = self.is_paired && self.tag_reader.is_some();
        let hash = if has_digest { digest::batch(&tags, &payload) } else { Digest::default() };
        flow.has_end = payload.end;
        self.last_tagged = direction;
        let held = Held {
            payload,
            hash,
            asks: Vec::new(),
            weight: 0,
            answers: Vec::new(),
            reports: std::mem::take(&mut self.reporters.on_next_batch[direction]),
        };
        flow.held_memory += held.memory();
        flow.held.push_back(held);
        let judge = self.judge.tag_judge();
        let verdicts = judge.map_or(Ok(Verdicts::PASS), |judge| judge.end_batch(direction))?;
        self.follow(direction, verdicts)
    }

    fn handle_answer(&mut self, direction: Direction, answer: Answer) -> Result<(), Error> {
        let flow = &mut self.flows[direction];
        let question = flow.asked.pop_front().ok_or(wire::UNEXPECTED)?;
        let held = &mut flow.held[(question.ask.batch - flow.passed) as usize];
        let earlier = held.answers.len();
        held.answers.push(if self.is_paired { digest::answer(&answer) } else { Digest::default() });
        let observer = &self.tag_reader.as_ref().ok_or(wire::UNEXPECTED)?.observers[direction];
        let reply = observer.reader().read(&question, earlier, answer);
        let verdicts =
            self.judge.tag_judge().ok_or(wire::UNEXPECTED)?.handle_reply(direction, reply)?;
        self.follow(direction, verdicts)
    }

    fn follow(&mut self, direction: Direction, verdicts: Verdicts) -> Result<(), Error> {
        for question in verdicts.questions {
            let (flow, ask) = (&mut self.flows[direction], question.ask.clone());
            let held =
                ask.batch.checked_sub(flow.passed).and_then(|nth| flow.held.get_mut(nth as usize));
            let held = held
                .filter(|held| held.weight + ask.weight() <= MAX_ASK_WEIGHT as usize)
                .ok_or(Reason::Limit)?;
            held.weight += ask.weight();
            flow.held_memory += ask.weight() * MEMORY_PER_WEIGHT;
            held.asks.push(ask.clone());
            flow.asked.push_back(question);
            self.tagger(direction).send(Frame::Ask(ask));
        }
        let Flow { held, approved, passed, .. } = &mut self.flows[direction];
        let judged = held.iter_mut().skip(*approved).take(verdicts.passes).try_for_each(|held| {
            let batch = (direction, *passed + *approved as u64);
            let reports = std::mem::take(&mut held.reports);
            self.reporters.judge_batch(&mut *self.judge, batch, reports).map(|()| *approved += 1)
        });
        self.release(direction);
        judged
    }

    /// Releases the batches that have passed, up to the last that doesn't continue.
    fn release(&mut self, direction: Direction) {
        let Flow { held, approved, .. } = &self.flows[direction];
        let answered = held
            .iter()
            .take(*approved)
            .take_while(|held| held.answers.len() == held.asks.len())
            .count();
        let whole = held
            .range(..answered)
            .rposition(|held| !held.payload.continues)
            .map_or(0, |last| last + 1);
        for _ in 0..whole {
            let Some(Held { payload, hash, asks, answers, .. }) =
                self.flows[direction].take_first(self.is_paired)
            else {
                return;
            };
            self.tagger(direction).send(Frame::Verdict(direction, self.flows[direction].passed));
            self.flows[direction].passed += 1;
            let receiver = &self.senders[direction.reverse()];
            if self.is_paired {
                let digests = self.tag_reader.as_mut().and_then(|reader| reader.digests.as_mut());
                let digest = digests.map(|running| running[direction].add(&hash, &asks, &answers));
                let digest = digest.unwrap_or_default();
                receiver.send(Frame::Forward(Forward { payload, asks, digest }));
            } else if direction == ToServer {
                let cost = wire::cost(&payload.tls);
                receiver.send(Frame::Tls(payload.tls));
                self.unwritten.push_back((receiver.progress().0, cost));
                if payload.end {
                    receiver.send(Frame::Cut(ToServer));
                }
            }
        }
    }

    /// Forwards a solo server's bytes, which the client holds until their tags have a verdict.
    fn pass_to_solo_client(&mut self, frame: Frame) -> Result<(), Error> {
        match &frame {
            Frame::Tls(bytes) => {
                self.flows[ToClient].used += wire::cost(bytes);
                self.judge.handle_bytes(ToClient, bytes, false)?;
            }
            Frame::Fin => self.judge.handle_bytes(ToClient, &[], true)?,
            _ => {}
        }
        self.senders[ToServer].send(frame);
        Ok(())
    }

    /// A solo server grants no credit, so the client gets it back as its bytes are written.
    fn follow_solo_server(&mut self) {
        let (client, server) = (&self.senders[ToServer], &self.senders[ToClient]);
        let written = server.progress().1;
        while let Some((_, cost)) = self.unwritten.pop_front_if(|(frame, _)| *frame <= written) {
            self.flows[ToServer].owed += cost;
        }
        if server.is_broken() && !std::mem::replace(&mut self.told_undeliverable, true) {
            client.send(Frame::Cut(ToServer));
        }
    }
}
