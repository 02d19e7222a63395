//! Bulk and tensor copies (TMA), and the instructions that order them.

use super::Update;
use crate::types::{Space, Type};

/// A copy that each thread makes for itself, as one operation.
///
/// The sources are the destination's address, the source's, and that of the `mbarrier` that is told
/// of the copy (0 if its thread's bulk group is). Then comes the size, or else a tensor's
/// coordinates and any im2col offsets. For a tensor, the global address is that of its map.
/// Shared addresses have 32 bits. The result, if there is one, is the number of bytes copied.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bulk {
    /// Each is shared or global, and not both are global.
    pub to: Space,
    pub from: Space,
    pub layout: BulkLayout,
    /// How the source is combined with the destination, if it does not replace it.
    pub reduction: Option<Update>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum BulkLayout {
    /// Adjoining bytes. Their type matters only to a reduction.
    Linear(Type),
    Tensor {
        rank: usize,
        is_im2col: bool,
    },
}

/// What a thread does to order its bulk copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BulkOrder {
    /// Makes a bulk group of its copies to global memory that are in none.
    Commit,
    /// Waits until only this many groups, the newest, are incomplete.
    Wait(u32),
    /// Waits until only this many groups may still read their sources.
    WaitForReads(u32),
    /// `fence.proxy.async`, for one space, or for all if that is generic.
    AsyncFence(Space),
    /// Releases its changes to tensor maps, for copies to see.
    ReleaseMaps,
    /// Acquires the tensor map at the generic address `src[0]`.
    AcquireMap,
}

impl Update {
    /// Whether a bulk reduction can do this to elements of a type.
    pub(crate) fn reduces(self, ty: Type) -> bool {
        let is_word = ty.bits() >= 32 && !ty.is_float();
        match self {
            Self::Add => is_word || ty.is_float(),
            Self::Min | Self::Max => is_word || matches!(ty, Type::F16 | Type::Bf16),
            Self::Increment | Self::Decrement => ty == Type::U32,
            Self::And | Self::Or | Self::Xor => is_word,
            Self::Exchange | Self::CompareExchange | Self::CountDown => false,
        }
    }
}
