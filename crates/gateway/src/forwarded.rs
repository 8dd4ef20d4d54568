//! A connection whose packets are forwarded, as the classifier, the rules and the log know it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use bb_classifier::{Facts, Line, Protocol, Treatment, Via};
use bb_decrypt::tls::{Hello, Message};
use bb_decrypt::{Clear, limits, quic};
use bb_engine::{Enforcement, Flow, StreamPart};
use bb_https::{Error, Reason, Target};
use bb_manifest::{Direction, PerDirection, Timestamp};
use futures_util::future::BoxFuture;

use crate::analysis::{self, Analysis};
use crate::connection::{Connection, Diversion, Server};
use crate::decision::Decision;
use crate::pass_through::NameCheck;
use crate::stages::{Mirroring, Reach, Rules, Stage};
use crate::{Gateway, Opening};

/// Judges one forwarded connection. After an error, none of it may pass.
pub struct Forwarded {
    connection: Arc<Connection>,
    is_tunnelled: bool,
    analysis: Option<Analysis>,
    /// What else is shown the bytes as they are on the wire.
    stages: Vec<Box<dyn Stage>>,
    outer: Option<Rules>,
    /// Each decrypted stream's rules, and its ends.
    streams: BTreeMap<u64, (Rules, PerDirection<bool>)>,
    is_tls: bool,
    http3: Option<Rules>,
    has_rules: bool,
    has_keys: bool,
}

/// The classifier's word.
pub struct Classified {
    /// The line that it meets.
    pub line: Arc<Line>,
    /// Until this has succeeded, nothing may pass.
    pub proof: Option<NameProof>,
    /// Whether, with the same addresses, it could have met a `shared-keys` line.
    pub may_share_keys: bool,
}

/// Looks a server's name up, and succeeds if the client has gone to one of its addresses.
pub type NameProof = BoxFuture<'static, Result<(), Reason>>;

impl Forwarded {
    /// One that came in on `interface`, perhaps inside a tunnel. `None` if its client is not allowed.
    pub fn new(
        gateway: &Gateway,
        flow: Flow,
        interface: &str,
        is_tunnelled: bool,
        is_quic: bool,
    ) -> Option<Self> {
        let (deployment, client) = (gateway.deployment(), flow.client);
        if !is_tunnelled && !deployment.policy.admits(client.ip()) {
            gateway.refuse(client, "not_allowed", &"allow_clients does not have its address");
            return None;
        }
        let diversion = Diversion { interface: interface.into(), original: flow.server, is_quic };
        Some(Self {
            connection: Connection::new(
                gateway.clone(),
                deployment,
                None,
                (client, client),
                Some(diversion),
            ),
            is_tunnelled,
            analysis: None,
            stages: Vec::new(),
            outer: None,
            streams: BTreeMap::new(),
            is_tls: false,
            http3: None,
            has_rules: false,
            has_keys: false,
        })
    }

    /// Classifies it by what its client says first.
    pub fn classify(&mut self, opening: &Opening) -> Result<Classified, Error> {
        let named = opening.named(self.server().port())?;
        let mut facts = self.facts(named.clone(), opening.protocol());
        if let Opening::Tls(hello) = opening {
            analysis::learn(&mut facts, hello);
            self.is_tls = true;
            self.stages.extend(named.map(|named| Box::new(NameCheck::new(named)) as _));
        }
        self.adopt(facts)
    }

    /// Classifies QUIC by its client's hello.
    pub fn classify_quic(&mut self, hello: &Hello) -> Result<Classified, Error> {
        let mut facts = self
            .facts(Opening::Tls(hello.clone().into()).named(self.server().port())?, Protocol::Quic);
        analysis::learn(&mut facts, hello);
        self.adopt(facts)
    }

    /// Classifies one whose client has said nothing that names a server.
    pub fn classify_as(&mut self, protocol: Protocol) -> Result<Classified, Error> {
        self.adopt(self.facts(None, protocol))
    }

