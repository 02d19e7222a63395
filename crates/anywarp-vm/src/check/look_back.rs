//! What the checker allows beyond the PTX memory model, for CUB's in-place algorithms, which use a
//! "decoupled look-back".
//!
//! A load is *staged* if a shared store, a warp operation or a branch depends on its value. Once
//! its block has passed a barrier, a staged load has certainly completed. If the block then stores
//! a flag, even a relaxed one, a block that loads the flag may overwrite the original. Also, a
//! selection stores an item that stays in place over itself while the next block reads it, so a
//! store that changes nothing is ignored.
//!
//! Both rules apply only to kernels that have strong loads and strong stores of global memory, as a
//! look-back does, and only in blocks that have staged memory which the kernel writes.

use super::access_pattern::{AccessPattern, LaneAccess};
use super::happens_before::{HappensBefore, ReleaseClocks};
use super::race::CurrentAccess;
use super::shadow_word::{Epoch, ShadowWord};
use super::vector_clock::VectorClock;
use crate::exec::{Intent, WARP};

/// One block's knowledge of which staged reads are over.
#[derive(Default)]
pub(super) struct LookBack {
    /// Whether the block has staged memory that the kernel writes. No other takes part.
    pub is_in_use: bool,
    /// The staged reads that are known to have completed.
    over: VectorClock,
    /// `over` includes the block's own reads before this epoch.
    floor: Epoch,
}

impl LookBack {
    /// Follows a strong access to global memory.
    pub(super) fn release_and_acquire(
        &mut self,
        happens_before: &HappensBefore,
        intent: Intent,
        pattern: &AccessPattern,
        releases: &mut ReleaseClocks,
    ) {
        if intent != Intent::Read && self.floor != happens_before.floor() {
            self.floor = happens_before.floor();
            self.over
                .join(&happens_before.own_clock(self.floor, 0, [0; WARP]));
        }
        for lane_access in pattern.lane_accesses() {
            if intent != Intent::Write
                && let Some(clock) = releases.get(&lane_access.address)
            {
                self.over.join(clock);
            }
            if intent != Intent::Read {
                releases.insert(lane_access.address, self.over.clone());
            }
        }
    }

    /// The lanes of a weak store that change memory; `None` if all do.
    pub(super) fn changes(
        current: &CurrentAccess<'_>,
        pattern: &AccessPattern,
    ) -> Option<AccessPattern> {
        let size = usize::from(current.size);
        let changes = |lane_access: &LaneAccess| {
            !current.is_unchanged(lane_access.address, lane_access.lane, 0, size)
        };
        (!pattern
            .lane_accesses()
            .all(|lane_access| changes(&lane_access)))
        .then(|| AccessPattern {
            tiles: Vec::new(),
            scattered: pattern.lane_accesses().filter(changes).collect(),
        })
    }

    /// Whether a staged read is known to be over.
    pub(super) fn is_over(&self, happens_before: &HappensBefore, read: ShadowWord) -> bool {
        let layout = happens_before.layout;
        self.over
            .knows(layout.block(read), read.lane(), layout.epoch(read))
    }
}
