//! The performance targets, as ratios and counts within one run. It fails if one is missed.

mod support;

use std::hint::black_box;
use std::process::ExitCode;
use std::time::Instant;

use aes::Aes128Enc;
use aes::cipher::{BlockEncrypt, KeyInit};
use bb_dpienc::{Counters, Epoch, Kernel};
use bb_harness::{Hop, sample_text};
use bb_manifest::{Entry, Lane, Token};
use blindbox::Mode;

use support::{BATCH, KEY, NONCE};

const KEYWORDS: usize = 1000;
const ROUNDS: usize = 15;

/// The same tags, one token at a time on the `aes` crate. It uses the same counters, and
/// expands no decryption keys.
fn tag_one_at_a_time(lane: &Lane, tokens: &[Token], mut each: impl FnMut(&[u8])) {
    let master = Aes128Enc::new(&KEY.into());
    let (mut epoch, mut counters, mut tags) =
        (Epoch::first(NONCE, lane.epoch_tokens), Counters::default(), Vec::new());
    for batch in tokens.chunks(BATCH) {
        tags.clear();
        for &token in batch {
            if epoch.take(1).unwrap().1 {
                counters.reset();
            }
            let mut count = [0];
            counters.count(&[token], &mut count);
            let (mut key, mut tag) =
                (Entry::token(0, token).block().into(), epoch.salt(count[0]).into());
            master.encrypt_block(&mut key);
            Aes128Enc::new(&key).encrypt_block(&mut tag);
            tags.extend_from_slice(&tag[..lane.tag_len.into()]);
        }
        each(&tags);
    }
}

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn report(what: &str, figure: String, target: &str, is_met: bool) -> bool {
    println!("{what:<34} {figure:<46} {target:<16} {}", if is_met { "met" } else { "MISSED" });
    is_met
}

fn tagging() -> bool {
    let (tokens, lane, kernel) =
        (support::tokens(&sample_text(1 << 20)), support::lane(KEYWORDS), Kernel::best());
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    support::tag(kernel, &lane, &tokens, |tags| ours.extend_from_slice(tags));
    tag_one_at_a_time(&lane, &tokens, |tags| theirs.extend_from_slice(tags));
    assert!(ours == theirs, "the contestants give different tags");

    let round = |_| {
        let batched = seconds(|| support::tag(kernel, &lane, &tokens, |tags| _ = black_box(tags)));
        (batched, seconds(|| tag_one_at_a_time(&lane, &tokens, |tags| _ = black_box(tags))))
    };
    let (batched, single): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
    let [batched, single] =
        [batched, single].map(|times| median(times) * 1e9 / tokens.len() as f64);
    let figure =
        format!("{:.1}x ({batched:.1} ns on {kernel}, {single:.1} ns singly)", single / batched);
    report("tagging with counters", figure, "at least 5x", single / batched >= 5.0)
}

fn preparation(mode: Mode) -> bool {
    let lab = support::lab(KEYWORDS);
    let [first, second] = [(); 2].map(|()| {
        let mut connection = lab.connect(mode);
        (connection.run().client.details.as_ref().expect("it connects").prepared, connection.bytes)
    });
    // All that the middlebox's links carry, both ways, beyond an ordinary connection's set-up.
    let sent = first.1.iter().sum::<usize>() - second.1.iter().sum::<usize>();
    let per_entry = sent as f64 / f64::from(lab.bundle.manifest().entry_count) / 1e3;
    let set_up = second.1[Hop::FromClient as usize] + second.1[Hop::ToClient as usize];
    let again = format!(
        "{} ({set_up} bytes of set-up frames)",
        if second.0 { "prepares" } else { "nothing" }
    );
    report(
        &format!("preparation, {mode}"),
        format!("{per_entry:.1} kB per entry"),
        "at most 175 kB",
        per_entry <= 175.0,
    ) & report(
        &format!("second connection prepares, {mode}"),
        again,
        "nothing",
        first.0 && !second.0,
    )
}

fn main() -> ExitCode {
    // `cargo test --all-targets` runs this too, unoptimised, where a timing means nothing.
    if !std::env::args().any(|argument| argument == "--bench") {
        println!("not run: the targets are measured by `cargo bench`");
        return ExitCode::SUCCESS;
    }
    let is_met = tagging() & preparation(Mode::Solo) & preparation(Mode::Paired);
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
