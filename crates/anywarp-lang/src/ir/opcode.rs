//! The operations of the IR: how each is spelled in PTX, what it does, and what GPU it needs.

use std::fmt;

use anywarp_ptx_syntax::{PtxVersion, Target};

use super::cancellation::CancellationPoint;
use super::{Panic, PtxType, Space, SymbolId, WarpgroupStep};
use crate::scalar::Arithmetic;

/// The oldest GPU that kernels are compiled for.
pub(crate) const OLDEST_TARGET: Target = Target::baseline(70);

/// What an instruction does. Its operands are those of the PTX instruction, in the same order.
///
/// Equal opcodes with equal inputs give equal results if they are [`Effect::Pure`], so the builder
/// uses the two as its key for common subexpressions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Opcode {
    /// Copies its input into a new register.
    Copy(PtxType),
    /// Sets a register that each edge into a block sets, as a phi node would.
    EdgeMove(PtxType),
    ReadSpecial(SpecialRegister),
    /// The address of a symbol, within the symbol's own space.
    AddressOf(SymbolId, PtxType),
    /// Loads the kernel's parameter of this position.
    LoadParameter(usize, PtxType),
    /// The generic address of the parameter of this position. The next is the tensor's own address.
    TensorMapAddress(usize),

    /// An operator on integers or predicates. A product keeps its low half.
    Integer(Arithmetic, PtxType),
    /// An operator on floats, rounded to nearest.
    Float(Arithmetic, PtxType),
    /// The 64-bit product of two `u32`.
    MultiplyWide,
    /// Inverts a predicate.
    Not,
    Compare(Relation, PtxType),
    /// The first input if the third is true, and otherwise the second.
    Select(PtxType),
    CountOnes(PtxType),
    LeadingZeros(PtxType),
    /// Sign-extends a field of a word. The other two inputs are the field's start and width.
    ExtractSigned,
    Convert {
        rounding: Rounding,
        to: PtxType,
        from: PtxType,
    },
    /// Joins two halves, the low one first, into a value of this type.
    JoinHalves(PtxType),
    /// The inverse of [`Opcode::JoinHalves`].
    SplitHalves(PtxType),

    /// Turns a generic address into one of global memory.
    GenericToGlobal,
    /// Turns an address of this space into a generic one.
    ToGeneric(Space),
    /// Loads `count` adjacent values from the address that is its input.
    Load {
        space: Space,
        ty: PtxType,
        count: usize,
    },
    /// Stores `count` adjacent values. The first input is the address.
    Store {
        space: Space,
        ty: PtxType,
        count: usize,
    },

    Shuffle(ShuffleMode),
    /// A bit for each lane of the mask (the second input) in which the first input is true.
    Ballot,
    /// Calls `vprintf` with the generic addresses of a format and of its values.
    Printf,
    /// Waits for the kernels that this one depends on.
    DependencyWait,
    /// A part of a matrix product, until `warpgroup` has written its PTX.
    Warpgroup(WarpgroupStep),

    /// Panics unless its first input is true. The others are the values that the panic shows.
    Check(Panic),
    /// Panics, and shows its inputs.
    Panic(Panic),
    /// Leaves for the replay of this index unless its input is true.
    Replay(usize),
    /// Goes on after the next [`Opcode::Replay`] if its input is true. Only arithmetic lies between.
    SkipTest,
    /// A wait that leaves for the replay of this index if another thread has panicked.
    Cancellable {
        point: CancellationPoint,
        replay: usize,
    },

    /// PTX that the library or the user spells out.
    Asm {
        /// A mnemonic, a whole instruction, or statements in braces. `$n` counts the results and then
        /// the inputs, and `$$` is a dollar sign.
        template: String,
        requires: Target,
        /// The oldest version of PTX that has it, where that is newer than its target.
        version: Option<PtxVersion>,
        kind: AsmKind,
        /// Where its first reference points, if it takes one.
        space: Option<Space>,
        /// How many of the first results share their registers with the first inputs.
        tied: usize,
    },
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
    /// The thread may leave the block here, and then never comes back.
    Exit,
}

/// What the author of some PTX says of it, by the library's macro or the options of `ptx_asm!`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum AsmKind {
    /// `ptx!` only computes.
    Pure,
    /// `options(readonly)` also reads memory.
    Read,
    /// `ptx_write!` keeps its place among loads and stores, as a fence does.
    Write,
    /// `ptx_atomic!` does so too, and changes the value behind its first argument.
    Atomic,
    /// `ptx_sync!` involves other threads.
    Sync,
    /// `ptx_asm!` with no options may do anything.
    Volatile,
    /// `ptx_matrix!` is undefined unless all 32 lanes of the warp execute it.
    Matrix,
    /// `options(until_true)` is repeated until its one result is true.
    UntilTrue,
}

