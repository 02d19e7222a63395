//! The operations of the three ranges, whose state is their fields.

pub fn contains<T>(range: &impl Iterator<Item = T>, item: &T) -> bool {}

pub fn is_empty<T>(range: &impl Iterator<Item = T>) -> bool {}

pub fn start<T>(range: &impl Iterator<Item = T>) -> &T {}

pub fn end<T>(range: &impl Iterator<Item = T>) -> &T {}

/// The first index and the one after the last, in a slice of this length. Neither is checked.
fn limits<T>(range: &impl Iterator<Item = T>, len: usize) -> (usize, usize) {}

fn range_next<T>(start: &mut T, end: &mut T, back: bool) -> Option<T> {
    if *start >= *end {
        return None;
    }
    if back {
        *end -= 1;
        return Some(*end);
    }
    Some(core::mem::replace(start, *start + 1))
}

fn range_nth<T>(start: &mut T, end: &mut T, back: bool, n: usize) -> Option<T> {
    let exists = n < range_len(start, end);
    let item = if back {
        *end - 1 - n as T
    } else {
        *start + n as T
    };
    if back {
        *end = select(exists, item, *start);
    } else {
        *start = select(exists, item + 1, *end);
    }
    exists.then_some(item)
}

fn range_stride<T>(start: &mut T, end: &mut T, step: usize) -> Option<T> {
    if *start >= *end {
        return None;
    }
    // Nothing wraps, and only two operations change from one step to the next.
    let step = minimum(step, (*end - T::MIN) as Unsigned as usize) as T;
    let next = minimum(*start, *end - step) + step;
    Some(core::mem::replace(start, next))
}

fn range_len<T>(start: &T, end: &T) -> usize {
    (maximum(*start, *end) - *start) as Unsigned as usize
}

fn range_contains<T>(start: &T, end: &T, item: &T) -> bool {
    (*start <= *item) & (*item < *end)
}

/// A range with a NaN is empty too.
fn range_is_empty<T>(start: &T, end: &T) -> bool {
    !(*start < *end)
}

fn range_limits<T>(start: &T, end: &T, _: usize) -> (usize, usize) {
    (*start as usize, *end as usize)
}

/// The last item leaves `start` and `end` equal, since there may be no number beyond it.
fn inclusive_nth<T>(
    start: &mut T,
    end: &mut T,
    is_exhausted: &mut bool,
    back: bool,
    n: usize,
) -> Option<T> {
    if inclusive_is_empty(start, end, is_exhausted) {
        return None;
    }
    let last = range_len(start, end);
    let item = if back { *end - n as T } else { *start + n as T };
    *is_exhausted = n >= last;
    if back {
        *end = select(n < last, item - 1, *start);
    } else {
        *start = select(n < last, item + 1, *end);
    }
    (n <= last).then_some(item)
}

fn inclusive_len<T>(start: &T, end: &T, is_exhausted: &bool) -> usize {
    let len = range_len(start, end).saturating_add(1);
    select(inclusive_is_empty(start, end, is_exhausted), 0, len)
}

fn inclusive_contains<T>(start: &T, end: &T, is_exhausted: &bool, item: &T) -> bool {
    !*is_exhausted & (*start <= *item) & (*item <= *end)
}

fn inclusive_is_empty<T>(start: &T, end: &T, is_exhausted: &bool) -> bool {
    *is_exhausted | !(*start <= *end)
}

fn inclusive_start<T>(start: &T, _: &T, _: &bool) -> &T {
    start
}

fn inclusive_end<T>(_: &T, end: &T, _: &bool) -> &T {
    end
}

fn inclusive_limits<T>(start: &T, end: &T, is_exhausted: &bool, _: usize) -> (usize, usize) {
    let end = (*end as usize).saturating_add(1);
    (select(*is_exhausted, end, *start as usize), end)
}

/// It wraps, as in a release build.
fn endless_nth<T>(start: &mut T, back: bool, n: usize) -> Option<T> {
    if back {
        compile_error!(
            "in GPU code an endless iterator cannot be reversed; use a range with an end"
        );
    }
    let item = *start + n as T;
    *start = item + 1;
    Some(item)
}

fn endless_len<T>(_: &T) -> usize {
    usize::MAX
}

fn endless_contains<T>(start: &T, item: &T) -> bool {
    *start <= *item
}

fn endless_limits<T>(start: &T, len: usize) -> (usize, usize) {
    (*start as usize, len)
}
