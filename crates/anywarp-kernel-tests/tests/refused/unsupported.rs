//! Valid Rust that GPU code lacks. Each error says what to write.

#![allow(unused)]

use anywarp::prelude::*;

const SCALE: f32 = 2.0;

fn square(x: f32) -> f32 {
    x * x
}

#[gpu_kernel(block_size = 32)]
fn outer_constant(x: &[f32], y: &mut [f32], n: u32) {
    y[0] = SCALE;
}

#[gpu_kernel(block_size = 32)]
fn outer_function(x: &[f32], y: &mut [f32], n: u32) {
    y[0] = square(x[0]);
}

#[gpu_kernel(block_size = 32)]
fn closure_with_state(x: &[f32], y: &mut [f32], mut n: u32) {
    let mut count = move || n += 1;
}

#[gpu_kernel(block_size = 32)]
fn missing_adapter(x: &[f32], y: &mut [f32], n: u32) {
    y[0] = x.iter().size_hint().0 as f32;
}

#[gpu_kernel(block_size = 32)]
fn reversed_without_end(x: &[f32], y: &mut [f32], n: u32) {
    y[0] = std::iter::repeat(x[0]).next_back().unwrap();
}

#[gpu_kernel(block_size = 32)]
fn unrolled_by_zero(x: &[f32], y: &mut [f32], n: u32) {
    #[unroll(0)]
    for i in 0..n {
        y[i] = x[i];
    }
}

#[gpu_kernel(block_size = 32)]
fn chosen_closure(x: &[f32], y: &mut [f32], n: u32) {
    let step: fn(f32) -> f32 = if n > 0 { |v| v + 1.0 } else { |v| v - 1.0 };
    y[0] = step(x[0]);
}

#[gpu_kernel(block_size = 32, instances = [<6>])]
fn false_for_this_instance<const N: usize>(y: &mut [f32], n: u32) {
    const { assert!(N % 4 == 0, "N must be a multiple of 4") };
}

#[gpu_kernel(block_size = 32)]
fn conditional_in_disguise(y: &mut [f32], n: u32) {
    #[cfg_attr(all(), cfg(any()))]
    let n = 0;
}

#[gpu_kernel(block_size = 32)]
fn wide_integer(x: &[f32], y: &mut [f32], n: u32) {
    let wide = n as u128;
}

#[gpu_kernel(block_size = 32)]
fn allocation(x: &[f32], y: &mut [f32], n: u32) {
    let list = vec![n];
}

#[gpu_kernel(block_size = 32)]
fn conditional(x: &[f32], y: &mut [f32], n: u32) {
    #[cfg(debug_assertions)]
    let n = 0;
}

#[gpu_kernel(block_size = 32)]
fn recursion(x: &[f32], y: &mut [f32], n: u32) {
    fn depth(n: u32) -> u32 {
        if n == 0 { 0 } else { 1 + depth(n - 1) }
    }
    y[depth(n)] = 0.0;
}

#[gpu_kernel(block_size = 32)]
fn float_format(x: &[f32], y: &mut [f32], n: u32) {
    println!("{}", x[0]);
}

#[gpu_kernel(block_size = 32)]
fn unknown_length(x: &[f32], y: &mut [f32], n: u32) {
    #[unroll]
    for i in 0..n {}
}

#[gpu_kernel(block_size = 32)]
fn too_much_shared(x: &[f32], y: &mut [f32], n: u32) {
    let tile = shared_mem![f32; 100_000];
}

#[gpu_kernel(block_size = 32)]
fn atomic_on_a_variable(x: &[f32], y: &mut [f32], n: u32) {
    let mut count = 0u32;
    atomic_add(&mut count, 1);
}

#[gpu_kernel(block_size = 32)]
fn two_kinds_of_memory(x: &[f32], y: &mut [f32], n: u32) {
    let tile = shared_mem![f32; 8];
    let either = if n > 0 { y } else { tile };
}

#[gpu_kernel(block_size = 48)]
fn partial_warp(y: &mut [f32], n: u32) {
    y[0] = warp_reduce_sum(1.0);
}

#[gpu_kernel(block_size = 32)]
fn repointed_under_a_closure(x: &[f32], y: &mut [f32], n: u32) {
    let mut state = (0.0, x);
    let mut add = || state.0 += state.1[0];
    state.1 = &x[1..];
    add();
}

#[gpu_kernel(block_size = 32)]
fn configured(y: &mut [bool]) {
    y[0] = cfg!(unix);
}

#[gpu_kernel(block_size = 32)]
fn reinterpreted(x: &[u8]) {
    let words = unsafe { x.align_to::<u32>() };
}

fn main() {}
