//! The norms and the softmax of many short rows that follow one another with no gaps.
//!
//! Such a row has few whole vectors, or none. So a block copies a *tile* of many rows into shared memory
//! as one run of vectors. Teams of lanes take a row at a time from there, each lane a few neighbouring elements, and put
//! their results in a second tile, which leaves as vectors again.

use std::array;

use super::placement::{Placement, Run};
use super::segment::{ENOUGH_THREADS, Team, reduce_lanes};
use super::statistics::{Affine, Scaling, Share};
use super::vector_len;
use crate::ops::error::Check;
use crate::ops::{Matrix, MatrixMut, Result};
use crate::prelude::*;

#[gpu]
const BLOCK: u32 = 256;
/// The vectors of a tile that each thread copies.
#[gpu]
const COPIED: usize = 4;
/// A thread holds up to `GROUPS` groups of `GROUP` elements of a row, and skips the groups that it lacks.
#[gpu]
const GROUPS: usize = 4;
#[gpu]
const GROUP: usize = 4;
#[gpu]
const HELD: usize = GROUPS * GROUP;

/// Whether this kernel takes these matrices, and is the faster one for them.
pub(super) fn suits<T: Float>(x: Matrix<T>, y: Matrix<T>) -> bool {
    let (rows, columns) = (x.shape().rows, x.shape().columns);
    let is_aligned = x.is_aligned_to(16) && y.is_aligned_to(16);
    [x, y].iter().all(|it| it.shape().stride == columns)
        && columns < if is_aligned { 2 } else { 8 } * vector_len::<T>()
        && rows * columns >= ENOUGH_THREADS
}

pub(super) fn launch<T: Float>(
    check: Check,
    stream: &Stream,
    x: Matrix<T>,
    mut y: MatrixMut<T>,
    scaling: Scaling,
    affine: Option<Arg<Affine<T>>>,
) -> Result<()> {
    let (rows, columns) = (x.shape().rows, x.shape().columns);
    let team = columns.div_ceil(HELD).next_power_of_two();
    let teams = BLOCK as usize / team;
    let tile_len = BLOCK as usize * COPIED * vector_len::<T>();
    let tiling = Tiling {
        rows: check.narrow("the number of rows", rows)?,
        columns: columns as u32,
        tile_rows: (tile_len / columns / teams * teams) as u32,
        team: team as u32,
    };
    let of_y = Placement::of_output(&y);
    Ok(scale_tiles::select(vector_len::<T>()).launch_on(
        stream,
        tiling.rows.div_ceil(tiling.tile_rows),
        (&x.data(), Placement::of(x)),
        (&mut y.data_mut(), of_y),
        tiling,
        scaling,
        affine,
    )?)
}

#[gpu]
#[derive(Clone, Copy)]
struct Tiling {
    rows: u32,
    columns: u32,
    tile_rows: u32,
    /// The lanes that share a row, which are a power of two.
    team: u32,
}

