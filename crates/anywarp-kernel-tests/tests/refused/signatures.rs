//! Attributes and signatures.

#![allow(unused)]

use anywarp::prelude::*;

#[gpu_kernel]
fn no_block_size(n: u32) {}

#[gpu_kernel(block_size = (64, 32))]
fn block_too_large(n: u32) {}

#[gpu_kernel(block_size = 32, grid = 4)]
fn unknown_option(n: u32) {}

#[gpu_kernel(block_size = 32)]
fn returns(n: u32) -> u32 {
    n
}

#[gpu_kernel(block_size = 32)]
fn single_reference(y: &mut f32, n: u32) {}

#[gpu_kernel(block_size = 32)]
fn no_instances<T: Number>(y: &mut [T], n: u32) {}

#[gpu_kernel(block_size = 32, instances = [<&[f32]>])]
fn by_a_reference<T>(y: &mut [f32], n: u32) {}

fn main() {}
