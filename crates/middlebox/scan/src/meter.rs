//! Counts what a replay costs, and what its middlebox learns.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use bb_asks::{Ask, Counts, Reply, Want};
use bb_driver::{Connection, Hop};
use bb_engine::{Enforcement, Finding, Flow, Plaintext, TextRules};
use bb_fields::Decoder;
use bb_https::Verdicts;
use bb_https::wire::Report;
use bb_inspector::Watcher;
use bb_manifest::limits::WINDOW_WIDTH;
use bb_manifest::{
    Buffer, Direction, Entry, Hit, Manifest, PerDirection, Piece, Shape, Step, TOKEN_LEN,
};
use bb_ruleset::Bundle;
use bb_tokenizer::padded::{self, END, START};
use parking_lot::Mutex;

use crate::Stats;

/// A field, with its message as an ask counts them.
type Name = (Option<u64>, Buffer);

/// What all connections under one bundle are measured with.
pub struct Survey {
    manifest: Manifest,
    entries: Vec<Entry>,
    /// A rule for each signed opening, which matches wherever a greedy middlebox could use it.
    openings: TextRules,
}

/// One connection's counts. It knows the text, to tell true hits from chance ones.
pub struct Meter {
    survey: Arc<Survey>,
    decoder: Decoder,
    greedy: Plaintext,
    is_openable: bool,
    sides: PerDirection<Side>,
    is_opened: bool,
    asks: u64,
    reports: u64,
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

impl Survey {
    pub fn new(bundle: &Bundle) -> Self {
        let (manifest, secret) = (bundle.manifest().clone(), bundle.secret());
        let openings = secret.rules.iter().flat_map(|rule| secret.screening.openings(rule));
        let openings = TextRules::new(openings.collect(), manifest.depth);
        Self { manifest, entries: secret.entries.clone(), openings }
    }
}

impl Meter {
    /// Records the bytes that are about to be sent, or with `None` the clean end. All earlier bytes have had
    /// their verdict.
    pub fn expect(&mut self, direction: Direction, bytes: Option<&[u8]>) {
        let findings = match bytes {
            Some(bytes) => self.greedy.inspect(direction, bytes).unwrap_or_default(),
            None => self.greedy.finish(direction),
        };
        self.is_openable |= findings.iter().any(|finding| matches!(finding, Finding::Alert { .. }));
        let side = &mut self.sides[direction];
        side.texts.retain(|(message, _), _| {
            message.is_none_or(|count| side.sent.open().any(|open| open == count))
        });
        for (start, text) in side.texts.values_mut() {
            *start +=
                text.drain(..text.len().saturating_sub((*WINDOW_WIDTH.end()).into())).len() as u64;
        }
        // The scan itself reports a stream that cannot be framed.
        let _ = self.decoder.decode_all(direction, bytes.unwrap_or_default(), |step, text| {
            let (message, Step::Piece(Piece { buffer, .. })) = (side.sent.follow(step), step)
            else {
                return;
            };
            side.texts.entry((message, buffer)).or_default().1.extend(text.to_ascii_lowercase());
            match buffer {
                Buffer::Raw => side.raw_bytes += text.len() as u64,
                Buffer::Start | Buffer::Body | Buffer::BodyRest | Buffer::WebSocket => {
                    side.text_bytes += text.len() as u64
                }
                _ => {}
            }
        });
    }

    pub fn add_to(&self, connection: &Connection, stats: &mut Stats) {
        let on_link = |bytes: &[usize; 4]| {
            (bytes[Hop::FromClient as usize] + bytes[Hop::ToClient as usize]) as u64
        };
        let preparation = on_link(&connection.preparation_bytes);
        stats.prep_bytes += preparation;
        stats.prep_upload_bytes += connection.preparation_bytes[Hop::FromClient as usize] as u64;
        stats.overhead_bytes +=
            on_link(&connection.bytes) - on_link(&connection.tls_bytes) - preparation;
        stats.flows += 1;
        stats.flows_openable += u64::from(self.is_openable || self.is_opened);
        stats.flows_opened += u64::from(self.is_opened);
        stats.asks += self.asks;
        stats.reports += self.reports;
        for side in Direction::BOTH.map(|direction| &self.sides[direction]) {
            stats.text_bytes += if side.text_bytes == 0 { side.raw_bytes } else { side.text_bytes };
            stats.revealed_bytes += side.revealed.len() as u64;
            side.round_trips
                .values()
                .for_each(|&trips| *stats.round_trips.entry(trips).or_default() += 1);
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

impl SharedMeter {
    pub fn new(survey: &Arc<Survey>, flow: Flow) -> Self {
        Self(Arc::new(Mutex::new(Meter {
            survey: survey.clone(),
            decoder: Decoder::new(survey.manifest.depth)
                .with_files(|field| survey.manifest.asking.fields.contains(&field)),
            greedy: survey.openings.connect(flow, Enforcement::Alert),
            is_openable: false,
            sides: PerDirection::default(),
            is_opened: false,
            asks: 0,
            reports: 0,
        })))
    }
}

impl Watcher for SharedMeter {
    fn handle_step(&self, direction: Direction, step: Step, hits: &[Hit]) {
        let meter = &mut *self.0.lock();
        let side = &mut meter.sides[direction];
        let message = side.observed.follow(step);
        side.arriving.extend(message);
        let Step::Piece(piece) = step else { return };
        let name = (message, piece.buffer);
        if let Some(in_raw) = piece.copy_of {
            side.copies.entry(name).or_default().push((piece.offset, piece.end(), in_raw));
        }
        for hit in hits {
            let entry = meter.survey.entries[hit.entry as usize];
            let (offset, len) =
                match entry.lane().map(|lane| meter.survey.manifest.lanes[usize::from(lane)].shape)
                {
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
            let window = Vec::from_iter((offset..).map(byte).take(len));
            if entry.block().starts_with(&padded::token(&window)) {
                let first = offset.max(0) as u64;
                side.reveal(name, first, hit.offset.min(piece.end()) - first);
            }
        }
    }

    fn end_batch(&self, direction: Direction) {
        let side = &mut self.0.lock().sides[direction];
        side.batches.push_back((std::mem::take(&mut side.arriving), 0));
    }

    fn handle_verdicts(&self, direction: Direction, verdicts: &Verdicts) {
        let meter = &mut *self.0.lock();
        let side = &mut meter.sides[direction];
        meter.asks += verdicts.questions.len() as u64;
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

    fn handle_reply(&self, direction: Direction, reply: &Reply) {
        let meter = &mut *self.0.lock();
        let side = &mut meter.sides[direction];
        let Some(ask) = side.asked.pop_front() else { return };
        let name = |buffer| (ask.message.filter(|_| buffer != Buffer::Raw), buffer);
        meter.is_opened |= matches!(reply, Reply::Opened(_));
        let Reply::Found(found) = reply else { return };
        let shown = match ask.want {
            Want::Confirm(_) => found.iter().map(|&(_, nth)| ask.locations[nth as usize]).collect(),
            _ => ask.locations.clone(),
        };
        for location in shown {
            side.reveal(name(location.buffer), location.offset, location.len.into());
        }
        if let Want::Scan(scan) = ask.want {
            found
                .iter()
                .for_each(|&(_, start)| side.reveal(name(scan.buffer), start, scan.len.into()));
        }
    }

    fn handle_reports(&self, reports: &[Report]) {
        self.0.lock().reports += reports.len() as u64;
    }

    fn handle_keys(&self) {
        self.0.lock().is_opened = true;
    }
}
