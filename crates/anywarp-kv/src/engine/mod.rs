//! The planner that turns any transfer into launches of a few general kernels.
//!
//! Every layout is a set of [`Strides`], so a transfer between any two is a nest of loops with a
//! constant stride on each side. The planner finds the simplest such nest and hands it to a kernel
//! as data. There is no kernel for a particular pair of layouts. Nothing here checks bounds: the
//! caller has done that before it builds a [`CopyJob`].
//!
//! # The stages
//!
//! 1. `loop_nest` turns the job's layers, parts, heads and elements into a [`LoopNest`].
//! 2. `launch` divides the tokens into *groups*, which lie within one block on both sides. The
//!    tokens of a group are one more loop. The groups themselves are not, since a kernel must look
//!    each one up in a list of block ids or slots.
//! 3. `tiling` joins the loops that continue each other, picks a kernel, and divides the work:
//!    - A *run* is the bytes that are contiguous on both sides.
//!    - A *piece* is the runs of the two *inner* loops, which are those with the shortest strides.
//!      The other loops, and the groups, are *outer*, and each combination of them is one piece.
//!    - A *unit* is what a thread moves at once: 16 bytes in a plain copy.
//!    - A *tile* is the part of one piece that some neighbouring threads move, four units each.
//! 4. `launch` writes all that into the kernel's one parameter, `abi::Plan`. [`Lists`] puts the
//!    block ids and buffer addresses there too, or uploads them if they are too many.
//!
//! # An example
//!
//! Take blocks 7 and 2 of a cache with 4 layers, 2 parts, 8 heads, 16 tokens to a block and 64 bf16
//! elements to a head. They go from a pool of 10 blocks in `VLLM_LBNHC` (axes `LBTHPD`) to two
//! blocks in `UNIVERSAL` (`BHLPTD`). The 32 tokens make two groups of 16, and the loops are these:
//!
//! | loop | extent | source stride, bytes | destination stride, bytes | becomes |
//! |---|---|---|---|---|
//! | element | 64 | 2 | 2 | a run of 128 bytes |
//! | token | 16 | 2,048 | 128 | inner, as the shortest stride in the destination |
//! | part | 2 | 128 | 2,048 | inner, as the shortest stride in the source |
//! | layer | 4 | 327,680 | 4,096 | outer |
//! | head | 8 | 256 | 16,384 | outer |
//!
//! A piece is 16 × 2 runs, which is 4 KiB or 256 units. That is one tile of 64 threads. There are
//! 4 layers × 8 heads × 2 groups = 64 pieces, so `copy_aligned_runs` is launched with 16 blocks of
//! 256 threads. Each thread divides its tile's number into a layer, a head and a group, looks up
//! the group's block id, and then moves its four units.
//!
//! When no loop is contiguous on both sides, as with x-packed keys, `tiling` picks a kernel that
//! transposes squares of 8 × 8 elements, or one that gathers or scatters columns. When the element
//! types differ, it picks the kernel of the same shape that converts to or from fp8.
//!
//! A conversion to or from int8 needs all of a head at once, to find its scale. So its nest has no
//! loop over the elements: a run is one head of one token, which a few neighbouring threads share.

mod abi;
mod kernels;
mod launch;
mod lists;
mod loop_nest;
mod tiling;

use std::ops::Range;

pub(crate) use self::abi::{INLINE_WORDS, List};
pub(crate) use self::launch::{BAD_SLOT, Launch, TokenGroups};
pub(crate) use self::lists::Lists;
pub(crate) use self::loop_nest::{Loop, LoopNest, MAX_LOOP_EXTENT, Offset};
use crate::layout::Page;
use crate::{Dtype, Groups, Shape, Stride, Strides};

/// A transfer, in the engine's terms.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CopyJob {
    pub(crate) src: Side,
    pub(crate) dst: Side,
    pub(crate) extent: Extent,
    pub(crate) scales: Scales,
    /// Set if the job crosses the bus. Where its data suits the throttled kernel, it is then given
    /// only as many thread blocks as keep this many bytes in flight, and leaves the other SMs free.
    pub(crate) max_bytes_in_flight: Option<usize>,
}

