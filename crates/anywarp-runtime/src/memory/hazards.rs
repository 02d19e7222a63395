//! The queued work that uses one allocation.
//!
//! The record may overstate a use, by its range or its epoch, and that only costs a needless wait.
//! It never understates one.

use std::sync::Arc;

use anywarp_sys::CallError;
use smallvec::SmallVec;

use crate::access::Access;
use crate::timeline::{EpochEvent, Timeline};

/// Past this many uses, each stream's are merged, so that an operation's cost stays bounded.
const MOST_USES: usize = 96;

#[derive(Clone)]
pub(crate) struct Use {
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) epoch: u64,
    pub(crate) access: Access,
    /// An event that follows the work closely. Without one, a wait is for all that its stream has.
    end: Option<Arc<EpochEvent>>,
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

#[derive(Clone, Default)]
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
            .try_for_each(|earlier| match &earlier.end {
                Some(end) if !earlier.is_before(timeline) => {
                    timeline.follow(&earlier.timeline, end)
                }
                _ => timeline.order_after(&earlier.timeline, earlier.epoch),
            })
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
                end: None,
            });
        }
    }

    /// Records an event after each unfinished use on these streams, so that work which must follow
    /// the use need not also follow what they are given later.
    pub(crate) fn mark_ends(
        &mut self,
        is_chosen: impl Fn(&Arc<Timeline>) -> bool,
    ) -> Result<(), CallError> {
        for work in &mut self.uses {
            if work.end.is_none() && !work.is_finished() && is_chosen(&work.timeline) {
                work.end = Some(work.timeline.record_event(false)?);
            }
        }
        Ok(())
    }

    /// Adds the uses of a second view of the allocation.
    pub(super) fn add_all(&mut self, view: Self) {
        for new in view.uses.into_iter().filter(|work| !work.is_finished()) {
            let is_known = |old: &Use| {
                old.is_on(&new.timeline) && old.epoch >= new.epoch && old.access.covers(new.access)
            };
            if !self.uses.iter().any(is_known) {
                // Unlike new work, it need not follow what its stream has waited for since.
                self.push(new);
            }
        }
    }

    fn add(&mut self, new: Use) {
        new.timeline.stamp(new.epoch);
        // A use can go if the new one follows it and stands for it.
        let is_replaced = |old: &Use| new.access.covers(old.access) && old.is_before(&new.timeline);
        self.uses
            .retain(|old| !old.is_finished() && !is_replaced(old));
        self.push(new);
    }

    fn push(&mut self, new: Use) {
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
                    if old.epoch > kept.epoch {
                        (kept.epoch, kept.end) = (old.epoch, old.end);
                    }
                }
                None => self.uses.push(old),
            }
        }
    }
}
