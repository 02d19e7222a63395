//! Tests a stretch's checks together, ahead of its loads and stores.
//!
//! The JIT moves no load across a branch, so a check before each would make a thread wait for
//! memory once per load. If a joint test fails, the thread runs a cold copy of the stretch as it
//! was written, so the same stores happen and the same check fails as in Rust.
//!
//! A check that needs a loaded value has a later *level* than that load, and each level has one test.
//! So `x[at[i]] + x[at[j]]` waits for memory twice, and not four times:
//!
//! | level | tests | then loads |
//! |---|---|---|
//! | 0 | `i` and `j` against `at.len()` | `at[i]` and `at[j]` |
//! | 1 | those two against `x.len()` | from `x` |
//!
//! `stretch` finds the stretches and their levels, and `ranges` shortens a test of many indices.

mod ranges;
mod stretch;

use std::collections::HashSet;
use std::mem;

use self::stretch::Stretch;
use super::passes::{input_registers, is_removable};
use super::{Class, Code, Effect, Instruction, Location, Opcode, Operand, PtxType, Register};
use crate::scalar::{Arithmetic, Scalar};

pub(super) fn hoist_checks(code: &mut Code) {
    let blocks = code.blocks.iter_mut();
    let blocks: Vec<_> = blocks.map(|it| mem::take(&mut it.instructions)).collect();
    let mut definitions = Definitions(vec![None; code.registers.len()]);
    for instruction in blocks.iter().flatten() {
        if let (Effect::Pure, [result]) = (instruction.effect(), &instruction.results[..]) {
            definitions.0[result.0] = Some(instruction);
        }
    }
    for (id, instructions) in blocks.iter().enumerate() {
        let mut rest = instructions.as_slice();
        while !rest.is_empty() {
            let stretch = Stretch::first_of(rest, &definitions);
            rest = &rest[stretch.instructions.len()..];
            let hoisted = hoist(code, &stretch, &definitions);
            code.blocks[id].instructions.extend(hoisted);
        }
    }
}

/// The instruction that computes each register, where that is only arithmetic.
struct Definitions<'c>(Vec<Option<&'c Instruction>>);

impl<'c> Definitions<'c> {
    fn of(&self, value: Operand) -> Option<&'c Instruction> {
        self.0[value.register()?.0]
    }
}

fn hoist(code: &mut Code, stretch: &Stretch, definitions: &Definitions) -> Vec<Instruction> {
    let [first, _, ..] = stretch.checks[..] else {
        return stretch.instructions.to_vec();
    };
    let original = stretch.instructions;
    let mut schedule = Schedule {
        original,
        is_placed: original.iter().map(Instruction::is_check).collect(),
        placed: Vec::new(),
        replay: code.replays.len(),
        location: original[first.position].location,
        code,
    };
    for level in 0..=stretch.last_level() {
        let checks = stretch.checks.iter().filter(|it| it.level == level);
        let conditions: Vec<_> = checks.map(|it| original[it.position].inputs[0]).collect();
        schedule.test(&conditions, definitions);
        let loads = stretch.loads.iter().filter(|it| it.level == level);
        for load in loads.filter(|_| level < stretch.last_level()) {
            schedule.place_needed(original[load.position].results.clone());
        }
    }
    let unplaced = original.iter().zip(schedule.is_placed).filter(|it| !it.1);
    let mut hoisted = schedule.placed;
    hoisted.extend(unplaced.map(|(it, _)| it.clone()));

    let kept = needed(original, HashSet::new(), |it| !is_removable(it));
    let replay = kept.into_iter().map(|position| original[position].clone());
    code.replays.push(replay.collect());
    hoisted
}

/// The new order of a stretch's instructions.
struct Schedule<'s> {
    code: &'s mut Code,
    original: &'s [Instruction],
    is_placed: Vec<bool>,
    placed: Vec<Instruction>,
    replay: usize,
    location: Location,
}

impl Schedule<'_> {
    /// Leaves for the replay unless all these hold.
    fn test(&mut self, conditions: &[Operand], definitions: &Definitions) {
        if conditions.is_empty() {
            return;
        }
        let mut is_placed = None;
        if let Some(shorter) = ranges::sufficient_test(conditions, definitions) {
            let comparisons = shorter.comparisons.iter().flat_map(|it| it.1);
            let inputs = comparisons.chain(shorter.conditions.iter().copied());
            self.place_needed(inputs.filter_map(Operand::register));
            let mut all = shorter.conditions;
            for (opcode, inputs) in shorter.comparisons {
                all.push(self.predicate(opcode, inputs));
            }
            let all_hold = self.conjunction(&all);
            self.push(Opcode::SkipTest, Vec::new(), vec![all_hold]);
            // What the exact test computes is missing where it is skipped.
            is_placed = Some(self.is_placed.clone());
        }
        self.place_needed(conditions.iter().filter_map(|it| it.register()));
        let all_hold = self.conjunction(conditions);
        self.push(Opcode::Replay(self.replay), Vec::new(), vec![all_hold]);
        if let Some(is_placed) = is_placed {
            self.is_placed = is_placed;
        }
    }

    fn place_needed(&mut self, registers: impl IntoIterator<Item = Register>) {
        for position in needed(self.original, registers.into_iter().collect(), |_| false) {
            if !mem::replace(&mut self.is_placed[position], true) {
                self.placed.push(self.original[position].clone());
            }
        }
    }

    fn conjunction(&mut self, conditions: &[Operand]) -> Operand {
        let and = Opcode::Integer(Arithmetic::And, PtxType::Pred);
        let others = conditions[1..].iter();
        others.fold(conditions[0], |all, &it| {
            self.predicate(and.clone(), [all, it])
        })
    }

    fn predicate(&mut self, opcode: Opcode, inputs: [Operand; 2]) -> Operand {
        let result = self.code.register(Class::Predicate);
        self.push(opcode, vec![result], inputs.into());
        Operand::Register(result, Scalar::Bool)
    }

    fn push(&mut self, opcode: Opcode, results: Vec<Register>, inputs: Vec<Operand>) {
        self.placed.push(Instruction {
            opcode,
            results,
            inputs,
            location: self.location,
        });
    }
}

/// The positions, in order, of what computes `registers` or is `wanted`, and of all that those need.
fn needed(
    instructions: &[Instruction],
    mut registers: HashSet<Register>,
    wanted: impl Fn(&Instruction) -> bool,
) -> Vec<usize> {
    let mut positions = Vec::new();
    for (position, instruction) in instructions.iter().enumerate().rev() {
        if wanted(instruction) || instruction.results.iter().any(|it| registers.contains(it)) {
            registers.extend(input_registers(instruction));
            positions.push(position);
        }
    }
    positions.reverse();
    positions
}
