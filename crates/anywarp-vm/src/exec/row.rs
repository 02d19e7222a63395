//! Storage with an element for each thread of a block.

use bytemuck::{Pod, Zeroable};

use super::mask::WARP;

/// What a row holds for each thread: `u32` or `u64`.
pub(crate) trait Lane: Pod + Into<u64> {
    fn truncate(value: u64) -> Self;
}

impl Lane for u32 {
    #[inline(always)]
    fn truncate(value: u64) -> Self {
        value as u32
    }
}

impl Lane for u64 {
    #[inline(always)]
    fn truncate(value: u64) -> Self {
        value
    }
}

/// Room for one warp of 64-bit lanes, aligned for the widest vectors.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Chunk([u64; WARP]);

// SAFETY: a chunk is only integers.
unsafe impl Zeroable for Chunk {}
// SAFETY: a chunk is only integers, and its size is a multiple of its alignment.
unsafe impl Pod for Chunk {}

/// Aligned bytes that can be viewed as lanes of any type.
#[derive(Default)]
pub(crate) struct Row(Box<[Chunk]>);

impl Row {
    /// A row with 8 bytes for each lane of this many warps.
    #[cold]
    pub(crate) fn new(warps: usize) -> Self {
        Self(vec![Chunk([0; WARP]); warps].into())
    }

    #[inline(always)]
    pub(crate) fn view<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(&self.0)
    }

    #[inline(always)]
    pub(crate) fn view_mut<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.0)
    }

    /// Whether it has been allocated, and has not been taken out for a load or a store to use.
    #[inline(always)]
    pub(crate) fn exists(&self) -> bool {
        !self.0.is_empty()
    }

    #[inline(always)]
    pub(crate) fn as_ptr<T>(&self) -> *const T {
        self.0.as_ptr().cast()
    }

    #[inline(always)]
    pub(crate) fn as_mut_ptr<T>(&mut self) -> *mut T {
        self.0.as_mut_ptr().cast()
    }

    #[inline(always)]
    pub(crate) fn allocate(&mut self, warps: usize) -> &mut Self {
        if !self.exists() {
            *self = Self::new(warps);
        }
        self
    }
}
