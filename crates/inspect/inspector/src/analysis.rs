//! Analyses a connection's metadata: its handshake, its sizes and its timing. The results are EVE's `tls` and
//! `flow` events, and an application label.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bb_classifier::{Facts, Protocol, Treatment, Trigger};
use bb_decrypt::tls::{Hello, Message, RecordSizes, version_name};
use bb_engine::{Certificate, FlowLogContext, fingerprint};
use bb_manifest::{Direction, PerDirection};
use serde_json::{Map, Value, json};

use crate::first_bytes::{learn_from_hello, texts};
use crate::{Connection, Decision, Error, Settings};

pub struct Analysis {
    connection: Arc<Connection>,
    settings: Arc<Settings>,
    facts: Facts,
    label: Option<String>,
    /// Whether metadata is analysed. If not, only bytes are counted.
    reads_metadata: bool,
    /// Whether it is only logged. The connection then gets no label, and its records are not measured.
    only_logs: bool,
    /// The `tls` event, until it is logged.
    tls: Option<Map<String, Value>>,
    records: PerDirection<RecordSizes>,
    /// For each of `facts.sizes`, the time since the connection's start.
    milliseconds: Vec<u128>,
    start: SystemTime,
    bytes: PerDirection<u64>,
    has_ended: PerDirection<bool>,
    /// Whether the kernel forwards the rest of the connection, uncounted.
    pub is_offloaded: bool,
}

impl Analysis {
    pub fn new(connection: &Arc<Connection>, decision: &Decision) -> Self {
        let reads_metadata = decision.line.treatment != Treatment::Pass;
        let is_tls = matches!(decision.facts.protocol, Protocol::Tls | Protocol::Quic);
        Self {
            connection: connection.clone(),
            settings: decision.settings.clone(),
            facts: decision.facts.clone(),
            label: None,
            reads_metadata,
            only_logs: false,
            tls: (reads_metadata && is_tls).then(Map::new),
            records: PerDirection::default(),
            milliseconds: Vec::new(),
            start: connection.logs().now(),
            bytes: PerDirection::default(),
            has_ended: PerDirection::default(),
            is_offloaded: false,
        }
    }

    /// The analysis of a blind connection, for the log of connections.
    pub fn for_log(connection: &Arc<Connection>, decision: &Decision) -> Self {
        let mut analysis = Self::new(connection, decision);
        analysis.only_logs = true;
        analysis
    }

    /// Logs the gateway's own handshake with the server, which has succeeded. From then on it only counts.
    pub fn open(
        &mut self,
        version: u16,
        protocol: Option<&[u8]>,
        certificates: &[u8],
    ) -> Result<(), Error> {
        self.add([("version", version_name(version).into())]);
        self.add(protocol.map(|protocol| ("server_alpns", json!(texts(&[protocol])))));
        self.describe(Message::Certificates(certificates.into()));
        (self.reads_metadata, self.facts.sizes, self.milliseconds) = Default::default();
        self.bytes = PerDirection::default();
        self.relabel().and(self.log_tls())
    }

    pub fn add_quic_hello(&mut self, hello: Box<Hello>) -> Result<(), Error> {
        let is_last = hello.is_servers && !hello.is_retry();
        self.describe(Message::Hello(hello));
        self.relabel()?;
        if is_last { self.log_tls() } else { Ok(()) }
    }

    /// Whether more bytes could add anything but their count.
    pub fn is_looking(&self) -> bool {
        self.reads_metadata && (self.tls.is_some() || self.measures())
    }

    fn measures(&self) -> bool {
        !self.only_logs && self.facts.sizes.len() < Facts::MAX_SIZES
    }

    /// Whether the messages of a TLS handshake over TCP are still wanted.
    pub fn reads_handshake(&self) -> bool {
        self.tls.is_some() && self.facts.protocol == Protocol::Tls
    }

    fn describe(&mut self, message: Message) {
        match message {
            Message::Hello(hello) => {
                let (text, hash) = fingerprint::ja3(&hello);
                let ja3 = json!({ "hash": hash, "string": text });
                let protocols =
                    (!hello.protocols.is_empty()).then(|| json!(texts(&hello.protocols)));
                if hello.is_servers {
                    let version = hello.chosen_version.unwrap_or(hello.legacy_version);
                    self.add([("version", version_name(version).into()), ("ja3s", ja3)]);
                    self.add(protocols.map(|protocols| ("server_alpns", protocols)));
                } else {
                    learn_from_hello(&mut self.facts, &hello);
                    let name = hello.server_name.as_deref().map(String::from_utf8_lossy);
                    self.add(name.map(|name| ("sni", json!(name))));
                    self.add([("ja3", ja3), ("ja4", json!(self.facts.ja4))]);
                    self.add(protocols.map(|protocols| ("client_alpns", protocols)));
                }
            }
            Message::Certificates(list) => {
                let Some(first) = Certificate::first_of(&list) else { return };
                let [not_before, not_after] = first.validity.map(date);
                self.add([
                    ("subject", json!(first.subject)),
                    ("issuerdn", json!(first.issuer)),
                    ("subjectaltname", json!(first.names)),
                    ("serial", json!(first.serial)),
                    ("fingerprint", json!(first.fingerprint)),
                    ("notbefore", not_before),
                    ("notafter", not_after),
                ]);
                (self.facts.subject, self.facts.issuer) = (Some(first.subject), Some(first.issuer));
            }
            Message::Other(_) => {}
        }
    }

