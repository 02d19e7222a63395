//! The adapters that choose, count or pair items by their positions.
//!
//! Each asks its inner iterator for exactly the items that Rust's does, because a closure in there
//! may write or panic.

pub fn rev<T>(items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {}

fn rev_nth<T>(items: &mut impl Iterator<Item = T>, back: bool, n: usize) -> Option<T> {
    items.advance(!back, n)
}

fn rev_len<T>(items: &impl Iterator<Item = T>) -> usize {
    items.len()
}

pub fn enumerate<T>(items: impl Iterator<Item = T>) -> impl Iterator<Item = (usize, T)> {
    enumerate_from(items, 0)
}

fn enumerate_from<T>(
    items: impl Iterator<Item = T>,
    count: usize,
) -> impl Iterator<Item = (usize, T)> {
}

fn enumerate_nth<T>(
    items: &mut impl Iterator<Item = T>,
    count: &mut usize,
    back: bool,
    n: usize,
) -> Option<(usize, T)> {
    let item = items.advance(back, n)?;
    if back {
        return Some((*count + items.len(), item));
    }
    let index = *count + n;
    *count = index + 1;
    Some((index, item))
}

fn enumerate_len<T>(items: &impl Iterator<Item = T>, _: &usize) -> usize {
    items.len()
}

fn enumerate_each<T>(items: impl Iterator<Item = T>, mut count: usize) {
    for item in items {
        yield_item((count, item));
        count += 1;
    }
}

pub fn skip<T>(items: impl Iterator<Item = T>, count: usize) -> impl Iterator<Item = T> {}

fn skip_next<T>(items: &mut impl Iterator<Item = T>, count: &mut usize, back: bool) -> Option<T> {
    if back && skip_len(items, count) == 0 {
        return None;
    }
    let skipped = if back { 0 } else { core::mem::take(count) };
    items.advance(back, skipped)
}

fn skip_nth<T>(
    items: &mut impl Iterator<Item = T>,
    count: &mut usize,
    back: bool,
    n: usize,
) -> Option<T> {
    if back {
        return nth_within(items, true, skip_len(items, count), n);
    }
    items.advance(false, n.saturating_add(core::mem::take(count)))
}

/// `nth`, as if only `len` items were left.
fn nth_within<T>(
    items: &mut impl Iterator<Item = T>,
    back: bool,
    len: usize,
    n: usize,
) -> Option<T> {
    if len == 0 {
        return None;
    }
    let item = items.nth_from(back, minimum(n, len - 1))?;
    (n < len).then_some(item)
}

fn skip_len<T>(items: &impl Iterator<Item = T>, count: &usize) -> usize {
    items.len().saturating_sub(*count)
}

fn skip_each<T>(mut items: impl Iterator<Item = T>, mut count: usize) {
    if items.has_trusted_len() {
        if count != 0 && items.nth(count - 1).is_none() {
            return;
        }
        count = 0;
    }
    for item in items {
        if count == 0 {
            yield_item(item);
        } else {
            count -= 1;
        }
    }
}

pub fn take<T>(items: impl Iterator<Item = T>, count: usize) -> impl Iterator<Item = T> {
    take_at_most(items, count, false)
}

/// If it `is_measured`, it does not advance an iterator whose length is zero.
fn take_at_most<T>(
    items: impl Iterator<Item = T>,
    count: usize,
    is_measured: bool,
) -> impl Iterator<Item = T> {
}

fn take_next<T>(
    items: &mut impl Iterator<Item = T>,
    count: &mut usize,
    is_measured: &bool,
    back: bool,
) -> Option<T> {
    if *count == 0 || (*is_measured && items.len() == 0) {
        return None;
    }
    let excess = if back { skip_len(items, count) } else { 0 };
    *count -= 1;
    items.advance(back, excess)
}

fn take_nth<T>(
    items: &mut impl Iterator<Item = T>,
    count: &mut usize,
    _: &bool,
    back: bool,
    n: usize,
) -> Option<T> {
    let before = *count;
    *count = before.saturating_sub(n.saturating_add(1));
    if !back {
        return nth_within(items, false, before, n);
    }
    let len = items.len();
    nth_within(
        items,
        true,
        len,
        n.saturating_add(len.saturating_sub(before)),
    )
}

fn take_len<T>(items: &impl Iterator<Item = T>, count: &usize, _: &bool) -> usize {
    minimum(items.len(), *count)
}

fn take_each<T>(items: impl Iterator<Item = T>, mut count: usize, is_measured: bool) {
    if count == 0 || (is_measured && items.len() == 0) {
        return;
    }
    for item in items {
        yield_item(item);
        count -= 1;
        if count == 0 {
            return;
        }
    }
}

pub fn step_by<T>(items: impl Iterator<Item = T>, step: usize) -> impl Iterator<Item = T> {
    assert!(step != 0, "`step_by` needs a step that is not zero");
    step_by_after(items, step, 0)
}

/// The `gap` before the next item is 0 at first, and then one less than the step. If nobody can tell,
/// the items in a gap are dropped early instead, so that it stays 0.
fn step_by_after<T>(
    items: impl Iterator<Item = T>,
    step: usize,
    gap: usize,
) -> impl Iterator<Item = T> {
}

fn step_by_nth<T>(
    items: &mut impl Iterator<Item = T>,
    step: &usize,
    gap: &mut usize,
    back: bool,
    n: usize,
) -> Option<T> {
    if !back && items.is_pure() {
        if n != 0 {
            items.nth(n.saturating_mul(*step) - 1)?;
        }
        return items.stride(*step);
    }
    let before = if back {
        items
            .len()
            .checked_sub(*gap + 1)
            .map_or(items.len(), |span| span % *step)
    } else {
        core::mem::replace(gap, *step - 1)
    };
    let skipped = if n == 0 {
        before
    } else {
        n.saturating_mul(*step).saturating_add(before)
    };
    items.advance(back, skipped)
}

fn step_by_len<T>(items: &impl Iterator<Item = T>, step: &usize, gap: &usize) -> usize {
    skip_len(items, gap).div_ceil(*step)
}

pub fn zip<T, U>(
    left: impl Iterator<Item = T>,
    right: impl Iterator<Item = U>,
) -> impl Iterator<Item = (T, U)> {
    let is_measured = left.has_random_access() & right.has_random_access();
    left.zip_measured(right, is_measured)
}

/// If it `is_measured`, it compares the lengths first, and so never takes an item from `left` that
/// has no partner. Rust's documentation allows both.
fn zip_measured<T, U>(
    left: impl Iterator<Item = T>,
    right: impl Iterator<Item = U>,
    is_measured: bool,
) -> impl Iterator<Item = (T, U)> {
}

fn zip_next<T, U>(
    left: &mut impl Iterator<Item = T>,
    right: &mut impl Iterator<Item = U>,
    is_measured: &bool,
    back: bool,
) -> Option<(T, U)> {
    if *is_measured && zip_len(left, right, is_measured) == 0 {
        return None;
    }
    if back {
        let len = zip_len(left, right, is_measured);
        truncate(left, len);
        truncate(right, len);
    }
    Some((left.next_from(back)?, right.next_from(back)?))
}

/// Takes items from the back until only `len` are left.
fn truncate<T>(items: &mut impl Iterator<Item = T>, len: usize) {
    if items.len() > len {
        items.nth_back(items.len() - len - 1);
    }
}

fn zip_nth<T, U>(
    left: &mut impl Iterator<Item = T>,
    right: &mut impl Iterator<Item = U>,
    is_measured: &bool,
    back: bool,
    n: usize,
) -> Option<(T, U)> {
    if !back && left.is_pure() && right.is_pure() {
        return Some((left.advance(false, n)?, right.advance(false, n)?));
    }
    nth_by_steps(n, || zip_next(left, right, is_measured, back))
}

fn zip_len<T, U>(
    left: &impl Iterator<Item = T>,
    right: &impl Iterator<Item = U>,
    _: &bool,
) -> usize {
    minimum(left.len(), right.len())
}

fn zip_each<T, U>(
    left: impl Iterator<Item = T>,
    mut right: impl Iterator<Item = U>,
    is_measured: bool,
) {
    let mut len = if is_measured {
        zip_len(&left, &right, &true)
    } else {
        1
    };
    if len == 0 {
        return;
    }
    for item in left {
        let Some(partner) = right.next() else { return };
        yield_item((item, partner));
        len -= is_measured as usize;
        if len == 0 {
            return;
        }
    }
}
