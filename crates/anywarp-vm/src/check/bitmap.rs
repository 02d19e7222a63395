//! A set of the bytes of one allocation, which threads share.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::access_pattern::AccessPattern;
use super::sparse::SparseArray;
use crate::simd::inlined;

/// Words in a leaf. Each stands for 64 bytes.
const LEAF_WORDS: usize = 512;

/// One bit for each address of a range. It takes memory only near the bits that were set.
pub(crate) struct Bitmap {
    /// The address of bit 0. It is a multiple of 64, so an aligned access lies within one word.
    origin: u64,
    words: usize,
    leaves: SparseArray<Box<[AtomicU64]>>,
}

impl Bitmap {
    pub(crate) fn new(addresses: Range<u64>) -> Self {
        let origin = addresses.start & !63;
        let words = (addresses.end - origin).div_ceil(64) as usize;
        Self {
            origin,
            words,
            leaves: SparseArray::new(words.div_ceil(LEAF_WORDS)),
        }
    }

    /// How many addresses it has room for.
    pub(super) fn capacity(&self) -> u64 {
        64 * self.words as u64
    }

    /// Adds the bytes of a batch.
    #[inline(never)]
    pub(super) fn insert_pattern(&self, pattern: &AccessPattern, size: u8) {
        let one = |address| self.insert_word(address, ((1 << size) - 1) << (address % 64));
        pattern.for_each_piece(size, |range| self.insert(range), one);
    }

    /// Adds or removes the bytes of a batch. With no other thread about, no write locks its word.
    pub(super) fn assign_pattern(&mut self, pattern: &AccessPattern, size: u8, are_members: bool) {
        let members = if are_members { !0 } else { 0 };
        let assign = inlined(
            #[inline(always)]
            |index: usize, bits: u64| {
                let word = &self.leaf(index / LEAF_WORDS)[index % LEAF_WORDS];
                word.store(word.load(Relaxed) & !bits | members & bits, Relaxed);
            },
        );
        pattern.for_each_piece(
            size,
            |range| {
                self.pieces(range)
                    .for_each(|(index, bits)| assign(index, bits))
            },
            #[inline(always)]
            |address| {
                let index = ((address - self.origin) / 64) as usize;
                assign(index, ((1 << size) - 1) << (address % 64));
            },
        );
    }

    pub(super) fn contains_pattern(&self, pattern: &AccessPattern, size: u8) -> bool {
        let mut has_ranges = true;
        let mut members = u32::MAX;
        pattern.for_each_piece(
            size,
            |range| has_ranges &= self.contains_all(range),
            |address| members &= self.members(address, size),
        );
        has_ranges && members.trailing_ones() >= size.into()
    }

    /// Which bytes of one aligned access are members, as its low bits.
    #[inline(always)]
    pub(super) fn members(&self, address: u64, size: u8) -> u32 {
        let index = ((address - self.origin) / 64) as usize;
        (self.word(index) >> (address % 64) & ((1 << size) - 1)) as u32
    }

    /// Adds some bytes of the aligned 64 that hold `address`.
    #[inline(always)]
    pub(super) fn insert_word(&self, address: u64, bits: u64) {
        let index = ((address - self.origin) / 64) as usize;
        set(&self.leaf(index / LEAF_WORDS)[index % LEAF_WORDS], bits);
    }

    /// Adds a range whose ends are multiples of 64. If it `overwrites`, it does not wait to see
    /// whether they are members, which suits bytes that only one core touches.
    #[inline(always)]
    pub(super) fn insert_words(&self, addresses: Range<u64>, overwrites: bool) {
        let [mut index, end] =
            [addresses.start, addresses.end].map(|at| ((at - self.origin) / 64) as usize);
        while index < end {
            let count = (end - index).min(LEAF_WORDS - index % LEAF_WORDS);
            let words = &self.leaf(index / LEAF_WORDS)[index % LEAF_WORDS..][..count];
            if overwrites {
                words.iter().for_each(|word| word.store(!0, Relaxed));
            } else {
                words.iter().for_each(|word| set(word, !0));
            }
            index += count;
        }
    }

    #[inline]
    pub(crate) fn insert(&self, addresses: Range<u64>) {
        let mut start = addresses.start - self.origin;
        let end = addresses.end - self.origin;
        while start < end {
            let leaf = start / 64 / LEAF_WORDS as u64;
            let stop = end.min((leaf + 1) * 64 * LEAF_WORDS as u64);
            let words = self.leaf(leaf as usize);
            let first = start / 64;
            let last = (stop - 1) / 64;
            let head = !0 << (start % 64);
            let tail = !0 >> (63 - (stop - 1) % 64);
            match &words[first as usize % LEAF_WORDS..=last as usize % LEAF_WORDS] {
                [first, middle @ .., last] => {
                    set(first, head);
                    middle.iter().for_each(|word| set(word, !0));
                    set(last, tail);
                }
                only => set(&only[0], head & tail),
            }
            start = stop;
        }
    }

