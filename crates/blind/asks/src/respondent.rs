use std::collections::VecDeque;
use std::sync::Arc;

use bb_dpienc::{EntryKeys, Nonce, Scratch};
use bb_manifest::limits::MAX_ASK_WEIGHT;
use bb_manifest::{Asking, Buffer, Direction, Entry, Lane, Piece, Shape, Step};
use bb_tokenizer::padded::Windows;
use foldhash::HashMap;
use zeroize::Zeroizing;

use crate::lock::join_keys;
use crate::refusal::{self, Refusal, require};
use crate::reserve::Reserve;
use crate::retained::Retained;
use crate::seal::AskContext;
use crate::windows::RUN;
use crate::{Ask, Lock, Scan, Want, confirmation, limits};

/// Answers the asks about one direction. Its sender runs one, and a paired receiver another.
///
/// An answer depends only on the stream up to its batch, and on the earlier asks about that batch
/// and those before it.
pub struct Respondent {
    asking: Asking,
    /// The buffers that asks may name in this direction, each with the shape and the places of its lanes.
    askable: HashMap<Buffer, Vec<(Shape, u8)>>,
    direction: Direction,
    nonce: Nonce,
    port: u16,
    keys: Arc<EntryKeys>,
    retained: Retained,
    /// The batches with no verdict yet, from the batch `first` on.
    unjudged: VecDeque<PendingBatch>,
    first: u64,
    unjudged_size: u64,
    earned: Earned,
    confirmations: Reserve,
    /// The budget for scans and openings, in bytes.
    answer_bytes: Reserve,
}

struct PendingBatch {
    asks: usize,
    weight: usize,
    size: u64,
    /// What the stream has earned up to this batch's end.
    earned: Earned,
}

#[derive(Clone, Copy, Default)]
struct Earned {
    confirmations: u64,
    answer_bytes: u64,
}

/// An ask that no honest middlebox sends, and that ends the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an ask came out of turn, or far over its budget")]
pub struct Misuse;

impl Respondent {
    /// Starts a direction of a connection to the server's `port`.
    pub fn new(
        asking: Asking,
        lanes: &[Lane],
        direction: Direction,
        nonce: Nonce,
        port: u16,
        keys: Arc<EntryKeys>,
    ) -> Self {
        let askable =
            asking.fields.iter().filter(|field| field.direction == direction).map(|field| {
                let own =
                    lanes.iter().filter(|lane| lane.is_on(port) && lane.fields.contains(field));
                (field.buffer, own.map(|lane| (lane.shape, lane.places)).collect())
            });
        Self {
            retained: Retained::new(asking.retained),
            confirmations: Reserve::new(
                limits::FIRST_CONFIRMATIONS,
                limits::MAX_SAVED_CONFIRMATIONS,
            ),
            answer_bytes: Reserve::new((asking.reserve / 2).into(), asking.reserve.into()),
            askable: askable.collect(),
            asking,
            direction,
            nonce,
            port,
            keys,
            unjudged: VecDeque::new(),
            first: 0,
            unjudged_size: 0,
            earned: Earned::default(),
        }
    }

    /// The bytes of text that are retained for asks.
    pub fn memory(&self) -> usize {
        self.retained.memory()
    }

