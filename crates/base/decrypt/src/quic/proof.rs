use bb_manifest::Direction;
use serde::{Deserialize, Serialize};

use super::Header;
use super::frames::{self, Frame};
use super::handshake::Messages;
use super::protection::Protection;
use crate::DecryptError::{self, Incomplete, WrongKeys};
use crate::tls::{Hellos, Logged, Verified};

/// A handshake, up to the server's `Finished`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proof {
    /// Both sides' hellos, in order.
    pub messages: Vec<u8>,
    /// The server's Handshake packets.
    pub packets: Vec<Vec<u8>>,
}

impl Proof {
    /// Checks the server's `Finished`, which covers both hellos, and gives the keys.
    pub fn verify(&self, logged: &Logged) -> Result<Verified, DecryptError> {
        let hellos = Hellos::read(&self.messages)?;
        let keys =
            logged.tls13(hellos.suite).filter(|_| hellos.suite.is_tls13()).ok_or(Incomplete)?;
        let secret = &keys.handshake.as_ref().ok_or(Incomplete)?[Direction::ToClient as usize];
        let (mut flight, mut expected) = (Messages::default(), 0);
        let open = |packet: &Vec<u8>| {
            let header = Header::parse(packet)?;
            let mut protection = Protection::new(header.version, hellos.suite, secret)?;
            protection.open(packet, header.number_at, &mut expected)
        };
        // Anyone can send a packet that does not open.
        let opened = Vec::from_iter(self.packets.iter().filter_map(open));
        for packet in Some(&opened).filter(|opened| !opened.is_empty()).ok_or(WrongKeys)? {
            let mut rest = &packet.payload[..];
            while !rest.is_empty() {
                if let Frame::Crypto { offset, bytes } = frames::next(&mut rest)? {
                    flight.insert(offset, bytes)?;
                }
            }
        }
        hellos.check_flight(&keys, flight.framer.rest())?;
        Ok(Verified { server_name: hellos.client.server_name, keys })
    }
}
