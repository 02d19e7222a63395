//! Free functions of `std::{array, cmp, hint, mem}`. The compiler provides the empty ones.

pub fn min<T>(a: T, b: T) -> T {
    if b < a { b } else { a }
}

pub fn max<T>(a: T, b: T) -> T {
    if b < a { a } else { b }
}

pub fn swap<T>(a: &mut T, b: &mut T) {
    (*a, *b) = (*b, *a);
}

pub fn replace<T>(place: &mut T, value: T) -> T {
    let old = *place;
    *place = value;
    old
}

pub fn take<T>(place: &mut T) -> T {
    replace(place, T::default())
}

pub fn drop<T>(_: T) {
    ()
}

/// A warp that waits on memory gives way by itself.
pub fn spin_loop() {
    ()
}

pub fn size_of<T>() -> usize {}

pub fn from_fn<T, const N: usize, F: FnMut(usize) -> T>(make: F) -> [T; N] {}
