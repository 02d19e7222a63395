//! Explains a deadlock.

use super::BarrierState;
use super::block::Block;
use super::groups::{Wait, Waiter};
use crate::ir::{Alu, Instruction, MemoryOrder, Op};
use crate::types::Space;
use crate::{Report, ReportKind};

/// The most groups that the report of a deadlock describes in one block.
const MAX_REPORTED_GROUPS: usize = 8;

/// Explains why no thread of the block can go on.
#[cold]
pub(super) fn report(block: &mut Block<'_>) -> Box<Report> {
    let leaders: Vec<_> = block
        .groups
        .yielded()
        .iter()
        .map(|group| {
            let code = &block.function_of(group.frame).code;
            (
                group.lanes.first(),
                polls_barrier(&code[group.pc as usize..]),
            )
        })
        .collect();
    let polls: Vec<_> = leaders
        .iter()
        .map(|&(lane, is_barrier)| describe_poll(block, lane, is_barrier))
        .collect();
    let spinners = block.groups.yielded().iter().zip(polls);
    let waiters =
        block
            .groups
            .waiting()
            .iter()
            .filter_map(|Waiter { group, cause }| match *cause {
                Wait::Barrier(id) => Some((group, block.barriers.describe(id, &block.live))),
                Wait::Collective => Some((group, block.exchange.describe(group.lanes.first()))),
                Wait::Warpgroup => Some((group, "for all 128 threads of a warpgroup".to_owned())),
                Wait::Cluster => Some((group, super::cluster::describe_wait(block))),
                Wait::Call(_) => None,
            });
    let mut stuck: Vec<_> = spinners.chain(waiters).collect();
    stuck.sort_unstable_by_key(|(group, _)| group.lanes.first());
    let notes = stuck
        .iter()
        .take(MAX_REPORTED_GROUPS)
        .map(|(group, cause)| {
            let [x, y, z] = block.thread(group.lanes.first());
            let location = block
                .grid
                .program
                .location(block.function_of(group.frame), group.pc);
            match group.lanes.count() - 1 {
                0 => format!("thread ({x}, {y}, {z}) waits at {location} {cause}"),
                others => {
                    format!("thread ({x}, {y}, {z}) and {others} more wait at {location} {cause}")
                }
            }
        });
    let notes = notes.collect();
    let collective = block
        .groups
        .waiting()
        .iter()
        .find(|waiter| waiter.cause == Wait::Collective);
    let (kind, message, culprit) = match collective.filter(|_| block.groups.yielded().is_empty()) {
        Some(waiter) => (
            ReportKind::Barrier,
            "a warp operation's mask names a lane that never arrives with that mask",
            &waiter.group,
        ),
        None => (
            ReportKind::Deadlock,
            "no thread can make progress",
            stuck[0].0,
        ),
    };
    let frame = culprit.frame;
    let pc = culprit.pc;
    let lane = culprit.lanes.first();
    block.switch_frame(frame);
    block.pc = pc;
    let mut report = block.fault(kind, lane, message);
    report.notes = notes;
    report
}

/// Whether the first poll in some code is a test of an `mbarrier`.
fn polls_barrier(code: &[Instruction]) -> bool {
    let is_poll = |op: &Op| matches!(op, Op::Load(access) if access.order != MemoryOrder::Weak);
    let poll = code.windows(2).find(|pair| is_poll(&pair[0].op));
    poll.is_some_and(|pair| matches!(pair[1].op, Op::Compute(Alu::BarrierPhaseIsOver(_))))
}

/// Says what the current phase of an `mbarrier` lacks.
fn describe_phase(state: BarrierState) -> String {
    match (state.pending_bytes(), state.pending_arrivals()) {
        (0, 1) => "lacks 1 arrival".to_owned(),
        (0, arrivals) => format!("lacks {arrivals} arrivals"),
        (bytes @ 1.., _) => format!("expects {bytes} bytes more than its copies bring"),
        (bytes, _) => format!("gets {} bytes more than it expects", -bytes),
    }
}

/// Says what a spinning lane waits for.
fn describe_poll(block: &mut Block<'_>, lane: usize, is_barrier: bool) -> String {
    let address = block.progress.addresses.get(lane).copied().unwrap_or(0);
    match block.memory.look_up(&mut block.frames, address) {
        Some(segment) => {
            let offset = address - segment.start;
            let name = block.describe(&segment);
            let fits = segment.holds(address, BarrierState::BYTES.into());
            if is_barrier && fits && segment.space == Space::Shared {
                let phase = describe_phase(block.barrier_state(&segment, address));
                return format!("for the mbarrier at offset {offset} of {name}, which {phase}");
            }
            format!("for a change at offset {offset} of {name}")
        }
        None => "for memory to change".to_owned(),
    }
}
