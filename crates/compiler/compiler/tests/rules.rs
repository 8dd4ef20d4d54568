//! What rule text means, and how each rule is reported.

use bb_compiler::{RuleSet, Settings, compile};
use bb_manifest::Direction::{ToClient, ToServer};
use bb_manifest::{Buffer, SecretKey, Shape, Timestamp};
use bb_rule::{Action, Rule};
use bb_ruleset::Bundle;

fn load(text: &str) -> RuleSet {
    let mut set = RuleSet::default();
    set.add_rules("test.rules", text);
    set
}

fn line(options: &str) -> String {
    format!("alert tcp any any -> any any ({options} sid:1;)")
}

fn rule(options: &str) -> Rule {
    let set = load(&line(options));
    assert_eq!((set.bad_lines(), set.unsupported().next()), (&[][..], None));
    set.rules().next().unwrap().clone()
}

fn bundle(text: &str, change: impl FnOnce(&mut Settings)) -> Bundle {
    let mut settings = Settings::new("test", vec![SecretKey::generate().public()], Timestamp(0));
    settings.choices = bb_ruleset::Choices::classic();
    change(&mut settings);
    compile(&load(text), &settings, &SecretKey::generate()).unwrap()
}

#[test]
fn the_three_dialects_give_one_rule() {
    let suricata = rule(
        r#"http.uri; content:"/A"; nocase; depth:9; content:!"b"; distance:-1; within:4; http.header; content:"c";"#,
    );
    let snort2 = rule(
        r#"uricontent:"/a"; nocase; depth:9; content:!"b"; http_uri; distance:-1; within:4; content:"c"; http_header;"#,
    );
    let snort3 = rule(
        r#"http_uri; content:"/a",nocase,depth 9; content:!"b", distance -1, within 4; http_header; content:"c";"#,
    );
    assert_eq!(suricata, snort2);
    assert_eq!(suricata, snort3);
    let [variant] = &suricata.variants[..] else { panic!("a URI rule has one direction") };
    let shape = variant.contents.iter().map(|c| (c.buffer, c.negated, c.relative, c.from, c.span));
    let expected = [
        (Buffer::Uri, false, false, 0, Some(9)),
        (Buffer::Uri, true, true, -1, Some(4)),
        (Buffer::Header, false, false, 0, None),
    ];
    assert_eq!((variant.direction, Vec::from_iter(shape)), (ToServer, expected.into()));
}

