//! Finds the long runs of one class of bytes.

use bb_manifest::Unopened;

use crate::Spool;

/// For each byte, whether it is in the class.
pub struct Class([bool; 256]);

impl Class {
    /// The letters and digits of ASCII, and the bytes of these inclusive `ranges`.
    pub const fn alphanumeric_and(ranges: &[(u8, u8)]) -> Self {
        let mut class = [false; 256];
        let mut byte = 0u8;
        while byte < 0x80 {
            class[byte as usize] = byte.is_ascii_alphanumeric();
            let mut nth = 0;
            while nth < ranges.len() {
                class[byte as usize] |= ranges[nth].0 <= byte && byte <= ranges[nth].1;
                nth += 1;
            }
            byte += 1;
        }
        Self(class)
    }

    fn lacks(&self, byte: &u8) -> bool {
        !self.0[usize::from(*byte)]
    }

    /// Calls `visit` with the parts of each run of at least `least` bytes, and whether the run ends there.
    /// It may be given shorter runs too.
    pub fn visit_runs(
        &self,
        data: &Spool,
        least: usize,
        mut visit: impl FnMut(&[u8], bool) -> Result<(), Unopened>,
    ) -> Result<(), Unopened> {
        let (mut is_in_run, mut left) = (false, data.len());
        data.try_for_each(|mut rest| {
            left -= rest.len() as u64;
            while !rest.is_empty() {
                // Most bytes are skipped: no run starts before the last byte of a window that it lacks.
                if !is_in_run {
                    let window = &rest[..least.min(rest.len())];
                    match window.iter().rposition(|byte| self.lacks(byte)) {
                        Some(at) => rest = &rest[at + 1..],
                        None if window.len() < least && left == 0 => break,
                        None => is_in_run = true,
                    }
                    continue;
                }
                let len = rest.iter().position(|byte| self.lacks(byte)).unwrap_or(rest.len());
                is_in_run = len == rest.len() && left > 0;
                visit(&rest[..len], !is_in_run)?;
                rest = &rest[len..];
            }
            Ok(())
        })
    }
}
