use bb_manifest::Notice;
use httparse::Status;

use crate::body::Body;
use crate::limits;
use crate::output::Output;

/// Undoes the chunked coding (RFC 9112, section 7.1). Lines must end in CRLF: receivers disagree
/// on anything else, which is how requests are smuggled.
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
                body.read(left, input, out);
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
        self.expects = match (self.expects, &self.line[..]) {
            (Part::Size, line @ [first, ..]) if first.is_ascii_hexdigit() => {
                match httparse::parse_chunk_size(line) {
                    Ok(Status::Complete((_, 0))) => {
                        body.close(out);
                        Part::Trailer(limits::MAX_HEAD_LEN)
                    }
                    Ok(Status::Complete((_, len))) => Part::Data(len),
                    _ => return Err(Notice::MalformedChunk),
                }
            }
            (Part::DataEnd, b"\r\n") => Part::Size,
            (Part::Trailer(_), b"\r\n") => return Ok(true),
            (Part::Trailer(budget), line @ [.., b'\r', b'\n']) => {
                if budget == limits::MAX_HEAD_LEN {
                    out.notice(Notice::Trailer);
                }
                Part::Trailer(budget - line.len())
            }
            _ => return Err(Notice::MalformedChunk),
        };
        self.line.clear();
        Ok(false)
    }
}
