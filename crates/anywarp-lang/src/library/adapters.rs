//! Iterators that are made from others. The compiler provides them, in `lower/walk.rs`.
//!
//! The first generic parameter is the type of the items that come in.

pub fn rev<T>(items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {}

pub fn step_by<T>(items: impl Iterator<Item = T>, step: usize) -> impl Iterator<Item = T> {}

pub fn take<T>(items: impl Iterator<Item = T>, count: usize) -> impl Iterator<Item = T> {}

pub fn skip<T>(items: impl Iterator<Item = T>, count: usize) -> impl Iterator<Item = T> {}

pub fn copied<T>(items: impl Iterator<Item = &T>) -> impl Iterator<Item = T> {}

pub fn cloned<T>(items: impl Iterator<Item = &T>) -> impl Iterator<Item = T> {}

pub fn enumerate<T>(items: impl Iterator<Item = T>) -> impl Iterator<Item = (usize, T)> {}

pub fn zip<T, U>(
    left: impl Iterator<Item = T>,
    right: impl Iterator<Item = U>,
) -> impl Iterator<Item = (T, U)> {
}

pub fn map<T, U>(
    items: impl Iterator<Item = T>,
    map: impl FnMut(T) -> U,
) -> impl Iterator<Item = U> {
}

pub fn filter<T>(
    items: impl Iterator<Item = T>,
    test: impl FnMut(&T) -> bool,
) -> impl Iterator<Item = T> {
}

/// Like `map`, with a function that has no effects, so that items can be passed over.
fn project<T, U>(items: impl Iterator<Item = T>, map: impl Fn(T) -> U) -> impl Iterator<Item = U> {}
