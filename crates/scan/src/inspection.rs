//! One captured connection, in plaintext or through the real client, middlebox and server.

use bb_engine::{Enforcement, Eve, Finding, Gap, OnText, Plaintext};
use bb_gateway::Logs;
use bb_harness::{Connection, Lab};
use bb_https::Mode;
use bb_manifest::Direction;
use bb_ruleset::Packet;

use crate::Stats;
use crate::survey::{Survey, Surveyed};

pub struct Inspection<'a> {
    pub eve: Eve,
    logs: &'a Logs,
    rules: &'a OnText,
    plaintext: Plaintext,
    replay: Option<Box<Connection>>,
    surveyed: Option<Surveyed>,
    has_passed: bool,
}

/// The connection can no longer be followed.
pub struct Lost;

impl<'a> Inspection<'a> {
    /// Runs `rules` on the captured bytes, and sends those through `lab` if there is one.
    pub fn new(
        eve: Eve,
        logs: &'a Logs,
        rules: &'a OnText,
        lab: Option<&Lab>,
        survey: Option<&Survey>,
    ) -> Self {
        let surveyed = lab.zip(survey).map(|(lab, survey)| survey.start(&lab.bundle, eve.flow));
        let replay = lab.map(|lab| {
            let mut inspector = lab.inspector.clone();
            inspector.logs = logs.clone();
            if let Some(surveyed) = &surveyed {
                inspector = inspector.watch(surveyed.meter.clone());
            }
            let mut connection = lab.connect_to_port(
                Mode::Solo,
                inspector.judge(eve.clone()),
                eve.flow.server.port(),
            );
            connection.run();
            Box::new(connection)
        });
        Self {
            plaintext: rules.connect(eve.flow, Enforcement::Alert),
            eve,
            logs,
            rules,
            replay,
            surveyed,
            has_passed: false,
        }
    }

    pub fn packet(&mut self, direction: Direction, packet: Packet) {
        self.plaintext.set_time(self.logs.now());
        let findings = self.plaintext.packet(direction, packet);
        self.record(direction, findings);
    }

    /// Takes a direction's next bytes, or with `None` its clean end.
    pub fn take(&mut self, direction: Direction, bytes: Option<&[u8]>) -> Result<(), Lost> {
        self.plaintext.set_time(self.logs.now());
        let findings = match bytes {
            Some(bytes) => self.plaintext.inspect(direction, bytes).map_err(|_| Lost)?,
            None => self.plaintext.finish(direction),
        };
        self.record(direction, findings);
        let Some(connection) = self.replay.as_mut().filter(|_| !self.has_passed) else {
            return Ok(());
        };
        self.surveyed.iter_mut().for_each(|surveyed| surveyed.expect(direction, bytes));
        let Connection { client, server, .. } = &mut **connection;
        client.received.clear();
        server.received.clear();
        let sender = if direction == Direction::ToServer { client } else { server };
        match bytes {
            Some(bytes) => sender.send(bytes),
            None => sender.finishes = true,
        }
        if matches!(connection.run().relayed, Some(Err(_))) { Err(Lost) } else { Ok(()) }
    }

    pub fn add_to(&self, stats: &mut Stats) {
        self.surveyed
            .iter()
            .zip(&self.replay)
            .for_each(|(surveyed, connection)| surveyed.add_to(connection, stats));
    }

    fn record(&mut self, direction: Direction, mut findings: Vec<Finding>) {
        findings.retain(|finding| match finding {
            Finding::Gap { gap: Gap::Passed, .. } => {
                self.has_passed = true;
                true
            }
            // The replay reports these.
            Finding::Gap { gap: Gap::Bypass(_) | Gap::Undecoded(_), .. } => self.replay.is_none(),
            _ => true,
        });
        // Nothing blocks, and the scan asks the log whether it has failed.
        _ = self.logs.record(
            &self.eve,
            self.rules.rules(),
            findings.into_iter().map(|finding| (direction, finding)),
        );
    }
}
