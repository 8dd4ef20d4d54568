use std::sync::Arc;

use bb_manifest::{Buffer, Direction, Field, PerDirection};
use bb_rule::{Action, Condition, Content, Keyword, Rule, Variant};
use foldhash::HashMap;

use crate::buffer_tests::{self, Regexes};
use crate::chain::{Chain, Link};
use crate::datasets::Datasets;
use crate::memory::Memory;

/// A keyword in a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Occurrence {
    /// The keyword's index in the program.
    pub keyword: usize,
    /// Where the keyword starts in its field.
    pub start: u64,
}

/// Rules, indexed for evaluation, and what they remember about hosts. All connections share one.
#[derive(Default)]
pub struct Program {
    pub(crate) rules: Arc<Vec<Rule>>,
    pub(crate) keywords: Vec<Keyword>,
    /// Each keyword's index, as an [`Occurrence`] has it.
    pub keyword_numbers: HashMap<Keyword, usize>,
    /// The variants of all rules, in the order that they are tried.
    pub clauses: Vec<Clause>,
    /// The chains of all clauses.
    pub chains: Vec<Chain>,
    /// For each chain, the clauses that become candidates once it holds.
    pub(crate) triggers: Vec<Vec<usize>>,
    /// The clauses with no text that must be present, which are always candidates.
    pub(crate) untriggered: PerDirection<Vec<usize>>,
    /// The clauses on packets' headers alone.
    pub(crate) on_packets: PerDirection<Vec<usize>>,
    /// The clauses on the frames of HTTP/2 or WebSocket alone.
    pub(crate) on_frames: PerDirection<Vec<usize>>,
    /// Whether any clause tests a frame.
    pub(crate) reads_frames: bool,
    pub(crate) uses: foldhash::HashMap<(Field, usize), Uses>,
    /// The fields whose text comes with their steps, as some rule needs it.
    pub(crate) texts: foldhash::HashSet<Field>,
    /// The fields that any clause reads.
    pub fields: foldhash::HashSet<Field>,
    /// Whether any rule, at any stage, comes from a list of keywords, domains or URLs.
    pub(crate) has_lists: bool,
    /// Whether every rule comes from such a list.
    pub(crate) has_only_lists: bool,
    /// Whether any rule, at any stage, is public.
    pub(crate) has_public: bool,
    /// Whether any clause reads the text of uploads.
    pub reads_previews: bool,
    /// The bits and counters of hosts.
    pub memory: Arc<Memory>,
    pub(crate) datasets: Arc<Datasets>,
}

/// One variant of a rule.
pub struct Clause {
    /// The rule's index.
    pub rule: usize,
    variant: usize,
    /// The numbers of the clause's chains.
    pub chains: Vec<usize>,
    /// The chain whose match makes the clause a candidate, if the clause has a positive content.
    pub trigger: Option<usize>,
    /// Whether the clause's keywords and text are asked for, rather than given with the steps.
    pub is_asked: bool,
    /// Whether the clause is judged for each message, rather than on the stream.
    pub reads_message: bool,
    /// Whether the clause reads the raw stream.
    pub reads_raw: bool,
    /// Whether the clause reads the text of an upload, and so is judged only in a preview.
    pub reads_previews: bool,
    /// Whether the clause is judged for each file of a message.
    pub reads_file: bool,
    /// Whether the clause's buffer tests, if they hold in the start of a field, hold in all of it.
    pub is_monotone: bool,
    pub(crate) regexes: Regexes,
}

/// What one keyword is needed for in one field.
#[derive(Default)]
pub(crate) struct Uses {
    pub chains: Vec<usize>,
    /// How far behind the field's end an occurrence can still matter.
    pub reach: u64,
}

impl Program {
    /// Indexes those of `rules` that are `wanted`. Programs with one `memory` share hosts' bits.
    pub fn new(rules: Arc<Vec<Rule>>, wanted: impl Fn(&Rule) -> bool, memory: Arc<Memory>) -> Self {
        let (mut program, mut known_chains) =
            (Self { memory, ..Self::default() }, HashMap::default());
        // `pass` goes first, and a rule that changes bits before one that tests them.
        let mut order: Vec<_> = rules.iter().enumerate().filter(|(_, rule)| wanted(rule)).collect();
        order.sort_by_key(|(_, rule)| {
            let uses = |is_test| rule.bits.iter().any(|bit| bit.operation.is_test() == is_test);
            (rule.action != Action::Pass, uses(true), !uses(false))
        });
        for (number, rule) in order {
            (0..rule.variants.len())
                .for_each(|nth| program.add((number, nth), rule, &mut known_chains));
        }
        let has_public = rules.iter().any(|rule| rule.is_public);
        let has_lists = rules.iter().any(Rule::is_from_list);
        let has_only_lists = rules.iter().all(Rule::is_from_list);
        Self { has_lists, has_only_lists, has_public, rules, ..program }
    }

    /// The rules, in the order that findings refer to.
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// The rule that `clause` belongs to.
    pub fn rule(&self, clause: &Clause) -> &Rule {
        &self.rules[clause.rule]
    }

