//! Divides a block into the stretches whose checks are tested together.

use std::collections::{HashMap, HashSet};

use super::Definitions;
use crate::ir::passes::input_registers;
use crate::ir::{Details, Effect, Instruction, Opcode, Operand, Register, Space};

/// Hoisting more checks than this at once holds too many indices in registers.
const CHECKS_PER_STRETCH: usize = 16;
/// The most loads, one after another, that a check may wait for.
const LAST_LEVEL: u32 = 2;
/// The level of a value that cannot be had early.
const LATE: u32 = u32::MAX;
/// The search for what a value is computed from gives up after this many registers.
const MAX_SOURCES: usize = 64;

/// Instructions that end in a check, or that have none.
pub(super) struct Stretch<'c> {
    pub(super) instructions: &'c [Instruction],
    pub(super) checks: Vec<Step>,
    /// The loads that are safe once the checks up to their level have passed.
    pub(super) loads: Vec<Step>,
}

#[derive(Clone, Copy)]
pub(super) struct Step {
    pub(super) position: usize,
    pub(super) level: u32,
}

impl<'c> Stretch<'c> {
    /// It has several levels only if that saves a branch.
    pub(super) fn first_of(instructions: &'c [Instruction], definitions: &Definitions) -> Self {
        let flat = |instructions| Self::up_to(0, instructions, definitions);
        let first = flat(instructions);
        if first.checks.is_empty() || first.checks.len() == CHECKS_PER_STRETCH {
            return first;
        }
        let deep = Self::up_to(LAST_LEVEL, instructions, definitions);
        let mut rest = deep.instructions;
        let mut branches = 0;
        while !rest.is_empty() {
            rest = &rest[flat(rest).instructions.len()..];
            branches += 1;
        }
        if branches > deep.last_level() + 1 {
            deep
        } else {
            first
        }
    }

    pub(super) fn last_level(&self) -> u32 {
        self.checks.iter().map(|it| it.level).max().unwrap_or(0)
    }

    /// The longest prefix whose checks are at most of this level.
    fn up_to(last_level: u32, instructions: &'c [Instruction], definitions: &Definitions) -> Self {
        let mut levels = HashMap::<Register, u32>::new();
        let (mut checks, mut loads) = (Vec::<Step>::new(), Vec::new());
        let mut end = instructions.len();
        for (position, instruction) in instructions.iter().enumerate() {
            let inputs = input_registers(instruction).filter_map(|it| levels.get(&it));
            let mut level = inputs.copied().max().unwrap_or(0);
            match instruction.effect() {
                _ if instruction.is_check() => {
                    if level > last_level || checks.len() == CHECKS_PER_STRETCH {
                        end = position;
                        break;
                    }
                    checks.push(Step { position, level });
                }
                Effect::Sync | Effect::Move => {
                    end = position + 1;
                    break;
                }
                Effect::Pure => {}
                _ if level < last_level && is_read_only_load(instruction) => {
                    for check in &checks {
                        let check_instruction = &instructions[check.position];
                        if check.level > level
                            && may_guard(check_instruction, instruction, definitions)
                        {
                            level = check.level;
                        }
                    }
                    loads.push(Step { position, level });
                    level += 1;
                }
                _ => level = LATE,
            }
            if level > 0 {
                levels.extend(instruction.results.iter().map(|&it| (it, level)));
            }
        }
        let end = checks.last().map_or(end, |last| last.position + 1);
        loads.retain(|it| it.position < end);
        Self {
            instructions: &instructions[..end],
            checks,
            loads,
        }
    }
}

/// Such a load can pass stores, and gives the replay the same value again.
fn is_read_only_load(instruction: &Instruction) -> bool {
    matches!(instruction.opcode, Opcode::Load { space, .. } if space == Space::ReadOnly)
}

/// Whether a later load may be safe only because of a check. The check of an index says nothing of
/// an address that has no source in common with that index.
fn may_guard(check: &Instruction, load: &Instruction, definitions: &Definitions) -> bool {
    let Opcode::Check(panic) = check.opcode else {
        return true;
    };
    if !matches!(panic.details, Details::Index | Details::SignedIndex) {
        return true;
    }
    let index = sources(check.inputs[1], definitions);
    let address = sources(load.inputs[0], definitions);
    (index.zip(address)).is_none_or(|(index, address)| !index.is_disjoint(&address))
}

/// A register with all that it is computed from. `None` for a constant, or if there are too many.
fn sources(value: Operand, definitions: &Definitions) -> Option<HashSet<Register>> {
    let mut found = HashSet::from([value.register()?]);
    let mut pending = vec![value];
    while let Some(value) = pending.pop() {
        for &input in definitions.of(value).iter().flat_map(|it| &it.inputs) {
            if input.register().is_some_and(|it| found.insert(it)) {
                pending.push(input);
            }
        }
        if found.len() > MAX_SOURCES {
            return None;
        }
    }
    Some(found)
}
