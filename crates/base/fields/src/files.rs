//! Adds to decoded steps the fields of the files in their bodies.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::Range;

use bb_extract::multipart::{Segment, Splitter, header, parameter};
use bb_manifest::Direction::{ToClient, ToServer};
use bb_manifest::{
    Buffer, Direction, Field, HeaderName, MessageKind, Notice, PerDirection, Piece, Step,
};
use percent_encoding::percent_decode;

use crate::{Decoded, head, limits};

/// About the bytes that a remembered path takes, besides its text.
const PATH_COST: usize = 64;

/// Follows a connection's messages, and gives their files [`Buffer::File`] and [`Buffer::FileName`].
#[derive(Default)]
pub struct Files {
    reads_uploads: bool,
    names_downloads: bool,
    messages: PerDirection<BTreeMap<u64, Box<Message>>>,
    /// The paths of the unanswered requests, which name their downloads.
    paths: BTreeMap<u64, Vec<u8>>,
    paths_len: usize,
    /// The last request whose path was dropped to make room.
    forgotten: Option<u64>,
}

#[derive(Default)]
struct Message {
    /// The name of a body that is one file. It is taken at the file's first byte.
    name: Option<Vec<u8>>,
    splitter: Option<Splitter>,
    place: Place,
    count: u32,
}

/// What an upload's next bytes are.
#[derive(Default)]
enum Place {
    /// A file that has no byte yet, and may get none.
    #[default]
    BeforeFile,
    /// A file, and its length so far.
    File(u64),
    /// A part's headers, with their bytes so far.
    Headers(Vec<u8>),
    /// No file, such as a form's field.
    Other,
}

/// The steps of a batch, as the files' are added.
struct Added {
    steps: Vec<(Step, Range<usize>)>,
    /// Text that no other step has, and where it will start in the batch's.
    text: Vec<u8>,
    text_start: usize,
}

impl Files {
    /// Starts a connection. Returns `None` unless some rule `reads` the field of a file.
    pub fn new(reads: impl Fn(Field) -> bool) -> Option<Box<Self>> {
        let reads = |direction, buffer| reads(Field { direction, buffer });
        let reads_uploads = reads(ToServer, Buffer::File) || reads(ToServer, Buffer::FileName);
        let names_downloads = reads(ToClient, Buffer::FileName);
        (reads_uploads || names_downloads)
            .then(|| Self { reads_uploads, names_downloads, ..Self::default() }.into())
    }

    /// About how many bytes are held for names and for unfinished parts.
    pub fn memory(&self) -> usize {
        let of_message = |message: &Message| {
            let headers = if let Place::Headers(lines) = &message.place { lines.len() } else { 0 };
            size_of::<Message>() + headers + message.name.as_ref().map_or(0, Vec::len)
        };
        let open = Direction::BOTH.into_iter().flat_map(|own| self.messages[own].values());
        self.paths_len + open.map(|message| of_message(message)).sum::<usize>()
    }

    /// Adds the steps of files to a direction's next batch, each after the piece of the body that has it.
    pub fn add_to(&mut self, direction: Direction, batch: &mut Decoded) {
        if !self.names_downloads && (direction == ToClient || self.has_no_upload(batch)) {
            return;
        }
        let steps = Vec::with_capacity(batch.steps.len() + 4);
        let mut added = Added { steps, text: Vec::new(), text_start: batch.text.len() };
        for (step, range) in batch.steps.drain(..) {
            added.steps.push((step, range.clone()));
            match step {
                Step::Begin(_, MessageKind::WebSocket) => {}
                Step::Begin(number, _) => {
                    _ = self.messages[direction].insert(number, Box::default())
                }
                Step::End(number) => _ = self.messages[direction].remove(&number),
                Step::Piece(piece) if direction == ToServer => {
                    self.follow_request(
                        piece,
                        (&batch.text[range.clone()], range.start),
                        &mut added,
                    );
                }
                Step::Piece(piece) => self.follow_response(piece, &batch.text[range], &mut added),
                _ => {}
            }
        }
        batch.steps = added.steps;
        batch.text.append(&mut added.text);
    }

