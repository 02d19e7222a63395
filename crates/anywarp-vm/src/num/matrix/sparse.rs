//! The metadata of a sparse A ("Sparse matrix storage" in the PTX ISA).
//!
//! A dense row is divided into groups of four *units*, of which the sparse row stores two. A unit
//! has 16 bits for elements of 16 or 32 bits, and 8 bits for smaller ones. The metadata has two bits
//! for each stored unit, which give its position in its group. The four lanes that hold rows `g` and
//! `g + 8` of A also hold their metadata, and the selector says which of the four do.

use super::{BAND, Element, WarpRegister};

/// How to find the dense column of each stored element of A.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sparsity {
    element_bits: usize,
    unit_bits: usize,
    /// The first of the four lanes that holds metadata.
    first_lane: usize,
}

impl Sparsity {
    /// For an A with this many stored columns. The error is the number of valid selectors.
    pub(crate) fn new(element: Element, stored: usize, selector: u64) -> Result<Self, usize> {
        let element_bits = element.bits() as usize;
        let unit_bits = if element_bits >= 16 { 16 } else { 8 };
        let lanes = stored * element_bits / unit_bits / 8;
        let selectors = 4 / lanes;
        if selector >= selectors as u64 {
            return Err(selectors);
        }
        Ok(Self {
            element_bits,
            unit_bits,
            first_lane: selector as usize * lanes,
        })
    }

    /// The dense column of the element that a row of A stores at `index`.
    #[inline(always)]
    pub(super) fn column(self, metadata: &WarpRegister, row: usize, index: usize) -> usize {
        let bit = index * self.element_bits;
        let unit = bit >> self.unit_bits.ilog2();
        let band = row / BAND;
        let (lane, field) = if self.unit_bits == 16 {
            (unit / 8, 8 * band + unit % 8)
        } else {
            (unit / 16 * 2 + band, unit % 16)
        };
        let position = metadata[row % BAND * 4 + self.first_lane + lane] >> (2 * field) & 3;
        let dense_unit = unit / 2 * 4 + position as usize;
        (dense_unit * self.unit_bits + (bit & (self.unit_bits - 1))) >> self.element_bits.ilog2()
    }
}
