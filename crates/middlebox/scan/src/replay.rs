//! Sends a capture's streams through the real blind protocol, in memory.

use std::error::Error;
use std::net::Ipv4Addr;
use std::sync::Arc;

use bb_compiler::{Model, RuleSet, Settings};
use bb_driver::{Connection, Parties};
use bb_engine::{Enforcement, FlowLogContext};
use bb_files::EventLog;
use bb_https::Mode;
use bb_inspector::{Inspector, Logs};
use bb_manifest::{Direction, SecretKey, Timestamp, Trust};
use bb_ruleset::{Bundle, Choices};

use crate::Stats;
use crate::meter::{SharedMeter, Survey};

/// About the bytes that three parties hold for a connection that has carried nothing.
const PARTIES_MEMORY: usize = 64 * 1024;

/// A deployment under keys of its own. All connections share it, and so one preparation.
pub struct Replayer {
    pub bundle: Bundle,
    /// What each connection is measured with, if the scan collects [`Stats`].
    pub survey: Option<Arc<Survey>>,
    inspector: Inspector,
    parties: Parties,
}

/// One stream's way through the three parties.
pub struct Replay {
    connection: Box<Connection>,
    meter: Option<SharedMeter>,
}

impl Replayer {
    pub fn new(rules: &RuleSet, choices: Choices, harmless: Model) -> Result<Self, Box<dyn Error>> {
        let (signing_key, key) = (SecretKey::generate(), SecretKey::generate());
        let now = Timestamp::now();
        let mut settings = Settings::new("scan", vec![key.public()], now);
        (settings.choices, settings.harmless) = (choices, harmless);
        let bundle = bb_compiler::compile(rules, &settings, &signing_key)?;
        let trust = Trust::new(signing_key.public(), "scan").with_privacy(choices.privacy);
        let inspector = Inspector::new(&bundle, Enforcement::Alert, EventLog::new(std::io::sink()));
        let middlebox = bb_inspector::middlebox(&bundle, &key, now)?;
        let parties = Parties::new(&trust, middlebox, key.public(), now);
        Ok(Self { bundle, survey: None, inspector, parties })
    }

    /// A solo connection for the flow of `eve`, ready for its first bytes.
    pub fn connect(&self, logs: &Logs, eve: &FlowLogContext) -> Replay {
        let meter = self.survey.as_ref().map(|survey| SharedMeter::new(survey, eve.flow));
        let mut inspector = self.inspector.clone();
        inspector.logs = logs.clone();
        if let Some(meter) = &meter {
            inspector = inspector.watch(meter.clone());
        }
        // The middlebox limits how many preparations each address may have.
        let address = Ipv4Addr::LOCALHOST.into();
        let judge = inspector.judge(eve.clone());
        let mut connection =
            Box::new(self.parties.connect(Mode::Solo, judge, address, eve.flow.server.port()));
        connection.run();
        Replay { connection, meter }
    }
}

impl Replay {
    /// Sends a direction's next bytes, or with `None` its clean end. Returns whether the connection goes on.
    pub fn feed(&mut self, direction: Direction, bytes: Option<&[u8]>) -> bool {
        if let Some(meter) = &self.meter {
            meter.0.lock().expect(direction, bytes);
        }
        let Connection { client, server, .. } = &mut *self.connection;
        client.received.clear();
        server.received.clear();
        let sender = if direction == Direction::ToServer { client } else { server };
        match bytes {
            Some(bytes) => sender.send(bytes),
            None => sender.finishes = true,
        }
        !matches!(self.connection.run().relayed, Some(Err(_)))
    }

    pub fn rest(&mut self) {
        self.connection.client.received.clear();
        self.connection.server.received.clear();
        self.connection.rest();
    }

    pub fn memory(&self) -> usize {
        PARTIES_MEMORY + self.connection.memory()
    }

    pub fn add_to(&self, stats: &mut Stats) {
        if let Some(meter) = &self.meter {
            meter.0.lock().add_to(&self.connection, stats);
        }
    }
}
