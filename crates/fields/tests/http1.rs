//! What streams decode to, and that no split changes it.

use std::collections::BTreeMap;
use std::io::Write;

use bb_fields::{Decoded, Decoder, FramingError, limits};
use bb_manifest::Direction::{self, ToClient, ToServer};
use bb_manifest::{Buffer, HeaderName, Notice, Step};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// A stream's fields with the splits taken out. The raw stream has one entry per message.
#[derive(Debug, Default, PartialEq)]
struct Summary {
    marks: Vec<Step>,
    fields: BTreeMap<(usize, Buffer), (Vec<u8>, bool)>,
}

impl Summary {
    fn add(&mut self, decoded: &Decoded) {
        for (step, text) in decoded.iter() {
            let Step::Piece(piece) = step else {
                self.marks.push(step);
                continue;
            };
            let ended = self.marks.iter().filter(|mark| matches!(mark, Step::End(_))).count();
            let (field, closed) = self.fields.entry((ended, piece.buffer)).or_default();
            assert!(!*closed && piece.len as usize == text.len());
            assert!(piece.buffer == Buffer::Raw || piece.offset == field.len() as u64);
            field.extend_from_slice(text);
            *closed = piece.closes;
        }
    }

    fn text(&self, message: usize, buffer: Buffer) -> String {
        let (text, closed) = &self.fields[&(message, buffer)];
        assert!(closed);
        String::from_utf8_lossy(text).into_owned()
    }

    fn notices(&self) -> Vec<Notice> {
        self.marks
            .iter()
            .filter_map(|m| if let Step::Notice(n) = m { Some(*n) } else { None })
            .collect()
    }
}

fn run(
    decoder: &mut Decoder,
    direction: Direction,
    mut stream: &[u8],
    splits: &[usize],
) -> Summary {
    let (mut summary, mut decoded) = (Summary::default(), Decoded::default());
    let mut splits = splits.iter().cycle();
    while !stream.is_empty() {
        let len = stream.len().min(*splits.next().unwrap());
        stream = &stream[decoder.decode(direction, &stream[..len], &mut decoded).unwrap()..];
        assert!(decoded.iter().map(|(_, text)| text.len()).sum::<usize>() < 400_000);
        summary.add(&decoded);
        decoded.clear();
    }
    decoder.finish(direction, &mut decoded);
    summary.add(&decoded);
    summary
}

fn decode(direction: Direction, stream: impl AsRef<[u8]>) -> Summary {
    let whole = run(&mut Decoder::default(), direction, stream.as_ref(), &[16384]);
    assert!(whole == run(&mut Decoder::default(), direction, stream.as_ref(), &[1]));
    whole
}

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

fn chunked(body: &[u8], size: usize) -> Vec<u8> {
    let chunks = body
        .chunks(size)
        .flat_map(|c| [format!("{:x};e=1\r\n", c.len()).as_bytes(), c, b"\r\n"].concat());
    chunks.chain(*b"0\r\n\r\n").collect()
}

const GZIP_CHUNKED: &[u8] =
    b"HTTP/1.1 200 OK\r\nContent-Encoding: GZIP\r\nTransfer-Encoding: chunked\r\n\r\n";

#[test]
fn a_request_gives_suricatas_buffers() {
    let summary = decode(
        ToServer,
        "\r\nPOST /a/../%62?q=%41 HTTP/1.1\r\nHost:  Example.com:443\r\nCookie: c=1\r\n\
         Content-Length: 2\r\n\r\nhiGET / HTTP/1.0\n\n",
    );
    assert_eq!(summary.text(0, Buffer::RawUri), "/a/../%62?q=%41");
    assert_eq!(summary.text(0, Buffer::Uri), "/b?q=A");
    assert_eq!(summary.text(0, Buffer::Host), "example.com");
    assert_eq!(summary.text(0, Buffer::Header), "Host: Example.com:443\r\nContent-Length: 2\r\n");
    assert_eq!(
        summary.text(0, Buffer::RawHeader),
        "Host:  Example.com:443\r\nCookie: c=1\r\nContent-Length: 2\r\n\r\n"
    );
    assert_eq!(
        summary.text(0, Buffer::HeaderNames),
        "\r\nHost\r\nCookie\r\nContent-Length\r\n\r\n"
    );
    assert_eq!(summary.text(0, Buffer::Cookie), "c=1");
    assert_eq!(summary.text(0, Buffer::Value(HeaderName::ContentLength)), "2");
    assert_eq!(summary.text(0, Buffer::RawHost), "Example.com:443");
    assert_eq!(summary.text(1, Buffer::Start), "GET / HTTP/1.0\r\n\r\n");
    assert_eq!(summary.text(0, Buffer::Body), "hi");
    assert_eq!(summary.marks, [Step::Begin(0), Step::End(0), Step::Begin(1), Step::End(1)]);
}

