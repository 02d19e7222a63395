//! The operations of the iterators over slices and arrays, and of those that change each item in a
//! way that has no effects.

fn elements_nth<T>(slice: &&[T], indices: &mut Range<usize>, back: bool, n: usize) -> Option<&T> {
    Some(slice.get_unchecked(indices.advance(back, n)?))
}

fn elements_next<T>(slice: &&[T], indices: &mut Range<usize>, back: bool) -> Option<&T> {
    elements_nth(slice, indices, back, 0)
}

fn elements_stride<T>(slice: &&[T], indices: &mut Range<usize>, step: usize) -> Option<&T> {
    Some(slice.get_unchecked(indices.stride(step)?))
}

fn elements_len<T>(_: &&[T], indices: &Range<usize>) -> usize {
    indices.len()
}

fn array_nth<T>(array: &[T], indices: &mut Range<usize>, back: bool, n: usize) -> Option<T> {
    Some(choose_element(array, indices.advance(back, n)?))
}

fn array_len<T>(_: &[T], indices: &Range<usize>) -> usize {
    indices.len()
}

/// `array[index]` without a check, and without moving the array to memory.
fn choose_element<T>(array: &[T], index: usize) -> T {}

fn borrowed<T>(
    items: &mut impl Iterator<Item = T>,
    has_trusted_len: bool,
) -> impl Iterator<Item = T> {
}

fn borrowed_next<T>(items: &mut &mut impl Iterator<Item = T>, _: &bool, back: bool) -> Option<T> {
    items.next_from(back)
}

fn borrowed_nth<T>(
    items: &mut &mut impl Iterator<Item = T>,
    _: &bool,
    back: bool,
    n: usize,
) -> Option<T> {
    items.nth_from(back, n)
}

fn borrowed_len<T>(items: &&impl Iterator<Item = T>, _: &bool) -> usize {
    items.len()
}

fn own_next<S, T>(
    state: &mut S,
    next: &impl Fn(&mut S) -> Option<T>,
    next_back: &impl Fn(&mut S) -> Option<T>,
    _: &impl Fn(&S) -> usize,
    back: bool,
) -> Option<T> {
    // The user's code may need the state in memory, where an iterator cannot be.
    let mut copy = *state;
    let item = if back {
        next_back(&mut copy)
    } else {
        next(&mut copy)
    };
    *state = copy;
    item
}

fn own_len<S, T>(
    state: &S,
    _: &impl Fn(&mut S) -> Option<T>,
    _: &impl Fn(&mut S) -> Option<T>,
    len: &impl Fn(&S) -> usize,
) -> usize {
    let copy = *state;
    len(&copy)
}

pub fn by_ref<T>(items: &mut impl Iterator<Item = T>) -> &mut impl Iterator<Item = T> {
    items
}

pub fn copied<T>(items: impl Iterator<Item = &T>) -> impl Iterator<Item = T> {}

pub fn cloned<T>(items: impl Iterator<Item = &T>) -> impl Iterator<Item = T> {
    items.project(|item| T::clone(item))
}

fn copied_nth<T>(items: &mut impl Iterator<Item = &T>, back: bool, n: usize) -> Option<T> {
    Some(*items.advance(back, n)?)
}

fn copied_len<T>(items: &impl Iterator<Item = &T>) -> usize {
    items.len()
}

fn copied_each<T>(items: impl Iterator<Item = &T>) {
    for item in items {
        yield_item(*item);
    }
}

/// Like `map`, with a function that has no effects, so that items can be passed over.
fn project<T, U>(items: impl Iterator<Item = T>, map: impl Fn(T) -> U) -> impl Iterator<Item = U> {}

fn project_nth<T, U>(
    items: &mut impl Iterator<Item = T>,
    map: &impl Fn(T) -> U,
    back: bool,
    n: usize,
) -> Option<U> {
    Some(map(items.advance(back, n)?))
}

fn project_len<T, U>(items: &impl Iterator<Item = T>, _: &impl Fn(T) -> U) -> usize {
    items.len()
}

fn project_each<T, U>(items: impl Iterator<Item = T>, map: impl Fn(T) -> U) {
    map_each(items, map);
}

/// Chunks of one size, and a function that gives the elements that fill none.
fn exact_chunks<T>(
    chunks: impl Iterator<Item = T>,
    remainder: impl Fn() -> T,
) -> impl Iterator<Item = T> {
}

pub fn remainder<T>(chunks: &impl Iterator<Item = T>) -> T {}

pub fn into_remainder<T>(chunks: impl Iterator<Item = T>) -> T {
    chunks.remainder()
}

fn exact_chunks_nth<T>(
    chunks: &mut impl Iterator<Item = T>,
    _: &impl Fn() -> T,
    back: bool,
    n: usize,
) -> Option<T> {
    chunks.advance(back, n)
}

fn exact_chunks_len<T>(chunks: &impl Iterator<Item = T>, _: &impl Fn() -> T) -> usize {
    chunks.len()
}

fn exact_chunks_remainder<T>(_: &impl Iterator<Item = T>, remainder: &impl Fn() -> T) -> T {
    remainder()
}
