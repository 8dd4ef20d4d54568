//! Turns decoded steps and keyword occurrences into findings. Steps only update each direction's
//! state. Clauses are evaluated when the caller settles a direction or a message ends, and a match
//! then changes bits, counts towards thresholds, and alerts, blocks or passes.

mod headers;
mod preview;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use bb_manifest::{Buffer, Direction, Field, Notice, PerDirection, Piece, Step};
use bb_rule::{Action, Application, BitUse, Condition, Exceptions, Protocol, Rule, Stage, Track};

use crate::buffer_tests::Sketch;
use crate::excerpt::{self, Excerpt};
use crate::exemptions::{Exemptions, PassPoint};
use crate::facts::{self, Facts};
use crate::memory::{MatchContext, Memory};
use crate::side::{Scope, Side};
use crate::text::TextIndex;
use crate::view::{Shown, Text};
use crate::{
    Clause, Endpoint, Enforcement, Finding, Flow, Gap, Involvement, Limit, Occurrence, Program,
    limits,
};

/// Evaluates rules on one connection, from the steps of its fields and the keywords in them.
///
/// A rule is found when the steps that complete it are settled, and at most once per HTTP message.
/// Whether its contents hold doesn't depend on how the fields were split into pieces.
pub struct Evaluator {
    /// The rules to evaluate.
    pub program: Arc<Program>,
    flow: Flow,
    enforcement: Enforcement,
    now: SystemTime,
    /// What each direction has sent.
    pub sides: PerDirection<Side>,
    /// What asks have shown of each clause and scope, for the next [`settle`](Self::settle).
    pub shown: BTreeMap<(usize, Scope), Shown>,
    pub(crate) facts: Facts,
    memory: Memory,
    /// For each exchange, the rules with several parts that have matched in some, and those parts.
    parts: BTreeSet<(Scope, usize, (Direction, bool))>,
    /// Whether a `pass` rule has ended the inspection.
    pub has_passed: bool,
    /// Set once a `pass` rule matches an exchange. Only keywords and lists then alert or block.
    exemptions: Option<Exemptions>,
    /// The rule for which each kind of gap blocks. Cached, as finding it takes a pass over all rules.
    gap_rules: HashMap<(Direction, Gap), Option<usize>>,
    /// For each rule that has blocked, the messages that were involved.
    pub involved: BTreeMap<usize, BTreeSet<u64>>,
    /// How many batches of each direction have been evaluated. The caller counts them, if it has any.
    pub batches: PerDirection<u64>,
    /// Where a `pass` rule first matched.
    pub first_pass: Option<PassPoint>,
    /// The rules on handshakes that have matched, whether or not they alerted.
    pub handshake_matches: BTreeSet<(usize, Direction)>,
    /// `Some` if the evaluator runs on an endpoint.
    pub endpoint: Option<Arc<Endpoint>>,
    /// The operator's changes for this connection. They must be set before its first step.
    pub exceptions: Option<Arc<Exceptions>>,
    /// On an endpoint, the text at each alert, until the caller takes it.
    pub excerpts: Vec<Excerpt>,
    /// In a preview, the ids of the rules that have matched the upload. `None` on the stream itself.
    previewed: Option<BTreeSet<(u32, u32)>>,
}

impl Evaluator {
    /// Starts a connection.
    pub fn new(program: Arc<Program>, flow: Flow, enforcement: Enforcement) -> Self {
        Self {
            program,
            flow,
            enforcement,
            now: SystemTime::UNIX_EPOCH,
            sides: PerDirection::default(),
            shown: BTreeMap::new(),
            facts: Facts::default(),
            memory: Memory::default(),
            parts: BTreeSet::new(),
            has_passed: false,
            exemptions: None,
            gap_rules: HashMap::new(),
            involved: BTreeMap::new(),
            batches: PerDirection::default(),
            first_pass: None,
            handshake_matches: BTreeSet::new(),
            endpoint: None,
            exceptions: None,
            excerpts: Vec::new(),
            previewed: None,
        }
    }

    /// Makes the evaluator find keywords in each step's text, with the `index` of its program.
    pub(crate) fn searching_text(self, index: &Arc<TextIndex>) -> Self {
        Self { sides: PerDirection::new(|_| Side::with_index(index.clone())), ..self }
    }

