use std::hint::select_unpredictable;

use bb_manifest::Token;

use crate::kernel::prefetch;
use crate::keys::RUN;

/// Slots per distinct token, at least.
const SPARSENESS: usize = 2;

/// An epoch has fewer tokens than this.
const COUNTS: u32 = 1 << 19;

/// The most tokens that a rest packs. Spreading them out takes about as long as tagging a packet.
const MAX_PACKED: usize = 8 * 1024;

/// Counts each token's occurrences in an epoch, in a table that grows with the distinct tokens.
///
/// The count must be exact: if two tokens shared a counter, a sender could use one to push the
/// other's count past the tag that the middlebox expects.
pub struct Counters {
    /// Open addressing with linear probing.
    slots: Vec<Slot>,
    /// Whether `slots` has only the tokens, with no room between them. They then spread out before any count.
    is_packed: bool,
    distinct: usize,
    /// The value of a count of 0. A reset raises it past every count, and so need not touch them.
    zero: u32,
    /// A secret, odd multiplier, so that no text can be chosen to collide.
    multiplier: u64,
}

/// A token and its count. The slot is empty unless the count is above `zero`.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
struct Slot {
    token: u64,
    count: u32,
}

/// A run of tokens while it is counted.
///
/// Whether a slot is free, the token's own or another's cannot be predicted, and a wrong guess costs
/// more than all the rest. So there is no branch on it: each token tries its first slot, and those that
/// met another token go on afterwards. Equal tokens collide alike, and so keep their order.
pub struct Tally {
    tokens: [u64; RUN],
    homes: [u32; RUN],
    earlier: [u32; RUN],
    collided: [u8; RUN],
}

impl Default for Tally {
    fn default() -> Self {
        Self { tokens: [0; RUN], homes: [0; RUN], earlier: [0; RUN], collided: [0; RUN] }
    }
}

impl Default for Counters {
    fn default() -> Self {
        let multiplier = u64::from_ne_bytes(bb_manifest::random()) | 1;
        Self { slots: Vec::new(), is_packed: false, distinct: 0, zero: 0, multiplier }
    }
}

impl Counters {
    /// Forgets every token.
    pub fn reset(&mut self) {
        self.zero = self.zero.wrapping_add(COUNTS);
        if self.zero == 0 {
            self.slots.fill(Slot::default());
        }
        self.distinct = 0;
    }

    /// Frees the empty slots, unless there are so many tokens that spreading them out again would be slow.
    pub fn rest(&mut self) {
        if self.distinct <= MAX_PACKED {
            // A copy, as a table that is shrunk in place leaves a hole that the next one does not fit.
            let mut packed = Vec::with_capacity(self.distinct);
            packed.extend(self.slots.iter().filter(|slot| slot.count > self.zero));
            (self.slots, self.is_packed) = (packed, true);
        }
    }

    /// The bytes of the table.
    pub fn memory(&self) -> usize {
        self.slots.capacity() * size_of::<Slot>()
    }

    /// Counts `tokens`, and writes to `earlier` how often each had occurred before.
    pub fn count(&mut self, tokens: &[Token], earlier: &mut [u32]) {
        let mut tally = Tally::default();
        for (run, earlier) in tokens.chunks(RUN).zip(earlier.chunks_mut(RUN)) {
            (0..run.len()).for_each(self.finder(run, &mut tally));
            let mut counting = self.start(run, &mut tally);
            (0..run.len()).for_each(|nth| counting.step(nth));
            earlier.copy_from_slice(counting.finish());
        }
    }

