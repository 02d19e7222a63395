//! A product and its operands, with their types as values.

use super::raster::{Divisor, Raster};
use crate::Slice;
use crate::kernel::Arg;
use crate::ops::error::Check;
use crate::ops::{MatrixShape, Result};
use crate::prelude::*;

/// Tensor maps, `cp_async` and vectors all move aligned pieces of this many bytes.
#[gpu]
pub(super) const PIECE_BYTES: usize = 16;

/// A part of a product is a multiple of this many terms, which is a whole step of every kernel.
pub(super) const PART_GRAIN: u32 = 128;

/// The type of a matrix's elements.
#[gpu]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(unreachable_pub, reason = "the sealed trait names it")]
pub enum Format {
    F32,
    F16,
    Bf16,
    E4m3,
    E5m2,
}

#[allow(unreachable_pub, reason = "it seals `GemmElement`")]
pub trait HasFormat {
    const FORMAT: Format;
}

impl HasFormat for f32 {
    const FORMAT: Format = Format::F32;
}

impl HasFormat for f16 {
    const FORMAT: Format = Format::F16;
}

impl HasFormat for bf16 {
    const FORMAT: Format = Format::Bf16;
}

impl HasFormat for f8e4m3 {
    const FORMAT: Format = Format::E4m3;
}

impl HasFormat for f8e5m2 {
    const FORMAT: Format = Format::E5m2;
}

#[gpu]
impl Format {
    pub(super) fn bytes(self) -> u32 {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
            _ => 1,
        }
    }

    /// `count` elements of memory that holds this type, which is not fp8, and then zeros.
    pub(super) fn load_floats<const N: usize>(
        self,
        memory: &[u8],
        first: usize,
        count: usize,
    ) -> [f32; N] {
        match self {
            Self::F16 => load::<f16, N>(memory, first, count).map(|it| it.cast()),
            Self::Bf16 => load::<bf16, N>(memory, first, count).map(|it| it.cast()),
            _ => load::<f32, N>(memory, first, count),
        }
    }

    /// Like [`Self::load_floats`], for any type.
    pub(super) fn load_any<const N: usize>(
        self,
        memory: &[u8],
        first: usize,
        count: usize,
    ) -> [f32; N] {
        match self {
            Self::E4m3 => load::<f8e4m3, N>(memory, first, count).map(|it| it.cast()),
            Self::E5m2 => load::<f8e5m2, N>(memory, first, count).map(|it| it.cast()),
            _ => self.load_floats::<N>(memory, first, count),
        }
    }
}

/// `count` elements from `first` on, and then zeros. Those past the memory's end are zeros too.
#[gpu]
pub(super) fn load<T: Number, const N: usize>(memory: &[u8], first: usize, count: usize) -> [T; N] {
    std::array::from_fn(|i| match memory.view::<T>().get(first + i) {
        Some(element) if i < count => *element,
        _ => T::ZERO,
    })
}

/// The sizes of a product, and how it is split along `k`.
#[gpu]
#[derive(Clone, Copy, Debug)]
pub(super) struct Problem {
    pub(super) m: u32,
    pub(super) n: u32,
    pub(super) k: u32,
    pub(super) batches: u32,
    by_batches: Divisor,
    /// Each part of each batch is written as a matrix of its own, in the order of [`Self::share`].
    pub(super) parts: u32,
    /// The terms in each part but the last.
    pub(super) part_depth: u32,
    pub(super) fast_fp8_sums: bool,
}

/// The work behind one matrix of the output.
#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub(super) batch: u32,
    pub(super) first_term: u32,
    pub(super) terms: u32,
}

impl Problem {
    pub(super) fn new([m, n, k]: [u32; 3], batches: u32, fast_fp8_sums: bool) -> Self {
        Self {
            m,
            n,
            k,
            batches,
            by_batches: Divisor::new(batches),
            parts: 1,
            part_depth: k,
            fast_fp8_sums,
        }
    }

    /// The same product in at most this many parts, none of which is empty.
    pub(super) fn in_parts(self, parts: u32) -> Self {
        let part_depth = self.k.div_ceil(parts).max(1).next_multiple_of(PART_GRAIN);
        Self {
            parts: self.k.div_ceil(part_depth).max(1),
            part_depth,
            ..self
        }
    }

    /// The tiles of this size that cover the matrices of the output.
    pub(super) fn raster(self, [rows, columns]: [u32; 2]) -> Raster {
        /// About the side of the square that an H100's blocks work on at one time.
        const BAND: u32 = 2048;
        let counts = [self.m.div_ceil(rows), self.n.div_ceil(columns)];
        Raster::new(counts, self.batches * self.parts, BAND / rows)
    }

