//! Undoes `aws-chunked`, in which S3's clients sign an upload part by part.

use super::Progress;
use crate::limits;

#[derive(Default)]
pub struct AwsChunked {
    line: Vec<u8>,
    /// The bytes left of a chunk.
    left: usize,
    /// Whether the last chunk has come. Only checksums follow, which are no part of the object.
    has_ended: bool,
}

impl AwsChunked {
    pub fn run(&mut self, input: &[u8], out: &mut [u8]) -> Progress {
        if self.has_ended {
            return Progress::skipped(input.len());
        } else if self.left > 0 {
            let progress = Progress::copied(input, self.left, out);
            self.left -= progress.taken;
            return progress;
        }
        let taken = memchr::memchr(b'\n', input).map_or(input.len(), |at| at + 1);
        self.line.extend_from_slice(&input[..taken]);
        if self.line.len() > limits::MAX_CHUNK_LINE_LEN {
            return Progress::CORRUPT;
        } else if self.line.ends_with(b"\n") {
            self.left = match httparse::parse_chunk_size(&self.line) {
                _ if self.line == b"\r\n" => 0,
                Ok(httparse::Status::Complete((_, len))) => {
                    self.has_ended = len == 0;
                    len.try_into().unwrap_or(usize::MAX)
                }
                _ => return Progress::CORRUPT,
            };
            self.line.clear();
        }
        Progress::skipped(taken)
    }
}