    /// Returns a closure that computes and prefetches the slot of the `nth` of a [`RUN`] of tokens.
    #[inline(always)]
    pub(crate) fn finder<'a>(
        &'a mut self,
        run: &'a [Token],
        tally: &'a mut Tally,
    ) -> impl FnMut(usize) + 'a {
        self.reserve(run.len());
        let (slots, shift, multiplier) =
            (&self.slots[..], 64 - self.slots.len().ilog2(), self.multiplier);
        #[inline(always)]
        move |nth| {
            let token = u64::from_le_bytes(run[nth]);
            let home = token.wrapping_mul(multiplier) >> shift;
            prefetch(slots, home as usize);
            (tally.tokens[nth % RUN], tally.homes[nth % RUN]) = (token, home as u32);
        }
    }

    /// Starts to count a run whose slots are [found](Self::finder).
    #[inline(always)]
    pub(crate) fn start<'a>(&'a mut self, run: &[Token], tally: &'a mut Tally) -> Counting<'a> {
        Counting {
            slots: &mut self.slots,
            distinct: &mut self.distinct,
            tally,
            len: run.len(),
            collisions: 0,
            zero: self.zero,
        }
    }

    /// Makes room for `more` distinct tokens.
    #[inline]
    pub(crate) fn reserve(&mut self, more: usize) {
        let needed = (self.distinct + more + 1) * SPARSENESS;
        if needed > self.slots.len() || self.is_packed {
            self.grow(needed.next_power_of_two().ilog2().max(8));
        }
    }

    fn grow(&mut self, bits: u32) {
        self.is_packed = false;
        let old = std::mem::replace(&mut self.slots, vec![Slot::default(); 1 << bits]);
        for slot in old.into_iter().filter(|slot| slot.count > self.zero) {
            let home = slot.token.wrapping_mul(self.multiplier) >> (64 - bits);
            *find(&mut self.slots, home as usize, slot.token, self.zero) = slot;
        }
    }
}

pub struct Counting<'a> {
    slots: &'a mut [Slot],
    distinct: &'a mut usize,
    tally: &'a mut Tally,
    len: usize,
    collisions: usize,
    zero: u32,
}

impl<'a> Counting<'a> {
    /// Counts the `nth` token. Call it for each token of the run, in order.
    #[inline(always)]
    pub fn step(&mut self, nth: usize) {
        let (tally, nth) = (&mut *self.tally, nth % RUN);
        let (token, slot) = (tally.tokens[nth], &mut self.slots[tally.homes[nth] as usize]);
        let held = select_unpredictable(slot.count <= self.zero, token, slot.token);
        let count = slot.count.max(self.zero);
        *slot = Slot { token: held, count: count + u32::from(held == token) };
        (tally.earlier[nth], tally.collided[self.collisions % RUN]) = (count, nth as u8);
        self.collisions += usize::from(held != token);
    }

    /// Counts the tokens that collided, and returns how often each token had occurred before.
    #[inline(always)]
    pub fn finish(self) -> &'a [u32] {
        let Self { slots, distinct, tally, len, collisions, zero } = self;
        for nth in tally.collided[..collisions].iter().map(|&nth| usize::from(nth) % RUN) {
            let (token, next) =
                (tally.tokens[nth], (tally.homes[nth] as usize + 1) & (slots.len() - 1));
            let slot = find(slots, next, token, zero);
            tally.earlier[nth] = slot.count.max(zero);
            *slot = Slot { token, count: tally.earlier[nth] + 1 };
        }
        tally.earlier.iter_mut().for_each(|count| *count %= COUNTS);
        *distinct +=
            tally.earlier[..len].iter().map(|&count| u32::from(count == 0)).sum::<u32>() as usize;
        &tally.earlier[..len]
    }
}

/// The token's slot, or the empty slot where it belongs.
#[inline(always)]
fn find(slots: &mut [Slot], mut at: usize, token: u64, zero: u32) -> &mut Slot {
    while select_unpredictable(slots[at].count <= zero, token, slots[at].token) != token {
        at = (at + 1) & (slots.len() - 1);
    }
    &mut slots[at]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rest_keeps_only_the_tokens_and_changes_no_count() {
        let tokens = Vec::from_iter((0..3000u64).map(|n| (n * n % 1009).to_le_bytes()));
        let (mut rested, mut plain) = (Counters::default(), Counters::default());
        for (nth, run) in tokens.chunks(100).enumerate() {
            let mut counts = [[0; 100]; 2];
            rested.count(run, &mut counts[0]);
            plain.count(run, &mut counts[1]);
            assert_eq!(counts[0], counts[1], "run {nth}");
            rested.rest();
            assert_eq!(rested.memory(), plain.distinct * size_of::<Slot>());
            if nth % 11 == 10 {
                rested.reset();
                plain.reset();
            }
        }
    }

    #[test]
    fn no_count_outlives_a_reset_even_when_their_number_wraps() {
        let (mut counters, mut earlier) = (Counters::default(), [9; 3]);
        let period = u32::MAX / COUNTS + 1;
        for epoch in 0..=2 * period {
            // The second token comes back only when `zero` does.
            let rare = if epoch % period == 0 { 2 } else { 3 };
            counters.count(&[[1; 8], [rare; 8], [1; 8]], &mut earlier);
            assert_eq!(earlier, [0, 0, 1], "epoch {epoch}");
            counters.reset();
        }
    }
}
