//! The kernels' one parameter. `cuda-src/kv_plan.cuh` has the same structs, and explains them.

use bytemuck::{Pod, Zeroable};

use crate::Stride;

pub(super) const THREADS: usize = 256;
pub(super) const MAX_OUTER: usize = 10;
pub(crate) const INLINE_WORDS: usize = 256;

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
        let (value, power) = (value as u64, value.next_power_of_two() as u64);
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
    home: u32,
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
            home: Self::IN_PLAN,
            first_word: first_word as u32,
        }
    }

    /// Integers of `width` bytes, 4 or 8.
    pub(crate) fn in_memory(address: u64, width: usize) -> Self {
        let home = if width == 4 {
            Self::IN_MEMORY_32
        } else {
            Self::IN_MEMORY_64
        };
        Self {
            address,
            home,
            first_word: 0,
        }
    }

    pub(crate) fn exists(&self) -> bool {
        self.home != Self::NOWHERE
    }

    /// The list without its first `count` entries.
    pub(crate) fn skip(mut self, count: usize) -> Self {
        match self.home {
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
pub(super) struct Step {
    bytes: u64,
    entries: u32,
    unused: u32,
}

impl From<Stride> for Step {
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
    pub(super) block: Step,
    pub(super) group_bytes: u64,
    pub(super) groups_per_block: Divisor,
    pub(super) first_group: u32,
    pub(super) slot_count: u32,
    pub(super) unused: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(super) struct Outer {
    pub(super) extent: Divisor,
    pub(super) scale_step: u32,
    pub(super) src: Step,
    pub(super) dst: Step,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(super) struct Inner {
    pub(super) extent: Divisor,
    pub(super) scale_step: u32,
    pub(super) src_bytes: u32,
    pub(super) dst_bytes: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(super) struct Plan {
    pub(super) src: Side,
    pub(super) dst: Side,
    pub(super) outer: [Outer; MAX_OUTER],
    pub(super) inner: [Inner; 2],
    pub(super) units_per_run: Divisor,
    pub(super) tiles_per_piece: Divisor,
    pub(super) run: Divisor,
    pub(super) outer_rank: u32,
    pub(super) group_axis: u32,
    pub(super) pieces: u32,
    pub(super) units_per_piece: u32,
    pub(super) bytes_per_piece: u32,
    pub(super) lanes_log2: u32,
    pub(super) abreast_log2: u32,
    pub(super) rounds: u32,
    pub(super) src_pitch: u32,
    pub(super) dst_pitch: u32,
    pub(super) brain_float: u32,
    pub(super) e5m2: u32,
    pub(super) one_by_one: u32,
    pub(super) scales: u64,
    pub(super) alarm: [u64; 2],
    pub(super) words: [u64; INLINE_WORDS],
}

#[cfg(test)]
mod tests {
    use super::Divisor;

    #[test]
    fn divisors_are_exact_at_the_ends_of_their_range() {
        let top = (1 << 31) - 1;
        for value in (1..200).chain([641, 65_535, 65_537, (1 << 30) + 1, top, top + 1]) {
            let Divisor { magic, shift, .. } = Divisor::new(value);
            let last_multiple = top / value * value;
            for n in [
                0,
                value - 1,
                last_multiple,
                last_multiple.saturating_sub(1),
                top,
            ] {
                let high = ((n as u64 * u64::from(magic)) >> 32) as u32;
                assert_eq!(
                    (high + n as u32) >> shift,
                    (n / value) as u32,
                    "{n} / {value}"
                );
            }
        }
    }
}
