//! The kernel for any processor, on the `aes` crate.

use aes::cipher::{BlockEncrypt, KeyInit};

use crate::{Block, xor};

pub type Schedule = aes::Aes128Enc;

/// The most blocks that any of the crate's backends works on at once.
const GROUP: usize = 8;

pub fn expand(key: &Block) -> Schedule {
    Schedule::new(key.into())
}

pub fn encrypt(schedule: &Schedule, blocks: &mut [Block]) {
    let (groups, rest) = blocks.as_chunks_mut::<GROUP>();
    for group in groups {
        let mut work = group.map(aes::Block::from);
        schedule.encrypt_blocks(&mut work);
        *group = work.map(Block::from);
    }
    for block in rest {
        schedule.encrypt_block(block.into());
    }
}

pub fn encrypt_each(keys: &[Block], blocks: &mut [Block]) {
    for (key, block) in keys.iter().zip(blocks) {
        expand(key).encrypt_block(block.into());
    }
}

pub fn hash(schedule: &Schedule, first_tweak: u64, blocks: &mut [Block]) {
    encrypt(schedule, blocks);
    let mut tweaks = first_tweak..;
    for group in blocks.chunks_mut(GROUP) {
        let mut twice = [[0; 16]; GROUP];
        for ((once, twice), tweak) in group.iter().zip(&mut twice).zip(&mut tweaks) {
            *twice = xor(*once, u128::from(tweak).to_le_bytes());
        }
        encrypt(schedule, &mut twice);
        for (once, twice) in group.iter_mut().zip(twice) {
            *once = xor(*once, twice);
        }
    }
}
