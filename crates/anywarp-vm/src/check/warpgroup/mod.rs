//! Products of `wgmma` that are in flight.
//!
//! The interpreter computes a product at once. A GPU may read its operands, and write its
//! accumulators, at any time up to the `wgmma.wait_group` that covers it.
//!
//! # Design
//!
//! A warp numbers its products from 1, and they complete in that order. The four warps of a
//! warpgroup start each product together, so they agree on the numbers.
//!
//! - `registers` notes the last product that used each register, and reports an instruction that
//!   touches one too early, or a product that has no `wgmma.fence` since then.
//! - `operands` notes the last product that read each 16 bytes of shared memory, and finds the writes
//!   that are not ordered after its wait.
//! - Writes that came earlier are left to the race detector, to which a product's reads look like
//!   loads that the warpgroup's threads make as it starts.
//!
//! Any one thread's wait shows that the whole product has read its operands. CUTLASS relies on
//! that: one thread of a warpgroup tells the producer that a stage is free. So a thread that waits
//! also learns of all that its warpgroup did before the product started.
//!
//! # Example
//!
//! ```text
//! wgmma.mma_async d, stage0;  wgmma.commit_group;    // product 1
//! wgmma.mma_async d, stage1;  wgmma.commit_group;    // product 2
//! wgmma.wait_group 1;                                // completes product 1
//! mbarrier.arrive [empty];
//! ```
//!
//! A producer that has waited for `empty` may overwrite `stage0`. A write to `stage1` is a race, and
//! so is a read of `d`, because product 2 is the last that used each of them.

mod operands;
mod registers;

use std::collections::VecDeque;

pub(super) use operands::OperandReads;
use registers::RegisterStates;

use super::checker::Checker;
use super::happens_before::HappensBefore;
use super::shadow_word::{AccessKind, Epoch};
use crate::exec::{Block, WARP, warps_of};
use crate::ir::{RegisterUse, WARPGROUP_WARPS, WarpgroupOrder, WarpgroupProduct};

/// A product's number in its warp. 0 stands for none.
type ProductNumber = u32;

/// The products of one block.
#[derive(Default)]
pub(super) struct Products {
    /// By warp. It is empty until the block has anything to do with `wgmma`.
    warps: Vec<WarpProducts>,
    registers: RegisterStates,
}

#[derive(Clone, Default)]
struct WarpProducts {
    newest: Started,
    /// The last product of each group in flight, oldest first.
    groups: VecDeque<Started>,
    completed: ProductNumber,
    /// How many times the warp has run `wgmma.fence`, and whether it has waited since.
    fences: u32,
    has_waited: bool,
}

#[derive(Clone, Copy, Default)]
struct Started {
    number: ProductNumber,
    /// The warpgroup's accesses before this epoch came before the product.
    epoch: Epoch,
}

impl Products {
    pub(super) fn clear(&mut self) {
        self.warps.clear();
        self.registers.clear();
    }

    /// Notes a product that a warpgroup starts.
    pub(super) fn start(
        &mut self,
        checker: &Checker,
        block: &Block<'_>,
        happens_before: &mut HappensBefore,
        warpgroup: usize,
        product: &WarpgroupProduct,
    ) {
        self.warps.resize_with(WARP, WarpProducts::default);
        let started = Started {
            number: self.warps[warps_of(warpgroup).start].newest.number + 1,
            epoch: happens_before.next_epoch(),
        };
        for warp in warps_of(warpgroup) {
            self.warps[warp].newest = started;
            self.registers
                .of_warp(checker, block, warp, &self.warps[warp])
                .start(product);
        }
    }

    /// Checks the instruction that the active warps are about to run.
    pub(super) fn use_registers(&mut self, checker: &Checker, block: &Block<'_>, by: &RegisterUse) {
        self.warps.resize_with(WARP, WarpProducts::default);
        for warp in block.registers.active.warps() {
            self.registers
                .of_warp(checker, block, warp, &self.warps[warp])
                .apply(by);
        }
    }

    /// Follows a fence, a commit or a wait of the active warps.
    pub(super) fn order(
        &mut self,
        block: &Block<'_>,
        happens_before: &mut HappensBefore,
        operands: &mut OperandReads,
        order: WarpgroupOrder,
    ) {
        self.warps.resize_with(WARP, WarpProducts::default);
        for warp in block.registers.active.warps() {
            let products = &mut self.warps[warp];
            match order {
                WarpgroupOrder::Fence => {
                    products.fences += 1;
                    products.has_waited = false;
                }
                WarpgroupOrder::Commit => products.groups.push_back(products.newest),
                WarpgroupOrder::Wait(remaining) => {
                    let Some(last) = products.wait(remaining as usize) else {
                        continue;
                    };
                    let peers = warps_of(warp / WARPGROUP_WARPS);
                    happens_before.learn_of_warps(warp, peers, last.epoch);
                    let shadow = happens_before.epoch_for_access().map(|epoch| {
                        let layout = happens_before.layout;
                        let shadow = layout.shadow(block.number, epoch, 0, AccessKind::WEAK_READ);
                        shadow.plus_lanes((warp * WARP) as u32)
                    });
                    operands.complete(warp, last.number, shadow);
                }
            }
        }
    }
}

impl WarpProducts {
    /// Leaves only this many groups in flight. Returns the newest product that this completes.
    fn wait(&mut self, remaining: usize) -> Option<Started> {
        self.has_waited = true;
        let count = self.groups.len().saturating_sub(remaining);
        let last = self.groups.drain(..count).next_back()?;
        let before = std::mem::replace(&mut self.completed, last.number);
        (last.number > before).then_some(last)
    }
}
