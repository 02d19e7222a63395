//! The last step of loading: gives each instruction of the IR the code that runs it.
//!
//! A linked function runs parallel to its [`Function`], with the same indices. It holds only what
//! the commonest instructions need, so that the run loop reads one cache line for each of them.

use super::alu::link_alu;
use super::compute::Compute;
use super::forward;
use crate::ir::{Access, Function, FunctionId, Instruction, Op, Pc, Program, Reg};

/// A program that is ready to run.
pub(crate) struct Executable {
    pub program: Program,
    functions: Vec<LinkedFunction>,
}

impl Executable {
    pub(crate) fn link(program: Program) -> Self {
        let functions = program.functions.iter().map(LinkedFunction::new).collect();
        Self { program, functions }
    }

    #[inline]
    pub(super) fn function(&self, id: FunctionId) -> &LinkedFunction {
        &self.functions[id.0 as usize]
    }
}

pub(super) struct LinkedFunction {
    pub code: Vec<Linked>,
    pub prologue: Vec<Linked>,
}

impl LinkedFunction {
    fn new(function: &Function) -> Self {
        let mut code: Vec<_> = function.code.iter().map(Linked::new).collect();
        forward::mark_loads(&function.code, &mut code);
        Self {
            code,
            prologue: function.prologue.iter().map(Linked::new).collect(),
        }
    }
}

/// One instruction, as the run loop reads it.
pub(super) struct Linked {
    pub action: Action,
    pub operands: Operands,
}

/// The commonest kinds of [`Op`].
#[repr(u8)]
pub(super) enum Action {
    Compute(Compute),
    Move,
    Load(Access),
    /// A load whose one reader may take the values straight from memory: see [`forward`].
    ForwardedLoad(Access),
    Store(Access),
    Jump(Pc),
    Branch([Pc; 2]),
    /// Any other, which is run from the IR's instruction.
    Other,
}

impl Linked {
    fn new(instruction: &Instruction) -> Self {
        let action = match instruction.op {
            Op::Compute(ref alu) => Action::Compute(link_alu(alu)),
            Op::Move => Action::Move,
            Op::Load(access) => Action::Load(access),
            Op::Store(access) => Action::Store(access),
            Op::Jump(target) => Action::Jump(target),
            Op::Branch(targets) => Action::Branch(targets),
            _ => Action::Other,
        };
        let operands = Operands::new(&instruction.dst, &instruction.src);
        Self { action, operands }
    }
}

/// The first few of an instruction's registers, where they are quickest to reach.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Operands {
    pub dst: Reg,
    /// Padded with the first source.
    pub src: [Reg; 4],
    pub sources: u8,
}

impl Operands {
    pub(crate) fn new(dst: &[Reg], src: &[Reg]) -> Self {
        let first = |regs: &[Reg]| regs.first().copied().unwrap_or(Reg(0));
        let source = |index| src.get(index).copied().unwrap_or(first(src));
        Self {
            dst: first(dst),
            src: std::array::from_fn(source),
            sources: src.len().min(4) as u8,
        }
    }
}
