//! Finds the stores of a butterfly reduction of floats, whose lanes agree except in their rounding.
//!
//! Each step `x += shfl_xor(x, m)` makes lanes agree if their numbers differ only in the bits of `m`.
//! So the pass follows, for each register, a set of bits of the lane's number that make no
//! difference to it. Other arithmetic keeps the bits that all of its sources have:
//!
//! | Value | Bits that make no difference |
//! |---|---|
//! | A constant, a parameter, `tid >> 5` | all five |
//! | `x = in[tid]` | none |
//! | `y = x + shfl_xor(x, 16)` | 16 |
//! | `sum`, after steps of 8, 4, 2 and 1 more | all five |
//! | `sum / n` | all five |
//! | `x / sum`, or a sum made with `shfl_down` | none |

use crate::ir::survey::LaneBits;
use crate::ir::{Alu, Arithmetic, Collective, Function, Instruction, Op, Shuffle, Slot, Special};
use crate::types::Space;

/// How a register's value depends on the lane.
#[derive(Clone, Copy, Default)]
struct Dependence {
    /// The bits that make no difference to it, apart from rounding.
    ignored: LaneBits,
    /// The mask of a butterfly that it came from, and that no sum has used yet.
    swapped: LaneBits,
    /// The mask of the last butterfly that it was given to, as the lane's own half of a step.
    offered: LaneBits,
    is_reduced: bool,
    /// Whether its low bits are the lane's number itself.
    is_lane: bool,
}

impl Dependence {
    fn ignoring(ignored: LaneBits) -> Self {
        Self {
            ignored,
            ..Self::default()
        }
    }

    fn merge(self, other: Self) -> Self {
        Self {
            ignored: self.ignored & other.ignored,
            swapped: self.swapped | other.swapped,
            is_reduced: self.is_reduced || other.is_reduced,
            ..Self::default()
        }
    }

    /// The value as a term of a sum. The lane's own half may be added after its partner's.
    fn term(self) -> Self {
        Self {
            ignored: self.ignored | self.offered,
            ..self
        }
    }
}

pub(super) fn mark_reduced_stores(function: &mut Function) {
    let Function {
        prologue,
        code,
        registers,
        ..
    } = function;
    let initial = |slot: &Slot| match slot.constant {
        Some(_) => Dependence::ignoring(LaneBits::ALL),
        None => Dependence::default(),
    };
    let mut known: Vec<_> = registers.iter().map(initial).collect();
    for at in prologue.iter_mut().chain(code) {
        if matches!(at.op, Op::Store(_)) {
            let values = at.src[1..].iter().map(|reg| known[reg.index()]);
            let stored = values.reduce(Dependence::merge).unwrap_or_default();
            if stored.is_reduced {
                at.origin.role.reduced_over = stored.ignored;
            }
        }
        let result = result_of(at, &known, registers);
        if matches!(at.op, Op::Collective(_)) && !result.swapped.is_empty() {
            known[at.src[1].index()].offered = result.swapped;
        }
        for reg in &at.dst {
            // The path around a reduction's loop copies the first value to the same register.
            let is_bypass = matches!(at.op, Op::Move) && !result.is_reduced;
            if !(is_bypass && known[reg.index()].is_reduced) {
                known[reg.index()] = result;
            }
        }
    }
}

fn result_of(at: &Instruction, known: &[Dependence], slots: &[Slot]) -> Dependence {
    let source = |index: usize| known[at.src[index].index()];
    let constant = |index: usize| slots[at.src.get(index)?.index()].constant;
    match &at.op {
        Op::Move => source(0),
        Op::Compute(alu) => {
            if let Some(operand) = constant(1).filter(|_| source(0).is_lane)
                && let Some(dropped) = dropped_bits(alu, operand)
            {
                return Dependence::ignoring(LaneBits::fixed(dropped));
            }
            let sources = (0..at.src.len()).map(source);
            let nothing = Dependence::ignoring(LaneBits::ALL);
            if !combines_floats(alu) {
                return sources.fold(nothing, Dependence::merge);
            }
            let terms = sources.map(Dependence::term);
            let mut result = terms.fold(nothing, Dependence::merge);
            if !result.swapped.is_empty() {
                result.ignored = result.ignored | std::mem::take(&mut result.swapped);
                result.is_reduced = true;
            }
            result
        }
        Op::Collective(Collective::Shuffle(Shuffle::Butterfly)) => Dependence {
            swapped: constant(2).map_or(LaneBits::VARIABLE, LaneBits::fixed),
            offered: LaneBits::default(),
            is_lane: false,
            ..source(1)
        },
        Op::Special(Special::Thread(0) | Special::Lane) => Dependence {
            is_lane: true,
            ..Dependence::default()
        },
        Op::Special(_) | Op::Address(..) => Dependence::ignoring(LaneBits::ALL),
        Op::Load(access) if access.space != Space::Local => Dependence::ignoring(source(0).ignored),
        _ => Dependence::default(),
    }
}

/// The bits of its first source that an operation with this constant discards.
fn dropped_bits(alu: &Alu, operand: u64) -> Option<u64> {
    match alu {
        Alu::And(_) => Some(!operand),
        Alu::ShiftRight(_) | Alu::ExtractField(_) => Some((1 << operand.min(32)) - 1),
        _ => None,
    }
}

/// Whether an operation can be the step of a reduction. Those of integers are exact, so their lanes
/// store equal values, which is never a race.
fn combines_floats(alu: &Alu) -> bool {
    match alu {
        Alu::Float(operation, ..) | Alu::Directed(operation, ..) | Alu::SoftFloat(operation, _) => {
            matches!(operation, Arithmetic::Add | Arithmetic::Fused)
        }
        Alu::FusedHalves(..) | Alu::FloatMinMax(_) => true,
        _ => false,
    }
}
