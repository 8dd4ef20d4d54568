//! The inner loops of tagging, detection and garbling, set up to be timed. `cargo bench` runs them
//! on made-up input, and `interop/run speed` on real text and rules.

mod workload;

use std::hint::black_box;
use std::time::Instant;

use bb_dpienc::{Cipher, Kernel};

pub use workload::{BATCH, Detection, Garbling, KEY, NONCE, Tagging, Workload};

const ROUNDS: usize = 21;

/// The times of two workloads that ran in turns, in nanoseconds per item for each round.
pub struct Ratio {
    /// The ratio's name in `docs/performance.md`.
    pub name: &'static str,
    /// The times of the code under test.
    pub ours: Vec<f64>,
    /// The times of the baseline.
    pub theirs: Vec<f64>,
}

impl Ratio {
    /// Runs two pieces of work in turns. Each returns its nanoseconds [per item](per_item).
    pub fn of(
        name: &'static str,
        mut ours: impl FnMut() -> f64,
        mut theirs: impl FnMut() -> f64,
    ) -> Self {
        let (ours, theirs) = (0..ROUNDS).map(|_| (ours(), theirs())).unzip();
        Self { name, ours, theirs }
    }

    /// The median times of the code under test and of the baseline.
    pub fn medians(&self) -> [f64; 2] {
        [&self.ours, &self.theirs].map(|times| {
            let mut times = times.clone();
            times.sort_by(f64::total_cmp);
            times[times.len() / 2]
        })
    }
}

/// Times `work`, which returns its number of items, in nanoseconds per item.
pub fn per_item(work: impl FnOnce() -> usize) -> f64 {
    let (start, items) = (Instant::now(), work());
    start.elapsed().as_secs_f64() * 1e9 / items as f64
}

/// Measures the ratios that need no other program to compare with.
pub fn ratios(kernel: Kernel, workload: &Workload) -> [Ratio; 4] {
    let tag = |name, tagging: Tagging<'_>| {
        Ratio::of(name, || tagging.run(|tags| _ = black_box(tags)), || pipelined_aes(kernel))
    };
    let [many, few] = [100_000, 100].map(|entries| workload.detection(kernel, entries));
    let (mut many, mut few) = (many.lookups(), few.lookups());
    let garbling = Garbling::new(kernel);
    [
        tag("tag_classic", workload.classic(kernel, Workload::KEYWORDS)),
        tag("tag_table", workload.table(kernel)),
        Ratio::of("detect_growth", || per_item(&mut many), || per_item(&mut few)),
        Ratio::of("garble", || per_item(|| garbling.run()), || pipelined_aes(kernel)),
    ]
}

/// Encrypts blocks in the first-level cache under one key, as fast as the kernel can.
fn pipelined_aes(kernel: Kernel) -> f64 {
    const PASSES: usize = 8192;
    #[repr(align(64))]
    struct Aligned([[u8; 16]; 1024]);
    let (cipher, mut blocks) = (Cipher::new(kernel, &KEY), Aligned([[0; 16]; 1024]));
    per_item(|| {
        (0..PASSES).for_each(|_| cipher.encrypt(black_box(&mut blocks.0)));
        PASSES * blocks.0.len()
    })
}
