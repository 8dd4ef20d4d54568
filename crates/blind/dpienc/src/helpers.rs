//! Spreads one stream's tagging over several cores. Only counting must go in order.

use std::sync::LazyLock;

use bb_manifest::Token;
use parking_lot::Mutex;
use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::Counters;
use crate::pipeline::Pipeline;

/// The most helper threads. Counting is a third of the work, so more would only wait for it.
const MAX_HELPERS: usize = 3;

/// Tokens that are worth waking a thread for.
const MIN_SHARE: usize = 2048;

/// The helper threads, which serve one stream at a time. More streams fill the cores by themselves.
static HELPERS: LazyLock<Option<Mutex<ThreadPool>>> = LazyLock::new(|| {
    let others = Some(std::thread::available_parallelism().ok()?.get() - 1).filter(|&n| n > 0)?;
    let pool = ThreadPoolBuilder::new().num_threads(others.min(MAX_HELPERS));
    pool.thread_name(|_| "bb-tagger".into()).build().ok().map(Mutex::new)
});

/// Does what [`Pipeline::count_and_tag`] does, with the helpers if they are free.
pub fn count_and_tag(
    pipeline: Pipeline<'_>,
    counters: &mut Counters,
    tokens: &[Token],
    out: &mut Vec<u8>,
) {
    let pool =
        HELPERS.as_ref().filter(|_| tokens.len() >= 2 * MIN_SHARE).and_then(|pool| pool.try_lock());
    let Some(pool) = pool else { return pipeline.count_and_tag(counters, tokens, out) };
    let helpers = pool.current_num_threads().min(tokens.len() / MIN_SHARE - 1);
    let share = tokens.len() / (helpers + 1);
    let (theirs, own) = tokens.split_at(helpers * share);
    let mut parts = vec![Vec::new(); helpers + 1];
    let (last, firsts) = parts.split_last_mut().expect("there is one more than the helpers");
    pool.in_place_scope(|scope| {
        for (tokens, part) in theirs.chunks(share).zip(firsts) {
            let mut counts = vec![0; share];
            counters.count(tokens, &mut counts);
            scope.spawn(move |_| pipeline.tag(tokens, &counts, part));
        }
        pipeline.count_and_tag(counters, own, last);
    });
    parts.iter().for_each(|part| out.extend_from_slice(part));
}
