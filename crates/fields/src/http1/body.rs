use bb_manifest::{Buffer, Notice, Step};
use flate2::{Decompress, FlushDecompress, Status};

use crate::{Decoded, limits};

const GZIP_WINDOW_BITS: u8 = 15;

#[derive(Clone, Copy)]
pub enum Encoding {
    Identity,
    Gzip,
    Unknown,
}

/// Turns a body's bytes, without their framing, into its field.
pub struct Body {
    message: u64,
    len: u64,
    coding: Coding,
}

enum Coding {
    Identity,
    Gzip(Box<Gzip>),
    /// The rest cannot be decoded.
    Failed,
    Closed,
}

struct Gzip {
    /// The member being read. A gzip file may hold several.
    member: Option<Decompress>,
    compressed_len: u64,
    scratch: [u8; 4096],
}

impl Body {
    pub fn new(message: u64, encoding: Encoding, out: &mut Decoded) -> Self {
        let coding = match encoding {
            Encoding::Identity => Coding::Identity,
            Encoding::Gzip => {
                Coding::Gzip(Box::new(Gzip { member: None, compressed_len: 0, scratch: [0; 4096] }))
            }
            Encoding::Unknown => {
                out.mark(Step::Notice(Notice::UnknownEncoding));
                Coding::Identity
            }
        };
        Self { message, len: 0, coding }
    }

    /// Takes some of `input`, no more than `left`, and shortens both.
    pub fn read_at_most(&mut self, left: &mut u64, input: &mut &[u8], out: &mut Decoded) {
        // Steps end at fixed offsets, so that limits bite at the same byte at every split.
        let step = match &self.coding {
            Coding::Gzip(gzip) => {
                limits::INFLATE_STEP - (gzip.compressed_len % limits::INFLATE_STEP as u64) as usize
            }
            _ => limits::FULL,
        };
        let bytes;
        (bytes, *input) = input.split_at((*left).min(input.len().min(step) as u64) as usize);
        *left -= bytes.len() as u64;

        let Self { message, len, coding } = self;
        let mut emit = |text: &[u8]| {
            out.extend(*message, Buffer::Body, *len, text, false);
            *len += text.len() as u64;
        };
        let outcome = match coding {
            Coding::Identity => return emit(bytes),
            Coding::Gzip(gzip) => gzip.inflate(bytes, emit).and_then(|()| gzip.check_ratio(*len)),
            Coding::Failed | Coding::Closed => return,
        };
        if let Err(notice) = outcome {
            out.mark(Step::Notice(notice));
            *coding = Coding::Failed;
        }
    }

    pub fn close(&mut self, out: &mut Decoded) {
        if !matches!(std::mem::replace(&mut self.coding, Coding::Closed), Coding::Closed) {
            out.extend(self.message, Buffer::Body, self.len, &[], true);
        }
    }
}

impl Gzip {
    /// Emits every byte that `input` makes decodable, so none reaches a receiver untagged.
    fn inflate(&mut self, mut input: &[u8], mut emit: impl FnMut(&[u8])) -> Result<(), Notice> {
        self.compressed_len += input.len() as u64;
        loop {
            let member = self.member.get_or_insert_with(|| Decompress::new_gzip(GZIP_WINDOW_BITS));
            let before = (member.total_in(), member.total_out());
            let status = member.decompress(input, &mut self.scratch, FlushDecompress::None);
            let taken = (member.total_in() - before.0) as usize;
            let produced = (member.total_out() - before.1) as usize;
            emit(&self.scratch[..produced]);
            input = &input[taken..];
            match status {
                Ok(Status::StreamEnd) => self.member = None,
                Ok(_) if taken > 0 || produced > 0 || input.is_empty() => {}
                _ => return Err(Notice::CorruptEncoding),
            }
            if input.is_empty() && (self.member.is_none() || produced < self.scratch.len()) {
                return Ok(());
            }
        }
    }

    fn check_ratio(&self, decoded_len: u64) -> Result<(), Notice> {
        let allowed = limits::FREE_EXPANSION + limits::MAX_EXPANSION_RATIO * self.compressed_len;
        let at_step = self.compressed_len.is_multiple_of(limits::INFLATE_STEP as u64);
        if at_step && decoded_len > allowed { Err(Notice::CompressionBomb) } else { Ok(()) }
    }
}
