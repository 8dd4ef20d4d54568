use bb_fields::http2_frame::{END_HEADERS, END_STREAM, frame};

use super::*;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// Each line is a name, a space and a value.
fn block(lines: &str) -> Vec<u8> {
    let headers = lines.split('|').map(|line| line.split_once(' ').unwrap());
    loona_hpack::Encoder::new()
        .encode(headers.map(|(name, value)| (name.as_bytes(), value.as_bytes())))
}

fn head(stream: u32, flags: u8, lines: &str) -> Vec<u8> {
    frame(1, flags | END_HEADERS, stream, &block(lines))
}

fn post(stream: u32, more: &str) -> Vec<u8> {
    head(stream, 0, &format!(":method POST|:path /{more}"))
}

fn requests(frames: &[Vec<u8>]) -> Vec<u8> {
    [PREFACE, &frame(4, 0, 0, &[]), &frames.concat()].concat()
}

#[test]
fn interleaved_streams_give_suricatas_buffers() {
    // RFC 7541, C.4.1 and C.4.2: Huffman codes, and then the dynamic table.
    let first = b"\x82\x86\x84\x41\x8c\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff";
    let second = b"\x82\x86\x84\xbe\x58\x86\xa8\xeb\x10\x64\x9c\xbf";
    let third = ":method GET|:path /a/../%62|:authority A.example.:8443|cookie a=1|cookie b=2";
    let frames = [
        frame(1, 0x28, 1, &[&[2, 0, 0, 0, 0, 9], &first[..5], &[0, 0]].concat()),
        frame(9, END_HEADERS, 1, &first[5..]),
        frame(1, END_HEADERS, 3, second),
        frame(0, 0x08, 1, b"\x03keypad"),
        frame(0, END_STREAM, 3, b"other"),
        frame(0, 0, 1, b"word"),
        head(1, END_STREAM, "x-trailer late"),
        head(5, END_STREAM, third),
    ];
    let summary = decode(ToServer, requests(&frames));
    assert_eq!(summary.text(1, Buffer::Host), "www.example.com");
    assert_eq!([0, 1].map(|message| summary.text(message, Buffer::Body)), ["keyword", "other"]);
    let fields = [Buffer::Uri, Buffer::Host, Buffer::Cookie, Buffer::StartLine]
        .map(|buffer| summary.text(2, buffer));
    assert_eq!(fields, ["/b", "a.example", "a=1; b=2", "GET /a/../%62 HTTP/2\r\n"]);
    assert!(summary.raw().contains("cache-control: no-cache\r\n"));
    assert!(summary.raw().contains("x-trailer: late\r\n"));
    assert_eq!(summary.notices(), [Notice::Http2, Notice::Trailer]);
}

#[test]
fn a_server_may_speak_first_send_interim_responses_and_push() {
    let promise = [&[0, 0, 0, 2], &block(":method GET|:path /pushed")[..]].concat();
    let frames = [
        frame(4, 0, 0, &[0; 6]),
        head(1, 0, ":status 103"),
        frame(5, END_HEADERS, 1, &promise),
        head(2, 0, ":status 200"),
        head(1, 0, ":status 404|content-encoding br"),
        frame(0, END_STREAM, 1, &encode("br", b"not found")),
        frame(0, 0, 2, b"pushed"),
        frame(3, 0, 2, &[0; 4]),
    ];
    let summary = decode(ToClient, frames.concat());
    assert_eq!(summary.text(0, Buffer::StatusCode), "404");
    assert_eq!(summary.text(0, Buffer::Body), "not found");
    assert_eq!(summary.text((1 << 30) + 1, Buffer::Body), "pushed");
    assert_eq!(decode(ToClient, b"\0\0\0\x01 another protocol").notices(), [Notice::NotHttp]);
}

