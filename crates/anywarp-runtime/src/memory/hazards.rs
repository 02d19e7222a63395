//! The queued work that uses one allocation.
//!
//! The record may overstate a use, by its range or its epoch, and that only costs a needless wait.
//! It never understates one.

use std::sync::Arc;

use anywarp_sys::CallError;
use smallvec::SmallVec;

use crate::access::Access;
use crate::timeline::Timeline;

/// Past this many uses, each stream's are merged, so that an operation's cost stays bounded.
const MOST_USES: usize = 96;

#[derive(Clone)]
pub(crate) struct Use {
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) epoch: u64,
    pub(crate) access: Access,
}

impl Use {
    pub(crate) fn is_on(&self, timeline: &Arc<Timeline>) -> bool {
        Arc::ptr_eq(&self.timeline, timeline)
    }

    /// Whether work that is queued on `timeline` from now on is known to follow this.
    pub(crate) fn is_before(&self, timeline: &Arc<Timeline>) -> bool {
        self.is_on(timeline) || timeline.follows(&self.timeline, self.epoch)
    }

    fn is_finished(&self) -> bool {
        self.timeline.has_finished(self.epoch)
    }
}

#[derive(Default)]
pub(crate) struct Hazards {
    uses: SmallVec<[Use; 2]>,
    /// The program orders its streams itself. The host and frees still wait.
    pub(crate) manual: bool,
}

impl Hazards {
    /// Makes `timeline` wait for other streams' work that conflicts with `access`.
    #[inline]
    pub(crate) fn order(&self, timeline: &Arc<Timeline>, access: Access) -> Result<(), CallError> {
        if self.manual {
            return Ok(());
        }
        self.conflicts(access)
            .filter(|earlier| !earlier.is_on(timeline))
            .try_for_each(|earlier| timeline.order_after(&earlier.timeline, earlier.epoch))
    }

    /// Like [`Timeline::wait_until_safe_to_free`], for every use.
    pub(super) fn wait_until_safe_to_free(&self) -> bool {
        self.uses
            .iter()
            .all(|u| u.timeline.wait_until_safe_to_free(u.epoch))
    }

    /// The uses that conflict with `access`, and are not known to have finished.
    #[inline]
    pub(crate) fn conflicts(&self, access: Access) -> impl Iterator<Item = &Use> {
        let conflicts = move |u: &&Use| u.access.conflicts_with(access) && !u.is_finished();
        self.uses.iter().filter(conflicts)
    }

    /// Records work that was ordered by [`Hazards::order`], and has just been queued.
    #[inline]
    pub(crate) fn note(&mut self, timeline: &Arc<Timeline>, access: Access) {
        let epoch = timeline.epoch();
        let known = |u: &Use| u.is_on(timeline) && u.epoch == epoch && u.access.covers(access);
        if !self.uses.iter().any(known) {
            self.add(Use {
                timeline: Arc::clone(timeline),
                epoch,
                access,
            });
        }
    }

    fn add(&mut self, new: Use) {
        new.timeline.stamp(new.epoch);
        // A use can go if the new one follows it and stands for it.
        let is_replaced = |old: &Use| new.access.covers(old.access) && old.is_before(&new.timeline);
        self.uses
            .retain(|old| !old.is_finished() && !is_replaced(old));
        self.uses.push(new);
        if self.uses.len().is_multiple_of(MOST_USES) {
            self.merge();
        }
    }

    #[cold]
    fn merge(&mut self) {
        for old in std::mem::take(&mut self.uses) {
            let alike =
                |u: &&mut Use| u.is_on(&old.timeline) && u.access.writes == old.access.writes;
            match self.uses.iter_mut().find(alike) {
                _ if old.is_finished() || old.timeline.is_over() => {}
                Some(kept) => {
                    kept.access.widen(old.access);
                    kept.epoch = kept.epoch.max(old.epoch);
                }
                None => self.uses.push(old),
            }
        }
    }
}
