//! Passive ESP (RFC 4303), with 32-bit sequence numbers.

use std::net::IpAddr;

use aws_lc_rs::aead::{Aad, LessSafeKey};
use serde::{Deserialize, Serialize};

use crate::cipher::{Aes, BLOCK_LEN, Mac, nonce};
use crate::{Cipher, Datagram, DecryptError, Hash, Packet, Secret};

/// Where ESP travels in UDP, beside IKE (RFC 3948).
pub const UDP_PORT: u16 = 4500;

const HEADER_LEN: usize = 8;
const SALT_LEN: usize = 4;

/// The lowest security parameters index. Those below are reserved, and 0 marks IKE.
const FIRST_INDEX: u32 = 256;

const IPV4: u8 = 4;
const IPV6: u8 = 41;

/// The protocols that cannot hide TCP: ICMP, ICMPv6 and a dummy packet.
const HARMLESS: [u8; 3] = [1, 58, 59];

const NO_HOSTS: [IpAddr; 2] = [IpAddr::V4(std::net::Ipv4Addr::UNSPECIFIED); 2];

/// The keys of one direction.
#[derive(Clone, Serialize, Deserialize)]
pub struct EspKeys {
    /// The cipher.
    pub cipher: Cipher,
    /// The cipher's key, followed by a 4-byte salt except under CBC.
    pub key: Secret,
    /// The length of the separate MAC, in bytes.
    pub mac_len: u8,
    /// The separate MAC's hash and key. Without them, only the padding is checked.
    pub mac_key: Option<(Hash, Secret)>,
}

/// Opens the packets of one direction.
pub struct Association {
    engine: Engine,
    salt: Secret,
    mac_len: usize,
    mac: Option<Mac>,
}

enum Engine {
    Aead(LessSafeKey),
    Cbc(Aes),
    Ctr(Aes),
}

/// What an ESP packet held.
pub struct Inner {
    /// The payload's IP protocol number.
    pub protocol: u8,
    /// The decrypted payload.
    pub bytes: Vec<u8>,
}

/// A packet's security parameters index. `None` for IKE, a keep-alive, or a reserved one.
pub fn index(mut packet: &[u8]) -> Option<u32> {
    bb_bytes::be_u32(&mut packet).filter(|&index| index >= FIRST_INDEX)
}

/// The datagram of a packet that is ESP, or is on the port for ESP in UDP.
pub fn carrier<'a>(packet: &Packet<'a>) -> Option<Datagram<'a>> {
    match *packet {
        Packet::Esp(datagram) => Some(datagram),
        Packet::Udp(datagram) => [datagram.source.port(), datagram.destination.port()]
            .contains(&UDP_PORT)
            .then_some(datagram),
        _ => None,
    }
}

impl Association {
    /// Sets up the keys. Fails if one has the wrong length.
    pub fn new(keys: &EspKeys) -> Result<Self, DecryptError> {
        let build = || {
            let salt_len = if keys.cipher == Cipher::AesCbc { 0 } else { SALT_LEN };
            let (key, salt) = keys.key.split_at(keys.key.len().checked_sub(salt_len)?);
            Some(Self {
                engine: match keys.cipher {
                    Cipher::AesCbc => Engine::Cbc(Aes::new(keys.cipher, key)?),
                    Cipher::AesCtr => Engine::Ctr(Aes::new(keys.cipher, key)?),
                    aead => Engine::Aead(aead.aead(key)?),
                },
                salt: salt.to_vec().into(),
                mac_len: keys.mac_len.into(),
                mac: keys.mac_key.as_ref().map(|(hash, key)| Mac::new(*hash, key)),
            })
        };
        build().ok_or(DecryptError::WrongKeys)
    }

    /// Decrypts a packet. `None` if it does not authenticate, or with no MAC key, if it is implausible.
    pub fn open(&self, packet: &[u8]) -> Option<Inner> {
        let (covered, tag) = packet.split_at(packet.len().checked_sub(self.mac_len)?);
        self.mac.as_ref().is_none_or(|mac| mac.verifies(&[covered], tag)).then_some(())?;
        let (header, rest) = covered.split_first_chunk::<HEADER_LEN>()?;
        let iv_len = if matches!(self.engine, Engine::Cbc(_)) { BLOCK_LEN } else { 8 };
        let (iv, sealed) = rest.split_at_checked(iv_len)?;
        let mut bytes = sealed.to_vec();
        match &self.engine {
            Engine::Aead(key) => {
                let nonce = nonce(&self.salt, iv.try_into().ok()?);
                let len = key.open_in_place(nonce, Aad::from(header), &mut bytes).ok()?.len();
                bytes.truncate(len);
            }
            Engine::Cbc(aes) => aes.decrypt(iv.try_into().ok()?, &mut bytes)?,
            Engine::Ctr(aes) => {
                let counter = [&self.salt, iv, &1_u32.to_be_bytes()].concat();
                aes.decrypt(counter.try_into().ok()?, &mut bytes)?;
            }
        }
        let (protocol, padding_len) = (bytes.pop()?, bytes.pop()?);
        let padding = bytes.split_off(bytes.len().checked_sub(padding_len.into())?);
        let is_authentic = self.mac.is_some() || matches!(self.engine, Engine::Aead(_));
        let inner = Inner { protocol, bytes };
        let makes_sense = || padding.into_iter().eq(1..=padding_len) && inner.is_plausible();
        (is_authentic || makes_sense()).then_some(inner)
    }
}

impl Inner {
    /// Parses the inner packet. In transport mode it is between the outer packet's `hosts`.
    pub fn packet(&self, hosts: [IpAddr; 2]) -> Option<Packet<'_>> {
        match self.protocol {
            IPV4 | IPV6 => Packet::parse(&self.bytes),
            protocol => Packet::carried(hosts, protocol, &self.bytes),
        }
    }

    /// The inner protocol's number, if it could hide TCP from inspection, as GRE and IPComp can.
    pub fn opaque_protocol(&self) -> Option<u8> {
        match self.packet(NO_HOSTS) {
            Some(Packet::Other(protocol)) => {
                Some(protocol).filter(|protocol| !HARMLESS.contains(protocol))
            }
            _ => None,
        }
    }

    /// Whether the payload parses as a known protocol. Under a wrong key, any protocol number turns up.
    fn is_plausible(&self) -> bool {
        self.packet(NO_HOSTS).is_some()
            && ([IPV4, IPV6].contains(&self.protocol) || self.opaque_protocol().is_none())
    }
}