#[test]
fn grpc_messages_are_inflated_one_by_one() {
    let message =
        |flag, bytes: &[u8]| [&[flag][..], &(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let body = [
        message(1, &encode("gzip", b"hidden")),
        message(0, b""),
        message(0x80, b"plain"),
        message(1, &encode("gzip", b"too")),
    ];
    let head = post(1, "|content-type application/grpc+proto|grpc-encoding gzip");
    let summary = decode(ToServer, requests(&[head, frame(0, END_STREAM, 1, &body.concat())]));
    let letters = summary.text(0, Buffer::Body).replace(|c: char| !c.is_ascii_alphabetic(), "");
    assert_eq!(letters, "hiddenplaintoo");
    assert_eq!(summary.notices(), [Notice::Http2]);
}

#[test]
fn cancelled_downloads_make_room_before_a_quiet_event_stream_does() {
    let cancelled = (1..=300).flat_map(|nth| head(2 * nth + 1, 0, ":status 200"));
    let events = head(1, 0, ":status 200|content-type text/event-stream");
    let stream =
        [frame(4, 0, 0, &[]), events, cancelled.collect(), frame(0, END_STREAM, 1, b"data")]
            .concat();
    assert_eq!(decode(ToClient, stream).text(0, Buffer::Body), "data");
}

#[test]
fn whatever_needs_a_guess_or_floods_is_a_notice() {
    let large = format!("|x {}", "a".repeat(4000));
    let repeats = |stream, times| {
        frame(1, END_HEADERS | END_STREAM, stream, &[vec![0x82, 0x84], vec![0xbe; times]].concat())
    };
    let many = |count, make: &dyn Fn(u32) -> Vec<u8>| {
        (1..=count).flat_map(|nth| make(2 * nth + 1)).collect::<Vec<_>>()
    };
    for (frames, notice) in [
        (vec![frame(0, 0, 1, b"no head")], Notice::MalformedFrame),
        (vec![post(3, ""), post(1, "")], Notice::MalformedFrame),
        (vec![post(1, ""), post(1, "")], Notice::MalformedFrame),
        (vec![post(1, ""), frame(0, 0x08, 1, b"\x09pad")], Notice::MalformedFrame),
        (vec![frame(1, 0, 1, b"\x82"), frame(0, 0, 1, b"")], Notice::MalformedFrame),
        (vec![frame(1, END_HEADERS, 1, b"\xff\x7f")], Notice::MalformedFrame),
        (vec![frame(1, END_HEADERS, 1, b"\x3f\xff\xff\x7f\x82")], Notice::MalformedFrame),
        (vec![post(1, "|:path /other")], Notice::MalformedHead),
        (vec![post(1, "|x a\r\nhost: b")], Notice::MalformedHead),
        (vec![post(1, " HTTP/1.1")], Notice::MalformedHead),
        (vec![post(1, "|:authority a|host b")], Notice::AmbiguousFraming),
        (vec![post(1, "|transfer-encoding chunked")], Notice::AmbiguousFraming),
        (vec![post(1, "|content-length 1"), frame(0, 0, 1, b"xGET /")], Notice::AmbiguousFraming),
        (
            vec![post(1, "|content-length 9"), frame(0, END_STREAM, 1, b"x")],
            Notice::AmbiguousFraming,
        ),
        (vec![post(1, "|:protocol websocket")], Notice::UnknownEncoding),
        (
            vec![frame(1, 0, 1, b""), frame(9, 0, 1, b"").repeat(limits::MAX_HEAD_LEN / 8)],
            Notice::HeadTooLarge,
        ),
        (vec![post(1, &large), repeats(3, 4 * 17)], Notice::HeadTooLarge),
        (vec![post(1, &large), many(400, &|stream| repeats(stream, 15))], Notice::HeadTooLarge),
        (vec![post(1, &"|a b".repeat(limits::MAX_HEADERS))], Notice::HeadTooLarge),
        (vec![many(257, &|stream| post(stream, ""))], Notice::TooManyStreams),
    ] {
        let summary = run(&mut fresh(), ToServer, &requests(&frames), &[16384]);
        let shown = String::from_utf8_lossy(&frames.concat()).into_owned();
        assert_eq!(summary.notices(), [Notice::Http2, notice], "{shown:.99?}");
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn no_split_changes_the_fields_of_damaged_frames(texts in [words(), words()], size in 1..300usize, damage in damage()) {
        let mut frames = vec![post(1, "|content-encoding gzip"), post(3, "")];
        let bodies = [encode("gzip", texts[0].as_bytes()), texts[1].clone().into()];
        for nth in 0..=bodies[0].len().max(bodies[1].len()) / size {
            frames.extend([1, 3].map(|id| frame(0, 0, id, bodies[id as usize / 2].chunks(size).nth(nth).unwrap_or_default())));
        }
        if let Some(summary) = decode_damaged(ToServer, requests(&frames), damage) {
            prop_assert_eq!([0, 1].map(|message| summary.text(message, Buffer::Body)), texts.map(|text| text[..text.len().min(9000)].to_owned()));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, ..config() })]

    #[test]
    fn header_blocks_decode_as_in_another_library(
        blocks in prop::collection::vec(prop::collection::vec(
            prop_oneof![0x81..0xc2u8, 0x40..0x50u8, 0..4u8, any::<u8>()], 0..12), 1..4),
    ) {
        let (mut ours, mut theirs) = (bb_fields::Hpack::default(), loona_hpack::Decoder::new());
        // That library refuses a block that ends with a change of the table's size.
        for block in blocks.iter().map(|block| [block, &[0x82][..]].concat()) {
            let mut lines = Vec::new();
            let is_read = ours.decode(&block, |name, value| lines.push((name.to_vec(), value.to_vec())));
            let Ok(expected) = theirs.decode(&block) else { break };
            // It has no limit on that size.
            if is_read.is_none() && block.contains(&0x3f) {
                break;
            }
            prop_assert_eq!(is_read.map(|()| lines), Some(expected));
        }
    }
}
