//! Times the commitments and each side of a preparation, for tables of several sizes.
//!
//! The arguments are numbers of entries. The two sides take turns on one thread.

use std::time::{Duration, Instant};

use bb_dpienc::Kernel;
use bb_manifest::{Asking, Depth, Entry, Manifest, Privacy, Profile, Suite, Timestamp, random};
use bb_rule_prep::{Error, Evaluator, Input, Offered, Plan, Seed};

const DEFAULT_SIZES: [u64; 4] = [100, 10_000, 157_000, 250_000];
const RUNS: usize = 5;

/// What one side has spent.
#[derive(Default)]
struct Cost {
    time: Duration,
    sent: usize,
}

impl Cost {
    fn time<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.time += start.elapsed();
        result
    }

    fn send(&mut self, message: Vec<u8>) -> Vec<u8> {
        self.sent += message.len();
        message
    }
}

/// Returns the endpoint's cost and the middlebox's.
fn prepare(plan: Plan, input: &Input) -> Result<[Cost; 2], Error> {
    let (kernel, exporter) = (Kernel::best(), [0; 32]);
    let [mut endpoint, mut middlebox] = <[Cost; 2]>::default();
    let (offered, request) = endpoint.time(|| Offered::new(kernel, plan, Seed::new(random())));
    let (mut evaluator, reply) =
        middlebox.time(|| Evaluator::new(kernel, plan, input, &endpoint.send(request)))?;
    let mut extending = endpoint.time(|| offered.accept(&middlebox.send(reply)))?;
    while let Some(corrections) = middlebox.time(|| evaluator.next_corrections()) {
        endpoint.time(|| extending.correct(&middlebox.send(corrections)))?;
    }
    let (challenged, challenge) = extending.challenge()?;
    let (responded, response) = middlebox.time(|| evaluator.respond(&endpoint.send(challenge)))?;
    let (sampling, name) = endpoint.time(|| challenged.check(&middlebox.send(response)))?;
    let (mut chosen, sample) = middlebox.time(|| responded.sample(&endpoint.send(name)))?;
    let mut sharing = endpoint.time(|| sampling.accept(&middlebox.send(sample)))?;
    while let Some(shares) = endpoint.time(|| sharing.next_shares()) {
        middlebox.time(|| chosen.receive_shares(&endpoint.send(shares)))?;
    }
    let (test, commitment) = middlebox.time(|| chosen.commit(&exporter));
    let digest = endpoint.time(|| sharing.answer(&exporter, &middlebox.send(commitment)))?;
    let opening = middlebox.send(test.open(&endpoint.send(digest))?);
    endpoint.time(|| sharing.authorise(&opening).map(drop))?;
    middlebox.time(|| drop(chosen.finish()));
    Ok([endpoint, middlebox])
}

fn measure(count: u64) -> Result<(), Error> {
    let entries = Vec::from_iter((0..count).map(|nth| Entry::token(1, nth.to_le_bytes())));
    let blocks = Vec::from_iter(entries.iter().map(Entry::block));
    let (suite, opening) = (Suite::Table(bb_rule_prep::table_shape_for(&blocks)), random());
    let code = bb_rule_prep::code_shape_for(suite, entries.len());
    let start = Instant::now();
    let commitments = bb_rule_prep::commit(suite, code, &entries, &opening).expect("they fit");
    println!("{count} entries, {} cells, {code:?}", suite.cells(entries.len()));
    println!("  commitments {:.1?}", start.elapsed());

    let input = Input::new(suite, &entries, &opening, &commitments).expect("they fit");
    let manifest = Manifest {
        deployment: "bench".into(),
        version: 0,
        issued: Timestamp(0),
        expires: Timestamp(0),
        grace: Duration::ZERO,
        middlebox_keys: Vec::new(),
        profile: Profile::Screened,
        suite,
        privacy: Privacy::ExactMatch,
        lanes: Vec::new(),
        asking: Asking::default(),
        depth: Depth::default(),
        entry_count: count as u32,
        code,
        commitment: input.merkle_root(),
        public_part: None,
        is_tagged: true,
        host_reports: bb_manifest::HostReports::Never,
    };
    let runs = (0..RUNS).map(|_| prepare(Plan::new(&manifest, [0; 32]), &input));
    let mut runs = runs.collect::<Result<Vec<_>, _>>()?;
    runs.sort_by_key(|[endpoint, middlebox]| endpoint.time + middlebox.time);
    for (side, Cost { time, sent }) in ["endpoint", "middlebox"].iter().zip(&runs[RUNS / 2]) {
        println!("  {side:11} {time:.1?}, sends {:.3} MB", *sent as f64 / 1e6);
    }
    Ok(())
}

fn main() -> Result<(), Error> {
    let sizes = Vec::from_iter(std::env::args().filter_map(|argument| argument.parse().ok()));
    let sizes = if sizes.is_empty() { &DEFAULT_SIZES[..] } else { &sizes };
    sizes.iter().try_for_each(|&count| measure(count))
}
