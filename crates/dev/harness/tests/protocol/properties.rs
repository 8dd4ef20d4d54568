//! What must hold for any rules, any exchange, any split of the stream and any order of events.

use bb_compiler::RuleSet;
use bb_driver::{Actor, Hop};
use bb_engine::{Enforcement, Finding, Gap, TextRules};
use bb_fields::http2_frame::frame;
use bb_harness::FLOW;
use bb_https::BlockCause;
use bb_manifest::Direction::{self, ToClient, ToServer};
use bb_manifest::{Depth, Privacy, Profile, Shape};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};

use super::*;

/// Few, overlapping and self-similar, so that rules often match and often just miss.
const WORDS: [&str; 8] = [
    "/alpha.beta/",
    "/ALPHA.beta/",
    "aaaaaaaa",
    "aaaaaaaaaaa.",
    ".beta/gamma.delta/",
    "-long-word-with-parts-",
    "x",
    ".",
];

const BUFFERS: [&str; 7] = [
    "pkt_data",
    "http.uri",
    "http.host",
    "http.header",
    "http.start",
    "http.request_body",
    "http.response_body",
];

const ALL_PUBLIC: Option<usize> = Some(1);
const HALF_PUBLIC: Option<usize> = Some(2);

fn config(seed: u64, cases: u32) -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        cases,
        max_shrink_iters: 64,
        ..Default::default()
    }
}

fn text() -> impl Strategy<Value = String> {
    prop::collection::vec(select(&WORDS[..]), 0..7).prop_map(|words| words.concat())
}

