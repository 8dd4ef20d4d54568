//! One direction of a TCP connection, put in order.

use std::collections::BTreeMap;

use crate::limits;

/// What comes next in a stream.
#[derive(Debug, PartialEq, Eq)]
pub enum Part {
    Data(Vec<u8>),
    /// So many bytes were never seen.
    Hole(u64),
    /// The stream ends with a FIN.
    End,
}

/// Of overlapping segments, the bytes that came first win.
#[derive(Default)]
pub struct Stream {
    /// The sequence number of the stream's first byte.
    origin: Option<u32>,
    delivered: u64,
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

    /// Whether a SYN with this number would be that of another connection.
    pub fn has_other_origin(&self, syn: u32) -> bool {
        self.origin.is_some_and(|origin| origin != syn.wrapping_add(1))
    }

    /// Whether a host would honour a RST with this number (RFC 5961, section 3.2).
    pub fn takes_reset(&self, sequence: u32) -> bool {
        let next = self.delivered + u64::from(self.has_ended);
        self.origin.is_none_or(|origin| origin.wrapping_add(next as u32) == sequence)
    }

    /// Takes the bytes that start at `sequence`. Returns whether they contradict held ones.
    pub fn insert(&mut self, sequence: u32, mut bytes: &[u8], fin: bool) -> bool {
        // Sequence numbers wrap, so the offset is the one nearest to the stream's position.
        let next = self.origin.get_or_insert(sequence).wrapping_add(self.delivered as u32);
        let ahead = i64::from(sequence.wrapping_sub(next) as i32);
        let stale = ahead.min(0).unsigned_abs() as usize;
        if self.has_ended || stale > bytes.len() {
            return false;
        }
        bytes = &bytes[stale..];
        let start = self.delivered + ahead.max(0) as u64;
        let end = start + bytes.len() as u64;
        if fin {
            self.fin.get_or_insert(end);
        }

        let part = |from: u64, to: u64| &bytes[(from - start) as usize..(to - start) as usize];
        let first = self.held.range(..=start).next_back().map_or(start, |(&offset, _)| offset);
        let (mut covered, mut fresh, mut contradicts) = (start, Vec::new(), false);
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
        self.held_cost -= limits::SEGMENT_COST + bytes.len();
        self.delivered += bytes.len() as u64;
        Some(Part::Data(bytes))
    }

    fn skip_to(&mut self, offset: u64) -> Part {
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
        assert_eq!(
            drain(&mut stream, true),
            [Part::Hole(1), data("b"), data("cd"), data("e"), Part::End]
        );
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
