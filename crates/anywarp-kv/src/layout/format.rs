//! Quantized formats that store scales in the cache, with the values.
//!
//! Engines shape such a cache as *rows* of bytes, one for each head of each token, and so does a
//! [`Layout`](super::Layout). But most formats do not store a row in one piece. The rows of one
//! block, layer and part make a *page*, which holds all their values and then all their scales:
//!
//! ```text
//! as shaped:  | values 0, scales 0 | values 1, scales 1 | values 2, scales 2 |
//! as stored:  | values 0 | values 1 | values 2 | scales 0 | scales 1 | scales 2 | padding |
//! ```
//!
//! Each of the two [`Field`]s has ordinary strides, which follow from those of the rows.

use super::{Stride, Strides};
use crate::{Dtype, Error, Result, Shape};

/// Where a quantized cache stores the scales of each token, for [`Layout::with_format`].
///
/// [`Layout::with_format`]: super::Layout::with_format
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PageFormat {
    scale_size: ScaleSize,
    placement: Placement,
    pub(super) alignment: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum ScaleSize {
    Bytes(usize),
    /// One byte for each 16 values, which take 8 bytes.
    Nvfp4,
    /// One f32, for values that are int8.
    Int8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Placement {
    InRows,
    AfterValues,
    /// The same, but in the second part the scales of [`SWIZZLED_TOKENS`] tokens are interleaved.
    Swizzled,
}

/// How many neighbouring tokens share their rows of scales in a swizzled page.
pub(crate) const SWIZZLED_TOKENS: usize = 4;

impl PageFormat {
    /// DeepSeek V4's `fp8_ds_mla` in vLLM, with a `head_dim` of 584. Its pages are padded to a
    /// multiple of 576 bytes.
    pub const DEEPSEEK_V4: Self = Self::scales_after_values(8).padded_to(576);

    /// The fp8 keys of DeepSeek's sparse indexer, with a `head_dim` of 132.
    pub const SPARSE_INDEXER: Self = Self::scales_after_values(4);

    /// nvfp4 with its scales in token order. `head_dim` is 9/16 of the model's head size.
    pub const NVFP4: Self = Self {
        scale_size: ScaleSize::Nvfp4,
        placement: Placement::AfterValues,
        alignment: 1,
    };

    /// vLLM's nvfp4 on SM100, which interleaves the value scales of every four tokens. It moves
    /// only to the same format, in whole groups of four tokens, and not by slot.
    pub const NVFP4_SWIZZLED: Self = Self {
        placement: Placement::Swizzled,
        ..Self::NVFP4
    };

    /// int8 with a scale for each head of each token, in any layout that ends with `Dim`. A head is
    /// its values and then its scale, an f32. [`Shape::int8`] gives the shape.
    ///
    /// A transfer from f16 or bf16 finds the scales as it goes: each is the head's largest magnitude
    /// over 127. A transfer back multiplies by them, so a value is off by about half a scale at
    /// most. A head with an infinity or a NaN comes back as all NaN. No other type converts.
    ///
    /// ```
    /// use anywarp_kv::{Layout, PageFormat};
    ///
    /// const HOST_POOL: Layout = Layout::VLLM_BLHNC.with_format(PageFormat::INT8);
    /// ```
    pub const INT8: Self = Self {
        scale_size: ScaleSize::Int8,
        placement: Placement::InRows,
        alignment: 1,
    };

    /// A page holds all its values, and then `bytes` bytes of scales for each head of each token.
    pub const fn scales_after_values(bytes: usize) -> Self {
        Self {
            scale_size: ScaleSize::Bytes(bytes),
            placement: Placement::AfterValues,
            alignment: 1,
        }
    }

    /// Each head of each token is its values and then its `bytes` bytes of scales, as in LMCache's
    /// chunks of the sparse indexer. This format suits any layout.
    pub const fn scales_in_rows(bytes: usize) -> Self {
        Self {
            placement: Placement::InRows,
            ..Self::scales_after_values(bytes)
        }
    }

    /// Pads each layer of each block to a multiple of `bytes`. This replaces any earlier padding,
    /// so 1 means none. It has no effect on a strided layout, whose strides include the padding.
    #[must_use]
    pub const fn padded_to(mut self, bytes: usize) -> Self {
        self.alignment = if bytes == 0 { 1 } else { bytes };
        self
    }

    /// Checks that a cache whose rows have these strides can be in this format.
    pub(super) fn resolve(self, shape: &Shape, parts: &[Strides]) -> Result<Page> {
        let row_bytes = shape.head_dim;
        let scale_bytes = match self.scale_size {
            ScaleSize::Bytes(bytes) => bytes,
            ScaleSize::Nvfp4 => row_bytes / 9,
            ScaleSize::Int8 => size_of::<f32>(),
        };
        let heads_in = |part: &Strides| part.head_groups.map_or(shape.heads, |groups| groups.size);
        let page = Page {
            placement: self.placement,
            is_int8: self.scale_size == ScaleSize::Int8,
            value_bytes: row_bytes.saturating_sub(scale_bytes),
            scale_bytes,
            tokens: shape.block_size,
            heads: heads_in(&parts[0]),
        };
        let is_whole_row = |part: &Strides| part.dim == 1 && part.dim_groups.is_none();
        let fills_page = |part: &Strides| heads_in(part) == page.heads && page.is_filled_by(part);
        let rule = if shape.dtype != Dtype::U8 && page.is_int8 {
            "an int8 cache has the shape that `Shape::int8` gives"
        } else if shape.dtype != Dtype::U8 {
            "a cache with a page format has the type u8, and its `head_dim` counts bytes"
        } else if self.scale_size == ScaleSize::Nvfp4 && !row_bytes.is_multiple_of(9) {
            "nvfp4's `head_dim` is 9/16 of the model's head size"
        } else if page.value_bytes == 0 || page.scale_bytes == 0 {
            "`head_dim` counts the bytes of both values and scales, and there must be some of each"
        } else if page.is_swizzled()
            && (shape.parts != 2 || !shape.block_size.is_multiple_of(SWIZZLED_TOKENS))
        {
            "a swizzled cache has 2 parts, and a multiple of 4 tokens in a block"
        } else if !parts.iter().all(is_whole_row) {
            "a page format needs a layout that ends with `Dim`"
        } else if !page.has_whole_rows() && !parts.iter().all(fills_page) {
            "scales follow a page's values only in a layout that ends with its heads, tokens and \
             `Dim`, such as `MLA`, `FLASHINFER_HND` or `BLOCKS_NHD`"
        } else {
            return Ok(page);
        };
        Err(Error::Layout(format!("{rule}; the shape is {shape:?}")))
    }
}

/// One of the two kinds of bytes in a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Field {
    Values,
    Scales,
}

/// A format, with the extents that it has in one cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Page {
    placement: Placement,
    pub(crate) is_int8: bool,
    /// In one row.
    value_bytes: usize,
    scale_bytes: usize,
    pub(crate) tokens: usize,
    /// All the cache's heads, or those of one group.
    pub(crate) heads: usize,
}

