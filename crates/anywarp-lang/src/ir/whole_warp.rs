//! Makes a warp panic before a matrix instruction if one of its lanes has exited, because the ISA
//! leaves the instruction undefined then.
//!
//! One test serves until the next place where a lane can exit, or take another way than the others.
//! So a loop that has no such place is tested once, before it starts.

use std::collections::HashSet;
use std::mem;

use super::loops::{Loop, find_loops};
use super::passes::input_registers;
use super::{BlockId, Class, Code, Effect, Exit, Instruction, Operand, Panic, Register};
use super::{Location, Opcode, PtxType, Relation, SpecialRegister};
use crate::scalar::Scalar;

/// `message_for` gives the index of the panic's message at a place.
pub(crate) fn guard_matrices(code: &mut Code, mut message_for: impl FnMut(Location) -> usize) {
    if !code.opcodes().any(Opcode::needs_whole_warp) {
        return;
    }
    let mut guard = |code: &mut Code, id: BlockId, location| {
        let check = whole_warp_check(code, Panic::plain(message_for(location)), location);
        code.blocks[id].instructions.extend(check);
    };
    let mut starts_whole = HashSet::new();
    for found in find_loops(code) {
        let mut first = code.blocks[found.header].instructions.iter();
        if let Some(matrix) = first.find(|it| it.opcode.needs_whole_warp())
            && let [entry] = found.entries[..]
            && code.blocks[entry].exit == Exit::Jump(found.header)
            && keeps_lanes_together(code, &found)
        {
            guard(code, entry, matrix.location);
            starts_whole.extend(found.members);
        }
    }
    for id in 0..code.blocks.len() {
        let mut is_whole = starts_whole.contains(&id);
        for instruction in mem::take(&mut code.blocks[id].instructions) {
            is_whole &= instruction.effect() != Effect::Exit;
            if instruction.opcode.needs_whole_warp() && !mem::replace(&mut is_whole, true) {
                guard(code, id, instruction.location);
            }
            code.blocks[id].instructions.push(instruction);
        }
    }
}

/// Whether lanes that enter the loop together take each of its branches alike, and none can exit in it.
fn keeps_lanes_together(code: &Code, found: &Loop) -> bool {
    if found
        .instructions(code)
        .any(|it| it.effect() == Effect::Exit)
    {
        return false;
    }
    let varying = varying_registers(code, found);
    let diverges = |exit| matches!(exit, Exit::Branch { condition, .. } if varying[condition.0]);
    !found.blocks(code).any(|block| diverges(block.exit))
}

/// The registers that may differ between lanes in the loop, as long as they take its branches alike.
fn varying_registers(code: &Code, found: &Loop) -> Vec<bool> {
    let mut varying = vec![false; code.registers.len()];
    let mut has_grown = true;
    while mem::take(&mut has_grown) {
        for (id, block) in code.reachable_blocks() {
            let is_on_the_way = found.members.contains(&id) || found.entries.contains(&id);
            for instruction in &block.instructions {
                let is_source = match instruction.opcode {
                    Opcode::ReadSpecial(SpecialRegister::ThreadIndex { .. }) => true,
                    // Inline PTX can read a lane's number.
                    Opcode::Asm { .. } => true,
                    // Lanes may have come to this place by different ways.
                    Opcode::EdgeMove(_) => !is_on_the_way,
                    _ => instruction.effect() != Effect::Pure,
                };
                if is_source || input_registers(instruction).any(|it| varying[it.0]) {
                    for Register(result) in &instruction.results {
                        has_grown |= !mem::replace(&mut varying[*result], true);
                    }
                }
            }
        }
    }
    varying
}

fn whole_warp_check(code: &mut Code, panic: Panic, location: Location) -> [Instruction; 3] {
    let all_lanes = Operand::integer(Scalar::I32, -1);
    let present = code.register(Class::Bits32);
    let is_whole = code.register(Class::Predicate);
    [
        Instruction {
            opcode: Opcode::Ballot,
            results: vec![present],
            inputs: vec![Operand::bool(true), all_lanes],
            location,
        },
        Instruction {
            opcode: Opcode::Compare(Relation::Equal, PtxType::S32),
            results: vec![is_whole],
            inputs: vec![Operand::Register(present, Scalar::I32), all_lanes],
            location,
        },
        Instruction {
            opcode: Opcode::Check(panic),
            results: Vec::new(),
            inputs: vec![Operand::Register(is_whole, Scalar::Bool)],
            location,
        },
    ]
}
