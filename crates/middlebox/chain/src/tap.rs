//! A tap: connections as pcapng, to a file or a named pipe.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::UNIX_EPOCH;

use bb_capture::Conversation;
use bb_classifier::OnFailure;
use bb_engine::Flow;
use bb_files::FileError;
use bb_manifest::Direction;
use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::limits::{MAX_TAP_QUEUE, PROBE_PERIOD, TAP_WINDOW, TOO_SLOW};

/// A running tap. Clones share it.
#[derive(Clone)]
pub struct Tap {
    /// The tap's declaration in the policy.
    pub declared: Arc<bb_classifier::Function>,
    output: Arc<Output>,
}

/// One connection's copy in a tap. Dropping this ends the connection in the capture.
struct Mirror {
    tap: Tap,
    conversation: Conversation,
}

/// The thread that writes one path, so that no connection waits for a disk or a reader.
pub struct Output {
    queue: mpsc::Sender<Command>,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    queued: usize,
    failure: Option<String>,
}

enum Command {
    Write(Vec<u8>),
    Reopen,
}

impl Tap {
    pub(crate) fn new(declared: bb_classifier::Function, output: Arc<Output>) -> Self {
        Self { declared: declared.into(), output }
    }

    /// Whether the tap's output is being written.
    pub fn is_up(&self) -> bool {
        self.output.state.borrow().failure.is_none()
    }
}

impl bb_inspector::Tap for Tap {
    fn name(&self) -> &str {
        &self.declared.name
    }

    fn may_be_skipped(&self) -> bool {
        self.declared.on_failure == OnFailure::Skip
    }

    fn mirror(&self, flow: Flow) -> Box<dyn bb_inspector::Mirror> {
        let conversation = Conversation::new(flow.client, flow.server);
        Box::new(Mirror { tap: self.clone(), conversation })
    }

    /// Waits for room in the queue. After a timeout, the tap is down until its reader catches up.
    fn room(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let has_room = |state: &State| state.queued < TAP_WINDOW || state.failure.is_some();
            let mut state = self.output.state.subscribe();
            if timeout(self.declared.timeout, state.wait_for(has_room)).await.is_err() {
                self.output.state.send_modify(|state| state.failure = Some(TOO_SLOW.into()));
            }
        })
    }
}

impl bb_inspector::Mirror for Mirror {
    fn write(&mut self, direction: Direction, bytes: &[u8], ends: bool) -> Result<(), String> {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        let blocks = self.conversation.send(direction == Direction::ToServer, bytes, ends, now);
        self.tap.output.write(blocks.map_err(|cause| cause.to_string())?)
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        let blocks = self.conversation.cut(UNIX_EPOCH.elapsed().unwrap_or_default());
        _ = self.tap.output.write(blocks.unwrap_or_default());
    }
}

impl Output {
    pub fn open(path: &Path) -> Result<Arc<Self>, FileError> {
        // Opening a pipe waits for its reader.
        let file = (!is_pipe(path)).then(|| begin(path)).transpose();
        let file = file.map_err(|cause| FileError::new("open", path, cause))?;
        let failure = file.is_none().then(|| "nothing reads its pipe".into());
        let (queue, commands) = mpsc::channel();
        let state = watch::Sender::new(State { queued: 0, failure });
        let writer = Writer { path: path.into(), file, state: state.clone() };
        thread::spawn(move || writer.run(&commands));
        Ok(Arc::new(Self { queue, state }))
    }

    /// Opens a file's path again, as after rotation.
    pub fn reopen(&self) {
        _ = self.queue.send(Command::Reopen);
    }

    fn write(&self, blocks: Vec<u8>) -> Result<(), String> {
        let mut failure = None;
        self.state.send_if_modified(|state| {
            let is_full = state.queued + blocks.len() > MAX_TAP_QUEUE;
            let overflow = || is_full.then(|| "its reader is too far behind".into());
            failure = state.failure.clone().or_else(overflow);
            state.queued += if failure.is_none() { blocks.len() } else { 0 };
            false
        });
        failure.map_or(Ok(()), Err)?;
        self.queue.send(Command::Write(blocks)).map_err(|cause| cause.to_string())
    }
}

struct Writer {
    path: PathBuf,
    file: Option<File>,
    state: watch::Sender<State>,
}

impl Writer {
    fn run(mut self, commands: &mpsc::Receiver<Command>) {
        let mut wait = std::time::Duration::ZERO;
        loop {
            let command = commands.recv_timeout(std::mem::replace(&mut wait, PROBE_PERIOD));
            let (len, outcome) = match (command, &mut self.file) {
                (Err(mpsc::RecvTimeoutError::Disconnected), _) => return,
                (Ok(Command::Write(blocks)), Some(file)) => {
                    (blocks.len(), Some(append(file, &blocks)))
                }
                (Ok(Command::Write(blocks)), None) => (blocks.len(), None),
                (Ok(Command::Reopen), Some(_)) if is_pipe(&self.path) => continue,
                (Err(_), Some(_)) => continue,
                _ => (0, Some(begin(&self.path).map(|file| self.file = Some(file)))),
            };
            if let Some(Err(_)) = outcome {
                self.file = None;
            }
            self.state.send_modify(|state| {
                state.queued -= len;
                match outcome {
                    Some(Err(cause)) => state.failure = Some(cause.to_string()),
                    Some(Ok(())) if state.queued < TAP_WINDOW => state.failure = None,
                    _ => {}
                }
            });
        }
    }
}

fn is_pipe(path: &Path) -> bool {
    path.exists() && !path.is_file() && !path.is_dir()
}

/// Starts a section, after any that are there. A new file is private to its owner.
fn begin(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.create(true).append(true).open(path)?;
    append(&mut file, &Conversation::preamble()?)?;
    Ok(file)
}

/// Appends `blocks`, or none of them: a partial block would corrupt the rest of the file.
fn append(file: &mut File, blocks: &[u8]) -> io::Result<()> {
    let len = file.metadata()?.len();
    file.write_all(blocks).inspect_err(|_| _ = file.set_len(len))
}
