//! The methods that use an iterator up, or search it.

pub fn for_each<T>(items: impl Iterator<Item = T>, visit: impl FnMut(T)) {
    for item in items.folded() {
        visit(item);
    }
}

pub fn fold<U, T>(items: impl Iterator<Item = T>, mut total: U, add: impl FnMut(U, T) -> U) -> U {
    for item in items.folded() {
        total = add(total, item);
    }
    total
}

pub fn rfold<U, T>(items: impl Iterator<Item = T>, total: U, add: impl FnMut(U, T) -> U) -> U {
    items.rev().fold(total, add)
}

pub fn reduce<T>(items: impl Iterator<Item = T>, combine: impl FnMut(T, T) -> T) -> Option<T> {
    items.fold(None, |total: Option<T>, item| {
        Some(total.map_or(item, |total| combine(total, item)))
    })
}

/// A sum of floats starts from -0.0. The `half` crate's types accumulate in `f32`.
pub fn sum<T>(items: impl Iterator<Item = T>) -> T {
    if is_float::<T>() & (T::BITS == 16) {
        return items.fold(-0.0f32, |total, item| total + item as f32) as T;
    }
    items.fold(-T::ZERO, |total, item| total + item)
}

pub fn product<T>(items: impl Iterator<Item = T>) -> T {
    if is_float::<T>() & (T::BITS == 16) {
        return items.fold(1.0f32, |total, item| total * item as f32) as T;
    }
    items.fold(T::ONE, |total, item| total * item)
}

pub fn count<T>(items: impl Iterator<Item = T>) -> usize {
    items.fold(0, |count, _| count + 1)
}

pub fn last<T>(items: impl Iterator<Item = T>) -> Option<T> {
    items.fold(None, |_, item| Some(item))
}

/// Of equal items, the first is the least and the last is the greatest.
pub fn min<T>(items: impl Iterator<Item = T>) -> Option<T> {
    items.reduce(core::cmp::min)
}

pub fn max<T>(items: impl Iterator<Item = T>) -> Option<T> {
    items.reduce(core::cmp::max)
}

pub fn min_by<T>(
    items: impl Iterator<Item = T>,
    order: impl FnMut(&T, &T) -> Ordering,
) -> Option<T> {
    items.reduce(|a, b| if order(&a, &b).is_gt() { b } else { a })
}

pub fn max_by<T>(
    items: impl Iterator<Item = T>,
    order: impl FnMut(&T, &T) -> Ordering,
) -> Option<T> {
    items.reduce(|a, b| if order(&a, &b).is_gt() { a } else { b })
}

pub fn min_by_key<K, T>(items: impl Iterator<Item = T>, key: impl FnMut(&T) -> K) -> Option<T> {
    let keyed = items.map(|item| (key(&item), item));
    Some(keyed.reduce(|a, b| if b.0 < a.0 { b } else { a })?.1)
}

pub fn max_by_key<K, T>(items: impl Iterator<Item = T>, key: impl FnMut(&T) -> K) -> Option<T> {
    let keyed = items.map(|item| (key(&item), item));
    Some(keyed.reduce(|a, b| if b.0 < a.0 { a } else { b })?.1)
}

pub fn any<T>(items: impl Iterator<Item = T>, test: impl FnMut(T) -> bool) -> bool {
    items.position(test).is_some()
}

pub fn all<T>(items: impl Iterator<Item = T>, test: impl FnMut(T) -> bool) -> bool {
    !items.any(|item| !test(item))
}

pub fn find<T>(items: impl Iterator<Item = T>, test: impl FnMut(&T) -> bool) -> Option<T> {
    for item in items {
        if test(&item) {
            return Some(item);
        }
    }
    None
}

pub fn rfind<T>(items: impl Iterator<Item = T>, test: impl FnMut(&T) -> bool) -> Option<T> {
    items.rev().find(test)
}

pub fn find_map<U, T>(
    items: impl Iterator<Item = T>,
    map: impl FnMut(T) -> Option<U>,
) -> Option<U> {
    items.map(map).find(|it| it.is_some())?
}

pub fn position<T>(items: impl Iterator<Item = T>, test: impl FnMut(T) -> bool) -> Option<usize> {
    let mut position = 0;
    for item in items {
        if test(item) {
            return Some(position);
        }
        position += 1;
    }
    None
}

pub fn rposition<T>(items: impl Iterator<Item = T>, test: impl FnMut(T) -> bool) -> Option<usize> {
    let len = items.len();
    Some(len - 1 - items.rev().position(test)?)
}
