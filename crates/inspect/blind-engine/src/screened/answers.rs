//! Stores what the endpoint's answers have revealed about one scope: a message, or the raw stream since the
//! last moment when no message was open. Clauses share these answers, so nothing is asked twice.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;

use bb_asks::{Reply, Scan};
use bb_engine::{Limit, Program};
use bb_manifest::Buffer;
use bb_ruleset::Screening;

use super::ranges::Ranges;

/// The tag length of a scan whose matches are trusted. A chance match is one in 10^19 positions.
pub const FULL_TAG_LEN: u8 = 8;

#[derive(Default)]
pub struct Answers {
    /// What is known of each anchor in each buffer.
    pub anchors: BTreeMap<(usize, Buffer), AnchorHits>,
    /// The guards whose windows have hit.
    pub guards: HashSet<usize>,
    pub scans: HashMap<usize, ScanResults>,
    /// The clauses whose opening was not given, and why.
    pub unopened: HashMap<usize, Limit>,
    /// The clauses whose opening has been logged.
    pub logged: HashSet<usize>,
    /// The number of occurrences stored in `anchors` and `scans`.
    pub held: usize,
    /// The number of occurrences that the anchors' clauses have examined, which bounds the work.
    pub visited: usize,
}

#[derive(Default)]
pub struct AnchorHits {
    pub starts: BTreeSet<u64>,
    /// The limit that kept `starts` from being complete, if any did.
    pub incomplete: Option<Limit>,
}

#[derive(Default)]
pub struct ScanResults {
    /// The positions that need no more asking.
    pub settled: Ranges,
    /// The positions scanned with short tags. Any that is not in `settled` matched a short tag.
    pub screened: Ranges,
    pub starts: HashMap<u32, BTreeSet<u64>>,
    /// The limit that left a scan unanswered, if any did. No more scans are then asked for.
    pub incomplete: Option<Limit>,
}

impl Answers {
    /// Records an anchor's start, or the limit that leaves its position unknown.
    pub fn add_anchor(&mut self, anchor: (usize, Buffer), start: Result<u64, Limit>) {
        let anchored = self.anchors.entry(anchor).or_default();
        self.held += usize::from(start.is_ok_and(|start| anchored.starts.insert(start)));
        anchored.incomplete = anchored.incomplete.or(start.err());
    }

    /// Forgets what is known of a message's file, as the next one begins.
    pub fn forget_file(&mut self, screening: &Screening, program: &Program) {
        let anchors = self.anchors.extract_if(.., |(_, buffer), _| buffer.is_of_file());
        self.held -= anchors.map(|(_, anchored)| anchored.starts.len()).sum::<usize>();
        let scans =
            self.scans.extract_if(|&group, _| screening.scan_groups[group].buffer.is_of_file());
        self.held -= scans
            .flat_map(|(_, scan)| scan.starts.into_values())
            .map(|starts| starts.len())
            .sum::<usize>();
        self.guards.retain(|&guard| !screening.anchors[guard].location.buffer.is_of_file());
        self.unopened.retain(|&clause, _| !program.clauses[clause].reads_file);
    }

    /// Records the reply to a scan, unless it has more occurrences than there is `room` for.
    pub fn add_scan(
        &mut self,
        group: usize,
        scan: &Scan,
        reply: Result<Reply, Limit>,
        room: usize,
    ) {
        let results = self.scans.entry(group).or_default();
        let range = scan.from..scan.from + u64::from(scan.count);
        match reply {
            Ok(Reply::Found(found)) if found.len() <= room && scan.tag_len < FULL_TAG_LEN => {
                results.screen(range, &found)
            }
            Ok(Reply::Found(found)) if found.len() <= room => {
                self.held += found.len();
                found.into_iter().for_each(|(sought, start)| {
                    _ = results.starts.entry(sought).or_default().insert(start)
                });
                results.settled.insert(range);
            }
            other => {
                results.incomplete = Some(other.err().unwrap_or(Limit::Occurrences));
                results.settled.insert(0..u64::MAX);
            }
        }
    }
}

impl ScanResults {
    fn screen(&mut self, range: Range<u64>, found: &[(u32, u64)]) {
        let candidates = BTreeSet::from_iter(found.iter().map(|&(_, start)| start));
        let mut next = range.start;
        for start in candidates.into_iter().chain([range.end]) {
            self.settled.insert(next..start);
            next = start + 1;
        }
        self.screened.insert(range);
    }
}
