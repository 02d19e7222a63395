//! The operations of the IR, other than those of the [`Alu`].

use std::ops::Range;

use super::{
    Alu, Bulk, BulkOrder, ClusterBarrier, Cooperation, Function, FunctionId, Pc, Symbol, TextureOp,
    WarpgroupOp,
};
use crate::num::matrix::Product;
use crate::types::{Space, Type};

/// What an instruction does. `dst` and `src` are the registers of its [`Instruction`](super::Instruction).
#[derive(Debug)]
pub(crate) enum Op {
    /// `dst[0]` is a pure function of the sources.
    Compute(Alu),
    /// Copies `src[0]`, which has the same width.
    Move,
    Special(Special),
    /// The address of a symbol, plus an offset.
    Address(Symbol, u64),
    /// The local address of an offset in this frame.
    FrameAddress(u64),
    /// Whether the generic address `src[0]` lies in a space.
    IsSpace(Space),
    /// Loads the destinations from address `src[0]`.
    Load(Access),
    /// Stores `src[1..]` at address `src[0]`.
    Store(Access),
    /// Updates address `src[0]` with `src[1..]`; any destinations get the old value.
    Atomic(Access, Update),
    Texture(TextureOp),
    Fence(Scope),
    /// Only tells the checker, since asynchronous copies are made at once.
    Copies(Copies),
    Bulk(Bulk),
    /// Only tells the checker, since bulk copies are made at once too.
    BulkOrder(BulkOrder),
    ClusterBarrier(ClusterBarrier),
    /// `griddepcontrol`. Only tells the checker, since a launch never really starts early.
    GridDependency(GridDependency),
    /// Tells the scheduler that the threads are waiting for something.
    Sleep,
    /// Says that the kernel has panicked.
    Abandon,
    Jump(Pc),
    /// Goes to the first target where `src[0]` holds, and to the second elsewhere.
    Branch([Pc; 2]),
    /// Goes to the target that `src[0]` indexes.
    Switch(Box<[Pc]>),
    Call(Box<Call>),
    Return,
    Exit,
    Trap,
    /// Arrives at barrier `src[0]`, which expects `src[1]` threads, or all if that is 0.
    /// A reduction takes the predicate `src[2]`.
    Barrier(Barrier),
    /// Waits for the lanes of mask `src[0]`, then works on their `src[1..]`.
    Collective(Collective),

    /// Computes the destinations of each warp from its sources. All of its lanes must be active.
    Warpwide(Box<MatrixOp>),
    Warpgroup(WarpgroupOp),
    /// Calls a function that the driver provides, with the sources as arguments.
    Builtin(Builtin),
    /// Grows the frame's `alloca` area up to the local address `src[0]`.
    GrowStack,
}

impl Op {
    /// The targets of an instruction that never falls through.
    pub(crate) fn targets(&mut self) -> Option<&mut [Pc]> {
        match self {
            Self::Jump(target) => Some(std::slice::from_mut(target)),
            Self::Branch(targets) => Some(targets),
            Self::Switch(targets) => Some(targets),
            Self::Return | Self::Exit | Self::Trap => Some(&mut []),
            _ => None,
        }
    }

    pub(crate) fn cooperation(&self) -> Cooperation {
        match self {
            Self::Barrier(_)
            | Self::ClusterBarrier(_)
            | Self::Bulk(_)
            | Self::Fence(_)
            | Self::Builtin(_)
            | Self::Warpgroup(_)
            | Self::Special(Special::Warp | Special::Multiprocessor) => Cooperation::Block,
            Self::Collective(_)
            | Self::Warpwide(_)
            | Self::Special(Special::Lane | Special::ActiveMask) => Cooperation::Warp,
            _ => Cooperation::None,
        }
    }

    /// Whether threads may wait between this instruction and the next.
    pub(crate) fn suspends(&self) -> bool {
        matches!(
            self,
            Self::Call(_)
                | Self::Barrier(_)
                | Self::ClusterBarrier(_)
                | Self::Collective(_)
                | Self::Warpgroup(WarpgroupOp::Converge)
        )
    }
}

