use memmap2::MmapMut;
use zeroize::Zeroizing;

use crate::{Block, wipe};

const HUGE_PAGE: usize = 2 << 20;

/// A table's cells. Each tag reads three at random, so a large table lies in huge pages where the
/// system grants them, and takes few entries of the processor's address cache.
pub enum Cells {
    Small(Zeroizing<Vec<Block>>),
    /// An anonymous mapping, and the number of cells in it.
    Mapped(MmapMut, usize),
}

impl Cells {
    pub fn new(cells: Zeroizing<Vec<Block>>) -> Self {
        let bytes = cells.as_flattened();
        let map = || MmapMut::map_anon(bytes.len().next_multiple_of(HUGE_PAGE)).ok();
        let Some(mut map) = (bytes.len() > HUGE_PAGE / 2).then(map).flatten() else {
            return Self::Small(cells);
        };
        #[cfg(target_os = "linux")]
        let _is_granted = map.advise(memmap2::Advice::HugePage);
        map[..bytes.len()].copy_from_slice(bytes);
        Self::Mapped(map, cells.len())
    }

    #[inline]
    pub fn as_blocks(&self) -> &[Block] {
        match self {
            Self::Small(cells) => cells,
            Self::Mapped(map, len) => &map.as_chunks().0[..*len],
        }
    }
}

impl Drop for Cells {
    fn drop(&mut self) {
        if let Self::Mapped(map, _) = self {
            wipe(map);
        }
    }
}
