//! A strided tensor, and the bytes that it covers.

use std::ops::Range;

use anywarp_sys::{DevicePtr, Status};
use smallvec::SmallVec;

use crate::Result;
use crate::abi::array;
use crate::races::AccessMode;
use crate::ranges::coalesce;

/// A tensor that an operator uses. It has at least one element.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    /// The address of its first element.
    pub address: DevicePtr,
    /// The size of an element.
    pub element_bytes: u64,
    /// How many dimensions it has.
    pub rank: usize,
    /// That many dimensions, in any order.
    pub dimensions: *const Dimension,
    /// Whether the operator may depend on what it holds.
    pub is_read: bool,
    /// Whether the operator may change it.
    pub is_written: bool,
}

/// One dimension of an [`Operand`].
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Dimension {
    /// How many indices it has.
    pub size: u64,
    /// How many elements apart two neighbouring indices are.
    pub stride: u64,
}

/// What an operator does to a tensor's bytes, which are equal runs at the points of a grid.
pub(super) struct Footprint {
    pub(super) mode: AccessMode,
    is_read: bool,
    /// From the first byte to the last.
    pub(super) span: Range<u64>,
    run_bytes: u64,
    /// Each dimension's size and its stride in bytes, with the smallest stride first.
    grid: SmallVec<[(u64, u64); 4]>,
}

/// # Safety
///
/// `operands` must hold `count` items, and each one's `dimensions` must hold `rank`.
pub(super) unsafe fn footprints(operands: *const Operand, count: usize) -> Result<Vec<Footprint>> {
    // SAFETY: the caller vouches for the count.
    let operands = unsafe { array(operands, count) }?;
    let footprint = |operand: &Operand| {
        // SAFETY: the caller vouches for the rank.
        let dimensions = unsafe { array(operand.dimensions, operand.rank) }?;
        Footprint::new(operand, dimensions).ok_or(Status::INVALID_VALUE)
    };
    operands.iter().map(footprint).collect()
}

impl Footprint {
    /// `None` if the tensor is empty, or its addresses overflow.
    fn new(operand: &Operand, dimensions: &[Dimension]) -> Option<Self> {
        let &Operand {
            address,
            element_bytes,
            is_read,
            is_written,
            ..
        } = operand;
        let mut end = address.checked_add(element_bytes)?;
        let mut grid = SmallVec::<[_; 4]>::new();
        for &Dimension { size, stride } in dimensions.iter().filter(|it| it.size != 1) {
            let stride = stride.checked_mul(element_bytes)?;
            end = end.checked_add(size.checked_sub(1)?.checked_mul(stride)?)?;
            grid.push((size, stride));
        }
        grid.sort_unstable_by_key(|&(_, stride)| stride);
        // A dimension whose runs touch or overlap only makes the run longer.
        let mut run_bytes = element_bytes;
        while let Some(&(size, stride)) = grid.first()
            && stride <= run_bytes
        {
            run_bytes += (size - 1) * stride;
            grid.remove(0);
        }
        (element_bytes > 0).then_some(Self {
            mode: if is_written {
                AccessMode::Write
            } else {
                AccessMode::Read
            },
            is_read,
            span: address..end,
            run_bytes,
            grid,
        })
    }

    /// Whether every byte of its span is written, whatever it held.
    pub(super) fn is_overwritten(&self) -> bool {
        !self.is_read && self.grid.is_empty()
    }

    /// Its addresses, sorted and disjoint.
    pub(super) fn ranges(&self) -> Vec<Range<u64>> {
        let first = self.span.start..self.span.start + self.run_bytes;
        self.grid
            .iter()
            .fold(vec![first], |inner, &(size, stride)| {
                let shifted = |shift| inner.iter().map(move |it| it.start + shift..it.end + shift);
                let mut ranges: Vec<_> = (0..size).flat_map(|at| shifted(at * stride)).collect();
                // The copies interleave in a view such as `unfold` makes.
                ranges.sort_by_key(|range| range.start);
                coalesce(ranges)
            })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const HALVES: Operand = Operand {
        address: 100,
        element_bytes: 2,
        rank: 0,
        dimensions: std::ptr::null(),
        is_read: true,
        is_written: false,
    };

    #[test]
    fn the_ranges_hold_the_bytes_of_the_elements_and_no_others() {
        let choices = (1..4).flat_map(|size| (0..8).map(move |stride| Dimension { size, stride }));
        let pairs = choices
            .clone()
            .flat_map(|a| choices.clone().map(move |b| (a, b)));
        for dimensions in pairs.flat_map(|(a, b)| choices.clone().map(move |c| [a, b, c])) {
            let mut expected = BTreeSet::from([100, 101]);
            for Dimension { size, stride } in dimensions {
                let along = |&byte| (0..size).map(move |index| byte + 2 * index * stride);
                expected = expected.iter().flat_map(along).collect();
            }
            let footprint = Footprint::new(&HALVES, &dimensions).unwrap();
            let ranges = footprint.ranges();
            assert!(ranges.is_sorted_by(|a, b| a.end < b.start));
            assert_eq!(footprint.span.end, ranges.last().unwrap().end);
            assert!(ranges.into_iter().flatten().eq(expected), "{dimensions:?}");
        }
    }

    #[test]
    fn empty_and_overflowing_tensors_are_refused() {
        for (size, stride) in [(0, 1), (2, u64::MAX), (u64::MAX, 1)] {
            assert!(Footprint::new(&HALVES, &[Dimension { size, stride }]).is_none());
        }
    }
}
