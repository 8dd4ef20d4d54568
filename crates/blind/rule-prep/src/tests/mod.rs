//! Whole runs in memory, in which one party deviates.

mod endpoint;
mod middlebox;

use bb_dpienc::{Block, Cipher, Kernel};
use bb_manifest::{CodeShape, Entry, Suite};

use crate::*;

const EXPORTER: [u8; 32] = [9; 32];
const OPENING: Opening = [0xa7; 32];
const ENTRIES: u64 = 37;

/// What a rule generator has signed.
struct Signed {
    plan: Plan,
    commitments: Vec<Commitment>,
}

/// Both sides once the middlebox has answered the consistency check.
struct Checked<'a> {
    challenged: Challenged,
    responded: Responded<'a>,
    response: Vec<u8>,
}

/// Sees each message on its way, and may change it.
type Wire<'a> = &'a mut dyn FnMut(Vec<u8>) -> Vec<u8>;

fn seed() -> Seed {
    Seed::new([1; 32])
}

fn entries(count: u64) -> Vec<Entry> {
    (0..count).map(|number| Entry::token(1, number.to_le_bytes())).collect()
}

fn blocks(count: u64) -> Vec<Block> {
    entries(count).iter().map(Entry::block).collect()
}

/// Each suite, as one column and as sampled columns of which the last is not full.
fn all_signed() -> [Signed; 4] {
    let table = Suite::Table(table_shape_for(&blocks(ENTRIES)));
    let not_full = (7..).find(|&rows| !table.cells(0).is_multiple_of(rows)).unwrap();
    [(Suite::Garbled, None), (Suite::Garbled, Some(2)), (table, None), (table, Some(not_full))]
        .map(|(suite, rows)| Signed::new(suite, rows, &entries(ENTRIES)))
}

impl Signed {
    fn new(suite: Suite, rows: Option<usize>, entries: &[Entry]) -> Self {
        let cells = suite.cells(entries.len());
        let code = CodeShape::new(cells, rows.unwrap_or(cells));
        let commitments = commit(suite, code, entries, &OPENING).unwrap();
        let merkle_root = merkle_root(&commitments);
        let plan = Plan { suite, cells, code, merkle_root, manifest_digest: [4; 32] };
        Self { plan, commitments }
    }

    fn input(&self) -> Input {
        Input::new(self.plan.suite, &entries(ENTRIES), &OPENING, &self.commitments).unwrap()
    }

    /// Runs the OTs, and leaves the response unsent.
    fn extend<'a>(&self, input: &'a Input, wire: Wire<'_>) -> Result<Checked<'a>, Error> {
        let (offered, request) = Offered::new(Kernel::best(), self.plan, seed());
        let (mut evaluator, reply) =
            Evaluator::new(Kernel::best(), self.plan, input, &wire(request))?;
        let mut extending = offered.accept(&wire(reply))?;
        while let Some(corrections) = evaluator.next_corrections() {
            extending.correct(&wire(corrections))?;
        }
        let (challenged, challenge) = extending.challenge()?;
        let (responded, response) = evaluator.respond(&wire(challenge))?;
        Ok(Checked { challenged, responded, response })
    }

    /// Runs a whole preparation, and returns the middlebox's keys and the endpoint's cells.
    fn prepare(&self, wire: Wire<'_>) -> Result<[Vec<Block>; 2], Error> {
        let input = self.input();
        let (mut sharing, chosen) = self.extend(&input, wire)?.share(wire)?;
        let (test, commitment) = chosen.commit(&EXPORTER);
        let digest = sharing.answer(&EXPORTER, &wire(commitment))?;
        let opening = test.open(&wire(digest))?;
        let (garbler, mut authorised) = (sharing.authorise(&wire(opening))?, chosen.finish());
        for circuits in garbler.circuits() {
            authorised.evaluate(&circuits)?;
        }
        assert_eq!(authorised.evaluate(&[]), Err(Error::Malformed));
        Ok([authorised.into_keys().to_vec(), garbler.into_cells().to_vec()])
    }
}

impl<'a> Checked<'a> {
    /// Runs on, up to the equality test.
    fn share(self, wire: Wire<'_>) -> Result<(Sharing, Chosen<'a>), Error> {
        let (sampling, name) = self.challenged.check(&wire(self.response))?;
        let (mut chosen, sample) = self.responded.sample(&wire(name))?;
        let mut sharing = sampling.accept(&wire(sample))?;
        while let Some(shares) = sharing.next_shares() {
            chosen.receive_shares(&wire(shares))?;
        }
        Ok((sharing, chosen))
    }
}

fn honest(message: Vec<u8>) -> Vec<u8> {
    message
}

#[test]
fn the_middlebox_gets_the_key_of_each_signed_entry_for_the_planned_bytes() {
    for signed in all_signed() {
        let (plan, mut bytes) = (signed.plan, 0);
        let mut count = |message: Vec<u8>| {
            bytes += message.len();
            message
        };
        let [keys, cells] = signed.prepare(&mut count).unwrap();
        let mut expected = blocks(ENTRIES);
        seed().keys(Kernel::best(), plan.suite, cells.into()).unwrap().derive(&mut expected);
        assert_eq!(keys, expected);
        if plan.suite == Suite::Garbled {
            let master = Cipher::new(Kernel::best(), &seed().master_key());
            assert_eq!(keys[1], master.encrypt_one(blocks(2)[1]));
        }
        let planned = plan.bytes() as usize - plan.circuits() * garble::LEN_PER_ENTRY;
        assert!((13_000..14_000).contains(&(bytes - planned)), "{bytes} for {planned}");
    }
}

#[test]
fn a_change_to_any_message_stops_the_run() {
    let changes: [fn(&mut Vec<u8>); 3] =
        [|m| *m.last_mut().unwrap() ^= 1, |m| m.truncate(m.len() - 1), |m| m.push(0)];
    let [whole, _, _, sampled] = all_signed();
    for signed in [whole, sampled] {
        for change in changes {
            for target in 0.. {
                let mut count = 0;
                let outcome = signed.prepare(&mut |mut message| {
                    if count == target {
                        change(&mut message);
                    }
                    count += 1;
                    message
                });
                if count <= target {
                    assert!(outcome.is_ok() && target >= 11);
                    break;
                }
                assert!(outcome.is_err(), "message {target} of {:?}", signed.plan);
            }
        }
    }
}
