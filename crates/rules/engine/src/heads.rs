//! Keeps a few parts of each open exchange's heads, to say which request an alert is about.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;

use bb_manifest::Direction::{ToClient, ToServer};
use bb_manifest::{Buffer, Direction, HeaderName, MessageKind, Piece, Step};
use bb_rule::{Rule, Variant};
use serde_json::{Map, Value};

use crate::limits;

/// The parts that are kept, each with its key in EVE's `http` object.
const PARTS: [(Direction, Buffer, &str); 8] = [
    (ToServer, Buffer::Host, "hostname"),
    (ToServer, Buffer::RawUri, "url"),
    (ToServer, Buffer::Value(HeaderName::UserAgent), "http_user_agent"),
    (ToClient, Buffer::Value(HeaderName::ContentType), "http_content_type"),
    (ToServer, Buffer::Value(HeaderName::Referer), "http_refer"),
    (ToServer, Buffer::Method, "http_method"),
    (ToServer, Buffer::Protocol, "protocol"),
    (ToClient, Buffer::StatusCode, "status"),
];

/// The heads of a connection's exchanges, from a request's start until its response has been judged.
#[derive(Default)]
pub struct Heads(VecDeque<Head>);

/// What is kept of one exchange.
#[derive(Default)]
pub struct Head {
    message: u64,
    text: Vec<u8>,
    /// Where each of [`PARTS`] lies in `text`.
    places: [Range<u16>; PARTS.len()],
    has_ended: bool,
}

impl Heads {
    /// Follows one step.
    pub fn follow(&mut self, direction: Direction, step: Step, text: &[u8]) {
        match (direction, step) {
            (_, Step::Begin(_, MessageKind::WebSocket | MessageKind::Tls)) => {}
            (ToServer, Step::Begin(message, _)) => {
                self.0.drain(..self.0.len().saturating_sub(limits::MAX_HEADS - 1));
                if self.0.capacity() == 0 {
                    // Most connections have one exchange at a time.
                    self.0.reserve_exact(1);
                }
                self.0.push_back(Head { message, ..Head::default() });
            }
            (_, Step::Piece(Piece { message: Some(message), buffer, offset: 0, .. })) => {
                if let Some(nth) = part_number(direction, buffer)
                    && let Some(head) = self.get_mut(message)
                {
                    head.keep(nth, text);
                }
            }
            (ToClient, Step::End(message)) => {
                if let Some(head) = self.get_mut(message) {
                    head.has_ended = !head.part(ToClient, Buffer::StatusCode).starts_with('1');
                }
            }
            _ => {}
        }
    }

    /// Forgets the exchanges that have ended. Call it once their findings have been logged.
    pub fn forget_ended(&mut self) {
        self.0.retain(|head| !head.has_ended);
        if self.0.is_empty() {
            self.0 = VecDeque::new();
        }
    }

    /// The head for a finding in `message`. One in the raw stream, or in a WebSocket, has the only open
    /// exchange's.
    pub fn of(&self, message: Option<u64>) -> Option<&Head> {
        let is_upgraded = |head: &Head| head.part(ToClient, Buffer::StatusCode) == "101";
        let only = self.0.front().filter(|_| self.0.len() == 1);
        let only = only.filter(|head| message.is_none() || is_upgraded(head));
        only.or_else(|| self.0.iter().rfind(|head| Some(head.message) == message))
    }

    /// About how many bytes the heads take.
    pub fn memory(&self) -> usize {
        self.0.iter().map(|head| size_of::<Head>() + head.text.len()).sum()
    }

    fn get_mut(&mut self, message: u64) -> Option<&mut Head> {
        self.0.iter_mut().rfind(|head| head.message == message)
    }
}

impl Head {
    /// The request's method.
    pub fn method(&self) -> String {
        self.part(ToServer, Buffer::Method).into()
    }

    /// The request's path and query, for a match of `rule`. A query may hold what a rule on leaks has
    /// found, and is then left out. So is the path, if the rule reads that.
    pub fn target(&self, rule: &Rule) -> String {
        let target = self.part(ToServer, Buffer::RawUri);
        let mut buffers = rule.variants.iter().flat_map(Variant::buffers);
        let has_path = |buffer| {
            matches!(
                buffer,
                Buffer::Uri | Buffer::RawUri | Buffer::StartLine | Buffer::Start | Buffer::Raw
            )
        };
        match rule.is_about_leaks() {
            true if buffers.any(has_path) => String::new(),
            true => target.split('?').next().unwrap_or_default().into(),
            false => target.into(),
        }
    }

    /// The `http` object of an alert of `rule`, with Suricata's keys.
    pub fn to_eve(&self, rule: &Rule) -> Value {
        let value = |direction, buffer| match (buffer, self.part(direction, buffer)) {
            (_, text) if text.is_empty() => None,
            (Buffer::RawUri, _) => {
                Some(self.target(rule)).filter(|own| !own.is_empty()).map(Value::from)
            }
            (Buffer::StatusCode, text) => text.parse::<u16>().ok().map(Value::from),
            (Buffer::Value(HeaderName::ContentType), text) => {
                text.split(';').next().map(Value::from)
            }
            (_, text) => Some(text.into()),
        };
        let pairs = PARTS.iter().filter_map(|&(direction, buffer, key)| {
            Some((key.to_owned(), value(direction, buffer)?))
        });
        Map::from_iter(pairs).into()
    }

    fn keep(&mut self, nth: usize, text: &[u8]) {
        let is_target = PARTS[nth].1 == Buffer::RawUri;
        let most = if is_target { limits::MAX_KEPT_TARGET } else { limits::MAX_KEPT_VALUE };
        // The last of several interim responses replaces the others.
        if usize::from(self.places[nth].end) == self.text.len() {
            self.text.truncate(self.places[nth].start.into());
        }
        let start = self.text.len();
        if start < 2 * limits::MAX_KEPT_TARGET {
            self.text.extend_from_slice(&text[..text.len().min(most)]);
        }
        self.places[nth] = start as u16..self.text.len() as u16;
    }

    fn part(&self, direction: Direction, buffer: Buffer) -> Cow<'_, str> {
        let place = part_number(direction, buffer).map_or(0..0, |nth| self.places[nth].clone());
        let bytes = self.text.get(place.start.into()..place.end.into());
        String::from_utf8_lossy(bytes.unwrap_or_default())
    }
}

fn part_number(direction: Direction, buffer: Buffer) -> Option<usize> {
    PARTS.iter().position(|part| (part.0, part.1) == (direction, buffer))
}
