//! One direction of a TCP connection, put in order.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use crate::limits;

/// What comes next in a stream.
#[derive(Debug, PartialEq, Eq)]
pub enum Part {
    Data(Vec<u8>),
    /// This many bytes were never seen.
    Hole(u64),
    /// The stream ends with a FIN.
    End,
}

/// Reassembles one direction. Of overlapping segments, the bytes that came first win.
#[derive(Default)]
pub struct Stream {
    /// The sequence number of the stream's first byte.
    origin: Option<u32>,
    delivered: u64,
    /// The last bytes that were delivered, which the receiver may not have yet.
    unacknowledged: VecDeque<u8>,
    /// Segments beyond a hole, by offset. They never overlap.
    held: BTreeMap<u64, Vec<u8>>,
    held_cost: usize,
    fin: Option<u64>,
    has_ended: bool,
}

impl Stream {
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn start(&mut self, sequence: u32) {
        self.origin.get_or_insert(sequence);
    }

    /// The offset of a sequence number. As those wrap, it is the nearest to the stream's position.
    pub fn offset(&self, sequence: u32) -> Option<i64> {
        let ahead = sequence.wrapping_sub(self.sequence(self.delivered)?) as i32;
        Some(self.delivered as i64 + i64::from(ahead))
    }

    pub fn sequence(&self, offset: u64) -> Option<u32> {
        Some(self.origin?.wrapping_add(offset as u32))
    }

    pub fn unacknowledged(&self) -> Range<u64> {
        self.delivered - self.unacknowledged.len() as u64..self.delivered
    }

    pub fn copy(&self, range: Range<u64>) -> Vec<u8> {
        let kept = self.unacknowledged();
        let [start, end] = [range.start, range.end.max(range.start)]
            .map(|offset| (offset.clamp(kept.start, kept.end) - kept.start) as usize);
        self.unacknowledged.range(start..end).copied().collect()
    }

    pub fn cost(&self) -> usize {
        self.held_cost + self.unacknowledged.len()
    }

    /// Frees the acknowledged bytes. Like a host, it ignores an acknowledgement of what was not sent.
    pub fn acknowledge(&mut self, sequence: u32) {
        let kept = self.unacknowledged();
        let offset = self.offset(sequence).and_then(|offset| u64::try_from(offset).ok());
        let end = kept.end + u64::from(self.has_ended);
        if let Some(offset) = offset.filter(|&offset| offset <= end) {
            self.forget((offset.clamp(kept.start, kept.end) - kept.start) as usize);
        }
    }

    /// Whether a SYN with this number would be that of another connection.
    pub fn has_other_origin(&self, syn: u32) -> bool {
        self.origin.is_some_and(|origin| origin != syn.wrapping_add(1))
    }

    /// Whether a host would honour a RST with this number (RFC 5961, section 3.2).
    pub fn accepts_reset(&self, sequence: u32) -> bool {
        let next = self.delivered + u64::from(self.has_ended);
        self.origin.is_none_or(|origin| origin.wrapping_add(next as u32) == sequence)
    }

    /// Inserts the bytes that start at `sequence`. Returns whether they contradict kept ones.
    pub fn insert(&mut self, sequence: u32, mut bytes: &[u8], fin: bool) -> bool {
        self.start(sequence);
        let first = self.offset(sequence).unwrap_or_default();
        let stale = (self.delivered as i64 - first).max(0) as usize;
        let again = &bytes[..stale.min(bytes.len())];
        let differs = !again.is_empty() && {
            let place = |offset: i64| offset.max(0) as u64;
            !again.ends_with(&self.copy(place(first)..place(first + again.len() as i64)))
        };
        if self.has_ended || stale > bytes.len() {
            return differs;
        }
        bytes = &bytes[stale..];
        let start = (first + stale as i64) as u64;
        let end = start + bytes.len() as u64;
        if fin {
            self.fin.get_or_insert(end);
        }

        let part = |from: u64, to: u64| &bytes[(from - start) as usize..(to - start) as usize];
        let first = self.held.range(..=start).next_back().map_or(start, |(&offset, _)| offset);
        let (mut covered, mut fresh, mut contradicts) = (start, Vec::new(), differs);
        for (&offset, held) in self.held.range(first..end) {
            let (from, to) = (offset.max(start), end.min(offset + held.len() as u64));
            if from < to {
                contradicts |=
                    part(from, to) != &held[(from - offset) as usize..(to - offset) as usize];
                fresh.push((covered, from));
                covered = to;
            }
        }
        for (from, to) in fresh.into_iter().chain([(covered, end)]).filter(|(from, to)| from < to) {
            self.held_cost += limits::SEGMENT_COST + (to - from) as usize;
            self.held.insert(from, part(from, to).to_vec());
        }
        contradicts
    }

