//! Adds up the statistics of a blind scan.

use std::sync::Arc;

use bb_driver::{Connection, Hop};
use bb_engine::{Enforcement, Finding, Flow, IndexError, OnText, Plaintext};
use bb_manifest::{Direction, Entry};
use bb_ruleset::Bundle;
use parking_lot::Mutex;

use crate::Stats;
use crate::meter::{Meter, SharedMeter};

pub struct Survey {
    entries: Arc<[Entry]>,
    /// A rule for each signed opening, which matches wherever a greedy middlebox could use it.
    openings: OnText,
}

/// Measures one connection.
pub struct FlowSurvey {
    pub meter: SharedMeter,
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

    pub fn start(&self, bundle: &Bundle, flow: Flow) -> FlowSurvey {
        FlowSurvey {
            meter: SharedMeter(Arc::new(Mutex::new(Meter::new(bundle, self.entries.clone())))),
            greedy: self.openings.connect(flow, Enforcement::Alert),
            is_openable: false,
        }
    }
}

impl FlowSurvey {
    /// Records the bytes that are about to be sent, or with `None` the clean end.
    pub fn expect(&mut self, direction: Direction, bytes: Option<&[u8]>) {
        self.meter.0.lock().expect(direction, bytes.unwrap_or_default());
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
        self.meter.0.lock().add_to(stats);
        stats.flows += 1;
        stats.flows_openable += u64::from(self.is_openable || stats.flows_opened > opened);
        stats.prep_bytes += preparation;
        stats.overhead_bytes +=
            on_link(&connection.bytes) - on_link(&connection.tls_bytes) - preparation;
    }
}
