//! Methods of the floats of 16 and 8 bits: their own, and those of the `Float` trait.

pub fn from_f32<T>(x: f32) -> T {
    x as T
}

pub fn from_f32_const<T>(x: f32) -> T {
    x as T
}

pub fn to_f32<T>(x: T) -> f32 {
    x as f32
}

pub fn to_f64<T>(x: T) -> f64 {
    x as f64
}

pub fn min<T>(a: T, b: T) -> T {
    select(a.is_nan() | (b < a), b, a)
}

pub fn max<T>(a: T, b: T) -> T {
    select(a.is_nan() | (b > a), b, a)
}

pub fn mul_add<T>(a: T, b: T, c: T) -> T {
    (a as f32).mul_add(b as f32, c as f32) as T
}

pub fn sqrt<T>(x: T) -> T {
    (x as f32).sqrt() as T
}

pub fn exp<T>(x: T) -> T {
    (x as f32).exp() as T
}

pub fn ln<T>(x: T) -> T {
    (x as f32).ln() as T
}

pub fn tanh<T>(x: T) -> T {
    (x as f32).tanh() as T
}
