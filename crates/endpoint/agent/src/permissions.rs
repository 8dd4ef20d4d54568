//! The file of permissions.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bb_files::{Access, FileError};
use bb_key_sharing::Permission;

const MAX_FILE_LEN: u64 = 1 << 20;

/// The permissions file. It need not exist, and its user may edit it at any time.
pub struct Permissions {
    path: PathBuf,
    /// The file's inode, length and change time at the last read. `Some(None)` if it was missing.
    stamp: Option<Option<[i64; 4]>>,
}

/// Why the permissions cannot be read or changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PermissionsError {
    /// The file cannot be read or written.
    #[error(transparent)]
    File(#[from] FileError),
    /// A line is invalid. The fields are its `FILE:LINE` and the reason.
    #[error("{0}: {1}")]
    Line(String, String),
}

impl Permissions {
    /// Refers to the permissions in `path`, without reading them yet.
    pub fn at(path: PathBuf) -> Self {
        Self { path, stamp: None }
    }

    /// The path of the permissions file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads all permissions, including expired ones.
    pub fn read(&self) -> Result<Vec<Permission>, PermissionsError> {
        Ok(self.lines()?.into_iter().filter_map(|(_, permission)| permission).collect())
    }

    /// Appends `permission` to the file.
    pub fn add(&self, permission: &Permission) -> Result<(), PermissionsError> {
        self.write(self.lines()?.into_iter().map(|(text, _)| text).chain([permission.to_string()]))
    }

    /// Removes and returns the permissions whose numbers, from 1, satisfy `is_revoked`. Keeps comments.
    pub fn revoke(
        &self,
        is_revoked: impl Fn(usize) -> bool,
    ) -> Result<Vec<Permission>, PermissionsError> {
        let mut lines = self.lines()?;
        let mut numbers = 1..;
        let revoked = lines.extract_if(.., |(_, permission)| {
            permission.is_some() && numbers.next().is_some_and(&is_revoked)
        });
        let revoked = Vec::from_iter(revoked.filter_map(|(_, permission)| permission));
        if !revoked.is_empty() {
            self.write(lines.into_iter().map(|(text, _)| text))?;
        }
        Ok(revoked)
    }

    pub(crate) fn read_if_changed(&mut self) -> Option<Result<Vec<Permission>, PermissionsError>> {
        let metadata = self.path.metadata().ok();
        let stamp =
            metadata.map(|it| [it.ino() as i64, it.len() as i64, it.ctime(), it.ctime_nsec()]);
        (self.stamp.replace(stamp) != Some(stamp)).then(|| self.read())
    }

    fn lines(&self) -> Result<Vec<(String, Option<Permission>)>, PermissionsError> {
        let text = match bb_files::read_text(&self.path, MAX_FILE_LEN) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            text => text?,
        };
        let read = |(number, line): (usize, &str)| match Permission::read(line) {
            Ok(permission) => Ok((line.into(), permission)),
            Err(cause) => {
                Err(PermissionsError::Line(format!("{}:{number}", self.path.display()), cause))
            }
        };
        (1..).zip(text.lines()).map(read).collect()
    }

    fn write(&self, lines: impl Iterator<Item = String>) -> Result<(), PermissionsError> {
        let text = String::from_iter(lines.map(|line| line + "\n"));
        let target = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        Ok(bb_files::replace(&target, text.as_bytes(), Access::Private)?)
    }
}