#[test]
fn quotes_hold_separators_escapes_and_hex() {
    let rule = rule(r#"msg:"a \"b\" (c); d"; flow:from_server; content:"x;\;)|0D 0a|\\";"#);
    assert_eq!(rule.message, r#"a "b" (c); d"#);
    assert_eq!(rule.variants[0].contents[0].keyword.text, b"x;;)\r\n\\");
    assert_eq!(rule.variants[0].direction, ToClient);
}

#[test]
fn continued_lines_comments_and_revisions() {
    let set = load(
        "# a comment \\\n\
         alert tcp any any -> any any (content:\"old\"; sid:7; rev:1;)\n\n\
         \treject  tcp any any -> any any ( \\ \n  content:\"new\"; sid: 7; rev:2 )\n\
         alert tcp any any -> any any (content:\"older\"; sid:7;) # why\n",
    );
    let rules: Vec<_> = set.rules().map(|rule| (rule.place.line, rule.rev, rule.action)).collect();
    assert_eq!((set.bad_lines(), &rules[..]), (&[][..], &[(4, 2, Action::Drop)][..]));
}

#[test]
fn a_bad_line_names_its_cause_and_the_others_load() {
    for (text, cause) in [
        ("just some words".to_owned(), "--keywords"),
        (r#"alert tcp any any -> any any (content:"a";)"#.into(), "no sid"),
        (r#"alert tcp any any -> any any (content:"a"; sid:1;"#.into(), "no closing `)`"),
        (r#"alret tcp any any -> any any (content:"a"; sid:1;)"#.into(), "not an action"),
        (r#"alert tcp any -> any any (content:"a"; sid:1;)"#.into(), "ACTION PROTOCOL"),
        (r#"alert tcp $NOPE any -> any any (content:"a"; sid:1;)"#.into(), "--var"),
        (r#"alert tcp any 70000 -> any any (content:"a"; sid:1;)"#.into(), "not a port"),
        (line(r#"content:"a";"#).replace("sid:1", "sid:2"), "test.rules:1 has the same sid"),
        (line(r#"content:"a;"#), "never closed"),
        (line(r#"content:"a" nocase;"#), "missing `;`"),
        (line(r#"content:"a" content:"b";"#), "missing `;`"),
        (line(r#"msg:"a" content:"b"; content:"c";"#), "missing `;`"),
        (line("content:“a”;"), "straight double quotes"),
        (line(r#"content:"|0|";"#), "two hex digits"),
        (line(r#"content:"abc"; depth:2;"#), "shorter than its content"),
        (line(r#"nocase; content:"a";"#), "no content before it"),
        (line(r#"flow:to_sever; content:"a";"#), "not a flow option"),
    ] {
        let set = load(&format!("alert tcp any any -> any any (content:\"good\"; sid:2;)\n{text}"));
        let message = set.bad_lines().first().map(ToString::to_string).unwrap_or_default();
        assert!(message.starts_with("test.rules:2: "), "{text}: {message}");
        assert!(message.contains(cause), "{text}: {message}");
        assert_eq!(set.rules().count(), 1);
    }
}

#[test]
fn every_other_rule_is_unsupported_with_its_reason() {
    for (text, reason) in [
        (line(r#"content:"12345678"; pcre:"/["']a/";"#), "needs the text"),
        (line(r#"byte_extract:1,0,n; content:"12345678"; within:n;"#), "needs the text"),
        (
            line(r#"content:"12345678"; http.uri; byte_extract:1,0,n; pkt_data; isdataat:n;"#),
            "before its own",
        ),
        (line(r#"content:"12345678"; flags:S;"#), "TCP headers"),
        (line(r#"content:"12345678"; pcre:"/(a/";"#), "syntax that is not supported"),
        (r#"alert udp any any -> any any (content:"12345678"; sid:1;)"#.into(), "`udp`"),
        (r#"pass tcp any any -> any any (content:"12345678"; sid:1;)"#.into(), "`pass`"),
        (line("dsize:1;"), "8 bytes or more"),
        (line("stream_size:client,>,9;"), "8 bytes or more"),
        (line("gid:3;"), "code inside Snort"),
        (line(r#"content:"12345678"; content:!"abcdefgh";"#), "needs the text"),
        (line(r#"flow:to_client; http.uri; content:"12345678";"#), "both a request and a response"),
        (line(r#"content:"1234567";"#), "8 bytes or more"),
        (line(r#"content:"12345678"; content:"x"; fast_pattern;"#), "fast_pattern"),
    ] {
        let bundle = bundle(&text, |_| ());
        let unsupported = &bundle.secret().unsupported;
        assert!(unsupported.len() == 1, "{text}: {unsupported:?}");
        assert!(unsupported[0].reason.contains(reason), "{text}: {unsupported:?}");
        assert!(bundle.secret().rules.is_empty());
    }
}

#[test]
fn a_weakened_rule_says_how_and_loses_what_counted_from_a_short_content() {
    let text = line(
        r#"http.uri; content:"12345678"; content:"x"; distance:0; content:!"negation"; within:9;
           content:"abcdefgh"; distance:1; within:8;"#,
    )
    .replace('\n', "");
    let weakened = bundle(&text, |_| ());
    let weakened = &weakened.secret().rules[0];
    assert!(weakened.weakened[0].how.contains("shorter than 8"));
    let rest = rule(r#"http.uri; content:"12345678"; content:"abcdefgh";"#);
    assert_eq!(weakened.variants, rest.variants);
    assert!(bundle(&text, |settings| settings.choices.exact_only = true).secret().rules.is_empty());
}

#[test]
fn delimiter_tokens_weaken_only_what_a_longer_word_could_hide() {
    let weakened = |content: &str| {
        let text = line(&format!("content:\"{content}\";"));
        let bundle = bundle(&text, |settings| settings.choices.shape = Shape::Delimited);
        !bundle.secret().rules[0].weakened.is_empty()
    };
    assert!(weakened("maliciously") && !weakened("/login.php?"));
}

#[test]
fn a_manifest_names_only_the_fields_that_rules_read_and_hides_the_rules() {
    let text = line(r#"http.uri; content:"/secret-rule";"#);
    let (first, second) = (bundle(&text, |_| ()), bundle(&text, |_| ()));
    let fields: Vec<_> = first.manifest().lanes.iter().flat_map(|lane| &lane.fields).collect();
    assert_eq!(fields.iter().map(ToString::to_string).collect::<Vec<_>>(), ["to_server:http.uri"]);
    assert_ne!(first.manifest().commitment, second.manifest().commitment);
    assert!(!first.signed_manifest().body.windows(6).any(|window| window == b"secret"));
}

#[test]
fn a_keyword_with_a_hidden_character_is_a_bad_line() {
    let mut set = RuleSet::default();
    set.add_keywords("list", "# a note\n\t A watermark \nsecond one\ta column\n");
    let keywords: Vec<_> =
        set.rules().map(|rule| &rule.variants[0].contents[0].keyword.text[..]).collect();
    assert_eq!(keywords, [b"a watermark"]);
    let bad = set.bad_lines()[0].to_string();
    assert!(bad.starts_with(r"list:3: the line has the control character '\t'"));
}

#[test]
fn a_rule_is_only_as_exact_as_those_that_set_its_bits() {
    let rules = |first: &str| {
        let options = [
            first,
            "flow:to_client; flowbits:isset,a; flowbits:set,b;",
            "flow:to_server; flowbits:isnotset,b;",
        ];
        let rule = |(sid, options)| {
            format!("alert tcp any any -> any any (content:\"12345678\"; {options} sid:{sid};)\n")
        };
        let bundle = bundle(&(1..).zip(options).map(rule).collect::<String>(), |_| ());
        bundle.secret().rules.iter().map(|rule| rule.weakened.is_empty()).collect::<Vec<_>>()
    };
    assert_eq!(rules("flow:to_server; flowbits:set,a;"), [true; 3]);
    assert_eq!(rules("flow:to_client; flowbits:set,a;"), [true, false, false]);
    assert_eq!(rules("flow:to_server; flowbits:toggle,a;"), [true, false, false]);
    assert_eq!(rules(r#"flow:to_server; flowbits:set,a; pcre:"/x/";"#), [false; 2]);
    assert_eq!(rules("flow:to_server; ttl:1; flowbits:set,a;"), [false; 2]);
}

#[test]
fn a_bad_line_points_at_its_fault() {
    for (text, culprit) in [
        (line(r#"content:"a"; depth:x; content:"b";"#), "depth:x"),
        (line(r#"content:"é"; content:"abc"; depth:2;"#), r#"content:"abc""#),
        (line("flowbits:set;"), "flowbits:set"),
        (line("").replace("any ->", "[1,x] ->"), "[1,x]"),
        (line("").replace("alert", "alret"), "alret"),
    ] {
        let set = load(&text);
        let bad = &set.bad_lines()[0];
        assert_eq!(&bad.text[bad.span.clone()], culprit);
    }
}

#[test]
fn probable_cause_is_asked_for_only_if_needed_and_signs_one_twin_for_each_rule() {
    let privacy = bb_manifest::Privacy::ProbableCause;
    let with_cause = |options| bundle(&line(options), |given| given.choices.privacy = privacy);
    let exact = with_cause(r#"flow:to_server; content:"a long keyword";"#);
    assert!(exact.manifest().privacy == bb_manifest::Privacy::ExactMatch);
    assert!(!exact.manifest().escrows_keys());
    let opened = with_cause(r#"flow:to_server; content:"aaaaaaaa12345678"; pcre:"/x/";"#);
    let twins: Vec<_> =
        opened.secret().entries[1..].iter().filter(|entry| entry.lane().is_none()).collect();
    assert!(opened.manifest().escrows_keys());
    assert!(twins.len() == 1);
    assert!(twins[0].block().starts_with(b"12345678"));
    assert!(with_cause(r#"content:"short"; pcre:"/x/";"#).secret().rules.is_empty());
}
