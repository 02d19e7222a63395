//! Finds the loads that only seed a compare-and-swap loop. Such a loop has one of two forms:
//!
//! ```text
//! old = *p;                                   do {
//! do {                                            old = *p;
//!     guess = old;                            } while (cas(p, old, f(old)) != old);
//!     old = cas(p, guess, f(guess));
//! } while (old != guess);
//! ```
//!
//! In both, a failed swap replaces everything that was computed from the load. A loop that keeps
//! any of it, or a swap that is not tried again, can lose an update, and so is not marked. The load
//! may decide whether the loop runs at all, as in the usual atomic maximum of floats.

use std::collections::HashSet;
use std::ops::Range;

use super::{Loops, WINDOW, writes};
use crate::ir::{Function, Instruction, Op, Reg, Update};

pub(super) fn mark_seeds(function: &mut Function, loops: &Loops) {
    let code = &function.code;
    let mut last_uses = vec![0; function.registers.len()];
    for (pc, at) in code.iter().enumerate() {
        // Copies after a loop only merge its result with that of the path around it.
        if !matches!(at.op, Op::Move) {
            at.src.iter().for_each(|reg| last_uses[reg.index()] = pc);
        }
    }
    let search = Search {
        code,
        loops,
        last_uses,
    };
    let mut next_swap = usize::MAX;
    let mut seeds = Vec::new();
    for (pc, at) in code.iter().enumerate().rev() {
        if is_swap(at) {
            next_swap = pc;
        } else if matches!(at.op, Op::Load(_)) && next_swap - pc <= WINDOW && search.is_seed(pc) {
            seeds.push(pc);
        }
    }
    for pc in seeds {
        function.code[pc].origin.role.seeds_swap = true;
    }
}

struct Search<'f> {
    code: &'f [Instruction],
    loops: &'f Loops,
    /// The last instruction that reads each register, other than to copy it.
    last_uses: Vec<usize>,
}

impl Search<'_> {
    fn is_seed(&self, load: usize) -> bool {
        let mut seeded = Derived::from(&self.code[load]);
        for (pc, at) in self.code.iter().enumerate().skip(load + 1).take(WINDOW) {
            let body = self.loops.around(pc);
            if let Some(body) = body.clone().filter(|body| body.start == pc)
                && self.retries_with_result(body, &seeded)
            {
                return true;
            }
            if !seeded.is_read_by(at) {
                continue;
            }
            match at.op {
                Op::Compute(_) | Op::Move | Op::Branch(_) => {}
                _ if !is_swap(at) || !seeded.contains(expected(at)) => return false,
                _ if body.is_some_and(|body| self.retries_with_load(body, load, pc)) => {
                    return true;
                }
                // The compiler may have peeled the first try off the loop.
                _ => {}
            }
            seeded.0.extend(&at.dst);
        }
        false
    }

    /// Whether a loop has the first form, given the registers that are `seeded` when it starts.
    fn retries_with_result(&self, body: Range<usize>, seeded: &Derived) -> bool {
        let code = &self.code[body.clone()];
        let first_try = seeded.clone().through(code);
        let is_seeded = |at: &&Instruction| is_swap(at) && first_try.contains(expected(at));
        let Some(swap) = code.iter().find(is_seeded) else {
            return false;
        };
        // The second pass follows the result round the loop.
        let refreshed = Derived::from(swap).through(code).through(code);
        let is_stale =
            |&reg: &Reg| !refreshed.contains(reg) && self.last_uses[reg.index()] >= body.start;
        refreshed.contains(expected(swap)) && !seeded.0.iter().any(is_stale)
    }

    /// Whether a loop has the second form.
    fn retries_with_load(&self, body: Range<usize>, load: usize, swap: usize) -> bool {
        let address = self.code[swap].src[0];
        if !body.contains(&load) || writes(&self.code[body.clone()], address) {
            return false;
        }
        let rest = &self.code[swap..body.end];
        let result = Derived::from(&self.code[swap]).through(rest);
        rest.iter().any(|at| {
            let leaves = |&target: &u32| !body.contains(&(target as usize));
            matches!(at.op, Op::Branch(targets) if targets.iter().any(leaves))
                && result.is_read_by(at)
        })
    }
}

/// The registers whose values were computed from one instruction's results.
#[derive(Clone)]
struct Derived(HashSet<Reg>);

impl Derived {
    fn from(instruction: &Instruction) -> Self {
        Self(instruction.dst.iter().copied().collect())
    }

    fn through(mut self, code: &[Instruction]) -> Self {
        for at in code {
            if matches!(at.op, Op::Compute(_) | Op::Move) && self.is_read_by(at) {
                self.0.extend(&at.dst);
            }
        }
        self
    }

    fn contains(&self, reg: Reg) -> bool {
        self.0.contains(&reg)
    }

    fn is_read_by(&self, instruction: &Instruction) -> bool {
        instruction.src.iter().any(|&reg| self.contains(reg))
    }
}

fn is_swap(instruction: &Instruction) -> bool {
    matches!(instruction.op, Op::Atomic(_, Update::CompareExchange))
}

fn expected(swap: &Instruction) -> Reg {
    swap.src[1]
}
