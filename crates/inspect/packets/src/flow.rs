//! What the path needs of a flow of any kind.

use std::time::Duration;

use bb_decrypt::quic::Header;
use bb_decrypt::{DecryptError, Evidence, Packet, Subject};
use bb_https::Reason;
use bb_key_sharing::in_band::Carrier;
use bb_key_sharing::{Grant, Refusal};
use bb_manifest::Direction;

use crate::Ticket;
use crate::action::Outbox;

pub trait Flow: Send {
    /// Takes a packet, whose verdict it gives now or later.
    fn handle_packet(
        &mut self,
        direction: Direction,
        packet: &Packet<'_>,
        ticket: Ticket,
        out: &mut Outbox,
    );

    /// The sessions whose keys it waits for.
    fn wanted(&self) -> Vec<Evidence>;

    /// Takes the answer for one of those.
    fn unlock(&mut self, subject: Subject, answer: Result<Grant, Unkeyed>, out: &mut Outbox);

    /// Takes the result of its name's proof.
    fn prove(&mut self, result: Result<(), Reason>, out: &mut Outbox);

    /// How a signal to its client travels, once one can.
    fn carrier(&self) -> Option<Carrier>;

    /// Whether this signal's receiver would surely ignore it.
    fn is_ignored(&self, _: Direction, _: &Packet<'_>) -> bool {
        true
    }

    /// Whether all its packets pass, so that signals add no way round the rules.
    fn is_uninspected(&self) -> bool;

    /// Whether this packet of its client's starts another flow between the same ports.
    fn is_replaced_by(&self, _: &Packet<'_>) -> bool {
        false
    }

    /// Whether a QUIC packet on its addresses is its own, and not another connection's.
    fn owns(&self, _: Direction, _: &Header<'_>) -> bool {
        true
    }

    /// How long it may be idle, unless the policy allows less.
    fn patience(&self) -> Duration {
        Duration::MAX
    }

    fn standing(&self) -> Standing;

    /// Whether it needs [`tick`](Self::tick).
    fn is_busy(&self) -> bool {
        false
    }

    fn tick(&mut self, _: &mut Outbox) {}

    /// The bytes that it keeps.
    fn cost(&self) -> usize;

    /// Drops the packets that it holds, as it is about to be forgotten.
    fn abandon(&mut self, out: &mut Outbox);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Its client's address may be forged, so it gives way when the table is full.
    Opening,
    Established,
    /// It is remembered for its late packets.
    Over,
}

/// Why a session stays encrypted.
pub enum Unkeyed {
    Late(Duration),
    Refused(Refusal),
    Failed(DecryptError),
}

impl Unkeyed {
    /// Logs it, and fails if the flow's line blocks for that.
    pub fn report(&self, judge: &mut bb_inspector::Forwarded) -> Result<(), bb_https::Error> {
        match self {
            Self::Late(time) => {
                judge.go_unkeyed("no_keys", &format_args!("no agent gave keys within {time:?}"))
            }
            Self::Refused(refusal) => judge.go_unkeyed("keys_refused", refusal),
            Self::Failed(cause) => judge.go_unkeyed(cause.name(), cause),
        }
    }
}
