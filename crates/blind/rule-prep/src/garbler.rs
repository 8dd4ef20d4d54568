//! The endpoint's side. Each state consumes the one before, and only the last can garble.

use bb_dpienc::{Block, Cipher, Kernel, Scratch};
use curve25519_dalek::Scalar;
use curve25519_dalek::ristretto::CompressedRistretto;
use zeroize::Zeroizing;

use crate::authorise::{self, Claim};
use crate::commitment::WeightedSum;
use crate::garble::CIRCUITS_PER_MESSAGE;
use crate::ot::base;
use crate::ot::extension::{Expectation, Sender};
use crate::table::Cells;
use crate::{Error, Plan, Seed, garble, generators, items};

/// What every state carries.
struct Run {
    kernel: Kernel,
    plan: Plan,
    seed: Seed,
    delta: Zeroizing<Block>,
    transcript: blake3::Hasher,
}

/// The endpoint once it has sent the base OT request.
pub struct Offered {
    run: Run,
    base: base::Receiver,
}

/// The endpoint while it receives the middlebox's corrections.
pub struct Extending {
    run: Run,
    ot: Sender,
    chunks: usize,
}

/// The endpoint once it has sent the challenge of the consistency check.
pub struct Challenged {
    run: Run,
    ot: Sender,
    expectation: Option<Expectation>,
}

/// The endpoint while it sends shares, and then runs the equality test.
pub struct Sharing {
    garbler: Garbler,
    chunks: usize,
    sum: WeightedSum,
    test: Option<(Claim, [u8; 32])>,
}

/// The endpoint once the middlebox's bits are proved signed. It makes the circuits or its cells.
pub struct Garbler {
    run: Run,
    ot: Sender,
    hasher: Cipher,
    cells: Cells,
}

impl Offered {
    /// Starts a run, and returns its first message. A seed must never start two.
    pub fn new(kernel: Kernel, plan: Plan, seed: Seed) -> (Self, Vec<u8>) {
        generators::make_ahead(plan.scalar_count());
        let delta = seed.delta();
        let (base, request) = Sender::request(&seed, &delta);
        let mut transcript = authorise::transcript(&plan);
        transcript.update(&request);
        (Self { run: Run { kernel, plan, seed, delta, transcript }, base }, request)
    }

    /// Handles the middlebox's reply to the base OT request.
    pub fn accept(self, reply: &[u8]) -> Result<Extending, Error> {
        let Self { mut run, base } = self;
        run.transcript.update(reply);
        Ok(Extending { ot: Sender::new(run.kernel, base, &run.delta, reply)?, run, chunks: 0 })
    }
}

impl Extending {
    /// Whether another chunk of corrections is due.
    pub fn wants_more(&self) -> bool {
        self.run.plan.correction_rows(self.chunks).is_some()
    }

    /// Handles the next chunk of corrections.
    pub fn correct(&mut self, message: &[u8]) -> Result<(), Error> {
        let rows = self.run.plan.correction_rows(self.chunks).ok_or(Error::Malformed)?;
        self.ot.correct(rows.len(), message)?;
        self.run.transcript.update(message);
        self.chunks += 1;
        Ok(())
    }

    /// Returns the challenge, once all choices are fixed.
    pub fn challenge(self) -> Result<(Challenged, Vec<u8>), Error> {
        if self.wants_more() {
            return Err(Error::Malformed);
        }
        let Self { mut run, ot, .. } = self;
        let challenge = run.challenge();
        run.transcript.update(&challenge);
        Ok((Challenged { run, ot, expectation: None }, challenge.to_vec()))
    }
}

impl Challenged {
    /// A hash of the manifest and of all messages so far. Paired endpoints compare it before each
    /// message that depends on their seed.
    pub fn transcript(&self) -> [u8; 32] {
        self.run.digest()
    }

    /// Computes the endpoint's side of the consistency check while the middlebox computes its own.
    pub fn work_ahead(&mut self) {
        self.expectation = Some(self.ot.expectation(&self.run.challenge()));
    }

