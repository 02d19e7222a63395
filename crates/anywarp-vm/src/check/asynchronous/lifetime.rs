//! Finds uses of a block's shared memory by other blocks, which may come after its exit.
//!
//! The memory lasts until the block's last thread exits, so an access is safe if it happens before
//! the exit of any of them. Only the access's timing matters here, and not who can see its value. So
//! a relaxed arrival at the cluster's barrier is enough, and so is a relaxed write that the block has
//! since read.

use std::collections::HashMap;

use crate::check::access_pattern::AccessPattern;
use crate::check::shadow_word::{ShadowLayout, ShadowWord};
use crate::check::vector_clock::VectorClock;

/// The uses that other blocks have made of one block's memory.
#[derive(Default)]
pub(in crate::check) struct Lifetime {
    /// For each other block, by rank, the last access of each lane.
    by_lane: Vec<Vec<RemoteAccess>>,
    /// The last relaxed write to each address, until the block reads it.
    relaxed_writes: HashMap<u64, ShadowWord>,
    /// The accesses that are made before the block exits.
    pub before_exit: VectorClock,
}

#[derive(Clone, Copy, Default)]
pub(in crate::check) struct RemoteAccess {
    /// [`ShadowWord::NONE`] if there is no access.
    pub shadow: ShadowWord,
    pub address: u64,
}

/// What threads had done before their relaxed arrivals at the cluster's barrier.
#[derive(Default)]
pub(in crate::check) struct RelaxedArrivals {
    pub arrived: VectorClock,
    /// The same, when the barrier last opened.
    pub opened: VectorClock,
}

impl Lifetime {
    /// Notes accesses by the block with this rank. `shadow` is that of its lane 0.
    pub(in crate::check) fn add(
        &mut self,
        rank: usize,
        threads: usize,
        pattern: &AccessPattern,
        shadow: ShadowWord,
    ) {
        if self.by_lane.len() <= rank {
            self.by_lane.resize_with(rank + 1, Vec::new);
        }
        let accesses = &mut self.by_lane[rank];
        accesses.resize(threads, RemoteAccess::default());
        pattern.lane_accesses().for_each(|access| {
            accesses[access.lane as usize] = RemoteAccess {
                shadow: shadow.plus_lanes(access.lane),
                address: access.address,
            };
        });
    }

    /// The same of relaxed writes.
    pub(in crate::check) fn add_relaxed(&mut self, pattern: &AccessPattern, shadow: ShadowWord) {
        let writes = pattern.lane_accesses();
        self.relaxed_writes
            .extend(writes.map(|write| (write.address, shadow.plus_lanes(write.lane))));
    }

    /// Notes strong reads by the block itself.
    pub(in crate::check) fn observe(&mut self, pattern: &AccessPattern) {
        if !self.relaxed_writes.is_empty() {
            for read in pattern.lane_accesses() {
                self.relaxed_writes.remove(&read.address);
            }
        }
    }

    /// The accesses that may come too late. Every block of the cluster must have exited.
    pub(in crate::check) fn late_accesses(
        &self,
        layout: ShadowLayout,
    ) -> impl Iterator<Item = RemoteAccess> {
        let relaxed = self.relaxed_writes.iter();
        let relaxed = relaxed.map(|(&address, &shadow)| RemoteAccess { shadow, address });
        let accesses = self.by_lane.iter().flatten().copied().chain(relaxed);
        accesses.filter(move |access| {
            access.shadow != ShadowWord::NONE
                && !self.before_exit.covers_access(layout, access.shadow)
        })
    }
}
