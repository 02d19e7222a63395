//! The arithmetic of `cuda-src/kv_fp8.cu`, with no branch in a loop.

use super::convert::widen;
use crate::{Dtype, f8e4m3, f8e5m2};

/// Sets each code to `value / scale`, rounded to the nearest and saturated.
#[inline(always)]
pub(super) fn encode(dtype: Dtype, values: &[f32], scale: f32, codes: &mut [u8]) {
    let pairs = codes.iter_mut().zip(values);
    if dtype == Dtype::F8E5M2 {
        for (code, value) in pairs {
            *code = f8e5m2::from_f32(value / scale).to_bits();
        }
    } else {
        for (code, value) in pairs {
            *code = f8e4m3::from_f32(value / scale).to_bits();
        }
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
