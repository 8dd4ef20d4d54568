//! Runs rules on a packet capture: in plaintext, or through the real blind protocol in memory.

mod inspection;
mod meter;
mod survey;

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

use bb_decrypt::{Event, Reassembler, Segment};
use bb_engine::{Enforcement, Eve, Flow, OnText};
use bb_gateway::Logs;
use bb_harness::Lab;
use bb_manifest::{Direction, PerDirection};
use bb_ruleset::{Choices, Model, Packet, Rule, RuleSet, Stage};

pub use bb_capture::{CaptureError, Counts};
use inspection::Inspection;
pub use survey::Stats;
use survey::Survey;

/// A connection's holes are filled with up to this many zeros, which keeps a body's framing.
const MAX_FILL: u64 = 1 << 20;

/// How connections are inspected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Via {
    /// In plaintext.
    Plain,
    /// By a solo client, a middlebox and a server, under the profile of the choices.
    Blind,
}

/// Why a scan did not finish.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ScanError {
    /// The rules cannot be indexed or compiled.
    #[error("cannot use the rules: {0}")]
    Rules(String),
    /// The capture cannot be read.
    #[error(transparent)]
    Capture(#[from] CaptureError),
    /// An event cannot be written.
    #[error("cannot write an event: {0}")]
    Output(io::Error),
}

/// Rules, ready for captures. Nothing is blocked, so every match is logged.
pub struct Scanner {
    /// The rules that read the captured bytes themselves.
    on_capture: OnText,
    /// One deployment, and so one preparation, for all connections.
    lab: Option<Lab>,
    survey: Option<Survey>,
}

impl Scanner {
    /// Indexes the rules, or compiles them under keys that last as long as the scanner. A plain scan
    /// takes only its depth from `choices`.
    pub fn new(
        mut rules: RuleSet,
        via: Via,
        choices: &Choices,
        harmless: Model,
    ) -> Result<Self, ScanError> {
        let unusable = |cause: &dyn std::error::Error| ScanError::Rules(cause.to_string());
        let (on_capture, lab) = match via {
            Via::Plain => (rules.into_rules(), None),
            Via::Blind => {
                // These must see the capture's packets and handshakes, and not the replay's.
                let mut outer = bb_ruleset::fit(&rules, choices, &harmless).rules;
                outer.retain(|rule| rule.stage == Stage::Handshake);
                outer.iter().for_each(|rule| rules.remove(rule));
                let lab = Lab::try_with(&rules, Enforcement::Alert, |own| {
                    (own.choices, own.harmless) = (*choices, harmless)
                });
                (outer, Some(lab.map_err(|cause| unusable(&cause))?))
            }
        };
        Ok(Self {
            on_capture: OnText::new(on_capture, choices.depth).map_err(|cause| unusable(&cause))?,
            lab,
            survey: None,
        })
    }

    /// Has a blind scan count its [`Stats`] too.
    pub fn measuring(self) -> Result<Self, ScanError> {
        let survey = self.lab.as_ref().map(|lab| Survey::new(&lab.bundle)).transpose();
        Ok(Self { survey: survey.map_err(|cause| ScanError::Rules(cause.to_string()))?, ..self })
    }

