//! Searching the text, against being fed every occurrence of every keyword.

use std::collections::HashMap;
use std::sync::Arc;

use bb_compiler::RuleSet;
use bb_fields::Decoder;
use bb_manifest::Direction::ToServer;
use bb_manifest::{Buffer, Depth, MessageKind, Piece, Step};
use bb_rule::Rule;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::TextIndex;
use crate::{Enforcement, Evaluator, Flow, Occurrence, Program, needle};

/// Words for each tier of the prefilter, and too short for it. Some are parts of others.
const WORDS: [&str; 10] =
    ["a", "b", "A", "ab", "c", "abab", "bbbb", "cabAc", "abcabcab", "ccabababccab"];

/// Gives each step to both kinds of evaluator, which must agree whenever they are settled.
struct Pair {
    on_text: Evaluator,
    on_occurrences: Evaluator,
    fields: HashMap<(Option<u64>, Buffer), Vec<u8>>,
}

impl Pair {
    fn new(rules: Vec<Rule>, history_len: usize) -> Self {
        let program = Arc::new(Program::new(rules.into(), |_| true, Arc::default()));
        let mut index = TextIndex::new(&program);
        index.history_len = history_len;
        let flow = Flow::new("10.0.0.1:1".parse().unwrap(), "192.0.2.1:80".parse().unwrap());
        let evaluator = || Evaluator::new(program.clone(), flow, Enforcement::Weakened);
        Self {
            on_text: evaluator().searching_text(&index.into()),
            on_occurrences: evaluator(),
            fields: HashMap::new(),
        }
    }

    fn step(&mut self, step: Step, text: &[u8]) {
        let mut occurrences = Vec::new();
        if let Step::Piece(piece) = step {
            let field = self.fields.entry((piece.message, piece.buffer)).or_default();
            field.extend(text);
            for (number, keyword) in self.on_text.program.keywords.iter().enumerate() {
                let first = (piece.offset as usize + 1).saturating_sub(keyword.text.len());
                let starts = (first..field.len()).filter(|&at| needle::is_at(keyword, field, at));
                occurrences.extend(
                    starts.map(|start| Occurrence { keyword: number, start: start as u64 }),
                );
            }
        }
        let [mut found, mut expected] = [Vec::new(), Vec::new()];
        self.on_text.step(ToServer, step, &[], text, &mut found);
        self.on_occurrences.step(ToServer, step, &occurrences, text, &mut expected);
        assert_eq!(found, expected);
    }

    fn settle(&mut self) {
        let [mut found, mut expected] = [Vec::new(), Vec::new()];
        self.on_text.settle(ToServer, &mut found);
        self.on_occurrences.settle(ToServer, &mut expected);
        assert_eq!(found, expected);
        assert_eq!(self.on_text.involvement(), self.on_occurrences.involvement());
    }

    fn cut(&mut self) {
        assert_eq!(self.on_text.cut(ToServer), self.on_occurrences.cut(ToServer));
    }
}

fn text(words: std::ops::Range<usize>) -> impl Strategy<Value = String> {
    let word = prop_oneof![
        30 => prop::sample::select(&WORDS[..]).prop_map(String::from),
        1 => (0..400_usize).prop_map(|len| "-".repeat(len)),
    ];
    prop::collection::vec(word, words).prop_map(|words| words.concat())
}

fn content() -> impl Strategy<Value = String> {
    let parts = (prop::sample::select(&WORDS[..]), 0..12, -8..8, 0..12_usize, 0..30, any::<bool>());
    parts.prop_map(|(word, kind, from, slack, oddity, nocase)| {
        let span = word.len() + if slack == 0 { 300 } else { slack - 1 };
        let position = match kind {
            0..3 => String::new(),
            3 => format!("offset:{};", from + 8),
            4 => format!("offset:{}; depth:{span};", from + 8),
            5..8 => format!("distance:{from};"),
            _ => format!("distance:{from}; within:{span};"),
        };
        let not = if oddity < 6 { "!" } else { "" };
        let end = if oddity % 15 == 0 { "endswith;" } else { "" };
        let case = if nocase { "nocase;" } else { "" };
        format!("content:{not}\"{word}\"; {case} {position} {end}")
    })
}

