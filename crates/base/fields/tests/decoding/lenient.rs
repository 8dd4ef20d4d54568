//! A lenient reading, and the clean form in which it is delivered.

use bb_fields::{Cleaner, Refusal};
use bb_manifest::Reading;

use super::*;

const GET: &[u8] = b"GET / HTTP/1.1\r\n\r\n";

fn read_leniently(stream: &[u8], splits: &[usize]) -> Summary {
    let mut decoder = fresh();
    decoder.set_reading(Reading::Lenient);
    run(&mut decoder, ToClient, stream, splits)
}

/// What a program gets for a server's whole `stream`, which comes in parts of `split` bytes.
fn deliver(requests: &[u8], stream: &[u8], split: usize) -> (Vec<u8>, Option<Refusal>) {
    let (mut cleaner, mut delivered) = (Cleaner::default(), Vec::new());
    cleaner.note_sent(requests);
    for part in stream.chunks(split) {
        delivered.extend(cleaner.clean(part).unwrap_or_else(|| part.into()));
    }
    delivered.extend(cleaner.finish());
    (delivered, cleaner.refusal())
}

#[test]
fn each_leniency_has_one_clean_form() {
    let ok = |rest: &str| format!("HTTP/1.1 200 OK\r\n{rest}");
    let chunks = |rest: &str| ok(&format!("Transfer-Encoding: chunked\r\n\r\n{rest}"));
    for (sloppy, clean) in [
        (ok("X-a:1 \r\nx-A: \u{e9}\r\n\r\nab"), ok("X-a:1 \r\nx-A: \u{e9}\r\n\r\nab")),
        (ok("A : 1\r\nB c: 2\r\n\tof b\r\nstray\r\n: 3\r\n\r\n"), ok("A: 1\r\n\r\n")),
        (ok("A: 1\r\n  2\r\n\t3\u{1}4\0\r\n\r\n"), ok("A: 1 2 3 4 \r\n\r\n")),
        (ok("A: 1\rB: 2\r\r\n\r\r\nab"), ok("A: 1\r\nB: 2\r\n\r\nab")),
        ("\r\n\u{feff}http/2  200OK\nA: 1\n\nab".into(), ok("A: 1\r\n\r\nab")),
        ("ICY 200 OK\r\n\r\nab".into(), "HTTP/1.0 200 OK\r\n\r\nab".into()),
        ("HTTP/1.1\r\n\r\n".into(), "HTTP/1.1 200\r\n\r\n".into()),
        (ok("Content-Length: 9\r\ncontent-length: 1, +2;\r\n\r\nab"), ok("Content-Length: 2\r\n\r\nab")),
        (ok("Content-Length: -1\r\nTransfer-Encoding: identity\r\n\r\nab"), ok("\r\nab")),
        (
            "HTTP/1.0 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: x, Chunked\r\n\r\n0\r\n\r\n".into(),
            chunks("0\r\n\r\n"),
        ),
        (chunks(" 02 ;x\nab\n0\nA: 1\n B\nC : 2\n\n"), chunks("2\r\nab\r\n0\r\nA: 1\r\n\r\n")),
        (ok("Content-Encoding: identity,\r\nContent-Encoding: x GZIP\r\n\r\n"), ok("Content-Encoding: gzip\r\n\r\n")),
        (chunks("2\r\nab\r\n0\r\n"), chunks("2\r\nab\r\n0\r\n\r\n")),
        (ok("Content-Length: 2\r\n\r\nab\r\n"), ok("Content-Length: 2\r\n\r\nab")),
    ] {
        for split in [1, 1000] {
            let (delivered, refusal) = deliver(GET, sloppy.as_bytes(), split);
            assert_eq!((String::from_utf8(delivered).unwrap(), refusal), (clean.clone(), None));
        }
        let read = read_leniently(sloppy.as_bytes(), &[1000]);
        assert!(read.notices().iter().all(|&notice| notice == Notice::Trailer), "{sloppy}");
    }
}

#[test]
fn the_raw_buffers_keep_the_wire_and_the_stream_has_the_clean_head_too() {
    let read = read_leniently(b"HTTP/1.1 200 OK\nA : two\n  words\n\nab", &[1]);
    assert_eq!(read.text(0, Buffer::RawHeader), "A : two\n  words\n\n");
    assert_eq!(read.text(0, Buffer::Header), "A: two words\r\n");
    let hidden = read_leniently(b"HTTP/1.1 200 OK\rA: 1\r\n\r\n", &[1]);
    assert_eq!(hidden.text(0, Buffer::RawHeader), "A: 1\r\n\r\n");
    assert_eq!(
        read.raw(),
        "HTTP/1.1 200 OK\nA : two\n  words\n\nHTTP/1.1 200 OK\r\nA: two words\r\n\r\nab"
    );
}

