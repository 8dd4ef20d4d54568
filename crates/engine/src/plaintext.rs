use std::sync::Arc;
use std::time::SystemTime;

use bb_fields::{Decoded, Decoder, FramingError};
use bb_manifest::{Direction, Step};

use crate::text_matcher::TextMatcher;
use crate::{Evaluator, Finding, TextIndex};

/// Inspects one connection's plaintext. This is the reference that blind inspection must equal.
pub struct Plaintext {
    decoder: Decoder,
    decoded: Decoded,
    matcher: TextMatcher,
    evaluator: Evaluator,
}

impl Plaintext {
    /// Starts a connection. `index` must be that of the evaluator's program.
    pub fn new(index: Arc<TextIndex>, evaluator: Evaluator) -> Self {
        Self {
            decoder: Decoder::default(),
            decoded: Decoded::default(),
            matcher: TextMatcher::new(index),
            evaluator,
        }
    }

    /// What a direction's next bytes lead to.
    pub fn inspect(
        &mut self,
        direction: Direction,
        mut bytes: &[u8],
    ) -> Result<Vec<Finding>, FramingError> {
        let mut findings = Vec::new();
        while !bytes.is_empty() {
            bytes = &bytes[self.decoder.decode(direction, bytes, &mut self.decoded)?..];
            self.evaluate(direction, &mut findings);
        }
        Ok(findings)
    }

    /// What a direction's clean end leads to.
    pub fn finish(&mut self, direction: Direction) -> Vec<Finding> {
        let mut findings = Vec::new();
        self.decoder.finish(direction, &mut self.decoded);
        self.evaluate(direction, &mut findings);
        findings
    }

    /// Sets the time of the bytes that follow, for thresholds and for bits that expire.
    pub fn set_time(&mut self, now: SystemTime) {
        self.evaluator.set_time(now);
    }

    fn evaluate(&mut self, direction: Direction, findings: &mut Vec<Finding>) {
        for (step, text) in self.decoded.iter() {
            let occurrences = match &step {
                Step::Piece(piece) => self.matcher.find(direction, piece, text),
                _ => Vec::new(),
            };
            self.evaluator.step(direction, step, &occurrences, text, findings);
        }
        self.evaluator.settle(direction, findings);
        self.decoded.clear();
    }
}
