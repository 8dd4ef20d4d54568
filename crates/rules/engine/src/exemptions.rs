//! What a `pass` rule that reads a message exempts: the whole connection from other rules, as in
//! Suricata, but only that exchange from keywords and lists.

use std::collections::BTreeSet;

use bb_manifest::{Direction, PerDirection};
use bb_rule::{Action, Protocol, Rule};

use crate::limits;
use crate::side::{Scope, Side};

/// Where in a connection a `pass` rule has matched.
#[derive(Clone, Copy)]
pub struct PassPoint {
    /// How many batches of each direction came before.
    pub batches: PerDirection<u64>,
    /// The message that matched, if the rule reads one.
    pub message: Option<(Direction, u64)>,
}

impl PassPoint {
    /// Whether the point comes after a match in this batch and message.
    pub(crate) fn comes_after(&self, direction: Direction, batch: u64, message: Scope) -> bool {
        let is_later_message = self.message.is_some_and(|(own_direction, own)| {
            own_direction == direction && message.is_none_or(|message| message < own)
        });
        batch < self.batches[direction] || (batch == self.batches[direction] && is_later_message)
    }
}

/// The messages that keywords and lists skip. A connection has this from its first such match.
#[derive(Default)]
pub struct Exemptions(BTreeSet<(u64, Direction)>);

impl Exemptions {
    /// Whether a `pass` rule's match on `side` concerns one exchange only.
    pub fn is_for_exchange(rule: &Rule, side: &Side) -> bool {
        // A bit may have been set by a message.
        let reads_message = !rule.is_bare() || rule.bit_names(true).next().is_some();
        reads_message && rule.protocol != Protocol::Tls && !side.protocol.is_other_protocol()
    }

    /// Whether a rule must still be tried. A later `pass` rule may test the bits that it changes.
    pub fn keeps(rule: &Rule) -> bool {
        rule.is_from_list() || rule.action == Action::Pass || rule.bit_names(false).next().is_some()
    }

    /// Exempts the exchange in which a `pass` rule has matched, if it is clear which one that is.
    pub fn add(&mut self, sides: &PerDirection<Side>, direction: Direction, scope: Scope) {
        let side = &sides[direction];
        let only_open =
            || side.open_messages().next().filter(|_| side.open_messages().count() == 1);
        let Some(number) = scope.or_else(only_open) else { return };
        self.0.insert((number, direction));
        // Each side numbers its WebSocket messages by itself.
        if !side.protocol.carries(Protocol::WebSocket) {
            self.0.insert((number, direction.reverse()));
        }
        while self.0.len() > limits::MAX_EXEMPT_MESSAGES {
            let is_idle = |&(number, direction): &(u64, Direction)| {
                sides[direction].open_messages().all(|open| open != number)
            };
            match self.0.iter().copied().find(is_idle) {
                Some(oldest) => self.0.remove(&oldest),
                None => break,
            };
        }
    }

    /// Whether `scope` is exempt. The raw stream is exempt only while every open message is.
    pub fn cover(&self, side: &Side, direction: Direction, scope: Scope) -> bool {
        let is_exempt = |number| self.0.contains(&(number, direction));
        match scope {
            Some(number) => is_exempt(number),
            None => side.open_messages().next().is_some() && side.open_messages().all(is_exempt),
        }
    }
}
