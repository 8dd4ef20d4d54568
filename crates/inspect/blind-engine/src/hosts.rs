//! Matches lists of domains against the hosts that endpoints report.

use std::collections::VecDeque;

use bb_engine::{Evaluator, Finding, Gap, limits};
use bb_manifest::Direction::{self, ToServer};
use bb_manifest::{Buffer, MessageKind, Piece, Step};

/// The lists of domains on one connection's requests.
pub struct Hosts {
    pub evaluator: Evaluator,
    /// The last hosts that were judged, with their requests. Paired endpoints both report each.
    judged: VecDeque<(u64, String)>,
}

impl Hosts {
    pub fn new(evaluator: Evaluator) -> Self {
        Self { evaluator, judged: VecDeque::new() }
    }

    /// Judges the host of a request, unless the other endpoint has reported the same.
    pub fn judge(&mut self, message: u64, host: &str) -> Vec<Finding> {
        let mut findings = Vec::new();
        if self.judged.iter().any(|known| (known.0, &known.1[..]) == (message, host)) {
            return findings;
        }
        self.judged.truncate(limits::MAX_JUDGED_HOSTS - 1);
        self.judged.push_front((message, host.into()));
        let piece = Piece::new(Some(message), Buffer::Host, 0, host.len(), true);
        for (step, text) in [
            (Step::Begin(message, MessageKind::Http1), ""),
            (Step::Piece(piece), host),
            (Step::End(message), ""),
        ] {
            self.evaluator.step(ToServer, step, &[], text.as_bytes(), &mut findings);
        }
        findings
    }

    /// Makes `finding` block, if it is a gap that may hide a host from a list that blocks.
    pub fn put_at_stake(&mut self, direction: Direction, finding: Finding) -> Finding {
        match finding {
            Finding::Gap {
                gap: gap @ (Gap::Undecoded(_) | Gap::InvalidHost),
                blocks: false,
                ..
            } => self.evaluator.report(direction, gap).filter(Finding::blocks).unwrap_or(finding),
            _ => finding,
        }
    }
}
