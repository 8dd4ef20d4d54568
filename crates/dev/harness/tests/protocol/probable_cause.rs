//! Protocol III: what unlocks a connection, what that gives, and what it does not.

use std::sync::Arc;

use bb_compiler::{Inputs, RuleSet};
use bb_driver::Hop;
use bb_engine::Enforcement;
use bb_https::{BlockCause, Client, Judge, TagJudge, TrafficKeys, Verdicts};
use bb_manifest::{Direction, Hit, ManifestError, Privacy, Step, Trust};
use parking_lot::Mutex;

use super::*;

const TEXT_RULES: &str = r#"
    drop http any any -> any any (http.uri; content:"suspect!"; pcre:"/id=\d{4}/"; sid:1;)
    drop http any any -> any any (http.response_body; content:"<script>"; lua:long.lua; sid:2;)
    alert http any any -> any any (http.uri; content:"only-exact"; sid:3;)
    alert http any any -> any any (http.method; content:"PUT"; flowbits:set,put; flowbits:noalert; sid:4;)
    alert http any any -> any any (http.uri; content:"after-put"; flowbits:isset,put; sid:5;)
    pass http any any -> any any (http.uri; content:"/allowed/"; sid:6;)"#;

const SCRIPT: &str = r#"function init() return {["http.response_body"] = "true"} end
    function match(args) return #(args["http.response_body"]:match("%x+$") or "") > 9 end"#;

fn lab_of(enforcement: Enforcement) -> Lab {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.rules"), TEXT_RULES).unwrap();
    std::fs::write(folder.path().join("long.lua"), SCRIPT).unwrap();
    let set =
        RuleSet::load(&Inputs { rules: vec![folder.path().into()], ..Inputs::default() }).unwrap();
    assert_eq!(set.bad_lines(), []);
    Lab::probable_cause(&set, enforcement, bb_ruleset::Choices::classic())
}

fn get(path: &str) -> String {
    format!("GET /{path} HTTP/1.1\r\n\r\n")
}

/// A judge that passes everything, and records the hits and any keys that it is given.
#[derive(Clone, Default)]
struct RecordingJudge(Arc<Mutex<Obtained>>);

#[derive(Default)]
struct Obtained {
    keys: Option<TrafficKeys>,
    hits: usize,
}

impl Judge for RecordingJudge {
    fn handle_bytes(&mut self, _: Direction, _: &[u8], _: bool) -> Result<(), Error> {
        Ok(())
    }

    fn tag_judge(&mut self) -> Option<&mut dyn TagJudge> {
        Some(self)
    }

    fn cut(&mut self) {}
}

impl TagJudge for RecordingJudge {
    fn handle_keys(&mut self, keys: TrafficKeys) {
        self.0.lock().keys = Some(keys);
    }

    fn handle_step(&mut self, _: Direction, _: Step, hits: &[Hit]) {
        self.0.lock().hits += hits.len();
    }

    fn end_batch(&mut self, _: Direction) -> Result<Verdicts, Error> {
        Ok(Verdicts::PASS)
    }

    fn handle_reply(&mut self, _: Direction, _: bb_asks::Reply) -> Result<Verdicts, Error> {
        unreachable!("it asks nothing")
    }
}

#[test]
fn regexes_and_scripts_decide_after_a_suspicious_keyword_in_every_version_of_tls() {
    let mut lab = lab_of(Enforcement::Exact);
    for (mode, is_tls12) in [(Mode::Paired, false), (Mode::Solo, false), (Mode::Solo, true)] {
        if is_tls12 {
            lab.site = tls12_site();
            lab.reset_endpoints();
        }
        // The later connections resume the first one's session.
        for (path, body, expected) in [
            ("?id=1234", "0123456789abcdef", &[][..]),
            ("suspect!?id=12", "", &["probable_cause.1.1"]),
            ("suspect!?id=1234", "", &["probable_cause.1.1", "1"]),
            ("", "<script>0123", &["probable_cause.1.2"]),
            ("", "<script>0123456789abcdef", &["probable_cause.1.2", "2"]),
        ] {
            let mut connection = sent(&lab, mode, get("first") + &get(path));
            connection.server.send(http::ok("") + &http::ok(body));
            assert_eq!(is_blocked(connection.run()), expected.len() == 2, "{mode} {path} {body}");
            assert_eq!(logged(&lab), expected);
            let arrived = [&connection.server.received[..], &connection.client.received].concat();
            let has_arrived = contains(&arrived, get(path)) && contains(&arrived, http::ok(body));
            assert_eq!(has_arrived, expected.len() < 2);
        }
    }
}

#[test]
fn nothing_less_than_a_suspicious_token_unlocks_even_for_a_greedy_middlebox() {
    let lab = lab_of(Enforcement::Exact);
    for mode in MODES {
        for (path, has_hits, unlocks) in [
            ("suspect", false, false),
            ("SUSPECT!", false, false),
            ("only-exact", true, false),
            ("suspect!", true, true),
        ] {
            let judge = RecordingJudge::default();
            let mut connection = lab.connect_judged(mode, Box::new(judge.clone()));
            connection.client.send(get(&format!("x{path}x")));
            assert!(!connection.run().server.received.is_empty());
            let obtained = judge.0.lock();
            assert_eq!(obtained.hits > 0, has_hits, "{mode} {path}");
            assert_eq!(obtained.keys.is_some(), unlocks, "{mode} {path}");
        }
    }
}

