//! Bounds on what each warp has touched in a shared array.
//!
//! Code that synchronises with `__syncwarp` keeps each warp to its own part of an array. These
//! bounds then show that an access races with nothing, though no barrier of the block has passed.

use super::CurrentAccess;
use super::bounds::{AddressBounds, ReadWriteBounds};
use crate::check::access_pattern::{AccessPattern, StridedRun};
use crate::check::shadow_word::Epoch;
use crate::exec::{Bits, Mask, WARP};

#[derive(Default)]
pub(super) struct WarpBounds {
    /// The warps whose entries hold anything.
    used: u32,
    warps: Vec<Warp>,
}

#[derive(Clone, Copy, Default)]
struct Warp {
    /// What the warp has touched since the block's last barrier.
    all: ReadWriteBounds,
    /// What it has touched since its own last synchronisation, which was in epoch `floor`.
    recent: ReadWriteBounds,
    floor: Epoch,
    /// The access that is being added.
    new: AddressBounds,
}

impl WarpBounds {
    pub(super) fn clear(&mut self) {
        Bits(std::mem::take(&mut self.used)).for_each(|warp| self.warps[warp] = Warp::default());
    }

    /// Adds the access that has just been [measured](Self::measure), whose lanes are in the `active`
    /// warps, and returns whether it may conflict with an earlier one.
    /// `block_may_conflict` is the answer from the bounds of the whole block, which this can only
    /// narrow.
    pub(super) fn add(
        &mut self,
        current: &CurrentAccess<'_>,
        active: u32,
        block_may_conflict: bool,
    ) -> bool {
        let writes = current.shadow.kind().writes();
        self.used |= active;
        let mut may_conflict = false;
        for index in Bits(active) {
            let warp = &mut self.warps[index];
            let floor = current.happens_before.warp_floor(index);
            if std::mem::replace(&mut warp.floor, floor) != floor {
                warp.recent = ReadWriteBounds::default();
            }
            let bounds = std::mem::take(&mut warp.new);
            may_conflict |= warp.recent.conflicts_with(bounds, writes);
            warp.recent.add(bounds, writes);
            warp.all.add(bounds, writes);
            if block_may_conflict && !may_conflict {
                let mut others = Bits(self.used & !(1 << index));
                may_conflict =
                    others.any(|other| self.warps[other].all.conflicts_with(bounds, writes));
            }
        }
        block_may_conflict && may_conflict
    }

    /// Finds the bounds of each warp of an access, for [`Self::add`]. Returns the bounds of them all,
    /// and the access's lanes.
    pub(super) fn measure(&mut self, pattern: &AccessPattern, size: u8) -> (AddressBounds, Mask) {
        self.warps.resize(WARP, Warp::default());
        let mut all = AddressBounds::default();
        let mut lanes = Mask::default();
        let mut add = |warp: usize, members: u32, bounds: AddressBounds| {
            self.warps[warp].new.add(bounds);
            all.add(bounds);
            lanes.set_warp(warp, lanes.warp(warp) | members);
        };
        for run in pattern.tiles.iter().flat_map(|tile| tile.runs()) {
            let mut done = 0;
            while done < run.count {
                let first = run.lane_access(done);
                let lane = first.lane % WARP as u32;
                let count = (run.count - done).min(WARP as u32 - lane);
                let piece = StridedRun {
                    step: run.step,
                    count,
                    ..first.run()
                };
                let members = u32::MAX >> (WARP as u32 - count) << lane;
                add(
                    first.lane as usize / WARP,
                    members,
                    piece.bounds(size).into(),
                );
                done += count;
            }
        }
        let mut rest = pattern.scattered.iter().peekable();
        while let Some(first) = rest.peek() {
            let warp = first.lane as usize / WARP;
            let mut members = 0;
            let mut bounds = AddressBounds::default();
            while let Some(access) = rest.next_if(|access| access.lane as usize / WARP == warp) {
                members |= 1 << (access.lane as usize % WARP);
                bounds.add((access.address..access.address + u64::from(size)).into());
            }
            add(warp, members, bounds);
        }
        (all, lanes)
    }
}
