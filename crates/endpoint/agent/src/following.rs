//! Reads key logs as they are written. A log is a file, or a pipe so that no key reaches the disk.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use bb_files::FileError;
use bb_key_sharing::{Entry, StrongSwanLog, limits};
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher};
use zeroize::Zeroizing;

use crate::Agent;

/// How often an idle file is checked for replacement. The watcher follows the old file, so it misses a
/// new one that is made after that was deleted or moved away.
const RECHECK_PERIOD: Duration = Duration::from_millis(500);

/// The format of a followed file.
#[derive(Clone, Copy)]
pub enum Log {
    /// A key log for TLS, SSH or ESP.
    Keys,
    /// The log of strongSwan's charon.
    StrongSwan,
}

/// Splits bytes into lines. An overlong line is truncated, to bound memory.
#[derive(Default)]
pub struct Lines(Zeroizing<Vec<u8>>);

impl Lines {
    pub fn push(&mut self, bytes: &[u8], mut on_line: impl FnMut(&str)) {
        for part in bytes.split_inclusive(|byte| b"\r\n".contains(byte)) {
            let room = (limits::MAX_LINE_LEN + 1).saturating_sub(self.0.len());
            self.0.reserve(room);
            self.0.extend(part.iter().take(room));
            if matches!(part, [.., b'\r' | b'\n']) {
                let line = String::from_utf8_lossy(&self.0);
                if line.len() > 1 {
                    on_line(&line);
                }
                self.0.clear();
            }
        }
    }
}

impl Agent {
    /// Reads a file or pipe from its start, on a new thread. If `path` is missing, makes a pipe there.
    pub fn follow(&self, path: &Path, log: Log) -> Result<(), FileError> {
        let agent = self.clone();
        let own = PathBuf::from(path);
        let mut file = open(path).map_err(|cause| FileError::new("follow", path, cause))?;
        std::thread::spawn(move || {
            loop {
                match agent.read(file, &own, log).and_then(|()| open(&own)) {
                    Ok(next) => file = next,
                    Err(cause) => {
                        return tracing::error!("{} is no longer followed: {cause}", own.display());
                    }
                }
            }
        });
        Ok(())
    }

    /// Registers each line's secrets. Returns once the file has been replaced or truncated.
    fn read(&self, mut file: File, path: &Path, log: Log) -> io::Result<()> {
        let mut buffer = Zeroizing::new(vec![0; 1 << 14]);
        let mut lines = Lines::default();
        let mut charon = StrongSwanLog::default();
        let (_watcher, changes) = watch(path).map_err(io::Error::other)?;
        let inode = file.metadata()?.ino();
        let mut position = 0;
        loop {
            let len = file.read(&mut buffer)?;
            position += len as u64;
            lines.push(&buffer[..len], |line| match log {
                Log::StrongSwan => {
                    charon.read(line).into_iter().for_each(|entry| self.register(entry))
                }
                Log::Keys => match Entry::read(line) {
                    Ok(Some(entry)) => self.register(entry),
                    Ok(None) => {}
                    Err(cause) => {
                        let warning =
                            format!("a line of {} is passed over: {cause}", path.display());
                        self.with(|state, _| state.warn_once(warning))
                    }
                },
            });
            if len == 0 {
                if path.metadata().is_ok_and(|now| now.ino() != inode || now.len() < position) {
                    return Ok(());
                }
                _ = changes.recv_timeout(RECHECK_PERIOD);
            }
        }
    }
}

/// Opens `path`, and first makes a pipe there if it is missing. A pipe is opened for writing too, so
/// that reads do not reach its end each time a writer closes it.
fn open(path: &Path) -> io::Result<File> {
    if !path.exists() {
        mkfifo(path, Mode::S_IRUSR | Mode::S_IWUSR)?;
    }
    match path.metadata()?.file_type() {
        kind if kind.is_fifo() || kind.is_file() => {
            File::options().read(true).write(kind.is_fifo()).open(path)
        }
        _ => Err(io::Error::other("it is neither a file nor a pipe")),
    }
}

