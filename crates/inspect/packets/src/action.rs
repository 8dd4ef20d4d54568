//! What the path wants done.

use std::collections::VecDeque;
use std::time::Instant;

use bb_decrypt::Subject;
use bb_decrypt::esp::Inner;
use bb_inspector::NameProof;
use bb_manifest::Direction;

use crate::{Key, limits};

/// A packet that waits for its verdict. It gets just one.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
#[allow(missing_docs, reason = "they name the packet to whoever has it")]
pub struct Ticket {
    pub queue: u16,
    pub id: u32,
    pub len: usize,
}

/// What becomes of a packet.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It goes on.
    Accept,
    /// It goes on, and its flow's later packets stay in the kernel.
    Offload,
    /// This IP packet goes on in its place.
    Replace(Vec<u8>),
    /// It does not.
    Drop,
}

/// One thing to do. They must be done in order.
pub enum Action {
    /// Give a verdict.
    Judge(Ticket, Verdict),
    /// Send this IP packet.
    Send(Direction, Vec<u8>),
    /// Send this message to the agents that have claimed this session.
    Tell(Subject, Vec<u8>),
    /// Look this name up, and give the result to [`Path::prove`](crate::Path::prove).
    Prove(Key, NameProof),
}

/// What a flow is told, and where it puts what it wants done.
pub struct Outbox {
    pub now: Instant,
    /// Nothing can be sent or changed inside a tunnel.
    pub is_tunnelled: bool,
    /// Whether no kernel takes over a flow that passes, even outside one.
    pub is_local: bool,
    pub is_short_of_memory: bool,
    pub actions: Vec<Action>,
    pub proof: Option<NameProof>,
    /// A tunnel's packets, which get the verdict of what they hold.
    pub opened: VecDeque<(Ticket, Direction, Inner)>,
    /// The connection IDs that a QUIC flow has learnt.
    pub ids: Vec<(Direction, Vec<u8>)>,
    /// Whether such a flow has taken the packet for its own, so that its addresses are the flow's now.
    pub is_authentic: bool,
    /// The cost of the packets that have no verdict yet.
    pending: usize,
}

impl Ticket {
    fn cost(&self) -> usize {
        self.len + limits::PACKET_COST
    }
}

impl Outbox {
    pub fn new(now: Instant) -> Self {
        let (actions, opened) = Default::default();
        Self {
            now,
            is_tunnelled: false,
            is_local: false,
            is_short_of_memory: false,
            actions,
            proof: None,
            opened,
            ids: Vec::new(),
            is_authentic: false,
            pending: 0,
        }
    }

    pub fn receive(&mut self, ticket: &Ticket) {
        self.pending += ticket.cost();
    }

    /// Whether a flow that holds so many packets may hold another.
    pub fn has_room(&self, held: usize) -> bool {
        held < limits::MAX_HELD_PACKETS && self.pending <= limits::MAX_HELD_BYTES
    }

    pub fn judge(&mut self, ticket: Ticket, verdict: Verdict) {
        self.pending -= ticket.cost();
        let verdict = match verdict {
            Verdict::Offload if self.is_tunnelled => Verdict::Accept,
            Verdict::Replace(_) if self.is_tunnelled => Verdict::Drop,
            verdict => verdict,
        };
        self.actions.push(Action::Judge(ticket, verdict));
    }

    pub fn send(&mut self, direction: Direction, packet: Option<Vec<u8>>) {
        let packet = packet.filter(|_| !self.is_tunnelled);
        self.actions.extend(packet.map(|packet| Action::Send(direction, packet)));
    }
}
