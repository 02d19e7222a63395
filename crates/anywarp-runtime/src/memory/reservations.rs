//! Buffers that a scheduler works on, out of the runtime's sight.
//!
//! Rust's borrows keep others from such a buffer, except for graphs, which borrow nothing, and
//! except once the scheduler has been leaked.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::allocation::conflicts;
use super::{Allocation, Element, Location, Slice};
use crate::{Error, Result};

/// What schedulers hold of one allocation.
#[derive(Default)]
pub(crate) struct Reservations {
    /// How many only read it, and how many write.
    counts: [usize; 2],
    /// Of host memory, where a scheduler may make references: the start and end of each range.
    read: BTreeMap<(u64, u64), usize>,
    written: BTreeMap<u64, u64>,
}

struct Reservation {
    allocation: Arc<Allocation>,
    range: Option<Range<u64>>,
    writes: bool,
}

pub(crate) fn reserve<T: Element>(
    slice: Slice<'_, T>,
    writes: bool,
) -> Result<Arc<dyn Any + Send + Sync>> {
    let allocation = Arc::clone(slice.allocation);
    let range = slice.address()..slice.address() + slice.size_in_bytes() as u64;
    let range = (allocation.location != Location::Device && !slice.is_empty()).then_some(range);
    allocation
        .state
        .lock()
        .reservations
        .add(range.clone(), writes)?;
    Ok(Arc::new(Reservation {
        allocation,
        range,
        writes,
    }))
}

impl Reservations {
    /// Whether a use of the allocation would conflict with a scheduler's.
    pub(crate) fn forbids(&self, writes: bool) -> bool {
        conflicts(self.counts, writes)
    }

    fn add(&mut self, range: Option<Range<u64>>, writes: bool) -> Result<()> {
        if let Some(Range { start, end }) = range {
            let last_written = self.written.range(..end).next_back();
            let mut read = self.read.range(..(end, 0));
            if last_written.is_some_and(|(_, &its_end)| its_end > start)
                || (writes && read.any(|(&(_, its_end), _)| its_end > start))
            {
                return Err(Error::Leased);
            }
            match writes {
                true => drop(self.written.insert(start, end)),
                false => *self.read.entry((start, end)).or_default() += 1,
            }
        }
        self.counts[usize::from(writes)] += 1;
        Ok(())
    }

    fn remove(&mut self, range: Option<Range<u64>>, writes: bool) {
        self.counts[usize::from(writes)] -= 1;
        let Some(Range { start, end }) = range else {
            return;
        };
        if writes {
            self.written.remove(&start);
        } else if let Some(count @ 2..) = self.read.remove(&(start, end)) {
            self.read.insert((start, end), count - 1);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let reservations = &mut self.allocation.state.lock().reservations;
        reservations.remove(self.range.take(), self.writes);
    }
}
