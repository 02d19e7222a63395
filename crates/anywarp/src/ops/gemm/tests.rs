//! Every kernel and tile, on so few multiprocessors that a block takes several tiles. Through `gemm`,
//! a device reaches only some kernels, and most tiles need products too large for the CPU device.

use super::Kernel;
use super::epilogue::{Destination, unchanged};
use super::problem::{Format, HasFormat, Layout, Operand, Problem};
use super::tiling::Tiling;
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

fn check<T: Number + HasFormat>(device: &Device, is_k_major: bool) -> Result<()> {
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
            .sum::<i32>() as f32
    };
    let dots = Vec::from_iter((0..35 * 35).map(dot));
    let expected =
        Vec::from_iter((0..m * n).map(|i| dots[(i / n % 35 * 35 + i % n % 35) as usize]));

    let problem = Problem::new(SHAPE, 1, false);
    for kernel in kernels(device, problem, T::FORMAT)? {
        let mut c = device.alloc_from(&vec![f32::NAN; expected.len()])?;
        let destination = Destination::new(c.slice_mut(..), layout(m, n));
        kernel.launch(device.stream(), problem, operands, destination, unchanged())?;
        assert!(c.to_host()? == expected, "{kernel:?}");
    }
    Ok(())
}

fn kernels(device: &Device, problem: Problem, format: Format) -> Result<Vec<Kernel>> {
    let sm = device.info().compute_capability()?.sm();
    Ok(match format {
        Format::F32 => vec![
            Kernel::Simt { is_large: false },
            Kernel::Simt { is_large: true },
        ],
        Format::F16 => vec![Kernel::Mma],
        _ => {
            let tilings = Tiling::all(problem, format, 4).filter(|_| sm == 90);
            let older = (matches!(format, Format::Bf16) && sm >= 80).then_some(Kernel::Mma);
            tilings.map(Kernel::Hopper).chain(older).collect()
        }
    })
}

#[crate::test]
fn every_kernel_and_tile_gives_the_product(device: Device) -> Result<()> {
    check::<f32>(&device, true)?;
    check::<f16>(&device, true)?;
    check::<bf16>(&device, false)?;
    check::<f8e4m3>(&device, true)
}
