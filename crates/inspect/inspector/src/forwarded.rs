//! Classifies, inspects and logs a connection whose packets are forwarded.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;

use bb_address::Target;
use bb_classifier::{Facts, Line, Protocol, Treatment, Via};
use bb_decrypt::tls::{Hello, Message};
use bb_decrypt::{Clear, limits, quic};
use bb_engine::{Enforcement, Flow, StreamPart};
use bb_https::{Error, Reason};
use bb_manifest::{Direction, PerDirection};

use crate::analysis::Analysis;
use crate::plan::Reach;
use crate::rules::Rules;
use crate::{Connection, Decision, Diversion, FirstBytes, Inspection, LiveSettings};

/// Judges one forwarded connection. After an error, none of it may pass.
pub struct Forwarded {
    connection: Arc<Connection>,
    is_tunnelled: bool,
    /// The inspection of the bytes as they are on the wire.
    wire: Inspection,
    /// Each decrypted stream's rules, and its ends.
    streams: BTreeMap<u64, (Rules, PerDirection<bool>)>,
    is_tls: bool,
    http3: Option<Rules>,
    has_rules: bool,
    has_keys: bool,
}

/// How a forwarded connection has been classified.
pub struct Classified {
    /// The policy line that the connection meets.
    pub line: Arc<Line>,
    /// A name lookup that must succeed before anything may pass.
    pub proof: Option<NameProof>,
    /// Whether a connection with the same addresses could have met a `shared-keys` line.
    pub may_share_keys: bool,
}

/// What the caller must look up: whether the client has gone to an address of the name that it gave.
pub struct NameProof {
    /// The server name that the client gave.
    pub target: Target,
    /// The address that the client has gone to.
    pub address: SocketAddr,
}

impl Forwarded {
    /// A connection that came in on `interface`, perhaps inside a tunnel. `None` if its client is not allowed.
    pub fn new(
        live: &LiveSettings,
        flow: Flow,
        interface: &str,
        is_tunnelled: bool,
        is_quic: bool,
    ) -> Option<Self> {
        let settings = live.latest();
        if !is_tunnelled && !live.admits(&settings, flow.client) {
            return None;
        }
        let diversion = Diversion { interface: interface.into(), original: flow.server, is_quic };
        Some(Self {
            connection: Connection::new(live.clone(), settings, flow.client, Some(diversion)),
            is_tunnelled,
            wire: Inspection::default(),
            streams: BTreeMap::new(),
            is_tls: false,
            http3: None,
            has_rules: false,
            has_keys: false,
        })
    }

    /// Classifies the connection by its client's first bytes.
    pub fn classify(&mut self, first_bytes: &FirstBytes) -> Result<Classified, Error> {
        let named = first_bytes.named(self.server().port())?;
        let mut facts = self.facts(named.clone(), first_bytes.protocol());
        first_bytes.add_to(&mut facts);
        self.is_tls = matches!(first_bytes, FirstBytes::Tls(_));
        self.adopt(facts, named.filter(|_| self.is_tls))
    }

    /// Classifies QUIC by its client's hello.
    pub fn classify_quic(&mut self, hello: &Hello) -> Result<Classified, Error> {
        let hello = FirstBytes::Tls(hello.clone().into());
        let mut facts = self.facts(hello.named(self.server().port())?, Protocol::Quic);
        hello.add_to(&mut facts);
        self.adopt(facts, None)
    }

    /// Classifies a connection whose client has sent no server name.
    pub fn classify_as(&mut self, protocol: Protocol) -> Result<Classified, Error> {
        self.adopt(self.facts(None, protocol), None)
    }

    /// Inspects a direction's next bytes as they are on the wire, and whether their sender `ends` it.
    pub fn handle_bytes(
        &mut self,
        direction: Direction,
        bytes: &[u8],
        ends: bool,
    ) -> Result<(), Error> {
        // The rules see SSH's version lines and offers, and TLS's hellos, but no more ciphertext.
        let is_looking = (self.is_tls || self.is_looking()) && !self.is_quic();
        self.wire.observe_bytes(direction, bytes, ends)?;
        let rules = self.wire.rules.as_mut().filter(|_| is_looking);
        rules.map_or(Ok(()), |rules| rules.handle_bytes(direction, bytes, ends))
    }

