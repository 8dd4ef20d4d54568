//! The evaluator on plaintext: against a backtracking matcher, and on whole exchanges.

mod support;

use bb_compiler::RuleSet;
use bb_engine::{Enforcement, Finding, Gap};
use bb_manifest::Direction::{ToClient, ToServer};
use bb_manifest::Notice;
use bb_rule::{BufferTests, Content, Test, Value};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use support::{judge, load};

fn alert(rule: usize, message: Option<u64>) -> Finding {
    Finding::Alert { rule, message, blocks: true }
}

#[test]
fn contents_must_lie_in_one_message_and_a_rule_fires_once_in_each() {
    let set = load(
        r#"drop http any any -> any 443 (http.uri; content:"/a"; http.host; content:"evil"; sid:1;)
           drop tcp any any -> any any (content:"GET /a"; sid:2;)
           drop tcp any any -> any 80 (content:"GET"; sid:3;)"#,
    );
    let get = |path: &str, host: &str| format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n");
    let stream = [get("/a", "good"), get("/b", "evil"), get("/a/a", "evil")].concat();
    let expected = [alert(1, None), alert(0, Some(2)), alert(1, None)];
    assert_eq!(judge(&set, Enforcement::Exact, &[(ToServer, &stream)]), expected);
}

#[test]
fn a_keyword_in_several_fields_is_one_alert() {
    let mut set = RuleSet::default();
    set.add_keywords("list", "Top Secret");
    let post = "POST /top%20secret HTTP/1.1\r\nContent-Length: 10\r\n\r\nTOP SECRET";
    let findings =
        judge(&set, Enforcement::Exact, &[(ToServer, post), (ToServer, "GET / HTTP/1.1\r\n\r\n")]);
    assert_eq!(findings, [alert(0, None)]);
}

