//! Each stage, and the whole, in bits of stream text per second.

#![allow(missing_docs, reason = "criterion's macros make undocumented items")]

mod support;

use std::hint::black_box;
use std::io::Write;
use std::sync::{Arc, LazyLock};

use bb_asks::{Ask, Location, Respondent, Scan, Want};
use bb_dpienc::Kernel;
use bb_fields::{Decoded, Decoder};
use bb_harness::{Lab, Loopback, MODES, sample_text};
use bb_manifest::{Buffer, Depth, Direction, Piece, Shape, Step};
use bb_measure::{BATCH, Garbling, NONCE, Workload};
use bb_tokenizer::{Tokenizer, Tokens};
use blindbox::Transport;
use criterion::measurement::WallTime;
use criterion::{
    BenchmarkGroup, Criterion, SamplingMode, Throughput, criterion_group, criterion_main,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use support::LEN;

const KEYWORDS: usize = 1000;

const REPLY: &[u8] = b"HTTP/1.1 204 No Content\r\n\r\n";

static CLASSIC: LazyLock<Lab> = LazyLock::new(|| support::classic(KEYWORDS));
static SCREENED: LazyLock<Lab> = LazyLock::new(support::screened);
static WORKLOAD: LazyLock<Workload> = LazyLock::new(|| support::workload(&SCREENED));

fn labs() -> [(&'static str, &'static Lab); 2] {
    [("classic, 1000 keywords", &CLASSIC), ("screened, a whole set", &SCREENED)]
}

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
            let mut decoder = Decoder::new(Depth { response: Depth::ALL, ..Depth::default() });
            let mut decoded = Decoded::default();
            let mut rest = &stream[..];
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
    for (name, shape) in [
        ("window", Shape::Window),
        ("delimiter", Shape::Delimited),
        ("padded", Shape::Padded { width: 6, stride: 1 }),
    ] {
        let mut tokenizer = Tokenizer::new(shape, true);
        let mut cut = || {
            text.chunks(BATCH).for_each(|batch| tokenizer.cut(batch, false, black_box(&mut tokens)))
        };
        group.bench_function(name, |bencher| bencher.iter(&mut cut));
    }
}

fn tag(criterion: &mut Criterion) {
    let mut group = group(criterion, "tag");
    let mut shared = WORKLOAD.table(Kernel::best());
    shared.is_shared = true;
    let on_kernel = |kernel| {
        let classic = (format!("classic, {kernel}"), WORKLOAD.classic(kernel, Workload::KEYWORDS));
        [classic, (format!("table, {kernel}"), WORKLOAD.table(kernel))]
    };
    let all = Kernel::available().flat_map(on_kernel);
    for (name, tagging) in all.chain([("table, on all cores".into(), shared)]) {
        group.bench_function(name, |bencher| {
            bencher.iter(|| tagging.run(|tags| _ = black_box(tags)))
        });
    }
}

fn detect(criterion: &mut Criterion) {
    let mut group = group(criterion, "detect");
    for keywords in [100, 1000, 10_000, 100_000] {
        let detection = WORKLOAD.detection(Kernel::best(), keywords);
        group.bench_function(format!("{keywords} keywords"), |bencher| {
            bencher.iter(|| detection.run())
        });
    }
}

