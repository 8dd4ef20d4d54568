//! Public rules on a client that cannot reach its middlebox, and what it reports when it is back.

use std::net::SocketAddr;
use std::sync::Arc;

use bb_address::Target;
use bb_engine::{Enforcement, Gap, Overrides};
use bb_manifest::{Direction, Notice, Timestamp};
use bb_rule::Action;
use serde::{Deserialize, Serialize};

use crate::{Position, PublicRules, Report, ReportTerms, Subject, limits};

/// What has happened on a client's direct connections.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Absence {
    /// When the first direct connection was made.
    pub since: Timestamp,
    /// When the client next reached a middlebox.
    pub until: Timestamp,
    /// How many direct connections were made.
    pub connections: u64,
    /// On how many of those no rule ran.
    pub uninspected: u64,
    /// What the rules have found.
    pub matches: Vec<AwayMatch>,
    /// How many more matches there was no room for.
    pub omitted: u64,
}

/// A match, or undecided traffic that was blocked, on a direct connection. It has no text but the site's name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AwayMatch {
    /// When it first happened.
    pub time: Timestamp,
    /// The number that the user was given, and that becomes the event's `flow_id`.
    pub reference: u64,
    /// The server as the client dialled it.
    pub site: Target,
    /// The server's address.
    pub server: SocketAddr,
    /// The direction of the traffic.
    pub direction: Direction,
    /// The `gid` and `sid` of the rule that matched, or was at stake. The bundle may change before the report.
    pub rule: Option<(u32, u32)>,
    /// Why the traffic was not judged. `None` for a match.
    pub gap: Option<Gap>,
    /// Whether the client has blocked the traffic.
    pub is_blocked: bool,
    /// How often it has happened.
    pub count: u64,
}

impl Absence {
    /// An absence that begins `now`.
    pub fn new(now: Timestamp) -> Self {
        let (connections, uninspected, matches, omitted) = Default::default();
        Self { since: now, until: now, connections, uninspected, matches, omitted }
    }

    /// Adds a match, and returns how often it has happened. Each block has an entry of its own, for its
    /// reference, and takes the place of an entry that did not block if there is no room.
    pub fn add(&mut self, new: AwayMatch) -> u64 {
        let is_same = |old: &&mut AwayMatch| {
            (old.rule, old.gap, old.is_blocked) == (new.rule, new.gap, new.is_blocked)
                && old.site == new.site
                && (old.reference == new.reference || !new.is_blocked)
        };
        if let Some(old) = self.matches.iter_mut().find(is_same) {
            old.count += 1;
            return old.count;
        }
        if self.matches.len() >= limits::MAX_AWAY_MATCHES {
            let last = self.matches.iter().rposition(|old| new.is_blocked && !old.is_blocked);
            let Some(last) = last else {
                self.omitted += 1;
                return self.omitted;
            };
            self.omitted += self.matches.remove(last).count;
        }
        self.matches.push(new);
        1
    }
}

/// Decides on a client's own reports, with the actions that its middlebox last gave it.
pub struct AwayRules {
    rules: Arc<PublicRules>,
    overrides: Overrides,
    enforcement: Enforcement,
    blocks_unopened: bool,
}

impl AwayRules {
    /// `terms` must be [those for an absence](crate::Tally::terms_for_absence).
    pub fn new(rules: Arc<PublicRules>, terms: &ReportTerms, blocks_unopened: bool) -> Self {
        let overrides = Overrides(terms.overrides.iter().copied().collect());
        Self { rules, overrides, enforcement: terms.enforcement, blocks_unopened }
    }

    /// Fills in `blank` with what `report` has found, if the middlebox is to be told of that.
    pub fn judge(
        &self,
        report: &Report,
        position: Position,
        blank: AwayMatch,
    ) -> Option<AwayMatch> {
        let rule = report.subject.rule().and_then(|index| self.rules.on_text.rules().get(index));
        let (gap, blocks) = match report.subject {
            Subject::Gap { gap, blocks, .. } => {
                let is_unopened = matches!(gap, Gap::Bypass(Notice::Unopened(_)));
                // Harmless sites have gaps too, and the network is not to learn of those.
                if is_unopened { self.blocks_unopened } else { blocks }
                    .then_some((Some(gap), true))?
            }
            Subject::Match(_) => {
                let rule = rule?;
                let blocks = self.overrides.action(rule) == Action::Drop
                    && self.enforcement.enforces(rule, report.direction, report.is_http2);
                (blocks || !self.overrides.is_silent(rule)).then_some((None, blocks))?
            }
            Subject::Host => return None,
        };
        Some(AwayMatch {
            direction: report.direction,
            rule: rule.map(|rule| rule.id()),
            gap,
            is_blocked: blocks && position != Position::AfterCut,
            ..blank
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(sid: u32, is_blocked: bool) -> AwayMatch {
        AwayMatch {
            time: Timestamp(1),
            reference: 7,
            site: "a.example:443".parse().unwrap(),
            server: "192.0.2.1:443".parse().unwrap(),
            direction: Direction::ToServer,
            rule: Some((1, sid)),
            gap: None,
            is_blocked,
            count: 1,
        }
    }

    #[test]
    fn a_gap_names_its_site_only_if_it_blocks() {
        let (overrides, enforcement) = (Overrides::default(), Enforcement::Exact);
        let rules = AwayRules {
            rules: PublicRules::none(),
            overrides,
            enforcement,
            blocks_unopened: false,
        };
        for blocks in [false, true] {
            let report = Report {
                subject: Subject::Gap { gap: Gap::TextTooLong, rule: None, blocks },
                direction: Direction::ToClient,
                message: None,
                involved: Vec::new(),
                is_http2: false,
                host: None,
            };
            assert_eq!(rules.judge(&report, Position::AfterCut, found(1, false)).is_some(), blocks);
        }
    }

    #[test]
    fn repeats_share_an_entry_and_no_flood_of_alerts_hides_a_block() {
        let mut absence = Absence::new(Timestamp(1));
        assert_eq!([0, 0].map(|sid| absence.add(found(sid, false))), [1, 2]);
        (1..600).for_each(|sid| _ = absence.add(found(sid, false)));
        absence.add(found(9, true));
        assert_eq!((absence.matches.len(), absence.omitted), (limits::MAX_AWAY_MATCHES, 89));
        assert_eq!(absence.matches.last(), Some(&found(9, true)));
    }
}
