//! Rules out buffer tests on a long text before they run, and remembers how far it has got.

use bb_rule::{BufferTests, Test};
use foldhash::HashMap;

use super::automaton::Scan;
use super::regexes::Patterns;

/// What one clause's searches have learnt of fields that are still growing.
#[derive(Default)]
pub struct Resumption {
    /// The scan for each `pcre`, by the numbers of its buffer tests and of its test.
    scans: HashMap<(usize, usize), Scan>,
    /// Whether another search will follow, so that a scan is never wasted.
    pub is_early: bool,
    /// Whether scans may keep their caches for that search.
    pub may_pause: bool,
    /// What the searches have cost, in bytes.
    pub cost: usize,
}

impl Resumption {
    /// Whether each `pcre` that the `nth` buffer tests need may match in `text`.
    pub(super) fn may_hold(
        &mut self,
        nth: usize,
        buffer_tests: &BufferTests,
        patterns: &Patterns,
        text: &[u8],
    ) -> bool {
        // Only a body's own text is sure to be the start of what it will be next time.
        let grows = buffer_tests.transforms.is_empty()
            && buffer_tests.buffer.is_streamed()
            && buffer_tests.buffer != bb_manifest::Buffer::Raw;
        let tests = buffer_tests.tests.iter().zip(patterns).enumerate();
        let tests = tests.take_while(|(_, (test, _))| !matches!(test, Test::Base64 { .. }));
        for (number, (test, pattern)) in tests {
            let (&Test::Regex { negated: false, relative, .. }, Some(pattern)) = (test, pattern)
            else {
                continue;
            };
            let resumes = grows && (self.is_early || self.scans.contains_key(&(nth, number)));
            // Any other pattern takes one linear search anyway.
            let is_worthwhile = resumes || relative || pattern.backtracks;
            let Some(automaton) = is_worthwhile.then(|| pattern.automaton()).flatten() else {
                continue;
            };
            let mut fresh = Scan::default();
            let scan =
                if resumes { self.scans.entry((nth, number)).or_default() } else { &mut fresh };
            let may_match = automaton.may_match(text, scan, &mut self.cost);
            if !(resumes && self.is_early && self.may_pause) {
                automaton.release(scan);
            }
            if !may_match {
                return false;
            }
        }
        true
    }

    /// How many scans keep a cache.
    pub fn paused(&self) -> usize {
        self.scans.values().filter(|scan| scan.is_paused()).count()
    }
}
