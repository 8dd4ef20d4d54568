//! A budget that a direction's traffic earns, and that asks spend.

use crate::refusal::Refusal;

/// What is left of a budget, as of the last batch that spent from it.
pub struct Reserve {
    left: u64,
    most: u64,
    batch: u64,
    /// All that had been earned by the end of that batch.
    earned: u64,
}

impl Reserve {
    pub fn new(first: u64, most: u64) -> Self {
        Self { left: first, most, batch: 0, earned: 0 }
    }

    /// Whether a later batch has already spent. A paired receiver sees the asks batch by batch, and must find
    /// the reserve as the sender did.
    pub fn is_past(&self, batch: u64) -> bool {
        batch < self.batch
    }

    /// Pays for an ask about `batch`, by whose end the direction has `earned` so much in all.
    pub fn spend(&mut self, cost: u64, batch: u64, earned: u64) -> Result<(), Refusal> {
        self.left = self.left.saturating_add(earned - self.earned).min(self.most);
        (self.batch, self.earned) = (batch, earned);
        self.left = self.left.checked_sub(cost).ok_or(Refusal::Budget)?;
        Ok(())
    }
}
