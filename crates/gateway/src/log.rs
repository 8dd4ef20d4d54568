use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use bb_files::FileError;

/// Where EVE lines go. Clones share it.
#[derive(Clone)]
pub struct EventLog(Arc<Mutex<Sink>>);

struct Sink {
    output: Box<dyn Write + Send>,
    /// Whether a failed write may have left half a line.
    is_torn: bool,
}

impl EventLog {
    /// A log on any writer.
    pub fn new(output: impl Write + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(Sink { output: Box::new(output), is_torn: false })))
    }

    /// A log that appends to a file. A new file is private to its owner.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.create(true).append(true).open(path);
        file.map(Self::new).map_err(|cause| FileError::new("open", path, cause))
    }

    /// Writes one whole record before it returns. A failure is also reported through `tracing`.
    pub fn write(&self, record: impl AsRef<[u8]>) -> io::Result<()> {
        let mut sink = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let repair: &[u8] = if sink.is_torn { b"\n" } else { b"" };
        let written =
            [repair, record.as_ref()].into_iter().try_for_each(|part| sink.output.write_all(part));
        let outcome = written.and_then(|()| sink.output.flush());
        sink.is_torn = outcome.is_err();
        outcome.inspect_err(|error| tracing::error!("cannot write a log: {error}"))
    }
}
