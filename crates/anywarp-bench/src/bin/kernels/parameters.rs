//! Kernels whose parameters are structs, enums and slices of structs or of slices.

use anyhow::Result;
use anywarp::kernel::SliceTable;
use anywarp::prelude::*;
use anywarp::{Dims, Module};
use bytemuck::{Pod, Zeroable};

use crate::{Bench, random};

static TWINS: Module = Module::new(
    "parameter_twins",
    &[include_str!("../../../ptx/sm_90/parameter_twins.ptx")],
);

#[gpu]
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Block {
    scale: f16,
    nibbles: [u8; 16],
}

#[gpu]
struct Matrix<'a> {
    blocks: &'a [Block],
    row_blocks: u32,
}

#[gpu]
#[expect(dead_code, reason = "the kernel must still choose")]
enum Activation {
    Identity,
    Leaky(f32),
}

/// `x` is transposed, so that a warp reads neighbouring elements of it.
#[gpu_kernel(block_size = 256, blocks = y.len() / 8)]
fn q4_0_gemv(
    matrix: Matrix,
    x: &[f32],
    bias: Option<&[f32]>,
    activation: Activation,
    y: &mut [f32],
) {
    let (row, len) = (block_idx_x() * 8 + warp_idx(), matrix.row_blocks);
    let blocks = &matrix.blocks[row as usize * len as usize..][..len];
    let mut sum = 0.0;
    for at in (lane_idx()..len).step_by(32) {
        let block = blocks[at];
        let mut dot = 0.0;
        #[unroll]
        for i in 0..16u32 {
            let nibbles = i32::from(block.nibbles[i]);
            dot = fma(((nibbles & 15) - 8) as f32, x[i * len + at], dot);
            dot = fma(((nibbles >> 4) - 8) as f32, x[(i + 16) * len + at], dot);
        }
        sum = fma(block.scale.to_f32(), dot, sum);
    }
    let mut sum = warp_reduce_sum(sum);
    if lane_idx() == 0 {
        sum += bias.map_or(0.0, |bias| bias[row]);
        y[row] = match activation {
            Activation::Identity => sum,
            Activation::Leaky(slope) => sum.max(sum * slope),
        };
    }
}

#[gpu]
#[repr(C, align(16))]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Particle {
    position: [f32; 3],
    mass: f32,
    velocity: [f32; 3],
    charge: f32,
}

#[gpu_kernel(block_size = 256, threads = to.len())]
fn particles(from: &[Particle], to: &mut [Particle], step: f32) {
    let i = block_idx_x() * 256 + thread_idx_x();
    let mut particle = from[i];
    for axis in 0..3 {
        particle.position[axis] = fma(particle.velocity[axis], step, particle.position[axis]);
    }
    to[i] = particle;
}

#[gpu_kernel(block_size = 256, threads = y.len())]
fn experts(table: &[&[f32]], y: &mut [f32]) {
    let i = block_idx_x() * 256 + thread_idx_x();
    y[i] = table.iter().map(|expert| expert[i]).sum();
}

/// Our time over nvcc's, for each kernel.
pub(crate) fn against_nvcc(bench: &Bench) -> Result<Vec<f64>> {
    let (device, n) = (&bench.device, bench.options.elements);
    // Repeating a little randomness keeps an unoptimised build of the host quick.
    let x = device.alloc_from(&random::<f32>(65_536).repeat(n as usize / 65_536))?;

    let (row_blocks, rows) = (128u32, n / 1024);
    let block = |_| Block {
        scale: f16::from_f32(fastrand::f32()),
        nibbles: fastrand::u128(..).to_le_bytes(),
    };
    let blocks = device
        .alloc_from(&Vec::from_iter((0..64 * row_blocks).map(block)).repeat(rows as usize / 64))?;
    let matrix = Arg::<Matrix> {
        blocks: &blocks,
        row_blocks,
    };
    let gemv = bench.compare_with_twin_in(
        &TWINS,
        "q4_0_gemv",
        rows,
        Dims::new(rows / 8, 256),
        |y| q4_0_gemv::launch(device, matrix, &x, Some(&x), Activation::Leaky(0.5), y),
        |args, y| {
            args.value([blocks.address(), row_blocks.into()]);
            args.value(x.address())
                .value(x.address())
                .value(1u8)
                .value(0.5f32)
                .value(y);
        },
    )?;

    let particles = bench.compare_with_twin_in::<f32>(
        &TWINS,
        "particles",
        n,
        Dims::covering(n / 8, 256),
        |y| {
            particles::launch(
                device,
                &x.slice(..).cast(),
                &mut y.slice_mut(..).cast(),
                0.1,
            )
        },
        |args, y| _ = args.value(x.address()).value(y).value(0.1f32),
    )?;

    let table = SliceTable::new(device, x.slice(..).chunks(n as usize / 8))?;
    let addresses = device.alloc_from(&Vec::from_iter(table.iter().map(|it| it.address())))?;
    let experts = bench.compare_with_twin_in(
        &TWINS,
        "experts",
        n / 8,
        Dims::covering(n / 8, 256),
        |y| experts::launch(device, &table, y),
        |args, y| _ = args.value(addresses.address()).value(8u32).value(y),
    )?;
    Ok(vec![gemv, particles, experts])
}
