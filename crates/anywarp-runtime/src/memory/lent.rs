//! Buffers that a scheduler works on, out of the runtime's sight.

use std::any::Any;
use std::sync::Arc;

use super::{Allocation, Element, Location, Slice};

impl<T: Element> Slice<'_, T> {
    /// Marks the buffer as lent to a scheduler, which reads it or also `writes` it, until the result
    /// is dropped. Even if the scheduler is leaked, the memory then stays allocated, and the host
    /// cannot borrow it from under the scheduler's work.
    pub fn lend(&self, writes: bool) -> Arc<dyn Any + Send + Sync> {
        let allocation = Arc::clone(self.allocation);
        if allocation.location == Location::Device {
            return allocation;
        }
        allocation.state.lock().lent[usize::from(writes)] += 1;
        Arc::new(Lent { allocation, writes })
    }
}

struct Lent {
    allocation: Arc<Allocation>,
    writes: bool,
}

impl Drop for Lent {
    fn drop(&mut self) {
        self.allocation.state.lock().lent[usize::from(self.writes)] -= 1;
    }
}
