//! Runs rules on bytes that the middlebox can read.

use std::sync::Arc;

use bb_decrypt::tls::Message;
use bb_engine::{
    Enforcement, Finding, FlowLogContext, Gap, Heads, Plaintext, StreamPart, TextRules,
};
use bb_https::BlockScope;
use bb_https::wire::Waiting;
use bb_manifest::{Direction, Notice, Previewing, Reading};
use bb_rule::Packet;
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::plan::Reach;
use crate::recorder::Recorder;
use crate::{Connection, Error, Logs, StreamInspector};

/// Runs rules on one readable stream, and logs what they find.
pub struct Rules {
    plaintext: Plaintext,
    rules: TextRules,
    reach: Reach,
    pub(crate) recorder: Recorder,
    logs_undecoded: bool,
    has_passed: bool,
}

impl Connection {
    /// Matches the lists of domains against the dialled host, for a protocol with no hello and no request.
    pub fn inspect_dialled_host(self: &Arc<Self>) -> Result<(), Error> {
        let (inspector, recorder) = (self.inspector(), Recorder::of(self));
        let Some(host) = recorder.dialled_host() else { return Ok(()) };
        let findings = inspector.rules.judge_host(
            recorder.eve.flow,
            inspector.enforcement,
            recorder.exceptions(),
            host,
        );
        let findings = findings.into_iter().map(|finding| (Direction::ToServer, finding));
        recorder.record(inspector.rules.rules(), findings, None)
    }
}

impl Rules {
    pub(crate) fn new(connection: &Arc<Connection>, reach: Reach) -> Self {
        let inspector = connection.inspector();
        let rules = match reach {
            Reach::Handshake => inspector.rules.on_handshake(),
            _ => inspector.rules.on_cleartext(),
        };
        Self::start(rules, inspector.enforcement, reach, Recorder::of(connection))
    }

    /// Runs `rules` on a stream of a capture, where they only alert. A stream that `has_packets` is shown
    /// their headers through [`handle_packet`](Self::handle_packet); a decrypted one has none.
    pub fn on_capture(
        rules: &TextRules,
        logs: Logs,
        eve: FlowLogContext,
        has_packets: bool,
    ) -> Self {
        let reach = if has_packets { Reach::Packets } else { Reach::Anything };
        Self::start(rules, Enforcement::Alert, reach, Recorder::on_capture(logs, eve))
    }

    fn start(
        rules: &TextRules,
        enforcement: Enforcement,
        reach: Reach,
        recorder: Recorder,
    ) -> Self {
        let plaintext = rules.connect(recorder.eve.flow, enforcement);
        let mut plaintext =
            plaintext.dialled_as(recorder.dialled_host()).with_exceptions(recorder.exceptions());
        plaintext.heads = recorder.logs.describes_http.then(Heads::default);
        if matches!(reach, Reach::ClearPartOfTls | Reach::Handshake) {
            plaintext = plaintext.expecting_tls();
        }
        plaintext.offload = offload;
        let rules = rules.clone();
        Self { plaintext, rules, reach, recorder, logs_undecoded: true, has_passed: false }
    }

    /// The rules for the preview of an upload, which is given as a whole request.
    pub(crate) fn for_preview(&self, waiting: Waiting) -> Self {
        let recorder = Recorder {
            only_blocks: true,
            ..self.recorder.for_preview(Direction::ToServer, waiting)
        };
        Self {
            plaintext: self.plaintext.for_preview(),
            rules: self.rules.clone(),
            recorder,
            ..*self
        }
    }

    /// How the text of the stream's uploads is judged.
    pub(crate) fn previewing(&self) -> Previewing {
        let connection = self.recorder.connection.as_ref();
        let connection =
            connection.filter(|_| matches!(self.reach, Reach::Anything | Reach::HttpOnly));
        connection.map_or(Previewing::Never, |own| own.inspector().previewing)
    }

    /// Makes the rules read HTTP/3, if the connection `is_http3`.
    pub fn with_http3(self, is_http3: bool) -> Self {
        if is_http3 { Self { plaintext: self.plaintext.for_http3(), ..self } } else { self }
    }

    /// Makes the handshake's messages count as those of QUIC in this `version`.
    pub fn for_quic(self, version: [u8; 4]) -> Self {
        Self { plaintext: self.plaintext.for_quic(version), ..self }
    }

    /// Stops logging what cannot be decoded, as something else inspects the stream's contents and logs that.
    pub fn ignore_undecoded(&mut self) {
        self.logs_undecoded = false;
    }

    /// Whether a `pass` rule has matched.
    pub fn has_passed(&self) -> bool {
        self.has_passed
    }

    /// Frees the room that is kept for a busy stream. It changes no finding.
    pub fn rest(&mut self) {
        self.plaintext.rest();
    }

