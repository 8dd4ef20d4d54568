//! Decides which of a TCP connection's segments pass, and when. A segment is held until the rules have
//! cleared its bytes. If they need more bytes first, the gateway acknowledges in the receiver's name to keep
//! the sender going, and must then deliver those bytes itself.

mod sending;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use bb_decrypt::{Connection, Event, Packet, Segment};
use bb_engine::Flow;
use bb_key_sharing::in_band::Carrier;
use bb_manifest::Direction::{self, ToClient, ToServer};
use bb_manifest::PerDirection;

pub use self::sending::refuse;
use super::streams::Progress;
use crate::action::Outbox;
use crate::{Ticket, Verdict, limits};

/// The most that is sent again at once.
const BURST: u64 = 16 * limits::SEGMENT_LEN as u64;

pub struct Gate {
    ends: Flow,
    connection: Connection,
    sides: PerDirection<Side>,
}

#[derive(Default)]
struct Side {
    /// Bytes before this offset may pass, and have passed.
    cleared: u64,
    held: Vec<Held>,
    /// Records to send in place of those at these offsets.
    edits: BTreeMap<u64, Vec<u8>>,
    /// Up to here the gateway sends the bytes itself, as it has sent a part of their packet.
    carried: u64,
    /// The gateway has acknowledged this much in its receiver's name, and so must see it delivered.
    promised: u64,
    /// The offset that the receiver had acknowledged when the retransmission timer was set, and the time.
    timer: Option<(u64, Instant)>,
    /// The start of the last hole in the promised bytes that was retransmitted at once.
    repaired: Option<u64>,
    /// The window in the sender's last segment.
    window: Option<u16>,
    has_fin: bool,
    has_edits: bool,
    /// The end of the last packet that has passed in order.
    passed: u64,
}

struct Held {
    ticket: Ticket,
    range: Range<i64>,
    has_fin: bool,
    since: Instant,
    /// The TCP timestamps. Without them the sender would misjudge the round trip of a replacement segment.
    timestamps: Vec<u8>,
}

impl Gate {
    pub fn new(ends: Flow) -> Self {
        Self { ends, connection: Connection::default(), sides: PerDirection::default() }
    }

    /// The verdict on a segment that must not enter the streams, or `None` for one that may.
    pub fn screen(
        &mut self,
        direction: Direction,
        segment: &Segment<'_>,
        is_running: bool,
        out: &Outbox,
    ) -> Option<Verdict> {
        let bare = |sequence, flags| {
            let packet = Packet::Tcp(Segment { sequence, flags, payload: &[], ..*segment });
            packet.to_ip().map_or(Verdict::Drop, Verdict::Replace)
        };
        if segment.has(Segment::SYN) {
            let (first, is_answer) = (segment.sequence.wrapping_add(1), segment.has(Segment::ACK));
            let answers = self.connection.offset(ToServer, segment.acknowledgement) == Some(0);
            if is_running
                || is_answer != (direction == ToClient)
                || (is_answer && !answers)
                || segment.has(Segment::FIN | Segment::RST)
            {
                return Some(Verdict::Drop);
            }
            self.connection.start(direction, first);
            // Its sender sends such data again once the connection is open.
            return Some(match self.connection.sequence(direction, 0) == Some(first) {
                true if segment.payload.is_empty() => Verdict::Accept,
                true => bare(segment.sequence, segment.flags),
                false => Verdict::Drop,
            });
        } else if segment.has(Segment::RST) {
            return (!segment.payload.is_empty()).then(|| bare(segment.sequence, segment.flags));
        } else if !segment.has(Segment::ACK) {
            return Some(Verdict::Drop);
        } else if is_running {
            // A running stream is joined at the offset that its receiver acknowledges.
            self.connection.start(direction.reverse(), segment.acknowledgement);
        }
        let range = self.range(direction, segment);
        let Some(range) = range.filter(|_| self.sequence(direction.reverse(), 0).is_some()) else {
            // A keep-alive makes the receiver send such an acknowledgement.
            let keep_alive = || bare(segment.sequence.wrapping_sub(1), Segment::ACK);
            return Some(if is_running { keep_alive() } else { Verdict::Drop });
        };
        let kept = self.connection.unacknowledged(direction);
        let is_new =
            range.end > kept.end as i64 && (!range.is_empty() || segment.has(Segment::FIN));
        let is_too_much = range.end > (kept.start + limits::MAX_WINDOW) as i64
            || self.connection.has_ended(direction)
            || (out.is_short_of_memory && self.connection.cost(direction) > limits::SMALL_FLOW);
        (is_new && is_too_much).then_some(Verdict::Drop)
    }

