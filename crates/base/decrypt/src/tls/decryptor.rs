//! Follows one TLS connection passively. Each direction reads its handshake in the clear, stops at
//! its first encrypted record until the keys come, and then follows every change of keys.

use bb_manifest::Direction::{self, ToClient, ToServer};
use bb_manifest::PerDirection;

use super::framing::{
    self, ALERT, APPLICATION_DATA, CHANGE_CIPHER_SPEC, CLOSE_NOTIFY, END_OF_EARLY_DATA, FINISHED,
    Framer, HANDSHAKE, KEY_UPDATE, RECORD_HEADER_LEN,
};
use super::protection::{Protection, Traffic};
use super::{Message, Proof, Sample, Suite, TrafficKeys, running};
use crate::DecryptError::{self, Malformed, WrongKeys};
use crate::{Clear, Evidence, limits};

const MAX_FRAGMENT_LEN: usize = 1 << 14;
const WARNING: u8 = 1;

/// Follows a TLS connection; see [`Decryptor`](crate::Decryptor).
#[derive(Default)]
pub struct TlsDecryptor {
    sides: PerDirection<Side>,
    /// The messages in the clear, until the keys come.
    transcript: Vec<u8>,
    /// In TLS 1.2, whose `Finished` comes first.
    finisher: Option<Direction>,
    suite: Option<Suite>,
    offers_early_data: bool,
    /// Whether the server has asked for another hello, and skips any early data.
    is_retrying: bool,
    is_running: bool,
    keys: Option<TrafficKeys>,
    has_opened: bool,
}

#[derive(Default)]
struct Side {
    records: Framer,
    messages: Framer,
    stage: Stage,
    protection: Option<Protection>,
    /// Counts this side's changes of keys.
    generation: u64,
    is_waiting: bool,
    last_len: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Hello,
    /// This side's hello has come, and what follows may be in the clear.
    Greeted,
    Early,
    Handshake,
    Data,
    Closed,
    /// The direction's start was missed, and no record has been found yet.
    Seeking,
}

/// A place between two records.
#[derive(Clone, Copy, Debug)]
pub struct Boundary {
    /// The boundary's offset in the stream.
    pub offset: u64,
    sequence: u64,
    generation: u64,
}

impl TlsDecryptor {
    /// A session whose start was missed. Each direction is read from the first record found in it.
    pub fn running() -> Self {
        let sides = PerDirection::new(|_| Side { stage: Stage::Seeking, ..Side::default() });
        Self { sides, is_running: true, ..Self::default() }
    }

    /// Where the next record starts, if that is after the handshake.
    pub fn boundary(&self, direction: Direction) -> Option<Boundary> {
        let side = &self.sides[direction];
        let sequence = side.protection.as_ref().filter(|_| side.stage == Stage::Data)?.sequence;
        Some(Boundary { offset: side.records.offset(), sequence, generation: side.generation })
    }

    /// Where the data that was read last starts.
    pub fn last_boundary(&self, direction: Direction) -> Option<Boundary> {
        let next = self.boundary(direction)?;
        let offset = next.offset - self.sides[direction].last_len as u64;
        Some(Boundary { offset, sequence: next.sequence.checked_sub(1)?, ..next })
    }

    /// The offset and the bytes of a record to put in place of the data that was read last. `text` must
    /// be as long. `None` without the MAC key.
    pub fn reseal(&self, direction: Direction, text: &[u8]) -> Option<(u64, Vec<u8>)> {
        let side = &self.sides[direction];
        let protection = side.protection.as_ref()?;
        let sequence = protection.sequence.checked_sub(1)?;
        let record = protection.seal(sequence, APPLICATION_DATA, text, Some(side.last_len))?;
        Some((side.records.offset() - side.last_len as u64, record))
    }

    /// Records that carry `text` and close the direction, in place of all that follows `from`.
    pub fn forge(&self, direction: Direction, from: Boundary, text: &[u8]) -> Option<Vec<u8>> {
        let side = &self.sides[direction];
        let protection = side.protection.as_ref().filter(|_| side.generation == from.generation)?;
        let data = text.chunks(MAX_FRAGMENT_LEN).map(|text| (APPLICATION_DATA, text));
        let parts = data.chain([(ALERT, &[WARNING, CLOSE_NOTIFY][..])]).zip(from.sequence..);
        let seal = |((kind, text), sequence)| protection.seal(sequence, kind, text, None);
        Some(parts.map(seal).collect::<Option<Vec<_>>>()?.concat())
    }