    /// Sets the time of the steps that follow, for thresholds and for bits that expire.
    pub fn set_time(&mut self, now: SystemTime) {
        self.now = now;
    }

    /// Judges a direction's unfinished messages as they stand, once the connection has been cut.
    /// Their receiver may act on them, and nothing is left to block.
    pub fn cut(&mut self, direction: Direction) -> Vec<Finding> {
        let mut findings = Vec::new();
        self.close_fields(direction, &mut findings);
        self.settle(direction, &mut findings);
        findings
    }

    /// Closes a direction's open fields and stops blocking: the first half of [`cut`](Self::cut).
    pub fn close_fields(&mut self, direction: Direction, findings: &mut Vec<Finding>) {
        self.enforcement = Enforcement::Alert;
        for piece in self.sides[direction].closings() {
            self.step(direction, Step::Piece(piece), &[], &[], findings);
        }
    }

    /// Handles one step, with the occurrences that end in it and its `text`, if that is known.
    pub fn step(
        &mut self,
        direction: Direction,
        step: Step,
        occurrences: &[Occurrence],
        text: &[u8],
        findings: &mut Vec<Finding>,
    ) {
        if self.has_passed {
            return;
        }
        if let Step::Piece(piece @ Piece { message: None, .. }) = step {
            self.facts.sent[direction] = piece.end();
            match text {
                _ if piece.offset > 0 => {}
                [22] | [22, 3, ..] => self.facts.note(direction, Application::Tls),
                [b'S', b'S', b'H', b'-', ..] => self.facts.note(direction, Application::Ssh),
                _ => {}
            }
        }
        if let Step::Notice(Notice::Unopened(_)) = step {
            // A `pass` rule on the head may exempt the upload.
            self.settle(direction, findings);
            if self.is_exempt(direction, self.sides[direction].open_messages().next()) {
                return;
            }
        }
        let opposite = self.sides[direction.reverse()].protocol;
        self.sides[direction.reverse()].end_turn();
        let side = &mut self.sides[direction];
        side.owners.follow(step);
        let is_wanted = |clause: usize| {
            self.flow.matches(&self.program.rule(&self.program.clauses[clause]).header, direction)
        };
        let gap = match step {
            Step::Begin(message, kind) => {
                side.begin(message, kind);
                side.protocol.begin(kind, opposite)
            }
            Step::Piece(piece) => side.piece(
                &self.program,
                Field { direction, buffer: piece.buffer },
                &piece,
                occurrences,
                text,
                &is_wanted,
            ),
            // No rule has missed anything.
            Step::Notice(Notice::PastRuleDepth) if self.program.has_only_lists => None,
            Step::Notice(notice) => side.protocol.notice(direction, notice, opposite),
            Step::HiddenBody(_) => None,
            Step::NextFile(message) => {
                self.settle(direction, findings);
                return self.sides[direction].next_file(&self.program, message);
            }
            Step::End(message) => {
                side.note_end(message);
                side.prepare_end(&self.program, direction);
                self.settle(direction, findings);
                if let Some(frames) = &mut self.facts.frames {
                    frames.firsts.remove(&(direction, message));
                }
                if direction == Direction::ToClient {
                    self.parts.retain(|part| part.0 != Some(message));
                }
                return self.sides[direction].end(&self.program, message);
            }
        };
        if let (Step::Begin(..) | Step::Notice(_), Some(found)) = (step, side.protocol.current) {
            self.facts.note(direction, found);
        }
        findings.extend(gap.and_then(|gap| self.report(direction, gap)));
    }

    /// The finding for a gap, or `None` for a bypass that was already reported.
    pub fn report(&mut self, direction: Direction, gap: Gap) -> Option<Finding> {
        let known = self.gap_rules.get(&(direction, gap)).copied();
        let rule = known.unwrap_or_else(|| self.drop_rule_hidden_by(direction, gap));
        self.gap_rules.insert((direction, gap), rule);
        let is_about_body = matches!(gap, Gap::Undecoded(notice) if notice.is_about_body());
        let rule = rule.filter(|_| !(is_about_body && self.is_exempt(direction, None)));
        let is_new = known.is_none() || !matches!(gap, Gap::Bypass(_));
        if !is_new || self.has_passed {
            return None;
        }
        if let Some(rule) = rule {
            // Any other gap leaves the whole direction unread.
            let is_in_one_message = is_about_body || gap == Gap::TooManyOccurrences;
            let message = self.sides[direction].owners.latest().filter(|_| is_in_one_message);
            self.involved.entry(rule).or_default().extend(message);
        }
        Some(Finding::Gap { gap, rule, blocks: rule.is_some() })
    }

