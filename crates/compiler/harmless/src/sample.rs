//! Reads samples of harmless traffic: documents, and the HTTP in captures.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use bb_capture::{CaptureError, Counts};
use bb_decrypt::{Event, Reassembler};
use bb_fields::Decoder;
use bb_files::FileError;
use bb_manifest::{Buffer, Depth, Direction, Step};

use crate::Class;
use crate::table::Table;
use crate::train::Trainer;

/// Bytes of all samples. Training takes 8 bytes of memory for each.
const MAX_TEXT: usize = 64 << 20;

/// Bytes taken from the start of one document or body.
const MAX_DOCUMENT: u64 = 256 << 10;

const MAX_FOLDER_DEPTH: usize = 32;

/// Why samples could not be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SampleError {
    /// A file could not be read.
    #[error(transparent)]
    File(#[from] FileError),
    /// A capture could not be read.
    #[error("cannot learn from {0}: {1}")]
    Capture(String, CaptureError),
    /// A sample had nothing to learn from.
    #[error("{0} has no text to learn from; give documents, or captures of HTTP with no TLS")]
    Empty(String),
    /// A sample is an archive, or compressed.
    #[error("{0} is compressed or an archive; unpack it, and give the folder")]
    Packed(String),
    /// The samples hold too much text.
    #[error("the harmless samples hold over 64 MiB of text; give fewer")]
    TooLarge,
}

pub fn read(samples: &[PathBuf]) -> Result<Table, SampleError> {
    let mut trainer = Trainer::default();
    for (source, path) in samples.iter().enumerate() {
        let before = trainer.len();
        add_path(&mut trainer, source, path, 0)?;
        if trainer.len() == before {
            return Err(SampleError::Empty(path.display().to_string()));
        }
    }
    Ok(trainer.finish())
}

fn add_path(
    trainer: &mut Trainer,
    source: usize,
    path: &Path,
    depth: usize,
) -> Result<(), SampleError> {
    let unreadable = |cause| FileError::new("read", path, cause);
    if path.is_dir() {
        let entries =
            fs::read_dir(path).and_then(|entries| entries.collect::<io::Result<Vec<_>>>());
        let mut entries = entries.map_err(unreadable)?;
        // A link could lead round in a circle, and a pipe never ends.
        let may_descend = depth < MAX_FOLDER_DEPTH;
        let is_read = |kind: std::fs::FileType| kind.is_file() || (kind.is_dir() && may_descend);
        entries.retain(|entry| entry.file_type().is_ok_and(is_read));
        entries.sort_by_key(fs::DirEntry::file_name);
        return entries
            .iter()
            .try_for_each(|entry| add_path(trainer, source, &entry.path(), depth + 1));
    }
    let (mut file, mut start) = (BufReader::new(File::open(path).map_err(unreadable)?), Vec::new());
    file.by_ref().take(MAX_DOCUMENT).read_to_end(&mut start).map_err(unreadable)?;
    if !matches!(
        bb_capture::read(&start[..], &mut Counts::default(), &mut |_, _| ()),
        Err(CaptureError::NotCapture | CaptureError::Io(_))
    ) {
        add_capture(trainer, start.chain(file))
            .map_err(|cause| SampleError::Capture(path.display().to_string(), cause))?;
    } else if depth == 0 && is_packed(&start) {
        return Err(SampleError::Packed(path.display().to_string()));
    } else if !start.is_empty() {
        trainer.add(Class::Body, source, &start);
    }
    if trainer.len() > MAX_TEXT { Err(SampleError::TooLarge) } else { Ok(()) }
}

/// Whether a file is gzip, zip, xz, zstd or tar. Inside a folder, such a file stands for a download of its kind.
fn is_packed(start: &[u8]) -> bool {
    let magics: [&[u8]; 4] = [b"\x1f\x8b", b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"];
    magics.iter().any(|magic| start.starts_with(magic)) || start.get(257..262) == Some(b"ustar")
}

struct Connection {
    decoder: Decoder,
    bodies: HashMap<(Direction, Option<u64>), Vec<u8>>,
}

/// Adds the HTTP in a capture. Each connection counts as a source.
fn add_capture(trainer: &mut Trainer, capture: impl Read) -> Result<(), CaptureError> {
    let (mut open, mut reassembler) = (HashMap::new(), Reassembler::default());
    let mut handle = |id: u64, event: Event| match event {
        _ if trainer.len() > MAX_TEXT => {}
        Event::Open(..) => {
            let depth = Depth {
                upload: MAX_DOCUMENT,
                response: MAX_DOCUMENT,
                keywords: 0,
                ..Depth::default()
            };
            open.insert(id, Connection { decoder: Decoder::new(depth), bodies: HashMap::new() });
        }
        Event::Data(direction, bytes) => {
            if let Some(connection) = open.get_mut(&id) {
                connection.feed(trainer, id as usize, direction, &bytes);
            }
        }
        Event::Close | Event::Hole(..) => {
            let bodies =
                open.remove(&id).into_iter().flat_map(|connection| connection.bodies.into_values());
            bodies.for_each(|body| trainer.add(Class::Body, id as usize, &body));
        }
        _ => {}
    };
    bb_capture::read(capture, &mut Counts::default(), &mut |packet, time| {
        if let bb_decrypt::Packet::Tcp(segment) = packet {
            reassembler.push(segment, time, &mut handle);
        }
    })?;
    reassembler.finish(&mut handle);
    Ok(())
}

impl Connection {
    fn feed(&mut self, trainer: &mut Trainer, source: usize, direction: Direction, bytes: &[u8]) {
        // What came before a framing error is still a sample.
        let _ = self.decoder.decode_all(direction, bytes, |step, text| {
            let Step::Piece(piece) = step else { return };
            match piece.buffer {
                // The text of these buffers is in other fields too.
                Buffer::Raw
                | Buffer::RawHeader
                | Buffer::HeaderLines
                | Buffer::RawHost
                | Buffer::Url => {}
                Buffer::Body | Buffer::WebSocket => {
                    let body = self.bodies.entry((direction, piece.message)).or_default();
                    body.extend(text.iter().take(MAX_DOCUMENT as usize - body.len()));
                    let key = (direction, piece.message);
                    let whole = piece.closes.then(|| self.bodies.remove(&key)).flatten();
                    if let Some(body) = whole.filter(|body| !body.is_empty()) {
                        trainer.add(Class::Body, source, &body);
                    }
                }
                _ => trainer.add(Class::Head, source, text),
            }
        });
    }
}
