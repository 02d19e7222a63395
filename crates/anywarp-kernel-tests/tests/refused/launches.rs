//! Launches are typed.

#![allow(unused)]

use anywarp::prelude::*;

#[gpu_kernel(block_size = 32, threads = n, instances = [<f32>])]
fn copy<T: Number>(x: &[T], y: &mut [T], n: u32) {
    y[0] = x[0];
}

#[gpu_kernel(block_size = 32, threads = n)]
unsafe fn trusting(y: &mut [f32], n: u32) {
    unsafe { *y.get_unchecked_mut(n) = 0.0 };
}

fn immutable_output(device: &Device, x: &Buffer<f32>, y: &Buffer<f32>) {
    copy::launch(device, x, y, 1);
}

fn aliased(device: &Device, x: &mut Buffer<f32>) {
    copy::launch(device, x, x, 1);
}

fn unlisted(device: &Device, x: &Buffer<f64>, y: &mut Buffer<f64>) {
    copy::launch::<f64>(device, x, y, 1);
}

fn unvouched(device: &Device, y: &mut Buffer<f32>) {
    trusting::launch(device, y, 1);
}

fn main() {}
