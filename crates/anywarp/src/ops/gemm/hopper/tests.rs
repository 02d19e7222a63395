//! Every tile, on so few multiprocessors that each block takes several. Through `gemm`, most of them
//! would need products that are too large for the CPU device.

use super::launch;
use crate::Result;
use crate::ops::gemm::epilogue::{Destination, unchanged};
use crate::ops::gemm::problem::{HasFormat, Layout, Operand, Problem};
use crate::ops::gemm::tiling::Tiling;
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
    for tiling in Tiling::all(problem, T::FORMAT, 4) {
        let mut c = device.alloc_from(&vec![f32::NAN; expected.len()])?;
        let destination = Destination::new(c.slice_mut(..), layout(m, n));
        launch(
            device.stream(),
            problem,
            tiling,
            operands,
            destination,
            unchanged(),
        )?;
        assert!(c.to_host()? == expected, "{tiling:?}");
    }
    Ok(())
}

#[crate::test]
fn every_tiling_gives_the_product(device: Device) -> Result<()> {
    check::<bf16>(&device, false)?;
    check::<f8e4m3>(&device, true)
}
