//! Bounds on what each warp has touched in a shared array.
//!
//! Code that synchronises with `__syncwarp` keeps each warp to its own part of an array. These
//! bounds then show that an access races with nothing, though no barrier of the block has passed.

use super::CurrentAccess;
use super::bounds::{AddressBounds, ReadWriteBounds};
use crate::check::access_pattern::{AccessPattern, StridedRun};
use crate::check::shadow_word::Epoch;
use crate::exec::{Bits, WARP};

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

    /// Adds an access, and returns whether it may conflict with an earlier one.
    /// `block_may_conflict` is the answer from the bounds of the whole block, which this can only
    /// narrow.
    pub(super) fn add(
        &mut self,
        current: &CurrentAccess<'_>,
        pattern: &AccessPattern,
        block_may_conflict: bool,
    ) -> bool {
        let active = self.measure(pattern, current.size);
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

    /// Sets `new` for each warp of a batch, and returns a bit for each.
    fn measure(&mut self, pattern: &AccessPattern, size: u8) -> u32 {
        self.warps.resize(WARP, Warp::default());
        let mut active = 0;
        for run in pattern.tiles.iter().flat_map(|tile| tile.runs()) {
            let mut done = 0;
            while done < run.count {
                let first = run.lane_access(done);
                let count = (run.count - done).min(WARP as u32 - first.lane % WARP as u32);
                let step = run.step;
                let warp = first.lane as usize / WARP;
                let piece = StridedRun {
                    step,
                    count,
                    ..first.run()
                };
                self.warps[warp].new.add(piece.bounds(size).into());
                active |= 1 << warp;
                done += count;
            }
        }
        for scattered in pattern
            .scattered
            .chunk_by(|a, b| (a.lane ^ b.lane) < WARP as u32)
        {
            let warp = scattered[0].lane as usize / WARP;
            self.warps[warp]
                .new
                .add(AddressBounds::of_scattered(scattered, size));
            active |= 1 << warp;
        }
        active
    }
}
