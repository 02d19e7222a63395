//! Wide and asynchronous accesses to slices.

use super::{Integer, Number, device_only};

/// What GPU code can do with a slice or an array beyond Rust's own methods.
///
/// A vector of 4 or 8 bytes must be aligned to its size, and one of a multiple of 16 bytes to 16.
/// Buffers and shared arrays start aligned. Other lengths are moved element by element. The checked
/// methods fail like an index out of bounds.
// The parameters are named for readers; only the compiler's own bodies use them.
#[allow(unused_variables)]
pub trait KernelSlice<T: Number> {
    /// Loads the `N` elements from `index` on, in as few instructions as possible.
    #[track_caller]
    fn load_vector<const N: usize>(&self, index: impl Integer) -> [T; N] {
        device_only("load_vector")
    }

    /// Stores `N` elements from `index` on, in as few instructions as possible.
    #[track_caller]
    fn store_vector<const N: usize>(&mut self, index: impl Integer, values: [T; N]) {
        device_only("store_vector")
    }

    /// [`Self::load_vector`] without its checks.
    ///
    /// # Safety
    ///
    /// The elements must be in bounds and aligned.
    #[track_caller]
    unsafe fn load_vector_unchecked<const N: usize>(&self, index: impl Integer) -> [T; N] {
        device_only("load_vector_unchecked")
    }

    /// [`Self::store_vector`] without its checks.
    ///
    /// # Safety
    ///
    /// The elements must be in bounds and aligned.
    #[track_caller]
    unsafe fn store_vector_unchecked<const N: usize>(
        &mut self,
        index: impl Integer,
        values: [T; N],
    ) {
        device_only("store_vector_unchecked")
    }

    /// Starts to copy `source[from..from + N]`, which is 4, 8 or 16 bytes of a parameter, into this
    /// shared array. See [`cp_async_commit`](super::cp_async_commit). Needs sm_80.
    #[track_caller]
    fn cp_async<const N: usize>(&mut self, at: impl Integer, source: &[T], from: impl Integer) {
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
    ) {
        device_only("cp_async_unchecked")
    }

    /// Loads 1, 2 or 4 matrices of 8 rows of 16 bytes from this shared array, as fragments for
    /// [`mma_f16`](super::mma_f16). Lane `8 * m + r` gives the index of row `r` of matrix `m`, and
    /// every lane's index must be valid. Needs sm_75.
    #[track_caller]
    fn ldmatrix<const N: usize>(&self, index: impl Integer) -> [u32; N] {
        device_only("ldmatrix")
    }

    /// Like [`Self::ldmatrix`], transposing each matrix of 16-bit elements.
    #[track_caller]
    fn ldmatrix_trans<const N: usize>(&self, index: impl Integer) -> [u32; N] {
        device_only("ldmatrix_trans")
    }

    /// A kernel calls this to confirm that its methods come from this trait.
    #[doc(hidden)]
    fn is_anywarp_kernelslice(&self) {}
}

impl<T: Number> KernelSlice<T> for [T] {}
