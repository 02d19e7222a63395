//! Finds writes to shared memory that a product in flight may still read.

use super::ProductNumber;
use crate::check::access_pattern::{AccessPattern, LaneAccess};
use crate::check::happens_before::HappensBefore;
use crate::check::race::Conflict;
use crate::check::shadow_word::ShadowWord;
use crate::exec::{OperandRead, PIECE_BYTES, Segment, WARP, piece_of, warps_of};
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
    /// When the warp's first lane made it, or `None` once the block has run out of epochs.
    shadow: Option<ShadowWord>,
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
    pub(super) fn complete(
        &mut self,
        warp: usize,
        completed: ProductNumber,
        shadow: Option<ShadowWord>,
    ) {
        let reads = grown(&mut self.warpgroups, warp / WARPGROUP_WARPS);
        reads.waits[warp % WARPGROUP_WARPS].push(Wait { completed, shadow });
    }

    /// Finds the products that may still read what an instruction writes. `happens_before` is that of
    /// the writers' block, and `shadow` is that of its lane 0.
    #[inline]
    pub(in crate::check) fn check_writes(
        &self,
        happens_before: &HappensBefore,
        segment: &Segment,
        pattern: &AccessPattern,
        shadow: ShadowWord,
        size: u8,
        conflicts: &mut Vec<Conflict>,
    ) {
        for reads in &self.warpgroups {
            let array = reads.arrays.get(segment.index as usize);
            let Some(readers) = array.filter(|readers| !readers.is_empty()) else {
                continue;
            };
            let over_for_block = reads.over_for_block(happens_before);
            // An aligned access of at most this size lies in one piece.
            let is_over =
                |access: &LaneAccess| readers[piece_of(segment, access.address)] <= over_for_block;
            if u32::from(size) <= PIECE_BYTES
                && pattern.tiles.is_empty()
                && pattern.scattered.iter().all(is_over)
            {
                continue;
            }
            // The newest product that is known to be over for `last_lane`. A bulk copy has one lane.
            let mut over = over_for_block;
            let mut last_lane = 0;
            pattern
                .lane_accesses()
                .for_each(|LaneAccess { address, lane }| {
                    if std::mem::replace(&mut last_lane, lane) != lane {
                        over = over_for_block;
                    }
                    let last = piece_of(segment, address + u64::from(size) - 1);
                    let newest = readers[piece_of(segment, address)..=last]
                        .iter()
                        .copied()
                        .max();
                    match newest.filter(|&reader| reader > over) {
                        Some(reader) if reads.is_over(reader, happens_before, lane as usize) => {
                            over = reader
                        }
                        Some(reader) => conflicts.push(Conflict {
                            earlier: reads.shadows[reader as usize - 1],
                            later: shadow.plus_lanes(lane),
                            address,
                        }),
                        None => {}
                    }
                });
        }
    }
}

impl WarpgroupReads {
    /// A product whose wait happens before all that a block does next. It is only a shortcut, so it
    /// need not be the newest.
    fn over_for_block(&self, happens_before: &HappensBefore) -> ProductNumber {
        let mut recent = self.waits[0].iter().rev().take(4);
        let is_known = |wait: &&Wait| {
            wait.shadow
                .is_some_and(|at| happens_before.precedes_block(at))
        };
        recent.find(is_known).map_or(0, |wait| wait.completed)
    }

    /// Whether some thread's wait for a product happens before whatever `lane` does next.
    fn is_over(&self, product: ProductNumber, happens_before: &HappensBefore, lane: usize) -> bool {
        let is_known = |first: ShadowWord| {
            let mut lanes = (0..WARP as u32).map(|index| first.plus_lanes(index));
            lanes.any(|wait| happens_before.precedes(wait, lane))
        };
        self.waits.iter().any(|waits| {
            let index = waits.partition_point(|wait| wait.completed < product);
            waits
                .get(index)
                .is_some_and(|wait| wait.shadow.is_none_or(is_known))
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
