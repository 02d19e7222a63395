//! What a kernel's `launch` and `launch_on` take.

use std::rc::Rc;
use std::sync::Arc;

use crate::place::Place;
use crate::{Buffer, Dim3, Element, Slice, SliceMut};

/// The blocks of a launch, and their dynamic shared memory. The block's size is the kernel's own.
///
/// A `u32`, a pair or a triple converts into one. An empty grid runs nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub(super) blocks: Dim3,
    /// `None` leaves it to the kernel's attribute.
    pub(super) shared_bytes: Option<u32>,
}

impl Grid {
    /// These blocks, with the dynamic shared memory that the kernel's `shared_bytes` option gives.
    #[inline]
    pub fn new(blocks: impl Into<Dim3>) -> Self {
        Self {
            blocks: blocks.into(),
            shared_bytes: None,
        }
    }

    /// Sets the size of each block's [`dynamic_shared_mem!`](crate::dynamic_shared_mem), in place
    /// of the kernel's `shared_bytes` option.
    #[must_use]
    pub fn shared(self, shared_bytes: u32) -> Self {
        Self {
            shared_bytes: Some(shared_bytes),
            ..self
        }
    }
}

impl<T: Into<Dim3>> From<T> for Grid {
    #[inline]
    fn from(blocks: T) -> Self {
        Self::new(blocks)
    }
}

/// Says that a generic kernel is compiled for some arguments. Generic host code is bounded by it:
///
/// ```
/// use anywarp::kernel::Listed;
/// use anywarp::prelude::*;
///
/// #[gpu_kernel(block_size = 32, blocks = 1, instances = [<f32>, <u8>])]
/// fn double<T: Number>(x: &mut [T]) {
///     x[thread_idx_x()] *= T::ONE + T::ONE;
/// }
///
/// fn run<T: Number>(device: &Device, x: &mut Buffer<T>) -> anywarp::Result<()>
/// where
///     double::Instance<T>: Listed,
/// {
///     double::launch(device, x)
/// }
/// ```
///
/// # Safety
///
/// Only `#[gpu_kernel]` may implement it: the safe launchers trust the code that it gives.
#[diagnostic::on_unimplemented(
    message = "the kernel is not compiled for these generic arguments",
    note = "add them to its attribute, as in `instances = [<f32, 4>]`",
    note = "in generic code, add the bound `where {Self}: anywarp::kernel::Listed`"
)]
pub unsafe trait Listed {
    #[doc(hidden)]
    fn compiled() -> &'static super::private::Compiled;
}

/// Memory for a kernel's `&[T]`: a buffer, or a slice of one.
///
/// `launch` takes a reference to this rather than anything that converts into a [`Slice`], so that
/// a `&mut Buffer` is reborrowed, and can be passed again.
#[diagnostic::on_unimplemented(
    message = "this kernel parameter takes a `&Buffer<{T}>`, or a slice of one"
)]
pub trait Readable<T: Element> {
    /// All of it.
    fn as_slice(&self) -> Slice<'_, T>;
}

/// Memory for a kernel's `&mut [T]`. See [`Readable`].
#[diagnostic::on_unimplemented(
    message = "this kernel parameter takes a `&mut Buffer<{T}>`, or a mutable slice of one"
)]
pub trait Writable<T: Element> {
    /// All of it.
    fn as_slice_mut(&mut self) -> SliceMut<'_, T>;
}

impl<T: Element, P: Place> Readable<T> for Buffer<T, P> {
    fn as_slice(&self) -> Slice<'_, T> {
        self.into()
    }
}

impl<T: Element, P: Place> Writable<T> for Buffer<T, P> {
    fn as_slice_mut(&mut self) -> SliceMut<'_, T> {
        self.into()
    }
}

impl<T: Element> Readable<T> for Slice<'_, T> {
    fn as_slice(&self) -> Slice<'_, T> {
        self.into()
    }
}

impl<T: Element> Readable<T> for SliceMut<'_, T> {
    fn as_slice(&self) -> Slice<'_, T> {
        self.into()
    }
}

impl<T: Element> Writable<T> for SliceMut<'_, T> {
    fn as_slice_mut(&mut self) -> SliceMut<'_, T> {
        self.into()
    }
}

/// Stands in for the dereferencing that a parameter of type `&Buffer<T>` would get.
macro_rules! through_pointers {
    ($($pointer:ty),*) => {$(
        impl<T: Element, M: Readable<T>> Readable<T> for $pointer {
            fn as_slice(&self) -> Slice<'_, T> {
                M::as_slice(self)
            }
        }
    )*};
}

through_pointers!(&M, &mut M, Box<M>, Rc<M>, Arc<M>);

impl<T: Element, M: Writable<T>> Writable<T> for &mut M {
    fn as_slice_mut(&mut self) -> SliceMut<'_, T> {
        M::as_slice_mut(self)
    }
}

impl<T: Element, M: Writable<T>> Writable<T> for Box<M> {
    fn as_slice_mut(&mut self) -> SliceMut<'_, T> {
        M::as_slice_mut(self)
    }
}
