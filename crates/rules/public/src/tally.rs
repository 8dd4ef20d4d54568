//! Judges the endpoints' reports on the middlebox.
//!
//! A report may be false. So each endpoint has its own bits and counts for the connection, and a finding
//! stands if either endpoint's reports lead to it. A sender could really send what it reports, so its
//! reports change hosts' bits and counts for everyone. A receiver could make up what the other side
//! sent, so its reports change them only for that receiver's own connections.
//!
//! An endpoint is named by the direction in which it sends.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::sync::Arc;
use std::time::SystemTime;

use bb_engine::{
    Enforcement, Finding, Flow, Gap, Involvement, MatchContext, Memory, Override, Overrides,
};
use bb_manifest::{Direction, PerDirection};
use bb_rule::{Action, BitUse, Rule, RuleId, Track};

use crate::budget::Budgets;
use crate::{MiddleboxBits, Report, ReportTerms, Subject, limits};

/// What a middlebox needs to judge the reports under one bundle. All connections share one.
pub struct ReportIndex {
    rules: Arc<Vec<Rule>>,
    /// For each rule of the public part, its index in `rules`.
    numbers: Vec<usize>,
    bits: MiddleboxBits,
    /// The hosts' bits that secret rules test. No report changes them: secret copies of its rule do.
    secret_bits: HashSet<String>,
    has_lists: bool,
    overrides: Vec<(RuleId, Override)>,
    hosts: Arc<Memory>,
    budgets: Budgets,
}

/// The reports of one connection.
pub struct Tally {
    index: Arc<ReportIndex>,
    flow: Flow,
    enforcement: Enforcement,
    /// Whether both endpoints report.
    pub is_paired: bool,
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
    unmatched: PerDirection<VecDeque<Unmatched>>,
    /// Whether this endpoint, as a receiver, has left the sequence of the sender's reports.
    has_diverged: bool,
    /// The reports that the connection's own bytes have paid for.
    spent: u64,
}

struct Unmatched {
    subject: Subject,
    message: Option<u64>,
    /// Whether the rule's tests of hosts' bits held for the other endpoint, before this report's changes.
    held_for_other: bool,
    has_changed_hosts: bool,
    logged: Option<Finding>,
}

impl ReportIndex {
    /// Indexes the public ones among `rules`, to which `overrides` have been applied.
    pub fn new(rules: Arc<Vec<Rule>>, overrides: &Overrides, hosts: Arc<Memory>) -> Self {
        let public = || rules.iter().filter(|rule| rule.is_public);
        let secret_uses = rules.iter().filter(|rule| !rule.is_public).flat_map(|rule| &rule.bits);
        let secret_tests = secret_uses.filter(|bit| is_of_host(bit) && bit.operation.is_test());
        let change = |rule: &Rule| {
            let id = RuleId(rule.gid, rule.sid);
            Some((id, overrides.for_id(id, rule.action)?))
        };
        Self {
            numbers: (0..rules.len()).filter(|&number| rules[number].is_public).collect(),
            bits: MiddleboxBits::of(public()),
            secret_bits: secret_tests.flat_map(|bit| bit.names.iter().cloned()).collect(),
            has_lists: public().any(Rule::is_from_list),
            overrides: public().filter_map(change).collect(),
            hosts,
            budgets: Budgets::default(),
            rules,
        }
    }

    /// The index among the middlebox's rules of the rule that `report` names, if it names one.
    pub fn number_of(&self, report: &Report) -> Option<usize> {
        self.numbers.get(report.subject.rule()?).copied()
    }

    /// Whether a list of keywords or URLs may be at stake in `report`.
    pub fn concerns_list(&self, report: &Report) -> bool {
        match report.subject {
            Subject::Gap { gap: Gap::Undecoded(_) | Gap::TooManyOccurrences, .. } => self.has_lists,
            _ => self.number_of(report).is_some_and(|number| self.rules[number].is_from_list()),
        }
    }

    /// Whether an endpoint that runs these rules could have made `report`.
    pub fn is_possible(&self, report: &Report) -> bool {
        let rule = self.number_of(report).map(|number| &self.rules[number]);
        let is_pass = rule.is_some_and(|rule| rule.action == Action::Pass);
        report.involved.len() <= limits::MAX_INVOLVED
            && rule.is_some() == report.subject.rule().is_some()
            && match report.subject {
                Subject::Match(_) => {
                    !is_pass
                        && rule.is_some_and(|rule| rule.directions().any(|d| d == report.direction))
                }
                Subject::Gap { gap: Gap::Passed | Gap::ExchangePassed, blocks, .. } => {
                    is_pass && !blocks
                }
                Subject::Gap {
                    gap: Gap::NotRetained | Gap::NotDecrypted | Gap::Unanswered(_),
                    ..
                } => false,
                Subject::Gap { blocks, .. } => rule.is_some() || !blocks,
            }
    }
}

