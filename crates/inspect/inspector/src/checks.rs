//! Checks that a connection is what its client claimed.

use std::sync::Arc;

use bb_address::Target;
use bb_classifier::{Protocol, Via};
use bb_decrypt::tls::{Hello, Message};
use bb_fields::limits::MAX_HEAD_LEN;
use bb_manifest::{Block, BlockCause, Direction};

use crate::first_bytes::server_of;
use crate::{Connection, Decision, Error};

/// Lets only TLS for the exempted name pass. Its address may serve other sites too.
pub struct NameCheck {
    target: Target,
    has_hello: bool,
}

impl NameCheck {
    pub fn new(target: Target) -> Self {
        Self { target, has_hello: false }
    }

    fn agrees(&self, hello: &Hello) -> bool {
        match hello.server_name {
            Some(_) => server_of(hello, self.target.port()).as_ref() == Some(&self.target),
            None => self.target.host().parse::<std::net::IpAddr>().is_ok(),
        }
    }

    /// Checks the next of the client's handshake messages.
    pub fn handle_message(&mut self, message: &Message) -> Result<(), Error> {
        let is_right = match message {
            Message::Hello(hello) => self.agrees(hello),
            _ => self.has_hello,
        };
        self.has_hello = true;
        if is_right { Ok(()) } else { Err(Error::PassThroughRefused) }
    }
}

/// Lets only what starts as HTTP pass. On a link, `protocol=http` is only the client's claim.
#[derive(Default)]
pub struct HeadCheck {
    start: Vec<u8>,
    has_head: bool,
}

impl HeadCheck {
    pub fn handle_bytes(&mut self, direction: Direction, bytes: &[u8]) -> Result<(), Error> {
        if self.has_head || direction == Direction::ToClient {
            return Ok(());
        }
        self.start.extend(bytes);
        let start = bb_fields::with_text_target(&self.start);
        let mut slots = bb_fields::header_slots(&self.start);
        match httparse::Request::new(&mut slots).parse(&start) {
            Ok(httparse::Status::Complete(_)) => (self.start, self.has_head) = (Vec::new(), true),
            Ok(_) if self.start.len() <= MAX_HEAD_LEN => {}
            _ => return Err(Error::NotHttp),
        }
        Ok(())
    }
}

/// Refuses a link whose ClientHello names a search engine that the link was not opened to. It would reach
/// that engine at an address with no SafeSearch.
pub struct SafeSearchCheck(Arc<Connection>);

impl SafeSearchCheck {
    /// The check, if the connection needs one.
    pub fn of(connection: &Arc<Connection>, decision: &Decision) -> Option<Self> {
        let is_link = decision.facts.via == Via::Link && decision.facts.protocol == Protocol::Tls;
        (is_link && decision.settings.classifier.has_safe_search())
            .then(|| Self(connection.clone()))
    }

    /// Checks the next of the client's handshake messages.
    pub fn handle_message(&self, message: &Message) -> Result<(), Error> {
        let (Message::Hello(hello), Some(decision)) = (message, self.0.decision()) else {
            return Ok(());
        };
        // The link's own target has been through the filter already.
        let target = &decision.facts.target;
        let Some(named) = server_of(hello, target.port()).filter(|named| named != target) else {
            return Ok(());
        };
        let mut facts = decision.facts.clone();
        facts.target = named;
        let needed = decision.settings.classifier.filter(&facts).safe_host;
        let reached = decision.safe_target.as_ref().unwrap_or(target);
        if needed.is_none_or(|host| host == reached.host()) {
            return Ok(());
        }
        self.0.note("ended.safe_search", Some(facts.target.host().into()), true)?;
        Err(Error::Blocked(Block::new(BlockCause::Policy, self.0.reference())))
    }
}
