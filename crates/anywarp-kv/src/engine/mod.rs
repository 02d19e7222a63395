//! The copy engine: from a description of both sides to kernel launches.
//!
//! Nothing here checks bounds. [`Job::nests`] turns the strides into loops, `tiling` shares a
//! nest out among threads, and `launch` adds the tokens and fills in the kernels' parameter.

mod abi;
mod launch;
mod lists;
mod nest;
mod tiling;

use std::ops::Range;

pub(crate) use self::abi::{INLINE_WORDS, List};
pub(crate) use self::launch::Launch;
pub(crate) use self::lists::Lists;
pub(crate) use self::nest::{Loop, Nest, Offset};
use crate::layout::Page;
use crate::{Dtype, Shape, Stride, Strides};

/// A transfer, in the engine's terms.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub(crate) src: Side,
    pub(crate) dst: Side,
    pub(crate) extent: Extent,
    pub(crate) scales: Scales,
    /// Set if the job crosses the bus, and should leave the SMs to other work where it can.
    pub(crate) trickles: Option<Way>,
}

/// A direction: away from the device that runs the kernels, or towards it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    Out,
    In,
}

impl Way {
    /// From the near side and the far one to the source and the destination, or back.
    pub(crate) fn arrange<T>(self, first: T, second: T) -> (T, T) {
        match self {
            Self::Out => (first, second),
            Self::In => (second, first),
        }
    }
}

impl Job {
    /// A job with no conversion.
    pub(crate) fn new(src: Side, dst: Side, extent: Extent) -> Self {
        Self {
            src,
            dst,
            extent,
            scales: Scales::default(),
            trickles: None,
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
    /// Set if the strides are those of a page format's rows. See [`Job::passes`].
    pub(crate) page: Option<Page>,
    pub(crate) dtype: Dtype,
    pub(crate) block_size: usize,
    pub(crate) first: First,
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
            first: First::default(),
            base: 0,
            table: List::default(),
            blocks: List::default(),
            slots: List::default(),
            slot_count: 0,
            address_bits: 1,
        }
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
pub(crate) struct First {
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
