//! Rotary position embeddings.

use std::f64::consts::TAU;

use super::placement::{narrowed, widened};
use super::vector_len;
use crate::AsStream;
use crate::kernel::Readable;
use crate::ops::error::Check;
use crate::ops::{Matrix, MatrixMut, Result};
use crate::prelude::*;

#[gpu]
const BLOCK: u32 = 256;

/// The frequencies of a rotary embedding.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rope {
    /// How many elements of a head are turned, which is usually all. There is a frequency for each pair.
    pub dim: usize,
    /// Pair `i` turns by `base` to the power of `-2 * i / dim` radians for each position. It is
    /// `rope_theta` in a Hugging Face configuration.
    pub base: f64,
    /// How the low frequencies are slowed for a longer context, if they are.
    pub scaling: Option<Llama3Scaling>,
}

/// The `rope_scaling` of type `llama3`, which Llama 3.1 and later have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Llama3Scaling {
    /// What the low frequencies are divided by.
    pub factor: f64,
    /// A frequency is low if it makes fewer turns than this in the original context.
    pub low_frequency_factor: f64,
    /// A frequency that makes more turns than this is kept. Those in between are blended.
    pub high_frequency_factor: f64,
    /// The length of the original context, `original_max_position_embeddings`.
    pub original_positions: usize,
}

impl Rope {
    /// The radians by which each pair turns from one position to the next.
    pub fn frequencies(&self) -> Vec<f64> {
        let plain =
            (0..self.dim / 2).map(|pair| self.base.powf(-2.0 * pair as f64 / self.dim as f64));
        plain
            .map(|frequency| {
                self.scaling
                    .map_or(frequency, |it| it.applied_to(frequency))
            })
            .collect()
    }

    /// The table that [`rope`] takes, to be uploaded once. It has a row of `dim` numbers for each
    /// position: the cosine of each pair's angle, and then the sine of each.
    pub fn rotations(&self, positions: usize) -> Vec<f32> {
        let frequencies = self.frequencies();
        let mut table = Vec::with_capacity(positions * self.dim);
        for position in 0..positions {
            let angles = frequencies.iter().map(|it| it * position as f64);
            table.extend(angles.clone().map(|angle| angle.cos() as f32));
            table.extend(angles.map(|angle| angle.sin() as f32));
        }
        table
    }
}

impl Llama3Scaling {
    fn applied_to(self, frequency: f64) -> f64 {
        let turns = self.original_positions as f64 * frequency / TAU;
        let (low, high) = (self.low_frequency_factor, self.high_frequency_factor);
        let kept = match turns {
            _ if turns <= low => 0.0,
            _ if turns >= high => 1.0,
            _ => (turns - low) / (high - low),
        };
        frequency * (kept + (1.0 - kept) / self.factor)
    }
}

/// Which two elements of a head are turned together.
#[gpu]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    /// Element `i` and element `i + dim / 2`, as in transformers' Llama and in GPT-NeoX.
    Halves,
    /// Element `2 * i` and the next, as in Meta's Llama and in GPT-J.
    Neighbours,
}

/// Turns the heads in each row of `x`, in place, by the rotations of that row's position.
///
/// `rotations` is a table such as [`Rope::rotations`] gives. If its rows are shorter than `head_dim`,
/// the rest of each head stays as it is. A position that the table lacks is a kernel's panic.
pub fn rope<T: Float>(
    on: &(impl AsStream + ?Sized),
    rotations: Matrix<f32>,
    positions: &impl Readable<u32>,
    mut x: MatrixMut<T>,
    head_dim: usize,
    pairing: Pairing,
) -> Result<()> {
    let check = Check("rope");
    let (shape, dim) = (x.shape(), rotations.shape().columns);
    check.size(
        "the number of positions",
        positions.as_slice().len(),
        shape.rows,
    )?;
    check.that(
        head_dim > 0 && shape.columns.is_multiple_of(head_dim),
        || {
            format!(
                "{} columns are no whole number of heads of {head_dim}",
                shape.columns
            )
        },
    )?;
    check.that(dim.is_multiple_of(2) && dim <= head_dim, || {
        format!("a row of rotations must be even and at most {head_dim} long, but has {dim}")
    })?;
    if shape.is_empty() || dim == 0 {
        return Ok(());
    }
    let fits = |vector: usize| {
        x.as_matrix().is_aligned_to(vector * size_of::<T>())
            && rotations.is_aligned_to(usize::min(16, vector * size_of::<f32>()))
            && [head_dim, dim / 2]
                .iter()
                .all(|it| it.is_multiple_of(vector))
    };
    // A thread that moves less at a time needs more loads in flight.
    let choices = [(vector_len::<T>(), 2), (vector_len::<T>() / 4, 8)];
    let (vector, own_heads) = choices.into_iter().find(|it| fits(it.0)).unwrap_or((1, 8));

    let heads = check.narrow("the number of columns", shape.columns)? / head_dim as u32;
    let threads = shape.rows * (heads as usize).div_ceil(own_heads) * (dim / 2 / vector);
    let geometry = Geometry {
        stride: shape.stride,
        table_stride: rotations.shape().stride,
        table_rows: rotations.shape().rows,
        heads,
        head_dim: head_dim as u32,
        pairs: dim as u32 / 2,
        pairing,
    };
    let threads = check.narrow("the number of threads", threads)?;
    let (table, x) = (&rotations.data(), &mut x.data_mut());
    Ok(turn_pairs::select(vector, own_heads).launch(on, table, positions, x, geometry, threads)?)
}

