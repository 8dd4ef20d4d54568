//! Checks that a connection which passes uninspected is what its client claimed.

use bb_address::Target;
use bb_decrypt::tls::{Hello, Message};
use bb_fields::limits::MAX_HEAD_LEN;
use bb_manifest::Direction;

use crate::Error;
use crate::first_bytes::server_of;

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
