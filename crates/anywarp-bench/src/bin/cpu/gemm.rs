//! The tensor-core GEMMs of `kernels/cpu_gemm.cu` on the CPU device.

use anyhow::{Context, Result};
use anywarp::CheckLevel;
use bytemuck::cast_slice;

use crate::workloads::{Output, Workload, scaled};
use crate::{least_times, ours, print_figures, print_row};

/// The side of the square that one block makes.
const TILE: usize = 128;
/// Small whole numbers, whose sums are exact, each with its bits as an `f16`.
const ELEMENTS: [(i16, u16); 4] = [(-2, 0xc000), (-1, 0xbc00), (1, 0x3c00), (3, 0x4200)];

/// Prints each instruction's speed with checks off, and then at the level `check`.
pub(crate) fn run(rounds: u32, scale: f64, check: CheckLevel) -> Result<()> {
    let side = scaled(1024.0, scale.cbrt()).next_multiple_of(TILE);
    let mut random = fastrand::Rng::with_seed(0);
    let mut matrix = || -> (Vec<i16>, Vec<u16>) {
        let elements = (0..side * side).map(|_| ELEMENTS[random.usize(..ELEMENTS.len())]);
        elements.unzip()
    };
    let (a, a_bits) = matrix();
    let (b, b_bits) = matrix();
    let expected = product(&a, &b, side);
    let tiled = Workload {
        grid: [side / TILE; 2],
        ..Workload::linear(0, Output::Floats(side * side), &[side])
    };
    let workload = tiled.input(a_bits).input(b_bits);
    let gigaflop = 2.0 * (side as f64).powi(3) / 1e9;

    println!("f16 matrices of {side} by {side}, in GFLOP/s\n");
    print_row("through", &["checks off", &format!("checks {check}")]);
    for instruction in ["wgmma", "mma", "wmma"] {
        let name = format!("gemm_{instruction}");
        let mut unchecked = ours::Prepared::new(&name, &workload, CheckLevel::Off)?;
        let mut checked = ours::Prepared::new(&name, &workload, check)?;
        let seconds = least_times(rounds, [&mut || unchecked.run(), &mut || checked.run()])?;
        for prepared in [unchecked, checked] {
            let same = workload
                .output
                .compare(&prepared.output()?, cast_slice(&expected));
            same.with_context(|| format!("{name} gives another result than the host"))?;
        }
        print_figures(instruction, &seconds.map(|seconds| gigaflop / seconds));
    }
    Ok(())
}

/// `a` times the transpose of `b`.
fn product(a: &[i16], b: &[i16], side: usize) -> Vec<f32> {
    let dot = |row: &[i16], column: &[i16]| {
        let terms = row.iter().zip(column).map(|(&x, &y)| i32::from(x * y));
        terms.sum::<i32>() as f32
    };
    let rows = a.chunks(side);
    rows.flat_map(|row| b.chunks(side).map(move |column| dot(row, column)))
        .collect()
}