    /// Frees the room that is kept for a busy connection. It changes no finding.
    pub fn rest(&mut self) {
        Direction::BOTH.into_iter().for_each(|direction| self.sides[direction].rest());
    }

    /// About how many bytes the evaluator holds for the connection's text and open messages.
    pub fn memory_used(&self) -> usize {
        Direction::BOTH.into_iter().map(|direction| self.sides[direction].memory()).sum()
    }

    /// The messages and bits that the blocking findings involve.
    pub fn involvement(&self) -> Involvement {
        let set = self.memory.set_bits();
        let mut tested = self.program.rules().iter().flat_map(|rule| rule.bit_names(true));
        Involvement {
            findings: self.involved.values().cloned().collect(),
            has_bits: !set.is_empty() && tested.any(|name| set.contains(name)),
        }
    }

    /// Evaluates the clauses that a direction's steps may have completed, and appends the findings.
    pub fn settle(&mut self, direction: Direction, findings: &mut Vec<Finding>) {
        let program = self.program.clone();
        let mut candidates = self.sides[direction].take_candidates(&program, direction);
        candidates.extend(self.shown.keys());
        // How many rules are unanswered, of those that only alert and of those that block.
        let mut unanswered = [0; 2];
        for (clause, scope) in candidates {
            let Some(finding) = self.judge(&program, clause, direction, scope) else { continue };
            if let Finding::Gap { gap: Gap::Unanswered(_), blocks, .. } = finding {
                let count = &mut unanswered[usize::from(blocks)];
                if *count == limits::MAX_UNANSWERED_LOGGED || findings.contains(&finding) {
                    continue;
                }
                *count += 1;
            }
            findings.push(finding);
        }
        self.shown.clear();
    }

    /// How much of its text an undecided clause has. `None` if it is too early to evaluate the
    /// clause, even if its contents hold.
    pub fn text_to_judge(&self, number: usize, direction: Direction, scope: Scope) -> Option<Text> {
        let view = self.sides[direction].view(scope);
        self.text_if_due(number, direction, scope)
            .filter(|_| view.contents_hold(&self.program, &self.program.clauses[number]))
    }

    /// Like [`text_to_judge`](Self::text_to_judge), whether or not the clause's contents hold.
    fn text_if_due(&self, number: usize, direction: Direction, scope: Scope) -> Option<Text> {
        let (clause, side) = (&self.program.clauses[number], &self.sides[direction]);
        if clause.reads_previews != self.is_preview()
            && self.program.rule(clause).action != Action::Pass
        {
            return None;
        }
        let text = side.view(scope).readiness(&self.program, clause)?;
        // A rule that blocks doesn't wait for the end of a body, as the start would be delivered.
        let is_due = text == Text::All
            || (clause.is_monotone && self.drops(self.program.rule(clause), direction));
        (is_due && !side.is_decided(number, scope)).then_some(text)
    }

    /// Whether a match of `rule` in `direction` blocks.
    pub fn drops(&self, rule: &Rule, direction: Direction) -> bool {
        self.action(rule) == Action::Drop
            && self.enforcement.enforces(rule, direction, self.is_http2(direction))
            && (self.exemptions.is_none() || rule.is_from_list())
            && !self.exceptions.as_ref().is_some_and(|exceptions| exceptions.spares(rule))
    }

    /// Whether a direction carries HTTP/2 or HTTP/3.
    pub fn is_http2(&self, direction: Direction) -> bool {
        self.sides[direction].protocol.is_http2()
    }

    fn action(&self, rule: &Rule) -> Action {
        self.endpoint.as_ref().map_or(rule.action, |endpoint| endpoint.overrides.action(rule))
    }

    /// Whether a `pass` rule has exempted a message from a rule that runs elsewhere, which may be a list's.
    /// That rule's match may be told late, so one in a `batch` from before the `pass` is never exempt.
    pub fn exempts(
        &self,
        direction: Direction,
        (batch, message): (Option<u64>, Scope),
        is_from_list: bool,
    ) -> bool {
        let is_earlier = (self.first_pass.zip(batch))
            .is_some_and(|(pass, batch)| pass.comes_after(direction, batch, message));
        let is_covered = !is_from_list || (message.is_some() && self.is_exempt(direction, message));
        !is_earlier && (self.has_passed || (self.exemptions.is_some() && is_covered))
    }

