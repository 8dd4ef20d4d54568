use super::*;

const CODINGS: [&str; 8] =
    ["identity", "gzip", "deflate", "x-deflate", "br", "zstd", "gzip, br", "zstd, deflate, gzip"];

fn message(start: &str, codings: &str, body: &[u8], chunk: usize) -> Vec<u8> {
    let head =
        format!("{start}\r\nContent-Encoding: {codings}\r\nTransfer-Encoding: chunked\r\n\r\n");
    let chunks = body
        .chunks(chunk)
        .flat_map(|c| [format!("{:x};e=1\r\n", c.len()).as_bytes(), c, b"\r\n"].concat());
    head.bytes().chain(chunks).chain(*b"0\r\n\r\n").collect()
}

fn upload(codings: &str, body: &[u8]) -> Vec<u8> {
    message("PUT / HTTP/1.1", codings, body, 1000)
}

#[test]
fn a_few_bytes_may_stand_for_megabytes_in_any_coding_and_over_several_members() {
    let text = [&vec![b' '; 3 << 20][..], b"keyword"].concat();
    for codings in &CODINGS[1..] {
        let members = [encode(codings, b"hidden"), encode(codings, &text)].concat();
        let summary = decode(ToServer, upload(&codings.to_uppercase(), &members));
        let expected = ([b"hidden", &text[..]].concat(), true);
        assert!(summary.fields[&(0, Buffer::Body)] == expected, "{codings}");
        assert_eq!(summary.notices(), [], "{codings}");
    }
}

#[test]
fn bombs_stop_at_the_limit_which_all_messages_share() {
    for codings in ["br", "zstd", "gzip, gzip"] {
        let bomb = encode(codings, &vec![0; 8 << 20]);
        for stream in [upload(codings, &bomb.repeat(40)), upload(codings, &bomb).repeat(8)] {
            let summary = run(&mut fresh(), ToServer, &stream, &[16384]);
            assert_eq!(summary.notices()[0], Notice::CompressionBomb);
            assert!(summary.fields.values().map(|(text, _)| text.len()).sum::<usize>() < 32 << 20);
        }
    }
}

#[test]
fn what_a_decoder_cannot_see_is_a_notice() {
    let zstd = encode("zstd", "some text ".repeat(99).as_bytes());
    let mut wide = zstd::Encoder::new(Vec::new(), 3).unwrap();
    wide.window_log(limits::MAX_ZSTD_WINDOW_LOG + 1).unwrap();
    wide.write_all(b"text").unwrap();
    for (codings, body) in [
        ("zstd", zstd[..zstd.len() - 1].to_vec()),
        ("zstd", wide.finish().unwrap()),
        ("br", [&encode("br", b"text")[..], b"\x11\xff more"].concat()),
        ("br", b"x".to_vec()),
        ("gzip", b"\x1f\x8b\x08\x08\0\0\0\0\0\x03&a=text in a name".to_vec()),
        ("gzip, br", encode("br", b"not gzip")),
    ] {
        let summary = decode(ToServer, upload(codings, &body));
        assert_eq!(summary.notices(), [Notice::CorruptEncoding], "{codings}");
    }
}

#[test]
fn a_body_is_read_as_a_browser_reads_it() {
    for (codings, body) in [
        ("gzip", [&encode("gzip", b"text")[..], b"\r\n"].concat()),
        ("UTF-8", b"text".into()),
        ("none\r\ngrpc-encoding: gzip", b"text".into()),
    ] {
        let summary = decode(ToClient, message("HTTP/1.1 200 OK", codings, &body, 9));
        assert_eq!((summary.text(0, Buffer::Body), summary.notices()), ("text".into(), vec![]));
    }
    let response = message("HTTP/1.1 200 OK\r\ngrpc-encoding: gzip", "", b"\x01more text", 9);
    let summary = decode(ToClient, response);
    assert_eq!(summary.text(0, Buffer::Body), "\x01more text");
}

#[test]
fn depth_follows_the_direction_and_the_type_and_the_next_message_is_inspected() {
    let text = "t".repeat(2 << 20) + "tail";
    for (start, len) in [
        ("PUT / HTTP/1.1\r\nContent-Type: image/png", text.len()),
        ("HTTP/1.1 200 OK", 1 << 20),
        ("HTTP/1.1 200 OK\r\nContent-Type: Video/mp4", 64 << 10),
        ("HTTP/1.1 200 OK\r\nContent-Type: image/svg+xml", 1 << 20),
        ("HTTP/1.1 200 OK\r\nContent-Type: image/png\r\nContent-Type: text/html", 1 << 20),
    ] {
        let direction = if start.starts_with("PUT") { ToServer } else { ToClient };
        let stream = [
            message(start, "identity", text.as_bytes(), 50_000),
            message(start, "identity", b"next", 9),
        ];
        let summary = run(&mut fresh(), direction, &stream.concat(), &[16384]);
        assert_eq!(summary.text(0, Buffer::Body).len(), len);
        assert_eq!(summary.text(1, Buffer::Body), "next");
        assert_eq!(summary.raw().contains("tail"), direction == ToServer);
        assert_eq!(summary.notices() == [Notice::PastRuleDepth], direction == ToClient);
        let rest = summary.fields.get(&(0, Buffer::BodyRest));
        let expected = (direction == ToClient).then(|| (text[len - 4095..].into(), true));
        assert!(rest == expected.as_ref());
    }
}