    pub(crate) fn push(&mut self, direction: Direction, bytes: &[u8]) {
        self.sides[direction].records.push(bytes);
    }

    pub(crate) fn has_opened(&self) -> bool {
        self.has_opened
    }

    pub(crate) fn cost(&self) -> usize {
        let of_side = |direction| self.sides[direction].records.rest().len();
        self.transcript.len() + of_side(ToServer) + of_side(ToClient)
    }

    pub(crate) fn barrier(&self, direction: Direction) -> Option<u64> {
        let side = Some(&self.sides[direction]).filter(|side| side.is_waiting)?;
        let rest = side.records.rest();
        let handshake_len = match self.suite.map(Suite::is_tls13) {
            // Without the keys, nothing shows where the server's flight ends but the client's answer.
            Some(true) if direction == ToClient => {
                let is_answered = self.sides[ToServer].is_waiting && !self.offers_early_data;
                if is_answered { 0 } else { rest.len().min(limits::MAX_FLIGHT_LEN) }
            }
            Some(false) => finished(rest).map_or(0, <[u8]>::len),
            _ => 0,
        };
        Some(side.records.offset() + handshake_len as u64)
    }

    pub(crate) fn evidence(&self) -> Option<Evidence> {
        let waiting = |direction| {
            let side = &self.sides[direction];
            side.is_waiting.then(|| side.records.rest())
        };
        if self.is_running {
            let sample = |sender| {
                Some(Sample { sender, record: framing::records(waiting(sender)?).next()?.into() })
            };
            return Direction::BOTH.into_iter().find_map(sample).map(Evidence::RunningTls);
        }
        let (sender, sealed) = match self.suite?.is_tls13() {
            true => {
                let rest = waiting(ToClient)?;
                let flight = &rest[..rest.len().min(limits::MAX_FLIGHT_LEN)];
                let len = framing::records(flight).map(<[u8]>::len).sum();
                let may_be_whole = len == rest.len()
                    || flight.len() < rest.len()
                    || self.sides[ToServer].is_waiting;
                (ToClient, may_be_whole.then_some(&flight[..len])?)
            }
            false => (self.finisher?, finished(waiting(self.finisher?)?)?),
        };
        Some(Evidence::Tls(Proof {
            messages: self.transcript.clone(),
            sender,
            sealed: sealed.into(),
        }))
    }

    pub(crate) fn unlock(&mut self, keys: TrafficKeys) -> Result<(), DecryptError> {
        for direction in Direction::BOTH.into_iter().filter(|_| self.is_running) {
            let side = &mut self.sides[direction];
            if side.is_waiting && keys.traffic[direction as usize].is_some() {
                side.enter(Stage::Data, keys.for_data(direction))?;
            }
        }
        if !self.is_running {
            (self.suite == Some(keys.suite)).then_some(()).ok_or(WrongKeys)?;
            self.keys.get_or_insert(keys);
            self.transcript = Vec::new();
        }
        Ok(())
    }

    pub(crate) fn next(&mut self, direction: Direction) -> Result<Option<Clear>, DecryptError> {
        loop {
            let side = &mut self.sides[direction];
            side.is_waiting = false;
            if let Some(message) = side.messages.message()?.map(<[u8]>::to_vec) {
                match side.protection {
                    None => self.handle_clear_message(direction, &message)?,
                    Some(_) => match self.handle_sealed_message(direction, &message)? {
                        Message::Other(_) => {}
                        message => return Ok(Some(Clear::Message(message))),
                    },
                }
                continue;
            }
            if side.stage == Stage::Seeking && !side.seek()? {
                return Ok(None);
            }
            let Some(record) = framing::record(side.records.rest())? else {
                side.records.shrink();
                return Ok(None);
            };
            let (kind, len) = (record[0], record.len());
            if self.is_sealed(direction, kind)? {
                let Some((kind, content)) = self.open(direction, len)? else { return Ok(None) };
                if let Some(clear) = self.sides[direction].handle_content(kind, content)? {
                    return Ok(Some(clear));
                }
            } else {
                self.handle_clear_record(direction, len)?;
            }
        }
    }

