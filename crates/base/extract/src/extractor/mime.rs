//! Mail, and multipart bodies (RFC 2045 and RFC 2046).

use std::io::{self, BufRead, Read};

use bb_manifest::Unopened;

use super::base64::Decoding;
use super::escapes::undo_quoted_printable;
use super::{Extractor, Outcome};
use crate::Spool;
use crate::limits::MAX_HEADERS_LEN;
use crate::multipart::{Segment, Splitter, header, parameter};
use crate::sniff::Format;

/// Bytes of a line that are read at a time.
const PORTION: u64 = 64 << 10;

/// Reads the header lines of a mail or a part.
fn read_headers(reader: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let (mut lines, mut reader) = (Vec::new(), reader.take(MAX_HEADERS_LEN));
    loop {
        let start = lines.len();
        reader.read_until(b'\n', &mut lines)?;
        if let [] | [b'\n'] | [b'\r', b'\n'] = &lines[start..] {
            return Ok(lines);
        }
    }
}

impl Extractor {
    /// Opens a body that has a `Content-Type`.
    pub(super) fn open_typed(&mut self, data: &Spool, content_type: &[u8]) -> Outcome {
        match parameter(content_type, "boundary") {
            Some(boundary) => self.open_as(data, Format::Multipart(boundary)),
            None => self.open(data),
        }
    }

    pub(super) fn multipart(&mut self, data: &Spool, boundary: &[u8]) -> Outcome {
        let Some(mut splitter) = Splitter::new(boundary) else { return self.open(data) };
        // What precedes the first boundary or follows the last is no part.
        let (mut part, mut is_part) = (Spool::default(), false);
        let mut visit = |segment: Segment<'_>| {
            if let Segment::Data(bytes, _) = segment {
                return Ok(part.push(bytes)?);
            }
            let outcome = if is_part { self.entity(&part) } else { self.open(&part) };
            part.clear();
            is_part = matches!(segment, Segment::Boundary);
            outcome
        };
        data.try_for_each(|text| splitter.push(text, false, &mut visit))?;
        splitter.push(&[], true, &mut visit)?;
        visit(Segment::LastBoundary)
    }

    /// Opens a mail, or each mail of an mbox file.
    pub(super) fn mailbox(&mut self, data: &Spool) -> Outcome {
        if !data.start().starts_with(b"From ") {
            return self.entity(data);
        }
        let (mut reader, mut mail, mut line) = (data.reader(), Spool::default(), Vec::new());
        while (&mut reader).take(PORTION).read_until(b'\n', &mut line)? > 0 {
            if line.starts_with(b"From ") {
                self.entity(&mail)?;
                mail.clear();
            }
            mail.push(&line)?;
            line.clear();
        }
        self.entity(&mail)
    }

    /// Opens a mail or a part, which is headers and then a body.
    fn entity(&mut self, data: &Spool) -> Outcome {
        let mut reader = data.reader();
        let headers = read_headers(&mut reader)?;
        let value = |name| header(&headers, name).unwrap_or_default();
        let lines = Spool::from(&headers[..]);
        self.literal(&lines)?;
        if memchr::memmem::find(&headers, b"=?").is_some() {
            // An encoded word is base64, or quoted-printable with underscores for spaces (RFC 2047).
            self.base64_runs(&lines)?;
            let spaced =
                Vec::from_iter(headers.iter().map(|&byte| if byte == b'_' { b' ' } else { byte }));
            self.literal(&undo_quoted_printable(&spaced[..])?)?;
        }
        let mut body = Spool::default();
        match &value("content-transfer-encoding").to_ascii_lowercase()[..] {
            b"quoted-printable" => body = undo_quoted_printable(reader)?,
            b"base64" => {
                let mut decoding = Decoding::default();
                while let part @ [_, ..] = reader.fill_buf()? {
                    let len = part.len();
                    decoding.push(part)?;
                    reader.consume(len);
                }
                decoding.finish()?;
                std::mem::swap(&mut body, &mut decoding.decoded);
            }
            _ => _ = io::copy(&mut reader, &mut body).map_err(Unopened::from)?,
        }
        self.open_typed(&body, value("content-type"))
    }
}
