//! Hides the differences of rounding between lanes that store one reduction to one address.

use crate::check::access_pattern::AccessPattern;
use crate::exec::{Bits, Block, WARP};
use crate::ir::survey::LaneBits;
use crate::ir::{Collective, Op, Shuffle};

/// What one block needs to judge the stores of its reductions.
#[derive(Default)]
pub(in crate::check) struct Reductions {
    /// The masks of the block's butterflies so far, where those were not constants.
    variable_masks: u64,
    /// The bytes that the current store is taken to write.
    data: Vec<u8>,
}

impl Reductions {
    pub(in crate::check) fn clear(&mut self) {
        self.variable_masks = 0;
    }

    /// Notes the mask of the current instruction, if that is a butterfly.
    #[inline]
    pub(in crate::check) fn note_exchange(&mut self, block: &Block<'_>) {
        let at = &block.function.code[block.pc as usize];
        if let Op::Collective(Collective::Shuffle(Shuffle::Butterfly)) = at.op
            && block.function.registers[at.src[2].index()]
                .constant
                .is_none()
        {
            self.variable_masks |= block.registers.uniform(at.src[2]).unwrap_or(0);
        }
    }

    /// The `data` of a store, as if each lane stored the value of the last one that has its address
    /// and differs from it only in the bits that it was `reduced_over`.
    #[inline(never)]
    pub(in crate::check) fn unify<'d>(
        &'d mut self,
        reduced_over: LaneBits,
        pattern: &AccessPattern,
        size: usize,
        data: &'d [u8],
    ) -> &'d [u8] {
        let ignored = reduced_over.resolve(self.variable_masks);
        let lanes = pattern.lanes();
        if lanes.count() == lanes.warp_bits().count_ones() {
            return data;
        }
        let mut addresses = vec![0; lanes.last() + 1];
        for lane_access in pattern.lane_accesses() {
            addresses[lane_access.lane as usize] = lane_access.address;
        }
        self.data.clear();
        self.data.extend(&data[..addresses.len() * size]);
        for warp in lanes.warps() {
            let mut rest = lanes.warp(warp);
            while let Some(last) = rest.checked_ilog2() {
                let last = warp * WARP + last as usize;
                for lane in Bits(rest).map(|lane| warp * WARP + lane) {
                    if (lane ^ last) & !ignored == 0 && addresses[lane] == addresses[last] {
                        self.data
                            .copy_within(last * size..(last + 1) * size, lane * size);
                        rest &= !(1 << (lane % WARP));
                    }
                }
            }
        }
        &self.data
    }
}
