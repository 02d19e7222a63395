//! The methods that a scheduler needs on a slice.

use std::any::Any;
use std::sync::Arc;

use crate::memory::reserve;
use crate::{Element, Result, Slice, SliceMut, Stream};

/// The raw layer's methods on a [`Slice`].
pub trait SliceExt {
    /// The slice's counterpart for writing.
    type Exclusive;

    /// Reserves the memory for a scheduler, which reads it or also `writes` it, until the result is
    /// dropped. Meanwhile it stays allocated, and graphs and the host's guards are refused.
    fn reserve(&self, writes: bool) -> Result<Arc<dyn Any + Send + Sync>>;

    /// Keeps the buffer from being freed, or a second view from ending, until the result is dropped.
    fn keep_alive(&self) -> Arc<dyn Any + Send + Sync>;

    /// Whether queued work may still use these elements. This asks the driver, and does not wait.
    fn is_in_use(&self) -> bool;

    /// Marks the end of the work that `streams` have on this buffer. Other streams that must follow
    /// that work then do not also wait for what those are given later.
    fn mark_ends(&self, streams: &[&Stream]) -> Result<()>;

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

    fn keep_alive(&self) -> Arc<dyn Any + Send + Sync> {
        self.allocation.clone()
    }

    fn is_in_use(&self) -> bool {
        let state = self.allocation.state.lock();
        let mut pending = state.hazards.conflicts(self.access(true));
        pending.any(|work| !work.timeline.is_idle())
    }

    fn mark_ends(&self, streams: &[&Stream]) -> Result<()> {
        let is_chosen = |timeline: &_| {
            streams
                .iter()
                .any(|it| Arc::ptr_eq(&it.queue.timeline, timeline))
        };
        let marked = self.allocation.state.lock().hazards.mark_ends(is_chosen);
        marked.map_err(|error| self.allocation.device_state.explain(error))
    }

    unsafe fn assume_exclusive(self) -> SliceMut<'a, T> {
        SliceMut::within(self.allocation, self.address(), self.len())
    }
}