    /// Whether a `pass` rule has exempted `scope` from keywords and lists.
    fn is_exempt(&self, direction: Direction, scope: Scope) -> bool {
        let side = &self.sides[direction];
        self.exemptions.as_ref().is_some_and(|exempt| exempt.cover(side, direction, scope))
    }

    /// Whether a rule is for this connection's addresses and ports.
    pub fn concerns(&self, rule: &Rule, direction: Direction) -> bool {
        !self.has_passed
            && (self.exemptions.is_none() || Exemptions::keeps(rule))
            && self.flow.matches(&rule.header, direction)
            && (!self.is_silenced(rule) || rule.bit_names(false).next().is_some())
            && self.previewed.as_ref().is_none_or(|matched| {
                rule.action == Action::Pass
                    || (rule.reads_previews() && !matched.contains(&rule.id()))
            })
    }

    fn is_silenced(&self, rule: &Rule) -> bool {
        self.exceptions.as_ref().is_some_and(|exceptions| exceptions.silences(rule))
    }

    /// Whether a clause looks for listed domains in a host that is on an allow list.
    fn is_allowed(&self, clause: &Clause, direction: Direction, scope: Scope) -> bool {
        let exceptions = self.exceptions.as_ref();
        exceptions.filter(|_| self.program.rule(clause).domains().is_some()).is_some_and(|own| {
            let view = self.sides[direction].view(scope);
            let mut hosts =
                self.program.variant(clause).buffers().filter_map(|each| view.field(each));
            hosts.any(|host| own.allows(host.text()))
        })
    }

    fn judge(
        &mut self,
        program: &Program,
        number: usize,
        direction: Direction,
        scope: Scope,
    ) -> Option<Finding> {
        let clause = &program.clauses[number];
        let (rule, text) = (program.rule(clause), self.text_if_due(number, direction, scope)?);
        if !self.sides[direction].contents_hold(program, number, scope) {
            return None;
        }
        let shown = self.shown.remove(&(number, scope));
        if let Some(frames) = &mut self.facts.frames {
            frames.current = scope.and_then(|own| frames.firsts.get(&(direction, own))).copied();
        }
        let (applies, sender) =
            (self.applies(rule, direction), self.flow.parties(direction).0.ip());
        let is_excepted =
            || self.is_exempt(direction, scope) || self.is_allowed(clause, direction, scope);
        let applies = applies && !(rule.is_from_list() && is_excepted());
        let side = &mut self.sides[direction];
        let has_tests = rule.script.is_some() || !program.variant(clause).buffer_tests.is_empty();
        let is_large = rule.script.is_some() || side.text_len() > limits::SMALL_TEXT;
        let mut text_holds = |sketch: &Sketch| {
            let mut holds = Ok(false);
            let mut test =
                || holds = side.text_holds(program, (number, scope), text, sender, sketch);
            match self.endpoint.as_ref().filter(|_| has_tests) {
                Some(endpoint) => endpoint.scheduler.run(is_large, &mut test),
                None => test(),
            }
            holds
        };
        let outcome = match (applies, &shown) {
            (false, Some(Shown::Unsettled(_))) => return None,
            (false, _) => Ok(false),
            (_, Some(Shown::Unsettled(limit))) => Err(Gap::Unanswered(*limit)),
            // The rule's bit was set after its batch's asks, by another middlebox or connection.
            (_, Some(Shown::Contents)) => Err(Gap::Unanswered(Limit::LateBit)),
            (_, Some(Shown::Holds { sketch, .. })) => text_holds(sketch),
            (_, None) => text_holds(&Sketch::new()),
        };
        if text == Text::Start && outcome == Ok(false) {
            return None;
        }
        if !applies {
            // Text from before a bit was set must not match after it.
            side.rearm(program, number);
        }
        // On the raw stream, a clause that does not match still may with later bytes.
        if outcome != Ok(false) || (clause.reads_message && !clause.reads_raw) {
            side.decide(number, scope);
        }
        let finding = match outcome {
            Ok(false) => return None,
            Ok(true) if side.note_match(clause.rule, scope) => {
                self.has_all_parts(program, clause, scope).then_some(())?;
                self.act(clause.rule, direction, scope)
            }
            Ok(true) => None,
            Err(gap) => {
                let blocks = self.can_lead_to_drop(rule, direction);
                Some(Finding::Gap { gap, rule: Some(clause.rule), blocks })
            }
        };
        if let (Some(Finding::Alert { rule, message, .. }), Some(endpoint)) =
            (finding, &self.endpoint)
        {
            let (view, mut text) = (self.sides[direction].view(scope), None);
            endpoint
                .scheduler
                .run(is_large, &mut || text = excerpt::text_of(&view, program, number));
            self.excerpts.extend(text.map(|text| Excerpt { rule, direction, message, text }));
        }
        // A rule's second match in a message is no finding, and may be the one that names the message.
        if finding.is_some_and(|finding| finding.blocks())
            || (outcome.is_ok() && self.involved.contains_key(&clause.rule))
        {
            let side = &self.sides[direction];
            let raw_starts = match shown {
                Some(Shown::Holds { raw_starts, .. }) => raw_starts,
                _ => side.raw_starts(program, number),
            };
            self.involved.entry(clause.rule).or_default().extend(side.involved(scope, &raw_starts));
        }
        finding
    }

