//! A key exchange: what it agrees on, and the keys that follow from its secret.

use std::collections::BTreeMap;

use bb_manifest::Direction;
use serde::{Deserialize, Serialize};

use super::protection::{Algorithms, SideKeys};
use super::string;
use crate::DecryptError::{self, Malformed};
use crate::{Hash, Secret};

const COOKIE_LEN: usize = 16;

/// The indices of a `KEXINIT`'s lists. Each but the method is followed by the other direction's.
const METHOD: usize = 0;
const CIPHER: usize = 2;
const MAC: usize = 4;
const COMPRESSION: usize = 6;

/// The messages of one key exchange.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exchange {
    /// Each side's first line, the client's first.
    pub(super) versions: [Vec<u8>; 2],
    /// Each side's `KEXINIT`.
    pub(super) offers: [Vec<u8>; 2],
    /// What follows the number of each of the method's messages.
    pub(super) steps: BTreeMap<u8, Vec<u8>>,
    /// The hash of the connection's first exchange, unless this is it.
    pub(super) session: Option<Vec<u8>>,
}

/// The keys that decrypt both directions until the next exchange.
#[derive(Clone, Serialize, Deserialize)]
pub struct SshKeys {
    pub(super) session: Vec<u8>,
    pub(super) sides: [SideKeys; 2],
    is_aead: bool,
}

struct Method {
    hash: Hash,
    /// Whether the method negotiates its group (RFC 4419).
    exchanges_group: bool,
    /// Whether the method is a post-quantum hybrid, whose secret is a string rather than a number.
    is_hybrid: bool,
}

impl SshKeys {
    pub(crate) fn withhold_mac(&mut self) {
        self.sides.iter_mut().for_each(|side| side.mac_key = None);
    }

    pub(crate) fn is_aead(&self) -> bool {
        self.is_aead
    }
}

impl Exchange {
    /// The client's and the server's `KEXINIT` cookies. A key log may name either.
    pub fn cookies(&self) -> [&[u8]; 2] {
        self.offers.each_ref().map(|offer| offer.get(1..=COOKIE_LEN).unwrap_or_default())
    }

    /// Derives the keys from the shared secret (RFC 4253, section 7.2). A wrong exchange gives keys that
    /// open nothing.
    pub fn keys(&self, shared: &[u8]) -> Result<SshKeys, DecryptError> {
        let method = self.method()?;
        let secret = method.encode(shared);
        let hash = self.hash(&method, &secret).ok_or(Malformed)?;
        let session = self.session.clone().unwrap_or_else(|| hash.to_vec());
        let derive = |letter: u8, len: usize| {
            let mut key = method.hash.of(&[&secret, &hash, &[letter], &session]);
            while key.len() < len {
                key = [&key[..], &method.hash.of(&[&secret, &hash, &key])].concat().into();
            }
            key.truncate(len);
            key
        };
        let [to_server, to_client] = Direction::BOTH.map(|direction| self.algorithms(direction));
        let both = [to_server?, to_client?];
        let sides = [0, 1].map(|nth: u8| {
            let own = &both[usize::from(nth)];
            SideKeys {
                iv: derive(b'A' + nth, own.iv_len()),
                key: derive(b'C' + nth, own.key_len),
                mac_key: own.mac.map(|hash| derive(b'E' + nth, hash.len())),
            }
        });
        Ok(SshKeys { is_aead: both.iter().any(|own| own.cipher.is_aead()), sides, session })
    }

    /// Whether the server has answered.
    pub(super) fn is_whole(&self) -> bool {
        self.method().is_ok_and(|method| self.steps.contains_key(&method.reply()))
    }

    /// Fails with the name of whatever was agreed on and is not supported.
    pub(super) fn check(&self) -> Result<(), DecryptError> {
        self.method()?;
        Direction::BOTH.into_iter().try_for_each(|direction| self.algorithms(direction).map(drop))
    }

    /// Whether packets are numbered anew under each key.
    pub(super) fn is_strict(&self) -> bool {
        ["kex-strict-c", "kex-strict-s"].iter().enumerate().all(|(side, mark)| {
            self.names(side, METHOD).any(|name| name.trim_end_matches("-v00@openssh.com") == *mark)
        })
    }

    pub(super) fn algorithms(&self, direction: Direction) -> Result<Algorithms, DecryptError> {
        let agreed = |list| self.agreed(list + direction as usize);
        match agreed(COMPRESSION)? {
            "none" => Algorithms::new(agreed(CIPHER)?, || agreed(MAC)),
            other => Err(DecryptError::unsupported(other)),
        }
    }

    fn names(&self, side: usize, list: usize) -> impl Iterator<Item = &str> {
        let mut lists = self.offers[side].get(1 + COOKIE_LEN..).unwrap_or_default();
        let list = std::iter::from_fn(|| string(&mut lists)).nth(list).unwrap_or_default();
        str::from_utf8(list).unwrap_or_default().split_terminator(',')
    }

    /// The client's first algorithm in a list that the server has too.
    fn agreed(&self, list: usize) -> Result<&str, DecryptError> {
        let servers = std::collections::BTreeSet::from_iter(self.names(1, list));
        self.names(0, list).find(|name| servers.contains(name)).ok_or(Malformed)
    }

    fn method(&self) -> Result<Method, DecryptError> {
        let name = self.agreed(METHOD)?;
        let bare = name.split('@').next().unwrap_or_default();
        let is_hybrid = bare.starts_with("sntrup") || bare.starts_with("mlkem");
        let families = ["curve", "ecdh-sha2-", "diffie-hellman-"];
        let is_known = is_hybrid || families.iter().any(|start| bare.starts_with(start));
        let hash = match bare.rsplit('-').next().filter(|_| is_known) {
            Some("sha1") => Hash::Sha1,
            Some("sha256" | "nistp256") => Hash::Sha256,
            Some("sha384" | "nistp384") => Hash::Sha384,
            Some("sha512" | "nistp521") => Hash::Sha512,
            _ => return Err(DecryptError::unsupported(name)),
        };
        Ok(Method { hash, exchanges_group: bare.contains("group-exchange"), is_hybrid })
    }

    fn hash(&self, method: &Method, secret: &[u8]) -> Option<Secret> {
        let step = |number| self.steps.get(&number).map(Vec::as_slice);
        let mut reply = step(method.reply())?;
        let (host_key, servers_share) = (string(&mut reply)?, string(&mut reply)?);
        let start = self.versions.iter().chain(&self.offers).map(Vec::as_slice).chain([host_key]);
        let middle = match method.exchanges_group {
            true => [step(34)?, step(31)?, step(32)?].concat(),
            false => step(30)?.into(),
        };
        let start = Vec::from_iter(start.flat_map(with_length));
        Some(method.hash.of(&[&start, &middle, &with_length(servers_share), secret]))
    }
}

impl Method {
    fn reply(&self) -> u8 {
        if self.exchanges_group { 33 } else { 31 }
    }

    fn encode(&self, shared: &[u8]) -> Secret {
        if self.is_hybrid {
            return with_length(shared).into();
        }
        let digits = &shared[shared.iter().take_while(|&&byte| byte == 0).count()..];
        let sign: &[u8] =
            if digits.first().is_some_and(|first| first >> 7 == 1) { &[0] } else { &[] };
        with_length(&Secret::new([sign, digits].concat())).into()
    }
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}
