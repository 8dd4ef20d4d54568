use std::fs::{self, DirEntry};
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use bb_files::{Access, FileError, Format, FormatError};
use bb_manifest::Timestamp;
use serde_bytes::{ByteBuf, Bytes};
use zeroize::Zeroizing;

use super::preparations::PREPARATION;
use crate::{Store, StoreKey};

/// The expiry comes first and has a fixed width, so a sweep reads only a file's start.
const FORMAT: Format = Format { name: "stored-value", version: 1 };

/// The cells of the largest table take 16 bytes each. The rest of a preparation is small.
const MAX_FILE_LEN: u64 = 16 * bb_manifest::limits::MAX_TABLE_CELLS as u64 + (1 << 20);

/// A temporary file this old was left by a crash.
const STALE: Duration = Duration::from_secs(600);

/// A store in a private folder, one file a value. Several processes may share it.
#[derive(Debug)]
pub struct DirStore(PathBuf);

impl DirStore {
    /// Opens the folder, and makes it if need be.
    pub fn open(path: impl Into<PathBuf>) -> io::Result<Self> {
        let path = path.into();
        bb_files::create_private_dir(&path)?;
        Ok(Self(path))
    }

    fn path(&self, key: &StoreKey) -> PathBuf {
        self.0.join(key.to_string())
    }
}

impl Store for DirStore {
    fn get(&self, key: &StoreKey) -> io::Result<Option<Vec<u8>>> {
        let path = self.path(key);
        let bytes = match bb_files::read(&path, MAX_FILE_LEN) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => Zeroizing::new(other?),
        };
        let opened = FORMAT.open::<([u8; 8], ByteBuf)>(&bytes);
        let (_, value) = opened.map_err(|cause| FileError::new("use", &path, cause.into()))?;
        Ok(Some(value.into_vec()))
    }

    fn put(&self, key: &StoreKey, value: &[u8], expires: Timestamp) -> io::Result<()> {
        bb_files::create_private_dir(&self.0)?;
        let bytes = FORMAT.seal(&(expires.0.to_be_bytes(), Bytes::new(value)));
        Ok(bb_files::replace(&self.path(key), &bytes, Access::Private)?)
    }

    fn remove(&self, key: &StoreKey) -> io::Result<()> {
        ignore_missing(fs::remove_file(self.path(key)))
    }

    fn erase_expired(&self, now: Timestamp) -> io::Result<()> {
        let erase = |entry: DirEntry| match is_expired(&entry, now)? {
            true => fs::remove_file(entry.path()),
            false => Ok(()),
        };
        // One bad file must not keep the others alive.
        let sweep = |entries: fs::ReadDir| {
            entries.map(|entry| ignore_missing(erase(entry?))).fold(Ok(()), Result::and)
        };
        ignore_missing(fs::read_dir(&self.0).and_then(sweep))
    }
}

/// Whether a file should be erased. Only files with this store's header ever are.
fn is_expired(entry: &DirEntry, now: Timestamp) -> io::Result<bool> {
    if !entry.file_type()?.is_file() {
        return Ok(false);
    }
    let mut start = Vec::new();
    fs::File::open(entry.path())?.take(128).read_to_end(&mut start)?;
    let Ok(header_len) = FORMAT.check_header(&start, b'\n') else { return Ok(false) };
    let is_leftover = entry.file_name().as_encoded_bytes().starts_with(b".tmp")
        && entry.metadata()?.modified()?.elapsed().is_ok_and(|age| age > STALE);
    let Ok(((expires, _len), value)) =
        postcard::take_from_bytes::<([u8; 8], usize)>(&start[header_len..])
    else {
        return Ok(is_leftover);
    };
    // A preparation is only a cache, so one of an earlier release is erased and made again.
    let is_outdated = matches!(
        PREPARATION.check_header(value, b'\n'),
        Err(FormatError::Version(version)) if version < PREPARATION.version
    );
    Ok(is_leftover || is_outdated || Timestamp(u64::from_be_bytes(expires)) <= now)
}

fn ignore_missing(outcome: io::Result<()>) -> io::Result<()> {
    outcome
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_outlive_the_process_until_they_expire_and_other_files_stay() {
        let dir = tempfile::tempdir().unwrap();
        let (early, late) = (StoreKey::new("early", &()), StoreKey::new("late", &()));
        let store = DirStore::open(dir.path()).unwrap();
        store.put(&early, b"one", Timestamp(10)).unwrap();
        store.put(&late, b"two", Timestamp(11)).unwrap();
        fs::write(dir.path().join("notes"), "mine").unwrap();

        let store = DirStore::open(dir.path()).unwrap();
        store.erase_expired(Timestamp(10)).unwrap();
        assert_eq!(store.get(&early).unwrap(), None);
        assert_eq!(store.get(&late).unwrap().unwrap(), b"two");
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 2);
    }
}
