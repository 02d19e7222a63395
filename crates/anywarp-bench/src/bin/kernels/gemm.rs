//! `ops::gemm` into `f32`, beside cuBLAS and kaio-ops, on shapes of every kind.

use anyhow::{Result, ensure};
use anywarp::ops::{self, Gemm, GemmElement, Matrix, MatrixMut};
use anywarp::prelude::*;

use crate::cublas::Cublas;
use crate::{Bench, random};

/// `m`, `n` and `k`.
pub(crate) type Shape = [u32; 3];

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

fn multiply<T: GemmElement>(
    device: &Device,
    [a, b]: [&Buffer<T>; 2],
    c: &mut Buffer<f32>,
    shape: Shape,
) -> anywarp::Result<()> {
    let [m, n, k] = shape.map(|size| size as usize);
    let (a, b) = (Matrix::new(a, m, k)?, Matrix::new(b, k, n)?);
    Ok(ops::gemm(
        device,
        a,
        b,
        MatrixMut::new(c, m, n)?,
        Gemm::default(),
    )?)
}

pub(crate) fn against_peers(bench: &Bench) -> Result<()> {
    if !bench.wants("sgemm") && !bench.wants("hgemm") {
        return Ok(());
    }
    let cublas =
        Cublas::open(bench).inspect_err(|error| println!("\ncuBLAS is not measured: {error}"));
    table::<f32>(bench, "sgemm", cublas.as_ref().ok())?;
    table::<f16>(bench, "hgemm", cublas.as_ref().ok())
}

fn table<T: Operand>(bench: &Bench, name: &str, cublas: Option<&Cublas>) -> Result<()> {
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
        let [ours] = bench.time_each([&mut || multiply(device, [&a, &b], &mut c, shape)])?;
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
pub(crate) trait Operand: GemmElement {
    /// The seconds of kaio-ops' fastest product, if it is built in and takes this shape.
    fn time_kaio(_bench: &Bench, _a: &[Self], _b: &[Self], _shape: Shape) -> Option<f64> {
        None
    }
}

#[cfg(not(feature = "kaio"))]
impl<T: GemmElement> Operand for T {}
