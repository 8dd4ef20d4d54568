//! One compressed stream, on the library for its format.

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, StandardAlloc};
use flate2::{Decompress, FlushDecompress, Status};
use zstd::stream::raw::{DParameter, Decoder as Zstd, Operation};

use super::aws_chunked::AwsChunked;
use super::snappy::Snappy;
use super::{Coding, Progress};
use crate::limits;

pub enum Member {
    Flate(Decompress),
    Brotli(Box<BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>>),
    Zstd(Zstd<'static>),
    Snappy(Box<Snappy>),
    AwsChunked(AwsChunked),
}

impl Member {
    /// Starts a stream. Under gzip that is the data between its header and its trailer.
    pub fn start(coding: Coding) -> Option<Self> {
        Some(match coding {
            Coding::Gzip | Coding::BareDeflate => Self::Flate(Decompress::new(false)),
            // The checksum counts: where it is wrong, clients decode the same bytes again as bare deflate.
            Coding::Deflate => Self::Flate(Decompress::new(true)),
            Coding::Brotli => {
                let alloc = StandardAlloc::default;
                Self::Brotli(Box::new(BrotliState::new_strict(alloc(), alloc(), alloc())))
            }
            Coding::Zstd => {
                let mut zstd = Zstd::new().ok()?;
                zstd.set_parameter(DParameter::WindowLogMax(limits::MAX_ZSTD_WINDOW_LOG)).ok()?;
                Self::Zstd(zstd)
            }
            Coding::Snappy => Self::Snappy(Box::default()),
            Coding::AwsChunked => Self::AwsChunked(AwsChunked::default()),
        })
    }

    /// Decodes some of `input`, and also says whether the member has ended.
    pub fn run(&mut self, input: &[u8], out: &mut [u8]) -> (Progress, bool) {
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
            Self::Snappy(snappy) => return (snappy.run(input, out), false),
            Self::AwsChunked(chunks) => return (chunks.run(input, out), false),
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
