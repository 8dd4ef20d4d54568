//! What an application sees of an honest connection.

use std::sync::Arc;

use bb_driver::Site;
use bb_engine::Enforcement;
use bb_gateway::{EventLog, Inspector};
use bb_https::{BlockCause, Client, limits};
use bb_manifest::Step;

use super::*;

#[test]
fn a_block_is_typed_and_what_passed_before_it_is_delivered() {
    for mode in MODES {
        let lab = lab();
        let connection = sent_in_turn(&lab, mode, ["first\n", ATTACK]);
        assert_eq!(connection.server.received, b"first\n");
        assert_error!(connection.client, Error::Blocked(block) if block.cause == BlockCause::Rule);
        assert!(connection.server.error().is_some());
        assert_eq!(lab.events.take().pop().unwrap()["alert"]["action"], "blocked");
    }
}

#[test]
fn a_verdict_never_waits_for_more_bytes_and_the_server_may_speak_first() {
    for mode in MODES {
        let mut connection = lab().connect(mode);
        connection.server.send("forbidden-wor");
        assert_eq!(connection.run().client.received, b"forbidden-wor");
        connection.server.send("d");
        assert_eq!(connection.run().client.received, b"forbidden-wor");
        assert_error!(connection.client, Error::Blocked(_));
    }
}

#[test]
fn a_half_close_leaves_the_other_direction_open() {
    for mode in MODES {
        let mut connection = lab().connect(mode);
        connection.client.send("question");
        connection.client.finishes = true;
        assert!(matches!(connection.run().server.outcome, Some(Ok(()))));
        connection.server.send("answer");
        connection.server.finishes = true;
        assert_complete(connection.run());
    }
}

#[test]
fn shutdown_waits_for_the_last_verdict() {
    for mode in MODES {
        let mut connection = lab().connect(mode);
        withhold(connection.run(), |_, frame| matches!(frame, Frame::Verdict(..)));
        connection.client.finishes = true;
        assert!(!connection.run().client.has_finished);
    }
}

#[test]
fn a_cut_connection_is_an_error_after_the_data_that_passed() {
    for mode in MODES {
        for server_crashes in [true, false] {
            let mut connection = lab().connect(mode);
            connection.client.send("up");
            connection.server.send("down");
            connection.run();
            parties(&mut connection, server_crashes)[1].crash();
            let [survivor, _] = parties(connection.run(), server_crashes);
            assert_error!(survivor, Error::Cut | Error::Ended(Reason::PeerLost));
            assert!(!survivor.received.is_empty());
        }
    }
}

#[test]
fn a_slow_reader_holds_the_writer_back_and_not_the_other_direction() {
    let text: Vec<u8> = (0..4_000_000u32).map(|n| (n % 251) as u8).collect();
    for mode in MODES {
        for uploads in [true, false] {
            let mut connection = lab().connect(mode);
            let [writer, reader] = parties(&mut connection, uploads);
            writer.send(&text);
            reader.read_size = 0;
            parties(connection.run(), uploads)[1].send("still flowing");
            let [writer, reader] = parties(connection.run(), uploads);
            let written = writer.written();
            assert!((limits::WINDOW / 2..2 * limits::WINDOW).contains(&written), "{written}");
            assert_eq!(writer.received, b"still flowing");
            reader.read_size = 9999;
            assert!(parties(connection.run(), uploads)[1].received == text);
        }
    }
}

#[test]
fn a_solo_client_holds_a_bounded_amount_for_verdicts_and_delivers_none_of_it() {
    let mut connection = lab().connect(Mode::Solo);
    withhold(connection.run(), |_, frame| matches!(frame, Frame::Verdict(..)));
    connection.server.send(vec![b'x'; 4 * limits::WINDOW]);
    assert_eq!(connection.run().client.received, b"");
    assert!(connection.client.error().is_none());
    let written = connection.server.written();
    let bounds = limits::MAX_HELD..limits::MAX_HELD + 2 * limits::WINDOW;
    assert!((bounds).contains(&written), "{written}");
}

#[test]
fn solo_works_over_tls_1_2_and_paired_does_not() {
    let mut lab = lab();
    lab.site = tls12_site();
    lab.reset_endpoints();
    prepares(&lab, Mode::Solo);
    let mut paired = lab.connect(Mode::Paired);
    assert_eq!(paired.run().client.error().unwrap().reason(), Reason::CannotPair);
}

#[test]
fn the_callers_certificate_checks_apply() {
    for mode in MODES {
        let mut lab = lab();
        lab.client = Client::new(lab.trust.clone(), Site::default().client);
        let mut connection = greeting(&lab, mode);
        assert_error!(connection.run().client, Error::Tls(rustls::Error::InvalidCertificate(_)));
        assert_eq!(connection.server.received, b"");
    }
}

