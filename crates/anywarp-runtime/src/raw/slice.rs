//! The methods that a scheduler needs on a slice.

use std::any::Any;
use std::sync::Arc;

use crate::memory::reserve;
use crate::{Element, Result, Slice, SliceMut};

/// The raw layer's methods on a [`Slice`].
pub trait SliceExt {
    /// The slice's counterpart for writing.
    type Exclusive;

    /// Reserves the memory for a scheduler, which reads it or also `writes` it, until the result is
    /// dropped. Meanwhile it stays allocated, and graphs and the host's guards are refused.
    fn reserve(&self, writes: bool) -> Result<Arc<dyn Any + Send + Sync>>;

    /// Whether queued work may still use these elements. This asks the driver, and does not wait.
    fn is_in_use(&self) -> bool;

    /// The same elements, for writing. It is for bindings to languages that share every buffer.
    ///
    /// # Safety
    ///
    /// While the result lives, the host must hold no guard of the buffer. The caller must order
    /// any work that other threads queue on the same elements meanwhile.
    unsafe fn assume_exclusive(self) -> Self::Exclusive;
}

impl<'a, T: Element> SliceExt for Slice<'a, T> {
    type Exclusive = SliceMut<'a, T>;

    fn reserve(&self, writes: bool) -> Result<Arc<dyn Any + Send + Sync>> {
        reserve(*self, writes)
    }

    fn is_in_use(&self) -> bool {
        let state = self.allocation.state.lock();
        let mut pending = state.hazards.conflicts(self.access(true));
        pending.any(|work| !work.timeline.is_idle())
    }

    unsafe fn assume_exclusive(self) -> SliceMut<'a, T> {
        SliceMut::within(self.allocation, self.address(), self.len())
    }
}
