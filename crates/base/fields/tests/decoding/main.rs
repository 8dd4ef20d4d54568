//! Tests what streams decode to, and that no split changes it.

mod bodies;
mod files;
mod http1;
mod http2;
mod http3;
mod lenient;
mod websocket;

use std::collections::BTreeMap;
use std::io::Write;

use bb_fields::{Decoded, Decoder, limits};
use bb_manifest::Direction::{self, ToClient, ToServer};
use bb_manifest::{Buffer, Depth, MessageKind, Notice, Step};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

/// A stream's fields with the splits taken out. The raw stream has an entry for each message ended.
#[derive(Debug, Default, PartialEq)]
struct Summary {
    marks: Vec<Step>,
    fields: BTreeMap<(u64, Buffer), (Vec<u8>, bool)>,
}

impl Summary {
    fn add(&mut self, decoded: &Decoded) {
        for (step, text) in decoded.iter() {
            let Step::Piece(piece) = step else {
                // A final response replaces an interim one.
                if let Step::Begin(message, _) = step {
                    self.fields.retain(|&(of, buffer), _| of != message || buffer == Buffer::Raw);
                }
                self.marks.push(step);
                continue;
            };
            let ended =
                || self.marks.iter().filter(|mark| matches!(mark, Step::End(_))).count() as u64;
            let (field, closed) =
                self.fields.entry((piece.message.unwrap_or_else(ended), piece.buffer)).or_default();
            assert!(!*closed && piece.len as usize == text.len());
            assert!(piece.buffer == Buffer::Raw || piece.offset == field.len() as u64);
            field.extend_from_slice(text);
            *closed = piece.closes;
        }
    }

    fn text(&self, message: u64, buffer: Buffer) -> String {
        let (text, closed) = &self.fields[&(message, buffer)];
        assert!(closed);
        String::from_utf8_lossy(text).into_owned()
    }

    fn raw(&self) -> String {
        let parts = self.fields.iter().filter(|((_, buffer), _)| *buffer == Buffer::Raw);
        parts.map(|(_, (text, _))| String::from_utf8_lossy(text)).collect()
    }

    fn notices(&self) -> Vec<Notice> {
        let notice = |step: &Step| if let Step::Notice(n) = step { Some(*n) } else { None };
        self.marks.iter().filter_map(notice).collect()
    }
}

fn fresh() -> Decoder {
    Decoder::new(Depth::default())
}

fn run(
    decoder: &mut Decoder,
    direction: Direction,
    mut stream: &[u8],
    splits: &[usize],
) -> Summary {
    let (mut summary, mut decoded) = (Summary::default(), Decoded::default());
    let mut splits = splits.iter().cycle();
    while !stream.is_empty() || decoder.has_backlog(direction) {
        let len = stream.len().min(*splits.next().unwrap());
        stream = &stream[decoder.decode(direction, &stream[..len], &mut decoded).unwrap()..];
        assert!(decoded.iter().map(|(_, text)| text.len()).sum::<usize>() < 3 << 20);
        assert!(decoded.iter().count() < 2 * limits::FULL_STEPS);
        summary.add(&decoded);
        decoded.clear();
    }
    decoder.finish(direction, &mut decoded);
    summary.add(&decoded);
    summary
}

fn decode(direction: Direction, stream: impl AsRef<[u8]>) -> Summary {
    let whole = run(&mut fresh(), direction, stream.as_ref(), &[16384]);
    assert!(whole == run(&mut fresh(), direction, stream.as_ref(), &[1]));
    whole
}

/// Compresses `text` with `codings`, written as in `Content-Encoding`.
fn encode(codings: &str, text: &[u8]) -> Vec<u8> {
    use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};
    codings.split(", ").fold(text.to_vec(), |text, coding| {
        let (level, text) = (flate2::Compression::default(), &text[..]);
        let mut encoder: Box<dyn std::io::Read> = match coding {
            "gzip" => Box::new(GzEncoder::new(text, level)),
            "deflate" => Box::new(ZlibEncoder::new(text, level)),
            "x-deflate" => Box::new(DeflateEncoder::new(text, level)),
            "br" => Box::new(brotli::CompressorReader::new(text, 4096, 5, 22)),
            "zstd" => Box::new(zstd::stream::read::Encoder::new(text, 3).unwrap()),
            "x-snappy-framed" => Box::new(snap::read::FrameEncoder::new(text)),
            "snappy" => return snap::raw::Encoder::new().compress_vec(text).unwrap(),
            _ => Box::new(text),
        };
        let mut encoded = Vec::new();
        encoder.read_to_end(&mut encoded).unwrap();
        encoded
    })
}

fn config() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        cases: 1000,
        ..Default::default()
    }
}

fn words() -> impl Strategy<Value = String> {
    let words = prop::collection::vec(("[a-d]{1,9}", 1..400usize), 0..12);
    words.prop_map(|words| words.iter().map(|(word, times)| word.repeat(*times)).collect())
}

/// Bytes to overwrite, and the sizes of the parts that the stream comes in.
type Damage = (Vec<(Index, u8)>, Vec<usize>);

fn damage() -> impl Strategy<Value = Damage> {
    (prop::collection::vec(any::<(Index, u8)>(), 0..3), prop::collection::vec(1..200usize, 1..6))
}

/// Asserts that the split changes nothing, and returns the summary if the stream is undamaged.
fn decode_damaged(
    direction: Direction,
    mut stream: Vec<u8>,
    (damage, splits): Damage,
) -> Option<Summary> {
    damage.iter().for_each(|(place, byte)| *place.get_mut(&mut stream) = *byte);
    let depth = Depth { upload: 9000, response: 9000, media: 1, keywords: 12_000 };
    let [whole, split] = [&[usize::MAX][..], &splits]
        .map(|splits| run(&mut Decoder::new(depth), direction, &stream, splits));
    // The text just before a fault may differ, and so whether it reaches the depth.
    let is_corrupt = |summary: &Summary| summary.notices().contains(&Notice::CorruptEncoding);
    if is_corrupt(&whole) || is_corrupt(&split) {
        assert!(!damage.is_empty() && !whole.notices().is_empty() && !split.notices().is_empty());
    } else {
        assert!(whole == split);
    }
    damage.is_empty().then_some(whole)
}
