use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bb_address::Target;
use bb_https::wire::Waiting;
use bb_https::{BlockScope, Judge, TagJudge};
use bb_manifest::{Direction, Previewing, Reading};

use crate::analysis::Analysis;
use crate::checks::{HeadCheck, NameCheck, SafeSearchCheck};
use crate::mirroring::Mirroring;
use crate::plan::{Plan, Reach};
use crate::rules::Rules;
use crate::{Connection, Decision, Error, FirstBytes, HandshakeReader, StreamInspector, Tap};

/// The checks, taps, analysis and rules that see a connection's bytes before they pass, in that order.
#[derive(Default)]
pub struct Inspection {
    /// The checks of names and the analysis share this reader.
    handshake: HandshakeReader,
    name_check: Option<NameCheck>,
    safe_search_check: Option<SafeSearchCheck>,
    head_check: Option<HeadCheck>,
    /// Taps come before the rules, so that they are shown what is blocked too.
    taps: Vec<Mirroring>,
    pub(crate) analysis: Option<Analysis>,
    pub(crate) rules: Option<Rules>,
}

impl Inspection {
    /// Inspects bytes as they are on the wire. With a `name`, they must be TLS for that server.
    ///
    /// The first call for a bundle can take a while, as it indexes the rules for plaintext.
    pub fn new(connection: &Arc<Connection>, decision: &Decision, name: Option<Target>) -> Self {
        let plan = Plan::of(decision);
        let tap = decision.tap().filter(|_| plan.is_tapped);
        Self {
            handshake: HandshakeReader::default(),
            name_check: name.map(NameCheck::new),
            safe_search_check: SafeSearchCheck::of(connection, decision),
            head_check: plan.checks_head.then(HeadCheck::default),
            taps: Vec::from_iter(tap.map(|tap| Mirroring::new(connection, tap))),
            analysis: plan.is_analysed.then(|| match plan.rules {
                Some(Reach::HttpOnly) => Analysis::for_log(connection, decision),
                _ => Analysis::new(connection, decision),
            }),
            rules: plan.rules.map(|reach| Rules::new(connection, reach)),
        }
    }

    /// What a blind connection needs beside its rules, if anything: its `tls` and `flow` events, and SafeSearch.
    pub(crate) fn of_blind(connection: &Arc<Connection>, decision: &Decision) -> Option<Self> {
        let is_logged = decision.settings.policy.logs_connections;
        let analysis = is_logged.then(|| Analysis::for_log(connection, decision));
        let safe_search_check = SafeSearchCheck::of(connection, decision);
        (is_logged || safe_search_check.is_some()).then(|| Self {
            analysis,
            safe_search_check,
            ..Self::default()
        })
    }

    /// Reads the handshake with the reader that has told the connection's protocol. The inspection must still
    /// be given the connection's bytes from the first.
    pub fn after(self, first_bytes: FirstBytes) -> Self {
        match first_bytes {
            FirstBytes::Tls(_, handshake) if self.reads_handshake() => {
                Self { handshake: *handshake, ..self }
            }
            _ => self,
        }
    }

    /// Inspects the plaintext of a split connection, and copies it to `taps`. `handshake` is the
    /// inspection of its TLS handshake, if it had one.
    pub fn of_plaintext(
        connection: &Arc<Connection>,
        decision: &Decision,
        handshake: Option<Self>,
        taps: impl IntoIterator<Item = Arc<dyn Tap>>,
    ) -> Self {
        let analysis = (handshake.and_then(|handshake| handshake.analysis))
            .unwrap_or_else(|| Analysis::new(connection, decision));
        Self {
            taps: taps.into_iter().map(|tap| Mirroring::new(connection, &tap)).collect(),
            analysis: Some(analysis),
            rules: decision.runs_rules().then(|| Rules::new(connection, Reach::Anything)),
            ..Self::default()
        }
    }

    /// Inspects the gateway's own handshake with the server of a split connection, which has succeeded.
    pub fn inspect_server_handshake(
        &mut self,
        version: u16,
        protocol: Option<&[u8]>,
        certificates: &[u8],
    ) -> Result<(), Error> {
        self.analysis
            .iter_mut()
            .try_for_each(|analysis| analysis.open(version, protocol, certificates))?;
        self.rules.iter_mut().try_for_each(|rules| rules.inspect_certificates(certificates))
    }

