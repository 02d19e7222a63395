//! Builtins that stand for one instruction of arithmetic, and `erf`.

pub fn dp4a<A, B>(a: A, b: B, c: i32) -> i32 {
    let sum: i32;
    ptx_asm!(
        "dp4a.{a:type}.{b:type} {sum}, {a}, {b}, {c};",
        sum = out(reg) sum,
        a = in(reg) a,
        b = in(reg) b,
        c = in(reg) c,
        options(pure),
    );
    sum
}

pub fn prmt(low: u32, high: u32, selector: u32) -> u32 {
    ptx!("prmt.b32", low, high, selector)
}

pub fn lop3<const TABLE: u8>(a: u32, b: u32, c: u32) -> u32 {
    ptx!("lop3.b32", a, b, c, TABLE as usize)
}

pub fn exp2_approx(x: f32) -> f32 {
    ptx!("ex2.approx.ftz.f32", x)
}

pub fn log2_approx(x: f32) -> f32 {
    ptx!("lg2.approx.ftz.f32", x)
}

pub fn recip_approx(x: f32) -> f32 {
    ptx!("rcp.approx.ftz.f32", x)
}

pub fn tanh_approx(x: f32) -> f32 {
    ptx!(sm_75, "tanh.approx.f32", x)
}

/// Minimax fits: of `erf(x) / x - 1` in `x * x` below 1, and of `log2(erfc(x)) / x` from 1 to 4. The
/// second goes on falling after that, where the result rounds to 1.
pub fn erf(x: f32) -> f32 {
    let magnitude = x.abs();
    let excess = (x * x).polynomial([
        0.12837917,
        -0.37612626,
        0.112835854,
        -0.026853817,
        0.0051883375,
        -0.0008010284,
        7.854164e-5,
    ]);
    let slope = magnitude.polynomial([
        -1.6283659,
        -0.9160511,
        -0.15371805,
        0.03466165,
        -0.005431341,
        0.0005083296,
        -2.0393074e-5,
    ]);
    let large = (1.0 - exp2_approx(slope * magnitude)).copysign(x);
    select(magnitude < 1.0, x.mul_add(excess, x), large)
}
