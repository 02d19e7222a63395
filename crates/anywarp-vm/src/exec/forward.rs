//! Fuses a load with the arithmetic that reads it.
//!
//! Most loaded values are used once, a few instructions later. If the lanes' values lie in memory
//! just as they would in a row, there is no need to copy them: the load checks its addresses as
//! usual, and leaves only a pointer in its register. The reader's vector loop then reads memory.
//!
//! ```text
//! ld.global.f32 a, [x];     // checks the addresses, and copies nothing
//! ld.global.f32 b, [y];     // the same
//! fma.rn.f32    c, a, k, b; // one loop over x and y
//! ```
//!
//! This delays the read, so nothing in between may write memory, order it, or let other threads of
//! the block run. Faults are still raised by the load. With checks on, every load copies.

use super::link::{Action, Linked};
use super::mask::WARP;
use super::registers::Registers;
use super::segment::Segment;
use super::transfer::{CACHE_LINE, Stride};
use crate::ir::{Instruction, MemoryOrder, Op, Reg};
use crate::simd::prefetch;

/// The most instructions from a load to its reader, which keeps linking linear.
const MAX_DISTANCE: usize = 32;

/// Turns each load that may leave its values in memory into an [`Action::ForwardedLoad`].
pub(super) fn mark_loads(code: &[Instruction], linked: &mut [Linked]) {
    for (pc, load) in code.iter().enumerate() {
        if let (&Op::Load(access), &[result], Some(reader)) =
            (&load.op, load.dst.as_slice(), load.last_use)
            && let reader = reader as usize
            && (pc + 1..=pc + MAX_DISTANCE).contains(&reader)
            && matches!(&linked[reader].action, Action::Compute(compute) if compute.is_vectorised())
            && reads(&code[reader], result) == 1
            && code[pc + 1..reader]
                .iter()
                .all(|between| may_pass(between, result))
        {
            linked[pc].action = Action::ForwardedLoad(access);
        }
    }
}

/// How many sources of an instruction are this register. A value that is read twice is not
/// forwarded, since a store from another block could make the two reads differ.
fn reads(instruction: &Instruction, reg: Reg) -> usize {
    instruction.src.iter().filter(|&&src| src == reg).count()
}

/// Whether the read of a load's result can be put off until after an instruction.
fn may_pass(instruction: &Instruction, result: Reg) -> bool {
    let is_neutral = match instruction.op {
        Op::Compute(_) | Op::Move => true,
        Op::Load(access) => access.order == MemoryOrder::Weak,
        _ => false,
    };
    is_neutral && reads(instruction, result) == 0
}

/// Leaves the values of a marked load in memory, if they lie as in a row. Says whether it did.
#[inline(always)]
pub(super) fn try_load(
    registers: &mut Registers<'_>,
    segment: &Segment,
    stride: Stride,
    dst: Reg,
) -> bool {
    let size = if registers[dst].wide { 8 } else { 4 };
    let Some(origin) = stride.row_origin(size as i64, registers) else {
        return false;
    };
    // A vector loop reads whole warps, so their inactive lanes must be in the segment too.
    let warps = registers.active.warp_span();
    let start = origin + (warps.start * WARP * size) as isize;
    let bytes = warps.len() * WARP * size;
    let is_readable = segment.holds(segment.start.wrapping_add(start as u64), bytes as u64);
    if !is_readable || segment.needs_preparing || registers.protected.contains(dst) {
        return false;
    }
    if let Some(distance) = stride.prefetch_distance(bytes) {
        let ahead = segment.host.wrapping_offset(start.wrapping_add(distance));
        for line in 0..bytes / CACHE_LINE {
            prefetch(ahead.wrapping_add(line * CACHE_LINE));
        }
    }
    // SAFETY: the segment holds the active warps, and lasts while the block runs. `mark_loads` has
    // found that the only reader is a vector loop in the same basic block.
    unsafe { registers.leave_in_memory(dst, segment.host.wrapping_offset(origin)) };
    true
}
