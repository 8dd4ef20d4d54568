//! The endpoint's side. Each state consumes the one before, and only the last can garble.

use bb_dpienc::{Block, Cipher, Kernel, Scratch, times, xor};
use bb_manifest::Suite;
use curve25519_dalek::ristretto::CompressedRistretto;
use curve25519_dalek::{RistrettoPoint, Scalar};
use zeroize::Zeroizing;

use crate::authorise::{self, Claim};
use crate::garble::CIRCUITS_PER_MESSAGE;
use crate::ot::extension::{Correction, Sender};
use crate::ot::{BAND, base};
use crate::values::Values;
use crate::{Error, Plan, Seed, bit, code, garble, items, merkle};

/// What every state carries.
struct Run {
    kernel: Kernel,
    plan: Plan,
    seed: Seed,
    delta: Zeroizing<Block>,
    transcript: blake3::Hasher,
}

/// The endpoint's side of the OTs.
struct Transfers {
    sender: Sender,
    values: Values,
    /// The corrections of the rows that get a circuit. Their labels would take eight times the room.
    corrections: Vec<Correction>,
}

/// The endpoint once it has sent the base OT request.
pub struct Offered {
    run: Run,
    base: base::Receiver,
}

/// The endpoint while it receives the middlebox's corrections.
pub struct Extending {
    run: Run,
    ots: Transfers,
    rows_done: usize,
}

/// The endpoint once it has sent the challenge of the consistency check.
pub struct Challenged {
    run: Run,
    ots: Transfers,
}

/// The endpoint once the OTs have proved consistent, and it has named the columns to check.
pub struct Sampling {
    run: Run,
    ots: Transfers,
}

/// The endpoint while it sends shares, and then runs the equality test.
pub struct Sharing {
    garbler: Garbler,
    /// The signed commitment to each sampled column.
    commitments: Vec<RistrettoPoint>,
    encoding_hash: [u8; 32],
    shares_done: usize,
    test: Option<(Claim, [u8; 32])>,
}

/// The endpoint once the middlebox's bits are proved signed. It makes the circuits or its cells.
pub struct Garbler {
    run: Run,
    ots: Transfers,
    hasher: Cipher,
}

impl Offered {
    /// Starts a run, and returns its first message. A seed must never start two.
    pub fn new(kernel: Kernel, plan: Plan, seed: Seed) -> (Self, Vec<u8>) {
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
        let sender =
            Sender::new(run.kernel, base, &run.delta, &run.challenge(), run.plan.rows(), reply)?;
        let ots = Transfers { sender, values: Values::new(run.plan), corrections: Vec::new() };
        Ok(Extending { run, ots, rows_done: 0 })
    }
}

impl Extending {
    /// Whether another message of corrections is due.
    pub fn wants_more(&self) -> bool {
        self.run.plan.next_rows(self.rows_done).is_some()
    }

    /// Handles the next message of corrections.
    pub fn correct(&mut self, message: &[u8]) -> Result<(), Error> {
        let Self { run, ots, rows_done } = self;
        let rows = run.plan.next_rows(*rows_done).ok_or(Error::Malformed)?;
        let corrections = items(message, rows.len())?;
        ots.sender.correct(rows.start, corrections, |values| ots.values.add(values));
        let for_circuits = run.plan.circuits().saturating_sub(rows.start);
        ots.corrections.extend(corrections.iter().take(for_circuits));
        run.transcript.update(message);
        *rows_done = rows.end;
        Ok(())
    }

    /// Returns the challenge, once all choices are fixed.
    pub fn challenge(self) -> Result<(Challenged, Vec<u8>), Error> {
        if self.wants_more() {
            return Err(Error::Malformed);
        }
        let Self { mut run, ots, .. } = self;
        let challenge = run.challenge();
        run.transcript.update(&challenge);
        Ok((Challenged { run, ots }, challenge.to_vec()))
    }
}

impl Challenged {
    /// A hash of the manifest and of all messages so far. Paired endpoints compare it before each
    /// message that depends on their seed.
    pub fn transcript(&self) -> [u8; 32] {
        self.run.digest()
    }

    /// Checks the middlebox's response, and only then returns the message that names the columns.
    pub fn check(self, response: &[u8]) -> Result<(Sampling, Vec<u8>), Error> {
        let Self { mut run, ots } = self;
        ots.sender.check(response)?;
        let name = run.sample_name();
        run.transcript.update(response).update(&name);
        Ok((Sampling { run, ots }, name.to_vec()))
    }
}

impl Sampling {
    /// See [`Challenged::transcript`].
    pub fn transcript(&self) -> [u8; 32] {
        self.run.digest()
    }

