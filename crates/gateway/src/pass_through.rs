//! A program's own TLS, of which only the handshake can be judged.

use bb_asks::Reply;
use bb_decrypt::tls::{Handshake, Hello, Message};
use bb_https::{Error, Judge, Reason, Ruling, Target, TrafficKeys};
use bb_manifest::{Direction, Hit, Step};

/// Lets only TLS for the exempted name pass. Its address may serve other sites too.
pub struct NameCheck {
    target: Target,
    handshake: Handshake,
    has_hello: bool,
    inner: Box<dyn Judge>,
}

/// The host that a client's hello asks for, if that is a valid name.
pub fn named(hello: &Hello, port: u16) -> Option<Target> {
    Target::new(str::from_utf8(hello.server_name.as_ref()?).ok()?, port).ok()
}

impl NameCheck {
    pub fn new(target: Target, inner: Box<dyn Judge>) -> Self {
        Self { target, handshake: Handshake::default(), has_hello: false, inner }
    }

    fn agrees(&self, hello: &Hello) -> bool {
        match hello.server_name {
            Some(_) => named(hello, self.target.port()).as_ref() == Some(&self.target),
            None => self.target.host().parse::<std::net::IpAddr>().is_ok(),
        }
    }
}

impl Judge for NameCheck {
    fn carry(&mut self, direction: Direction, bytes: &[u8], ends: bool) -> Result<(), Error> {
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
        self.inner.carry(direction, bytes, ends)
    }

    fn unlock(&mut self, _: TrafficKeys) {}

    fn observe(&mut self, _: Direction, _: Step, _: &[Hit]) {}

    fn rule(&mut self, _: Direction) -> Result<Ruling, Error> {
        Ok(Ruling::PASS)
    }

    fn hear(&mut self, _: Direction, _: Reply) -> Result<Ruling, Error> {
        Ok(Ruling::default())
    }

    fn cut(&mut self) {}
}
