//! The TLS handshake in a connection's CRYPTO frames.

use bb_bytes::{be_u16, varint, varint_vector, vector};
use bb_manifest::Direction::{self, ToClient, ToServer};
use bb_manifest::PerDirection;

use super::frames::ResetToken;
use super::streams::Ordered;
use crate::DecryptError::{self, Malformed};
use crate::tls::{EARLY_DATA, Framer, Message, PROTOCOLS, Suite, TRANSPORT_PARAMETERS};
use crate::{Clear, limits};

const ENCRYPTED_EXTENSIONS: u8 = 8;
const RESET_TOKEN: u64 = 2;

#[derive(Default)]
pub struct Handshake {
    hellos: PerDirection<Messages>,
    flight: Messages,
    /// The hellos so far.
    pub transcript: Vec<u8>,
    /// How many hellos the client and the server have sent.
    counts: [u8; 2],
    server_name: Option<Vec<u8>>,
    pub suite: Option<Suite>,
    pub agreed: Option<Agreed>,
}

/// What the server's encrypted extensions say.
#[derive(Default)]
pub struct Agreed {
    pub is_http3: bool,
    pub accepts_early_data: bool,
    pub reset_token: Option<ResetToken>,
}

#[derive(Default)]
pub struct Messages {
    ordered: Ordered,
    pub framer: Framer,
}

impl Messages {
    pub fn insert(&mut self, offset: u64, bytes: &[u8]) -> Result<(), DecryptError> {
        self.ordered
            .insert(offset, bytes, limits::MAX_QUIC_HANDSHAKE_LEN, |bytes| self.framer.push(&bytes))
    }
}

impl Handshake {
    pub fn cost(&self) -> usize {
        let all = [&self.hellos[ToServer], &self.hellos[ToClient], &self.flight];
        self.transcript.len() + all.iter().map(|each| 2 * each.ordered.cost()).sum::<usize>()
    }

    /// Handles a CRYPTO frame of an Initial packet.
    pub fn feed_clear(
        &mut self,
        direction: Direction,
        offset: u64,
        bytes: &[u8],
        clear: &mut Vec<Clear>,
    ) -> Result<(), DecryptError> {
        self.hellos[direction].insert(offset, bytes)?;
        while let Some(bytes) = self.hellos[direction].framer.message()? {
            let Some(Message::Hello(hello)) = Message::parse(bytes) else { return Err(Malformed) };
            // The sides take turns, and the client's second hello must be for the same name.
            let [clients, servers] = self.counts;
            let is_in_turn = match hello.is_servers {
                true => direction == ToClient && servers < clients,
                false => {
                    direction == ToServer
                        && clients == servers
                        && (clients == 0 || hello.server_name == self.server_name)
                }
            };
            if !is_in_turn || self.suite.is_some() || self.counts[direction as usize] == 2 {
                return Err(Malformed);
            } else if !hello.is_servers {
                self.server_name.clone_from(&hello.server_name);
            } else if !hello.is_retry() {
                let suite = Suite::chosen(&hello)?;
                self.suite = Some(suite.is_tls13().then_some(suite).ok_or(Malformed)?);
            }
            self.counts[direction as usize] += 1;
            self.transcript.extend(bytes);
            clear.push(Clear::Message(Message::Hello(hello)));
        }
        Ok(())
    }

    /// Handles a CRYPTO frame of the server's Handshake packets.
    pub fn feed_sealed(
        &mut self,
        offset: u64,
        bytes: &[u8],
        clear: &mut Vec<Clear>,
    ) -> Result<(), DecryptError> {
        self.flight.insert(offset, bytes)?;
        while let Some(message) = self.flight.framer.message()? {
            match Message::parse_sealed(message) {
                Message::Other(ENCRYPTED_EXTENSIONS) if self.agreed.is_none() => {
                    self.agreed = Some(Agreed::read(&message[4..]).ok_or(Malformed)?);
                }
                Message::Other(_) => {}
                message => clear.push(Clear::Message(message)),
            }
        }
        Ok(())
    }
}

impl Agreed {
    fn read(mut body: &[u8]) -> Option<Self> {
        let (mut extensions, mut agreed) = (vector(&mut body, 2)?, Self::default());
        while !extensions.is_empty() {
            let (kind, mut data) = (be_u16(&mut extensions)?, vector(&mut extensions, 2)?);
            match kind {
                PROTOCOLS => agreed.is_http3 = data.get(3..)?.starts_with(b"h3"),
                EARLY_DATA => agreed.accepts_early_data = true,
                TRANSPORT_PARAMETERS => {
                    let mut parameters =
                        std::iter::from_fn(|| varint(&mut data).zip(varint_vector(&mut data)));
                    agreed.reset_token = parameters
                        .find(|(id, _)| *id == RESET_TOKEN)
                        .and_then(|(_, token)| token.try_into().ok());
                }
                _ => {}
            }
        }
        Some(agreed)
    }
}
