//! The kernels that quantise a matrix, and write it out again. A warp does one block.

use std::array;

use super::QuantisedMatrix;
use super::format::{
    Blocks, GROUP, PLANE_WORDS, STEPS, TILE_ROWS, ZERO_OF_BYTES, across_row, position, scale_index,
    word_index, zero_of,
};
use crate::ops::{Matrix, MatrixMut, MatrixShape, Result};
use crate::prelude::*;

/// Where the weights are that are not quantised.
#[gpu]
#[derive(Clone, Copy)]
struct Dense {
    rows: u32,
    columns: u32,
    stride: usize,
}

impl From<MatrixShape> for Dense {
    fn from(shape: MatrixShape) -> Self {
        Self {
            rows: shape.rows as u32,
            columns: shape.columns as u32,
            stride: shape.stride,
        }
    }
}

#[gpu]
impl Dense {
    /// The index of the weight that a nibble of this lane stands for, unless it is padding.
    fn index(self, step: usize, nibble: usize) -> Option<usize> {
        let groups = self.columns.div_ceil(GROUP);
        let (row, column) = position(step as u32, nibble as u32);
        let row = block_idx_x() / groups * TILE_ROWS + row;
        let column = block_idx_x() % groups * GROUP + column;
        let is_inside = (row < self.rows) & (column < self.columns);
        is_inside.then_some(row as usize * self.stride + column as usize)
    }
}

pub(super) fn encode<T: Float>(
    stream: &Stream,
    weights: Matrix<T>,
    out: &mut QuantisedMatrix,
) -> Result<()> {
    let (codes, scales) = (&mut out.codes, &mut out.scales);
    let (dense, planes) = (weights.shape().into(), out.bits.planes());
    Ok(quantise::select(planes).launch(stream, &weights.data(), dense, codes, scales)?)
}

pub(super) fn decode<T: Float>(
    stream: &Stream,
    weights: &QuantisedMatrix,
    mut out: MatrixMut<T>,
) -> Result<()> {
    let (dense, planes) = (out.shape().into(), weights.bits.planes());
    Ok(dequantise::select(planes).launch(stream, weights.blocks(), &mut out.data_mut(), dense)?)
}

#[gpu_kernel(
    block_size = 32,
    blocks = scales.len() / TILE_ROWS as usize,
    instances = [<f32, 1>, <f16, 1>, <bf16, 1>, <f32, 2>, <f16, 2>, <bf16, 2>],
)]
fn quantise<T: Float, const PLANES: usize>(
    weights: &[T],
    dense: Dense,
    codes: &mut [u32],
    scales: &mut [f32],
) {
    let block = block_idx_x() as usize;
    let values_for = |step: usize| -> [f32; 8] {
        array::from_fn(|nibble| {
            dense
                .index(step, nibble)
                .map_or(0.0, |at| weights[at].cast())
        })
    };

    // Even nibbles are of the lane's first row, and odd ones of its second.
    let mut ranges = [Range::default(); 2];
    #[unroll(1)]
    for step in 0..STEPS {
        for (nibble, value) in values_for(step).into_iter().enumerate() {
            ranges[nibble % 2].include(value);
        }
    }
    let row_scales = ranges.map(|range| range.scale(PLANES));
    if lane_idx() % 4 == 0 {
        scales.store_vector(block * TILE_ROWS as usize + scale_index(), row_scales);
    }

    let greatest = ((1u32 << (4 * PLANES)) - 1) as f32;
    #[unroll(1)]
    for step in 0..STEPS {
        let mut words = [0; PLANES];
        for (nibble, value) in values_for(step).into_iter().enumerate() {
            let scale = row_scales[nibble % 2];
            let steps = if value == 0.0 { 0.0 } else { value / scale };
            let code =
                (steps.round_ties_even() + zero_of(scale, PLANES) as f32).min(greatest) as u32;
            for (plane, word) in words.iter_mut().enumerate() {
                *word |= (code >> (4 * plane) & 15) << (4 * nibble);
            }
        }
        for (plane, word) in words.into_iter().enumerate() {
            codes[(block * PLANES + plane) * PLANE_WORDS + word_index(step)] = word;
        }
    }
}

/// The extent of a lane's part of a group. It always includes 0.
#[gpu]
#[derive(Clone, Copy, Default)]
struct Range {
    least: f32,
    greatest: f32,
}

#[gpu]
impl Range {
    fn include(&mut self, value: f32) {
        self.least = self.least.min(value);
        self.greatest = self
            .greatest
            .max(if value.is_nan() { f32::INFINITY } else { value });
    }

    /// The scale of the whole group, with its zero.
    fn scale(self, planes: usize) -> f32 {
        let least = across_row(self.least, f32::min);
        let greatest = across_row(self.greatest, f32::max);
        if !greatest.max(-least).is_finite() {
            return f32::NAN;
        }
        if planes == 2 {
            return greatest.max(-least) / (ZERO_OF_BYTES - 1) as f32;
        }
        let scale = greatest / 15.0 - least / 15.0;
        let zero = ((-least / scale).round_ties_even() as u32).min(15);
        f32::from_bits(scale.to_bits() & !15 | zero)
    }
}

#[gpu_kernel(
    block_size = 32,
    blocks = weights.scales.as_slice().len() / TILE_ROWS as usize,
    instances = [<f32, 1>, <f16, 1>, <bf16, 1>, <f32, 2>, <f16, 2>, <bf16, 2>],
)]
fn dequantise<T: Float, const PLANES: usize>(weights: Blocks<'_>, out: &mut [T], dense: Dense) {
    let block = block_idx_x() as usize;
    let scales: [f32; 2] = (weights.scales).load_vector(block * TILE_ROWS as usize + scale_index());
    #[unroll(1)]
    for step in 0..STEPS {
        let word =
            |plane: usize| weights.codes[(block * PLANES + plane) * PLANE_WORDS + word_index(step)];
        let words: [u32; PLANES] = array::from_fn(word);
        for nibble in 0..8 {
            let nibbles = words.map(|word| word >> (4 * nibble) & 15);
            let code = nibbles.iter().rev().fold(0, |high, low| high << 4 | low);
            let scale = scales[nibble % 2];
            if let Some(at) = dense.index(step, nibble) {
                out[at] = ((code as f32 - zero_of(scale, PLANES) as f32) * scale).cast();
            }
        }
    }
}