#[gpu_kernel(block_size = BLOCK, min_blocks = 3, instances = [<f32, 4>, <f16, 8>, <bf16, 8>])]
fn scale_tiles<T: Float, const V: usize>(
    (x, of_x): (&[T], Placement),
    (y, of_y): (&mut [T], Placement),
    tiling: Tiling,
    scaling: Scaling,
    affine: Option<Affine<'_, T>>,
) {
    launch_dependents();
    let (columns, team) = (tiling.columns, Team::of_size(tiling.team));
    let top = block_idx_x() * tiling.tile_rows;
    let rows = min(tiling.tile_rows, tiling.rows - top);
    let len = rows * columns;
    let (x, y) = (of_x.run(x, top, 0, len), of_y.run_mut(y, top, 0, len));
    // Each tile starts as far past a vector's boundary as its run does, and has room after its end.
    let [inputs, results] = shared_mem![[[T; V]; BLOCK as usize * COPIED + HELD]; 2];
    let inputs = &mut inputs.as_flattened_mut()[x.lag::<V>(0) as usize..];
    let results = &mut results.as_flattened_mut()[y.lag::<V>(0) as usize..];
    grid_dependency_wait();
    copy::<T, V>(x.elements, x.with(&mut *inputs));

    // A thread has the same columns of each of its rows.
    let shift = team.size.trailing_zeros();
    let width = (columns + team.size - 1) >> shift;
    let left = min(team.member * width, columns);
    let mut own = Elements {
        team,
        count: min(width, columns - left),
        values: [[0.0; GROUP]; GROUPS],
    };
    let (mut gain, mut bias) = ([[1.0; GROUP]; GROUPS], [[0.0; GROUP]; GROUPS]);
    if let Some(affine) = affine {
        let gather = |row: &[T]| -> [[f32; GROUP]; GROUPS] {
            let element = |at: usize| row.get(left as usize + at).map_or(T::ZERO, |it| *it);
            array::from_fn(|group| array::from_fn(|i| element(group * GROUP + i).cast()))
        };
        gain = gather(affine.gain.0);
        bias = affine.bias.map_or(bias, |(bias, _)| gather(bias));
    }
    bar_sync();

    for first in (0..rows).step_by((BLOCK >> shift) as usize) {
        // A team past the last row repeats that row, since all lanes must join in the reductions.
        let row = first + (thread_idx_x() >> shift);
        let start = (min(row, rows - 1) * columns + left) as usize;
        let (from, to) = (&inputs[start..][..HELD], &mut results[start..][..HELD]);
        for_groups(own.count, |group| {
            own.values[group] = array::from_fn(|i| from[group * GROUP + i].cast());
        });
        let statistics = scaling.measure(&own, columns);
        let factor = scaling.factor(statistics, columns);
        let count = if row < rows { own.count } else { 0 };
        for_groups(count, |group| {
            let scaled = scaling.apply(own.values[group], statistics.centre, factor);
            for i in 0..GROUP {
                let result = fma(scaled[i], gain[group][i], bias[group][i]).cast();
                if ((group * GROUP + i) as u32) < count {
                    to[group * GROUP + i] = result;
                }
            }
        });
    }
    bar_sync();
    copy::<T, V>(&results[..len as usize], y);
}

/// Has the block copy a tile between two runs that are aligned alike.
#[gpu]
fn copy<T: Float, const V: usize>(from: &[T], to: Run<&mut [T]>) {
    let len = from.len() as u32;
    let span = to.span::<V>(len);
    let start_of = |k: usize| span.head + (thread_idx_x() + k as u32 * BLOCK) * V as u32;
    let vectors: [[u32; 4]; COPIED] = array::from_fn(|k| match start_of(k) < span.tail {
        true => reinterpret(from.load_vector::<V>(start_of(k))),
        false => [0; 4],
    });
    for at in span.others(len, thread_idx_x(), BLOCK) {
        to.elements[at] = from[at];
    }
    #[unroll]
    for (k, vector) in vectors.into_iter().enumerate() {
        if start_of(k) < span.tail {
            (to.elements).store_vector::<V>(start_of(k), reinterpret(vector));
        }
    }
}

/// Visits the groups that hold any of a thread's first `count` elements.
#[gpu]
fn for_groups(count: u32, mut visit: impl FnMut(usize)) {
    #[unroll]
    for group in 0..GROUPS {
        if (group * GROUP) as u32 >= count {
            break;
        }
        visit(group);
    }
}

/// One thread's share of a row, which is the first `count` of the values.
#[gpu]
struct Elements {
    team: Team,
    count: u32,
    values: [[f32; GROUP]; GROUPS],
}

#[gpu]
impl Share for Elements {
    fn reduce(
        &self,
        empty: f32,
        fold: impl Fn(f32, f32) -> f32,
        combine: impl Fn(f32, f32) -> f32,
    ) -> f32 {
        let mut own = empty;
        for_groups(self.count, |group| {
            for i in 0..GROUP {
                let folded = fold(own, self.values[group][i]);
                own = if ((group * GROUP + i) as u32) < self.count {
                    folded
                } else {
                    own
                };
            }
        });
        reduce_lanes(own, self.team.size, combine)
    }
}
