//! The events at which threads wait for one another, or for another launch.

use std::sync::atomic::Ordering::Relaxed;

use super::{Observer, exited};
use crate::check::race::SharedHistory;
use crate::check::shadow_word::AccessKind;
use crate::check::stage::Stage;
use crate::check::survey::Reach;
use crate::exec::{Block, Mask};
use crate::ir::GridDependency;

impl Observer<'_> {
    #[inline]
    pub(super) fn pass(&mut self, block: &Block<'_>, id: usize, arrived: &Mask, released: &Mask) {
        self.arrivals.pass(id, arrived);
        let has_all_warps = arrived.warp_bits() == block.grid.shape.all.warp_bits();
        if (self.whole_barriers >> id & 1 != 0 || has_all_warps) && *released == block.live {
            return self.sync_block();
        }
        let mut waited = released.clone();
        for warp in released.warps() {
            waited.set_warp(warp, released.warp(warp) | exited(block, warp));
        }
        self.happens_before.pass(id, arrived, &waited);
    }

    pub(super) fn control_dependency(&mut self, block: &Block<'_>, step: GridDependency) {
        let Some(footprint) = block.grid.launch.footprint else {
            return;
        };
        if step == GridDependency::LaunchDependents {
            let lanes = &block.registers.active;
            if self.stages.of_access(&self.happens_before, lanes, false) != Stage::BeforeWait {
                footprint
                    .launches_dependents_after_wait
                    .store(true, Relaxed);
            }
            return footprint.launches_dependents.store(true, Relaxed);
        }
        let layout = self.checker.layout;
        let epoch = self.happens_before.epoch_for_access();
        let epoch = epoch.unwrap_or(layout.last_epoch());
        let shadow = layout.shadow(block.number, epoch, 0, AccessKind::WEAK_READ);
        self.stages.wait(shadow, &block.registers.active);
    }

    /// Follows a shuffle, a vote or the like.
    #[inline]
    pub(super) fn exchange(&mut self, block: &Block<'_>, lanes: &Mask) {
        if self.checker.reach >= Reach::Block {
            for warp in lanes.warps() {
                self.happens_before.exchange_values(warp, lanes.warp(warp));
            }
        }
        let site = self.checker.sites.site(block.function_id(), block.pc);
        self.happens_before.complete_exchange(site, lanes);
        self.reductions.note_exchange(block);
    }

    pub(super) fn sync_warps(&mut self, block: &Block<'_>, lanes: &Mask, named: u32) {
        let shape = &block.grid.shape;
        for warp in lanes.warps() {
            let members = lanes.warp(warp) | named & exited(block, warp);
            match (members == shape.all.warp(warp), shape.warps) {
                (true, 1) => self.sync_block(),
                (is_whole, _) => self.happens_before.sync_warp(warp, members, is_whole),
            }
        }
    }

    /// Nothing that follows a barrier can race with what came before it in shared memory.
    #[inline]
    fn sync_block(&mut self) {
        self.happens_before.sync_block();
        self.shared.iter_mut().for_each(SharedHistory::clear);
    }
}
