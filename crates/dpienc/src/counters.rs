use bb_manifest::Token;

/// Slots per distinct token, at least. Sparse, since a collision costs a mispredicted branch.
const SPARSENESS: usize = 3;

/// Counts each token's occurrences in an epoch, in a table that grows with the distinct tokens.
///
/// The count must be exact: if two tokens shared a counter, a sender could use one to push the
/// other's count past the tag that the middlebox expects.
pub struct Counters {
    slots: Vec<Slot>,
    distinct: usize,
    /// A secret, odd multiplier, so that no text can be chosen to collide.
    multiplier: u64,
}

/// Empty while its count is 0.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
struct Slot {
    token: u64,
    count: u32,
}

impl Default for Counters {
    fn default() -> Self {
        let multiplier = u64::from_ne_bytes(bb_manifest::random()) | 1;
        Self { slots: Vec::new(), distinct: 0, multiplier }
    }
}

impl Counters {
    /// Forgets every token.
    pub fn reset(&mut self) {
        self.slots.fill(Slot::default());
        self.distinct = 0;
    }

    /// Counts `tokens`, and writes to `earlier` how often each had occurred before.
    pub fn count(&mut self, tokens: &[Token], earlier: &mut [u32]) {
        self.reserve(tokens.len());
        let (slots, multiplier) = (&mut self.slots[..], self.multiplier);
        let mut new = 0;
        for (token, earlier) in tokens.iter().zip(earlier) {
            let token = u64::from_le_bytes(*token);
            let slot = find(slots, multiplier, token);
            *earlier = slot.count;
            new += usize::from(slot.count == 0);
            *slot = Slot { token, count: slot.count + 1 };
        }
        self.distinct += new;
    }

    fn reserve(&mut self, more: usize) {
        let needed = (self.distinct + more).max(1) * SPARSENESS;
        if needed > self.slots.len() {
            let larger = vec![Slot::default(); needed.next_power_of_two()];
            for slot in std::mem::replace(&mut self.slots, larger) {
                if slot.count > 0 {
                    *find(&mut self.slots, self.multiplier, slot.token) = slot;
                }
            }
        }
    }
}

/// The slot that holds `token`, or the empty one where it belongs.
#[inline]
fn find(slots: &mut [Slot], multiplier: u64, token: u64) -> &mut Slot {
    let mask = slots.len() - 1;
    let mut at = (token.wrapping_mul(multiplier) >> mask.leading_zeros()) as usize;
    loop {
        let Slot { token: held, count } = slots[at & mask];
        // One test for "empty or equal": which of the two it is cannot be predicted.
        if (held ^ token).min(u64::from(count)) == 0 {
            return &mut slots[at & mask];
        }
        at += 1;
    }
}