#[test]
fn what_has_no_reading_is_refused_with_its_cause_and_nothing_after_it_is_delivered() {
    let whole = "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\na";
    let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
    let many = "a:\n".repeat(limits::MAX_HEADERS + 1);
    for (start, rest, refusal, notice) in [
        ("", "SSH-2.0-x\r\n", Refusal::NoStatusLine, Notice::RefusedResponse),
        ("", "HTTP/1.1 99 Low\r\n\r\n", Refusal::BadStatus, Notice::RefusedResponse),
        ("", &format!("HTTP/1.1 200 OK\n{many}\n"), Refusal::HeadTooLarge, Notice::RefusedResponse),
        (chunked, "0x2\r\nab\r\n", Refusal::MalformedChunk, Notice::RefusedResponse),
        (whole, "<!-- more -->", Refusal::Unrequested, Notice::RefusedResponse),
        ("", "HTTP/1.1 101 Go\r\n\r\n", Refusal::UnaskedUpgrade, Notice::AmbiguousFraming),
    ] {
        let stream = format!("{start}{rest}{whole}");
        assert_eq!(deliver(GET, stream.as_bytes(), 7), (start.into(), Some(refusal)));
        assert_eq!(read_leniently(stream.as_bytes(), &[999]).notices(), [notice]);
    }
}

#[test]
fn a_response_is_framed_by_its_request_and_an_upgraded_connection_passes_unchanged() {
    let requests = b"HEAD / HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\nUpgrade: x\r\n\r\n";
    let stream = b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nHTTP/1.1 101 Go\r\n\r\nA : 1\n\n";
    assert_eq!(deliver(requests, stream, 1000), (stream.into(), None));
}

#[test]
fn a_body_is_read_as_a_browser_or_curl_would_decode_it() {
    let text = "some text to compress, ".repeat(9);
    let [gzip, zlib, brotli] = ["gzip", "deflate", "br"].map(|name| encode(name, text.as_bytes()));
    let after = |body: &[u8], more: &[u8]| [body, more].concat();
    let wrong_sum = after(&gzip[..gzip.len() - 8], &[0; 8]);
    let named = [&b"\x1f\x8b\x08\xfe123456\x02\0ababc\0d\0xx"[..], &gzip[10..]].concat();
    for (coding, body, expected) in [
        ("gzip", after(&gzip, b"\n<!-- x -->"), format!("{text}<!-- x -->")),
        ("deflate", after(&zlib, b"more"), format!("{text}more")),
        ("br", after(&brotli, b"more"), format!("{text}more")),
        ("gzip", after(&wrong_sum, &gzip), text.repeat(2)),
        ("deflate", zlib[..zlib.len() - 4].into(), text.clone()),
        ("x gzip", gzip.clone(), text.clone()),
        ("zstd", after(&encode("zstd", text.as_bytes()), b"\r\n"), format!("{text}\r\n")),
        ("gzip", named, text.clone()),
        ("gzip", zlib.clone(), text.clone()),
        ("deflate", gzip.clone(), text.clone()),
        ("gzip", b"Hardly gzip".into(), "Hardly gzip".into()),
        ("text/plain, gzip, aws-chunked", gzip.clone(), text.clone()),
    ] {
        let head = format!("HTTP/1.1 200 OK\r\nContent-Encoding: {coding}\r\n\r\n");
        for split in [1, 1000] {
            let read = read_leniently(&after(head.as_bytes(), &body), &[split]);
            assert_eq!((read.text(0, Buffer::Body), read.notices()), (expected.clone(), vec![]));
        }
    }
    let read = read_leniently(b"HTTP/1.1 200 OK\r\nContent-Encoding: compress\r\n\r\nx", &[1]);
    assert_eq!(read.notices(), [Notice::UnknownEncoding]);
}

#[test]
fn a_body_that_clients_would_decode_in_different_ways_is_undecided() {
    // This is an empty zlib stream with a wrong checksum, and also the start of a stored block.
    let mut twice =
        b"HTTP/1.1 200 OK\r\nContent-Encoding: deflate\r\n\r\n\x08\x5b\x03\xa4\xfc".to_vec();
    twice.extend([b' '; 859]);
    assert_eq!(read_leniently(&twice, &[999]).notices(), [Notice::CorruptEncoding]);
    for status in [200, 206] {
        let mixed = format!("HTTP/1.1 {status} OK\r\nContent-Encoding: identity, gzip\r\n\r\n");
        assert!(decode(ToClient, mixed.as_bytes()).notices().contains(&Notice::UnknownEncoding));
    }
}

