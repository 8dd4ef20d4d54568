//! Orders the open flows by their last packets, to tell which should rest and which must be closed.

use hashlink::{LinkedHashMap, LinkedHashSet};

use crate::limits;

/// The open flows, each by its number.
pub struct Recency {
    /// The bytes that each flow holds, from the one that has been quiet longest.
    open: LinkedHashMap<u64, usize>,
    /// The flows that have not rested since their last packet, in the same order.
    busy: LinkedHashSet<u64>,
    used: usize,
    total: usize,
}

impl Recency {
    /// The flows may hold `total` bytes.
    pub fn new(total: usize) -> Self {
        Self { open: LinkedHashMap::new(), busy: LinkedHashSet::new(), used: 0, total }
    }

    /// Notes a packet of a flow, which now holds `bytes`. Returns the flow that should rest in its place.
    pub fn touch(&mut self, id: u64, bytes: usize) -> Option<u64> {
        self.used = self.used + bytes - self.open.insert(id, bytes).unwrap_or(0);
        self.busy.insert(id);
        if self.busy.len() > limits::BUSY_FLOWS { self.busy.pop_front() } else { None }
    }

    /// Notes what a flow holds after its rest.
    pub fn resize(&mut self, id: u64, bytes: usize) {
        if let Some(held) = self.open.get_mut(&id) {
            self.used = self.used + bytes - std::mem::replace(held, bytes);
        }
    }

    pub fn remove(&mut self, id: u64) {
        self.used -= self.open.remove(&id).unwrap_or(0);
        self.busy.remove(&id);
    }

    /// Removes the flow that has been quiet longest, if the flows are over a limit. The latest always stays.
    pub fn evict(&mut self) -> Option<u64> {
        let is_over = self.used > self.total || self.open.len() > limits::MAX_FLOWS;
        let (&id, _) = self.open.front().filter(|_| is_over && self.open.len() > 1)?;
        self.remove(id);
        Some(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evicted(recency: &mut Recency) -> Vec<u64> {
        std::iter::from_fn(|| recency.evict()).collect()
    }

    #[test]
    fn the_quietest_flows_go_until_the_rest_fit_and_the_latest_stays() {
        let mut recency = Recency::new(100);
        for id in [1, 2, 3, 4, 1] {
            recency.touch(id, 25);
        }
        assert_eq!(evicted(&mut recency), [0; 0]);
        recency.touch(4, 51);
        assert_eq!(evicted(&mut recency), [2, 3]);
        recency.touch(5, 1000);
        assert_eq!(evicted(&mut recency), [1, 4]);
    }

    #[test]
    fn a_rest_or_a_close_makes_room_and_a_rest_is_no_packet() {
        let mut recency = Recency::new(100);
        (1..=4).for_each(|id| _ = recency.touch(id, 40));
        recency.resize(1, 20);
        recency.remove(2);
        assert_eq!(evicted(&mut recency), [0; 0]);
        recency.touch(4, 41);
        assert_eq!(evicted(&mut recency), [1]);
    }

    #[test]
    fn each_flow_rests_once_when_enough_others_have_had_later_packets() {
        let (mut recency, count) = (Recency::new(usize::MAX), limits::BUSY_FLOWS as u64);
        let packets = (0..count).chain([0, 0, count, count + 1, count, 1]);
        assert_eq!(Vec::from_iter(packets.filter_map(|id| recency.touch(id, 1))), [1, 2, 3]);
    }

    #[test]
    fn flows_that_hold_nothing_are_limited_by_their_number() {
        let mut recency = Recency::new(1);
        (0..=limits::MAX_FLOWS as u64).for_each(|id| _ = recency.touch(id, 0));
        assert_eq!(evicted(&mut recency), [0]);
    }
}
