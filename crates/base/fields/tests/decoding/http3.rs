use bb_fields::StreamPart::{Cut, Data, End};

use super::*;

/// A control stream whose settings allow a table of 220 bytes.
const SETTINGS: &[u8] = b"\x00\x04\x03\x01\x40\xdc";
/// An encoder stream that uses that capacity, and inserts a `:path`.
const INSERTION: &[u8] = b"\x02\x3f\xbd\x01\xc1\x07/hidden";
/// A `GET` whose path is the inserted entry.
const REQUEST: &[u8] = b"\x01\x08\x02\x00\xd1\xd7\x50\x01a\x80";

fn feed(
    decoder: &mut Decoder,
    summary: &mut Summary,
    direction: Direction,
    stream: u64,
    part: bb_fields::StreamPart,
) {
    decoder.push(direction, stream, part);
    while decoder.has_backlog(direction) {
        let mut decoded = Decoded::default();
        decoder.decode(direction, &[], &mut decoded).unwrap();
        summary.add(&decoded);
    }
}

fn with_blocked_request() -> (Decoder, Summary) {
    let (mut decoder, mut summary) = (Decoder::for_http3(Depth::default()), Summary::default());
    feed(&mut decoder, &mut Summary::default(), ToClient, 3, Data(SETTINGS));
    feed(&mut decoder, &mut summary, ToServer, 0, Data(REQUEST));
    assert!(!summary.fields.contains_key(&(0, Buffer::Uri)));
    (decoder, summary)
}

#[test]
fn a_head_waits_for_its_table_however_that_is_cut_and_even_after_a_reset() {
    for (len, ending) in [(1, End), (3, Cut), (99, End)] {
        let (mut decoder, mut summary) = with_blocked_request();
        feed(&mut decoder, &mut summary, ToServer, 0, ending);
        INSERTION
            .chunks(len)
            .for_each(|chunk| feed(&mut decoder, &mut summary, ToServer, 6, Data(chunk)));
        assert_eq!(summary.text(0, Buffer::Uri), "/hidden");
        assert_eq!(summary.notices(), [Notice::Http2]);
    }
}

#[test]
fn what_waits_behind_a_blocked_head_is_bounded() {
    let (mut decoder, mut summary) = with_blocked_request();
    feed(&mut decoder, &mut summary, ToServer, 0, Data(&vec![0; limits::MAX_BLOCKED_LEN + 1]));
    assert!(summary.notices().contains(&Notice::HeadTooLarge));
}

#[test]
fn a_frame_of_web_transport_cannot_hide_a_response() {
    let (mut decoder, mut summary) = (Decoder::for_http3(Depth::default()), Summary::default());
    feed(&mut decoder, &mut summary, ToClient, 0, Data(b"\x40\x41\x00\x01\x03\x00\x00\xd9"));
    assert_eq!(summary.notices(), [Notice::Http2, Notice::MalformedFrame]);
}
