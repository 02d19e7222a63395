//! The sixteen barriers of a block.
//!
//! A barrier counts whole warps, and a warp has arrived once all of its threads that have not exited
//! have: see the PTX ISA's section "Parallel Synchronization and Communication Instructions: bar,
//! barrier".

use super::block::{Block, ExecResult};
use super::groups::Wait;
use super::interpret::Continuation;
use super::mask::{Mask, WARP};
use super::observer::Event;
use crate::ReportKind;
use crate::ir::{Barrier, BarrierKind, Op, Reg};

const BARRIERS: u64 = 16;

/// The barriers up to the highest used so far.
#[derive(Default)]
pub(super) struct Barriers(Vec<Arrivals>);

#[derive(Default)]
struct Arrivals {
    lanes: Mask,
    /// Those whose predicate held, for a reduction.
    votes: Mask,
    /// Warps expected; 0 for all.
    expected: u32,
    /// After a panic, one thread arrives again and again, unaligned, until the others have passed. A GPU
    /// counts each time, and here the first opens the barrier.
    is_forced: bool,
}

impl Barriers {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    /// `threads` is how many the barrier expects, or 0 for all.
    fn arrive(&mut self, id: usize, lanes: &Mask, votes: &Mask, threads: u64) {
        if self.0.len() <= id {
            self.0.resize_with(id + 1, Arrivals::default);
        }
        let arrivals = &mut self.0[id];
        arrivals.lanes.add(lanes);
        arrivals.votes.add(votes);
        arrivals.expected = (threads / WARP as u64) as u32;
    }

    /// The warps that pass a barrier now, if any do.
    fn quorum(&self, id: usize, live: &Mask, all: &Mask) -> Option<u32> {
        let Arrivals {
            lanes,
            expected,
            is_forced,
            ..
        } = &self.0[id];
        let whole = lanes
            .warps()
            .filter(|&warp| live.warp(warp) & !lanes.warp(warp) == 0);
        let wanted = if *expected == 0 || *is_forced {
            WARP
        } else {
            *expected as usize
        };
        let warps = whole
            .take(wanted)
            .fold(0u32, |warps, warp| warps | 1 << warp);
        let live = live.warp_bits();
        let none_to_come = live & !warps == 0 && (*expected == 0 || live != all.warp_bits());
        (warps != 0 && (warps.count_ones() == *expected || none_to_come || *is_forced))
            .then_some(warps)
    }

    /// Takes these warps' lanes out of a barrier. Returns them, and those whose predicate held.
    fn open(&mut self, id: usize, warps: u32) -> (Mask, Mask) {
        let arrivals = &mut self.0[id];
        let arrived = arrivals.lanes.in_warps(warps);
        arrivals.lanes.remove(&arrived);
        arrivals.is_forced = false;
        let votes = arrivals.votes.split_off(&arrived);
        (arrived, votes)
    }

    pub(super) fn describe(&self, id: usize, live: &Mask) -> String {
        let Arrivals {
            lanes, expected, ..
        } = &self.0[id];
        let expected = if *expected == 0 {
            live.count()
        } else {
            expected * WARP as u32
        };
        format!(
            "for barrier {id}, which {} of {expected} threads have reached",
            lanes.count()
        )
    }
}

#[inline(never)]
pub(super) fn execute(
    block: &mut Block<'_>,
    barrier: Barrier,
    src: &[Reg],
) -> ExecResult<Continuation> {
    if let (Some(id @ ..BARRIERS), Some(0)) = (
        block.registers.uniform(src[0]),
        block.registers.uniform(src[1]),
    ) && barrier.kind == BarrierKind::Sync
        && !block.groups.is_seeded()
        && block.is_alone()
    {
        if block.observer.is_some() {
            let id = id as usize;
            let lanes = &block.live.clone();
            block.notify(|| Event::Arrive {
                id,
                barrier,
                lanes,
                whole_block: true,
            })?;
            block.notify(|| Event::Pass {
                id,
                arrived: lanes,
                released: lanes,
            })?;
        }
        return Ok(Continuation::Next);
    }
    let mut votes = Mask::default();
    if let Some(&predicate) = src.get(2) {
        let lanes = block
            .registers
            .active
            .lanes()
            .filter(|&lane| block.registers.lane(predicate, lane) != 0);
        lanes.for_each(|lane| votes.insert(lane));
    }
    for (id, lanes) in block.registers.partition(src[0]) {
        let threads = block.registers.lane(src[1], lanes.first());
        if id >= BARRIERS || !threads.is_multiple_of(WARP as u64) {
            let message = format!(
                "barrier {id} for {threads} threads: barriers are 0 to 15, and count whole warps"
            );
            return Err(block.fault(ReportKind::IllegalInstruction, lanes.first(), message));
        }
        let id = id as usize;
        block.notify(|| Event::Arrive {
            id,
            barrier,
            lanes: &lanes,
            whole_block: threads == 0,
        })?;
        block
            .barriers
            .arrive(id, &lanes, &votes.split_off(&lanes), threads);
        if barrier.kind == BarrierKind::Arrive {
            block.barriers.0[id].is_forced |= !barrier.aligned && block.grid.abandoned.is_set();
            block.groups.make_ready(block.group_at(block.pc + 1, lanes));
        } else {
            block.wait(lanes, Wait::Barrier(id));
        }
    }
    settle_barriers(block)?;
    Ok(Continuation::Dispersed)
}

/// Opens every barrier at which enough warps have arrived.
pub(super) fn settle_barriers(block: &mut Block<'_>) -> ExecResult {
    for id in 0..block.barriers.0.len() {
        while let Some(warps) = block
            .barriers
            .quorum(id, &block.live, &block.grid.shape.all)
        {
            open_barrier(block, id, warps)?;
        }
    }
    Ok(())
}

fn open_barrier(block: &mut Block<'_>, id: usize, warps: u32) -> ExecResult {
    let (arrived, votes) = block.barriers.open(id, warps);
    let mut released = Mask::default();
    for waiter in block
        .groups
        .waiting()
        .iter()
        .filter(|waiter| waiter.cause == Wait::Barrier(id))
    {
        released.add(&waiter.group.lanes.in_warps(warps));
    }
    block.notify(|| Event::Pass {
        id,
        arrived: &arrived,
        released: &released,
    })?;
    let count = votes.count();
    let all = votes == arrived;
    block.release(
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
