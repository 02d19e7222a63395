//! The grid of a launch, and the instances of a kernel that can be launched.

use crate::Dim3;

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
