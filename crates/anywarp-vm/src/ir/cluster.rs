//! Clusters: the addresses of distributed shared memory, and the cluster's barrier.
//!
//! The top bits of a 32-bit shared address are its *tag*: one more than the rank of the block that
//! it points into, or 0 for the block that uses it. Only a module that can name another block's
//! memory has tags. There, as on a GPU, a variable's address carries its own block's tag, so it
//! means the same to every block, and `mapa` only swaps the tag.
//!
//! In a cluster of one block, addresses have no tag. They are then as small as a GPU's, which code
//! that builds a matrix descriptor from an unmasked address relies on.

/// The lowest bit of a tag.
pub(crate) const TAG_SHIFT: u32 = 26;
/// The bits of a tag, in a shared address or a generic one.
pub(crate) const TAG_BITS: u64 = (u32::MAX >> TAG_SHIFT << TAG_SHIFT) as u64;

/// The same place as `address`, in the shared memory of the block with this rank.
pub(crate) fn with_rank(address: u64, rank: usize) -> u64 {
    address & !TAG_BITS | (rank as u64 + 1) << TAG_SHIFT
}

/// The rank that a shared address names, if it has a tag.
pub(crate) fn rank_of(address: u64) -> Option<usize> {
    (address as u32 as usize >> TAG_SHIFT).checked_sub(1)
}

/// A half of `barrier.cluster`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClusterBarrier {
    /// Arrives. Unless it releases, only what the thread has fenced is ordered by the barrier.
    Arrive { releases: bool },
    /// Waits until every thread of the cluster has arrived or exited, and acquires.
    Wait,
}
