use std::collections::BTreeSet;
use std::sync::Arc;

use bb_manifest::{Direction, Previewing, Timestamp};
use bb_public::{AwayMatch, AwayRules, Position};

use super::journal::Journal;
use crate::wire::{AwayTerms, Report, ReportTerms, Waiting};
use crate::{Block, BlockCause, BlockScope, Error, Judge, ReportJudge, TagJudge};

/// Decides on one direct connection, from its client's own reports.
#[derive(Clone)]
pub struct AwayJudge {
    rules: Arc<AwayRules>,
    terms: Arc<AwayTerms>,
    journal: Arc<Journal>,
    /// What all of the connection's matches have in common.
    blank: AwayMatch,
    /// The reports that have blocked.
    blocks: Vec<Report>,
}

impl AwayJudge {
    pub fn new(
        rules: AwayRules,
        terms: AwayTerms,
        journal: Arc<Journal>,
        blank: AwayMatch,
    ) -> Self {
        Self { rules: rules.into(), terms: terms.into(), journal, blank, blocks: Vec::new() }
    }
}

impl Judge for AwayJudge {
    fn handle_bytes(&mut self, _: Direction, _: &[u8], _: bool) -> Result<(), Error> {
        Ok(())
    }

    fn tag_judge(&mut self) -> Option<&mut dyn TagJudge> {
        None
    }

    fn report_judge(&mut self) -> Option<&mut dyn ReportJudge> {
        Some(self)
    }

    fn previewing(&self) -> Previewing {
        self.terms.previewing
    }

    fn preview_judge(&self, _: Direction, _: Waiting) -> Option<Box<dyn Judge>> {
        Some(Box::new(Self { blocks: Vec::new(), ..self.clone() }))
    }

    fn cut(&mut self) {}

    fn block_scope(&self) -> BlockScope {
        let are_known = self.blocks.iter().all(|report| !report.involved.is_empty());
        let involved = self.blocks.iter().filter(|_| are_known).flat_map(|report| &report.involved);
        BlockScope {
            messages: BTreeSet::from_iter(involved).into_iter().copied().collect(),
            has_bits: false,
            is_upload: self.blocks.iter().all(|report| report.direction == Direction::ToServer),
        }
    }
}

impl ReportJudge for AwayJudge {
    fn start(&mut self, _: bool) -> ReportTerms {
        self.terms.reports.clone()
    }

    fn admit(&mut self, _: Direction, _: &[Report]) -> Result<(), Error> {
        Ok(())
    }

    fn handle_reports(
        &mut self,
        _: Direction,
        reports: &[Report],
        position: Position,
    ) -> Result<(), Error> {
        let mut verdict = Ok(());
        for report in reports {
            let blank = AwayMatch { time: Timestamp::now(), ..self.blank.clone() };
            let Some(found) = self.rules.judge(report, position, blank) else { continue };
            if found.is_blocked {
                let cause =
                    if found.gap.is_some() { BlockCause::Undecided } else { BlockCause::Rule };
                verdict = verdict.and(Err(Error::Blocked(Block::new(cause, found.reference))));
                self.blocks.push(report.clone());
            }
            self.journal.add_match(found);
        }
        verdict
    }

    fn handle_silence(&mut self, _: Direction) {}
}
