//! One direction's streams, in order. Bytes are kept until their packet is acknowledged, as their
//! receiver could until then be given others.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::ranges::Ranges;
use crate::DecryptError::{self, Contradiction, Malformed};
use crate::stream::{Part, Stream};
use crate::{Clear, limits};

/// Stands for a reset among the parts of a stream that a packet holds.
const ALL: Range<u64> = 0..u64::MAX;

#[derive(Default)]
pub struct Streams {
    open: BTreeMap<u64, Open>,
    /// For each of the four types, how many have been opened. Those that are not open are done.
    counts: [u64; 4],
    /// The packet number, stream ID and byte range of each unacknowledged frame, by packet number.
    in_flight: VecDeque<(u64, u64, Range<u64>)>,
    cost: usize,
}

#[derive(Default)]
struct Open {
    bytes: Ordered,
    /// The acknowledged offsets. The stream's end counts as one more byte.
    acknowledged: Ranges,
    len: Option<u64>,
    is_reset: bool,
}

/// A stream with offsets of any size.
#[derive(Default)]
pub struct Ordered(Stream);

impl Ordered {
    /// Inserts `bytes`, and gives `deliver` each run that is then in order. They may end at most
    /// `most` bytes past what is acknowledged.
    pub fn insert(
        &mut self,
        offset: u64,
        bytes: &[u8],
        most: usize,
        mut deliver: impl FnMut(Vec<u8>),
    ) -> Result<(), DecryptError> {
        let (kept, end) = (self.0.unacknowledged(), offset + bytes.len() as u64);
        if end > kept.start + most as u64 {
            return Err(Malformed);
        } else if end <= kept.start {
            return Ok(());
        }
        self.0.start(0);
        if self.0.insert(offset as u32, bytes, false) {
            return Err(Contradiction);
        }
        while let Some(part) = self.0.next(false) {
            let Part::Data(bytes) = part else { return Err(Malformed) };
            deliver(bytes);
        }
        Ok(())
    }

    pub fn cost(&self) -> usize {
        self.0.cost()
    }

    fn len(&self) -> u64 {
        self.0.unacknowledged().end
    }
}

impl Streams {
    pub fn cost(&self) -> usize {
        self.cost + limits::SEGMENT_COST * (self.open.len() + self.in_flight.len())
    }

    /// Handles a STREAM frame of the packet `number`. Returns whether the packet may pass.
    pub fn feed(
        &mut self,
        (number, id): (u64, u64),
        (offset, bytes, ends): (u64, &[u8], bool),
        clear: &mut Vec<Clear>,
    ) -> Result<bool, DecryptError> {
        let Some(open) = self.find(id)? else { return Ok(true) };
        let (end, before, had_ended) =
            (offset + bytes.len() as u64, open.bytes.cost(), open.has_ended());
        if open.len.is_some_and(|len| end > len || (ends && end != len))
            || (ends && end < open.bytes.len())
        {
            return Err(Contradiction);
        }
        // Its receiver may not have had the reset. Or it is too far ahead, and will be sent again.
        let is_too_far = end > open.bytes.0.unacknowledged().start + limits::MAX_QUIC_WINDOW as u64;
        if is_too_far || (open.is_reset && (ends || end > open.bytes.len())) {
            return Ok(false);
        }
        open.bytes.insert(offset, bytes, limits::MAX_QUIC_WINDOW, |bytes| {
            clear.push(Clear::Data(id, bytes))
        })?;
        open.len = open.len.or(ends.then_some(end));
        clear.extend((open.has_ended() && !had_ended).then_some(Clear::End(id)));
        let after = open.bytes.cost();
        self.cost = self.cost + after - before;
        self.note(number, id, offset..end + u64::from(ends));
        Ok(true)
    }

    /// Handles a reset. As for its receiver, the stream stays open until `reliable` bytes arrive.
    pub fn reset(
        &mut self,
        (number, id): (u64, u64),
        reliable: u64,
        clear: &mut Vec<Clear>,
    ) -> Result<(), DecryptError> {
        if let Some(open) = self.find(id)?.filter(|open| open.acknowledged.prefix() >= reliable) {
            clear.extend((!open.has_ended() && !open.is_reset).then_some(Clear::Cut(id)));
            open.is_reset = true;
            self.note(number, id, ALL);
        }
        Ok(())
    }

