//! The validated form that the interpreter runs.
//!
//! Every instruction reads all of its sources before it writes a destination, so the two may share
//! a register. A guarded PTX instruction has become a branch around a plain one. Basic blocks are
//! ordered so that a join follows its arms, and a loop's exits follow its body.

pub(crate) mod survey;

use std::collections::HashMap;
use std::ops::Range;

use smallvec::SmallVec;
pub(crate) use survey::{Role, Survey};

use crate::RegionKind;
use crate::exec::{Compute, Update};
use crate::module::{KernelInfo, PtxVersion, Target};
use crate::num::matrix::WarpRegister;
use crate::syntax::Loc;
use crate::types::{Space, Type};

pub(crate) struct Program {
    pub version: PtxVersion,
    pub target: Target,
    /// For reports to quote.
    pub text: String,
    pub files: HashMap<u32, String>,
    pub functions: Vec<Function>,
    pub kernels: Vec<Kernel>,
    pub kernel_infos: Vec<KernelInfo>,
    pub kernel_names: HashMap<String, usize>,
    pub variables: Vec<Variable>,
    pub variable_names: HashMap<String, usize>,
}

impl Program {
    pub(crate) fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id.0 as usize]
    }
}

/// A global or constant variable.
pub(crate) struct Variable {
    pub name: String,
    pub kind: RegionKind,
    pub bytes: usize,
    pub align: usize,
    pub initial: Vec<Initial>,
}

