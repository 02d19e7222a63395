//! Attention over some of a query's keys, and how such results are merged.

use std::array;

use super::problem::LOWEST_SCORE;
use crate::prelude::*;

/// The length of the *record* in which a partial result for one head is kept: its sums, then its greatest
/// scaled score and its total weight, padded to 16 bytes.
#[gpu]
pub(super) fn record_len(head_dim: u32) -> usize {
    head_dim as usize + 4
}

/// Four columns of a record.
#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Partial {
    pub(super) greatest: f32,
    pub(super) total: f32,
    pub(super) sums: [f32; 4],
}

#[gpu]
impl Partial {
    /// That of no keys.
    pub(super) fn empty() -> Self {
        Self {
            greatest: LOWEST_SCORE,
            total: 0.0,
            sums: [0.0; 4],
        }
    }

    /// # Safety
    ///
    /// The records must start at a multiple of 16 bytes, and include this one. The head size and the
    /// column must be multiples of 4, with the column the lesser.
    pub(super) unsafe fn load(records: &[f32], index: usize, head_dim: u32, column: u32) -> Self {
        let start = index * record_len(head_dim);
        // SAFETY: the caller vouches for the record.
        unsafe {
            let [greatest, total] = records.load_vector_unchecked::<2>(start + head_dim as usize);
            let sums = records.load_vector_unchecked(start + column as usize);
            Self {
                greatest,
                total,
                sums,
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Self::load`].
    pub(super) unsafe fn store(
        self,
        records: &mut [f32],
        index: usize,
        head_dim: u32,
        column: u32,
    ) {
        let start = index * record_len(head_dim);
        // SAFETY: the caller vouches for the record.
        unsafe {
            records.store_vector_unchecked(start + column as usize, self.sums);
            if column == 0 {
                records
                    .store_vector_unchecked(start + head_dim as usize, [self.greatest, self.total]);
            }
        }
    }

    pub(super) fn merged<const N: usize>(parts: [Self; N]) -> Self {
        let mut whole = Self::empty();
        whole.greatest = (parts.into_iter()).fold(LOWEST_SCORE, |it, part| it.max(part.greatest));
        #[unroll]
        for part in parts {
            let fade = exp2_approx(part.greatest - whole.greatest);
            whole.total = fma(fade, part.total, whole.total);
            whole.sums = array::from_fn(|i| fma(fade, part.sums[i], whole.sums[i]));
        }
        whole
    }

    /// The final result in these columns.
    pub(super) fn means<T: Half>(self) -> [T; 4] {
        let factor = if self.total == 0.0 {
            0.0
        } else {
            recip_approx(self.total)
        };
        self.sums.map(|sum| (sum * factor).cast())
    }
}
