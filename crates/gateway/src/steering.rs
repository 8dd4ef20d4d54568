use std::sync::Arc;

use bb_chain::Chains;
use bb_classifier::{Classifier, Marks};

use crate::Splitter;

/// A classifier, with what its lines need. Under the default, every connection must be blind.
#[derive(Default)]
#[non_exhaustive]
pub struct Steering {
    /// The policy.
    pub classifier: Classifier,
    /// Its functions, running.
    pub chains: Chains,
    /// What analysis has found. It should outlast a reload.
    pub marks: Arc<Marks>,
    /// Without it, a line that says `split` refuses TLS.
    pub splitter: Option<Splitter>,
}

impl Steering {
    /// Whether there is anything to decide.
    pub(crate) fn has_lines(&self) -> bool {
        !self.classifier.lines().is_empty()
    }
}
