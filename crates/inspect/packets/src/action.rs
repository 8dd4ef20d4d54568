//! The verdicts and other actions that the packet path asks its caller to carry out.

use std::collections::VecDeque;
use std::time::Instant;

use bb_decrypt::Subject;
use bb_decrypt::esp::Inner;
use bb_inspector::NameProof;
use bb_manifest::Direction;

use crate::{Key, limits};

/// Identifies a packet that waits for its verdict. Each ticket gets exactly one.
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
    /// The packet is forwarded.
    Accept,
    /// The packet is forwarded, and its flow's later packets stay in the kernel.
    Offload,
    /// The given IP packet is forwarded instead.
    Replace(Vec<u8>),
    /// The packet is dropped.
    Drop,
}

/// A task for the caller of a [`Path`](crate::Path). Actions must be carried out in order.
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

/// The context that a flow is called in, and the buffers for its output.
pub struct Outbox {
    pub now: Instant,
    /// Nothing can be sent or changed inside a tunnel.
    pub is_tunnelled: bool,
    /// Whether the path runs on the client's machine, where no kernel can take a flow over.
    pub is_local: bool,
    pub is_short_of_memory: bool,
    pub actions: Vec<Action>,
    pub proof: Option<NameProof>,
    /// A tunnel's decrypted packets. Each outer packet gets the verdict of the packet inside it.
    pub opened: VecDeque<(Ticket, Direction, Inner)>,
    /// The connection IDs that a QUIC flow has learnt.
    pub ids: Vec<(Direction, Vec<u8>)>,
    /// Whether a QUIC flow has accepted the packet as its own, so that the flow moves to the packet's addresses.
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

    /// Whether a flow that holds `held` packets may hold another.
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

    pub fn drop_all(&mut self, tickets: impl IntoIterator<Item = Ticket>) {
        tickets.into_iter().for_each(|ticket| self.judge(ticket, Verdict::Drop));
    }

    pub fn send(&mut self, direction: Direction, packet: Option<Vec<u8>>) {
        let packet = packet.filter(|_| !self.is_tunnelled);
        self.actions.extend(packet.map(|packet| Action::Send(direction, packet)));
    }
}
