//! The validated form of a module: plain data, which knows neither the interpreter nor the checker.
//!
//! `lower` produces it, `exec::link` turns its operations into code, and `Display` prints it.
//!
//! Every instruction reads all of its sources before it writes a destination, so the two may share
//! a register. A guarded PTX instruction has become a branch around a plain one. Basic blocks are
//! ordered so that a join follows its arms, and a loop's exits follow its body.

mod alu;
mod bulk;
pub(crate) mod cluster;
mod kernel_info;
mod modifiers;
mod op;
mod print;
pub(crate) mod survey;
mod texture;
mod warpgroup;

use std::collections::HashMap;
use std::ops::Range;

pub(crate) use alu::{AffineRule, Alu};
use anywarp_ptx_syntax::{PtxVersion, Target};
pub(crate) use bulk::{Bulk, BulkLayout, BulkOrder};
pub(crate) use cluster::ClusterBarrier;
pub use kernel_info::{ClusterBounds, KernelInfo, ParamInfo};
pub(crate) use modifiers::{
    Approximation, Arithmetic, Conversion, ElementLayout, Field, FloatClass, FloatMode, MinMaxMode,
    Outcomes, Relation, Video, VideoForm, VideoOperation,
};
pub(crate) use op::{
    Access, Barrier, BarrierKind, Builtin, Call, Collective, Copies, GridDependency, MatrixOp,
    MemoryOrder, Op, Reduction, Scope, Shuffle, Special, Update,
};
use smallvec::SmallVec;
pub(crate) use survey::{Role, Survey};
pub(crate) use texture::{Boundary, Lookup, SurfaceAccess, TextureOp, TextureQuery};
pub(crate) use warpgroup::{
    DESCRIPTOR_SPAN, RegisterUse, SharedOperand, TrackedReg, UseKind, WARPGROUP_WARPS, WarpgroupOp,
    WarpgroupOrder, WarpgroupProduct,
};

use crate::error::ParseError;
use crate::syntax::Loc;
use crate::types::{RegionKind, Space};

pub(crate) struct Program {
    pub version: PtxVersion,
    pub target: Target,
    /// Whether shared addresses can name a block: see [`cluster`].
    pub has_tags: bool,
    /// Whether it has tags, or any instruction names the cluster's scope or barrier.
    pub names_clusters: bool,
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
    /// The number of each among the module's shared variables. These are in order too.
    pub shared_numbers: Vec<u32>,
    /// The stack that calls need if none recurses.
    pub stack_bytes: u64,
    /// Whether threads may wait for each other through memory.
    pub polls: bool,
    /// If it cannot run: the stub that it reaches, and why that function was not lowered.
    pub refusal: Option<(FunctionId, ParseError)>,

    pub cooperation: Cooperation,
}

impl Kernel {
    /// Where this kernel keeps one of the module's shared variables.
    pub(crate) fn shared_address(&self, variable: u32) -> u32 {
        let index = self.shared_numbers.binary_search(&variable);
        self.shared[index.expect("a kernel has every variable that its code names")].address
    }
}

/// The widest group of threads that may work together, or tell that they are one. A gang keeps
/// such a group whole.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cooperation {
    #[default]
    None,
    Warp,
    Block,
}

/// What a call costs in stack beyond its variables, for the return address.
pub(crate) const CALL_BYTES: u64 = 8;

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
    pub back_off: BackOff,
    pub locs: Vec<Loc>,
    pub survey: Survey,
    /// How many [`TrackedReg`]s it has.
    pub tracked_registers: u32,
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

/// What the steering registers of a function leave out, since it only spaces out its polls.
#[derive(Clone, Copy, Default)]
pub(crate) struct BackOff {
    /// Whether the clock decides nothing but delays.
    pub ignores_clock: bool,
    /// Whether a loop only passes time, so that its count does not steer. Threads that seem to
    /// stand still are then stuck only if they keep polling.
    pub has_delay_loop: bool,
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
    /// The last instruction that needs its first result, if no other basic block does.
    pub last_use: Option<Pc>,
}

impl Instruction {
    pub(crate) fn new(op: Op, dst: &[Reg], src: &[Reg], origin: Origin) -> Self {
        Self {
            op,
            dst: Regs::from_slice(dst),
            src: Regs::from_slice(src),
            origin,
            live: 0,
            last_use: None,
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
