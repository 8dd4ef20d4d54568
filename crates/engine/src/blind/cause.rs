//! Protocol III: ciphertext is kept, and decrypted only once there is probable cause.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bb_decrypt::tls::{Opener, TrafficKeys};
use bb_manifest::{Direction, PerDirection};

use super::Findings;
use crate::{Finding, Gap, Plaintext, limits};

pub enum Cause {
    /// There is none yet.
    Awaited(Retained),
    Given(Box<Opened>),
    /// The connection can no longer be decrypted, for this reason.
    Lost(Gap),
}

/// A connection's TLS bytes, in the order that they came.
pub struct Retained {
    parts: Vec<(Direction, Vec<u8>)>,
    len: usize,
    in_all: Arc<AtomicUsize>,
}

pub struct Opened {
    openers: PerDirection<Opener>,
    pub plaintext: Plaintext,
}

impl Retained {
    pub fn new(in_all: Arc<AtomicUsize>) -> Self {
        Self { parts: Vec::new(), len: 0, in_all }
    }

    /// Says whether the budgets allow it.
    pub fn keep(&mut self, direction: Direction, bytes: &[u8]) -> bool {
        let cost = bytes.len() + size_of::<(Direction, Vec<u8>)>();
        self.parts.push((direction, bytes.to_vec()));
        self.len += cost;
        self.in_all.fetch_add(cost, Ordering::Relaxed) + cost <= limits::MAX_RETAINED_IN_ALL
            && self.len <= limits::MAX_RETAINED
    }

    /// Decrypts and judges all of it. `suspect` is a direction that is known to have had text.
    pub fn open(
        &self,
        keys: &TrafficKeys,
        plaintext: Plaintext,
        suspect: Direction,
        findings: &mut Findings,
    ) -> Option<Opened> {
        let [to_server, to_client] =
            Direction::BOTH.map(|direction| Opener::new(keys, direction).ok());
        let mut opened = Opened { openers: [to_server?, to_client?].into(), plaintext };
        self.parts
            .iter()
            .try_for_each(|(direction, bytes)| opened.take(*direction, bytes, findings))?;
        opened.openers[suspect].has_opened().then_some(opened)
    }
}

impl Drop for Retained {
    fn drop(&mut self) {
        self.in_all.fetch_sub(self.len, Ordering::Relaxed);
    }
}

impl Opened {
    /// Judges a direction's next TLS bytes. `None` if the connection cannot be followed further.
    pub fn take(
        &mut self,
        direction: Direction,
        bytes: &[u8],
        findings: &mut Findings,
    ) -> Option<()> {
        let (opener, mut text) = (&mut self.openers[direction], Vec::new());
        let was_open = !opener.has_closed();
        let opened = opener.open(bytes, &mut text);
        let mut found = self.plaintext.inspect(direction, &text).ok()?;
        if was_open && opener.has_closed() {
            found.extend(self.plaintext.finish(direction));
        }
        // The tags have reported those.
        found.retain(|finding| {
            !matches!(
                finding,
                Finding::Gap { gap: Gap::Bypass(_) | Gap::Undecoded(_), blocks: false }
            )
        });
        findings.extend(found.into_iter().map(|finding| (direction, finding)));
        opened.ok()
    }
}