    /// Notes that a clause has matched, and says whether that completes its rule.
    fn has_all_parts(&mut self, program: &Program, clause: &Clause, scope: Scope) -> bool {
        let rule = program.rule(clause);
        if !rule.has_parts() {
            return true;
        }
        // A request that is never answered must not be kept for ever.
        if self.parts.len() >= limits::MAX_PARTS {
            self.parts.pop_first();
        }
        let scope = scope.filter(|_| rule.protocol != Protocol::Tls);
        self.parts.insert((scope, clause.rule, program.variant(clause).part()))
            && rule
                .variants
                .iter()
                .all(|own| self.parts.contains(&(scope, clause.rule, own.part())))
    }

    /// Whether the connection's addresses, conditions and bits satisfy `rule` at present.
    pub fn applies(&mut self, rule: &Rule, direction: Direction) -> bool {
        let context = self.context(direction);
        self.concerns(rule, direction)
            && self.facts.allow(rule, direction, &self.flow, &self.program.datasets)
            && self.own_bits(rule).all(|bit| self.memory(bit.track).allows(bit, &context))
    }

    fn context(&self, direction: Direction) -> MatchContext {
        let context = MatchContext::new(self.now, &self.flow, direction);
        // What a client has reported of its downloads holds for its connections in cleartext too.
        if self.program.has_public { context.seen_by(self.flow.client.ip()) } else { context }
    }

