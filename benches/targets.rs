//! The performance targets, as ratios and counts within one run. It fails if one is missed.

mod support;

use std::hint::black_box;
use std::ops::BitAnd;
use std::process::ExitCode;

use aes::Aes128Enc;
use aes::cipher::{BlockEncrypt, KeyInit};
use bb_dpienc::{Counters, Epoch, Kernel};
use bb_driver::Hop;
use bb_key_sharing::abe::MasterKey;
use bb_manifest::{Entry, Lane};
use bb_measure::{KEY, NONCE, Ratio, Workload, per_item};
use blindbox::Mode;
use blstrs::{G1Affine, G2Affine};
use group::CurveAffine;

const KEYWORDS: usize = 1000;

/// The baseline: tags one token at a time on the `aes` crate. It has the real counters, and
/// expands no decryption keys.
fn tag_one_at_a_time(lane: &Lane, text: &[u8], mut each: impl FnMut(&[u8])) -> usize {
    let master = Aes128Enc::new(&KEY.into());
    let tokens = Vec::from_iter(text.array_windows().copied());
    let (mut epoch, mut counters) = (Epoch::first(NONCE, lane.epoch_tokens), Counters::default());
    let mut counts = vec![0; lane.epoch_tokens as usize];
    for tokens in tokens.chunks(counts.len()) {
        epoch.advance(tokens.len()).unwrap();
        counters.reset();
        counters.count(tokens, &mut counts[..tokens.len()]);
        for (&token, &count) in tokens.iter().zip(&counts) {
            let mut key = Entry::token(0, token).block().into();
            let mut tag = epoch.salt(count).into();
            master.encrypt_block(&mut key);
            Aes128Enc::new(&key).encrypt_block(&mut tag);
            each(&tag[..lane.tag_len.into()]);
        }
    }
    tokens.len()
}

fn report(what: &str, figure: String, target: &str, is_met: bool) -> bool {
    println!("{what:<34} {figure:<46} {target:<16} {}", if is_met { "met" } else { "MISSED" });
    is_met
}

/// Reports the ratio of two times in `unit`, which must be at most `most`.
fn report_ratio(name: &str, [ours, theirs]: [f64; 2], unit: &str, most: f64) -> bool {
    let figure = format!("{:.1} ({ours:.2} {unit} to {theirs:.2} {unit})", ours / theirs);
    report(name, figure, &format!("at most {most}"), ours / theirs <= most)
}

fn batching(workload: &Workload) -> bool {
    let (kernel, text) = (Kernel::best(), &workload.text);
    let tagging = workload.classic(kernel, KEYWORDS);
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    tagging.run(|tags| ours.extend_from_slice(tags));
    tag_one_at_a_time(&tagging.lane, text, |tags| theirs.extend_from_slice(tags));
    assert!(ours == theirs, "the contestants give different tags");

    let discard = |tags: &[u8]| _ = black_box(tags);
    let singly = || per_item(|| tag_one_at_a_time(&tagging.lane, text, discard));
    let [batched, single] = Ratio::of("", || tagging.run(discard), singly).medians();
    let figure =
        format!("{:.1}x ({batched:.1} ns on {kernel}, {single:.1} ns singly)", single / batched);
    report("tagging with counters", figure, "at least 5x", single / batched >= 5.0)
}

/// Times the inner loops on made-up input. `interop/run speed` does so on real text and rules.
fn inner_loops(workload: &Workload) -> bool {
    let judge = |(ratio, most): (Ratio, f64)| report_ratio(ratio.name, ratio.medians(), "ns", most);
    let ratios = bb_measure::ratios(Kernel::best(), workload).into_iter();
    ratios.zip([12.0, 16.0, 2.5, 10.0]).map(judge).fold(true, BitAnd::bitand)
}

fn preparation(mode: Mode) -> bool {
    let lab = support::classic(KEYWORDS);
    let [first, second] = [(); 2].map(|()| {
        let mut connection = lab.connect(mode);
        (connection.run().client.details.as_ref().expect("it connects").prepared, connection.bytes)
    });
    // All that the middlebox's links carry, both ways, beyond an ordinary connection's set-up.
    let sent = first.1.iter().sum::<usize>() - second.1.iter().sum::<usize>();
    let per_entry = sent as f64 / f64::from(lab.bundle.manifest().entry_count) / 1e3;
    let set_up = second.1[Hop::FromClient as usize] + second.1[Hop::ToClient as usize];
    let again = if second.0 { "prepares" } else { "nothing" };
    let again = format!("{again} ({set_up} bytes of set-up frames)");
    let size = format!("{per_entry:.1} kB per entry");
    let is_reused = first.0 && !second.0;
    report(&format!("preparation, {mode}"), size, "at most 175 kB", per_entry <= 175.0)
        & report(&format!("second connection prepares, {mode}"), again, "nothing", is_reused)
}

/// Times an `and` of eight attributes, the costliest policy to decrypt. Nothing is reused.
fn attribute_encryption() -> bool {
    let attributes = Vec::from_iter((0..8).map(|nth| format!("attribute-{nth}")));
    let (master, policy) = (MasterKey::new(&[1; 32]), attributes.join(" and ").parse().unwrap());
    let (public, key) = (master.public(), master.issue(attributes));
    let both = || {
        let (shared, capsule) = public.encapsulate(&policy);
        assert!(key.decapsulate(&capsule) == Some(shared));
        1
    };
    let pairing = || {
        black_box(blstrs::pairing(&G1Affine::generator(), &G2Affine::generator()));
        1
    };
    let ratio = Ratio::of("abe", || per_item(both), || per_item(pairing));
    report_ratio(ratio.name, ratio.medians().map(|time| time / 1e6), "ms", 12.0)
}

fn main() -> ExitCode {
    // `cargo test --all-targets` runs this too, unoptimised, where a timing means nothing.
    if !std::env::args().any(|argument| argument == "--bench") {
        println!("not run: the targets are measured by `cargo bench`");
        return ExitCode::SUCCESS;
    }
    let workload = support::workload(&support::screened());
    let is_met = batching(&workload)
        & inner_loops(&workload)
        & attribute_encryption()
        & preparation(Mode::Solo)
        & preparation(Mode::Paired);
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
