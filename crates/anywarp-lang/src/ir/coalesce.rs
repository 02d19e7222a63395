//! Gives each `inout` operand of inline PTX one register, and removes the copies round it.
//!
//! Until this pass, such an operand is an input and a separate result. The pass copies the input
//! into the result's register ahead of the instruction, and then merges registers that copies
//! connect, wherever they are never live at once (Chaitin's coalescing).
//!
//! This is for more than tidiness. An asynchronous instruction such as `wgmma` goes on writing its
//! accumulators until a later wait, so no `mov` may read them in between, even on a loop's back edge:
//!
//! ```text
//! loop:                             loop:
//!     v2 = asm "wgmma" v1               v1 = asm "wgmma" v1
//!     v1 = mov v2  ; on the edge        jump loop
//!     jump loop
//! ```
//!
//! A register may have several definitions afterwards, so this pass must come last.

use std::collections::{HashMap, HashSet};
use std::mem;

use super::passes::{input_registers, successors};
use super::{Code, Exit, Instruction, Opcode, Operand, Register, register_type};

type Registers = HashSet<Register>;

pub(crate) fn tie_operands(code: &mut Code) {
    let tied = insert_copies(code);
    if tied.is_empty() {
        return;
    }
    let copies: Vec<_> = sequences(code)
        .flatten()
        .filter_map(|it| copy(it))
        .collect();
    let mut webs = Partition::new(code.registers.len());
    for &(to, from) in &copies {
        webs.merge(to, from);
    }
    let tied_webs: Registers = tied.into_iter().map(|it| webs.leader(it)).collect();
    let candidates = copies.iter().flat_map(|&(to, from)| [to, from]);
    let candidates = candidates.filter(|&it| tied_webs.contains(&webs.leader(it)));
    let liveness = Liveness::new(code, candidates.collect());
    let conflicts = liveness.conflicts(code, &webs);

    let mut merged = Partition::new(code.registers.len());
    for (to, from) in copies {
        let conflict = |a: &Register| {
            let mut others = conflicts.get(a).into_iter().flatten();
            others.any(|&b| merged.leader(b) == merged.leader(from))
        };
        if liveness.tracked.contains(&to) && !merged.members(to).iter().any(conflict) {
            merged.merge(to, from);
        }
    }
    for sequence in sequences(code) {
        sequence.iter_mut().for_each(|it| rename(it, &merged));
        sequence.retain(|it| copy(it).is_none_or(|(to, from)| to != from));
    }
    for block in &mut code.blocks {
        if let Exit::Branch { condition, .. } = &mut block.exit {
            *condition = merged.leader(*condition);
        }
    }
}

fn sequences(code: &mut Code) -> impl Iterator<Item = &mut Vec<Instruction>> {
    let blocks = code.blocks.iter_mut().map(|block| &mut block.instructions);
    blocks.chain(&mut code.replays)
}

/// Makes each `inout` operand read the register that it writes. Returns those registers.
fn insert_copies(code: &mut Code) -> Vec<Register> {
    let mut registers = Vec::new();
    for sequence in sequences(code) {
        for mut instruction in mem::take(sequence) {
            if let Opcode::Asm { tied, .. } = instruction.opcode {
                let pairs = instruction.results.iter().zip(&mut instruction.inputs);
                for (&result, input) in pairs.take(tied) {
                    sequence.push(Instruction {
                        opcode: Opcode::Copy(register_type(input.ty())),
                        results: vec![result],
                        inputs: vec![mem::replace(input, Operand::Register(result, input.ty()))],
                        location: instruction.location,
                    });
                    registers.push(result);
                }
            }
            sequence.push(instruction);
        }
    }
    registers
}

/// The destination and the source, if the instruction copies a register.
fn copy(instruction: &Instruction) -> Option<(Register, Register)> {
    let (Opcode::Copy(_) | Opcode::EdgeMove(_)) = instruction.opcode else {
        return None;
    };
    Some((instruction.results[0], instruction.inputs[0].register()?))
}

fn rename(instruction: &mut Instruction, merged: &Partition) {
    for result in &mut instruction.results {
        *result = merged.leader(*result);
    }
    for input in &mut instruction.inputs {
        if let Operand::Register(register, _) = input {
            *register = merged.leader(*register);
        }
    }
}