fn rule() -> impl Strategy<Value = String> {
    let buffer = prop::sample::select(&["pkt_data;", "http.request_body;", "http.uri;"][..]);
    let test = prop::sample::select(&["", "", "", "isdataat:3,relative;", r#"pcre:"/^b/R";"#][..]);
    let group = (buffer, prop::collection::vec(content(), 1..5), test)
        .prop_map(|(buffer, contents, test)| format!("{buffer} {} {test}", contents.concat()));
    let bit = ["", "", "", "flowbits:toggle,x;", "flowbits:isset,x;"];
    let start = [
        "alert tcp any any -> any any",
        "drop tcp any any -> any 80",
        "drop tcp any any -> any 25",
    ];
    let pick = |choices: &[&'static str]| prop::sample::select(choices.to_vec());
    (pick(&start), prop::collection::vec(group, 1..3), pick(&bit))
        .prop_map(|(start, groups, bit)| format!("{start} ({} {bit}", groups.concat()))
}

/// Rules with arbitrary rarities, which must change nothing.
fn rules() -> impl Strategy<Value = Vec<Rule>> {
    let rarities = prop::collection::vec(prop::option::of(-10..30_i8), 23);
    (prop::collection::vec(rule(), 16), rarities).prop_map(|(lines, rarities)| {
        let line = |(sid, line)| format!("{line} sid:{sid};)\n");
        let mut set = RuleSet::default();
        set.add_rules("test", &(1..).zip(lines).map(line).collect::<String>());
        let mut rules = set.into_rules();
        assert!(rules.len() >= 4);
        let variants = rules.iter_mut().flat_map(|rule| &mut rule.variants);
        let contents = variants.flat_map(|variant| &mut variant.contents);
        for (content, rarity) in contents.zip(rarities.into_iter().cycle()) {
            content.rarity = rarity;
        }
        rules
    })
}

fn history_len() -> impl Strategy<Value = usize> {
    prop::sample::select(&[0, 40, crate::limits::MAX_HISTORY][..])
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(5), failure_persistence: None, cases: 300, ..Default::default()
    })]

    #[test]
    fn both_agree_on_decoded_requests_at_any_split(
        rules in rules(),
        history_len in history_len(),
        requests in prop::collection::vec((text(1..6), prop::collection::vec(text(1..60), 0..4)), 1..4),
        splits in prop::collection::vec(prop_oneof![1..8_usize, 30..200_usize], 1..8),
    ) {
        let mut stream = String::new();
        for (path, chunks) in requests {
            stream += &format!("POST /{path} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n");
            for chunk in chunks.iter().filter(|chunk| !chunk.is_empty()) {
                stream += &format!("{:x}\r\n{chunk}\r\n", chunk.len());
            }
            stream += "0\r\n\r\n";
        }
        let mut pair = Pair::new(rules, history_len);
        let mut decoder = Decoder::new(Depth::default()).marking_copies();
        let mut rest = stream.as_bytes();
        for &len in splits.iter().cycle() {
            let Some(write) = rest.split_off(..len) else { break };
            decoder.decode_all(ToServer, write, |step, text| pair.step(step, text)).unwrap();
            pair.settle();
        }
        pair.cut();
    }

    #[test]
    fn both_agree_on_interleaved_messages(
        rules in rules(),
        history_len in history_len(),
        frames in prop::collection::vec((0..3_usize, text(1..20), 0..5, any::<bool>()), 1..24),
    ) {
        let mut pair = Pair::new(rules, history_len);
        let mut open = [None; 3];
        let mut raw_len = 0;
        for (nth, (slot, text, ending, settles)) in (0..).zip(frames) {
            let text = text.as_bytes();
            let piece = |message, buffer, offset, closes| Piece::new(message, buffer, offset, text.len(), closes);
            pair.step(Step::Piece(piece(None, Buffer::Raw, raw_len, false)), text);
            open[slot] = match open[slot] {
                None => {
                    pair.step(Step::Begin(nth, MessageKind::Http2), &[]);
                    pair.step(Step::Piece(piece(Some(nth), Buffer::Uri, 0, true)), text);
                    Some((nth, 0))
                }
                Some((number, len)) => {
                    let body = piece(Some(number), Buffer::Body, len, ending == 0);
                    pair.step(Step::Piece(Piece { copy_of: Some(raw_len), ..body }), text);
                    if body.closes {
                        pair.step(Step::End(number), &[]);
                    }
                    (!body.closes).then_some((number, body.end()))
                }
            };
            raw_len += text.len() as u64;
            if settles {
                pair.settle();
            }
        }
        pair.cut();
    }
}
