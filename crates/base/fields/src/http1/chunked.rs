use bb_manifest::Notice;
use httparse::Status;

use super::{lenient, read_body};
use crate::body::Body;
use crate::limits;
use crate::output::Output;

/// Undoes the chunked coding (RFC 9112, section 7.1). In a strict reading, lines must end in CRLF: receivers
/// disagree on anything else, which is how requests are smuggled.
#[derive(Default)]
pub struct Chunked {
    expects: Part,
    line: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
enum Part {
    #[default]
    Size,
    Data(u64),
    DataEnd,
    /// The trailer, with the bytes left in its budget.
    Trailer(usize),
}

impl Chunked {
    /// Reads one line or some data, and says whether the message is complete.
    pub fn read(
        &mut self,
        input: &mut &[u8],
        body: &mut Body,
        out: &mut Output<'_>,
    ) -> Result<bool, Notice> {
        let limit = match &mut self.expects {
            Part::Data(left) => {
                read_body(body, left, input, out);
                if *left == 0 && !body.has_backlog() {
                    self.expects = Part::DataEnd;
                }
                return Ok(false);
            }
            Part::Size => limits::MAX_CHUNK_LINE_LEN,
            Part::DataEnd => 2,
            Part::Trailer(budget) => *budget,
        };
        if !out.fill_line(input, &mut self.line, limit) {
            return if self.line.len() < limit { Ok(false) } else { Err(Notice::MalformedChunk) };
        }
        let line = std::mem::take(&mut self.line);
        let is_lenient = out.is_lenient();
        let is_blank = line == b"\r\n" || (is_lenient && line == b"\n");
        self.expects = match self.expects {
            Part::Size => {
                let size = if is_lenient { lenient::chunk_size(&line) } else { strict_size(&line) };
                let size = size.ok_or(Notice::MalformedChunk)?;
                if !out.makes_fields() {
                    out.deliver(format!("{size:x}\r\n").as_bytes());
                }
                if size > 0 {
                    Part::Data(size)
                } else {
                    body.close(out);
                    Part::Trailer(limits::MAX_HEAD_LEN)
                }
            }
            Part::DataEnd | Part::Trailer(_) if is_blank => {
                out.deliver(b"\r\n");
                if self.has_all_data() {
                    return Ok(true);
                }
                Part::Size
            }
            Part::Trailer(budget) if is_lenient || line.ends_with(b"\r\n") => {
                if budget == limits::MAX_HEAD_LEN {
                    out.notice(Notice::Trailer);
                }
                out.deliver(&lenient::trailer_line(&line));
                Part::Trailer(budget - line.len())
            }
            _ => return Err(Notice::MalformedChunk),
        };
        self.line = line;
        self.line.clear();
        Ok(false)
    }

    /// Whether the last chunk has come.
    pub fn has_all_data(&self) -> bool {
        matches!(self.expects, Part::Trailer(_))
    }

    /// How many bytes of data come next.
    pub fn data_left(&self) -> u64 {
        if let Part::Data(left) = self.expects { left } else { 0 }
    }
}

fn strict_size(line: &[u8]) -> Option<u64> {
    match httparse::parse_chunk_size(line) {
        Ok(Status::Complete((_, size))) if line.first()?.is_ascii_hexdigit() => Some(size),
        _ => None,
    }
}
