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

pub fn split_at_checked<T>(slice: &[T], middle: usize) -> Option<(&[T], &[T])> {
    (middle <= slice.len()).then(|| split_at(slice, middle))
}

pub fn split_at_mut_checked<T>(slice: &mut [T], middle: usize) -> Option<(&mut [T], &mut [T])> {
    split_at_checked(slice, middle)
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

pub fn fill_with<T>(slice: &mut [T], make: impl FnMut() -> T) {
    for element in slice.iter_mut() {
        *element = make();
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

pub fn swap_with_slice<T>(slice: &mut [T], other: &mut [T]) {
    assert!(
        slice.len() == other.len(),
        "`swap_with_slice` needs slices of the same length"
    );
    for (a, b) in slice.iter_mut().zip(other) {
        core::mem::swap(a, b);
    }
}

/// The copy starts at the end that is overwritten last.
pub fn copy_within<T, R, I>(slice: &mut [T], source: R, to: I) {
    let (start, end) = source.limits(slice.len());
    let to = to as usize;
    assert!(
        (start <= end) & (end <= slice.len()),
        "`copy_within` needs a source inside the slice"
    );
    let count = end - start;
    assert!(
        to <= slice.len() - count,
        "`copy_within` needs a destination inside the slice"
    );
    for step in 0..count {
        let i = select(to <= start, step, count - 1 - step);
        *slice.get_unchecked_mut(to + i) = *slice.get_unchecked(start + i);
    }
}

pub fn starts_with<T>(slice: &[T], prefix: &[T]) -> bool {
    prefix.len() <= slice.len() && slice.iter().zip(prefix).all(|(a, b)| a == b)
}

pub fn ends_with<T>(slice: &[T], suffix: &[T]) -> bool {
    suffix.len() <= slice.len()
        && slice
            .iter()
            .skip(slice.len() - suffix.len())
            .zip(suffix)
            .all(|(a, b)| a == b)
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

/// `get` of a range.
pub fn get_range<T, R>(slice: &[T], range: R) -> Option<&[T]> {
    let (start, end) = range.limits(slice.len());
    ((start <= end) & (end <= slice.len())).then(|| slice.get_unchecked(start..end))
}

pub fn get_range_mut<T, R>(slice: &mut [T], range: R) -> Option<&mut [T]> {
    get_range(slice, range)
}

pub fn split_first<T>(slice: &[T]) -> Option<(&T, &[T])> {
    Some((slice.first()?, &slice[1..]))
}

pub fn split_last<T>(slice: &[T]) -> Option<(&T, &[T])> {
    Some((slice.last()?, &slice[..slice.len() - 1]))
}

pub fn split_first_mut<T>(slice: &mut [T]) -> Option<(&mut T, &mut [T])> {
    split_first(slice)
}

pub fn split_last_mut<T>(slice: &mut [T]) -> Option<(&mut T, &mut [T])> {
    split_last(slice)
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

pub fn try_into<const N: usize, T>(slice: &[T]) -> Result<[T; N], ConversionError> {
    if slice.len() != N {
        return Err(ConversionError);
    }
    Ok(core::array::from_fn(|i| *slice.get_unchecked(i)))
}

pub fn map<U, const N: usize, T>(array: [T; N], map: impl FnMut(T) -> U) -> [U; N] {
    core::array::from_fn(|i| map(array[i]))
}

/// The compiler provides this and the next, in `lower/iterator.rs`.
pub fn iter<T>(slice: &[T]) -> impl Iterator<Item = &T> {}

pub fn iter_mut<T>(slice: &mut [T]) -> impl Iterator<Item = &mut T> {}
