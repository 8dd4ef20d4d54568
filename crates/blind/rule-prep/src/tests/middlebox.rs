//! The middlebox deviates.

use super::*;

/// Runs the equality test for a middlebox that opens its commitment whatever it is answered.
fn authorise((mut sharing, chosen): (Sharing, Chosen<'_>)) -> Result<Garbler, Error> {
    let (test, commitment) = chosen.commit(&EXPORTER);
    sharing.answer(&EXPORTER, &commitment)?;
    sharing.authorise(&test.opening)
}

/// Inputs that each differ from the signed one in a bit: the first, those at a scalar's end, and the last.
fn wrong_inputs(signed: &Signed) -> [Input; 4] {
    [0, 247, 248, 128 * signed.plan.input_rows() - 1].map(|bit| {
        let mut input = signed.input();
        input.rows.as_flattened_mut()[bit / 8] ^= 1 << (bit % 8);
        input
    })
}

/// Runs up to the middlebox's message about the sample, changes that, and returns the endpoint's error.
fn refusal_of_sample(
    signed: &Signed,
    change: impl FnOnce(&[usize], &mut Vec<u8>),
) -> Option<Error> {
    let input = signed.input();
    let checked = signed.extend(&input, &mut honest).unwrap();
    let (sampling, name) = checked.challenged.check(&checked.response).unwrap();
    let (_, mut sample) = checked.responded.sample(&name).unwrap();
    change(&code::sample(signed.plan.code, name.first_chunk().unwrap()), &mut sample);
    sampling.accept(&sample).err()
}

/// Only the sums of shares catch this.
#[test]
fn a_wrong_input_with_its_own_encoding_is_refused() {
    for signed in all_signed() {
        for wrong in wrong_inputs(&signed) {
            let run = signed.extend(&wrong, &mut honest).unwrap().share(&mut honest).unwrap();
            assert_eq!(authorise(run).err(), Some(Error::Unauthorised), "{:?}", signed.plan);
        }
    }
}

/// Only the comparison of the extra OTs with the input's catches this.
#[test]
fn a_wrong_input_with_the_signed_columns_true_bits_is_refused() {
    for signed in all_signed() {
        let (right, wrong) = (signed.input(), wrong_inputs(&signed));
        for (nth, input) in [&right].into_iter().chain(&wrong).enumerate() {
            let mut checked = signed.extend(input, &mut honest).unwrap();
            checked.responded.0.input = &right;
            let refusal = authorise(checked.share(&mut honest).unwrap()).err();
            assert_eq!(refusal, (nth > 0).then_some(Error::Unauthorised), "{:?}", signed.plan);
        }
    }
}

/// Only the Merkle root catches this.
#[test]
fn a_wrong_input_with_commitments_of_its_own_is_refused() {
    for signed in all_signed() {
        let Plan { suite, code, .. } = signed.plan;
        let (entries, opening) = (entries(ENTRIES), [0x11; 32]);
        let commitments = commit(suite, code, &entries, &opening).unwrap();
        let input = Input::new(suite, &entries, &opening, &commitments).unwrap();
        let run = signed.extend(&input, &mut honest).unwrap().share(&mut honest);
        assert_eq!(run.err(), Some(Error::Unauthorised));
    }
}

/// It could otherwise answer with the columns that its wrong input leaves as they are.
#[test]
fn a_signed_commitment_with_the_path_of_another_column_is_refused() {
    let [.., signed] = all_signed();
    let (tree, len) = (signed.input().tree, signed.plan.proof_len());
    for nth in [0, CodeShape::SAMPLES - 1] {
        for step in [0, 1, tree.leaves() / 2] {
            let refusal = refusal_of_sample(&signed, |columns, sample| {
                let other = (columns[nth] + step) % tree.leaves();
                sample.splice(nth * len..(nth + 1) * len, tree.proof(other).flatten());
            });
            assert_eq!(refusal, (step > 0).then_some(Error::Unauthorised));
        }
    }
}

#[test]
fn a_node_in_the_place_of_a_commitment_is_refused() {
    let [.., signed] = all_signed();
    let (tree, len) = (signed.input().tree, signed.plan.proof_len());
    // The parent of the first column's leaf, with the path from there, as it is and filled up.
    for (filling, expected) in [(0, Error::Malformed), (32, Error::Unauthorised)] {
        let refusal = refusal_of_sample(&signed, |columns, sample| {
            let parent = tree.proof(columns[0] ^ 2).skip(2).take(1);
            let proof = parent.chain(tree.proof(columns[0]).skip(2)).flatten();
            sample.splice(..len, proof.chain(vec![0; filling]));
        });
        assert_eq!(refusal, Some(expected));
    }
}

#[test]
fn inconsistent_choices_in_any_kind_of_row_get_no_columns_named() {
    let [.., signed] = all_signed();
    let (input, plan) = (signed.input(), signed.plan);
    for row in [0, plan.input_rows(), plan.rows() - 1] {
        let (mut messages, mut offset) = (0, Some(row * ot::CORRECTION_LEN_PER_ROW));
        let mut wire = |mut message: Vec<u8>| {
            messages += 1;
            if let Some(at) = offset.filter(|_| messages > 2) {
                message.get_mut(at).into_iter().for_each(|byte| *byte ^= 1);
                offset = at.checked_sub(message.len());
            }
            message
        };
        let checked = signed.extend(&input, &mut wire).unwrap();
        assert_eq!(checked.challenged.check(&checked.response).err(), Some(Error::Inconsistent));
    }
}

#[test]
fn choices_that_are_not_all_fixed_get_no_challenge() {
    let [.., signed] = all_signed();
    let input = signed.input();
    let (offered, request) = Offered::new(Kernel::best(), signed.plan, seed());
    let (mut evaluator, reply) =
        Evaluator::new(Kernel::best(), signed.plan, &input, &request).unwrap();
    let mut extending = offered.accept(&reply).unwrap();
    extending.correct(&evaluator.next_corrections().unwrap()).unwrap();
    assert_eq!(extending.challenge().err(), Some(Error::Malformed));
}

#[test]
fn the_columns_are_not_named_by_an_earlier_message() {
    let [.., signed] = all_signed();
    let (input, mut earlier) = (signed.input(), Vec::<u8>::new());
    let mut record = |message: Vec<u8>| {
        earlier.extend(&message);
        message
    };
    let checked = signed.extend(&input, &mut record).unwrap();
    let (_, name) = checked.challenged.check(&checked.response).unwrap();
    assert_eq!(name, seed().derive::<16>("columns", &[]));
    assert!(!earlier.windows(16).any(|window| window == name));
}

#[test]
fn a_table_gives_the_key_of_no_entry_that_was_not_signed() {
    let [_, _, whole, sampled] = all_signed();
    for signed in [whole, sampled] {
        // A greedy middlebox adds up the cells of any entry that it likes.
        let mut input = signed.input();
        input.entries = blocks(5000);
        let checked = signed.extend(&input, &mut honest).unwrap();
        let (mut sharing, chosen) = checked.share(&mut honest).unwrap();
        let (test, commitment) = chosen.commit(&EXPORTER);
        sharing.answer(&EXPORTER, &commitment).unwrap();
        let endpoint = sharing.authorise(&test.opening).unwrap();
        assert_eq!(endpoint.circuits().count(), 0);

        let (guesses, cells) = (chosen.finish().into_keys(), endpoint.into_cells());
        for kernel in Kernel::available() {
            let mut keys = blocks(5000);
            seed().keys(kernel, signed.plan.suite, cells.clone()).unwrap().derive(&mut keys);
            let mut pairs = keys.iter().zip(&*guesses).zip(0..);
            assert!(pairs.all(|((key, guess), nth)| (key == guess) == (nth < ENTRIES)));
        }
    }
}

#[test]
fn the_middlebox_gets_one_guess_on_one_link_and_must_commit_to_it_first() {
    let [signed, ..] = all_signed();
    let input = signed.input();
    let run = || signed.extend(&input, &mut honest).unwrap().share(&mut honest).unwrap();
    let (mut sharing, chosen) = run();
    let (relayed, commitment) = chosen.commit(&[0; 32]);
    sharing.answer(&EXPORTER, &commitment).unwrap();
    assert_eq!(sharing.answer(&EXPORTER, &chosen.commit(&EXPORTER).1), Err(Error::Malformed));
    assert_eq!(sharing.authorise(&relayed.opening).err(), Some(Error::Unauthorised));

    let (sharing, chosen) = run();
    assert_eq!(
        sharing.authorise(&chosen.commit(&EXPORTER).0.opening).err(),
        Some(Error::Malformed)
    );
}

#[test]
fn every_sampled_column_counts_in_both_hashes() {
    let [.., Signed { plan, .. }] = all_signed();
    let columns = code::sample(plan.code, &[5; 16]);
    let hashes = |changed: Option<usize>| {
        let mut values = values::Values::new(plan);
        values.add(&vec![[1; 16]; 128 * plan.rows()]);
        changed
            .into_iter()
            .for_each(|nth| values.extra.0[(nth + 1) * plan.column_bits() - 1][0] ^= 1);
        let offsets = std::iter::repeat_with(Default::default);
        let sums = authorise::sums_hash(&plan, &values.extra, offsets);
        (authorise::encoding_hash(Kernel::best(), &plan, &values, &columns), sums)
    };
    let unchanged = hashes(None);
    for nth in [0, columns.len() / 2, columns.len() - 1] {
        let changed = hashes(Some(nth));
        assert!(changed.0 != unchanged.0 && changed.1 != unchanged.1, "column {nth}");
    }
}
