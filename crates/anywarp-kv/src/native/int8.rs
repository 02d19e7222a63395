//! The arithmetic of `cuda-src/kv_int8.cu`, with no branch in a loop.

/// The bits of 2^-100. No head counts as smaller, so that the scale and its inverse are normal.
const LEAST_MAGNITUDE: u32 = 27 << 23;
/// Adding 1.5 * 2^23 rounds to the nearest integer, and leaves that in the low bits.
const ROUNDING_ANCHOR: f32 = 12_582_912.0;

/// Sets the codes of one head, and returns their scale.
#[inline(always)]
pub(super) fn quantize(values: &[f32], codes: &mut [u8]) -> f32 {
    // The bits order as the magnitudes do, with NaN above infinity.
    let mut largest = LEAST_MAGNITUDE;
    for value in values {
        largest = largest.max(value.abs().to_bits());
    }
    if largest >= f32::INFINITY.to_bits() {
        codes.fill(0);
        return f32::from_bits(0x7fff_ffff);
    }
    let scale = f32::from_bits(largest) * (1.0 / f32::from(i8::MAX));
    let inverse = scale.recip();
    for (code, value) in codes.iter_mut().zip(values) {
        *code = (value * inverse + ROUNDING_ANCHOR).to_bits() as u8;
    }
    scale
}

#[inline(always)]
pub(super) fn dequantize(codes: &[i8], scale: f32, values: &mut [f32]) {
    for (value, &code) in values.iter_mut().zip(codes) {
        *value = f32::from(code) * scale;
    }
}