    fn is_sealed(&self, direction: Direction, kind: u8) -> Result<bool, DecryptError> {
        let is_tls12 = self.suite.is_some_and(|suite| !suite.is_tls13());
        match (self.sides[direction].stage, kind) {
            (Stage::Closed, _) => Err(Malformed),
            (Stage::Hello, APPLICATION_DATA) if self.is_retrying && direction == ToServer => {
                Ok(false)
            }
            (Stage::Hello, APPLICATION_DATA) => Err(Malformed),
            (Stage::Greeted, APPLICATION_DATA) if is_tls12 => Err(Malformed),
            (Stage::Hello | Stage::Greeted, _) => Ok(kind == APPLICATION_DATA),
            (Stage::Early | Stage::Handshake, _) if !is_tls12 => Ok(kind == APPLICATION_DATA),
            _ => Ok(true),
        }
    }

    fn handle_clear_record(
        &mut self,
        direction: Direction,
        len: usize,
    ) -> Result<(), DecryptError> {
        let is_tls12 = self.suite.is_some_and(|suite| !suite.is_tls13());
        let side = &mut self.sides[direction];
        let is_clear = matches!(side.stage, Stage::Hello | Stage::Greeted);
        let record = side.records.take(len);
        match record[0] {
            HANDSHAKE if is_clear => side.messages.push(&record[RECORD_HEADER_LEN..]),
            CHANGE_CIPHER_SPEC if is_tls12 && side.messages.rest().is_empty() => {
                side.stage = Stage::Handshake;
                self.finisher.get_or_insert(direction);
            }
            CHANGE_CIPHER_SPEC if is_tls12 => return Err(Malformed),
            HANDSHAKE => return Err(Malformed),
            _ => {}
        }
        let is_bounded = side.records.offset() <= limits::MAX_HANDSHAKE_LEN as u64;
        is_bounded.then_some(()).ok_or(Malformed)
    }

    fn handle_clear_message(
        &mut self,
        direction: Direction,
        bytes: &[u8],
    ) -> Result<(), DecryptError> {
        let has_hello = self.sides[direction].stage != Stage::Hello;
        match Message::parse(bytes).ok_or(Malformed)? {
            Message::Hello(hello) if has_hello || hello.is_servers != (direction == ToClient) => {
                return Err(Malformed);
            }
            Message::Hello(hello) if hello.is_retry() => {
                (self.is_retrying, self.sides[ToServer].stage) = (true, Stage::Hello);
            }
            Message::Hello(hello) => {
                self.sides[direction].stage = Stage::Greeted;
                if hello.is_servers {
                    self.suite = Some(Suite::chosen(&hello)?);
                } else {
                    (self.offers_early_data, self.is_retrying) = (hello.offers_early_data(), false);
                }
            }
            _ if self.suite.is_none_or(Suite::is_tls13) => return Err(Malformed),
            _ => {}
        }
        if self.finisher.is_none() {
            self.transcript.extend(bytes);
        }
        Ok(())
    }

    /// Decrypts the next record, unless it must wait for keys.
    fn open(
        &mut self,
        direction: Direction,
        len: usize,
    ) -> Result<Option<(u8, Vec<u8>)>, DecryptError> {
        let side = &mut self.sides[direction];
        if side.protection.is_none() {
            let Some(keys) = &self.keys else {
                side.is_waiting = true;
                return Ok(None);
            };
            let opens = |suite, secret: &[u8]| {
                let new = || Protection::new(suite, &Traffic::new(secret));
                new()?.open(&side.records.rest()[..len]).and_then(|_| new())
            };
            // If the server turns early data down, it may choose another suite.
            let early =
                keys.early.as_ref().filter(|_| direction == ToServer && self.offers_early_data);
            let early = early
                .and_then(|secret| Suite::fitting(secret).find_map(|suite| opens(suite, secret)));
            match (early, keys.suite.is_tls13()) {
                (Some(early), _) => side.enter(Stage::Early, Some(early))?,
                (None, true) => side.enter(Stage::Handshake, keys.for_handshake(direction))?,
                (None, false) => side.enter(Stage::Handshake, keys.for_data(direction))?,
            }
        }
        let open = |side: &mut Side| side.protection.as_mut()?.open(&side.records.rest()[..len]);
        let mut opened = open(side);
        // Early data that was turned down has no message to end it.
        if opened.is_none() && side.stage == Stage::Early {
            let next = self.keys.as_ref().and_then(|keys| keys.for_handshake(direction));
            side.enter(Stage::Handshake, next)?;
            opened = open(side);
        }
        side.last_len = side.records.take(len).len();
        opened.map(Some).ok_or(WrongKeys).inspect(|_| self.has_opened = true)
    }