    /// If uploads should wait whole for their verdicts, returns a flag that the log goes by. The caller must
    /// then hold them behind this inspection, and clear the flag once it lets one go early.
    pub fn hold_uploads(&mut self) -> Option<Arc<AtomicBool>> {
        let rules = self.rules.as_mut().filter(|rules| rules.previewing() == Previewing::Held)?;
        Some(rules.recorder.uploads.is_held.get_or_insert_with(|| Arc::new(true.into())).clone())
    }

    /// The taps that get a copy. A relay waits for their [room](Tap::room) before it reads more.
    pub fn taps(&self) -> Vec<Arc<dyn Tap>> {
        self.taps.iter().map(|mirroring| mirroring.tap.clone()).collect()
    }

    /// Inspects a direction's next bytes, and its end if it `ends` there.
    pub fn inspect(&mut self, direction: Direction, bytes: &[u8], ends: bool) -> Result<(), Error> {
        self.observe_bytes(direction, bytes, ends)?;
        self.rules.iter_mut().try_for_each(|rules| rules.handle_bytes(direction, bytes, ends))
    }

    fn reads_handshake(&self) -> bool {
        self.name_check.is_some()
            || self.safe_search_check.is_some()
            || self.analysis.as_ref().is_some_and(Analysis::reads_handshake)
    }

    /// Shows a direction's next bytes to all but the rules.
    pub(crate) fn observe_bytes(
        &mut self,
        direction: Direction,
        bytes: &[u8],
        ends: bool,
    ) -> Result<(), Error> {
        let mut messages = Vec::new();
        // The rules report a handshake that cannot be read.
        let is_readable =
            !self.reads_handshake() || self.handshake.read(direction, bytes, &mut messages);
        if let Some(check) = &mut self.name_check {
            is_readable.then_some(()).ok_or(Error::PassThroughRefused)?;
            let mut clients = messages.iter().filter(|_| direction == Direction::ToServer);
            clients.try_for_each(|message| check.handle_message(message))?;
        }
        if let (Some(check), Direction::ToServer) = (&self.safe_search_check, direction) {
            messages.iter().try_for_each(|message| check.handle_message(message))?;
        }
        self.head_check.iter_mut().try_for_each(|check| check.handle_bytes(direction, bytes))?;
        self.taps.iter_mut().try_for_each(|tap| tap.handle_bytes(direction, bytes, ends))?;
        let Some(analysis) = &mut self.analysis else { return Ok(()) };
        analysis.handle_bytes(direction, bytes, ends, messages)?;
        if self.handshake.is_over(Direction::ToClient) { analysis.log_tls() } else { Ok(()) }
    }
}

/// A client tags its traffic whatever its line says. Where that line is not `blind`, every batch passes.
impl Judge for Inspection {
    fn handle_bytes(
        &mut self,
        direction: Direction,
        bytes: &[u8],
        ends: bool,
    ) -> Result<(), bb_https::Error> {
        Ok(self.inspect(direction, bytes, ends)?)
    }

    fn set_reading(&mut self, reading: Reading) {
        if let Some(rules) = &mut self.rules {
            rules.set_reading(reading);
        }
    }

    fn tag_judge(&mut self) -> Option<&mut dyn TagJudge> {
        None
    }

    /// The stream's own inspection judges an upload as it ends, so a preview serves only to hold one.
    fn previewing(&self) -> Previewing {
        self.rules
            .as_ref()
            .map(Rules::previewing)
            .filter(|&own| own == Previewing::Held)
            .unwrap_or_default()
    }

    fn preview_judge(&self, _: Direction, waiting: Waiting) -> Option<Box<dyn Judge>> {
        Some(Box::new(Self {
            rules: Some(self.rules.as_ref()?.for_preview(waiting)),
            ..Self::default()
        }))
    }

    fn cut(&mut self) {
        if let Some(rules) = &mut self.rules {
            rules.cut();
        }
    }

    fn block_scope(&self) -> BlockScope {
        self.rules.as_ref().map(Rules::block_scope).unwrap_or_default()
    }
}
