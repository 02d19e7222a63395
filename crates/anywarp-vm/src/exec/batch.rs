//! Batches: sets of lanes whose accesses are proved to be aligned and inside one segment.

use std::fmt;

use super::mask::{Bits, LaneList, Mask, WARP};
use super::registers::Registers;
use super::segment::Segment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Intent {
    Read,
    Write,
    /// An atomic read and write.
    Update,
}

impl fmt::Display for Intent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Update => "atomic",
        })
    }
}

/// Lanes whose accesses are all aligned and inside one segment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Batch {
    pub segment: Segment,
    pub pattern: Pattern,
}

/// Which lanes a batch has, and their offsets in its segment.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Pattern {
    /// All active lanes. The lane `x` across and `y` down from the corner of `registers.bounds` is
    /// at `first + x * dx + y * dy`; that is in bounds for the whole rectangle, and a batch that
    /// writes other than local memory fills it.
    Strided { first: u64, dx: i64, dy: i64 },
    /// The lanes of the block's [`Scatter`], each at `origin` plus its offset there.
    Scattered { origin: u64 },
}

pub(crate) struct Scatter {
    pub lanes: Mask,
    pub offsets: Vec<[u32; WARP]>,
    /// Warps whose 32 lanes are all in the batch, each right after the one before.
    pub dense: u32,

    /// The lanes of warps that are only partly in the batch.
    pub(super) partial_warp_lanes: LaneList,
}

impl Scatter {
    pub(super) fn new(warps: usize) -> Self {
        Self {
            lanes: Mask::default(),
            offsets: vec![[0; WARP]; warps],
            dense: 0,
            partial_warp_lanes: LaneList::new(warps),
        }
    }

    /// Visits the offset of each lane that is not in a dense warp.
    #[inline(always)]
    pub(crate) fn for_each_loose_offset(&self, mut visit: impl FnMut(u32)) {
        for warp in Bits(self.lanes.warp_bits() & !self.dense) {
            if self.lanes.warp(warp) == u32::MAX {
                self.offsets[warp].iter().for_each(|&offset| visit(offset));
            }
        }
        let offsets = self.offsets.as_flattened();
        for &lane in self.partial_warp_lanes.lanes() {
            visit(offsets[usize::from(lane)]);
        }
    }
}

/// A batch, with the parts of its block that say which lanes it has and where they point.
#[derive(Clone, Copy)]
pub(super) struct BatchView<'v> {
    pub batch: &'v Batch,
    pub registers: &'v Registers<'v>,
    pub scatter: &'v Scatter,
    /// How far from a strided batch its instruction is expected to access next.
    pub lookahead: isize,
}

impl<'v> BatchView<'v> {
    #[inline]
    pub(super) fn lanes(&self) -> &'v Mask {
        match self.batch.pattern {
            Pattern::Strided { .. } => &self.registers.active,
            Pattern::Scattered { .. } => &self.scatter.lanes,
        }
    }

    /// Where in the segment one of the batch's lanes points.
    #[inline]
    pub(super) fn offset(&self, lane: usize) -> u64 {
        self.offsets()(lane)
    }

    /// The same, for a loop that writes through raw pointers. The function holds copies of what it
    /// needs, which the compiler would otherwise load again after each write.
    #[inline(always)]
    pub(super) fn offsets(&self) -> impl Fn(usize) -> u64 + use<'v> {
        let pattern = self.batch.pattern;
        let corner = self.registers.bounds;
        let shape = self.registers.shape;
        let scattered = self.scatter.offsets.as_flattened();
        move |lane| match pattern {
            Pattern::Strided { first, dx, dy } => {
                let (x, y) = shape.coordinates(lane);
                first.wrapping_add_signed(
                    dx * i64::from(x - corner.x) + dy * i64::from(y - corner.y),
                )
            }
            Pattern::Scattered { origin } => origin + u64::from(scattered[lane]),
        }
    }

    /// The host's address of what a lane accesses, unless the segment is local.
    #[inline]
    pub(super) fn host(&self, lane: usize) -> *mut u8 {
        self.batch
            .segment
            .host
            .wrapping_add(self.offset(lane) as usize)
    }

    /// Visits each lane in order, with its [host address](Self::host).
    #[inline(always)]
    pub(super) fn for_each_lane(&self, mut visit: impl FnMut(usize, *mut u8)) {
        let host = self.batch.segment.host;
        let offset = self.offsets();
        let lanes = self.lanes();
        for warp in lanes.warps() {
            for lane in Bits(lanes.warp(warp)).map(|lane| warp * WARP + lane) {
                visit(lane, host.wrapping_add(offset(lane) as usize));
            }
        }
    }
}