/// Signals changes to `path` until the watcher is dropped. At most one signal is queued.
fn watch(path: &Path) -> notify::Result<(RecommendedWatcher, mpsc::Receiver<()>)> {
    let (sender, changes) = mpsc::sync_channel(1);
    let mut watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
        // Opening or reading the file must not wake the reader, or it could wake itself for ever.
        if !event.is_ok_and(|event| event.kind.is_access()) {
            _ = sender.try_send(());
        }
    })?;
    watcher.watch(path, RecursiveMode::NonRecursive)?;
    Ok((watcher, changes))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;
    use std::time::Instant;

    use tempfile::TempDir;

    use super::*;
    use crate::{Ledger, Permissions};

    /// Starts an agent that follows a file with `text`, or a path that does not exist.
    fn follow(text: Option<&str>) -> (Agent, PathBuf, TempDir) {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("keylog");
        if let Some(text) = text {
            fs::write(&path, text).unwrap();
        }
        let permissions = Permissions::at(dir.path().join("permissions.conf"));
        let agent = Agent::new(None, permissions, Ledger::open(dir.path()).unwrap());
        agent.follow(&path, Log::Keys).unwrap();
        (agent, path, dir)
    }

    fn key_line(session: usize) -> String {
        format!("CLIENT_RANDOM {session:064x} {}\n", "ab".repeat(48))
    }

    fn append(path: &Path, text: &str) {
        File::options().append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
    }

    #[track_caller]
    fn await_sessions(agent: &Agent, count: usize) {
        let start = Instant::now();
        while agent.with(|state, _| state.granter.subjects().count()) != count {
            assert!(start.elapsed() < Duration::from_secs(10), "there are not {count} sessions");
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    #[test]
    fn lines_added_to_a_file_are_read_without_waiting_for_the_recheck() {
        let (agent, path, _dir) = follow(Some(&key_line(1)));
        await_sessions(&agent, 1);
        let start = Instant::now();
        for session in 2..=21 {
            let line = key_line(session);
            append(&path, &line[..30]);
            append(&path, &line[30..]);
            await_sessions(&agent, session);
        }
        // With no watcher, each of the 20 lines would take a whole period.
        assert!(start.elapsed() < 5 * RECHECK_PERIOD);
    }

    #[test]
    fn a_replaced_or_truncated_file_is_read_from_its_start() {
        let (agent, path, dir) = follow(Some(&key_line(1)));
        await_sessions(&agent, 1);
        let next = dir.path().join("next");
        fs::write(&next, key_line(2) + &key_line(3)).unwrap();
        fs::rename(next, &path).unwrap();
        await_sessions(&agent, 3);
        fs::write(&path, key_line(4)).unwrap();
        await_sessions(&agent, 4);
    }

    #[test]
    fn a_missing_file_becomes_a_private_pipe_that_outlasts_its_writers() {
        let (agent, path, _dir) = follow(None);
        let pipe = path.metadata().unwrap();
        assert!(pipe.file_type().is_fifo());
        assert_eq!(pipe.mode() & 0o777, 0o600);
        for session in 1..=2 {
            append(&path, &key_line(session));
            await_sessions(&agent, session);
        }
    }

    #[test]
    fn a_bad_line_is_reported_and_the_next_is_read() {
        let (agent, ..) = &follow(Some(&format!("CLIENT_RANDOM not hex\n{}", key_line(1))));
        await_sessions(agent, 1);
        let warnings = agent.with(|state, _| Vec::from_iter(state.warned.clone()));
        assert!(matches!(&warnings[..], [only] if only.contains("is passed over")), "{warnings:?}");
    }

    #[test]
    fn reading_a_file_does_not_signal_a_change() {
        let file = tempfile::NamedTempFile::new().unwrap();
        append(file.path(), "text");
        let (_watcher, changes) = watch(file.path()).unwrap();
        fs::read(file.path()).unwrap();
        assert!(changes.recv_timeout(Duration::from_millis(100)).is_err());
        append(file.path(), "more");
        assert!(changes.recv_timeout(Duration::from_secs(10)).is_ok());
    }
}
