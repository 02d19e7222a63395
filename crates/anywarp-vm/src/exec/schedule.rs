//! Which threads of a block run next.
//!
//! The group in the deepest call runs first, and among those the one earliest in the code. It stops
//! when it reaches or passes another, so groups that diverged merge again at their join.

use super::block::{Block, Step};
use super::frame::FrameId;
use super::mask::{Mask, WARP};
use super::progress::Turn;
use crate::ir::{Instruction, LiveSet, Op, Pc};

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
    Collective,
    /// The lanes are in a call, where they belong to other groups too.
    Call(FrameId),
}

impl<'a> Block<'a> {
    /// Runs until every thread has exited or given way.
    pub(super) fn take_turn(&mut self) -> Step<Turn> {
        while let Some(group) = self.yielded.pop() {
            self.make_ready(group);
        }
        let simd = self.registers.simd;
        while !self.ready.is_empty() {
            simd.run(
                self,
                #[inline(always)]
                |_, block| block.resume_best(),
            );
            self.interpret()?;
            self.registers.end_group();
        }
        if self.live.is_empty() {
            return Ok(Turn::Finished);
        }
        if self.yielded.is_empty() {
            return Err(self.stuck());
        }
        Ok(self.progress.end_turn())
    }

    /// Makes the most urgent ready group the running one.
    #[inline(always)]
    fn resume_best(&mut self) {
        let urgency = |group: &Group| (!self.frames[group.frame].depth, group.frame, group.pc);
        let best = (1..self.ready.len()).fold(0, |best, index| {
            if urgency(&self.ready[index]) < urgency(&self.ready[best]) {
                index
            } else {
                best
            }
        });
        let group = self.ready.swap_remove(best);
        self.switch_frame(group.frame);
        self.pc = group.pc;
        self.registers.active = group.lanes;
        self.registers.regroup();
        self.survey();
    }

    /// Works out what the other groups of the frame mean for the running one.
    #[inline(always)]
    fn survey(&mut self) {
        let here = |other: &&Group| other.frame == self.frames.current;
        let (mut protected, mut stop) = (LiveSet::default(), Pc::MAX);
        for other in self.ready.iter().filter(here) {
            stop = stop.min(other.pc);
            protected.extend(self.function.live_at(other.pc));
        }
        for other in self.yielded.iter().filter(here) {
            protected.extend(self.function.live_at(other.pc));
        }
        for other in self.waiting.iter().map(|waiter| &waiter.group).filter(here) {
            protected.extend(self.function.live_at(other.pc + 1));
        }
        (self.registers.protected, self.stop) = (protected, stop);
    }

    /// Sends some of the running lanes, but not all, to `target`: see [`Mask::hand_over`].
    #[inline(always)]
    pub(super) fn part(&mut self, target: Pc, warps: u32, lanes: &[u32; WARP]) -> Step {
        if matches!(self.function.code[target as usize].op, Op::Exit) {
            let mut exiting = Mask::default();
            self.registers.active.hand_over(&mut exiting, warps, lanes);
            self.exit(&exiting)?;
            self.survey();
        } else {
            let index = self.find_ready(target).unwrap_or(self.ready.len());
            if index == self.ready.len() {
                self.ready.push(self.group_at(target, Mask::default()));
                self.stop = self.stop.min(target);
                self.registers
                    .protected
                    .extend(self.function.live_at(target));
            }
            self.registers
                .active
                .hand_over(&mut self.ready[index].lanes, warps, lanes);
        }
        self.registers.regroup();
        Ok(())
    }

    /// The group that is ready at `pc` in the running frame.
    #[inline(always)]
    fn find_ready(&self, pc: Pc) -> Option<usize> {
        self.ready
            .iter()
            .position(|group| group.pc == pc && group.frame == self.frames.current)
    }

