//! A preparation's keys, as the detectors read them.

use std::sync::Arc;

use bb_detect_tree::LaneKeys;
use bb_manifest::Entry;

use crate::store::Blocks;

/// The numbers of each lane's entries. All preparations of a bundle share them.
pub struct LaneEntries(Vec<Arc<[u32]>>);

impl LaneEntries {
    pub fn new(entries: &[Entry], lanes: usize) -> Self {
        let mut by_lane = vec![Vec::new(); lanes];
        for (number, entry) in (0..).zip(entries) {
            if let Some(own) = entry.lane().and_then(|lane| by_lane.get_mut(usize::from(lane))) {
                own.push(number);
            }
        }
        Self(by_lane.into_iter().map(Arc::from).collect())
    }
}

/// A preparation's keys. Its open connections share this one copy, which is most of a client's memory.
pub struct Keys {
    pub all: Arc<Blocks>,
    pub lanes: Vec<Arc<LaneKeys>>,
}

impl Keys {
    /// `None` if there are too few keys for the lanes.
    pub fn new(all: Blocks, lanes: &LaneEntries) -> Option<Self> {
        let all = Arc::new(all);
        let lane = |entries: &Arc<[u32]>| LaneKeys::new(entries.clone(), all.clone()).map(Arc::new);
        Some(Self { lanes: lanes.0.iter().map(lane).collect::<Option<_>>()?, all })
    }
}
