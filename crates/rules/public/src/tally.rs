//! Judges the endpoints' reports on the middlebox.
//!
//! A report may be false. So each endpoint has its own bits and counts for the connection, and a finding
//! stands if either endpoint's reports lead to it. A sender could really send what it reports, so its
//! reports change hosts' bits and counts for everyone. A receiver could make up what the other side
//! sent, so its reports change them only for that receiver's own connections.
//!
//! An endpoint is named by the direction in which it sends.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::SystemTime;

use bb_engine::{Enforcement, Finding, Flow, Involvement, MatchContext, Memory, Override};
use bb_manifest::{Direction, PerDirection};
use bb_rule::{Action, Exceptions, Track};

use crate::index::is_of_host;
use crate::{Position, Report, ReportIndex, ReportTerms, Subject, limits};

/// The reports of one connection.
pub struct Tally {
    index: Arc<ReportIndex>,
    flow: Flow,
    enforcement: Enforcement,
    /// Whether both endpoints report.
    pub is_paired: bool,
    exceptions: Arc<Exceptions>,
    endpoints: PerDirection<EndpointState>,
    carried: u64,
    /// For each finding that has blocked, the messages that it involves.
    involved: Vec<BTreeSet<u64>>,
}

#[derive(Default)]
struct EndpointState {
    /// The connection's bits and counts, by this endpoint's reports.
    memory: Memory,
    /// The reports that the other endpoint has not made too.
    unmatched: PerDirection<VecDeque<Judged>>,
    /// Whether this endpoint, as a receiver, has left the sequence of the sender's reports.
    has_diverged: bool,
    /// The reports that the connection's own bytes have paid for.
    spent: u64,
}

/// A report that has been judged, and what became of it.
struct Judged {
    /// What the other endpoint's report of the same match would have in common with this one.
    key: (Subject, Option<u64>, Position),
    /// Whether the rule's tests of hosts' bits held for the other endpoint, before this report's changes.
    held_for_other: bool,
    has_changed_hosts: bool,
    finding: Option<Finding>,
}

impl Tally {
    /// Starts a solo connection.
    pub fn new(
        index: Arc<ReportIndex>,
        flow: Flow,
        enforcement: Enforcement,
        exceptions: Option<Arc<Exceptions>>,
    ) -> Self {
        Self {
            index,
            flow,
            enforcement,
            is_paired: false,
            exceptions: exceptions.unwrap_or_default(),
            endpoints: PerDirection::default(),
            carried: 0,
            involved: Vec::new(),
        }
    }

    /// What all connections under the bundle share.
    pub fn index(&self) -> &ReportIndex {
        &self.index
    }

    /// What the endpoints must be told.
    pub fn terms(&self) -> ReportTerms {
        ReportTerms {
            client: self.flow.client,
            server: self.flow.server.ip(),
            home: self.flow.home,
            enforcement: self.enforcement,
            overrides: self.index.overrides_with(&self.exceptions),
        }
    }

    /// What a client must be told for when it is away. A rule that needs the middlebox's state then only alerts.
    pub fn terms_for_absence(&self) -> ReportTerms {
        let mut terms = self.terms();
        let spared = self.index.public().filter(|rule| {
            rule.action == Action::Drop
                && self.index.needs_state(rule)
                && !self.exceptions.spares(rule)
        });
        terms.overrides.extend(spared.map(|rule| (rule.setting_id(), Override::Alert)));
        terms
    }

    /// Counts bytes that the connection has carried, which earn reports.
    pub fn count_bytes(&mut self, len: usize) {
        self.carried += len as u64;
    }

    /// Charges `count` reports to an endpoint. Returns false if that is over its budget.
    pub fn spend(&mut self, reporter: Direction, count: u32, now: SystemTime) -> bool {
        let spent = &mut self.endpoints[reporter].spent;
        let earned = (self.carried / limits::BYTES_PER_REPORT - *spent).min(count.into());
        *spent += earned;
        let server = (reporter == Direction::ToClient).then(|| self.flow.server.ip());
        let rest = count - earned as u32;
        rest == 0 || self.index.budgets.spend(self.flow.client_id(), server, rest, now)
    }

