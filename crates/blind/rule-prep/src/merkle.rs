//! A Merkle tree over the columns' commitments, so that a manifest need hold only its root.
//!
//! Leaves and nodes are hashed differently. A node with no right child has zeros in its place.

use crate::Commitment;
use crate::seed::hash;

type Node = [u8; 32];

/// The commitments, and every level of hashes from their leaves up to the root.
pub struct Tree {
    commitments: Vec<Commitment>,
    levels: Vec<Vec<Node>>,
}

/// The root of the Merkle tree over `commitments`, which a manifest holds.
pub fn root(commitments: &[Commitment]) -> [u8; 32] {
    Tree::new(commitments).root()
}

/// The nodes in a path of a tree that has `leaves` leaves.
pub fn depth(leaves: usize) -> usize {
    leaves.next_power_of_two().ilog2() as usize
}

/// Whether `path` leads from `commitment`, as leaf number `index`, to `root`.
pub fn verifies(root: &Node, index: usize, commitment: &Commitment, path: &[Node]) -> bool {
    let climb = |node, (level, sibling): (usize, &Node)| match index >> level & 1 {
        0 => parent(&node, sibling),
        _ => parent(sibling, &node),
    };
    path.iter().enumerate().fold(leaf(commitment), climb) == *root
}

impl Tree {
    pub fn new(commitments: &[Commitment]) -> Self {
        let above = |level: &Vec<Node>| {
            let join = |pair: &[Node]| parent(&pair[0], pair.get(1).unwrap_or(&[0; 32]));
            (level.len() > 1).then(|| level.chunks(2).map(join).collect())
        };
        let levels = std::iter::successors(Some(commitments.iter().map(leaf).collect()), above);
        Self { commitments: commitments.to_vec(), levels: levels.collect() }
    }

    pub fn leaves(&self) -> usize {
        self.commitments.len()
    }

    pub fn root(&self) -> Node {
        self.levels.last().and_then(|top| top.first().copied()).unwrap_or_default()
    }

    /// Commitment number `index`, and then its path from the leaf's sibling upwards.
    pub fn proof(&self, index: usize) -> impl Iterator<Item = [u8; 32]> {
        let sibling = move |level: usize| self.levels[level].get(index >> level ^ 1).copied();
        let path = (0..depth(self.leaves())).map(move |level| sibling(level).unwrap_or_default());
        [self.commitments[index]].into_iter().chain(path)
    }
}

fn leaf(commitment: &Commitment) -> Node {
    hash("merkle leaf", &[commitment])
}

fn parent(left: &Node, right: &Node) -> Node {
    hash("merkle node", &[left, right])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(leaves: u8) -> Tree {
        Tree::new(&Vec::from_iter((0..leaves).map(|nth| [nth; 32])))
    }

    #[test]
    fn a_path_verifies_at_its_own_index_and_no_other() {
        for tree in [1, 2, 3, 8, 13].map(tree) {
            for own in 0..tree.leaves() {
                let proof = Vec::from_iter(tree.proof(own));
                for index in 0..tree.leaves() {
                    assert_eq!(verifies(&tree.root(), index, &proof[0], &proof[1..]), index == own);
                }
            }
        }
    }

    #[test]
    fn a_node_cannot_be_passed_off_as_a_leaf() {
        let tree = tree(8);
        let path = Vec::from_iter(tree.proof(0).skip(1));
        for (height, level) in tree.levels.iter().enumerate() {
            assert!(!verifies(&tree.root(), 0, &level[0], &path[height..]), "{height}");
        }
    }
}
