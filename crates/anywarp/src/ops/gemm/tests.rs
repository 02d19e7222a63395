//! Every kernel and tile, on so few multiprocessors that a block takes several tiles. Through `gemm`,
//! a device reaches only some kernels, and most tiles need products too large for the CPU device.

use super::choice::Room;
use super::epilogue::{Destination, unchanged};
use super::hopper::Tiling;
use super::problem::{Format, HasFormat, Layout, Operand, Problem};
use super::raster::{Divisor, Raster};
use super::{Kernel, skinny};
use crate::Result;
use crate::prelude::*;

const SHAPE: [u32; 3] = [264, 528, 272];

/// Small whole numbers, which every type multiplies and adds exactly.
fn value(outer: u32, term: u32) -> i32 {
    ((outer % 7 * term + outer / 7) % 5) as i32 - 2
}

fn layout(rows: u32, columns: u32) -> Layout {
    Layout {
        rows,
        columns,
        stride: columns as usize,
    }
}

fn check<T: Number + HasFormat, U: Float + HasFormat>(
    device: &Device,
    is_k_major: bool,
) -> Result<()> {
    let [m, n, k] = SHAPE;
    let upload = |outers: u32| {
        let values = (0..outers * k).map(|i| match is_k_major {
            true => value(i / k, i % k).cast::<T>(),
            false => value(i % outers, i / outers).cast(),
        });
        let layout = if is_k_major {
            layout(outers, k)
        } else {
            layout(k, outers)
        };
        Result::<_>::Ok((device.alloc_from(&Vec::from_iter(values))?, layout))
    };
    let stored = [upload(m)?, upload(n)?];
    let operands = stored
        .each_ref()
        .map(|(memory, layout)| Operand::new(memory.slice(..), *layout, is_k_major));
    // The rows repeat after 35.
    let dot = |i: u32| {
        (0..k)
            .map(|term| value(i / 35, term) * value(i % 35, term))
            .sum::<i32>()
            .cast::<U>()
    };
    let dots = Vec::from_iter((0..35 * 35).map(dot));
    let expected =
        Vec::from_iter((0..m * n).map(|i| dots[(i / n % 35 * 35 + i % n % 35) as usize]));

    let problem = Problem::new(SHAPE, 1, false);
    for kernel in kernels(device, problem, operands)? {
        let mut c = device.alloc_from(&vec![f32::NAN.cast::<U>(); expected.len()])?;
        let destination = Destination::new(c.slice_mut(..), layout(m, n));
        kernel.launch(device.stream(), problem, operands, destination, unchanged())?;
        assert!(c.to_host()? == expected, "{kernel:?}");
    }
    Ok(())
}

fn kernels(device: &Device, problem: Problem, operands: [Operand<'_>; 2]) -> Result<Vec<Kernel>> {
    let room = Room {
        multiprocessors: 4,
        ..Room::of(device.stream())?
    };
    let format = operands[0].format;
    if format == Format::F32 {
        return Ok([false, true]
            .map(|is_large| Kernel::Simt { is_large })
            .into());
    }
    let mut kernels = Vec::new();
    if format == Format::F16 || (format == Format::Bf16 && room.sm >= 80) {
        kernels.push(Kernel::Mma);
        kernels.extend(skinny::takes(operands).then_some(Kernel::Skinny));
    }
    if room.sm == 90 {
        kernels.extend(Tiling::all(problem, operands, room).map(Kernel::Hopper));
    }
    Ok(kernels)
}

#[crate::test]
fn every_kernel_and_tile_gives_the_product(device: Device) -> Result<()> {
    check::<f32, f32>(&device, true)?;
    check::<f16, f16>(&device, true)?;
    check::<bf16, f32>(&device, false)?;
    check::<f8e4m3, f32>(&device, true)
}

/// Finds each tile's place, and divides a number near 2^31 that goes with it.
#[gpu_kernel(block_size = 1, blocks = raster.tiles)]
fn walk(raster: Raster, divisor: Divisor, out: &mut [u32]) {
    let [matrix, row, column] = raster.position(block_idx_x());
    let [quotient, _] = divisor.divide(i32::MAX as u32 - block_idx_x());
    out.store_vector(4 * block_idx_x(), [matrix, row, column, quotient]);
}

#[crate::test]
fn a_raster_visits_each_tile_once(device: Device) -> Result<()> {
    let divisors = [1, 3, 7, 64, 1 << 27, (1 << 30) + 1, i32::MAX as u32];
    for (down, divisor) in (1..).zip(divisors) {
        let raster = Raster::new([down, 5], 2, 3);
        let mut out = device.alloc_zeros(4 * raster.tiles as usize)?;
        walk::launch(&device, raster, Divisor::new(divisor), &mut out)?;
        let mut visited = Vec::new();
        for (tile, found) in (0..).zip(out.to_host()?.chunks(4)) {
            assert_eq!(found[3], (i32::MAX as u32 - tile) / divisor);
            assert!(found[1] < down && found[2] < 5);
            visited.push((found[0] * down + found[1]) * 5 + found[2]);
        }
        visited.sort_unstable();
        assert_eq!(visited, Vec::from_iter(0..2 * down * 5));
    }
    Ok(())
}