    /// The variant that `clause` stands for.
    pub fn variant(&self, clause: &Clause) -> &Variant {
        &self.rule(clause).variants[clause.variant]
    }

    fn add(
        &mut self,
        (number, nth): (usize, usize),
        rule: &Rule,
        known: &mut HashMap<(Direction, Chain), usize>,
    ) {
        let variant = &rule.variants[nth];
        let (clause, direction) = (self.clauses.len(), variant.direction);
        // Each chain, with the rank of its most selective content.
        let mut chains: Vec<(Chain, Option<(bool, usize)>)> = Vec::new();
        // For each buffer, the chain of its last positive content.
        let mut open = HashMap::<Buffer, usize>::default();
        let is_asked = variant.lead.is_some();
        for (index, content) in variant.contents.iter().enumerate() {
            let link = link(content, if is_asked { index } else { self.keyword(&content.keyword) });
            let rank =
                (!content.negated).then_some((content.fast_pattern, content.keyword.text.len()));
            match open.get(&content.buffer).filter(|_| content.relative) {
                Some(&index) => {
                    chains[index].0.push(link);
                    chains[index].1 = chains[index].1.max(rank);
                }
                None => {
                    if !content.negated {
                        open.insert(content.buffer, chains.len());
                    }
                    chains.push((Chain::new(content.buffer, link), rank));
                }
            }
        }

        let mut number_of =
            |chain| if is_asked { self.push(chain) } else { self.number(direction, chain, known) };
        let numbered =
            Vec::from_iter(chains.into_iter().map(|(chain, rank)| (rank, number_of(chain))));
        let trigger = numbered
            .iter()
            .max()
            .and_then(|&(rank, chain)| rank.and(Some(chain)))
            .filter(|_| !is_asked);
        let reads_frames = rule.conditions.iter().any(|c| matches!(c, Condition::Frame(..)));
        self.reads_frames |= reads_frames;
        match trigger {
            _ if is_asked => {}
            Some(chain) => self.triggers[chain].push(clause),
            None if rule.is_bare() && reads_frames => self.on_frames[direction].push(clause),
            None if rule.is_bare()
                && rule.protocol.is_any()
                && rule
                    .conditions
                    .iter()
                    .any(|c| matches!(c, Condition::Packet(_) | Condition::Age(_))) =>
            {
                self.on_packets[direction].push(clause)
            }
            None => self.untriggered[direction].push(clause),
        }
        for buffer_tests in &variant.buffer_tests {
            self.texts
                .extend((!is_asked).then_some(Field { direction, buffer: buffer_tests.buffer }));
        }
        let mut chains: Vec<_> = numbered.into_iter().map(|(_, chain)| chain).collect();
        // A head is short, so it is the cheapest place for a clause to fail.
        chains.sort_by_key(|&chain| self.chains[chain].buffer.is_streamed());
        self.reads_previews |= variant.reads_previews();
        self.fields.extend(variant.buffers().map(|buffer| Field { direction, buffer }));
        self.clauses.push(Clause {
            reads_file: variant.buffers().any(Buffer::is_of_file),
            reads_previews: variant.reads_previews(),
            rule: number,
            variant: nth,
            chains,
            trigger,
            is_asked,
            reads_message: variant.buffers().any(|buffer| buffer != Buffer::Raw)
                || (rule.is_bare() && rule.protocol.is_web()),
            reads_raw: variant.buffers().any(|buffer| buffer == Buffer::Raw),
            is_monotone: rule.script.is_none()
                && (variant.buffer_tests.iter())
                    .all(|each| !each.buffer.is_streamed() || buffer_tests::is_monotone(each)),
            regexes: Regexes::default(),
        });
    }

    /// Returns the chain's number. Thousands of rules look for `GET`, so equal chains share one,
    /// except on the raw stream, where each rule restarts its chains after a match.
    fn number(
        &mut self,
        direction: Direction,
        chain: Chain,
        known: &mut HashMap<(Direction, Chain), usize>,
    ) -> usize {
        let fresh = self.chains.len();
        let number = if chain.buffer == Buffer::Raw {
            fresh
        } else {
            *known.entry((direction, chain.clone())).or_insert(fresh)
        };
        if number == fresh {
            for keyword in chain.keywords() {
                let uses = self
                    .uses
                    .entry((Field { direction, buffer: chain.buffer }, keyword))
                    .or_default();
                uses.chains.push(number);
                uses.reach = uses.reach.max(chain.reach());
            }
            self.push(chain);
        }
        number
    }

    fn push(&mut self, chain: Chain) -> usize {
        self.chains.push(chain);
        self.triggers.push(Vec::new());
        self.chains.len() - 1
    }

    fn keyword(&mut self, keyword: &Keyword) -> usize {
        if let Some(&number) = self.keyword_numbers.get(keyword) {
            return number;
        }
        self.keyword_numbers.insert(keyword.clone(), self.keywords.len());
        self.keywords.push(keyword.clone());
        self.keywords.len() - 1
    }
}

fn link(content: &Content, keyword: usize) -> Link {
    Link {
        keyword,
        len: content.keyword.text.len() as i64,
        negated: content.negated,
        from: content.from,
        span: content.span.map(i64::from),
        at_end: content.at_end,
    }
}
