//! Matrix descriptors ("Shared Memory Matrix Layout" in the PTX ISA).
//!
//! A matrix is stored as *panels* of rows, each as wide as the swizzle: 32, 64 or 128 bytes, or 16
//! with no swizzle. The *stride* is the distance from eight rows of a panel to the next eight, and
//! the *leading* offset is that from one panel to the next. A swizzle then permutes the 16-byte
//! pieces of each 128 bytes, by the bits of the address above those.

use crate::ir::{DESCRIPTOR_SPAN, SharedOperand};
use crate::num::matrix::BAND;

/// The bytes in a row of a core matrix.
pub(crate) const PIECE_BYTES: u32 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Descriptor(pub u64);

impl Descriptor {
    /// The low bits of the matrix's shared address.
    pub(super) fn start(self) -> u32 {
        self.bytes_at(0)
    }

    fn bytes_at(self, bit: u32) -> u32 {
        (self.0 >> bit << 4) as u32 % DESCRIPTOR_SPAN
    }

    /// The low bits of the address of each row of a core matrix.
    #[inline(always)]
    pub(super) fn core_matrix(
        self,
        operand: SharedOperand,
        band: usize,
        step: usize,
    ) -> [u32; BAND] {
        let width: u32 = [16, 128, 64, 32][(self.0 >> 62) as usize];
        let base_offset = (self.0 >> 49) as u32 & 7;
        let mut leading = self.bytes_at(16);
        let mut stride = self.bytes_at(32);
        let mut down = band as u32;
        let mut across = step as u32;
        if operand.transposed {
            std::mem::swap(&mut down, &mut across);
            if width == PIECE_BYTES {
                std::mem::swap(&mut leading, &mut stride);
            }
        }
        let column = across * PIECE_BYTES;
        let panel = column >> width.ilog2();
        let first = self.start() + down * stride + panel * leading + (column & (width - 1));
        let mut rows = [0; BAND];
        for (address, row) in rows.iter_mut().zip(0..) {
            let plain = first + row * width;
            let line = (plain >> 7).wrapping_sub(base_offset);
            *address = plain ^ (line << 4 & (width - PIECE_BYTES));
        }
        rows
    }
}
