//! The middlebox's side.

use bb_dpienc::{Block, Cipher, EntryKeys, Kernel, KeyTable, Scratch};
use bb_manifest::{Suite, random};
use zeroize::Zeroizing;

use crate::authorise::{self, Claim};
use crate::commitment::WeightedSum;
use crate::garble::CIRCUITS_PER_MESSAGE;
use crate::ot::extension::Receiver;
use crate::table::Cells;
use crate::{Error, Input, Plan, garble, generators, items};

/// The middlebox once it has answered the base OTs, while it fixes its choices.
pub struct Evaluator {
    kernel: Kernel,
    plan: Plan,
    /// The input, then one random row.
    choices: Zeroizing<Vec<Block>>,
    ot: Receiver,
    transcript: blake3::Hasher,
    chunks: usize,
}

/// The middlebox after the consistency check. It receives shares, then runs the equality tests.
pub struct Chosen {
    evaluator: Evaluator,
    hasher: Cipher,
    sum: WeightedSum,
    cells: Cells,
}

/// The middlebox once the equality tests have passed. It evaluates the circuits.
pub struct Authorised {
    plan: Plan,
    ot: Receiver,
    hasher: Cipher,
    chunks: usize,
    /// The input labels of the current chunk. `used` counts those already evaluated.
    labels: Scratch<Block>,
    used: usize,
    keys: Zeroizing<Vec<Block>>,
}

/// The equality test with one endpoint.
pub struct EqualityTest {
    claim: Claim,
    opening: [u8; 32],
}

impl Evaluator {
    /// Handles the endpoint's first message, and returns the reply.
    pub fn new(
        kernel: Kernel,
        plan: Plan,
        input: &Input,
        request: &[u8],
    ) -> Result<(Self, Vec<u8>), Error> {
        if input.input_rows() != plan.input_rows {
            return Err(Error::Unauthorised);
        }
        generators::make_ahead(plan.scalar_count());
        let (ot, reply) = Receiver::new(kernel, request)?;
        let mut transcript = authorise::transcript(&plan);
        transcript.update(request).update(&reply);
        let choices = Zeroizing::new([input.rows(), &[random()]].concat());
        Ok((Self { kernel, plan, choices, ot, transcript, chunks: 0 }, reply))
    }

    /// The next chunk of corrections, until all are sent.
    pub fn next_corrections(&mut self) -> Option<Vec<u8>> {
        let rows = self.plan.correction_rows(self.chunks)?;
        let message = self.ot.corrections(rows.clone(), &self.choices[rows]);
        self.transcript.update(&message);
        self.chunks += 1;
        Some(message)
    }

    /// Handles the challenge of the consistency check, and returns the response.
    pub fn respond(mut self, challenge: &[u8]) -> Result<(Chosen, Vec<u8>), Error> {
        let response = self.ot.respond(&items(challenge, 1)?[0], &self.choices);
        self.transcript.update(challenge).update(&response);
        self.chunks = 0;
        let hasher = authorise::hasher(self.kernel, &self.transcript);
        let (sum, cells) = (WeightedSum::new(Default::default()), Cells::new(&self.plan));
        Ok((Chosen { evaluator: self, hasher, sum, cells }, response))
    }
}

impl Chosen {
    /// Whether another chunk of shares is due.
    pub fn wants_more(&self) -> bool {
        self.evaluator.chunks < self.evaluator.plan.ot_chunks()
    }

    /// Handles the next chunk of shares.
    pub fn receive_shares(&mut self, message: &[u8]) -> Result<(), Error> {
        let Evaluator { plan, choices, ot, transcript, chunks, .. } = &mut self.evaluator;
        let rows = plan.rows(*chunks);
        let (values, choices) = (ot.values(rows.clone()), &choices[rows]);
        self.cells.add(&values);
        let hasher = &self.hasher;
        let sum = &mut self.sum;
        authorise::receive_share(plan, *chunks, hasher, values, choices, message, sum)?;
        transcript.update(message);
        *chunks += 1;
        Ok(())
    }

    /// Starts the equality test on one link, and returns its commitment.
    pub fn commit(&self, link_exporter: &[u8; 32]) -> (EqualityTest, Vec<u8>) {
        let claim = Claim::new(self.sum.total(), &self.evaluator.transcript, link_exporter);
        let opening = random();
        let commitment = claim.commitment(&opening).to_vec();
        (EqualityTest { claim, opening }, commitment)
    }

