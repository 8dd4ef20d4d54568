/// What one run of a [`Coder`](super::Coder) did.
#[derive(Default)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Progress {
    pub taken: usize,
    pub produced: usize,
    pub is_corrupt: bool,
}

impl Progress {
    pub(super) const CORRUPT: Self = Self { taken: 0, produced: 0, is_corrupt: true };

    /// Takes `len` bytes that stand for no text.
    pub(super) fn skipped(len: usize) -> Self {
        Self { taken: len, ..Self::default() }
    }

    /// Copies as many of `bytes` as fit, but no more than `most`.
    pub(super) fn copied(bytes: &[u8], most: usize, out: &mut [u8]) -> Self {
        let len = bytes.len().min(most).min(out.len());
        out[..len].copy_from_slice(&bytes[..len]);
        Self { taken: len, produced: len, is_corrupt: false }
    }

    pub(super) fn is_none(&self) -> bool {
        self.taken + self.produced == 0
    }
}