#[test]
fn the_body_of_a_205_cannot_become_the_next_response() {
    let stream = b"HTTP/1.1 205 X\r\nContent-Length: 19\r\n\r\nHTTP/1.1 200 OK\r\n\r\n";
    let clean = b"HTTP/1.1 205 X\r\nContent-Length: 0\r\n\r\n";
    assert_eq!(deliver(GET, stream, 999), (clean.into(), Some(Refusal::Unrequested)));
    assert_eq!(read_leniently(stream, &[999]).text(1, Buffer::StatusCode), "200");
    assert_eq!(decode(ToClient, stream).notices(), [Notice::AmbiguousFraming]);
}

#[test]
fn an_uploads_encoding_hides_no_text_from_a_server_that_ignores_it() {
    let upload = |header: &str, body: &[u8]| {
        let head = format!("PUT / HTTP/1.1\r\n{header}\r\nContent-Length: {}\r\n\r\n", body.len());
        let read = decode(ToServer, [head.as_bytes(), body].concat());
        (read.text(0, Buffer::Body), read.notices().contains(&Notice::CorruptEncoding))
    };
    let (aws, snappy) = ("x-amz-content-sha256: STREAMING-x", "Content-Encoding: snappy");
    assert_eq!(upload(aws, b"1\r\nx\r\n0\r\nsecret\r\n"), ("x".into(), true));
    assert!(upload(aws, b"1;secret\r\nx\r\n").1 && upload(aws, b"1\r\nx\r\n1;secret").1);
    assert!(upload(snappy, b"\xff\x06\0\0sNaPpY\xfe\x10\0\0sixteen of texts").1);
    assert!(!upload(aws, b"0;chunk-signature=ab12\r\n\r\n").1 && !upload(snappy, b"\0").1);
}

/// A response that is put together from sloppy parts.
fn sloppy_response() -> impl Strategy<Value = Vec<u8>> {
    let status = "(\n|xy)?(HTTP/1\\.[01]|http/2|ICY) {1,2}(200|204|100|404)( OK|\t|x)?";
    let name = "Content-Length|transfer-encoding|X-a|Bad name| ";
    let value = "chunked|gzip, chunked|2|3|\\+2|2, 3|x|a\\x01b|\\r|";
    let line = (name, " ?:? ?", value, "\r\n|\n|\r\r\n").prop_map(|(a, b, c, d)| a + &b + &c + &d);
    let body = "((2|2;x|02 |0|g)(\r\n|\n)(ab|T: 1)?(\r\n|\n)?){0,4}";
    (status, prop::collection::vec(line, 0..5), body).prop_map(|(status, lines, body)| {
        format!("{status}\r\n{}\r\n{body}", lines.concat()).into()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 5000, ..config() })]

    #[test]
    fn a_strict_reading_of_what_is_delivered_is_what_the_rules_have_read(
        responses in prop::collection::vec(sloppy_response(), 1..3),
        damage in prop::collection::vec(any::<(Index, u8)>(), 0..2),
        split in 1..40usize,
    ) {
        let mut stream = responses.concat();
        damage.iter().for_each(|(place, byte)| *place.get_mut(&mut stream) = (*byte).max(1));
        let (delivered, _) = deliver(&GET.repeat(9), &stream, split);
        prop_assert_eq!(&deliver(&GET.repeat(9), &stream, 9999).0, &delivered);
        prop_assert_eq!(&deliver(&GET.repeat(9), &delivered, 9999).0, &delivered);

        let (read, got) = (read_leniently(&stream, &[split]), decode(ToClient, &delivered));
        prop_assert!(got.notices().iter().all(|&notice| notice == Notice::Trailer));
        let is_framing = |line: &&str| {
            ["content-length", "transfer-encoding"].iter().any(|name| line.to_lowercase().starts_with(name))
        };
        let view = |summary: &Summary| {
            let shown = [Buffer::StatusCode, Buffer::StatusMessage, Buffer::Header, Buffer::Body];
            let fields = summary.fields.iter().filter(|(key, _)| shown.contains(&key.1));
            Vec::from_iter(fields.map(|(&key, (text, _))| {
                let text = String::from_utf8_lossy(text);
                let lines = text.split_inclusive('\n');
                (key, String::from_iter(lines.filter(|line| key.1 != Buffer::Header || !is_framing(line))))
            }))
        };
        if !read.notices().contains(&Notice::AmbiguousFraming) {
            prop_assert_eq!(view(&read), view(&got));
        }
    }
}
