//! Methods of all four floats, which work on their bits.

pub fn to_bits<T>(x: T) -> Unsigned {
    bit_cast(x)
}

pub fn from_bits<T>(bits: Unsigned) -> T {
    bit_cast(bits)
}

pub fn abs<T>(x: T) -> T {
    T::from_bits(x.to_bits() & (Unsigned::MAX >> 1))
}

pub fn copysign<T>(x: T, sign: T) -> T {
    T::from_bits(x.abs().to_bits() | sign.to_bits() & !(Unsigned::MAX >> 1))
}

pub fn signum<T>(x: T) -> T {
    select(x.is_nan(), x, T::ONE.copysign(x))
}

pub fn is_nan<T>(x: T) -> bool {
    x != x
}

pub fn is_finite<T>(x: T) -> bool {
    x.abs() < T::INFINITY
}

pub fn is_infinite<T>(x: T) -> bool {
    x.abs() == T::INFINITY
}

pub fn is_normal<T>(x: T) -> bool {
    (x.abs() >= T::MIN_POSITIVE) & x.is_finite()
}

pub fn is_sign_negative<T>(x: T) -> bool {
    (x.to_bits() as Signed) < 0
}

pub fn is_sign_positive<T>(x: T) -> bool {
    !x.is_sign_negative()
}

pub fn total_cmp<T>(a: T, b: &T) -> Ordering {
    a.rank().cmp(&b.rank())
}

/// Negative numbers have their order of bits turned round.
fn rank<T>(x: T) -> Signed {
    x.to_bits() as Signed ^ select(x.is_sign_negative(), Signed::MAX, 0)
}
