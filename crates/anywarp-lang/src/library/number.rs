//! Methods of every scalar.

pub fn cast<U, T>(x: T) -> U {
    x as U
}

pub fn into<U, T>(x: T) -> U {
    x as U
}

pub fn from<T, U>(x: U) -> T {
    x as T
}

/// What `from` and `into` are from a type to itself.
fn unchanged<T>(x: T) -> T {
    x
}

pub fn cmp<T>(a: T, b: &T) -> Ordering {
    if a < *b {
        Ordering::Less
    } else if a == *b {
        Ordering::Equal
    } else {
        Ordering::Greater
    }
}

pub fn partial_cmp<T>(a: T, b: &T) -> Option<Ordering> {
    ((a == a) & (*b == *b)).then_some(cmp(a, b))
}

pub fn then<U>(condition: bool, make: impl FnOnce() -> U) -> Option<U> {
    if condition { Some(make()) } else { None }
}

pub fn then_some<U>(condition: bool, value: U) -> Option<U> {
    if condition { Some(value) } else { None }
}

pub fn min<T>(a: T, b: T) -> T {
    minimum(a, b)
}

pub fn max<T>(a: T, b: T) -> T {
    maximum(a, b)
}

pub fn clamp<T>(x: T, low: T, high: T) -> T {
    assert!(low <= high, "`clamp` needs min <= max");
    if !is_float::<T>() {
        return minimum(maximum(x, low), high);
    }
    select(x < low, low, select(x > high, high, x))
}

pub fn to_le_bytes<T>(x: T) -> Bytes {
    let bits: Unsigned = bit_cast(x);
    let mut bytes: Bytes = [0; _];
    for (i, byte) in bytes.iter_mut().enumerate() {
        *byte = (bits >> (8 * i)) as u8;
    }
    bytes
}

pub fn to_ne_bytes<T>(x: T) -> Bytes {
    x.to_le_bytes()
}

pub fn from_ne_bytes<T>(bytes: Bytes) -> T {
    from_le_bytes::<T>(bytes)
}

pub fn to_be_bytes<T>(x: T) -> Bytes {
    bit_cast::<Unsigned, T>(x).swap_bytes().to_le_bytes()
}

pub fn from_le_bytes<T>(bytes: Bytes) -> T {
    let mut bits: Unsigned = 0;
    for (i, byte) in bytes.into_iter().enumerate() {
        bits |= (byte as Unsigned) << (8 * i);
    }
    bit_cast(bits)
}

pub fn from_be_bytes<T>(bytes: Bytes) -> T {
    bit_cast(from_le_bytes::<Unsigned>(bytes).swap_bytes())
}