    /// Takes a direction's next bytes as they are on the wire, and whether their sender `ends` it.
    pub fn carry(&mut self, direction: Direction, bytes: &[u8], ends: bool) -> Result<(), Error> {
        self.stages.iter_mut().try_for_each(|stage| stage.carry(direction, bytes, ends))?;
        // The rules see SSH's version lines and offers, and TLS's hellos, but no more ciphertext.
        let is_looking = (self.is_tls || self.is_looking()) && !self.is_quic();
        self.analysis.iter_mut().try_for_each(|analysis| analysis.carry(direction, bytes, ends))?;
        self.outer
            .iter_mut()
            .filter(|_| is_looking)
            .try_for_each(|rules| rules.carry(direction, bytes, ends))
    }

    /// Takes what has been decrypted.
    pub fn inspect(&mut self, direction: Direction, clear: Clear) -> Result<(), Error> {
        if let (Clear::Message(Message::Hello(hello)), Some(analysis)) =
            (&clear, &mut self.analysis)
        {
            analysis.hear(hello.clone())?;
        }
        let (number, bytes) = match clear {
            _ if !self.has_rules => return Ok(()),
            Clear::Message(message) => {
                return self
                    .outer
                    .as_mut()
                    .map_or(Ok(()), |rules| rules.take_message(direction, message));
            }
            Clear::Data(number, bytes) => (number, Some(bytes)),
            Clear::End(number) | Clear::Cut(number) => (number, None),
        };
        if !self.streams.contains_key(&number) {
            // A channel that one side has ended and the other has forgotten would stay for good.
            (self.streams.len() <= 2 * limits::MAX_CHANNELS).then_some(()).ok_or(Reason::Limit)?;
            self.streams.insert(
                number,
                (Rules::new(&self.connection, Reach::Anything)?, PerDirection::default()),
            );
        }
        if let Some((rules, has_ended)) =
            self.streams.get_mut(&number).filter(|(_, ends)| !ends[direction])
        {
            has_ended[direction] = bytes.is_none();
            rules.carry(direction, bytes.as_deref().unwrap_or_default(), bytes.is_none())?;
            if has_ended[direction] && has_ended[direction.reverse()] && number != 0 {
                self.streams.remove(&number);
            }
        }
        Ok(())
    }

