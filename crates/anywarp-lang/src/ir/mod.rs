//! The IR: blocks of instructions over virtual registers, nearly one for one with PTX.
//!
//! A register is written once, except where paths meet: there each incoming edge ends in
//! [`Opcode::EdgeMove`]s. Integers under 32 bits are held extended to 32, and floats share the
//! integers' registers, so a change of sign or a bit cast costs nothing.
//!
//! [`Builder`] makes the code and folds as it goes, `passes` tidies it, and `print` writes it as
//! PTX. Only the printer deals in text: all else asks the [`Opcode`] what an instruction does.

mod arithmetic;
mod builder;
mod cancellation;
mod checks;
mod coalesce;
mod convert;
mod dump;
mod early;
mod loops;
mod narrow;
mod opcode;
mod packing;
mod passes;
mod print;
mod register_pool;
mod report;
mod target;
mod types;
mod warpgroup;
mod whole_warp;

pub(crate) use builder::{Builder, Checkpoint};
pub(crate) use cancellation::{add_cancellation, warp_state_bytes};
pub(crate) use coalesce::tie_operands;
pub(crate) use early::prepare_early_start;
pub(crate) use opcode::{
    AsmKind, Effect, OLDEST_TARGET, Opcode, Relation, Rounding, ShuffleMode, SpecialRegister,
};
pub(crate) use passes::optimise;
pub(crate) use print::{KernelEntry, ParameterType, immediate, is_register_name, print_module};
pub(crate) use register_pool::check_register_pool;
pub(crate) use report::{Details, Panic};
pub(crate) use types::{PtxType, bits_type, memory_type, register_type, type_suffix};
pub(crate) use warpgroup::{MAX_PENDING_GROUPS, Product, WarpgroupStep, expand_products};
pub(crate) use whole_warp::guard_matrices;

use crate::location::Location;
use crate::scalar::{Number, Scalar};

/// The code of one kernel. Block 0 is its entry.
#[derive(Debug, Default)]
pub(crate) struct Code {
    pub(crate) blocks: Vec<Block>,
    /// Cold code after which a thread stops, such as copies of stretches whose checks were hoisted.
    pub(crate) replays: Vec<Vec<Instruction>>,
    pub(crate) registers: Vec<Class>,
    pub(crate) symbols: Vec<Symbol>,
    /// What the types in dynamic shared memory need, or 0.
    dynamic_shared_align: u64,
    pub(crate) queries: target::TargetQueries,
    /// `None` unless a panic could leave other threads waiting.
    cancellation: Option<cancellation::Cancellation>,
}

impl Code {
    fn register(&mut self, class: Class) -> Register {
        self.registers.push(class);
        Register(self.registers.len() - 1)
    }

    fn reachable_blocks(&self) -> impl Iterator<Item = (BlockId, &Block)> {
        let blocks = self.blocks.iter().enumerate();
        blocks.filter(|(_, block)| block.exit != Exit::Unreachable)
    }

    /// The opcode of every instruction that is printed.
    pub(crate) fn opcodes(&self) -> impl Iterator<Item = &Opcode> {
        self.reachable_blocks()
            .flat_map(|(_, block)| &block.instructions)
            .chain(self.replays.iter().flatten())
            .map(|instruction| &instruction.opcode)
    }

    /// Whether it waits for the kernels before it itself, so that it can start while they end.
    fn starts_early(&self) -> bool {
        self.opcodes().any(|it| *it == Opcode::DependencyWait)
    }

    fn dynamic_shared_align(&self) -> u64 {
        self.dynamic_shared_align.max(16)
    }

    fn symbol_name(&self, symbol: SymbolId) -> &str {
        match symbol {
            SymbolId::Declared(index) => &self.symbols[index].name,
            SymbolId::DynamicShared => DYNAMIC_SHARED,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Block {
    pub(crate) instructions: Vec<Instruction>,
    pub(crate) exit: Exit,
}

pub(crate) type BlockId = usize;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Exit {
    #[default]
    Return,
    Jump(BlockId),
    Branch {
        condition: Register,
        then: BlockId,
        otherwise: BlockId,
    },
    /// The last instruction has panicked, with the message of this index.
    Fail(usize),
    /// No path leads here, so it is not printed.
    Unreachable,
}

#[derive(Clone, Debug)]
pub(crate) struct Instruction {
    pub(crate) opcode: Opcode,
    pub(crate) results: Vec<Register>,
    pub(crate) inputs: Vec<Operand>,
    pub(crate) location: Location,
}

impl Instruction {
    fn effect(&self) -> Effect {
        self.opcode.effect()
    }

    fn is_check(&self) -> bool {
        matches!(self.opcode, Opcode::Check(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Register(pub(crate) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Predicate,
    Bits16,
    Bits32,
    Bits64,
}

impl From<Scalar> for Class {
    fn from(ty: Scalar) -> Self {
        match ty {
            Scalar::Bool => Self::Predicate,
            _ if ty.is_half() => Self::Bits16,
            _ if ty.bytes() == 8 => Self::Bits64,
            _ => Self::Bits32,
        }
    }
}

/// A typed scalar value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operand {
    Constant(Number),
    Register(Register, Scalar),
}

impl Operand {
    pub(crate) fn integer(ty: Scalar, value: impl Into<i128>) -> Self {
        Self::Constant(Number::integer(ty, value.into()))
    }

    pub(crate) fn bool(value: bool) -> Self {
        Self::integer(Scalar::Bool, value)
    }

    pub(crate) fn usize(value: u64) -> Self {
        Self::integer(Scalar::Usize, value)
    }

    pub(crate) fn ty(self) -> Scalar {
        match self {
            Self::Constant(number) => number.ty,
            Self::Register(_, ty) => ty,
        }
    }

    /// The bits of a constant.
    pub(crate) fn constant(self) -> Option<u64> {
        match self {
            Self::Constant(number) => Some(number.bits),
            Self::Register(..) => None,
        }
    }

    pub(crate) fn register(self) -> Option<Register> {
        match self {
            Self::Constant(_) => None,
            Self::Register(register, _) => Some(register),
        }
    }

    /// The same register as another type, which must already describe its contents.
    fn retyped(self, ty: Scalar) -> Self {
        match self {
            Self::Constant(number) => Self::integer(ty, number.to_integer()),
            Self::Register(register, _) => Self::Register(register, ty),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Space {
    Global,
    /// Global memory that nothing writes while the kernel runs.
    ReadOnly,
    Shared,
    /// The shared memory of any block of the cluster.
    Cluster,
    Local,
}

impl Space {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Global | Self::ReadOnly => "global",
            Self::Shared => "shared",
            Self::Cluster => "shared::cluster",
            Self::Local => "local",
        }
    }

    pub(crate) fn address_type(self) -> Scalar {
        if matches!(self, Self::Shared | Self::Cluster) {
            Scalar::U32
        } else {
            Scalar::U64
        }
    }
}

/// A named piece of memory, aligned to at least 16 bytes.
#[derive(Debug)]
pub(crate) struct Symbol {
    pub(crate) name: String,
    pub(crate) space: Space,
    pub(crate) bytes: u64,
    pub(crate) align: u64,
    /// The initial contents, in global memory only.
    pub(crate) contents: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SymbolId {
    /// An index into [`Code::symbols`].
    Declared(usize),
    /// The shared memory whose size the launch gives.
    DynamicShared,
}

/// The name in PTX of [`SymbolId::DynamicShared`].
const DYNAMIC_SHARED: &str = "dynamic_shared";
