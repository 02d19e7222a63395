//! The methods that a scheduler needs on a slice.

use std::any::Any;
use std::sync::Arc;

use crate::memory::reserve;
use crate::{Element, Result, Slice, SliceMut};

/// The raw layer's methods on a [`Slice`].
pub trait SliceExt {
    /// The type of the slice's elements.
    type Element;

    /// Reserves the memory for a scheduler, which reads it or also `writes` it, until the result is
    /// dropped. Meanwhile it stays allocated, and graphs and the host's guards are refused.
    fn reserve(&self, writes: bool) -> Result<Arc<dyn Any + Send + Sync>>;

    /// The same elements, for writing. It is for bindings to languages that share every buffer.
    ///
    /// # Safety
    ///
    /// While the result lives, the host must hold no guard of the buffer. The caller must order
    /// any work that other threads queue on the same elements meanwhile.
    unsafe fn assume_exclusive(&self) -> SliceMut<'_, Self::Element>;
}

impl<T: Element> SliceExt for Slice<'_, T> {
    type Element = T;

    fn reserve(&self, writes: bool) -> Result<Arc<dyn Any + Send + Sync>> {
        reserve(*self, writes)
    }

    unsafe fn assume_exclusive(&self) -> SliceMut<'_, T> {
        SliceMut::within(self.allocation, self.address(), self.len())
    }
}
