//! Decodes stacked content encodings within a budget.

use bb_manifest::Notice;

use super::Coder;
use crate::{ExpansionBudget, limits};

/// Bytes that pass between two stages at a time.
pub const PORTION: usize = 4096;

pub struct Stack {
    /// The stages, the outermost encoding first.
    stages: Vec<Stage>,
    compressed_len: u64,
}

struct Stage {
    coder: Coder,
    input: Vec<u8>,
    read: usize,
    /// Whether the coder has produced all that it can from the input that it has consumed.
    is_drained: bool,
    produced: u64,
    failure: Option<Notice>,
}

impl Stack {
    /// A stack of at least one coder, the outermost first.
    pub fn new(coders: Vec<Coder>) -> Self {
        let stage = |coder| Stage {
            coder,
            input: Vec::new(),
            read: 0,
            is_drained: true,
            produced: 0,
            failure: None,
        };
        Self { stages: coders.into_iter().map(stage).collect(), compressed_len: 0 }
    }

    /// The most bytes that [`push`](Self::push) accepts next.
    pub fn step_left(&self) -> u64 {
        limits::DECODE_STEP - self.compressed_len % limits::DECODE_STEP
    }

    pub fn push(&mut self, bytes: &[u8], expansion: &mut ExpansionBudget) {
        if self.step_left() == limits::DECODE_STEP && !bytes.is_empty() {
            expansion.earn(limits::DECODE_STEP);
        }
        self.compressed_len += bytes.len() as u64;
        let first = &mut self.stages[0];
        first.input.drain(..std::mem::take(&mut first.read));
        first.input.extend_from_slice(bytes);
    }

    /// Decodes to `out`. 0 means that every byte which the input makes decodable has been given.
    pub fn pull(
        &mut self,
        out: &mut [u8],
        expansion: &mut ExpansionBudget,
    ) -> Result<usize, Notice> {
        pull(&mut self.stages, out, expansion)
    }

    /// Whether a stage has just found that it was [mislabelled](Coder::is_mislabelled).
    pub fn take_mislabelled(&mut self) -> bool {
        self.stages.iter_mut().any(|stage| std::mem::take(&mut stage.coder.is_mislabelled))
    }

    pub fn holds_input(&self) -> bool {
        self.stages.iter().any(|stage| stage.coder.holds_input())
    }

    /// About how many bytes of the decoders' windows are filled.
    pub fn memory(&self) -> u64 {
        self.stages.iter().map(|stage| stage.produced.min(stage.coder.coding.window_len())).sum()
    }
}

fn pull(
    stages: &mut [Stage],
    out: &mut [u8],
    expansion: &mut ExpansionBudget,
) -> Result<usize, Notice> {
    let Some((stage, outer)) = stages.split_last_mut() else { return Ok(0) };
    loop {
        if let Some(notice) = stage.failure {
            return Err(notice);
        }
        if stage.is_drained && stage.read == stage.input.len() {
            if outer.is_empty() {
                return Ok(0);
            }
            stage.input.resize(PORTION, 0);
            let len = pull(outer, &mut stage.input, expansion)?;
            stage.input.truncate(len);
            stage.read = 0;
            if len == 0 {
                return Ok(0);
            }
        }
        let input = &stage.input[stage.read..];
        let progress = stage.coder.run(input, out);
        let len = expansion.spend(progress.produced);
        stage.is_drained = progress.is_none();
        if len < progress.produced {
            stage.failure = Some(Notice::CompressionBomb);
        } else if progress.is_corrupt || (stage.is_drained && !input.is_empty()) {
            stage.failure = Some(Notice::CorruptEncoding);
        }
        stage.read += progress.taken;
        stage.produced += len as u64;
        if len > 0 {
            return Ok(len);
        }
    }
}
