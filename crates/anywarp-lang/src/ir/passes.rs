//! Passes over the IR. The driver's JIT does the general optimisation; these do what it
//! cannot, and keep the text short for readers and for the CPU device.

use std::mem;

use super::checks::hoist_checks;
use super::{Block, BlockId, Code, Effect, Exit, Instruction, Opcode, Register};

pub(crate) fn optimise(code: &mut Code) {
    remove_dead_code(code);
    skip_empty_blocks(code);
    if thread_jumps(code) {
        remove_dead_code(code);
        skip_empty_blocks(code);
    }
    merge_blocks(code);
    hoist_checks(code);
}

pub(super) fn input_registers(instruction: &Instruction) -> impl Iterator<Item = Register> {
    instruction
        .inputs
        .iter()
        .filter_map(|input| input.register())
}

pub(super) fn is_removable(instruction: &Instruction) -> bool {
    matches!(
        instruction.effect(),
        Effect::Pure | Effect::Read | Effect::Move
    )
}

fn remove_dead_code(code: &mut Code) {
    let mut definitions = vec![Vec::new(); code.registers.len()];
    let mut pending = Vec::new();
    for block in &code.blocks {
        for instruction in &block.instructions {
            for result in &instruction.results {
                definitions[result.0].push(instruction);
            }
            if !is_removable(instruction) {
                pending.extend(input_registers(instruction));
            }
        }
        if let Exit::Branch { condition, .. } = block.exit {
            pending.push(condition);
        }
    }
    let mut live = vec![false; code.registers.len()];
    while let Some(register) = pending.pop() {
        if !mem::replace(&mut live[register.0], true) {
            pending.extend(
                definitions[register.0]
                    .iter()
                    .flat_map(|it| input_registers(it)),
            );
        }
    }
    for block in &mut code.blocks {
        block.instructions.retain(|instruction| {
            !is_removable(instruction) || instruction.results.iter().any(|result| live[result.0])
        });
    }
}

pub(super) fn successors(exit: &mut Exit) -> Vec<&mut BlockId> {
    match exit {
        Exit::Jump(target) => vec![target],
        Exit::Branch {
            then, otherwise, ..
        } => vec![then, otherwise],
        Exit::Return | Exit::Fail(_) | Exit::Unreachable => Vec::new(),
    }
}

fn skip_empty_blocks(code: &mut Code) {
    // Only forward jumps are followed, so an empty endless loop stays one.
    let mut destination: Vec<BlockId> = (0..code.blocks.len()).collect();
    for (id, block) in code.blocks.iter_mut().enumerate().skip(1).rev() {
        if let Exit::Jump(target) = block.exit
            && target > id
            && block.instructions.is_empty()
        {
            destination[id] = destination[target];
            block.exit = Exit::Unreachable;
        }
    }
    for block in &mut code.blocks {
        for target in successors(&mut block.exit) {
            *target = destination[*target];
        }
        // NVIDIA's assembler can crash on a conditional branch to the next instruction.
        if let Exit::Branch {
            then, otherwise, ..
        } = block.exit
            && then == otherwise
        {
            block.exit = Exit::Jump(then);
        }
    }
}

/// Sends a block that sets a predicate to a constant past the block that only tests it. Such pairs
/// come from making an `Option` and matching it at once, and the JIT leaves them as they are.
/// Returns whether there were any.
fn thread_jumps(code: &mut Code) -> bool {
    let mut predecessors = vec![0; code.blocks.len()];
    // Entering a loop anywhere but at its header would keep the JIT from seeing a loop.
    let mut is_header = vec![false; code.blocks.len()];
    for (id, block) in code.blocks.iter_mut().enumerate() {
        for &mut target in successors(&mut block.exit) {
            predecessors[target] += 1;
            is_header[target] |= target <= id;
        }
    }
    let mut has_changed = false;
    for id in 0..code.blocks.len() {
        while let Exit::Jump(test) = code.blocks[id].exit
            && code.blocks[test].instructions.is_empty()
            && !is_header[test]
            && let Exit::Branch {
                condition,
                then,
                otherwise,
            } = code.blocks[test].exit
            && let Some(value) = constant_on_exit(&code.blocks[id], condition)
        {
            let target = if value { then } else { otherwise };
            code.blocks[id].exit = Exit::Jump(target);
            predecessors[target] += 1;
            predecessors[test] -= 1;
            if predecessors[test] == 0 {
                code.blocks[test].exit = Exit::Unreachable;
            }
            has_changed = true;
        }
    }
    has_changed
}

fn constant_on_exit(block: &Block, predicate: Register) -> Option<bool> {
    let mut backward = block.instructions.iter().rev();
    let last = backward.find(|it| it.results.contains(&predicate))?;
    let is_move = matches!(last.opcode, Opcode::EdgeMove(_));
    Some(last.inputs.first().filter(|_| is_move)?.constant()? != 0)
}

/// Appends each block that has one way in to the block that jumps to it.
fn merge_blocks(code: &mut Code) {
    let mut predecessors = vec![0; code.blocks.len()];
    for block in &mut code.blocks {
        for target in successors(&mut block.exit) {
            predecessors[*target] += 1;
        }
    }
    for id in 0..code.blocks.len() {
        while let Exit::Jump(target) = code.blocks[id].exit
            && target > id
            && predecessors[target] == 1
        {
            let instructions = mem::take(&mut code.blocks[target].instructions);
            code.blocks[id].instructions.extend(instructions);
            code.blocks[id].exit = mem::replace(&mut code.blocks[target].exit, Exit::Unreachable);
        }
    }
}
