//! The text of uploads on streams that pass unchanged, where the batch that ends an upload waits for its preview.

use bb_compiler::{Inputs, RuleSet};
use bb_engine::{Enforcement, Finding, Flow, TextRules};
use bb_manifest::Depth;
use bb_manifest::Direction::ToServer;
use bb_ruleset::Choices;

use super::*;

const MARKED: &str = "note=Company+Confidential&more=1";

fn labs(rules: &str, enforcement: Enforcement) -> [Lab; 2] {
    [RuleSet::add_keywords, RuleSet::add_public_keywords].map(|add| {
        let mut set = rule_set(rules);
        add(&mut set, "marks", "Company\u{200b} Confidential");
        Lab::probable_cause(&set, enforcement, Choices::default())
    })
}

fn post(host: &str, body: &str) -> String {
    format!("POST / HTTP/1.1\r\nHost: {host}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

fn logged(lab: &Lab) -> Vec<String> {
    let name = |event: &serde_json::Value| {
        let upload = event["alert"]["metadata"]["blindbox_upload"][0].as_str().unwrap_or_default();
        let name = event["alert"]["action"].as_str().or(event["anomaly"]["event"].as_str());
        format!("{} {upload}", name.unwrap()).trim_end().to_owned()
    };
    lab.events.take().iter().map(name).collect()
}

#[test]
fn a_marked_upload_never_ends_and_its_twin_arrives() {
    // The mark lies across the end of the text's first section.
    let long = format!("note={}{}", "word+".repeat((1 << 20) / 5 - 2), &MARKED[5..]);
    for lab in labs("", Enforcement::Exact) {
        for (mode, body) in MODES.into_iter().flat_map(|mode| [(mode, MARKED), (mode, &long)]) {
            let twin = post("h", &body.replace("Conf", "Cent")).repeat(2);
            assert!(sent(&lab, mode, &twin).server.received == twin.as_bytes());
            assert_eq!(logged(&lab), [""; 0]);

            let connection = sent(&lab, mode, post("h", body));
            assert_error!(connection.client, Error::Blocked(_));
            assert!(connection.server.received.len() < post("h", body).len());
            assert_eq!(logged(&lab), ["blocked not_held"]);
        }
        let connection = sent(&lab, Mode::Solo, "GET /?q=company+CONFIDENTIAL HTTP/1.1\r\n\r\n");
        assert_error!(connection.client, Error::Blocked(_));
        assert_eq!(connection.server.received, b"");
    }
}

#[test]
fn an_honest_server_stops_what_its_client_has_not_previewed() {
    for mut lab in labs("", Enforcement::Exact) {
        lab.client = lab.client.clone().with_own_previews();
        assert_eq!(
            sent(&lab, Mode::Solo, post("h", MARKED)).server.received,
            post("h", MARKED).as_bytes()
        );
        let connection = sent(&lab, Mode::Paired, post("h", MARKED));
        assert_error!(connection.server, Error::Blocked(_));
        assert_eq!(
            (connection.server.received.len(), logged(&lab)),
            (0, vec!["blocked not_held".into()])
        );
    }
}

#[test]
fn equal_uploads_have_unrelated_tags_and_show_only_a_padded_length() {
    let [lab, _] = labs("", Enforcement::Exact);
    let mut connection = lab.connect(Mode::Paired);
    let previews = record(&mut connection, |_, frame| match frame {
        Frame::PreviewBatch(tags) => Some(tags.clone()),
        _ => None,
    });
    // The last has as many bytes, and less text.
    for body in ["a=some+harmless+words", "a=some+harmless+words", "a=++++++++++++++words"] {
        connection.client.send(post("h", body));
        connection.run();
    }
    let previews = previews.take();
    assert_eq!(previews.len(), 6);
    for (nth, tags) in previews.iter().enumerate() {
        assert_eq!(tags.len(), previews[0].len());
        assert!(previews[..nth].iter().all(|other| other != tags));
    }
}

#[test]
fn a_match_that_only_alerts_is_logged_once_and_a_pass_rule_exempts_its_own_exchange() {
    for lab in labs("", Enforcement::Alert) {
        for (mode, body) in
            MODES.into_iter().flat_map(|mode| [(mode, MARKED), (mode, "Company Confidential")])
        {
            assert_eq!(
                sent(&lab, mode, post("h", body)).server.received,
                post("h", body).as_bytes()
            );
            assert_eq!(logged(&lab), ["allowed"]);
        }
    }
    for lab in labs(
        r#"pass http any any -> any any (http.host; content:"intranet.example"; sid:1;)"#,
        Enforcement::Exact,
    ) {
        let connection =
            sent_in_turn(&lab, Mode::Solo, [post("intranet.example", MARKED), post("h", MARKED)]);
        assert_error!(connection.client, Error::Blocked(_));
        assert_eq!(connection.server.received, post("intranet.example", MARKED).as_bytes());
    }
}

#[test]
fn what_is_not_opened_is_logged_once_and_passes() {
    for lab in labs("", Enforcement::Exact) {
        for mode in MODES {
            let request = post("h", "age-encryption.org/v1\n");
            assert_eq!(sent(&lab, mode, &request).server.received, request.as_bytes());
            assert_eq!(logged(&lab), ["blindbox.bypass.document_encrypted"]);
        }
    }
}

#[test]
fn a_middlebox_gets_no_preview_that_its_signed_rules_do_not_need() {
    let lab = Lab::screened(RULES, bb_manifest::Privacy::ExactMatch);
    let mut connection = lab.connect(Mode::Solo);
    connection.tamper(|_, frame| match frame {
        Frame::Ready => vec![Frame::Previewing(bb_manifest::Previewing::Held), frame],
        Frame::PreviewStart(_) => panic!("a preview"),
        _ => vec![frame],
    });
    connection.client.send(post("h", MARKED));
    assert_eq!(connection.run().server.received, post("h", MARKED).as_bytes());
}

#[test]
fn the_rule_pack_finds_each_kind_of_secret_and_no_near_miss() {
    let public_rules = vec![concat!(env!("CARGO_MANIFEST_DIR"), "/../../../rules/leaks").into()];
    let set = RuleSet::load(&Inputs { public_rules, ..Inputs::default() }).unwrap();
    let lab = Lab::probable_cause(&set, Enforcement::Exact, Choices::default());
    assert_eq!((set.bad_lines(), &lab.bundle.secret().unsupported[..]), (&[][..], &[][..]));
    let rules = TextRules::new(set.rules().cloned().collect(), Depth::default());
    let flow = Flow::new("10.0.0.1:1".parse().unwrap(), "192.0.2.1:443".parse().unwrap());
    let fill = |start: &str, len: usize| format!("{start}{}", &"Ab3".repeat(40)[..len]);
    for (sid, secret, near_miss) in [
        (1000201, "4111 1111 1111 1111".into(), "4111 1111 1111 1112".into()),
        (1000201, "378282246310005".into(), "0.5555555555554444".into()),
        (1000202, "DE89 3704 0044 0532 0130 00".into(), "DE88 3704 0044 0532 0130 00".into()),
        (1000202, "GB82WEST12345698765432".into(), "GB82WEST123456987654321".into()),
        (
            1000203,
            fill("-----BEGIN RSA PRIVATE KEY-----\n", 64),
            "-----BEGIN PRIVATE KEY----- ...".into(),
        ),
        (1000204, fill("AKIA", 16), fill("AKIA", 16) + "/2027"),
        (1000205, fill("ghp_", 36), fill("ghp_", 35)),
        (1000206, fill("AIzaSy", 33), fill("AIzaSy", 34)),
        (1000207, fill("xoxb-1234567890-", 24), "xoxb-your-token".into()),
        (1000208, fill("sk_live_", 24), fill("pk_live_", 24)),
    ] {
        let request = |text: &String| {
            post("h", &serde_json::json!({ "text": format!("It is {text} now") }).to_string())
        };
        for (text, expected) in [(&secret, vec![sid]), (&near_miss, vec![])] {
            let found = rules
                .connect(flow, Enforcement::Exact)
                .inspect(ToServer, request(text).as_bytes())
                .unwrap();
            let sid_of = |found| {
                if let Finding::Alert { rule, .. } = found { rules.rules()[rule].sid } else { 0 }
            };
            assert_eq!(Vec::from_iter(found.into_iter().map(sid_of)), expected, "{text}");
            sent(&lab, Mode::Solo, request(text));
            assert_eq!(logged(&lab).len(), expected.len(), "{text}");
        }
    }
    sent(&lab, Mode::Solo, "GET /?card=4111+1111+1111+1111 HTTP/1.1\r\n\r\n");
    assert_eq!(logged(&lab), ["allowed"]);
    let upload = post("h", "4111111111111111");
    sent_in_turn(
        &lab,
        Mode::Paired,
        ["GET /?a=4111111111111111 HTTP/1.1\r\n\r\n", &upload, &upload],
    );
    assert_eq!(logged(&lab), ["allowed"; 3]);
    sent(&lab, Mode::Solo, format!("GET /?{} HTTP/1.1\r\n\r\n", fill("key=AIzaSy", 33)));
    assert_eq!(logged(&lab), [""; 0]);
}