    /// The running group has reached `pc`, at or past a ready one. If they are at the same place it
    /// takes that one in; if not, it stops. Returns whether it still runs.
    #[inline(always)]
    pub(super) fn meet(&mut self, pc: Pc) -> bool {
        self.registers.simd.run(
            self,
            #[inline(always)]
            move |_, block| {
                let Some(other) = block.find_ready(pc).filter(|_| pc == block.stop) else {
                    block.make_ready(block.group_at(pc, block.registers.active.clone()));
                    return false;
                };
                block.registers.end_group();
                block
                    .registers
                    .active
                    .add(&block.ready.swap_remove(other).lanes);
                block.registers.regroup();
                block.survey();
                true
            },
        )
    }

    /// Whether the running group is all that is left of the block.
    #[inline]
    pub(super) fn is_alone(&self) -> bool {
        self.ready.is_empty()
            && self.yielded.is_empty()
            && (self.waiting.is_empty() || self.registers.active == self.live)
    }

    /// Some lanes of the running frame, at `pc`.
    #[inline(always)]
    pub(super) fn group_at(&self, pc: Pc, lanes: Mask) -> Group {
        Group {
            frame: self.frames.current,
            pc,
            lanes,
        }
    }

    #[inline(always)]
    pub(super) fn make_ready(&mut self, group: Group) {
        merge(&mut self.ready, group);
    }

    pub(super) fn give_way(&mut self, group: Group) {
        merge(&mut self.yielded, group);
    }

    /// Readies a group. Under a seed, some of its warps are held back for a turn.
    pub(super) fn make_ready_shuffled(&mut self, mut group: Group) {
        if let Some(random) = &mut self.random {
            let late = group.lanes.in_warps(random.u32(..));
            group.lanes.remove(&late);
            self.give_way(Group {
                lanes: late,
                ..group
            });
        }
        self.make_ready(group);
    }

    /// Makes some of the running lanes wait at the current instruction.
    pub(super) fn wait(&mut self, lanes: Mask, cause: Wait) {
        self.waiting.push(Waiter {
            group: self.group_at(self.pc, lanes),
            cause,
        });
    }

    /// Lets `lanes` go on from waiting for `cause`. `results` gives the values of their
    /// instruction's destinations in a lane.
    pub(super) fn release(
        &mut self,
        cause: Wait,
        lanes: &Mask,
        results: impl Fn(&Instruction, usize) -> [u64; 2],
    ) {
        for index in (0..self.waiting.len()).rev() {
            let waiter = &mut self.waiting[index];
            if waiter.cause != cause {
                continue;
            }
            let Group { frame, pc, .. } = waiter.group;
            let released = waiter.group.lanes.split_off(lanes);
            if waiter.group.lanes.is_empty() {
                self.waiting.swap_remove(index);
            }
            let instruction = &self.function_of(frame).code[pc as usize];
            if !instruction.dst.is_empty() {
                let running = self.frames.current;
                self.switch_frame(frame);
                for lane in released.lanes() {
                    for (&dst, value) in instruction.dst.iter().zip(results(instruction, lane)) {
                        self.registers.set_lane(dst, lane, value);
                    }
                }
                self.switch_frame(running);
            }
            let group = Group {
                frame,
                pc: pc + 1,
                lanes: released,
            };
            match cause {
                Wait::Barrier(_) => self.make_ready_shuffled(group),
                Wait::Collective | Wait::Call(_) => self.make_ready(group),
            }
        }
    }

    pub(super) fn exit_group(&mut self) -> Step {
        if self.observer.is_some() || !self.waiting.is_empty() {
            return self.exit(&self.registers.active.clone());
        }
        self.live.remove(&self.registers.active);
        Ok(())
    }

    /// Ends some of the running threads. Nothing waits for them any more.
    fn exit(&mut self, lanes: &Mask) -> Step {
        self.live.remove(lanes);
        if self.waiting.is_empty() {
            return Ok(());
        }
        self.abandon_calls(lanes);
        self.settle_collectives(lanes.warp_bits())?;
        self.settle_barriers()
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
