//! Runs a bundle's rules on bytes that the middlebox can read.

use std::sync::Arc;

use bb_decrypt::tls::Message;
use bb_engine::{Finding, FlowLogContext, Gap, OnText, Plaintext, StreamPart, listed};
use bb_https::{BlockScope, Error, Reason};
use bb_manifest::{Direction, Notice};

use crate::Connection;
use crate::plan::Reach;

pub struct Rules {
    plaintext: Plaintext,
    rules: OnText,
    reach: Reach,
    connection: Arc<Connection>,
    eve: FlowLogContext,
}

impl Rules {
    pub fn new(connection: &Arc<Connection>, reach: Reach) -> Result<Self, Reason> {
        let (inspector, eve) = (connection.inspector(), connection.log_context());
        let rules = match reach {
            Reach::Handshake => inspector.rules.on_handshake(),
            _ => inspector.rules.on_cleartext().map_err(|_| Reason::Limit)?,
        };
        let mut plaintext = rules.connect(eve.flow, inspector.enforcement);
        if matches!(reach, Reach::ClearPartOfTls | Reach::Handshake) {
            plaintext = plaintext.expecting_tls();
        }
        Ok(Self { plaintext, rules: rules.clone(), reach, connection: connection.clone(), eve })
    }

    /// Inspects a handshake message that does not show in a TCP stream.
    pub fn inspect_message(&mut self, direction: Direction, message: Message) -> Result<(), Error> {
        self.plaintext.set_time(self.connection.inspector().logs.now());
        let findings = self.plaintext.inspect_message(direction, message);
        self.record(direction, findings)
    }

    /// Inspects the certificates of a server whose bytes the rules have not seen. They are framed as TLS 1.2
    /// would send them, so that a rule with a `content` on the raw handshake matches them too.
    pub fn inspect_certificates(&mut self, certificates: &[u8]) -> Result<(), Error> {
        const CERTIFICATE: u8 = 11;
        let message = [vec![CERTIFICATE], listed(&[listed(&[certificates])])].concat();
        let record =
            |part: &[u8]| [&[22, 3, 3], &(part.len() as u16).to_be_bytes()[..], part].concat();
        let records = Vec::from_iter(message.chunks(1 << 14).flat_map(record));
        self.handle_bytes(Direction::ToClient, &records, false)
    }

    /// Makes the rules read HTTP/3.
    pub fn for_http3(self) -> Self {
        Self { plaintext: self.plaintext.for_http3(), ..self }
    }

    /// Inspects the next part of a QUIC stream.
    pub fn inspect_stream(
        &mut self,
        direction: Direction,
        stream: u64,
        part: StreamPart<'_>,
    ) -> Result<(), Error> {
        self.plaintext.set_time(self.connection.inspector().logs.now());
        let exchanges = self.plaintext.exchanges();
        let findings =
            self.plaintext.inspect_stream(direction, stream, part).map_err(|_| Reason::Unframed)?;
        self.record(direction, findings)?;
        Ok(self.connection.check_deadline(self.plaintext.exchanges() > exchanges)?)
    }

    fn record(&self, direction: Direction, findings: Vec<Finding>) -> Result<(), Error> {
        let findings = findings.into_iter().map(|finding| (direction, finding));
        self.connection.record(&self.eve, self.rules.rules(), findings)
    }

    pub fn handle_bytes(
        &mut self,
        direction: Direction,
        bytes: &[u8],
        ends: bool,
    ) -> Result<(), Error> {
        self.plaintext.set_time(self.connection.inspector().logs.now());
        if matches!(self.reach, Reach::ClearPartOfTls | Reach::Handshake) {
            let findings = self.plaintext.inspect_handshake(direction, bytes);
            self.record(direction, findings)?;
            return Ok(self.connection.check_deadline(false)?);
        }
        let exchanges = self.plaintext.exchanges();
        let mut findings =
            self.plaintext.inspect_relayed(direction, bytes).map_err(|_| Reason::Unframed)?;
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
        self.connection.check_deadline(self.plaintext.exchanges() > exchanges)?;
        if is_allowed { Ok(()) } else { Err(Reason::NotHttp.into()) }
    }

    pub fn cut(&mut self) {
        if matches!(self.reach, Reach::Anything | Reach::HttpOnly) {
            for direction in Direction::BOTH {
                let findings = self.plaintext.cut(direction);
                _ = self.record(direction, findings);
            }
        }
    }

    pub fn block_scope(&self) -> BlockScope {
        let involvement = self.plaintext.involvement();
        BlockScope {
            messages: involvement.messages(),
            has_bits: involvement.has_bits,
            is_upload: false,
        }
    }
}
