//! What the path needs of a flow of any kind.

use std::time::Duration;

use bb_decrypt::quic::Header;
use bb_decrypt::{DecryptError, Evidence, Packet, Subject};
use bb_inspector::Error;
use bb_key_sharing::in_band::Carrier;
use bb_key_sharing::{Grant, Refusal};
use bb_manifest::Direction;

use crate::Ticket;
use crate::action::Outbox;

pub trait Flow: Send {
    /// Handles a packet. The flow gives its verdict at once or later.
    fn handle_packet(
        &mut self,
        direction: Direction,
        packet: &Packet<'_>,
        ticket: Ticket,
        out: &mut Outbox,
    );

    /// The sessions whose keys the flow waits for.
    fn wanted(&self) -> Vec<Evidence>;

    /// Handles the answer for one of the [`wanted`](Self::wanted) sessions.
    fn handle_keys(&mut self, subject: Subject, answer: Result<Grant, Unkeyed>, out: &mut Outbox);

    /// Handles the result of looking up the server's name, for a flow that has one.
    fn prove(&mut self, _: Result<(), Error>, _: &mut Outbox) {}

    /// How a signal travels to the flow's client, once one can be sent.
    fn carrier(&self) -> Option<Carrier>;

    /// Whether this signal's receiver would surely ignore it.
    fn is_ignored(&self, _: Direction, _: &Packet<'_>) -> bool {
        true
    }

    /// Whether all the flow's packets pass, so that signals add no way round the rules.
    fn is_uninspected(&self) -> bool;

    /// Whether this packet from the client starts another flow between the same ports.
    fn is_replaced_by(&self, _: &Packet<'_>) -> bool {
        false
    }

    /// Whether a QUIC packet on the flow's addresses belongs to it, and not to another connection.
    fn owns(&self, _: Direction, _: &Header<'_>) -> bool {
        true
    }

    /// How long the flow may be idle, unless the policy allows less.
    fn idle_timeout(&self) -> Duration {
        Duration::MAX
    }

    fn phase(&self) -> Phase;

    /// Whether the flow needs [`tick`](Self::tick).
    fn is_busy(&self) -> bool {
        false
    }

    fn tick(&mut self, _: &mut Outbox) {}

    /// The bytes of memory that the flow holds.
    fn cost(&self) -> usize;

    /// Drops the held packets, as the flow is about to be forgotten.
    fn abandon(&mut self, out: &mut Outbox);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The client's address may be forged, so the flow is evicted when the table is full.
    Starting,
    Established,
    /// The flow has ended, and is remembered only for its late packets.
    Over,
}

/// Why a session stays encrypted.
pub enum Unkeyed {
    Late(Duration),
    Refused(Refusal),
    Failed(DecryptError),
}

impl Unkeyed {
    /// Logs the cause, and fails if the flow's line blocks sessions that stay encrypted.
    pub fn report(&self, judge: &mut bb_inspector::Forwarded) -> Result<(), Error> {
        match self {
            Self::Late(time) => {
                judge.go_unkeyed("no_keys", &format_args!("no agent gave keys within {time:?}"))
            }
            Self::Refused(refusal) => judge.go_unkeyed("keys_refused", refusal),
            Self::Failed(cause) => judge.go_unkeyed(cause.name(), cause),
        }
    }
}
