//! A log that holds whole lines, through full disks, crashes and rotation.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Access, FileError};

/// A log of events, one a line. Clones share it.
#[derive(Clone)]
pub struct EventLog {
    sink: Arc<Mutex<Sink>>,
    copy: Option<Arc<Copier>>,
}

type Copier = dyn Fn(&[u8]) + Send + Sync;

struct Sink {
    output: Output,
    /// The error of the last write, if it failed.
    failure: Option<io::ErrorKind>,
    ends_in_mid_line: bool,
}

enum Output {
    File(File, PathBuf, Access),
    Stream(Box<dyn Write + Send>),
}

impl EventLog {
    /// A log on any writer.
    pub fn new(output: impl Write + Send + 'static) -> Self {
        let output = Output::Stream(Box::new(output));
        Self::of(Sink { output, failure: None, ends_in_mid_line: false })
    }

    fn of(sink: Sink) -> Self {
        Self { sink: Arc::new(sink.into()), copy: None }
    }

    /// Also gives each record to `copy`, which must not block. Only the log itself decides whether a write fails.
    pub fn with_copy(self, copy: impl Fn(&[u8]) + Send + Sync + 'static) -> Self {
        Self { copy: Some(Arc::new(copy)), ..self }
    }

    /// A log that appends to a file. A new file is private to its owner.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        Sink::open(path, Access::Private).map(Self::of)
    }

    /// A log that appends to a file. A new file can be read by its group, as log shippers need.
    pub fn open_for_group(path: &Path) -> Result<Self, FileError> {
        Sink::open(path, Access::Group).map(Self::of)
    }

    /// Opens the log's path again, as after rotation. On failure it keeps the file that it has.
    pub fn reopen(&self) -> Result<(), FileError> {
        let mut sink = self.sink.lock();
        if let Output::File(_, path, access) = &sink.output {
            *sink = Sink { failure: sink.failure, ..Sink::open(path, *access)? };
        }
        Ok(())
    }

    /// Why the last write failed, if it did.
    pub fn failure(&self) -> Option<io::ErrorKind> {
        self.sink.lock().failure
    }

    /// Writes one whole record before it returns. The start of a failure is also reported through
    /// `tracing`.
    pub fn write(&self, record: impl AsRef<[u8]>) -> io::Result<()> {
        let mut sink = self.sink.lock();
        if let Some(copy) = &self.copy {
            copy(record.as_ref());
        }
        let outcome = sink.append(record.as_ref());
        match (&outcome, sink.failure) {
            (Err(error), None) => tracing::error!("cannot write a log: {error}"),
            (Ok(()), Some(_)) => tracing::info!("the log can be written again"),
            _ => {}
        }
        sink.failure = outcome.as_ref().err().map(io::Error::kind);
        outcome
    }
}

impl Sink {
    fn open(path: &Path, access: Access) -> Result<Self, FileError> {
        let file = crate::append(path, access)?;
        let ends_in_mid_line = path.is_file() && last_byte(path).is_ok_and(|last| last != b'\n');
        Ok(Self {
            output: Output::File(file, path.into(), access),
            failure: None,
            ends_in_mid_line,
        })
    }

    fn append(&mut self, record: &[u8]) -> io::Result<()> {
        let repaired = self.ends_in_mid_line.then(|| [b"\n", record].concat());
        let bytes = repaired.as_deref().unwrap_or(record);
        let outcome = match &mut self.output {
            Output::Stream(stream) => stream.write_all(bytes).and_then(|()| stream.flush()),
            Output::File(file, ..) => {
                let len = file.metadata()?.len();
                let outcome = file.write_all(bytes);
                if outcome.is_err() && file.set_len(len).is_ok() {
                    return outcome;
                }
                outcome
            }
        };
        self.ends_in_mid_line = outcome.is_err();
        outcome
    }
}

fn last_byte(path: &Path) -> io::Result<u8> {
    let mut file = File::open(path)?;
    let mut last = [0];
    file.seek(SeekFrom::End(-1))?;
    file.read_exact(&mut last)?;
    Ok(last[0])
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_torn_line_spoils_no_other_and_rotation_loses_none() {
        let folder = tempfile::tempdir().unwrap();
        let [path, rotated] = ["eve.json", "eve.json.1"].map(|name| folder.path().join(name));
        fs::write(&path, "whole\nto").unwrap();
        let log = EventLog::open(&path).unwrap();
        log.write("first\n").unwrap();
        fs::rename(&path, &rotated).unwrap();
        log.write("second\n").unwrap();
        log.reopen().unwrap();
        log.write("third\n").unwrap();
        assert_eq!(fs::read_to_string(rotated).unwrap(), "whole\nto\nfirst\nsecond\n");
        assert_eq!(fs::read_to_string(path).unwrap(), "third\n");
    }
}
