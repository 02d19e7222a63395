//! Products with weights of 4 and 8 bits, in the shapes of Llama-3.1-8B.

use anyhow::Result;
use anywarp::ops::{Bits, Matrix, MatrixMut, QuantisedMatrix, quantised_linear};
use anywarp::prelude::*;

use crate::{Bench, gigabytes_per_second, microseconds};

const WEIGHTS: [(usize, usize); 4] = [(14336, 4096), (4096, 14336), (4096, 4096), (128_256, 4096)];

pub(crate) fn run(bench: &Bench) -> Result<()> {
    let shapes = match bench.options.small {
        true => &[(48, 256)],
        false => &WEIGHTS[..],
    };
    println!("bits  rows  outputs  columns        µs  GB/s of weights");
    for &(outputs, columns) in shapes {
        let dense = bench.random::<bf16>(outputs * columns)?;
        let dense = Matrix::new(&dense, outputs, columns)?;
        for (bits, name) in [(Bits::Four, 4), (Bits::Eight, 8)] {
            let weights = QuantisedMatrix::quantise(&bench.device, dense, bits)?;
            for rows in [1, 8, 16, 64, 512] {
                let x = bench.random::<bf16>(rows * columns)?;
                let x = Matrix::new(&x, rows, columns)?;
                let mut out = bench.device.stream().alloc(rows * outputs)?;
                let time = bench.time(|stream| {
                    let out = MatrixMut::new(&mut out, rows, outputs)?;
                    Ok(quantised_linear(stream, x, &weights, None, out)?)
                })?;
                println!(
                    "{name:4}{rows:6}{outputs:9}{columns:9}{:10.1}{:17.0}",
                    microseconds(time),
                    gigabytes_per_second(weights.bytes(), time)
                );
            }
        }
    }
    Ok(())
}