    /// The rule's tests and changes of bits, but for those that an endpoint leaves to the middlebox.
    fn own_bits<'a>(&self, rule: &'a Rule) -> impl Iterator<Item = &'a BitUse> + use<'a> {
        let keeps_all = self.endpoint.is_none();
        rule.bits.iter().filter(move |bit| keeps_all || bit.track == Track::Connection)
    }

    /// Whether a match that does not block gives no alert.
    fn is_quiet(&self, rule: &Rule, direction: Direction) -> bool {
        let changes_host =
            |bit: &BitUse| bit.track != Track::Connection && !bit.operation.is_test();
        match &self.endpoint {
            Some(endpoint) => {
                endpoint.overrides.is_silent(rule) && !rule.bits.iter().any(changes_host)
            }
            None => rule.silent || self.is_silenced(rule) || self.flow.suppresses(rule, direction),
        }
    }

    /// Applies a matched rule's bit changes, thresholds and action.
    fn act(&mut self, number: usize, direction: Direction, scope: Scope) -> Option<Finding> {
        let context = &self.context(direction);
        let program = self.program.clone();
        let rule = &program.rules()[number];
        let blocks = self.drops(rule, direction);
        if rule.stage == Stage::Handshake {
            self.handshake_matches.insert((number, direction));
        }
        self.previewed.iter_mut().for_each(|matched| _ = matched.insert(rule.id()));
        self.own_bits(rule).for_each(|bit| self.memory(bit.track).change(bit, context));
        for condition in &rule.conditions {
            if let Condition::Address(party, set) = condition {
                program.datasets.change(set, &facts::address(&self.flow, direction, *party));
            }
        }
        let counts = (rule.rates.iter().enumerate())
            .all(|(nth, rate)| self.memory(rate.track).count((rule, nth), rate, blocks, context));
        if counts && rule.action == Action::Pass {
            let gap = self.pass(rule, direction, scope);
            // The stream itself logs it.
            return (!self.is_preview()).then_some(Finding::Gap {
                gap,
                rule: Some(number),
                blocks: false,
            });
        }
        if self.exemptions.is_some() && !rule.is_from_list() {
            return None;
        }
        let is_quiet = self.is_quiet(rule, direction);
        let message = scope.filter(|_| rule.protocol != Protocol::Tls);
        (counts && (blocks || !is_quiet)).then_some(Finding::Alert {
            rule: number,
            message,
            blocks,
        })
    }

    /// Exempts the exchange or the connection that a `pass` rule matched, and returns which as a gap.
    fn pass(&mut self, rule: &Rule, direction: Direction, scope: Scope) -> Gap {
        let message = scope.map(|message| (direction, message));
        self.first_pass.get_or_insert(PassPoint { batches: self.batches, message });
        if self.program.has_lists && Exemptions::is_for_exchange(rule, &self.sides[direction]) {
            if self.exemptions.is_none() {
                // Fewer rules can block from here on, so the cached ones may be wrong.
                self.gap_rules.retain(|_, rule| rule.is_none());
            }
            self.exemptions.get_or_insert_default().add(&self.sides, direction, scope);
            return Gap::ExchangePassed;
        }
        self.has_passed = true;
        Gap::Passed
    }

    fn memory(&self, track: Track) -> &Memory {
        if track == Track::Connection { &self.memory } else { &self.program.memory }
    }

    /// Whether `rule` drops, or changes a bit that a `drop` rule depends on, even indirectly.
    fn can_lead_to_drop(&self, rule: &Rule, direction: Direction) -> bool {
        let first = rule.id();
        let (mut reached, mut waiting) = (HashSet::from([rule.id()]), vec![rule]);
        while let Some(rule) = waiting.pop().filter(|_| self.enforcement != Enforcement::Alert) {
            if rule
                .directions()
                .any(|own| (own == direction || rule.id() != first) && self.drops(rule, own))
            {
                return true;
            }
            let others = self.program.rules().iter().filter(|_| !rule.bits.is_empty());
            waiting.extend(
                others.filter(|other| other.tests_bit_of(rule) && reached.insert(other.id())),
            );
        }
        false
    }

    /// The first rule that a gap hides traffic from, and that could lead to a block.
    fn drop_rule_hidden_by(&self, direction: Direction, gap: Gap) -> Option<usize> {
        if self.enforcement == Enforcement::Alert || matches!(gap, Gap::Bypass(_)) {
            return None;
        }
        let drops_on_bits = self
            .program
            .rules()
            .iter()
            .any(|rule| !rule.bits.is_empty() && self.action(rule) == Action::Drop);
        let hidden = self.program.clauses.iter().find(|clause| {
            let (rule, reads) = (self.program.rule(clause), self.program.variant(clause).direction);
            let mut buffers = self.program.variant(clause).buffers();
            (self.drops(rule, reads) || (drops_on_bits && self.can_lead_to_drop(rule, reads)))
                && self.flow.matches(&rule.header, reads)
                && match gap {
                    Gap::MalformedHandshake => rule.protocol == Protocol::Tls,
                    _ if rule.protocol == Protocol::Tls => false,
                    Gap::Undecoded(Notice::TooManyFiles) => reads == direction && clause.reads_file,
                    Gap::Undecoded(notice) if notice.is_about_body() => {
                        reads == direction
                            && buffers.any(|buffer| {
                                (buffer.is_streamed() || buffer.is_of_file())
                                    && !matches!(buffer, Buffer::Raw | Buffer::QueryText)
                            })
                    }
                    // Once one direction's framing is lost, the other's can't be trusted either.
                    Gap::Undecoded(_) => {
                        rule.protocol.is_web() || buffers.any(|buffer| buffer != Buffer::Raw)
                    }
                    Gap::NotDecrypted => true,
                    _ => reads == direction,
                }
        });
        hidden.map(|clause| clause.rule)
    }
}