#[test]
fn a_body_is_dechunked_and_inflated_over_several_members() {
    let members = [gzip(b"hidden "), gzip(b"keyword")].concat();
    let summary = decode(ToClient, [GZIP_CHUNKED, &chunked(&members, 5)].concat());
    assert_eq!(summary.text(0, Buffer::Body), "hidden keyword");
    assert_eq!(summary.notices(), []);
}

#[test]
fn a_responses_length_follows_its_request_and_status() {
    let mut decoder = Decoder::default();
    let requests = "HEAD / HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\n\r\n";
    run(&mut decoder, ToServer, requests.as_bytes(), &[7]);
    let responses = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n\
                     HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\nHTTP/1.1 200 OK\r\n\r\nto the end";
    let summary = run(&mut decoder, ToClient, responses.as_bytes(), &[7]);
    let expected = [0, 0, 1, 2].map(|message| [Step::Begin(message), Step::End(message)]);
    assert_eq!(summary.marks, expected.concat());
    assert_eq!(summary.text(3, Buffer::Body), "to the end");
}

#[test]
fn whatever_needs_a_guess_is_a_notice() {
    let post = |rest: &str| format!("POST / HTTP/1.1\r\n{rest}");
    let chunks = |rest: &str| post(&format!("Transfer-Encoding: chunked\r\n\r\n{rest}"));
    for (stream, notice) in [
        ("EHLO example.com\r\n".to_owned(), Notice::NotHttp),
        ("no line feed".to_owned(), Notice::NotHttp),
        ("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_owned(), Notice::Http2),
        (" GET / HTTP/1.1\r\n\r\n".to_owned(), Notice::MalformedHead),
        (" \r\nGET / HTTP/1.1\r\n\r\n".to_owned(), Notice::MalformedHead),
        ("GET /old\r\n".to_owned(), Notice::MalformedHead),
        ("GET /a#/../b HTTP/1.1\r\n\r\n".to_owned(), Notice::MalformedHead),
        (format!("GET http://h/?{}", "a".repeat(limits::MAX_HEAD_LEN)), Notice::HeadTooLarge),
        ("\r\n".repeat(limits::MAX_HEAD_LEN / 2 - 1) + &post("\r\n"), Notice::HeadTooLarge),
        ("{".repeat(limits::MAX_HEAD_LEN), Notice::NotHttp),
        (chunks("0\r\nA: b\r\nC: d\r\n\r\n"), Notice::Trailer),
        (post("\r\nEHLO\r\n\r\n"), Notice::MalformedHead),
        (post("A : b\r\n\r\n"), Notice::MalformedHead),
        (post("A: b\r\n folded\r\n\r\n"), Notice::MalformedHead),
        (post("Upgrade: websocket\r\n\r\n\u{81}\n"), Notice::Upgraded),
        (post(&"A: b\r\n".repeat(300)) + "\r\n", Notice::HeadTooLarge),
        (format!("GET /{}", "a".repeat(limits::MAX_HEAD_LEN)), Notice::HeadTooLarge),
        ("\n".repeat(limits::MAX_HEAD_LEN), Notice::HeadTooLarge),
        (post("Host: a\r\nHost: b\r\n\r\n"), Notice::AmbiguousFraming),
        (post("Content-Length: 1\r\nContent-Length: 2\r\n\r\n"), Notice::AmbiguousFraming),
        (post("Content-Length: +1\r\n\r\n"), Notice::AmbiguousFraming),
        (post("Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n"), Notice::AmbiguousFraming),
        (post("Transfer-Encoding: xchunked\r\n\r\n"), Notice::AmbiguousFraming),
        (chunks("1\nx\r\n"), Notice::MalformedChunk),
        (chunks("1\r\nxyz\r\n"), Notice::MalformedChunk),
        (chunks("\r\n\r\n"), Notice::MalformedChunk),
        (chunks("fffffffffffffffff\r\n"), Notice::MalformedChunk),
        (chunks(&format!("0\r\n{}", "a".repeat(limits::MAX_HEAD_LEN))), Notice::MalformedChunk),
        (post("Content-Encoding: br\r\nContent-Length: 1\r\n\r\nx"), Notice::UnknownEncoding),
        (
            post("Content-Encoding: gzip, gzip\r\nContent-Length: 1\r\n\r\nx"),
            Notice::UnknownEncoding,
        ),
        (post("Content-Encoding: gzip\r\nContent-Length: 4\r\n\r\ntext"), Notice::CorruptEncoding),
    ] {
        assert_eq!(decode(ToServer, &stream).notices(), [notice], "{stream:.80?}");
    }
}

#[test]
fn a_bad_start_line_is_noticed_before_a_server_could_answer_it() {
    let mut decoded = Decoded::default();
    Decoder::default().decode(ToServer, b"GET /old\r\n", &mut decoded).unwrap();
    assert!(decoded.iter().any(|(step, _)| step == Step::Notice(Notice::MalformedHead)));
}

#[test]
fn a_server_cannot_leave_http_unasked_or_answer_a_head_request_in_advance() {
    for (header, notice) in [("Upgrade", Notice::Upgraded), ("Other", Notice::AmbiguousFraming)] {
        let mut decoder = Decoder::default();
        run(
            &mut decoder,
            ToServer,
            format!("GET / HTTP/1.1\r\n{header}: x\r\n\r\n").as_bytes(),
            &[9],
        );
        let responses = b"HTTP/1.1 101 Switching\r\n\r\nHTTP/1.1 200 OK\r\n\r\n";
        assert_eq!(run(&mut decoder, ToClient, responses, &[9]).notices(), [notice]);
    }
    let (mut decoder, out) = (Decoder::default(), &mut Decoded::default());
    decoder.decode(ToClient, b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n", out).unwrap();
    assert_eq!(
        decoder.decode(ToServer, b"HEAD / HTTP/1.1\r\n\r\n", out),
        Err(FramingError::EarlyResponse)
    );
}

#[test]
fn a_bomb_stops_at_the_limit() {
    let bomb = gzip(&vec![0; 8 << 20]).repeat(40);
    let summary = decode(ToClient, [GZIP_CHUNKED, &chunked(&bomb, 1000)].concat());
    assert_eq!(summary.notices(), [Notice::CompressionBomb]);
    assert!(summary.fields[&(0, Buffer::Body)].0.len() < 24 << 20);
}

#[test]
fn unanswered_head_requests_have_a_budget() {
    let mut decoder = Decoder::default();
    let mut send = || decoder.decode(ToServer, b"HEAD / HTTP/1.1\r\n\r\n", &mut Decoded::default());
    assert!((0..limits::MAX_UNANSWERED).all(|_| send().is_ok()));
    assert_eq!(send(), Err(FramingError::TooManyRequests));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(2), failure_persistence: None, cases: 1500, ..Default::default()
    })]

    #[test]
    fn no_split_changes_the_fields_of_a_damaged_stream(
        words in prop::collection::vec(("[a-d]{1,9}", 1..400usize), 0..12),
        chunk in 1..300usize,
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..3),
        splits in prop::collection::vec(1..200usize, 1..6),
    ) {
        let text: String = words.iter().map(|(word, times)| word.repeat(*times)).collect();
        let mut stream = [GZIP_CHUNKED, &chunked(&gzip(text.as_bytes()), chunk)].concat().repeat(2);
        for (place, byte) in &damage {
            *place.get_mut(&mut stream) = *byte;
        }
        let whole = run(&mut Decoder::default(), ToClient, &stream, &[usize::MAX]);
        prop_assert!(whole == run(&mut Decoder::default(), ToClient, &stream, &splits));
        if damage.is_empty() {
            prop_assert_eq!(whole.text(1, Buffer::Body), text);
        }
    }
}
