//! A map from ranges of addresses to values, made for assignments of a million ranges at once.
//!
//! A strided kernel makes those, and a tree would take far longer over them than the kernel did.
//! So each assignment is a sorted list, merged in one pass with the lists below it that are not
//! much longer. Lengths thus at least double downwards, and there are few lists.

use std::ops::Range;

/// Sorted and disjoint.
type Layer<T> = Vec<(Range<u64>, T)>;

pub(super) struct LayeredRangeMap<T>(Vec<Layer<T>>);

impl<T: Clone> LayeredRangeMap<T> {
    pub(super) fn new() -> Self {
        Self(Vec::new())
    }

    /// Gives a value to some ranges, which are sorted and disjoint.
    pub(super) fn assign(&mut self, ranges: Vec<Range<u64>>, value: &T) {
        let mut top: Layer<T> = ranges
            .into_iter()
            .map(|range| (range, value.clone()))
            .collect();
        while let Some(below) = self.0.pop_if(|below| below.len() <= 2 * top.len()) {
            top = overlay(below, top);
        }
        self.0.push(top);
    }

    /// The values of the bytes in a range, newest first. Ones that were replaced may follow.
    pub(super) fn within(&self, range: &Range<u64>) -> impl Iterator<Item = (Range<u64>, &T)> {
        let Range { start, end } = *range;
        self.0.iter().rev().flat_map(move |layer| {
            layer[layer.partition_point(|(bytes, _)| bytes.end <= start)..]
                .iter()
                .take_while(move |(bytes, _)| bytes.start < end)
                .map(move |(bytes, value)| (bytes.start.max(start)..bytes.end.min(end), value))
        })
    }
}

/// `top`, with what shows of `below` in its gaps.
fn overlay<T: Clone>(below: Layer<T>, top: Layer<T>) -> Layer<T> {
    let mut merged = Vec::with_capacity(below.len().max(top.len()));
    let mut below = below.into_iter().peekable();
    for (new, value) in top {
        merged.extend(std::iter::from_fn(|| {
            below.next_if(|(old, _)| old.end <= new.start)
        }));
        if let Some((old, value)) = below.peek().filter(|(old, _)| old.start < new.start) {
            merged.push((old.start..new.start, value.clone()));
        }
        while below.next_if(|(old, _)| old.end <= new.end).is_some() {}
        if let Some((old, _)) = below.peek_mut() {
            old.start = old.start.max(new.end);
        }
        merged.push((new, value));
    }
    merged.extend(below);
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_byte_has_its_latest_value_and_the_lists_stay_short() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut layers = LayeredRangeMap::new();
        let mut expected = [None; 200];
        for value in 0..500 {
            let mut cuts: Vec<_> = (0..random.usize(2..20))
                .map(|_| random.u64(..=200))
                .collect();
            cuts.sort_unstable();
            cuts.dedup();
            let ranges: Vec<_> = cuts.chunks_exact(2).map(|cut| cut[0]..cut[1]).collect();
            for byte in ranges.iter().cloned().flatten() {
                expected[byte as usize] = Some(value);
            }
            layers.assign(ranges, &value);

            for (byte, expected) in (0..).zip(expected) {
                let found = layers.within(&(byte..byte + 1)).next();
                assert_eq!(found.map(|(_, &value)| value), expected);
            }
            assert!(layers.0.iter().map(Vec::len).sum::<usize>() <= 2 * expected.len());
        }
    }
}
