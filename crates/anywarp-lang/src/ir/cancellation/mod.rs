//! Ends the waits that a panicked thread would leave open for ever.
//!
//! A thread that panics exits, since `trap` would destroy the context. The hardware then releases
//! `bar_sync`, `cluster_sync` and a warp's collectives, but nothing else. So in a kernel that can both
//! panic and wait, the other waits become *cancellation points*. A thread that is cancelled *stops* as
//! one that panicked does. It never goes on with the data that it waited for.
//!
//! | a thread that waits | is cancelled |
//! |---|---|
//! | for an `Mbarrier`, or in a loop that polls with atomics | after many retries, by the launch's report of the panic |
//! | at a named barrier | before or after it, by flags in shared memory, once a warp that has had a panic has ended |
//!
//! The report is in host memory, where every block can see it, but reading it takes microseconds. So
//! a wait that succeeds at once does nothing new, and one that retries only counts, for a long time.
//!
//! # The last thread of a warp
//!
//! Three jobs need a thread that outlives the others. A stopped thread cannot simply stay, because the
//! rest of its warp may be waiting for it at a shuffle. So each warp counts its threads in shared
//! memory as they end, and the last one does these, the second and third only after a panic:
//!
//! 1. A warp that exits does not give its registers to those that wait in `setmaxnreg.inc`. So the
//!    thread gives them up first.
//! 2. Warps that were already at a named barrier cannot be cancelled. They have noted which one it is,
//!    and the thread arrives there until they have all passed.
//! 3. Other blocks of the cluster may still use this block's shared memory, which is a fault once the
//!    block has ended. So the block's last thread passes the cluster's barrier more often than any
//!    other thread can before it ends or is cancelled.
//!
//! A `wgmma` goes on without some lanes of a warp, but not without a whole warp. So the four warps of a
//! warpgroup are cancelled together where they wait together, and not for the loss of single lanes.
//!
//! This file chooses the cancellation points, and `print` writes their PTX.

mod print;

use std::collections::HashSet;
use std::mem;

pub(super) use self::print::{CANCELLATION_REGISTERS, repeat_until_true};
use super::loops::{Loop, find_loops};
use super::passes::input_registers;
use super::{AsmKind, Block, Class, Code, Effect, Exit, Instruction, Opcode, Operand};
use super::{Location, PtxType, Register, Space, SymbolId};
use crate::scalar::Scalar;

/// The count of retries at which a thread reads the launch's report.
const POLL_LIMIT: u32 = 4096;
/// The retries from one such read to the next. The CPU device knows a deadlock by a state that
/// repeats, and remembers only a few hundred.
const POLL_PERIOD: u32 = 128;

/// The shared memory of each warp: a count of its threads with a flag, and its named barrier.
const WARP_STATE_BYTES: u64 = 8;

/// A wait that ends if some thread has panicked.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CancellationPoint {
    /// Repeats an [`AsmKind::UntilTrue`].
    Retry(Box<Opcode>),
    /// Counts in its one register, and reads the report once in `period` times.
    Poll { period: u32 },
    /// Its inputs are the barrier's id and its number of threads.
    NamedBarrier,
}

/// What a kernel's threads do when they stop or end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cancellation {
    /// The array and the offset of the warps' states, if their last threads have work to do.
    warp_states: Option<(SymbolId, u64)>,
    moves_registers: bool,
    /// A bit for each named barrier at which a warp may wait.
    barrier_ids: u16,
    /// How often the last thread of a block that has stopped passes the cluster's barrier.
    cluster_rounds: u32,
    has_bulk_loads: bool,
}

impl Cancellation {
    pub(super) fn uses_dynamic_shared(self) -> bool {
        matches!(self.warp_states, Some((SymbolId::DynamicShared, _)))
    }
}

/// The shared memory that [`add_cancellation`] needs, if it needs any.
pub(crate) fn warp_state_bytes(code: &Code, threads: u32) -> Option<u64> {
    let needs_last_thread = |it: &Opcode| is_named_barrier(it) || reaches_other_blocks(it);
    (moves_registers(code) || may_panic(code) && code.opcodes().any(needs_last_thread))
        .then(|| WARP_STATE_BYTES * u64::from(threads.div_ceil(32)))
}

pub(crate) fn add_cancellation(code: &mut Code, warp_states: Option<(SymbolId, u64)>) {
    if warp_states.is_none() && !may_panic(code) {
        return;
    }
    let loops = find_loops(code);
    for found in &loops {
        if let Some(location) = spin_in(code, found) {
            poll_at_header(code, found, location);
        }
    }
    let shares_memory = code.opcodes().any(reaches_other_blocks);
    let cluster_rounds = match shares_memory {
        true => bound_cluster_barriers(code, &loops),
        false => 0,
    };
    let barrier_ids = barrier_ids(code);
    for instruction in code.blocks.iter_mut().flat_map(|it| &mut it.instructions) {
        let point = match &instruction.opcode {
            test if test.is_asm(AsmKind::UntilTrue) => {
                CancellationPoint::Retry(test.clone().into())
            }
            other if is_named_barrier(other) => CancellationPoint::NamedBarrier,
            _ => continue,
        };
        instruction.opcode = cancellable(point, &mut code.replays);
    }
    let waits = |it: &Opcode| matches!(it, Opcode::Cancellable { .. } | Opcode::Warpgroup(_));
    if warp_states.is_some() || code.opcodes().any(waits) {
        let is_bulk_load = |text: &str| text.contains("mbarrier::complete_tx");
        let has_bulk_loads = code.opcodes().any(|it| it.statements().any(is_bulk_load));
        code.cancellation = Some(Cancellation {
            warp_states,
            moves_registers: moves_registers(code),
            barrier_ids,
            cluster_rounds,
            has_bulk_loads,
        });
    }
}