fn rule(profile: Profile) -> impl Strategy<Value = String> {
    let buffer = select(&BUFFERS[..]);
    let position = prop_oneof![
        3 => Just(String::new()),
        1 => (0..30, 22..60).prop_map(|(a, b)| format!("offset:{a}; depth:{b};")),
        1 => (-12..12).prop_map(|n| format!("distance:{n};")),
        2 => (-12..12, 22..40).prop_map(|(a, b)| format!("distance:{a}; within:{b};")),
        1 => select(&["endswith;", "endswith;", "startswith;", "isdataat:9,relative;"][..]).prop_map(String::from),
        1 => select(&[r#"pcre:"/a{9}/";"#, r#"pcre:"/^[.x]/R";"#, "byte_test:1,>,0x60,0,relative;"][..]).prop_map(String::from),
        1 => ("[<>]", 10..60).prop_map(|(sign, len)| format!("bsize:{sign}{len};")),
    ];
    let words = match profile {
        Profile::Classic => [&WORDS[2..7], &WORDS[..1]].concat(),
        _ => [&WORDS[2..], &WORDS[..1], &WORDS[4..6], &["ma.de", "ta/"]].concat(),
    };
    let parts = (prop::bool::weighted(0.15), select(words), "(nocase;)?", position);
    let content = parts.prop_map(|(not, word, case, position)| {
        format!("content:{}\"{word}\"; {case} {position}", if not { "!" } else { "" })
    });
    let group = (buffer, prop::collection::vec(content, 1..3)).prop_map(|(buffer, all)| {
        // What the raw stream's window of text holds depends on where packets, or batches, end.
        let on_text = |content: &String| {
            let has = |words: &[&str]| words.iter().any(|word| content.contains(word));
            has(&["pcre", "byte_test", "endswith", "bsize", "isdataat"])
                || (has(&["!"]) && !has(&["within", "depth"]))
        };
        let needs_field = buffer == "pkt_data" && all.iter().any(on_text);
        let fields = if needs_field { "http.header.raw" } else { buffer };
        format!("{fields}; {}", all.concat())
    });
    ("tcp|http", prop::collection::vec(group, 1..3)).prop_map(|(protocol, groups)| {
        format!("drop {protocol} any any -> any any ({}", groups.concat())
    })
}

/// A header's value, the name of a coding and a body in it, and the size of its chunks or frames.
type Message = (String, &'static str, Vec<u8>, Option<usize>);

fn message() -> impl Strategy<Value = Message> {
    let coding = select(&["identity", "identity", "gzip", "br", "zstd"][..]);
    (text(), coding, text(), prop::option::of(1..40usize)).prop_map(
        |(header, coding, body, size)| (header, coding, encode(coding, body.as_bytes()), size),
    )
}

fn in_http1(start: &str, (header, coding, body, size): &Message) -> Vec<u8> {
    let head = format!("{start}\r\nX: {header}\r\nContent-Encoding: {coding}\r\n");
    let Some(size) = size else {
        return [format!("{head}Content-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat();
    };
    let chunk = |c: &[u8]| [format!("{:x}\r\n", c.len()).as_bytes(), c, b"\r\n"].concat();
    let chunks = body.chunks(*size).flat_map(chunk);
    let head = format!("{head}Transfer-Encoding: chunked\r\n\r\n");
    head.bytes().chain(chunks).chain(*b"0\r\n\r\n").collect()
}

/// All the heads, and then the bodies' frames in turns.
fn in_http2(messages: Vec<(Vec<(&str, &str)>, &Message)>) -> Vec<u8> {
    let (mut hpack, mut frames) = (loona_hpack::Encoder::new(), vec![(0, frame(4, 0, 0, &[]))]);
    for (stream, (start, (header, coding, body, size))) in (1..).step_by(2).zip(messages) {
        let headers = start.into_iter().chain([("x", &header[..]), ("content-encoding", coding)]);
        let block = hpack.encode(headers.map(|(name, value)| (name.as_bytes(), value.as_bytes())));
        frames.push((0, frame(1, 4, stream, &block)));
        let data = body.chunks(size.unwrap_or(999)).map(|part| frame(0, 0, stream, part));
        frames.extend((1..).zip(data.chain([frame(0, 1, stream, &[])])));
    }
    frames.sort_by_key(|(turn, _)| *turn);
    frames.into_iter().flat_map(|(_, frame)| frame).collect()
}

fn streams() -> impl Strategy<Value = [Vec<u8>; 2]> {
    let path = text().prop_map(|uri| format!("/{}", uri.replace('x', "%61")));
    (prop::collection::vec((path, text(), message(), message()), 1..4), any::<bool>()).prop_map(
        |(exchanges, is_http2)| {
            let each = exchanges.iter();
            if !is_http2 {
                let requests = each.clone().flat_map(|(path, host, request, _)| {
                    in_http1(&format!("POST {path} HTTP/1.1\r\nHost: {host}"), request)
                });
                let responses = each.flat_map(|(.., message)| in_http1("HTTP/1.1 200 OK", message));
                return [requests.collect(), responses.collect()];
            }
            let requests = each.clone().map(|(path, host, request, _)| {
                (vec![(":method", "POST"), (":path", path), (":authority", host)], request)
            });
            let responses = each.map(|(.., response)| (vec![(":status", "200")], response));
            let preface = &b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..];
            [[preface, &in_http2(requests.collect())].concat(), in_http2(responses.collect())]
        },
    )
}

#[derive(Clone, Debug)]
struct Case {
    rules: Vec<String>,
    keywords: Vec<String>,
    /// Each rule whose sid is a multiple of this is public.
    public_every: Option<usize>,
    profile: Profile,
    /// Under `screened`, delimiter tokens stand for the `lean` preset.
    shape: Shape,
    privacy: Privacy,
    depth: u64,
    epoch_tokens: u32,
    mode: Mode,
    streams: [Vec<u8>; 2],
    /// Who steps next, and the size of its writes and reads from then on.
    schedule: Vec<(Actor, usize, usize)>,
}

fn size() -> impl Strategy<Value = usize> {
    prop_oneof![1..4usize, 1..40usize, 1..4000usize]
}

prop_compose! {
    fn case(profile: Profile, rule_count: usize, public_every: Option<usize>)(
        rules in prop::collection::vec(rule(profile), rule_count),
        shape in select(&[Shape::Window, Shape::Window, Shape::Delimited][..]),
        privacy in select(&[Privacy::ExactMatch, Privacy::ProbableCause][..]),
        depth in select(&[40, Depth::ALL, Depth::ALL][..]),
        epoch_tokens in 16..200u32,
        mode in select(&MODES[..]),
        streams in streams(),
        schedule in prop::collection::vec((select(&Actor::ALL[..]), size(), size()), 1..40),
    ) -> Case {
        Case { rules, keywords: Vec::new(), public_every, profile, shape, privacy, depth, epoch_tokens, mode, streams, schedule }
    }
}

impl Case {
    fn lab(&self, enforcement: Enforcement) -> (Lab, RuleSet) {
        let lines = |is_public: bool| {
            let is_wanted =
                |sid: usize| self.public_every.is_some_and(|n| sid.is_multiple_of(n)) == is_public;
            let wanted = (1..).zip(&self.rules).filter(|(sid, _)| is_wanted(*sid));
            String::from_iter(wanted.map(|(sid, rule)| format!("{rule} sid:{sid};)\n")))
        };
        let mut set = rule_set(&lines(false));
        set.add_public_rules("public.rules", &lines(true));
        set.add_keywords("keywords", &self.keywords.join("\n"));
        let lab = Lab::with(&set, enforcement, |settings| {
            settings.epoch_tokens = Some(self.epoch_tokens);
            let choices = &mut settings.choices;
            (choices.shape, choices.privacy, choices.exact_only) = (self.shape, self.privacy, true);
            choices.depth.response = self.depth;
            (choices.profile, choices.is_lean) = (self.profile, self.shape == Shape::Delimited);
            choices.uses_table = self.profile == Profile::Screened
                || (self.privacy == Privacy::ExactMatch && self.epoch_tokens.is_multiple_of(2));
        });
        (lab, set)
    }

    /// An endpoint refuses an ask that joins a message's field to a raw stream that others share.
    fn may_be_undecided(&self) -> bool {
        self.profile == Profile::Screened
            && self.public_every != ALL_PUBLIC
            && self.streams[0].starts_with(b"PRI ")
    }

    /// Sends both streams at once.
    fn run(&self, lab: &Lab) -> Connection {
        let mut connection = lab.connect(self.mode);
        connection.run();
        for (party, stream) in parties(&mut connection, true).into_iter().zip(&self.streams) {
            party.send(stream);
            party.finishes = true;
        }
        loop {
            for &(actor, write_size, read_size) in &self.schedule {
                for party in [&mut connection.client, &mut connection.server] {
                    (party.write_size, party.read_size) = (write_size, read_size);
                }
                connection.step(actor);
            }
            if !(connection.round() || connection.round()) {
                return connection;
            }
        }
    }

    /// From the rules as they were written, for those that the bundle calls exact: each alert's
    /// direction and sid, and the offset of the byte that completes it.
    fn plaintext_alerts(&self, lab: &Lab, set: &RuleSet) -> Vec<(Direction, u64, usize)> {
        let is_exact = |sid| lab.bundle.secret().rules.iter().any(|rule| rule.sid == sid);
        let exact = set.rules().filter(|rule| is_exact(rule.sid)).cloned().collect();
        let program = TextRules::new(exact, lab.bundle.manifest().depth);
        let mut plaintext = program.connect(FLOW, Enforcement::Exact);
        let mut alerts = Vec::new();
        for (direction, stream) in Direction::BOTH.into_iter().zip(&self.streams) {
            for (offset, byte) in stream.iter().enumerate() {
                for finding in plaintext.inspect(direction, &[*byte]).unwrap() {
                    let Finding::Alert { rule, .. } = finding else {
                        let is_bypass = matches!(finding, Finding::Gap { gap: Gap::Bypass(_), .. });
                        assert!(is_bypass, "{finding:?}");
                        continue;
                    };
                    alerts.push((direction, program.rules()[rule].sid.into(), offset));
                }
            }
        }
        alerts
    }
}

#[test]
fn classic_verdicts_equal_plaintext_ones_and_bytes_are_preserved() {
    check_verdicts(Profile::Classic, None, 160);
}

#[test]
fn screened_verdicts_equal_plaintext_ones_and_bytes_are_preserved() {
    check_verdicts(Profile::Screened, None, 160);
}

#[test]
fn public_verdicts_equal_plaintext_ones_and_bytes_are_preserved() {
    check_verdicts(Profile::Screened, ALL_PUBLIC, 160);
}

#[test]
fn mixed_verdicts_equal_plaintext_ones_and_bytes_are_preserved() {
    check_verdicts(Profile::Screened, HALF_PUBLIC, 96);
    check_verdicts(Profile::Classic, HALF_PUBLIC, 64);
}

#[test]
fn verdicts_under_a_stride_and_past_the_depth_equal_plaintext_ones() {
    let word = select(&WORDS[..6]);
    let keyword = prop::collection::vec(word, 2..4).prop_map(|words| words.concat());
    let keywords = prop::collection::vec(keyword, 1..12);
    let cases = (case(Profile::Screened, 0, None), keywords)
        .prop_map(|(case, keywords)| Case { keywords, ..case });
    let (alerts, strided) = (std::cell::Cell::new(0), std::cell::Cell::new(0));
    let check = |case: Case| {
        let (lab, set) = case.lab(Enforcement::Exact);
        let is_wide =
            |lane: &bb_manifest::Lane| matches!(lane.shape, Shape::Padded { width: 12, .. });
        strided.set(strided.get() + usize::from(lab.bundle.manifest().lanes.iter().any(is_wide)));
        let (connection, expected) = (case.run(&lab), case.plaintext_alerts(&lab, &set));
        prop_assert_eq!(
            matches!(connection.relayed, Some(Err(Error::Blocked(_)))),
            !expected.is_empty()
        );
        for (direction, receiver) in
            [(ToServer, &connection.server), (ToClient, &connection.client)]
        {
            let first = expected.iter().find(|alert| alert.0 == direction);
            prop_assert!(first.is_none_or(|&(.., offset)| receiver.received.len() <= offset));
        }
        prop_assert!(!logged(&lab).iter().any(|event| event.starts_with("undecided")));
        alerts.set(alerts.get() + usize::from(!expected.is_empty()));
        Ok(())
    };
    TestRunner::new(config(7, 160)).run(&cases, check).unwrap();
    assert!((30..150).contains(&alerts.get()) && strided.get() > 30, "{alerts:?} {strided:?}");
}

#[test]
fn the_byte_that_completes_a_drop_match_is_never_delivered() {
    check_blocks(Profile::Classic, None);
    check_blocks(Profile::Screened, None);
}

#[test]
fn the_byte_that_completes_a_public_drop_match_is_never_delivered() {
    check_blocks(Profile::Screened, ALL_PUBLIC);
    check_blocks(Profile::Screened, HALF_PUBLIC);
}

fn check_verdicts(profile: Profile, public_every: Option<usize>, cases: u32) {
    let alert_count = std::cell::Cell::new(0);
    let check = |case: Case| {
        let (lab, set) = case.lab(Enforcement::Alert);
        let connection = case.run(&lab);
        assert_complete(&connection);
        let received = [&connection.server.received, &connection.client.received];
        prop_assert!(received == case.streams.each_ref());

        let mut expected: Vec<_> =
            case.plaintext_alerts(&lab, &set).iter().map(|&(d, sid, _)| (d, sid)).collect();
        let direction = |event: &serde_json::Value| {
            if event["direction"] == "to_server" { ToServer } else { ToClient }
        };
        let events = lab.events.take();
        let mut blind: Vec<_> = (events.iter())
            .filter(|event| event["event_type"] == "alert")
            .map(|event| (direction(event), event["alert"]["signature_id"].as_u64().unwrap()))
            .collect();
        if events.iter().any(|event| event["anomaly"]["event"] == "blindbox.undecided.unanswered") {
            prop_assert!(case.may_be_undecided());
            prop_assert!(blind.iter().all(|alert| expected.contains(alert)));
            let has = |sid: u64, word| case.rules[sid as usize - 1].contains(word);
            let is_mixed = |sid| has(sid, "pkt_data") && has(sid, "http.");
            expected.retain(|alert| !is_mixed(alert.1));
            blind.retain(|alert| !is_mixed(alert.1));
        }
        expected.sort();
        blind.sort();
        alert_count.set(alert_count.get() + blind.len());
        prop_assert_eq!(blind, expected);
        Ok(())
    };
    TestRunner::new(config(4, cases)).run(&case(profile, 40, public_every), check).unwrap();
    assert!(
        alert_count.get() > 3 * cases as usize,
        "only {} alerts were compared",
        alert_count.get()
    );
}

fn check_blocks(profile: Profile, public_every: Option<usize>) {
    let block_count = std::cell::Cell::new(0);
    let check = |case: Case| {
        let (lab, set) = case.lab(Enforcement::Exact);
        let (connection, alerts) = (case.run(&lab), case.plaintext_alerts(&lab, &set));
        for (direction, receiver) in
            [(ToServer, &connection.server), (ToClient, &connection.client)]
        {
            prop_assert!(case.streams[direction as usize].starts_with(&receiver.received));
            if let Some(&(.., offset)) = alerts.iter().find(|alert| alert.0 == direction) {
                prop_assert!(receiver.received.len() <= offset && receiver.error().is_some());
            }
        }
        match connection.relayed {
            Some(Err(Error::Blocked(block))) if block.cause == BlockCause::Undecided => {
                prop_assert!(case.may_be_undecided())
            }
            outcome => {
                prop_assert_eq!(matches!(outcome, Some(Err(Error::Blocked(_)))), !alerts.is_empty())
            }
        }
        block_count.set(block_count.get() + usize::from(!alerts.is_empty()));
        Ok(())
    };
    TestRunner::new(config(5, 96)).run(&case(profile, 5, public_every), check).unwrap();
    assert!((20..90).contains(&block_count.get()), "{} of 96 were blocked", block_count.get());
}

/// Any one frame, on any hop, has a byte changed, or is dropped or doubled.
#[test]
fn no_damage_panics_or_gets_the_keyword_through_or_fakes_a_clean_end() {
    let hops = [Hop::FromClient, Hop::ToClient, Hop::FromServer, Hop::ToServer];
    let damage =
        (select(hops.to_vec()), 0..14usize, 0..6u8, any::<Index>(), 1..=255u8, select(&MODES[..]));
    let (mut runner, mut lab) = (TestRunner::new(config(6, 0)), lab());
    let mut budget = bb_https::Budget::default();
    budget.hourly_per_peer = budget.hourly;
    lab.middlebox = lab.middlebox.with_budget(budget);
    lab.server = lab.server.with_budget(budget);
    for round in 0..600 {
        let (target_hop, target, kind, place, bits, mode) =
            damage.new_tree(&mut runner).unwrap().current();
        if round % 4 == 0 {
            lab.client = lab.client.with_preparations(bb_https::Preparations::default());
        }
        let (mut connection, mut count) = (lab.connect(mode), 0);
        connection.tamper(move |hop, frame| {
            count += usize::from(hop == target_hop);
            let mut body = match kind {
                _ if hop != target_hop || count != target + 1 => return vec![frame],
                0 => return vec![],
                1 => return vec![frame.clone(), frame],
                _ => frame_body(&frame),
            };
            // Half the time near the start, where a frame's structure is.
            let reach = if kind < 4 { body.len() } else { body.len().min(12) };
            body[place.index(reach)] ^= bits;
            Frame::decode(&body).into_iter().collect()
        });
        let request = ["GET / HTTP/1.1\r\n\r\n", ATTACK].concat();
        connection.client.send(&request);
        connection.server.send("HTTP/1.1 200 OK\r\n\r\nbody");
        (connection.client.write_size, connection.client.finishes, connection.server.finishes) =
            (18, true, true);
        connection.run();

        let context = format!("{mode} {target_hop:?} {target} {kind}");
        // Solo trusts what the client sends.
        if mode == Mode::Paired {
            assert!(!contains(&connection.server.received, "forbidden-word"), "{context}");
        }
        if matches!(connection.client.outcome, Some(Ok(()))) {
            assert_eq!(connection.client.received, b"HTTP/1.1 200 OK\r\n\r\nbody", "{context}");
        }
        assert!(request.as_bytes().starts_with(&connection.server.received), "{context}");
    }
}
