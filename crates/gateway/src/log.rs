use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use bb_engine::{Eve, Finding};
use bb_files::FileError;
use bb_https::{Block, BlockCause, Error, Reason};
use bb_manifest::Direction;
use bb_ruleset::Rule;

/// Where findings go, and the clock that dates them. Clones share them.
#[derive(Clone)]
pub struct Logs {
    /// For EVE JSON.
    pub eve: EventLog,
    /// For each alert as a line of `fast.log`.
    pub fast: Option<EventLog>,
    /// The system's, or a capture's.
    pub clock: Arc<dyn Fn() -> SystemTime + Send + Sync>,
}

impl Logs {
    /// EVE alone, by the system's clock.
    pub fn new(eve: EventLog) -> Self {
        Self { eve, fast: None, clock: Arc::new(SystemTime::now) }
    }

    /// The clock's time.
    pub fn now(&self) -> SystemTime {
        (self.clock)()
    }

    /// Logs them all, and returns the first reason to end the connection.
    pub fn record(
        &self,
        eve: &Eve,
        rules: &[Rule],
        findings: impl IntoIterator<Item = (Direction, Finding)>,
    ) -> Result<(), Error> {
        let mut verdict = Ok(());
        for (direction, finding) in findings {
            let (event, alert) = eve.lines(self.now(), direction, finding, rules);
            let cause = if alert.is_some() { BlockCause::Rule } else { BlockCause::Undecided };
            // The EVE log decides whether traffic passes; this one only reports its own failure.
            self.fast.iter().zip(alert).for_each(|(log, line)| _ = log.write(line));
            // What can't be logged doesn't pass.
            let logged = self.eve.write(event).map_err(|_| Reason::Storage.into());
            let block = Error::Blocked(Block::new(cause, eve.flow_id));
            verdict = verdict.and(if finding.blocks() { Err(block) } else { logged });
        }
        verdict
    }

    /// Logs what befell a connection, as an anomaly called `name`.
    pub fn note(&self, eve: &Eve, direction: Direction, name: &str, is_ended: bool) {
        // The log reports its own failure.
        _ = self.eve.write(eve.anomaly(self.now(), direction, name, is_ended));
    }
}

/// Where EVE lines go. Clones share it.
#[derive(Clone)]
pub struct EventLog(Arc<Mutex<Sink>>);

struct Sink {
    output: Box<dyn Write + Send>,
    /// That of the last write, which may have left half a line.
    failure: Option<io::ErrorKind>,
}

impl EventLog {
    /// A log on any writer.
    pub fn new(output: impl Write + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(Sink { output: Box::new(output), failure: None })))
    }

    /// A log that appends to a file. A new file is private to its owner.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.create(true).append(true).open(path);
        file.map(Self::new).map_err(|cause| FileError::new("open", path, cause))
    }

    /// Why the last write failed, if it did.
    pub fn failure(&self) -> Option<io::ErrorKind> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).failure
    }

    /// Writes one whole record before it returns. A failure is also reported through `tracing`.
    pub fn write(&self, record: impl AsRef<[u8]>) -> io::Result<()> {
        let mut sink = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let repair: &[u8] = if sink.failure.is_some() { b"\n" } else { b"" };
        let written =
            [repair, record.as_ref()].into_iter().try_for_each(|part| sink.output.write_all(part));
        let outcome = written.and_then(|()| sink.output.flush());
        sink.failure = outcome.as_ref().err().map(io::Error::kind);
        outcome.inspect_err(|error| tracing::error!("cannot write a log: {error}"))
    }
}
