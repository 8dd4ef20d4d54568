//! Keeps two copies of a program from using one state folder.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bb_files::Access;

/// A program's claim on its state folder. It lasts until it is dropped or the process ends.
#[must_use]
pub struct StateLock {
    _file: File,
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
            Ok(()) => Ok(Self { _file: file, path }),
            Err(TryLockError::WouldBlock) => bail!(
                "another copy of this program is running with the state folder {}; stop it first, or name another folder with --state",
                folder.display()
            ),
            Err(TryLockError::Error(cause)) => {
                Err(cause).with_context(|| format!("cannot lock {}", path.display()))
            }
        }
    }

    /// The lock file.
    pub fn path(&self) -> &Path {
        &self.path
    }
}
