//! The ESP packets between two hosts.

use std::collections::HashMap;
use std::time::Instant;

use bb_classifier::{Protocol, Treatment};
use bb_decrypt::esp::{self, Association};
use bb_decrypt::{DecryptError, Evidence, Packet, Subject};
use bb_inspector::Forwarded;
use bb_key_sharing::Grant;
use bb_key_sharing::in_band::Carrier;
use bb_manifest::Direction;

use crate::action::Outbox;
use crate::flow::{Flow, Phase, Unkeyed};
use crate::{Ticket, Verdict, limits};

pub struct Tunnel {
    state: State,
    is_in_udp: bool,
    /// The security associations by direction and SPI, each with the time of its last packet.
    associations: HashMap<(Direction, u32), (AssociationState, Instant)>,
    has_opened: bool,
    lets_others_pass: Option<bool>,
}

enum State {
    Inspected(Box<Forwarded>),
    Passing,
    Blocked,
}

enum AssociationState {
    /// Holds the association's first packet, and the packets that wait for its keys.
    Waiting(Vec<u8>, Vec<(Ticket, Vec<u8>)>),
    Open(Association),
    /// Holds whether the association's packets pass, and when its keys are asked for again.
    Unkeyed(bool, Instant),
}

impl Tunnel {
    pub fn new(ends: bb_engine::Flow, mut judge: Forwarded) -> Self {
        let state = match judge.classify_as(Protocol::Esp) {
            Ok(classified) if classified.line.treatment == Treatment::SharedKeys => {
                State::Inspected(judge.into())
            }
            Ok(_) => {
                judge.offload();
                State::Passing
            }
            Err(error) => {
                judge.fail(error);
                State::Blocked
            }
        };
        let is_in_udp = ends.server.port() != 0;
        let associations = HashMap::new();
        Self { state, is_in_udp, associations, has_opened: false, lets_others_pass: None }
    }

    fn handle_esp(&mut self, id: (Direction, u32), bytes: &[u8], ticket: Ticket, out: &mut Outbox) {
        if matches!(self.associations.get(&id), Some((AssociationState::Unkeyed(false, until), _)) if *until <= out.now)
        {
            self.associations.remove(&id);
        }
        if !self.associations.contains_key(&id) && !self.make_room() {
            return out.judge(ticket, Verdict::Drop);
        }
        let new = || (AssociationState::Waiting(bytes.into(), Vec::new()), out.now);
        let (state, last) = self.associations.entry(id).or_insert_with(new);
        *last = out.now;
        match state {
            AssociationState::Waiting(_, held) if out.has_room(held.len()) => {
                held.push((ticket, bytes.into()))
            }
            AssociationState::Open(association) => match association.open(bytes) {
                Some(inner)
                    if inner.opaque_protocol().is_none_or(|protocol| self.lets_pass(protocol)) =>
                {
                    out.opened.push_back((ticket, id.0, inner));
                }
                _ => out.judge(ticket, Verdict::Drop),
            },
            AssociationState::Unkeyed(true, _) => out.judge(ticket, Verdict::Accept),
            _ => out.judge(ticket, Verdict::Drop),
        }
    }

    /// Logs the first packet of a protocol that could hide TCP from the rules.
    fn lets_pass(&mut self, protocol: u8) -> bool {
        let State::Inspected(judge) = &mut self.state else { return false };
        *self.lets_others_pass.get_or_insert_with(|| {
            let what = format!("the IP protocol {protocol} in a tunnel");
            Unkeyed::Failed(DecryptError::unsupported(&what)).report(judge).is_ok()
        })
    }

    /// Makes room for another association. Anyone can make up an SPI, so the ones with keys are evicted last.
    fn make_room(&mut self) -> bool {
        if self.associations.len() >= limits::MAX_ASSOCIATIONS {
            let is_waiting = |state: &_| matches!(state, AssociationState::Waiting(..));
            let settled = self.associations.iter().filter(|(_, (state, _))| !is_waiting(state));
            let quietest = settled.min_by_key(|(_, (state, last))| {
                (matches!(state, AssociationState::Open(_)), *last)
            });
            quietest.map(|(&id, _)| id).map(|id| self.associations.remove(&id));
        }
        self.waiting().count() < limits::MAX_WAITING_ASSOCIATIONS
    }