    /// Handles the named columns' commitments, their Merkle paths, and their masked bits.
    pub fn accept(self, message: &[u8]) -> Result<Sharing, Error> {
        let Self { mut run, mut ots } = self;
        let plan = run.plan;
        if message.len() != plan.sample_len() {
            return Err(Error::Malformed);
        }
        let columns = code::sample(plan.code, &run.sample_name());
        let (proofs, masked_bits) = message.split_at(columns.len() * plan.proof_len());
        let commitments = (columns.iter().zip(proofs.chunks(plan.proof_len())))
            .map(|(&column, proof)| signed_commitment(&plan, column, proof))
            .collect::<Option<_>>()
            .ok_or(Error::Unauthorised)?;

        // Where a bit differs from its random choice, the OT's two values swap their meaning.
        for (index, zero) in ots.values.extra.iter_mut().enumerate() {
            *zero = xor(*zero, times(bit(masked_bits, index), &run.delta));
        }
        let encoding_hash = authorise::encoding_hash(run.kernel, &plan, &ots.values, &columns);
        run.transcript.update(message);
        let hasher = authorise::hasher(run.kernel, &run.transcript);
        let garbler = Garbler { run, ots, hasher };
        Ok(Sharing { garbler, commitments, encoding_hash, shares_done: 0, test: None })
    }
}

impl Sharing {
    /// See [`Challenged::transcript`]. It leaves out the equality test, which differs by link.
    pub fn transcript(&self) -> [u8; 32] {
        self.garbler.run.digest()
    }

    /// The next message of shares, until all are sent.
    pub fn next_shares(&mut self) -> Option<Vec<u8>> {
        let Garbler { run, ots, hasher } = &mut self.garbler;
        let next = run.plan.next_shares(self.shares_done)?;
        self.shares_done = next.end;
        let message =
            authorise::share(hasher, &mut ots.values.extra, next, &run.delta, run.alpha());
        run.transcript.update(&message);
        Some(message)
    }

    /// Handles the middlebox's one commitment in the equality test, and returns this side's hash.
    pub fn answer(
        &mut self,
        link_exporter: &[u8; 32],
        commitment: &[u8],
    ) -> Result<Vec<u8>, Error> {
        let Garbler { run, ots, .. } = &self.garbler;
        if self.shares_done != run.plan.sampled_bits() || self.test.is_some() {
            return Err(Error::Malformed);
        }
        let alpha = Zeroizing::new(Scalar::from(run.alpha()));
        let offsets = self.commitments.iter().map(|commitment| commitment * *alpha);
        let sums_hash = authorise::sums_hash(&run.plan, &ots.values.extra, offsets);
        let claim = Claim::new(&self.encoding_hash, &sums_hash, &run.transcript, link_exporter);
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
    /// Each message of circuits, garbled when it is asked for.
    pub fn circuits(&self) -> impl Iterator<Item = Vec<u8>> {
        let Self { run, ots, hasher } = self;
        let mut circuits = garble::Circuits::new(hasher, &run.seed.master_key(), &run.delta);
        let mut labels = Scratch::default();
        (0..run.plan.circuits()).step_by(CIRCUITS_PER_MESSAGE).map(move |first| {
            if first % BAND == 0 {
                let rest = &ots.corrections[first..];
                labels = ots.sender.values(first, &rest[..rest.len().min(BAND)]);
            }
            let own = &labels[128 * (first % BAND)..];
            circuits.garble(first, &own[..own.len().min(128 * CIRCUITS_PER_MESSAGE)])
        })
    }

    /// The table's cells, which the endpoint must keep beside its seed. The garbled suite needs none.
    pub fn into_cells(self) -> Zeroizing<Vec<Block>> {
        if self.run.plan.suite == Suite::Garbled {
            Vec::new().into()
        } else {
            self.ots.values.cells
        }
    }
}

/// The commitment at the start of `proof`, if the rest is its Merkle path as that of `column`.
fn signed_commitment(plan: &Plan, column: usize, proof: &[u8]) -> Option<RistrettoPoint> {
    let (commitment, path) = proof.as_chunks().0.split_first()?;
    let is_signed = merkle::verifies(&plan.merkle_root, column, commitment, path);
    CompressedRistretto(*commitment).decompress().filter(|_| is_signed)
}

impl Run {
    fn challenge(&self) -> Block {
        self.seed.derive("challenge", &[])
    }

    /// The random bytes from which both sides derive the columns to check.
    fn sample_name(&self) -> Block {
        self.seed.derive("columns", &[])
    }

    fn alpha(&self) -> u64 {
        u64::from_le_bytes(self.seed.derive("alpha", &[]))
    }

    fn digest(&self) -> [u8; 32] {
        self.transcript.finalize().into()
    }
}
