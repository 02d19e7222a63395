//! Our own KV kernels on the CPU device.

use anyhow::Result;
use anywarp::CheckLevel;
use anywarp::kv::{self, Cache, Dtype, Layout, Shape};

use crate::{least_times, ours, print_figures, print_row};

const SHAPE: Shape = Shape {
    layers: 32,
    parts: 2,
    heads: 8,
    block_size: 16,
    head_dim: 128,
    dtype: Dtype::Bf16,
};

/// Prints the speed of a permutation, and of one that also transposes.
pub(crate) fn run(rounds: u32, scale: f64, check: CheckLevel) -> Result<()> {
    let device = ours::device(check)?;
    let blocks = (16.0 * scale).ceil() as usize;
    let bytes = blocks * SHAPE.block_bytes();
    let pool = device.alloc_from(&vec![1u8; bytes])?;
    let mut out = device.alloc_zeros::<u8>(bytes)?;
    println!("checks {check}, {} MiB\n", bytes >> 20);
    print_row("from", &["ms", "GB/s"]);
    for (name, layout) in [("NHD", Layout::BLOCKS_NHD), ("paged", Layout::VLLM_PAGED)] {
        let mut copy = || {
            let src = Cache::new(layout, SHAPE, blocks, [&pool])?;
            let dst = Cache::new(Layout::UNIVERSAL, SHAPE, blocks, [&mut out])?;
            kv::copy(&device, src, dst)?;
            Ok(device.synchronize()?)
        };
        let [seconds] = least_times(rounds, [&mut copy])?;
        print_figures(name, &[seconds * 1e3, bytes as f64 / seconds / 1e9]);
    }
    Ok(())
}
