//! A write-back cache in front of a [`Bitmap`], which one host thread owns.
//!
//! All threads share the bitmap, so setting bits in it takes an atomic update. The cache collects
//! bits with plain stores, and flushes them when a line is replaced or the launch ends.

use std::ops::Range;

use super::access_pattern::AccessPattern;
use super::bitmap::Bitmap;
use crate::exec::{Bits, Scatter, WARP};

/// The words in a cache line. Each word stands for 64 bytes of device memory.
const LINE_WORDS: usize = 512;
const LINE_BYTES: u64 = 64 * LINE_WORDS as u64;
/// The most lines in a cache.
const MAX_LINES: u64 = 256;
/// A line is replaced only after this many misses, each of which goes straight to the bitmap. That
/// bounds the cost of replacing lines for any addresses, and a small launch allocates no line.
const MISSES_PER_REFILL: u32 = 64;
/// A range of this many bytes with unaligned ends goes straight to the bitmap, since its ends are
/// too far apart to gain from the cache.
const LONG_RANGE: u64 = 512;

/// A direct-mapped cache of parts of a bitmap. Its size is a power of two.
pub(super) struct WriteCache(Box<[CacheLine]>);

#[derive(Clone, Default)]
struct CacheLine {
    /// The device address at which the line starts, divided by `LINE_BYTES`.
    number: u64,
    words: Option<Box<[u64; LINE_WORDS]>>,
    misses: u32,
}

impl WriteCache {
    pub(super) fn new(bitmap: &Bitmap) -> Self {
        let lines = (bitmap.capacity().div_ceil(LINE_BYTES) + 1).min(MAX_LINES);
        Self(vec![CacheLine::default(); lines.next_power_of_two() as usize].into())
    }

    /// For accesses of `size` bytes. `overwrites` is as in [`Bitmap::insert_words`].
    #[inline(always)]
    pub(super) fn writer<'a>(
        &'a mut self,
        bitmap: &'a Bitmap,
        size: u8,
        overwrites: bool,
    ) -> BatchWriter<'a> {
        BatchWriter {
            lines: &mut self.0,
            bitmap,
            size,
            overwrites,
        }
    }

    pub(super) fn flush(&mut self, bitmap: &Bitmap) {
        self.0.iter_mut().for_each(|line| line.flush(bitmap));
    }
}

/// Adds the accesses of one instruction to a [`WriteCache`].
pub(super) struct BatchWriter<'a> {
    lines: &'a mut [CacheLine],
    bitmap: &'a Bitmap,
    size: u8,
    overwrites: bool,
}

impl BatchWriter<'_> {
    #[inline(never)]
    pub(super) fn add_pattern(mut self, pattern: &AccessPattern) {
        let size = self.size;
        for tile in &pattern.tiles {
            for run in tile.compacted(size).runs() {
                if run.is_solid(size) {
                    self.add_range(run.bounds(size));
                } else {
                    run.lane_accesses()
                        .for_each(|lane_access| self.add_access(lane_access.address));
                }
            }
        }
        pattern
            .scattered
            .iter()
            .for_each(|lane_access| self.add_access(lane_access.address));
    }

    /// The scatter's offsets count from `start`.
    #[inline(never)]
    pub(super) fn add_scatter(mut self, scatter: &Scatter, start: u64) {
        for warp in Bits(scatter.dense) {
            let first = start + u64::from(scatter.offsets[warp][0]);
            self.add_range(first..first + WARP as u64 * u64::from(self.size));
        }
        scatter.for_each_loose_offset(
            #[inline(always)]
            |offset| self.add_access(start + u64::from(offset)),
        );
    }

    /// Whole words need no atomic update, so only the ragged ends are cached.
    #[inline(always)]
    fn add_range(&mut self, Range { start, end }: Range<u64>) {
        if end - start >= LONG_RANGE && (start | end) % 64 != 0 {
            return self.bitmap.insert(start..end);
        }
        let whole = start.next_multiple_of(64)..end & !63;
        let head = !0 << (start % 64);
        let tail = !(!0 << (end % 64));
        if whole.start > whole.end {
            return self.add(start, head & tail);
        }
        if start < whole.start {
            self.add(start, head);
        }
        if whole.end < end {
            self.add(end, tail);
        }
        self.bitmap.insert_words(whole, self.overwrites);
    }

    #[inline(always)]
    fn add_access(&mut self, address: u64) {
        self.add(address, ((1 << self.size) - 1) << (address % 64));
    }

    /// Adds some bytes of the aligned 64 that hold `address`.
    #[inline(always)]
    fn add(&mut self, address: u64, bits: u64) {
        let number = address / LINE_BYTES;
        let line = &mut self.lines[number as usize & (self.lines.len() - 1)];
        match &mut line.words {
            Some(words) if line.number == number => {
                words[address as usize / 64 % LINE_WORDS] |= bits
            }
            _ => line.miss(self.bitmap, address, bits),
        }
    }
}

impl CacheLine {
    #[cold]
    fn miss(&mut self, bitmap: &Bitmap, address: u64, bits: u64) {
        bitmap.insert_word(address, bits);
        self.misses += 1;
        if self.misses == MISSES_PER_REFILL {
            self.flush(bitmap);
            self.words.get_or_insert_with(|| Box::new([0; LINE_WORDS]));
            self.number = address / LINE_BYTES;
            self.misses = 0;
        }
    }

    /// Moves the line's bits to the bitmap, which leaves the line empty.
    fn flush(&mut self, bitmap: &Bitmap) {
        let Some(words) = &mut self.words else { return };
        for (word, address) in words
            .iter_mut()
            .zip((self.number * LINE_BYTES..).step_by(64))
        {
            if *word != 0 {
                bitmap.insert_word(address, std::mem::take(word));
            }
        }
    }
}
