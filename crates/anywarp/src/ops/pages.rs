//! Where one layer's keys and values are in a paged cache.

use std::any::TypeId;

use super::Result;
use super::error::Check;
use crate::kv::{Dtype, Layout, Shape, Strides};
use crate::prelude::*;

/// Where one layer's keys and values are in a paged cache that is one buffer, the *pool*.
///
/// Distances count elements. Your own kernels can take it as a parameter too.
#[gpu]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pages {
    keys: usize,
    values: usize,
    block_stride: usize,
    head_stride: usize,
    token_stride: usize,
    blocks: u32,
    block_size: u32,
    heads: u32,
    head_dim: u32,
    is_bf16: bool,
}

#[gpu]
impl Pages {
    /// The first element of a key. `token` counts from the start of the block.
    pub fn keys_at(&self, block: u32, head: u32, token: u32) -> usize {
        assert!(block < self.blocks, "a block id is outside the pool");
        self.keys
            + block as usize * self.block_stride
            + head as usize * self.head_stride
            + token as usize * self.token_stride
    }

    /// The first element of a value.
    pub fn values_at(&self, block: u32, head: u32, token: u32) -> usize {
        let key = self.keys_at(block, head, token);
        key.wrapping_add(self.values.wrapping_sub(self.keys))
    }

    /// The blocks in the pool.
    pub fn blocks(&self) -> u32 {
        self.blocks
    }

    /// The tokens in a block.
    pub fn block_size(&self) -> u32 {
        self.block_size
    }

    /// The heads of keys, and of values.
    pub fn heads(&self) -> u32 {
        self.heads
    }

    /// The elements in a head.
    pub fn head_dim(&self) -> u32 {
        self.head_dim
    }
}

impl Pages {
    /// One layer of a pool of `blocks` blocks, in `f16` or `bf16`. The layout must keep each head's
    /// elements together, as all the presets but `VLLM_PAGED` do. For a cache with a buffer for
    /// each layer, describe it as having one layer.
    pub fn new(layout: Layout, shape: Shape, blocks: usize, layer: usize) -> Result<Self> {
        let check = Check("Pages::new");
        check.size("the number of parts", shape.parts, 2)?;
        check.that(layer < shape.layers, || {
            format!("there is no layer {layer} among {}", shape.layers)
        })?;
        check.that(matches!(shape.dtype, Dtype::F16 | Dtype::Bf16), || {
            format!("the cache must hold f16 or bf16, but holds {}", shape.dtype)
        })?;
        let [keys, values] = layout
            .strides(&shape, blocks, 1)
            .map_err(crate::Error::from)?;

        let size = shape.dtype.size();
        let start = |it: &Strides| it.start.bytes + layer * it.layer.bytes;
        let distances = |it: &Strides| [it.block.bytes, it.head.bytes, it.token];
        let is_simple = |it: &Strides| {
            let mut bytes = distances(it).into_iter().chain([start(it)]);
            (it.dim, it.dim_groups, it.head_groups) == (size, None, None)
                && bytes.all(|bytes| bytes.is_multiple_of(size))
        };
        let is_usable =
            is_simple(&keys) && is_simple(&values) && distances(&keys) == distances(&values);
        check.that(is_usable, || {
            "the layout must have whole heads, evenly spaced, and alike for keys and values".into()
        })?;
        let [block_stride, head_stride, token_stride] = distances(&keys).map(|bytes| bytes / size);
        Ok(Self {
            keys: start(&keys) / size,
            values: start(&values) / size,
            block_stride,
            head_stride,
            token_stride,
            blocks: check.narrow("the number of blocks", blocks)?,
            block_size: check.narrow("the block size", shape.block_size)?,
            heads: check.narrow("the number of heads", shape.heads)?,
            head_dim: check.narrow("the head size", shape.head_dim)?,
            is_bf16: shape.dtype == Dtype::Bf16,
        })
    }

    /// Refuses a pool that is too short, or of the other type.
    pub(super) fn check_pool<T: Float>(&self, check: Check, pool: crate::Slice<T>) -> Result<()> {
        let dtype = if self.is_bf16 { "bf16" } else { "f16" };
        let expected = match self.is_bf16 {
            true => TypeId::of::<bf16>(),
            false => TypeId::of::<f16>(),
        };
        check.that(TypeId::of::<T>() == expected, || {
            format!("the pool must hold {dtype}, as its shape says")
        })?;
        let last = |count: u32, stride: usize| u128::from(count.saturating_sub(1)) * stride as u128;
        let end = self.keys.max(self.values) as u128
            + last(self.blocks, self.block_stride)
            + last(self.heads, self.head_stride)
            + last(self.block_size, self.token_stride)
            + u128::from(self.head_dim);
        check.that(end <= pool.len() as u128, || {
            format!("the pool must have {end} elements, but has {}", pool.len())
        })
    }

    /// Whether every head in this pool starts and ends at a multiple of 16 bytes.
    pub(super) fn is_aligned<T: Float>(&self, pool: crate::Slice<T>) -> bool {
        let strides = [self.block_stride, self.head_stride, self.token_stride];
        let mut distances =
            strides
                .into_iter()
                .chain([self.keys, self.values, self.head_dim as usize]);
        pool.address().is_multiple_of(16) && distances.all(|it| it.is_multiple_of(8))
    }
}