    /// The same, where the streams are those of HTTP/3.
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
        rules.take_stream(direction, stream, part)
    }

    /// Takes the clean end of the connection's direction, as that of any stream that is still open in it.
    pub fn end_streams(&mut self, direction: Direction) -> Result<(), Error> {
        Vec::from_iter(self.streams.keys().copied())
            .into_iter()
            .try_for_each(|number| self.inspect(direction, Clear::End(number)))
    }

    /// Notes that keys have opened something.
    pub fn note_keys(&mut self) {
        if !std::mem::replace(&mut self.has_keys, true) {
            self.connection.logs().metrics.count_keys("opened");
        }
    }

    /// Logs that it stays encrypted, with one word for the cause and then the whole of it. Fails if its
    /// line blocks it for that.
    pub fn go_unkeyed(&mut self, name: &str, cause: &dyn Display) -> Result<(), Error> {
        let chosen = self
            .connection
            .decision
            .get()
            .and_then(|decision| decision.line.sharing.blocks_unkeyed);
        let blocks = chosen
            .unwrap_or(self.connection.deployment.inspector.enforcement != Enforcement::Alert);
        self.connection.logs().metrics.count_keys(name);
        self.connection.logs().note_sealed(&self.connection.eve(), name, cause, blocks)?;
        if blocks { Err(Reason::Forbidden.into()) } else { Ok(()) }
    }

    /// Logs what befell it.
    pub fn note(&self, name: &str, reason: Option<&str>) -> Result<(), Error> {
        self.connection.note(name, reason.map(Into::into), false)
    }

    /// Logs why it is blocked, and gives the error for that.
    pub fn refuse(&self, name: &str, reason: &str) -> Error {
        _ = self.connection.note(name, Some(reason.into()), true);
        Reason::Forbidden.into()
    }

    /// Whether more of its bytes on the wire could lead to anything.
    pub fn is_looking(&self) -> bool {
        let decision = self.connection.decision.get();
        let reads_all = |decision: &Decision| {
            decision.line.tap.is_some()
                || (self.has_rules && !decision.facts.protocol.is_encrypted())
        };
        decision.is_none_or(reads_all) || self.analysis.as_ref().is_some_and(Analysis::is_looking)
    }

    /// Logs that its start was missed, and fails if it is blocked for that. Only a line that says so, or that
    /// no `shared-keys` line competes with, is taken at its word: a client can have the gateway forget it.
    pub fn miss_start(&mut self, classified: &Classified) -> Result<(), Error> {
        let is_exempt = classified.line.treatment != Treatment::SharedKeys
            && (classified.line.names_running() || !classified.may_share_keys);
        if is_exempt {
            Ok(())
        } else {
            self.go_unkeyed("missed_start", &"it began before the gateway knew it")
        }
    }

    /// Ends it, as the kernel carries the rest.
    pub fn offload(mut self) {
        self.analysis.iter_mut().for_each(|analysis| analysis.is_offloaded = true);
    }

    /// Ends it for `error`, and logs that unless its cause is in the log already.
    pub fn fail(self, error: Error) {
        self.connection.conclude(Err(error));
    }

    fn is_quic(&self) -> bool {
        self.connection.diversion.as_ref().is_some_and(|diversion| diversion.is_quic)
    }

    fn server(&self) -> std::net::SocketAddr {
        self.connection.eve().flow.server
    }

    fn facts(&self, named: Option<Target>, protocol: Protocol) -> Facts {
        self.connection.facts(named.unwrap_or_else(|| self.server().into()), Via::Inline, protocol)
    }

    fn adopt(&mut self, facts: Facts) -> Result<Classified, Error> {
        let (connection, latest, address) =
            (self.connection.clone(), self.connection.latest(), self.server());
        if connection.aim_at(&facts.target) {
            return Err(Reason::OnlyPaired.into());
        } else if latest.middlebox.manifest().expires <= Timestamp::now() {
            return Err(Reason::ManifestRefused.into());
        }
        let mut decision = Decision::new(latest.steering.clone(), facts, Some(address.ip()));
        let is_proxied = matches!(decision.line.treatment, Treatment::Blind | Treatment::Split);
        if is_proxied && self.is_tunnelled {
            // Nothing in a tunnel can be proxied.
            decision.line = Line::sharing_keys().into();
        }
        let decision = connection.adopt(decision)?;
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
        let mode = decision.line.treatment.to_string();
        connection.settle(Server { address, mode });
        self.equip(decision)?;
        let (line, target, asker) =
            (decision.line.clone(), decision.facts.target.clone(), connection.clone());
        let proof = async move {
            let route = asker.route(&latest.policy, Some(address.ip()));
            route.finds(&target, address).await?.then_some(()).ok_or(Reason::WrongName)
        };
        let needs_proof = is_named_only || decision.needs_name_proof();
        let may_share_keys =
            self.is_tunnelled || decision.steering.classifier.may_share_keys(&decision.facts);
        Ok(Classified { line, may_share_keys, proof: needs_proof.then(|| Box::pin(proof) as _) })
    }

    fn equip(&mut self, decision: &Decision) -> Result<(), Error> {
        let (connection, line) = (&self.connection, &decision.line);
        if line.treatment == Treatment::Pass {
            self.analysis = Some(Analysis::counting(connection, decision));
            return Ok(());
        }
        self.stages
            .extend(decision.tap().map(|tap| Box::new(Mirroring::new(connection, &tap)) as _));
        (self.analysis, self.has_rules) =
            (Some(Analysis::new(connection, decision)), !line.skips_rules);
        let reach = match (line.treatment, decision.facts.protocol) {
            (Treatment::SharedKeys, Protocol::Tls) | (_, Protocol::Quic) => Some(Reach::Handshake),
            (_, Protocol::Tls) => Some(Reach::ClearPartOfTls),
            (_, protocol) => {
                (!protocol.is_encrypted() || protocol == Protocol::Ssh).then_some(Reach::Anything)
            }
        };
        self.outer = reach
            .filter(|_| self.has_rules)
            .map(|reach| Rules::new(connection, reach))
            .transpose()?;
        Ok(())
    }
}

/// Whatever is unfinished is judged as it stands.
impl Drop for Forwarded {
    fn drop(&mut self) {
        let streams = self.streams.values_mut().map(|(rules, _)| rules);
        streams.chain(&mut self.outer).chain(&mut self.http3).for_each(Stage::cut);
    }
}