    pub(crate) fn remove(&self, addresses: Range<u64>) {
        for (index, bits) in self.pieces(addresses) {
            if self.word(index) & bits != 0 {
                self.leaf(index / LEAF_WORDS)[index % LEAF_WORDS].fetch_and(!bits, Relaxed);
            }
        }
    }

    pub(super) fn contains_all(&self, addresses: Range<u64>) -> bool {
        let mut pieces = self.pieces(addresses);
        pieces.all(|(index, bits)| self.word(index) & bits == bits)
    }

    pub(super) fn contains_any(&self, addresses: Range<u64>) -> bool {
        let mut pieces = self.pieces(addresses);
        pieces.any(|(index, bits)| self.word(index) & bits != 0)
    }

    /// The members, as sorted ranges that do not touch.
    pub(super) fn ranges(&self) -> Vec<Range<u64>> {
        let mut ranges = Vec::new();
        for (leaf, words) in self.leaves.iter() {
            let start = self.origin + (leaf * LEAF_WORDS) as u64 * 64;
            let is_full = || words.iter().fold(!0, |all, word| all & word.load(Relaxed)) == !0;
            match ranges.last_mut() {
                Some(Range { end, .. }) if *end == start && is_full() => {
                    *end += words.len() as u64 * 64;
                }
                _ => {
                    for (word, index) in words.iter().zip(leaf * LEAF_WORDS..) {
                        self.append(&mut ranges, index, word.load(Relaxed));
                    }
                }
            }
        }
        ranges
    }

    /// The same, of the members among `addresses`.
    pub(crate) fn ranges_within(&self, addresses: Range<u64>) -> Vec<Range<u64>> {
        let mut ranges = Vec::new();
        for (index, bits) in self.pieces(addresses) {
            self.append(&mut ranges, index, self.word(index) & bits);
        }
        ranges
    }

    #[inline]
    fn append(&self, ranges: &mut Vec<Range<u64>>, index: usize, mut bits: u64) {
        while bits != 0 {
            let skipped = bits.trailing_zeros();
            let start = self.origin + index as u64 * 64 + u64::from(skipped);
            let end = start + u64::from((bits >> skipped).trailing_ones());
            match ranges.last_mut() {
                Some(last) if last.end == start => last.end = end,
                _ => ranges.push(start..end),
            }
            // Adding the lowest bit carries through its whole run.
            bits &= bits.wrapping_add(1 << skipped);
        }
    }

    /// The index of each word that a range touches, and the range's bits in it.
    #[inline]
    fn pieces(&self, addresses: Range<u64>) -> impl Iterator<Item = (usize, u64)> + use<> {
        let start = addresses.start - self.origin;
        let end = addresses.end - self.origin;
        (start / 64..end.div_ceil(64)).map(move |index| {
            let head = !0u64 << start.saturating_sub(index * 64);
            let tail = !0u64 >> (index * 64 + 64).saturating_sub(end);
            (index as usize, head & tail)
        })
    }

    #[inline(always)]
    fn word(&self, index: usize) -> u64 {
        let leaf = self.leaves.get(index / LEAF_WORDS);
        leaf.map_or(0, |leaf| leaf[index % LEAF_WORDS].load(Relaxed))
    }

    #[inline(always)]
    fn leaf(&self, index: usize) -> &[AtomicU64] {
        match self.leaves.get(index) {
            Some(leaf) => leaf,
            None => self.new_leaf(index),
        }
    }

    #[cold]
    fn new_leaf(&self, index: usize) -> &[AtomicU64] {
        let words = 0..self.words.min(LEAF_WORDS);
        self.leaves
            .get_or_init(index, || words.map(|_| AtomicU64::new(0)).collect())
    }
}

/// Writes only if that changes something, so that cores can share the line.
#[inline(always)]
fn set(word: &AtomicU64, bits: u64) {
    if word.load(Relaxed) & bits == bits {
        return;
    }
    if bits == !0 {
        word.store(bits, Relaxed);
    } else {
        word.fetch_or(bits, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_an_array_of_flags() {
        let start = 1003;
        let len = 100_000;
        let bitmap = Bitmap::new(start..start + len);
        let mut flags = vec![false; len as usize];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let from = random.u64(..len);
            let most = 1 << random.u32(..17);
            let to = len.min(from + random.u64(..most));
            let range = start + from..start + to;
            let model = from as usize..to as usize;
            let all = !flags[model.clone()].contains(&false);
            let any = flags[model.clone()].contains(&true);
            assert_eq!(bitmap.contains_all(range.clone()), all);
            assert_eq!(bitmap.contains_any(range.clone()), any);
            let inserts = random.bool();
            flags[model].fill(inserts);
            if inserts {
                bitmap.insert(range);
            } else {
                bitmap.remove(range);
            }
        }
        let members = (start..).zip(flags).filter(|member| member.1);
        let ranges = bitmap.ranges();
        assert!(ranges.is_sorted_by(|a, b| a.end < b.start));
        assert_eq!(ranges, bitmap.ranges_within(start..start + len));
        let addresses = ranges.into_iter().flatten();
        assert!(addresses.eq(members.map(|member| member.0)));
    }
}
