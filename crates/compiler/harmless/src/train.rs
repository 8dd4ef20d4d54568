use std::cmp::Reverse;

use bb_tokenizer::padded::marked;

use crate::Class;
use crate::table::{ORDER, Table};

/// Runs that are kept of heads and of bodies. They fill 1.5 MB.
const KEPT: [usize; 2] = [70_000, 530_000];

/// Fills the runs at a text's end. Marked text has no such letter.
const NOTHING: u8 = b'Z';

/// Counts runs, by sorting the longest at each offset.
#[derive(Default)]
pub struct Trainer {
    /// For each class: the longest run at each offset, with its source in the last byte.
    runs: [Vec<u64>; 2],
}

impl Trainer {
    /// Adds a field. A run that many sources have is worth more than as many copies in one.
    pub fn add(&mut self, class: Class, source: usize, text: &[u8]) {
        let text = [marked(text, true, true, 1), vec![NOTHING; ORDER]].concat();
        let run = |eight: &[u8; 8]| u64::from_be_bytes(*eight) & !0xff | (source % 64) as u64;
        self.runs[class as usize].extend(text.array_windows().map(run));
    }

    pub fn len(&self) -> usize {
        self.runs.iter().map(Vec::len).sum()
    }

    pub fn finish(mut self) -> Table {
        let kept = [Class::Head, Class::Body]
            .map(|class| (class, commonest(&mut self.runs[class as usize], KEPT[class as usize])));
        let mut table =
            Table::with_room(kept.iter().map(|(_, runs)| runs.len()).sum::<usize>().max(KEPT[0]));
        for (class, runs) in &kept {
            let rarest = runs[runs.len() * 9 / 10..].iter().map(|run| run.count).min();
            let total = self.runs[*class as usize].len() as f32;
            table.sizes[*class as usize] =
                rarest.map(|rarest| (total.log2(), (rarest as f32).log2()));
        }
        let all = kept.iter().flat_map(|(class, runs)| runs.iter().map(move |run| (*class, run)));
        let mut all = Vec::from_iter(all);
        all.sort_by_key(|(_, run)| Reverse(run.worth));
        all.into_iter()
            .for_each(|(class, run)| table.insert(class, &run.bytes[..run.len.into()], run.count));
        table
    }
}

struct Run {
    bytes: [u8; 8],
    len: u8,
    count: u32,
    worth: u32,
}

fn commonest(all: &mut [u64], most: usize) -> Vec<Run> {
    all.sort_unstable();
    let mut runs = Vec::new();
    for len in 1..=ORDER {
        for same in
            all.chunk_by(|a, b| (a ^ b) >> (64 - 8 * len) == 0).filter(|same| same.len() > 1)
        {
            let sources =
                same.iter().fold(0u64, |sources, run| sources | 1 << (run & 63)).count_ones();
            let (bytes, count) = (same[0].to_be_bytes(), same.len() as u32);
            if bytes[len - 1] != NOTHING {
                runs.push(Run {
                    bytes,
                    len: len as u8,
                    count,
                    worth: count.saturating_mul(sources.min(8).pow(2)),
                });
            }
        }
        runs.sort_by_key(|run| Reverse(run.worth));
        runs.truncate(most);
    }
    runs
}
