//! Orders basic blocks for the scheduler, which runs the earliest group first.
//!
//! Threads merge soonest if every block comes after those that lead to it, and each loop is
//! contiguous, so that lanes which leave it wait for the rest. Any order would be correct.

use std::ops::Range;

use smallvec::SmallVec;

use crate::ir::{Instruction, Op, Pc};

/// Straight-line code. Threads can wait only at the start of one.
pub(super) struct BasicBlock {
    pub code: Range<usize>,
    pub successors: SmallVec<[usize; 2]>,
}

/// Reorders code that ends in a jump or an exit, drops what is unreachable, and turns labels into
/// places. Returns the blocks in their new order.
pub(super) fn order(code: &mut Vec<Instruction>, labels: &[u32]) -> Vec<BasicBlock> {
    let blocks = split(code, labels);
    let order = nest_loops(&blocks, &reverse_postorder(&blocks));
    let mut position = vec![0; blocks.len()];
    order
        .iter()
        .enumerate()
        .for_each(|(index, &block)| position[block] = index);

    let mut source: Vec<_> = code.drain(..).map(Some).collect();
    let mut placed = Vec::with_capacity(order.len());
    for (index, &block) in order.iter().enumerate() {
        let start = code.len();
        let BasicBlock {
            code: range,
            successors,
        } = &blocks[block];
        let successors: SmallVec<_> = successors.iter().map(|&block| position[block]).collect();
        code.extend(source[range.clone()].iter_mut().filter_map(Option::take));
        let last = code.last_mut().expect("no block is empty");
        let falls_through = successors.as_slice() == [index + 1];
        let origin = last.origin;
        if matches!(last.op, Op::Jump(_)) && falls_through && range.len() > 1 {
            code.pop();
        } else if let Some(targets) = last.op.targets() {
            targets
                .iter_mut()
                .zip(&successors)
                .for_each(|(target, &block)| *target = block as Pc);
        } else if !falls_through {
            code.push(Instruction::new(
                Op::Jump(successors[0] as Pc),
                &[],
                &[],
                origin,
            ));
        }
        placed.push(BasicBlock {
            code: start..code.len(),
            successors,
        });
    }
    for target in code
        .iter_mut()
        .filter_map(|instruction| instruction.op.targets())
        .flatten()
    {
        *target = placed[*target as usize].code.start as Pc;
    }
    placed
}

/// The blocks in source order.
fn split(code: &mut [Instruction], labels: &[u32]) -> Vec<BasicBlock> {
    let mut is_leader = vec![false; code.len() + 1];
    for index in 0..code.len() {
        let mut targets = code[index].op.targets().map(|targets| targets.to_vec());
        for target in targets.iter_mut().flatten() {
            *target = skip_jumps(code, labels, *target);
            is_leader[labels[*target as usize] as usize] = true;
        }
        is_leader[index + 1] |= targets.is_some() || code[index].op.suspends();
        code[index]
            .op
            .targets()
            .zip(targets)
            .into_iter()
            .for_each(|(old, new)| old.copy_from_slice(&new));
    }
    let ends: Vec<_> = (1..=code.len()).filter(|&index| is_leader[index]).collect();
    let block_of =
        |label: &Pc| ends.partition_point(|&end| end <= labels[*label as usize] as usize);
    let block = |(index, &end): (usize, &usize)| BasicBlock {
        code: index.checked_sub(1).map_or(0, |before| ends[before])..end,
        successors: match code[end - 1].op.targets() {
            Some(targets) => targets.iter().map(block_of).collect(),
            None => SmallVec::from_elem(index + 1, 1),
        },
    };
    ends.iter().enumerate().map(block).collect()
}

/// Follows a few jumps to jumps, such as the one that a guarded `bra` becomes.
fn skip_jumps(code: &[Instruction], labels: &[u32], label: Pc) -> Pc {
    (0..4).fold(label, |label, _| {
        match code[labels[label as usize] as usize].op {
            Op::Jump(next) => next,
            _ => label,
        }
    })
}

/// The reachable blocks, each before its successors except along the back edges of loops.
fn reverse_postorder(blocks: &[BasicBlock]) -> Vec<usize> {
    let mut seen = vec![false; blocks.len()];
    let mut order = Vec::new();
    // Visiting later blocks first leaves the arms of a branch in source order.
    let unvisited = |block: usize| {
        let mut successors = blocks[block].successors.clone();
        successors.sort_unstable();
        (block, successors)
    };
    let mut stack = vec![unvisited(0)];
    seen[0] = true;
    while let Some((block, successors)) = stack.last_mut() {
        match successors.pop() {
            Some(next) if !std::mem::replace(&mut seen[next], true) => stack.push(unvisited(next)),
            Some(_) => {}
            None => {
                order.push(*block);
                stack.pop();
            }
        }
    }
    order.reverse();
    order
}

/// Rearranges a reverse postorder so that the blocks of each loop directly follow its header.
fn nest_loops(blocks: &[BasicBlock], order: &[usize]) -> Vec<usize> {
    // From here on, blocks are named by their index in `order`.
    let mut rank = vec![0; blocks.len()];
    order
        .iter()
        .enumerate()
        .for_each(|(index, &block)| rank[block] = index);
    let mut predecessors = vec![SmallVec::<[usize; 2]>::new(); order.len()];
    for (index, &block) in order.iter().enumerate() {
        blocks[block]
            .successors
            .iter()
            .for_each(|&next| predecessors[rank[next]].push(index));
    }
    // Inner loops are found first, and each then stands for all of its blocks: a union-find.
    let mut outermost: Vec<_> = (0..order.len()).collect();
    let mut members = vec![Vec::new(); order.len()];
    for header in (0..order.len()).rev() {
        let mut pending = predecessors[header].to_vec();
        while let Some(mut block) = pending.pop() {
            while outermost[block] != block {
                outermost[block] = outermost[outermost[block]];
                block = outermost[block];
            }
            if block > header {
                outermost[block] = header;
                members[header].push(block);
                pending.extend(&predecessors[block]);
            }
        }
    }
    let mut stack: Vec<_> = (0..order.len())
        .rev()
        .filter(|&block| outermost[block] == block)
        .collect();
    let mut nested = Vec::with_capacity(order.len());
    while let Some(block) = stack.pop() {
        nested.push(order[block]);
        members[block].sort_unstable();
        stack.extend(members[block].iter().rev());
    }
    nested
}
