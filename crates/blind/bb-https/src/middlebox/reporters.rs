//! Takes the endpoints' reports to the judge, from a connection's start until each endpoint has made its
//! last one. That may be after the connection has ended.

use bb_manifest::Direction::{self, ToServer};
use bb_manifest::PerDirection;
use bb_public::Position;

use super::Judge;
use crate::wire::{self, Frame, Report, Timing};
use crate::{Error, Port, Reason, limits};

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
    /// How many reports have come with batches, and are not judged yet.
    waiting: usize,
    /// Whether a report has blocked.
    pub has_blocked: bool,
    /// Whether a report has said that the client speaks HTTP/2.
    pub is_multiplexed: bool,
}

impl Reporters {
    pub fn new(judge: &mut dyn Judge, is_paired: bool) -> Self {
        let has_reports = judge.report_judge().is_some();
        let is_awaited = PerDirection::new(|sends| has_reports && (is_paired || sends == ToServer));
        Self { is_paired, is_awaited, ..Self::default() }
    }

    /// About how many bytes the reports take that wait for their batch's verdict.
    pub fn memory(&self) -> usize {
        2 * self.waiting * size_of::<Report>()
    }

    /// Handles a `Reports` or `Judged` frame that has come on the `port` of `reporter`. After a failure that
    /// endpoint is heard no more, or the answer to its next frame would seem to clear this one.
    pub fn handle(
        &mut self,
        judge: &mut dyn Judge,
        (reporter, port): (Direction, &Port),
        frame: Frame,
    ) -> Result<(), Error> {
        if !self.is_awaited[reporter] {
            return Err(wire::UNEXPECTED);
        }
        let Frame::Reports(timing, reports) = frame else {
            self.is_awaited[reporter] = false;
            return Ok(());
        };
        self.handle_reports(judge, (reporter, port), timing, reports).inspect_err(|error| {
            self.give_up(judge, reporter, !matches!(error, Error::Blocked(_)));
        })
    }

    fn handle_reports(
        &mut self,
        judge: &mut dyn Judge,
        (reporter, port): (Direction, &Port),
        timing: Timing,
        reports: Vec<Report>,
    ) -> Result<(), Error> {
        // An endpoint names a batch only for what it receives. The middlebox numbers those that it sends.
        let fits = |report: &Report| match timing {
            Timing::WithBatch => !self.is_paired || report.direction == reporter,
            Timing::Alone(Some(_)) => self.is_paired && report.direction != reporter,
            Timing::Alone(None) | Timing::AfterCut => true,
        };
        // An empty frame would cost its sender no budget.
        if reports.is_empty() || !reports.iter().all(fits) {
            return Err(wire::UNEXPECTED);
        }
        judge.report_judge().ok_or(wire::UNEXPECTED)?.admit(reporter, &reports)?;
        match timing {
            Timing::WithBatch if self.waiting + reports.len() > limits::MAX_WAITING_REPORTS => {
                return Err(Reason::Limit.into());
            }
            Timing::WithBatch => {
                self.waiting += reports.len();
                for report in reports {
                    self.is_multiplexed |= report.direction == ToServer && report.is_http2;
                    self.on_next_batch[report.direction].push(report);
                }
            }
            Timing::Alone(batch) => {
                self.judge(
                    judge,
                    reporter,
                    &reports,
                    batch.map_or(Position::Apart, Position::Batch),
                )?;
                port.send(Frame::Cleared(self.cleared[reporter]));
                self.cleared[reporter] += 1;
            }
            Timing::AfterCut => self.judge(judge, reporter, &reports, Position::AfterCut)?,
        }
        Ok(())
    }

    /// Judges the reports that came with the batch of this `number` in `direction`.
    pub fn judge_batch(
        &mut self,
        judge: &mut dyn Judge,
        (direction, number): (Direction, u64),
        reports: Vec<Report>,
    ) -> Result<(), Error> {
        self.waiting -= reports.len();
        let reporter = if self.is_paired { direction } else { ToServer };
        self.judge(judge, reporter, &reports, Position::Batch(number))
    }

    /// Drops the reports on a direction's next batch, which is ignored.
    pub fn skip_batch(&mut self, direction: Direction) {
        self.waiting -= std::mem::take(&mut self.on_next_batch[direction]).len();
    }

    fn judge(
        &mut self,
        judge: &mut dyn Judge,
        reporter: Direction,
        reports: &[Report],
        position: Position,
    ) -> Result<(), Error> {
        let Some(judge) = judge.report_judge().filter(|_| !reports.is_empty()) else {
            return Ok(());
        };
        let verdict = judge.handle_reports(reporter, reports, position);
        self.has_blocked |= matches!(verdict, Err(Error::Blocked(_)));
        verdict
    }

    /// Stops waiting for an endpoint's last reports. If they `are_missed`, the judge is told.
    pub fn give_up(&mut self, judge: &mut dyn Judge, reporter: Direction, are_missed: bool) {
        let was_awaited = std::mem::take(&mut self.is_awaited[reporter]);
        if let Some(judge) =
            judge.report_judge().filter(|_| was_awaited && self.is_paired && are_missed)
        {
            judge.handle_silence(reporter);
        }
    }
}
