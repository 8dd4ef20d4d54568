use std::collections::VecDeque;
use std::sync::Arc;

use bb_dpienc::{EntryKeys, Nonce, Scratch};
use bb_manifest::limits::MAX_ASK_WEIGHT;
use bb_manifest::{Asking, Buffer, Direction, Entry, Step};
use foldhash::HashSet;
use zeroize::Zeroizing;

use crate::lock::join_keys;
use crate::refusal::{self, Refusal, require};
use crate::retained::Retained;
use crate::seal::AskContext;
use crate::windows::RUN;
use crate::{Ask, Lock, Scan, Want, limits};

/// Answers the asks about one direction. Its sender runs one, and a paired receiver another.
///
/// An answer depends only on the stream up to its batch, and on the earlier asks about that batch
/// and those before it.
pub struct Respondent {
    asking: Asking,
    /// The buffers that asks may name in this direction.
    askable: HashSet<Buffer>,
    direction: Direction,
    nonce: Nonce,
    port: u16,
    keys: Arc<EntryKeys>,
    retained: Retained,
    /// The batches with no verdict yet, from the batch `first` on.
    unjudged: VecDeque<PendingBatch>,
    first: u64,
    unjudged_size: u64,
    field_bytes: u64,
    reserve: Reserve,
}

struct PendingBatch {
    asks: usize,
    weight: usize,
    size: u64,
    /// The field bytes in the stream up to this batch's end.
    field_bytes: u64,
}

/// The budget left for scans and openings, as of the last batch that had one.
struct Reserve {
    left: u64,
    batch: u64,
    field_bytes: u64,
}

/// An ask that no honest middlebox sends, and that ends the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an ask came out of turn, or far over its budget")]
pub struct Misuse;

impl Respondent {
    /// Starts a direction of a connection to the server's `port`.
    pub fn new(
        asking: Asking,
        direction: Direction,
        nonce: Nonce,
        port: u16,
        keys: Arc<EntryKeys>,
    ) -> Self {
        Self {
            retained: Retained::new(asking.retained),
            reserve: Reserve { left: u64::from(asking.reserve / 4), batch: 0, field_bytes: 0 },
            askable: asking
                .fields
                .iter()
                .filter(|field| field.direction == direction)
                .map(|field| field.buffer)
                .collect(),
            asking,
            direction,
            nonce,
            port,
            keys,
            unjudged: VecDeque::new(),
            first: 0,
            unjudged_size: 0,
            field_bytes: 0,
        }
    }

    /// The bytes of text that are retained for asks.
    pub fn memory(&self) -> usize {
        self.retained.memory()
    }

    /// Adds the steps of the next batch, with their text.
    pub fn add<'a>(&mut self, steps: impl Iterator<Item = (Step, &'a [u8])>) {
        let is_askable = |(step, _): &(Step, &[u8])| match step {
            Step::Piece(piece) => self.askable.contains(&piece.buffer),
            _ => true,
        };
        let mut size = 0;
        let counted = steps.inspect(|_| size += limits::STEP_COST).filter(is_askable);
        let before = self.field_bytes;
        self.retained.add(counted.inspect(|(_, text)| self.field_bytes += text.len() as u64));
        size += self.field_bytes - before;
        self.unjudged_size += size;
        self.unjudged.push_back(PendingBatch {
            asks: 0,
            weight: 0,
            size,
            field_bytes: self.field_bytes,
        });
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
        // A receiver sees the asks batch by batch, and must find the reserve as the sender did.
        let is_late = ask.want != Want::Confirm && ask.batch < self.reserve.batch;
        if is_late || batch.weight > MAX_ASK_WEIGHT as usize {
            return Err(Misuse);
        }
        let (weight, field_bytes) = (batch.weight, batch.field_bytes);
        Ok(self.admit(ask, weight, field_bytes).map(|()| self.seal(ask, &context)))
    }

    fn admit(&mut self, ask: &Ask, weight: usize, field_bytes: u64) -> Result<(), Refusal> {
        refusal::check_form(ask, &self.asking, self.port)?;
        require(weight <= self.asking.weight_per_batch as usize, Refusal::Budget)?;
        self.retained.check(ask)?;
        if ask.want != Want::Confirm {
            let refill =
                (field_bytes - self.reserve.field_bytes).saturating_mul(self.asking.refill.into());
            let left = self.reserve.left.saturating_add(refill).min(self.asking.reserve.into());
            self.reserve = Reserve { left, batch: ask.batch, field_bytes };
            self.reserve.left = left.checked_sub(ask.want.cost()).ok_or(Refusal::Budget)?;
        }
        Ok(())
    }

    fn seal(&self, ask: &Ask, context: &AskContext) -> Vec<u8> {
        let text = |range| self.retained.text(ask, range);
        let texts = ask.locations.iter().map(|&location| (location, text(location.range())));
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
