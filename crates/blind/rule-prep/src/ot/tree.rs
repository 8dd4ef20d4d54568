//! All-but-one OT of 256 seeds from 8 base OTs, by a GGM tree, with SoftSpoken's check that the
//! middlebox built the tree honestly.
//!
//! Bit `l` of a leaf's number is the branch taken at level `l`. The endpoint misses the leaf whose
//! number is its 8 bits of `Δ`. It keeps each node at its number XOR those bits, so that the
//! missing one is always at 0 and no memory access depends on `Δ`.

use bb_dpienc::{Block, times, xor};
use subtle::{Choice, ConditionallySelectable, ConstantTimeEq};

use super::{DEPTH, LEAVES};
use crate::seed::hash;
use crate::{Error, xor_into};

/// Two masked sums per level, then the sum and the hash of the leaves' proofs.
pub const MESSAGE_LEN: usize = DEPTH * 32 + 32 + 32;

type Proof = [u8; 32];

/// The middlebox's side: all leaves, and the message.
pub fn build(keys: &[[Block; 2]], message: &mut Vec<u8>) -> [Block; LEAVES] {
    let mut nodes = [[0; 16]; LEAVES];
    nodes[0] = bb_manifest::random();
    for (level, keys) in keys.iter().enumerate() {
        let mut sums = *keys;
        for parent in 0..1 << level {
            let [left, right] = children(&nodes[parent]);
            (nodes[parent], nodes[parent + (1 << level)]) = (left, right);
            sums = [xor(sums[0], left), xor(sums[1], right)];
        }
        message.extend(sums.as_flattened());
    }
    let proofs = into_leaves(&mut nodes);
    message.extend(sum(&proofs));
    message.extend(hash::<32>("tree proofs", &[proofs.as_flattened()]));
    nodes
}

/// The endpoint's side: leaf `x ⊕ missing` at each `x` but 0, which holds nothing useful.
/// At each level, `keys` has the base OT's key for the branch that `missing` does not take.
pub fn puncture(
    keys: &[Block],
    missing: u8,
    message: &[u8; MESSAGE_LEN],
) -> Result<[Block; LEAVES], Error> {
    let (words, _) = message.as_chunks::<32>();
    let mut nodes = [[0; 16]; LEAVES];
    for (level, key) in keys.iter().enumerate() {
        let branch = missing >> level & 1;
        let (sums, _) = words[level].as_chunks::<16>();
        let mut sibling = xor(*key, order(branch, [sums[0], sums[1]])[1]);
        for parent in 1..1 << level {
            let [same, other] = order(branch, children(&nodes[parent]));
            (nodes[parent], nodes[parent + (1 << level)]) = (same, other);
            sibling = xor(sibling, other);
        }
        nodes[1 << level] = sibling;
    }

    let mut proofs = into_leaves(&mut nodes);
    proofs[0] = words[DEPTH];
    proofs[0] = sum(&proofs);
    for level in 0..DEPTH {
        let branch = Choice::from(missing >> level & 1);
        for low in (0..LEAVES).filter(|at| at >> level & 1 == 0) {
            let (before, after) = proofs.split_at_mut(low + (1 << level));
            for (a, b) in before[low].iter_mut().zip(&mut after[0]) {
                u8::conditional_swap(a, b, branch);
            }
        }
    }
    let expected = hash::<32>("tree proofs", &[proofs.as_flattened()]);
    if !bool::from(expected.ct_eq(&words[DEPTH + 1])) {
        return Err(Error::Inconsistent);
    }
    Ok(nodes)
}

/// Orders a pair so that element `first` comes first, with no branch.
fn order(first: u8, [left, right]: [Block; 2]) -> [Block; 2] {
    let swap = times(std::hint::black_box(first), &xor(left, right));
    [xor(left, swap), xor(right, swap)]
}

fn children(node: &Block) -> [Block; 2] {
    let both: [u8; 32] = hash("tree children", &[node]);
    std::array::from_fn(|side| both.as_chunks().0[side])
}

/// Replaces each node of the last level by its leaf, and returns their proofs.
fn into_leaves(nodes: &mut [Block; LEAVES]) -> [Proof; LEAVES] {
    let mut proofs = [[0; 32]; LEAVES];
    for (node, proof) in nodes.iter_mut().zip(&mut proofs) {
        let both: [u8; 48] = hash("tree leaf", &[node]);
        node.copy_from_slice(&both[..16]);
        proof.copy_from_slice(&both[16..]);
    }
    proofs
}

fn sum(proofs: &[Proof]) -> Proof {
    let mut sum = [0; 32];
    proofs.iter().for_each(|proof| xor_into(&mut sum, proof));
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_endpoint_gets_every_leaf_but_one() {
        let keys: Vec<[Block; 2]> =
            (0..DEPTH as u8).map(|n| [[2 * n; 16], [2 * n + 1; 16]]).collect();
        let mut message = Vec::new();
        let leaves = build(&keys, &mut message);
        for missing in 0..LEAVES {
            let chosen: Vec<_> =
                (0..DEPTH).map(|level| keys[level][!missing >> level & 1]).collect();
            let known = puncture(&chosen, missing as u8, message[..].try_into().unwrap()).unwrap();
            assert!((1..LEAVES).all(|x| known[x] == leaves[x ^ missing]));
            assert!(!known.contains(&leaves[missing]));
        }
    }
}
