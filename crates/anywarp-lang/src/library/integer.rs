//! Methods of the integers. They wrap where a release build does.

pub fn wrapping_add<T>(a: T, b: T) -> T {
    a + b
}

pub fn wrapping_sub<T>(a: T, b: T) -> T {
    a - b
}

pub fn wrapping_mul<T>(a: T, b: T) -> T {
    a * b
}

pub fn wrapping_div<T>(a: T, b: T) -> T {
    if T::MIN < 0 && b == !0 { -a } else { a / b }
}

pub fn wrapping_rem<T>(a: T, b: T) -> T {
    if T::MIN < 0 && b == !0 { 0 } else { a % b }
}

pub fn wrapping_neg<T>(x: T) -> T {
    -x
}

pub fn wrapping_shl<T>(x: T, count: u32) -> T {
    x << count
}

pub fn wrapping_shr<T>(x: T, count: u32) -> T {
    x >> count
}

pub fn wrapping_add_signed<T>(a: T, b: Signed) -> T {
    a + b as T
}

pub fn wrapping_abs<T>(x: T) -> T {
    abs(x)
}

pub fn wrapping_pow<T>(x: T, exponent: u32) -> T {
    pow(x, exponent)
}

pub fn overflowing_add<T>(a: T, b: T) -> (T, bool) {
    (a + b, (a + b < a) != (b < 0))
}

pub fn overflowing_sub<T>(a: T, b: T) -> (T, bool) {
    (a - b, (a - b > a) != (b < 0))
}

pub fn overflowing_mul<T>(a: T, b: T) -> (T, bool) {
    let low = a * b;
    if T::BITS < 64 {
        return (low, a as i64 * b as i64 != low as i64);
    }
    let high: T = ptx!("mul.hi.{type}", a, b);
    (low, high != select(low < 0, !0, 0))
}

pub fn checked_add<T>(a: T, b: T) -> Option<T> {
    let (result, overflowed) = overflowing_add(a, b);
    (!overflowed).then_some(result)
}

pub fn checked_sub<T>(a: T, b: T) -> Option<T> {
    let (result, overflowed) = overflowing_sub(a, b);
    (!overflowed).then_some(result)
}

pub fn checked_mul<T>(a: T, b: T) -> Option<T> {
    let (result, overflowed) = overflowing_mul(a, b);
    (!overflowed).then_some(result)
}

pub fn checked_div<T>(a: T, b: T) -> Option<T> {
    divides(a, b).then(|| a / b)
}

pub fn checked_rem<T>(a: T, b: T) -> Option<T> {
    divides(a, b).then(|| a % b)
}

fn divides<T>(a: T, b: T) -> bool {
    (b != 0) & !((T::MIN < 0) & (a == T::MIN) & (b == !0))
}

pub fn checked_add_signed<T>(a: T, b: Signed) -> Option<T> {
    let (sum, overflowed) = overflowing_add(a, b as T);
    (overflowed == (b < 0)).then_some(sum)
}

pub fn saturating_add_signed<T>(a: T, b: Signed) -> T {
    a.checked_add_signed(b).unwrap_or(select(b < 0, 0, T::MAX))
}

pub fn checked_shl<T>(x: T, count: u32) -> Option<T> {
    (count < T::BITS).then_some(x << count)
}

pub fn checked_shr<T>(x: T, count: u32) -> Option<T> {
    (count < T::BITS).then_some(x >> count)
}

pub fn try_from<T, U>(x: U) -> Result<T, ConversionError> {
    let converted = x as T;
    let fits = (converted as U == x) & ((converted < 0) == (x < 0));
    if fits {
        Ok(converted)
    } else {
        Err(ConversionError)
    }
}

pub fn try_into<U, T>(x: T) -> Result<U, ConversionError> {
    try_from(x)
}

pub fn saturating_add<T>(a: T, b: T) -> T {
    let (sum, overflowed) = overflowing_add(a, b);
    select(overflowed, select(b < 0, T::MIN, T::MAX), sum)
}

pub fn saturating_sub<T>(a: T, b: T) -> T {
    let (difference, overflowed) = overflowing_sub(a, b);
    select(overflowed, select(b < 0, T::MAX, T::MIN), difference)
}

pub fn saturating_mul<T>(a: T, b: T) -> T {
    let (product, overflowed) = overflowing_mul(a, b);
    select(overflowed, select(a ^ b < 0, T::MIN, T::MAX), product)
}

