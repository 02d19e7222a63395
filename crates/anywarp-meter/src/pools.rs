//! Caches that fill a meter's memory, and scattered choices from them.

use anywarp_kv::{Cache, Exclusive, Layout, Result, Shape};
use anywarp_runtime::{Slice, SliceMut};

/// Enough to leave the caches behind between two uses of a set.
const MAX_NUMBERS: usize = 1 << 21;

/// A cache with as many blocks as fit in some memory.
#[derive(Clone, Copy, Debug)]
pub struct Pool {
    /// How it is arranged.
    pub layout: Layout,
    /// The shape of a block.
    pub shape: Shape,
}

impl Pool {
    /// How many blocks fit in `bytes`.
    pub fn blocks_in(&self, bytes: usize) -> usize {
        bytes / self.shape.block_bytes()
    }

    /// The pool in `memory`, for reading.
    pub fn source<'a>(&self, memory: Slice<'a, u8>) -> Result<Cache<'a>> {
        let blocks = self.blocks_in(memory.len());
        let memory = memory.slice(..blocks * self.shape.block_bytes());
        Cache::new(self.layout, self.shape, blocks, [memory])
    }

    /// The pool in `memory`, for writing.
    pub fn target<'a>(&self, memory: SliceMut<'a, u8>) -> Result<Cache<'a, Exclusive>> {
        let blocks = self.blocks_in(memory.len());
        let memory = memory.into_slice(..blocks * self.shape.block_bytes());
        Cache::new(self.layout, self.shape, blocks, [memory])
    }
}

/// The numbers below some count, shuffled and dealt into equal sets: one for each call, in turn.
#[derive(Clone, Debug)]
pub struct Scatter {
    all: Vec<u32>,
    set_len: usize,
}

impl Scatter {
    /// Sets of `set_len` of the numbers below `count`. There must be enough for one set.
    pub fn new(count: usize, set_len: usize, seed: u64) -> Self {
        let mut all: Vec<u32> = (0..count as u32).collect();
        let kept = (count.min(MAX_NUMBERS) / set_len).max(1) * set_len;
        let mut rng = fastrand::Rng::with_seed(seed);
        for n in 0..kept {
            all.swap(n, rng.usize(n..count));
        }
        all.truncate(kept);
        Self { all, set_len }
    }

    /// The same numbers in ascending order, from zero.
    #[must_use]
    pub fn in_order(self) -> Self {
        Self {
            all: (0..self.all.len() as u32).collect(),
            ..self
        }
    }

    /// Every set, end to end.
    pub fn all(&self) -> &[u32] {
        &self.all
    }

    /// Where in [`Scatter::all`] the set for a call starts.
    pub fn start(&self, call: usize) -> usize {
        call * self.set_len % self.all.len()
    }

    /// The set for a call.
    pub fn set(&self, call: usize) -> &[u32] {
        &self.all[self.start(call)..][..self.set_len]
    }
}
