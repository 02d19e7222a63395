//! Says how much a block can know of other launches when it makes an access.
//!
//! A driver compares launches by their footprints, which do not say who synchronised with whom. But
//! an access that comes before its block has waited for anything is ordered after nothing, whatever
//! the launch does later. So a footprint keeps the accesses of each [`Stage`] apart.

use super::happens_before::HappensBefore;
use super::shadow_word::ShadowWord;
use crate::exec::Mask;

/// How far a thread has synchronised with other launches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// The launch [starts early](crate::Launch::starts_early), and the thread has not yet run
    /// `griddepcontrol.wait`, nor synchronised with a thread that has.
    BeforeWait,
    /// The kernel [synchronises](super::Footprint::synchronises) through memory, but no thread of
    /// the block has read a flag, a lock or a counter yet.
    BeforeAcquire,
    /// Any other.
    #[default]
    Rest,
}

impl Stage {
    pub(super) const ALL: [Self; 3] = [Self::BeforeWait, Self::BeforeAcquire, Self::Rest];
}

/// Follows the threads of one block through the stages.
pub(super) struct Stages {
    starts_early: bool,
    synchronises: bool,
    has_read_flag: bool,
    /// The lanes that are known to be past the wait.
    waited: Mask,
    /// Each run of `griddepcontrol.wait`: the shadow word that lane 0 would have, and its lanes.
    waits: Vec<(ShadowWord, Mask)>,
}

impl Stages {
    pub(super) fn new(starts_early: bool, synchronises: bool) -> Self {
        Self {
            starts_early,
            synchronises,
            has_read_flag: false,
            waited: Mask::default(),
            waits: Vec::new(),
        }
    }

    pub(super) fn clear(&mut self) {
        self.has_read_flag = false;
        if !self.waits.is_empty() {
            self.waited = Mask::default();
            self.waits.clear();
        }
    }

    pub(super) fn wait(&mut self, shadow: ShadowWord, lanes: &Mask) {
        let mut new = lanes.clone();
        new.remove(&self.waited);
        if self.starts_early && !new.is_empty() {
            self.waited.add(&new);
            self.waits.push((shadow, new));
        }
    }

    /// The earliest stage of any of the lanes that make an access to global memory. `observes` says
    /// that it is strong and yields a value, and so may be the one that synchronises.
    #[inline(always)]
    pub(super) fn of_access(
        &mut self,
        happens_before: &HappensBefore,
        lanes: &Mask,
        observes: bool,
    ) -> Stage {
        self.has_read_flag |= observes && self.synchronises;
        if self.has_read_flag {
            Stage::Rest
        } else if self.starts_early && !self.have_waited(happens_before, lanes) {
            Stage::BeforeWait
        } else if self.synchronises {
            Stage::BeforeAcquire
        } else {
            Stage::Rest
        }
    }

    #[inline(never)]
    fn have_waited(&mut self, happens_before: &HappensBefore, lanes: &Mask) -> bool {
        let mut unknown = lanes.clone();
        unknown.remove(&self.waited);
        let follows_a_wait = |lane: usize| {
            self.waits.iter().any(|(shadow, waiters)| {
                let mut waits = waiters.lanes().map(|by| shadow.plus_lanes(by as u32));
                waits.any(|wait| happens_before.precedes(wait, lane))
            })
        };
        let have_waited = unknown.lanes().all(follows_a_wait);
        if have_waited {
            self.waited.add(&unknown);
        }
        have_waited
    }
}
