//! Detects a connection's protocol and server name from its client's first bytes.

use std::net::IpAddr;
use std::time::Duration;

use bb_address::Target;
use bb_classifier::{Facts, Protocol};
use bb_decrypt::ssh;
use bb_decrypt::tls::{Handshake, Hello, Message};
use bb_engine::fingerprint;
use bb_fields::limits::MAX_HEAD_LEN;
use bb_manifest::Direction;
use http::uri::Authority;

use crate::Error;

/// A client that says nothing for this long, or stops in its first line, may be waiting for the server.
pub const SILENCE: Duration = Duration::from_millis(500);

/// The protocol that a connection starts with, and its parsed first message.
#[allow(missing_docs, reason = "each is that protocol")]
pub enum FirstBytes {
    Tls(Box<Hello>, Box<HandshakeReader>),
    Http(Head),
    Ssh,
    Other,
}

/// The head of an HTTP/1 request.
pub struct Head {
    /// The request's method.
    pub method: String,
    /// The request target.
    pub target: String,
    host: Option<String>,
    /// The head's length in bytes.
    pub len: usize,
}

/// Tells a connection's protocol from its client's first bytes, as they come.
#[derive(Default)]
pub struct Sniffer(HandshakeReader);

/// Reads a connection's TLS handshake for an [`Inspection`](crate::Inspection). One that comes from a
/// [`Sniffer`] goes on where that stopped, so the hello is not parsed again.
#[derive(Default)]
pub struct HandshakeReader {
    handshake: Handshake,
    /// How many of the client's next bytes the sniffer has read already, and the messages in them.
    sniffed_len: usize,
    sniffed: Vec<Message>,
}

/// What a client's bytes show so far.
pub enum Sniffed {
    /// The bytes are enough to tell the protocol.
    Known(FirstBytes),
    /// More bytes are needed.
    Unfinished,
    /// If no more bytes come within [`SILENCE`], the protocol is [`FirstBytes::Other`].
    Doubtful,
}

impl FirstBytes {
    /// The protocol, as the classifier names it.
    pub fn protocol(&self) -> Protocol {
        match self {
            Self::Tls(..) => Protocol::Tls,
            Self::Http(_) => Protocol::Http,
            Self::Ssh => Protocol::Ssh,
            Self::Other => Protocol::Other,
        }
    }

    /// Adds to `facts` what a TLS client's hello says.
    pub fn add_to(&self, facts: &mut Facts) {
        if let Self::Tls(hello, _) = self {
            learn_from_hello(facts, hello);
        }
    }

    /// The server name that the client gave. An address in a name's place is ignored, as it proves nothing.
    pub fn named(&self, port: u16) -> Result<Option<Target>, Error> {
        let named = match self {
            Self::Tls(hello, _) if hello.server_name.is_some() => {
                Some(server_of(hello, port).ok_or(Error::Protocol)?)
            }
            Self::Http(Head { host: Some(host), .. }) => {
                host.parse().ok().and_then(|host: Authority| Target::new(host.host(), port).ok())
            }
            _ => None,
        };
        Ok(named.filter(|named| named.host().parse::<IpAddr>().is_err()))
    }
}

impl Sniffer {
    /// Looks at `start`, which is all that has come so far.
    pub fn look(&mut self, start: &[u8]) -> Result<Sniffed, Error> {
        match start {
            [] => Ok(Sniffed::Unfinished),
            [first, ..] if Handshake::starts_with(*first) => self.hello(start),
            _ if start.starts_with(ssh::GREETING) => Ok(Sniffed::Known(FirstBytes::Ssh)),
            _ if ssh::GREETING.starts_with(start) => Ok(Sniffed::Unfinished),
            _ => head(start),
        }
    }

    fn hello(&mut self, start: &[u8]) -> Result<Sniffed, Error> {
        let HandshakeReader { handshake, sniffed_len, sniffed } = &mut self.0;
        let new = &start[std::mem::replace(sniffed_len, start.len())..];
        handshake.read(Direction::ToServer, new, sniffed).map_err(|_| Error::Protocol)?;
        match sniffed.first() {
            Some(Message::Hello(hello)) if !hello.is_servers => {
                let hello = hello.clone();
                Ok(Sniffed::Known(FirstBytes::Tls(hello, std::mem::take(&mut self.0).into())))
            }
            Some(_) => Err(Error::Protocol),
            None => Ok(Sniffed::Unfinished),
        }
    }
}

impl HandshakeReader {
    /// Appends to `messages` those that a direction's next bytes complete, and returns whether they were well formed.
    pub(crate) fn read(
        &mut self,
        direction: Direction,
        mut bytes: &[u8],
        messages: &mut Vec<Message>,
    ) -> bool {
        if direction == Direction::ToServer {
            let skipped = self.sniffed_len.min(bytes.len());
            self.sniffed_len -= skipped;
            bytes = &bytes[skipped..];
            messages.append(&mut self.sniffed);
        }
        self.handshake.read(direction, bytes, messages).is_ok()
    }

    pub(crate) fn is_over(&self, direction: Direction) -> bool {
        self.handshake.is_over(direction)
    }
}

fn head(start: &[u8]) -> Result<Sniffed, Error> {
    let start = &*bb_fields::with_text_target(start);
    let mut slots = bb_fields::header_slots(start);
    let mut request = httparse::Request::new(&mut slots);
    let parsed = request.parse(&start[..start.len().min(MAX_HEAD_LEN)]);
    let has_line = request.version.is_some();
    match parsed {
        Ok(httparse::Status::Complete(len)) => {
            let host =
                request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("host"));
            Ok(Sniffed::Known(FirstBytes::Http(Head {
                method: request.method.unwrap_or_default().into(),
                target: request.path.unwrap_or_default().into(),
                host: host.map(|host| String::from_utf8_lossy(host.value).into()),
                len,
            })))
        }
        Ok(_) if start.len() >= MAX_HEAD_LEN => Err(Error::Protocol),
        Ok(_) if has_line || may_be_request(start) => Ok(Sniffed::Unfinished),
        Ok(_) => Ok(Sniffed::Doubtful),
        // Some servers would take this for HTTP, or for a hello in the form of SSL 2.
        Err(_) if has_line || matches!(start, [0x80..=0xff, _, 1, 3, ..]) => Err(Error::Protocol),
        Err(_) => Ok(Sniffed::Known(FirstBytes::Other)),
    }
}

/// Whether `start` may begin an HTTP request, so that a pause must not get it taken for another protocol.
fn may_be_request(start: &[u8]) -> bool {
    let start = start.trim_ascii_start();
    let methods = ["GET ", "HEAD ", "POST ", "PUT ", "DELETE ", "OPTIONS ", "PATCH ", "CONNECT "];
    methods.iter().any(|method| method.bytes().zip(start).all(|(own, &given)| own == given))
}

/// The host that a client's hello asks for, if that is a valid name.
pub fn server_of(hello: &Hello, port: u16) -> Option<Target> {
    Target::new(str::from_utf8(hello.server_name.as_ref()?).ok()?, port).ok()
}

/// Adds what a client's hello says to `facts`.
pub fn learn_from_hello(facts: &mut Facts, hello: &Hello) {
    facts.protocols = texts(&hello.protocols);
    facts.has_ech = hello.has_encrypted_hello();
    (facts.ja3, facts.ja4) = (Some(fingerprint::ja3(hello).1), Some(fingerprint::ja4(hello)));
}

pub fn texts(names: &[impl AsRef<[u8]>]) -> Vec<String> {
    names.iter().map(|name| String::from_utf8_lossy(name.as_ref()).into()).collect()
}