    /// Handles the receiver's acknowledgement of these packets.
    pub fn acknowledge(&mut self, numbers: Range<u64>) {
        let [start, end] = [numbers.start, numbers.end]
            .map(|bound| self.in_flight.partition_point(|(number, ..)| *number < bound));
        for (_, id, part) in self.in_flight.drain(start..end) {
            let Some(open) = self.open.get_mut(&id) else { continue };
            open.acknowledged.insert(part);
            let (prefix, before) = (open.acknowledged.prefix(), open.bytes.cost());
            if prefix == ALL.end || open.len.is_some_and(|len| prefix > len) {
                self.open.remove(&id);
                self.cost -= before;
            } else {
                open.bytes.0.acknowledge(prefix as u32);
                self.cost -= before - open.bytes.cost();
            }
        }
    }

    /// The stream `id`, unless it is done. Using a stream opens all earlier ones of its type.
    fn find(&mut self, id: u64) -> Result<Option<&mut Open>, DecryptError> {
        let count = &mut self.counts[id as usize % 4];
        while *count <= id / 4 {
            if self.open.len() >= limits::MAX_QUIC_STREAMS {
                return Err(Malformed);
            }
            self.open.insert(4 * *count + id % 4, Open::default());
            *count += 1;
        }
        Ok(self.open.get_mut(&id))
    }

    /// Records an unacknowledged frame. The oldest are forgotten, as lost packets would pile up.
    fn note(&mut self, number: u64, id: u64, part: Range<u64>) {
        if self.in_flight.len() >= limits::MAX_QUIC_IN_FLIGHT {
            self.in_flight.pop_front();
        }
        let at = self.in_flight.partition_point(|(other, ..)| *other <= number);
        self.in_flight.insert(at, (number, id, part));
    }
}

impl Open {
    fn has_ended(&self) -> bool {
        self.len == Some(self.bytes.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each frame is its packet's number, its offset, its text and whether it ends the stream 4.
    fn feed(
        streams: &mut Streams,
        frames: &[(u64, u64, &str, bool)],
    ) -> Result<String, DecryptError> {
        let mut clear = Vec::new();
        for &(number, offset, text, ends) in frames {
            streams.feed((number, 4), (offset, text.as_bytes(), ends), &mut clear)?;
        }
        let text = |each| match each {
            Clear::Data(_, bytes) => String::from_utf8(bytes).unwrap(),
            _ => ".".into(),
        };
        Ok(clear.into_iter().map(text).collect())
    }

    #[test]
    fn frames_in_any_order_and_twice_give_the_stream_once() {
        let frames =
            [(3, 4, "ef", true), (2, 2, "cd", false), (1, 0, "abc", false), (4, 0, "abcdef", true)];
        assert_eq!(feed(&mut Streams::default(), &frames).unwrap(), "abcdef.");
    }

    #[test]
    fn other_bytes_are_refused_until_the_first_are_acknowledged() {
        let mut streams = Streams::default();
        feed(&mut streams, &[(1, 0, "ab", false), (2, 2, "cd", true)]).unwrap();
        streams.acknowledge(2..3);
        assert_eq!(feed(&mut streams, &[(3, 0, "aX", false)]), Err(Contradiction));
        assert_eq!(feed(&mut streams, &[(3, 4, "more", false)]), Err(Contradiction));
        streams.acknowledge(0..2);
        assert_eq!((streams.open.len(), streams.cost), (1, 0));
    }

    #[test]
    fn nothing_new_passes_on_a_stream_whose_reset_may_be_lost() {
        let (mut streams, mut clear) = (Streams::default(), Vec::new());
        streams.reset((0, 4), 2, &mut clear).unwrap();
        streams.acknowledge(0..1);
        assert_eq!(feed(&mut streams, &[(1, 0, "reliable", false)]).unwrap(), "reliable");
        streams.reset((1, 0), 0, &mut clear).unwrap();
        assert_eq!(streams.feed((2, 0), (0, b"x", false), &mut clear), Ok(false));
    }
}