    fn handle_sealed_message(
        &mut self,
        direction: Direction,
        bytes: &[u8],
    ) -> Result<Message, DecryptError> {
        let (side, keys) = (&mut self.sides[direction], self.keys.as_ref());
        let is_tls13 = side.protection.as_ref().is_some_and(|own| own.suite().is_tls13());
        match (side.stage, bytes[0], is_tls13) {
            (Stage::Early, END_OF_EARLY_DATA, _) => {
                side.enter(Stage::Handshake, keys.and_then(|keys| keys.for_handshake(direction)))?;
            }
            (Stage::Handshake, FINISHED, true) => {
                side.enter(Stage::Data, keys.and_then(|keys| keys.for_data(direction)))?;
            }
            (Stage::Handshake, FINISHED, false) => side.stage = Stage::Data,
            (Stage::Handshake, _, false) => return Err(WrongKeys),
            (Stage::Data, _, false) => return Err(DecryptError::unsupported("TLS renegotiation")),
            (Stage::Data, KEY_UPDATE, _) => {
                side.enter(Stage::Data, side.protection.as_ref().and_then(Protection::next))?;
            }
            _ => return Ok(Message::parse_sealed(bytes)),
        }
        Ok(Message::Other(bytes[0]))
    }
}

impl Side {
    /// Switches to the next stage and its keys. No message may span that (RFC 8446, section 5.1).
    fn enter(&mut self, stage: Stage, protection: Option<Protection>) -> Result<(), DecryptError> {
        (self.stage, self.protection) = (stage, Some(protection.ok_or(WrongKeys)?));
        self.generation += 1;
        self.messages.rest().is_empty().then_some(()).ok_or(Malformed)
    }

    fn seek(&mut self) -> Result<bool, DecryptError> {
        match running::first_record(self.records.rest()) {
            Some(at) => {
                self.records.take(at);
                self.stage = Stage::Data;
                Ok(true)
            }
            None if self.records.rest().len() > limits::MAX_RECORD_LEN + 2 * RECORD_HEADER_LEN => {
                Err(Malformed)
            }
            None => Ok(false),
        }
    }

    fn handle_content(
        &mut self,
        kind: u8,
        content: Vec<u8>,
    ) -> Result<Option<Clear>, DecryptError> {
        match (kind, &content[..], self.stage) {
            (APPLICATION_DATA, _, Stage::Early | Stage::Data) => Ok(Some(Clear::Data(0, content))),
            (ALERT, [_, CLOSE_NOTIFY], _) => {
                self.stage = Stage::Closed;
                Ok(Some(Clear::End(0)))
            }
            (ALERT, [_, _], _) => Ok(None),
            (HANDSHAKE, ..) => {
                self.messages.push(&content);
                // With no MAC key, this is all that shows the first record's key to be right.
                let is_cbc = self.protection.as_ref().is_some_and(|own| own.suite().mac.is_some());
                let is_garbled = is_cbc && framing::messages(&content).next().is_none();
                if is_garbled { Err(WrongKeys) } else { Ok(None) }
            }
            _ => Err(Malformed),
        }
    }
}

/// The TLS 1.2 `Finished` that `bytes` start with.
fn finished(bytes: &[u8]) -> Option<&[u8]> {
    let record = framing::records(bytes).next()?;
    (record[0] == HANDSHAKE && record.len() <= limits::MAX_FINISHED_LEN).then_some(record)
}