    /// Inspects what has been decrypted.
    pub fn inspect(&mut self, direction: Direction, clear: Clear) -> Result<(), Error> {
        if let (Clear::Message(Message::Hello(hello)), Some(analysis)) =
            (&clear, &mut self.wire.analysis)
        {
            analysis.add_quic_hello(hello.clone())?;
        }
        let (number, bytes) = match clear {
            _ if !self.has_rules => return Ok(()),
            Clear::Message(message) => {
                let Some(rules) = &mut self.wire.rules else { return Ok(()) };
                return rules.inspect_message(direction, message);
            }
            Clear::Data(number, bytes) => (number, Some(bytes)),
            Clear::End(number) | Clear::Cut(number) => (number, None),
        };
        if !self.streams.contains_key(&number) {
            // A channel that one side has ended and the other has forgotten would stay for good.
            (self.streams.len() <= 2 * limits::MAX_CHANNELS).then_some(()).ok_or(Reason::Limit)?;
            let rules = Rules::new(&self.connection, Reach::Anything)?;
            self.streams.insert(number, (rules, PerDirection::default()));
        }
        if let Some((rules, has_ended)) =
            self.streams.get_mut(&number).filter(|(_, ends)| !ends[direction])
        {
            has_ended[direction] = bytes.is_none();
            rules.handle_bytes(direction, bytes.as_deref().unwrap_or_default(), bytes.is_none())?;
            if has_ended[direction] && has_ended[direction.reverse()] && number != 0 {
                self.streams.remove(&number);
            }
        }
        Ok(())
    }

    /// Inspects what has been decrypted of HTTP/3.
    pub fn inspect_http3(&mut self, direction: Direction, clear: Clear) -> Result<(), Error> {
        let (stream, part) = match &clear {
            Clear::Data(stream, bytes)
                if self.has_rules && *stream != quic::Connection::DATAGRAMS =>
            {
                (*stream, StreamPart::Data(bytes))
            }
            Clear::End(stream) if self.has_rules => (*stream, StreamPart::End),
            Clear::Cut(stream) if self.has_rules => (*stream, StreamPart::Cut),
            _ => return self.inspect(direction, clear),
        };
        let rules = match &mut self.http3 {
            Some(rules) => rules,
            none => none.insert(Rules::new(&self.connection, Reach::Anything)?.for_http3()),
        };
        rules.inspect_stream(direction, stream, part)
    }

    /// Ends each stream that is still open in a direction that has ended cleanly.
    pub fn end_streams(&mut self, direction: Direction) -> Result<(), Error> {
        Vec::from_iter(self.streams.keys().copied())
            .into_iter()
            .try_for_each(|number| self.inspect(direction, Clear::End(number)))
    }

    /// Counts the connection as decrypted, the first time that it is called.
    pub fn note_keys(&mut self) {
        if !std::mem::replace(&mut self.has_keys, true) {
            self.connection.logs().metrics.count_keys("opened");
        }
    }

    /// Logs that the connection stays encrypted, with a short `name` and the full `cause`. Fails if its line
    /// blocks such connections.
    pub fn go_unkeyed(&mut self, name: &str, cause: &dyn Display) -> Result<(), Error> {
        let chosen =
            self.connection.decision().and_then(|decision| decision.line.sharing.blocks_unkeyed);
        let blocks =
            chosen.unwrap_or(self.connection.settings.inspector.enforcement != Enforcement::Alert);
        self.connection.logs().metrics.count_keys(name);
        self.connection.logs().note_sealed(&self.connection.log_context(), name, cause, blocks)?;
        if blocks { Err(Reason::Forbidden.into()) } else { Ok(()) }
    }

    /// Logs an anomaly called `name` that does not end the connection.
    pub fn note(&self, name: &str, reason: Option<&str>) -> Result<(), Error> {
        self.connection.note(name, reason.map(Into::into), false)
    }

