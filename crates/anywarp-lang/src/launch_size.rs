//! Decides whether a kernel's only `u32` parameter is the number of threads to start.
//!
//! It is, if starting more would change nothing. So this follows a *surplus* thread, whose global
//! index `i` is at least the parameter `n`, through the kernel's instructions. For that thread,
//! `i < n` is false, and so are `4 * i + 3 < n` and `i < n / 2`. The parameter is the size if the
//! kernel makes such a comparison, and the thread then writes no element of its own:
//!
//! | kernel | verdict |
//! |---|---|
//! | `if i < n { y[i] = 0.0 }` | the size |
//! | `let sum = block_reduce_sum(if i < n { x[i] } else { 0 })`, added to `total[0]` | the size |
//! | `y[i] = n as f32` | never compared |
//! | `if i >= n { y[i] = 0.0 }` | a surplus thread has work |
//!
//! In a kernel that never reads `block_idx_x()`, the index is `thread_idx_x()`.
//! Helpers and iterators have been inlined by then, so they need no rules. Sums and products are
//! taken not to wrap.

use std::collections::{BTreeSet, HashMap};

use crate::ir::{
    Code, Exit, Instruction, Opcode, Operand, Register, Relation, Space, SpecialRegister,
};
use crate::scalar::Arithmetic::{self, Add, And, Div, Min, Mul, Or, Shl, Shr, Sub};
use crate::scalar::Scalar;

const THREAD_INDEX: Opcode = Opcode::ReadSpecial(SpecialRegister::ThreadIndex { axis: 0 });
const BLOCK_INDEX: Opcode = Opcode::ReadSpecial(SpecialRegister::BlockIndex { axis: 0 });

/// The threads that a parameter counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Counted {
    Grid,
    /// The kernel cannot tell its blocks apart, so a second would only repeat the first one's work.
    OneBlock,
}

/// What the parameter that is loaded into this register counts, if it is the size of a launch.
pub(crate) fn counted_by(code: &Code, parameter: Register, block_size: u32) -> Option<Counted> {
    let counted = if code.opcodes().any(|it| *it == BLOCK_INDEX) {
        Counted::Grid
    } else {
        Counted::OneBlock
    };
    let mut thread = SurplusThread {
        parameter,
        block_size,
        counted,
        facts: HashMap::new(),
    };
    let path = thread.follow(code);
    let compares = path.iter().any(|it| thread.index_comparison(it).is_some());
    (compares && !path.iter().any(|it| thread.writes_own_element(it))).then_some(counted)
}

/// What is known of a register in a surplus thread.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fact {
    Unknown,
    Truth(bool),
    AtMostSize,
    BelowSize,
    /// At least `thread * thread_idx_x() + block * block_idx_x()`.
    AtLeast {
        thread: u64,
        block: u64,
    },
}

impl Fact {
    /// What holds where two paths meet.
    fn either(self, other: Self) -> Self {
        match (self, other) {
            (Self::AtLeast { .. }, Self::AtLeast { .. }) => self.combined(other, u64::min),
            _ if self == other => self,
            _ => Self::Unknown,
        }
    }

    fn factors(self) -> (u64, u64) {
        match self {
            Self::AtLeast { thread, block } => (thread, block),
            _ => (0, 0),
        }
    }

    fn combined(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        let (thread, block) = self.factors();
        let (other_thread, other_block) = other.factors();
        Self::at_least(combine(thread, other_thread), combine(block, other_block))
    }

    fn scaled(self, factor: u64) -> Self {
        let (thread, block) = self.factors();
        Self::at_least(thread.saturating_mul(factor), block.saturating_mul(factor))
    }

    fn at_least(thread: u64, block: u64) -> Self {
        match (thread, block) {
            (0, 0) => Self::Unknown,
            _ => Self::AtLeast { thread, block },
        }
    }
}

struct SurplusThread {
    parameter: Register,
    block_size: u32,
    counted: Counted,
    facts: HashMap<Register, Fact>,
}

