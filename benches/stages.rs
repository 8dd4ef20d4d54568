//! Each stage, and the whole, in bits of stream text per second.

#![allow(missing_docs, reason = "criterion's macros make undocumented items")]

mod support;

use std::hint::black_box;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use bb_detect_tree::{Detector, LaneKeys};
use bb_dpienc::{Cipher, Kernel};
use bb_fields::{Decoded, Decoder};
use bb_harness::{Loopback, sample_keywords, sample_text};
use bb_manifest::{Depth, Direction, Entry, Shape};
use bb_tokenizer::{Tokenizer, Tokens};
use blindbox::{Mode, Preparations, Transport};
use criterion::measurement::WallTime;
use criterion::{
    BenchmarkGroup, Criterion, SamplingMode, Throughput, criterion_group, criterion_main,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use support::{BATCH, KEY, NONCE};

const LEN: usize = 4 << 20;
const KEYWORDS: usize = 1000;
const MODES: [Mode; 2] = [Mode::Solo, Mode::Paired];

fn group<'a>(criterion: &'a mut Criterion, name: &str) -> BenchmarkGroup<'a, WallTime> {
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Bits(8 * LEN as u64)).sampling_mode(SamplingMode::Flat);
    group
}

fn fields(criterion: &mut Criterion) {
    let text = sample_text(LEN);
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(&text).unwrap();
    let chunks =
        text.chunks(4096).flat_map(|chunk| [b"1000\r\n", chunk, b"\r\n"].concat()).collect();
    let mut group = group(criterion, "fields");
    for (name, header, body) in [
        ("plain", "", text.clone()),
        ("chunked", "Transfer-Encoding: chunked\r\n", chunks),
        ("gzip", "Content-Encoding: gzip\r\n", encoder.finish().unwrap()),
    ] {
        let stream = [format!("HTTP/1.1 200 OK\r\n{header}\r\n").into_bytes(), body].concat();
        let decode = || {
            let (mut decoder, mut decoded, mut rest) = (
                Decoder::new(Depth { response: Depth::ALL, ..Depth::default() }),
                Decoded::default(),
                &stream[..],
            );
            while !rest.is_empty() {
                decoded.clear();
                let batch = &rest[..rest.len().min(BATCH)];
                rest = &rest[decoder
                    .decode(Direction::ToClient, batch, black_box(&mut decoded))
                    .unwrap()..];
            }
        };
        group.bench_function(name, |bencher| bencher.iter(decode));
    }
}

fn tokenize(criterion: &mut Criterion) {
    let (text, mut tokens) = (sample_text(LEN), Tokens::default());
    let mut group = group(criterion, "tokenize");
    for (name, shape) in [("window", Shape::Window), ("delimiter", Shape::Delimited)] {
        let mut tokenizer = Tokenizer::new(shape, true);
        let mut cut = || {
            text.chunks(BATCH).for_each(|batch| tokenizer.cut(batch, false, black_box(&mut tokens)))
        };
        group.bench_function(name, |bencher| bencher.iter(&mut cut));
    }
}

fn tag(criterion: &mut Criterion) {
    let (tokens, lane) = (support::tokens(&sample_text(LEN)), support::lane(KEYWORDS));
    let mut group = group(criterion, "tag");
    for kernel in Kernel::available() {
        let tag = || support::tag(kernel, &lane, &tokens, |tags| _ = black_box(tags));
        group.bench_function(kernel.to_string(), |bencher| bencher.iter(tag));
    }
}

fn detect(criterion: &mut Criterion) {
    let (tokens, kernel) = (support::tokens(&sample_text(LEN)), Kernel::best());
    let master = Cipher::new(kernel, &KEY);
    let key = |word: String| {
        master.encrypt_one(Entry::token(0, word.into_bytes().try_into().unwrap()).block())
    };
    let mut group = group(criterion, "detect");
    for keywords in [100, 1000, 10_000, 100_000] {
        let (lane, mut tags) = (support::lane(keywords), Vec::new());
        support::tag(kernel, &lane, &tokens, |batch| tags.extend_from_slice(batch));
        let keys: Arc<LaneKeys> = Arc::new((0..).zip(sample_keywords(keywords).map(key)).collect());
        // This includes building the table anew at each reset.
        let detect =
            || Detector::new(kernel, keys.clone(), &lane, NONCE).detect(&tags, |_| panic!("a hit"));
        group.bench_function(format!("{keywords} keywords"), |bencher| bencher.iter(detect));
    }
}

fn prepare(criterion: &mut Criterion) {
    let mut lab = support::lab(KEYWORDS);
    let mut group = criterion.benchmark_group("prepare, all parties on one core");
    group.throughput(Throughput::Elements(KEYWORDS as u64)).sampling_mode(SamplingMode::Flat);
    for mode in MODES {
        let mut prepare = || {
            lab.middlebox = lab.middlebox.clone().with_preparations(Preparations::default());
            assert!(lab.connect(mode).run().client.details.as_ref().unwrap().prepared);
        };
        group.bench_function(mode.to_string(), |bencher| bencher.iter(&mut prepare));
    }
}

/// Reads [`LEN`] bytes and answers with one, again and again.
async fn sink(mut stream: Box<dyn Transport>) {
    let mut text = vec![0; LEN];
    while stream.read_exact(&mut text).await.is_ok() {
        stream.write_u8(1).await.unwrap();
        stream.flush().await.unwrap();
    }
}

fn end_to_end(criterion: &mut Criterion) {
    let (text, runtime) = (sample_text(LEN), tokio::runtime::Runtime::new().unwrap());
    let mut group = group(criterion, "end to end, one lane over loopback");
    for mode in MODES {
        let mut open = None;
        let mut upload = async || {
            let stream = match &mut open {
                Some(stream) => stream,
                None => open.insert(
                    Loopback::start(&support::lab(KEYWORDS), mode, sink)
                        .await
                        .connect()
                        .await
                        .unwrap(),
                ),
            };
            stream.write_all(&text).await.unwrap();
            stream.read_u8().await.unwrap()
        };
        group.bench_function(mode.to_string(), |bencher| {
            // The first upload connects and prepares.
            runtime.block_on(upload());
            bencher.iter(|| runtime.block_on(upload()))
        });
    }
}

criterion_group! {
    name = stages;
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(3));
    targets = fields, tokenize, tag, detect, prepare, end_to_end
}
criterion_main!(stages);
