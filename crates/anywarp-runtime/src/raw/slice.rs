//! The methods that a scheduler needs on a slice.

use std::any::Any;
use std::sync::Arc;

use crate::memory::reserve;
use crate::{Element, Result, Slice};

/// The raw layer's methods on a [`Slice`].
pub trait SliceExt {
    /// Reserves the memory for a scheduler, which reads it or also `writes` it, until the result is
    /// dropped. Meanwhile it stays allocated, and graphs and the host's guards are refused.
    fn reserve(&self, writes: bool) -> Result<Arc<dyn Any + Send + Sync>>;
}

impl<T: Element> SliceExt for Slice<'_, T> {
    fn reserve(&self, writes: bool) -> Result<Arc<dyn Any + Send + Sync>> {
        reserve(*self, writes)
    }
}
