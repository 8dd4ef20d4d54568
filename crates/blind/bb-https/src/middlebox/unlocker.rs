//! Protocol III: recovers the escrow key from a suspicious token, and with it the traffic keys.

use std::collections::HashMap;

use bb_decrypt::tls::TrafficKeys;
use bb_detect_tree::Match;
use bb_dpienc::{Block, Kernel};

use crate::escrow::EscrowKey;
use crate::{Error, wire};

pub struct Unlocker {
    kernel: Kernel,
    /// For each suspicious entry, the key of its cause twin. Emptied after an unlock.
    twins: HashMap<u32, Block>,
    sealed: Option<Vec<u8>>,
}

impl Unlocker {
    pub fn new(kernel: Kernel, twins: HashMap<u32, Block>) -> Self {
        Self { kernel, twins, sealed: None }
    }

    pub fn receive_escrow(&mut self, sealed: Vec<u8>) -> Result<(), Error> {
        self.sealed.replace(sealed).map_or(Ok(()), |_| Err(wire::UNEXPECTED))
    }

    /// The traffic keys, the first time that a hit's masked key opens them.
    pub fn attempt(&mut self, hit: Match, share: Block) -> Option<TrafficKeys> {
        let mut key = [hit.salt];
        bb_dpienc::mask(self.kernel, &[*self.twins.get(&hit.entry)?], &mut key, share);
        EscrowKey::new(key[0]).open(self.sealed.as_ref()?).inspect(|_| self.twins = HashMap::new())
    }
}
