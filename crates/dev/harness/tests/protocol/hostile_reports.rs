//! Public rules with one party deviating: an endpoint that reports nothing, reports falsely or cuts the
//! connection, and a middlebox that swaps or withholds the public part.

use bb_engine::Gap;
use bb_https::wire::{Report, Subject, Timing};
use bb_manifest::Direction::{self, ToClient, ToServer};

use super::public_rules::{ALERT, IDLE_SECRET, alerts, between, exchange, get, labs};
use super::*;

fn paired_labs(public: &str) -> impl Iterator<Item = Lab> {
    labs(public).filter(|(_, mode)| *mode == Mode::Paired).map(|(lab, _)| lab)
}

/// The hop from the endpoint that sends in `direction`.
fn hop_from(direction: Direction) -> Hop {
    if direction == ToServer { Hop::FromClient } else { Hop::FromServer }
}

/// Drops all reports of the endpoint that sends in `direction`.
fn silence(connection: &mut Connection, direction: Direction) {
    withhold(connection, move |hop, frame| {
        hop == hop_from(direction) && matches!(frame, Frame::Reports(..))
    });
}

fn report(subject: Subject, direction: Direction) -> Report {
    Report { subject, direction, message: Some(0), involved: vec![0], is_http2: false, host: None }
}

/// Keeps back all that the server sends, and drops the client's reports.
fn delay_server(connection: &mut Connection) -> Rc<RefCell<Vec<Frame>>> {
    withhold(connection.run(), |hop, frame| {
        hop == Hop::FromServer || matches!(frame, Frame::Reports(..))
    })
}

/// Delivers the server's reports that [`delay_server`] has kept back, and its last word.
fn resume_server(connection: &mut Connection, delayed: &RefCell<Vec<Frame>>) {
    connection.run().tamper(|_, frame| vec![frame]);
    let frames = delayed.take().into_iter();
    let own =
        frames.filter(|frame| matches!(frame, Frame::Reports(Timing::Alone(_), _) | Frame::Judged));
    own.for_each(|frame| connection.inject(Hop::FromServer, frame));
    connection.run();
}

/// Makes the endpoint that sends in the direction `reporter` claim `subject` for traffic in `direction`.
fn claim(connection: &mut Connection, reporter: Direction, subject: Subject, direction: Direction) {
    let report = report(subject, direction);
    // The answer is for a report that the endpoint itself knows nothing of.
    withhold(connection.run(), |_, frame| matches!(frame, Frame::Cleared(_)));
    connection.inject(hop_from(reporter), Frame::Reports(Timing::Alone(None), vec![report]));
    connection.run().tamper(|_, frame| vec![frame]);
}

#[test]
fn one_honest_endpoint_keeps_a_drop_match_from_being_delivered() {
    for lab in paired_labs(RULES) {
        for (sender, silent) in
            Direction::BOTH.into_iter().flat_map(|d| Direction::BOTH.map(|s| (d, s)))
        {
            let mut connection = lab.connect(Mode::Paired);
            silence(&mut connection, silent);
            parties(&mut connection, sender == ToServer)[0].send(ATTACK);
            assert!(is_blocked(connection.run()));
            let [_, receiver] = parties(&mut connection, sender == ToServer);
            assert_eq!(receiver.received, b"");
            assert_error!(receiver, Error::Blocked(_));
            let honest = if silent == ToServer { "server" } else { "client" };
            assert!(alerts(&lab).contains(&format!("1 blocked {honest}")));
        }
    }
}

#[test]
fn a_silent_sender_gains_nothing_by_ending_or_leaving_before_the_receiver_has_judged() {
    for (lab, leaves) in [false, true]
        .into_iter()
        .flat_map(|leaves| paired_labs(RULES).map(move |lab| (lab, leaves)))
    {
        let mut connection = lab.connect(Mode::Paired);
        connection.server.finishes = true;
        connection.client.send(ATTACK);
        connection.client.finishes = !leaves;
        let late = withhold(&mut connection, |hop, frame| {
            hop != Hop::ToServer && hop != Hop::ToClient && matches!(frame, Frame::Reports(..))
                || (hop == Hop::FromServer && *frame == Frame::Judged)
        });
        connection.run().client.crash();
        connection.run().tamper(|_, frame| vec![frame]);
        assert!(connection.relayed.is_none() && connection.server.outcome.is_none());
        for frame in late
            .take()
            .into_iter()
            .filter(|frame| !matches!(frame, Frame::Reports(Timing::WithBatch, _)))
        {
            connection.inject(Hop::FromServer, frame);
        }
        assert!(matches!(connection.run().relayed, Some(Err(Error::Blocked(_)))));
        assert_eq!(connection.server.received, b"");
        assert_error!(connection.server, Error::Blocked(_));
        assert!(alerts(&lab).contains(&"1 blocked server".into()));
    }
}