    /// Logs why the connection is blocked, and returns the error for that.
    pub fn refuse(&self, name: &str, reason: &str) -> Error {
        _ = self.connection.note(name, Some(reason.into()), true);
        Reason::Forbidden.into()
    }

    /// Whether further bytes on the wire still need inspecting.
    pub fn is_looking(&self) -> bool {
        let decision = self.connection.decision();
        let reads_all = |decision: &Decision| {
            decision.line.tap.is_some()
                || (self.has_rules && !decision.facts.protocol.is_encrypted())
        };
        decision.is_none_or(reads_all)
            || self.wire.analysis.as_ref().is_some_and(Analysis::is_looking)
    }

    /// Logs that the connection's start was missed, and fails if that blocks it. A client can make the
    /// gateway forget a flow, so a line exempts it only with `protocol=running`, or if no `shared-keys` line
    /// could apply.
    pub fn miss_start(&mut self, classified: &Classified) -> Result<(), Error> {
        let is_exempt = classified.line.treatment != Treatment::SharedKeys
            && (classified.line.names_running() || !classified.may_share_keys);
        if is_exempt {
            Ok(())
        } else {
            self.go_unkeyed("missed_start", &"it began before the gateway knew it")
        }
    }

    /// Ends the inspection, as the kernel forwards the rest of the connection.
    pub fn offload(mut self) {
        if let Some(analysis) = &mut self.wire.analysis {
            analysis.is_offloaded = true;
        }
    }

    /// Ends the connection for `error`, and logs that unless the cause is in the log already.
    pub fn fail(self, error: Error) {
        self.connection.conclude(Err(error));
    }

    fn is_quic(&self) -> bool {
        self.connection.diversion.as_ref().is_some_and(|diversion| diversion.is_quic)
    }

    fn server(&self) -> SocketAddr {
        self.connection.log_context().flow.server
    }

    fn facts(&self, named: Option<Target>, protocol: Protocol) -> Facts {
        self.connection.facts(named.unwrap_or_else(|| self.server().into()), Via::Inline, protocol)
    }

    /// With a `name`, the connection must stay TLS for that server.
    fn adopt(&mut self, facts: Facts, name: Option<Target>) -> Result<Classified, Error> {
        let (connection, latest, address) =
            (self.connection.clone(), self.connection.latest(), self.server());
        let mut decision = Decision::new(latest.clone(), facts, Some(address.ip()));
        let is_proxied = matches!(decision.line.treatment, Treatment::Blind | Treatment::Split);
        if is_proxied && self.is_tunnelled {
            // Nothing in a tunnel can be proxied.
            decision.line = Line::sharing_keys().into();
        }
        let decision = connection.adopt_unlinked(decision)?;
        if is_proxied && !self.is_tunnelled && self.is_quic() {
            return Err(self
                .refuse("quic_refused", "its mode is for TCP, to which its client can fall back"));
        } else if is_proxied && !self.is_tunnelled {
            return Err(connection.refuse_path());
        }
        let is_named_only = !latest.policy.allows_address(address.ip());
        if is_named_only && !latest.policy.allows_name(&decision.facts.target) {
            return Err(Reason::DestinationRefused.into());
        }
        connection.establish(address, decision.line.treatment.to_string());
        (self.wire, self.has_rules) =
            (Inspection::new(&connection, decision, name)?, decision.runs_rules());
        let needs_proof = is_named_only || decision.needs_name_proof();
        let may_share_keys =
            self.is_tunnelled || decision.settings.classifier.may_share_keys(&decision.facts);
        let proof =
            needs_proof.then(|| NameProof { target: decision.facts.target.clone(), address });
        Ok(Classified { line: decision.line.clone(), may_share_keys, proof })
    }
}

/// Whatever is unfinished is judged as it stands.
impl Drop for Forwarded {
    fn drop(&mut self) {
        let streams = self.streams.values_mut().map(|(rules, _)| rules);
        streams.chain(&mut self.wire.rules).chain(&mut self.http3).for_each(Rules::cut);
    }
}