/// The registers that describe the launch. An axis is 0 for x, 1 for y, and 2 for z.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SpecialRegister {
    ThreadIndex { axis: usize },
    BlockIndex { axis: usize },
    GridSize { axis: usize },
    DynamicSharedBytes,
}

/// The builder writes every other comparison with these, by swapping and inverting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Relation {
    Equal,
    Less,
    LessOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Rounding {
    /// The conversion widens a float, or is between integers.
    None,
    Nearest,
    /// To an integer, toward zero.
    Truncate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ShuffleMode {
    Up,
    Down,
    Butterfly,
    Index,
}

impl Opcode {
    pub(crate) fn effect(&self) -> Effect {
        match self {
            Self::Copy(_)
            | Self::ReadSpecial(_)
            | Self::AddressOf(..)
            | Self::LoadParameter(..)
            | Self::TensorMapAddress(_)
            | Self::Integer(..)
            | Self::Float(..)
            | Self::MultiplyWide
            | Self::Not
            | Self::Compare(..)
            | Self::Select(_)
            | Self::CountOnes(_)
            | Self::LeadingZeros(_)
            | Self::ExtractSigned
            | Self::Convert { .. }
            | Self::JoinHalves(_)
            | Self::SplitHalves(_)
            | Self::GenericToGlobal
            | Self::ToGeneric(_) => Effect::Pure,
            Self::EdgeMove(_) => Effect::Move,
            Self::Load { .. } => Effect::Read,
            Self::Store { .. } => Effect::Write,
            Self::Shuffle(_) | Self::Ballot | Self::Printf | Self::DependencyWait => Effect::Sync,
            Self::Warpgroup(_) | Self::Cancellable { .. } => Effect::Sync,
            Self::Check(_) | Self::Panic(_) | Self::Replay(_) | Self::SkipTest => Effect::Exit,
            Self::Asm { kind, .. } => match kind {
                AsmKind::Pure => Effect::Pure,
                AsmKind::Read => Effect::Read,
                AsmKind::Write | AsmKind::Atomic => Effect::Write,
                AsmKind::Sync | AsmKind::Volatile | AsmKind::Matrix | AsmKind::UntilTrue => {
                    Effect::Sync
                }
            },
        }
    }

    /// What a cancellable wait repeats, or else the operation itself.
    fn repeated(&self) -> &Self {
        match self {
            Self::Cancellable {
                point: CancellationPoint::Retry(test),
                ..
            } => test,
            _ => self,
        }
    }

    /// The oldest GPU that has this operation.
    pub(crate) fn requires(&self) -> Target {
        match self.repeated() {
            Self::Asm { requires, .. } => *requires,
            Self::DependencyWait | Self::TensorMapAddress(_) => Target::baseline(90),
            _ => OLDEST_TARGET,
        }
    }

    /// The oldest version of PTX that has this operation.
    pub(crate) fn least_version(&self) -> PtxVersion {
        let of_target = self.requires().least_version();
        match self.repeated() {
            Self::Asm {
                version: Some(version),
                ..
            } => of_target.max(*version),
            _ => of_target,
        }
    }

    /// Whether it may write to memory, at an address in any of its inputs.
    pub(crate) fn is_volatile(&self) -> bool {
        self.is_asm(AsmKind::Volatile) || self.is_asm(AsmKind::UntilTrue)
    }

    pub(super) fn is_asm(&self, wanted: AsmKind) -> bool {
        matches!(self, Self::Asm { kind, .. } if *kind == wanted)
    }

    /// The space of the address in its first input, if it stores there.
    pub(crate) fn stores_to(&self) -> Option<Space> {
        match *self {
            Self::Store { space, .. } => Some(space),
            Self::Asm {
                kind: AsmKind::Atomic,
                space,
                ..
            } => space,
            _ => None,
        }
    }

    /// Whether it only brings memory into a cache.
    pub(crate) fn is_prefetch(&self) -> bool {
        let is_prefetch =
            |it: &str| it.starts_with("prefetch") || it.starts_with("cp.async.bulk.prefetch");
        matches!(self, Self::Asm { .. }) && self.statements().all(is_prefetch)
    }

    /// Whether it changes how many registers the warp has.
    pub(crate) fn moves_registers(&self) -> bool {
        self.has_statement("setmaxnreg")
    }

    pub(super) fn has_statement(&self, start: &str) -> bool {
        self.statements().any(|it| it.starts_with(start))
    }

    /// The statements that it spells out.
    pub(super) fn statements(&self) -> impl Iterator<Item = &str> {
        let text = match self {
            Self::Asm { template, .. } => template.as_str(),
            _ => "",
        };
        let is_blank = |c: char| c.is_whitespace() || c == '{' || c == '}';
        let statements = text.split(';').map(move |it| it.trim_matches(is_blank));
        statements.filter(|it| !it.is_empty())
    }

    pub(crate) fn needs_whole_warp(&self) -> bool {
        self.is_asm(AsmKind::Matrix)
    }
}

/// The PTX mnemonic with its modifiers. An operation that is no single instruction has a plain name.
impl fmt::Display for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |op: &Arithmetic| op.method_name().trim_start_matches("bit");
        match self {
            Self::Copy(ty)
            | Self::EdgeMove(ty)
            | Self::AddressOf(_, ty)
            | Self::JoinHalves(ty)
            | Self::SplitHalves(ty) => write!(f, "mov.{ty}"),
            Self::ReadSpecial(_) => f.write_str("mov.u32"),
            Self::LoadParameter(_, ty) => write!(f, "ld.param.{ty}"),
            Self::TensorMapAddress(_) => f.write_str("cvta.param.u64"),
            Self::Integer(Arithmetic::Mul, ty) => write!(f, "mul.lo.{ty}"),
            Self::Integer(op, ty) | Self::Float(op @ (Arithmetic::Min | Arithmetic::Max), ty) => {
                write!(f, "{}.{ty}", name(op))
            }
            // Without `.rn`, the JIT may fuse a multiplication and an addition.
            Self::Float(op, ty) => write!(f, "{}.rn.{ty}", name(op)),
            Self::MultiplyWide => f.write_str("mul.wide.u32"),
            Self::Not => f.write_str("not.pred"),
            Self::Compare(relation, ty) => {
                let relation = match relation {
                    Relation::Equal => "eq",
                    Relation::Less => "lt",
                    Relation::LessOrEqual => "le",
                };
                write!(f, "setp.{relation}.{ty}")
            }
            Self::Select(ty) => write!(f, "selp.{ty}"),
            Self::CountOnes(ty) => write!(f, "popc.{ty}"),
            Self::LeadingZeros(ty) => write!(f, "clz.{ty}"),
            Self::ExtractSigned => f.write_str("bfe.s32"),
            Self::Convert { rounding, to, from } => {
                let rounding = match rounding {
                    Rounding::None => "",
                    Rounding::Nearest => ".rn",
                    Rounding::Truncate => ".rzi",
                };
                write!(f, "cvt{rounding}.{to}.{from}")
            }
            Self::GenericToGlobal => f.write_str("cvta.to.global.u64"),
            Self::ToGeneric(space) => write!(f, "cvta.{}.u64", space.name()),
            Self::Load { space, ty, count } => {
                let cache = if *space == Space::ReadOnly { ".nc" } else { "" };
                write!(f, "ld.{}{cache}", space.name())?;
                write_vector_type(f, *count, *ty)
            }
            Self::Store { space, ty, count } => {
                write!(f, "st.{}", space.name())?;
                write_vector_type(f, *count, *ty)
            }
            Self::Shuffle(mode) => {
                let mode = match mode {
                    ShuffleMode::Up => "up",
                    ShuffleMode::Down => "down",
                    ShuffleMode::Butterfly => "bfly",
                    ShuffleMode::Index => "idx",
                };
                write!(f, "shfl.sync.{mode}.b32")
            }
            Self::Ballot => f.write_str("vote.sync.ballot.b32"),
            Self::Printf => f.write_str("printf"),
            Self::DependencyWait => f.write_str("griddepcontrol.wait"),
            Self::Warpgroup(step) => write!(f, "wgmma.{step:?}"),
            Self::Check(_) => f.write_str("check"),
            Self::Panic(_) => f.write_str("panic"),
            Self::Replay(_) => f.write_str("replay_unless"),
            Self::SkipTest => f.write_str("skip_test_if"),
            Self::Cancellable { .. } => f.write_str("cancellable"),
            Self::Asm { template, .. } => f.write_str(template),
        }
    }
}

fn write_vector_type(f: &mut fmt::Formatter<'_>, count: usize, ty: PtxType) -> fmt::Result {
    match count {
        1 => write!(f, ".{ty}"),
        _ => write!(f, ".v{count}.{ty}"),
    }
}

impl fmt::Display for SpecialRegister {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const AXES: [char; 3] = ['x', 'y', 'z'];
        match *self {
            Self::ThreadIndex { axis } => write!(f, "%tid.{}", AXES[axis]),
            Self::BlockIndex { axis } => write!(f, "%ctaid.{}", AXES[axis]),
            Self::GridSize { axis } => write!(f, "%nctaid.{}", AXES[axis]),
            Self::DynamicSharedBytes => f.write_str("%dynamic_smem_size"),
        }
    }
}