fn may_panic(code: &Code) -> bool {
    code.opcodes()
        .any(|it| it.effect() == Effect::Exit || it.needs_whole_warp())
}

fn moves_registers(code: &Code) -> bool {
    code.opcodes().any(Opcode::moves_registers)
}

fn is_named_barrier(opcode: &Opcode) -> bool {
    opcode.statements().eq(["bar.sync $0, $1"])
}

fn barrier_ids(code: &Code) -> u16 {
    let instructions = || code.blocks.iter().flat_map(|block| &block.instructions);
    let constant = |id: Register| {
        let mut copies = instructions().filter(|it| matches!(it.opcode, Opcode::Copy(_)));
        copies.find(|it| it.results == [id])?.inputs[0].constant()
    };
    let barriers = instructions().filter(|it| is_named_barrier(&it.opcode));
    let ids = barriers.map(|it| it.inputs[0].register().and_then(constant));
    ids.fold(0, |all, id| all | id.map_or(u16::MAX, |id| 1 << id))
}

fn reaches_other_blocks(opcode: &Opcode) -> bool {
    let is_remote = |it: &str| it.starts_with("mapa") || it.contains("multicast::cluster");
    opcode.statements().any(is_remote)
}

/// Whether its result is meant to change when another thread writes.
fn observes_other_threads(opcode: &Opcode) -> bool {
    const POLLS: [&str; 6] = [
        "atom.",
        "ld.acquire",
        "ld.relaxed",
        "ld.volatile",
        "mbarrier.test_wait",
        "mbarrier.try_wait",
    ];
    !opcode.is_asm(AsmKind::UntilTrue) && POLLS.iter().any(|it| opcode.has_statement(it))
}

/// A cancelled thread leaves by a replay of its own, to which later passes can add.
fn cancellable(point: CancellationPoint, replays: &mut Vec<Vec<Instruction>>) -> Opcode {
    replays.push(Vec::new());
    let replay = replays.len() - 1;
    Opcode::Cancellable { point, replay }
}

/// Where the loop polls, if the result can decide a branch in it, perhaps by way of the block's memory.
fn spin_in(code: &Code, found: &Loop) -> Option<Location> {
    let instructions = || found.instructions(code);
    let polls = instructions().filter(|it| observes_other_threads(&it.opcode));
    let location = polls.clone().next()?.location;
    let mut polled: HashSet<Register> = polls.flat_map(|it| it.results.clone()).collect();
    let mut known = 0;
    while mem::replace(&mut known, polled.len()) < polled.len() {
        for instruction in instructions() {
            if input_registers(instruction).any(|it| polled.contains(&it)) {
                polled.extend(&instruction.results);
            }
        }
    }
    let is_polled = |value: &Operand| value.register().is_some_and(|it| polled.contains(&it));
    let keeps_polled = |it: &Instruction| {
        matches!(it.opcode.stores_to(), Some(Space::Shared | Space::Local))
            && it.inputs[1..].iter().any(is_polled)
    };
    let is_steered = |block: &Block| matches!(block.exit, Exit::Branch { condition, .. } if polled.contains(&condition));
    (found.blocks(code).any(is_steered) || instructions().any(keeps_polled)).then_some(location)
}

fn poll_at_header(code: &mut Code, found: &Loop, location: Location) {
    let count = code.register(Class::Bits32);
    for &id in &found.entries {
        code.blocks[id].instructions.push(zero(count, location));
    }
    let poll = poll(code, count, POLL_PERIOD, location);
    code.blocks[found.header].instructions.insert(0, poll);
}

/// Polls after each wait for the cluster's barrier that is in a loop. Returns a number of such waits
/// that no thread can reach once a panic has been reported.
fn bound_cluster_barriers(code: &mut Code, loops: &[Loop]) -> u32 {
    let count = code.register(Class::Bits32);
    let mut outside_loops = 0;
    let mut last_poll = None;
    for id in 0..code.blocks.len() {
        for instruction in mem::take(&mut code.blocks[id].instructions) {
            let is_wait = instruction.opcode.has_statement("barrier.cluster.wait");
            let location = instruction.location;
            code.blocks[id].instructions.push(instruction);
            if is_wait && loops.iter().any(|it| it.members.contains(&id)) {
                let poll = poll(code, count, POLL_LIMIT, location);
                code.blocks[id].instructions.push(poll);
                last_poll = Some(location);
            } else if is_wait {
                outside_loops += 1;
            }
        }
    }
    let Some(location) = last_poll else {
        return outside_loops + 1;
    };
    code.blocks[0].instructions.insert(0, zero(count, location));
    // The second period allows for a report that is still on its way.
    outside_loops + 2 * POLL_LIMIT
}

fn zero(count: Register, location: Location) -> Instruction {
    Instruction {
        opcode: Opcode::EdgeMove(PtxType::U32),
        results: vec![count],
        inputs: vec![Operand::integer(Scalar::U32, 0)],
        location,
    }
}

fn poll(code: &mut Code, count: Register, period: u32, location: Location) -> Instruction {
    Instruction {
        opcode: cancellable(CancellationPoint::Poll { period }, &mut code.replays),
        results: vec![count],
        inputs: vec![Operand::Register(count, Scalar::U32)],
        location,
    }
}
