use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use bb_engine::{Enforcement, Eve, Flow};
use bb_gateway::{EventLog, Inspector};
use bb_https::{Client, Judge, Middlebox, Server};
use bb_manifest::{Privacy, SecretKey, Signing, Timestamp, Trust};
use bb_ruleset::{Bundle, Choices, CompileError, RuleSet, Settings};
use serde_json::Value;

use crate::Site;

/// The addresses that every connection in memory has.
pub const FLOW: Flow = Flow::new(
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1)), 50000),
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), 443),
);

/// A deployment: keys, a bundle, and the three parties with their stored preparations. A test may
/// replace any of them.
#[allow(missing_docs, reason = "each field is what its type says")]
pub struct Lab {
    pub signing_key: SecretKey<Signing>,
    pub middlebox_key: SecretKey<bb_manifest::Middlebox>,
    pub bundle: Bundle,
    pub trust: Trust,
    pub site: Site,
    pub client: Client,
    pub server: Server,
    pub middlebox: Middlebox,
    pub inspector: Inspector,
    pub events: Events,
    /// The time that new connections are given.
    pub now: Timestamp,
}

impl Lab {
    /// An enforcing deployment of rules in Suricata's syntax, under the paper's design.
    pub fn classic(rules: &str) -> Self {
        Self::with(&parse(rules), Enforcement::Exact, |settings| {
            settings.choices = Choices::classic()
        })
    }

    /// The same, under the `screened` profile.
    pub fn screened(rules: &str, privacy: Privacy) -> Self {
        Self::with(&parse(rules), Enforcement::Exact, |settings| settings.choices.privacy = privacy)
    }

    /// A deployment whose bundle's settings `change` has seen.
    pub fn with(
        set: &RuleSet,
        enforcement: Enforcement,
        change: impl FnOnce(&mut Settings),
    ) -> Self {
        Self::try_with(set, enforcement, change).unwrap()
    }

    /// The same, for rules that may be too many.
    pub fn try_with(
        set: &RuleSet,
        enforcement: Enforcement,
        change: impl FnOnce(&mut Settings),
    ) -> Result<Self, CompileError> {
        let (signing_key, middlebox_key) = (SecretKey::generate(), SecretKey::generate());
        let (now, site, events) = (Timestamp::now(), Site::default(), Events::default());
        let mut settings = Settings::new("lab", vec![middlebox_key.public()], now);
        change(&mut settings);
        let bundle = bb_ruleset::compile(set, &settings, &signing_key)?;
        let trust = Trust::new(signing_key.public(), "lab").with_privacy(settings.choices.privacy);
        Ok(Self {
            client: Client::new(trust.clone(), site.client.clone()),
            server: Server::new(trust.clone(), site.server.clone(), FLOW.server.port()),
            middlebox: bb_gateway::middlebox(&bundle, &middlebox_key, now).unwrap(),
            inspector: Inspector::new(&bundle, enforcement, EventLog::new(events.clone())).unwrap(),
            signing_key,
            middlebox_key,
            bundle,
            trust,
            site,
            events,
            now,
        })
    }

    /// The judge that the real middlebox would give a connection.
    pub fn judge(&self) -> Box<dyn Judge> {
        self.inspector.judge(Eve {
            flow_id: 1,
            flow: FLOW,
            carrier: Some("tls"),
            labels: Vec::new(),
        })
    }
}

fn parse(rules: &str) -> RuleSet {
    let mut set = RuleSet::default();
    set.add_rules("lab.rules", rules);
    assert_eq!(set.bad_lines(), []);
    set
}

/// An EVE log in memory. Clones share it.
#[derive(Clone, Default)]
pub struct Events(Arc<Mutex<Vec<u8>>>);

impl Events {
    /// Removes and returns the events so far.
    pub fn take(&self) -> Vec<Value> {
        self.take_text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Removes and returns all that has been written.
    pub fn take_text(&self) -> String {
        String::from_utf8(std::mem::take(&mut *self.0.lock().unwrap())).unwrap()
    }
}

impl io::Write for Events {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
