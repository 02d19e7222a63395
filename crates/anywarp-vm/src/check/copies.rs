//! Asynchronous copies to shared memory that their threads have not yet waited for.
//!
//! The interpreter makes a copy at once. A GPU may make it at any time up to the wait, so until
//! then any access to its bytes is a race, whatever barriers come between, and at the wait it
//! counts as a new store.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::access_pattern::AccessPattern;
use super::bitmap::Bitmap;
use super::race::Conflict;
use super::shadow_word::ShadowWord;
use crate::exec::{Mask, Segment};
use crate::ir::Copies;

#[derive(Default)]
pub(super) struct PendingCopies {
    /// One for each instruction that was run, oldest first.
    copies: Vec<AsyncCopy>,
    /// The bytes of all of them, by shared array.
    bytes: FxHashMap<u32, Bitmap>,
}

/// The copies of one instruction that are at the same stage.
pub(super) struct AsyncCopy {
    pub segment: Segment,
    pub pattern: AccessPattern,
    /// The shadow word that lane 0 would have.
    pub shadow: ShadowWord,
    pub size: u8,
    lanes: Mask,
    /// How many groups its threads have committed since, counting its own.
    age: u32,
}

impl PendingCopies {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.copies.is_empty()
    }

    pub(super) fn clear(&mut self) {
        if !self.is_empty() {
            self.copies.clear();
            self.bytes.clear();
        }
    }

    pub(super) fn start(
        &mut self,
        segment: &Segment,
        pattern: &AccessPattern,
        shadow: ShadowWord,
        size: u8,
    ) {
        let addresses = segment.start..segment.start + segment.len;
        let bytes = self.bytes.entry(segment.index);
        bytes
            .or_insert_with(|| Bitmap::new(addresses))
            .assign_pattern(pattern, size, true);
        self.copies.push(AsyncCopy {
            segment: *segment,
            pattern: pattern.clone(),
            shadow,
            size,
            lanes: pattern.lanes(),
            age: 0,
        });
    }

    /// Adds the conflicts of an access to shared memory. `shadow` is that of lane 0.
    pub(super) fn check(
        &self,
        segment: &Segment,
        pattern: &AccessPattern,
        shadow: ShadowWord,
        size: u8,
        conflicts: &mut Vec<Conflict>,
    ) {
        let Some(bytes) = self.bytes.get(&segment.index) else {
            return;
        };
        let is_near = |bounds: Range<u64>| bytes.contains_any(bounds);
        if pattern.scattered.is_empty()
            && !pattern.tiles.iter().map(|s| s.bounds(size)).any(is_near)
        {
            return;
        }
        let mut scattered = pattern.lane_accesses();
        let Some(lane_access) =
            scattered.find(|lane_access| bytes.members(lane_access.address, size) != 0)
        else {
            return;
        };
        for copy in &self.copies {
            let overlaps = |address: u64| {
                address < lane_access.address + u64::from(size)
                    && lane_access.address < address + u64::from(copy.size)
            };
            let written = copy
                .pattern
                .lane_accesses()
                .find(|written| overlaps(written.address));
            conflicts.extend(written.map(|written| Conflict {
                earlier: copy.shadow.plus_lanes(written.lane),
                later: shadow.plus_lanes(lane_access.lane),
                address: lane_access.address.max(written.address),
            }));
        }
    }

    /// Commits or waits for some lanes' copies, and returns those that are now complete.
    pub(super) fn advance(&mut self, step: Copies, lanes: &Mask) -> Vec<AsyncCopy> {
        let mut pending = Vec::new();
        let mut complete = Vec::new();
        for mut copy in self.copies.drain(..) {
            let own = copy.lanes.clone().split_off(lanes);
            let completes = match step {
                Copies::Commit => false,
                Copies::Wait(groups) => copy.age > groups,
                Copies::WaitAll => true,
            };
            if own.is_empty() || !(completes || step == Copies::Commit) {
                pending.push(copy);
                continue;
            }
            if own != copy.lanes {
                let mut others = copy.lanes.clone();
                others.remove(&own);
                pending.push(copy.of_lanes(others));
                copy = copy.of_lanes(own);
            }
            copy.age = copy.age.saturating_add(1);
            if completes {
                complete.push(copy);
            } else {
                pending.push(copy);
            }
        }
        self.copies = pending;
        for copy in &complete {
            if let Some(bytes) = self.bytes.get_mut(&copy.segment.index) {
                bytes.assign_pattern(&copy.pattern, copy.size, false);
            }
        }
        complete
    }
}

impl AsyncCopy {
    fn of_lanes(&self, lanes: Mask) -> Self {
        let scattered = self.pattern.lane_accesses();
        let pattern = AccessPattern {
            tiles: Vec::new(),
            scattered: scattered
                .filter(|lane_access| lanes.contains(lane_access.lane as usize))
                .collect(),
        };
        Self {
            pattern,
            lanes,
            ..*self
        }
    }
}
