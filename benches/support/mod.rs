//! The made-up deployments and text that the benchmarks share.

#![allow(dead_code, reason = "each benchmark uses a part")]

use std::time::Duration;

use bb_harness::{Lab, sample_keywords, sample_text};
use bb_manifest::Privacy;
use bb_measure::Workload;
use blindbox::{Mode, Preparations};
use criterion::Criterion;

/// Bytes of text in each pass.
pub const LEN: usize = 4 << 20;

/// The number of rules that gives about as many entries as Emerging Threats Open has.
const WHOLE_SET: usize = 19_000;

/// A `classic` deployment with one lane, on the raw stream, and one entry for each keyword.
pub fn classic(keywords: usize) -> Lab {
    let rule =
        |(sid, word)| format!("drop tcp any any -> any any (content:\"{word}\"; sid:{sid};)\n");
    Lab::classic(&(1..).zip(sample_keywords(keywords)).map(rule).collect::<String>())
}

/// A `screened` deployment of a whole rule set's size. A third of its rules read bodies.
pub fn screened() -> Lab {
    let rule = |sid: usize| {
        let buffer = [
            "http.uri",
            "http.response_body",
            "http.uri",
            "http.request_body",
            "http.header",
            "http.user_agent",
        ][sid % 6];
        let word = format!("{:012x}", (sid as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16);
        format!(
            "drop http any any -> any any ({buffer}; content:\"{word}\"; content:\"=&\"; sid:{sid};)\n"
        )
    };
    Lab::screened(&(1..=WHOLE_SET).map(rule).collect::<String>(), Privacy::ExactMatch)
}

/// Page-like text under such a deployment.
pub fn workload(screened: &Lab) -> Workload {
    Workload::new(sample_text(LEN), screened.bundle.manifest())
}

/// Runs a connection that has to prepare, as its middlebox has forgotten all preparations.
pub fn prepare_afresh(lab: &mut Lab, mode: Mode) {
    lab.middlebox = lab.middlebox.clone().with_preparations(Preparations::default());
    assert!(lab.connect(mode).run().client.details.as_ref().unwrap().prepared);
}

pub fn criterion() -> Criterion {
    Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
}
