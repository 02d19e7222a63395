//! Shuffles of a *tile*: 8 rows of 16 bytes in one register, with a row in each group of four lanes.

use super::WarpRegister;
use crate::simd::{Simd, WARP};

/// Builds a table of the lane that each lane reads.
macro_rules! lane_order {
    (|$lane:ident| $source:expr) => {{
        let mut order = [0; WARP];
        let mut $lane = 0;
        while $lane < WARP as u32 {
            order[$lane as usize] = $source;
            $lane += 1;
        }
        order
    }};
}

/// Lists a tile's words column by column.
pub(crate) const BY_COLUMN: [u32; WARP] = lane_order!(|lane| lane % 8 * 4 + lane / 8);
/// Undoes [`BY_COLUMN`].
pub(crate) const BY_ROW: [u32; WARP] = lane_order!(|lane| lane % 4 * 8 + lane / 4);

/// Transposes a tile of 16-bit elements.
#[inline(always)]
pub(crate) fn transpose(simd: Simd, tile: &WarpRegister) -> WarpRegister {
    const EVEN_ROWS: [u32; WARP] = lane_order!(|lane| lane % 4 * 8 + lane / 8);
    const ODD_ROWS: [u32; WARP] = lane_order!(|lane| lane % 4 * 8 + lane / 8 + 4);
    const SHIFTS: [u32; WARP] = lane_order!(|lane| lane / 4 % 2 * 16);
    let low = simd.permute(tile, &EVEN_ROWS);
    let high = simd.permute(tile, &ODD_ROWS);
    let mut result = [0; WARP];
    for lane in 0..WARP {
        result[lane] = low[lane] >> SHIFTS[lane] & 0xffff | high[lane] >> SHIFTS[lane] << 16;
    }
    result
}
