//! Decodes one content encoding, a buffer at a time.

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, StandardAlloc};
use flate2::{Decompress, FlushDecompress, Status};
use zstd::stream::raw::{DParameter, Decoder as Zstd, Operation};

use crate::limits;

const DEFLATE_WINDOW_BITS: u8 = 15;
const BROTLI_WINDOW_BITS: u8 = 24;

/// The length of a gRPC message's prefix: a flag for compression, and a length.
const GRPC_PREFIX_LEN: usize = 5;

/// A content encoding.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "each is named as in HTTP")]
pub enum Coding {
    Gzip,
    /// Deflate with zlib's wrapper, as RFC 9110 says, or without, as some servers send it.
    Deflate,
    BareDeflate,
    Brotli,
    Zstd,
}

impl Coding {
    /// The encoding with this name in HTTP, which must be in lower case.
    pub fn named(name: &[u8]) -> Option<Self> {
        Some(match name {
            b"gzip" | b"x-gzip" => Self::Gzip,
            b"deflate" | b"x-deflate" => Self::Deflate,
            b"br" => Self::Brotli,
            b"zstd" => Self::Zstd,
            _ => return None,
        })
    }

    pub(crate) fn window_len(self) -> u64 {
        match self {
            Self::Brotli => 1 << BROTLI_WINDOW_BITS,
            Self::Zstd => 1 << limits::MAX_ZSTD_WINDOW_LOG,
            _ => 1 << DEFLATE_WINDOW_BITS,
        }
    }
}

/// What one run of a [`Coder`] did.
#[derive(Default)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Progress {
    pub taken: usize,
    pub produced: usize,
    pub is_corrupt: bool,
}

/// Undoes one content encoding.
pub struct Coder {
    pub(crate) coding: Coding,
    /// The member being read. A body may hold several, and each is decoded.
    member: Option<Member>,
    /// Set if the coding applies to each gRPC message, rather than to the whole body.
    grpc: Option<GrpcMessage>,
}

enum Member {
    Flate(Decompress),
    Brotli(Box<BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>>),
    Zstd(Zstd<'static>),
}

#[derive(Default)]
struct GrpcMessage {
    prefix: Vec<u8>,
    left: usize,
}

impl Coder {
    /// Starts a body.
    pub fn new(coding: Coding) -> Self {
        Self { coding, member: None, grpc: None }
    }

    pub(crate) fn for_grpc(coding: Coding) -> Self {
        Self { grpc: Some(GrpcMessage::default()), ..Self::new(coding) }
    }

    /// Whether the coder may have consumed bytes that it has not decoded: zstd waits for a whole block,
    /// and much plain text passes for the start of brotli. Servers do leave off gzip's trailer.
    pub(crate) fn holds_input(&self) -> bool {
        self.member.as_ref().is_some_and(|member| !matches!(member, Member::Flate(flate) if flate.total_out() > 0 || matches!(self.coding, Coding::BareDeflate)))
    }

    /// Whether the input so far ends where a body may.
    pub fn has_ended(&self) -> bool {
        self.member.is_none()
    }

    /// Decodes some of `input` to `out`, which is not empty. No progress means that it needs more.
    pub fn run(&mut self, input: &[u8], out: &mut [u8]) -> Progress {
        let Some(mut message) = self.grpc.take() else { return self.run_member(input, out) };
        let progress = self.run_grpc(&mut message, input, out);
        self.grpc = Some(message);
        progress
    }