/// One element's initial value: `(symbol + value) >> shift`, in `size` bytes.
pub(crate) struct Initial {
    pub offset: usize,
    pub value: u64,
    pub symbol: Option<Symbol>,
    pub shift: u8,
    pub size: u8,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Symbol {
    Variable(u32),
    Function(FunctionId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FunctionId(pub u32);

impl FunctionId {
    const WINDOW: u64 = 0x7f00_0004 << 32;
    /// C++ keeps flags in the low bits of pointers to functions.
    const SPACING: u64 = 16;

    pub(crate) fn address(self) -> u64 {
        Self::WINDOW + u64::from(self.0) * Self::SPACING
    }

    pub(crate) fn at(address: u64) -> Option<Self> {
        let id = Self(u32::try_from(address.checked_sub(Self::WINDOW)? / Self::SPACING).ok()?);
        (id.address() == address).then_some(id)
    }
}

/// What an entry point needs, with everything that it may call.
pub(crate) struct Kernel {
    pub function: FunctionId,
    /// Every function that it may run.
    pub reached: Vec<FunctionId>,
    /// The static shared variables, by address.
    pub shared: Vec<Extent>,
    /// The stack that calls need if none recurses.
    pub stack_bytes: u64,
    /// Whether threads may wait for each other through memory.
    pub polls: bool,

    pub teamwork: Teamwork,
}

/// The widest group of threads that may work together, or tell that they are one. A gang keeps
/// such a group whole.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Teamwork {
    #[default]
    None,
    Warp,
    Block,
}

/// Shared memory starts with the bytes that CUDA reserves for cooperative groups.
pub(crate) const RESERVED_SHARED: Range<u32> = 0x4000..0x4400;
/// The address of every `.extern .shared` array. Static variables come after.
pub(crate) const DYNAMIC_SHARED: u32 = 0x1_0000;

/// A variable in shared memory or in a local frame. Addresses leave gaps; storage is packed.
#[derive(Clone, Debug)]
pub(crate) struct Extent {
    pub name: Box<str>,
    pub address: u32,
    pub len: u32,
    pub storage: u32,
}

impl Extent {
    /// Its generic addresses.
    pub(crate) fn addresses(&self, space: Space) -> Range<u64> {
        let start = space.window() + u64::from(self.address);
        start..start + u64::from(self.len)
    }

    /// The extent of a sorted list that is closest to `address`.
    pub(crate) fn nearest(extents: &[Self], address: u32) -> Option<usize> {
        let above = extents.partition_point(|extent| extent.address <= address);
        let distance = |&index: &usize| {
            let extent = &extents[index];
            let past = address.saturating_sub(extent.address + extent.len);
            past.max(extent.address.saturating_sub(address))
        };
        (above.saturating_sub(1)..extents.len().min(above + 1)).min_by_key(distance)
    }
}

#[derive(Default)]
pub(crate) struct Function {
    pub name: String,
    /// Whether it has a body and is not a kernel.
    pub callable: bool,
    pub code: Vec<Instruction>,

    /// A kernel's instructions whose results are the same in every block. None can fault.
    pub prologue: Vec<Instruction>,
    /// Each register's width and first value. Constants are registers that nothing writes.
    pub registers: Vec<Slot>,
    /// Registers that may be read before they are written.
    pub undefined: Vec<Reg>,
    pub live_sets: Vec<LiveSet>,
    /// The members of each of those that may decide what a thread does or looks at.
    pub steering_sets: Vec<LiveSet>,
    pub locs: Vec<Loc>,
    pub survey: Survey,
    /// The variables of a frame, with addresses relative to it.
    pub frame: Vec<Extent>,
    /// Whether the last of them is the area of `alloca`, which starts empty.
    pub allocates: bool,
    /// The storage of a frame, for each thread.
    pub frame_bytes: u32,
    /// Where in that storage a caller puts arguments and finds results.
    pub params: Vec<Range<u32>>,
    pub results: Vec<Range<u32>>,
}

impl Function {
    /// The registers that threads waiting at `pc` will read.
    pub(crate) fn live_at(&self, pc: Pc) -> &LiveSet {
        &self.live_sets[self.code[pc as usize].live as usize]
    }

    /// Those of them on which it may depend whether the threads leave a loop.
    pub(crate) fn steering_at(&self, pc: Pc) -> &LiveSet {
        &self.steering_sets[self.code[pc as usize].live as usize]
    }
}

/// An index into [`Function::code`]; while a function is being built, the number of a label.
pub(crate) type Pc = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reg(pub u32);

impl Reg {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A register holds 32-bit or 64-bit lanes. Narrower types use the low bits, and their readers
/// ignore the rest. A predicate is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slot {
    pub wide: bool,
    pub constant: Option<u64>,

    /// Whether it is a constant, or written only by the prologue.
    pub fixed: bool,
}

/// A set of registers. Those too high to track count as members.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LiveSet([u64; 4]);

impl LiveSet {
    pub(crate) fn insert(&mut self, reg: Reg) {
        if let Some(word) = self.0.get_mut(reg.index() / 64) {
            *word |= 1 << (reg.0 % 64);
        }
    }

    #[inline]
    pub(crate) fn contains(&self, reg: Reg) -> bool {
        self.0
            .get(reg.index() / 64)
            .is_none_or(|word| word >> (reg.0 % 64) & 1 != 0)
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        self.0
            .iter_mut()
            .zip(other.0)
            .for_each(|(word, other)| *word |= other);
    }
}

pub(crate) type Regs = SmallVec<[Reg; 4]>;

pub(crate) struct Instruction {
    pub op: Op,
    pub dst: Regs,
    pub src: Regs,
    pub origin: Origin,
    /// An index into [`Function::live_sets`], valid wherever threads can wait.
    pub live: u32,
    pub operands: Operands,
}

impl Instruction {
    pub(crate) fn new(op: Op, dst: &[Reg], src: &[Reg], origin: Origin) -> Self {
        let operands = Operands::new(dst, src);
        Self {
            op,
            dst: Regs::from_slice(dst),
            src: Regs::from_slice(src),
            origin,
            live: 0,
            operands,
        }
    }
}

/// The first few of an instruction's registers again, where they are quickest to reach.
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

#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    pub line: u32,
    /// An index into [`Function::locs`], or past its end.
    pub loc: u32,
    pub role: Role,
}

#[repr(u8)]
pub(crate) enum Op {
    /// `dst[0]` is a pure function of the sources.
    Compute(Compute),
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
    Fence(Scope),
    /// Only tells the checker, since asynchronous copies are made at once.
    Copies(Copies),
    /// Tells the scheduler that the threads are waiting for something.
    Sleep,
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
    Warpwide(Box<WarpFunction>),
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

    pub(crate) fn teamwork(&self) -> Teamwork {
        match self {
            Self::Barrier(_)
            | Self::Fence(_)
            | Self::Builtin(_)
            | Self::Special(Special::Warp | Special::Multiprocessor) => Teamwork::Block,
            Self::Collective(_)
            | Self::Warpwide(_)
            | Self::Special(Special::Lane | Special::ActiveMask) => Teamwork::Warp,
            _ => Teamwork::None,
        }
    }

    /// Whether threads may wait between this instruction and the next.
    pub(crate) fn suspends(&self) -> bool {
        matches!(self, Self::Call(_) | Self::Barrier(_) | Self::Collective(_))
    }
}

pub(crate) type WarpFunction = dyn Fn(&[WarpRegister], &mut [WarpRegister]) + Send + Sync;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Builtin {
    Print,
    Assert,
    Allocate,
    Free,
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
    pub order: Order,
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
            order: Order::Weak,
            scope: Scope::System,
        }
    }
}

/// The memory-ordering semantics of an access. `.volatile` is `Relaxed` at system scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Weak,
    Relaxed,
    Acquire,
    Release,
    AcquireRelease,
}

/// The threads that an ordering covers. Every cluster is one block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    Block,
    Device,
    System,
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
    /// Half of the address of a cooperative launch's workspace, shifted right by this much.
    Workspace(u8),
}
