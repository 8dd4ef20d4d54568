use crate::{Block, Kernel};

/// The 80 bits that make the salts of one connection and direction unique.
pub type Nonce = [u8; 10];

// A salt is a little-endian integer. From its lowest bit: the use bit, 19 bits of count, 28 bits
// of epoch, and the nonce. The use bit is 0 for a tag, and 1 for the mask of an escrow key.
const COUNT_SHIFT: u32 = 1;
const EPOCH_SHIFT: u32 = 20;
const EPOCHS: u32 = 1 << 28;

/// A lane has used all its epochs, so a salt would repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the connection has used all its salts")]
pub struct Exhausted;

/// Where a lane stands between two resets of its counters. The tagger and the detector each keep
/// one, so resets need no message and reveal no count.
#[derive(Clone, Debug)]
pub struct Epoch {
    first_salt: u128,
    number: u32,
    len: usize,
    used: usize,
}

impl Epoch {
    /// The first epoch of a lane that resets every `len` tokens.
    pub fn first(nonce: Nonce, len: u32) -> Self {
        let mut salt = [0; 16];
        salt[6..].copy_from_slice(&nonce);
        Self { first_salt: u128::from_le_bytes(salt), number: 0, len: len as usize, used: 0 }
    }

    /// Counts up to `wanted` more tokens, all in one epoch. Returns how many, and whether they
    /// are the first of it.
    pub fn advance(&mut self, wanted: usize) -> Result<(usize, bool), Exhausted> {
        if self.used == self.len {
            if self.number + 1 == EPOCHS {
                return Err(Exhausted);
            }
            self.number += 1;
            self.first_salt += 1 << EPOCH_SHIFT;
            self.used = 0;
        }
        let (taken, fresh) = (wanted.min(self.len - self.used), self.used == 0);
        self.used += taken;
        Ok((taken, fresh))
    }

    /// The salt for a token that has occurred `count` times before in this epoch.
    #[inline]
    pub fn salt(&self, count: u32) -> Block {
        with_count(self.first_salt.to_le_bytes(), count)
    }
}

#[inline(always)]
pub(crate) fn with_count(first_salt: Block, count: u32) -> Block {
    (u128::from_le_bytes(first_salt) | u128::from(count << COUNT_SHIFT)).to_le_bytes()
}

pub(crate) fn for_mask(mut salt: Block) -> Block {
    salt[0] |= 1;
    salt
}

/// Protocol III's `AES_key(salt + 1) ⊕ value` for each key and tag's salt, in place of the salts.
/// The mask both hides an escrow key and recovers it.
pub fn mask(kernel: Kernel, keys: &[Block], salts: &mut [Block], value: Block) {
    salts.iter_mut().for_each(|salt| *salt = for_mask(*salt));
    kernel.encrypt_each(keys, salts);
    salts.iter_mut().for_each(|pad| *pad = crate::xor(*pad, value));
}

/// The whole tag of the canary entry, from that entry's key.
pub fn canary_tag(kernel: Kernel, canary_key: Block, nonce: Nonce) -> Block {
    let mut tag = [Epoch::first(nonce, 0).salt(0)];
    kernel.encrypt_each(&[canary_key], &mut tag);
    tag[0]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_epoch_ends_the_lane_before_it_touches_the_nonce() {
        let mut epoch = Epoch::first([0; 10], 16);
        epoch.number = EPOCHS - 2;
        epoch.first_salt = u128::from(EPOCHS - 2) << EPOCH_SHIFT;
        assert_eq!(epoch.advance(20), Ok((16, true)));
        assert_eq!(epoch.advance(4), Ok((4, true)));
        assert_eq!(epoch.advance(20), Ok((12, false)));
        assert_eq!(epoch.salt(1 << 18)[6..], [0; 10]);
        assert_eq!(epoch.advance(1), Err(Exhausted));
    }
}
