//! A product and its operands, with their types as values.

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

#[gpu]
impl Format {
    pub(super) fn bytes(self) -> u32 {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
            Self::E4m3 => 1,
        }
    }

    /// An element of memory that holds this type, which is not fp8, or zero past its end.
    pub(super) fn load_float(self, memory: &[u8], index: usize) -> f32 {
        match self {
            Self::F16 => memory
                .view::<f16>()
                .get(index)
                .map_or(0.0, |it| it.to_f32()),
            Self::Bf16 => memory
                .view::<bf16>()
                .get(index)
                .map_or(0.0, |it| it.to_f32()),
            _ => memory.view::<f32>().get(index).map_or(0.0, |it| *it),
        }
    }

    /// An element of memory that holds this type.
    pub(super) fn load(self, memory: &[u8], index: usize) -> f32 {
        match self {
            Self::E4m3 => f8e4m3::from_bits(memory[index]).to_f32(),
            _ => self.load_float(memory, index),
        }
    }
}

/// The sizes of a product, and how it is split along `k`.
#[gpu]
#[derive(Clone, Copy, Debug)]
pub(super) struct Problem {
    pub(super) m: u32,
    pub(super) n: u32,
    pub(super) k: u32,
    pub(super) batches: u32,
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

    /// Whether Hopper's kernel must move the sums out of the tensor cores after each step.
    pub(super) fn promotes_sums(self, format: Format) -> bool {
        format == Format::E4m3 && !self.fast_fp8_sums
    }

    /// How many tiles of this size cover all the matrices of the output.
    pub(super) fn tiles(self, rows: u32, columns: u32) -> u64 {
        let counts = [
            self.m.div_ceil(rows),
            self.n.div_ceil(columns),
            self.batches,
            self.parts,
        ];
        counts.into_iter().map(u64::from).product()
    }
}

#[gpu]
impl Problem {
    pub(super) fn share(self, matrix: u32) -> Share {
        let first_term = matrix / self.batches * self.part_depth;
        Share {
            batch: matrix % self.batches,
            first_term,
            terms: self.part_depth.min(self.k - first_term),
        }
    }

    /// The output's matrix, and the first row and column, of this block's tile. There is a block for
    /// each square tile.
    pub(super) fn tile_of_block(self, side: u32) -> [u32; 3] {
        let (down, across) = (self.m.div_ceil(side), self.n.div_ceil(side));
        let [row, column] = tile_position(block_idx_x() % (down * across), down, across);
        [block_idx_x() / (down * across), row * side, column * side]
    }
}

/// Walks over a grid of tiles in bands of 8 rows. The tiles that run at one time then form about a
/// square, and share their operands in the L2 cache.
#[gpu]
pub(super) fn tile_position(index: u32, down: u32, across: u32) -> [u32; 2] {
    const BAND: u32 = 8;
    let band = index / across / BAND;
    let rows = BAND.min(down - band * BAND);
    let within = index - band * BAND * across;
    // Every other band runs backwards, and so starts on the columns that the last one ended on.
    let column = match band % 2 {
        0 => within / rows,
        _ => across - 1 - within / rows,
    };
    [band * BAND + within % rows, column]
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
    /// An element as it is stored, or zero outside the matrix.
    pub(super) fn get(self, batch: u32, row: u32, column: u32) -> f32 {
        match row < self.layout.rows && column < self.layout.columns {
            true => self
                .format
                .load(self.memory, self.layout.index(batch, row, column)),
            false => 0.0,
        }
    }

    /// The row and the column at which an index along `m` or `n` and one along `k` are stored.
    pub(super) fn place(self, outer: u32, term: u32) -> [u32; 2] {
        if self.is_k_major {
            [outer, term]
        } else {
            [term, outer]
        }
    }
}
