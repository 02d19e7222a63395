//! Which threads of a block run next.
//!
//! The group in the deepest call runs first, and among those the one earliest in the code. It stops
//! when it reaches or passes another, so groups that diverged merge again at their join.

use super::barrier;
use super::block::{Block, ExecResult};
use super::collective;
use super::deadlock;
use super::groups::{Group, Wait};
use super::mask::{Mask, WARP};
use super::observer::Event;
use super::progress::Turn;
use super::standstill;
use super::warpgroup;
use crate::ir::{Instruction, Op, Pc};

impl<'a> Block<'a> {
    /// Runs until every thread has exited or given way.
    pub(super) fn take_turn(&mut self) -> ExecResult<Turn> {
        self.groups.wake_yielded();
        let simd = self.registers.simd;
        while self.groups.has_ready() {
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
        if self.groups.yielded().is_empty() {
            if self.cluster_arrivals.has_waiters() {
                return Ok(Turn::Idle);
            }
            return Err(deadlock::report(self));
        }
        Ok(standstill::end_turn(self))
    }

    /// Makes the most urgent ready group the running one.
    #[inline(always)]
    fn resume_best(&mut self) {
        let group = self.groups.take_most_urgent(&self.frames);
        self.switch_frame(group.frame);
        self.pc = group.pc;
        self.registers.active = group.lanes;
        self.registers.regroup();
        self.account_for_others();
    }

    /// Finds the registers that the frame's other groups need, and where the running one meets them.
    #[inline(always)]
    fn account_for_others(&mut self) {
        let frame = self.frames.current();
        (self.registers.protected, self.stop) = self.groups.demands_on(frame, self.function);
    }

    /// Sends some of the running lanes, but not all, to `target`: see [`Mask::hand_over`].
    #[inline(always)]
    pub(super) fn part(&mut self, target: Pc, warps: u32, lanes: &[u32; WARP]) -> ExecResult {
        if matches!(self.function.code[target as usize].op, Op::Exit) {
            let mut exiting = Mask::default();
            self.registers.active.hand_over(&mut exiting, warps, lanes);
            self.exit(&exiting)?;
            self.account_for_others();
        } else {
            let frame = self.frames.current();
            let index = self.groups.find_ready(frame, target).unwrap_or_else(|| {
                self.stop = self.stop.min(target);
                self.registers
                    .protected
                    .extend(self.function.live_at(target));
                self.groups.add_empty_ready(frame, target)
            });
            self.registers
                .active
                .hand_over(self.groups.ready_lanes(index), warps, lanes);
        }
        self.registers.regroup();
        Ok(())
    }

    /// The running group has reached `pc`, at or past a ready one. If they are at the same place it
    /// takes that one in; if not, it stops. Returns whether it still runs.
    #[inline(always)]
    pub(super) fn meet(&mut self, pc: Pc) -> bool {
        self.registers.simd.run(
            self,
            #[inline(always)]
            move |_, block| {
                let Some(other) = block
                    .groups
                    .find_ready(block.frames.current(), pc)
                    .filter(|_| pc == block.stop)
                else {
                    block
                        .groups
                        .make_ready(block.group_at(pc, block.registers.active.clone()));
                    return false;
                };
                block.registers.end_group();
                block
                    .registers
                    .active
                    .add(&block.groups.take_ready(other).lanes);
                block.registers.regroup();
                block.account_for_others();
                true
            },
        )
    }

    /// Whether the running group is all that is left of the block.
    #[inline]
    pub(super) fn is_alone(&self) -> bool {
        !self.groups.has_ready()
            && self.groups.yielded().is_empty()
            && (self.groups.waiting().is_empty() || self.registers.active == self.live)
    }

    /// Some lanes of the running frame, at `pc`.
    #[inline(always)]
    pub(super) fn group_at(&self, pc: Pc, lanes: Mask) -> Group {
        Group {
            frame: self.frames.current(),
            pc,
            lanes,
        }
    }

    /// Makes some of the running lanes wait at the current instruction.
    pub(super) fn wait(&mut self, lanes: Mask, cause: Wait) {
        self.groups.add_waiter(self.group_at(self.pc, lanes), cause);
    }

    /// Lets `lanes` go on from waiting for `cause`. `results` gives the values of their
    /// instruction's destinations in a lane.
    pub(super) fn release(
        &mut self,
        cause: Wait,
        lanes: &Mask,
        results: impl Fn(&Instruction, usize) -> [u64; 2],
    ) {
        for index in (0..self.groups.waiting().len()).rev() {
            let Some(Group {
                frame,
                pc,
                lanes: released,
            }) = self.groups.take_waiting(index, cause, lanes)
            else {
                continue;
            };
            let instruction = &self.function_of(frame).code[pc as usize];
            if !instruction.dst.is_empty() {
                let running = self.frames.current();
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
                Wait::Barrier(_) | Wait::Cluster => self.groups.make_ready_shuffled(group),
                Wait::Collective | Wait::Warpgroup | Wait::Call(_) => self.groups.make_ready(group),
            }
        }
    }

    pub(super) fn exit_group(&mut self) -> ExecResult {
        if self.observer.is_some() || !self.groups.waiting().is_empty() {
            return self.exit(&self.registers.active.clone());
        }
        self.live.remove(&self.registers.active);
        Ok(())
    }

    /// Ends some of the running threads. Nothing waits for them any more.
    fn exit(&mut self, lanes: &Mask) -> ExecResult {
        self.live.remove(lanes);
        self.notify(|| Event::Exit { lanes })?;
        if self.groups.waiting().is_empty() {
            return Ok(());
        }
        self.groups.abandon_calls(lanes, &mut self.frames);
        collective::settle_collectives(self, lanes.warp_bits())?;
        if self.grid.abandoned.is_set() {
            warpgroup::settle_warpgroups(self);
        }
        barrier::settle_barriers(self)
    }
}