    fn waiting(&self) -> impl Iterator<Item = ((Direction, u32), &Vec<u8>)> {
        self.associations.iter().filter_map(|(&id, (state, _))| match state {
            AssociationState::Waiting(first, _) => Some((id, first)),
            _ => None,
        })
    }
}

impl Flow for Tunnel {
    fn handle_packet(
        &mut self,
        direction: Direction,
        packet: &Packet<'_>,
        ticket: Ticket,
        out: &mut Outbox,
    ) {
        let bytes = esp::carrier(packet).map_or(&[][..], |datagram| datagram.payload);
        let judge = match &mut self.state {
            State::Inspected(judge) => judge,
            State::Passing => return out.judge(ticket, Verdict::Offload),
            State::Blocked => return out.judge(ticket, Verdict::Drop),
        };
        match (judge.handle_bytes(direction, bytes, false), esp::index(bytes), bytes) {
            (Ok(()), Some(index), _) => self.handle_esp((direction, index), bytes, ticket, out),
            // IKE, and a keep-alive (RFC 3948, section 2).
            (Ok(()), None, [0, 0, 0, 0, ..] | [0xff]) if self.is_in_udp => {
                out.judge(ticket, Verdict::Accept)
            }
            _ => out.judge(ticket, Verdict::Drop),
        }
    }

    fn wanted(&self) -> Vec<Evidence> {
        self.waiting().map(|(_, first)| Evidence::Esp(first.clone())).collect()
    }

    fn handle_keys(&mut self, subject: Subject, answer: Result<Grant, Unkeyed>, out: &mut Outbox) {
        let found = self.waiting().find(|((_, index), _)| Subject::of_esp(*index) == subject);
        let Some((id, first)) = found else {
            return;
        };
        let opened = answer.and_then(|grant| grant.keys.open_esp(first).map_err(Unkeyed::Failed));
        let State::Inspected(judge) = &mut self.state else { return };
        let state = match opened {
            Ok((association, _)) => {
                judge.note_keys();
                self.has_opened = true;
                AssociationState::Open(association)
            }
            Err(unkeyed) => {
                AssociationState::Unkeyed(unkeyed.report(judge).is_ok(), out.now + limits::LINGER)
            }
        };
        let earlier = self.associations.insert(id, (state, out.now));
        if let Some((AssociationState::Waiting(_, held), _)) = earlier {
            held.into_iter().for_each(|(ticket, bytes)| self.handle_esp(id, &bytes, ticket, out));
        }
    }

    fn carrier(&self) -> Option<Carrier> {
        Some(if self.is_in_udp { Carrier::Udp } else { Carrier::Esp })
    }

    fn is_uninspected(&self) -> bool {
        let passes = |(state, _): &(_, _)| matches!(state, AssociationState::Unkeyed(true, _));
        matches!(self.state, State::Passing) || self.associations.values().any(passes)
    }

    fn phase(&self) -> Phase {
        match self.state {
            State::Inspected(_) if self.has_opened || self.is_uninspected() => Phase::Established,
            State::Inspected(_) => Phase::Starting,
            _ => Phase::Over,
        }
    }

    fn cost(&self) -> usize {
        let held = |(state, _): &(AssociationState, _)| match state {
            AssociationState::Waiting(first, held) => {
                first.len() + held.iter().map(|(_, bytes)| bytes.len()).sum::<usize>()
            }
            _ => 0,
        };
        self.associations.values().map(held).sum()
    }

    fn abandon(&mut self, out: &mut Outbox) {
        for (state, _) in std::mem::take(&mut self.associations).into_values() {
            if let AssociationState::Waiting(_, held) = state {
                out.drop_all(held.into_iter().map(|(ticket, _)| ticket));
            }
        }
    }
}
