//! Says which threads know that a copy has ended.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::check::happens_before::HappensBefore;
use crate::check::shadow_word::ShadowWord;
use crate::exec::{Mask, WARP};

/// The waits for a series of steps that end in order, and are numbered from 1. Blocks on other host
/// threads consult it for copies to global memory.
#[derive(Clone, Default)]
pub(in crate::check) struct Timeline(Arc<Mutex<Vec<Wait>>>);

/// Lanes of one block that saw a step end, and so all the steps before it.
struct Wait {
    step: u32,
    /// When they did, as the shadow word of lane 0.
    shadow: ShadowWord,
    lanes: Mask,
}

/// The step of a timeline with which a copy ends.
#[derive(Clone)]
pub(in crate::check) struct Step {
    timeline: Timeline,
    number: u32,
}

impl Timeline {
    pub(super) fn step(&self, number: u32) -> Step {
        let timeline = self.clone();
        Step { timeline, number }
    }

    /// Notes a wait, unless an earlier one has seen a later step.
    pub(super) fn add_wait(&self, step: u32, shadow: ShadowWord, lanes: Mask) {
        let mut waits = self.0.lock();
        if step >= waits.last().map_or(1, |last| last.step) {
            waits.push(Wait {
                step,
                shadow,
                lanes,
            });
        }
    }
}

impl Step {
    /// Those of some lanes of `block` whose next access no wait for this step happens before.
    pub(super) fn unaware(
        &self,
        happens_before: &HappensBefore,
        block: u64,
        mut lanes: Mask,
    ) -> Mask {
        let waits = self.timeline.0.lock();
        let waits = self.covering(&waits);
        // Most lanes have waited themselves, and a block's warps need at most one wait each.
        for wait in waits.iter().take(WARP) {
            if happens_before.layout.block(wait.shadow) == block {
                lanes.remove(&wait.lanes);
            }
        }
        let mut unaware = Mask::default();
        for lane in lanes.lanes() {
            let mut waiters = waits.iter().flat_map(Wait::waiters);
            match waiters.find(|&waiter| happens_before.precedes(waiter, lane)) {
                Some(waiter) if happens_before.precedes_block(waiter) => break,
                Some(_) => {}
                None => unaware.insert(lane),
            }
        }
        unaware
    }

    /// Whether any thread's wait for this step passes a test.
    pub(in crate::check) fn has_wait(&self, test: impl Fn(ShadowWord) -> bool) -> bool {
        let waits = self.timeline.0.lock();
        let mut waiters = self.covering(&waits).iter().flat_map(Wait::waiters);
        waiters.any(test)
    }

    fn covering<'w>(&self, waits: &'w [Wait]) -> &'w [Wait] {
        &waits[waits.partition_point(|wait| wait.step < self.number)..]
    }
}

impl Wait {
    fn waiters(&self) -> impl Iterator<Item = ShadowWord> {
        let lanes = self.lanes.lanes();
        lanes.map(|lane| self.shadow.plus_lanes(lane as u32))
    }
}

/// The bulk groups of one block's threads.
#[derive(Default)]
pub(in crate::check) struct BulkGroups {
    /// By lane, for the threads that have made a copy.
    threads: HashMap<usize, ThreadGroups>,
}

#[derive(Default)]
struct ThreadGroups {
    committed: u32,
    /// A group has read its sources before it has written its destinations.
    reads: Timeline,
    writes: Timeline,
}

impl BulkGroups {
    pub(in crate::check) fn clear(&mut self) {
        self.threads.clear();
    }

    /// The step that ends the reads, or the writes, of a thread's next group.
    pub(in crate::check) fn next_step(&mut self, lane: usize, writes: bool) -> Step {
        let groups = self.threads.entry(lane).or_default();
        let timeline = if writes {
            &groups.writes
        } else {
            &groups.reads
        };
        timeline.step(groups.committed + 1)
    }

    pub(in crate::check) fn commit(&mut self, lanes: &Mask) {
        for (_, groups) in self.of_lanes(lanes) {
            groups.committed += 1;
        }
    }

    /// Ends all but the `remaining` newest groups of some lanes. `shadow` is that of lane 0.
    pub(in crate::check) fn wait(
        &mut self,
        lanes: &Mask,
        remaining: u32,
        covers_writes: bool,
        shadow: ShadowWord,
    ) {
        for (&lane, groups) in self.of_lanes(lanes) {
            let step = groups.committed.saturating_sub(remaining);
            let waiter = Mask::of_warp(lane / WARP, 1 << (lane % WARP));
            if covers_writes {
                groups.writes.add_wait(step, shadow, waiter.clone());
            }
            groups.reads.add_wait(step, shadow, waiter);
        }
    }

    fn of_lanes(&mut self, lanes: &Mask) -> impl Iterator<Item = (&usize, &mut ThreadGroups)> {
        let threads = self.threads.iter_mut();
        threads.filter(|(lane, _)| lanes.contains(**lane))
    }
}
