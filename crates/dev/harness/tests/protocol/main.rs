//! The three state machines together, honest and with one party deviating.

/// Asserts that a party's connection has failed with an error that matches a pattern.
macro_rules! assert_error {
    ($party:expr, $pattern:pat $(if $guard:expr)?) => {{
        let error = $party.error().cloned();
        assert!(matches!(&error, Some($pattern) $(if $guard)?), "{error:?}");
    }};
}

mod asks;
mod authorisation;
mod damaged_state;
mod everywhere;
mod exemptions;
mod expansion;
mod files;
mod fuzzed;
mod handshake_rules;
mod header_rules;
mod hostile_asks;
mod hostile_endpoint;
mod hostile_middlebox;
mod hostile_reports;
mod keywords;
mod lists;
mod operating;
mod preparation;
mod previews;
mod probable_cause;
mod properties;
mod public_rules;
mod spellings;
mod stream;
mod weakening;

use std::cell::RefCell;
use std::rc::Rc;

use bb_driver::{Connection, Hop};
use bb_harness::sharing::tls12_site;
use bb_harness::{Lab, MODES, RULES, contains, frame_body, http, record, rule_set};
use bb_https::wire::Frame;
use bb_https::{Error, Mode, Reason};

const ATTACK: &str = "a line with the forbidden-word in it\n";

fn lab() -> Lab {
    Lab::classic(RULES)
}

/// A connection on which each side sends a line and shuts down.
fn greeting(lab: &Lab, mode: Mode) -> Connection {
    let mut connection = lab.connect(mode);
    for party in [&mut connection.client, &mut connection.server] {
        party.send("a harmless line\n");
        party.finishes = true;
    }
    connection
}

/// A connection on which the client has sent `text`, and which has run as far as it can.
fn sent(lab: &Lab, mode: Mode, text: impl AsRef<[u8]>) -> Connection {
    sent_in_turn(lab, mode, [text])
}

/// A connection on which the client has sent each text, after the one before has run its course.
fn sent_in_turn(lab: &Lab, mode: Mode, texts: impl IntoIterator<Item: AsRef<[u8]>>) -> Connection {
    let mut connection = lab.connect(mode);
    for text in texts {
        connection.client.send(text);
        connection.run();
    }
    connection
}

/// The client and the server, in that order if `client_is_first`.
fn parties(connection: &mut Connection, client_is_first: bool) -> [&mut bb_driver::Party; 2] {
    let Connection { client, server, .. } = connection;
    if client_is_first { [client, server] } else { [server, client] }
}

/// Keeps back each frame from now on for which `is_withheld` is true, and collects those.
fn withhold(
    connection: &mut Connection,
    mut is_withheld: impl FnMut(Hop, &Frame) -> bool + 'static,
) -> Rc<RefCell<Vec<Frame>>> {
    let withheld = Rc::new(RefCell::new(Vec::new()));
    let shared = withheld.clone();
    connection.tamper(move |hop, frame| {
        if !is_withheld(hop, &frame) {
            return vec![frame];
        }
        shared.borrow_mut().push(frame);
        vec![]
    });
    withheld
}

/// Runs a connection that must succeed, and says whether it prepared the rules.
#[track_caller]
fn prepares(lab: &Lab, mode: Mode) -> bool {
    let mut connection = greeting(lab, mode);
    assert_complete(connection.run());
    connection.client.details.unwrap().prepared
}

#[track_caller]
fn assert_complete(connection: &Connection) {
    for party in [&connection.client, &connection.server] {
        assert!(matches!(party.outcome, Some(Ok(()))) && party.has_finished, "{:?}", party.outcome);
    }
    assert_eq!(connection.client.received.len(), connection.server.written());
    assert_eq!(connection.server.received.len(), connection.client.written());
    assert!(matches!(connection.relayed, Some(Ok(()))), "{:?}", connection.relayed);
}

/// Asserts that a party itself ended the connection, for this reason.
#[track_caller]
fn assert_aborted(outcome: &Option<Result<(), Error>>, reason: Reason) {
    assert!(matches!(outcome, Some(Err(Error::Aborted(given))) if *given == reason), "{outcome:?}");
}

#[track_caller]
fn assert_protocol_error(outcome: &Option<Result<(), Error>>) {
    assert!(matches!(outcome, Some(Err(Error::Protocol(_)))), "{outcome:?}");
}

fn encode(coding: &str, text: &[u8]) -> Vec<u8> {
    let mut encoder: Box<dyn std::io::Read> = match coding {
        "gzip" => Box::new(flate2::read::GzEncoder::new(text, flate2::Compression::fast())),
        "br" => Box::new(brotli::CompressorReader::new(text, 4096, 5, 22)),
        "zstd" => Box::new(zstd::stream::read::Encoder::new(text, 3).unwrap()),
        _ => Box::new(text),
    };
    let mut encoded = Vec::new();
    encoder.read_to_end(&mut encoded).unwrap();
    encoded
}

/// The sid of each alert so far, and the name of each other event.
fn logged(lab: &Lab) -> Vec<String> {
    let name = |event: &serde_json::Value| match event["anomaly"]["event"].as_str() {
        Some(name) => name.trim_start_matches("blindbox.").to_owned(),
        None => event["alert"]["signature_id"].to_string(),
    };
    lab.events.take().iter().map(name).collect()
}

/// The event, the rule and the limit of the one event that has been logged.
#[track_caller]
fn undecided(lab: &Lab) -> [String; 3] {
    let [event] = &lab.events.take()[..] else { panic!("there is not just one event") };
    let variables = event["metadata"]["flowvars"].as_array().unwrap();
    let variable = |name| variables.iter().find_map(|each| each.get(name)).unwrap();
    let values =
        [&event["anomaly"]["event"], variable("blindbox_rule"), variable("blindbox_limit")];
    values.map(|value| value.as_str().unwrap().to_owned())
}

fn is_blocked(connection: &Connection) -> bool {
    matches!(connection.relayed, Some(Err(Error::Blocked(_))))
        && matches!(connection.client.error(), Some(Error::Blocked(_)))
}