    /// Goes on to the keys. Endpoints send no circuit and no tag unless the equality tests passed.
    pub fn finish(self, input: &Input) -> Authorised {
        let Evaluator { kernel, plan, ot, .. } = self.evaluator;
        let mut keys = Zeroizing::new(Vec::with_capacity(input.entries.len()));
        if let Suite::Table(shape) = plan.suite {
            keys.extend(&input.entries);
            let table = KeyTable::new(kernel, shape, self.cells.finished, &[0; 16]);
            EntryKeys::Table(table.expect("the rows are the shape's").into()).derive(&mut keys);
        }
        Authorised {
            plan,
            ot,
            hasher: self.hasher,
            chunks: 0,
            labels: Scratch::default(),
            used: 0,
            keys,
        }
    }
}

impl EqualityTest {
    /// Checks the endpoint's hash, and only then returns the opening: an endpoint that sent wrong
    /// shares could otherwise test many guesses at the input against it.
    pub fn open(self, digest: &[u8]) -> Result<Vec<u8>, Error> {
        authorise::require_equal(&self.claim.digest(), digest)?;
        Ok(self.opening.to_vec())
    }
}

impl Authorised {
    /// Whether another message of circuits is due.
    pub fn wants_more(&self) -> bool {
        self.keys.len() < self.plan.circuits()
    }

    /// Evaluates the next message of circuits.
    pub fn evaluate(&mut self, message: &[u8]) -> Result<(), Error> {
        if self.used == self.labels.len() {
            (self.labels, self.used) = (self.ot.values(self.plan.rows(self.chunks)), 0);
            self.chunks += 1;
        }
        let labels =
            &self.labels[self.used..self.labels.len().min(self.used + 128 * CIRCUITS_PER_MESSAGE)];
        self.used += labels.len();
        let keys = garble::evaluate(&self.hasher, self.keys.len(), labels, message)?;
        self.keys.extend(keys);
        Ok(())
    }

    /// The key of each entry so far.
    pub fn into_keys(self) -> Zeroizing<Vec<Block>> {
        self.keys
    }
}

#[cfg(test)]
mod tests {
    use bb_manifest::Entry;

    use super::*;
    use crate::{Offered, Seed, Sharing, table};

    const EXPORTER: [u8; 32] = [9; 32];
    const OPENING: [u8; 32] = [0xa7; 32];

    fn entries() -> Vec<Entry> {
        (0..33u64).map(|number| Entry::token(1, number.to_le_bytes())).collect()
    }

    fn signed(suite: Suite) -> Input {
        Input::new(suite, &entries(), &OPENING).unwrap()
    }

    /// Runs up to the equality test. `tamper` sees each message with its number.
    fn share(
        input: &Input,
        tamper: impl Fn(usize, &mut Vec<u8>),
    ) -> Result<(Sharing, Chosen), Error> {
        share_in(Suite::Garbled, input, tamper)
    }

    fn share_in(
        suite: Suite,
        input: &Input,
        tamper: impl Fn(usize, &mut Vec<u8>),
    ) -> Result<(Sharing, Chosen), Error> {
        let mut count = 0;
        let mut wire = |mut message: Vec<u8>| {
            tamper(count, &mut message);
            count += 1;
            message
        };
        let plan = Plan {
            suite,
            ..Plan::for_rows(input.input_rows(), signed(suite).commitment(), [4; 32])
        };
        let (offered, request) = Offered::new(Kernel::best(), plan, Seed::new([1; 32]));
        let (mut evaluator, reply) = Evaluator::new(Kernel::best(), plan, input, &wire(request))?;
        let mut extending = offered.accept(&wire(reply))?;
        while let Some(corrections) = evaluator.next_corrections() {
            extending.correct(&wire(corrections))?;
        }
        let (challenged, challenge) = extending.challenge()?;
        let (mut chosen, response) = evaluator.respond(&wire(challenge))?;
        let mut sharing = challenged.check(&wire(response))?;
        while let Some(shares) = sharing.next_shares() {
            chosen.receive_shares(&wire(shares))?;
        }
        Ok((sharing, chosen))
    }