pub fn abs<T>(x: T) -> T {
    if T::MIN < 0 { maximum(x, -x) } else { x }
}

pub fn unsigned_abs<T>(x: T) -> Unsigned {
    abs(x) as Unsigned
}

pub fn abs_diff<T>(a: T, b: T) -> Unsigned {
    (maximum(a, b) - minimum(a, b)) as Unsigned
}

pub fn cast_unsigned<T>(x: T) -> Unsigned {
    x as Unsigned
}

pub fn cast_signed<T>(x: T) -> Signed {
    x as Signed
}

pub fn signum<T>(x: T) -> T {
    x.clamp(-1, 1)
}

pub fn is_positive<T>(x: T) -> bool {
    x > 0
}

pub fn is_negative<T>(x: T) -> bool {
    x < 0
}

/// Rounds towards zero.
pub fn midpoint<T>(a: T, b: T) -> T {
    let floor = (a & b) + ((a ^ b) >> 1);
    floor + select(floor < 0, (a ^ b) & 1, 0)
}

pub fn pow<T>(mut base: T, mut exponent: u32) -> T {
    let mut result = 1;
    while exponent > 0 {
        result *= select(exponent % 2 == 1, base, 1);
        base *= base;
        exponent /= 2;
    }
    result
}

pub fn isqrt<T>(x: T) -> T {
    assert!(x >= 0, "`isqrt` of a negative number");
    let estimate = minimum((x as f64).sqrt() as u64, u32::MAX as u64);
    (estimate - (estimate * estimate > x as u64) as u64) as T
}

pub fn div_ceil<T>(a: T, b: T) -> T {
    a / b + (a % b != 0) as T
}

pub fn next_multiple_of<T>(a: T, b: T) -> T {
    a + select(a % b == 0, 0, b - a % b)
}

pub fn is_multiple_of<T>(a: T, b: T) -> bool {
    if b == 0 { a == 0 } else { a % b == 0 }
}

pub fn div_euclid<T>(a: T, b: T) -> T {
    a / b - select(a % b < 0, select(b > 0, 1, !0), 0)
}

pub fn rem_euclid<T>(a: T, b: T) -> T {
    a % b + select(a % b < 0, abs(b), 0)
}

pub fn count_ones<T>(x: T) -> u32 {
    if T::BITS == 64 {
        population(x)
    } else {
        population(x as Unsigned as u32)
    }
}

pub fn count_zeros<T>(x: T) -> u32 {
    count_ones(!x)
}

pub fn leading_zeros<T>(x: T) -> u32 {
    if T::BITS == 64 {
        zeros_above(x)
    } else {
        zeros_above(x as Unsigned as u32) - (32 - T::BITS)
    }
}

pub fn leading_ones<T>(x: T) -> u32 {
    leading_zeros(!x)
}

pub fn trailing_zeros<T>(x: T) -> u32 {
    count_ones(!x & (x - 1))
}

pub fn trailing_ones<T>(x: T) -> u32 {
    trailing_zeros(!x)
}

pub fn ilog2<T>(x: T) -> u32 {
    assert!(x > 0, "`ilog2` needs a positive number");
    T::BITS - 1 - leading_zeros(x)
}

pub fn ilog10<T>(mut x: T) -> u32 {
    assert!(x > 0, "`ilog10` needs a positive number");
    let mut digits = 0;
    while x >= 10 {
        x = x / 10;
        digits = digits + 1;
    }
    digits
}

pub fn is_power_of_two<T>(x: T) -> bool {
    count_ones(x) == 1
}

pub fn next_power_of_two<T>(x: T) -> T {
    select(x <= 1, 0, T::MAX >> leading_zeros(x - 1)) + 1
}

pub fn rotate_left<T>(x: T, count: u32) -> T {
    x << count | (x as Unsigned >> (0 - count)) as T
}

pub fn rotate_right<T>(x: T, count: u32) -> T {
    rotate_left(x, 0 - count)
}

pub fn swap_bytes<T>(x: T) -> T {
    let mut bytes = x.to_le_bytes();
    bytes.reverse();
    T::from_le_bytes(bytes)
}

pub fn reverse_bits<T>(x: T) -> T {
    if T::BITS == 64 {
        return ptx!("brev.b64", x);
    }
    let reversed: u32 = ptx!("brev.b32", x as u32);
    (reversed >> (32 - T::BITS)) as T
}