    /// Adds the steps of the next batch, with their text.
    pub fn add<'a>(&mut self, steps: impl Iterator<Item = (Step, &'a [u8])>) {
        let mut size = 0;
        let askable = steps.filter(|(step, text)| {
            size += limits::STEP_COST;
            let Step::Piece(piece) = step else { return true };
            let Some(lanes) = self.askable.get(&piece.buffer) else { return false };
            size += text.len() as u64;
            self.earned.answer_bytes += text.len() as u64 * u64::from(self.asking.refill);
            self.earned.confirmations +=
                lanes.iter().map(|&lane| confirmations_for(piece, lane)).sum::<u64>();
            true
        });
        self.retained.add(askable);
        self.unjudged_size += size;
        self.unjudged.push_back(PendingBatch { asks: 0, weight: 0, size, earned: self.earned });
    }

    /// Frees the oldest batch, which has its verdict.
    pub fn pass(&mut self) {
        if let Some(batch) = self.unjudged.pop_front() {
            self.unjudged_size -= batch.size;
            self.first += 1;
            self.retained.pass();
        }
    }

    /// Whether so much waits for a verdict that no more text should be tagged.
    pub fn is_congested(&self) -> bool {
        self.unjudged_size >= limits::MAX_UNJUDGED
    }

    /// The sealed answer to `ask`, or why there is none.
    pub fn answer(&mut self, ask: &Ask) -> Result<Result<Vec<u8>, Refusal>, Misuse> {
        let nth = ask.batch.checked_sub(self.first).filter(|_| ask.direction == self.direction);
        let batch =
            nth.and_then(|nth| self.unjudged.get_mut(nth.try_into().ok()?)).ok_or(Misuse)?;
        let context = AskContext::new(self.nonce, batch.asks, ask);
        batch.asks += 1;
        batch.weight += ask.weight();
        let (reserve, earned) = match ask.want {
            Want::Confirm(_) => (&mut self.confirmations, batch.earned.confirmations),
            _ => (&mut self.answer_bytes, batch.earned.answer_bytes),
        };
        if reserve.is_past(ask.batch) || batch.weight > MAX_ASK_WEIGHT as usize {
            return Err(Misuse);
        }
        let mut admit = || {
            refusal::check_form(ask, &self.asking, self.port)?;
            require(batch.weight <= self.asking.weight_per_batch as usize, Refusal::Budget)?;
            self.retained.check(ask)?;
            reserve.spend(ask.cost(), ask.batch, earned)
        };
        Ok(admit().map(|()| self.seal(ask, &context)))
    }

    fn seal(&self, ask: &Ask, context: &AskContext) -> Vec<u8> {
        let text = |range| self.retained.text(ask, range);
        let texts = ask.locations.iter().map(|&location| (location, text(location.range())));
        if let Want::Confirm(kind) = ask.want {
            let lock = |(location, text)| Lock::of_anchor(self.direction, kind, location, text);
            return confirmation::answer(&self.keys, context, &Vec::from_iter(texts.map(lock)));
        }
        let lock = Lock::new(self.direction, ask.want.terms(), texts);
        let mut keys = Zeroizing::new(lock.entries().each_ref().map(Entry::block));
        self.keys.derive(&mut *keys);

        let mut answer = Vec::from_iter(ask.want.ranges().into_iter().map(text)).concat();
        if let Want::Scan(scan) = &ask.want {
            answer = self.scan(&lock, scan, answer, context);
        }
        context.seal(&join_keys(&mut *keys)[0], answer)
    }

    fn scan(&self, anchor: &Lock, scan: &Scan, mut text: Vec<u8>, context: &AskContext) -> Vec<u8> {
        if scan.fold {
            text.make_ascii_lowercase();
        }
        let (finder, kernel) = (anchor.finder(scan.buffer, scan.fold), self.keys.kernel());
        let (len, tag_len) = (scan.len as usize, usize::from(scan.tag_len));
        let positions = text.windows(len).len();
        let (mut keys, mut answer) =
            (Scratch::zeros(3 * RUN), Vec::with_capacity(positions * tag_len + 32));
        for start in (0..positions).step_by(RUN) {
            let count = RUN.min(positions - start);
            let (keys, tags) = (&mut keys[..3 * count], &mut [[0; 16]; RUN][..count]);
            finder.entries(kernel, &text[start..], len, keys);
            self.keys.derive(keys);
            context.salts(start, tags);
            kernel.encrypt_each(join_keys(keys), tags);
            for tag in &*tags {
                // A whole block is quicker to copy than a few bytes.
                answer.extend_from_slice(tag);
                answer.truncate(answer.len() - tag.len() + tag_len);
            }
        }
        answer
    }
}

/// The confirmations that a piece's tags earn in a lane.
fn confirmations_for(piece: &Piece, (shape, places): (Shape, u8)) -> u64 {
    let Shape::Padded { width, stride } = shape else { return 0 };
    let tags = Windows::of(width, stride, piece, false).count() as u64;
    tags * u64::from(places) + tags.div_ceil(limits::TAGS_PER_SPARE_CONFIRMATION)
}