    /// About how many bytes are held for the stream's handshake, text and open messages.
    pub fn memory(&self) -> usize {
        self.plaintext.memory()
    }

    /// Inspects a packet's header. Its data, if any, must follow.
    pub fn handle_packet(&mut self, direction: Direction, packet: Packet) -> Result<(), Error> {
        let findings = self.engine().packet(direction, packet);
        self.record(direction, findings)
    }

    /// Inspects a handshake message that does not show in a TCP stream.
    pub fn inspect_message(&mut self, direction: Direction, message: Message) -> Result<(), Error> {
        let findings = self.engine().inspect_message(direction, message);
        self.record(direction, findings)
    }

    /// Inspects only a direction's clean end, which may complete a message.
    pub fn finish(&mut self, direction: Direction) -> Result<(), Error> {
        let findings = self.engine().finish(direction);
        self.record(direction, findings)
    }

    /// Inspects the certificates of a server whose bytes the rules have not seen.
    pub(crate) fn inspect_certificates(&mut self, certificates: &[u8]) -> Result<(), Error> {
        let findings = self.engine().inspect_certificates(certificates);
        self.record(Direction::ToClient, findings)
    }

    pub(crate) fn set_reading(&mut self, reading: Reading) {
        if matches!(self.reach, Reach::Anything | Reach::HttpOnly) {
            self.plaintext.set_reading(reading);
        }
    }

    pub(crate) fn cut(&mut self) {
        if matches!(self.reach, Reach::Anything | Reach::HttpOnly) {
            for direction in Direction::BOTH {
                let findings = self.plaintext.cut(direction);
                _ = self.record(direction, findings);
            }
        }
    }

    pub(crate) fn block_scope(&self) -> BlockScope {
        let involvement = self.plaintext.involvement();
        BlockScope {
            messages: involvement.messages(),
            has_bits: involvement.has_bits,
            is_upload: false,
        }
    }

    /// The engine, with its clock set.
    fn engine(&mut self) -> &mut Plaintext {
        self.plaintext.set_time(self.recorder.logs.now());
        &mut self.plaintext
    }

    fn record(&mut self, direction: Direction, mut findings: Vec<Finding>) -> Result<(), Error> {
        findings.retain(|finding| {
            let Finding::Gap { gap, .. } = finding else { return true };
            self.has_passed |= matches!(gap, Gap::Passed);
            self.logs_undecoded || !matches!(gap, Gap::Bypass(_) | Gap::Undecoded(_))
        });
        let findings = findings.into_iter().map(|finding| (direction, finding));
        let verdict =
            self.recorder.record(self.rules.rules(), findings, self.plaintext.heads.as_ref());
        if let Some(heads) = &mut self.plaintext.heads {
            heads.forget_ended();
        }
        verdict
    }
}

impl StreamInspector for Rules {
    fn handle_bytes(
        &mut self,
        direction: Direction,
        bytes: &[u8],
        ends: bool,
    ) -> Result<(), Error> {
        let exchanges = self.plaintext.exchanges();
        let findings = match self.reach {
            Reach::ClearPartOfTls | Reach::Handshake => {
                let findings = self.engine().inspect_handshake(direction, bytes);
                self.record(direction, findings)?;
                return self.recorder.check_deadline(false);
            }
            Reach::Packets => self.engine().inspect(direction, bytes),
            Reach::Anything | Reach::HttpOnly => self.engine().inspect_relayed(direction, bytes),
        };
        let mut findings = findings.map_err(|_| Error::Unframed)?;
        if ends {
            findings.extend(self.plaintext.finish(direction));
        }
        let is_refused = |finding: &mut Finding| {
            self.reach == Reach::HttpOnly
                && matches!(
                    finding,
                    Finding::Gap { gap: Gap::Bypass(Notice::NotHttp | Notice::Upgraded), .. }
                )
        };
        let is_allowed = findings.extract_if(.., is_refused).count() == 0;
        self.record(direction, findings)?;
        self.recorder.check_deadline(self.plaintext.exchanges() > exchanges)?;
        if is_allowed { Ok(()) } else { Err(Error::NotHttp) }
    }

    fn handle_http3(
        &mut self,
        direction: Direction,
        stream: u64,
        part: StreamPart<'_>,
    ) -> Result<(), Error> {
        let exchanges = self.plaintext.exchanges();
        let findings =
            self.engine().inspect_stream(direction, stream, part).map_err(|_| Error::Unframed)?;
        self.record(direction, findings)?;
        self.recorder.check_deadline(self.plaintext.exchanges() > exchanges)
    }
}

/// Calls `work`, while another thread takes over the runtime's other tasks, if it has threads to spare.
fn offload(work: &mut dyn FnMut()) {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}
