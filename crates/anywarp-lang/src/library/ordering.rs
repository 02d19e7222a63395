//! Methods of `Ordering`.

pub fn reverse(order: Ordering) -> Ordering {
    0i32.cmp(&(order as i32))
}

pub fn then(first: Ordering, second: Ordering) -> Ordering {
    if first.is_eq() { second } else { first }
}

pub fn then_with(first: Ordering, second: impl FnOnce() -> Ordering) -> Ordering {
    if first.is_eq() { second() } else { first }
}

pub fn is_lt(order: Ordering) -> bool {
    order == Ordering::Less
}

pub fn is_eq(order: Ordering) -> bool {
    order == Ordering::Equal
}

pub fn is_gt(order: Ordering) -> bool {
    order == Ordering::Greater
}

pub fn is_le(order: Ordering) -> bool {
    !order.is_gt()
}

pub fn is_ne(order: Ordering) -> bool {
    !order.is_eq()
}

pub fn is_ge(order: Ordering) -> bool {
    !order.is_lt()
}