/// Disjoint sets of registers.
struct Partition {
    leaders: Vec<Register>,
    /// Each leader's set.
    members: Vec<Vec<Register>>,
}

impl Partition {
    fn new(count: usize) -> Self {
        let leaders: Vec<_> = (0..count).map(Register).collect();
        let members = leaders.iter().map(|&leader| vec![leader]).collect();
        Self { leaders, members }
    }

    fn leader(&self, register: Register) -> Register {
        self.leaders[register.0]
    }

    fn members(&self, register: Register) -> &[Register] {
        &self.members[self.leader(register).0]
    }

    fn merge(&mut self, a: Register, b: Register) {
        let mut pair = [self.leader(a), self.leader(b)];
        pair.sort_by_key(|&it| self.members(it).len());
        let [smaller, larger] = pair;
        for member in mem::take(&mut self.members[smaller.0]) {
            self.leaders[member.0] = larger;
            self.members[larger.0].push(member);
        }
    }
}

/// Where each of some registers holds a value that may still be read.
struct Liveness {
    tracked: Registers,
    at_block_start: Vec<Registers>,
    at_replay_start: Vec<Registers>,
}

impl Liveness {
    fn new(code: &Code, tracked: Registers) -> Self {
        let mut liveness = Self {
            tracked,
            at_block_start: vec![Registers::new(); code.blocks.len()],
            at_replay_start: Vec::new(),
        };
        for replay in &code.replays {
            let live = liveness.walk_back(replay, Registers::new(), |_, _| {});
            liveness.at_replay_start.push(live);
        }
        let mut has_grown = true;
        while mem::take(&mut has_grown) {
            for (id, block) in code.blocks.iter().enumerate().rev() {
                let at_end = liveness.at_exit(block.exit);
                let live = liveness.walk_back(&block.instructions, at_end, |_, _| {});
                has_grown |= live.len() > liveness.at_block_start[id].len();
                liveness.at_block_start[id] = live;
            }
        }
        liveness
    }

    fn at_exit(&self, mut exit: Exit) -> Registers {
        let mut live = Registers::new();
        if let Exit::Branch { condition, .. } = exit {
            live.extend(self.tracked.get(&condition));
        }
        for next in successors(&mut exit) {
            live.extend(&self.at_block_start[*next]);
        }
        live
    }

    /// Shows `visit` each instruction with what is live after it, and returns what is live before all.
    fn walk_back(
        &self,
        instructions: &[Instruction],
        mut live: Registers,
        mut visit: impl FnMut(&Instruction, &Registers),
    ) -> Registers {
        for instruction in instructions.iter().rev() {
            visit(instruction, &live);
            for result in &instruction.results {
                live.remove(result);
            }
            live.extend(input_registers(instruction).filter(|it| self.tracked.contains(it)));
            if let Opcode::Replay(id) = instruction.opcode {
                live.extend(&self.at_replay_start[id]);
            }
        }
        live
    }

    /// For each register, those of its web that it cannot be merged with.
    fn conflicts(&self, code: &Code, webs: &Partition) -> HashMap<Register, Registers> {
        let mut conflicts = HashMap::<_, Registers>::new();
        let mut visit = |instruction: &Instruction, live: &Registers| {
            let source = copy(instruction).map(|(_, from)| from);
            // Inline PTX may write one operand before it has read or written the others.
            let mut operands = Registers::new();
            if let Opcode::Asm { .. } = instruction.opcode {
                operands.extend(input_registers(instruction).chain(instruction.results.clone()));
            }
            let results = instruction.results.iter();
            for &result in results.filter(|it| self.tracked.contains(it)) {
                for &other in webs.members(result) {
                    let is_needed = live.contains(&other) || operands.contains(&other);
                    if is_needed && other != result && Some(other) != source {
                        conflicts.entry(result).or_default().insert(other);
                        conflicts.entry(other).or_default().insert(result);
                    }
                }
            }
        };
        for block in &code.blocks {
            self.walk_back(&block.instructions, self.at_exit(block.exit), &mut visit);
        }
        for replay in &code.replays {
            self.walk_back(replay, Registers::new(), &mut visit);
        }
        conflicts
    }
}
