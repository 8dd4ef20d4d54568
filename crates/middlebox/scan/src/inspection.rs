//! Runs the rules on one captured stream, in plaintext or through the real client, middlebox and server.

use std::ops::ControlFlow;

use bb_decrypt::tls::Message;
use bb_driver::Connection;
use bb_engine::{Enforcement, Finding, FlowLogContext, Gap, OnText, Plaintext, StreamPart};
use bb_inspector::Logs;
use bb_manifest::{Direction, PerDirection};
use bb_rule::Packet;

use crate::survey::FlowSurvey;
use crate::{Scanner, Stats};

pub struct Inspection<'a> {
    pub eve: FlowLogContext,
    logs: &'a Logs,
    rules: &'a OnText,
    plaintext: Plaintext,
    replay: Option<Box<Connection>>,
    surveyed: Option<FlowSurvey>,
    has_passed: bool,
    has_ended: PerDirection<bool>,
    /// Whether the connection is being decrypted, so that its plaintext has an inspection of its own.
    pub has_decryption: bool,
    has_packets: bool,
}

impl<'a> Inspection<'a> {
    /// Runs the scanner's rules on the bytes, and sends those through its replayer if it has one.
    pub fn new(scanner: &'a Scanner, logs: &'a Logs, eve: FlowLogContext) -> Self {
        let (rules, replayer) = (&scanner.on_capture, scanner.replayer.as_ref());
        let surveyed = replayer
            .zip(scanner.survey.as_ref())
            .map(|(replayer, survey)| survey.start(&replayer.bundle, eve.flow));
        let replay = replayer.map(|replayer| {
            let mut inspector = replayer.inspector.clone();
            inspector.logs = logs.clone();
            if let Some(surveyed) = &surveyed {
                inspector = inspector.watch(surveyed.meter.clone());
            }
            replayer.connect(eve.flow, inspector.judge(eve.clone()))
        });
        Self {
            plaintext: rules.connect(eve.flow, Enforcement::Alert),
            eve,
            logs,
            rules,
            replay,
            surveyed,
            has_passed: false,
            has_ended: PerDirection::default(),
            has_decryption: false,
            has_packets: true,
        }
    }

    /// Marks the bytes as a decrypted stream, which has no packets of its own.
    pub fn decrypted(self) -> Self {
        Self { has_packets: false, ..self }
    }

    /// Makes the rules read HTTP/3, which comes through [`feed_stream`](Self::feed_stream).
    pub fn for_http3(self) -> Self {
        Self { plaintext: self.plaintext.for_http3(), ..self }
    }

    pub fn feed_stream(&mut self, direction: Direction, stream: u64, part: StreamPart<'_>) {
        self.plaintext.set_time(self.logs.now());
        let findings = self.plaintext.inspect_stream(direction, stream, part).unwrap_or_default();
        self.record(direction, findings);
    }

    pub fn has_ended(&self) -> bool {
        Direction::BOTH.iter().all(|&direction| self.has_ended[direction])
    }

    pub fn note(&self, direction: Direction, name: &str) {
        _ = self.logs.note(&self.eve, direction, name, false);
    }

    pub fn message(&mut self, direction: Direction, message: Message) {
        let findings = self.plaintext.inspect_message(direction, message);
        self.record(direction, findings);
    }

    pub fn packet(&mut self, direction: Direction, packet: Packet) {
        self.plaintext.set_time(self.logs.now());
        let findings = self.plaintext.packet(direction, packet);
        self.record(direction, findings);
    }

    /// Inspects a direction's next bytes, or with `None` its clean end. Breaks if the stream cannot be followed.
    pub fn feed(&mut self, direction: Direction, bytes: Option<&[u8]>) -> ControlFlow<()> {
        if self.has_ended[direction] {
            return ControlFlow::Continue(());
        }
        self.has_ended[direction] = bytes.is_none();
        self.inspect(direction, bytes).map_or_else(
            || {
                self.has_ended = [true; 2].into();
                self.note(direction, "undecided.connection_lost");
                ControlFlow::Break(())
            },
            ControlFlow::Continue,
        )
    }

    /// What a capture or a reset cuts short is judged as it stands.
    pub fn finish(mut self, stats: &mut Stats) {
        Direction::BOTH.into_iter().for_each(|direction| _ = self.feed(direction, None));
        if let Some((surveyed, connection)) = self.surveyed.zip(self.replay) {
            surveyed.add_to(&connection, stats);
        }
    }

    fn inspect(&mut self, direction: Direction, bytes: Option<&[u8]>) -> Option<()> {
        self.plaintext.set_time(self.logs.now());
        let findings = match bytes {
            Some(bytes) if self.has_packets => self.plaintext.inspect(direction, bytes).ok()?,
            Some(bytes) => self.plaintext.inspect_relayed(direction, bytes).ok()?,
            None => self.plaintext.finish(direction),
        };
        self.record(direction, findings);
        let Some(connection) =
            self.replay.as_mut().filter(|_| !self.has_passed && !self.has_decryption)
        else {
            return Some(());
        };
        if let Some(surveyed) = &mut self.surveyed {
            surveyed.expect(direction, bytes);
        }
        let Connection { client, server, .. } = &mut **connection;
        client.received.clear();
        server.received.clear();
        let sender = if direction == Direction::ToServer { client } else { server };
        match bytes {
            Some(bytes) => sender.send(bytes),
            None => sender.finishes = true,
        }
        (!matches!(connection.run().relayed, Some(Err(_)))).then_some(())
    }

    fn record(&mut self, direction: Direction, mut findings: Vec<Finding>) {
        findings.retain(|finding| match finding {
            Finding::Gap { gap: Gap::Passed, .. } => {
                self.has_passed = true;
                true
            }
            // The replay reports these.
            Finding::Gap { gap: Gap::Bypass(_) | Gap::Undecoded(_), .. } => {
                self.replay.is_none() && !self.has_decryption
            }
            _ => true,
        });
        let findings = findings.into_iter().map(|finding| (direction, finding));
        // Nothing blocks, and the scan asks the log whether it has failed.
        _ = self.logs.record(&self.eve, self.rules.rules(), findings);
    }
}
