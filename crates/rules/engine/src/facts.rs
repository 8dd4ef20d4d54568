//! What is known of a connection besides its fields.

use std::collections::BTreeMap;

use bb_fields::FrameSummary;
use bb_manifest::{Direction, PerDirection};
use bb_rule::{Application, Condition, Dataset, Packet, Party, Phase, Protocol, Rule, Sender};

use crate::Flow;
use crate::datasets::Datasets;

#[derive(Default)]
pub struct Facts {
    /// Each direction's last packet, where packets are seen.
    pub packets: PerDirection<Option<Packet>>,
    /// Whether the stream is as it was captured, and not one from inside TLS or through a relay.
    pub is_captured: bool,
    /// The second at which the first packet was seen, and how many had passed at the last.
    pub age: Option<[u32; 2]>,
    /// The length of each raw stream.
    pub sent: PerDirection<u64>,
    /// The types of the last messages of a direction's TLS handshake, while that is in the clear.
    pub handshakes: PerDirection<Option<Vec<u8>>>,
    pub tls_version: Option<u16>,
    /// The protocol that each direction started with, and the one that it carries, once they are known.
    pub applications: PerDirection<Option<[Application; 2]>>,
    /// Boxed, as few rule sets test frames.
    pub frames: Option<Box<Frames>>,
}

#[derive(Default)]
pub struct Frames {
    /// The frame that rules are being tried on.
    pub current: Option<FrameSummary>,
    /// The first frame of each open WebSocket message.
    pub firsts: BTreeMap<(Direction, u64), FrameSummary>,
}

impl Facts {
    /// Whether a rule's conditions hold for what is sent in `direction`.
    pub fn allow(&self, rule: &Rule, direction: Direction, flow: &Flow, sets: &Datasets) -> bool {
        let handshake = self.handshakes[direction].as_deref();
        let holds = |condition: &Condition| match condition {
            Condition::Server(networks) => networks.contains(flow.server.ip()),
            Condition::Address(party, set) => sets.allow(set, &address(flow, direction, *party)),
            &Condition::Application(wanted, phase, negated) => {
                self.carries(wanted, phase, direction).is_some_and(|carries| carries != negated)
            }
            Condition::Frame(part, mask, bounds) => {
                let value = self.frames.as_ref().and_then(|frames| frames.current?.get(*part));
                value.is_some_and(|value| bounds.contains((value & mask).into()))
            }
            Condition::AllParts(header) => {
                header.as_ref().is_none_or(|header| flow.matches(header, Direction::ToServer))
            }
            Condition::Age(bounds) => self.age.is_some_and(|[_, age]| bounds.contains(age.into())),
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

    /// Notes the protocol that a direction has been found to carry.
    pub fn note(&mut self, direction: Direction, found: Application) {
        let known = &mut self.applications[direction];
        // The decoder calls TLS and SSH another protocol.
        if !(found == Application::Other && known.is_some_and(|[_, own]| !is_web(own))) {
            *known = Some([known.map_or(found, |[first, _]| first), found]);
        }
    }

    /// `None` while the protocol is not known.
    fn carries(&self, wanted: Application, phase: Phase, own: Direction) -> Option<bool> {
        // What TLS carries must not count as a connection without TLS.
        (self.is_captured || !wanted.is_encrypted()).then_some(())?;
        let of = |direction: Direction, nth: usize| Some(self.applications[direction]?[nth]);
        // One direction is enough to name a connection's protocol, and both must fail to.
        let of_both = |nth| match Direction::BOTH.map(|direction| of(direction, nth)) {
            [Some(Application::Other) | None, server] => server.filter(|_| {
                server != Some(Application::Other) || of(Direction::ToServer, nth).is_some()
            }),
            [client, _] => client,
        };
        let is_wanted = |found: Application| {
            found == wanted
                || (wanted == Application::Http
                    && matches!(found, Application::Http1 | Application::Http2))
        };
        match phase {
            Phase::Own => of(own, 1).map(is_wanted),
            Phase::Of(direction) => of(direction, 1).map(is_wanted),
            Phase::Original => of_both(0).map(is_wanted),
            Phase::Final => of_both(1).map(is_wanted),
            Phase::Either => {
                Direction::BOTH.into_iter().filter_map(|each| of(each, 1)).map(is_wanted).max()
            }
        }
    }
}

/// What stands in a dataset for one end of a packet.
pub fn address(flow: &Flow, direction: Direction, party: Party) -> Vec<u8> {
    let (source, destination) = flow.parties(direction);
    Dataset::text_of(if party == Party::Source { source } else { destination }.ip())
}

fn is_web(application: Application) -> bool {
    matches!(application, Application::Http1 | Application::Http2 | Application::WebSocket)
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
