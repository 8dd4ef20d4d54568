//! Rebuilds all that the middlebox can know of a request's fields, from its hits and its answers.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bb_asks::{Question, Reply, Want};
use bb_https::Verdicts;
use bb_inspector::Watcher;
use bb_manifest::{Buffer, Direction, Entry, Hit, Lane, Shape, Step};
use bb_ruleset::{Bundle, Source};
use parking_lot::Mutex;

#[derive(Clone)]
pub struct View(Arc<Mutex<Known>>);

struct Known {
    entries: Vec<Entry>,
    lanes: Vec<Lane>,
    /// The text of each anchor's lock, and of each keyword that a scan can find.
    texts: HashMap<u32, Vec<u8>>,
    asked: VecDeque<Question>,
    fields: HashMap<Buffer, Vec<char>>,
}

impl View {
    pub fn new(bundle: &Bundle) -> Self {
        let (secret, mut texts) = (bundle.secret(), HashMap::new());
        for variant in secret.rules.iter().flat_map(|rule| &rule.variants) {
            let Some(plan) = secret.screening.plan(variant) else { continue };
            for (content, source) in variant.contents.iter().zip(&plan.contents) {
                let number = match *source {
                    Source::Anchor => secret.screening.anchors[plan.anchor].lock,
                    Source::Scan { sought, .. } => Some(sought),
                };
                texts.extend(number.map(|number| (number, content.keyword.text.clone())));
            }
        }
        let (entries, lanes) = (secret.entries.clone(), bundle.manifest().lanes.clone());
        Self(Arc::new(Mutex::new(Known {
            entries,
            lanes,
            texts,
            asked: VecDeque::new(),
            fields: HashMap::new(),
        })))
    }

    pub fn of(&self, buffer: Buffer) -> String {
        self.0.lock().fields.get(&buffer).map(String::from_iter).unwrap_or_default()
    }

    pub fn clear(&self) {
        self.0.lock().fields.clear();
    }
}

impl Known {
    /// Marks `text` as known from `start` on. Bytes outside the field are padding, and are skipped.
    fn show(&mut self, buffer: Buffer, start: i64, text: &[u8]) {
        let field = self.fields.entry(buffer).or_default();
        for (at, &byte) in (start..).zip(text) {
            if let Some(known) = field.get_mut(at as usize) {
                *known = byte.into();
            }
        }
    }
}

impl Watcher for View {
    fn handle_step(&self, direction: Direction, step: Step, hits: &[Hit]) {
        let (Direction::ToServer, Step::Piece(piece)) = (direction, step) else { return };
        let mut known = self.0.lock();
        known.fields.entry(piece.buffer).or_default().resize(piece.end() as usize, '·');
        for hit in hits {
            let entry = known.entries[hit.entry as usize];
            let shape = entry.lane().map(|lane| known.lanes[usize::from(lane)].shape);
            if let Some(Shape::Padded { width, .. }) = shape {
                let start = hit.offset as i64 - i64::from(width);
                known.show(piece.buffer, start, &entry.block()[..width.into()]);
            }
        }
    }

    fn handle_verdicts(&self, direction: Direction, verdicts: &Verdicts) {
        if direction == Direction::ToServer {
            self.0.lock().asked.extend(verdicts.questions.iter().cloned());
        }
    }

    fn handle_reply(&self, direction: Direction, reply: &Reply) {
        let (Direction::ToServer, mut known) = (direction, self.0.lock()) else { return };
        let asked = known.asked.pop_front();
        let (Some(Question { ask, lock, .. }), Reply::Found(found)) = (asked, reply) else {
            return;
        };
        let mut places = vec![(lock, ask.locations[0].buffer, ask.locations[0].offset)];
        if let Want::Scan(scan) = ask.want {
            places.extend(found.iter().map(|&(sought, start)| (sought, scan.buffer, start)));
        }
        for (number, buffer, start) in places {
            let text = known.texts[&number].clone();
            known.show(buffer, start as i64, &text);
        }
    }
}
