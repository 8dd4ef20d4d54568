//! The record of which sessions' keys were shared with which middleboxes.

use std::io;
use std::path::{Path, PathBuf};

use bb_files::{EventLog, FileError};
use bb_key_sharing::{Access, Policy, Sharing};
use bb_manifest::Timestamp;
use serde_json::{Value, json};

/// The size at which the file is rotated. One older file is kept.
const MAX_LEN: u64 = 16 << 20;

/// A file with a line of JSON for each session and middlebox. It holds no key.
pub struct Ledger {
    path: PathBuf,
    log: EventLog,
}

impl Ledger {
    /// Opens the ledger in the agent's `folder`.
    pub fn open(folder: &Path) -> Result<Self, FileError> {
        let [_, path] = paths(folder);
        Ok(Self { log: EventLog::open(&path)?, path })
    }

    /// Reads the records of the ledger in `folder`, oldest first.
    pub fn read(folder: &Path) -> Result<Vec<Value>, FileError> {
        let mut records = Vec::new();
        for path in paths(folder).iter().filter(|path| path.exists()) {
            let bytes = bb_files::read(path, 2 * MAX_LEN)?;
            let lines = bytes.split(|&byte| byte == b'\n');
            records.extend(lines.flat_map(serde_json::from_slice::<Value>));
        }
        Ok(records)
    }

    pub(crate) fn record(&self, sharing: &Sharing) -> io::Result<()> {
        match self.path.metadata() {
            Ok(file) if file.len() < MAX_LEN => {}
            found => {
                _ = found.and_then(|_| {
                    std::fs::rename(&self.path, &paths(&self.path.with_file_name(""))[0])
                });
                self.log.reopen()?;
            }
        }
        let request = &sharing.request;
        let reader = |(access, to): &(Access, Policy)| json!({ "to": to.to_string(), "access": access.to_string() });
        let record = json!({
            "time": Timestamp::now().to_string(),
            "middlebox": request.middlebox.name(),
            "key": request.middlebox.key().fingerprint(),
            "protocol": request.protocol.to_string(),
            "destinations": Vec::from_iter(request.hosts.iter().map(|host| host.host())),
            "audience": Vec::from_iter(sharing.audience.iter().map(reader)),
            "attested": sharing.is_attested,
            "aead": request.is_aead,
        });
        self.log.write(format!("{record}\n"))
    }
}

fn paths(folder: &Path) -> [PathBuf; 2] {
    ["shared.1.jsonl", "shared.jsonl"].map(|name| folder.join(name))
}
