//! Finds the atomics that take a ticket with no fence after it, as in a "last block" reduction.
//!
//! A ticket counts, and is taken once. So an exchange or a swap is none, since it takes a lock; nor
//! is an addition of zero, or one that a loop repeats at one address, since those poll. Code that
//! waits may well have read the data before, and then it does need the fence to see new values.

use super::{Loops, WINDOW, writes};
use crate::ir::{Function, Instruction, MemoryOrder, Op, Scope, Update};
use crate::types::Space;

pub(super) fn mark_tickets(function: &mut Function, loops: &Loops) {
    for pc in 0..function.code.len() {
        function.code[pc].origin.role.takes_ticket = is_ticket(function, loops, pc);
    }
}

fn is_ticket(function: &Function, loops: &Loops, pc: usize) -> bool {
    let code = &function.code;
    let Instruction { op, dst, src, .. } = &code[pc];
    let Op::Atomic(access, update) = op else {
        return false;
    };
    let counts = match update {
        Update::Add => function.registers[src[1].index()].constant != Some(0),
        Update::Increment | Update::Decrement => true,
        _ => false,
    };
    let repeats = |body| !writes(&code[body], src[0]);
    counts
        && access.element.is_integer()
        && matches!(access.order, MemoryOrder::Relaxed | MemoryOrder::Release)
        && !dst.is_empty()
        && !loops.around(pc).is_some_and(repeats)
        && !starts_with_fence(&code[pc + 1..])
}

/// Whether a fence for the device comes before any access to global memory. The ticket then needs
/// no mark, and is cheaper to check without one.
fn starts_with_fence(code: &[Instruction]) -> bool {
    let mut verdicts = code.iter().take(WINDOW).filter_map(|at| match at.op {
        Op::Fence(scope) if scope >= Scope::Device => Some(true),
        Op::Load(access) | Op::Store(access) => {
            matches!(access.space, Space::Global | Space::Generic).then_some(false)
        }
        _ => None,
    });
    verdicts.next().unwrap_or(false)
}
