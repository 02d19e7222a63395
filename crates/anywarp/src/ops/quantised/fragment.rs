//! Multiplies one block of quantised weights on the tensor cores.
//!
//! The weights are the `a` of each product, and up to 8 rows of activations are its `b`.
//!
//! A code becomes a half with no conversion: under the exponent of 128 as a `bf16`, or of 1024 as an
//! `f16`, the last bit of the mantissa is worth 1. Subtracting the zero is then exact. The scale is
//! applied to each group's sums, in `f32`, so no weight is ever rounded.

use std::array;

use super::format::{STEPS, ZERO_OF_BYTES, across_row, zero_of};
use crate::prelude::*;

/// A lane's part of a block.
#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Fragment<const PLANES: usize> {
    words: [[u32; STEPS]; PLANES],
    scales: [f32; 2],
}

#[gpu]
impl<const PLANES: usize> Fragment<PLANES> {
    /// Takes a block's parts from where `words(plane, step)` and `scales` say.
    pub(super) fn new(words: impl Fn(usize, usize) -> [u32; 4], scales: [f32; 2]) -> Self {
        let words = array::from_fn(|plane| reinterpret([0, 4].map(|step| words(plane, step))));
        Self { words, scales }
    }

    /// The `a` of one multiplication: its codes less their zeros.
    fn widen<T: Half>(&self, step: usize) -> [u32; 4] {
        let unit = if is_bf16::<T>() { 128.0 } else { 1024.0 };
        let exponent = Half2::<T>::from_f32(unit, unit).to_bits();
        array::from_fn(|register| {
            let codes = self.words.map(|words| {
                let shifted = words[step] >> (4 * register);
                let bits = lop3::<{ (0xf0 & 0xcc) | 0xaa }>(shifted, 0x000f_000f, exponent);
                Half2::<T>::from_bits(bits)
            });
            let offset = if PLANES == 1 {
                let zero = zero_of(self.scales[register % 2], PLANES);
                -Half2::<T>::from_bits(zero * 0x0001_0001 | exponent)
            } else {
                let excess = -(17.0 * unit + ZERO_OF_BYTES as f32);
                let [sixteen, excess] = [16.0, excess].map(|it| Half2::<T>::from_f32(it, it));
                codes[PLANES - 1].mul_add(sixteen, excess)
            };
            (codes[0] + offset).to_bits()
        })
    }
}

#[gpu]
fn is_bf16<T: Half>() -> bool {
    T::MAX.cast::<f32>() > 65504.0
}

/// A lane's activations for one group of 8 rows, as the `b` of each step.
#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Activations {
    steps: [[u32; 2]; STEPS],
    /// What the sums for this lane's two rows must be multiplied by.
    factors: Option<[f32; 2]>,
}

#[gpu]
impl Activations {
    /// sm_75 multiplies only `f16`. So there, each row's `bf16` are scaled by the power of two that
    /// brings the largest of them to 2^14, which keeps all the bits that can matter to the sum.
    pub(super) fn new<T: Half>(quarters: [[T; 8]; 4]) -> Self {
        if sm_at_least::<80>() || !is_bf16::<T>() {
            return Self {
                steps: reinterpret(quarters),
                factors: None,
            };
        }
        let values = reinterpret::<[T; 32]>(quarters).map(|it| it.cast::<f32>());
        let largest = across_row(values.iter().fold(0.0, |a, b| b.abs().max(a)), f32::max);
        let exponent = (largest.to_bits() >> 23).max(15) - 14;
        let [down, up] = [254 - exponent, exponent].map(|it| f32::from_bits(it << 23));
        Self {
            steps: reinterpret(values.map(|it| f16::from_f32(it * down))),
            factors: Some([0, 4].map(|row| shfl_sync_idx(up, 8 * (lane_idx() % 4) + row, 32))),
        }
    }
}

/// Adds the product of a block of weights and each batch of 8 rows to their sums.
#[gpu]
pub(super) fn add_block<T: Half, const PLANES: usize, const BATCHES: usize>(
    sums: &mut [[f32; 4]; BATCHES],
    weights: &Fragment<PLANES>,
    rows: &[Activations; BATCHES],
) {
    let mut unscaled = [[0.0; 4]; BATCHES];
    #[unroll]
    for step in 0..STEPS {
        let a = if sm_at_least::<80>() {
            weights.widen::<T>(step)
        } else {
            weights.widen::<f16>(step)
        };
        unscaled = array::from_fn(|batch| {
            let (b, c) = (rows[batch].steps[step], unscaled[batch]);
            if sm_at_least::<80>() {
                return mma_half::<T>(a, b, c);
            }
            mma_f16_k8([a[2], a[3]], [b[1]], mma_f16_k8([a[0], a[1]], [b[0]], c))
        });
    }
    *sums = array::from_fn(|batch| {
        array::from_fn(|at| {
            let mut scale = weights.scales[at / 2];
            if let Some(factors) = rows[batch].factors {
                scale *= factors[at % 2];
            }
            fma(unscaled[batch][at], scale, sums[batch][at])
        })
    });
}