impl Tally {
    /// Starts a solo connection.
    pub fn new(index: Arc<ReportIndex>, flow: Flow, enforcement: Enforcement) -> Self {
        Self {
            index,
            flow,
            enforcement,
            is_paired: false,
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
            is_admitted: self.flow.is_admitted,
            enforcement: self.enforcement,
            overrides: self.index.overrides.clone(),
        }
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
        rest == 0 || self.index.budgets.spend(self.flow.client.ip(), server, rest, now)
    }

    /// Judges a [possible](ReportIndex::is_possible) report, and returns what must be logged. After a cut
    /// nothing `can_block`.
    pub fn judge(
        &mut self,
        reporter: Direction,
        report: &Report,
        can_block: bool,
        now: SystemTime,
    ) -> Option<Finding> {
        let Report { subject, direction, message, .. } = *report;
        let index = self.index.clone();
        let number = index.number_of(report);
        let twin = self.take_twin(reporter, report);
        let context = |endpoint: Direction| {
            let address = self.flow.parties(endpoint).0.ip();
            MatchContext::new(now, &self.flow, direction)
                .reported_by(address, endpoint != direction)
        };
        let mut judged = Unmatched {
            subject,
            message,
            held_for_other: false,
            has_changed_hosts: false,
            logged: None,
        };
        let finding = match subject {
            Subject::Gap { gap, blocks, .. } => {
                let blocks = blocks && can_block && self.enforcement != Enforcement::Alert;
                Some(Finding::Gap { gap, rule: number, blocks })
            }
            Subject::Match(_) => {
                let number = number?;
                let rule = &index.rules[number];
                let own = &self.endpoints[reporter];
                let hosts_allow = |endpoint| {
                    let mut tests = rule.bits.iter().filter(|bit| is_of_host(bit));
                    tests.all(|bit| index.hosts.allows(bit, &context(endpoint)))
                };
                judged.held_for_other = self.is_paired && hosts_allow(reporter.reverse());
                // The sender's later reports may have changed the bits by the time that the receiver's comes.
                let in_sequence = twin.as_ref().filter(|_| !own.has_diverged);
                let context = context(reporter);
                let own_bits =
                    || rule.bits.iter().filter(|bit| !is_of_host(bit) && index.bits.include(bit));
                let applies = self.flow.matches(&rule.header, direction)
                    && in_sequence
                        .map_or_else(|| hosts_allow(reporter), |twin| twin.held_for_other)
                    && own_bits().all(|bit| own.memory.allows(bit, &context));
                applies.then_some(()).and_then(|()| {
                    own_bits().for_each(|bit| own.memory.change(bit, &context));
                    if reporter == direction || !twin.as_ref().is_some_and(|t| t.has_changed_hosts)
                    {
                        index.change_hosts(rule, &context);
                        judged.has_changed_hosts = true;
                    }
                    let blocks = can_block
                        && rule.action == Action::Drop
                        && self.enforcement.enforces(rule, direction, report.is_http2);
                    let counts = rule.rates.iter().enumerate().all(|(nth, rate)| {
                        let is_own = rate.track == Track::Connection;
                        let memory = if is_own { &own.memory } else { &*index.hosts };
                        memory.count((rule, nth), rate, blocks, &context)
                    });
                    let is_quiet = rule.silent || self.flow.suppresses(rule, direction);
                    let alert = Finding::Alert { rule: number, message, blocks };
                    (counts && (blocks || !is_quiet)).then_some(alert)
                })
            }
        };
        judged.logged = finding;
        let logged = twin.as_ref().and_then(|twin| twin.logged);
        if twin.is_none() && self.is_paired {
            self.keep_unmatched(reporter, direction, judged);
        }
        let finding =
            finding.filter(|new| logged.is_none_or(|old| new.blocks() && !old.blocks()))?;
        if finding.blocks() {
            self.involved.push(report.involved.iter().copied().collect());
        }
        Some(finding)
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
    fn take_twin(&mut self, reporter: Direction, report: &Report) -> Option<Unmatched> {
        let others = &mut self.endpoints[reporter.reverse()].unmatched[report.direction];
        let is_twin =
            |other: &Unmatched| (other.subject, other.message) == (report.subject, report.message);
        let place = others.iter().position(is_twin);
        let twin = place.and_then(|place| others.remove(place));
        // A sender's report comes first, unless it is one about an unfinished message.
        let is_in_sequence =
            if reporter == report.direction { place.is_none() } else { place == Some(0) };
        self.endpoints[reporter].has_diverged |= !is_in_sequence;
        twin
    }

    fn keep_unmatched(&mut self, reporter: Direction, direction: Direction, report: Unmatched) {
        let unmatched = &mut self.endpoints[reporter].unmatched[direction];
        unmatched.push_back(report);
        if unmatched.len() > limits::MAX_UNMATCHED {
            unmatched.pop_front();
        }
    }
}

impl ReportIndex {
    fn change_hosts(&self, rule: &Rule, context: &MatchContext) {
        let is_public =
            |bit: &BitUse| !bit.names.iter().any(|name| self.secret_bits.contains(name));
        for bit in rule.bits.iter().filter(|bit| is_of_host(bit) && is_public(bit)) {
            self.hosts.change(bit, context);
        }
    }
}

fn is_of_host(bit: &BitUse) -> bool {
    bit.track != Track::Connection
}
