//! Methods and operators of `Half2`. `T` is the pair, and `Element` the type of each half.

pub fn new<T>(low: Element, high: Element) -> T {
    reinterpret([low, high])
}

pub fn splat<T>(value: Element) -> T {
    T::new(value, value)
}

pub fn from_f32<T>(low: f32, high: f32) -> T {
    T::new(low as Element, high as Element)
}

pub fn from_bits<T>(bits: u32) -> T {
    bit_cast(bits)
}

pub fn to_array<T>(pair: T) -> [Element; 2] {
    reinterpret(pair)
}

pub fn to_f32<T>(pair: T) -> [f32; 2] {
    let [low, high] = pair.to_array();
    [low as f32, high as f32]
}

pub fn to_bits<T>(pair: T) -> u32 {
    bit_cast(pair)
}

pub fn abs<T>(pair: T) -> T {
    T::from_bits(pair.to_bits() & 0x7fff_7fff)
}

fn each<T>(a: T, b: T, apply: impl Fn(Element, Element) -> Element) -> T {
    let (a, b) = (a.to_array(), b.to_array());
    T::new(apply(a[0], b[0]), apply(a[1], b[1]))
}

/// Before sm_90, `fma` is the only arithmetic on `bf16`. It is as fast as the others.
fn add<T>(a: T, b: T) -> T {
    if is_f16::<Element>() {
        ptx!("add.rn.f16x2", a, b)
    } else if sm_at_least::<80>() {
        a.mul_add(T::ONE, b)
    } else {
        a.each(b, |a, b| a + b)
    }
}

fn sub<T>(a: T, b: T) -> T {
    if is_f16::<Element>() {
        ptx!("sub.rn.f16x2", a, b)
    } else if sm_at_least::<80>() {
        b.mul_add(-T::ONE, a)
    } else {
        a.each(b, |a, b| a - b)
    }
}

fn mul<T>(a: T, b: T) -> T {
    if is_f16::<Element>() {
        ptx!("mul.rn.f16x2", a, b)
    } else if sm_at_least::<80>() {
        a.mul_add(b, -T::ZERO)
    } else {
        a.each(b, |a, b| a * b)
    }
}

pub fn mul_add<T>(a: T, b: T, c: T) -> T {
    if is_f16::<Element>() {
        ptx!("fma.rn.f16x2", a, b, c)
    } else if sm_at_least::<80>() {
        ptx!(sm_80, "fma.rn.bf16x2", a, b, c)
    } else {
        let (a, b, c) = (a.to_f32(), b.to_f32(), c.to_f32());
        T::from_f32(odd_fma(a[0], b[0], c[0]), odd_fma(a[1], b[1], c[1]))
    }
}

/// `a * b + c` rounded to odd, after which a second rounding gives what one alone would.
fn odd_fma(a: f32, b: f32, c: f32) -> f32 {
    let down: f32 = ptx!("fma.rm.f32", a, b, c);
    let up: f32 = ptx!("fma.rp.f32", a, b, c);
    // Of an exact zero, only `up` has the right sign, and it is even.
    select(down.to_bits() & 1 == 1, down, up)
}

pub fn min<T>(a: T, b: T) -> T {
    if sm_at_least::<80>() {
        return ptx!(sm_80, "min.{name}", a, b);
    }
    a.each(b, |a, b| minimum(a as f32, b as f32) as Element)
}

pub fn max<T>(a: T, b: T) -> T {
    if sm_at_least::<80>() {
        return ptx!(sm_80, "max.{name}", a, b);
    }
    a.each(b, |a, b| maximum(a as f32, b as f32) as Element)
}
