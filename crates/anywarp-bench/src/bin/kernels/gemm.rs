//! The two matrix products.

use anyhow::{Result, ensure};
use anywarp::Dims;
use anywarp::prelude::*;

use crate::cublas::Cublas;
use crate::examples::{hgemm, sgemm};
use crate::{Bench, random};

/// `m`, `n` and `k`.
pub(crate) type Shape = [u32; 3];

type Multiply<T> =
    fn(&Device, &Buffer<T>, &Buffer<T>, &mut Buffer<f32>, Shape) -> anywarp::Result<()>;

/// Tiny, odd, skinny and large.
const SHAPES: [Shape; 13] = [
    [16, 16, 16],
    [100, 100, 100],
    [512, 512, 512],
    [1000, 1000, 1000],
    [2048, 2048, 2048],
    [4097, 4097, 4097],
    [3000, 5003, 777],
    [1, 4096, 4096],
    [32, 11_008, 4096],
    [16_384, 64, 1024],
    [128, 128, 65_536],
    [8192, 8192, 64],
    [8192, 8192, 8192],
];

/// Our time over nvcc's, in `f32` and in `f16`.
pub(crate) fn against_nvcc(bench: &Bench) -> Result<[f64; 2]> {
    let side = bench.options.side;
    let single = Dims::new((side / 128, side / 128), 256);
    let half = Dims::new((side / 128, side / 256), 256).shared(144 << 10);
    Ok([
        compare_with_twin(bench, "sgemm", single, sgemm::sgemm)?,
        compare_with_twin(bench, "hgemm", half, hgemm::hgemm)?,
    ])
}

fn compare_with_twin<T: Number>(
    bench: &Bench,
    name: &str,
    dims: Dims,
    multiply: Multiply<T>,
) -> Result<f64> {
    let device = &bench.device;
    let side = bench.options.side;
    let values = random::<T>(2 * side * side);
    let (a, b) = values.split_at(values.len() / 2);
    let a = device.alloc_from(a)?;
    let b = device.alloc_from(b)?;
    bench.compare_with_twin(
        name,
        side * side,
        dims,
        |c| multiply(device, &a, &b, c, [side; 3]),
        |args, c| {
            args.value(a.address()).value(b.address()).value(c);
            args.value(side).value(side);
        },
    )
}

pub(crate) fn against_peers(bench: &Bench) -> Result<()> {
    if !bench.wants("sgemm") && !bench.wants("hgemm") {
        return Ok(());
    }
    let cublas =
        Cublas::open(bench).inspect_err(|error| println!("\ncuBLAS is not measured: {error}"));
    table(bench, "sgemm", cublas.as_ref().ok(), sgemm::sgemm)?;
    table(bench, "hgemm", cublas.as_ref().ok(), hgemm::hgemm)
}

fn table<T: Operand>(
    bench: &Bench,
    name: &str,
    cublas: Option<&Cublas>,
    multiply: Multiply<T>,
) -> Result<()> {
    if !bench.wants(name) {
        return Ok(());
    }
    println!(
        "\n{:<24}{:>12}{:>12}{:>12}{:>8}{:>12}{:>8}",
        format!("{name}, m n k"),
        "ours, µs",
        "TFLOP/s",
        "cuBLAS, µs",
        "speed",
        "kaio, µs",
        "speed"
    );
    let device = &bench.device;
    let side = bench.options.side;
    let values = random::<T>(bench.options.elements.max(side * side) + 1);
    for shape @ [m, n, k] in [[side; 3]].into_iter().chain(SHAPES) {
        let (Some(a), Some(b)) = (
            values.get(..(m * k) as usize),
            values.get(1..=(k * n) as usize),
        ) else {
            continue;
        };
        let kaio = T::time_kaio(bench, a, b, shape);
        let a = device.alloc_from(a)?;
        let b = device.alloc_from(b)?;
        let mut c = device.alloc_zeros((m * n) as usize)?;
        let [ours] = bench.time_each([&mut || multiply(device, &a, &b, &mut c, shape)])?;
        let cublas = cublas.map(|cublas| {
            let (seconds, expected) = cublas.time(bench, &a, &b, shape)?;
            // The last rows have every kind of edge.
            let tail = c.len().saturating_sub(1 << 20)..;
            let pairs = c
                .slice(tail.clone())
                .to_host()?
                .into_iter()
                .zip(expected.slice(tail).to_host()?);
            for (found, expected) in pairs {
                ensure!(
                    (found - expected).abs() <= 1e-3 * expected,
                    "{shape:?}: we give {found}, and cuBLAS {expected}"
                );
            }
            Ok(seconds)
        });

        let peer = |seconds: Option<f64>| match seconds {
            Some(seconds) => format!("{:>12.1}{:>8.2}", seconds * 1e6, seconds / ours),
            None => format!("{:>12}{:>8}", "-", "-"),
        };
        let speed = 2e-12 * shape.map(f64::from).iter().product::<f64>() / ours;
        let cublas = peer(cublas.transpose()?);
        let kaio = peer(kaio);
        println!(
            "{:<24}{:>12.1}{speed:>12.1}{cublas}{kaio}",
            format!("{m} {n} {k}"),
            ours * 1e6
        );
    }
    Ok(())
}

/// The type of `A` and `B`.
pub(crate) trait Operand: Number {
    /// The seconds of kaio-ops' fastest product, if it is built in and takes this shape.
    fn time_kaio(_bench: &Bench, _a: &[Self], _b: &[Self], _shape: Shape) -> Option<f64> {
        None
    }
}

#[cfg(not(feature = "kaio"))]
impl<T: Number> Operand for T {}
