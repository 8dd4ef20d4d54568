//! Protocol III: recovers the escrow key from a suspicious token, and with it the traffic keys.

use std::sync::Arc;

use bb_decrypt::tls::TrafficKeys;
use bb_detect_tree::Match;
use bb_dpienc::{Block, Kernel};

use crate::escrow::EscrowKey;
use crate::store::Blocks;
use crate::{Error, wire};

pub struct Unlocker {
    kernel: Kernel,
    keys: Arc<Blocks>,
    /// The number of each suspicious entry and of its cause twin, in order. Emptied after an unlock.
    twins: Arc<[(u32, usize)]>,
    sealed: Option<Vec<u8>>,
}

impl Unlocker {
    pub fn new(kernel: Kernel, keys: Arc<Blocks>, twins: Arc<[(u32, usize)]>) -> Self {
        Self { kernel, keys, twins, sealed: None }
    }

    pub fn receive_escrow(&mut self, sealed: Vec<u8>) -> Result<(), Error> {
        self.sealed.replace(sealed).map_or(Ok(()), |_| Err(wire::UNEXPECTED))
    }

    /// The traffic keys, the first time that a hit's masked key opens them.
    pub fn attempt(&mut self, hit: Match, share: Block) -> Option<TrafficKeys> {
        let nth = self.twins.binary_search_by_key(&hit.entry, |&(entry, _)| entry).ok()?;
        let mut key = [hit.salt];
        bb_dpienc::mask(self.kernel, &[*self.keys.0.get(self.twins[nth].1)?], &mut key, share);
        EscrowKey::new(key[0]).open(self.sealed.as_ref()?).inspect(|_| self.twins = Arc::default())
    }
}