    /// The next part, if it is ready. If `is_over`, no hole will be filled any more.
    pub fn next(&mut self, is_over: bool) -> Option<Part> {
        if self.has_ended {
            return None;
        }
        let Some(first) = self.held.first_entry() else {
            let fin = self.fin.filter(|&fin| fin <= self.delivered || is_over)?;
            self.has_ended = fin <= self.delivered;
            return Some(if self.has_ended { Part::End } else { self.skip_to(fin) });
        };
        let offset = *first.key();
        if offset > self.delivered {
            return (is_over || self.held_cost > limits::MAX_OUT_OF_ORDER)
                .then(|| self.skip_to(offset));
        }
        let bytes = first.remove();
        if self.held.is_empty() {
            // An emptied map keeps its root.
            self.held = BTreeMap::new();
        }
        self.held_cost -= limits::SEGMENT_COST + bytes.len();
        self.delivered += bytes.len() as u64;
        self.unacknowledged.extend(&bytes);
        self.forget(self.unacknowledged.len().saturating_sub(limits::MAX_UNACKNOWLEDGED));
        Some(Part::Data(bytes))
    }

    fn forget(&mut self, len: usize) {
        self.unacknowledged.drain(..len);
        if self.unacknowledged.is_empty() {
            self.unacknowledged = VecDeque::new();
        }
    }

    fn skip_to(&mut self, offset: u64) -> Part {
        self.forget(self.unacknowledged.len());
        Part::Hole(offset - std::mem::replace(&mut self.delivered, offset))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn drain(stream: &mut Stream, is_over: bool) -> Vec<Part> {
        std::iter::from_fn(|| stream.next(is_over)).collect()
    }

    #[test]
    fn the_first_bytes_win_and_a_contradiction_is_reported() {
        let mut stream = Stream::default();
        stream.insert(0, b"", false);
        assert!(!stream.insert(2, b"cd", false) && stream.insert(1, b"bXde", true));
        assert_eq!(drain(&mut stream, false), []);
        let data = |text: &str| Part::Data(text.into());
        let expected = [Part::Hole(1), data("b"), data("cd"), data("e"), Part::End];
        assert_eq!(drain(&mut stream, true), expected);
    }

    #[test]
    fn a_retransmission_is_compared_until_it_is_acknowledged() {
        let mut stream = Stream::default();
        stream.insert(10, b"abcd", false);
        drain(&mut stream, false);
        assert!(!stream.insert(11, b"bc", false) && stream.insert(11, b"bX", false));
        stream.acknowledge(99);
        assert!(stream.insert(8, b"..X", false));
        stream.acknowledge(12);
        assert!(!stream.insert(10, b"XXcde", false) && stream.insert(10, b"abcX", false));
    }

    #[test]
    fn a_hole_is_given_up_on_at_the_budget() {
        let mut stream = Stream::default();
        stream.insert(0, b"", false);
        stream.insert(9, &vec![0; limits::MAX_OUT_OF_ORDER], false);
        assert_eq!(stream.next(false), Some(Part::Hole(9)));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(7), failure_persistence: None, cases: 1000, ..Default::default()
        })]

        #[test]
        fn any_order_and_overlap_gives_the_stream_across_a_wrap(
            extra in prop::collection::vec((0..200usize, 0..60usize), 0..20),
            order in Just((0..20usize).collect::<Vec<_>>()).prop_shuffle(),
        ) {
            let (text, origin): (Vec<u8>, u32) = ((0..200).collect(), u32::MAX - 90);
            let (mut stream, mut received) = (Stream::default(), Vec::new());
            stream.insert(origin, b"", false);
            for (start, len) in extra.into_iter().chain(order.iter().map(|tenth| (10 * tenth, 10))) {
                let end = text.len().min(start + len);
                prop_assert!(!stream.insert(origin.wrapping_add(start as u32), &text[start..end], end == 200));
                while let Some(Part::Data(bytes)) = stream.next(false) {
                    received.extend(bytes);
                }
            }
            prop_assert!(received == text && stream.has_ended());
        }
    }
}
