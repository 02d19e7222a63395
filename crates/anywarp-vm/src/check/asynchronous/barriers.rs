//! Follows the phases and the byte counts of one block's `mbarrier`s.

use std::collections::BTreeMap;

use super::timeline::{Step, Timeline};
use crate::check::shadow_word::ShadowWord;
use crate::exec::{BarrierState, Mask};

#[derive(Default)]
pub(in crate::check) struct Barriers {
    by_address: BTreeMap<u64, Barrier>,
}

#[derive(Default)]
struct Barrier {
    /// How many phases have ended.
    phases: u32,
    /// The lanes that have looked at it since the last of them ended.
    aware: Mask,
    /// Whether any copy has been counted on it. Until then its waits need no record.
    has_copies: bool,
    timeline: Timeline,
    surplus: Option<Surplus>,
}

/// Bytes that have reached a barrier which does not expect them.
#[derive(Clone, Copy)]
pub(in crate::check) struct Surplus {
    pub bytes: u32,
    /// The update that brought the last of them.
    pub shadow: ShadowWord,
}

impl Barriers {
    /// Forgets a barrier that is initialised again, or invalidated.
    pub(in crate::check) fn forget(&mut self, address: u64) {
        self.by_address.remove(&address);
    }

    /// The end of a barrier's current phase, for a copy that is counted in it.
    pub(in crate::check) fn add_copy(&mut self, address: u64) -> Step {
        let barrier = self.by_address.entry(address).or_default();
        barrier.has_copies = true;
        barrier.timeline.step(barrier.phases + 1)
    }

    /// Notes what one instruction has done to a barrier.
    pub(in crate::check) fn update(
        &mut self,
        address: u64,
        before: BarrierState,
        after: BarrierState,
        shadow: ShadowWord,
    ) {
        let barrier = self.by_address.entry(address).or_default();
        if before.parity() != after.parity() {
            barrier.phases += 1;
            barrier.aware = Mask::default();
        }
        let bytes = after.pending_bytes().unsigned_abs();
        if after.pending_bytes() >= 0 {
            barrier.surplus = None;
        } else if after.pending_bytes() < before.pending_bytes() {
            barrier.surplus = Some(Surplus { bytes, shadow });
        } else if let Some(surplus) = &mut barrier.surplus {
            surplus.bytes = bytes;
        }
    }

    /// Notes that some lanes test a barrier, and so learn of every phase that has ended. `shadow` is
    /// that of lane 0.
    pub(in crate::check) fn test(&mut self, address: u64, mut lanes: Mask, shadow: ShadowWord) {
        let barrier = self.by_address.get_mut(&address);
        let Some(barrier) = barrier.filter(|barrier| barrier.has_copies) else {
            return;
        };
        lanes.remove(&barrier.aware);
        if !lanes.is_empty() {
            barrier.aware.add(&lanes);
            barrier.timeline.add_wait(barrier.phases, shadow, lanes);
        }
    }

    /// The barriers that have a surplus, with their addresses.
    pub(in crate::check) fn surpluses(&self) -> impl Iterator<Item = (u64, Surplus)> {
        let barriers = self.by_address.iter();
        barriers.filter_map(|(&address, barrier)| Some((address, barrier.surplus?)))
    }
}