impl Page {
    /// Whether each row is stored in one piece.
    pub(crate) fn has_whole_rows(&self) -> bool {
        self.placement == Placement::InRows
    }

    pub(crate) fn is_swizzled(&self) -> bool {
        self.placement == Placement::Swizzled
    }

    /// The bytes that a row has of a field.
    pub(crate) fn width(&self, field: Field) -> usize {
        match field {
            Field::Values => self.value_bytes,
            Field::Scales => self.scale_bytes,
        }
    }

    fn row_bytes(&self) -> usize {
        self.value_bytes + self.scale_bytes
    }

    /// Whether rows with these strides make up a page with no gaps, by token or by head.
    fn is_filled_by(&self, rows: &Strides) -> bool {
        let steps_by = |extent: usize, stride: Stride, count: usize| {
            extent == 1 || stride == Stride::bytes(self.row_bytes() * count)
        };
        let has_steps = |token, head| {
            steps_by(self.tokens, Stride::bytes(rows.token), token)
                && steps_by(self.heads, rows.head, head)
        };
        has_steps(1, self.tokens) || has_steps(self.heads, 1)
    }

    /// The strides of a field, given those of the rows.
    pub(crate) fn strides(&self, field: Field, mut rows: Strides) -> Strides {
        let mut before_scales = self.value_bytes;
        if !self.has_whole_rows() {
            before_scales *= self.tokens * self.heads;
            for stride in [&mut rows.token, &mut rows.head.bytes] {
                *stride = *stride / self.row_bytes() * self.width(field);
            }
        }
        if field == Field::Scales {
            rows.start = rows.start + Stride::bytes(before_scales);
        }
        rows
    }
}
