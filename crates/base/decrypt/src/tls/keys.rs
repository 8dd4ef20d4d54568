use aws_lc_rs::tls_prf;
use bb_manifest::Direction;
use serde::{Deserialize, Serialize};

use super::Suite;
use super::protection::{Protection, Traffic};
use crate::{Hash, Secret};

/// The keys that decrypt one connection, and nothing else: no other connection, and no exported key.
#[derive(Clone, Serialize, Deserialize)]
pub struct TrafficKeys {
    pub(crate) suite: Suite,
    pub(crate) traffic: [Option<Traffic>; 2],
    /// TLS 1.3's secrets for the handshake, if that is to be opened too.
    pub(crate) handshake: Option<[Secret; 2]>,
    pub(crate) early: Option<Secret>,
}

impl TrafficKeys {
    /// TLS 1.3's keys, from the client's and the server's first application traffic secrets.
    pub fn tls13(suite: Suite, secrets: [&[u8]; 2]) -> Self {
        Self::of(suite, secrets.map(Traffic::new).map(Some))
    }

    /// Derives the record keys (RFC 5246, section 6.3), and keeps nothing of the master secret.
    pub fn tls12(
        suite: Suite,
        master: &[u8],
        client_random: &[u8],
        server_random: &[u8],
    ) -> Option<Self> {
        let (mac_len, key_len, iv_len) =
            (suite.mac.map_or(0, Hash::len), suite.key_len, suite.iv_len());
        let (seed, len) = ([server_random, client_random].concat(), mac_len + key_len + iv_len);
        let block = prf(suite, master, "key expansion", &seed, 2 * len)?;
        let traffic = |nth: usize| {
            let part = |before: usize, len: usize| &block[2 * before + nth * len..][..len];
            Some(Traffic {
                secret: [part(mac_len, key_len), part(mac_len + key_len, iv_len)].concat().into(),
                mac_key: suite.mac.map(|_| part(0, mac_len).to_vec().into()),
                sequence: 0,
            })
        };
        Some(Self::of(suite, [0, 1].map(traffic)))
    }

    pub(super) fn of(suite: Suite, traffic: [Option<Traffic>; 2]) -> Self {
        Self { suite, traffic, handshake: None, early: None }
    }

    pub(crate) fn suite(&self) -> Suite {
        self.suite
    }

    pub(crate) fn withhold_mac(&mut self) {
        self.traffic.iter_mut().flatten().for_each(|traffic| traffic.mac_key = None);
    }

    pub(super) fn for_data(&self, direction: Direction) -> Option<Protection> {
        Protection::new(self.suite, self.traffic[direction as usize].as_ref()?)
    }

    pub(super) fn for_handshake(&self, direction: Direction) -> Option<Protection> {
        Protection::new(self.suite, &Traffic::new(&self.handshake.as_ref()?[direction as usize]))
    }
}

/// TLS 1.2's pseudorandom function (RFC 5246, section 5).
pub fn prf(suite: Suite, master: &[u8], label: &str, seed: &[u8], len: usize) -> Option<Secret> {
    let hash = if suite.hash == Hash::Sha384 { &tls_prf::P_SHA384 } else { &tls_prf::P_SHA256 };
    let output = tls_prf::Secret::new(hash, master).ok()?.derive(label.as_bytes(), seed, len);
    Some(output.ok()?.as_ref().to_vec().into())
}
