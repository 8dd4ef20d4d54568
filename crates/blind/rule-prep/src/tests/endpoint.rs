//! The endpoint deviates, to learn the middlebox's input.

use std::collections::HashSet;

use super::*;

/// What an endpoint sees if it sends a challenge of zeros, under which the response starts with the mask row.
struct View {
    mask_row: Vec<u8>,
    sample: Vec<u8>,
    /// The sampled columns' true bits, which it is not meant to see.
    bits: Vec<u8>,
}

impl View {
    fn of(signed: &Signed) -> Self {
        let (input, name) = (signed.input(), [5; 16]);
        let mut zero_challenge = |sent: Vec<u8>| if sent.len() == 16 { vec![0; 16] } else { sent };
        let checked = signed.extend(&input, &mut zero_challenge).unwrap();
        let (_, sample) = checked.responded.sample(&name).unwrap();
        let columns = code::sample(signed.plan.code, &name);
        let bits = input.sampled_bits(Kernel::best(), &signed.plan, &columns).to_vec();
        Self { mask_row: checked.response[..16].to_vec(), sample, bits }
    }

    /// The extra OTs' random choices.
    fn masks(&self) -> Vec<u8> {
        let mut masks = self.sample[self.sample.len() - self.bits.len()..].to_vec();
        xor_into(&mut masks, &self.bits);
        masks
    }
}

#[test]
fn the_row_that_masks_the_consistency_check_is_fresh_and_masks_no_column() {
    for signed in all_signed() {
        let view = View::of(&signed);
        assert_ne!(view.mask_row, View::of(&signed).mask_row);
        assert!(!view.masks().windows(8).any(|window| window == &view.mask_row[..8]));
    }
}

#[test]
fn no_column_is_opened_and_no_mask_is_used_twice() {
    for signed in all_signed() {
        let mut seen = HashSet::new();
        for view in [View::of(&signed), View::of(&signed)] {
            // A blinding is 32 random bytes, so it is not there by chance.
            let sent: HashSet<_> = view.sample.windows(16).collect();
            let mut columns = view.bits.chunks(signed.plan.column_bits() / 8);
            assert!(columns.all(|column| !sent.contains(&column[..16])));
            for mask in view.masks().as_chunks::<8>().0 {
                assert!(*mask != [0; 8] && seen.insert(*mask), "{:?}", signed.plan);
            }
        }
    }
}

/// Two entries give only four different columns.
#[test]
fn equal_columns_have_different_commitments() {
    let Signed { commitments, plan } = Signed::new(Suite::Garbled, Some(1), &entries(2));
    let others = commit(plan.suite, plan.code, &entries(2), &[0x11; 32]).unwrap();
    let distinct: HashSet<_> = commitments.iter().chain(&others).collect();
    assert_eq!(distinct.len(), 2 * plan.code.length as usize);
}

/// With the opening, it could test any number of guesses at the bits under its wrong shares.
#[test]
fn an_endpoint_whose_hash_is_wrong_gets_no_opening() {
    let [signed, ..] = all_signed();
    let input = signed.input();
    let (_, chosen) = signed.extend(&input, &mut honest).unwrap().share(&mut honest).unwrap();
    assert_eq!(chosen.commit(&EXPORTER).0.open(&[0; 32]), Err(Error::Unauthorised));
}
