//! The contents of memory that nothing has written.
//!
//! A GPU gives out whatever was there before, so memory that reads as zero would hide a missing
//! memset. Fresh memory here holds [`POISON`] instead. Writing that at allocation would make a pool
//! of many gigabytes take as much of the host's memory, so a large region is poisoned a chunk at a
//! time, just before the first access to each chunk. A chunk that a copy overwrites whole is never
//! poisoned.
//!
//! Whoever accesses a [poisoned](Region::poisoned) region must therefore call
//! [`prepare`](Region::prepare) first. The interpreter does so when it finds an access's segment.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::Mutex;

use crate::Region;

/// Repeated, this is a NaN in each float format from 16 to 64 bits, and no valid index or pointer.
pub(crate) const POISON: u16 = 0x7ff7;
/// Sixteen bytes of it.
pub(crate) const WIDE_POISON: u128 = u128::MAX / u16::MAX as u128 * POISON as u128;

const CHUNK: u64 = 64 << 10;
const CHUNKS_PER_WORD: u64 = u64::BITS as u64;

/// Which chunks of some storage have yet to be poisoned.
pub(crate) struct LazyPoison {
    storage: Range<u64>,
    /// A bit for each chunk, which is set once the chunk may be accessed.
    ready: Box<[AtomicU64]>,
    pending: AtomicUsize,
    /// Held to change a chunk's bit. Chunks share them, so that threads seldom wait for each other.
    locks: [Mutex<()>; 16],
}

impl LazyPoison {
    fn new(storage: Range<u64>) -> Self {
        let chunks = (storage.end - storage.start).div_ceil(CHUNK);
        let words = chunks.div_ceil(CHUNKS_PER_WORD);
        Self {
            storage,
            ready: (0..words).map(|_| AtomicU64::new(0)).collect(),
            pending: AtomicUsize::new(chunks as usize),
            locks: Default::default(),
        }
    }

    #[inline]
    pub(crate) fn is_complete(&self) -> bool {
        self.pending.load(Acquire) == 0
    }

    /// The chunks under some offsets, which may reach past the end.
    #[inline]
    fn chunks(&self, offsets: &Range<u64>) -> Range<u64> {
        let len = self.storage.end - self.storage.start;
        offsets.start / CHUNK..offsets.end.min(len).div_ceil(CHUNK)
    }

    #[inline]
    fn is_ready(&self, chunk: u64) -> bool {
        let word = self.ready[(chunk / CHUNKS_PER_WORD) as usize].load(Acquire);
        word >> (chunk % CHUNKS_PER_WORD) & 1 != 0
    }

    #[inline]
    fn is_pending(&self, offsets: &Range<u64>) -> bool {
        !self.chunks(offsets).all(|chunk| self.is_ready(chunk))
    }

    #[inline]
    fn prepare(&self, offsets: &Range<u64>, is_overwritten: bool) {
        for chunk in self.chunks(offsets) {
            if !self.is_ready(chunk) {
                self.make_ready(chunk, is_overwritten.then_some(offsets));
            }
        }
    }

    #[cold]
    fn make_ready(&self, chunk: u64, overwritten: Option<&Range<u64>>) {
        let _guard = self.locks[chunk as usize % self.locks.len()].lock();
        if self.is_ready(chunk) {
            return;
        }
        let start = chunk * CHUNK;
        let end = (start + CHUNK).min(self.storage.end - self.storage.start);
        if !overwritten.is_some_and(|offsets| offsets.start <= start && end <= offsets.end) {
            let first =
                std::ptr::with_exposed_provenance_mut((self.storage.start + start) as usize);
            // SAFETY: the region that called holds the storage, and nothing accesses a chunk
            // before its bit is set.
            unsafe { fill(first, (end - start) as usize) };
        }
        let word = &self.ready[(chunk / CHUNKS_PER_WORD) as usize];
        word.fetch_or(1 << (chunk % CHUNKS_PER_WORD), Release);
        self.pending.fetch_sub(1, Release);
    }

    fn reset(&self) {
        let _guards = self.locks.each_ref().map(Mutex::lock);
        self.ready.iter().for_each(|word| word.store(0, Relaxed));
        let chunks = self.chunks(&(0..u64::MAX)).end;
        self.pending.store(chunks as usize, Release);
    }
}