#[gpu]
#[derive(Clone, Copy)]
struct Geometry {
    stride: usize,
    table_stride: usize,
    table_rows: usize,
    heads: u32,
    head_dim: u32,
    /// The pairs that are turned in each head.
    pairs: u32,
    pairing: Pairing,
}

/// Each thread turns `V` pairs in each of `HEADS` heads of one row, with the same rotations.
#[gpu_kernel(
    block_size = BLOCK,
    threads = threads,
    instances = [
        <f32, 4, 2>, <f16, 8, 2>, <bf16, 8, 2>,
        <f32, 1, 8>, <f16, 2, 8>, <bf16, 2, 8>, <f16, 1, 8>, <bf16, 1, 8>,
    ],
)]
fn turn_pairs<T: Float, const V: usize, const HEADS: usize>(
    table: &[f32],
    positions: &[u32],
    x: &mut [T],
    geometry: Geometry,
    threads: u32,
) {
    launch_dependents();
    let Geometry {
        heads,
        head_dim,
        pairs,
        pairing,
        ..
    } = geometry;
    let thread = block_idx_x() * BLOCK + thread_idx_x();
    let (in_head, groups) = (pairs / V as u32, heads.div_ceil(HEADS as u32));
    let (pair, group) = (thread % in_head * V as u32, thread / in_head);
    let (row, first_head) = (group / groups, group % groups * HEADS as u32);
    let offsets = match pairing {
        Pairing::Halves => [pair, pair + pairs],
        Pairing::Neighbours => [2 * pair, 2 * pair + V as u32],
    };
    grid_dependency_wait();
    if thread >= threads {
        return;
    }
    let x = &mut x[row as usize * geometry.stride..][..heads * head_dim];
    let position = positions[row] as usize;
    // A thread with too few heads loads its last one again, so that no branch parts the loads.
    let start_of = |k: usize| min(first_head + k as u32, heads - 1) * head_dim;
    let loaded: [[[T; V]; 2]; HEADS] =
        std::array::from_fn(|k| offsets.map(|offset| x.load_vector(start_of(k) + offset)));
    assert!(
        position < geometry.table_rows,
        "a position is past the table of rotations"
    );
    let table = &table[position * geometry.table_stride..];
    let [cos, sin] = [pair, pairs + pair].map(|at| table.load_vector::<V>(at));

    for (k, vectors) in loaded.into_iter().enumerate() {
        let mut values = vectors.map(widened);
        match pairing {
            Pairing::Halves => turn(&mut values, cos, sin, |i| [i, i + V]),
            Pairing::Neighbours => turn(&mut values, cos, sin, |i| [2 * i, 2 * i + 1]),
        }
        if first_head + (k as u32) < heads {
            for (offset, vector) in offsets.into_iter().zip(values) {
                x.store_vector(start_of(k) + offset, narrowed(vector));
            }
        }
    }
}

/// `members` gives the places of a pair's elements, counting through both vectors.
#[gpu]
fn turn<const V: usize>(
    values: &mut [[f32; V]; 2],
    cos: [f32; V],
    sin: [f32; V],
    members: impl Fn(usize) -> [usize; 2],
) {
    #[unroll]
    for i in 0..V {
        let [first, second] = members(i);
        let (a, b) = (values[first / V][first % V], values[second / V][second % V]);
        values[first / V][first % V] = fma(a, cos[i], -b * sin[i]);
        values[second / V][second % V] = fma(b, cos[i], a * sin[i]);
    }
}