    /// Whether the batch's requests all begin and end in it with no body, as most do.
    fn has_no_upload(&self, batch: &Decoded) -> bool {
        let mut open = 0;
        self.messages[ToServer].is_empty()
            && batch.steps.iter().all(|(step, _)| {
                open += i32::from(matches!(step, Step::Begin(..)));
                open -= i32::from(matches!(step, Step::End(_)));
                !matches!(step, Step::Piece(Piece { buffer: Buffer::Body, len: 1.., .. }))
            })
            && open == 0
    }

    fn follow_request(&mut self, piece: Piece, (text, start): (&[u8], usize), added: &mut Added) {
        let Some(number) = piece.message else { return };
        let Some(message) = self.messages[ToServer].get_mut(&number) else { return };
        match piece.buffer {
            Buffer::RawUri => {
                let path = message.name.insert(head::path_of(text)).clone();
                if self.names_downloads {
                    self.remember(number, path);
                }
            }
            Buffer::Value(HeaderName::ContentType)
                if text.get(..10).is_some_and(|kind| kind.eq_ignore_ascii_case(b"multipart/")) =>
            {
                message.splitter = parameter(text, "boundary").and_then(Splitter::new);
            }
            Buffer::Body if self.reads_uploads => {
                let mut splitter = message.splitter.take();
                let mut visit = |segment: Segment<'_>| {
                    message.follow(number, segment, (start, piece.copy_of), added);
                    Ok::<_, Infallible>(())
                };
                let Ok(()) = match &mut splitter {
                    Some(splitter) => splitter.push(text, piece.closes, &mut visit),
                    None => visit(Segment::Data(text, Some(0))),
                };
                if piece.closes {
                    let Ok(()) = visit(Segment::LastBoundary);
                }
                message.splitter = splitter;
            }
            _ => {}
        }
    }

    fn remember(&mut self, number: u64, path: Vec<u8>) {
        self.paths_len += PATH_COST + path.len();
        self.paths.insert(number, path);
        while self.paths_len > limits::MAX_REMEMBERED_PATHS_LEN
            && let Some((oldest, path)) = self.paths.pop_first()
        {
            self.paths_len -= PATH_COST + path.len();
            self.forgotten = Some(oldest);
        }
    }

    fn follow_response(&mut self, piece: Piece, text: &[u8], added: &mut Added) {
        let Some(number) = piece.message else { return };
        let Some(message) = self.messages[ToClient].get_mut(&number) else { return };
        match piece.buffer {
            Buffer::HeaderLines => {
                let stated = header(text, "content-disposition").and_then(stated_name);
                message.name = stated.filter(|name| !name.is_empty());
            }
            // An interim response shares its number with the next.
            Buffer::StatusCode if !text.starts_with(b"1") => {
                let path = self.paths.remove(&number);
                self.paths_len -= path.as_ref().map_or(0, |path| PATH_COST + path.len());
                message.name = message.name.take().or(path);
            }
            Buffer::Body if piece.offset == 0 && piece.len > 0 => match message.name.take() {
                Some(name) => {
                    added.own(Piece::new(Some(number), Buffer::FileName, 0, 0, true), &name)
                }
                None if Some(number) <= self.forgotten => {
                    added.mark(Step::Notice(Notice::TooManyFiles))
                }
                None => {}
            },
            _ => {}
        }
    }
}

