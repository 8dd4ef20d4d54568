use std::borrow::Borrow;
use std::fs::File;
use std::io::{self, BufRead, Read, Seek, SeekFrom, Write};
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::limits::{MAX_SPOOLED, SPOOL_MEMORY};

/// Bytes that are written to the file, or read from it, at a time.
const PORTION: usize = 64 << 10;

/// The bytes in the files of all spools.
static SPOOLED: AtomicU64 = AtomicU64::new(0);

/// Bytes that are kept to be read again. All but the first go to a private file with no name, which the
/// system erases when it is closed.
#[derive(Default)]
pub struct Spool {
    start: Vec<u8>,
    file: Option<Mutex<File>>,
    file_len: u64,
    /// The last bytes, until there are enough of them to write.
    end: Vec<u8>,
}

/// Reads a [`Spool`], which it owns or borrows.
pub struct SpoolReader<S> {
    spool: S,
    position: u64,
    /// Some of the file, and where in the spool that starts.
    portion: (Vec<u8>, u64),
}

impl Spool {
    /// The number of bytes.
    pub fn len(&self) -> u64 {
        self.start.len() as u64 + self.file_len + self.end.len() as u64
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.start.is_empty()
    }

    /// The first bytes, which are in memory.
    pub fn start(&self) -> &[u8] {
        &self.start
    }

    /// About how many bytes are in memory.
    pub fn memory(&self) -> usize {
        self.start.capacity() + self.end.capacity()
    }

    /// Appends `bytes`. If the disk has no room it fails, and has appended nothing.
    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.end.len() >= PORTION {
            self.write_end().map_err(|error| io::Error::new(io::ErrorKind::StorageFull, error))?;
        }
        let (first, rest) = bytes.split_at(bytes.len().min(SPOOL_MEMORY - self.start.len()));
        self.start.extend_from_slice(first);
        self.end.extend_from_slice(rest);
        Ok(())
    }

    /// Forgets the bytes, and keeps the memory.
    pub fn clear(&mut self) {
        self.start.clear();
        self.end.clear();
        if self.file.take().is_some() {
            SPOOLED.fetch_sub(std::mem::take(&mut self.file_len), Ordering::Relaxed);
        }
    }

    /// Reads the bytes from the first.
    pub fn reader(&self) -> SpoolReader<&Self> {
        SpoolReader::new(self)
    }

    /// Calls `visit` with all the bytes, in parts.
    pub(crate) fn try_for_each<E: From<io::Error>>(
        &self,
        mut visit: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut reader = self.reader();
        while let part @ [_, ..] = reader.fill_buf()? {
            let len = part.len();
            visit(part)?;
            reader.consume(len);
        }
        Ok(())
    }

    fn write_end(&mut self) -> io::Result<()> {
        if SPOOLED.load(Ordering::Relaxed) >= MAX_SPOOLED {
            return Err(io::Error::other("too many uploads are kept at once"));
        }
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?.into()),
        };
        file.get_mut().seek(SeekFrom::Start(self.file_len))?;
        file.get_mut().write_all(&self.end)?;
        SPOOLED.fetch_add(self.end.len() as u64, Ordering::Relaxed);
        self.file_len += self.end.len() as u64;
        self.end.clear();
        Ok(())
    }
}

impl From<&[u8]> for Spool {
    fn from(bytes: &[u8]) -> Self {
        let mut spool = Self::default();
        spool.push(bytes).expect("the first push needs no file");
        spool
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.clear();
    }
}

impl<S: Borrow<Spool>> SpoolReader<S> {
    /// Starts at the first byte.
    pub fn new(spool: S) -> Self {
        Self { spool, position: 0, portion: Default::default() }
    }

    /// The number of bytes that are still to be read.
    pub fn left(&self) -> u64 {
        self.spool.borrow().len().saturating_sub(self.position)
    }
}

impl<S: Borrow<Spool>> BufRead for SpoolReader<S> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let Spool { start, file, file_len, end } = self.spool.borrow();
        let Some(in_file) = self.position.checked_sub(start.len() as u64) else {
            return Ok(&start[self.position as usize..]);
        };
        let Some(file) = file.as_ref().filter(|_| in_file < *file_len) else {
            return Ok(&end[(in_file - file_len).min(end.len() as u64) as usize..]);
        };
        let (bytes, from) = &mut self.portion;
        if !(*from..*from + bytes.len() as u64).contains(&self.position) {
            bytes.resize((file_len - in_file).min(PORTION as u64) as usize, 0);
            *from = self.position;
            let mut file = file.lock();
            file.seek(SeekFrom::Start(in_file))
                .and_then(|_| file.read_exact(bytes))
                .inspect_err(|_| bytes.clear())?;
        }
        Ok(&bytes[(self.position - *from) as usize..])
    }

    fn consume(&mut self, len: usize) {
        self.position += len as u64;
    }
}

impl<S: Borrow<Spool>> Read for SpoolReader<S> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.fill_buf()?.read(out)?;
        self.consume(len);
        Ok(len)
    }
}

impl<S: Borrow<Spool>> Seek for SpoolReader<S> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.spool.borrow().len().checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