#[test]
fn a_user_who_has_not_agreed_sends_no_tag_and_an_exact_match_manifest_carries_no_key() {
    let mut lab = lab_of(Enforcement::Exact);
    lab.client = Client::new(Trust::new(lab.signing_key.public(), "lab"), lab.site.client.clone());
    let mut connection = greeting(&lab, Mode::Solo);
    assert_error!(connection.run().client, Error::Manifest(ManifestError::Privacy { .. }));
    assert!(connection.bytes[Hop::FromClient as usize] < 16);

    let mut understated = lab.bundle.manifest().clone();
    understated.privacy = Privacy::ExactMatch;
    assert!(matches!(understated.sign(&lab.signing_key), Err(ManifestError::Invalid(_))));

    let exact = super::lab();
    let mut connection = greeting(&exact, Mode::Solo);
    connection.alter(Hop::FromClient, |frame| assert!(!matches!(frame, Frame::Escrow(_))));
    assert_complete(connection.run());
}

#[test]
fn bits_that_were_set_before_the_keyword_count_and_no_alert_comes_twice() {
    let lab = lab_of(Enforcement::Alert);
    for (method, expected) in [
        ("PUT", &["3", "probable_cause.1.5", "5", "3"][..]),
        ("GET", &["3", "probable_cause.1.5", "3"]),
    ] {
        let first = get("only-exact").replace("GET", method);
        sent_in_turn(&lab, Mode::Solo, [first, get("after-put"), get("only-exact")]);
        assert_eq!(logged(&lab), expected);
    }
}

#[test]
fn a_pass_rule_still_goes_first_once_a_connection_is_open() {
    let lab = lab_of(Enforcement::Exact);
    sent_in_turn(&lab, Mode::Solo, ["suspect!", "allowed/suspect!?id=1234"].map(get));
    assert_eq!(logged(&lab), ["probable_cause.1.1", "bypass.pass_rule"]);
}

#[test]
fn past_the_budget_for_ciphertext_a_suspicious_message_is_undecided() {
    let lab = lab_of(Enforcement::Exact);
    let mut connection = sent(&lab, Mode::Solo, get(""));
    connection.server.send(http::ok(&" ".repeat(bb_engine::limits::MAX_RETAINED)));
    connection.run().client.send(get("suspect!"));
    assert_error!(connection.run().client, Error::Blocked(block) if block.cause == BlockCause::Undecided);
    assert_eq!(logged(&lab), ["bypass.past_depth", "undecided.not_retained"]);
}

#[test]
fn an_endpoint_that_escrows_other_keys_or_masks_another_gets_nothing_through() {
    let lab = lab_of(Enforcement::Exact);
    let spoil_escrow = |frame: &mut Frame| {
        if let Frame::Escrow(sealed) = frame {
            sealed[0] ^= 1;
        }
    };
    for hop in [Hop::FromClient, Hop::FromServer] {
        let mut connection = greeting(&lab, Mode::Paired);
        connection.alter(hop, spoil_escrow);
        assert_aborted(&connection.run().relayed, Reason::PreparationMismatch);
    }
    let mut solo = lab.connect(Mode::Solo);
    solo.client.send(get("suspect!"));
    assert!(is_blocked(solo.alter(Hop::FromClient, spoil_escrow).run()));
    assert!(solo.server.received.is_empty());
    assert_eq!(logged(&lab), ["undecided.not_decrypted"]);

    let mut paired = lab.connect(Mode::Paired);
    paired.client.send(get("harmless"));
    paired.alter(Hop::FromClient, |frame| {
        if let Frame::Batch(batch) = frame {
            // The last masked key, which the message's end follows.
            *batch.tags.iter_mut().nth_back(8).unwrap() ^= 1;
        }
    });
    assert_aborted(&paired.run().server.outcome, Reason::TagsMismatch);
}

/// With the traffic keys, the middlebox could make records that TLS accepts.
#[test]
fn a_paired_receiver_takes_no_bytes_from_the_middlebox_without_its_peers_mac() {
    let lab = lab_of(Enforcement::Exact);
    for forgery in 0..3 {
        let (mut connection, mut first) = (lab.connect(Mode::Paired), None);
        connection.run().alter(Hop::ToServer, move |frame| {
            let Frame::Forward(forward) = frame else { return };
            match forgery {
                _ if first.is_none() => first = Some(forward.payload.clone()),
                0 => forward.payload.mac = None,
                1 => forward.payload.tls[9] ^= 1,
                _ => forward.payload = first.clone().unwrap(),
            }
        });
        for _ in 0..2 {
            connection.client.send(get("suspect!"));
            connection.run();
        }
        assert_aborted(&connection.server.outcome, Reason::Forged);
        assert_eq!(connection.server.received, get("suspect!").as_bytes());
    }
}
