//! Confirms many places in one ask.
//!
//! Each place gets a tag under the key of its own text's lock. Its salt is from the ask, and from how many
//! earlier places of the ask have that lock. So equal text gives unrelated tags, and yet the middlebox
//! needs only one tag for each lock that it holds, and one more for each match.

use bb_dpienc::{Block, EntryKeys, Kernel};
use bb_manifest::Entry;
use foldhash::HashMap;
use zeroize::Zeroizing;

use crate::Lock;
use crate::limits::CONFIRMATION_LEN;
use crate::lock::join_keys;
use crate::seal::AskContext;

/// The tags of the places that have these `locks`.
pub fn answer(master: &EntryKeys, context: &AskContext, locks: &[Lock]) -> Vec<u8> {
    let mut keys = Zeroizing::new(vec![Block::default(); 3 * locks.len()]);
    let mut tags = Vec::with_capacity(locks.len());
    let mut seen = HashMap::<Lock, (usize, [Block; 3])>::default();
    for (place, lock) in locks.iter().enumerate() {
        let first = || (0, lock.entries().each_ref().map(Entry::block));
        let (count, entries) = seen.entry(*lock).or_insert_with(first);
        for (nth, entry) in entries.iter().enumerate() {
            keys[nth * locks.len() + place] = *entry;
        }
        tags.push(context.salt(*count));
        *count += 1;
    }
    master.derive(&mut keys);
    master.kernel().encrypt_each(join_keys(&mut keys), &mut tags);
    tags.iter().flat_map(|tag| &tag[..CONFIRMATION_LEN]).copied().collect()
}

/// Finds the places in `answer` that have a lock of one of the `keys`. Reports the index of the key and that
/// of the place.
pub fn read(
    kernel: Kernel,
    context: &AskContext,
    keys: &[Block],
    answer: &[u8],
    mut report: impl FnMut(usize, usize),
) {
    let places = HashMap::from_iter(answer.as_chunks::<CONFIRMATION_LEN>().0.iter().zip(0..));
    let mut firsts = vec![context.salt(0); keys.len()];
    kernel.encrypt_each(keys, &mut firsts);
    for (nth, first) in firsts.into_iter().enumerate() {
        let (mut tag, mut count) = ([first], 0);
        while let Some(&place) = tag[0].first_chunk().and_then(|short| places.get(short))
            && count < places.len()
        {
            report(nth, place);
            count += 1;
            tag = [context.salt(count)];
            kernel.encrypt_each(&keys[nth..=nth], &mut tag);
        }
    }
}