    pub fn takes_reset(&mut self, direction: Direction, segment: &Segment<'_>) -> bool {
        let end = self.connection.unacknowledged(direction).end
            + u64::from(self.connection.has_ended(direction));
        let answers = || {
            segment.has(Segment::ACK)
                && self.connection.offset(direction.reverse(), segment.acknowledgement) == Some(0)
        };
        self.sequence(direction, end).map_or_else(answers, |next| next == segment.sequence)
    }

    pub fn acknowledges_unseen(&self, direction: Direction, segment: &Segment<'_>) -> bool {
        let other = direction.reverse();
        let passed = self.sides[other].passed + u64::from(self.sides[other].has_fin);
        let acknowledged = self.connection.offset(other, segment.acknowledgement);
        acknowledged.is_some_and(|offset| offset > passed as i64)
    }

    /// Adds a segment that has been screened. A segment with data is held until [`clear`](Self::clear).
    pub fn push(
        &mut self,
        direction: Direction,
        segment: &Segment<'_>,
        ticket: Ticket,
        out: &mut Outbox,
    ) -> Vec<Event> {
        let (range, mut events) = (self.range(direction, segment).unwrap_or_default(), Vec::new());
        self.connection.push(direction, segment, &mut |event| events.push(event));
        // A retransmission that ends in uncleared bytes will not pass, and its start may be what was lost.
        let cleared = self.sides[direction].cleared;
        if range.end > cleared as i64 && !out.is_tunnelled {
            self.send(direction, range.start.max(0) as u64..cleared, out);
        }
        let side = &mut self.sides[direction];
        let is_window_new = side.window.replace(segment.window) != Some(segment.window);
        match segment.has(Segment::FIN) {
            false if range.is_empty() => out.judge(ticket, Verdict::Accept),
            has_fin => {
                let timestamps = segment.timestamps();
                side.held.push(Held { ticket, range, has_fin, since: out.now, timestamps })
            }
        }
        self.repair(direction.reverse(), segment, out);
        // A sender takes no window from an acknowledgement that is behind the gateway's.
        if is_window_new && self.owed(direction.reverse()) {
            self.acknowledge(direction.reverse(), self.sides[direction.reverse()].promised, out);
        }
        events
    }

    /// Releases the segments that `progress` has cleared.
    pub fn clear(&mut self, direction: Direction, progress: Progress, out: &mut Outbox) {
        let kept = self.connection.unacknowledged(direction);
        let has_ended = self.connection.has_ended(direction);
        let side = &mut self.sides[direction];
        let before = std::mem::replace(&mut side.cleared, progress.cleared);
        let cleared = progress.cleared as i64;
        side.has_edits |= !progress.edits.is_empty();
        side.edits.extend(progress.edits);
        side.edits.retain(|offset, record| offset + record.len() as u64 > kept.start);
        let (is_level, mut passed) = (progress.cleared == kept.end, before as i64);
        side.held.sort_by_key(|held| held.range.start);
        for held in std::mem::take(&mut side.held) {
            let Held { range, has_fin, .. } = &held;
            let is_cleared = range.end <= cleared && (!has_fin || (has_ended && is_level));
            // Its receiver cannot use it before the hole is filled, and that segment is judged with it.
            let is_ahead = progress.lets_ahead && range.start > kept.end as i64;
            // Nothing in a tunnel can be cut in two, and a client has no keys to give without all of its server's handshake.
            let is_needed = out.is_tunnelled
                && direction == ToClient
                && (range.start..range.end).contains(&passed)
                && passed < cleared;
            if is_cleared || is_ahead || is_needed {
                let carried = self.sides[direction].carried.min(progress.cleared);
                self.send(direction, passed as u64..carried.min(range.start.max(0) as u64), out);
                if range.start <= passed.max(carried as i64) {
                    passed = passed.max(range.end);
                }
                self.release(direction, held, out);
            } else if out.has_room(self.sides[direction].held.len()) {
                self.sides[direction].held.push(held);
            } else {
                out.judge(held.ticket, Verdict::Drop);
            }
        }
        self.sides[direction].passed =
            self.sides[direction].passed.max(progress.cleared).max(passed as u64);
        let carried = self.sides[direction].carried;
        let end = if is_level { carried.min(progress.cleared) } else { progress.cleared };
        self.send(direction, passed as u64..end, out);
        let side = &mut self.sides[direction];
        if progress.wants_more && !is_level && !out.is_tunnelled {
            let has_begun = |held: &mut Held| held.range.start < cleared && !held.has_fin;
            for begun in side.held.extract_if(.., has_begun) {
                side.carried = side.carried.max(begun.range.end as u64);
                out.judge(begun.ticket, Verdict::Drop);
            }
            // Acknowledge only once the receiver has all cleared bytes, or the sender would outrun the receiver.
            if side.promised < kept.end && kept.start >= progress.cleared {
                side.promised = kept.end;
                self.acknowledge(direction, kept.end, out);
            }
        }
        self.sides[direction].has_fin = has_ended && is_level;
    }