    /// The rules that run.
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.on_capture
            .rules()
            .iter()
            .chain(self.lab.iter().flat_map(|lab| &lab.bundle.secret().rules))
    }

    /// Scans a pcap or pcapng file, gzipped or not, and dates events by its packets. A damaged one is
    /// scanned as far as it goes.
    pub fn scan(&self, capture: impl Read, mut logs: Logs) -> Result<(Counts, Stats), ScanError> {
        let now = Arc::new(Mutex::new(UNIX_EPOCH));
        let clock = now.clone();
        logs.clock = Arc::new(move || *clock.lock().unwrap_or_else(PoisonError::into_inner));
        let mut scan = Scan {
            scanner: self,
            logs: &logs,
            open: HashMap::new(),
            packet: Packet::DATA,
            stats: Stats::default(),
        };
        let (mut reassembler, mut counts) = (Reassembler::default(), Counts::default());
        let outcome = bb_capture::read(capture, &mut counts, &mut |segment, time| {
            // EVE's timestamps end with the year 9999.
            let latest = Duration::from_secs(bb_manifest::Timestamp::MAX.0);
            *now.lock().unwrap_or_else(PoisonError::into_inner) = UNIX_EPOCH + time.min(latest);
            let Segment { flags, sequence, acknowledgement, window, .. } = segment;
            scan.packet = Packet { flags, sequence, acknowledgement, window };
            reassembler.push(segment, time, &mut |id, event| scan.handle(id, event));
        });
        reassembler.finish(&mut |id, event| scan.handle(id, event));
        scan.failure().map_or(Ok(()), |kind| Err(ScanError::Output(kind.into())))?;
        Ok(outcome.map(|()| (counts, scan.stats))?)
    }
}

struct Scan<'a> {
    scanner: &'a Scanner,
    logs: &'a Logs,
    open: HashMap<u64, Followed<'a>>,
    /// The one being reassembled.
    packet: Packet,
    stats: Stats,
}

struct Followed<'a> {
    inspection: Inspection<'a>,
    has_ended: PerDirection<bool>,
    filled: u64,
}

impl Scan<'_> {
    fn failure(&self) -> Option<io::ErrorKind> {
        self.logs.eve.failure().or_else(|| self.logs.fast.as_ref()?.failure())
    }

    fn handle(&mut self, id: u64, event: Event) {
        match event {
            _ if self.failure().is_some() => {}
            Event::Open(client, server) => {
                let eve = Eve {
                    flow_id: id,
                    flow: Flow { client, server },
                    carrier: None,
                    labels: Vec::new(),
                };
                let inspection = Inspection::new(
                    eve,
                    self.logs,
                    &self.scanner.on_capture,
                    self.scanner.lab.as_ref(),
                    self.scanner.survey.as_ref(),
                );
                self.open.insert(
                    id,
                    Followed { inspection, has_ended: PerDirection::default(), filled: 0 },
                );
            }
            Event::Segment(direction) => self
                .open
                .get_mut(&id)
                .into_iter()
                .for_each(|followed| followed.inspection.packet(direction, self.packet)),
            Event::Data(direction, bytes) => self.feed(id, direction, Some(&bytes)),
            Event::End(direction) => self.feed(id, direction, None),
            Event::Hole(direction, len) => {
                self.note(id, direction, "undecided.missing_packets");
                let Some(followed) = self.open.get_mut(&id) else { return };
                let fill = len.min(MAX_FILL - followed.filled);
                followed.filled += fill;
                self.feed(id, direction, Some(&vec![0; fill as usize]));
            }
            Event::Contradiction(direction) => {
                self.note(id, direction, "undecided.overlapping_segments")
            }
            // What a capture or a reset cuts short is judged as it stands.
            Event::Close => {
                Direction::BOTH.into_iter().for_each(|direction| self.feed(id, direction, None));
                self.close(id);
            }
        }
    }

    fn feed(&mut self, id: u64, direction: Direction, bytes: Option<&[u8]>) {
        let Some(followed) =
            self.open.get_mut(&id).filter(|followed| !followed.has_ended[direction])
        else {
            return;
        };
        followed.has_ended[direction] = bytes.is_none();
        if followed.inspection.take(direction, bytes).is_err() {
            self.note(id, direction, "undecided.connection_lost");
            self.close(id);
        }
    }

    fn close(&mut self, id: u64) {
        self.open
            .remove(&id)
            .into_iter()
            .for_each(|followed| followed.inspection.add_to(&mut self.stats));
    }

    fn note(&self, id: u64, direction: Direction, name: &str) {
        if let Some(followed) = self.open.get(&id) {
            _ = self.logs.note(&followed.inspection.eve, direction, name, false);
        }
    }
}
