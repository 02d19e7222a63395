//! What lowering records about instructions and functions for the checker.

use std::ops::{BitAnd, BitOr};

use super::Pc;

/// What the checker needs from an instruction's name, which lowering does not keep, and from the
/// instructions around it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Role {
    /// It does arithmetic or compares, where others only move bits about.
    pub computes: bool,
    /// It yields a predicate.
    pub tests: bool,
    /// It multiplies, so its result is no pointer.
    pub scales: bool,
    /// It reads only the low 16 bits of its sources.
    pub is_narrow: bool,
    pub is_async: bool,
    /// It names `.shared::cluster`, so its shared addresses may be in another block.
    pub names_cluster: bool,
    /// It loads a value on which a shared store, a warp operation or a branch depends.
    pub stages: bool,
    /// It loads the first guess of a compare-and-swap loop.
    pub seeds_swap: bool,
    /// It is an atomic that takes a ticket, with no fence after it.
    pub takes_ticket: bool,
    /// It stores a reduction, which differs only by rounding between lanes that differ in these bits.
    pub reduced_over: LaneBits,
    /// It is a weak load, and this is the first warp operation that needs its value.
    pub feeds: Option<Pc>,
}

/// Some of the five bits of a lane's number in its warp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LaneBits(u8);

impl LaneBits {
    /// Stands for the bits of masks that are known only when the kernel runs.
    pub(crate) const VARIABLE: Self = Self(32);
    pub(crate) const ALL: Self = Self(63);

    /// The low five bits of a constant.
    pub(crate) fn fixed(bits: u64) -> Self {
        match bits as u8 & 31 {
            31 => Self::ALL,
            some => Self(some),
        }
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The bits as a number, given those that [`VARIABLE`](Self::VARIABLE) stands for.
    pub(crate) fn resolve(self, variable: u64) -> usize {
        let is_variable = !(self & Self::VARIABLE).is_empty();
        usize::from(self.0 | if is_variable { variable as u8 } else { 0 }) & 31
    }
}

impl BitAnd for LaneBits {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for LaneBits {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// How far apart two threads can be, and still be ordered by other means than a whole block's barrier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    #[default]
    Thread,
    Warp,
    Block,
    Grid,
}

/// Where a pointer may have come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Root {
    /// The eight bytes at this offset in the kernel's parameters.
    Param(u64),
    Variable(u32),
}

/// A set of roots: a bit for each index into [`Survey::roots`], and the two below.
pub(crate) type Roots = u64;
/// A pointer that was loaded from memory, and so could point anywhere.
pub(crate) const ANYWHERE: Roots = 1 << 63;
/// A generic pointer to shared or local memory.
pub(crate) const WINDOW: Roots = 1 << 62;

/// The facts about one function.
#[derive(Default)]
pub(crate) struct Survey {
    pub reach: Reach,
    pub has_fence: bool,
    /// Whether a fence, or a strong access that may be to global memory, has a scope below the grid.
    pub has_narrow_scope: bool,
    /// Whether threads wait for one another, so that one that has exited may count as arriving.
    pub has_meeting: bool,
    /// Whether it has bulk copies or `wgmma`.
    pub uses_async_proxy: bool,
    /// Whether it has strong loads, and strong stores, that may be to global memory.
    pub loads_flags: bool,
    pub stores_flags: bool,
    /// Whether it has atomics or strong stores that may be to global memory.
    pub writes_atomically: bool,
    pub roots: Vec<Root>,
    /// The roots of each store that may go to global memory.
    pub stores: Vec<Roots>,
    /// The same of each access that is not atomic to the whole grid.
    pub plain_accesses: Vec<Roots>,
}
