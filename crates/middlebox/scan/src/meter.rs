//! Counts what a replay costs, and what its middlebox learns.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use bb_asks::{Ask, Counts, Reply, Want};
use bb_fields::Decoder;
use bb_https::Verdicts;
use bb_inspector::Watcher;
use bb_manifest::{
    Buffer, Direction, Entry, Hit, Manifest, PerDirection, Piece, Shape, Step, TOKEN_LEN,
};
use bb_ruleset::Bundle;
use bb_tokenizer::padded::{END, START};
use parking_lot::Mutex;

use crate::Stats;

/// A field, with its message as an ask counts them.
type Name = (Option<u64>, Buffer);

/// One connection's counts. It knows the text, to tell true hits from chance ones.
pub struct Meter {
    manifest: Manifest,
    entries: Arc<[Entry]>,
    decoder: Decoder,
    sides: PerDirection<Side>,
    is_opened: bool,
    asks: u64,
}

#[derive(Default)]
struct Side {
    /// The last bytes of each field in lower case, and where they start.
    texts: HashMap<Name, (u64, Vec<u8>)>,
    sent: Counts,
    observed: Counts,
    text_bytes: u64,
    raw_bytes: u64,
    /// For each body: where each piece that copies the raw stream starts, ends and lies there.
    copies: HashMap<Name, Vec<(u64, u64, u64)>>,
    revealed: HashSet<(Name, u64)>,
    asked: VecDeque<Ask>,
    /// For each batch that has not passed: its messages, and its rounds of asks.
    batches: VecDeque<(Vec<u64>, u32)>,
    arriving: Vec<u64>,
    passed: u64,
    round_trips: HashMap<u64, u32>,
}

impl Meter {
    pub fn new(bundle: &Bundle, entries: Arc<[Entry]>) -> Self {
        let manifest = bundle.manifest().clone();
        Self {
            decoder: Decoder::new(manifest.depth),
            manifest,
            entries,
            sides: PerDirection::default(),
            is_opened: false,
            asks: 0,
        }
    }

    /// Records the bytes that are about to be sent. All earlier bytes have had their verdict.
    pub fn expect(&mut self, direction: Direction, bytes: &[u8]) {
        let side = &mut self.sides[direction];
        side.texts.retain(|(message, _), _| {
            message.is_none_or(|count| side.sent.open().any(|open| open == count))
        });
        for (start, text) in side.texts.values_mut() {
            *start += text.drain(..text.len().saturating_sub(TOKEN_LEN)).len() as u64;
        }
        // The scan itself reports a stream that cannot be framed.
        let _ = self.decoder.decode_all(direction, bytes, |step, text| {
            let (message, Step::Piece(Piece { buffer, .. })) = (side.sent.follow(step), step)
            else {
                return;
            };
            side.texts.entry((message, buffer)).or_default().1.extend(text.to_ascii_lowercase());
            match buffer {
                Buffer::Raw => side.raw_bytes += text.len() as u64,
                Buffer::Start | Buffer::Body | Buffer::WebSocket => {
                    side.text_bytes += text.len() as u64
                }
                _ => {}
            }
        });
    }

    pub fn add_to(&self, stats: &mut Stats) {
        stats.flows_opened += u64::from(self.is_opened);
        stats.asks += self.asks;
        for side in Direction::BOTH.map(|direction| &self.sides[direction]) {
            stats.text_bytes += if side.text_bytes == 0 { side.raw_bytes } else { side.text_bytes };
            stats.revealed_bytes += side.revealed.len() as u64;
            side.round_trips
                .values()
                .for_each(|&trips| *stats.round_trips.entry(trips).or_default() += 1);
        }
    }

