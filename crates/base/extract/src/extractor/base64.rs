//! base64, in either alphabet, wherever a long enough run of it stands in text.

use std::io;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::{Extractor, Outcome};
use crate::Spool;
use crate::runs::Class;

/// The characters in the shortest run that is decoded.
const MIN_RUN_LEN: usize = 16;

/// A run goes on in the next line if its own is this long. Encoders wrap at 60, 64 or 76.
const MIN_WRAPPED_LEN: usize = 60;

/// The characters that are decoded at a time.
const PORTION: usize = 32 << 10;

static WRAPPED: Class = Class::alphanumeric_and(&[
    (b'+', b'+'),
    (b'/', b'/'),
    (b'-', b'-'),
    (b'_', b'_'),
    (b'\n', b'\n'),
    (b'\r', b'\r'),
]);

static ENGINE: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// One run while it is decoded.
#[derive(Default)]
pub struct Decoding {
    digits: Vec<u8>,
    pub decoded: Spool,
}

impl Decoding {
    /// Adds the digits in `text`, and skips its other bytes.
    pub fn push(&mut self, text: &[u8]) -> io::Result<()> {
        let start = self.digits.len();
        self.digits.extend(text.iter().map(|&byte| match byte {
            b'-' => b'+',
            b'_' => b'/',
            other => other,
        }));
        let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() | (*byte == b'+') | (*byte == b'/');
        if !self.digits[start..].iter().fold(true, |all, byte| all & is_digit(byte)) {
            let added = self.digits.split_off(start);
            self.digits.extend(added.into_iter().filter(is_digit));
        }
        if self.digits.len() >= PORTION { self.decode(self.digits.len() / 4 * 4) } else { Ok(()) }
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.decode(self.digits.len() - usize::from(self.digits.len() % 4 == 1))?;
        self.digits.clear();
        Ok(())
    }

    fn decode(&mut self, len: usize) -> io::Result<()> {
        let bytes = ENGINE.decode(&self.digits[..len]).unwrap_or_default();
        self.digits.drain(..len);
        self.decoded.push(&bytes)
    }
}

impl Extractor {
    pub(super) fn base64_runs(&mut self, data: &Spool) -> Outcome {
        let (mut run, mut line_len) = (Decoding::default(), 0);
        WRAPPED.visit_runs(data, MIN_RUN_LEN, |mut part, is_last| {
            while let Some(at) = memchr::memchr(b'\n', part) {
                run.push(part[..at].trim_ascii_end())?;
                let is_ruler = part[..at].trim_ascii_end().ends_with(b"--------");
                if std::mem::take(&mut line_len) + at < MIN_WRAPPED_LEN || is_ruler {
                    self.end_run(&mut run)?;
                }
                part = &part[at + 1..];
            }
            run.push(part)?;
            line_len = if is_last { 0 } else { line_len + part.len() };
            if is_last { self.end_run(&mut run) } else { Ok(()) }
        })
    }

    fn end_run(&mut self, run: &mut Decoding) -> Outcome {
        if run.decoded.is_empty() && run.digits.len() < MIN_RUN_LEN {
            run.digits.clear();
            return Ok(());
        }
        run.finish()?;
        self.open_and_clear(&mut run.decoded)
    }
}