impl Message {
    /// Follows a `segment` of a body's piece. That piece starts at `start` in its batch's text, and is a
    /// `copy_of` the raw stream there.
    fn follow(
        &mut self,
        number: u64,
        segment: Segment<'_>,
        (start, copy_of): (usize, Option<u64>),
        added: &mut Added,
    ) {
        let Segment::Data(mut bytes, at) = segment else {
            self.end_headers(number, added);
            if let Place::File(len) = self.place {
                added.own(Piece::new(Some(number), Buffer::File, len, 0, true), &[]);
            }
            let has_part = matches!(segment, Segment::Boundary) && self.count <= limits::MAX_FILES;
            self.place = if has_part { Place::Headers(Vec::new()) } else { Place::Other };
            return;
        };
        let end = at.map(|at| at + bytes.len());
        while let (Place::Headers(lines), [_, ..]) = (&mut self.place, bytes) {
            let line_len = memchr::memchr(b'\n', bytes).map_or(bytes.len(), |at| at + 1);
            let room = limits::MAX_PART_HEADERS_LEN - lines.len();
            lines.extend(bytes.split_off(..line_len.min(room)).unwrap_or_default());
            if lines.len() == limits::MAX_PART_HEADERS_LEN {
                // What would have made it a form's field cannot be trusted.
                self.name = header(lines, "content-disposition").and_then(stated_name);
                self.place = Place::BeforeFile;
            } else if let [b'\n']
            | [b'\r', b'\n']
            | [.., b'\n', b'\n']
            | [.., b'\n', b'\r', b'\n'] = lines[..]
            {
                self.end_headers(number, added);
            }
        }
        if bytes.is_empty() {
            return;
        }
        if let Place::BeforeFile = self.place {
            self.begin_file(number, added);
        }
        let Place::File(len) = &mut self.place else { return };
        let piece = Piece::new(Some(number), Buffer::File, *len, bytes.len(), false);
        *len = piece.end();
        let Some(at) = end.map(|end| end - bytes.len()) else { return added.own(piece, bytes) };
        let copy_of =
            copy_of.filter(|_| bytes.len() >= limits::MIN_COPY_LEN).map(|raw| raw + at as u64);
        added
            .steps
            .push((Step::Piece(Piece { copy_of, ..piece }), start + at..start + at + bytes.len()));
    }

    /// A part is a file unless it has a disposition with no file's name.
    fn end_headers(&mut self, number: u64, added: &mut Added) {
        let Place::Headers(lines) = &self.place else { return };
        self.name = header(lines, "content-disposition").map_or(Some(Vec::new()), stated_name);
        match self.name.as_deref() {
            None => self.place = Place::Other,
            // A browser sends an empty part for an input where no file was chosen.
            Some([]) => self.place = Place::BeforeFile,
            Some(_) => self.begin_file(number, added),
        }
    }

    fn begin_file(&mut self, number: u64, added: &mut Added) {
        self.count += 1;
        if self.count > limits::MAX_FILES {
            self.place = Place::Other;
            return added.mark(Step::Notice(Notice::TooManyFiles));
        }
        if self.count > 1 {
            added.mark(Step::NextFile(number));
        }
        let name = self.name.take().unwrap_or_default();
        added.own(Piece::new(Some(number), Buffer::FileName, 0, 0, true), &name);
        self.place = Place::File(0);
    }
}

impl Added {
    fn mark(&mut self, step: Step) {
        self.steps.push((step, 0..0));
    }

    /// Adds a piece whose `text` is not in the batch.
    fn own(&mut self, piece: Piece, text: &[u8]) {
        let start = self.text_start + self.text.len();
        self.text.extend_from_slice(text);
        self.steps.push((
            Step::Piece(Piece { len: text.len() as u32, ..piece }),
            start..start + text.len(),
        ));
    }
}

/// The file's name in a `Content-Disposition` (RFC 6266).
fn stated_name(disposition: &[u8]) -> Option<Vec<u8>> {
    let encoded = parameter(disposition, "filename*")
        .and_then(|value| value.splitn(3, |&byte| byte == b'\'').nth(2));
    encoded
        .map(|name| percent_decode(name).collect())
        .or_else(|| parameter(disposition, "filename").map(Vec::from))
}
