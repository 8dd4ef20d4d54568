//! Mail, and multipart bodies (RFC 2045 and RFC 2046).

use std::io::{self, BufRead, Read};

use bb_manifest::Unopened;

use super::base64::Decoding;
use super::escapes::undo_quoted_printable;
use super::{Extractor, Outcome};
use crate::Spool;
use crate::limits::MAX_HEADERS_LEN;
use crate::sniff::Format;

/// Bytes of a line that are read at a time.
const PORTION: u64 = 64 << 10;

/// The header lines of a mail or a part.
struct Headers(Vec<u8>);

impl Headers {
    fn read(reader: &mut impl BufRead) -> io::Result<Self> {
        let (mut lines, mut reader) = (Vec::new(), reader.take(MAX_HEADERS_LEN));
        loop {
            let start = lines.len();
            reader.read_until(b'\n', &mut lines)?;
            match &lines[start..] {
                [] | [b'\n'] | [b'\r', b'\n'] => return Ok(Self(lines)),
                // A folded line joins the one before it.
                [b' ' | b'\t', ..] if start > 0 => lines[start - 1] = b' ',
                _ => {}
            }
        }
    }

    fn value(&self, name: &str) -> &[u8] {
        let value = self.0.split(|&byte| byte == b'\n').find_map(|line| {
            let (own, rest) = line.split_at_checked(name.len())?;
            rest.strip_prefix(b":").filter(|_| own.eq_ignore_ascii_case(name.as_bytes()))
        });
        value.unwrap_or_default().trim_ascii()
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
        split(
            data,
            boundary,
            |part, is_part| if is_part { self.entity(part) } else { self.open(part) },
        )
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
        let headers = Headers::read(&mut reader)?;
        let lines = Spool::from(&headers.0[..]);
        self.literal(&lines)?;
        if memchr::memmem::find(&headers.0, b"=?").is_some() {
            // An encoded word is base64, or quoted-printable with underscores for spaces (RFC 2047).
            self.base64_runs(&lines)?;
            let spaced = Vec::from_iter(
                headers.0.iter().map(|&byte| if byte == b'_' { b' ' } else { byte }),
            );
            self.literal(&undo_quoted_printable(&spaced[..])?)?;
        }
        let mut body = Spool::default();
        match &headers.value("content-transfer-encoding").to_ascii_lowercase()[..] {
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
        self.open_typed(&body, headers.value("content-type"))
    }
}

/// Calls `visit` with what stands between the boundaries of `data`, and whether that is a part. What
/// precedes the first boundary or follows the last is none.
fn split<E: From<io::Error>>(
    data: &Spool,
    boundary: &[u8],
    mut visit: impl FnMut(&Spool, bool) -> Result<(), E>,
) -> Result<(), E> {
    let (mut reader, mut part, mut is_part) = (data.reader(), Spool::default(), false);
    // A line's ending belongs to the boundary that may follow it.
    let (mut line, mut ending, mut is_line_start) = (Vec::new(), &b""[..], true);
    while (&mut reader).take(PORTION).read_until(b'\n', &mut line)? > 0 {
        let after = line.strip_prefix(b"--").and_then(|rest| rest.strip_prefix(boundary));
        if let Some(after @ (b"" | b"--")) = after.filter(|_| is_line_start).map(<[u8]>::trim_ascii)
        {
            visit(&part, is_part)?;
            part.clear();
            (is_part, ending) = (after.is_empty(), b"");
        } else {
            part.push(ending)?;
            ending = [&b"\r\n"[..], b"\n"]
                .into_iter()
                .find(|own| line.ends_with(own))
                .unwrap_or_default();
            part.push(&line[..line.len() - ending.len()])?;
        }
        is_line_start = line.ends_with(b"\n");
        line.clear();
    }
    visit(&part, is_part)
}

/// The value of a header's parameter, without its quotes.
fn parameter<'a>(header: &'a [u8], name: &str) -> Option<&'a [u8]> {
    memchr::memchr_iter(b';', header).find_map(|at| {
        let (own, rest) = header[at + 1..].trim_ascii_start().split_at_checked(name.len())?;
        let value =
            rest.strip_prefix(b"=").filter(|_| own.eq_ignore_ascii_case(name.as_bytes()))?;
        match value.strip_prefix(b"\"") {
            Some(quoted) => quoted.split(|&byte| byte == b'"').next(),
            None => value.split(|&byte| byte == b';').next().map(<[u8]>::trim_ascii),
        }
    })
}
