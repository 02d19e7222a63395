//! Wide and asynchronous accesses to slices, and views of them as other types.

use bytemuck::Pod;

use super::{Half, Half2, Integer, Number, Plain, device_only};

/// What one register holds: a [`Number`], or a pair of halves.
pub trait Primitive: Plain + Pod {}

impl<T: Number> Primitive for T {}
impl<T: Half> Primitive for Half2<T> {}

/// What GPU code can do with a slice or an array beyond Rust's own methods.
///
/// A vector of 4 or 8 bytes must be aligned to its size, and one of a multiple of 16 bytes to 16.
/// Buffers and shared arrays start aligned. Other lengths are moved element by element. The checked
/// methods fail like an index out of bounds.
// The parameters are named for readers; only the compiler's own bodies use them.
#[allow(unused_variables)]
pub trait KernelSlice<T> {
    /// The same memory as elements of another type. It also works on the host.
    ///
    /// A view of an array in registers moves the array to memory; see
    /// [`reinterpret`](super::reinterpret).
    ///
    /// # Panics
    ///
    /// If the memory is not aligned for `U`, or is not a whole number of them.
    fn view<U: Pod>(&self) -> &[U]
    where
        T: Pod;

    /// Like [`Self::view`], for writing.
    fn view_mut<U: Pod>(&mut self) -> &mut [U]
    where
        T: Pod;

    /// Loads the `N` elements from `index` on, in as few instructions as possible.
    #[track_caller]
    fn load_vector<const N: usize>(&self, index: impl Integer) -> [T; N]
    where
        T: Primitive,
    {
        device_only("load_vector")
    }

    /// Stores `N` elements from `index` on, in as few instructions as possible.
    #[track_caller]
    fn store_vector<const N: usize>(&mut self, index: impl Integer, values: [T; N])
    where
        T: Primitive,
    {
        device_only("store_vector")
    }

    /// [`Self::load_vector`] without its checks.
    ///
    /// # Safety
    ///
    /// The elements must be in bounds and aligned.
    #[track_caller]
    unsafe fn load_vector_unchecked<const N: usize>(&self, index: impl Integer) -> [T; N]
    where
        T: Primitive,
    {
        device_only("load_vector_unchecked")
    }

    /// [`Self::store_vector`] without its checks.
    ///
    /// # Safety
    ///
    /// The elements must be in bounds and aligned.
    #[track_caller]
    unsafe fn store_vector_unchecked<const N: usize>(&mut self, index: impl Integer, values: [T; N])
    where
        T: Primitive,
    {
        device_only("store_vector_unchecked")
    }

    /// Starts to copy `source[from..from + N]`, which is 4, 8 or 16 bytes of a parameter, into this
    /// shared array. See [`cp_async_commit`](super::cp_async_commit). Needs sm_80.
    #[track_caller]
    fn cp_async<const N: usize>(&mut self, at: impl Integer, source: &[T], from: impl Integer)
    where
        T: Primitive,
    {
        device_only("cp_async")
    }

    /// [`Self::cp_async`] without its checks.
    ///
    /// # Safety
    ///
    /// The elements must be in bounds and aligned, on both sides.
    #[track_caller]
    unsafe fn cp_async_unchecked<const N: usize>(
        &mut self,
        at: impl Integer,
        source: &[T],
        from: impl Integer,
    ) where
        T: Primitive,
    {
        device_only("cp_async_unchecked")
    }

    /// Like [`Self::cp_async`], but reads only the first `count` elements, and writes zeros for the
    /// rest. `count` may be more than `N`. If it is 0 or less, `from` may be out of bounds.
    #[track_caller]
    fn cp_async_or_zero<const N: usize>(
        &mut self,
        at: impl Integer,
        source: &[T],
        from: impl Integer,
        count: impl Integer,
    ) where
        T: Primitive,
    {
        device_only("cp_async_or_zero")
    }

    /// [`Self::cp_async_or_zero`] without its checks.
    ///
    /// # Safety
    ///
    /// Both sides must be aligned, and the elements that are read and written in bounds.
    #[track_caller]
    unsafe fn cp_async_or_zero_unchecked<const N: usize>(
        &mut self,
        at: impl Integer,
        source: &[T],
        from: impl Integer,
        count: impl Integer,
    ) where
        T: Primitive,
    {
        device_only("cp_async_or_zero_unchecked")
    }

    /// Loads 1, 2 or 4 matrices of 8 rows of 16 bytes from this shared array, as fragments for
    /// [`mma_f16`](super::mma_f16). Lane `8 * m + r` gives the index of row `r` of matrix `m`, and
    /// every lane's index must be valid. Needs sm_75.
    #[track_caller]
    fn ldmatrix<const N: usize>(&self, index: impl Integer) -> [u32; N]
    where
        T: Primitive,
    {
        device_only("ldmatrix")
    }

    /// Like [`Self::ldmatrix`], transposing each matrix of 16-bit elements.
    #[track_caller]
    fn ldmatrix_trans<const N: usize>(&self, index: impl Integer) -> [u32; N]
    where
        T: Primitive,
    {
        device_only("ldmatrix_trans")
    }

    /// The inverse of [`Self::ldmatrix`], which stores fragments. Needs sm_90.
    #[track_caller]
    fn stmatrix<const N: usize>(&mut self, index: impl Integer, fragments: [u32; N]) {
        device_only("stmatrix")
    }

    /// The inverse of [`Self::ldmatrix_trans`]. Needs sm_90.
    #[track_caller]
    fn stmatrix_trans<const N: usize>(&mut self, index: impl Integer, fragments: [u32; N]) {
        device_only("stmatrix_trans")
    }

    /// A kernel calls this to confirm that its methods come from this trait.
    #[doc(hidden)]
    fn is_anywarp_kernelslice(&self) {}
}

impl<T> KernelSlice<T> for [T] {
    fn view<U: Pod>(&self) -> &[U]
    where
        T: Pod,
    {
        bytemuck::cast_slice(self)
    }

    fn view_mut<U: Pod>(&mut self) -> &mut [U]
    where
        T: Pod,
    {
        bytemuck::cast_slice_mut(self)
    }
}
