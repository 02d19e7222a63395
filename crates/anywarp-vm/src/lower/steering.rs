//! Finds the registers that may decide whether a thread leaves a loop.
//!
//! The watchdog calls it a deadlock when these *steering* registers stand still. A count of spins
//! that is only stored afterwards does not steer, and so may go on changing.
//!
//! # Design
//!
//! This is a backward slice from the function's *effects*: its accesses, barriers, calls and exits.
//! An effect's operands steer, apart from a value that it stores to global memory, and so does
//! whatever they are computed from.
//!
//! In most functions every branch is taken to steer too. But a spin loop that backs off has
//! branches that choose only how long it sleeps:
//!
//! ```text
//! while (!*flag) {                      decides whether `flag` is loaded again, and so steers
//!     if (++spins < 16) continue;       both arms lead to the load, so `spins` does not steer
//!     t = clock();
//!     while (clock() - t < spins) {}    a delay loop: neither `t` nor the clock steers
//! }
//! ```
//!
//! So in a function that sleeps or reads the clock, a branch steers only if an effect, or a write
//! of a steering register, is control dependent on it (Ferrante, Ottenstein and Warren, 1987).
//! A thread in a delay loop then seems to stand still, however soon it will leave. The watchdog
//! allows for that: see [`BackOff::has_delay_loop`].

use smallvec::SmallVec;

use super::flow::BasicBlock;
use crate::ir::{BackOff, Function, Instruction, MemoryOrder, Op, Reg, Special};
use crate::types::Space;

/// The work allowed for control dependence, for each basic block. Past it, every branch steers,
/// which keeps loading linear.
const STEPS_PER_BLOCK: usize = 256;

/// Indices of basic blocks.
type Blocks = SmallVec<[usize; 2]>;

/// Returns whether each virtual register steers, and notes how the function backs off.
pub(super) fn analyse(function: &mut Function, blocks: &[BasicBlock]) -> Vec<bool> {
    let operations = || function.code.iter().map(|instruction| &instruction.op);
    // Most functions never spin, and are quicker to load without the question.
    if !operations().any(may_wait) {
        return vec![true; function.registers.len()];
    }
    let may_back_off = operations().any(|op| matches!(op, Op::Sleep) || reads_clock(op));
    let controllers = may_back_off.then(|| controllers(blocks)).flatten();
    let mut slice = Slice::new(function, blocks, controllers);
    slice.add_effects();

    let clock_steers = function.code.iter().any(|Instruction { op, dst, .. }| {
        reads_clock(op) && dst.iter().any(|reg| slice.steers[reg.index()])
    });
    let back_off = BackOff {
        ignores_clock: !clock_steers,
        has_delay_loop: slice.has_delay_loop(),
    };
    let steers = slice.steers;
    function.back_off = back_off;
    steers
}

fn may_wait(op: &Op) -> bool {
    match op {
        Op::Load(access) => access.order != MemoryOrder::Weak,
        op => matches!(op, Op::Atomic(..) | Op::Sleep | Op::Call(_)),
    }
}

fn reads_clock(op: &Op) -> bool {
    matches!(op, Op::Special(Special::Time(_)))
}

/// The part of a function that decides which effects it has.
struct Slice<'f> {
    code: &'f [Instruction],
    blocks: &'f [BasicBlock],
    /// For each block, those whose branches decide whether it runs. `None` if all branches count.
    controllers: Option<Vec<Blocks>>,
    steers: Vec<bool>,
    /// Whether it matters that each block runs.
    is_needed: Vec<bool>,
    pending: Vec<Need>,
}

enum Need {
    Value(Reg),
    Block(usize),
}

impl<'f> Slice<'f> {
    fn new(
        function: &'f Function,
        blocks: &'f [BasicBlock],
        controllers: Option<Vec<Blocks>>,
    ) -> Self {
        Self {
            code: &function.code,
            blocks,
            controllers,
            steers: vec![false; function.registers.len()],
            is_needed: vec![false; blocks.len()],
            pending: Vec::new(),
        }
    }

