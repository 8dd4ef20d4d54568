//! Checks that a connection which passes uninspected is what its client claimed.

use bb_address::Target;
use bb_decrypt::tls::{Handshake, Hello, Message};
use bb_fields::limits::{MAX_HEAD_LEN, MAX_HEADERS};
use bb_https::{Error, Reason};
use bb_manifest::Direction;

use crate::first_bytes::server_of;

/// Lets only TLS for the exempted name pass. Its address may serve other sites too.
pub struct NameCheck {
    target: Target,
    handshake: Handshake,
    has_hello: bool,
}

impl NameCheck {
    pub fn new(target: Target) -> Self {
        Self { target, handshake: Handshake::default(), has_hello: false }
    }

    fn agrees(&self, hello: &Hello) -> bool {
        match hello.server_name {
            Some(_) => server_of(hello, self.target.port()).as_ref() == Some(&self.target),
            None => self.target.host().parse::<std::net::IpAddr>().is_ok(),
        }
    }

    pub fn handle_bytes(&mut self, direction: Direction, bytes: &[u8]) -> Result<(), Error> {
        let mut messages = Vec::new();
        let mut is_right = self.handshake.read(direction, bytes, &mut messages).is_ok();
        for message in messages.iter().filter(|_| direction == Direction::ToServer) {
            match message {
                Message::Hello(hello) => is_right &= self.agrees(hello),
                _ => is_right &= self.has_hello,
            }
            self.has_hello = true;
        }
        if !is_right {
            return Err(Reason::PassThroughRefused.into());
        }
        Ok(())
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
        let mut slots = [httparse::EMPTY_HEADER; MAX_HEADERS];
        match httparse::Request::new(&mut slots).parse(&self.start) {
            Ok(httparse::Status::Complete(_)) => (self.start, self.has_head) = (Vec::new(), true),
            Ok(_) if self.start.len() <= MAX_HEAD_LEN => {}
            _ => return Err(Reason::NotHttp.into()),
        }
        Ok(())
    }
}
