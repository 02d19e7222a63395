//! Finds the idioms that break only the letter of the memory model, and marks their instructions'
//! [`Role`](crate::ir::Role)s. `check::benign` says why each of them is safe.
//!
//! The passes run when the blocks are in their final order, in which each loop is contiguous, and
//! while each value still has a register of its own. None looks further than [`WINDOW`] from an
//! instruction, so loading stays linear.

mod exchange;
mod reduction;
mod swap_loop;
mod ticket;

use std::ops::Range;

use super::flow::BasicBlock;
use crate::ir::{Function, Instruction, Op, Reg};

/// The most instructions that an idiom may span.
const WINDOW: usize = 256;

pub(super) fn mark(function: &mut Function, blocks: &[BasicBlock]) {
    let has = |is_wanted: fn(&Op) -> bool| function.code.iter().any(|at| is_wanted(&at.op));
    let has_atomics = has(|op| matches!(op, Op::Atomic(..)));
    let has_collectives = has(|op| matches!(op, Op::Collective(_)));
    if has_atomics {
        let loops = Loops::find(blocks);
        swap_loop::mark_seeds(function, &loops);
        ticket::mark_tickets(function, &loops);
    }
    if has_collectives {
        exchange::mark_exchanged_loads(function, blocks);
        reduction::mark_reduced_stores(function);
    }
}

/// The instructions of the innermost loop around each instruction.
struct Loops(Vec<Option<Range<usize>>>);

impl Loops {
    fn find(blocks: &[BasicBlock]) -> Self {
        let mut ends = vec![None; blocks.len()];
        for (index, block) in blocks.iter().enumerate() {
            for &header in block.successors.iter().filter(|&&next| next <= index) {
                ends[header] = Some(block.code.end);
            }
        }
        let mut open: Vec<Range<usize>> = Vec::new();
        let mut innermost = Vec::new();
        for (block, end) in blocks.iter().zip(ends) {
            while open.pop_if(|body| body.end <= block.code.start).is_some() {}
            open.extend(end.map(|end| block.code.start..end));
            innermost.resize(block.code.end, open.last().cloned());
        }
        Self(innermost)
    }

    /// The innermost loop around an instruction, unless it is too long to be an idiom.
    fn around(&self, pc: usize) -> Option<Range<usize>> {
        self.0[pc].clone().filter(|body| body.len() <= WINDOW)
    }
}

/// Whether any of these instructions writes a register.
fn writes(code: &[Instruction], reg: Reg) -> bool {
    code.iter().any(|at| at.dst.contains(&reg))
}
