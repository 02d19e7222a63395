//! The adapters that show each item to a closure of the user's, or keep it for later.

pub fn map<T, U>(
    items: impl Iterator<Item = T>,
    map: impl FnMut(T) -> U,
) -> impl Iterator<Item = U> {
}

fn map_next<T, U>(
    items: &mut impl Iterator<Item = T>,
    map: &mut impl FnMut(T) -> U,
    back: bool,
) -> Option<U> {
    Some(map(items.next_from(back)?))
}

fn map_len<T, U>(items: &impl Iterator<Item = T>, _: &impl FnMut(T) -> U) -> usize {
    items.len()
}

fn map_each<T, U>(items: impl Iterator<Item = T>, map: impl FnMut(T) -> U) {
    for item in items {
        yield_item(map(item));
    }
}

pub fn inspect<T>(items: impl Iterator<Item = T>, look: impl FnMut(&T)) -> impl Iterator<Item = T> {
    map_untrusted(items, move |item| {
        look(&item);
        item
    })
}

/// A `map` that has neither a trusted length nor random access.
fn map_untrusted<T, U>(
    items: impl Iterator<Item = T>,
    map: impl FnMut(T) -> U,
) -> impl Iterator<Item = U> {
}

pub fn filter<T>(
    items: impl Iterator<Item = T>,
    test: impl FnMut(&T) -> bool,
) -> impl Iterator<Item = T> {
}

fn filter_next<T>(
    items: &mut impl Iterator<Item = T>,
    test: &mut impl FnMut(&T) -> bool,
    back: bool,
) -> Option<T> {
    loop {
        let Some(item) = items.next_from(back) else {
            break None;
        };
        if test(&item) {
            break Some(item);
        }
    }
}

fn filter_each<T>(items: impl Iterator<Item = T>, test: impl FnMut(&T) -> bool) {
    for item in items {
        if test(&item) {
            yield_item(item);
        }
    }
}

pub fn filter_map<U, T>(
    items: impl Iterator<Item = T>,
    map: impl FnMut(T) -> Option<U>,
) -> impl Iterator<Item = U> {
    items
        .map(map)
        .filter(|it| it.is_some())
        .project(|it| it.unwrap())
}

pub fn scan<S, U, T>(
    items: impl Iterator<Item = T>,
    state: S,
    step: impl FnMut(&mut S, T) -> Option<U>,
) -> impl Iterator<Item = U> {
}

fn scan_next<S, U, T>(
    items: &mut impl Iterator<Item = T>,
    state: &mut S,
    step: &mut impl FnMut(&mut S, T) -> Option<U>,
    _: bool,
) -> Option<U> {
    let item = items.next()?;
    // The closure may need the state in memory, where an iterator cannot be.
    let mut copy = *state;
    let result = step(&mut copy, item);
    *state = copy;
    result
}

fn scan_each<S, U, T>(
    items: impl Iterator<Item = T>,
    mut state: S,
    step: impl FnMut(&mut S, T) -> Option<U>,
) {
    for item in items {
        let Some(result) = step(&mut state, item) else {
            return;
        };
        yield_item(result);
    }
}

pub fn map_while<U, T>(
    items: impl Iterator<Item = T>,
    map: impl FnMut(T) -> Option<U>,
) -> impl Iterator<Item = U> {
    items.scan((), move |_, item| map(item))
}

pub fn take_while<T>(
    items: impl Iterator<Item = T>,
    test: impl FnMut(&T) -> bool,
) -> impl Iterator<Item = T> {
    take_while_unless(items, test, false)
}

fn take_while_unless<T>(
    items: impl Iterator<Item = T>,
    test: impl FnMut(&T) -> bool,
    has_failed: bool,
) -> impl Iterator<Item = T> {
}

fn take_while_next<T>(
    items: &mut impl Iterator<Item = T>,
    test: &mut impl FnMut(&T) -> bool,
    has_failed: &mut bool,
    _: bool,
) -> Option<T> {
    if *has_failed {
        return None;
    }
    let item = items.next()?;
    *has_failed = !test(&item);
    (!*has_failed).then_some(item)
}

fn take_while_each<T>(
    items: impl Iterator<Item = T>,
    test: impl FnMut(&T) -> bool,
    has_failed: bool,
) {
    if has_failed {
        return;
    }
    for item in items {
        if !test(&item) {
            return;
        }
        yield_item(item);
    }
}

pub fn skip_while<T>(
    items: impl Iterator<Item = T>,
    test: impl FnMut(&T) -> bool,
) -> impl Iterator<Item = T> {
    skip_while_unless(items, test, false)
}

fn skip_while_unless<T>(
    items: impl Iterator<Item = T>,
    test: impl FnMut(&T) -> bool,
    has_failed: bool,
) -> impl Iterator<Item = T> {
}

fn skip_while_next<T>(
    items: &mut impl Iterator<Item = T>,
    test: &mut impl FnMut(&T) -> bool,
    has_failed: &mut bool,
    _: bool,
) -> Option<T> {
    let item = filter_next(items, &mut |item| *has_failed || !test(item), false)?;
    *has_failed = true;
    Some(item)
}

fn skip_while_each<T>(
    items: impl Iterator<Item = T>,
    test: impl FnMut(&T) -> bool,
    mut has_failed: bool,
) {
    for item in items {
        if has_failed || !test(&item) {
            has_failed = true;
            yield_item(item);
        }
    }
}

pub fn peekable<T>(items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    peekable_with(items, None)
}

/// `peeked` holds what `next` has returned early, which may be that there are no more items.
fn peekable_with<T>(
    items: impl Iterator<Item = T>,
    peeked: Option<Option<T>>,
) -> impl Iterator<Item = T> {
}

pub fn peek<T>(items: &mut impl Iterator<Item = T>) -> Option<&T> {
    items.look_ahead().as_ref()?.as_ref()
}

pub fn peek_mut<T>(items: &mut impl Iterator<Item = T>) -> Option<&mut T> {
    peek(items)
}

pub fn next_if<T>(items: &mut impl Iterator<Item = T>, test: impl FnOnce(&T) -> bool) -> Option<T> {
    let peeked = items.look_ahead();
    let item = (*peeked)??;
    if !test(&item) {
        return None;
    }
    *peeked = None;
    Some(item)
}

pub fn next_if_eq<T>(items: &mut impl Iterator<Item = T>, expected: &T) -> Option<T> {
    items.next_if(|item| item == expected)
}

fn look_ahead<T>(items: &mut impl Iterator<Item = T>) -> &mut Option<Option<T>> {}

fn peekable_look_ahead<T>(
    items: &mut impl Iterator<Item = T>,
    peeked: &mut Option<Option<T>>,
) -> &mut Option<Option<T>> {
    if peeked.is_none() {
        *peeked = Some(items.next());
    }
    peeked
}

fn peekable_next<T>(
    items: &mut impl Iterator<Item = T>,
    peeked: &mut Option<Option<T>>,
    back: bool,
) -> Option<T> {
    if !back {
        return peeked.take().unwrap_or_else(|| items.next());
    }
    if let Some(None) = peeked {
        return None;
    }
    items.next_back().or_else(|| peeked.as_mut()?.take())
}

fn peekable_len<T>(items: &impl Iterator<Item = T>, peeked: &Option<Option<T>>) -> usize {
    match peeked {
        None => items.len(),
        Some(None) => 0,
        Some(Some(_)) => items.len().saturating_add(1),
    }
}
