//! The linear form: blocks of PTX instructions over virtual registers.
//!
//! A register is written once, except where paths meet: there each incoming edge ends in
//! [`Effect::Move`]s. Integers under 32 bits are held extended to 32, and floats share the
//! integers' registers, so a change of sign or a bit cast costs nothing.

mod arithmetic;
mod builder;
mod convert;
mod passes;
mod print;

pub(crate) use builder::{Builder, Checkpoint};
pub(crate) use passes::{guard_matrices, optimise};
pub(crate) use print::{Entry, print_module};

use crate::scalar::{Number, Scalar};

/// The code of one kernel. Block 0 is its entry.
#[derive(Debug, Default)]
pub(crate) struct Code {
    pub(crate) blocks: Vec<Block>,
    /// Cold copies of stretches whose checks were hoisted; each ends in a failure.
    pub(crate) replays: Vec<Vec<Instruction>>,
    pub(crate) registers: Vec<Class>,
    pub(crate) symbols: Vec<Symbol>,
}

impl Code {
    fn register(&mut self, class: Class) -> Register {
        self.registers.push(class);
        Register(self.registers.len() - 1)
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
    /// An opcode, or a whole instruction in which `$n` counts the results and then the inputs.
    pub(crate) text: String,
    pub(crate) results: Vec<Register>,
    pub(crate) inputs: Vec<Operand>,
    pub(crate) effect: Effect,
    /// The line and column in the user's source.
    pub(crate) location: (u32, u32),
}

/// What an instruction does beyond computing its results, which limits how passes move it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Pure,
    Read,
    Write,
    /// Involves other threads, so they must all execute this very instruction.
    Sync,
    /// Sets a register that several edges set.
    Move,
    /// Panics unless its first input is true. The others are the values that the panic shows.
    Check(Panic),
    /// Panics, and shows its inputs.
    Panic(Panic),
    /// Leaves for the replay of this index unless its input is true.
    Replay(usize),
}

/// What a failing thread reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Panic {
    /// The index of its message.
    pub(crate) message: usize,
    pub(crate) details: Details,
}

impl Panic {
    /// One that shows no values.
    pub(crate) fn plain(message: usize) -> Self {
        let details = Details::Position;
        Self { message, details }
    }
}

/// What the runtime adds to a panic's message, by the number under which it knows each form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Details {
    /// The block and the thread, which the other forms have too.
    Position = 1,
    /// An index and a length.
    Index = 2,
    SignedIndex = 3,
    /// The start and the end of a range.
    Range = 4,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Global,
    /// Global memory that nothing writes while the kernel runs.
    ReadOnly,
    Shared,
    Local,
}

impl Space {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Global | Self::ReadOnly => "global",
            Self::Shared => "shared",
            Self::Local => "local",
        }
    }

    pub(crate) fn address_type(self) -> Scalar {
        if self == Self::Shared {
            Scalar::U32
        } else {
            Scalar::U64
        }
    }
}

/// A named, 16-byte-aligned piece of memory.
#[derive(Debug)]
pub(crate) struct Symbol {
    pub(crate) name: String,
    pub(crate) space: Space,
    pub(crate) bytes: u64,
    /// The initial contents, in global memory only.
    pub(crate) contents: Vec<u8>,
}

/// The name of the launch's dynamic shared memory.
pub(crate) const DYNAMIC_SHARED: &str = "dynamic_shared";

/// The PTX type of arithmetic on `ty`.
pub(crate) fn register_type(ty: Scalar) -> &'static str {
    match (Class::from(ty), ty) {
        (Class::Predicate, _) => "pred",
        (Class::Bits16, _) => "b16",
        (_, Scalar::F32) => "f32",
        (_, Scalar::F64) => "f64",
        (Class::Bits32, _) if ty.is_signed() => "s32",
        (Class::Bits32, _) => "u32",
        (Class::Bits64, _) if ty.is_signed() => "s64",
        (Class::Bits64, _) => "u64",
    }
}

/// The PTX type of bitwise operations on `ty`.
pub(crate) fn bits_type(ty: Scalar) -> &'static str {
    match Class::from(ty) {
        Class::Predicate => "pred",
        Class::Bits16 => "b16",
        Class::Bits32 => "b32",
        Class::Bits64 => "b64",
    }
}

/// The PTX type of `ty` in memory.
pub(crate) fn memory_type(ty: Scalar) -> &'static str {
    match ty {
        Scalar::Bool | Scalar::U8 => "u8",
        Scalar::I8 => "s8",
        Scalar::U16 => "u16",
        Scalar::I16 => "s16",
        _ => register_type(ty),
    }
}
