//! The cases in which two kernels' clocks do not tell the whole of their order.
//!
//! - Kernels that nothing orders may synchronise through a flag or a lock, if both have fences and
//!   both access one address atomically. Then their conflicts are excused. But an access that comes
//!   before its block has read any flag follows nothing. Two such accesses race, as the partial
//!   sums of two reductions do if they share a workspace and its ticket.
//! - A kernel that is launched early (programmatic dependent launch) follows the kernel before it
//!   only from its `griddepcontrol.wait` on. Until then, it may not see that kernel's writes. If
//!   that kernel lets it start, with `griddepcontrol.launch_dependents`, the two also run at once.
//!   If it does so before its own wait, the new kernel also overlaps whatever that one does.
//!   PTX for a target before sm_90 has no such wait, yet CUB launches it early. That is accepted if
//!   the kernel before never lets it start, since all of that kernel's blocks have then ended.

use std::ops::Range;
use std::time::Instant;

use anywarp_vm::Stage;
use rustc_hash::FxHashMap;

use super::RecordedAccess;
use crate::sync_point::{SyncPoint, TaskId};
use crate::task_clock::TaskClock;

/// The most kernels that an early launch is taken to overlap.
const MAX_OVERLAPS: usize = 16;
/// The most kernels whose overlaps are kept for a next launch, which may never come.
const MAX_PASSED_ON: usize = 1 << 12;

/// What is known of how a kernel synchronises with others.
#[derive(Clone, Default)]
pub(crate) struct KernelOrder {
    /// The addresses of its strong accesses, if it has fences, sorted by their starts.
    pub(crate) flags: Vec<Range<u64>>,
    pub(crate) launches_dependents: bool,
    /// It is not blamed for a missing wait, unless the kernel before it lets it start.
    pub(crate) is_excused_from_waiting: bool,
    /// The tasks that it follows only once it has waited.
    pub(crate) overlaps: Vec<TaskId>,
    pub(crate) started: Option<Instant>,
    /// The tasks that it follows because a stream has waited for a value that they wrote.
    pub(crate) acquired: TaskClock,
}

/// For each kernel that let the next one start before it had waited itself, what it overlapped.
#[derive(Default)]
pub(crate) struct PassedOverlaps(FxHashMap<TaskId, Vec<TaskId>>);

impl PassedOverlaps {
    /// All that a kernel overlaps, nearest first. If it `passes_on`, its dependent will too.
    pub(crate) fn of(&mut self, kernel: &SyncPoint, passes_on: bool) -> Vec<TaskId> {
        let mut overlaps = kernel.overlaps.clone();
        for ahead in &kernel.overlaps {
            overlaps.extend(self.0.remove(ahead).unwrap_or_default());
        }
        overlaps.truncate(MAX_OVERLAPS);
        if passes_on {
            if self.0.len() == MAX_PASSED_ON {
                self.0.clear();
            }
            self.0.insert(kernel.task, overlaps.clone());
        }
        overlaps
    }
}

impl RecordedAccess {
    /// Whether this may be made before the kernel ahead of it in its stream has made `old`.
    pub(super) fn overtakes(&self, old: &Self) -> bool {
        let overlaps = &self.task.order.overlaps;
        self.stage == Stage::BeforeWait
            && old.task.kernel.is_some()
            && overlaps.contains(&old.task.sync_point.task)
            && (old.task.order.launches_dependents
                || (old.mode.writes() && !self.task.order.is_excused_from_waiting))
    }

    /// Whether a flag may order this and an access that was recorded earlier, one way or the other.
    pub(super) fn may_synchronise_with(&self, old: &Self) -> bool {
        let ended = old.task.sync_point.reached();
        let ran_together = ended.is_none_or(|ended| Some(ended) > self.task.order.started);
        let may_follow = self.stage == Stage::Rest;
        let may_precede = old.stage == Stage::Rest && ran_together;
        (may_follow || may_precede) && overlap(&old.task.order.flags, &self.task.order.flags)
    }
}

/// How to order two accesses that race.
pub(super) fn advice(first: &RecordedAccess, second: &RecordedAccess) -> &'static str {
    if second.overtakes(first) {
        "the second is launched early, and may overlap the first until it waits: call \
         cudaGridDependencySynchronize (griddepcontrol.wait) before this access"
    } else if overlap(&first.task.order.flags, &second.task.order.flags) {
        "the two share a flag or a counter, but it does not order these accesses: give each launch \
         a workspace of its own, or make the second wait for an event recorded after the first"
    } else {
        "nothing orders the two: make the second wait for an event recorded after the first, \
         or in a graph add an edge"
    }
}

/// Whether two lists of ranges, each sorted by its starts, have a byte in common.
fn overlap(mut a: &[Range<u64>], mut b: &[Range<u64>]) -> bool {
    while let (Some(next_a), Some(next_b)) = (a.first(), b.first()) {
        if next_a.end <= next_b.start {
            a = &a[1..];
        } else if next_b.end <= next_a.start {
            b = &b[1..];
        } else {
            return true;
        }
    }
    false
}
