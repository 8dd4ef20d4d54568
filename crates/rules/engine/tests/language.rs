//! Tests the rule keywords that need a buffer's text, and those that keep state.

mod support;

use std::time::{Duration, UNIX_EPOCH};

use bb_engine::{Enforcement, Finding, Gap, Limit, limits};
use bb_manifest::Direction::{ToClient, ToServer};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use support::{connector, judge, load};

const GET: &str = "GET /a HTTP/1.1\r\nHost: www.example.com\r\n\r\n";

fn rules(options: &[&str]) -> bb_compiler::RuleSet {
    let rule = |(sid, options)| format!("drop http any any -> any any ({options} sid:{sid};)\n");
    load(&(1..).zip(options).map(rule).collect::<String>())
}

fn on_body(options: &str, body: &[u8]) -> Vec<Finding> {
    let head = format!("PUT / HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len());
    judge(
        &rules(&[&format!("http.request_body; {options}")]),
        Enforcement::Exact,
        &[(ToServer, head.as_bytes()), (ToServer, body)],
    )
}

#[test]
fn each_test_matches_and_just_misses() {
    let cases: [(&str, &[u8], &[u8]); 22] = [
        (r#"content:"a="; pcre:"/^\d+$/R";"#, b"a=x a=12\n", b"a=12 a=x"),
        (r#"pcre:"/a+/"; content:"b"; distance:0; within:1;"#, b"a ab", b"a a b"),
        (r#"pcre:!"/\xff/"; content:"a";"#, b"a\xfe", b"a\xff"),
        (r#"content:"n"; byte_test:2,>,0x100,0,relative;"#, b"n\x01\x01", b"n\x01\x00"),
        (r#"byte_test:2,=,1,0,little;"#, b"\x01\x00", b"\x00\x01"),
        (r#"byte_test:3,>=,42,1,string,dec;"#, b"x42;", b"x41;"),
        (r#"byte_test:1,=,5,0,bitmask 0xf0;"#, b"\x5f", b"\x65"),
        (r#"byte_test:1,!&,4,1;"#, b"x\x0b", b"x"),
        (
            r#"byte_jump:1,0,multiplier 2,post_offset -1; content:"!"; within:1;"#,
            b"\x02abc!",
            b"\x02abcd!",
        ),
        (r#"byte_jump:1,0,align; content:"!"; within:1;"#, b"\x01abcd!", b"\x01a!cde"),
        (r#"byte_extract:1,0,n,string; content:"!"; distance:n; within:1;"#, b"2ab!", b"3ab!"),
        (
            r#"byte_math:bytes 1,offset 0,oper *,rvalue 3,result n; byte_test:1,=,n,1;"#,
            b"\x02\x06",
            b"\x02\x05",
        ),
        (r#"content:"a"; isdataat:2,relative;"#, b"abc", b"ab"),
        (r#"content:"a"; isdataat:!1,relative;"#, b"aba", b"ab"),
        (r#"isdataat:2;"#, b"abc", b"ab"),
        (r#"bsize:1<>3;"#, b"ab", b"abc"),
        (
            r#"content:"="; base64_decode:relative; base64_data; content:"evil"; startswith;"#,
            b"x=ZXZpbA==",
            b"x=IGV2aWw=",
        ),
        (r#"url_decode; compress_whitespace; to_lowercase; content:"a b";"#, b"A+%20B", b"A%2bB"),
        (
            r#"asn1:oversize_length 99, absolute_offset 1;"#,
            b"x\x30\x05\x04\x82\x01\x00a",
            b"x\x30\x05\x04\x82\x00\x01a",
        ),
        (r#"asn1:bitstring_overflow;"#, b"\x03\x02\x09a", b"\x03\x02\x07a"),
        (r#"content:"PORT"; ftpbounce;"#, b"PORT 10,0,0,2,4,1", b"PORT 10,0,0,1,4,1"),
        (r#"dotprefix; content:".example"; endswith;"#, b"example", b"anexample"),
    ];
    for (options, hit, miss) in cases {
        assert!(matches!(on_body(options, hit)[..], [Finding::Alert { .. }]), "{options}");
        assert_eq!(on_body(options, miss), [], "{options}");
    }
}

#[test]
fn a_missing_buffer_matches_only_absent() {
    let options = [
        r#"http.referer; content:!"x";"#,
        "http.referer; absent;",
        r#"http.referer; absent: or_else; content:"x";"#,
        "http.host; absent;",
    ];
    let findings = judge(&rules(&options), Enforcement::Exact, &[(ToServer, GET)]);
    assert_eq!(
        findings,
        [1, 2].map(|rule| Finding::Alert { rule, message: Some(0), blocks: true })
    );
}

#[test]
fn a_rule_over_a_limit_is_undecided_and_blocks() {
    let undecided = |gap| [Finding::Gap { gap, rule: Some(0), blocks: true }];
    let backtracks = undecided(Gap::TooComplex(Limit::Backtracking));
    let searches = undecided(Gap::TooComplex(Limit::Search));
    assert_eq!(on_body(r#"pcre:"/^(a|aa|(?=a)a)+\1b/";"#, &[b'a'; 60]), backtracks);
    let text = "var foo = bar(1, 2);\n".repeat(40_000);
    assert_eq!(on_body(r#"pcre:"/(?!.*;\s\z)\w/s";"#, text.as_bytes()), backtracks);
    assert_eq!(on_body(r#"pcre:"/(?<!a)evil\d/";"#, text.as_bytes()), []);
    assert_eq!(
        on_body(r#"pcre:!"/b/";"#, &vec![b'a'; limits::MAX_TEXT + 1]),
        undecided(Gap::TextTooLong)
    );
    let nested = r#"content:"a"; content:"a"; distance:0; content:"a"; distance:0; pcre:"/^b/R";"#;
    let rescanning = r#"content:"a"; pcre:"/b/R"; pcre:"/x/R";"#;
    assert_eq!(on_body(rescanning, &[&b"xb"[..], &[b'a'; 50_000]].concat()), searches);
    assert_eq!(on_body(nested, &[b'a'; 200]), searches);
    assert_eq!(
        on_body(r#"pcre:"/b/";"#, &vec![b'a'; limits::MAX_TEXT + 1]),
        undecided(Gap::TextTooLong)
    );
    assert_eq!(on_body(r#"pcre:"/b/";"#, &vec![b'a'; limits::MAX_TEXT]), []);
}

/// A script in which each rule's content occurs thousands of times, and its `pcre` begins to match.
fn long_script() -> String {
    let line = |n| format!("var n{n}=1000+{n};for(i=0;i<n{n};i++){{t+=q[i]&0x1000000}}");
    (0..12_000).map(line).collect()
}

/// Rules that take quadratic time on [`long_script`] if they are run naively, each with a match.
const HARD: [(&str, &str); 4] = [
    (r#"content:"+="; pcre:"/^\s*'try/R";"#, "+= 'try"),
    (
        r#"content:"var"; pcre:"/^\s+(?P<v>\w+)=\d{3,}.+?while\((?P=v)--/Rs";"#,
        "var zz=500,y;while(zz--",
    ),
    (
        r#"content:"0x1"; pcre:"/(?P<v>[^=\s]*)\s*=\s*0x1000000.+?<<12\+(?P=v)\|/s";"#,
        " m=0x1000000,k<<12+m|",
    ),
    (r#"content:"for("; pcre:"/^i=0.*?(?<=[=+])spray\(/Rs";"#, "x=spray("),
];

#[test]
fn a_long_script_is_decided_in_any_pieces() {
    let script = long_script();
    for (options, attack) in HARD {
        let set = rules(&[&format!("http.request_body; {options}")]);
        let blocked = [Finding::Alert { rule: 0, message: Some(0), blocks: true }];
        let (start, end) = script.split_at(2000);
        for (body, expected) in
            [(script.clone(), &[][..]), ([start, attack, end].concat(), &blocked)]
        {
            let head = format!("PUT / HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len());
            let request = head + &body;
            for len in [300, request.len()] {
                let writes = request.as_bytes().chunks(len).map(|write| (ToServer, write));
                let findings = judge(&set, Enforcement::Exact, &Vec::from_iter(writes));
                assert_eq!(findings, expected, "{options} in pieces of {len}");
            }
        }
    }
}

#[test]
fn a_tempered_dot_stops_at_its_delimiter() {
    let options = r#"content:"<script"; pcre:"/^((?!<\/script>).)+?shell/Rsi";"#;
    let page = "<script>if (a<b) c('</s</scrip')</SCRIPT><p>Some words.</p>".repeat(4000);
    assert_eq!(on_body(options, format!("{page}shell").as_bytes()), []);
    for inside in ["", "<", "</script", "</scrip></script <</"] {
        assert_eq!(
            on_body(options, format!("{page}<script>{inside}shell").as_bytes()),
            [Finding::Alert { rule: 0, message: Some(0), blocks: true }],
            "{inside}"
        );
    }
}

#[test]
fn a_resumed_search_blocks_at_the_byte_that_completes_a_match() {
    let filler = "-".repeat(3000);
    for (options, body) in [
        (r#"pcre:"/id=\d{4}/i";"#, format!("{filler}id=12 ID=1234")),
        (r#"pcre:"/abcdefgh|cdx/";"#, format!("{filler}abcdefgh")),
        (r#"pcre:"/^-+x/";"#, format!("{filler}x")),
        (r#"content:"<a"; pcre:"/^ .*z>/Rs";"#, format!("{filler}<a<a {filler}z z>")),
        (r#"pcre:"/(\d)-+\1/";"#, format!("1{filler}2--2")),
    ] {
        let set = rules(&[&format!("http.request_body; {options}")]);
        let mut connection = support::connector(&set, Enforcement::Exact)("10.0.0.1:1");
        let request = format!("PUT / HTTP/1.1\r\nContent-Length: 9999\r\n\r\n{body}");
        let blocks = |byte| !connection.inspect(ToServer, &[byte]).unwrap().is_empty();
        assert_eq!(request.bytes().position(blocks), Some(request.len() - 1), "{options}");
    }
}

#[test]
fn flowbits_join_a_request_to_its_response_on_one_connection() {
    let set = rules(&[
        r#"flowbits:isset,b|asked; http.stat_code; content:"204";"#,
        r#"http.uri; content:"/a"; flowbits:set,asked; flowbits:noalert;"#,
    ]);
    let connect = connector(&set, Enforcement::Alert);
    for (request, alerts) in [(GET, 1), (&GET.replace("/a", "/b"), 0)] {
        let mut connection = connect("10.0.0.1:1");
        assert_eq!(connection.inspect(ToServer, request.as_bytes()).unwrap(), []);
        assert_eq!(connection.inspect(ToClient, b"HTTP/1.1 204 OK\r\n\r\n").unwrap().len(), alerts);
    }
}

/// Which of these requests, each a client and a time, raise an alert.
fn alerts_over_time(options: &[&str], enforcement: Enforcement, requests: &[(u8, u64)]) -> String {
    let connect = connector(&rules(options), enforcement);
    let request = |&(host, time): &(u8, u64)| {
        let mut connection = connect(&format!("10.0.0.{host}:1"));
        connection.set_time(UNIX_EPOCH + Duration::from_secs(time));
        if connection.inspect(ToServer, GET.as_bytes()).unwrap().is_empty() { '.' } else { 'A' }
    };
    requests.iter().map(request).collect()
}

#[test]
fn thresholds_and_xbits_follow_hosts_and_the_time() {
    let requests = [(1, 0), (1, 1), (2, 1), (1, 2), (1, 3), (1, 10), (1, 11)];
    for (option, enforcement, expected) in [
        ("threshold:type limit, count 2,", Enforcement::Alert, "AAA..AA"),
        ("threshold:type limit, count 2,", Enforcement::Exact, "AAAAAAA"),
        ("threshold:type threshold, count 2,", Enforcement::Alert, ".A..A.A"),
        ("threshold:type both, count 2,", Enforcement::Alert, ".A....A"),
        ("detection_filter:count 2,", Enforcement::Exact, "...AA.."),
    ] {
        let options = format!(r#"http.uri; content:"/a"; {option} track by_src, seconds 10;"#);
        assert_eq!(alerts_over_time(&[&options], enforcement, &requests), expected, "{option}");
    }
    let once = r#"http.uri; content:"/a"; xbits:isnotset,seen,track ip_src; xbits:set,seen,track ip_src,expire 3;"#;
    assert_eq!(alerts_over_time(&[once], Enforcement::Alert, &requests), "A.A.AA.");
}

#[test]
fn a_pass_rule_comes_first_and_is_logged() {
    let set = load(
        r#"drop http any any -> any any (http.uri; content:"/a"; sid:1;)
           pass http any any -> any any (http.host; content:"www.example.com"; sid:2;)"#,
    );
    let findings = judge(&set, Enforcement::Exact, &[(ToServer, GET), (ToServer, GET)]);
    assert_eq!(findings, [Finding::Gap { gap: Gap::Passed, rule: Some(1), blocks: false }]);
}

#[test]
fn a_body_is_too_long_at_the_byte_that_makes_it_so() {
    let set = rules(&[r#"http.request_body; content:"a"; bsize:>3;"#]);
    let start = (ToServer, "PUT / HTTP/1.1\r\nContent-Length: 99\r\n\r\naaa");
    assert_eq!(judge(&set, Enforcement::Exact, &[start]), []);
    assert!(judge(&set, Enforcement::Exact, &[start, (ToServer, "a")])[0].blocks());
}

#[test]
fn the_end_of_the_stream_settles_a_negation() {
    let set = load(r#"drop tcp any any -> any any (content:"a"; content:!"b"; depth:99; sid:1;)"#);
    let mut connection = connector(&set, Enforcement::Exact)("10.0.0.1:1");
    assert!(!connection.inspect(ToServer, b"a\n").unwrap().iter().any(Finding::blocks));
    assert!(connection.finish(ToServer)[0].blocks());
}

#[test]
fn an_undecoded_message_blocks_if_a_drop_hangs_on_its_bit() {
    let set = load(
        r#"alert http any any -> any any (http.request_body; content:"a"; flowbits:set,b; sid:1;)
           drop http any any -> any any (http.stat_code; content:"200"; flowbits:isset,b; sid:2;)"#,
    );
    let request = "PUT / HTTP/1.1\r\nContent-Encoding: compress\r\nContent-Length: 1\r\n\r\n";
    assert!(judge(&set, Enforcement::Exact, &[(ToServer, request)])[0].blocks());
}

/// The sids of the rules that match.
fn matching(options: &[&str], writes: &[(bb_manifest::Direction, &str)]) -> Vec<usize> {
    let findings = judge(&rules(options), Enforcement::Alert, writes);
    findings
        .iter()
        .filter_map(
            |finding| if let Finding::Alert { rule, .. } = finding { Some(rule + 1) } else { None },
        )
        .collect()
}

#[test]
fn each_header_is_tested_by_itself_and_oddities_have_suricatas_names() {
    let options = [
        r#"http.request_header; content:"A: 1"; http.request_header; content:"B: 2"; startswith; endswith;"#,
        r#"http.request_header; content:"A: 1"; content:"B: 2";"#,
        "app-layer-event:http.request_auth_unrecognized;",
        "app-layer-event:http.missing_host_header;",
        r#"http.uri; byte_extract:1,1,n,string; http.host; isdataat:n;"#,
    ];
    let request = "GET /3 HTTP/1.1\r\nA: 1\r\nB:2\r\nHost: four\r\nAuthorization: Other\r\n\r\n";
    assert_eq!(matching(&options, &[(ToServer, request)]), [1, 3, 5]);
    assert_eq!(
        matching(&options, &[(ToServer, &request.replace("/3", "/4").replace("Other", "Basic x"))]),
        [1]
    );
}

#[test]
fn counters_and_stream_sizes_follow_the_connection() {
    let options = [
        r#"http.uri; content:"/a"; flowint:seen,+,1; noalert;"#,
        r#"http.uri; content:"/a"; flowint:seen,>,2;"#,
        &format!(r#"http.uri; content:"/a"; stream_size:client,<,{};"#, GET.len() + 2),
        r#"http.uri; content:"/a"; flowint:seen,notset;"#,
    ];
    assert_eq!(matching(&options, &[(ToServer, GET); 4]), [3, 2, 2]);
}

#[test]
fn a_drop_rule_does_not_wait_for_the_end_of_a_body_unless_that_could_undo_its_match() {
    let start = [(ToServer, "PUT / HTTP/1.1\r\nContent-Length: 99\r\n\r\nid=1234")];
    for (pattern, is_early) in [(r"id=\d{4}", true), (r"id=\d{4}$", false), (r"id=\d{4}\b", false)]
    {
        let set = rules(&[&format!(r#"http.request_body; pcre:"/{pattern}/";"#)]);
        assert_eq!(
            judge(&set, Enforcement::Exact, &start).len(),
            usize::from(is_early),
            "{pattern}"
        );
    }
}

#[test]
fn a_sender_that_wears_out_the_early_search_is_undecided() {
    let set = rules(&[
        r#"http.request_body; content:"y"; byte_jump:1,0,relative; content:"z"; distance:0;"#,
    ]);
    let mut writes = vec![
        (ToServer, "PUT / HTTP/1.1\r\nContent-Length: 999999\r\n\r\n".to_owned()),
        (ToServer, format!("zy{}", "x".repeat(900_000))),
    ];
    writes.extend(vec![(ToServer, "x".to_owned()); 600]);
    assert_eq!(
        judge(&set, Enforcement::Exact, &writes),
        [Finding::Gap { gap: Gap::TooComplex(Limit::EarlySearch), rule: Some(0), blocks: true }]
    );
}

#[test]
fn raw_text_counts_only_for_the_message_that_it_is_in() {
    let options = [r#"content:"secret"; http.uri; content:"/a";"#];
    let [elsewhere, here] =
        ["/b", "/a"].map(|path| format!("GET {path} HTTP/1.1\r\nX: secret\r\n\r\n"));
    assert_eq!(
        matching(&options, &[(ToServer, &elsewhere), (ToServer, GET), (ToServer, &here)]),
        [1]
    );
    assert_eq!(matching(&options, &[(ToServer, &elsewhere), (ToServer, GET)]), [0; 0]);
}

#[test]
fn lists_match_hosts_under_a_domain_and_paths_by_their_start() {
    let set = load("example.com\nother.example/Games\n");
    for (host, path, blocks) in [
        ("www.example.com", "/", true),
        ("anexample.com", "/", false),
        ("other.example", "/%67ames/1", true),
        ("other.example", "/x/games", false),
        ("another.example", "/games", false),
        ("other.example.", "/games", true),
    ] {
        let request = format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n");
        assert_eq!(
            judge(&set, Enforcement::Exact, &[(ToServer, request)]).len(),
            usize::from(blocks),
            "{host}{path}"
        );
    }
}

#[test]
fn a_script_that_fails_is_undecided_and_a_suppressed_rule_is_quiet_unless_it_blocks() {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("a.rules", r#"drop http any any -> any any (lua:s.lua; sid:1;)"#),
        (
            "s.lua",
            "function init() return {['http.uri'] = 1} end function match(a) while a['http.uri'] == '/b' do end return 1 end",
        ),
        ("threshold.config", "suppress gen_id 1, sig_id 1, track by_src, ip 10.0.0.1"),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let inputs = bb_compiler::Inputs { rules: vec![folder.path().into()], ..Default::default() };
    let set = bb_compiler::RuleSet::load(&inputs).unwrap();
    let alerts = |enforcement, client| {
        connector(&set, enforcement)(client).inspect(ToServer, GET.as_bytes()).unwrap().len()
    };
    assert_eq!(
        [
            alerts(Enforcement::Alert, "10.0.0.1:1"),
            alerts(Enforcement::Alert, "10.0.0.2:1"),
            alerts(Enforcement::Exact, "10.0.0.1:1")
        ],
        [0, 1, 1]
    );
    let endless = judge(&set, Enforcement::Exact, &[(ToServer, GET.replace("/a", "/b"))]);
    let [Finding::Gap { gap: Gap::ScriptFailed(_, limit), .. }] = endless[..] else {
        panic!("{endless:?}")
    };
    assert!(["script_instructions", "script_time"].contains(&limit.unwrap().name()));
    assert_eq!(
        endless,
        [Finding::Gap { gap: Gap::ScriptFailed(1, limit), rule: Some(0), blocks: true }]
    );
}

/// Above all, the places where PCRE's syntax and Rust's differ.
const ATOMS: [&str; 39] = [
    "a",
    "B",
    ".",
    r"\d",
    r"\w",
    r"\s",
    r"\b",
    r"\xff",
    r"\x0a",
    r"\x9",
    r"\012",
    r"\<",
    r"\/",
    r"\h",
    r"\v",
    r"\e",
    "^",
    "$",
    r"\Z",
    "[^a]",
    "[]a]",
    "[a[]",
    "[a&&b]",
    "[+--]",
    r"[\w-]",
    "[[:upper:]]",
    r"[\x80-\xff]",
    "{",
    "a{x}",
    r"\Q.[\E",
    "(?!a)",
    "(?<=a)",
    "(?=.*a)",
    "(?!.*B)",
    "(a|B1)",
    "((?!aB).)",
    "((?!aa).)",
    "((?!<).)",
    r"(?P<n>.)(?P=n)",
];

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(8), failure_persistence: None, cases: 2500, ..Default::default()
    })]

    #[test]
    fn regular_expressions_match_where_pcre2_does(
        parts in prop::collection::vec((prop::sample::select(&ATOMS[..]), r"(\*|\+|\?|\+\?|\{1,2\})?"), 1..4),
        flags in "i?s?m?",
        body in prop::collection::vec(prop::sample::select(&b"aaAbB1 \t\n\x0b\x1b\xff</[]{&-,."[..]), 1..7),
        also_in_long_text in prop::bool::weighted(0.2),
    ) {
        let is_assertion = |atom: &str| ["^", "$", r"\b", r"\Z", ].contains(&atom) || (atom.starts_with("(?") && !atom.starts_with("(?P"));
        let part = |(atom, count): &(&str, String)| format!("{atom}{}", if is_assertion(atom) { "" } else { count });
        let pattern: String = parts.iter().map(part).collect();
        // PCRE refuses a repeated group name.
        let Ok(oracle) = pcre2::bytes::Regex::new(&format!("(?{flags}:{pattern})")) else {
            prop_assert!(pattern.matches("P<n>").count() > 1, "{}", pattern);
            return Ok(());
        };
        let findings = on_body(&format!("pcre:\"/{pattern}/{flags}\";"), &body);
        prop_assert!(findings.iter().all(|finding| matches!(finding, Finding::Alert { .. })), "{} is undecided", pattern);
        prop_assert_eq!(!findings.is_empty(), oracle.is_match(&body).unwrap(), "/{}/{}", pattern, flags);
        if !also_in_long_text {
            return Ok(());
        }

        // A long text is first screened by the relaxed pattern, which must lose no match.
        let padding = [b'#'; 1100];
        let long = [&padding[..], b"key", &body, if flags.is_empty() { &[] } else { &padding }].concat();
        for (content, anchor, relative, seen) in [("", "", "", &long[..]), ("content:\"key\";", "\\A", "R", &long[1103..])] {
            let oracle = pcre2::bytes::Regex::new(&format!("{anchor}(?{flags}:{pattern})")).unwrap();
            let findings = on_body(&format!("{content} pcre:\"/{anchor}{pattern}/{flags}{relative}\";"), &long);
            if findings.iter().all(|finding| matches!(finding, Finding::Alert { .. })) {
                prop_assert_eq!(!findings.is_empty(), oracle.is_match(seen).unwrap(), "/{}/{}{}", pattern, flags, relative);
            }
        }
    }
}
