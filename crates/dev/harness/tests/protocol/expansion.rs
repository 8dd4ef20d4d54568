//! Bytes that decompress to more than one batch can tag.

use super::*;

const BODY_RULE: &str = r#"drop http any any -> any any (file.data; content:"forbidden-word"; flow:to_client; sid:1;)
                           drop http any any -> any any (http.request_body; content:"forbidden-word"; sid:2;)"#;

/// A message of about 100 bytes, whose body ends in `last` after 900 kB.
fn message(start: &str, last: &str) -> Vec<u8> {
    let body = encode("br", (" ".repeat(900_000) + last).as_bytes());
    let head = format!("{start}\r\nContent-Encoding: br\r\nContent-Length: {}\r\n\r\n", body.len());
    [head.into(), body].concat()
}

#[test]
fn compressed_bytes_are_held_until_all_their_text_has_passed() {
    let lab = Lab::classic(BODY_RULE);
    for mode in MODES {
        for (upload, download) in
            [("fine", "fine"), ("forbidden-word", "fine"), ("fine", "forbidden-word")]
        {
            let mut connection = lab.connect(mode);
            let request = message("PUT / HTTP/1.1", upload);
            let response = message("HTTP/1.1 200 OK", download);
            let forwarded = record(connection.run(), |hop, _| (hop == Hop::ToServer).then_some(()));
            connection.client.send(&request);
            connection.client.finishes = true;
            connection.run();
            assert_eq!(connection.server.received.is_empty(), upload != "fine");
            // Only the notice of the block is forwarded, so a receiver that skips its checks gets nothing.
            assert!(upload == "fine" || forwarded.borrow().len() <= 1);
            connection.server.send(&response);
            connection.server.finishes = true;
            connection.run();
            if upload == download {
                assert_complete(&connection);
                assert_eq!(connection.server.received, request);
                assert_eq!(connection.client.received, response);
            } else {
                assert!(is_blocked(&connection) && connection.client.received.is_empty(), "{mode}");
            }
        }
    }
}

#[test]
fn a_paired_receiver_releases_nothing_if_the_sender_leaves_out_the_rest() {
    let lab = Lab::classic(BODY_RULE);
    for is_first_whole in [true, false] {
        let (mut connection, mut batches) = (lab.connect(Mode::Paired), 0);
        connection.run().tamper(move |hop, frame| match frame {
            Frame::Batch(mut batch) if hop == Hop::FromClient => {
                batches += 1;
                batch.payload.continues = batches == 1 && !is_first_whole;
                (batches <= 2).then_some(Frame::Batch(batch)).into_iter().collect()
            }
            other => vec![other],
        });
        connection.client.send(message("PUT / HTTP/1.1", "forbidden-word"));
        assert_aborted(&connection.run().server.outcome, Reason::TagsMismatch);
        assert_eq!(connection.server.received, b"");
    }
}
