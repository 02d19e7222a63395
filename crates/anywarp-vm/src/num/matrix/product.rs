//! `D = A * B + C` for one warp.

use super::{BAND, Column, Element, Fragment, Sparsity, WarpRegister};
use crate::num::directed::Directed;
use crate::num::{Float, Rounding};
use crate::simd::Simd;

/// The products in a batch.
const BATCH: usize = 4;

/// `D = A * B + C`. The fragment of `B` is that of its transpose.
///
/// Sums of narrower floats are kept in a double, which is more exact than a GPU; PTX leaves that open.
#[derive(Debug)]
pub(crate) struct Product {
    pub a: Fragment,
    pub b: Fragment,
    pub c: Fragment,
    pub d: Fragment,
    /// Rows and columns of the result, and the depth of each sum.
    pub shape: [usize; 3],
    /// Whether there are four products, each in one band of every matrix, as in Volta's `m8n8k4`.
    pub is_batched: bool,
    /// If it is set, A has half as many columns as the depth.
    pub sparsity: Option<Sparsity>,
    /// Whether the product is subtracted from C.
    pub negate: bool,
    /// Whether single bits are combined with exclusive or, rather than multiplied.
    pub xor: bool,
    pub saturate: bool,
    /// How a product of doubles rounds at each step.
    pub rounding: Rounding,
}

/// The decoded matrices of a product. They are kept to reuse their memory, and so that several
/// warps can share one B.
#[derive(Default)]
pub(crate) struct Panels {
    a: Vec<Column>,
    b: Vec<Column>,
    sums: Vec<Column>,
}

impl Product {
    /// `sources` are the registers of B, A and C, and then the metadata if A is sparse.
    pub(crate) fn run(
        &self,
        simd: Simd,
        panels: &mut Panels,
        sources: &[WarpRegister],
        results: &mut [WarpRegister],
    ) {
        let (b, others) = sources.split_at(self.b.words());
        self.set_b(simd, panels, b);
        self.multiply(simd, panels, others, results);
    }

    /// Decodes B, for any number of calls of [`Self::multiply`].
    pub(crate) fn set_b(&self, simd: Simd, panels: &mut Panels, registers: &[WarpRegister]) {
        self.b.read(simd, registers, &mut panels.b);
    }

    /// As [`Self::run`], without the registers of B.
    pub(crate) fn multiply(
        &self,
        simd: Simd,
        panels: &mut Panels,
        sources: &[WarpRegister],
        results: &mut [WarpRegister],
    ) {
        let (a, rest) = sources.split_at(self.a.words());
        let (c, metadata) = rest.split_at(self.c.words());
        self.a.read(simd, a, &mut panels.a);
        self.c.read(simd, c, &mut panels.sums);
        if self.negate {
            let columns = &mut panels.a[..self.shape[0] / BAND * self.a.width];
            let elements = columns.iter_mut().flat_map(|column| &mut column.0);
            elements.for_each(|element| *element = -*element);
        }
        let Panels { a, b, sums } = panels;
        match self.sparsity {
            Some(sparsity) => simd.run(
                sums.as_mut_slice(),
                #[inline(always)]
                |simd, sums| self.add_sparse(simd, sparsity, &metadata[0], a, b, sums),
            ),
            None if self.xor => self.add_dense::<1>(a, b, sums, |a, b, sum| sum + (a - b).abs()),
            None if self.a.element == Element::F64 => self.add_doubles(simd, a, b, sums),
            None => simd.run(
                sums.as_mut_slice(),
                #[inline(always)]
                |simd, sums| {
                    let add = |a, b, sum| add_exact(simd, a, b, sum);
                    if simd.has_large_registers() {
                        self.add_dense::<BAND>(a, b, sums, add);
                    } else {
                        self.add_dense::<{ BAND / 2 }>(a, b, sums, add);
                    }
                },
            ),
        }
        self.d.write(simd, sums, self.saturate, results);
    }

    /// Adds each term to its sum, in order. `COLUMNS` columns of sums stay in vector registers.
    #[inline(always)]
    fn add_dense<const COLUMNS: usize>(
        &self,
        a: &[Column],
        b: &[Column],
        sums: &mut [Column],
        add: impl Fn(f64, f64, f64) -> f64,
    ) {
        let [rows, columns, depth] = self.shape;
        let bands = if self.is_batched { BATCH } else { rows / BAND };
        for band in 0..bands {
            let a = &a[band * depth..][..depth];
            let b = &b[if self.is_batched { band * depth } else { 0 }..];
            let tiles = sums[band * columns..][..columns].as_chunks_mut::<BAND>().0;
            for (index, tile) in tiles.iter_mut().enumerate() {
                let b = &b[index * depth..];
                for (part, sums) in tile.as_chunks_mut::<COLUMNS>().0.iter_mut().enumerate() {
                    let mut totals = *sums;
                    for (a, b) in a.iter().zip(b) {
                        for (column, totals) in totals.iter_mut().enumerate() {
                            let b = b.0[part * COLUMNS + column];
                            for row in 0..BAND {
                                totals.0[row] = add(a.0[row], b, totals.0[row]);
                            }
                        }
                    }
                    *sums = totals;
                }
            }
        }
    }

    #[inline(never)]
    fn add_doubles(&self, simd: Simd, a: &[Column], b: &[Column], sums: &mut [Column]) {
        let rounding = self.rounding;
        if rounding == Rounding::Nearest {
            return simd.run(
                sums,
                #[inline(always)]
                |_, sums| {
                    self.add_dense::<1>(a, b, sums, |a, b, sum| a.mul_add(b, sum).canonical())
                },
            );
        }
        self.add_dense::<1>(a, b, sums, |a, b, sum| a.fused_directed(b, sum, rounding));
    }

    /// Each stored element of A picks a row of B. The other rows are not read, so an infinity or a
    /// NaN there does no harm.
    #[inline(always)]
    fn add_sparse(
        &self,
        simd: Simd,
        sparsity: Sparsity,
        metadata: &WarpRegister,
        a: &[Column],
        b: &[Column],
        sums: &mut [Column],
    ) {
        /// The most elements that a row of A stores, which it does for 4-bit integers.
        const MAX_STORED: usize = 64;
        let [rows, columns, depth] = self.shape;
        let stored = self.a.width;
        let mut picks = [0; MAX_STORED];
        for row in 0..rows {
            let band = row / BAND;
            let a = &a[band * stored..][..stored];
            for (index, pick) in picks[..stored].iter_mut().enumerate() {
                *pick = sparsity.column(metadata, row, index);
            }
            let tiles = sums[band * columns..][..columns].as_chunks_mut::<BAND>().0;
            for (tile, b) in tiles.iter_mut().zip(b.chunks_exact(depth)) {
                let mut totals: [_; BAND] = std::array::from_fn(|at| tile[at].0[row % BAND]);
                for (a, &pick) in a.iter().zip(&picks) {
                    for (total, &b) in totals.iter_mut().zip(&b[pick].0) {
                        *total = add_exact(simd, a.0[row % BAND], b, *total);
                    }
                }
                for (column, total) in tile.iter_mut().zip(totals) {
                    column.0[row % BAND] = total;
                }
            }
        }
    }
}

/// `a * b + sum`, where the product is exact, so that it makes no difference whether it is fused.
#[inline(always)]
fn add_exact(simd: Simd, a: f64, b: f64, sum: f64) -> f64 {
    if simd.has_fma() {
        a.mul_add(b, sum)
    } else {
        a * b + sum
    }
}
