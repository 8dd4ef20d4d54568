//! The middlebox's side.

use bb_dpienc::{Block, Cipher, EntryKeys, Kernel, KeyTable, Scratch};
use bb_manifest::{Suite, random};
use zeroize::Zeroizing;

use crate::authorise::{self, Claim};
use crate::garble::CIRCUITS_PER_MESSAGE;
use crate::ot::BAND;
use crate::ot::extension::Receiver;
use crate::seed::hash_into;
use crate::values::Values;
use crate::{Error, Input, Plan, code, garble, items};

/// The middlebox once it has answered the base OTs, while it fixes its choices.
pub struct Evaluator<'a> {
    kernel: Kernel,
    plan: Plan,
    pub(crate) input: &'a Input,
    /// The choices of the extra rows, and last those of the row that masks the consistency check.
    random_rows: Scratch<Block>,
    ot: Receiver,
    values: Values,
    transcript: blake3::Hasher,
    rows_done: usize,
}

/// The middlebox once it has answered the consistency check.
pub struct Responded<'a>(pub(crate) Evaluator<'a>);

/// The middlebox once it has fixed the sampled columns' bits. It receives shares, then runs the equality tests.
pub struct Chosen<'a> {
    pub(crate) evaluator: Evaluator<'a>,
    hasher: Cipher,
    sampled_bits: Scratch<u8>,
    shares_done: usize,
    encoding_hash: [u8; 32],
    sums_hash: [u8; 32],
}

/// The middlebox once the equality tests have passed. It evaluates the circuits.
pub struct Authorised {
    plan: Plan,
    ot: Receiver,
    hasher: Cipher,
    /// The input labels of the current band of rows.
    labels: Scratch<Block>,
    keys: Zeroizing<Vec<Block>>,
}

/// The equality test with one endpoint.
pub struct EqualityTest {
    claim: Claim,
    pub(crate) opening: [u8; 32],
}

impl<'a> Evaluator<'a> {
    /// Handles the endpoint's first message, and returns the reply.
    pub fn new(
        kernel: Kernel,
        plan: Plan,
        input: &'a Input,
        request: &[u8],
    ) -> Result<(Self, Vec<u8>), Error> {
        if (input.rows.len(), input.tree.leaves()) != (plan.input_rows(), plan.code.length as usize)
        {
            return Err(Error::Unauthorised);
        }
        let (ot, reply) = Receiver::new(kernel, request)?;
        let mut transcript = authorise::transcript(&plan);
        transcript.update(request).update(&reply);
        let mut random_rows = Scratch::<Block>::zeros(plan.rows() - plan.input_rows());
        hash_into("random choices", &[&random::<32>()], random_rows.as_flattened_mut());
        let values = Values::new(plan);
        Ok((Self { kernel, plan, input, random_rows, ot, values, transcript, rows_done: 0 }, reply))
    }

    /// The next message of corrections, until all are sent.
    pub fn next_corrections(&mut self) -> Option<Vec<u8>> {
        let rows = self.plan.next_rows(self.rows_done)?;
        self.rows_done = rows.end;
        let choices = choices(self.input, &self.random_rows);
        let message = self.ot.corrections(rows, choices, |values| self.values.add(values));
        self.transcript.update(&message);
        Some(message)
    }

    /// Handles the challenge of the consistency check, and returns the response.
    pub fn respond(mut self, challenge: &[u8]) -> Result<(Responded<'a>, Vec<u8>), Error> {
        if self.rows_done != self.plan.rows() {
            return Err(Error::Malformed);
        }
        let choices = choices(self.input, &self.random_rows);
        let response = self.ot.respond(&items(challenge, 1)?[0], self.plan.rows(), choices);
        self.transcript.update(challenge).update(&response);
        Ok((Responded(self), response))
    }
}

/// The choices of each row, by its number.
fn choices(input: &Input, random_rows: &[Block]) -> impl Fn(usize) -> Block {
    |row| *input.rows.get(row).unwrap_or_else(|| &random_rows[row - input.rows.len()])
}

