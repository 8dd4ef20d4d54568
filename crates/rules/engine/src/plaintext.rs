use std::sync::Arc;
use std::time::SystemTime;

use bb_decrypt::tls::{Handshake, Message};
use bb_fields::{Decoded, Decoder, FramingError, StreamPart, Upload, Uploads};
use bb_manifest::{
    Buffer, Depth, Direction, Field, MessageKind, PerDirection, Piece, Reading, Step, TlsPart,
};
use bb_rule::{Application, Exceptions, Packet, TLS_ODDITIES};

use crate::{Evaluator, Finding, Gap, Heads, Involvement, handshake};

/// Inspects one connection's plaintext. This is the reference that blind inspection must equal.
pub struct Plaintext {
    decoder: Decoder,
    depth: Depth,
    /// `None` while the connection rests.
    decoded: Option<Box<Decoded>>,
    decoded_len: usize,
    exchanges: u64,
    /// `None` until a direction starts as TLS does.
    handshake: Option<Box<Handshake>>,
    /// Whether each direction starts as TLS does.
    is_tls: PerDirection<Option<bool>>,
    dialled_host: Option<Box<[u8]>>,
    quic_version: Option<[u8; 4]>,
    /// `None` unless a rule reads the text of uploads.
    uploads: Option<Uploads>,
    /// The heads of the open exchanges, if alerts are to describe them.
    pub heads: Option<Heads>,
    /// Runs the extraction of an upload, which can take seconds.
    pub offload: fn(&mut dyn FnMut()),
    /// The evaluator that receives the decoded fields.
    pub evaluator: Evaluator,
}

impl Plaintext {
    /// The evaluator must be [searching text](Evaluator::searching_text).
    pub(crate) fn new(evaluator: Evaluator, depth: Depth) -> Self {
        Self {
            decoder: for_rules(Decoder::new(depth), &evaluator),
            depth,
            decoded: None,
            decoded_len: 0,
            exchanges: 0,
            handshake: None,
            is_tls: PerDirection::default(),
            dialled_host: None,
            quic_version: None,
            uploads: evaluator.program.reads_previews.then(Uploads::default),
            heads: None,
            offload: |work| work(),
            evaluator,
        }
    }

    /// Starts a stream of requests of which only the uploads' text is judged, before this connection sends them.
    pub fn for_preview(&self) -> Self {
        let heads = self.heads.as_ref().map(|_| Heads::default());
        Self { offload: self.offload, heads, ..Self::new(self.evaluator.for_preview(), self.depth) }
    }

    /// Applies the operator's changes for this connection.
    pub fn with_exceptions(mut self, exceptions: Option<Arc<Exceptions>>) -> Self {
        self.evaluator.exceptions = exceptions;
        self
    }

    /// Has lists of domains read `host` too, as a field of the client's hello and of each request.
    pub fn dialled_as(self, host: Option<&str>) -> Self {
        let field = Field { direction: Direction::ToServer, buffer: Buffer::DialledHost };
        let is_read = self.evaluator.program.texts.contains(&field);
        Self { dialled_host: host.filter(|_| is_read).map(|host| host.as_bytes().into()), ..self }
    }

    /// See [`Decoder::set_reading`].
    pub fn set_reading(&mut self, reading: Reading) {
        self.decoder.set_reading(reading);
    }

    /// Inspects a packet's header. Its data, if any, must follow.
    pub fn packet(&mut self, direction: Direction, packet: Packet) -> Vec<Finding> {
        let mut findings = Vec::new();
        self.evaluator.facts.is_captured = true;
        self.evaluator.packet(direction, packet, &mut findings);
        findings
    }

    /// Inspects a direction's next bytes.
    pub fn inspect(
        &mut self,
        direction: Direction,
        mut bytes: &[u8],
    ) -> Result<Vec<Finding>, FramingError> {
        let mut findings = Vec::new();
        let mut messages = self.read_handshake(direction, bytes, &mut findings);
        while !bytes.is_empty() || self.decoder.has_backlog(direction) {
            bytes = &bytes
                [self.decoder.decode(direction, bytes, self.decoded.get_or_insert_default())?..];
            self.handle_decoded(direction, &mut findings);
            messages
                .drain(..)
                .for_each(|message| self.handle_handshake(direction, message, &mut findings));
            self.evaluator.settle(direction, &mut findings);
        }
        if self.handshake.as_ref().is_some_and(|own| own.is_over(direction)) {
            self.evaluator.facts.handshakes[direction] = None;
        }
        Ok(findings)
    }

    /// Like [`inspect`](Self::inspect), for a relay that sees no packets. A direction's first bytes
    /// also stand for the packets that opened it.
    pub fn inspect_relayed(
        &mut self,
        direction: Direction,
        bytes: &[u8],
    ) -> Result<Vec<Finding>, FramingError> {
        let mut findings = Vec::new();
        if self.evaluator.facts.packets[direction].is_none() {
            let opening =
                if direction == Direction::ToServer { Packet::SYN } else { Packet::SYN_ACK };
            [opening, Packet::DATA]
                .into_iter()
                .for_each(|packet| self.evaluator.packet(direction, packet, &mut findings));
        }
        findings.extend(self.inspect(direction, bytes)?);
        Ok(findings)
    }

