//! Adds up the statistics of a blind scan.

use std::collections::BTreeMap;
use std::sync::Arc;

use bb_driver::{Connection, Hop};
use bb_engine::{Enforcement, Finding, Flow, IndexError, OnText, Plaintext};
use bb_manifest::{Direction, Entry};
use bb_ruleset::Bundle;
use parking_lot::Mutex;
use serde::Serialize;

use crate::meter::{Meter, Shared};

/// What a blind scan measured, over all its connections.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The connections.
    pub flows: u64,
    /// Those in which the middlebox opened anything.
    pub flows_opened: u64,
    /// Those in which it could have: they hold all the contents of some opening that is signed for
    /// their port, in their places.
    pub flows_openable: u64,
    /// The bytes of heads and decoded bodies, or of a stream that is not HTTP.
    pub text_bytes: u64,
    /// The bytes that true hits and scans showed. A byte of a head counts for each field that shows it.
    pub revealed_bytes: u64,
    /// The bytes of the one preparation, on the client's link.
    pub prep_bytes: u64,
    /// All other bytes of frames on that link, both ways, beyond the end-to-end TLS records.
    pub overhead_bytes: u64,
    /// The asks.
    pub asks: u64,
    /// For each number of round trips, the messages whose slowest batch took so many for its verdict.
    pub round_trips: BTreeMap<u32, u64>,
}

pub struct Survey {
    entries: Arc<[Entry]>,
    /// A rule for each signed opening, which matches wherever a greedy middlebox could use it.
    openings: OnText,
}

/// One connection's part.
pub struct Surveyed {
    pub meter: Shared,
    greedy: Plaintext,
    is_openable: bool,
}

impl Survey {
    pub fn new(bundle: &Bundle) -> Result<Self, IndexError> {
        let secret = bundle.secret();
        let openings =
            secret.rules.iter().flat_map(|rule| secret.screening.openings(rule)).collect();
        Ok(Self {
            entries: bundle.secret().entries.clone().into(),
            openings: OnText::new(openings, bundle.manifest().depth)?,
        })
    }

    pub fn start(&self, bundle: &Bundle, flow: Flow) -> Surveyed {
        Surveyed {
            meter: Shared(Arc::new(Mutex::new(Meter::new(bundle, self.entries.clone())))),
            greedy: self.openings.connect(flow, Enforcement::Alert),
            is_openable: false,
        }
    }
}

impl Surveyed {
    /// Takes the bytes that are about to be sent, or with `None` the clean end.
    pub fn expect(&mut self, direction: Direction, bytes: Option<&[u8]>) {
        self.meter.get().expect(direction, bytes.unwrap_or_default());
        let findings = match bytes {
            Some(bytes) => self.greedy.inspect(direction, bytes).unwrap_or_default(),
            None => self.greedy.finish(direction),
        };
        self.is_openable |= findings.iter().any(|finding| matches!(finding, Finding::Alert { .. }));
    }

    pub fn add_to(&self, connection: &Connection, stats: &mut Stats) {
        let on_link = |bytes: &[usize; 4]| {
            (bytes[Hop::FromClient as usize] + bytes[Hop::ToClient as usize]) as u64
        };
        let (opened, preparation) = (stats.flows_opened, on_link(&connection.preparation_bytes));
        self.meter.get().add_to(stats);
        stats.flows += 1;
        stats.flows_openable += u64::from(self.is_openable || stats.flows_opened > opened);
        stats.prep_bytes += preparation;
        stats.overhead_bytes +=
            on_link(&connection.bytes) - on_link(&connection.tls_bytes) - preparation;
    }
}
