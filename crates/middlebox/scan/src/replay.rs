//! Sends a capture's streams through the real blind protocol, in memory.

use std::error::Error;
use std::net::Ipv4Addr;

use bb_compiler::{Model, RuleSet, Settings};
use bb_driver::{Connection, Parties, Site};
use bb_engine::{Enforcement, Flow};
use bb_files::EventLog;
use bb_https::{Client, Judge, Middlebox, Mode, Server};
use bb_inspector::Inspector;
use bb_manifest::{PublicKey, SecretKey, Timestamp, Trust};
use bb_ruleset::{Bundle, Choices};

/// A deployment under keys of its own. All connections share it, and so one preparation.
pub struct Replayer {
    pub bundle: Bundle,
    pub inspector: Inspector,
    client: Client,
    middlebox: Middlebox,
    middlebox_key: PublicKey<bb_manifest::Middlebox>,
    server: Server,
    site: Site,
    now: Timestamp,
}

impl Replayer {
    pub fn new(rules: &RuleSet, choices: Choices, harmless: Model) -> Result<Self, Box<dyn Error>> {
        let (signing_key, key, now) =
            (SecretKey::generate(), SecretKey::generate(), Timestamp::now());
        let mut settings = Settings::new("scan", vec![key.public()], now);
        (settings.choices, settings.harmless) = (choices, harmless);
        let bundle = bb_compiler::compile(rules, &settings, &signing_key)?;
        let trust = Trust::new(signing_key.public(), "scan").with_privacy(choices.privacy);
        let site = Site::default();
        Ok(Self {
            inspector: Inspector::new(&bundle, Enforcement::Alert, EventLog::new(std::io::sink()))?,
            client: Client::new(trust.clone(), site.client.clone()),
            middlebox: bb_inspector::middlebox(&bundle, &key, now)?,
            middlebox_key: key.public(),
            server: Server::new(trust, site.server.clone(), 443),
            bundle,
            site,
            now,
        })
    }

    /// A solo connection for `flow`, ready for its first bytes.
    pub fn connect(&self, flow: Flow, judge: Box<dyn Judge>) -> Box<Connection> {
        let Self { client, middlebox, server, site, .. } = self;
        // The middlebox limits how many preparations each address may have.
        let (client_address, middlebox_key) = (Ipv4Addr::LOCALHOST.into(), self.middlebox_key);
        let parties = Parties {
            client,
            client_address,
            middlebox,
            middlebox_key,
            server,
            site,
            now: self.now,
        };
        let mut connection = Box::new(parties.connect(Mode::Solo, judge, flow.server.port()));
        connection.run();
        connection
    }
}