    fn prepare(tamper: impl Fn(usize, &mut Vec<u8>)) -> Result<Vec<Block>, Error> {
        let (mut sharing, chosen) = share(&signed(Suite::Garbled), tamper)?;
        let (test, commitment) = chosen.commit(&EXPORTER);
        let opening = test.open(&sharing.answer(&EXPORTER, &commitment)?)?;
        let mut authorised = chosen.finish(&signed(Suite::Garbled));
        for circuits in sharing.authorise(&opening)?.circuits() {
            authorised.evaluate(&circuits)?;
        }
        Ok(authorised.into_keys().to_vec())
    }

    #[test]
    fn the_middlebox_gets_the_key_of_each_signed_entry() {
        let master = Cipher::new(Kernel::best(), &Seed::new([1; 32]).master_key());
        let expected: Vec<_> =
            entries().iter().map(|entry| master.encrypt_one(entry.block())).collect();
        assert_eq!(prepare(|_, _| ()), Ok(expected));
    }

    #[test]
    fn a_table_gives_the_key_of_each_signed_entry_and_of_no_other_and_only_if_it_is_the_signed_one()
    {
        let all: Vec<_> =
            (0..5000u64).map(|number| Entry::token(1, number.to_le_bytes()).block()).collect();
        let suite = Suite::Table(table::shape_for(&all[..33]));
        for flipped in [None, Some(0), Some(999)] {
            let mut input = signed(suite);
            flipped.into_iter().for_each(|bit| input.flip(bit));
            let (mut sharing, chosen) = share_in(suite, &input, |_, _| ()).unwrap();
            let (test, commitment) = chosen.commit(&EXPORTER);
            sharing.answer(&EXPORTER, &commitment).unwrap();
            let endpoint = sharing.authorise(&test.opening);
            assert_eq!(endpoint.is_ok(), flipped.is_none());
            let Ok(endpoint) = endpoint else { continue };
            assert_eq!(endpoint.circuits().count(), 0);

            // A greedy middlebox adds up the cells of any entry that it likes.
            input.entries = all.clone();
            let guesses = chosen.finish(&input).into_keys();
            for kernel in Kernel::available() {
                let mut keys = all.clone();
                Seed::new([1; 32]).keys(kernel, suite, endpoint.cells()).unwrap().derive(&mut keys);
                let mut pairs = keys.iter().zip(&*guesses).enumerate();
                assert!(pairs.all(|(nth, (key, guess))| (key == guess) == (nth < 33)));
            }
        }
    }

    #[test]
    fn a_middlebox_that_flips_one_input_bit_gets_no_circuit() {
        for bit in [0, 247, 248, 31 * 128 - 1, 31 * 128, 33 * 128 - 1, 33 * 128, 33 * 128 + 251] {
            let mut input = signed(Suite::Garbled);
            input.flip(bit);
            let (mut sharing, chosen) = share(&input, |_, _| ()).unwrap();
            let (test, commitment) = chosen.commit(&EXPORTER);
            let digest = sharing.answer(&EXPORTER, &commitment).unwrap();
            // A cheat opens whatever it saw.
            assert_eq!(sharing.authorise(&test.opening).err(), Some(Error::Unauthorised), "{bit}");
            assert_eq!(test.open(&digest), Err(Error::Unauthorised));
        }
    }

    #[test]
    fn the_middlebox_gets_one_guess_on_one_link() {
        let (mut sharing, chosen) = share(&signed(Suite::Garbled), |_, _| ()).unwrap();
        let (relayed, commitment) = chosen.commit(&[0; 32]);
        sharing.answer(&EXPORTER, &commitment).unwrap();
        assert_eq!(sharing.answer(&EXPORTER, &chosen.commit(&EXPORTER).1), Err(Error::Malformed));
        assert_eq!(sharing.authorise(&relayed.opening).err(), Some(Error::Unauthorised));
    }

    #[test]
    fn a_change_to_any_message_stops_the_run() {
        // The request, the reply, 4 of corrections, the challenge, the response and 3 of shares.
        for target in 0..11 {
            let flipped =
                prepare(|n, message| *message.last_mut().unwrap() ^= u8::from(n == target));
            assert!(flipped.is_err(), "flipped {target}");
            let cut =
                prepare(|n, message| message.truncate(message.len() - usize::from(n == target)));
            assert!(cut.is_err(), "cut {target}");
        }
    }
}
