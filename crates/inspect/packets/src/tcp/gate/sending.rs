//! The segments that the gateway sends itself, in the name of either end.

use std::ops::Range;

use bb_decrypt::{Packet, Segment};
use bb_manifest::Direction::{self, ToClient, ToServer};

use super::{BURST, Gate, Held};
use crate::action::Outbox;
use crate::{Verdict, limits};

impl Gate {
    /// Sends a reset. A receiver that expects another number answers, and [`refuse`] then has the right one.
    pub fn reset(&self, direction: Direction, out: &mut Outbox) {
        self.emit(direction, [self.sides[direction].cleared, 0], (Segment::RST, &[]), &[], out);
    }

    /// All that the client has yet to acknowledge, with `forged` from `offset` on, and where it starts.
    pub fn ending_with(&self, offset: u64, forged: &[u8]) -> (u64, Vec<u8>) {
        let start = self.connection.unacknowledged(ToClient).start.min(offset);
        (start, [&self.edited(ToClient, start..offset), forged].concat())
    }

    /// Sends the client its last bytes, and a FIN.
    pub fn send_last(&self, offset: u64, bytes: &[u8], out: &mut Outbox) {
        let part = &bytes[..bytes.len().min(BURST as usize)];
        let last = if part.len() == bytes.len() { Segment::FIN } else { 0 };
        let received = self.connection.unacknowledged(ToServer).end;
        self.emit_all(ToClient, [offset, received], (last, &[]), part, out);
    }

    /// Handles a segment from a client that is being sent its last bytes. A reset could lose it the reply.
    pub fn handle_while_replying(
        &mut self,
        segment: &Segment<'_>,
        offset: &mut u64,
        bytes: &mut Vec<u8>,
        out: &mut Outbox,
    ) {
        let acknowledged =
            self.connection.offset(ToClient, segment.acknowledgement).unwrap_or(0) - *offset as i64;
        let taken = acknowledged.clamp(0, bytes.len() as i64) as usize;
        let len = if segment.has(Segment::RST) { bytes.len() } else { taken };
        *offset += bytes.drain(..len).len() as u64;
        let is_data = !segment.payload.is_empty() || segment.has(Segment::FIN);
        if let Some(range) = self.range(ToServer, segment).filter(|_| is_data) {
            let received = range.end.max(0) as u64 + u64::from(segment.has(Segment::FIN));
            let end = *offset + bytes.len() as u64;
            self.emit(ToClient, [end, received], (Segment::ACK, &[]), &[], out);
        }
    }

    /// Fills a hole that the receiver's `answer` shows in what the gateway has promised.
    pub(super) fn repair(&mut self, direction: Direction, answer: &Segment<'_>, out: &mut Outbox) {
        let hole = self.connection.unacknowledged(direction).start;
        let side = &mut self.sides[direction];
        let end = side.promised.min(side.cleared).min(hole + 2 * limits::SEGMENT_LEN as u64);
        if hole < end && answer.has_selective_ack() && side.repaired.replace(hole) != Some(hole) {
            self.send(direction, hole..end, out);
        }
    }

    pub(super) fn release(&mut self, direction: Direction, held: Held, out: &mut Outbox) {
        let [start, end] = [held.range.start, held.range.end].map(|offset| offset.max(0) as u64);
        let side = &self.sides[direction];
        let acknowledged = self.connection.unacknowledged(direction).start;
        // What is acknowledged is no longer known to be unchanged, and its sender may not have heard.
        let is_stale = side.has_edits && start < acknowledged;
        let last = side.edits.range(..end).next_back();
        if !is_stale && last.is_none_or(|(offset, record)| offset + record.len() as u64 <= start) {
            return out.judge(held.ticket, Verdict::Accept);
        }
        out.judge(held.ticket, Verdict::Drop);
        let start = start.max(acknowledged);
        let received = self.connection.unacknowledged(direction.reverse()).start;
        let last = if held.has_fin { Segment::FIN } else { 0 };
        let bytes = self.edited(direction, start..end);
        self.emit_all(direction, [start, received], (last, &held.timestamps), &bytes, out);
        if end <= acknowledged && held.has_fin {
            self.emit(direction, [end, received], (Segment::ACK | last, &[]), &[], out);
        } else if end <= acknowledged {
            self.acknowledge(direction, acknowledged.max(side.promised), out);
        }
    }

    fn edited(&self, direction: Direction, range: Range<u64>) -> Vec<u8> {
        let mut bytes = self.connection.copy(direction, range.clone());
        for (&offset, record) in self.sides[direction].edits.range(..range.end) {
            let skipped = record.iter().skip(range.start.saturating_sub(offset) as usize);
            let replaced = bytes.iter_mut().skip(offset.saturating_sub(range.start) as usize);
            replaced.zip(skipped).for_each(|(byte, new)| *byte = *new);
        }
        bytes
    }

    /// Sends a part of a stream.
    pub(super) fn send(&self, direction: Direction, range: Range<u64>, out: &mut Outbox) {
        let [start, received] =
            [direction, direction.reverse()].map(|each| self.connection.unacknowledged(each).start);
        let start = start.max(range.start);
        if start < range.end {
            let bytes = self.edited(direction, start..range.end);
            self.emit_all(direction, [start, received], (0, &[]), &bytes, out);
        }
    }

    /// Tells a direction's sender that all before `offset` has arrived.
    pub(super) fn acknowledge(&self, direction: Direction, offset: u64, out: &mut Outbox) {
        let back = direction.reverse();
        self.emit(back, [self.sides[back].cleared, offset], (Segment::ACK, &[]), &[], out);
    }

    /// Sends bytes with these options, and `last` among the flags of their last segment.
    fn emit_all(
        &self,
        direction: Direction,
        [mut offset, received]: [u64; 2],
        (last, options): (u8, &[u8]),
        bytes: &[u8],
        out: &mut Outbox,
    ) {
        let end = offset + bytes.len() as u64;
        for part in bytes.chunks(limits::SEGMENT_LEN) {
            let flags = if offset + part.len() as u64 == end { last | Segment::PSH } else { 0 };
            self.emit(direction, [offset, received], (Segment::ACK | flags, options), part, out);
            offset += part.len() as u64;
        }
    }

    /// Sends a segment from `offset` of its own stream, which acknowledges `received` of the other.
    fn emit(
        &self,
        direction: Direction,
        [offset, received]: [u64; 2],
        (flags, options): (u8, &[u8]),
        payload: &[u8],
        out: &mut Outbox,
    ) {
        let (source, destination) = self.ends.parties(direction);
        // Until a sender's scaled window is seen, any that is open will do.
        let window = self.sides[direction].window.unwrap_or(512);
        let numbers =
            self.sequence(direction, offset).zip(self.sequence(direction.reverse(), received));
        let base =
            Segment { window, options, payload, ..Segment::bare(source, destination, flags) };
        let segment = |(sequence, acknowledgement)| {
            Packet::Tcp(Segment { sequence, acknowledgement, ..base }).to_ip()
        };
        out.send(direction, numbers.and_then(segment));
    }
}

/// Answers a segment with a reset, as a host does that has no such connection.
pub fn refuse(direction: Direction, segment: &Segment<'_>, out: &mut Outbox) {
    if segment.has(Segment::ACK) && !segment.has(Segment::RST) {
        let bare = Segment::bare(segment.destination, segment.source, Segment::RST);
        let reset = Segment { sequence: segment.acknowledgement, ..bare };
        out.send(direction.reverse(), Packet::Tcp(reset).to_ip());
    }
}