#[test]
fn a_receiver_releases_nothing_from_its_report_on_until_that_is_cleared() {
    for (lab, mode) in labs(ALERT) {
        let mut connection = sent(&lab, mode, [get("/"), get("/")].concat());
        let answers = withhold(&mut connection, |hop, frame| {
            hop == Hop::ToClient && matches!(frame, Frame::Cleared(_) | Frame::Verdict(ToClient, _))
        });
        for body in ["curious", "harmless"] {
            connection.server.send(http::ok(body));
            assert_eq!(connection.run().client.received, b"");
        }
        answers.take().into_iter().for_each(|frame| connection.inject(Hop::ToClient, frame));
        assert_eq!(connection.run().client.received.len(), connection.server.written());
    }
}

#[test]
fn an_unfinished_message_is_judged_after_a_cut_or_else_logged_as_undecided() {
    let rule =
        r#"alert http any any -> any any (http.request_body; content:"curious"; endswith; sid:2;)"#;
    let unfinished = "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\ncurious";
    for lab in paired_labs(rule) {
        let mut connection = sent(&lab, Mode::Paired, unfinished);
        assert_eq!(alerts(&lab), [""; 0]);
        connection.client.crash();
        connection.run();
        assert_eq!(alerts(&lab), ["2 allowed client"]);

        let mut connection = sent(&lab, Mode::Paired, unfinished);
        withhold(&mut connection, |hop, _| hop == Hop::FromClient);
        connection.client.crash();
        assert!(connection.run().relayed.is_some());
        assert_eq!(alerts(&lab), ["undecided.not_judged", "2 allowed server"]);

        let mut connection = sent(&lab, Mode::Paired, unfinished);
        withhold(&mut connection, |hop, _| hop == Hop::FromServer);
        connection.client.crash();
        assert!(connection.run().relayed.is_none() && connection.time_out().relayed.is_some());
        assert_eq!(alerts(&lab), ["2 allowed client", "undecided.not_judged"]);
    }
}

#[test]
fn a_false_pass_stops_neither_the_secret_rules_nor_the_other_endpoints_public_ones() {
    let public = format!(
        "{RULES}\n{}",
        r#"pass http any any -> any any (http.uri; content:"/zq-health-check"; sid:9;)"#
    );
    let lab = Lab::public(&public, &IDLE_SECRET.replace("alert", "drop"));
    for (path, expected) in
        [("/zq-never-asked/", "99 blocked tags"), ("/forbidden-word", "1 blocked server")]
    {
        let mut connection = lab.connect(Mode::Paired);
        claim(
            &mut connection,
            ToServer,
            Subject::Gap { gap: Gap::Passed, rule: Some(1), blocks: false },
            ToServer,
        );
        silence(&mut connection, ToServer);
        connection.client.send(get(path));
        assert!(is_blocked(connection.run()) && connection.server.received.is_empty());
        assert_eq!(alerts(&lab), ["bypass.pass_rule", expected]);
    }
}

#[test]
fn no_report_changes_a_bit_that_a_secret_rule_tests() {
    let public = r#"alert http any any -> any any (http.response_body; content:"zq-logged-in-now"; xbits:set,known,track ip_dst; noalert; sid:1;)"#;
    let secret = r#"drop http any any -> any any (http.uri; content:"/zq-private-area/"; xbits:isnotset,known,track ip_src; sid:2;)"#;
    let lab = Lab::public(public, secret);
    let is_refused = || is_blocked(&sent(&lab, Mode::Paired, get("/zq-private-area/")));
    for reporter in Direction::BOTH {
        claim(&mut lab.connect(Mode::Paired), reporter, Subject::Match(0), ToClient);
        assert!(is_refused());
    }
    let mut connection = lab.connect(Mode::Paired);
    withhold(&mut connection, |_, frame| matches!(frame, Frame::Reports(..)));
    exchange(&mut connection, "/", "zq-logged-in-now");
    assert!(!is_refused());
}