fn answer(criterion: &mut Criterion) {
    const POSITIONS: u32 = 100_000;
    let (keys, direction) = (Arc::new(WORKLOAD.table(Kernel::best()).keys), Direction::ToClient);
    let text = &WORKLOAD.text[..POSITIONS as usize + 8];
    let piece = Piece::new(Some(0), Buffer::Body, 0, text.len(), true);
    let anchor = Location {
        buffer: Buffer::Body,
        offset: 0,
        len: 8,
        fold: true,
        at_start: false,
        at_end: false,
    };
    let scan =
        Scan { buffer: Buffer::Body, from: 0, count: POSITIONS, len: 8, fold: true, tag_len: 2 };
    let ask = Ask {
        direction,
        batch: 0,
        message: Some(0),
        locations: vec![anchor],
        want: Want::Scan(scan),
    };
    let answer = || {
        let asking = SCREENED.bundle.manifest().asking.clone();
        let mut respondent = Respondent::new(asking, &[], direction, NONCE, 443, keys.clone());
        let begin = Step::Begin(0, bb_manifest::MessageKind::Http1);
        respondent.add([(begin, &[][..]), (Step::Piece(piece), text)].into_iter());
        respondent.answer(&ask).unwrap().unwrap()
    };
    let mut group = group(criterion, "answer");
    group.throughput(Throughput::Bits(8 * u64::from(POSITIONS)));
    group.bench_function("a scan", |bencher| bencher.iter(answer));
}

/// Measures preparations, in bits that they send per second.
fn prepare(criterion: &mut Criterion) {
    let mut group = group(criterion, "prepare");
    let garbling = Garbling::new(Kernel::best());
    // An AND gate takes two blocks.
    group.throughput(Throughput::Bits(256 * garbling.run() as u64));
    group.bench_function("garbling alone", |bencher| bencher.iter(|| garbling.run()));
    for (name, mut lab) in [("garbled", support::classic(KEYWORDS)), ("table", support::screened())]
    {
        group.throughput(Throughput::Bits(8 * lab.bundle.preparation_bytes()));
        for mode in MODES {
            group.bench_function(format!("{name}, {mode}, on one core"), |bencher| {
                bencher.iter(|| support::prepare_afresh(&mut lab, mode))
            });
        }
    }
}

fn upload() -> Vec<u8> {
    let head = format!("POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: {LEN}\r\n\r\n");
    [head.as_bytes(), &WORKLOAD.text].concat()
}

/// A new, prepared connection and its upload, with all parties in one thread but for the helpers.
fn in_memory(criterion: &mut Criterion) {
    let (upload, mut group) = (upload(), group(criterion, "whole, in memory"));
    for ((name, lab), mode) in labs().into_iter().flat_map(|lab| MODES.map(|mode| (lab, mode))) {
        let send = || {
            let mut connection = lab.connect(mode);
            connection.client.send(&upload);
            assert_eq!(connection.run().server.received.len(), upload.len());
        };
        group.bench_function(format!("{name}, {mode}"), |bencher| {
            lab.connect(mode).run();
            bencher.iter(send)
        });
    }
}

/// Reads an upload and answers it, again and again.
async fn sink(mut stream: Box<dyn Transport>) {
    let mut text = upload();
    while stream.read_exact(&mut text).await.is_ok() {
        stream.write_all(REPLY).await.unwrap();
        stream.flush().await.unwrap();
    }
}

fn over_loopback(criterion: &mut Criterion) {
    let (upload, runtime) = (upload(), tokio::runtime::Runtime::new().unwrap());
    let mut group = group(criterion, "whole, over loopback");
    for ((name, lab), mode) in labs().into_iter().flat_map(|lab| MODES.map(|mode| (lab, mode))) {
        let mut open = None;
        let mut send = async || {
            let stream = match &mut open {
                Some(stream) => stream,
                None => {
                    open.insert(Loopback::start(lab, mode, sink).await.connect().await.unwrap())
                }
            };
            stream.write_all(&upload).await.unwrap();
            stream.read_exact(&mut [0; REPLY.len()]).await.unwrap()
        };
        group.bench_function(format!("{name}, {mode}"), |bencher| {
            // The first upload connects and prepares.
            runtime.block_on(send());
            bencher.iter(|| runtime.block_on(send()))
        });
    }
}

criterion_group! {
    name = stages;
    config = support::criterion();
    targets = fields, tokenize, tag, detect, answer, prepare, in_memory, over_loopback
}
criterion_main!(stages);
