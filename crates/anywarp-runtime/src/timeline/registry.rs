//! All the streams of one device, so that the host can wait for them.
//!
//! The driver can wait for a whole context, but that ruins any capture in progress there, on any
//! thread and by any library. So the runtime waits for its own streams, one by one.

use std::sync::Arc;

use anywarp_sys::CallError;
use parking_lot::Mutex;

use super::{CAPTURING, Timeline};

#[derive(Default)]
pub(crate) struct StreamRegistry(Mutex<Members>);

#[derive(Default)]
struct Members {
    /// Kept until they have closed and finished.
    owned: Vec<Arc<Timeline>>,
    /// Kept until they are given back.
    borrowed: Vec<Arc<Timeline>>,
    /// The runtime's own, which are seldom busy. All their work is stamped.
    private: Vec<Arc<Timeline>>,
    /// The length of `owned` at which to look for finished streams again.
    prune_at: usize,
}

/// Whether a wait had to pass by streams that other code is capturing.
#[derive(PartialEq, Eq)]
pub(crate) enum Waited {
    ForAll,
    ForSome,
}

impl StreamRegistry {
    pub(crate) fn add_owned(&self, timeline: &Arc<Timeline>) {
        let mut members = self.0.lock();
        if members.owned.len() >= members.prune_at {
            // A stream that closed with no last event matters only to the buffers that it used.
            let is_forgotten =
                |one: &Arc<Timeline>| Arc::strong_count(one) == 1 && one.is_closed_without_event();
            members
                .owned
                .retain(|one| !one.is_over() && !is_forgotten(one));
            members.prune_at = 2 * members.owned.len() + 8;
        }
        members.owned.push(Arc::clone(timeline));
    }

    pub(crate) fn add_private(&self, timeline: &Arc<Timeline>) {
        self.0.lock().private.push(Arc::clone(timeline));
    }

    pub(crate) fn add_borrowed(&self, timeline: &Arc<Timeline>) {
        self.0.lock().borrowed.push(Arc::clone(timeline));
    }

    pub(crate) fn remove_borrowed(&self, timeline: &Arc<Timeline>) {
        self.0
            .lock()
            .borrowed
            .retain(|other| !Arc::ptr_eq(other, timeline));
    }

    /// Blocks until the work queued so far has finished, on every stream that can say so.
    pub(crate) fn wait(&self) -> Result<Waited, CallError> {
        let mut outcome = Ok(Waited::ForAll);
        for (timeline, epoch) in self.ends() {
            outcome = match timeline.wait_for(epoch) {
                Ok(()) => outcome,
                Err(CAPTURING) => outcome.and(Ok(Waited::ForSome)),
                Err(error) => outcome.and(Err(error)),
            };
        }
        outcome
    }

    /// Like [`Timeline::wait_until_safe_to_free`], for the same work.
    pub(crate) fn wait_until_safe_to_free(&self) -> bool {
        self.wait().is_ok()
            || self
                .ends()
                .iter()
                .all(|(one, epoch)| one.wait_until_safe_to_free(*epoch))
    }

    /// The streams that only a wait for the whole context can show to have finished.
    pub(crate) fn closed_without_event(&self) -> impl Iterator<Item = Arc<Timeline>> {
        let all = self.ends().into_iter().map(|(timeline, _)| timeline);
        all.filter(|timeline| timeline.is_closed_without_event())
    }

    /// Each stream, with the last epoch in which it may have work.
    fn ends(&self) -> Vec<(Arc<Timeline>, u64)> {
        let members = self.0.lock();
        let public = members.owned.iter().chain(&members.borrowed);
        let public = public.map(|one| (Arc::clone(one), one.epoch()));
        let private = members.private.iter();
        public
            .chain(private.map(|one| (Arc::clone(one), one.stamped())))
            .collect()
    }
}
