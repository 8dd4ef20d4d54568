use bb_manifest::Direction;

use super::TrafficKeys;
use super::framing::{
    ALERT, APPLICATION_DATA, CHANGE_CIPHER_SPEC, CLOSE_NOTIFY, Framer, HANDSHAKE, KEY_UPDATE,
};
use super::protection::Protection;
use crate::{DecryptError, limits};

/// Decrypts one direction of a connection, from its first byte, with no key to its handshake.
pub struct Opener {
    records: Framer,
    messages: Framer,
    protection: Protection,
    /// How many bytes of the handshake have been skipped. `None` once the keys are in use.
    skipped: Option<usize>,
    has_opened: bool,
    has_closed: bool,
}

impl Opener {
    /// Starts a direction.
    pub fn new(keys: &TrafficKeys, direction: Direction) -> Result<Self, DecryptError> {
        Ok(Self {
            records: Framer::default(),
            messages: Framer::default(),
            protection: keys.for_data(direction).ok_or(DecryptError::WrongKeys)?,
            skipped: Some(0),
            has_opened: false,
            has_closed: false,
        })
    }

    /// Appends to `text` the application data that `bytes` complete.
    pub fn open(&mut self, bytes: &[u8], text: &mut Vec<u8>) -> Result<(), DecryptError> {
        self.records.push(bytes);
        let is_tls13 = self.protection.suite().is_tls13();
        while !self.has_closed
            && let Some(record) = self.records.record()?
        {
            let may_open = is_tls13 || self.skipped.is_none();
            let opened = may_open.then(|| self.protection.open(record)).flatten();
            // TLS 1.3's handshake is under other keys, so its end shows in the first record that opens.
            let Some((kind, content)) = opened else {
                let skipped = self.skipped.map(|skipped| skipped + record.len());
                let skipped = skipped.filter(|&len| len <= limits::MAX_HANDSHAKE_LEN);
                self.skipped = Some(skipped.ok_or(DecryptError::WrongKeys)?)
                    .filter(|_| is_tls13 || record[0] != CHANGE_CIPHER_SPEC);
                continue;
            };
            (self.skipped, self.has_opened) = (None, true);
            match (kind, &content[..]) {
                (APPLICATION_DATA, _) => text.extend_from_slice(&content),
                (ALERT, [_, CLOSE_NOTIFY]) => self.has_closed = true,
                (HANDSHAKE, _) => self.messages.push(&content),
                _ => {}
            }
            while let Some(message) = self.messages.message()? {
                if message[0] == KEY_UPDATE {
                    self.protection = self.protection.next().ok_or(DecryptError::Malformed)?;
                }
            }
        }
        // A receiver may have passed over a `close_notify` that came during the handshake.
        if self.has_closed && !self.records.rest().is_empty() {
            Err(DecryptError::Malformed)
        } else {
            Ok(())
        }
    }

    /// Whether any record has authenticated. Until then, the keys may be wrong.
    pub fn has_opened(&self) -> bool {
        self.has_opened
    }

    /// Whether a `close_notify` has come.
    pub fn has_closed(&self) -> bool {
        self.has_closed
    }
}
