//! An endpoint's previews: it shows the middlebox the tags of an upload's text, and runs the public rules on
//! that, before the upload may go on. They run one at a time, apart from the stream and its digest.

use std::collections::VecDeque;
use std::io::Read;

use bb_dpienc::Nonce;
use bb_fields::{Decoded, Preview};
use bb_manifest::Direction::ToServer;
use bb_manifest::{Previewing, random};
use tokio::sync::oneshot;

use super::reporting::Reporting;
use super::tagging::{Blind, Tagging};
use super::work::blocking;
use crate::wire::{self, Frame, PreviewStart, Waiting};
use crate::{Error, Port, Reason, limits};

/// Makes the tags of one preview, under its nonce.
pub type MakeBlind = Box<dyn Fn(Nonce) -> Blind + Send + Sync>;

/// What a preview is made from.
pub enum Source {
    Text(Box<Preview>),
    /// On a link in cleartext, the request itself.
    Request(Box<dyn Read + Send>),
}

/// A preview that the application has asked for.
pub struct Job {
    /// It comes once the text has been extracted. The connection stays open for it meanwhile.
    pub source: oneshot::Receiver<Source>,
    pub waiting: Waiting,
    pub reply: oneshot::Sender<Result<(), Error>>,
}

#[derive(Default)]
pub struct Previews {
    pub previewing: Previewing,
    /// `None` if previews have no tags.
    make_blind: Option<MakeBlind>,
    pub jobs: VecDeque<Job>,
    active: Option<Box<Active>>,
    /// How many of the stream's own uploads have passed.
    pub passed: u64,
}

struct Active {
    /// `None` once all of it has been read.
    source: Option<Source>,
    /// `None` for one of the stream's own uploads.
    reply: Option<oneshot::Sender<Result<(), Error>>>,
    /// The first frame, until there is something to send. A preview with no tag and no report sends nothing.
    start: Option<PreviewStart>,
    blind: Option<Blind>,
    reporting: Option<Reporting>,
    decoded: Decoded,
    unjudged: usize,
}

impl Previews {
    pub fn new(previewing: Previewing, make_blind: Option<MakeBlind>) -> Self {
        Self { previewing, make_blind, ..Self::default() }
    }

    /// Whether one of the stream's own uploads has ended, and no preview has begun.
    pub fn is_due(&self, tagging: &Tagging) -> bool {
        self.active.is_none() && self.passed < tagging.upload_count()
    }

    /// Whether a preview is running or awaited.
    pub fn is_busy(&self) -> bool {
        self.active.is_some() || !self.jobs.is_empty()
    }

    /// Does one batch's work, if there is any and the link has room. Says whether it did.
    pub fn step(&mut self, port: &Port, tagging: &mut Tagging) -> Result<bool, Error> {
        let Some(active) = &mut self.active else {
            self.active = self.next(tagging);
            return Ok(self.active.is_some());
        };
        if active.source.is_none() && active.unjudged == 0 {
            if active.start.is_none() {
                port.send(Frame::PreviewEnd);
            }
            self.conclude(Ok(()));
            return Ok(true);
        }
        let has_room =
            active.unjudged < limits::MAX_PREVIEW_BATCHES && port.backlog() < limits::OUTBOX_LEN;
        if has_room && active.source.is_some() {
            active.send_batch(port).map(|()| true)
        } else {
            Ok(false)
        }
    }

    /// Handles the middlebox's ask or verdict.
    pub fn handle(&mut self, port: &Port, frame: Frame) -> Result<(), Error> {
        let active =
            self.active.as_mut().filter(|active| active.unjudged > 0).ok_or(wire::UNEXPECTED)?;
        match (frame, &mut active.blind) {
            (Frame::PreviewAsk(_), _) if port.backlog() > 2 * limits::MAX_FRAME_LEN => {
                return Err(Reason::Limit.into());
            }
            (Frame::PreviewAsk(ask), Some(blind)) if ask.direction == ToServer => {
                port.send(Frame::PreviewAnswer(blind.answer(&ask)?))
            }
            (Frame::PreviewVerdict(None), blind) => {
                active.unjudged -= 1;
                blind.iter_mut().for_each(|blind| blind.pass(ToServer));
            }
            (Frame::PreviewVerdict(Some(block)), _) if active.reply.is_some() => {
                self.conclude(Err(Error::Blocked(block)))
            }
            _ => return Err(wire::UNEXPECTED),
        }
        Ok(())
    }

    fn next(&mut self, tagging: &mut Tagging) -> Option<Box<Active>> {
        let (source, waiting, reply) = match tagging.take_upload() {
            Some(upload) => {
                let waiting = Waiting::Batch(upload.message);
                (Source::Text(blocking(|| upload.extract()).into()), waiting, None)
            }
            None => {
                self.jobs.retain(|job| !job.reply.is_closed());
                let mut ready = self.jobs.iter_mut().map(|job| job.source.try_recv()).enumerate();
                let (nth, source) = ready.find_map(|(nth, source)| Some((nth, source.ok()?)))?;
                self.jobs.remove(nth).map(|job| (source, job.waiting, Some(job.reply)))?
            }
        };
        let nonce = self.make_blind.as_ref().map(|_| random());
        Some(Box::new(Active {
            source: Some(source),
            reply,
            start: Some(PreviewStart { nonce, waiting }),
            blind: self.make_blind.as_ref().zip(nonce).map(|(make, nonce)| make(nonce)),
            reporting: tagging.reporting().map(|rules| rules.for_preview(nonce.is_some())),
            decoded: Decoded::default(),
            unjudged: 0,
        }))
    }

    fn conclude(&mut self, verdict: Result<(), Error>) {
        match self.active.take().and_then(|active| active.reply) {
            Some(reply) => _ = reply.send(verdict),
            None => self.passed += 1,
        }
    }
}

impl Active {
    fn send_batch(&mut self, port: &Port) -> Result<(), Error> {
        let (mut bytes, mut reports) = (Vec::new(), Vec::new());
        let has_batch = match &mut self.source {
            Some(Source::Text(preview)) => preview.next(&mut self.decoded),
            Some(Source::Request(request)) => {
                request
                    .take(limits::MAX_TLS_LEN as u64)
                    .read_to_end(&mut bytes)
                    .map_err(|_| Reason::Storage)?
                    > 0
            }
            None => false,
        };
        if !has_batch {
            self.source = None;
            return Ok(());
        }
        if let Some(blind) = &mut self.blind {
            bytes = blind.encode(ToServer, &self.decoded)?;
        }
        if let Some(rules) = &mut self.reporting {
            let len = self.decoded.iter().map(|(_, text)| text.len()).sum();
            reports = rules.inspect(ToServer, &self.decoded, len)?;
        }
        if self.blind.is_some() || !bytes.is_empty() || !reports.is_empty() {
            self.start.take().into_iter().for_each(|start| port.send(Frame::PreviewStart(start)));
            reports
                .chunks(limits::MAX_FRAME_REPORTS)
                .for_each(|part| port.send(Frame::PreviewReports(part.into())));
            port.send(Frame::PreviewBatch(bytes));
            self.unjudged += 1;
        }
        Ok(())
    }
}
