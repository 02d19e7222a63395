//! What a cache holds, apart from how it is laid out.

use std::any::{TypeId, type_name};
use std::fmt;
use std::ops::Range;

use half::{bf16, f16};

use crate::{Error, Result};

/// The type of a cache's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dtype {
    /// IEEE half precision.
    F16,
    /// bfloat16.
    Bf16,
    /// fp8 with four exponent bits and no infinities: PyTorch's `float8_e4m3fn`.
    F8E4M3,
    /// fp8 with five exponent bits.
    F8E5M2,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
    /// Plain bytes. A cache that stores scales apart from their values also needs a
    /// [`PageFormat`](crate::PageFormat).
    U8,
}

impl Dtype {
    /// The size of one element, in bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::F8E4M3 | Self::F8E5M2 | Self::U8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    /// Refuses a buffer whose elements are numbers of another type. Unsigned integers, and types
    /// that are not numbers, are taken as plain storage. Any buffer can be moved as bytes.
    pub(crate) fn require_storable_in<T: 'static>(self) -> Result<()> {
        let floats = [
            (TypeId::of::<f16>(), Self::F16),
            (TypeId::of::<bf16>(), Self::Bf16),
            (TypeId::of::<f32>(), Self::F32),
            (TypeId::of::<f64>(), Self::F64),
        ];
        let signed = [
            TypeId::of::<i8>(),
            TypeId::of::<i16>(),
            TypeId::of::<i32>(),
            TypeId::of::<i64>(),
        ];
        let element = TypeId::of::<T>();
        let is_other_float = |&(float, dtype): &(TypeId, Self)| float == element && dtype != self;
        if self != Self::U8 && (floats.iter().any(is_other_float) || signed.contains(&element)) {
            return Err(Error::Buffers(format!(
                "the shape says {self}, but the buffers hold {}; if they are only storage, \
                 `cast` their slices to u8",
                type_name::<T>()
            )));
        }
        Ok(())
    }

    pub(crate) fn is_fp8(self) -> bool {
        matches!(self, Self::F8E4M3 | Self::F8E5M2)
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F8E4M3 => "fp8 (e4m3)",
            Self::F8E5M2 => "fp8 (e5m2)",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::U8 => "u8",
        })
    }
}

/// The extents of one block. A model whose layers differ has one shape for each group of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// The number of layers.
    pub layers: usize,
    /// 2 for keys and values, or 1 for MLA's single latent vector.
    pub parts: usize,
    /// The KV heads that this cache holds: a rank's share, not the model's total.
    pub heads: usize,
    /// The tokens in a block.
    pub block_size: usize,
    /// The elements in one head of one token.
    pub head_dim: usize,
    /// The type of those elements.
    pub dtype: Dtype,
}

impl Shape {
    /// The bytes in one block with no padding, or `usize::MAX` if that overflows.
    pub fn block_bytes(&self) -> usize {
        [
            self.layers,
            self.parts,
            self.heads,
            self.block_size,
            self.head_dim,
        ]
        .into_iter()
        .fold(self.dtype.size(), usize::saturating_mul)
    }

    /// The shape of the same block in [`PageFormat::INT8`](crate::PageFormat::INT8): bytes, one for
    /// each element of a head and four for its scale.
    #[must_use]
    pub const fn int8(self) -> Self {
        Self {
            head_dim: self.head_dim.saturating_add(size_of::<f32>()),
            dtype: Dtype::U8,
            ..self
        }
    }
}

/// The heads that one of `tp` tensor-parallel ranks holds, as vLLM shares them out. With more
/// ranks than heads, neighbouring ranks hold copies of one head.
///
/// ```
/// use anywarp_kv::rank_heads;
///
/// assert_eq!(rank_heads(8, 2, 1)?, 4..8);
/// assert_eq!(rank_heads(2, 4, 1)?, 0..1);
/// assert!(rank_heads(8, 3, 0).is_err());
/// # Ok::<(), anywarp_kv::Error>(())
/// ```
pub fn rank_heads(heads: usize, tp: usize, rank: usize) -> Result<Range<usize>> {
    if heads == 0 || tp == 0 || !heads.max(tp).is_multiple_of(heads.min(tp)) {
        return Err(Error::Ranks { heads, tp });
    }
    if rank >= tp {
        return Err(Error::OutOfRange {
            what: "ranks",
            range: rank..rank.saturating_add(1),
            count: tp,
        });
    }
    let count = heads.div_ceil(tp);
    let first = rank / tp.div_ceil(heads) * count;
    Ok(first..first + count)
}
