use bb_fields::FramingError;
use bb_manifest::HeaderName;

use super::*;

fn marks(message: u64) -> [Step; 2] {
    [Step::Begin(message, MessageKind::Http1), Step::End(message)]
}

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
    let raw = "Host:  Example.com:443\r\nCookie: c=1\r\nContent-Length: 2\r\n\r\n";
    assert_eq!(summary.text(0, Buffer::RawHeader), raw);
    let names = "\r\nHost\r\nCookie\r\nContent-Length\r\n\r\n";
    assert_eq!(summary.text(0, Buffer::HeaderNames), names);
    assert_eq!(summary.text(0, Buffer::Cookie), "c=1");
    assert_eq!(summary.text(0, Buffer::Value(HeaderName::ContentLength)), "2");
    assert_eq!(summary.text(0, Buffer::RawHost), "Example.com:443");
    assert_eq!(summary.text(1, Buffer::Start), "GET / HTTP/1.0\r\n\r\n");
    assert_eq!(summary.text(0, Buffer::Body), "hi");

    assert_eq!(summary.marks, [0, 1].map(marks).concat());
}

#[test]
fn a_responses_length_follows_its_request_and_status() {
    let mut decoder = fresh();
    let requests = "HEAD / HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\n\r\n";
    run(&mut decoder, ToServer, requests.as_bytes(), &[7]);
    let responses = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n\
                     HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\nHTTP/1.1 200 OK\r\n\r\nto the end";
    let summary = run(&mut decoder, ToClient, responses.as_bytes(), &[7]);
    assert_eq!(summary.marks, [0, 0, 1, 2].map(marks).concat());
    assert_eq!(summary.text(2, Buffer::Body), "to the end");
}

#[test]
fn whatever_needs_a_guess_is_a_notice() {
    let post = |rest: &str| format!("POST / HTTP/1.1\r\n{rest}");
    let chunks = |rest: &str| post(&format!("Transfer-Encoding: chunked\r\n\r\n{rest}"));
    for (stream, notice) in [
        ("EHLO example.com\r\n".to_owned(), Notice::NotHttp),
        ("no line feed".to_owned(), Notice::NotHttp),
        ("\x16\x03\x01 http/1.1\n".to_owned(), Notice::NotHttp),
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
        (post("Upgrade: other\r\n\r\n\u{81}\n"), Notice::Upgraded),
        (post(&"A: b\r\n".repeat(limits::MAX_HEADERS + 1)) + "\r\n", Notice::HeadTooLarge),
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
        (post("Content-Encoding: compress\r\nContent-Length: 1\r\n\r\nx"), Notice::UnknownEncoding),
        (
            post("Content-Encoding: gzip, gzip, br, br\r\nContent-Length: 1\r\n\r\nx"),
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
    fresh().decode(ToServer, b"GET /old\r\n", &mut decoded).unwrap();
    assert!(decoded.iter().any(|(step, _)| step == Step::Notice(Notice::MalformedHead)));
}

#[test]
fn a_server_cannot_leave_http_unasked_or_answer_a_head_request_in_advance() {
    for (header, notice) in [("Upgrade", Notice::Upgraded), ("Other", Notice::AmbiguousFraming)] {
        let mut decoder = fresh();
        let request = format!("GET / HTTP/1.1\r\n{header}: x\r\n\r\n");
        run(&mut decoder, ToServer, request.as_bytes(), &[9]);
        let responses = b"HTTP/1.1 101 Switching\r\n\r\nHTTP/1.1 200 OK\r\n\r\n";
        assert_eq!(run(&mut decoder, ToClient, responses, &[9]).notices(), [notice]);
    }
    let (mut decoder, out) = (fresh(), &mut Decoded::default());
    decoder.decode(ToClient, b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n", out).unwrap();
    let outcome = decoder.decode(ToServer, b"HEAD / HTTP/1.1\r\n\r\n", out);
    assert_eq!(outcome, Err(FramingError::EarlyResponse));
}

#[test]
fn unanswered_head_requests_have_a_budget() {
    let mut decoder = fresh();
    let mut send = || decoder.decode(ToServer, b"HEAD / HTTP/1.1\r\n\r\n", &mut Decoded::default());
    assert!((0..limits::MAX_UNANSWERED).all(|_| send().is_ok()));
    assert_eq!(send(), Err(FramingError::TooManyRequests));
}
