//! The arithmetic of `cuda-src/kv_fp8.cu`, with no branch in a loop.

use super::convert::widen;
use crate::Dtype;

/// Sets each code to `value / scale`, rounded to the nearest and saturated.
#[inline(always)]
pub(super) fn encode(dtype: Dtype, values: &[f32], scale: f32, codes: &mut [u8]) {
    let (mantissa_bits, bias, largest) = match dtype {
        Dtype::F8E5M2 => (2, 15, 57344.0f32),
        _ => (3, 7, 448.0),
    };
    // The f32 exponent of the least normal code, whose steps the subnormal ones share.
    let least_exponent = 128 - bias;
    for (code, value) in codes.iter_mut().zip(values) {
        let value = value / scale;
        let size = value.abs().to_bits().min(largest.to_bits());
        let exponent = (size >> 23).max(least_exponent);
        // Adding a power of two whose last bit is worth one step rounds to a whole number of steps.
        let anchor = (exponent + 23 - mantissa_bits) << 23;
        let steps = (f32::from_bits(size) + f32::from_bits(anchor)).to_bits() - anchor;
        let magnitude = ((exponent - least_exponent) << mantissa_bits) + steps;
        let sign = value.to_bits() >> 31 << 7;
        *code = if value.is_nan() {
            0x7f
        } else {
            sign | magnitude
        } as u8;
    }
}

/// Sets each value to `code * scale`. It goes by way of f16, in `halves`.
#[inline(always)]
pub(super) fn decode(
    dtype: Dtype,
    codes: &[u8],
    scale: f32,
    halves: &mut [u16],
    values: &mut [f32],
) {
    let is_e5m2 = dtype == Dtype::F8E5M2;
    for (half, &code) in halves.iter_mut().zip(codes) {
        let code = u16::from(code);
        let e4m3 = match code & 0x7f {
            0x7f => 0x7fff,
            magnitude => (code & 0x80) << 8 | magnitude << 7,
        };
        *half = if is_e5m2 { code << 8 } else { e4m3 };
    }
    widen(Dtype::F16, halves, values);
    // With its fields moved into an f16's, an e4m3 is short by the difference of the biases.
    let rebias = if is_e5m2 { 1.0 } else { 256.0 };
    for value in values {
        *value = *value * rebias * scale;
    }
}