    /// Adds every effect, and all that it depends on.
    fn add_effects(&mut self) {
        // For each register, the block and the sources of each instruction that writes it.
        let mut writes = vec![SmallVec::<[(usize, &[Reg]); 1]>::new(); self.steers.len()];
        for (block, BasicBlock { code, .. }) in self.blocks.iter().enumerate() {
            for Instruction { op, dst, src, .. } in &self.code[code.clone()] {
                match op {
                    Op::Compute(_) | Op::Move | Op::Special(_) => {
                        for reg in dst {
                            writes[reg.index()].push((block, src));
                        }
                    }
                    Op::Sleep | Op::Jump(_) => {}
                    Op::Branch(_) if self.controllers.is_some() => {}
                    // Such a store counts as progress. Any other may carry a value that steers.
                    Op::Store(access) if access.space == Space::Global => {
                        need(&mut self.pending, block, &src[..1]);
                    }
                    _ => need(&mut self.pending, block, src),
                }
            }
        }
        while let Some(next) = self.pending.pop() {
            match next {
                Need::Value(reg) if !self.steers[reg.index()] => {
                    self.steers[reg.index()] = true;
                    for &(block, sources) in &writes[reg.index()] {
                        need(&mut self.pending, block, sources);
                    }
                }
                Need::Block(block) if !self.is_needed[block] => {
                    self.is_needed[block] = true;
                    for &controller in self.controllers.iter().flat_map(|all| &all[block]) {
                        let branch = &self.code[self.blocks[controller].code.end - 1];
                        need(&mut self.pending, controller, &branch.src);
                    }
                }
                Need::Value(_) | Need::Block(_) => {}
            }
        }
    }

    /// Whether some loop has a block that does nothing of note, and a branch that repeats it. A
    /// loop's blocks follow its header, so that branch is in the same block or a later one.
    fn has_delay_loop(&self) -> bool {
        let controllers = self.controllers.iter().flatten().enumerate();
        let mut idle = controllers.filter(|&(block, _)| !self.is_needed[block]);
        idle.any(|(block, controllers)| controllers.iter().any(|&branch| branch >= block))
    }
}

fn need(pending: &mut Vec<Need>, block: usize, registers: &[Reg]) {
    pending.push(Need::Block(block));
    pending.extend(registers.iter().copied().map(Need::Value));
}

/// For each block, those that it is control dependent on. Gives `None` if some block leads to no
/// exit, or if the work is too great.
fn controllers(blocks: &[BasicBlock]) -> Option<Vec<Blocks>> {
    let mut steps = STEPS_PER_BLOCK * blocks.len();
    let parents = post_dominators(blocks, &mut steps)?;
    let mut controllers = vec![Blocks::new(); blocks.len()];
    for (branch, BasicBlock { successors, .. }) in blocks.iter().enumerate() {
        for mut block in successors.iter().copied() {
            while block != parents[branch] {
                steps = steps.checked_sub(1)?;
                controllers[block].push(branch);
                block = parents[block];
            }
        }
    }
    Some(controllers)
}

/// Each block's immediate post-dominator, by the method of Cooper, Harvey and Kennedy (2001). The
/// index past the last block stands for leaving the function.
fn post_dominators(blocks: &[BasicBlock], steps: &mut usize) -> Option<Vec<usize>> {
    let exit = blocks.len();
    let only_exit = [exit];
    let successors = |block: usize| match blocks[block].successors.as_slice() {
        [] => &only_exit,
        some => some,
    };
    let mut predecessors = vec![Blocks::new(); exit + 1];
    for block in 0..exit {
        for &next in successors(block) {
            predecessors[next].push(block);
        }
    }
    // A breadth-first search back from the exit ranks each block after all that post-dominate it.
    // Its tree is the first guess, which the loop below moves towards the root.
    let mut order = vec![exit];
    let mut ranks = vec![None; exit + 1];
    let mut parents = vec![exit; exit + 1];
    ranks[exit] = Some(0);
    for index in 0..=exit {
        let block = *order.get(index)?;
        for &before in &predecessors[block] {
            if ranks[before].is_none() {
                ranks[before] = Some(order.len());
                parents[before] = block;
                order.push(before);
            }
        }
    }
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for &block in &order[1..] {
            let mut common = parents[block];
            for mut other in successors(block).iter().copied() {
                *steps = steps.checked_sub(1)?;
                while other != common {
                    *steps = steps.checked_sub(1)?;
                    if ranks[other] > ranks[common] {
                        other = parents[other];
                    } else {
                        common = parents[common];
                    }
                }
            }
            has_changed |= std::mem::replace(&mut parents[block], common) != common;
        }
    }
    Some(parents)
}