/// An exchange of matrix elements between the lanes of a warp.
#[derive(Debug)]
pub(crate) enum MatrixOp {
    /// `mma` and `wmma.mma`.
    Multiply(Box<Product>),
    /// For `ldmatrix`: from four registers that hold a row of an 8x8 matrix in each lane, to one
    /// register for each matrix, with a row in each group of four lanes.
    RowsToFragments { transposed: bool },
    /// For `stmatrix`: the reverse.
    FragmentsToRows { transposed: bool },
    /// `movmatrix`.
    Transpose,
}

/// What an atomic does to each element.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Update {
    Add,
    And,
    Or,
    Xor,
    Min,
    Max,
    Increment,
    Decrement,
    Exchange,
    /// Its sources are the expected value, then the new one.
    CompareExchange,
    /// Subtracts the source from the counts of an `mbarrier`, and may start its next phase.
    CountDown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Builtin {
    Print,
    Assert,
    Allocate,
    Free,
    SetCondition,
}

/// How an instruction touches memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    pub space: Space,
    /// Added to the address register.
    pub offset: u64,
    pub element: Type,
    /// Bytes for each thread: a power of two up to 32.
    pub size: u8,
    pub order: MemoryOrder,
    pub scope: Scope,
}

impl Access {
    /// A weak access to one element.
    pub(crate) fn plain(space: Space, element: Type) -> Self {
        Self::vector(space, element, 1)
    }

    pub(crate) fn vector(space: Space, element: Type, count: usize) -> Self {
        Self {
            space,
            offset: 0,
            element,
            size: (count * element.bytes()) as u8,
            order: MemoryOrder::Weak,
            scope: Scope::System,
        }
    }
}

/// The memory-ordering semantics of an access. `.volatile` is `Relaxed` at system scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MemoryOrder {
    Weak,
    Relaxed,
    Acquire,
    Release,
    AcquireRelease,
}

/// The threads that an ordering covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    Block,
    Cluster,
    Device,
    System,
}

/// What a thread does about programmatic dependent launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GridDependency {
    /// Waits until the launch before this one has ended.
    Wait,
    /// Lets the launch after this one start.
    LaunchDependents,
}

/// What a thread does about its asynchronous copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Copies {
    /// Makes a group of those that are in none.
    Commit,
    /// Waits until only this many groups, the newest, are in flight.
    Wait(u32),
    WaitAll,
}

#[derive(Debug)]
pub(crate) struct Call {
    /// `None` calls the address in `src[0]`.
    pub callee: Option<FunctionId>,
    /// Ranges of the caller's frame storage.
    pub args: Vec<Range<u32>>,
    pub results: Vec<Range<u32>>,
}

impl Call {
    /// Whether the arguments and results are as many as a function's.
    pub(crate) fn fits(&self, callee: &Function) -> bool {
        self.args.len() == callee.params.len() && self.results.len() <= callee.results.len()
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Barrier {
    pub kind: BarrierKind,
    /// Whether all threads of a warp must use this same instruction, as for `__syncthreads`.
    pub aligned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BarrierKind {
    Sync,
    Arrive,
    Count,
    All,
    Any,
}

/// An operation across the lanes of a warp. It yields a value and then a predicate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Collective {
    /// Only brings lanes together, for an instruction that needs a whole warp.
    Converge,
    /// `bar.warp.sync`, which also orders memory.
    Sync,
    Shuffle(Shuffle),
    All,
    Any,
    Uniform,
    Ballot,
    MatchAny,
    MatchAll,
    Reduce(Reduction),
    Elect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reduction {
    Add,
    And,
    Or,
    Xor,
    Min { signed: bool },
    Max { signed: bool },
}

/// A special register whose value is not fixed. Axes are 0 to 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Special {
    Thread(u8),
    BlockSize(u8),
    Block(u8),
    GridSize(u8),
    ClusterSize(u8),
    ClusterBlocks,
    ClusterRank,
    IsExplicitCluster,
    Lane,
    Warp,
    ActiveMask,
    Multiprocessor,
    Multiprocessors,
    GridId,
    /// Nanoseconds, shifted right by this much. A cycle counts as one.
    Time(u8),
    DynamicShared,
    TotalShared,
    /// The address of a shared variable, in a module whose kernels each place their own.
    SharedAddress(u32),
    /// Half of the address of a cooperative launch's workspace, shifted right by this much.
    Workspace(u8),
}
