//! Bits and counters in the store.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bb_engine::{Remembered, SharedMemory};
use bb_manifest::Timestamp;

use crate::{Fleet, bounded};

const NEVER: u64 = u64::MAX;

impl SharedMemory for Fleet {
    fn get(&self, name: &str) -> Option<Remembered> {
        decode(&self.fetch(&self.name("bit", name))?)
    }

    fn set(&self, name: &str, bit: Remembered) {
        let expires = Timestamp(bit.expires.map_or(NEVER, millis).div_ceil(1000));
        self.store(&self.name("bit", name), &encode(bit), expires);
    }

    fn count(&self, name: &str, seconds: u64) -> Option<u64> {
        let name = self.name("counter", name);
        let mut commands = redis::pipe();
        let create = commands.atomic().cmd("SET").arg(name.as_str()).arg(0);
        create.arg(&["NX", "EX"]).arg(bounded(seconds)).ignore();
        self.server.write(commands.cmd("INCR").arg(name.as_str()), 0)
    }
}

fn millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(NEVER)
}

/// Encodes a bit at a fixed length, so that the store cannot tell whether it is set.
fn encode(Remembered { value, written, expires }: Remembered) -> Vec<u8> {
    let expires = expires.map_or(NEVER, millis);
    let words = [value.is_some().into(), value.unwrap_or(0), millis(written), expires];
    words.map(u64::to_be_bytes).concat()
}

fn decode(bytes: &[u8]) -> Option<Remembered> {
    let words: [[u8; 8]; 4] = bytes.as_chunks().0.try_into().ok()?;
    let [is_set, value, written, expires] = words.map(u64::from_be_bytes);
    let time = |millis| UNIX_EPOCH.checked_add(Duration::from_millis(millis));
    Some(Remembered {
        value: (is_set == 1).then_some(value),
        written: time(written)?,
        expires: time(expires).filter(|_| expires != NEVER),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bit_comes_back_as_it_was() {
        let written = UNIX_EPOCH + Duration::from_millis(1_800_000_000_123);
        for (value, expires) in [(Some(0), None), (None, Some(written)), (Some(7), Some(written))] {
            let bit = Remembered { value, written, expires };
            assert_eq!(decode(&encode(bit)), Some(bit));
        }
    }
}
