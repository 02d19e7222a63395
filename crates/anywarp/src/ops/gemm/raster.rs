//! The order in which blocks take the tiles of the output.
//!
//! They walk over each matrix in bands of rows, and over a band column by column. The tiles that run at
//! one time then form about a square, and share their operands in the L2 cache. With bands of two rows:
//!
//! ```text
//!  0  2  4
//!  1  3  5
//! 10  8  6
//! 11  9  7
//! 12 13 14
//! ```

use crate::prelude::*;

/// A number that a kernel divides by. A block can fetch nothing until it has found its tile, and each
/// real division would delay that by some 50 ns.
#[gpu]
#[derive(Clone, Copy, Debug)]
pub(super) struct Divisor {
    value: u32,
    multiplier: u32,
    shift: u32,
}

impl Divisor {
    /// See Granlund and Montgomery, "Division by invariant integers using multiplication", theorem 4.2.
    pub(super) fn new(value: u32) -> Self {
        let shift = 31 + value.next_power_of_two().ilog2();
        Self {
            value,
            multiplier: (1u64 << shift).div_ceil(value.into()) as u32,
            shift,
        }
    }
}

#[gpu]
impl Divisor {
    /// The quotient and the remainder of a number under 2^31.
    pub(super) fn divide(self, number: u32) -> [u32; 2] {
        let quotient = ((number as u64 * self.multiplier as u64) >> self.shift) as u32;
        [quotient, number - quotient * self.value]
    }
}

#[gpu]
#[derive(Clone, Copy, Debug)]
pub(super) struct Raster {
    /// Those of all the matrices.
    pub(super) tiles: u32,
    across: u32,
    tiles_in_matrix: Divisor,
    tiles_in_band: Divisor,
    whole_bands: u32,
    rows_in_band: Divisor,
    rows_in_last_band: Divisor,
}

impl Raster {
    /// For matrices that are this many tiles down and across.
    pub(super) fn new([down, across]: [u32; 2], matrices: u32, rows_in_band: u32) -> Self {
        let rows_in_band = rows_in_band.min(down);
        Self {
            tiles: down * across * matrices,
            across,
            tiles_in_matrix: Divisor::new(down * across),
            tiles_in_band: Divisor::new(rows_in_band * across),
            whole_bands: down / rows_in_band,
            rows_in_band: Divisor::new(rows_in_band),
            rows_in_last_band: Divisor::new((down % rows_in_band).max(1)),
        }
    }
}

#[gpu]
impl Raster {
    /// The matrix, the row and the column of a tile.
    pub(super) fn position(self, tile: u32) -> [u32; 3] {
        let [matrix, in_matrix] = self.tiles_in_matrix.divide(tile);
        let [band, in_band] = self.tiles_in_band.divide(in_matrix);
        let [column, row] = match band < self.whole_bands {
            true => self.rows_in_band.divide(in_band),
            false => self.rows_in_last_band.divide(in_band),
        };
        // Every other band runs backwards, and so starts on the columns that the last one ended on.
        let column = match band % 2 {
            0 => column,
            _ => self.across - 1 - column,
        };
        [matrix, band * self.rows_in_band.value + row, column]
    }
}
