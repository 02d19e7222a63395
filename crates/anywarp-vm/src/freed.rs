//! The recently freed addresses, by which a stale pointer is told from a wild one.

use std::collections::VecDeque;
use std::ops::Range;

/// How many ranges are remembered.
const CAPACITY: usize = 1 << 16;

/// The latest ranges to have been freed. A search is linear, so it is only for explaining an error.
#[derive(Debug, Default)]
pub struct FreedRanges {
    /// Oldest first.
    ranges: VecDeque<Range<u64>>,
}

impl FreedRanges {
    /// One with no ranges, which has allocated nothing.
    pub const fn new() -> Self {
        Self {
            ranges: VecDeque::new(),
        }
    }

    /// Remembers a range, in place of the oldest if there are too many.
    pub fn push(&mut self, range: Range<u64>) {
        // All at once, so that the heap of a steady program does not seem to grow.
        self.ranges.reserve_exact(CAPACITY - self.ranges.len());
        if self.ranges.len() == CAPACITY {
            self.ranges.pop_front();
        }
        self.ranges.push_back(range);
    }

    /// The latest range that held the byte at `address`.
    pub fn holding(&self, address: u64) -> Option<Range<u64>> {
        let mut ranges = self.ranges.iter();
        ranges.rfind(|range| range.contains(&address)).cloned()
    }
}
