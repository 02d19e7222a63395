//! The methods of `KernelSlice`: wide and asynchronous accesses, and views.

pub fn load_vector<const N: usize, T, I>(slice: &[T], index: I) -> [T; N] {
    check_vector(slice, index, N);
    load_vector_unchecked(slice, index)
}

pub fn load_vector_unchecked<const N: usize, T, I>(slice: &[T], index: I) -> [T; N] {
    if is_vector(slice, N) {
        return read_vector(slice.get_unchecked(index));
    }
    let mut values = [T::ZERO; N];
    for i in 0..N {
        values[i] = *slice.get_unchecked(index as usize + i);
    }
    values
}

pub fn store_vector<const N: usize, T, I>(slice: &mut [T], index: I, values: [T; N]) {
    check_vector(slice, index, N);
    store_vector_unchecked(slice, index, values);
}

pub fn store_vector_unchecked<const N: usize, T, I>(slice: &mut [T], index: I, values: [T; N]) {
    if is_vector(slice, N) {
        return write_vector(slice.get_unchecked_mut(index), values);
    }
    for i in 0..N {
        *slice.get_unchecked_mut(index as usize + i) = values[i];
    }
}

/// Whether the hardware moves `count` elements of this slice as vectors.
fn is_vector<T>(slice: &[T], count: usize) -> bool {
    let bytes = bytes::<T>(count);
    !is_private(slice) & ((bytes == 4) | (bytes == 8) | (bytes % 16 == 0)) & (bytes > 0)
}

fn bytes<T>(count: usize) -> u32 {
    count as u32 * T::BITS / 8
}

fn check_vector<T, I>(slice: &[T], index: I, count: usize) {
    let fits = (index as usize) < maximum(slice.len() + 1, count) - count;
    check_vector_index(fits, index, slice.len());
    if is_vector(slice, count) {
        assert!(
            is_aligned(slice, index, count),
            "a vector must be aligned to its size, or to 16 bytes"
        );
    }
}

fn is_aligned<T, I>(slice: &[T], index: I, count: usize) -> bool {
    address(slice.get_unchecked(index)) % minimum(bytes::<T>(count), 16) == 0
}

pub fn cp_async<const N: usize, T, I, J>(tile: &mut [T], at: I, source: &[T], from: J) {
    check_vector(source, from, N);
    check_vector(tile, at, N);
    cp_async_unchecked::<N>(tile, at, source, from);
}

pub fn cp_async_unchecked<const N: usize, T, I, J>(tile: &mut [T], at: I, source: &[T], from: J) {
    require_async_copy(tile, source, N);
    let to = tile.get_unchecked(at);
    let from = source.get_unchecked(from);
    match bytes::<T>(N) {
        16 => ptx_write!(sm_80, "cp.async.cg.shared.global [$0], [$1], 16", to, from),
        size => ptx_write!(
            sm_80,
            "cp.async.ca.shared.global [$0], [$1], $2",
            to,
            from,
            size as usize
        ),
    }
}

fn require_async_copy<T>(tile: &[T], source: &[T], count: usize) {
    if !is_shared(tile) | is_shared(source) | !is_vector(source, count) | (bytes::<T>(count) > 16) {
        compile_error!("`cp_async` copies 4, 8 or 16 bytes from a parameter into shared memory");
    }
}

pub fn cp_async_or_zero<const N: usize, T, I, J, K>(
    tile: &mut [T],
    at: I,
    source: &[T],
    from: J,
    count: K,
) {
    let copied = copied_of::<N>(count) as usize;
    let fits = (from as usize) < maximum(source.len() + 1, copied) - copied;
    check_vector_index((copied == 0) | fits, from, source.len());
    assert!(
        is_aligned(source, from, N),
        "a vector must be aligned to its size, or to 16 bytes"
    );
    check_vector(tile, at, N);
    cp_async_or_zero_unchecked::<N>(tile, at, source, from, count);
}

