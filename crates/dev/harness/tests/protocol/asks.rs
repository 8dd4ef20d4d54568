//! The `screened` profile with an honest middlebox, and with a sender that lies to it.

use bb_asks::Want;
use bb_engine::Enforcement;
use bb_https::wire::{Answer, Ask, Frame};
use bb_manifest::{Buffer, Privacy};

use super::*;

const RULES: &str = r#"
drop http any any -> any any (http.uri; content:"/zq-anchor/"; content:"k="; distance:0; content:!"ok"; sid:1;)
drop http any any -> any any (http.request_body; content:"zq-card-number"; content:"="; distance:0; within:2; pcre:"/^\d{4}/R"; sid:2;)
drop http any any -> any any (http.request_body; content:"zq-long-body-mark"; content:"y2"; sid:3;)
"#;

/// Text in lower case hits this rule's window, and does not match the rule.
const SHORT_ANCHOR: &str = r#"drop tcp any any -> any any (content:"zqXjvk"; sid:1;)"#;

fn lab() -> Lab {
    Lab::screened(RULES, Privacy::ProbableCause)
}

fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nCookie: private\r\n\r\n")
}

fn post(body: &str) -> String {
    format!("POST / HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

/// Sends `request`, and returns the connection with all that its client was asked.
fn exchange(lab: &Lab, mode: Mode, request: &str) -> (Connection, Vec<Ask>) {
    let mut connection = lab.connect(mode);
    let asks = record(&mut connection, |hop, frame| match frame {
        Frame::Ask(ask) if hop == Hop::ToClient => Some(ask.clone()),
        _ => None,
    });
    connection.client.send(request);
    connection.run();
    (connection, asks.take())
}

fn opened(asks: &[Ask]) -> Vec<Buffer> {
    asks.iter().filter(|ask| matches!(ask.want, Want::Open(..))).flat_map(Ask::buffers).collect()
}

#[test]
fn short_and_negated_contents_are_decided_with_no_opening() {
    let lab = Lab::screened(RULES, Privacy::ExactMatch);
    assert!(lab.bundle.manifest().asking.openable.is_empty());
    for mode in MODES {
        for (path, is_attack) in [
            ("/zq-anchor/?k=1", true),
            ("/zq-anchor/?k=ok", false),
            ("/k=/zq-anchor/", false),
            ("/ZQ-anchor/?k=1", false),
        ] {
            let (connection, asks) = exchange(&lab, mode, &get(path));
            assert_eq!(is_blocked(&connection), is_attack, "{path}");
            assert_eq!(connection.server.received.is_empty(), is_attack, "{path}");
            assert!(!asks.is_empty() && opened(&asks).is_empty());
        }
        assert_eq!(exchange(&lab, mode, &get("/?k=1")).1, []);
    }
}

#[test]
fn only_the_field_that_a_rule_reads_is_opened_and_only_with_all_its_contents_in_place() {
    for (lab, mode) in MODES.map(|mode| (lab(), mode)) {
        assert_eq!(opened(&exchange(&lab, mode, &post("zq-card-number is =1234")).1), []);
        let (connection, asks) = exchange(&lab, mode, &post("zq-card-number=12x"));
        assert!(!is_blocked(&connection) && opened(&asks) == [Buffer::Body]);
        assert!(is_blocked(&sent(&lab, mode, post("zq-card-number=1234"))));
        assert_eq!(logged(&lab), ["probable_cause.1.2", "probable_cause.1.2", "2"]);
    }
}

#[test]
fn a_content_far_from_its_anchor_is_found_before_or_after_it_and_never_delivered() {
    let (lab, filler) = (lab(), "y ".repeat(150_000));
    for mode in MODES {
        for body in [
            format!("y2{filler}zq-long-body-mark{filler}"),
            format!("zq-long-body-mark{filler}y2{filler}"),
        ] {
            let (connection, _) = exchange(&lab, mode, &post(&body));
            let received = &connection.server.received;
            assert!(is_blocked(&connection));
            assert!(!(contains(received, "y2") && contains(received, "body-mark")));
        }
        let request = post(&format!("{filler}zq-long-body-mark{filler}"));
        assert_eq!(sent(&lab, mode, &request).server.received, request.as_bytes());
    }
    assert_eq!(logged(&lab), ["3"; 4]);
}

#[test]
fn text_that_is_no_longer_retained_leaves_a_rule_undecided() {
    let lab = lab();
    let filler = " ".repeat(lab.bundle.manifest().asking.retained as usize + 100_000);
    for mode in MODES {
        assert!(is_blocked(&sent(&lab, mode, post(&format!("y2{filler}zq-long-body-mark")))));
        assert_eq!(undecided(&lab), ["blindbox.undecided.unanswered", "1:3", "endpoint_budget"]);
    }
}

#[test]
fn many_near_misses_do_not_hide_a_match() {
    let lab = Lab::screened(SHORT_ANCHOR, Privacy::ExactMatch);
    let (connection, asks) = exchange(&lab, Mode::Paired, &("zqxjvk".repeat(2000) + "zqXjvk"));
    assert!(is_blocked(&connection) && asks.len() == 1);
    assert_eq!(logged(&lab), ["1"]);
}

#[test]
fn a_refused_confirmation_leaves_its_rule_undecided() {
    let lab = Lab::screened(SHORT_ANCHOR, Privacy::ExactMatch);
    let mut connection = lab.connect(Mode::Solo);
    connection.alter(Hop::FromClient, |frame| {
        if let Frame::Answer(_, answer) = frame {
            *answer = Answer::Refused;
        }
    });
    connection.client.send("zqXjvk");
    assert!(is_blocked(connection.run()));
    assert_eq!(undecided(&lab), ["blindbox.undecided.unanswered", "1:1", "endpoint_budget"]);
}

#[test]
fn a_download_of_the_rules_themselves_stays_in_the_budgets_and_is_logged() {
    let rule = |sid: u32| {
        format!(
            "alert http any any -> any any (file.data; content:\"zq-{sid}-anchor-{sid}\"; content:\"{}\"; sid:{sid};)\n",
            "~".repeat(sid as usize)
        )
    };
    let rules = String::from_iter((1..200).map(rule));
    let lab = Lab::screened(&rules, Privacy::ExactMatch);
    let (body, mut connection) = (rules.replace('~', "-").repeat(12), lab.connect(Mode::Paired));
    connection.server.send(http::ok(&body));
    connection.run();
    let asking = &lab.bundle.manifest().asking;
    let answers = connection.bytes[Hop::FromServer as usize] - 4 * body.len();
    assert!(connection.client.received.ends_with(body.as_bytes()));
    let most = asking.reserve as usize / 2 + (2 * usize::from(asking.refill) + 1) * body.len();
    assert!((1 << 20..most).contains(&answers), "{answers}");
    assert!(logged(&lab).contains(&"undecided.unanswered".into()));
}

#[test]
fn later_batches_are_asked_about_while_the_first_waits_and_none_passes_it() {
    let mut connection = lab().connect(Mode::Paired);
    let asks = withhold(&mut connection, |_, frame| matches!(frame, Frame::Ask(_)));
    connection.client.write_size = get("/zq-anchor/").len();
    connection.client.send(get("/zq-anchor/").repeat(3) + &get("/harmless/."));
    assert_eq!(connection.run().server.received, b"");
    let batch = |frame| if let Frame::Ask(ask) = frame { ask.batch } else { panic!() };
    assert_eq!(Vec::from_iter(asks.take().into_iter().map(batch)), [0, 1, 2]);
}

#[test]
fn asks_are_answered_while_the_application_does_not_read() {
    let rule = r#"alert tcp any any -> any any (content:"zq-anchor"; content:"k="; sid:1;)"#;
    let lab = Lab::screened(rule, Privacy::ExactMatch);
    for mode in MODES {
        let mut connection = lab.connect(mode);
        (connection.client.read_size, connection.server.read_size) = (0, 0);
        connection.client.send("zq-anchor k=");
        connection.server.send("zq-anchor k=");
        connection.run();
        assert_eq!(logged(&lab).iter().filter(|name| *name == "1").count(), 2);
    }
}

#[test]
fn a_sender_that_lies_in_any_answer_or_refuses_wrongly_is_caught_by_the_receiver() {
    // It only alerts, so nothing but the receiver's check stands in the way.
    let lab = Lab::probable_cause(&rule_set(RULES), Enforcement::Alert, Default::default());
    let lies: [fn(&mut Answer); 2] = [
        |answer| *answer = Answer::Refused,
        |answer| {
            if let Answer::Sealed(sealed) = answer {
                sealed[0] ^= 1;
            }
        },
    ];
    // The answers are the anchor's, the scan's and the opening's.
    for (nth, lie) in (0..3).flat_map(|nth| lies.map(|lie| (nth, lie))) {
        let (mut connection, mut answers) = (lab.connect(Mode::Paired), 0..);
        connection.alter(Hop::FromClient, move |frame| match frame {
            Frame::Answer(_, answer) if answers.next() == Some(nth) => lie(answer),
            _ => {}
        });
        connection.client.send(post("zq-card-number=1234"));
        assert_aborted(&connection.run().server.outcome, Reason::TagsMismatch);
        assert_eq!(connection.server.received, b"");
    }
}

#[test]
fn the_digest_covers_the_asks() {
    let changes: [fn(&mut Vec<Ask>); 2] =
        [|asks| asks[0].locations[0].offset += 1, |asks| asks.clear()];
    for change in changes {
        let mut connection = lab().connect(Mode::Paired);
        connection.alter(Hop::ToServer, move |frame| {
            if let Frame::Forward(forward) = frame {
                change(&mut forward.asks);
            }
        });
        connection.client.send(get("/zq-anchor/"));
        assert_aborted(&connection.run().server.outcome, Reason::TagsMismatch);
    }
}

#[test]
fn both_endpoints_are_told_once_of_each_field_and_kind() {
    let (mut lab, told) = (lab(), std::sync::Arc::new(parking_lot::Mutex::new(Vec::new())));
    let note = |told: std::sync::Arc<parking_lot::Mutex<Vec<String>>>| {
        move |asked: &bb_https::Asked| {
            told.lock().push(format!("{} {:?} {}", asked.site, asked.kind, asked.field))
        }
    };
    lab.client = lab.client.on_ask(note(told.clone()));
    lab.server = lab.server.on_ask(note(told.clone()));
    exchange(&lab, Mode::Paired, &post("zq-card-number=none").repeat(3));
    let expected = ["localhost:443", ":443"].map(|site| {
        ["Confirm", "Scan", "Open"].map(|kind| format!("{site} {kind} to_server:http.request_body"))
    });
    assert_eq!(*told.lock(), expected.concat());
}

const ON_TURNS: &str = r#"drop tcp any any -> any any (flow:to_server; content:"zq-command"; pcre:"/^zq-command \d/"; sid:1;)"#;

#[test]
fn a_raw_rule_sees_each_turn_by_itself() {
    let mut connection = Lab::screened(ON_TURNS, Privacy::ProbableCause).connect(Mode::Paired);
    connection.client.send("\0hello\n");
    connection.run().server.send("\0go on\n");
    connection.run().server.send("\0please\n");
    connection.run().client.send("\0again\n");
    connection.run().server.send("\0yes\n");
    connection.run().client.send("zq-command 1");
    assert!(is_blocked(connection.run()));
}

#[test]
fn a_reply_that_overtakes_an_answer_does_not_cancel_its_rule() {
    let mut connection = Lab::screened(ON_TURNS, Privacy::ProbableCause).connect(Mode::Paired);
    let mut answers = 0..;
    let held = withhold(&mut connection, move |_, frame| {
        matches!(frame, Frame::Answer(..)) && answers.next() == Some(1)
    });
    connection.client.send("zq-command 1\0");
    connection.run().server.send("\0a banner");
    connection.run().inject(Hop::FromClient, held.take().remove(0));
    assert!(is_blocked(connection.run()) && connection.server.received.is_empty());
}

#[test]
fn bits_are_seen_from_a_rule_with_no_anchor_and_an_undecided_setter_blocks_from_afar() {
    let rules = r#"
        alert http any any -> any any (urilen:1; flowbits:set,short; flowbits:noalert; sid:1;)
        alert http any any -> any any (flowbits:isset,short; http.request_body; content:"zq-first-mark"; pcre:"/\d/"; sid:2;)
        alert http any any -> any any (http.request_body; content:"zq-second-mark"; content:"y2"; flowbits:set,a; sid:3;)
        alert http any any -> any any (flowbits:isset,a; http.uri; content:"/zq-third"; flowbits:set,b; sid:4;)
        drop http any any -> any any (flowbits:isset,b; http.uri; content:"/zq-fourth"; sid:5;)"#;
    let lab = Lab::screened(rules, Privacy::ProbableCause);
    exchange(&lab, Mode::Solo, &post("zq-first-mark 1"));
    assert_eq!(logged(&lab), ["probable_cause.1.2", "2"]);
    let request = post(&format!("y2{}zq-second-mark", " ".repeat(2_300_000)));
    assert!(is_blocked(&sent(&lab, Mode::Solo, request)));
}

#[test]
fn a_pass_rule_is_not_put_off_behind_a_drop() {
    let pass = r#"pass http any any -> any any (http.cookie; content:"zq-allowed"; sid:9;)"#;
    let lab = Lab::screened(&format!("{RULES}\n{pass}"), Privacy::ProbableCause);
    let request = post(&format!("zq-long-body-mark y2{}", " ".repeat(99_000)));
    let request = request.replacen("\r\n", "\r\nCookie: zq-allowed\r\n", 1);
    let mut connection = lab.connect(Mode::Paired);
    connection.run().client.send(&request);
    while connection.step(bb_driver::Actor::Client)
        | connection.step(bb_driver::Actor::Network(Hop::FromClient))
    {}
    assert_eq!(connection.run().server.received, request.as_bytes());
}

#[test]
fn a_slow_receiver_is_not_flooded_with_asks() {
    let lab = Lab::screened(&SHORT_ANCHOR.replace("drop", "alert"), Privacy::ExactMatch);
    let (mut connection, text) = (lab.connect(Mode::Paired), "zqxjvk-harmless-".repeat(100_000));
    connection.server.read_size = 0;
    connection.client.send(&text);
    connection.run().server.read_size = 1 << 16;
    assert!(connection.run().server.received == text.as_bytes());

    let mut connection = lab.connect(Mode::Paired);
    connection.alter(Hop::ToServer, |frame| {
        if let Frame::Forward(forward) = frame {
            forward.asks = vec![forward.asks[0].clone(); 9000];
        }
    });
    connection.client.send("zqxjvk");
    assert_error!(connection.run().server, Error::Protocol("asks came without credit"));
}

#[test]
fn a_negation_on_the_raw_stream_is_settled_by_its_messages_end() {
    let rule = r#"drop http any any -> any any (content:"zq-anchor"; content:!"stop"; within:100; sid:1;)"#;
    for lab in
        [Lab::screened(rule, Privacy::ExactMatch), Lab::classic(&rule.replace("stop", "stop-here"))]
    {
        assert!(is_blocked(&sent(&lab, Mode::Solo, &(post("zq-anchor") + &get("/stop-here")))));
        assert!(!is_blocked(&sent(&lab, Mode::Solo, post("zq-anchor stop-here"))));
    }
}
