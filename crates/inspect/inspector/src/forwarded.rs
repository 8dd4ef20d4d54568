//! Classifies, inspects and logs a connection whose packets are forwarded.

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;

use bb_address::Target;
use bb_classifier::{Facts, Line, Protocol, Treatment, Via};
use bb_decrypt::tls::{Hello, Message};
use bb_decrypt::{Clear, limits};
use bb_engine::{Enforcement, Flow};
use bb_manifest::{Block, Direction};
use bb_page::Page;

use crate::analysis::Analysis;
use crate::plan::Reach;
use crate::rules::Rules;
use crate::{
    Connection, Decision, Diversion, Error, FirstBytes, Inspection, LiveSettings, StreamInspector,
    Streams,
};

/// Judges one forwarded connection. After an error, none of it may pass.
pub struct Forwarded {
    connection: Arc<Connection>,
    is_tunnelled: bool,
    /// The inspection of the bytes as they are on the wire.
    wire: Inspection,
    streams: Streams<Rules>,
    is_tls: bool,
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
        let diversion = Diversion { interface: interface.into(), original: flow.server, is_quic };
        Some(Self {
            connection: Connection::admit(
                live,
                live.latest(),
                flow.client,
                Some(diversion),
                is_tunnelled,
            )?,
            is_tunnelled,
            wire: Inspection::default(),
            streams: Streams::default(),
            is_tls: false,
            has_rules: false,
            has_keys: false,
        })
    }

    /// Classifies the connection by its client's first bytes.
    pub fn classify(&mut self, first_bytes: FirstBytes) -> Result<Classified, Error> {
        let named = first_bytes.named(self.server().port())?;
        let mut facts = self.facts(named.clone(), first_bytes.protocol());
        first_bytes.add_to(&mut facts);
        self.is_tls = matches!(first_bytes, FirstBytes::Tls(..));
        let classified = self.adopt(facts, named.filter(|_| self.is_tls))?;
        self.wire = std::mem::take(&mut self.wire).after(first_bytes);
        Ok(classified)
    }

    /// Classifies QUIC by its client's hello.
    pub fn classify_quic(&mut self, hello: &Hello) -> Result<Classified, Error> {
        let hello = FirstBytes::Tls(hello.clone().into(), Box::default());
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

    /// Inspects what has been decrypted, of a connection that `is_http3` or not.
    pub fn inspect(
        &mut self,
        direction: Direction,
        clear: Clear,
        is_http3: bool,
    ) -> Result<(), Error> {
        if let Clear::Message(message) = clear {
            if let (Message::Hello(hello), Some(analysis)) = (&message, &mut self.wire.analysis) {
                analysis.add_quic_hello(hello.clone())?;
            }
            let rules = self.wire.rules.as_mut().filter(|_| self.has_rules);
            return rules.map_or(Ok(()), |rules| rules.inspect_message(direction, message));
        } else if !self.has_rules {
            return Ok(());
        }
        // A channel that one side has ended and the other has forgotten would stay for good.
        let has_room = self.streams.open.len() <= 2 * limits::MAX_CHANNELS;
        self.streams.inspect(direction, &clear, is_http3, |is_http3| {
            has_room.then_some(()).ok_or(Error::Limit)?;
            Ok(Rules::new(&self.connection, Reach::Anything).with_http3(is_http3))
        })
    }

    /// Ends each stream that is still open in a direction that has ended cleanly.
    pub fn end_streams(&mut self, direction: Direction) -> Result<(), Error> {
        let numbers = Vec::from_iter(self.streams.open.keys().flatten().copied());
        numbers
            .into_iter()
            .try_for_each(|number| self.inspect(direction, Clear::End(number), false))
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
        if blocks { Err(Error::Forbidden) } else { Ok(()) }
    }

    /// The page for a block of this connection.
    pub fn block_page(&self, block: Block) -> Page {
        Page {
            note: "The gateway read this traffic with the keys that you share.",
            ..self.connection.block_page(block)
        }
    }

    /// Logs an anomaly called `name` that does not end the connection.
    pub fn note(&self, name: &str, reason: Option<&str>) -> Result<(), Error> {
        self.connection.note(name, reason.map(Into::into), false)
    }

    /// Logs why the connection is blocked, and returns the error for that.
    pub fn refuse(&self, name: &str, reason: &str) -> Error {
        _ = self.connection.note(name, Some(reason.into()), true);
        Error::Forbidden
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
            return Err(Error::DestinationRefused);
        }
        connection.establish(address, decision.line.treatment.to_string());
        if decision.safe_target.is_some() {
            connection.note(
                "bypass.safe_search",
                Some("forwarded packets cannot be sent to another address".into()),
                false,
            )?;
        }
        (self.wire, self.has_rules) =
            (Inspection::new(&connection, decision, name), decision.runs_rules());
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
        self.streams.iter_mut().chain(&mut self.wire.rules).for_each(Rules::cut);
    }
}
