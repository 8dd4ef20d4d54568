//! Holds a connection that passes unread to what its client said of it.

use bb_decrypt::tls::{Handshake, Hello, Message};
use bb_https::{Error, Reason, Target};
use bb_manifest::Direction;

use crate::stages::Stage;

/// Lets only TLS for the exempted name pass. Its address may serve other sites too.
pub struct NameCheck {
    target: Target,
    handshake: Handshake,
    has_hello: bool,
}

/// The host that a client's hello asks for, if that is a valid name.
pub fn named(hello: &Hello, port: u16) -> Option<Target> {
    Target::new(str::from_utf8(hello.server_name.as_ref()?).ok()?, port).ok()
}

impl NameCheck {
    pub fn new(target: Target) -> Self {
        Self { target, handshake: Handshake::default(), has_hello: false }
    }

    fn agrees(&self, hello: &Hello) -> bool {
        match hello.server_name {
            Some(_) => named(hello, self.target.port()).as_ref() == Some(&self.target),
            None => self.target.host().parse::<std::net::IpAddr>().is_ok(),
        }
    }
}

impl Stage for NameCheck {
    fn carry(&mut self, direction: Direction, bytes: &[u8], _: bool) -> Result<(), Error> {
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

/// Lets only what starts as HTTP pass. On a link, `protocol=http` is just the client's word.
#[derive(Default)]
pub struct HeadCheck {
    start: Vec<u8>,
    has_head: bool,
}

impl Stage for HeadCheck {
    fn carry(&mut self, direction: Direction, bytes: &[u8], _: bool) -> Result<(), Error> {
        if self.has_head || direction == Direction::ToClient {
            return Ok(());
        }
        self.start.extend(bytes);
        let mut slots = [httparse::EMPTY_HEADER; bb_web::MAX_HEADERS];
        match httparse::Request::new(&mut slots).parse(&self.start) {
            Ok(httparse::Status::Complete(_)) => (self.start, self.has_head) = (Vec::new(), true),
            Ok(_) if self.start.len() <= bb_web::MAX_HEAD_LEN as usize => {}
            _ => return Err(Reason::NotHttp.into()),
        }
        Ok(())
    }
}
