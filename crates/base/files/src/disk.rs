use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Access, platform};

/// A failed file operation, with the file's name.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
pub struct FileError {
    action: &'static str,
    path: PathBuf,
    cause: io::Error,
}

impl FileError {
    /// Names the file that `cause` is about. `action` completes "cannot …".
    pub fn new(action: &'static str, path: &Path, cause: io::Error) -> Self {
        Self { action, path: path.to_owned(), cause }
    }

    /// What the operating system reported.
    pub fn kind(&self) -> io::ErrorKind {
        self.cause.kind()
    }
}

impl From<FileError> for io::Error {
    fn from(error: FileError) -> Self {
        Self::new(error.kind(), error)
    }
}

/// Reads a whole file, and refuses one of more than `limit` bytes.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>, FileError> {
    let attempt = || {
        let too_large =
            || io::Error::other(format!("it is larger than the limit of {limit} bytes"));
        let file = File::open(path)?;
        let len = file.metadata()?.len();
        if len > limit {
            return Err(too_large());
        }
        // Pipes and devices report no length.
        let mut bytes = Vec::with_capacity(len as usize);
        file.take(limit + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > limit { Err(too_large()) } else { Ok(bytes) }
    };
    attempt().map_err(|cause| FileError::new("read", path, cause))
}

/// Writes a new file atomically, and fails if `path` exists.
pub fn create(path: &Path, bytes: &[u8], access: Access) -> Result<(), FileError> {
    stage(path, bytes, access)
        .and_then(|staged| Ok(staged.persist_noclobber(path).map(drop)?))
        .map_err(|cause| FileError::new("create", path, cause))
}

/// Writes a file atomically: a reader sees the old contents or the new, never a part.
pub fn replace(path: &Path, bytes: &[u8], access: Access) -> Result<(), FileError> {
    stage(path, bytes, access)
        .and_then(|staged| Ok(staged.persist(path).map(drop)?))
        .map_err(|cause| FileError::new("write", path, cause))
}

/// Opens a file to add to its end. `access` applies only if it is new.
pub fn append(path: &Path, access: Access) -> Result<File, FileError> {
    platform::append(path, access).map_err(|cause| FileError::new("open", path, cause))
}

/// Creates a folder and its parents. A new folder is private to its owner.
pub fn create_private_dir(path: &Path) -> Result<(), FileError> {
    platform::create_private_dir(path).map_err(|cause| FileError::new("create", path, cause))
}

fn stage(path: &Path, bytes: &[u8], access: Access) -> io::Result<NamedTempFile> {
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    let folder = folder.unwrap_or(Path::new("."));
    if !folder.is_dir() {
        return Err(io::Error::new(io::ErrorKind::NotFound, "its folder does not exist"));
    }
    let mut staged =
        tempfile::Builder::new().make_in(folder, |path| platform::create(path, access))?;
    staged.write_all(bytes)?;
    staged.as_file().sync_all()?;
    Ok(staged)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn create_keeps_an_existing_file_and_replace_does_not() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("key");
        create(&path, b"one", Access::Private).unwrap();
        let error = create(&path, b"two", Access::Private).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::AlreadyExists);
        assert_eq!(read(&path, 3).unwrap(), b"one");
        replace(&path, b"three", Access::Private).unwrap();
        assert_eq!(read(&path, 5).unwrap(), b"three");
        assert!(read(&path, 4).unwrap_err().to_string().contains("limit of 4 bytes"));
        assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 1);
    }

    #[cfg(unix)]
    #[test]
    fn a_private_file_is_its_owners_alone_even_over_a_public_one() {
        use std::os::unix::fs::PermissionsExt;
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("key");
        let mode = || path.metadata().unwrap().permissions().mode() & 0o777;
        replace(&path, b"", Access::Public).unwrap();
        assert_eq!(mode(), 0o644);
        replace(&path, b"secret", Access::Private).unwrap();
        assert_eq!(mode(), 0o600);
    }
}
