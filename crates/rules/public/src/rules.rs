//! The public rules as an endpoint holds them.

use std::sync::{Arc, LazyLock};

use bb_engine::{Program, TextRules};
use bb_manifest::{Depth, Direction, Manifest};
use bb_rule::{Action, Protocol, Rule, Stage, Track};

use crate::part::{self, PartError};
use crate::{MiddleboxBits, describe};

/// A bundle's public rules, indexed. All of an endpoint's connections share them.
pub struct PublicRules {
    pub(crate) on_text: TextRules,
    pub(crate) on_handshake: TextRules,
}

/// One public rule, as an endpoint's user can read it.
#[derive(Clone, Copy)]
pub struct PublicRule<'a>(&'a Rule);

/// Whether a client runs a public rule on its program's hello and on the server's certificates. Those are
/// judged apart from each other and from the text, so the rule must not pass, read both, or need the hello's bits.
pub fn runs_on_clients_handshake(rule: &Rule) -> bool {
    let tests_own_bit =
        rule.bits.iter().any(|bit| bit.track == Track::Connection && bit.operation.is_test());
    let reads_server = rule.directions().any(|direction| direction == Direction::ToClient);
    rule.protocol == Protocol::Tls
        && rule.action != Action::Pass
        && !rule.has_parts()
        && !(tests_own_bit && reads_server)
}

impl PublicRules {
    /// Checks that `bytes` are the public part of `manifest`, and indexes its rules.
    pub fn open(bytes: &[u8], manifest: &Manifest) -> Result<Self, PartError> {
        let mut rules = part::unpack(bytes, manifest)?;
        // An endpoint's evaluator keeps the bits that are tracked by connection, and no others.
        let remote = MiddleboxBits::of(&rules);
        for bit in rules.iter_mut().flat_map(|rule| &mut rule.bits) {
            if bit.track == Track::Connection && remote.include(bit) {
                bit.track = Track::Pair;
            }
        }
        let rules = Arc::new(rules);
        let index = |wanted: fn(&Rule) -> bool| {
            TextRules::of(Program::new(rules.clone(), wanted, Arc::default()), manifest.depth)
        };
        Ok(Self {
            on_text: index(|rule| rule.stage == Stage::Endpoints),
            on_handshake: index(runs_on_clients_handshake),
        })
    }

    /// No rules, for a bundle under which endpoints report only hosts.
    pub fn none() -> Arc<Self> {
        static NONE: LazyLock<Arc<PublicRules>> = LazyLock::new(|| {
            let empty = TextRules::new(Vec::new(), Depth::default());
            PublicRules { on_text: empty.clone(), on_handshake: empty }.into()
        });
        NONE.clone()
    }

    /// The rules, by group and number.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = PublicRule<'_>> {
        self.on_text.rules().iter().map(PublicRule)
    }

    /// The rule that reports name by `index`.
    pub fn get(&self, index: usize) -> Option<PublicRule<'_>> {
        self.on_text.rules().get(index).map(PublicRule)
    }
}

impl<'a> PublicRule<'a> {
    /// The rule's group and number: its `gid` and `sid`.
    pub fn id(self) -> (u32, u32) {
        self.0.id()
    }

    /// The text of the rule's alerts.
    pub fn message(self) -> &'a str {
        &self.0.message
    }

    /// The rule's action as it was signed: `alert`, `drop` or `pass`, or `set` if it only changes bits.
    pub fn action(self) -> &'static str {
        match self.0.action {
            Action::Alert if self.0.silent => "set",
            Action::Alert => "alert",
            Action::Drop => "drop",
            Action::Pass => "pass",
        }
    }

    /// What the rule looks for: a line for each of its alternatives, then its bits and its script.
    pub fn tests(self) -> Vec<String> {
        describe::tests(self.0)
    }
}
