//! Kernels that are generic over traits, beside C++ templates that do the same.

use std::ops::Index;

use anyhow::Result;
use anywarp::prelude::*;
use anywarp::{Dims, Module};

use crate::{Bench, random};

static TWINS: Module = Module::new(
    "trait_twins",
    &[include_str!("../../../ptx/sm_90/trait_twins.ptx")],
);

/// The columns of the matrices.
const WIDTH: u32 = 4096;
const ROUNDS: u32 = 256;

#[gpu]
trait Polynomial {
    const COEFFICIENTS: [f32; 4];

    fn at(x: f32) -> f32 {
        let terms = Self::COEFFICIENTS.into_iter();
        terms.reduce(|sum, it| fma(sum, x, it)).unwrap_or(0.0)
    }
}

#[gpu]
struct Contraction;

#[gpu]
impl Polynomial for Contraction {
    const COEFFICIENTS: [f32; 4] = [0.125, -0.25, 0.5, 0.25];
}

#[gpu_kernel(block_size = 256, threads = y.len(), instances = [<Contraction>])]
fn iterate<P: Polynomial>(x: &[f32], y: &mut [f32], rounds: u32) {
    let i = block_idx_x() * 256 + thread_idx_x();
    y[i] = (0..rounds).fold(x[i], |value, _| P::at(value));
}

#[gpu]
trait Reduction {
    type State: Copy;
    const START: Self::State;

    fn add(state: Self::State, value: f32) -> Self::State;

    fn finish_in_warp(state: Self::State, count: u32) -> f32;
}

#[gpu]
struct Variance;

#[gpu]
impl Reduction for Variance {
    type State = (f32, f32);
    const START: (f32, f32) = (0.0, 0.0);

    fn add((sum, squares): (f32, f32), value: f32) -> (f32, f32) {
        (sum + value, fma(value, value, squares))
    }

    fn finish_in_warp((sum, squares): (f32, f32), count: u32) -> f32 {
        let mean = warp_reduce_sum(sum) / count as f32;
        fma(-mean, mean, warp_reduce_sum(squares) / count as f32)
    }
}

#[gpu_kernel(block_size = 256, blocks = y.len() / 8, instances = [<Variance>])]
fn reduce_rows<R: Reduction>(x: &[f32], y: &mut [f32], width: u32) {
    let row = block_idx_x() * 8 + warp_idx();
    let values = (lane_idx()..width)
        .step_by(32)
        .map(|at| x[row * width + at]);
    let result = R::finish_in_warp(values.fold(R::START, R::add), width);
    if lane_idx() == 0 {
        y[row] = result;
    }
}

#[gpu]
struct Image<'a> {
    pixels: &'a [f32],
    width: u32,
}

#[gpu]
impl Index<(u32, u32)> for Image<'_> {
    type Output = f32;

    fn index(&self, (row, column): (u32, u32)) -> &f32 {
        &self.pixels[(row * self.width + column) as usize]
    }
}

/// Each output is the sum of the 5 by 5 pixels from its own on.
#[gpu_kernel(block_size = 256, threads = y.len())]
fn box_filter(image: Image, y: &mut [f32]) {
    let i = block_idx_x() * 256 + thread_idx_x();
    let (row, column) = (i / image.width, i % image.width);
    let mut sum = 0.0;
    for down in 0..5 {
        for across in 0..5 {
            sum += image[(row + down, column + across)];
        }
    }
    y[i] = sum;
}

/// Our time over nvcc's, for each kernel.
pub(crate) fn against_nvcc(bench: &Bench) -> Result<Vec<f64>> {
    let (device, n) = (&bench.device, bench.options.elements);
    let x = device.alloc_from(&random::<f32>(65_536).repeat(n as usize / 65_536))?;
    let image = Arg::<Image> {
        pixels: &x,
        width: WIDTH,
    };
    Ok(vec![
        bench.compare_with_twin_in(
            &TWINS,
            "iterate",
            n / 16,
            Dims::covering(n / 16, 256),
            |y| iterate::launch::<Contraction>(device, &x, y, ROUNDS),
            |args, y| _ = args.value(x.address()).value(y).value(ROUNDS),
        )?,
        bench.compare_with_twin_in(
            &TWINS,
            "reduce_rows",
            n / WIDTH,
            Dims::new(n / WIDTH / 8, 256),
            |y| reduce_rows::launch::<Variance>(device, &x, y, WIDTH),
            |args, y| _ = args.value(x.address()).value(y).value(WIDTH),
        )?,
        bench.compare_with_twin_in(
            &TWINS,
            "box_filter",
            n / 4,
            Dims::covering(n / 4, 256),
            |y| box_filter::launch(device, image, y),
            |args, y| _ = args.value([x.address(), WIDTH.into()]).value(y),
        )?,
    ])
}
