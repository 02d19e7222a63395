//! Address bounds, which show cheaply that two groups of accesses share no byte.

use std::ops::Range;

/// Bounds on some addresses.
#[derive(Clone, Copy)]
pub(super) struct AddressBounds {
    start: u64,
    end: u64,
}

impl AddressBounds {
    #[inline(always)]
    pub(super) fn add(&mut self, other: Self) {
        self.start = self.start.min(other.start);
        self.end = self.end.max(other.end);
    }

    #[inline(always)]
    pub(super) fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// Whether the two overlap or adjoin.
    #[inline(always)]
    pub(super) fn touches(self, other: Self) -> bool {
        self.start <= other.end && other.start <= self.end
    }

    #[inline(always)]
    pub(super) fn includes(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }
}

impl Default for AddressBounds {
    fn default() -> Self {
        Self {
            start: u64::MAX,
            end: 0,
        }
    }
}

impl From<Range<u64>> for AddressBounds {
    #[inline(always)]
    fn from(Range { start, end }: Range<u64>) -> Self {
        Self { start, end }
    }
}

/// Bounds on reads and on writes.
#[derive(Clone, Copy, Default)]
pub(super) struct ReadWriteBounds {
    read: AddressBounds,
    pub written: AddressBounds,
}

impl ReadWriteBounds {
    #[inline(always)]
    pub(super) fn conflicts_with(&self, bounds: AddressBounds, writes: bool) -> bool {
        bounds.overlaps(self.written) || (writes && bounds.overlaps(self.read))
    }

    #[inline(always)]
    pub(super) fn add(&mut self, bounds: AddressBounds, writes: bool) {
        if writes {
            self.written.add(bounds);
        } else {
            self.read.add(bounds);
        }
    }
}