#[test]
fn a_receivers_false_report_changes_nothing_for_others() {
    let rules = r#"
        alert http any any -> any any (http.uri; content:"/arm"; xbits:set,armed,track ip_src; sid:1;)
        drop http any any -> any any (http.uri; content:"/fire"; xbits:isset,armed,track ip_src; sid:2;)
        alert http any any -> any any (http.uri; content:"/disarm"; xbits:unset,armed,track ip_src; sid:3;)"#;
    let lab = Lab::public(rules, "");
    let fires = |server| {
        let mut connection = between(&lab, Mode::Paired, 1, server);
        silence(&mut connection, ToClient);
        is_blocked(exchange(&mut connection, "/fire", ""))
    };
    claim(&mut between(&lab, Mode::Paired, 1, 66), ToClient, Subject::Match(0), ToServer);
    assert_eq!(alerts(&lab), ["1 allowed server"]);
    assert!(!fires(2));

    exchange(&mut between(&lab, Mode::Paired, 1, 2), "/arm", "");
    claim(&mut between(&lab, Mode::Paired, 1, 66), ToClient, Subject::Match(2), ToServer);
    assert!(fires(2) && fires(66));
}

#[test]
fn a_silent_sender_does_not_escape_a_count() {
    let rule = r#"drop http any any -> any any (http.uri; content:"/try"; detection_filter:track by_src, count 2, seconds 600; sid:1;)"#;
    let lab = Lab::public(rule, "");
    let blocks = [true, false, false].map(|is_silent| {
        let mut connection = lab.connect(Mode::Paired);
        if is_silent {
            silence(&mut connection, ToServer);
        }
        is_blocked(exchange(&mut connection, "/try", ""))
    });
    assert_eq!(blocks, [false, false, true]);
}

#[test]
fn a_report_that_fits_no_rule_ends_the_connection() {
    let lab = Lab::public(ALERT, "");
    let passed = Subject::Gap { gap: Gap::Passed, rule: Some(0), blocks: false };
    for (subject, direction) in
        [(Subject::Match(1), ToClient), (Subject::Match(0), ToServer), (passed, ToClient)]
    {
        let mut connection = lab.connect(Mode::Solo);
        claim(&mut connection, ToServer, subject, direction);
        assert_protocol_error(&connection.relayed);
    }
    assert_eq!(alerts(&lab), [""; 0]);
}

#[test]
fn a_flood_of_reports_ends_the_connection() {
    let lab = Lab::public(&ALERT.replace("sid", "noalert; sid"), "");
    let mut connection = lab.connect(Mode::Solo);
    let report = Report {
        subject: Subject::Match(0),
        direction: ToClient,
        message: None,
        involved: vec![],
        is_http2: false,
        host: None,
    };
    let mut frames = 0;
    while connection.run().relayed.is_none() && frames < 1000 {
        connection
            .inject(Hop::FromClient, Frame::Reports(Timing::AfterCut, vec![report.clone(); 500]));
        frames += 1;
    }
    assert_aborted(&connection.relayed, Reason::Limit);
    assert!(frames > 65);
}

#[test]
fn a_middlebox_that_swaps_or_withholds_the_part_gets_no_traffic() {
    let other = Lab::public(&ALERT.replace("curious", "private"), "").bundle.public_part().to_vec();
    for hop in [Hop::ToClient, Hop::ToServer] {
        for swapped in [Some([&other[..], &[0; 99]].concat()), None] {
            let lab = Lab::public(ALERT, "");
            let mut connection = greeting(&lab, Mode::Paired);
            let is_swapped = swapped.is_some();
            connection.tamper(move |on, frame| match frame {
                Frame::PublicPart(_) if on == hop => {
                    vec![swapped.clone().map_or(Frame::Ready, Frame::PublicPart)]
                }
                frame => vec![frame],
            });
            assert_eq!(connection.run().tls_bytes, [0; 4]);
            let [victim, _] = parties(&mut connection, hop == Hop::ToClient);
            match is_swapped {
                true => assert_error!(victim, Error::PublicRules(_)),
                false => assert_error!(victim, Error::Protocol(_)),
            }
        }
    }
}

const ATTACK_RULE: &str = r#"drop http any any -> any any (http.uri; content:"attack"; sid:1;)"#;

#[test]
fn a_senders_late_report_does_not_get_the_receivers_cleared() {
    for timing in [Timing::Alone(None), Timing::Alone(Some(0)), Timing::WithBatch] {
        let lab = Lab::public(ATTACK_RULE, "");
        let mut connection = lab.connect(Mode::Paired);
        let delayed = delay_server(&mut connection);
        connection.client.send(get("/attack"));
        let late = Frame::Reports(timing, vec![report(Subject::Match(0), ToServer)]);
        connection.run().inject(Hop::FromClient, late);
        connection.client.crash();
        resume_server(&mut connection, &delayed);
        assert_eq!(connection.server.received, b"");
        assert!(alerts(&lab).contains(&"1 blocked server".into()));
    }
}

