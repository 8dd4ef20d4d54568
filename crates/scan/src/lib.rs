//! Runs rules on a packet capture: in plaintext, or through the real blind protocol in memory.

mod capture;
mod replay;

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bb_decrypt::{Event, Reassembler};
use bb_engine::{Enforcement, Evaluator, Eve, Finding, Flow, Plaintext, Program, TextIndex};
use bb_manifest::{Direction, PerDirection};
use bb_ruleset::{Rule, RuleSet};

pub use capture::{CaptureError, Counts};
use replay::Replayer;

/// A connection's holes are filled with up to this many zeros, which keeps a body's framing.
const MAX_FILL: u64 = 1 << 20;

/// How connections are inspected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Via {
    /// In plaintext.
    Plain,
    /// By a solo client, a middlebox and a server, under the `classic` profile.
    Classic,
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

/// One connection's inspection.
trait Inspection {
    /// Takes a direction's next bytes, or with `None` its clean end. An error ends the inspection.
    fn take(
        &mut self,
        direction: Direction,
        bytes: Option<&[u8]>,
        now: SystemTime,
    ) -> Result<Vec<Finding>, Lost>;
}

/// The connection can no longer be followed.
struct Lost;

impl Inspection for Plaintext {
    fn take(
        &mut self,
        direction: Direction,
        bytes: Option<&[u8]>,
        now: SystemTime,
    ) -> Result<Vec<Finding>, Lost> {
        self.set_time(now);
        match bytes {
            Some(bytes) => self.inspect(direction, bytes).map_err(|_| Lost),
            None => Ok(self.finish(direction)),
        }
    }
}

/// Rules, ready for captures. Nothing is blocked, so every match is logged.
pub struct Scanner {
    program: Arc<Program>,
    method: Method,
}

enum Method {
    Plain(Arc<TextIndex>),
    Replay(Box<Replayer>),
}

/// Where events go.
pub struct Logs<'a> {
    /// EVE JSON.
    pub eve: &'a mut dyn Write,
    /// Alerts as lines of `fast.log`.
    pub fast: &'a mut dyn Write,
}

impl Scanner {
    /// Indexes the rules, or compiles them under keys that last as long as the scanner.
    pub fn new(rules: &RuleSet, via: Via) -> Result<Self, ScanError> {
        let unusable = |cause: &dyn std::error::Error| ScanError::Rules(cause.to_string());
        if via == Via::Classic {
            let (program, replayer) = Replayer::new(rules).map_err(|cause| unusable(&cause))?;
            return Ok(Self { program: program.into(), method: Method::Replay(replayer.into()) });
        }
        let program = Program::new(rules.rules().cloned().collect());
        let index = TextIndex::new(&program).map_err(|cause| unusable(&cause))?;
        Ok(Self { program: program.into(), method: Method::Plain(index.into()) })
    }

    /// The rules that run.
    pub fn rules(&self) -> &[Rule] {
        self.program.rules()
    }

    /// Scans a pcap or pcapng file, gzipped or not. A damaged one is scanned as far as it goes.
    pub fn scan(&self, capture: impl Read, logs: Logs<'_>) -> Result<Counts, ScanError> {
        let mut scan =
            Scan { scanner: self, logs, open: HashMap::new(), now: UNIX_EPOCH, written: Ok(()) };
        let (mut reassembler, mut counts) = (Reassembler::default(), Counts::default());
        let outcome = capture::read(capture, &mut counts, &mut |segment, time| {
            // EVE's timestamps end with the year 9999.
            scan.now = UNIX_EPOCH + time.min(Duration::from_secs(bb_manifest::Timestamp::MAX.0));
            reassembler.push(segment, time, &mut |id, event| scan.handle(id, event));
        });
        reassembler.finish(&mut |id, event| scan.handle(id, event));
        scan.written.map_err(ScanError::Output)?;
        Ok(outcome.map(|()| counts)?)
    }

    fn open(&self, flow: Flow) -> Box<dyn Inspection> {
        let evaluator = Evaluator::new(self.program.clone(), flow, Enforcement::Alert);
        match &self.method {
            Method::Plain(index) => Box::new(Plaintext::new(index.clone(), evaluator)),
            Method::Replay(replayer) => Box::new(replayer.open(evaluator)),
        }
    }
}

struct Scan<'a, 'b> {
    scanner: &'a Scanner,
    logs: Logs<'b>,
    open: HashMap<u64, Followed>,
    now: SystemTime,
    written: io::Result<()>,
}

struct Followed {
    eve: Eve,
    inspection: Box<dyn Inspection>,
    has_ended: PerDirection<bool>,
    filled: u64,
}

impl Scan<'_, '_> {
    fn handle(&mut self, id: u64, event: Event) {
        match event {
            _ if self.written.is_err() => {}
            Event::Open(client, server) => {
                let eve = Eve { flow_id: id, flow: Flow { client, server }, labels: Vec::new() };
                let inspection = self.scanner.open(eve.flow);
                self.open.insert(
                    id,
                    Followed { eve, inspection, has_ended: PerDirection::default(), filled: 0 },
                );
            }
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
                self.open.remove(&id);
            }
        }
    }

    fn feed(&mut self, id: u64, direction: Direction, bytes: Option<&[u8]>) {
        let Some(mut followed) = self.open.remove(&id) else { return };
        if !followed.has_ended[direction] {
            followed.has_ended[direction] = bytes.is_none();
            match followed.inspection.take(direction, bytes, self.now) {
                Ok(findings) => self.log(&followed.eve, direction, findings),
                Err(Lost) => {
                    return self.anomaly(&followed.eve, direction, "undecided.connection_lost");
                }
            }
        }
        self.open.insert(id, followed);
    }

    fn note(&mut self, id: u64, direction: Direction, name: &str) {
        if let Some(eve) = self.open.get(&id).map(|followed| followed.eve.clone()) {
            self.anomaly(&eve, direction, name);
        }
    }

    fn log(&mut self, eve: &Eve, direction: Direction, findings: Vec<Finding>) {
        for finding in findings {
            match finding {
                Finding::Gap { gap, .. } => self.anomaly(eve, direction, &gap.to_string()),
                Finding::Alert { rule, message, .. } => {
                    let rule = &self.scanner.rules()[rule];
                    self.write(
                        eve.alert(self.now, direction, rule, message, false),
                        eve.fast(self.now, direction, rule, false),
                    );
                }
            }
        }
    }

    fn anomaly(&mut self, eve: &Eve, direction: Direction, name: &str) {
        self.write(eve.anomaly(self.now, direction, name, false), String::new());
    }

    fn write(&mut self, eve: String, fast: String) {
        if self.written.is_ok() {
            self.written = self
                .logs
                .eve
                .write_all(eve.as_bytes())
                .and_then(|()| self.logs.fast.write_all(fast.as_bytes()));
        }
    }
}
