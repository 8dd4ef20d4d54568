use std::collections::HashMap;

use bb_manifest::{Buffer, Direction, Field};
use bb_ruleset::{Content, Keyword, Rule, Variant};

use crate::chain::{Chain, Link};

/// A keyword in a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Occurrence {
    /// The keyword's index in the program.
    pub keyword: usize,
    /// Where it starts in its field.
    pub start: u64,
}

/// Rules, indexed for evaluation. All connections share one.
#[derive(Default)]
pub struct Program {
    rules: Vec<Rule>,
    pub(crate) keywords: Vec<Keyword>,
    pub(crate) keyword_numbers: HashMap<Keyword, usize>,
    pub(crate) clauses: Vec<Clause>,
    pub(crate) chains: Vec<Chain>,
    pub(crate) uses: HashMap<(Field, usize), Uses>,
}

/// One variant of a rule: chains that must all hold.
pub(crate) struct Clause {
    pub rule: usize,
    pub direction: Direction,
    pub chains: std::ops::Range<usize>,
}

/// What one keyword is needed for in one field.
#[derive(Default)]
pub(crate) struct Uses {
    pub chains: Vec<usize>,
    /// How far behind the field's end an occurrence can still matter.
    pub reach: u64,
}

impl Program {
    /// Indexes `rules`.
    pub fn new(rules: Vec<Rule>) -> Self {
        let mut program = Self::default();
        for (number, rule) in rules.iter().enumerate() {
            rule.variants.iter().for_each(|variant| program.add(number, variant));
        }
        Self { rules, ..program }
    }

    /// The rules, in the order that findings refer to.
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub(crate) fn buffers(&self, clause: &Clause) -> impl Iterator<Item = Buffer> {
        self.chains[clause.chains.clone()].iter().map(|chain| chain.buffer)
    }

    fn add(&mut self, rule: usize, variant: &Variant) {
        let (clause, first) = (self.clauses.len(), self.chains.len());
        // For each buffer, the chain of its last positive content.
        let mut open = HashMap::new();
        for content in &variant.contents {
            let link = self.link(content);
            match open.get(&content.buffer).filter(|_| content.relative) {
                Some(&chain) => Chain::push(&mut self.chains[chain], link),
                None => {
                    if !content.negated {
                        open.insert(content.buffer, self.chains.len());
                    }
                    self.chains.push(Chain::new(clause, content.buffer, link));
                }
            }
        }
        for (number, chain) in self.chains.iter().enumerate().skip(first) {
            let field = Field { direction: variant.direction, buffer: chain.buffer };
            for keyword in chain.keywords() {
                let uses = self.uses.entry((field, keyword)).or_default();
                uses.chains.push(number);
                uses.reach = uses.reach.max(chain.reach());
            }
        }
        self.clauses.push(Clause {
            rule,
            direction: variant.direction,
            chains: first..self.chains.len(),
        });
    }

    fn link(&mut self, content: &Content) -> Link {
        let keyword = *self.keyword_numbers.entry(content.keyword.clone()).or_insert_with(|| {
            self.keywords.push(content.keyword.clone());
            self.keywords.len() - 1
        });
        Link {
            keyword,
            len: content.keyword.text.len() as i64,
            negated: content.negated,
            from: content.from,
            span: content.span.map(i64::from),
            at_end: content.at_end,
        }
    }
}