#[test]
fn only_a_body_that_starts_as_text_is_read_past_its_depth() {
    let rest = "t".repeat(70_000);
    for (start, is_text) in [
        ("caf\u{e9}\t\r\n\x0c\x1b".repeat(50), true),
        ("\0".repeat(8), true),
        ("\0".repeat(9), false),
        ("t".repeat(512) + &"\0".repeat(999), true),
    ] {
        let head = "HTTP/1.1 200 OK\r\nContent-Type: image/gif";
        let body = encode("gzip", (start + &rest).as_bytes());
        let summary = decode(ToClient, message(head, "gzip", &body, 50));
        assert_eq!(summary.fields.contains_key(&(0, Buffer::BodyRest)), is_text);
        assert_eq!(
            summary.notices(),
            [if is_text { Notice::PastRuleDepth } else { Notice::PastDepth }]
        );
    }
}

#[test]
fn one_layer_of_gzip_is_never_a_bomb() {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    std::io::Write::write_all(&mut encoder, &vec![b' '; 48 << 20]).unwrap();
    let stream = upload("gzip", &encoder.finish().unwrap());
    assert!(stream.len() < (48 << 20) / 1000);
    assert_eq!(run(&mut fresh(), ToServer, &stream, &[16384]).notices(), []);
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn no_split_changes_the_fields_of_a_damaged_stream(
        text in words(), codings in prop::sample::select(&CODINGS[..]), chunk in 1..300usize, damage in damage(),
    ) {
        let stream = message("HTTP/1.1 200 OK", codings, &encode(codings, text.as_bytes()), chunk).repeat(2);
        if let Some(summary) = decode_damaged(ToClient, stream, damage) {
            prop_assert_eq!(summary.text(1, Buffer::Body), &text[..text.len().min(9000)]);
            if text.len() > 9000 {
                prop_assert_eq!(summary.text(1, Buffer::BodyRest), &text[9000 - 4095..text.len().min(12_000)]);
            }
        }
    }
}

#[test]
fn s3s_chunks_are_undone_before_any_other_encoding() {
    let chunk = |data: &[u8]| {
        [format!("{:x};chunk-signature=ab\r\n", data.len()).as_bytes(), data, b"\r\n"].concat()
    };
    for (codings, inner) in [
        ("aws-chunked", ""),
        ("aws-chunked,gzip", "gzip"),
        ("gzip, aws-chunked", "gzip"),
        ("identity\r\nx-amz-content-sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD", ""),
    ] {
        let chunks = Vec::from_iter(encode(inner, b"one keyword").chunks(6).flat_map(chunk));
        let body = [&chunks[..], b"0\r\nx-amz-checksum-crc32:AAAAAA==\r\n\r\n"].concat();
        let summary = decode(ToServer, upload(codings, &body));
        assert_eq!(
            (summary.text(0, Buffer::Body), summary.notices()),
            ("one keyword".into(), vec![])
        );
    }
}

#[test]
fn zstds_long_window_is_decoded() {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(27).unwrap();
    encoder.write_all(b"keyword").unwrap();
    let summary = decode(ToServer, upload("zstd", &encoder.finish().unwrap()));
    assert_eq!((summary.text(0, Buffer::Body), summary.notices()), ("keyword".into(), vec![]));
}

#[test]
fn a_range_of_an_encoded_object_is_a_bypass_and_its_start_is_decoded() {
    let text = format!("{:?}", Vec::from_iter(0..99_999));
    for coding in ["gzip", "br", "zstd"] {
        let whole = encode(coding, text.as_bytes());
        let (start, end) = whole.split_at(whole.len() * 3 / 4);
        let [start, end] = [start, end].map(|range| {
            run(&mut fresh(), ToClient, &message("HTTP/1.1 206 Part", coding, range, 999), &[999])
        });
        assert!(start.text(0, Buffer::Body).starts_with(&text[..999]), "{coding}");
        assert_eq!([start.notices(), end.notices()], [[Notice::EncodedRange]; 2], "{coding}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, ..config() })]

    #[test]
    fn snappy_is_decoded_as_a_block_and_in_frames(
        text in words(),
        noise in prop::collection::vec(any::<u8>(), 0..400),
        coding in "snappy|x-snappy-framed",
        damage in damage(),
    ) {
        // A block of 895 bytes starts as the framing format does.
        for text in [[text.as_bytes(), &noise].concat(), vec![0; 895]] {
            let stream = upload("snappy", &encode(&coding, &text));
            if let Some(summary) = decode_damaged(ToServer, stream, damage.clone()) {
                prop_assert_eq!(&summary.fields[&(0, Buffer::Body)].0, &text[..text.len().min(9000)]);
                prop_assert!(!summary.notices().contains(&Notice::CorruptEncoding));
            }
        }
    }
}
