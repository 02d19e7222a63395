//! The operations of `wgmma`, in which four warps multiply matrices together.

use std::fmt::{self, Display, Formatter};

use smallvec::SmallVec;

use super::Reg;
use crate::num::matrix::Product;

/// The warps of a warpgroup. The first one's number is a multiple of this.
pub(crate) const WARPGROUP_WARPS: usize = 4;

/// A matrix descriptor keeps only the bits of a shared address that are below this.
pub(crate) const DESCRIPTOR_SPAN: u32 = 1 << 18;

#[derive(Debug)]
pub(crate) enum WarpgroupOp {
    /// Waits for the rest of the warpgroup.
    Converge,
    /// `wgmma.mma_async`, for whole warpgroups. See [`WarpgroupProduct::sources`].
    Multiply(Box<WarpgroupProduct>),
    /// Only tells the checker, since a product is computed at once.
    Order(WarpgroupOrder),
    /// Only tells the checker about the next instruction. If that is an access to a generic address,
    /// `src[0]` is the address.
    Use(Box<RegisterUse>),
}

/// What a warp does that matters to its products in flight.
#[derive(Clone, Copy, Debug)]
pub(crate) enum WarpgroupOrder {
    Fence,
    /// Makes a group of the products that are in none.
    Commit,
    /// Waits until only this many groups, the newest, are in flight.
    Wait(u32),
}

/// What each warp of a warpgroup computes: 16 of the 64 rows.
#[derive(Debug)]
pub(crate) struct WarpgroupProduct {
    pub product: Product,
    /// `None` if A is in registers.
    pub a: Option<SharedOperand>,
    pub b: SharedOperand,
    pub tracked_a: Vec<TrackedReg>,
    pub tracked_accumulators: Vec<TrackedReg>,
}

/// One of PTX's own registers that a product may use. They are numbered within their function.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TrackedReg(pub u32);

impl TrackedReg {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// The tracked registers that an instruction touches.
#[derive(Debug)]
pub(crate) struct RegisterUse {
    pub kind: UseKind,
    pub reads: SmallVec<[TrackedReg; 4]>,
    pub writes: SmallVec<[TrackedReg; 4]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UseKind {
    /// It only moves bits between registers.
    Copy,
    Load,
    Other,
}

/// A matrix that a descriptor locates. It is made of *core matrices*, of 8 rows of 16 bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SharedOperand {
    /// The core matrices that one warp reads along M or N, and along K.
    pub bands: usize,
    pub depth: usize,
    /// Whether the rows of a core matrix run along M or N, and not along K.
    pub transposed: bool,
}

/// The sources of a [`WarpgroupOp::Multiply`].
pub(crate) struct ProductSources<'a> {
    /// `scale-d`: whether the accumulators are added to the product, and not replaced by it.
    pub accumulates: Reg,
    pub b_descriptor: Reg,
    pub a_descriptor: Option<Reg>,
    /// A's registers if it has any, then the accumulators, and then any metadata.
    pub fragments: &'a [Reg],
}

impl WarpgroupProduct {
    pub(crate) fn sources<'a>(&self, src: &'a [Reg]) -> ProductSources<'a> {
        ProductSources {
            accumulates: src[0],
            b_descriptor: src[1],
            a_descriptor: self.a.map(|_| src[2]),
            fragments: &src[2 + usize::from(self.a.is_some())..],
        }
    }

    /// The sources that hold A.
    pub(crate) fn a_sources<'a>(&self, src: &'a [Reg]) -> &'a [Reg] {
        &self.sources(src).fragments[..self.a_registers()]
    }

    /// How many of [`ProductSources::fragments`] belong to A.
    pub(crate) fn a_registers(&self) -> usize {
        match self.a {
            Some(_) => 0,
            None => self.product.a.words(),
        }
    }
}

impl Display for WarpgroupOp {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Converge => f.write_str("warpgroup.Converge"),
            Self::Multiply(multiply) => write!(f, "wgmma {:?}", multiply.product.shape),
            Self::Order(order) => write!(f, "wgmma.{order:?}"),
            Self::Use(register_use) => write!(f, "wgmma.{register_use:?}"),
        }
    }
}
