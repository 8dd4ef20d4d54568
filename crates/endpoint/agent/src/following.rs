//! Reads key logs as they are written: files, and pipes, with which no key reaches the disk.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bb_files::FileError;
use bb_key_sharing::{Entry, StrongSwanLog, limits};
use zeroize::Zeroizing;

use crate::Agent;

/// How often a file is looked at, to see whether it has been replaced.
const PATIENCE: Duration = Duration::from_millis(500);

/// What a followed file holds.
#[derive(Clone, Copy)]
pub enum Log {
    /// Lines of key logs.
    Keys,
    /// The log of strongSwan's charon.
    StrongSwan,
}

/// Cuts bytes into lines, and keeps no more of a line than can be used.
#[derive(Default)]
pub struct Lines(Zeroizing<Vec<u8>>);

impl Lines {
    pub fn push(&mut self, bytes: &[u8], mut take: impl FnMut(&str)) {
        for part in bytes.split_inclusive(|byte| b"\r\n".contains(byte)) {
            let room = (limits::MAX_LINE_LEN + 1).saturating_sub(self.0.len());
            self.0.reserve(room);
            self.0.extend(part.iter().take(room));
            if matches!(part, [.., b'\r' | b'\n']) {
                Some(String::from_utf8_lossy(&self.0))
                    .filter(|line| line.len() > 1)
                    .inspect(|line| take(line));
                self.0.clear();
            }
        }
    }
}

impl Agent {
    /// Follows a file or a pipe from its start, on a thread of its own. If there is none, it makes a pipe.
    pub fn follow(&self, path: &Path, log: Log) -> Result<(), FileError> {
        let (agent, own) = (self.clone(), PathBuf::from(path));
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

    /// Ends once the file has been replaced or cut.
    fn read(&self, mut file: File, path: &Path, log: Log) -> io::Result<()> {
        let (mut buffer, mut lines, mut charon) =
            (Zeroizing::new(vec![0; 1 << 14]), Lines::default(), StrongSwanLog::default());
        let (changes, inode, mut position) = (Changes::of(path)?, file.metadata()?.ino(), 0);
        loop {
            let len = file.read(&mut buffer)?;
            position += len as u64;
            lines.push(&buffer[..len], |line| match log {
                Log::StrongSwan => {
                    charon.read(line).into_iter().for_each(|entry| self.register(entry))
                }
                Log::Keys => match Entry::read(line) {
                    Ok(entry) => entry.into_iter().for_each(|entry| self.register(entry)),
                    Err(cause) => self.with(|state, _| {
                        state.say(format!("a line of {} is passed over: {cause}", path.display()))
                    }),
                },
            });
            if len == 0 {
                if path.metadata().is_ok_and(|now| now.ino() != inode || now.len() < position) {
                    return Ok(());
                }
                changes.wait()?;
            }
        }
    }
}

/// A pipe is opened for writing too, so that it does not end with each client.
fn open(path: &Path) -> io::Result<File> {
    if !path.exists() {
        let made =
            std::process::Command::new("mkfifo").args(["-m", "600", "--"]).arg(path).output()?;
        if !made.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&made.stderr).trim().to_owned()));
        }
    }
    match path.metadata()?.file_type() {
        kind if kind.is_fifo() || kind.is_file() => {
            File::options().read(true).write(kind.is_fifo()).open(path)
        }
        _ => Err(io::Error::other("it is neither a file nor a pipe")),
    }
}

#[cfg(target_os = "linux")]
struct Changes(std::os::fd::OwnedFd);

#[cfg(target_os = "linux")]
impl Changes {
    fn of(path: &Path) -> io::Result<Self> {
        use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        inotify::add_watch(
            &events,
            path,
            WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::MOVE_SELF,
        )?;
        Ok(Self(events))
    }

    fn wait(&self) -> io::Result<()> {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        let patience = Timespec::try_from(PATIENCE).ok();
        rustix::io::retry_on_intr(|| {
            poll(&mut [PollFd::new(&self.0, PollFlags::IN)], patience.as_ref())
        })?;
        _ = rustix::io::read(&self.0, &mut [0; 4096]);
        Ok(())
    }
}

#[cfg(not(target_os = "linux"))]
struct Changes;

#[cfg(not(target_os = "linux"))]
impl Changes {
    fn of(_: &Path) -> io::Result<Self> {
        Ok(Self)
    }

    fn wait(&self) -> io::Result<()> {
        std::thread::sleep(PATIENCE / 100);
        Ok(())
    }
}
