//! Takes the endpoints' reports to the judge, from a connection's start until each endpoint has made its
//! last one. That may be after the connection has ended.

use bb_manifest::Direction::{self, ToServer};
use bb_manifest::PerDirection;

use super::Judge;
use crate::wire::{self, Frame, Report, Timing};
use crate::{Error, Port};

/// The endpoints that run public rules. Each is named by the direction in which it sends.
#[derive(Default)]
pub struct Reporters {
    is_paired: bool,
    /// Whether each endpoint may still make reports.
    pub is_awaited: PerDirection<bool>,
    /// How many of each endpoint's frames have been cleared.
    cleared: PerDirection<u64>,
    /// For each direction of traffic, the reports about its next batch.
    pub on_next_batch: PerDirection<Vec<Report>>,
    /// Whether a report has said that the client speaks HTTP/2.
    pub is_multiplexed: bool,
}

impl Reporters {
    pub fn new(judge: &mut dyn Judge, is_paired: bool) -> Self {
        let has_reports = judge.report_judge().is_some();
        let is_awaited = PerDirection::new(|sends| has_reports && (is_paired || sends == ToServer));
        Self { is_paired, is_awaited, ..Self::default() }
    }

    /// Handles a `Reports` or `Judged` frame that has come on the `port` of `reporter`.
    pub fn handle(
        &mut self,
        judge: &mut dyn Judge,
        (reporter, port): (Direction, &Port),
        frame: Frame,
    ) -> Result<(), Error> {
        let judge = judge.report_judge().filter(|_| self.is_awaited[reporter]);
        let judge = judge.ok_or(wire::UNEXPECTED)?;
        let Frame::Reports(timing, reports) = frame else {
            self.is_awaited[reporter] = false;
            return Ok(());
        };
        // An empty frame would cost its sender no budget.
        reports.first().ok_or(wire::UNEXPECTED)?;
        judge.admit(reporter, &reports)?;
        match timing {
            Timing::WithBatch => {
                for report in reports {
                    if self.is_paired && report.direction != reporter {
                        return Err(wire::UNEXPECTED);
                    }
                    self.is_multiplexed |= report.direction == ToServer && report.is_http2;
                    self.on_next_batch[report.direction].push(report);
                }
            }
            Timing::Alone => {
                // Its later reports are about text that it will never release.
                judge.handle_reports(reporter, &reports, true).inspect_err(|_| {
                    self.is_awaited[reporter] = false;
                })?;
                port.send(Frame::Cleared(self.cleared[reporter]));
                self.cleared[reporter] += 1;
            }
            Timing::AfterCut => judge.handle_reports(reporter, &reports, false)?,
        }
        Ok(())
    }

    /// Judges the reports that came with a batch of `direction`.
    pub fn judge_batch(
        &self,
        judge: &mut dyn Judge,
        direction: Direction,
        reports: &[Report],
    ) -> Result<(), Error> {
        let reporter = if self.is_paired { direction } else { ToServer };
        let judge = judge.report_judge().filter(|_| !reports.is_empty());
        judge.map_or(Ok(()), |judge| judge.handle_reports(reporter, reports, true))
    }

    /// Stops waiting for an endpoint's last reports. They are missed only if the connection `has_data`.
    pub fn give_up(&mut self, judge: &mut dyn Judge, reporter: Direction, has_data: bool) {
        let was_awaited = std::mem::take(&mut self.is_awaited[reporter]);
        if let Some(judge) =
            judge.report_judge().filter(|_| was_awaited && self.is_paired && has_data)
        {
            judge.handle_silence(reporter);
        }
    }
}
