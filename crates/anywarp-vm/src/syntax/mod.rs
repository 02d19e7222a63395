//! PTX as written: a tree that borrows the text. Names and opcodes mean nothing yet.

mod cursor;
mod expression;
mod parser;

use anywarp_ptx_syntax::{PtxVersion, Target};
use smallvec::SmallVec;

use crate::error::{ParseError, Position};
use crate::ir::ClusterBounds;
use crate::types::{Space, Type};

pub(crate) use parser::parse;

pub(crate) struct Module<'a> {
    pub version: PtxVersion,
    pub target: Target,
    pub files: Vec<(u32, String)>,
    pub variables: Vec<Declaration<'a>>,
    pub functions: Vec<Function<'a>>,
    /// Each alias with the function that it names.
    pub aliases: Vec<(Position, &'a str, &'a str)>,
}

pub(crate) struct Function<'a> {
    pub position: Position,
    pub name: &'a str,
    pub is_kernel: bool,
    pub results: Vec<Declaration<'a>>,
    pub params: Vec<Declaration<'a>>,
    pub max_threads: Option<[u32; 3]>,
    pub required_threads: Option<[u32; 3]>,
    pub cluster: ClusterBounds,
    /// `None` for a forward or external declaration.
    pub body: Option<Vec<Statement<'a>>>,
}

/// A variable, a parameter or some registers.
#[derive(Clone)]
pub(crate) struct Declaration<'a> {
    pub position: Position,
    pub name: &'a str,
    /// `None` for `.reg`.
    pub space: Option<Space>,
    pub ty: Type,
    /// Elements of a `.v2` or `.v4`; otherwise 1.
    pub vector: u32,
    pub align: u64,
    /// The size of the whole; 0 for an array of unknown size.
    pub bytes: u64,
    /// The `N` of `%r<N>`.
    pub range: Option<u32>,
    pub is_extern: bool,
    pub is_managed: bool,
    /// Initial values, each with the index of its element.
    pub initial: Vec<(u64, Initial<'a>)>,
}

#[derive(Clone, Copy)]
pub(crate) enum Initial<'a> {
    Number(Number),
    Address {
        name: &'a str,
        offset: i64,
        /// Take only this byte of the address.
        byte: Option<u8>,
    },
}

pub(crate) enum Statement<'a> {
    Scope(Vec<Statement<'a>>),
    Declaration(Box<Declaration<'a>>),
    Label(Position, &'a str),
    BranchTargets(Position, &'a str, Vec<&'a str>),
    Loc(Loc),
    Instruction(Instruction<'a>),
    /// An instruction that could not be parsed. It spoils only its own function.
    Malformed(Box<ParseError>),
}

/// A `.loc` directive.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loc {
    pub at: SourcePoint,
    /// Where the function that holds `at` was inlined.
    pub inlined_at: Option<SourcePoint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SourcePoint {
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

pub(crate) struct Instruction<'a> {
    pub position: Position,
    pub guard: Option<Operand<'a>>,
    /// The opcode with its modifiers, such as `ld.global.u32`.
    pub name: &'a str,
    pub operands: Vec<Operand<'a>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Operand<'a> {
    /// A name plus a constant.
    Name(&'a str, i64),
    /// `array[index]`.
    Element(&'a str, i64),
    Number(Number),
    /// `!p`.
    Not(&'a str),
    /// `-r`, which only `vmad` takes.
    Negated(&'a str),
    /// `d|p`.
    Pair(&'a str, &'a str),
    /// `[base + offset]`.
    Address(Option<&'a str>, i64),
    /// `[base + offset, {x, y}]`, as for a tensor or a texture.
    Indexed(Option<&'a str>, i64, Vec<Operand<'a>>),
    /// `{a, b}`.
    Vector(Vec<Operand<'a>>),
    /// `{a, b}|p`, the results of a texture lookup.
    VectorAndPredicate(Vec<Operand<'a>>, &'a str),
    /// `(a, b)`, in a call.
    List(Vec<Operand<'a>>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Number {
    Signed(i64),
    Unsigned(u64),
    /// `0f3F800000`, whose bits are kept exactly.
    Single(u32),
    Double(f64),
}

impl Number {
    /// The bits that stand for this constant where a `ty` is wanted, if it may stand there.
    pub(crate) fn to_bits(self, ty: Type) -> Option<u64> {
        Some(match (self, ty) {
            (Self::Single(bits), Type::F32 | Type::B32) => bits.into(),
            (Self::Single(bits), Type::F64) => f64::from(f32::from_bits(bits)).to_bits(),
            (Self::Double(value), Type::F32 | Type::B32) => (value as f32).to_bits().into(),
            (Self::Double(value), Type::F64 | Type::B64) => value.to_bits(),
            (Self::Single(_) | Self::Double(_), _) => return None,
            (Self::Signed(value), Type::F32) => (value as f32).to_bits().into(),
            (Self::Signed(value), Type::F64) => (value as f64).to_bits(),
            (_, Type::Pred) => (self.integer()? != 0).into(),
            _ => self.integer()? as u64,
        })
    }

    pub(crate) fn integer(self) -> Option<i64> {
        match self {
            Self::Signed(value) => Some(value),
            Self::Unsigned(value) => Some(value as i64),
            Self::Single(_) | Self::Double(_) => None,
        }
    }
}

/// The sizes of an array's dimensions, outermost first.
type Dimensions = SmallVec<[u64; 4]>;
