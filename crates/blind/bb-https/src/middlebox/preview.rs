//! Judges one endpoint's preview of an upload. It has its own tags, asks and judge, and no TLS bytes, so it
//! changes nothing of the stream's state.

use std::collections::VecDeque;

use bb_asks::Question;
use bb_manifest::Direction::{self, ToServer};
use bb_manifest::limits::MAX_ASK_WEIGHT;
use bb_public::Position;

use super::exchanges::Exchanges;
use super::observer::Observer;
use super::unlocker::Unlocker;
use super::{Judge, Verdicts};
use crate::wire::{self, Answer, Frame, Report, Waiting};
use crate::{Error, Port, Reason, limits};

pub struct Preview {
    judge: Box<dyn Judge>,
    observer: Option<Observer>,
    /// The direction that the endpoint sends in.
    sends: Direction,
    pub waiting: Waiting,
    /// The reports on the next batch.
    reports: Vec<Report>,
    unjudged: VecDeque<Unjudged>,
    asked: VecDeque<Question>,
    /// How many batches have their verdict. `approved` counts the others that the judge has passed.
    passed: u64,
    approved: usize,
}

#[derive(Default)]
struct Unjudged {
    asks: usize,
    answers: usize,
    weight: usize,
    reports: Vec<Report>,
}

impl Preview {
    pub fn new(
        judge: Box<dyn Judge>,
        observer: Option<Observer>,
        sends: Direction,
        waiting: Waiting,
    ) -> Self {
        let (reports, unjudged, asked) = Default::default();
        Self { judge, observer, sends, waiting, reports, unjudged, asked, passed: 0, approved: 0 }
    }

    pub fn memory(&self) -> usize {
        self.judge.memory() + self.observer.as_ref().map_or(0, |own| own.memory + own.table_memory)
    }

    /// Handles a frame of the preview, and answers on the endpoint's `port`.
    pub fn handle(
        &mut self,
        frame: Frame,
        port: &Port,
        unlocker: Option<&mut Unlocker>,
    ) -> Result<(), Error> {
        let verdicts = match frame {
            Frame::PreviewReports(reports) => return self.admit(reports),
            Frame::PreviewBatch(bytes) => self.inspect(&bytes, unlocker)?,
            Frame::PreviewAnswer(answer) => self.handle_answer(answer)?,
            _ => return Err(wire::UNEXPECTED),
        };
        self.follow(verdicts, port)
    }

    fn admit(&mut self, reports: Vec<Report>) -> Result<(), Error> {
        let waiting: usize = self.unjudged.iter().map(|batch| batch.reports.len()).sum();
        if reports.is_empty() || reports.iter().any(|report| report.direction != ToServer) {
            return Err(wire::UNEXPECTED);
        } else if waiting + self.reports.len() + reports.len() > limits::MAX_WAITING_REPORTS {
            return Err(Reason::Limit.into());
        }
        self.judge.report_judge().ok_or(wire::UNEXPECTED)?.admit(self.sends, &reports)?;
        self.reports.extend(reports);
        Ok(())
    }

    fn inspect(
        &mut self,
        bytes: &[u8],
        unlocker: Option<&mut Unlocker>,
    ) -> Result<Verdicts, Error> {
        if self.unjudged.len() == limits::MAX_PREVIEW_BATCHES {
            return Err(Reason::Limit.into());
        }
        self.unjudged.push_back(Unjudged {
            reports: std::mem::take(&mut self.reports),
            ..Unjudged::default()
        });
        let Some(judge) = self.judge.tag_judge() else {
            return self.judge.handle_bytes(ToServer, bytes, false).map(|()| Verdicts::PASS);
        };
        match self.observer.as_mut().zip(unlocker) {
            Some((observer, unlocker)) => {
                observer.read(bytes, unlocker, &mut Exchanges::default(), Some(&mut *judge))?
            }
            None if bytes.is_empty() => {}
            None => return Err(wire::UNEXPECTED),
        }
        judge.end_batch(ToServer)
    }

    fn handle_answer(&mut self, answer: Answer) -> Result<Verdicts, Error> {
        let question = self.asked.pop_front().ok_or(wire::UNEXPECTED)?;
        let batch = &mut self.unjudged[(question.ask.batch - self.passed) as usize];
        let reader = self.observer.as_ref().ok_or(wire::UNEXPECTED)?.reader();
        let reply = reader.read(&question, batch.answers, answer);
        batch.answers += 1;
        self.judge.tag_judge().ok_or(wire::UNEXPECTED)?.handle_reply(ToServer, reply)
    }

    fn follow(
        &mut self,
        Verdicts { questions, passes }: Verdicts,
        port: &Port,
    ) -> Result<(), Error> {
        for question in questions {
            let nth = question.ask.batch.checked_sub(self.passed);
            let batch =
                nth.and_then(|nth| self.unjudged.get_mut(nth as usize)).ok_or(Reason::Limit)?;
            (batch.asks, batch.weight) = (batch.asks + 1, batch.weight + question.ask.weight());
            if batch.weight > MAX_ASK_WEIGHT as usize {
                return Err(Reason::Limit.into());
            }
            port.send(Frame::PreviewAsk(question.ask.clone()));
            self.asked.push_back(question);
        }
        for batch in self.unjudged.iter_mut().skip(self.approved).take(passes) {
            let position = Position::Batch(self.passed + self.approved as u64);
            if let Some(judge) = self.judge.report_judge() {
                judge.handle_reports(self.sends, &std::mem::take(&mut batch.reports), position)?;
            }
            self.approved += 1;
        }
        while self.approved > 0
            && self.unjudged.pop_front_if(|batch| batch.answers == batch.asks).is_some()
        {
            (self.passed, self.approved) = (self.passed + 1, self.approved - 1);
            port.send(Frame::PreviewVerdict(None));
        }
        Ok(())
    }
}
