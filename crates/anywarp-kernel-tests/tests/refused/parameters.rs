//! Parameters that the host could not pass as the kernel would read them.

#![allow(unused)]

use anywarp::prelude::*;

#[gpu_kernel]
mod kernels {
    pub struct Unordered(u8, u32);

    #[repr(C)]
    pub struct Padded(u8, u32);

    #[repr(C, packed)]
    pub struct Packed(u8, u32);

    pub struct Pair<T>(T, T);

    pub type Row<'a> = &'a [f32];

    #[gpu_kernel(block_size = 1, blocks = 1)]
    fn unordered(x: &[Unordered]) {}

    #[gpu_kernel(block_size = 1, blocks = 1)]
    fn padded(x: &[Padded]) {}

    #[gpu_kernel(block_size = 1, blocks = 1)]
    fn packed(x: Packed) {}

    #[gpu_kernel(block_size = 1, blocks = 1)]
    fn options(x: &[Option<u32>]) {}

    #[gpu_kernel(block_size = 1, blocks = 1)]
    fn no_lifetime(x: Pair<&[f32]>) {}

    #[gpu_kernel(block_size = 1, blocks = 1)]
    fn alias(x: Option<Row>) {}

    #[gpu_kernel(block_size = 1, blocks = 1)]
    fn inner_table(x: Option<&[&[f32]]>) {}

    #[gpu_kernel(block_size = 1, blocks = 1)]
    fn reordered_table(x: &mut [&mut [f32]]) {
        x.swap(0, 1);
    }
}

#[gpu_kernel]
mod valid {
    #[repr(C)]
    #[derive(Clone, Copy)]
    pub struct NotPod(pub u32);

    pub struct Halves<'a> {
        pub from: &'a [f32],
        pub to: &'a mut [f32],
    }

    #[gpu_kernel(block_size = 1, blocks = 1)]
    pub fn not_pod(x: &[NotPod]) {}

    #[gpu_kernel(block_size = 1, blocks = 1)]
    pub fn copy(halves: Halves<'_>) {}
}

fn aliased(device: &Device, x: &mut Buffer<f32>) {
    valid::copy::launch(device, Arg::<valid::Halves> { from: x, to: x });
}

fn main() {}