#[test]
fn an_http_rule_leaves_other_protocols_alone() {
    let set = load(r#"drop http any any -> any any (content:"attack"; sid:1;)"#);
    let bypass = Finding::Gap { gap: Gap::Bypass(Notice::NotHttp), rule: None, blocks: false };
    assert_eq!(judge(&set, Enforcement::Exact, &[(ToServer, "EHLO attack\r\n")]), [bypass]);
    let request = [(ToServer, "GET /attack"), (ToServer, " HTTP/1.1\r\n\r\n")];
    assert_eq!(judge(&set, Enforcement::Exact, &request), [alert(0, None)]);
}

#[test]
fn undecoded_traffic_is_blocked_only_if_a_drop_rule_might_match() {
    let body_rule = |action: &str| {
        load(&format!(
            r#"{action} http any any -> any any (http.response_body; content:"x"; sid:1;)"#
        ))
    };
    let uri_rule = load(r#"drop http any any -> any any (http.uri; content:"x"; sid:1;)"#);
    let get = (ToServer, "GET / HTTP/1.1\r\nUpgrade: other\r\n\r\n");
    let compressed = [get, (ToClient, "HTTP/1.1 200 OK\r\nContent-Encoding: compress\r\n\r\n")];
    let undecoded = |notice, blocks: bool| {
        [Finding::Gap { gap: Gap::Undecoded(notice), rule: blocks.then_some(0), blocks }]
    };
    let exact = Enforcement::Exact;

    assert_eq!(
        judge(&body_rule("drop"), exact, &compressed),
        undecoded(Notice::UnknownEncoding, true)
    );
    assert_eq!(
        judge(&body_rule("drop"), Enforcement::Alert, &compressed),
        undecoded(Notice::UnknownEncoding, false)
    );
    assert_eq!(
        judge(&body_rule("alert"), exact, &compressed),
        undecoded(Notice::UnknownEncoding, false)
    );
    assert_eq!(judge(&uri_rule, exact, &compressed), undecoded(Notice::UnknownEncoding, false));
    assert_eq!(
        judge(&uri_rule, exact, &[get, (ToClient, "<html>\n")]),
        undecoded(Notice::NotHttp, true)
    );
    assert_eq!(
        judge(&uri_rule, exact, &[get, (ToServer, "x\n")]),
        undecoded(Notice::Upgraded, true)
    );
    let switched = [get, (ToClient, "HTTP/1.1 101 OK\r\n\r\n"), (ToServer, "x\n")];
    let bypass = Finding::Gap { gap: Gap::Bypass(Notice::Upgraded), rule: None, blocks: false };
    assert_eq!(judge(&uri_rule, exact, &switched), [bypass; 2]);
}

#[test]
fn websocket_needs_the_servers_consent_and_its_messages_are_not_http() {
    let set = load(
        r#"drop websocket any any -> any any (websocket.payload; content:"hi"; sid:1;)
           drop http any any -> any any (flow:to_server; http.host; absent; sid:2;)"#,
    );
    let get = (ToServer, &b"GET / HTTP/1.1\r\nHost: h\r\nUpgrade: websocket\r\n\r\n"[..]);
    let (agreed, frame) = (
        (ToClient, &b"HTTP/1.1 101 OK\r\n\r\n"[..]),
        (ToServer, &b"\x81\x82\x01\x01\x01\x01ih"[..]),
    );
    assert_eq!(judge(&set, Enforcement::Exact, &[get, agreed, frame]), [alert(0, Some(1))]);
    assert_eq!(
        judge(&set, Enforcement::Exact, &[get, frame])[0],
        Finding::Gap { gap: Gap::Undecoded(Notice::Upgraded), rule: Some(0), blocks: true }
    );
}

#[test]
fn repetitive_text_costs_memory_only_within_a_rules_reach() {
    let stream = format!("\nb{}", "a".repeat(1_400_000));
    let findings = |contents: &str| {
        let set = load(&format!("drop tcp any any -> any any ({contents} sid:1;)"));
        judge(&set, Enforcement::Exact, &[(ToServer, "x"), (ToServer, &stream)])[1..].to_vec()
    };
    assert_eq!(findings(r#"content:"a"; content:"b"; distance:0;"#), []);
    assert_eq!(findings(r#"content:"a"; content:"b"; distance:9; within:1000;"#), []);
    let undecided = Finding::Gap { gap: Gap::TooManyOccurrences, rule: Some(0), blocks: true };
    let wide = r#"content:"a"; content:!"b"; distance:500000; within:1000000;"#;
    assert_eq!(findings(wide), [undecided]);
}

#[test]
fn contents_far_apart_match_after_the_text_between_them_is_dropped() {
    let set = load(
        r#"drop http any any -> any any (http.request_body; content:"a="; content:"1"; within:1;
           content:"rare-marker"; distance:0; sid:1;)"#
            .replace('\n', " ")
            .as_str(),
    );
    let filler = "a=2 ".repeat(bb_engine::limits::MAX_HISTORY / 3);
    for (start, expected) in [("a=1", &[alert(0, Some(0))][..]), ("a=3", &[])] {
        let head = "PUT / HTTP/1.1\r\nContent-Length: 9000000\r\n\r\n";
        let writes = [head, start, &filler, "rare-", "marker"].map(|write| (ToServer, write));
        assert_eq!(judge(&set, Enforcement::Exact, &writes), expected);
    }
}

/// The rule language's meaning, written the obvious way.
fn backtrack(contents: &[Content], text: &[u8], cursor: i64) -> bool {
    let Some((content, rest)) = contents.split_first() else { return true };
    let wanted = &content.keyword.text;
    let (len, from) =
        (wanted.len() as i64, content.from + if content.relative { cursor } else { 0 });
    let mut ends = (from.max(0) + len..=text.len() as i64).filter(|&end| {
        let there = &text[(end - len) as usize..end as usize];
        (there == wanted || (content.keyword.fold && there.eq_ignore_ascii_case(wanted)))
            && content.span.is_none_or(|span| end <= from + i64::from(span))
            && (!content.at_end || end == text.len() as i64)
    });
    match content.negated {
        true => ends.next().is_none() && backtrack(rest, text, cursor),
        false => ends.any(|end| backtrack(rest, text, end)),
    }
}

fn contents_of(buffer_tests: &BufferTests) -> Vec<Content> {
    let number =
        |value| if let Value::Number(number) = value { number } else { panic!("a variable") };
    let content = |test: &Test| match test.clone() {
        Test::Content { keyword, negated, relative, from, span, at_end } => {
            let (from, span) = (number(from), span.map(|span| number(span) as u32));
            Some(Content {
                negated,
                relative,
                from,
                span,
                at_end,
                ..Content::anywhere(keyword, buffer_tests.buffer)
            })
        }
        _ => None,
    };
    buffer_tests.tests.iter().filter_map(content).collect()
}

fn content() -> impl Strategy<Value = String> {
    let position = prop_oneof![
        Just(String::new()),
        (0..6).prop_map(|n| format!("offset:{n};")),
        (0..6, 3..12).prop_map(|(a, b)| format!("offset:{a}; depth:{b};")),
        (-6..6).prop_map(|n| format!("distance:{n};")),
        (-6..6, 3..9).prop_map(|(a, b)| format!("distance:{a}; within:{b};")),
        (-6..6, 3..9).prop_map(|(a, b)| format!("distance:{a}; within:{b};")),
    ];
    ("!?", "[abA]{1,3}", "(nocase;)?", position, prop::bool::weighted(0.1)).prop_map(
        |(not, text, case, position, end)| {
            format!(
                "content:{not}\"{text}\"; {case} {position} {}",
                if end { "endswith;" } else { "" }
            )
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(3), failure_persistence: None, cases: 600, ..Default::default()
    })]

    #[test]
    fn contents_mean_the_same_streamed_and_on_the_text_at_every_split(
        rules in prop::collection::vec(prop::collection::vec(content(), 1..5), 12),
        pieces in prop::collection::vec("[abAc]{1,6}", 1..12),
    ) {
        let line = |(sid, contents): (usize, &Vec<String>)| {
            // A test that always holds makes every other rule run on the text instead.
            let on_text = if sid.is_multiple_of(2) { "isdataat:0;" } else { "" };
            format!("drop http any any -> any any (http.request_body; {} {on_text} sid:{sid};)\n", contents.concat())
        };
        let set = load(&(1..).zip(&rules).map(line).collect::<String>());
        let body = pieces.concat();
        let head = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n".to_owned();
        let chunks = pieces.iter().map(|piece| format!("{:x}\r\n{piece}\r\n", piece.len()));
        let writes: Vec<String> = [head].into_iter().chain(chunks).chain(["0\r\n\r\n".into()]).collect();
        let writes: Vec<_> = writes.iter().map(|write| (ToServer, write.as_str())).collect();

        let findings = judge(&set, Enforcement::Exact, &writes);
        for (number, rule) in set.rules().enumerate() {
            let variant = &rule.variants[0];
            let contents = variant.buffer_tests.first().map_or(variant.contents.clone(), contents_of);
            let expected = backtrack(&contents, body.as_bytes(), 0);
            let found = findings.iter().filter(|&&finding| finding == alert(number, Some(0))).count();
            prop_assert_eq!(found, usize::from(expected), "{:?}", rules[rule.sid as usize - 1]);
        }
    }
}

#[test]
fn a_header_rule_holds_on_http3() {
    let set = load(
        r#"drop http any any -> any any (http.header; content:"User-Agent|3a 20|x"; content:!"Referer"; sid:1;)"#,
    );
    // From QPACK's static table: GET, https, the path /, and the names of the two headers.
    let (start, agent, referer) = (b"\x00\x00\xd1\xd7\xc1", b"\x5f\x50\x01x", b"\x5d\x01/");
    for (headers, blocks) in [(agent.to_vec(), true), ([&agent[..], referer].concat(), false)] {
        let frame = [&[1, (start.len() + headers.len()) as u8], &start[..], &headers].concat();
        let mut connection = support::connector(&set, Enforcement::Exact)("10.0.0.1:1").for_http3();
        let findings = connection.inspect_stream(ToServer, 0, bb_engine::StreamPart::Data(&frame));
        assert_eq!(findings.unwrap(), Vec::from_iter(blocks.then(|| alert(0, Some(0)))));
    }
}

#[test]
fn a_server_names_final_dot_changes_nothing() {
    use bb_decrypt::tls::{Hello, Message};
    let set =
        load(r#"drop tls any any -> any any (tls.sni; content:"listed.test"; endswith; sid:1;)"#);
    let hello = Hello { server_name: Some(b"listed.test.".to_vec()), ..Hello::default() };
    let mut connection = support::connector(&set, Enforcement::Exact)("10.0.0.1:1");
    assert_eq!(
        connection.inspect_message(ToServer, Message::Hello(hello.into())),
        [alert(0, None)]
    );
}
