//! Which bytes of a region have been written, for finding uses of the rest.

use std::ops::Range;

use super::bitmap::Bitmap;
use crate::Region;

impl Region {
    /// Makes the region start with nothing written, and keep track. Any other always counts as
    /// initialised, which suits memory that the host writes directly.
    ///
    /// Only launches with [`CheckLevel::All`](crate::CheckLevel::All) note their stores.
    #[must_use]
    pub fn uninitialised(mut self) -> Self {
        self.written = Some(Bitmap::new(self.addresses()).into());
        self
    }

    /// Notes that something has written these addresses. Those outside the region are ignored.
    pub fn mark_initialised(&self, addresses: Range<u64>) {
        if let Some(written) = &self.written {
            written.insert(self.clip(addresses));
        }
    }

    /// Whether something has written all these addresses. Those outside the region are ignored.
    pub fn is_initialised(&self, addresses: Range<u64>) -> bool {
        let written = self.written.as_ref();
        written.is_none_or(|written| written.contains_all(self.clip(addresses)))
    }

    /// Forgets that anything has written these addresses.
    pub fn mark_uninitialised(&self, addresses: Range<u64>) {
        if let Some(written) = &self.written {
            written.remove(self.clip(addresses));
        }
    }

    /// Notes a copy of `len` bytes to `address`, from `from` in `source`. The two may overlap.
    pub fn copy_initialised(&self, address: u64, source: &Self, from: u64, len: usize) {
        let span = |start: u64| start..start.saturating_add(len as u64);
        let (Some(_), Some(written)) = (&self.written, &source.written) else {
            return self.mark_initialised(span(address));
        };
        let ranges = written.ranges_within(source.clip(span(from)));
        self.mark_uninitialised(span(address));
        let moved = |at: u64| address.saturating_add(at - from);
        for range in ranges {
            self.mark_initialised(moved(range.start)..moved(range.end));
        }
    }
}
