//! How an iterator is asked for its items.
//!
//! A function in this folder that returns an iterator and has an empty body is a *constructor*. Its
//! arguments are the iterator's state. The other empty functions are *operations*: the compiler
//! calls `KIND_OPERATION` for the kind of iterator at hand, with the constructor's generic
//! arguments, a reference to each part of the state, and then the operation's own arguments. So
//! `items.len()` becomes `skip_len(&inner, &count)` if `items` was made by `skip(inner, count)`.
//!
//! | operation | gives | if the kind lacks it |
//! |---|---|---|
//! | `next` | the next item, from the front or the `back` | `nth` of 0 |
//! | `nth` | the item after `n` others, from either end | `default_nth` |
//! | `stride` | the next item. It then drops `step - 1` more | `default_stride` |
//! | `len` | the exact number of items, or `usize::MAX` if there are more | an error |
//! | `each` | every item to a `for` loop, by `yield_item`. It takes the state by value | `default_each` |
//!
//! `lower/iterator.rs` lists the kinds. Most `for` loops use none of this: see `lower/indexed.rs`.

pub fn next<T>(items: &mut impl Iterator<Item = T>) -> Option<T> {
    items.next_from(false)
}

pub fn next_back<T>(items: &mut impl Iterator<Item = T>) -> Option<T> {
    items.next_from(true)
}

pub fn nth<T>(items: &mut impl Iterator<Item = T>, n: usize) -> Option<T> {
    items.nth_from(false, n)
}

pub fn nth_back<T>(items: &mut impl Iterator<Item = T>, n: usize) -> Option<T> {
    items.nth_from(true, n)
}

fn next_from<T>(items: &mut impl Iterator<Item = T>, back: bool) -> Option<T> {}

fn nth_from<T>(items: &mut impl Iterator<Item = T>, back: bool, n: usize) -> Option<T> {}

/// `nth_from`, or the cheaper `next_from` if `n` is the constant 0.
fn advance<T>(items: &mut impl Iterator<Item = T>, back: bool, n: usize) -> Option<T> {}

fn stride<T>(items: &mut impl Iterator<Item = T>, step: usize) -> Option<T> {}

pub fn len<T>(items: &impl Iterator<Item = T>) -> usize {}

/// Runs the body of the `for` loop that called this `each`.
fn yield_item<T>(item: T) {}

fn default_each<T>(mut items: impl Iterator<Item = T>) {
    while let Some(item) = items.next() {
        yield_item(item);
    }
}

fn default_nth<T>(items: &mut impl Iterator<Item = T>, back: bool, n: usize) -> Option<T> {
    nth_by_steps(n, || items.next_from(back))
}

fn default_stride<T>(items: &mut impl Iterator<Item = T>, step: usize) -> Option<T> {
    let item = items.next()?;
    if step > 1 {
        items.nth(step - 2);
    }
    Some(item)
}

/// It calls `next` in one place, so that nested adapters do not multiply the code.
fn nth_by_steps<T>(mut n: usize, next: impl FnMut() -> Option<T>) -> Option<T> {
    loop {
        let Some(item) = next() else { break None };
        if n == 0 {
            break Some(item);
        }
        n -= 1;
    }
}

/// Whether it runs no closure of the user's, so that nobody can tell which items were made.
fn is_pure<T>(items: &impl Iterator<Item = T>) -> bool {}

/// Whether the standard library would trust its length, and so whether it has a `len`.
fn has_trusted_len<T>(items: &impl Iterator<Item = T>) -> bool {}

/// Whether the standard library would fetch its items by their positions.
fn has_random_access<T>(items: &impl Iterator<Item = T>) -> bool {}

/// The same items for a `fold`, which in some cases advances less far than a `for` loop does.
fn folded<T>(items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {}
