//! The examples that memory bounds, on tiny, odd and lopsided inputs, beside a copy that moves as
//! many bytes.

use anyhow::Result;
use anywarp::prelude::*;

use crate::examples::{histogram, reduction, saxpy, transpose};
use crate::{Bench, random};

/// As a number of rows: as many as `--elements` allows.
const MANY: u32 = u32::MAX;

pub(crate) fn against_copy(bench: &Bench) -> Result<()> {
    let device = &bench.device;
    let pool = device.alloc_from(&random(bench.options.elements))?;
    let table = Table { bench, pool };

    let lengths = [[1, 1], [1, 1001], [1, 1_000_003], [1, 50_000_017]];
    table.rows("saxpy", 12, &lengths, |x, y, [_, n]| {
        saxpy::saxpy::launch(device, 3.0, x, y, n)
    })?;
    table.rows("sum", 4, &lengths, |x, y, _| {
        reduction::sum::launch(device, x, y)
    })?;
    let mut bins = device.alloc_zeros(256)?;
    table.rows("histogram", 4, &lengths, |x, _, _| {
        histogram::histogram::launch(device, &x.slice(..).cast::<u8>(), &mut bins)
    })?;

    let shapes = [
        [7, 5],
        [1000, 999],
        [8191, 8193],
        [MANY, 3],
        [3, 20_000_003],
        [MANY, 11],
        [11, 5_000_011],
        [MANY, 17],
        [33, 2_000_003],
    ];
    table.rows("transpose", 8, &shapes, |x, y, shape| {
        transpose::transpose(device, x, y, shape)
    })
}

struct Table<'a> {
    bench: &'a Bench,
    /// The inputs are cut from this.
    pool: Buffer<f32>,
}

impl Table<'_> {
    /// Times an example that moves `traffic` bytes for each element, on the shapes that fit the pool.
    fn rows(
        &self,
        name: &str,
        traffic: usize,
        shapes: &[[u32; 2]],
        mut run: impl FnMut(&Buffer<f32>, &mut Buffer<f32>, [u32; 2]) -> anywarp::Result<()>,
    ) -> Result<()> {
        if !self.bench.wants(name) {
            return Ok(());
        }
        println!(
            "\n{:<32}{:>12}{:>12}{:>8}",
            format!("{name}, rows by columns"),
            "ours, µs",
            "copy, µs",
            "speed"
        );
        let stream = self.bench.device.stream();
        for &[wanted, columns] in shapes {
            let most = self.pool.len() as u32 / columns;
            let rows = if wanted == MANY { most } else { wanted };
            if !(1..=most).contains(&rows) {
                continue;
            }
            let len = (rows * columns) as usize;
            let mut x = stream.alloc(len)?;
            let mut y = stream.alloc_zeros(len)?;
            stream.copy(self.pool.slice(..len), &mut x)?;
            let from = stream.alloc_zeros::<u8>(len * traffic / 2)?;
            let mut to = stream.alloc(from.len())?;
            let [ours, copy] = self
                .bench
                .time_each([&mut || run(&x, &mut y, [rows, columns]), &mut || {
                    stream.copy(&from, &mut to)
                }])?;
            let label = format!("{rows} by {columns}");
            println!(
                "{label:<32}{:>12.1}{:>12.1}{:>8.2}",
                ours * 1e6,
                copy * 1e6,
                copy / ours
            );
        }
        Ok(())
    }
}
