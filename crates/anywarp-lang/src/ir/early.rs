//! Prepares a kernel that calls `grid_dependency_wait` for starting before the previous one ends.
//!
//! Until a thread waits, the previous kernel may still be using memory. So this pass finds the
//! parameters through which memory can be touched before a wait, and the runtime starts the kernel
//! early only if no queued work writes that memory.

use std::collections::BTreeSet;
use std::mem;

use super::passes::{input_registers, successors};
use super::{Class, Code, Effect, Exit, Instruction, Opcode, Space};

/// The positions of some of the kernel's parameters.
type Parameters = BTreeSet<usize>;

/// A position for which the runtime knows no memory, so that it does not start the kernel early.
const NO_PARAMETER: usize = usize::MAX;

/// Gives the positions of the addresses that the kernel may use before its wait, or `None` if it has
/// no wait and so must not start early.
pub(crate) fn prepare_early_start(code: &mut Code) -> Option<Vec<usize>> {
    let is_wait = |it: &Instruction| it.opcode == Opcode::DependencyWait;
    let blocks = code.reachable_blocks();
    let wait = blocks
        .flat_map(|(_, block)| &block.instructions)
        .find(|it| is_wait(it))?
        .clone();
    bypass_read_only_cache(code);
    let origins = address_origins(code);
    let mut used = Parameters::new();
    let mut is_visited = vec![false; code.blocks.len()];
    let mut pending = vec![0];
    while let Some(id) = pending.pop() {
        if mem::replace(&mut is_visited[id], true) {
            continue;
        }
        let block = &mut code.blocks[id];
        let before_wait = block.instructions.iter().take_while(|it| !is_wait(it));
        for access in before_wait.filter(|it| may_access_memory(it)) {
            used.extend(input_registers(access).flat_map(|input| &origins[input.0]));
        }
        if block.instructions.iter().any(is_wait) {
            continue;
        }
        // The next kernel waits only for this one, so this one must not end before the previous.
        if block.exit == Exit::Return {
            block.instructions.push(wait.clone());
        }
        pending.extend(successors(&mut block.exit).into_iter().map(|next| *next));
    }
    Some(used.into_iter().collect())
}

/// That cache is for memory that nothing writes while the kernel runs, and the JIT may move loads
/// through it above the wait.
fn bypass_read_only_cache(code: &mut Code) {
    let blocks = code.blocks.iter_mut().map(|block| &mut block.instructions);
    for instruction in blocks.chain(&mut code.replays).flatten() {
        if let Opcode::Load { space, .. } = &mut instruction.opcode
            && *space == Space::ReadOnly
        {
            *space = Space::Global;
        }
    }
}

/// A prefetch does not count, since the L2 cache sees every write.
fn may_access_memory(instruction: &Instruction) -> bool {
    let effect = instruction.effect();
    matches!(effect, Effect::Read | Effect::Write | Effect::Sync)
        && !instruction.opcode.is_prefetch()
}

/// For each register, the parameters whose addresses it may have been computed from.
fn address_origins(code: &Code) -> Vec<Parameters> {
    let instructions = || code.blocks.iter().flat_map(|block| &block.instructions);
    let mut origins = vec![Parameters::new(); code.registers.len()];
    let is_address = |loaded: &Instruction| {
        let mut conversions = instructions().filter(|it| it.opcode == Opcode::GenericToGlobal);
        conversions.any(|it| it.inputs[0].register() == Some(loaded.results[0]))
    };
    for instruction in instructions() {
        let position = match instruction.opcode {
            Opcode::LoadParameter(position, _) if is_address(instruction) => position,
            Opcode::TensorMapAddress(position) => position + 1,
            // A slice from a table of slices could be any memory.
            Opcode::Load { .. } if is_address(instruction) => NO_PARAMETER,
            _ => continue,
        };
        origins[instruction.results[0].0].insert(position);
    }
    let mut has_grown = true;
    while mem::take(&mut has_grown) {
        for instruction in instructions().filter(|it| passes_on_addresses(it)) {
            let inputs = input_registers(instruction).flat_map(|input| &origins[input.0]);
            let inherited: Vec<_> = inputs.copied().collect();
            let results = instruction.results.iter();
            for result in results.filter(|it| code.registers[it.0] != Class::Predicate) {
                for &position in &inherited {
                    has_grown |= origins[result.0].insert(position);
                }
            }
        }
    }
    origins
}

fn passes_on_addresses(instruction: &Instruction) -> bool {
    !matches!(instruction.opcode, Opcode::Load { .. })
}