#[test]
fn a_senders_early_report_does_not_fix_the_bits_for_the_receivers() {
    let rules = r#"
        drop http any any -> any any (http.uri; content:"/fire"; xbits:isset,armed,track ip_src; sid:1;)
        alert http any any -> any any (http.uri; content:"/arm"; xbits:set,armed,track ip_src; sid:2;)"#;
    let lab = Lab::public(rules, "");
    let mut connection = lab.connect(Mode::Paired);
    let early = Frame::Reports(Timing::WithBatch, vec![report(Subject::Match(0), ToServer)]);
    connection.run().inject(Hop::FromClient, early);
    connection.client.send("G");
    silence(connection.run(), ToServer);
    exchange(&mut lab.connect(Mode::Paired), "/arm", "");
    connection.client.send(&get("/fire")[1..]);
    assert!(is_blocked(connection.run()));
    assert_eq!(connection.server.received, b"G");
}

#[test]
fn a_later_pass_does_not_cancel_the_receivers_report() {
    let pass = r#"pass http any any -> any any (http.header; content:"zq-health-check"; sid:9;)"#;
    let lab = Lab::public(RULES, pass);
    let mut connection = lab.connect(Mode::Paired);
    let delayed = delay_server(&mut connection);
    for part in ["GET /forbidden-word HTTP/1.1\r\n", "X: zq-health-check\r\n\r\n"] {
        connection.client.send(part);
        connection.run();
    }
    resume_server(&mut connection, &delayed);
    assert_eq!(connection.server.received, b"");
    assert_eq!(alerts(&lab), ["bypass.pass_rule", "1 blocked server"]);
}

#[test]
fn a_refused_frame_of_reports_is_not_cleared_by_the_next() {
    let lab = Lab::public(ATTACK_RULE, "");
    let mut connection = lab.connect(Mode::Paired);
    let delayed = delay_server(&mut connection);
    connection.client.send(get("/attack"));
    let harmless = Subject::Gap { gap: Gap::TextTooLong, rule: None, blocks: false };
    connection.run();
    let frames = [Subject::Match(7), harmless]
        .map(|subject| Frame::Reports(Timing::Alone(Some(0)), vec![report(subject, ToServer)]));
    delayed.replace(frames.into());
    resume_server(&mut connection, &delayed);
    assert!(connection.server.received.is_empty() && connection.server.error().is_some());
}

#[test]
fn a_false_block_does_not_spare_an_unfinished_message() {
    let rule = |sid| {
        format!(
            r#"alert http any any -> any any (http.request_body; content:"zq-curious-text"; endswith; sid:{sid};)"#
        )
    };
    let lab = Lab::public(
        &rule(1),
        &rule(2).replace(r#"content:"zq-curious-text"; endswith"#, "bsize:15"),
    );
    let mut connection =
        sent(&lab, Mode::Paired, "POST / HTTP/1.1\r\nContent-Length: 99\r\n\r\nzq-curious-text");
    claim(
        &mut connection,
        ToServer,
        Subject::Gap { gap: Gap::TextTooLong, rule: Some(0), blocks: true },
        ToServer,
    );
    assert_eq!(alerts(&lab), ["undecided.text_too_long", "2 allowed tags", "1 allowed server"]);
}

#[test]
fn reports_that_wait_for_a_batch_are_bounded() {
    let lab = Lab::public(&ALERT.replace("sid", "noalert; sid"), "");
    let mut connection = lab.connect(Mode::Solo);
    for _ in 0..=bb_https::limits::MAX_WAITING_REPORTS / 500 {
        let reports = vec![report(Subject::Match(0), ToClient); 500];
        connection.run().inject(Hop::FromClient, Frame::Reports(Timing::WithBatch, reports));
    }
    assert_aborted(&connection.run().relayed, Reason::Limit);
}

#[test]
fn a_middlebox_cannot_make_a_rule_report_that_only_sets_a_bit() {
    let lab = Lab::public(&ALERT.replace("sid", "flowbits:set,seen; noalert; sid"), "");
    let mut connection = lab.connect(Mode::Solo);
    connection.tamper(|_, mut frame| {
        assert!(!matches!(frame, Frame::Reports(..)));
        if let Frame::ReadyWith(terms) = &mut frame {
            terms.overrides.push((bb_rule::RuleId(1, 2), bb_engine::Override::Drop));
        }
        vec![frame]
    });
    assert!(contains(&exchange(&mut connection, "/", "curious").client.received, "curious"));
}
