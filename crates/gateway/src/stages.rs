//! What looks at a connection's bytes before they pass, where there are no tags.

use std::sync::Arc;

use bb_asks::Reply;
use bb_chain::{Mirror, Tap};
use bb_classifier::{Protocol, Treatment, Via};
use bb_decrypt::tls::Message;
use bb_engine::{Eve, Finding, Gap, OnText, Plaintext, StreamPart};
use bb_https::{Blame, Error, Judge, Reason, Ruling, TrafficKeys};
use bb_manifest::{Direction, Hit, Notice, Step};

use crate::Inspector;
use crate::analysis::Analysis;
use crate::connection::Connection;
use crate::decision::Decision;
use crate::pass_through::{HeadCheck, NameCheck};

pub trait Stage: Send + Sync {
    /// Takes a direction's next bytes, and whether its sender `ends` it. An error ends the connection.
    fn carry(&mut self, direction: Direction, bytes: &[u8], ends: bool) -> Result<(), Error>;

    /// Is told that the connection has failed.
    fn cut(&mut self) {}

    /// What its blocks involve, if it runs rules.
    fn blame(&self) -> Option<Blame> {
        None
    }
}

#[derive(Default)]
pub struct Stages {
    stages: Vec<Box<dyn Stage>>,
    /// Those that are written to, and so may have to be waited for.
    pub taps: Vec<Tap>,
}

impl Stages {
    /// Those of a connection that is not split. It may take the time to index the rules.
    pub fn unopened(
        connection: &Arc<Connection>,
        decision: &Decision,
        name_check: Option<NameCheck>,
    ) -> Result<Self, Reason> {
        let (mut stages, line) = (Self::default(), &decision.line);
        if let Some(name_check) = name_check {
            stages = stages.with(name_check);
        }
        if (decision.facts.via, decision.facts.protocol) == (Via::Link, Protocol::Http)
            && line.treatment != Treatment::Blind
        {
            stages = stages.with(HeadCheck::default());
        }
        let reach = match (line.treatment, decision.facts.protocol) {
            (Treatment::Pass, _) => {
                return Ok(stages.with(Analysis::counting(connection, decision)));
            }
            (_, Protocol::Tls) => Reach::ClearPartOfTls,
            _ if decision.passes_as_other_protocol() => {
                return stages.with_rules(connection, Reach::Anything);
            }
            (Treatment::Blind, _) => return stages.with_rules(connection, Reach::HttpOnly),
            _ => Reach::Anything,
        };
        let tap = decision.tap().filter(|_| line.treatment == Treatment::Metadata);
        let stages =
            stages.with_taps(connection, tap.as_slice()).with(Analysis::new(connection, decision));
        if line.skips_rules { Ok(stages) } else { stages.with_rules(connection, reach) }
    }

    pub fn with(mut self, stage: impl Stage + 'static) -> Self {
        self.stages.push(Box::new(stage));
        self
    }

    pub fn with_rules(self, connection: &Arc<Connection>, reach: Reach) -> Result<Self, Reason> {
        Ok(self.with(Rules::new(connection, reach)?))
    }

    /// Put first, they are shown what is blocked too.
    pub fn with_taps(mut self, connection: &Arc<Connection>, taps: &[Tap]) -> Self {
        self.taps.extend_from_slice(taps);
        taps.iter().fold(self, |stages, tap| stages.with(Mirroring::new(connection, tap)))
    }
}

/// Tags that come with the bytes are left alone.
impl Judge for Stages {
    fn carry(&mut self, direction: Direction, bytes: &[u8], ends: bool) -> Result<(), Error> {
        self.stages.iter_mut().try_for_each(|stage| stage.carry(direction, bytes, ends))
    }

    fn unlock(&mut self, _: TrafficKeys) {}

    fn observe(&mut self, _: Direction, _: Step, _: &[Hit]) {}

    fn rule(&mut self, _: Direction) -> Result<Ruling, Error> {
        Ok(Ruling::PASS)
    }

    fn hear(&mut self, _: Direction, _: Reply) -> Result<Ruling, Error> {
        Ok(Ruling::default())
    }

    fn cut(&mut self) {
        self.stages.iter_mut().for_each(|stage| stage.cut());
    }

    fn blame(&self) -> Blame {
        self.stages.iter().find_map(|stage| stage.blame()).unwrap_or_default()
    }
}

