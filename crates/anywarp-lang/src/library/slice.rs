//! Methods of slices and arrays.

pub fn len<T>(slice: &[T]) -> usize {
    length(slice)
}

pub fn is_empty<T>(slice: &[T]) -> bool {
    length(slice) == 0
}

pub fn as_slice<T>(slice: &[T]) -> &[T] {
    slice
}

pub fn as_mut_slice<T>(slice: &mut [T]) -> &mut [T] {
    slice
}

pub fn split_at<T>(slice: &[T], middle: usize) -> (&[T], &[T]) {
    (&slice[..middle], &slice[middle..])
}

pub fn split_at_mut<T>(slice: &mut [T], middle: usize) -> (&mut [T], &mut [T]) {
    split_at(slice, middle)
}

pub fn swap<T>(slice: &mut [T], a: usize, b: usize) {
    (slice[a], slice[b]) = (slice[b], slice[a]);
}

pub fn reverse<T>(slice: &mut [T]) {
    for i in 0..slice.len() / 2 {
        slice.swap(i, slice.len() - 1 - i);
    }
}

pub fn fill<T>(slice: &mut [T], value: T) {
    for element in slice.iter_mut() {
        *element = T::clone(&value);
    }
}

pub fn copy_from_slice<T>(slice: &mut [T], source: &[T]) {
    assert!(
        slice.len() == source.len(),
        "`copy_from_slice` needs slices of the same length"
    );
    for (to, from) in slice.iter_mut().zip(source) {
        *to = *from;
    }
}

/// `left == right`.
pub fn eq<T>(left: &[T], right: &[T]) -> bool {
    left.len() == right.len() && left.iter().zip(right).all(|(a, b)| a == b)
}

pub fn rotate_left<T>(slice: &mut [T], count: usize) {
    assert!(
        count <= slice.len(),
        "a slice cannot be rotated by more than its length"
    );
    for i in 0..slice.len() / 2 {
        if i < count / 2 {
            slice.swap(i, count - 1 - i);
        }
        if i < (slice.len() - count) / 2 {
            slice.swap(count + i, slice.len() - 1 - i);
        }
    }
    slice.reverse();
}

pub fn rotate_right<T>(slice: &mut [T], count: usize) {
    slice.rotate_left(slice.len() - count);
}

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

pub fn contains<T>(slice: &[T], value: &T) -> bool {
    for element in slice {
        if *element == *value {
            return true;
        }
    }
    false
}

pub fn get<T, I>(slice: &[T], index: I) -> Option<&T> {
    if (index as usize) < slice.len() {
        Some(slice.get_unchecked(index))
    } else {
        None
    }
}

pub fn get_mut<T, I>(slice: &mut [T], index: I) -> Option<&mut T> {
    get(slice, index)
}

/// `get(start..end)`.
pub fn get_range<T, I>(slice: &[T], start: I, end: I) -> Option<&[T]> {
    let start = start as usize;
    let end = end as usize;
    ((start <= end) & (end <= slice.len())).then(|| slice.get_unchecked(start..end))
}

pub fn split_first<T>(slice: &[T]) -> Option<(&T, &[T])> {
    Some((slice.first()?, &slice[1..]))
}

pub fn split_last<T>(slice: &[T]) -> Option<(&T, &[T])> {
    Some((slice.last()?, &slice[..slice.len() - 1]))
}

pub fn first<T>(slice: &[T]) -> Option<&T> {
    get(slice, 0)
}

pub fn last<T>(slice: &[T]) -> Option<&T> {
    get(slice, slice.len() - 1)
}

pub fn first_mut<T>(slice: &mut [T]) -> Option<&mut T> {
    first(slice)
}

pub fn last_mut<T>(slice: &mut [T]) -> Option<&mut T> {
    last(slice)
}

pub fn try_into<const N: usize, T>(slice: &[T]) -> Option<[T; N]> {
    (slice.len() == N).then(|| core::array::from_fn(|i| *slice.get_unchecked(i)))
}

pub fn map<U, const N: usize, T>(array: [T; N], map: impl FnMut(T) -> U) -> [U; N] {
    core::array::from_fn(|i| map(array[i]))
}

/// The compiler provides this and the next, in `lower/walk.rs`.
pub fn iter<T>(slice: &[T]) -> impl Iterator<Item = &T> {}

pub fn iter_mut<T>(slice: &mut [T]) -> impl Iterator<Item = &mut T> {}

pub fn chunks<T>(slice: &[T], size: usize) -> impl Iterator<Item = &[T]> {
    assert!(size != 0, "a chunk's size must not be zero");
    (0..slice.len().div_ceil(size))
        .project(move |i| run(slice, i * size, size.min(slice.len() - i * size)))
}

pub fn chunks_mut<T>(slice: &mut [T], size: usize) -> impl Iterator<Item = &mut [T]> {
    chunks(slice, size)
}

pub fn chunks_exact<T>(slice: &[T], size: usize) -> impl Iterator<Item = &[T]> {
    assert!(size != 0, "a chunk's size must not be zero");
    (0..slice.len() / size).project(move |i| run(slice, i * size, size))
}

pub fn chunks_exact_mut<T>(slice: &mut [T], size: usize) -> impl Iterator<Item = &mut [T]> {
    chunks_exact(slice, size)
}

pub fn windows<T>(slice: &[T], size: usize) -> impl Iterator<Item = &[T]> {
    assert!(size != 0, "a window's size must not be zero");
    (0..slice.len().saturating_sub(size - 1)).project(move |i| run(slice, i, size))
}

fn run<T>(slice: &[T], start: usize, len: usize) -> &[T] {
    slice.get_unchecked(start..).get_unchecked(..len)
}

/// Like the standard library's, it assumes that all that pass come first.
pub fn partition_point<T>(slice: &[T], test: impl FnMut(&T) -> bool) -> usize {
    if slice.is_empty() {
        return 0;
    }
    let mut base = 0usize;
    let mut size = slice.len();
    while size > 1 {
        let middle = base + size / 2;
        base = select(test(slice.get_unchecked(middle)), middle, base);
        size -= size / 2;
    }
    base + test(slice.get_unchecked(base)) as usize
}
