//! Keeps each request's body until it ends, and makes a *preview* of it: the steps of its extracted text.

use std::collections::BTreeMap;
use std::io::{BufRead, Read, Seek, SeekFrom};

use bb_extract::limits::MAX_UPLOAD_LEN;
use bb_extract::{Extracted, Spool, SpoolReader};
use bb_manifest::{
    Buffer, Depth, Direction, HeaderName, MessageKind, Notice, Piece, Step, Unopened,
};

use crate::limits::{FULL, SECTION_LEN, SECTION_OVERLAP};
use crate::{Decoded, Decoder};

/// Follows a client's steps, and keeps the requests that have not ended.
#[derive(Default)]
pub struct Uploads(BTreeMap<u64, Box<Upload>>);

/// A request that has a body.
pub struct Upload {
    /// The request's number on its connection.
    pub message: u64,
    kind: MessageKind,
    head: Decoded,
    body: Spool,
    is_whole: bool,
}

/// The steps of an upload's text. Patterns read only so much of a field, so the text is cut into sections
/// that overlap. Each is a message of its own, with the request's head.
pub struct Preview {
    kind: MessageKind,
    head: Decoded,
    text: SpoolReader<Spool>,
    unopened: Vec<Unopened>,
    /// The section's number, and how much of it has been given. `None` after the last.
    place: Option<(u64, u64)>,
}

impl Uploads {
    /// Follows the next step, and returns the upload that it ends.
    pub fn follow(&mut self, step: Step, text: &[u8]) -> Option<Upload> {
        match step {
            Step::Begin(_, MessageKind::WebSocket | MessageKind::Tls) => {}
            Step::Begin(message, kind) => {
                let (head, body) = Default::default();
                self.0.insert(message, Upload { message, kind, head, body, is_whole: true }.into());
            }
            Step::Piece(Piece { message: Some(message), buffer, .. }) => {
                let upload = self.0.get_mut(&message)?;
                if buffer == Buffer::Body {
                    upload.is_whole = upload.is_whole
                        && upload.body.len() + text.len() as u64 <= MAX_UPLOAD_LEN
                        && upload.body.push(text).is_ok();
                } else if !buffer.is_streamed() && !buffer.is_of_file() {
                    upload.head.extend(message, buffer, 0, text, true);
                }
            }
            Step::End(message) => {
                return self.0.remove(&message).map(|own| *own).filter(|own| !own.body.is_empty());
            }
            _ => {}
        }
        None
    }

    /// Returns the uploads that a cut has left unfinished.
    pub fn cut(&mut self) -> impl Iterator<Item = Upload> + use<> {
        std::mem::take(&mut self.0).into_values().map(|own| *own).filter(|own| !own.body.is_empty())
    }

    /// About how many bytes are in memory.
    pub fn memory(&self) -> usize {
        self.0.values().map(|upload| upload.head.text_len() + upload.body.memory()).sum()
    }
}

impl Upload {
    /// Reads the first request of an HTTP/1 stream. Returns `None` if it has no body that can be decoded.
    pub fn read(mut request: impl BufRead) -> std::io::Result<Option<Self>> {
        let (mut decoder, mut uploads, mut whole) =
            (Decoder::new(Depth::default()), Uploads::default(), None);
        while whole.is_none()
            && let part @ [_, ..] = request.fill_buf()?
        {
            let visit =
                |step, text: &[u8]| whole = whole.take().or_else(|| uploads.follow(step, text));
            decoder.decode_all(Direction::ToServer, part, visit).map_err(std::io::Error::other)?;
            let len = part.len();
            request.consume(len);
        }
        Ok(whole.or_else(|| uploads.cut().next().map(|part| Self { is_whole: false, ..part })))
    }

    /// Extracts the text. That can take seconds, and use the disk.
    pub fn extract(self) -> Preview {
        let content_type = self.head.iter().find_map(|(step, text)| {
            matches!(step, Step::Piece(piece) if piece.buffer == Buffer::Value(HeaderName::ContentType))
                .then_some(text)
        });
        let Extracted { text, mut unopened } =
            bb_extract::extract(&self.body, content_type.unwrap_or_default());
        unopened.extend((!self.is_whole).then_some(Unopened::TooLarge));
        let (kind, head) = (self.kind, self.head);
        Preview {
            kind,
            head,
            text: SpoolReader::new(text),
            unopened: Vec::from_iter(unopened),
            place: Some((0, 0)),
        }
    }
}

impl Preview {
    /// Puts the next batch's steps in `out`. Returns false after the last.
    pub fn next(&mut self, out: &mut Decoded) -> bool {
        out.clear();
        let Some((section, offset)) = self.place else { return false };
        if offset == 0 {
            out.mark(Step::Begin(section, self.kind));
            for (step, text) in self.head.iter() {
                if let Step::Piece(piece) = step {
                    out.extend(section, piece.buffer, 0, text, true);
                }
            }
        }
        let mut text = Vec::with_capacity(self.text.left().min(FULL as u64) as usize);
        let read =
            (&mut self.text).take((SECTION_LEN - offset).min(FULL as u64)).read_to_end(&mut text);
        let (end, is_last) = (offset + text.len() as u64, read.is_err() || self.text.left() == 0);
        let closes = is_last || end == SECTION_LEN;
        out.extend(section, Buffer::Text, offset, &text, closes);
        self.place =
            Some(if closes { (section + 1, 0) } else { (section, end) }).filter(|_| !is_last);
        if is_last {
            self.unopened.extend(read.err().map(Unopened::from));
            self.unopened
                .drain(..)
                .for_each(|cause| out.mark(Step::Notice(Notice::Unopened(cause))));
        } else if closes {
            _ = self.text.seek(SeekFrom::Current(-SECTION_OVERLAP));
        }
        if closes {
            out.mark(Step::End(section));
        }
        true
    }
}
