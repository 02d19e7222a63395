//! Bounds on what groups of lanes have touched in a shared array, and when.
//!
//! A pipeline orders its stages with `mbarrier`s or named barriers, so the bounds of the whole block
//! are never emptied, and soon cover everything. Here each stage has an [`Interval`] or two. When
//! the producer refills a stage, one look at its vector clock shows that it follows all of the
//! consumers' reads, however many they were.
//!
//! An interval may claim more bytes, more lanes and a later epoch than its accesses had. That can
//! only send a later access to the exact check.

use super::bounds::AddressBounds;
use crate::check::happens_before::HappensBefore;
use crate::check::shadow_word::Epoch;
use crate::exec::Mask;

/// Beyond this many intervals, old ones are merged.
const MAX_INTERVALS: usize = 96;

/// Oldest first.
#[derive(Default)]
pub(super) struct Intervals(Vec<Interval>);

/// Reads, or writes, that some lanes made within some bounds, in an epoch or before it.
pub(super) struct Interval {
    bounds: AddressBounds,
    writes: bool,
    epoch: Epoch,
    lanes: Mask,
    /// Lanes that have been found to be ordered after all of them.
    followers: Mask,
}

impl Intervals {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    pub(super) fn overlap(&self, bounds: AddressBounds) -> bool {
        self.0.iter().any(|old| old.bounds.overlaps(bounds))
    }

    /// Whether the accesses of `new` are ordered after all that they could conflict with.
    pub(super) fn precede(&mut self, new: &Interval, happens_before: &HappensBefore) -> bool {
        let conflicts =
            |old: &&mut Interval| (old.writes || new.writes) && old.bounds.overlaps(new.bounds);
        self.0.iter_mut().filter(conflicts).all(|old| {
            if old.followers.includes(&new.lanes) {
                return true;
            }
            let is_ordered = happens_before.lanes_precede(&old.lanes, old.epoch, &new.lanes);
            if is_ordered {
                old.followers.add(&new.lanes);
            }
            is_ordered
        })
    }

    pub(super) fn add(&mut self, mut new: Interval) {
        let recent = self.0.iter().rev().take_while(|old| old.epoch == new.epoch);
        let adjoins = |old: &&Interval| old.writes == new.writes && old.bounds.touches(new.bounds);
        if let Some(old) = recent.into_iter().find(adjoins) {
            if old.bounds.includes(new.bounds) && old.lanes.includes(&new.lanes) {
                return;
            }
            new.absorb(old);
        }
        // Whatever follows a lane's access also follows its earlier ones.
        self.0.retain_mut(|old| {
            if old.writes == new.writes && new.bounds.includes(old.bounds) {
                old.lanes.remove(&new.lanes);
            }
            !old.lanes.is_empty()
        });
        self.0.push(new);
        if self.0.len() > MAX_INTERVALS {
            let oldest = self.0.remove(0);
            match self.0.iter_mut().find(|old| old.writes == oldest.writes) {
                Some(next) => next.absorb(&oldest),
                None => {
                    let second = self.0.remove(0);
                    self.0[0].absorb(&second);
                    self.0.insert(0, oldest);
                }
            }
        }
    }
}

impl Interval {
    pub(super) fn new(bounds: AddressBounds, writes: bool, epoch: Epoch, lanes: Mask) -> Self {
        Self {
            bounds,
            writes,
            epoch,
            lanes,
            followers: Mask::default(),
        }
    }

    /// Takes in an interval of the same kind that is no later.
    fn absorb(&mut self, earlier: &Self) {
        self.bounds.add(earlier.bounds);
        self.lanes.add(&earlier.lanes);
        self.followers = Mask::default();
    }
}
