//! Judges the text of uploads. Each upload has an evaluator of its own, which runs only the rules on that
//! text and the `pass` rules.

use bb_fields::{Decoded, Upload};
use bb_manifest::Direction::ToServer;
use bb_manifest::PerDirection;

use super::Evaluator;
use crate::Finding;
use crate::exemptions::Exemptions;

impl Evaluator {
    /// An evaluator for the preview of one of this connection's uploads.
    pub fn for_preview(&self) -> Self {
        Self {
            now: self.now,
            sides: PerDirection::new(|direction| self.sides[direction].fresh()),
            has_passed: self.has_passed,
            exemptions: self.exemptions.as_ref().map(|_| Exemptions::default()),
            endpoint: self.endpoint.clone(),
            exceptions: self.exceptions.clone(),
            previewed: Some(self.previewed.clone().unwrap_or_default()),
            ..Self::new(self.program.clone(), self.flow, self.enforcement)
        }
    }

    /// Whether this is the evaluator of a preview.
    pub fn is_preview(&self) -> bool {
        self.previewed.is_some()
    }

    /// Extracts and judges the text of an `upload` whose message has yet to end. The evaluator must be
    /// searching text.
    pub(crate) fn judge_upload(&mut self, upload: Upload, findings: &mut Vec<Finding>) {
        let message = upload.message;
        self.settle(ToServer, findings);
        if self.has_passed
            || self.is_exempt(ToServer, Some(message))
            || findings.iter().any(Finding::blocks)
        {
            return;
        }
        let mut own = self.for_preview();
        let matched =
            self.sides[ToServer].matched(message).map(|rule| self.program.rules()[rule].id());
        own.previewed.get_or_insert_default().extend(matched);
        let (mut preview, mut batch, mut found) =
            (upload.extract(), Decoded::default(), Vec::new());
        while preview.next(&mut batch) && !found.iter().any(Finding::blocks) {
            batch.iter().for_each(|(step, text)| own.step(ToServer, step, &[], text, &mut found));
            own.settle(ToServer, &mut found);
        }
        for rule in own.involved.into_keys() {
            self.involved.entry(rule).or_default().insert(message);
        }
        findings.extend(found.into_iter().map(|finding| match finding {
            Finding::Alert { rule, blocks, .. } => {
                Finding::Alert { rule, message: Some(message), blocks }
            }
            other => other,
        }));
    }
}
