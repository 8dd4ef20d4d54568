//! Both directions of one TCP connection.

use std::net::SocketAddr;
use std::ops::Range;

use bb_manifest::{Direction, PerDirection};

use crate::Segment;
use crate::stream::{Part, Stream};

/// What happens on a connection.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// The connection begins, between this client and this server.
    Open(SocketAddr, SocketAddr),
    /// The segment just pushed travels in this direction. Its other events follow.
    Segment(Direction),
    /// A direction's next bytes.
    Data(Direction, Vec<u8>),
    /// This many of a direction's next bytes were never seen.
    Hole(Direction, u64),
    /// Two segments gave different bytes for one place, and the receiver may have taken either.
    Contradiction(Direction),
    /// A direction ends with a FIN.
    End(Direction),
    /// The connection is over.
    Close,
}

/// Puts each direction's segments in order. Offsets count from a direction's first byte.
#[derive(Default)]
pub struct Connection {
    streams: PerDirection<Stream>,
    is_closed: bool,
}

impl Connection {
    /// Handles a segment and reports its events. Once closed, only retransmissions are compared.
    pub fn push(
        &mut self,
        direction: Direction,
        segment: &Segment<'_>,
        report: &mut impl FnMut(Event),
    ) {
        let [syn, ack, fin, rst] =
            [Segment::SYN, Segment::ACK, Segment::FIN, Segment::RST].map(|flag| segment.has(flag));
        report(Event::Segment(direction));
        if ack && !rst {
            self.streams[direction.reverse()].acknowledge(segment.acknowledgement);
        }
        // A bare ACK may be a keep-alive, whose number is one too low to start a stream from.
        if !rst && (syn || fin || !segment.payload.is_empty()) {
            let first = segment.sequence.wrapping_add(syn.into());
            if self.streams[direction].insert(first, segment.payload, fin) {
                report(Event::Contradiction(direction));
            }
            self.deliver(direction, false, report);
        }
        if (rst && self.streams[direction].accepts_reset(segment.sequence))
            || Direction::BOTH.iter().all(|&direction| self.streams[direction].has_ended())
        {
            self.close(report);
        }
    }

    /// Closes the connection, as no more segments will come.
    pub fn close(&mut self, report: &mut impl FnMut(Event)) {
        if !std::mem::replace(&mut self.is_closed, true) {
            Direction::BOTH.into_iter().for_each(|direction| self.deliver(direction, true, report));
            report(Event::Close);
        }
    }

    /// Whether the connection has had two FINs or a reset.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Whether this SYN must be that of another connection between the same ports.
    pub fn is_replaced_by(&self, direction: Direction, segment: &Segment<'_>) -> bool {
        segment.has(Segment::SYN)
            && !segment.has(Segment::ACK)
            && (self.is_closed || self.streams[direction].has_other_origin(segment.sequence))
    }

    /// Starts a direction at this sequence number, unless it has started.
    pub fn start(&mut self, direction: Direction, sequence: u32) {
        self.streams[direction].start(sequence);
    }

    /// The offset of a sequence number, once its direction has started.
    pub fn offset(&self, direction: Direction, sequence: u32) -> Option<i64> {
        self.streams[direction].offset(sequence)
    }

    /// The sequence number of an offset, once its direction has started.
    pub fn sequence(&self, direction: Direction, offset: u64) -> Option<u32> {
        self.streams[direction].sequence(offset)
    }

    /// The bytes that have come in order, and are kept until their receiver acknowledges them.
    pub fn unacknowledged(&self, direction: Direction) -> Range<u64> {
        self.streams[direction].unacknowledged()
    }

    /// A copy of the [unacknowledged](Self::unacknowledged) bytes that lie in `range`.
    pub fn copy(&self, direction: Direction, range: Range<u64>) -> Vec<u8> {
        self.streams[direction].copy(range)
    }

    /// Whether a direction has come in order up to its FIN.
    pub fn has_ended(&self, direction: Direction) -> bool {
        self.streams[direction].has_ended()
    }

    /// How many bytes are held in memory for a direction.
    pub fn cost(&self, direction: Direction) -> usize {
        self.streams[direction].cost()
    }

    /// Frees what is kept to check retransmissions.
    pub fn forget(&mut self) {
        self.streams = PerDirection::default();
    }

    fn deliver(&mut self, direction: Direction, is_over: bool, report: &mut impl FnMut(Event)) {
        while let Some(part) = self.streams[direction].next(is_over) {
            report(match part {
                Part::Data(bytes) => Event::Data(direction, bytes),
                Part::Hole(len) => Event::Hole(direction, len),
                Part::End => Event::End(direction),
            });
        }
    }
}
