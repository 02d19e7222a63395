//! Finds, for each plain load, the first shuffle or vote that needs its value.

use crate::ir::{Function, Instruction, MemoryOrder, Op, Pc};
use crate::lower::flow::BasicBlock;

/// The warp operation that a register's value goes on to.
#[derive(Clone, Copy)]
struct Consumer {
    collective: Pc,
    /// The basic block in which the register is read.
    block: usize,
}

pub(super) fn mark_exchanged_loads(function: &mut Function, blocks: &[BasicBlock]) {
    let mut consumers: Vec<Option<Consumer>> = vec![None; function.registers.len()];
    for (block, BasicBlock { code, .. }) in blocks.iter().enumerate().rev() {
        for pc in code.clone().rev() {
            let Instruction {
                op,
                dst,
                src,
                origin,
                ..
            } = &mut function.code[pc];
            let found = dst.iter().filter_map(|reg| consumers[reg.index()]);
            let mut next = found.map(|consumer| consumer.collective).min();
            // A reader in another block may also be reached by earlier writes, on other paths.
            for reg in dst.iter() {
                consumers[reg.index()].take_if(|consumer| consumer.block == block);
            }
            match op {
                Op::Collective(_) => next = Some(pc as Pc),
                Op::Compute(_) | Op::Move => {}
                Op::Load(access) if access.order == MemoryOrder::Weak => {
                    origin.role.feeds = next;
                    continue;
                }
                _ => continue,
            }
            let Some(next) = next else { continue };
            for reg in src.iter() {
                let known = consumers[reg.index()];
                let collective = known.map_or(next, |known| known.collective.min(next));
                consumers[reg.index()] = Some(Consumer { collective, block });
            }
        }
    }
}
