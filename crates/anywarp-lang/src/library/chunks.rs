//! The methods that divide a slice into shorter slices, or into arrays.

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
    let count = slice.len() / size;
    let chunks = (0..count).project(move |i| run(slice, i * size, size));
    chunks.exact_chunks(move || slice.get_unchecked(count * size..))
}

pub fn chunks_exact_mut<T>(slice: &mut [T], size: usize) -> impl Iterator<Item = &mut [T]> {
    chunks_exact(slice, size)
}

pub fn rchunks<T>(slice: &[T], size: usize) -> impl Iterator<Item = &[T]> {
    assert!(size != 0, "a chunk's size must not be zero");
    (0..slice.len().div_ceil(size)).project(move |i| {
        let end = slice.len() - i * size;
        slice.get_unchecked(end.saturating_sub(size)..end)
    })
}

pub fn rchunks_mut<T>(slice: &mut [T], size: usize) -> impl Iterator<Item = &mut [T]> {
    rchunks(slice, size)
}

pub fn windows<T>(slice: &[T], size: usize) -> impl Iterator<Item = &[T]> {
    assert!(size != 0, "a window's size must not be zero");
    (0..slice.len().saturating_sub(size - 1)).project(move |i| run(slice, i, size))
}

fn run<T>(slice: &[T], start: usize, len: usize) -> &[T] {
    slice.get_unchecked(start..).get_unchecked(..len)
}

/// The memory at the start of a slice, as `len` elements of another type that fit there.
fn regroup<U, T>(slice: &[T], len: usize) -> &[U] {}

pub fn as_chunks<const N: usize, T>(slice: &[T]) -> (&[[T; N]], &[T]) {
    assert!(N != 0, "a chunk's size must not be zero");
    let count = slice.len() / N;
    (regroup(slice, count), slice.get_unchecked(count * N..))
}

pub fn as_chunks_mut<const N: usize, T>(slice: &mut [T]) -> (&mut [[T; N]], &mut [T]) {
    as_chunks(slice)
}

pub fn as_rchunks<const N: usize, T>(slice: &[T]) -> (&[T], &[[T; N]]) {
    assert!(N != 0, "a chunk's size must not be zero");
    let rest = slice.len() % N;
    let chunks = regroup(slice.get_unchecked(rest..), slice.len() / N);
    (slice.get_unchecked(..rest), chunks)
}

pub fn as_rchunks_mut<const N: usize, T>(slice: &mut [T]) -> (&mut [T], &mut [[T; N]]) {
    as_rchunks(slice)
}

pub fn as_flattened<T, const N: usize>(slice: &[[T; N]]) -> &[T] {
    regroup(slice, slice.len() * N)
}

pub fn as_flattened_mut<T, const N: usize>(slice: &mut [[T; N]]) -> &mut [T] {
    as_flattened(slice)
}

pub fn first_chunk<const N: usize, T>(slice: &[T]) -> Option<&[T; N]> {
    (N <= slice.len()).then(|| run(slice, 0, N))
}

pub fn first_chunk_mut<const N: usize, T>(slice: &mut [T]) -> Option<&mut [T; N]> {
    first_chunk(slice)
}

pub fn last_chunk<const N: usize, T>(slice: &[T]) -> Option<&[T; N]> {
    (N <= slice.len()).then(|| run(slice, slice.len() - N, N))
}

pub fn last_chunk_mut<const N: usize, T>(slice: &mut [T]) -> Option<&mut [T; N]> {
    last_chunk(slice)
}

pub fn split_first_chunk<const N: usize, T>(slice: &[T]) -> Option<(&[T; N], &[T])> {
    Some((first_chunk::<N, T>(slice)?, slice.get_unchecked(N..)))
}

pub fn split_first_chunk_mut<const N: usize, T>(
    slice: &mut [T],
) -> Option<(&mut [T; N], &mut [T])> {
    split_first_chunk(slice)
}

pub fn split_last_chunk<const N: usize, T>(slice: &[T]) -> Option<(&[T], &[T; N])> {
    let last = last_chunk::<N, T>(slice)?;
    Some((slice.get_unchecked(..slice.len() - N), last))
}

pub fn split_last_chunk_mut<const N: usize, T>(slice: &mut [T]) -> Option<(&mut [T], &mut [T; N])> {
    split_last_chunk(slice)
}
