//! Every error of a kernel is shown in one build, and none that only follows from another.
//!
//! `tests/it/advice.rs` takes each piece of advice.

#![allow(unused)]

use anywarp::prelude::*;

const SCALE: f32 = 2.0;

fn rows_of(x: &[f32]) -> &[f32] {
    x
}

trait Weight {
    fn widen(self) -> f32;
}

#[gpu]
trait Halve {
    fn halve(self) -> Self;
}

impl Halve for f32 {
    fn halve(self) -> Self {
        self * 0.5
    }
}

#[gpu]
fn halved<T: Halve>(x: T) -> T {
    x.halve()
}

#[gpu_kernel(block_size = 32, blocks = 1)]
fn while_typing(x: &[f32], y: &mut [f32], n: u32) {
    fn wide_product(a: u32, b: u32) -> u32 {
        ((a as u128 * b as u128) >> 32) as u32
    }

    let scale = SCALE * 3.0;
    let list = vec![x[0], x[1]];
    for (i, value) in rows_of(x).iter().enumerate() {
        y[i] = value * scale.sqrt() + list[1] + halved(x[i]);
        let letter = 'a';
        y[n] += x.get(n).map_or(0.0, |it| it * letter as u32 as f32);
    }
    y[wide_product(n, n)] += 1.0;
}

#[gpu_kernel(block_size = 48, blocks = 1)]
fn while_lowering(x: &[f32], y: &mut [f32], n: u32) {
    let tile = shared_mem![f32; 8];
    let chosen = if n > 0 { x } else { tile };
    let first = chosen[0];
    if thread_idx_x() == 1 {
        println!("{}", x[0]);
    }
    let mut count = 0u32;
    atomic_add(&mut count, 1);
    y[thread_idx_x()] = first + count as f32;
    y[thread_idx_x()] += warp_reduce_sum(1.0);
}

#[gpu_kernel(block_size = 48, blocks = 1)]
fn at_both_stages(x: &[f32], y: &mut [f32]) {
    fn total(x: f32) -> f32 {
        let letter = 'a';
        warp_reduce_sum(x)
    }

    let mut sums = [0.0; 2];
    let scale = SCALE * x[0];
    sums[0] += scale;
    let mut count = 0u32;
    atomic_add(&mut count, 1);
    for i in 0..2 {
        y[i] = rows_of(x)[i] + sums[i];
        println!("{}", x[i]);
    }
    y[2] = total(x[2]);
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn in_the_signature(scale: &f32, pairs: &[(u32, u32)], y: &mut [f32]) {
    y[pairs[0].1] = scale * SCALE;
}

#[gpu_kernel(block_size = 1, blocks = 1, instances = [<f32>])]
fn in_a_bound<W: Weight + Number>(w: &[W], y: &mut [f32]) {
    y[0] = w[0].widen();
}

fn launch(device: &Device, x: &Buffer<f32>, y: &mut Buffer<f32>) -> anywarp::Result<()> {
    while_typing::launch(device, x, y, 1)?;
    while_lowering::launch(device, x, y, 1)?;
    in_the_signature::launch(device, 1.0, x, y)?;
    in_a_bound::launch(device, x, y)
}

fn main() {}