    /// Retransmits promised bytes, and drops segments that have been held too long.
    pub fn tick(&mut self, out: &mut Outbox) {
        for direction in Direction::BOTH {
            let acknowledged = self.connection.unacknowledged(direction).start;
            let side = &mut self.sides[direction];
            let now = out.now;
            let late = side.held.extract_if(.., |held| now - held.since > limits::MAX_HOLD);
            out.drop_all(late.map(|held| held.ticket));
            let owed = acknowledged..side.promised.min(side.cleared).min(acknowledged + BURST);
            match side.timer.filter(|&(then, _)| then == acknowledged) {
                Some((_, since)) if now - since < limits::RETRANSMISSION => {}
                timer => {
                    side.timer = Some((acknowledged, now));
                    if timer.is_some() {
                        self.send(direction, owed, out);
                    }
                }
            }
        }
    }

    /// Whether no segment is held, and all promised bytes have been delivered.
    pub fn is_settled(&self) -> bool {
        let is_settled = |direction| self.sides[direction].held.is_empty() && !self.owed(direction);
        is_settled(ToServer) && is_settled(ToClient)
    }

    /// Whether the client has answered the server.
    pub fn is_established(&self) -> bool {
        self.sides[ToServer].window.is_some()
    }

    pub fn is_closed(&self) -> bool {
        self.sides[ToServer].has_fin && self.sides[ToClient].has_fin
    }

    /// Notes the end of a connection that is no longer followed.
    pub fn note_end(&mut self, direction: Direction, segment: &Segment<'_>) {
        self.sides[direction].has_fin |= segment.has(Segment::FIN | Segment::RST);
        self.sides[direction.reverse()].has_fin |= segment.has(Segment::RST);
    }

    pub fn is_replaced_by(&self, segment: &Segment<'_>) -> bool {
        let is_again = self.sequence(ToServer, 0) == Some(segment.sequence.wrapping_add(1));
        segment.has(Segment::SYN) && !segment.has(Segment::ACK) && !is_again
    }

    /// Whether a segment has only what its receiver has acknowledged.
    pub fn is_stale(&self, direction: Direction, segment: &Segment<'_>) -> bool {
        let acknowledged = self.connection.unacknowledged(direction).start as i64;
        segment.flags & !Segment::PSH == Segment::ACK
            && self.range(direction, segment).is_some_and(|range| range.end <= acknowledged)
    }

    pub fn carrier(&self) -> Option<Carrier> {
        let sequence = self.acknowledged(ToClient)?;
        Some(Carrier::Tcp { sequence, acknowledgement: self.acknowledged(ToServer)? })
    }

    pub fn cost(&self) -> usize {
        let edits = |direction| self.sides[direction].edits.values().map(Vec::len).sum::<usize>();
        let cost = |direction| self.connection.cost(direction) + edits(direction);
        cost(ToServer) + cost(ToClient)
    }

    pub fn drop_held(&mut self, out: &mut Outbox) {
        for direction in Direction::BOTH {
            out.drop_all(self.sides[direction].held.drain(..).map(|held| held.ticket));
        }
    }

    /// Frees the buffered bytes of both streams.
    pub fn forget(&mut self) {
        self.connection.forget();
        Direction::BOTH.into_iter().for_each(|direction| self.sides[direction].edits.clear());
    }

    fn range(&self, direction: Direction, segment: &Segment<'_>) -> Option<Range<i64>> {
        let start = self.connection.offset(direction, segment.sequence)?;
        Some(start..start + segment.payload.len() as i64)
    }

    fn sequence(&self, direction: Direction, offset: u64) -> Option<u32> {
        self.connection.sequence(direction, offset)
    }

    fn acknowledged(&self, direction: Direction) -> Option<u32> {
        self.sequence(direction, self.connection.unacknowledged(direction).start)
    }

    fn owed(&self, direction: Direction) -> bool {
        self.sides[direction].promised > self.connection.unacknowledged(direction).start
    }
}