    /// Checks the middlebox's response.
    pub fn check(self, response: &[u8]) -> Result<Sharing, Error> {
        let Self { mut run, ot, expectation } = self;
        ot.check(expectation.unwrap_or_else(|| ot.expectation(&run.challenge())), response)?;
        run.transcript.update(response);
        let commitment = CompressedRistretto(run.plan.commitment).decompress();
        let start = commitment.ok_or(Error::Unauthorised)? * Scalar::from(run.alpha());
        let (sum, cells) = (WeightedSum::new(start), Cells::new(&run.plan));
        let hasher = authorise::hasher(run.kernel, &run.transcript);
        Ok(Sharing { garbler: Garbler { run, ot, hasher, cells }, chunks: 0, sum, test: None })
    }
}

impl Sharing {
    /// See [`Challenged::transcript`]. It leaves out the equality test, which differs by link.
    pub fn transcript(&self) -> [u8; 32] {
        self.garbler.run.digest()
    }

    /// The next chunk of shares, until all are sent.
    pub fn next_shares(&mut self) -> Option<Vec<u8>> {
        let Garbler { run, ot, hasher, cells } = &mut self.garbler;
        if self.chunks == run.plan.ot_chunks() {
            return None;
        }
        let zeros = ot.values(run.plan.rows(self.chunks));
        cells.add(&zeros);
        let Self { chunks, sum, .. } = self;
        let message =
            authorise::share(&run.plan, *chunks, hasher, zeros, &run.delta, run.alpha(), sum);
        run.transcript.update(&message);
        self.chunks += 1;
        Some(message)
    }

    /// Handles the middlebox's one commitment in the equality test, and returns this side's hash.
    pub fn answer(
        &mut self,
        link_exporter: &[u8; 32],
        commitment: &[u8],
    ) -> Result<Vec<u8>, Error> {
        let run = &self.garbler.run;
        if self.chunks != run.plan.ot_chunks() || self.test.is_some() {
            return Err(Error::Malformed);
        }
        let claim = Claim::new(self.sum.total(), &run.transcript, link_exporter);
        let (claim, _) = self.test.insert((claim, items(commitment, 1)?[0]));
        Ok(claim.digest().to_vec())
    }

    /// Checks that the middlebox had committed to this side's value.
    pub fn authorise(self, opening: &[u8]) -> Result<Garbler, Error> {
        let (claim, commitment) = self.test.ok_or(Error::Malformed)?;
        authorise::require_equal(&claim.commitment(&items(opening, 1)?[0]), &commitment)?;
        Ok(self.garbler)
    }
}

impl Garbler {
    /// The endpoint's cells, which it must keep beside its seed. The garbled suite has none.
    pub fn cells(&self) -> Zeroizing<Vec<Block>> {
        self.cells.finished.clone()
    }

    /// Each message of circuits, garbled when it is asked for.
    pub fn circuits(&self) -> impl Iterator<Item = Vec<u8>> {
        let Self { run, ot, hasher, .. } = self;
        let chunks = if run.plan.circuits() > 0 { run.plan.input_chunks() } else { 0 };
        let mut circuits = garble::Circuits::new(hasher, &run.seed.master_key(), &run.delta);
        let (mut labels, mut chunk_of_labels) = (Scratch::default(), None);
        let firsts = |chunk| {
            run.plan.rows(chunk).step_by(CIRCUITS_PER_MESSAGE).map(move |first| (chunk, first))
        };
        (0..chunks).flat_map(firsts).map(move |(chunk, first)| {
            let rows = run.plan.rows(chunk);
            if chunk_of_labels.replace(chunk) != Some(chunk) {
                labels = ot.values(rows.clone());
            }
            let own = &labels[128 * (first - rows.start)..];
            circuits.garble(first, &own[..own.len().min(128 * CIRCUITS_PER_MESSAGE)])
        })
    }
}

impl Run {
    fn challenge(&self) -> Block {
        self.seed.derive("challenge", &[])
    }

    fn alpha(&self) -> u64 {
        u64::from_le_bytes(self.seed.derive("alpha", &[]))
    }

    fn digest(&self) -> [u8; 32] {
        self.transcript.finalize().into()
    }
}
