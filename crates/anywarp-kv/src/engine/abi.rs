//! The kernels' one parameter, and the constants that the host and the kernels must agree on.
//!
//! `cuda-src/kv_plan.cuh` has the same definitions, and explains the structs. Their sizes, offsets
//! and values are written once, in `cuda-src/kv_layout.cuh`. nvcc checks that file against the C++
//! definitions, and a test in `abi/tests.rs` checks it against these.

use bytemuck::{Pod, Zeroable};

use crate::Stride;

/// The threads in a block of any of the kernels.
pub(super) const THREADS: usize = 256;
/// The most outer axes that a plan has room for.
pub(super) const MAX_OUTER: usize = 10;
/// How many list entries a plan can carry in itself.
pub(crate) const INLINE_WORDS: usize = 256;
/// The units that a thread takes, when they are not squares.
pub(super) const UNITS_PER_THREAD: usize = 4;
/// The bytes in a unit of the copying kernels.
pub(super) const UNIT_BYTES: usize = 16;
/// Those kernels take runs of up to this many bytes end to end, unless they are whole units.
pub(super) const SHORT_RUN: usize = 128;
/// The elements in a row, in a column, and along each edge of a square.
pub(super) const ROW: usize = 8;
/// The elements of int8 in a word.
pub(super) const QUAD: usize = 4;
/// The words that a thread takes of a contiguous head of int8.
pub(super) const QUADS_PER_UNIT: usize = 2;
/// The least that the memory system moves.
pub(super) const SECTOR_BYTES: usize = 32;
/// How many tokens a warp takes side by side, when they share sectors.
pub(super) const INTERLEAVED_TOKENS: usize = 16;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(super) struct Divisor {
    value: u32,
    magic: u32,
    shift: u32,
}

impl Divisor {
    /// Granlund and Montgomery's round-up method. `value` is from 1 to 2^31.
    pub(super) fn new(value: usize) -> Self {
        let power = value.next_power_of_two() as u64;
        let value = value as u64;
        Self {
            value: value as u32,
            magic: (((power - value) << 32) / value + 1) as u32,
            shift: power.ilog2(),
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(crate) struct List {
    address: u64,
    location: u32,
    first_word: u32,
}

impl List {
    const NOWHERE: u32 = 0;
    const IN_PLAN: u32 = 1;
    const IN_MEMORY_64: u32 = 2;
    const IN_MEMORY_32: u32 = 3;

    pub(super) fn in_plan(first_word: usize) -> Self {
        Self {
            address: 0,
            location: Self::IN_PLAN,
            first_word: first_word as u32,
        }
    }

    /// Integers of `width` bytes, 4 or 8.
    pub(crate) fn in_memory(address: u64, width: usize) -> Self {
        let location = if width == 4 {
            Self::IN_MEMORY_32
        } else {
            Self::IN_MEMORY_64
        };
        Self {
            address,
            location,
            first_word: 0,
        }
    }

    pub(crate) fn exists(&self) -> bool {
        self.location != Self::NOWHERE
    }

    /// The list without its first `count` entries.
    pub(crate) fn skip(mut self, count: usize) -> Self {
        match self.location {
            Self::IN_PLAN => self.first_word += count as u32,
            Self::IN_MEMORY_64 => self.address += 8 * count as u64,
            Self::IN_MEMORY_32 => self.address += 4 * count as u64,
            _ => {}
        }
        self
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(super) struct AxisStride {
    bytes: u64,
    entries: u32,
    unused: u32,
}

impl From<Stride> for AxisStride {
    fn from(stride: Stride) -> Self {
        Self {
            bytes: stride.bytes as u64,
            entries: stride.buffers as u32,
            unused: 0,
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(super) struct Side {
    pub(super) base: u64,
    pub(super) table: List,
    pub(super) blocks: List,
    pub(super) slots: List,
    pub(super) block: AxisStride,
    pub(super) group_bytes: u64,
    pub(super) groups_per_block: Divisor,
    pub(super) first_group: u32,
    pub(super) slot_count: u32,
    pub(super) unused: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(super) struct OuterAxis {
    pub(super) extent: Divisor,
    pub(super) scale_step: u32,
    pub(super) src: AxisStride,
    pub(super) dst: AxisStride,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(super) struct InnerAxis {
    pub(super) extent: Divisor,
    pub(super) scale_step: u32,
    pub(super) src_bytes: u32,
    pub(super) dst_bytes: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(super) struct ElementAxis {
    pub(super) group: Divisor,
    pub(super) unused: u32,
    pub(super) bytes: u64,
    pub(super) group_bytes: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(super) struct Plan {
    pub(super) src: Side,
    pub(super) dst: Side,
    pub(super) outer: [OuterAxis; MAX_OUTER],
    pub(super) inner: [InnerAxis; 2],
    pub(super) elements: ElementAxis,
    pub(super) units_per_run: Divisor,
    pub(super) tiles_per_piece: Divisor,
    pub(super) run: Divisor,
    pub(super) outer_rank: u32,
    pub(super) group_axis: u32,
    pub(super) pieces: u32,
    pub(super) units_per_piece: u32,
    pub(super) bytes_per_piece: u32,
    pub(super) tile_threads_log2: u32,
    pub(super) interleave_log2: u32,
    pub(super) rounds: u32,
    pub(super) src_pitch: u32,
    pub(super) dst_pitch: u32,
    pub(super) is_bf16: u32,
    pub(super) is_e5m2: u32,
    pub(super) unused: u32,
    pub(super) scales: u64,
    pub(super) error_word: u64,
    pub(super) error_code: u64,
}

/// What the kernels call their `Plan`: ours, and then the lists that travel with it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Parameter {
    pub(super) plan: Plan,
    pub(super) words: [u64; INLINE_WORDS],
}

#[cfg(test)]
mod tests;
