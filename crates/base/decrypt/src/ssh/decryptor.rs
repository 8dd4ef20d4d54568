use bb_manifest::{Direction, PerDirection};

use super::channels::Channels;
use super::protection::Protection;
use super::{Exchange, GREETING, SshKeys};
use crate::DecryptError::{self, Malformed, WrongKeys};
use crate::tls::Framer;
use crate::{Clear, Evidence, limits};

const LAST_FOR_TRANSPORT: u8 = 7;
const KEXINIT: u8 = 20;
const NEWKEYS: u8 = 21;

/// Follows an SSH connection; see [`Decryptor`](crate::Decryptor).
#[derive(Default)]
pub struct SshDecryptor {
    sides: PerDirection<Side>,
    exchange: Exchange,
    /// Whether the current exchange's keys have come.
    is_unlocked: bool,
    /// Whether strict key exchange is in use. The first exchange decides this.
    is_strict: Option<bool>,
    channels: Channels,
}

#[derive(Default)]
struct Side {
    bytes: Framer,
    sequence: u32,
    protection: Protection,
    next: Option<Protection>,
    /// Whether this side has sent `NEWKEYS`, and so needs the next keys.
    needs_next: bool,
    has_opened: bool,
}

impl SshDecryptor {
    pub(crate) fn push(&mut self, direction: Direction, bytes: &[u8]) {
        self.sides[direction].bytes.push(bytes);
    }

    pub(crate) fn has_opened(&self) -> bool {
        Direction::BOTH.iter().any(|&direction| self.sides[direction].has_opened)
    }

    pub(crate) fn cost(&self) -> usize {
        Direction::BOTH.iter().map(|&direction| self.sides[direction].bytes.rest().len()).sum()
    }

    pub(crate) fn barrier(&self, direction: Direction) -> Option<u64> {
        let side = &self.sides[direction];
        (side.needs_next && !side.bytes.rest().is_empty()).then(|| side.bytes.offset())
    }

    pub(crate) fn evidence(&self) -> Option<Evidence> {
        (!self.is_unlocked && self.exchange.is_whole())
            .then(|| Evidence::Ssh(self.exchange.clone()))
    }

    pub(crate) fn unlock(&mut self, keys: SshKeys) -> Result<(), DecryptError> {
        for direction in Direction::BOTH {
            let algorithms = self.exchange.algorithms(direction)?;
            let next = Protection::new(algorithms, &keys.sides[direction as usize]);
            self.sides[direction].next = Some(next.ok_or(WrongKeys)?);
        }
        self.is_unlocked = true;
        self.exchange.session.get_or_insert(keys.session);
        Ok(())
    }

    pub(crate) fn next(&mut self, direction: Direction) -> Result<Option<Clear>, DecryptError> {
        while self.has_version(direction)?
            && let Some(message) = self.sides[direction].message()?
        {
            let side = &mut self.sides[direction];
            let is_first =
                side.protection.has_keys() && !std::mem::replace(&mut side.has_opened, true);
            match message[0] {
                // With no MAC key, this is what shows the keys to be right.
                kind if is_first && kind > LAST_FOR_TRANSPORT && kind != KEXINIT => {
                    return Err(WrongKeys);
                }
                KEXINIT => self.handle_offer(direction, message)?,
                NEWKEYS => {
                    side.needs_next = true;
                    if self.is_strict.ok_or(Malformed)? {
                        side.sequence = 0;
                    }
                }
                kind @ 30..=34 if !self.is_unlocked => {
                    self.exchange.steps.insert(kind, message[1..].into());
                }
                kind if !side.protection.has_keys() && kind > LAST_FOR_TRANSPORT => {
                    return Err(Malformed);
                }
                _ => {
                    let handled = self.channels.handle_message(direction, &message);
                    if let Some(clear) = handled.ok_or(side.protection.fault())? {
                        return Ok(Some(clear));
                    }
                }
            }
        }
        Ok(None)
    }

    /// Whether a direction's version line has come. A server may send other lines before it.
    fn has_version(&mut self, direction: Direction) -> Result<bool, DecryptError> {
        let (bytes, version) =
            (&mut self.sides[direction].bytes, &mut self.exchange.versions[direction as usize]);
        while version.is_empty() {
            let room = limits::MAX_GREETING_LEN - bytes.offset() as usize;
            let Some(end) = bytes.rest().iter().take(room).position(|&byte| byte == b'\n') else {
                return (bytes.rest().len() < room).then_some(false).ok_or(Malformed);
            };
            let line = &bytes.take(end + 1)[..end];
            if line.starts_with(GREETING) {
                *version = line.strip_suffix(b"\r").unwrap_or(line).into();
            }
        }
        Ok(true)
    }

    fn handle_offer(&mut self, direction: Direction, offer: Vec<u8>) -> Result<(), DecryptError> {
        if std::mem::take(&mut self.is_unlocked) {
            (self.exchange.offers, self.exchange.steps) = Default::default();
        }
        let earlier = std::mem::replace(&mut self.exchange.offers[direction as usize], offer);
        if !earlier.is_empty() {
            return Err(Malformed);
        } else if self.exchange.offers.iter().all(|offer| !offer.is_empty()) {
            self.exchange.check()?;
            self.is_strict.get_or_insert_with(|| self.exchange.is_strict());
        }
        Ok(())
    }
}

impl Side {
    fn message(&mut self) -> Result<Option<Vec<u8>>, DecryptError> {
        if self.needs_next {
            let Some(next) = self.next.take() else { return Ok(None) };
            (self.protection, self.needs_next) = (next, false);
        }
        let len = self.protection.len(self.sequence, self.bytes.rest())?;
        let Some(len) = len.filter(|&len| len <= self.bytes.rest().len()) else {
            self.bytes.shrink();
            return Ok(None);
        };
        let message = self.protection.open(self.sequence, self.bytes.take(len));
        self.sequence = self.sequence.wrapping_add(1);
        message.map(Some).ok_or(self.protection.fault())
    }
}
