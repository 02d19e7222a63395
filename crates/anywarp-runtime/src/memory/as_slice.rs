//! What gives a [`Slice`] or a [`SliceMut`]: a buffer, a slice of one, or a pointer to either.

use std::rc::Rc;
use std::sync::Arc;

use super::place::Place;
use super::{Buffer, Element, Slice, SliceMut};

/// Memory that work may read, such as a kernel's `&[T]`: a buffer, or a slice of one.
///
/// A kernel's launchers take a reference to this rather than anything that converts into a
/// [`Slice`], so that a `&mut Buffer` is reborrowed, and can be passed again.
#[diagnostic::on_unimplemented(message = "expected a `&Buffer<{T}>`, or a slice of one")]
pub trait Readable<T: Element> {
    /// All of it.
    fn as_slice(&self) -> Slice<'_, T>;
}

/// Memory that work may write, such as a kernel's `&mut [T]`. See [`Readable`].
#[diagnostic::on_unimplemented(
    message = "expected a `&mut Buffer<{T}>`, or a mutable slice of one"
)]
pub trait Writable<T: Element>: Readable<T> {
    /// All of it.
    fn as_slice_mut(&mut self) -> SliceMut<'_, T>;
}

impl<T: Element> dyn Readable<T> + '_ {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.as_slice().len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<'a, T: Element, M: Readable<T>> From<&'a M> for Slice<'a, T> {
    #[inline]
    fn from(memory: &'a M) -> Self {
        memory.as_slice()
    }
}

impl<'a, T: Element, M: Readable<T>> From<&'a mut M> for Slice<'a, T> {
    #[inline]
    fn from(memory: &'a mut M) -> Self {
        M::as_slice(memory)
    }
}

impl<'a, T: Element, M: Writable<T>> From<&'a mut M> for SliceMut<'a, T> {
    #[inline]
    fn from(memory: &'a mut M) -> Self {
        memory.as_slice_mut()
    }
}

impl<T: Element, P: Place> Readable<T> for Buffer<T, P> {
    #[inline]
    fn as_slice(&self) -> Slice<'_, T> {
        Slice::within(&self.allocation, self.address(), self.len())
    }
}

impl<T: Element, P: Place> Writable<T> for Buffer<T, P> {
    #[inline]
    fn as_slice_mut(&mut self) -> SliceMut<'_, T> {
        SliceMut::within(&self.allocation, self.address(), self.len())
    }
}

impl<T: Element> Readable<T> for Slice<'_, T> {
    #[inline]
    fn as_slice(&self) -> Slice<'_, T> {
        *self
    }
}

impl<T: Element> Readable<T> for SliceMut<'_, T> {
    #[inline]
    fn as_slice(&self) -> Slice<'_, T> {
        self.0
    }
}

impl<T: Element> Writable<T> for SliceMut<'_, T> {
    #[inline]
    fn as_slice_mut(&mut self) -> SliceMut<'_, T> {
        SliceMut(self.0)
    }
}

/// Stands in for the dereferencing that a parameter of type `&Buffer<T>` would get.
macro_rules! through_pointers {
    ($($pointer:ty),*) => {$(
        impl<T: Element, M: Readable<T>> Readable<T> for $pointer {
            #[inline]
            fn as_slice(&self) -> Slice<'_, T> {
                M::as_slice(self)
            }
        }
    )*};
}

through_pointers!(&M, &mut M, Box<M>, Rc<M>, Arc<M>);

impl<T: Element, M: Writable<T>> Writable<T> for &mut M {
    #[inline]
    fn as_slice_mut(&mut self) -> SliceMut<'_, T> {
        M::as_slice_mut(self)
    }
}

impl<T: Element, M: Writable<T>> Writable<T> for Box<M> {
    #[inline]
    fn as_slice_mut(&mut self) -> SliceMut<'_, T> {
        M::as_slice_mut(self)
    }
}
