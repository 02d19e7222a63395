//! The sixteen barriers of a block.
//!
//! As on hardware, a barrier counts whole warps, and a warp has arrived once all of its threads that
//! have not exited have.

use super::block::{Block, Step};
use super::interpret::Flow;
use super::mask::{Mask, WARP};
use super::observer::Event;
use super::schedule::Wait;
use crate::ReportKind;
use crate::ir::{Barrier, BarrierKind, Op, Reg};

const BARRIERS: u64 = 16;

/// The barriers up to the highest used so far.
pub(super) type Barriers = Vec<Arrivals>;

#[derive(Default)]
pub(super) struct Arrivals {
    lanes: Mask,
    /// Those whose predicate held, for a reduction.
    votes: Mask,
    /// Warps expected; 0 for all.
    expected: u32,
}

impl Block<'_> {
    #[inline(never)]
    pub(super) fn barrier(&mut self, barrier: Barrier, src: &[Reg]) -> Step<Flow> {
        if let (Some(id @ ..BARRIERS), Some(0)) = (
            self.registers.uniform(src[0]),
            self.registers.uniform(src[1]),
        ) && barrier.kind == BarrierKind::Sync
            && self.random.is_none()
            && self.is_alone()
        {
            if self.observer.is_some() {
                let (id, lanes) = (id as usize, &self.live.clone());
                self.notify(|| Event::Arrive {
                    id,
                    barrier,
                    lanes,
                    whole_block: true,
                })?;
                self.notify(|| Event::Pass {
                    id,
                    arrived: lanes,
                    released: lanes,
                })?;
            }
            return Ok(Flow::Next);
        }
        let mut votes = Mask::default();
        if let Some(&predicate) = src.get(2) {
            let lanes = self
                .registers
                .active
                .lanes()
                .filter(|&lane| self.registers.lane(predicate, lane) != 0);
            lanes.for_each(|lane| votes.insert(lane));
        }
        for (id, lanes) in self.partition(src[0]) {
            let threads = self.registers.lane(src[1], lanes.first());
            if id >= BARRIERS || !threads.is_multiple_of(WARP as u64) {
                let message = format!(
                    "barrier {id} for {threads} threads: barriers are 0 to 15, and count whole warps"
                );
                return Err(self.fault(ReportKind::IllegalInstruction, lanes.first(), message));
            }
            let id = id as usize;
            self.notify(|| Event::Arrive {
                id,
                barrier,
                lanes: &lanes,
                whole_block: threads == 0,
            })?;
            if self.barriers.len() <= id {
                self.barriers.resize_with(id + 1, Arrivals::default);
            }
            let arrivals = &mut self.barriers[id];
            arrivals.lanes.add(&lanes);
            arrivals.votes.add(&votes.split_off(&lanes));
            arrivals.expected = (threads / WARP as u64) as u32;
            if barrier.kind == BarrierKind::Arrive {
                self.make_ready(self.group_at(self.pc + 1, lanes));
            } else {
                self.wait(lanes, Wait::Barrier(id));
            }
        }
        self.settle_barriers()?;
        Ok(Flow::Dispersed)
    }

    /// Opens every barrier at which enough warps have arrived.
    pub(super) fn settle_barriers(&mut self) -> Step {
        for id in 0..self.barriers.len() {
            while let Some(warps) = self.quorum(id) {
                self.open_barrier(id, warps)?;
            }
        }
        Ok(())
    }

    /// The warps that pass a barrier now, if any do.
    fn quorum(&self, id: usize) -> Option<u32> {
        let Arrivals {
            lanes, expected, ..
        } = &self.barriers[id];
        let whole = lanes
            .warps()
            .filter(|&warp| self.live.warp(warp) & !lanes.warp(warp) == 0);
        let wanted = if *expected == 0 {
            WARP
        } else {
            *expected as usize
        };
        let warps = whole
            .take(wanted)
            .fold(0u32, |warps, warp| warps | 1 << warp);
        let live = self.live.warp_bits();
        let none_to_come =
            live & !warps == 0 && (*expected == 0 || live != self.grid.shape.all.warp_bits());
        (warps != 0 && (warps.count_ones() == *expected || none_to_come)).then_some(warps)
    }

    fn open_barrier(&mut self, id: usize, warps: u32) -> Step {
        let arrivals = &mut self.barriers[id];
        let arrived = arrivals.lanes.in_warps(warps);
        arrivals.lanes.remove(&arrived);
        let votes = arrivals.votes.split_off(&arrived);
        let mut released = Mask::default();
        for waiter in self
            .waiting
            .iter()
            .filter(|waiter| waiter.cause == Wait::Barrier(id))
        {
            released.add(&waiter.group.lanes.in_warps(warps));
        }
        self.notify(|| Event::Pass {
            id,
            arrived: &arrived,
            released: &released,
        })?;
        let (count, all) = (votes.count(), votes == arrived);
        self.release(
            Wait::Barrier(id),
            &released,
            |instruction, _| match instruction.op {
                Op::Barrier(Barrier {
                    kind: BarrierKind::All,
                    ..
                }) => [all.into(), 0],
                Op::Barrier(Barrier {
                    kind: BarrierKind::Any,
                    ..
                }) => [(count > 0).into(), 0],
                _ => [count.into(), 0],
            },
        );
        Ok(())
    }

    pub(super) fn describe_barrier(&self, id: usize) -> String {
        let Arrivals {
            lanes, expected, ..
        } = &self.barriers[id];
        let expected = if *expected == 0 {
            self.live.count()
        } else {
            expected * WARP as u32
        };
        format!(
            "for barrier {id}, which {} of {expected} threads have reached",
            lanes.count()
        )
    }
}
