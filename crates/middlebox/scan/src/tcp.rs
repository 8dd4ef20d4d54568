//! Inspects one captured TCP connection.

use bb_decrypt::{DecryptError, Decryptor, Event, Segment, limits, tls};
use bb_engine::FlowLogContext;
use bb_manifest::Direction;
use bb_rule::Packet;

use crate::connect::Connect;
use crate::context::Context;
use crate::decryption::Decryption;
use crate::limits::MAX_FILL;
use crate::stream::Stream;

pub struct TcpFlow<'a> {
    context: &'a Context<'a>,
    /// `None` if the connection is not decrypted, or once that has failed.
    decryptor: Option<Decryptor>,
    /// Comes before `wire`, so that the decrypted streams end first.
    decryption: Option<Box<Decryption<'a>>>,
    wire: Stream<'a>,
    opening: Opening,
    /// Set on a connection to a proxy, with whether its tunnel's TLS has begun.
    connect: Option<(Box<Connect>, bool)>,
    has_data: bool,
    filled: u64,
}

/// Whether the connection is known to exist.
enum Opening {
    Unseen,
    /// The capture has no handshake. The first segment waits for the next, which may be its refusal.
    Doubtful(Direction, Box<[u8]>),
    Open,
}

impl<'a> TcpFlow<'a> {
    pub fn new(context: &'a Context<'a>, eve: FlowLogContext) -> Self {
        let wire = Stream::new(context, eve.clone(), context.rules(&eve, true));
        Self {
            context,
            decryptor: None,
            decryption: None,
            wire,
            opening: Opening::Unseen,
            connect: None,
            has_data: false,
            filled: 0,
        }
    }

    /// Handles an event, given the `header` of the segment that caused it. Returns whether the connection goes on.
    pub fn handle_event(&mut self, event: Event, header: Packet) -> bool {
        match (std::mem::replace(&mut self.opening, Opening::Open), &event) {
            (Opening::Unseen, &Event::Segment(direction)) if header.flags & Segment::SYN == 0 => {
                self.opening = Opening::Doubtful(direction, Box::default());
            }
            (Opening::Doubtful(direction, held), Event::Data(_, bytes)) if held.is_empty() => {
                self.opening = Opening::Doubtful(direction, bytes[..].into());
                return true;
            }
            (Opening::Doubtful(sender, _), &Event::Segment(direction))
                if direction != sender && header.flags & Segment::RST != 0 =>
            {
                self.wire.note(sender, "bypass.refused_segment");
            }
            (Opening::Doubtful(direction, held), _) => self.feed(direction, &held),
            (Opening::Unseen | Opening::Open, _) => {}
        }
        match event {
            Event::Open(..) | Event::Close => {}
            Event::Segment(direction) => _ = self.wire.rules.handle_packet(direction, header),
            Event::Data(direction, bytes) => self.feed(direction, &bytes),
            Event::End(direction) => self.wire.feed(direction, None),
            Event::Hole(direction, len) => {
                self.wire.note(direction, "undecided.missing_packets");
                let fill = len.min(MAX_FILL - self.filled);
                self.filled += fill;
                self.feed(direction, &vec![0; fill as usize]);
            }
            Event::Contradiction(direction) => {
                self.wire.note(direction, "undecided.overlapping_segments")
            }
        }
        !self.wire.is_lost
    }

    pub fn log_eviction(&self) {
        self.context.log_eviction(&self.wire.eve);
    }

    pub fn rest(&mut self) {
        self.wire.rest();
        if let Some(decryption) = &mut self.decryption {
            decryption.rest();
        }
    }

    /// About how many bytes the connection holds, besides its own size.
    pub fn memory(&self) -> usize {
        let held = if let Opening::Doubtful(_, held) = &self.opening { held.len() } else { 0 };
        self.wire.memory()
            + held
            + self.connect.as_ref().map_or(0, |(connect, _)| connect.memory())
            + self.decryptor.as_ref().map_or(0, Decryptor::cost)
            + self.decryption.as_deref().map_or(0, Decryption::memory)
    }

    fn feed(&mut self, direction: Direction, mut bytes: &[u8]) {
        if !self.has_data {
            self.connect = Connect::starting_with(bytes).map(|connect| (connect, false));
        }
        match &mut self.connect {
            Some((connect, false)) => {
                if let Some(start) = connect.find_tls(direction, bytes) {
                    self.wire.feed(direction, Some(&bytes[..start]));
                    // What the tunnel carries is judged as a connection of its own.
                    let eve = self.wire.eve.clone();
                    self.wire =
                        Stream::new(self.context, eve.clone(), self.context.rules(&eve, true));
                    self.connect = self.connect.take().map(|(connect, _)| (connect, true));
                    (bytes, self.has_data) = (&bytes[start..], false);
                }
            }
            Some((connect, true)) if direction == Direction::ToClient => {
                bytes = &bytes[connect.answer_left(bytes)..];
            }
            _ => {}
        }
        if bytes.is_empty() {
            return;
        }
        if !std::mem::replace(&mut self.has_data, true) && self.context.decrypts() {
            self.start_decrypting(bytes);
        }
        self.wire.feed(direction, Some(bytes));
        if let Err(cause) = self.decrypt(direction, bytes) {
            self.fail(&cause);
        }
    }

    fn start_decrypting(&mut self, first_bytes: &[u8]) {
        self.decryptor = match first_bytes {
            // A record of data: the capture began after the handshake.
            [23, 3, 3, ..] => Some(Decryptor::Tls(tls::TlsDecryptor::running().into())),
            _ => Decryptor::starting_with(first_bytes),
        };
        if let Some(decryptor) = &self.decryptor {
            let eve =
                FlowLogContext { carrier: Some(decryptor.protocol()), ..self.wire.eve.clone() };
            self.decryption = Some(Decryption::new(self.context, eve).into());
            self.wire.mark_ciphertext();
        }
    }

    fn decrypt(&mut self, direction: Direction, bytes: &[u8]) -> Result<(), DecryptError> {
        let (Some(decryptor), Some(decryption), false) =
            (&mut self.decryptor, &mut self.decryption, self.wire.is_lost)
        else {
            return Ok(());
        };
        decryptor.push(direction, bytes);
        loop {
            while let Some((direction, clear)) = decryptor.poll()? {
                decryption.inspect(direction, clear, false, &mut self.wire.rules);
            }
            if decryption.tried.is_some() && decryptor.cost() > limits::MAX_OUT_OF_ORDER {
                return Err(DecryptError::Incomplete);
            }
            let Some(keys) = decryption.new_keys(decryptor.evidence())? else { return Ok(()) };
            decryptor.unlock(keys)?;
        }
    }

    fn fail(&mut self, cause: &DecryptError) {
        if let (Some(_), Some(decryption)) = (self.decryptor.take(), &self.decryption) {
            decryption.fail(cause);
        }
    }
}

impl Drop for TcpFlow<'_> {
    fn drop(&mut self) {
        self.handle_event(Event::Close, Packet::DATA);
        if self.decryptor.as_ref().is_some_and(Decryptor::is_waiting) {
            self.fail(&DecryptError::Incomplete);
        }
    }
}
