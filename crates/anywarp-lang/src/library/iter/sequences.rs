//! The adapters that run through one iterator after another.

pub fn fuse<T>(items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    fuse_unless(items, false)
}

fn fuse_unless<T>(items: impl Iterator<Item = T>, has_ended: bool) -> impl Iterator<Item = T> {}

fn fuse_nth<T>(
    items: &mut impl Iterator<Item = T>,
    has_ended: &mut bool,
    back: bool,
    n: usize,
) -> Option<T> {
    if *has_ended {
        return None;
    }
    let item = items.advance(back, n);
    *has_ended = item.is_none();
    item
}

fn fuse_len<T>(items: &impl Iterator<Item = T>, has_ended: &bool) -> usize {
    select(*has_ended, 0, items.len())
}

fn fuse_each<T>(items: impl Iterator<Item = T>, has_ended: bool) {
    if has_ended {
        return;
    }
    for item in items {
        yield_item(item);
    }
}

pub fn chain<T>(
    first: impl Iterator<Item = T>,
    second: impl Iterator<Item = T>,
) -> impl Iterator<Item = T> {
    first.chain_unless(second, false, false)
}

/// A part that has ended is dropped only if there is another to go on to. `first_has_ended` is
/// therefore set from the front, and `second_has_ended` from the back.
fn chain_unless<T>(
    first: impl Iterator<Item = T>,
    second: impl Iterator<Item = T>,
    first_has_ended: bool,
    second_has_ended: bool,
) -> impl Iterator<Item = T> {
}

fn chain_next<T>(
    first: &mut impl Iterator<Item = T>,
    second: &mut impl Iterator<Item = T>,
    first_has_ended: &mut bool,
    second_has_ended: &mut bool,
    back: bool,
) -> Option<T> {
    if back {
        return next_of_two(
            (second, second_has_ended),
            (first, *first_has_ended),
            true,
            0,
        );
    }
    next_of_two(
        (first, first_has_ended),
        (second, *second_has_ended),
        false,
        0,
    )
}

fn chain_nth<T>(
    first: &mut impl Iterator<Item = T>,
    second: &mut impl Iterator<Item = T>,
    first_has_ended: &mut bool,
    second_has_ended: &mut bool,
    back: bool,
    n: usize,
) -> Option<T> {
    if back || !first.has_trusted_len() {
        let next = || chain_next(first, second, first_has_ended, second_has_ended, back);
        return nth_by_steps(n, next);
    }
    next_of_two(
        (first, first_has_ended),
        (second, *second_has_ended),
        false,
        n,
    )
}

/// The item after `n` others in `near` and then `far`. Unless `n` is 0, `near` needs a `len`.
fn next_of_two<T>(
    (near, near_has_ended): (&mut impl Iterator<Item = T>, &mut bool),
    (far, far_has_ended): (&mut impl Iterator<Item = T>, bool),
    back: bool,
    n: usize,
) -> Option<T> {
    let beyond = if n == 0 {
        0
    } else {
        n.saturating_sub(fuse_len(near, near_has_ended))
    };
    let item = fuse_nth(near, near_has_ended, back, n);
    if item.is_some() || far_has_ended {
        return item;
    }
    far.advance(back, beyond)
}

fn chain_len<T>(
    first: &impl Iterator<Item = T>,
    second: &impl Iterator<Item = T>,
    first_has_ended: &bool,
    second_has_ended: &bool,
) -> usize {
    fuse_len(first, first_has_ended).saturating_add(fuse_len(second, second_has_ended))
}

fn chain_each<T>(
    first: impl Iterator<Item = T>,
    second: impl Iterator<Item = T>,
    first_has_ended: bool,
    second_has_ended: bool,
) {
    fuse_each(first, first_has_ended);
    fuse_each(second, second_has_ended);
}

/// `front` and `rear` are the inner iterators that have been started from each end.
fn flatten_between<T>(
    items: impl Iterator<Item = impl Iterator<Item = T>>,
    front: Option<impl Iterator<Item = T>>,
    rear: Option<impl Iterator<Item = T>>,
    is_folded: bool,
) -> impl Iterator<Item = T> {
}

fn flatten_next<T>(
    items: &mut impl Iterator<Item = impl Iterator<Item = T>>,
    front: &mut Option<impl Iterator<Item = T>>,
    rear: &mut Option<impl Iterator<Item = T>>,
    is_folded: &bool,
    back: bool,
) -> Option<T> {
    let (near, far) = if back { (rear, front) } else { (front, rear) };
    loop {
        if let Some(item) = next_until_end(near, back) {
            break Some(item);
        }
        let Some(inner) = items.next_from(back) else {
            break next_until_end(far, back);
        };
        *near = Some(if *is_folded { inner.folded() } else { inner });
    }
}

fn next_until_end<T>(items: &mut Option<impl Iterator<Item = T>>, back: bool) -> Option<T> {
    let item = items.as_mut()?.next_from(back);
    if item.is_none() {
        *items = None;
    }
    item
}

fn flatten_each<T>(
    items: impl Iterator<Item = impl Iterator<Item = T>>,
    front: Option<impl Iterator<Item = T>>,
    rear: Option<impl Iterator<Item = T>>,
    is_folded: bool,
) {
    if let Some(inner) = front {
        inner_each(inner, is_folded);
    }
    for inner in items {
        inner_each(inner, is_folded);
    }
    if let Some(inner) = rear {
        inner_each(inner, is_folded);
    }
}

fn inner_each<T>(items: impl Iterator<Item = T>, is_folded: bool) {
    fuse_each(if is_folded { items.folded() } else { items }, false);
}

pub fn cycle<T>(items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    cycle_from(items.clone(), items)
}

fn cycle_from<T>(
    whole: impl Iterator<Item = T>,
    rest: impl Iterator<Item = T>,
) -> impl Iterator<Item = T> {
}

fn cycle_next<T>(
    whole: &impl Iterator<Item = T>,
    rest: &mut impl Iterator<Item = T>,
    _: bool,
) -> Option<T> {
    rest.next().or_else(|| {
        *rest = *whole;
        rest.next()
    })
}
