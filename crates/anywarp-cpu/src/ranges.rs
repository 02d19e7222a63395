//! Lists of address ranges.

use std::ops::Range;

/// Merges the ranges that touch or overlap. They must come in the order of their starts.
pub(crate) fn coalesce(sorted: impl IntoIterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut merged = Vec::<Range<u64>>::new();
    for next in sorted {
        match merged.last_mut() {
            Some(last) if next.start <= last.end => last.end = last.end.max(next.end),
            _ => merged.push(next),
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_gap_keeps_two_ranges_apart() {
        let ranges = [0..4, 4..8, 5..6, 7..10, 11..12];
        assert_eq!(coalesce(ranges), [0..10, 11..12]);
    }
}
