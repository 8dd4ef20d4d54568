use std::cell::RefCell;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;

use bb_compiler::{RuleSet, Settings};
use bb_driver::{Connection, Hop, Parties, Site};
use bb_engine::{Enforcement, Flow, FlowLogContext};
use bb_gateway::{Deployment, EventLog, Inspector};
use bb_https::wire::Frame;
use bb_https::{Client, Judge, Middlebox, Mode, Server};
use bb_manifest::{Privacy, SecretKey, Signing, Timestamp, Trust};
use bb_ruleset::{Bundle, Choices};
use parking_lot::Mutex;
use serde_json::Value;

/// The addresses that every connection in memory has.
pub const FLOW: Flow = Flow::new(
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1)), 50000),
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), 443),
);

/// The text that [`RULES`] blocks.
pub const KEYWORD: &str = "forbidden-word";

/// One rule, which blocks [`KEYWORD`] anywhere in a stream.
pub const RULES: &str = r#"drop tcp any any -> any any (content:"forbidden-word"; sid:1;)"#;

/// Both modes of blind inspection.
pub const MODES: [Mode; 2] = [Mode::Solo, Mode::Paired];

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

impl Default for Lab {
    /// An enforcing deployment of [`RULES`], with the compiler's default settings.
    fn default() -> Self {
        Self::screened(RULES, Privacy::ExactMatch)
    }
}

impl Lab {
    /// An enforcing deployment of rules in Suricata's syntax, under the paper's design.
    pub fn classic(rules: &str) -> Self {
        Self::under(&rule_set(rules), Enforcement::Exact, Choices::classic())
    }

    /// An enforcing deployment of rules in Suricata's syntax, under the `screened` profile.
    pub fn screened(rules: &str, privacy: Privacy) -> Self {
        Self::with(&rule_set(rules), Enforcement::Exact, |settings| {
            settings.choices.privacy = privacy
        })
    }

    /// An enforcing deployment of `public` and `secret` rules, at the privacy level `probable-cause`.
    pub fn public(public: &str, secret: &str) -> Self {
        let mut set = rule_set(secret);
        set.add_public_rules("public.rules", public);
        assert_eq!(set.bad_lines(), []);
        let lab = Self::probable_cause(&set, Enforcement::Exact, Choices::default());
        assert_eq!(lab.bundle.secret().unsupported, []);
        lab
    }

    /// A deployment of `set` under `choices`, at the privacy level `probable-cause`.
    pub fn probable_cause(set: &RuleSet, enforcement: Enforcement, mut choices: Choices) -> Self {
        choices.privacy = Privacy::ProbableCause;
        Self::under(set, enforcement, choices)
    }

    /// A deployment of `set` under `choices`.
    pub fn under(set: &RuleSet, enforcement: Enforcement, choices: Choices) -> Self {
        Self::with(set, enforcement, |settings| settings.choices = choices)
    }

    /// A deployment of `set`, compiled with the default settings as `change` modifies them.
    pub fn with(
        set: &RuleSet,
        enforcement: Enforcement,
        change: impl FnOnce(&mut Settings),
    ) -> Self {
        let (signing_key, middlebox_key) = (SecretKey::generate(), SecretKey::generate());
        let (now, events) = (Timestamp::now(), Events::default());
        let mut settings = Settings::new("lab", vec![middlebox_key.public()], now);
        change(&mut settings);
        let bundle = bb_compiler::compile(set, &settings, &signing_key).unwrap();
        let trust = Trust::new(signing_key.public(), "lab").with_privacy(settings.choices.privacy);
        let middlebox = bb_gateway::middlebox(&bundle, &middlebox_key, now).unwrap();
        let Parties { client, middlebox, server, site, .. } =
            Parties::new(&trust, middlebox, middlebox_key.public(), now);
        Self {
            client,
            server,
            middlebox,
            inspector: Inspector::new(&bundle, enforcement, EventLog::new(events.clone())),
            signing_key,
            middlebox_key,
            bundle,
            trust,
            site,
            events,
            now,
        }
    }

    /// Compiles another bundle for this deployment, as if at the time `issued`.
    pub fn sign(
        &self,
        rules: &str,
        issued: Timestamp,
        change: impl FnOnce(&mut Settings),
    ) -> Bundle {
        let mut settings = Settings::new("lab", vec![self.middlebox_key.public()], issued);
        change(&mut settings);
        bb_compiler::compile(&rule_set(rules), &settings, &self.signing_key).unwrap()
    }

    /// A middlebox for `bundle` that has stored nothing.
    pub fn new_middlebox(&self, bundle: &Bundle) -> Middlebox {
        bb_gateway::middlebox(bundle, &self.middlebox_key, self.now).unwrap()
    }

    /// A client that has stored nothing.
    pub fn new_client(&self) -> Client {
        Client::new(self.trust.clone(), self.site.client.clone())
    }

    /// Replaces both endpoints by new ones, which have the current `trust` and `site`.
    pub fn reset_endpoints(&mut self) {
        self.client = self.new_client();
        self.server = Server::new(self.trust.clone(), self.site.server.clone(), FLOW.server.port());
    }

    /// The middlebox and the inspector, as a gateway runs them.
    pub fn deployment(&self) -> Deployment {
        Deployment::new(self.middlebox.clone(), self.inspector.clone())
    }

    /// A connection that has not yet taken a step.
    pub fn connect(&self, mode: Mode) -> Connection {
        self.connect_judged(mode, self.judge())
    }

    /// A connection whose middlebox asks `judge`.
    pub fn connect_judged(&self, mode: Mode, judge: Box<dyn Judge>) -> Connection {
        let parties = Parties {
            client: self.client.clone(),
            middlebox: self.middlebox.clone(),
            middlebox_key: self.middlebox_key.public(),
            server: self.server.clone(),
            site: self.site.clone(),
            now: self.now,
        };
        parties.connect(mode, judge, FLOW.client.ip(), FLOW.server.port())
    }

    /// The judge that the real middlebox would give a connection.
    pub fn judge(&self) -> Box<dyn Judge> {
        self.judge_of(FLOW)
    }

    /// The judge that the real middlebox would give a connection with these addresses.
    pub fn judge_of(&self, flow: Flow) -> Box<dyn Judge> {
        self.inspector.judge(FlowLogContext {
            flow_id: 1,
            flow,
            carrier: Some("tls"),
            labels: Vec::new(),
        })
    }
}

/// Collects what `pick` returns for each frame that `connection` carries from now on.
pub fn record<T: 'static>(
    connection: &mut Connection,
    mut pick: impl FnMut(Hop, &Frame) -> Option<T> + 'static,
) -> Rc<RefCell<Vec<T>>> {
    let recorded = Rc::new(RefCell::new(Vec::new()));
    let shared = recorded.clone();
    connection.tamper(move |hop, frame| {
        shared.borrow_mut().extend(pick(hop, &frame));
        vec![frame]
    });
    recorded
}

/// A frame's encoding without its length, as [`Frame::decode`] reads it.
pub fn frame_body(frame: &Frame) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame.encode(&mut bytes);
    bytes.split_off(4)
}

/// Whether `needle` occurs in `haystack`.
pub fn contains(haystack: &[u8], needle: impl AsRef<[u8]>) -> bool {
    haystack.windows(needle.as_ref().len()).any(|window| window == needle.as_ref())
}

/// Asserts that each of `parts` occurs in `text`.
#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}

/// Parses rules, which must have no bad line.
pub fn rule_set(rules: &str) -> RuleSet {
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
        String::from_utf8(std::mem::take(&mut *self.0.lock())).unwrap()
    }
}

impl io::Write for Events {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
