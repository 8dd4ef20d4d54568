//! Protocol III: ciphertext is kept, and decrypted only once there is probable cause.

use bb_decrypt::tls::{Opener, TrafficKeys};
use bb_engine::{Finding, Gap, Plaintext, limits};
use bb_manifest::{Direction, PerDirection};

use super::{Decrypted, Findings};
use crate::retention::Retained;

pub enum Decryption {
    /// No probable cause has been seen yet, so ciphertext is kept.
    Retaining(Retained),
    Active(Box<Opened>),
    /// The connection can no longer be decrypted, for this reason.
    Failed(Gap),
}

pub struct Opened {
    openers: PerDirection<Opener>,
    pub plaintext: Plaintext,
}

/// Decrypts and inspects the retained ciphertext. `suspect` is a direction known to have carried plaintext.
pub fn open(
    retained: &Retained,
    keys: &TrafficKeys,
    plaintext: Plaintext,
    suspect: Direction,
    findings: &mut Findings,
    decrypted: &mut Option<Decrypted>,
) -> Result<Opened, Gap> {
    let [to_server, to_client] = Direction::BOTH
        .map(|direction| Opener::new(keys, direction).map_err(|_| Gap::NotDecrypted));
    let mut opened = Opened { openers: [to_server?, to_client?].into(), plaintext };
    for (direction, bytes) in &retained.parts {
        if opened.plaintext.decoded_len() > limits::MAX_REREAD {
            return Err(Gap::NotRetained);
        }
        let known = findings.len();
        opened.feed(*direction, bytes, findings, decrypted).ok_or(Gap::NotDecrypted)?;
        if findings[known..].iter().any(|(_, finding)| finding.blocks()) {
            return Ok(opened);
        }
    }
    if opened.openers[suspect].has_opened() { Ok(opened) } else { Err(Gap::NotDecrypted) }
}

impl Opened {
    /// Decrypts and inspects a direction's next TLS bytes. `None` if decryption cannot continue.
    pub fn feed(
        &mut self,
        direction: Direction,
        bytes: &[u8],
        findings: &mut Findings,
        decrypted: &mut Option<Decrypted>,
    ) -> Option<()> {
        let (opener, mut text) = (&mut self.openers[direction], Vec::new());
        let was_open = !opener.has_closed();
        let opened = opener.open(bytes, &mut text);
        let mut found = self.plaintext.inspect(direction, &text).ok()?;
        if let Some(decrypted) = decrypted.as_mut().filter(|_| !text.is_empty()) {
            decrypted.push((direction, text));
        }
        if was_open && opener.has_closed() {
            found.extend(self.plaintext.finish(direction));
        }
        // The evaluator on tags has already reported these gaps.
        found.retain(|finding| {
            !matches!(
                finding,
                Finding::Gap {
                    gap: Gap::Bypass(_) | Gap::Undecoded(_) | Gap::ExchangePassed,
                    blocks: false,
                    ..
                }
            )
        });
        findings.extend(found.into_iter().map(|finding| (direction, finding)));
        opened.ok()
    }
}
