//! Targets that give one parser arbitrary bytes. None may panic, hang or run out of memory.

use bb_capture::Counts;
use bb_chain::icap::{Adapted, Reply};
use bb_classifier::{Classifier, Facts, Marks, Protocol, Via};
use bb_compiler::{Effect, RuleSet, Settings};
use bb_decrypt::Reassembler;
use bb_decrypt::tls::{Handshake, Message};
use bb_engine::{Certificate, Enforcement, TextRules, fingerprint};
use bb_fields::{Decoded, Decoder};
use bb_https::wire::Frame;
use bb_manifest::{Depth, Direction, Privacy, SecretKey, Timestamp};
use bb_ruleset::Bundle;
use http_body_util::BodyExt;

use super::{parts, seeds, with_checksum};
use crate::{FLOW, frame_body};

const DEPTH: Depth = Depth { upload: 1 << 18, response: 1 << 18, media: 64, keywords: 1 << 19 };

/// Checks that a frame that decodes survives a round trip through its encoding.
pub fn frames(input: &[u8]) {
    if let Ok(frame) = Frame::decode(input) {
        assert_eq!(Frame::decode(&frame_body(&frame)).unwrap(), frame);
    }
}

/// Fuzzes bundle loading. The checksum is added here, as it would stop nearly every input.
pub fn bundle(input: &[u8]) {
    if let Ok(bundle) = Bundle::open(&with_checksum(input), &"fuzz") {
        assert!(bundle.input().is_some(), "a bundle that was altered has loaded");
    }
}

/// Fuzzes the capture reader and TCP reassembly.
pub fn capture(input: &[u8]) {
    let mut reassembler = Reassembler::default();
    _ = bb_capture::read(input, &mut Counts::default(), &mut |packet, now| {
        if let bb_decrypt::Packet::Tcp(segment) = packet {
            reassembler.push(segment, now, &mut |_, _| ());
        }
    });
}

/// Parses a client's handshake and then a server's, and checks that chunking changes nothing.
pub fn client_hello(input: &[u8]) {
    let read = |chunk_len| {
        let (mut handshake, mut messages) = (Handshake::default(), Vec::new());
        for (direction, bytes) in Direction::BOTH.into_iter().zip(parts(input)) {
            for chunk in bytes.chunks(chunk_len) {
                _ = handshake.read(direction, chunk, &mut messages);
            }
        }
        for message in &messages {
            match message {
                Message::Hello(hello) => drop((fingerprint::ja3(hello), fingerprint::ja4(hello))),
                Message::Certificates(list) => drop(Certificate::first_of(list)),
                Message::Other(_) => {}
            }
        }
        format!("{messages:?}")
    };
    assert_eq!(read(usize::MAX), read(7));
}

/// Fuzzes the HTTP decoder with client and server turns. The first byte sets the chunk size.
pub fn fields(input: &[u8]) {
    let Some((&chunk_len, input)) = input.split_first() else { return };
    let mut decoder = Decoder::new(DEPTH).with_files(|_| true);
    for (direction, turn) in Direction::BOTH.into_iter().cycle().zip(parts(input)) {
        for chunk in turn.chunks(usize::from(chunk_len) + 1) {
            if decoder.decode_all(direction, chunk, |_, _| ()).is_err() {
                return;
            }
        }
    }
    for direction in Direction::BOTH {
        decoder.finish(direction, &mut Decoded::default());
    }
}

/// Parses rules and then filters. Rules that load are run on an exchange, and compiled.
pub fn rules(input: &[u8]) {
    let texts = Vec::from_iter(parts(input).into_iter().map(String::from_utf8_lossy));
    let mut set = RuleSet::default();
    let effects = [Effect::Disable, Effect::Enable, Effect::Drop];
    for (effect, text) in effects.into_iter().zip(&texts[1..]) {
        set.add_filters(effect, "fuzz.conf", text);
    }
    set.add_rules("fuzz.rules", &texts[0]);
    if set.rules().next().is_none() {
        return;
    }
    let indexed = TextRules::new(set.rules().cloned().collect(), DEPTH);
    let mut connection = indexed.connect(FLOW, Enforcement::Exact);
    for (direction, text) in Direction::BOTH.into_iter().zip([seeds::REQUEST, seeds::RESPONSE]) {
        connection.inspect_relayed(direction, text.as_bytes()).unwrap();
    }
    let mut settings =
        Settings::new("fuzz", vec![SecretKey::generate().public()], Timestamp::now());
    settings.choices.privacy = Privacy::ProbableCause;
    _ = bb_compiler::compile(&set, &settings, &SecretKey::generate());
}

/// Parses a policy, its labels and a list. A policy that loads then classifies a connection.
pub fn classifier(input: &[u8]) {
    let texts = parts(input);
    let files = |path: &std::path::Path, _| {
        let nth = ["policy", "labels"].iter().position(|name| path.ends_with(name)).unwrap_or(2);
        Ok(String::from_utf8_lossy(texts.get(nth).ok_or("there is none")?).into_owned())
    };
    if let Ok(classifier) = Classifier::read("policy".as_ref(), &files) {
        let mut facts = Facts::new("a.example:443".parse().unwrap(), Via::Inline, Protocol::Tls);
        facts.sizes = vec![517, -90];
        classifier.decide(&facts, &Marks::default(), std::time::Instant::now());
    }
}

/// Parses an ICAP reply, and checks that its body is no longer than the input.
pub fn icap(input: &[u8]) {
    let mut reader = std::io::Cursor::new(input.to_vec());
    let read = async {
        let body = match Reply::read(&mut reader).await?.into_adapted(reader, ()).await? {
            Adapted::Request(request) => request.into_body(),
            Adapted::Response(response) => response.into_body(),
        };
        assert!(body.collect().await?.to_bytes().len() < input.len());
        std::io::Result::Ok(())
    };
    _ = tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(read);
}