    /// Judges a [possible](ReportIndex::is_possible) report, and returns what must be logged.
    pub fn judge(
        &mut self,
        reporter: Direction,
        report: &Report,
        position: Position,
        now: SystemTime,
    ) -> Option<Finding> {
        let key = (report.subject, report.message, position);
        let mut judged =
            Judged { key, held_for_other: false, has_changed_hosts: false, finding: None };
        let is_made_by_both = self.is_paired && position != Position::Apart;
        let twin =
            is_made_by_both.then(|| self.take_twin(reporter, report.direction, &judged)).flatten();
        let can_block = position != Position::AfterCut && self.enforcement != Enforcement::Alert;
        judged.finding = match report.subject {
            Subject::Gap { gap, blocks, .. } => {
                let rule = self.index.number_of(report);
                Some(Finding::Gap { gap, rule, blocks: blocks && can_block })
            }
            // Lists of domains are no public rules.
            Subject::Host => return None,
            Subject::Match(_) => {
                self.judge_match((reporter, report), twin.as_ref(), can_block, now, &mut judged)
            }
        };
        // A block stands whatever its twin did: a sender may report bytes only once they have left.
        let is_logged = twin.as_ref().is_some_and(|twin| twin.finding.is_some());
        let finding = judged.finding.filter(|finding| finding.blocks() || !is_logged);
        if is_made_by_both && twin.is_none() {
            let unmatched = &mut self.endpoints[reporter].unmatched[report.direction];
            unmatched.push_back(judged);
            unmatched.drain(..unmatched.len().saturating_sub(limits::MAX_UNMATCHED));
        }
        if finding.is_some_and(|finding| finding.blocks()) {
            self.involved.push(report.involved.iter().copied().collect());
        }
        finding
    }

    /// Makes the tests, the changes and the counts that the endpoint has left to the middlebox.
    fn judge_match(
        &self,
        (reporter, report): (Direction, &Report),
        twin: Option<&Judged>,
        can_block: bool,
        now: SystemTime,
        judged: &mut Judged,
    ) -> Option<Finding> {
        let Report { direction, message, is_http2, .. } = *report;
        let number = self.index.number_of(report)?;
        let rule = &self.index.rules[number];
        let own = &self.endpoints[reporter];
        let context_of = |endpoint: Direction| {
            let address = self.flow.parties(endpoint).0.ip();
            MatchContext::new(now, &self.flow, direction)
                .reported_by(address, endpoint != direction)
        };
        let context = context_of(reporter);
        let hosts_allow = |endpoint| {
            let mut of_hosts = rule.bits.iter().filter(|bit| is_of_host(bit));
            of_hosts.all(|bit| self.index.hosts.allows(bit, &context_of(endpoint)))
        };
        let own_bits =
            || rule.bits.iter().filter(|bit| !is_of_host(bit) && self.index.bits.include(bit));
        judged.held_for_other = self.is_paired && hosts_allow(reporter.reverse());
        // The sender's later reports may have changed the bits by the time that the receiver's comes.
        let held_then = twin.filter(|_| !own.has_diverged).map(|twin| twin.held_for_other);
        let applies = self.flow.matches(&rule.header, direction)
            && held_then.unwrap_or_else(|| hosts_allow(reporter))
            && own_bits().all(|bit| own.memory.allows(bit, &context));
        if !applies {
            return None;
        }
        own_bits().for_each(|bit| own.memory.change(bit, &context));
        if reporter == direction || !twin.is_some_and(|twin| twin.has_changed_hosts) {
            self.index.change_hosts(rule, &context);
            judged.has_changed_hosts = true;
        }
        let blocks = can_block
            && rule.action == Action::Drop
            && !self.exceptions.spares(rule)
            && self.enforcement.enforces(rule, direction, is_http2);
        let counts = rule.rates.iter().enumerate().all(|(nth, rate)| {
            let memory =
                if rate.track == Track::Connection { &own.memory } else { &*self.index.hosts };
            memory.count((rule, nth), rate, blocks, &context)
        });
        let is_quiet =
            rule.silent || self.exceptions.silences(rule) || self.flow.suppresses(rule, direction);
        (counts && (blocks || !is_quiet)).then_some(Finding::Alert {
            rule: number,
            message,
            blocks,
        })
    }

    /// The messages and bits that the blocking findings involve.
    pub fn involvement(&self) -> Involvement {
        let has_bits = |endpoint| !self.endpoints[endpoint].memory.set_bits().is_empty();
        Involvement {
            findings: self.involved.clone(),
            has_bits: Direction::BOTH.into_iter().any(has_bits),
        }
    }

    /// Removes the other endpoint's report of the same match, if it has made one.
    fn take_twin(
        &mut self,
        reporter: Direction,
        direction: Direction,
        report: &Judged,
    ) -> Option<Judged> {
        let others = &mut self.endpoints[reporter.reverse()].unmatched[direction];
        let place = others.iter().position(|other| other.key == report.key);
        let twin = place.and_then(|place| others.remove(place));
        // A sender's report comes first, unless it is one about an unfinished message.
        let expected = (reporter != direction).then_some(0);
        self.endpoints[reporter].has_diverged |= place != expected;
        twin
    }
}
