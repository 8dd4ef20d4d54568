//! What is known of a connection besides its fields.

use bb_manifest::{Direction, PerDirection};
use bb_rule::{Condition, Packet, Protocol, Rule, Sender};

#[derive(Default)]
pub struct Facts {
    /// Each direction's last packet, where packets are seen.
    pub packets: PerDirection<Option<Packet>>,
    /// The length of each raw stream.
    pub sent: PerDirection<u64>,
    /// The types of the last messages of a direction's TLS handshake, while that is in the clear.
    pub handshakes: PerDirection<Option<Vec<u8>>>,
    pub tls_version: Option<u16>,
}

impl Facts {
    /// Whether a rule's conditions hold for what is sent in `direction`.
    pub fn allow(&self, rule: &Rule, direction: Direction) -> bool {
        let handshake = self.handshakes[direction].as_deref();
        let holds = |condition: &Condition| match condition {
            Condition::Packet(test) => test.holds(&self.packets[direction].unwrap_or(Packet::DATA)),
            Condition::StreamSize(sender, bounds) => {
                let [client, server] =
                    Direction::BOTH.map(|direction| bounds.contains(self.sent[direction] + 1));
                match sender {
                    Sender::Client => client,
                    Sender::Server => server,
                    Sender::Both => client && server,
                    Sender::Either => client || server,
                }
            }
            Condition::TlsVersion(choices) => {
                self.tls_version.is_some_and(|version| is_chosen(choices, &[version]))
            }
            Condition::TlsState(choices) => is_chosen(choices, handshake.unwrap_or_default()),
        };
        (rule.protocol != Protocol::Tls || handshake.is_some()) && rule.conditions.iter().all(holds)
    }
}

/// Whether some plain choice is among `present`, if there are such, and no negated one is.
fn is_chosen<T: PartialEq>(choices: &[(T, bool)], present: &[T]) -> bool {
    let of_kind = |kind| {
        choices
            .iter()
            .filter(move |(_, negated)| *negated == kind)
            .map(|(choice, _)| present.contains(choice))
    };
    (of_kind(false).next().is_none() || of_kind(false).any(|is_present| is_present))
        && !of_kind(true).any(|is_present| is_present)
}
