//! One thread's additions to a [`Bitmap`], where each would otherwise be an atomic update.

use std::ops::Range;

use super::bitmap::Bitmap;
use super::spread::Spread;
use crate::exec::{Bits, Scatter, WARP};

/// Words in a sheet, and the bytes that they stand for.
const WORDS: usize = 512;
const SHEET_BYTES: u64 = 64 * WORDS as u64;
/// The most sheets in a draft.
const SHEETS: u64 = 256;
/// Additions that go straight to the bitmap before their sheet is turned to them. That pays for
/// turning it, however addresses are spread, and a small launch needs no sheet at all.
const MISSES: u32 = 64;
/// The ends of ranges this long are too far apart to be worth a sheet.
const LONG_RANGE: u64 = 512;

/// A direct-mapped cache of parts of a bitmap. Its size is a power of two.
pub(super) struct Draft(Box<[Sheet]>);

#[derive(Clone, Default)]
struct Sheet {
    /// The address that it starts at, over `SHEET_BYTES`.
    number: u64,
    words: Option<Box<[u64; WORDS]>>,
    misses: u32,
}

impl Draft {
    pub(super) fn new(bitmap: &Bitmap) -> Self {
        let sheets = (bitmap.capacity().div_ceil(SHEET_BYTES) + 1).min(SHEETS);
        Self(vec![Sheet::default(); sheets.next_power_of_two() as usize].into())
    }

    /// For accesses of `size` bytes. `overwrites` is as in [`Bitmap::insert_words`].
    #[inline(always)]
    pub(super) fn writer<'a>(
        &'a mut self,
        bitmap: &'a Bitmap,
        size: u8,
        overwrites: bool,
    ) -> Writer<'a> {
        Writer {
            sheets: &mut self.0,
            bitmap,
            size,
            overwrites,
        }
    }

    pub(super) fn publish(&mut self, bitmap: &Bitmap) {
        self.0.iter_mut().for_each(|sheet| sheet.publish(bitmap));
    }
}

/// Adds batches to a draft.
pub(super) struct Writer<'a> {
    sheets: &'a mut [Sheet],
    bitmap: &'a Bitmap,
    size: u8,
    overwrites: bool,
}

impl Writer<'_> {
    #[inline(never)]
    pub(super) fn add_spread(mut self, spread: &Spread) {
        let size = self.size;
        for sweep in &spread.sweeps {
            for run in sweep.compacted(size).runs() {
                if run.is_solid(size) {
                    self.add_range(run.hull(size));
                } else {
                    run.spots().for_each(|spot| self.add_access(spot.address));
                }
            }
        }
        spread
            .spots
            .iter()
            .for_each(|spot| self.add_access(spot.address));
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

    /// Whole words need no atomic update, so only the ragged ends are drafted.
    #[inline(always)]
    fn add_range(&mut self, Range { start, end }: Range<u64>) {
        if end - start >= LONG_RANGE && (start | end) % 64 != 0 {
            return self.bitmap.insert(start..end);
        }
        let whole = start.next_multiple_of(64)..end & !63;
        let (head, tail) = (!0 << (start % 64), !(!0 << (end % 64)));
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
        let number = address / SHEET_BYTES;
        let sheet = &mut self.sheets[number as usize & (self.sheets.len() - 1)];
        match &mut sheet.words {
            Some(words) if sheet.number == number => words[address as usize / 64 % WORDS] |= bits,
            _ => sheet.miss(self.bitmap, address, bits),
        }
    }
}

impl Sheet {
    #[cold]
    fn miss(&mut self, bitmap: &Bitmap, address: u64, bits: u64) {
        bitmap.insert_word(address, bits);
        self.misses += 1;
        if self.misses == MISSES {
            self.publish(bitmap);
            self.words.get_or_insert_with(|| Box::new([0; WORDS]));
            (self.number, self.misses) = (address / SHEET_BYTES, 0);
        }
    }

    /// Leaves the sheet blank.
    fn publish(&mut self, bitmap: &Bitmap) {
        let Some(words) = &mut self.words else { return };
        for (word, address) in words
            .iter_mut()
            .zip((self.number * SHEET_BYTES..).step_by(64))
        {
            if *word != 0 {
                bitmap.insert_word(address, std::mem::take(word));
            }
        }
    }
}