impl SurplusThread {
    /// The instructions that the thread can reach. Facts only weaken, so this settles.
    fn follow<'c>(&mut self, code: &'c Code) -> Vec<&'c Instruction> {
        let mut reached = BTreeSet::from([0]);
        loop {
            let known = self.facts.clone();
            let known_blocks = reached.len();
            let mut path = Vec::new();
            'blocks: for (id, block) in code.blocks.iter().enumerate() {
                if !reached.contains(&id) {
                    continue;
                }
                for instruction in &block.instructions {
                    if let Opcode::Check(_) = instruction.opcode
                        && self.fact(instruction.inputs[0]) == Fact::Truth(false)
                    {
                        continue 'blocks;
                    }
                    self.execute(instruction);
                    path.push(instruction);
                }
                reached.extend(self.successors(&block.exit));
            }
            if self.facts == known && reached.len() == known_blocks {
                return path;
            }
        }
    }

    fn successors(&self, exit: &Exit) -> Vec<usize> {
        match *exit {
            Exit::Jump(next) => vec![next],
            Exit::Branch {
                condition,
                then,
                otherwise,
            } => match self.facts.get(&condition) {
                Some(Fact::Truth(true)) => vec![then],
                Some(Fact::Truth(false)) => vec![otherwise],
                _ => vec![then, otherwise],
            },
            _ => Vec::new(),
        }
    }

    fn execute(&mut self, instruction: &Instruction) {
        let fact = self.result(instruction);
        for &register in &instruction.results {
            let known = self.facts.entry(register).or_insert(fact);
            *known = known.either(fact);
        }
    }

    fn fact(&self, operand: Operand) -> Fact {
        match operand {
            Operand::Register(register, _) => *self.facts.get(&register).unwrap_or(&Fact::Unknown),
            Operand::Constant(number) if number.ty == Scalar::Bool => Fact::Truth(number.bits != 0),
            Operand::Constant(_) => Fact::Unknown,
        }
    }

    fn result(&self, instruction: &Instruction) -> Fact {
        use Fact::{AtMostSize, Truth, Unknown};
        match instruction.opcode {
            THREAD_INDEX => return Fact::at_least(1, 0),
            BLOCK_INDEX => return Fact::at_least(0, 1),
            _ if instruction.results == [self.parameter] => return AtMostSize,
            _ if let Some(truth) = self.index_comparison(instruction) => return Truth(truth),
            _ => {}
        }
        let inputs = &instruction.inputs;
        if inputs.iter().any(|input| input.ty().is_float()) {
            return Unknown;
        }
        let facts: Vec<_> = inputs.iter().map(|&input| self.fact(input)).collect();
        match (&instruction.opcode, facts.as_slice()) {
            (Opcode::Copy(_) | Opcode::EdgeMove(_) | Opcode::Convert { .. }, &[fact]) => fact,
            (Opcode::Select(_), &[chosen, _, Truth(true)] | &[_, chosen, Truth(false)]) => chosen,
            (Opcode::Select(_), &[a, b, _]) => a.either(b),
            (Opcode::Not, &[Truth(value)]) => Truth(!value),
            (&Opcode::Integer(op, _), _) => self.arithmetic(op, inputs[0], inputs[1]),
            (Opcode::MultiplyWide, _) => self.arithmetic(Mul, inputs[0], inputs[1]),
            _ => Unknown,
        }
    }

    fn arithmetic(&self, op: Arithmetic, left: Operand, right: Operand) -> Fact {
        use Fact::{AtMostSize, BelowSize, Truth, Unknown};
        let constant = non_negative_constant(right);
        let is_non_negative_register = |input: Operand| {
            input.constant().is_none() && (!input.ty().is_signed() || self.fact(input) != Unknown)
        };
        let adds_non_negative = constant.is_some()
            || (is_non_negative_register(left) && is_non_negative_register(right));
        match (op, [self.fact(left), self.fact(right)], constant) {
            (And, [Truth(false), _] | [_, Truth(false)], _) => Truth(false),
            (Or, [Truth(true), _] | [_, Truth(true)], _) => Truth(true),
            (And | Or, [a @ Truth(_), b], _) => a.either(b),
            (Min, [BelowSize, _] | [_, BelowSize], _) => BelowSize,
            (Sub, [AtMostSize | BelowSize, _], Some(1..)) => BelowSize,
            (Min, [AtMostSize, _] | [_, AtMostSize], _) => AtMostSize,
            (Sub | Div | Shr | And, [AtMostSize | BelowSize, _], Some(_)) => AtMostSize,
            (Add, [a, b], _) if adds_non_negative => a.combined(b, u64::saturating_add),
            (Mul, [a, _], Some(factor)) => a.scaled(factor),
            (Shl, [a, _], Some(count)) => a.scaled(1 << count),
            _ => Unknown,
        }
    }

    /// The result, if the instruction compares the index with the size. The builder turns each
    /// ordering of integers into `<`, or its inverse.
    fn index_comparison(&self, instruction: &Instruction) -> Option<bool> {
        if !matches!(instruction.opcode, Opcode::Compare(Relation::Less, _)) {
            return None;
        }
        let left = instruction.inputs[0];
        let right = instruction.inputs[1];
        match (self.fact(left), self.fact(right)) {
            (_, Fact::AtMostSize | Fact::BelowSize) if self.is_at_least_index(left) => Some(false),
            (Fact::BelowSize, _) if self.is_at_least_index(right) => Some(true),
            _ => None,
        }
    }

    /// Whether it writes to global memory, at an address that grows with the thread's index.
    fn writes_own_element(&self, instruction: &Instruction) -> bool {
        if instruction.opcode.is_volatile() {
            let mut inputs = instruction.inputs.iter();
            return inputs.any(|&input| self.is_at_least_index(input));
        }
        instruction.opcode.stores_to() == Some(Space::Global)
            && self.is_at_least_index(instruction.inputs[0])
    }

    fn is_at_least_index(&self, operand: Operand) -> bool {
        let (thread, block) = self.fact(operand).factors();
        match self.counted {
            Counted::OneBlock => thread > 0,
            // In a block of one thread, `thread_idx_x()` has been folded to 0.
            Counted::Grid => {
                (thread > 0 || self.block_size == 1) && block >= self.block_size.into()
            }
        }
    }
}

fn non_negative_constant(operand: Operand) -> Option<u64> {
    let Operand::Constant(number) = operand else {
        return None;
    };
    // A greater one may stand for a negative number that has wrapped.
    let value = i32::try_from(number.to_integer()).ok()?;
    value.try_into().ok()
}
