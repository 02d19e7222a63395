//! The methods that sort a slice, or search a sorted one.

/// An insertion sort whose indices do not depend on the data, so a short array stays in registers.
pub fn sort_by<T>(slice: &mut [T], order: impl FnMut(&T, &T) -> Ordering) {
    for end in 1..slice.len() {
        for i in (0..end).rev() {
            if order(&slice[i], &slice[i + 1]).is_gt() {
                slice.swap(i, i + 1);
            } else {
                break;
            }
        }
    }
}

pub fn sort_by_key<K, T>(slice: &mut [T], key: impl FnMut(&T) -> K) {
    slice.sort_by(|a, b| (key(b) < key(a)).cmp(&false));
}

pub fn sort<T>(slice: &mut [T]) {
    slice.sort_by_key(|element| *element);
}

pub fn sort_unstable<T>(slice: &mut [T]) {
    slice.sort();
}

pub fn sort_unstable_by<T>(slice: &mut [T], order: impl FnMut(&T, &T) -> Ordering) {
    slice.sort_by(order);
}

pub fn sort_unstable_by_key<K, T>(slice: &mut [T], key: impl FnMut(&T) -> K) {
    slice.sort_by_key(key);
}

pub fn is_sorted<T>(slice: &[T]) -> bool {
    slice.is_sorted_by(|a, b| a <= b)
}

pub fn is_sorted_by<T>(slice: &[T], is_in_order: impl FnMut(&T, &T) -> bool) -> bool {
    slice
        .iter()
        .zip(slice.iter().skip(1))
        .all(|(a, b)| is_in_order(a, b))
}

pub fn is_sorted_by_key<K, T>(slice: &[T], key: impl FnMut(&T) -> K) -> bool {
    let mut previous = None;
    slice
        .iter()
        .map(key)
        .all(|key| core::mem::replace(&mut previous, Some(key)).is_none_or(|it| it <= key))
}

/// `a.cmp(b)` for any type that has `<`.
fn order_of<T>(a: &T, b: &T) -> Ordering {
    (b < a).cmp(&(a < b))
}

pub fn select_nth_unstable<T>(slice: &mut [T], index: usize) -> (&mut [T], &mut T, &mut [T]) {
    slice.select_nth_unstable_by(index, |a, b| order_of(a, b))
}

pub fn select_nth_unstable_by_key<K, T>(
    slice: &mut [T],
    index: usize,
    key: impl FnMut(&T) -> K,
) -> (&mut [T], &mut T, &mut [T]) {
    slice.select_nth_unstable_by(index, |a, b| order_of(&key(a), &key(b)))
}

/// Quickselect with three-way partitions. Rust leaves the order on each side open.
pub fn select_nth_unstable_by<T>(
    slice: &mut [T],
    index: usize,
    order: impl FnMut(&T, &T) -> Ordering,
) -> (&mut [T], &mut T, &mut [T]) {
    assert!(
        index < slice.len(),
        "`select_nth_unstable` needs an index inside the slice"
    );
    let (mut start, mut end) = (0, slice.len());
    while end - start > 1 {
        // Those in `start..less` come before the pivot, and those in `greater..end` after it. The
        // pivot is never compared with itself, so each round ends and shrinks the range.
        slice.swap(start, start + (end - start) / 2);
        let (mut less, mut next, mut greater) = (start, start + 1, end);
        while next < greater {
            let ordering = order(&slice[next], &slice[less]);
            if ordering.is_gt() {
                greater -= 1;
                slice.swap(next, greater);
                continue;
            }
            if ordering.is_lt() {
                slice.swap(next, less);
                less += 1;
            }
            next += 1;
        }
        if index < less {
            end = less;
        } else if index >= greater {
            start = greater;
        } else {
            break;
        }
    }
    (
        &mut slice[..index],
        &mut slice[index],
        &mut slice[index + 1..],
    )
}

pub fn binary_search<T>(slice: &[T], wanted: &T) -> Result<usize, usize> {
    slice.binary_search_by_key(&wanted, |element| element)
}

/// It makes no `Ordering`, so that each step is one comparison.
pub fn binary_search_by_key<K, T>(
    slice: &[T],
    wanted: &K,
    key: impl FnMut(&T) -> K,
) -> Result<usize, usize> {
    if slice.is_empty() {
        return Err(0);
    }
    let index = last_that_passes(slice, |element| key(element) <= *wanted);
    let found = key(slice.get_unchecked(index));
    if found == *wanted {
        Ok(index)
    } else {
        Err(index + (found < *wanted) as usize)
    }
}

/// Of several matches it finds the last, as the standard library does.
pub fn binary_search_by<T>(slice: &[T], order: impl FnMut(&T) -> Ordering) -> Result<usize, usize> {
    if slice.is_empty() {
        return Err(0);
    }
    let index = last_that_passes(slice, |element| order(element).is_le());
    let ordering = order(slice.get_unchecked(index));
    if ordering.is_eq() {
        Ok(index)
    } else {
        Err(index + ordering.is_lt() as usize)
    }
}

/// Like the standard library's, it assumes that all that pass come first.
pub fn partition_point<T>(slice: &[T], test: impl FnMut(&T) -> bool) -> usize {
    if slice.is_empty() {
        return 0;
    }
    let index = last_that_passes(slice, test);
    index + test(slice.get_unchecked(index)) as usize
}

/// It gives 0 if none passes, and never tests the first element. The slice is not empty.
fn last_that_passes<T>(slice: &[T], test: impl FnMut(&T) -> bool) -> usize {
    let mut base = 0usize;
    let mut size = slice.len();
    while size > 1 {
        let middle = base + size / 2;
        base = select(test(slice.get_unchecked(middle)), middle, base);
        size -= size / 2;
    }
    base
}