    /// How many there are.
    pub(super) fn tiles(self, [rows, columns]: [u32; 2]) -> u32 {
        self.m.div_ceil(rows) * self.n.div_ceil(columns) * self.batches * self.parts
    }
}

#[gpu]
impl Problem {
    pub(super) fn share(self, matrix: u32) -> Share {
        let [part, batch] = self.by_batches.divide(matrix);
        let first_term = part * self.part_depth;
        Share {
            batch,
            first_term,
            terms: self.part_depth.min(self.k - first_term),
        }
    }
}

/// Where the elements of some matrices are, which lie one below another.
#[gpu]
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    /// Those of each matrix.
    pub(super) rows: u32,
    pub(super) columns: u32,
    pub(super) stride: usize,
}

#[gpu]
impl Layout {
    pub(super) fn index(self, matrix: u32, row: u32, column: u32) -> usize {
        (matrix as usize * self.rows as usize + row as usize) * self.stride + column as usize
    }
}

impl Layout {
    pub(super) fn of(check: Check, shape: MatrixShape, batches: usize) -> Result<Self> {
        let MatrixShape {
            rows,
            columns,
            stride,
        } = shape;
        check.that(batches > 0 && rows.is_multiple_of(batches), || {
            format!("{rows} rows cannot be divided into {batches} batches")
        })?;
        Ok(Self {
            rows: size(check, rows / batches)?,
            columns: size(check, columns)?,
            // The stride of a single row means nothing, and should not make it misaligned.
            stride: if rows == 1 {
                columns.next_multiple_of(PIECE_BYTES)
            } else {
                stride
            },
        })
    }

    /// Whether each row of such matrices at this address consists of whole, aligned pieces.
    pub(super) fn is_aligned(self, address: u64, format: Format) -> bool {
        let bytes =
            [self.stride as u64, self.columns.into()].map(|it| it * u64::from(format.bytes()));
        (address | bytes[0] | bytes[1]).is_multiple_of(PIECE_BYTES as u64)
    }

    /// The shape and the strides of a tensor map of the matrices' bytes.
    pub(super) fn as_bytes(self, matrices: u32, format: Format) -> [[usize; 3]; 2] {
        let [rows, size] = [self.rows, format.bytes()].map(|it| it as usize);
        let shape = [matrices as usize, rows, self.columns as usize * size];
        [shape, [rows * self.stride * size, self.stride * size, 1]]
    }
}

/// A dimension whose bytes a tensor copy can count, with room for a tile past the edge.
pub(super) fn size(check: Check, size: usize) -> Result<u32> {
    check.that(size <= 1 << 27, || {
        format!("a dimension is at most 2^27, but one is {size}")
    })?;
    Ok(size as u32)
}

/// `a` or `b` on the host.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    pub(super) memory: Slice<'a, u8>,
    pub(super) layout: Layout,
    pub(super) format: Format,
    /// Whether its rows run along `k`.
    pub(super) is_k_major: bool,
}

/// `a` or `b` in a kernel.
#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    pub(super) memory: &'a [u8],
    pub(super) layout: Layout,
    pub(super) format: Format,
    pub(super) is_k_major: bool,
}

impl<'a> Operand<'a> {
    pub(super) fn new<T: Number + HasFormat>(
        memory: Slice<'a, T>,
        layout: Layout,
        is_k_major: bool,
    ) -> Self {
        Self {
            memory: memory.cast(),
            layout,
            format: T::FORMAT,
            is_k_major,
        }
    }

    /// `m` or `n`, and then `k`.
    pub(super) fn sizes(self) -> [u32; 2] {
        let Layout { rows, columns, .. } = self.layout;
        if self.is_k_major {
            [rows, columns]
        } else {
            [columns, rows]
        }
    }

    /// Whether the tensor cores' kernels can take it as it is, to multiply in this type.
    pub(super) fn is_ready_as(self, format: Format) -> bool {
        self.format == format && self.layout.is_aligned(self.memory.address(), format)
    }

    pub(super) fn as_input(&self) -> Arg<Input<'_>> {
        Arg::<Input> {
            memory: &self.memory,
            layout: self.layout,
            format: self.format,
            is_k_major: self.is_k_major,
        }
    }
}

#[gpu]
impl Input<'_> {
    /// The row and the column at which an index along `m` or `n` and one along `k` are stored.
    pub(super) fn place(self, outer: u32, term: u32) -> [u32; 2] {
        if self.is_k_major {
            [outer, term]
        } else {
            [term, outer]
        }
    }
}
