use std::hint::select_unpredictable;

use bb_manifest::Token;

/// Slots per distinct token, at least.
const SPARSENESS: usize = 2;

/// Tokens that are counted together. Each has a bit in a word.
const RUN: usize = 64;

/// Counts each token's occurrences in an epoch, in a table that grows with the distinct tokens.
///
/// The count must be exact: if two tokens shared a counter, a sender could use one to push the
/// other's count past the tag that the middlebox expects.
pub struct Counters {
    /// Open addressing with linear probing. A slot is empty while its count is 0.
    tokens: Vec<u64>,
    counts: Vec<u32>,
    distinct: usize,
    /// A secret, odd multiplier, so that no text can be chosen to collide.
    multiplier: u64,
}

impl Default for Counters {
    fn default() -> Self {
        let multiplier = u64::from_ne_bytes(bb_manifest::random()) | 1;
        Self { tokens: Vec::new(), counts: Vec::new(), distinct: 0, multiplier }
    }
}

impl Counters {
    /// Forgets every token.
    pub fn reset(&mut self) {
        self.counts.fill(0);
        self.distinct = 0;
    }

    /// Counts `tokens`, and writes to `earlier` how often each had occurred before.
    pub fn count(&mut self, tokens: &[Token], earlier: &mut [u32]) {
        for (tokens, earlier) in tokens.chunks(RUN).zip(earlier.chunks_mut(RUN)) {
            self.reserve(tokens.len());
            self.count_run(tokens, earlier);
        }
    }

    /// Whether a slot is free, the token's own or another's cannot be predicted, and a wrong guess
    /// costs more than all the rest. So there is no branch on it: each token tries one slot, and
    /// those that met another token try their next in the next round. Equal tokens move in step,
    /// and so keep their order.
    fn count_run(&mut self, run: &[Token], earlier: &mut [u32]) {
        let mask = self.counts.len() - 1;
        let (tokens, counts, multiplier) =
            (&mut self.tokens[..=mask], &mut self.counts[..=mask], self.multiplier);
        let mut new = 0;
        let mut collides = |token: &Token, probe: usize, earlier: &mut u32| {
            let token = u64::from_le_bytes(*token);
            let at = home(token, multiplier, mask).wrapping_add(probe) & mask;
            let (held, count) =
                (select_unpredictable(counts[at] == 0, token, tokens[at]), counts[at]);
            (tokens[at], counts[at], *earlier) = (held, count + u32::from(held == token), count);
            new += usize::from(count == 0);
            u64::from(held != token)
        };

        let mut waiting = 0;
        for (token, earlier) in run.iter().zip(&mut *earlier) {
            waiting = waiting >> 1 | collides(token, 0, earlier) << (RUN - 1);
        }
        waiting >>= RUN - run.len();
        let mut probe = 0;
        while waiting != 0 {
            let mut round = std::mem::take(&mut waiting);
            probe += 1;
            while round != 0 {
                let index = round.trailing_zeros() as usize;
                waiting |= collides(&run[index], probe, &mut earlier[index]) << index;
                round &= round - 1;
            }
        }
        self.distinct += new;
    }

    fn reserve(&mut self, more: usize) {
        let needed = (self.distinct + more) * SPARSENESS;
        if needed <= self.counts.len() {
            return;
        }
        let mask = needed.next_power_of_two() - 1;
        let tokens = std::mem::replace(&mut self.tokens, vec![0; mask + 1]);
        let counts = std::mem::replace(&mut self.counts, vec![0; mask + 1]);
        for (token, count) in tokens.into_iter().zip(counts).filter(|&(_, count)| count > 0) {
            let mut at = home(token, self.multiplier, mask);
            while self.counts[at] > 0 {
                at = (at + 1) & mask;
            }
            (self.tokens[at], self.counts[at]) = (token, count);
        }
    }
}

#[inline]
fn home(token: u64, multiplier: u64, mask: usize) -> usize {
    (token.wrapping_mul(multiplier) >> (mask as u64).leading_zeros()) as usize
}