    /// Inspects a direction's unfinished messages, once the connection has been cut.
    pub fn cut(&mut self, direction: Direction) -> Vec<Finding> {
        let mut findings = Vec::new();
        self.evaluator.close_fields(direction, &mut findings);
        let uploads = self.uploads.as_mut().filter(|_| direction == Direction::ToServer);
        for upload in uploads.map(Uploads::cut).into_iter().flatten() {
            self.judge_upload(upload, &mut findings);
        }
        self.evaluator.settle(direction, &mut findings);
        findings
    }

    /// Handles a direction's clean end, which may complete a message.
    pub fn finish(&mut self, direction: Direction) -> Vec<Finding> {
        let mut findings = Vec::new();
        self.decoder.finish(direction, self.decoded.get_or_insert_default());
        self.handle_decoded(direction, &mut findings);
        self.evaluator.settle(direction, &mut findings);
        findings
    }

    /// Sets the time of the bytes that follow, for thresholds and for bits that expire.
    pub fn set_time(&mut self, now: SystemTime) {
        self.evaluator.set_time(now);
    }

    /// Switches to HTTP/3, which is fed through [`inspect_stream`](Self::inspect_stream).
    pub fn for_http3(self) -> Self {
        Self {
            decoder: for_rules(Decoder::for_http3(self.depth), &self.evaluator),
            is_tls: [Some(false); 2].into(),
            ..self
        }
    }

    /// Inspects the next part of a QUIC stream.
    pub fn inspect_stream(
        &mut self,
        direction: Direction,
        stream: u64,
        part: StreamPart<'_>,
    ) -> Result<Vec<Finding>, FramingError> {
        self.decoder.push(direction, stream, part);
        self.inspect_relayed(direction, &[])
    }

    /// Makes the handshake's messages count as those of QUIC in this `version`.
    pub fn for_quic(mut self, version: [u8; 4]) -> Self {
        for direction in Direction::BOTH {
            self.evaluator.facts.note(direction, Application::Quic);
        }
        self.evaluator.facts.is_captured = true;
        Self { quic_version: Some(version), ..self }
    }

    /// Makes anything but a TLS handshake count as a malformed handshake.
    pub fn expecting_tls(self) -> Self {
        Self { is_tls: [Some(true); 2].into(), ..self }
    }

    /// The messages and bits that the blocking findings involve.
    pub fn involvement(&self) -> Involvement {
        self.evaluator.involvement()
    }

    /// About how many bytes are held for the connection's handshake, text and open messages.
    pub fn memory(&self) -> usize {
        self.handshake.as_deref().map_or(0, Handshake::memory)
            + self.decoder.memory()
            + self.evaluator.memory_used()
            + self.uploads.as_ref().map_or(0, Uploads::memory)
            + self.heads.as_ref().map_or(0, Heads::memory)
    }

    /// Frees the room that is kept for a busy connection. It changes no finding.
    pub fn rest(&mut self) {
        self.decoded = None;
        self.evaluator.rest();
    }

    /// How many [exchanges have started](Step::starts_exchange).
    pub fn exchanges(&self) -> u64 {
        self.exchanges
    }

    /// The bytes of all fields so far.
    pub fn decoded_len(&self) -> usize {
        self.decoded_len
    }

    /// Inspects a direction's next TLS bytes, as far as they are a handshake in the clear.
    pub fn inspect_handshake(&mut self, direction: Direction, bytes: &[u8]) -> Vec<Finding> {
        if bytes.is_empty() || self.handshake.as_ref().is_some_and(|own| own.is_over(direction)) {
            return Vec::new();
        }
        let mut found = self.inspect_relayed(direction, bytes).unwrap_or_default();
        // TLS is known not to be HTTP, so that is not worth reporting.
        found.retain(|finding| {
            !matches!(finding, Finding::Gap { gap: Gap::Bypass(_) | Gap::Undecoded(_), .. })
        });
        found
    }

    /// Inspects the [`listed`](crate::listed) certificates of a server whose bytes the rules have not seen.
    /// They are framed as TLS 1.2 would send them, so that a `content` on the raw handshake matches them too.
    pub fn inspect_certificates(&mut self, certificates: &[u8]) -> Vec<Finding> {
        const CERTIFICATE: u8 = 11;
        let body = handshake::listed(&[handshake::listed(&[certificates])]);
        let message = [vec![CERTIFICATE], body].concat();
        let record =
            |part: &[u8]| [&[22, 3, 3], &(part.len() as u16).to_be_bytes()[..], part].concat();
        let records = Vec::from_iter(message.chunks(1 << 14).flat_map(record));
        self.inspect_handshake(Direction::ToClient, &records)
    }

