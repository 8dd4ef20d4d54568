//! Runs rules on a packet capture: in plaintext, or through the real blind protocol in memory.

mod connect;
mod context;
mod datagrams;
mod decryption;
pub mod limits;
mod meter;
mod quic;
mod recency;
mod replay;
mod stats;
mod stream;
mod tcp;
mod walk;

use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use bb_capture::Item;
use bb_compiler::{Model, RuleSet};
use bb_engine::TextRules;
use bb_files::EventLog;
use bb_inspector::Logs;
use bb_key_sharing::{Entry, Secrets};
use bb_manifest::{Buffer, Timestamp};
use bb_rule::{Condition, Protocol, Rule, Stage, Variant};
use bb_ruleset::Choices;
use parking_lot::Mutex;

pub use bb_capture::{CaptureError, Counts, Skipped};
use context::Context;
use meter::Survey;
use replay::Replayer;
pub use stats::Stats;
use walk::Scan;

/// How connections are inspected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Via {
    /// The rules run on the captured plaintext.
    Plain,
    /// The plaintext is replayed through a solo client, a middlebox and a server, under the chosen profile.
    Blind,
}

/// Why a scan did not finish.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ScanError {
    /// The rules cannot be compiled.
    #[error("cannot use the rules: {0}")]
    Rules(String),
    /// The capture cannot be read.
    #[error(transparent)]
    Capture(#[from] CaptureError),
    /// An event cannot be written.
    #[error("cannot write an event: {0}")]
    Output(io::Error),
}

/// Rules, ready for captures. Nothing is blocked, so every match is logged.
pub struct Scanner {
    /// The rules that read the captured bytes themselves.
    on_capture: TextRules,
    /// Those that read each datagram, those that read only its addresses, and those that read each segment.
    on_datagrams: Option<TextRules>,
    on_addresses: Option<TextRules>,
    on_segments: Option<TextRules>,
    reads_quic: bool,
    replayer: Option<Replayer>,
    /// `None` until there is a key to decrypt with.
    secrets: Mutex<Option<Secrets>>,
    /// The log of all that is decrypted.
    plaintext: Option<EventLog>,
    flow_memory: usize,
}

impl Scanner {
    /// Indexes the rules, or compiles them under keys that last as long as the scanner. A plain scan
    /// takes only its depth from `choices`.
    pub fn new(
        mut rules: RuleSet,
        via: Via,
        choices: &Choices,
        harmless: Model,
    ) -> Result<Self, ScanError> {
        let (on_capture, replayer) = match via {
            Via::Plain => (rules.into_rules(), None),
            Via::Blind => {
                // Rules on handshakes must see the capture's packets and handshakes, and not the replay's.
                let fitting = bb_compiler::fit(&rules, choices, &harmless);
                let mut outer = fitting.map_err(|cause| ScanError::Rules(cause.to_string()))?.rules;
                outer.retain(|rule| rule.stage == Stage::Handshake);
                outer.iter().for_each(|rule| rules.remove(rule));
                let replayer = Replayer::new(&rules, *choices, harmless);
                (outer, Some(replayer.map_err(|cause| ScanError::Rules(cause.to_string()))?))
            }
        };
        let on_capture = TextRules::new(on_capture, choices.depth);
        let is_for_datagrams = |rule: &Rule| {
            let mut buffers = rule.variants.iter().flat_map(Variant::buffers);
            rule.protocol == Protocol::Ip
                && buffers.all(|buffer| buffer == Buffer::Raw)
                && rule.conditions.iter().all(|own| matches!(own, Condition::Address(..)))
        };
        Ok(Self {
            on_datagrams: on_capture.only(|rule| is_for_datagrams(rule) && !rule.is_bare()),
            on_addresses: on_capture.only(|rule| is_for_datagrams(rule) && rule.is_bare()),
            on_segments: on_capture
                .only(|rule| rule.protocol == Protocol::TcpPacket && !rule.is_bare()),
            reads_quic: on_capture.rules().iter().any(Rule::is_for_quic),
            on_capture,
            replayer,
            secrets: Mutex::default(),
            plaintext: None,
            flow_memory: limits::FLOW_MEMORY,
        })
    }

    /// Makes a blind scan collect [`Stats`] too.
    pub fn measuring(mut self) -> Self {
        if let Some(replayer) = &mut self.replayer {
            replayer.survey = Some(Survey::new(&replayer.bundle).into());
        }
        self
    }

    /// Makes the scanner decrypt with `secrets`, and write all that it decrypts to `plaintext` as lines of JSON.
    pub fn decrypting(self, secrets: Secrets, plaintext: Option<EventLog>) -> Self {
        Self { secrets: Some(secrets).into(), plaintext, ..self }
    }

    /// Lets the open flows hold `total` bytes. Past it, the one that has been quiet longest is closed, and
    /// that is logged. The default is [`limits::FLOW_MEMORY`].
    pub fn with_flow_memory(self, total: usize) -> Self {
        Self { flow_memory: total, ..self }
    }

    /// The rules that run.
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.on_capture
            .rules()
            .iter()
            .chain(self.replayer.iter().flat_map(|replayer| &replayer.bundle.secret().rules))
    }

    /// Scans a pcap or pcapng file, gzipped or not, and dates events by its packets. A damaged one is
    /// scanned as far as it goes. Keys in a pcapng file decrypt what follows them.
    pub fn scan(&self, capture: impl Read, mut logs: Logs) -> Result<(Counts, Stats), ScanError> {
        let now = Arc::new(Mutex::new(UNIX_EPOCH));
        let clock = now.clone();
        logs.clock = Arc::new(move || *clock.lock());
        let context = Context { scanner: self, logs, stats: Default::default() };
        let (mut scan, mut counts) = (Scan::new(&context), Counts::default());
        let outcome = bb_capture::read_items(capture, &mut counts, &mut |item| match item {
            Item::Packet(packet, time) => {
                // EVE's timestamps end with the year 9999.
                *now.lock() = UNIX_EPOCH + time.min(Duration::from_secs(Timestamp::MAX.0));
                scan.handle_packet(packet, time, 0);
            }
            Item::Keys(log) => {
                for entry in String::from_utf8_lossy(log).lines().flat_map(Entry::read).flatten() {
                    self.secrets.lock().get_or_insert_default().add(entry, Timestamp(0));
                }
            }
        });
        counts.skipped.append(&mut scan.finish().skipped);
        if let Some(kind) = context.log_failure() {
            return Err(ScanError::Output(kind.into()));
        }
        Ok(outcome.map(|()| (counts, context.stats.take()))?)
    }
}
