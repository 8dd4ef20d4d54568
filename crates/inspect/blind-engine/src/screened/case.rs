//! What answers have shown of one message, or of the raw stream since it last came to rest.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;

use bb_asks::{Reply, Scan};
use bb_engine::Limit;

use super::ranges::Ranges;

/// Bytes in the tags of a scan that is believed. A chance match is one in 10^19 positions.
pub const FULL_TAG_LEN: u8 = 8;

#[derive(Default)]
pub struct Case {
    pub anchors: BTreeMap<usize, Anchored>,
    /// The guards whose windows have hit.
    pub guards: HashSet<usize>,
    pub sweeps: HashMap<usize, Swept>,
    /// The clauses whose opening was not given, and why.
    pub unopened: HashMap<usize, Limit>,
    /// Those whose opening has been logged.
    pub logged: HashSet<usize>,
    /// The occurrences of its anchors and sweeps.
    pub held: usize,
    /// The occurrences that the clauses of its anchors have gone over.
    pub visited: usize,
}

#[derive(Default)]
pub struct Anchored {
    pub starts: BTreeSet<u64>,
    /// Why it may be elsewhere too, if it may.
    pub incomplete: Option<Limit>,
}

#[derive(Default)]
pub struct Swept {
    /// The positions that need no more asking.
    pub settled: Ranges,
    /// Those that short tags have been asked for. What is not settled there matched one.
    pub screened: Ranges,
    pub starts: HashMap<u32, BTreeSet<u64>>,
    /// Why a scan had no answer, if one had none. No more are then asked for.
    pub incomplete: Option<Limit>,
}

impl Case {
    /// Notes that an anchor is at `start`, or why it may be somewhere unknown.
    pub fn add_anchor(&mut self, anchor: usize, start: Result<u64, Limit>) {
        let anchored = self.anchors.entry(anchor).or_default();
        anchored.starts.extend(start);
        anchored.incomplete = anchored.incomplete.or(start.err());
        self.held += usize::from(start.is_ok());
    }

    /// Notes the reply to a scan, unless it has more occurrences than there is `room` for.
    pub fn add_scan(
        &mut self,
        sweep: usize,
        scan: &Scan,
        reply: Result<Reply, Limit>,
        room: usize,
    ) {
        let (swept, range) =
            (self.sweeps.entry(sweep).or_default(), scan.from..scan.from + u64::from(scan.count));
        match reply {
            Ok(Reply::Found(found)) if found.len() <= room && scan.tag_len < FULL_TAG_LEN => {
                swept.screen(range, &found)
            }
            Ok(Reply::Found(found)) if found.len() <= room => {
                self.held += found.len();
                found.into_iter().for_each(|(sought, start)| {
                    _ = swept.starts.entry(sought).or_default().insert(start)
                });
                swept.settled.insert(range);
            }
            other => {
                swept.incomplete = Some(other.err().unwrap_or(Limit::Occurrences));
                swept.settled.insert(0..u64::MAX);
            }
        }
    }
}

impl Swept {
    fn screen(&mut self, range: Range<u64>, found: &[(u32, u64)]) {
        let (candidates, mut next) =
            (BTreeSet::from_iter(found.iter().map(|&(_, start)| start)), range.start);
        for start in candidates.into_iter().chain([range.end]) {
            self.settled.insert(next..start);
            next = start + 1;
        }
        self.screened.insert(range);
    }
}
