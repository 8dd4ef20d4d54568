use std::sync::Arc;

use bb_manifest::Depth;
use bb_rule::Rule;

use crate::text::TextIndex;
use crate::{Enforcement, Evaluator, Flow, Plaintext, Program};

/// Rules, indexed for plaintext. Clones share them.
#[derive(Clone)]
pub struct TextRules {
    program: Arc<Program>,
    index: Arc<TextIndex>,
    depth: Depth,
}

impl TextRules {
    /// Indexes rules, for connections whose bodies are inspected to `depth`.
    pub fn new(rules: Vec<Rule>, depth: Depth) -> Self {
        let depth = bb_rule::depth_for(&rules, depth);
        Self::of(Program::new(rules.into(), |_| true, Arc::default()), depth)
    }

    /// Indexes the keywords of `program`.
    pub fn of(mut program: Program, depth: Depth) -> Self {
        // This is megabytes, and only an evaluator that is fed occurrences reads it.
        program.uses = Default::default();
        Self { index: TextIndex::new(&program).into(), program: program.into(), depth }
    }

    /// Those of the rules that are `wanted`, if there are any. They share the bits of hosts, and the datasets, with these.
    pub fn only(&self, wanted: impl Fn(&Rule) -> bool) -> Option<Self> {
        let Program { rules, memory, datasets, .. } = &*self.program;
        rules.iter().any(&wanted).then_some(())?;
        let mut program = Program::new(rules.clone(), wanted, memory.clone());
        program.datasets = datasets.clone();
        Some(Self::of(program, self.depth))
    }

    /// The rules that findings refer to.
    pub fn rules(&self) -> &[Rule] {
        self.program.rules()
    }

    /// How much of each body is inspected.
    pub fn depth(&self) -> Depth {
        self.depth
    }

    /// Starts a connection.
    pub fn connect(&self, flow: Flow, enforcement: Enforcement) -> Plaintext {
        Plaintext::new(self.evaluator(flow, enforcement), self.depth)
    }

    /// Starts a connection whose fields the caller decodes. Each step must come with its text.
    pub fn evaluator(&self, flow: Flow, enforcement: Enforcement) -> Evaluator {
        Evaluator::new(self.program.clone(), flow, enforcement).searching_text(&self.index)
    }
}