    fn handle_step(&mut self, direction: Direction, step: Step, hits: &[Hit]) {
        let side = &mut self.sides[direction];
        let message = side.observed.follow(step);
        side.arriving.extend(message);
        let Step::Piece(piece) = step else { return };
        let name = (message, piece.buffer);
        if let Some(in_raw) = piece.copy_of {
            side.copies.entry(name).or_default().push((piece.offset, piece.end(), in_raw));
        }
        for hit in hits {
            let entry = self.entries[hit.entry as usize];
            let (offset, len) =
                match entry.lane().map(|lane| self.manifest.lanes[usize::from(lane)].shape) {
                    Some(Shape::Padded { width, .. }) => {
                        (hit.offset as i64 - i64::from(width), usize::from(width))
                    }
                    Some(Shape::Window | Shape::Delimited) => {
                        side.reveal(name, hit.offset, TOKEN_LEN as u64);
                        continue;
                    }
                    _ => {
                        side.reveal(name, 0, piece.len.into());
                        continue;
                    }
                };
            let Some((start, text)) = side.texts.get(&name) else { continue };
            let byte = |at: i64| {
                if at < 0 {
                    START
                } else {
                    text.get((at as u64).wrapping_sub(*start) as usize).copied().unwrap_or(END)
                }
            };
            if (offset..)
                .map(byte)
                .zip(&entry.block()[..len])
                .all(|(there, wanted)| there == *wanted)
            {
                let first = offset.max(0) as u64;
                side.reveal(name, first, hit.offset.min(piece.end()) - first);
            }
        }
    }

    fn handle_reply(&mut self, direction: Direction, reply: &Reply) {
        let side = &mut self.sides[direction];
        let Some(ask) = side.asked.pop_front() else { return };
        let name = |buffer| (ask.message.filter(|_| buffer != Buffer::Raw), buffer);
        self.is_opened |= matches!(reply, Reply::Opened(_));
        let Reply::Found(found) = reply else { return };
        ask.locations.iter().for_each(|location| {
            side.reveal(name(location.buffer), location.offset, location.len.into())
        });
        if let Want::Scan(scan) = ask.want {
            found
                .iter()
                .for_each(|&(_, start)| side.reveal(name(scan.buffer), start, scan.len.into()));
        }
    }

    fn follow(&mut self, direction: Direction, verdicts: &Verdicts) {
        let side = &mut self.sides[direction];
        self.asks += verdicts.questions.len() as u64;
        side.asked.extend(verdicts.questions.iter().map(|question| question.ask.clone()));
        for batch in
            HashSet::<u64>::from_iter(verdicts.questions.iter().map(|question| question.ask.batch))
        {
            side.batches[(batch - side.passed) as usize].1 += 1;
        }
        side.passed += verdicts.passes as u64;
        for (messages, rounds) in side.batches.drain(..verdicts.passes) {
            for message in messages {
                let trips = side.round_trips.entry(message).or_default();
                *trips = (*trips).max(1 + rounds);
            }
        }
    }
}

impl Side {
    fn reveal(&mut self, name: Name, offset: u64, len: u64) {
        let copies = self.copies.get(&name).map_or(&[][..], |copies| copies);
        self.revealed.extend((offset..offset + len).map(|at| {
            match copies.get(copies.partition_point(|copy| copy.1 <= at)) {
                Some(&(start, _, in_raw)) if start <= at => {
                    ((None, Buffer::Raw), in_raw + at - start)
                }
                _ => (name, at),
            }
        }));
    }
}

/// A meter that its connection and its judge share.
#[derive(Clone)]
pub struct SharedMeter(pub Arc<Mutex<Meter>>);

impl Watcher for SharedMeter {
    fn handle_step(&self, direction: Direction, step: Step, hits: &[Hit]) {
        self.0.lock().handle_step(direction, step, hits);
    }

    fn end_batch(&self, direction: Direction) {
        let side = &mut self.0.lock().sides[direction];
        side.batches.push_back((std::mem::take(&mut side.arriving), 0));
    }

    fn handle_verdicts(&self, direction: Direction, verdicts: &Verdicts) {
        self.0.lock().follow(direction, verdicts);
    }

    fn handle_reply(&self, direction: Direction, reply: &Reply) {
        self.0.lock().handle_reply(direction, reply);
    }

    fn handle_keys(&self) {
        self.0.lock().is_opened = true;
    }
}