    /// Inspects a handshake message that is not visible in a TCP stream.
    pub fn inspect_message(&mut self, direction: Direction, message: Message) -> Vec<Finding> {
        let mut findings = Vec::new();
        if let Message::Hello(hello) = &message {
            self.evaluator.facts.tls_version = hello.chosen_version.or(Some(hello.legacy_version));
        }
        let before = self.evaluator.facts.handshakes[direction].replace(vec![message.kind()]);
        self.handle_handshake(direction, message, &mut findings);
        self.evaluator.settle(direction, &mut findings);
        self.evaluator.facts.handshakes[direction] = before;
        findings
    }

    fn read_handshake(
        &mut self,
        direction: Direction,
        bytes: &[u8],
        findings: &mut Vec<Finding>,
    ) -> Vec<Message> {
        let mut messages = Vec::new();
        self.is_tls[direction] =
            self.is_tls[direction].or(bytes.first().copied().map(Handshake::starts_with));
        if self.is_tls[direction] != Some(true) {
            return messages;
        }
        let handshake = self.handshake.get_or_insert_default();
        if handshake.is_over(direction) {
            return messages;
        }
        let is_malformed = handshake.read(direction, bytes, &mut messages).is_err();
        let facts = &mut self.evaluator.facts;
        let kinds = facts.handshakes[direction].get_or_insert_default();
        if !messages.is_empty() {
            *kinds = messages.iter().map(Message::kind).collect();
        }
        facts.tls_version = handshake.version();
        if is_malformed {
            self.handle_malformed(direction, &TLS_ODDITIES[0], findings);
        }
        messages
    }

    fn handle_handshake(
        &mut self,
        direction: Direction,
        message: Message,
        findings: &mut Vec<Finding>,
    ) {
        let is_hello = matches!(message, Message::Hello(_));
        let Some(mut fields) = handshake::fields(message) else {
            return self.handle_malformed(direction, &TLS_ODDITIES[1], findings);
        };
        let version = self.quic_version.filter(|_| is_hello);
        fields.extend(version.map(|version| (TlsPart::QuicVersion, version.into())));
        if !fields.is_empty() {
            self.handle_fields(direction, fields, findings);
        }
    }

    fn handle_malformed(
        &mut self,
        direction: Direction,
        events: &[&str],
        findings: &mut Vec<Finding>,
    ) {
        findings.extend(self.evaluator.report(direction, Gap::MalformedHandshake));
        let oddities = Buffer::Tls(TlsPart::Oddities);
        if self.evaluator.program.fields.contains(&Field { direction, buffer: oddities }) {
            let names = format!("\n{}\n", events.join("\n"));
            self.handle_fields(direction, vec![(TlsPart::Oddities, names.into())], findings);
        }
    }

    fn handle_fields(
        &mut self,
        direction: Direction,
        fields: handshake::Fields,
        findings: &mut Vec<Finding>,
    ) {
        self.handle_step(direction, Step::Begin(0, MessageKind::Tls), &[], findings);
        for (part, text) in fields {
            let piece = Piece::new(Some(0), Buffer::Tls(part), 0, text.len(), true);
            self.handle_step(direction, Step::Piece(piece), &text, findings);
        }
        self.handle_step(direction, Step::End(0), &[], findings);
    }

    fn judge_upload(&mut self, upload: Upload, findings: &mut Vec<Finding>) {
        let (mut upload, evaluator) = (Some(upload), &mut self.evaluator);
        (self.offload)(&mut || {
            upload.take().into_iter().for_each(|own| evaluator.judge_upload(own, findings))
        });
    }

    fn handle_decoded(&mut self, direction: Direction, findings: &mut Vec<Finding>) {
        let Some(decoded) = self.decoded.take() else { return };
        self.evaluator.frames(direction, &decoded.frames, findings);
        decoded.iter().for_each(|(step, text)| self.handle_step(direction, step, text, findings));
        self.decoded = Some(decoded);
    }

    fn handle_step(
        &mut self,
        direction: Direction,
        step: Step,
        text: &[u8],
        findings: &mut Vec<Finding>,
    ) {
        self.decoded_len = self.decoded_len.saturating_add(text.len());
        if let Some(heads) = &mut self.heads {
            heads.follow(direction, step, text);
        }
        self.exchanges += u64::from(step.starts_exchange(direction));
        if let (Some(uploads), Direction::ToServer) = (&mut self.uploads, direction)
            && let Some(upload) = uploads.follow(step, text)
        {
            self.judge_upload(upload, findings);
        }
        self.evaluator.step(direction, step, &[], text, findings);
        if let (Some(host), Direction::ToServer, Step::Begin(message, _)) =
            (&self.dialled_host, direction, step)
        {
            let piece = Piece::new(Some(message), Buffer::DialledHost, 0, host.len(), true);
            self.evaluator.step(direction, Step::Piece(piece), &[], host, findings);
        }
    }
}

/// Makes a decoder give what the evaluator's rules can use.
fn for_rules(decoder: Decoder, evaluator: &Evaluator) -> Decoder {
    decoder.marking_copies().with_files(|field| evaluator.program.fields.contains(&field))
}
