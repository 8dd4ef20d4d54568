//! Rebuilds all that the middlebox can know of a request's fields, from its hits and its answers.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bb_asks::{Question, Reply, Want};
use bb_https::Verdicts;
use bb_inspector::Watcher;
use bb_manifest::{Buffer, Direction, Hit, Shape, Step};
use bb_ruleset::{Anchor, Bundle, Source};
use parking_lot::Mutex;

#[derive(Clone)]
pub struct View(Arc<Mutex<Known>>);

struct Known {
    /// The text of each signed window.
    windows: HashMap<u32, Vec<u8>>,
    /// The text of each anchor's lock, and of each keyword that a scan can find.
    texts: HashMap<u32, Vec<u8>>,
    asked: VecDeque<Question>,
    fields: HashMap<Buffer, Vec<char>>,
}

impl View {
    pub fn new(bundle: &Bundle) -> Self {
        let (secret, mut texts) = (bundle.secret(), HashMap::new());
        let mut windows = HashMap::new();
        for variant in secret.rules.iter().flat_map(|rule| &rule.variants) {
            let Some(plan) = secret.screening.plan(variant) else { continue };
            for (content, source) in variant.contents.iter().zip(&plan.contents) {
                let number = match *source {
                    Source::Anchor => {
                        let anchor = &secret.screening.anchors[plan.anchor];
                        windows.extend(windows_of(bundle, anchor, &content.keyword.text));
                        anchor.lock
                    }
                    Source::Scan { sought, .. } => Some(sought),
                };
                texts.extend(number.map(|number| (number, content.keyword.text.clone())));
            }
        }
        Self(Arc::new(Mutex::new(Known {
            windows,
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

/// The entry and the text of each window that lies wholly in an anchor's `text`.
fn windows_of(bundle: &Bundle, anchor: &Anchor, text: &[u8]) -> Vec<(u32, Vec<u8>)> {
    let window = |&(end, entry): &(u32, u32)| {
        let lane = bundle.secret().entries[entry as usize].lane()?;
        let Shape::Padded { width, .. } = bundle.manifest().lanes[usize::from(lane)].shape else {
            return None;
        };
        let start = end.checked_sub(width.into())?;
        Some((entry, text.get(start as usize..end as usize)?.to_ascii_lowercase()))
    };
    anchor.covers.iter().flatten().filter_map(window).collect()
}

impl Known {
    /// Marks `text` as known from `start` on.
    fn show(&mut self, buffer: Buffer, start: u64, text: &[u8]) {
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
            if let Some(window) = known.windows.get(&hit.entry).cloned() {
                known.show(piece.buffer, hit.offset.saturating_sub(window.len() as u64), &window);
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
        let (Some(Question { ask, .. }), Reply::Found(found)) = (asked, reply) else { return };
        for &(number, at) in found {
            let (buffer, start) = match ask.want {
                Want::Scan(scan) => (scan.buffer, at),
                _ => (ask.locations[at as usize].buffer, ask.locations[at as usize].offset),
            };
            let text = known.texts[&number].clone();
            known.show(buffer, start, &text);
        }
    }
}
