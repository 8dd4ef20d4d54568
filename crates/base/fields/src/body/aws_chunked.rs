//! Undoes `aws-chunked`, in which S3's clients sign an upload part by part.

use super::Progress;

/// Bytes in a chunk's line. The longest signature has 144.
const MAX_LINE_LEN: usize = 192;

#[derive(Default)]
pub struct AwsChunked {
    line: Vec<u8>,
    /// The bytes left of a chunk.
    left: usize,
    /// Whether the last chunk has come. Only checksums may follow, which are no part of the object.
    has_ended: bool,
}

impl AwsChunked {
    pub fn is_in_line(&self) -> bool {
        !self.line.is_empty()
    }

    pub fn run(&mut self, input: &[u8], out: &mut [u8]) -> Progress {
        if self.left > 0 {
            let progress = Progress::copied(input, self.left, out);
            self.left -= progress.taken;
            return progress;
        }
        let taken = memchr::memchr(b'\n', input).map_or(input.len(), |at| at + 1);
        self.line.extend_from_slice(&input[..taken]);
        if self.line.len() > MAX_LINE_LEN {
            return Progress::CORRUPT;
        } else if self.line.ends_with(b"\n") {
            self.left = match httparse::parse_chunk_size(&self.line) {
                _ if self.line.trim_ascii().is_empty() => 0,
                _ if self.has_ended && is_checksum(&self.line) => 0,
                _ if self.has_ended => return Progress::CORRUPT,
                Ok(httparse::Status::Complete((_, len))) if has_only_signature(&self.line) => {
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

/// Whether a chunk's line has no extension but a signature. A server that is not S3 would read any other.
fn has_only_signature(line: &[u8]) -> bool {
    let Some(at) = memchr::memchr(b';', line) else { return true };
    let is_digit = |byte: &u8| byte.is_ascii_hexdigit() || *byte == b'*';
    let signature = line[at..].trim_ascii_end().strip_prefix(b";chunk-signature=");
    signature.is_some_and(|digits| digits.iter().all(is_digit))
}

fn is_checksum(line: &[u8]) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-:+/=*".contains(byte);
    let names: [&[u8]; 2] = [b"x-amz-checksum-", b"x-amz-trailer-signature:"];
    names.iter().any(|name| line.starts_with(name)) && line.trim_ascii_end().iter().all(is_plain)
}
