//! Names that mean something which the macro cannot see must not be taken for something else.

#![allow(unused)]

use anywarp::prelude::*;

const limit: u32 = 3;

fn exp(x: f32) -> f32 {
    1.0 + x
}

trait Shrink {
    fn abs(self) -> Self;
}

#[gpu_kernel(block_size = 32)]
fn not_our_exp(x: &[f32], y: &mut [f32], n: u32) {
    y[0] = exp(x[0]);
}

#[gpu_kernel(block_size = 32)]
fn not_a_binding(x: &[f32], y: &mut [f32], n: u32) {
    match n {
        limit => y[0] = 1.0,
        _ => y[0] = 2.0,
    }
}

#[gpu_kernel(block_size = 32, instances = [<f32>])]
fn not_our_trait<T: Number + Shrink>(y: &mut [T], n: u32) {
    y[0] = y[0].abs();
}

#[gpu_kernel]
mod hidden_impls {
    #[derive(Clone, Copy)]
    pub struct Angle(pub u32);

    pub struct Guard<'a>(pub &'a mut u32);

    #[gpu_kernel(block_size = 32)]
    fn not_derived(y: &mut [bool], n: u32) {
        y[0] = Angle(n) == Angle(0);
    }

    #[gpu_kernel(block_size = 32)]
    fn never_dropped(y: &mut [u32], n: u32) {
        let guard = Guard(&mut y[0]);
    }
}

impl PartialEq for hidden_impls::Angle {
    fn eq(&self, other: &Self) -> bool {
        self.0 % 360 == other.0 % 360
    }
}

impl Drop for hidden_impls::Guard<'_> {
    fn drop(&mut self) {
        *self.0 = 1;
    }
}

mod renamed {
    use anywarp::prelude::{bf16 as f16, gpu_kernel};

    #[gpu_kernel(block_size = 32)]
    fn not_our_f16(x: &[f16], y: &mut [f32], n: u32) {
        y[0] = x[0].to_f32();
    }
}

fn main() {}