/// # Safety
///
/// `first` must be valid for writes of `len` bytes.
unsafe fn fill(first: *mut u8, len: usize) {
    static PAGE: [u16; 2048] = [POISON; 2048];
    for offset in (0..len).step_by(size_of_val(&PAGE)) {
        let count = size_of_val(&PAGE).min(len - offset);
        // SAFETY: the write ends at or before `len`.
        unsafe {
            first
                .add(offset)
                .copy_from_nonoverlapping(PAGE.as_ptr().cast(), count);
        }
    }
}

impl Region {
    /// Makes a new, writable region hold a conspicuous pattern, whatever its storage holds. The
    /// host must then call [`prepare`](Self::prepare) before it uses [`as_ptr`](Self::as_ptr).
    ///
    /// # Panics
    ///
    /// If the region is read-only.
    #[must_use]
    pub fn poisoned(mut self) -> Self {
        assert!(self.is_writable());
        let storage = self.as_ptr().expose_provenance() as u64;
        let len = self.len() as u64;
        if len > CHUNK {
            self.poison = Some(Arc::new(LazyPoison::new(storage..storage + len)));
        } else {
            self.poison_again();
        }
        self
    }

    /// Makes a region whose storage is a second mapping of `original`'s share its poison, so that
    /// no chunk is poisoned after a write through the other mapping.
    #[must_use]
    pub fn aliasing(mut self, original: &Arc<Self>) -> Self {
        self.poison.clone_from(&original.poison);
        self.offset_in_whole = original.offset_in_whole;
        self.keeping_alive(Arc::clone(original))
    }

    /// Gives a writable region the pattern again, as if it had been freed and allocated anew.
    pub fn poison_again(&self) {
        match &self.poison {
            Some(poison) => poison.reset(),
            // SAFETY: a writable region's storage is valid for writes of its length.
            None if self.is_writable() => unsafe { fill(self.as_ptr(), self.len()) },
            None => {}
        }
    }

    /// Makes some addresses ready for an access. Those outside the region are ignored.
    #[inline]
    pub fn prepare(&self, addresses: Range<u64>) {
        if let Some(poison) = self.pending_poison() {
            poison.prepare(&self.poison_offsets(addresses), false);
        }
    }

    /// Like [`prepare`](Self::prepare), but cheaper, for a caller that will write every byte.
    pub fn prepare_to_overwrite(&self, addresses: Range<u64>) {
        if let Some(poison) = self.pending_poison() {
            poison.prepare(&self.poison_offsets(addresses), true);
        }
    }

    /// Whether [`prepare`](Self::prepare) would write anything.
    #[inline]
    pub(crate) fn needs_preparing(&self, addresses: Range<u64>) -> bool {
        self.pending_poison()
            .is_some_and(|poison| poison.is_pending(&self.poison_offsets(addresses)))
    }

    #[inline]
    pub(crate) fn pending_poison(&self) -> Option<&LazyPoison> {
        self.poison
            .as_deref()
            .filter(|poison| !poison.is_complete())
    }

    #[inline]
    fn poison_offsets(&self, addresses: Range<u64>) -> Range<u64> {
        let Range { start, end } = self.clip(addresses);
        let origin = self.address() - self.offset_in_whole;
        start - origin..end - origin
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::RegionKind;

    #[test]
    fn only_the_chunks_that_are_reached_and_not_overwritten_are_written() {
        let region = Region::zeroed(4 * CHUNK as usize + 6, RegionKind::Device).unwrap();
        let region = region.poisoned();
        let at = |offset| region.address() + offset;
        region.prepare_to_overwrite(at(CHUNK - 2)..at(2 * CHUNK));
        region.prepare(at(CHUNK)..at(CHUNK + 4));
        region.prepare(at(4 * CHUNK)..u64::MAX);
        // SAFETY: each offset is inside the region, and even.
        let read = |offset: u64| unsafe { *region.as_ptr().add(offset as usize).cast::<u16>() };
        let firsts = [0, 1, 2, 3, 4].map(|chunk| read(chunk * CHUNK));
        assert_eq!(firsts, [POISON, 0, 0, 0, POISON]);
        assert!(region.needs_preparing(at(0)..at(3 * CHUNK)));
        assert!(!region.needs_preparing(at(0)..at(2 * CHUNK)));
    }
}
