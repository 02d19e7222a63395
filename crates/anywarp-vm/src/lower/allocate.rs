//! Packs virtual registers into as few rows as possible, and records which are live where threads
//! can wait.
//!
//! Compilers give each value a register of its own. A row is up to 8 KiB, so without reuse a
//! kernel's registers would not stay in the nearest cache.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::flow::BasicBlock;
use super::steering;
use crate::ir::{Function, LiveSet, Pc, Reg, Slot};

/// The work allowed for liveness, for each instruction. Registers not analysed within it are
/// treated as live everywhere, which keeps loading linear.
const STEPS_PER_INSTRUCTION: usize = 64;

/// Instruction `i` reads at time `2 * i` and writes at `2 * i + 1`.
#[derive(Clone, Default)]
struct Life {
    /// The first and last times at which the register matters.
    span: Option<(usize, usize)>,
    /// Blocks that write it, and blocks that read it before writing it.
    written_in: SmallVec<[u32; 2]>,
    read_in: SmallVec<[u32; 2]>,
    is_everywhere: bool,
}

impl Life {
    fn cover(&mut self, time: usize) {
        let (first, last) = self.span.unwrap_or((time, time));
        self.span = Some((first.min(time), last.max(time)));
    }
}

pub(super) fn allocate(function: &mut Function, blocks: &[BasicBlock]) {
    let mut lives = uses(function, blocks);
    let live_in = propagate(function, blocks, &mut lives);
    let steers = steering::analyse(function, blocks);
    let rows = assign_rows(function, &lives);

    let mut everywhere = LiveSet::default();
    for (life, &row) in lives
        .iter()
        .zip(&rows)
        .filter(|(life, _)| life.is_everywhere)
    {
        everywhere.insert(row);
        function.undefined.extend(life.span.map(|_| row));
    }
    function.live_sets = vec![everywhere; blocks.len()];
    function.steering_sets = function.live_sets.clone();
    for (block, reg) in live_in {
        if steers[reg.index()] {
            function.steering_sets[block as usize].insert(rows[reg.index()]);
        }
        function.live_sets[block as usize].insert(rows[reg.index()]);
        function
            .undefined
            .extend((block == 0).then_some(rows[reg.index()]));
    }
    for (index, block) in blocks.iter().enumerate() {
        // A jump after a barrier or a call is a place to wait too, with its target's registers.
        let waits_at_end = block.code.len() > 1 && function.code[block.code.end - 2].op.suspends();
        if waits_at_end {
            function.code[block.code.end - 1].live = block.successors[0] as u32;
        }
        function.code[block.code.start].live = index as u32;
    }
    note_last_uses(function, blocks, &lives);
    for instruction in function.prologue.iter_mut().chain(&mut function.code) {
        for reg in instruction.dst.iter_mut().chain(&mut instruction.src) {
            *reg = rows[reg.index()];
        }
    }
}

/// Sets the `last_use` of each instruction whose result lives only in its own basic block.
fn note_last_uses(function: &mut Function, blocks: &[BasicBlock], lives: &[Life]) {
    for BasicBlock { code, .. } in blocks {
        for (index, instruction) in code.clone().zip(&mut function.code[code.clone()]) {
            // A register that is live out of a block lasts until its last instruction has written.
            let is_local =
                |&(first, last): &(usize, usize)| first == 2 * index + 1 && last < 2 * code.end - 1;
            let result = instruction.dst.first();
            let span = result.and_then(|reg| lives[reg.index()].span);
            instruction.last_use = span.filter(is_local).map(|(_, last)| (last / 2) as Pc);
        }
    }
}

fn uses(function: &Function, blocks: &[BasicBlock]) -> Vec<Life> {
    let mut lives = vec![Life::default(); function.registers.len()];
    for instruction in &function.prologue {
        instruction
            .dst
            .iter()
            .chain(&instruction.src)
            .for_each(|reg| lives[reg.index()].cover(0));
    }
    for (block, BasicBlock { code, .. }) in (0..).zip(blocks) {
        for (index, instruction) in code.clone().zip(&function.code[code.clone()]) {
            for reg in &instruction.src {
                let life = &mut lives[reg.index()];
                life.cover(2 * index);
                if life.written_in.last() != Some(&block) && life.read_in.last() != Some(&block) {
                    life.read_in.push(block);
                }
            }
            for reg in &instruction.dst {
                let life = &mut lives[reg.index()];
                life.cover(2 * index + 1);
                life.written_in.push(block);
            }
        }
    }
    lives
}

/// Walks back from each register's reads to its writes. Returns the blocks at whose start it is live.
fn propagate(function: &Function, blocks: &[BasicBlock], lives: &mut [Life]) -> Vec<(u32, Reg)> {
    let mut predecessors = vec![SmallVec::<[u32; 2]>::new(); blocks.len()];
    for (block, BasicBlock { successors, .. }) in (0..).zip(blocks) {
        successors
            .iter()
            .for_each(|&next| predecessors[next].push(block));
    }
    // The register for which each block was last found to be a writer, and to have it live.
    let mut writes = vec![None; blocks.len()];
    let mut has = vec![None; blocks.len()];
    let mut live_in = Vec::new();
    let mut steps = 0;
    for ((reg, life), slot) in (0..).map(Reg).zip(lives).zip(&function.registers) {
        if slot.fixed || life.read_in.is_empty() {
            continue;
        }
        if steps > STEPS_PER_INSTRUCTION * function.code.len() {
            life.span = Some((0, usize::MAX));
            life.is_everywhere = true;
            continue;
        }
        life.written_in
            .iter()
            .for_each(|&block| writes[block as usize] = Some(reg));
        let mut pending = std::mem::take(&mut life.read_in);
        while let Some(block) = pending.pop() {
            if has[block as usize].replace(reg) == Some(reg) {
                continue;
            }
            live_in.push((block, reg));
            life.cover(2 * blocks[block as usize].code.start);
            for &before in &predecessors[block as usize] {
                steps += 1;
                life.cover(2 * blocks[before as usize].code.end - 1);
                pending.extend((writes[before as usize] != Some(reg)).then_some(before));
            }
        }
    }
    live_in
}

/// Linear scan. Replaces the function's registers with rows, and maps the one to the other.
fn assign_rows(function: &mut Function, lives: &[Life]) -> Vec<Reg> {
    let virtuals = std::mem::take(&mut function.registers);
    let mut used: Vec<_> = lives
        .iter()
        .enumerate()
        .filter_map(|(index, life)| Some((life.span?, index)))
        .collect();
    // Fixed registers go last, since only the first rows' liveness is tracked.
    used.sort_unstable_by_key(|&(span, index)| (virtuals[index].fixed, span));
    let mut rows = vec![Reg(0); virtuals.len()];
    let mut busy = BinaryHeap::new();
    let mut free = [Vec::new(), Vec::new()];
    for ((first, last), index) in used {
        while let Some(&Reverse((end, row))) = busy.peek()
            && end < first
        {
            busy.pop();
            free[usize::from(function.registers[row as usize].wide)].push(row);
        }
        let slot @ Slot { wide, fixed, .. } = virtuals[index];
        let reused = if !fixed {
            free[usize::from(wide)].pop()
        } else {
            None
        };
        let row = reused.unwrap_or_else(|| {
            function.registers.push(slot);
            function.registers.len() as u32 - 1
        });
        busy.push(Reverse((last, row)));
        rows[index] = Reg(row);
    }
    rows
}
