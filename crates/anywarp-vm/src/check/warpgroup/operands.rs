//! Finds writes to shared memory that a product in flight may still read.

use std::ops::Range;

use super::ProductNumber;
use crate::check::access_pattern::{AccessPattern, LaneAccess};
use crate::check::happens_before::HappensBefore;
use crate::check::race::Conflict;
use crate::check::shadow_word::{Epoch, ShadowWord};
use crate::exec::{OperandRead, PIECE_BYTES, Segment, WARP, warps_of};
use crate::ir::WARPGROUP_WARPS;

/// What the products of one block have read.
#[derive(Default)]
pub(in crate::check) struct OperandReads {
    /// It is empty until a product starts.
    warpgroups: Vec<WarpgroupReads>,
}

#[derive(Default)]
struct WarpgroupReads {
    /// For each shared array, the last product that read each piece. Products complete in order, so
    /// the last stands for all.
    arrays: Vec<Vec<ProductNumber>>,
    /// For each product, the shadow word of a read by the warpgroup's first lane.
    shadows: Vec<ShadowWord>,
    /// The waits of each warp, oldest first.
    waits: [Vec<Wait>; WARPGROUP_WARPS],
}

#[derive(Clone, Copy)]
struct Wait {
    /// The newest product that it completed.
    completed: ProductNumber,
    /// `None` once the block has run out of epochs, and is no longer checked.
    epoch: Option<Epoch>,
}

impl OperandReads {
    pub(in crate::check) fn clear(&mut self) {
        self.warpgroups.clear();
    }

    /// Notes the operands of a warpgroup's next product. `shadow` is that of the block's lane 0.
    pub(in crate::check) fn start<'r>(
        &mut self,
        warpgroup: usize,
        shadow: ShadowWord,
        operands: impl Iterator<Item = &'r OperandRead>,
    ) {
        let reads = grown(&mut self.warpgroups, warpgroup);
        let first_lane = warps_of(warpgroup).start * WARP;
        reads.shadows.push(shadow.plus_lanes(first_lane as u32));
        let number = reads.shadows.len() as ProductNumber;
        for operand in operands {
            let readers = grown(&mut reads.arrays, operand.segment.index as usize);
            readers.resize(operand.segment.len.div_ceil(PIECE_BYTES.into()) as usize, 0);
            for offset in operand.core_matrices.as_flattened() {
                readers[(offset / PIECE_BYTES) as usize] = number;
            }
        }
    }

    /// Notes that a warp has waited for its products up to `completed`.
    pub(super) fn complete(&mut self, warp: usize, completed: ProductNumber, epoch: Option<Epoch>) {
        let reads = grown(&mut self.warpgroups, warp / WARPGROUP_WARPS);
        reads.waits[warp % WARPGROUP_WARPS].push(Wait { completed, epoch });
    }

    /// Finds the products that may still read what an instruction writes. `shadow` is that of lane 0.
    #[inline(always)]
    pub(in crate::check) fn check_writes(
        &self,
        happens_before: &HappensBefore,
        segment: &Segment,
        pattern: &AccessPattern,
        shadow: ShadowWord,
        size: u8,
        conflicts: &mut Vec<Conflict>,
    ) {
        if self.warpgroups.is_empty() {
            return;
        }
        for LaneAccess { address, lane } in pattern.lane_accesses() {
            let addresses = address..address + u64::from(size);
            self.check_write(
                happens_before,
                segment,
                addresses,
                shadow.plus_lanes(lane),
                conflicts,
            );
        }
    }

    /// Adds the conflicts of a write to some addresses of a shared array. `happens_before` is that
    /// of the writer's block, and `write` names the writer's lane.
    fn check_write(
        &self,
        happens_before: &HappensBefore,
        segment: &Segment,
        addresses: Range<u64>,
        write: ShadowWord,
        conflicts: &mut Vec<Conflict>,
    ) {
        let piece_bytes = u64::from(PIECE_BYTES);
        let first = (addresses.start - segment.start) / piece_bytes;
        let end = (addresses.end - segment.start).div_ceil(piece_bytes);
        for reads in &self.warpgroups {
            let readers = reads.arrays.get(segment.index as usize);
            let readers = readers.and_then(|readers| readers.get(first as usize..end as usize));
            let mut known_over = 0;
            for (&reader, piece) in readers.unwrap_or_default().iter().zip(first..) {
                if reader <= known_over {
                    continue;
                }
                if reads.is_over(reader, happens_before, write.lane()) {
                    known_over = reader;
                    continue;
                }
                conflicts.push(Conflict {
                    earlier: reads.shadows[reader as usize - 1],
                    later: write,
                    address: addresses.start.max(segment.start + piece * piece_bytes),
                });
                break;
            }
        }
    }
}

impl WarpgroupReads {
    /// Whether some thread's wait for a product happens before whatever `lane` does next.
    fn is_over(&self, product: ProductNumber, happens_before: &HappensBefore, lane: usize) -> bool {
        let layout = happens_before.layout;
        let read = self.shadows[product as usize - 1];
        let own_warp = lane / WARP % WARPGROUP_WARPS;
        (0..WARPGROUP_WARPS).any(|turn| {
            let warp = (own_warp + turn) % WARPGROUP_WARPS;
            let waits = &self.waits[warp];
            let index = waits.partition_point(|wait| wait.completed < product);
            waits.get(index).is_some_and(|wait| {
                wait.epoch.is_none_or(|epoch| {
                    let first = read.lane() + warp * WARP;
                    let shadow = layout.shadow(layout.block(read), epoch, 0, read.kind());
                    let lanes = (0..WARP).map(|turn| first + (lane + turn) % WARP);
                    let mut waits = lanes.map(|waiter| shadow.plus_lanes(waiter as u32));
                    waits.any(|wait| happens_before.precedes(wait, lane))
                })
            })
        })
    }
}

/// An element of a list, which is lengthened if it has none there.
fn grown<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if list.len() <= index {
        list.resize_with(index + 1, T::default);
    }
    &mut list[index]
}