#[test]
fn alpn_works_as_it_does_in_plain_tls() {
    let mut lab = lab();
    for (client, server, expected) in [
        ("", "", Ok(None)),
        ("a", "", Ok(None)),
        ("", "a", Ok(None)),
        ("a b", "c b", Ok(Some(b"b".to_vec()))),
        ("a", "b", Err(())),
    ] {
        let list = |names: &str| names.split_whitespace().map(Vec::from).collect();
        lab.site.client.alpn_protocols = list(client);
        lab.site.server.alpn_protocols = list(server);
        lab.reset_endpoints();
        for mode in MODES {
            let agreed = lab.connect(mode).run().client.details.clone().map(|details| details.alpn);
            assert_eq!(agreed.ok_or(()), expected, "{client:?} {server:?} {mode}");
        }
    }
}

#[test]
fn the_middlebox_receives_no_text_no_tls_secret_and_no_tag_twice() {
    let (mut lab, secrets) = (lab(), Arc::new(bb_harness::sharing::KeyLines::default()));
    lab.site.client.key_log = secrets.clone();
    lab.reset_endpoints();
    let mut frames = Vec::new();
    for mode in [MODES, MODES].concat() {
        let mut connection = greeting(&lab, mode);
        connection.client.send("private!".repeat(100));
        connection.server.send("private!".repeat(100));
        let received = record(&mut connection, |hop, frame| {
            matches!(hop, Hop::FromClient | Hop::FromServer).then(|| frame.clone())
        });
        assert_complete(connection.run());
        frames.extend(received.take());
    }
    let (mut input, mut tags) = (Vec::new(), Vec::new());
    for frame in &frames {
        frame.encode(&mut input);
        let Frame::Batch(batch) = frame else { continue };
        let mut rest = &batch.tags[..];
        while let Ok((step, after)) = postcard::take_from_bytes(rest) {
            let count = match step {
                Step::Piece(piece) => piece.end().max(7) - piece.offset.max(7),
                _ => 0,
            };
            let own;
            (own, rest) = after.split_at(8 * count as usize);
            tags.extend(own.chunks(8));
        }
    }
    let secret = |line: &String| hex::decode(line.rsplit(' ').next().unwrap()).unwrap();
    let secrets = Vec::from_iter(secrets.0.lock().iter().map(secret));
    assert!(contains(&input, "localhost"));
    assert!(!contains(&input, "private"));
    assert!(!contains(&input, "harmless"));
    assert!(secrets.len() >= 16 && secrets.iter().all(|secret| !contains(&input, secret)));
    tags.sort();
    assert!(tags.len() > 8 * 800 && tags.windows(2).all(|pair| pair[0] != pair[1]));
}

#[test]
fn a_weakened_drop_rule_only_alerts_unless_the_operator_says_otherwise() {
    let set = rule_set(
        r#"drop tcp any any -> any any (content:"forbidden-word"; content:"short"; sid:1;)"#,
    );
    let cases = [(Enforcement::Exact, "allowed"), (Enforcement::Weakened, "blocked")];
    for (enforcement, action) in cases {
        let lab = Lab::under(&set, enforcement, bb_ruleset::Choices::classic());
        assert_eq!(sent(&lab, Mode::Solo, ATTACK).server.received.is_empty(), action == "blocked");
        let alert = lab.events.take().pop().unwrap()["alert"].take();
        assert!(alert["action"] == action, "{alert}");
        assert!(alert["metadata"]["blindbox_weakened"].is_array(), "{alert}");
    }
}

#[test]
fn an_undecodable_body_is_blocked_and_logged() {
    let lab = Lab::classic(
        r#"drop http any any -> any any (http.request_body; content:"forbidden-word"; sid:1;)"#,
    );
    for mode in MODES {
        let request = "PUT / HTTP/1.1\r\nContent-Encoding: compress\r\nContent-Length: 1\r\n\r\nx";
        let connection = sent(&lab, mode, request);
        assert_eq!(connection.server.received, b"");
        assert_error!(connection.client, Error::Blocked(block) if block.cause == BlockCause::Undecided);
        assert_eq!(lab.events.take()[0]["anomaly"]["event"], "blindbox.undecided.unknown_encoding");
    }
}

#[test]
fn an_alert_that_cannot_be_logged_does_not_pass() {
    let mut lab = lab();
    let full_disk = std::io::Cursor::new([0; 0]);
    lab.inspector = Inspector::new(&lab.bundle, Enforcement::Alert, EventLog::new(full_disk));
    let connection = sent(&lab, Mode::Solo, ATTACK);
    assert_aborted(&connection.relayed, Reason::Storage);
    assert_eq!(connection.server.received, b"");
}

#[test]
fn a_message_that_is_cut_short_is_judged_as_it_stands() {
    let lab = Lab::classic(
        r#"drop http any any -> any any (http.request_body; content:"last-word"; endswith; sid:1;)"#,
    );
    let mut connection =
        sent(&lab, Mode::Paired, "PUT / HTTP/1.1\r\nContent-Length: 10\r\n\r\nlast-word");
    connection.client.crash();
    assert!(lab.events.take().is_empty());
    connection.run();
    assert_eq!(lab.events.take()[0]["alert"]["action"], "allowed");
}