impl CopyJob {
    /// A job with no conversion.
    pub(crate) fn new(src: Side, dst: Side, extent: Extent) -> Self {
        Self {
            src,
            dst,
            extent,
            scales: Scales::default(),
            max_bytes_in_flight: None,
        }
    }

    /// The f16 or bf16 side, if the job converts that to or from int8.
    pub(crate) fn wide_side_of_int8(&self) -> Option<&Side> {
        match (self.src.dtype, self.dst.dtype) {
            (Dtype::F16 | Dtype::Bf16, Dtype::U8) => Some(&self.src),
            (Dtype::U8, Dtype::F16 | Dtype::Bf16) => Some(&self.dst),
            _ => None,
        }
    }

    /// The same job for some of its layers.
    pub(crate) fn layers(mut self, layers: Range<usize>) -> Self {
        self.src.first.layer += layers.start;
        self.dst.first.layer += layers.start;
        self.scales.address += (layers.start * self.scales.layer * size_of::<f32>()) as u64;
        self.extent.layers = layers.len();
        self
    }
}

/// How much a job moves along each axis.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub(crate) tokens: usize,
    pub(crate) layers: usize,
    pub(crate) parts: usize,
    pub(crate) heads: usize,
    /// The two sides of a conversion to or from int8 differ in this, and are planned by their own.
    pub(crate) head_dim: usize,
}

impl Extent {
    pub(crate) fn whole(shape: &Shape, blocks: usize) -> Self {
        Self {
            tokens: blocks * shape.block_size,
            layers: shape.layers,
            parts: shape.parts,
            heads: shape.heads,
            head_dim: shape.head_dim,
        }
    }

    /// The elements in one token of one layer.
    pub(crate) fn token_elements(&self) -> usize {
        self.parts * self.heads * self.head_dim
    }

    pub(crate) fn is_empty(&self) -> bool {
        [self.tokens, self.layers, self.heads, self.head_dim].contains(&0)
    }
}

/// Where one side of a job is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Side {
    pub(crate) parts: [Strides; 2],
    /// Set if the strides are those of a page format's rows. See [`CopyJob::passes`].
    pub(crate) page: Option<Page>,
    pub(crate) dtype: Dtype,
    pub(crate) block_size: usize,
    pub(crate) head_dim: usize,
    pub(crate) first: FirstIndex,
    /// The address of the only buffer, or zero if there is a table of them.
    pub(crate) base: u64,
    pub(crate) table: List,
    pub(crate) blocks: List,
    pub(crate) slots: List,
    pub(crate) slot_count: usize,
    /// The bitwise or of the buffers' addresses. It is odd if the host cannot see them.
    pub(crate) address_bits: u64,
}

impl Side {
    /// All of a cache whose buffers are yet to be given.
    pub(crate) fn new(shape: &Shape, parts: [Strides; 2]) -> Self {
        Self {
            parts,
            page: None,
            dtype: shape.dtype,
            block_size: shape.block_size,
            head_dim: shape.head_dim,
            first: FirstIndex::default(),
            base: 0,
            table: List::default(),
            blocks: List::default(),
            slots: List::default(),
            slot_count: 0,
            address_bits: 1,
        }
    }

    /// The groups of a head's elements. A head that has none is one group.
    pub(crate) fn element_groups(&self, part: usize) -> Groups {
        self.parts[part].dim_groups.unwrap_or(Groups {
            size: self.head_dim,
            stride: Stride::default(),
        })
    }

    /// The step between the parts, if they differ only in that the values start later.
    pub(crate) fn step_from_keys_to_values(&self) -> Option<Stride> {
        let [keys, values] = self.parts;
        let alike = keys
            == Strides {
                start: keys.start,
                ..values
            };
        values.start.checked_sub(keys.start).filter(|_| alike)
    }
}

/// The first chosen index along each axis.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FirstIndex {
    pub(crate) token: usize,
    pub(crate) layer: usize,
    pub(crate) head: usize,
}

/// The scales of a conversion: the address of the first chosen, and the steps between them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Scales {
    pub(crate) address: u64,
    pub(crate) layer: usize,
    pub(crate) part: usize,
    pub(crate) head: usize,
}