/// `count`, brought within `0..=N`.
fn copied_of<const N: usize, K>(count: K) -> u32 {
    minimum(maximum(count, K::ZERO), N as K) as u32
}

pub fn cp_async_or_zero_unchecked<const N: usize, T, I, J, K>(
    tile: &mut [T],
    at: I,
    source: &[T],
    from: J,
    count: K,
) {
    require_async_copy(tile, source, N);
    let to = tile.get_unchecked(at);
    let from = source.get_unchecked(from);
    let read = copied_of::<N>(count) * bytes::<T>(1);
    match bytes::<T>(N) {
        16 => ptx_write!(
            sm_80,
            "cp.async.cg.shared.global [$0], [$1], 16, $2",
            to,
            from,
            read
        ),
        size => ptx_write!(
            sm_80,
            "cp.async.ca.shared.global [$0], [$1], $2, $3",
            to,
            from,
            size as usize,
            read
        ),
    }
}

pub fn ldmatrix<const N: usize, T, I>(tile: &[T], index: I) -> [u32; N] {
    let row = matrix_row::<N>(tile, index);
    match N {
        1 => ptx_matrix!(
            sm_75,
            "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {$0}, [$1]",
            row
        ),
        2 => ptx_matrix!(
            sm_75,
            "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {$0, $1}, [$2]",
            row
        ),
        _ => ptx_matrix!(
            sm_75,
            "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {$0, $1, $2, $3}, [$4]",
            row
        ),
    }
}

pub fn ldmatrix_trans<const N: usize, T, I>(tile: &[T], index: I) -> [u32; N] {
    let row = matrix_row::<N>(tile, index);
    match N {
        1 => ptx_matrix!(
            sm_75,
            "ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {$0}, [$1]",
            row
        ),
        2 => ptx_matrix!(
            sm_75,
            "ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {$0, $1}, [$2]",
            row
        ),
        _ => ptx_matrix!(
            sm_75,
            "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {$0, $1, $2, $3}, [$4]",
            row
        ),
    }
}

pub fn stmatrix<const N: usize, T, I>(tile: &mut [T], index: I, fragments: [u32; N]) {
    ptx_asm!(
        "stmatrix.sync.aligned.m8n8.x{}.shared.b16 [{}], {};",
        const N,
        in(shared) matrix_row::<N>(tile, index),
        in(reg) fragments,
        options(whole_warp),
        requires(sm_90),
    );
}

pub fn stmatrix_trans<const N: usize, T, I>(tile: &mut [T], index: I, fragments: [u32; N]) {
    ptx_asm!(
        "stmatrix.sync.aligned.m8n8.x{}.trans.shared.b16 [{}], {};",
        const N,
        in(shared) matrix_row::<N>(tile, index),
        in(reg) fragments,
        options(whole_warp),
        requires(sm_90),
    );
}

fn matrix_row<const N: usize, T, I>(tile: &[T], index: I) -> &T {
    if !is_shared(tile) | !matches!(N, 1 | 2 | 4) {
        compile_error!("this moves 1, 2 or 4 matrices, in the block's shared memory");
    }
    require_whole_warps();
    check_vector(tile, index, 128 / T::BITS as usize);
    tile.get_unchecked(index)
}

pub fn view<U, T>(slice: &[T]) -> &[U] {
    if (size_of::<T>() == 0) | (size_of::<U>() == 0) {
        compile_error!("a view's elements must have a size");
    }
    let bytes = slice.len() * size_of::<T>();
    let misalignment = address(slice) % alignment::<U>() as u32;
    assert!(
        (alignment::<U>() <= alignment::<T>()) | (misalignment == 0),
        "a view must be aligned for its new element type"
    );
    assert!(
        (size_of::<T>() % size_of::<U>() == 0) | (bytes % size_of::<U>() == 0),
        "a view must be a whole number of its new elements"
    );
    retyped(slice, bytes / size_of::<U>())
}

pub fn view_mut<U, T>(slice: &mut [T]) -> &mut [U] {
    view(slice)
}
