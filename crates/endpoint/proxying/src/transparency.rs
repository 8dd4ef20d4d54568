//! The user's own record of what the middlebox has asked, and of what it has been told in reports.
//! It holds no message text.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use bb_files::{Access, EventLog, FileError};
use bb_https::{AskKind, Asked, Reported};
use bb_manifest::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// The size at which the log is rotated. One older file is kept.
const MAX_LEN: u64 = 4 << 20;

/// How many pairs of site and field keep their latest `open` line across a rotation.
const MAX_CARRIED: usize = 10_000;

/// How many pairs of site and rule keep their latest `report` line across a rotation.
const MAX_CARRIED_REPORTS: usize = 5_000;

/// The characters of a rule's message that a line has.
pub(crate) const MAX_SIGNATURE_LEN: usize = 160;

/// The `ask` of a report's line. Its `field` is the direction of the traffic.
pub(crate) const REPORT: &str = "report";

const NAMES: [&str; 2] = ["transparency.old.jsonl", "transparency.jsonl"];

/// A private file with a line of JSON for each kind of ask about each field of a connection, and one
/// for each report. Clones share it.
#[derive(Clone)]
pub struct TransparencyLog(Arc<Mutex<Log>>);

struct Log {
    folder: PathBuf,
    file: EventLog,
    /// Why the last line was lost, if it was.
    failure: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Line {
    pub time: String,
    pub site: String,
    pub ask: String,
    pub field: String,
    pub refused: bool,
    pub manifest: String,
    /// For a report: the rule's `gid:sid` and its message, and why the traffic was not judged, if it was not.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub rule: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub signature: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub gap: String,
    /// For a report of a request's host, that host.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub host: String,
}

impl TransparencyLog {
    /// The names of the log's files, the older one first.
    pub const FILES: [&str; 2] = NAMES;

    /// Opens the log in `folder`, and makes the folder if it is missing.
    pub fn open(folder: &Path) -> Result<Self, FileError> {
        bb_files::create_private_dir(folder)?;
        let file = EventLog::open(&folder.join(NAMES[1]))?;
        Ok(Self(Arc::new(Mutex::new(Log { folder: folder.into(), file, failure: None }))))
    }

    /// The path of the current log file.
    pub fn path(&self) -> PathBuf {
        self.0.lock().folder.join(NAMES[1])
    }

    /// Appends a line. A failure is reported through `tracing` and on the page.
    pub fn record(&self, asked: &Asked) {
        let ask = match asked.kind {
            AskKind::Confirm => "confirm",
            AskKind::Scan => "scan",
            _ => "open",
        };
        self.write(&Line {
            time: Timestamp::now().to_string(),
            site: asked.site.clone(),
            ask: ask.into(),
            field: asked.field.to_string(),
            refused: asked.is_refused,
            manifest: hex::encode(asked.manifest),
            ..Line::default()
        });
    }

    /// Appends the line for a report.
    pub fn record_report(&self, reported: &Reported) {
        let rule = reported.rule.as_ref();
        let message = rule.map_or("", |(.., message)| message);
        self.write(&Line {
            time: Timestamp::now().to_string(),
            site: reported.site.clone(),
            ask: REPORT.into(),
            field: reported.direction.to_string(),
            refused: false,
            manifest: hex::encode(reported.manifest),
            rule: rule.map(|(gid, sid, _)| format!("{gid}:{sid}")).unwrap_or_default(),
            signature: message.chars().take(MAX_SIGNATURE_LEN).collect(),
            gap: reported.gap.clone().unwrap_or_default(),
            host: reported.host.clone().unwrap_or_default(),
        });
    }

    fn write(&self, line: &Line) {
        let mut log = self.0.lock();
        if let Err(error) = log.append(line)
            && log.failure.replace(error.to_string()).is_none()
        {
            tracing::error!(
                "cannot write the transparency log in {}: {error}",
                log.folder.display()
            );
        }
    }

    /// Reads all lines, oldest first, and the cause if some could not be written.
    pub(crate) fn read(&self) -> (Vec<Line>, Option<String>) {
        let log = self.0.lock();
        (NAMES.iter().flat_map(|name| log.lines(name)).collect(), log.failure.clone())
    }
}

impl Log {
    /// Rotates the log. Old `open` and `report` lines are kept, or a flood of others could push them out.
    fn rotate(&self) -> io::Result<()> {
        let mut opened = HashSet::new();
        let mut reported = HashSet::new();
        let mut kept = Vec::new();
        for line in self.lines(NAMES[0]).into_iter().rev() {
            let (seen, most) = match &line.ask[..] {
                "open" if !line.refused => (&mut opened, MAX_CARRIED),
                REPORT => (&mut reported, MAX_CARRIED_REPORTS),
                _ => continue,
            };
            let key = (line.site.clone(), line.field.clone(), line.rule.clone(), line.host.clone());
            if seen.len() < most && seen.insert(key) {
                kept.push(format!("{}\n", serde_json::to_string(&line)?).into_bytes());
            }
        }
        kept.reverse();
        kept.push(bb_files::read(&self.folder.join(NAMES[1]), 2 * MAX_LEN)?);
        bb_files::replace(&self.folder.join(NAMES[0]), &kept.concat(), Access::Private)?;
        fs::remove_file(self.folder.join(NAMES[1]))
    }

    /// Reads one file of the log, and skips damaged lines.
    fn lines(&self, name: &str) -> Vec<Line> {
        let bytes = bb_files::read(&self.folder.join(name), 4 * MAX_LEN).unwrap_or_default();
        bytes
            .split(|&byte| byte == b'\n')
            .filter_map(|line| serde_json::from_slice(line).ok())
            .collect()
    }

    fn append(&self, line: &Line) -> io::Result<()> {
        if self.folder.join(NAMES[1]).metadata().is_ok_and(|file| file.len() >= MAX_LEN) {
            self.rotate()?;
        }
        // The file is opened for each line, so that the user can delete it at any time.
        self.file.reopen()?;
        self.file.write(format!("{}\n", serde_json::to_string(line)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_asks_is_bounded_and_does_not_push_out_an_opening() {
        let dir = tempfile::tempdir().unwrap();
        let log = TransparencyLog::open(dir.path()).unwrap();
        let line =
            |ask: &str, len| Line { site: "s".repeat(len), ask: ask.into(), ..Line::default() };
        log.0.lock().append(&line("open", 1)).unwrap();
        (0..40).for_each(|_| log.0.lock().append(&line("scan", MAX_LEN as usize / 8)).unwrap());
        let lines = log.read().0;
        assert!(lines[0].ask == "open" && lines.len() <= 17);
    }
}
