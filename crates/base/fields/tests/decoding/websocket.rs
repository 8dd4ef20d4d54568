use super::*;

const UPGRADE: &[u8] = b"GET / HTTP/1.1\r\nUpgrade: WebSocket\r\n\r\n";

fn masked(first: u8, payload: &[u8]) -> Vec<u8> {
    let (mask, len) = (*b"mask", payload.len() as u64);
    let len = match len {
        0..126 => vec![0x80 | len as u8],
        126..65536 => [&[0xfe], &len.to_be_bytes()[6..]].concat(),
        _ => [&[0xff], &len.to_be_bytes()[..]].concat(),
    };
    let payload: Vec<_> =
        payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect();
    [&[first][..], &len, &mask, &payload].concat()
}

/// Each text as `permessage-deflate` sends it, under one window.
fn deflated(texts: &[&str]) -> Vec<Vec<u8>> {
    let mut encoder =
        flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::default());
    let message = |text: &&str| {
        encoder.write_all(text.as_bytes()).and_then(|()| encoder.flush()).unwrap();
        let bytes = std::mem::take(encoder.get_mut());
        bytes.strip_suffix(&[0, 0, 0xff, 0xff]).unwrap_or(&[0]).to_vec()
    };
    texts.iter().map(message).collect()
}

#[test]
fn messages_are_unmasked_joined_and_inflated() {
    let long = "keyword ".repeat(99_999);
    let packed = deflated(&["a keyword", &long]);
    let frames = [
        masked(0x01, b"key"),
        masked(0x89, b"a ping"),
        masked(0x80, b"word"),
        masked(0xc1, &packed[0]),
        masked(0x82, &[0; 70_000]),
        masked(0xc1, &packed[1]),
    ];
    let summary = decode(ToServer, [UPGRADE, &frames.concat()].concat());
    let texts = [1, 2, 4].map(|message| summary.text(message, Buffer::WebSocket));
    assert!(texts == ["keyword", "a keyword", &long]);
    assert!(summary.raw().contains("a ping"));
    assert_eq!(summary.notices(), [Notice::WebSocket]);
}

#[test]
fn each_side_goes_by_its_own_bytes() {
    let mut decoder = fresh();
    let refused = run(&mut decoder, ToServer, &[UPGRADE, UPGRADE].concat(), &[9]);
    assert_eq!((refused.notices(), refused.marks.len()), (vec![], 4));
    let responses = b"HTTP/1.1 304 No\r\n\r\nHTTP/1.1 101 Yes\r\n\r\n\x81\x02hi";
    assert_eq!(run(&mut decoder, ToClient, responses, &[9]).text(2, Buffer::WebSocket), "hi");
}

#[test]
fn a_frame_that_a_receiver_could_read_otherwise_is_a_notice() {
    for frames in [
        b"\x81\x02hi".to_vec(),
        masked(0x80, b"no start"),
        masked(0xa1, b"extension"),
        masked(0x83, b""),
        masked(0x09, b""),
        masked(0x01, b"a").repeat(2),
    ] {
        let summary = decode(ToServer, [UPGRADE, &frames].concat());
        assert_eq!(summary.notices(), [Notice::WebSocket, Notice::MalformedFrame]);
    }
    let flood = [UPGRADE, &masked(0x81, b"").repeat(3000)].concat();
    assert_eq!(run(&mut fresh(), ToServer, &flood, &[16384]).marks.len(), 6003);
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn no_split_changes_the_fields_of_damaged_frames(texts in [words(), words()], damage in damage()) {
        let packed = deflated(&[&texts[0], &texts[1]]);
        let (start, end) = packed[1].split_at(packed[1].len() / 2);
        let stream = [UPGRADE, &masked(0xc1, &packed[0]), &masked(0x81, b"plain"), &masked(0x41, start), &masked(0x80, end)].concat();
        if let Some(summary) = decode_damaged(ToServer, stream, damage) {
            prop_assert_eq!([1, 3].map(|message| summary.text(message, Buffer::WebSocket)), texts);
        }
    }
}
