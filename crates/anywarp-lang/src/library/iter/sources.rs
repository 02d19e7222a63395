//! The free functions of `std::iter` that are no methods, and those with which inference makes a value an iterator.

pub fn once<T>(item: T) -> impl Iterator<Item = T> {
    from_array([item])
}

pub fn empty<T>() -> impl Iterator<Item = T> {
    None.into_iter()
}

pub fn repeat<T>(item: T) -> impl Iterator<Item = T> {
    (0usize..).project(move |_| T::clone(&item))
}

pub fn from_fn<T>(next: impl FnMut() -> Option<T>) -> impl Iterator<Item = T> {
    repeat(()).map_while(move |_| next())
}

pub fn successors<T>(
    first: Option<T>,
    after: impl FnMut(&T) -> Option<T>,
) -> impl Iterator<Item = T> {
    repeat(()).scan(first, move |next, _| {
        let item = next.take()?;
        *next = after(&item);
        Some(item)
    })
}

pub fn from_array<T, const N: usize>(array: [T; N]) -> impl Iterator<Item = T> {}

pub fn from_borrowed<T>(items: &mut impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    items.borrowed(items.has_trusted_len())
}

/// `state` is a value of the user's, or a reference to one.
pub fn from_own<S, T>(
    state: S,
    next: impl Fn(&mut S) -> Option<T>,
    next_back: impl Fn(&mut S) -> Option<T>,
    len: impl Fn(&S) -> usize,
) -> impl Iterator<Item = T> {
}

/// The `len` of an `ExactSizeIterator` that defines none.
pub fn exact_len((least, most): (usize, Option<usize>)) -> usize {
    assert!(most == Some(least), "an exact `size_hint` has equal bounds");
    least
}

pub fn from_options<T>(options: impl Iterator<Item = Option<T>>) -> impl Iterator<Item = T> {
    options.fuse().filter_map(|option| option)
}

pub fn from_nested<T, U>(
    items: impl Iterator<Item = T>,
    into_iter: impl Fn(T) -> impl Iterator<Item = U>,
) -> impl Iterator<Item = U> {
    items
        .fuse()
        .project(into_iter)
        .flatten_between(None, None, false)
}