/// What the rules are shown.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// Plaintext.
    Anything,
    /// The same, which must be HTTP. Otherwise a client could carry its own TLS there, past all tags.
    HttpOnly,
    /// TLS, as far as it is in the clear.
    ClearPartOfTls,
    /// The same, for the rules on handshakes alone, as the others will have the plaintext.
    Handshake,
}

pub struct Rules {
    plaintext: Plaintext,
    rules: OnText,
    reach: Reach,
    inspector: Inspector,
    eve: Eve,
}

impl Rules {
    pub fn new(connection: &Arc<Connection>, reach: Reach) -> Result<Self, Reason> {
        let (inspector, eve) = (connection.inspector(), connection.eve());
        let rules = match reach {
            Reach::Handshake => inspector.rules.on_handshake(),
            _ => inspector.rules.on_cleartext().map_err(|_| Reason::Limit)?,
        };
        let mut plaintext = rules.connect(eve.flow, inspector.enforcement);
        if matches!(reach, Reach::ClearPartOfTls | Reach::Handshake) {
            plaintext = plaintext.expecting_tls();
        }
        Ok(Self { plaintext, rules: rules.clone(), reach, inspector, eve })
    }

    /// Takes a handshake message that does not show in a TCP stream.
    pub fn take_message(&mut self, direction: Direction, message: Message) -> Result<(), Error> {
        self.plaintext.set_time(self.inspector.logs.now());
        let findings = self.plaintext.inspect_message(direction, message);
        self.record(direction, findings)
    }

    /// The same rules, for HTTP/3.
    pub fn for_http3(self) -> Self {
        Self { plaintext: self.plaintext.for_http3(), ..self }
    }

    /// Takes the next part of one of its streams.
    pub fn take_stream(
        &mut self,
        direction: Direction,
        stream: u64,
        part: StreamPart<'_>,
    ) -> Result<(), Error> {
        self.plaintext.set_time(self.inspector.logs.now());
        let exchanges = self.plaintext.exchanges();
        let findings =
            self.plaintext.inspect_stream(direction, stream, part).map_err(|_| Reason::Unframed)?;
        self.record(direction, findings)?;
        Ok(self.inspector.check_deadline(self.plaintext.exchanges() > exchanges)?)
    }

    fn record(&self, direction: Direction, findings: Vec<Finding>) -> Result<(), Error> {
        let findings = findings.into_iter().map(|finding| (direction, finding));
        self.inspector.logs.record(&self.eve, self.rules.rules(), findings)
    }
}

impl Stage for Rules {
    fn carry(&mut self, direction: Direction, bytes: &[u8], ends: bool) -> Result<(), Error> {
        self.plaintext.set_time(self.inspector.logs.now());
        if matches!(self.reach, Reach::ClearPartOfTls | Reach::Handshake) {
            let findings = self.plaintext.inspect_handshake(direction, bytes);
            self.record(direction, findings)?;
            return Ok(self.inspector.check_deadline(false)?);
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
        self.inspector.check_deadline(self.plaintext.exchanges() > exchanges)?;
        if is_allowed { Ok(()) } else { Err(Reason::NotHttp.into()) }
    }

    fn cut(&mut self) {
        if matches!(self.reach, Reach::Anything | Reach::HttpOnly) {
            for direction in Direction::BOTH {
                let findings = self.plaintext.cut(direction);
                _ = self.record(direction, findings);
            }
        }
    }

    fn blame(&self) -> Option<Blame> {
        let involvement = self.plaintext.involvement();
        Some(Blame {
            messages: involvement.messages(),
            has_bits: involvement.has_bits,
            is_upload: false,
        })
    }
}

pub struct Mirroring {
    connection: Arc<Connection>,
    /// `None` once its tap has been skipped.
    mirror: Option<Mirror>,
}

impl Mirroring {
    pub fn new(connection: &Arc<Connection>, tap: &Tap) -> Self {
        let flow = connection.eve().flow;
        Self { connection: connection.clone(), mirror: Some(tap.mirror(flow.client, flow.server)) }
    }
}

impl Stage for Mirroring {
    fn carry(&mut self, direction: Direction, bytes: &[u8], ends: bool) -> Result<(), Error> {
        let Some(mirror) = &mut self.mirror else { return Ok(()) };
        if let Err(cause) = mirror.write(direction, bytes, ends) {
            let tap = mirror.tap();
            self.connection.go_without(&tap.declared.name, tap.may_be_skipped(), &cause)?;
            self.mirror = None;
        }
        Ok(())
    }
}
