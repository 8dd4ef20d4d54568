use crate::Block;

/// A register of AES blocks. Every operation works on each block by itself.
///
/// # Safety
///
/// The methods may be called only where the type's instructions are enabled and present.
pub trait Vector: Copy {
    const BLOCKS: usize;

    /// Loads the first `BLOCKS` blocks; panics if there are fewer.
    unsafe fn load(blocks: &[Block]) -> Self;
    /// Stores to the first `BLOCKS` blocks; panics if there are fewer.
    unsafe fn store(self, blocks: &mut [Block]);
    unsafe fn splat(block: &Block) -> Self;
    unsafe fn xor(self, other: Self) -> Self;
    unsafe fn and(self, other: Self) -> Self;
    unsafe fn add_u64(self, other: Self) -> Self;
    unsafe fn sub_u8(self, other: Self) -> Self;
    /// The products of the lower 32 bits of each 64.
    unsafe fn mul_u32(self, other: Self) -> Self;
    /// The carry-less product of 64 bits of each: the upper of `self` if bit 0 of `HALVES` is set,
    /// and the upper of `other` if bit 4 is.
    unsafe fn carryless<const HALVES: i32>(self, other: Self) -> Self;
    /// Picks bytes by `indices`. An index of 128 gives a zero.
    unsafe fn shuffle_bytes(self, indices: Self) -> Self;
    /// Interleaves the 32-bit words of two vectors: first their lower halves, then their upper.
    unsafe fn zip_u32(self, other: Self) -> [Self; 2];
    /// Like `zip_u32`, with 64-bit words.
    unsafe fn zip_u64(self, other: Self) -> [Self; 2];
    /// The state before the first round. x86 adds a round's key at its end, and ARM at the next one's start.
    unsafe fn start(self, key: Self) -> Self;
    /// One round of AES, with the key of the round before it and its own.
    unsafe fn round(self, earlier_key: Self, key: Self) -> Self;
    unsafe fn last_round(self, earlier_key: Self, key: Self) -> Self;
    /// Forces the value to be computed here. The compiler would put that off until it is needed.
    unsafe fn pinned(self) -> Self;

    /// `number` in every block.
    #[inline(always)]
    unsafe fn of(number: u128) -> Self {
        // SAFETY: the caller vouches for the instruction.
        unsafe { Self::splat(&number.to_le_bytes()) }
    }
}
