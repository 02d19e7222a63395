//! Finds bytes that a set of copies would write twice, or both read and write.

use std::ops::Range;

use anywarp_runtime::Slice;
use smallvec::{SmallVec, smallvec};

use crate::{Error, Result};

/// An address that a target shares with another target, or with a source.
fn find(
    sources: impl Iterator<Item = Range<u64>>,
    targets: impl Iterator<Item = Range<u64>>,
) -> Option<u64> {
    let mut targets: SmallVec<[_; 8]> = targets.filter(|range| !range.is_empty()).collect();
    targets.sort_unstable_by_key(|range| range.start);
    if let Some(pair) = targets.windows(2).find(|pair| pair[1].start < pair[0].end) {
        return Some(pair[1].start);
    }
    let all = targets.first()?.start..targets.last()?.end;
    let mut near = sources.filter(|s| !s.is_empty() && s.start < all.end && all.start < s.end);
    near.find_map(|source| {
        let next = &targets[targets.partition_point(|target| target.end <= source.start)];
        (next.start < source.end).then_some(next.start.max(source.start))
    })
}

/// The same for pieces of one size. Most often those are places of a pool, and then need no sort.
pub(crate) fn among_pieces(sources: &[u64], targets: &[u64], bytes: usize) -> Option<u64> {
    let first = *targets.iter().min()?;
    let last = *targets.iter().max()?;
    let range = |&start: &u64| start..start.saturating_add(bytes as u64);
    let is_outside = |source: Range<u64>| source.end <= first || range(&last).end <= source.start;
    if sources.iter().map(range).all(is_outside)
        && are_distinct_places(targets, first..last, bytes as u64)
    {
        return None;
    }
    find(sources.iter().map(range), targets.iter().map(range))
}

/// Whether all the starts are different multiples of `size` from the first of `span`. It may also
/// answer no because they are too sparse to be worth a bitmap.
fn are_distinct_places(starts: &[u64], span: Range<u64>, size: u64) -> bool {
    let words = (span.end - span.start)
        .checked_div(size)
        .map(|last| last as usize / 64 + 1);
    let Some(words) = words.filter(|&words| words <= 16 * starts.len()) else {
        return false;
    };
    let mut taken: SmallVec<[u64; 16]> = smallvec![0; words];
    starts.iter().map(|start| start - span.start).all(|offset| {
        let place = offset / size;
        let word = &mut taken[place as usize / 64];
        let bit = 1 << (place % 64);
        let is_free = *word & bit == 0;
        *word |= bit;
        is_free && offset.is_multiple_of(size)
    })
}

/// Refuses overlapping slices. Rust's borrows rule them out, except among ranges given by index
/// and buffers that were borrowed from raw pointers.
pub(crate) fn require_apart<'a>(
    sources: impl IntoIterator<Item = Slice<'a, u8>>,
    targets: impl IntoIterator<Item = Slice<'a, u8>>,
) -> Result<()> {
    let range = |slice: Slice<'_, u8>| slice.address()..slice.address() + slice.len() as u64;
    refuse(find(
        sources.into_iter().map(range),
        targets.into_iter().map(range),
    ))
}

/// Turns an overlap, if one was found, into an error.
pub(crate) fn refuse(overlap: Option<u64>) -> Result<()> {
    match overlap {
        Some(address) => Err(Error::Overlap(format!(
            "one shares address {address:#x} with another, or with a source"
        ))),
        None => Ok(()),
    }
}
