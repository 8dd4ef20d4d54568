//! Keeps two copies of a program from using one state folder.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bb_files::Access;

/// A program's claim on its state folder. It lasts until it is dropped or the process ends.
#[must_use]
pub struct StateLock {
    file: File,
    path: PathBuf,
}

impl StateLock {
    /// Locks `folder`. Each role has its own lock file, so different programs may share a folder.
    pub(crate) fn acquire(folder: &Path, role: &str) -> Result<Self> {
        let path = folder.join(format!("{role}.lock"));
        let file = bb_files::create_private_dir(folder)
            .and_then(|()| bb_files::append(&path, Access::Private))
            .context("cannot keep state; name another folder with --state")?;
        match file.try_lock() {
            Ok(()) => Ok(Self { file, path }),
            Err(TryLockError::WouldBlock) => bail!(
                "another copy of this program is running with the state folder {}; stop it first, or name another folder with --state",
                folder.display()
            ),
            Err(TryLockError::Error(cause)) => {
                Err(cause).with_context(|| format!("cannot lock {}", path.display()))
            }
        }
    }

    /// Shares the lock that another process has on `folder`, by the open `file` that it has sent.
    pub fn inherit(file: File, folder: &Path, role: &str) -> Self {
        Self { file, path: folder.join(format!("{role}.lock")) }
    }

    /// The open lock file. A process that is sent this shares the lock.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// The lock file's path.
    pub fn path(&self) -> &Path {
        &self.path
    }
}