impl<'a> Responded<'a> {
    /// Handles the message that names the columns. Returns their commitments and Merkle paths, and then
    /// their bits, each masked by the random choice of its extra OT.
    pub fn sample(self, name: &[u8]) -> Result<(Chosen<'a>, Vec<u8>), Error> {
        let Self(mut evaluator) = self;
        let Evaluator { kernel, plan, input, .. } = evaluator;
        let columns = code::sample(plan.code, &items(name, 1)?[0]);
        let sampled_bits = input.sampled_bits(kernel, &plan, &columns);
        let mut message = Vec::with_capacity(plan.sample_len());
        message.extend(columns.iter().flat_map(|&column| input.tree.proof(column)).flatten());
        let masks = evaluator.random_rows.as_flattened();
        message.extend(sampled_bits.iter().zip(masks).map(|(bits, mask)| bits ^ mask));

        evaluator.transcript.update(name).update(&message);
        let chosen = Chosen {
            hasher: authorise::hasher(kernel, &evaluator.transcript),
            encoding_hash: authorise::encoding_hash(kernel, &plan, &evaluator.values, &columns),
            sums_hash: [0; 32],
            shares_done: 0,
            sampled_bits,
            evaluator,
        };
        Ok((chosen, message))
    }
}

impl Chosen<'_> {
    /// Whether another message of shares is due.
    pub fn wants_more(&self) -> bool {
        self.evaluator.plan.next_shares(self.shares_done).is_some()
    }

    /// Handles the next message of shares.
    pub fn receive_shares(&mut self, message: &[u8]) -> Result<(), Error> {
        let Evaluator { plan, values, transcript, .. } = &mut self.evaluator;
        let next = plan.next_shares(self.shares_done).ok_or(Error::Malformed)?;
        let extra = &mut values.extra;
        authorise::receive_share(&self.hasher, extra, next.clone(), &self.sampled_bits, message)?;
        transcript.update(message);
        self.shares_done = next.end;
        if next.end == extra.len() {
            self.sums_hash =
                authorise::sums_hash(plan, extra, std::iter::repeat(Default::default()));
        }
        Ok(())
    }

    /// Starts the equality test on one link, and returns its commitment.
    pub fn commit(&self, link_exporter: &[u8; 32]) -> (EqualityTest, Vec<u8>) {
        let transcript = &self.evaluator.transcript;
        let claim = Claim::new(&self.encoding_hash, &self.sums_hash, transcript, link_exporter);
        let opening = random();
        let commitment = claim.commitment(&opening).to_vec();
        (EqualityTest { claim, opening }, commitment)
    }

    /// Goes on to the keys. Endpoints send no circuit and no tag unless the equality tests passed.
    pub fn finish(self) -> Authorised {
        let Evaluator { kernel, plan, input, ot, values, .. } = self.evaluator;
        let mut keys = Zeroizing::new(Vec::with_capacity(input.entries.len()));
        if let Suite::Table(shape) = plan.suite {
            keys.extend(&input.entries);
            let table = KeyTable::new(kernel, shape, values.cells, &[0; 16]);
            EntryKeys::Table(table.expect("the rows are the shape's").into()).derive(&mut keys);
        }
        Authorised { plan, ot, hasher: self.hasher, labels: Scratch::default(), keys }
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
        if !self.wants_more() {
            return Err(Error::Malformed);
        }
        let first = self.keys.len();
        if first.is_multiple_of(BAND) {
            self.labels = self.ot.values(first..self.plan.circuits().min(first + BAND));
        }
        let own = &self.labels[128 * (first % BAND)..];
        let own = &own[..own.len().min(128 * CIRCUITS_PER_MESSAGE)];
        self.keys.extend(garble::evaluate(&self.hasher, first, own, message)?);
        Ok(())
    }

    /// The key of each entry so far.
    pub fn into_keys(self) -> Zeroizing<Vec<Block>> {
        self.keys
    }
}