    fn run_grpc(&mut self, message: &mut GrpcMessage, input: &[u8], out: &mut [u8]) -> Progress {
        let copy = |bytes: &[u8], out: &mut [u8]| {
            let len = bytes.len().min(out.len());
            out[..len].copy_from_slice(&bytes[..len]);
            Progress { taken: len, produced: len, is_corrupt: false }
        };
        if let [flags, _, _, _, _] = message.prefix[..] {
            let payload = &input[..input.len().min(message.left)];
            let mut progress =
                if flags & 1 == 0 { copy(payload, out) } else { self.run_member(payload, out) };
            message.left -= progress.taken;
            if message.left > 0 || progress.taken + progress.produced > 0 {
                return progress;
            }
            if progress.is_corrupt || self.member.is_some() {
                progress.is_corrupt = true;
                return progress;
            }
            message.prefix.clear();
        }
        let progress = copy(&input[..input.len().min(GRPC_PREFIX_LEN - message.prefix.len())], out);
        message.prefix.extend_from_slice(&input[..progress.taken]);
        if let [_, a, b, c, d] = message.prefix[..] {
            message.left = u32::from_be_bytes([a, b, c, d]) as usize;
        }
        progress
    }

    fn run_member(&mut self, input: &[u8], out: &mut [u8]) -> Progress {
        if self.member.is_none() {
            let Some(&first) = input.first() else { return Progress::default() };
            // Servers' scripts leave these bytes after a body, and no gzip member starts with one.
            if matches!(self.coding, Coding::Gzip) && (first == 0 || first.is_ascii_whitespace()) {
                return Progress { taken: 1, ..Progress::default() };
            }
            self.member = Member::start(self.coding, first);
        }
        let Some((progress, has_ended)) = self.member.as_mut().map(|member| member.run(input, out))
        else {
            return Progress { is_corrupt: true, ..Progress::default() };
        };
        if has_ended {
            self.member = None;
            if progress.taken + progress.produced == 0 {
                return self.run_member(input, out);
            }
        }
        progress
    }
}

impl Member {
    fn start(coding: Coding, first_byte: u8) -> Option<Self> {
        Some(match coding {
            Coding::Gzip => Self::Flate(Decompress::new_gzip(DEFLATE_WINDOW_BITS)),
            // RFC 1950's first byte. As bare deflate it would have a padding bit set.
            Coding::Deflate => Self::Flate(Decompress::new(first_byte & 0x8f == 8)),
            Coding::BareDeflate => Self::Flate(Decompress::new(false)),
            Coding::Brotli => {
                let alloc = StandardAlloc::default;
                Self::Brotli(Box::new(BrotliState::new_strict(alloc(), alloc(), alloc())))
            }
            Coding::Zstd => {
                let mut zstd = Zstd::new().ok()?;
                zstd.set_parameter(DParameter::WindowLogMax(limits::MAX_ZSTD_WINDOW_LOG)).ok()?;
                Self::Zstd(zstd)
            }
        })
    }

    /// Decodes some of `input`, and also says whether the member has ended.
    fn run(&mut self, input: &[u8], out: &mut [u8]) -> (Progress, bool) {
        let (taken, produced, has_ended) = match self {
            Self::Flate(flate) => {
                let before = (flate.total_in(), flate.total_out());
                let status = flate.decompress(input, out, FlushDecompress::None).ok();
                let (taken, produced) = (flate.total_in() - before.0, flate.total_out() - before.1);
                (taken as usize, produced as usize, status.map(|s| s == Status::StreamEnd))
            }
            Self::Brotli(state) => {
                let (mut taken, mut produced) = (0, 0);
                let (mut unread, mut room) = (input.len(), out.len());
                let result = BrotliDecompressStream(
                    &mut unread,
                    &mut taken,
                    input,
                    &mut room,
                    &mut produced,
                    out,
                    &mut 0,
                    state,
                );
                let has_ended = match result {
                    BrotliResult::ResultFailure => None,
                    other => Some(matches!(other, BrotliResult::ResultSuccess)),
                };
                (taken, produced, has_ended)
            }
            Self::Zstd(zstd) => match zstd.run_on_buffers(input, out) {
                Ok(status) => {
                    (status.bytes_read, status.bytes_written, Some(status.remaining == 0))
                }
                Err(_) => (0, 0, None),
            },
        };
        (Progress { taken, produced, is_corrupt: has_ended.is_none() }, has_ended == Some(true))
    }
}
