//! The file of records: JSON, one a line. Several processes append to it, each under the file's lock.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use bb_files::FileError;

use crate::record::Record;

const NAME: &str = "devices.jsonl";

pub struct Journal {
    path: PathBuf,
    /// How many bytes have been read, and the last of them, by which a file that was replaced is noticed.
    read_len: u64,
    last_line: Vec<u8>,
}

/// The journal, under its lock.
pub struct Locked<'a> {
    journal: &'a mut Journal,
    file: File,
}

impl Journal {
    pub fn new(folder: &Path) -> Self {
        Self { path: folder.join(NAME), read_len: 0, last_line: Vec::new() }
    }

    /// Whether the file may have records that have not been read.
    pub fn has_news(&self) -> bool {
        match self.path.symlink_metadata() {
            Ok(file) => file.len() != self.read_len,
            Err(error) => error.kind() != io::ErrorKind::NotFound || self.read_len > 0,
        }
    }

    /// Opens the file, or makes it, and waits for its lock.
    pub fn lock(&mut self) -> Result<Locked<'_>, FileError> {
        let file = open(&self.path).and_then(|file| file.lock().map(|()| file));
        Ok(Locked {
            file: file.map_err(|cause| FileError::new("open", &self.path, cause))?,
            journal: self,
        })
    }
}

impl Locked<'_> {
    /// The records that have not been read, and whether they are all, as the file has been replaced.
    pub fn read_new(&mut self) -> Result<(Vec<Record>, bool), FileError> {
        self.try_read_new().map_err(|cause| FileError::new("read", &self.journal.path, cause))
    }

    /// Appends `records`, and returns once they are on the disk. All before them must have been read.
    pub fn append(&mut self, records: &[Record]) -> Result<(), FileError> {
        self.try_append(records).map_err(|cause| FileError::new("write", &self.journal.path, cause))
    }

    fn try_read_new(&mut self) -> io::Result<(Vec<Record>, bool)> {
        let Journal { read_len, last_line, .. } = self.journal;
        let mut read_from = |offset| {
            let mut bytes = Vec::new();
            self.file.seek(SeekFrom::Start(offset))?;
            self.file.read_to_end(&mut bytes).map(|_| bytes)
        };
        let mut bytes = read_from(*read_len - last_line.len() as u64)?;
        let is_replaced = !bytes.starts_with(last_line);
        let (mut end, mut last) = (*read_len, &last_line[..]);
        if is_replaced {
            (bytes, end, last) = (read_from(0)?, 0, &[]);
        }
        let mut records = Vec::new();
        for line in bytes[last.len()..].split_inclusive(|&byte| byte == b'\n') {
            match serde_json::from_slice(line) {
                Ok(record) => records.push(record),
                Err(_) if line.trim_ascii().is_empty() => {}
                // A crash has cut the last line short, so its change was never confirmed.
                Err(_) if !line.ends_with(b"\n") => break,
                // The line may be a revocation, and so is never skipped.
                Err(cause) => {
                    let advice = "restore the file from a backup, or mend the line";
                    return Err(io::Error::other(format!(
                        "the line at byte {end} is damaged ({cause}); {advice}"
                    )));
                }
            }
            (end, last) = (end + line.len() as u64, line);
        }
        (*read_len, *last_line) = (end, last.to_vec());
        Ok((records, is_replaced))
    }

    fn try_append(&mut self, records: &[Record]) -> io::Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let Journal { read_len, last_line, .. } = self.journal;
        let mut text =
            Vec::from_iter(last_line.last().filter(|&&byte| byte != b'\n').map(|_| b'\n'));
        let mut line = Vec::new();
        for record in records {
            line = (serde_json::to_string(record)? + "\n").into();
            text.extend(&line);
        }
        self.file.set_len(*read_len)?;
        let written = self.file.write_all(&text).and_then(|()| self.file.sync_data());
        written.inspect_err(|_| _ = self.file.set_len(*read_len))?;
        (*read_len, *last_line) = (*read_len + text.len() as u64, line);
        Ok(())
    }
}

/// Root runs the operator's commands in a folder that belongs to the middlebox's user. So no link there is
/// followed, and the file is given to that user.
#[cfg(unix)]
fn open(path: &Path) -> io::Result<File> {
    use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
    let mut options = File::options();
    options.read(true).append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    let (file, folder) = (options.open(path)?, path.with_file_name(".").metadata()?);
    let own = file.metadata()?;
    if own.len() == 0 && own.nlink() == 1 && own.uid() == 0 && folder.uid() != 0 {
        fchown(&file, Some(folder.uid()), Some(folder.gid()))?;
    }
    Ok(file)
}

#[cfg(not(unix))]
fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).open(path)
}
