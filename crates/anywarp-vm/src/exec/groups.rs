//! The groups of a block's threads that are not running: ready, yielded or waiting.

use super::frame::{FrameId, Frames};
use super::mask::Mask;
use crate::ir::{Function, LiveSet, Pc};

/// Threads at the same instruction of the same call.
pub(super) struct Group {
    pub frame: FrameId,
    pub pc: Pc,
    pub lanes: Mask,
}

/// A group that has begun its instruction, and goes on to the next when released.
pub(super) struct Waiter {
    pub group: Group,
    pub cause: Wait,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    Barrier(usize),
    /// For the barrier of the block's cluster.
    Cluster,
    Collective,
    Warpgroup,
    /// The lanes are in a call, where they belong to other groups too.
    Call(FrameId),
}

#[derive(Default)]
pub(super) struct Groups {
    ready: Vec<Group>,
    /// Groups that have given way, and run again in the block's next turn.
    yielded: Vec<Group>,
    waiting: Vec<Waiter>,
    /// Under a seed, picks the warps that are held back for a turn.
    random: Option<fastrand::Rng>,
}

impl Groups {
    pub(super) fn set_seed(&mut self, seed: Option<u64>) {
        self.random = seed.map(fastrand::Rng::with_seed);
    }

    #[inline]
    pub(super) fn is_seeded(&self) -> bool {
        self.random.is_some()
    }

    #[inline]
    pub(super) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    #[inline]
    pub(super) fn yielded(&self) -> &[Group] {
        &self.yielded
    }

    #[inline]
    pub(super) fn waiting(&self) -> &[Waiter] {
        &self.waiting
    }

    #[inline]
    pub(super) fn wake_yielded(&mut self) {
        while let Some(group) = self.yielded.pop() {
            self.make_ready(group);
        }
    }

    /// Takes the ready group in the deepest call, and among those the one earliest in the code.
    #[inline(always)]
    pub(super) fn take_most_urgent(&mut self, frames: &Frames) -> Group {
        let urgency = |group: &Group| (!frames[group.frame].depth, group.frame, group.pc);
        let best = (1..self.ready.len()).fold(0, |best, index| {
            if urgency(&self.ready[index]) < urgency(&self.ready[best]) {
                index
            } else {
                best
            }
        });
        self.ready.swap_remove(best)
    }

    /// The registers that the groups of a frame will read, and the first place where one is ready.
    #[inline(always)]
    pub(super) fn demands_on(&self, frame: FrameId, function: &Function) -> (LiveSet, Pc) {
        let here = |other: &&Group| other.frame == frame;
        let mut protected = LiveSet::default();
        let mut stop = Pc::MAX;
        for other in self.ready.iter().filter(here) {
            stop = stop.min(other.pc);
            protected.extend(function.live_at(other.pc));
        }
        for other in self.yielded.iter().filter(here) {
            protected.extend(function.live_at(other.pc));
        }
        for other in self.waiting.iter().map(|waiter| &waiter.group).filter(here) {
            protected.extend(function.live_at(other.pc + 1));
        }
        (protected, stop)
    }

    /// The index of the group that is ready at a place.
    #[inline(always)]
    pub(super) fn find_ready(&self, frame: FrameId, pc: Pc) -> Option<usize> {
        self.ready
            .iter()
            .position(|group| group.pc == pc && group.frame == frame)
    }

    /// Adds a ready group that the caller is about to give lanes to, and returns its index.
    #[inline(always)]
    pub(super) fn add_empty_ready(&mut self, frame: FrameId, pc: Pc) -> usize {
        let lanes = Mask::default();
        self.ready.push(Group { frame, pc, lanes });
        self.ready.len() - 1
    }

    #[inline(always)]
    pub(super) fn ready_lanes(&mut self, index: usize) -> &mut Mask {
        &mut self.ready[index].lanes
    }

    #[inline(always)]
    pub(super) fn take_ready(&mut self, index: usize) -> Group {
        self.ready.swap_remove(index)
    }

    #[inline(always)]
    pub(super) fn make_ready(&mut self, group: Group) {
        merge(&mut self.ready, group);
    }

    pub(super) fn yield_group(&mut self, group: Group) {
        merge(&mut self.yielded, group);
    }

    /// Readies a group. Under a seed, some of its warps are held back for a turn.
    pub(super) fn make_ready_shuffled(&mut self, mut group: Group) {
        if let Some(random) = &mut self.random {
            let late = group.lanes.in_warps(random.u32(..));
            group.lanes.remove(&late);
            self.yield_group(Group {
                lanes: late,
                ..group
            });
        }
        self.make_ready(group);
    }

    #[inline]
    pub(super) fn add_waiter(&mut self, group: Group, cause: Wait) {
        self.waiting.push(Waiter { group, cause });
    }

    /// Takes `lanes` out of the waiter at `index`, if it waits for `cause`. When none of its lanes are
    /// left, the last waiter takes its place.
    #[inline(always)]
    pub(super) fn take_waiting(
        &mut self,
        index: usize,
        cause: Wait,
        lanes: &Mask,
    ) -> Option<Group> {
        let waiter = &mut self.waiting[index];
        if waiter.cause != cause {
            return None;
        }
        let taken = Group {
            lanes: waiter.group.lanes.split_off(lanes),
            ..waiter.group
        };
        if waiter.group.lanes.is_empty() {
            self.waiting.swap_remove(index);
        }
        Some(taken)
    }

    /// Forgets the calls that exiting lanes were in.
    pub(super) fn abandon_calls(&mut self, lanes: &Mask, frames: &mut Frames) {
        self.waiting.retain_mut(|waiter| {
            let Wait::Call(frame) = waiter.cause else {
                return true;
            };
            waiter.group.lanes.remove(lanes);
            if waiter.group.lanes.is_empty() {
                frames.close(frame);
            }
            !waiter.group.lanes.is_empty()
        });
    }
}

#[inline(always)]
fn merge(groups: &mut Vec<Group>, group: Group) {
    if group.lanes.is_empty() {
        return;
    }
    match groups
        .iter_mut()
        .find(|other| (other.frame, other.pc) == (group.frame, group.pc))
    {
        Some(other) => other.lanes.add(&group.lanes),
        None => groups.push(group),
    }
}