    fn add(&mut self, fields: impl IntoIterator<Item = (&'static str, Value)>) {
        if let Some(tls) = &mut self.tls {
            tls.extend(fields.into_iter().map(|(key, value)| (key.into(), value)));
        }
    }

    fn measure(&mut self, direction: Direction, mut bytes: &[u8]) {
        let time = self.connection.logs().now().duration_since(self.start).unwrap_or_default();
        while !bytes.is_empty() && self.measures() {
            let size = match self.facts.protocol {
                Protocol::Tls => self.records[direction].next(&mut bytes),
                _ => Some(std::mem::take(&mut bytes).len()),
            };
            let sign = if direction == Direction::ToServer { 1 } else { -1 };
            self.facts.sizes.extend(size.map(|size| sign * size as i32));
            self.milliseconds.resize(self.facts.sizes.len(), time.as_millis());
        }
    }

    fn relabel(&mut self) -> Result<(), Error> {
        let label = self.settings.classifier.label(&self.facts).filter(|_| !self.only_logs);
        let Some(label) = label.filter(|&label| Some(label) != self.label.as_deref()) else {
            return Ok(());
        };
        self.label = Some(label.into());
        self.connection.reclassify(Trigger::Label(label.into()))
    }

    /// Logs the `tls` event, unless that has been done.
    pub fn log_tls(&mut self) -> Result<(), Error> {
        let Some(tls) = self.tls.take().filter(|tls| !tls.is_empty()) else { return Ok(()) };
        let ech = self.facts.has_ech.then(|| ("blindbox_ech", "offered".into()));
        self.log("tls", tls.into(), ech)
    }

    fn log(
        &self,
        kind: &str,
        details: Value,
        own: impl IntoIterator<Item = (&'static str, String)>,
    ) -> Result<(), Error> {
        let (mut eve, logs) = (self.connection.log_context(), self.connection.logs());
        eve.labels.extend(
            self.label.clone().map(|label| ("blindbox_label", label)).into_iter().chain(own),
        );
        logs.write(eve.record(logs.now(), kind, details))
    }

    /// Counts and measures a direction's next bytes, which complete the handshake's `messages`.
    pub fn handle_bytes(
        &mut self,
        direction: Direction,
        bytes: &[u8],
        ends: bool,
        messages: Vec<Message>,
    ) -> Result<(), Error> {
        self.bytes[direction] += bytes.len() as u64;
        self.has_ended[direction] |= ends;
        if !self.is_looking() {
            return Ok(());
        }
        self.measure(direction, bytes);
        for message in messages {
            let is_clients = matches!(&message, Message::Hello(hello) if !hello.is_servers);
            // A client's own certificate is not the server's.
            if self.reads_handshake() && is_clients == (direction == Direction::ToServer) {
                self.describe(message);
            }
        }
        self.relabel()
    }
}

impl Drop for Analysis {
    fn drop(&mut self) {
        _ = self.log_tls();
        let end = self.connection.logs().now();
        let is_closed = Direction::BOTH.iter().all(|&direction| self.has_ended[direction]);
        let flow = json!({
            "bytes_toserver": self.bytes[Direction::ToServer],
            "bytes_toclient": self.bytes[Direction::ToClient],
            "start": FlowLogContext::timestamp(self.start),
            "end": FlowLogContext::timestamp(end),
            "age": end.duration_since(self.start).unwrap_or_default().as_secs(),
            "state": if self.is_offloaded { "bypassed" } else { "closed" },
            "reason": if is_closed { "shutdown" } else { "forced" },
        });
        let size = |size: &i32| format!("{}{}", if *size > 0 { 'c' } else { 's' }, size.abs());
        let series = [
            ("blindbox_sizes", Vec::from_iter(self.facts.sizes.iter().map(size)).join(",")),
            (
                "blindbox_milliseconds",
                Vec::from_iter(self.milliseconds.iter().map(u128::to_string)).join(","),
            ),
        ];
        _ = self.log("flow", flow, series.into_iter().filter(|(_, text)| !text.is_empty()));
    }
}

fn date(seconds: i64) -> Value {
    const END_OF_9999: i64 = 253_402_300_799;
    let time = UNIX_EPOCH + Duration::from_secs(seconds.clamp(0, END_OF_9999).unsigned_abs());
    json!(FlowLogContext::timestamp(time).split('.').next())
}
