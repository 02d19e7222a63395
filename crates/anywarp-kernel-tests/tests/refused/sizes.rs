//! `launch` never guesses how much to start.

#![allow(unused)]

use anywarp::prelude::*;

#[gpu_kernel]
mod kernels {
    fn index() -> u32 {
        block_idx_x() * block_dim_x() + thread_idx_x()
    }

    #[gpu_kernel(block_size = 32)]
    pub fn add_position(x: &mut [u32], pos: u32) {
        if let Some(x) = x.get_mut(index()) {
            *x += pos;
        }
    }

    #[gpu_kernel(block_size = 32)]
    pub fn mask(x: &mut [u32], pos: u32) {
        x[index()] = if index() < pos { 1 } else { 0 };
    }

    #[gpu_kernel(block_size = 32)]
    pub fn inclusive(x: &mut [u32], last: u32) {
        if index() <= last {
            x[index()] = 0;
        }
    }

    #[gpu_kernel(block_size = 32)]
    pub fn square(x: &mut [u32], side: u32) {
        if index() < side * side {
            x[index()] = 0;
        }
    }

    #[gpu_kernel(block_size = 32)]
    pub fn row_per_block(x: &mut [u32], rows: u32) {
        if block_idx_x() < rows {
            x[index()] = 0;
        }
    }

    #[gpu_kernel(block_size = 32)]
    pub fn several(x: &mut [u32], rows: u32, columns: u32) {}

    #[gpu_kernel(block_size = 32)]
    pub fn none(x: &mut [u32]) {}
}

fn launch_all(device: &Device, x: &mut Buffer<u32>) {
    kernels::add_position::launch(device, x, 5);
    kernels::mask::launch(device, x, 5);
    kernels::inclusive::launch(device, x, 5);
    kernels::square::launch(device, x, 5);
    kernels::row_per_block::launch(device, x, 5);
    kernels::several::launch(device, x, 5, 5);
    kernels::none::launch(device, x);
}

fn main() {}
