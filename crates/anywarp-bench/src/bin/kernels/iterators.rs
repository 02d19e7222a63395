//! Kernels that are written with iterators, beside the plain loops that do the same in C++.
//!
//! Most take `x` as a matrix of [`ROWS`] rows, and give each thread a column.

use anyhow::Result;
use anywarp::Dims;
use anywarp::prelude::*;

use self::kernels::*;
use crate::{Bench, random};

#[gpu_kernel]
mod kernels {
    use anywarp::prelude::*;

    pub(super) const ROWS: u32 = 64;

    static LEVELS: [u32; 256] = {
        let mut levels = [0; 256];
        let mut i = 0;
        while i < levels.len() {
            levels[i] = (i * i) as u32;
            i += 1;
        }
        levels
    };

    fn thread() -> u32 {
        block_idx_x() * 256 + thread_idx_x()
    }

    /// The indices of this thread's elements, in the rows from index `start` to index `end`.
    fn column(start: u32, end: u32, n: u32) -> impl Iterator<Item = u32> {
        (start + thread()..end).step_by((n / ROWS) as usize)
    }

    #[gpu_kernel(block_size = 256, threads = sums.len())]
    pub(super) fn segment_sums(x: &[f32], offsets: &[u32], sums: &mut [f32]) {
        let rows = (0..4).map(|row| 4 * thread() + row);
        sums[thread()] = rows
            .flat_map(|row| &x[offsets[row]..offsets[row + 1]])
            .sum();
    }

    #[gpu_kernel(block_size = 256, threads = counts.len())]
    pub(super) fn sums_below(x: &[f32], counts: &mut [u32], n: u32, limit: f32) {
        let sums = column(0, n, n).scan(0.0, |sum, at| {
            *sum += x[at];
            Some(*sum)
        });
        counts[thread()] = sums.take_while(|&sum| sum < limit).count() as u32;
    }

    #[gpu_kernel(block_size = 256, threads = n / ROWS)]
    pub(super) fn merged_columns(x: &[f32], y: &mut [f32], n: u32) {
        let mut left = column(0, n / 2, n).map(|at| x[at]).peekable();
        let mut right = column(n / 2, n, n).map(|at| x[at]).peekable();
        for at in column(0, n, n) {
            let least = left.next_if(|a| right.peek().is_none_or(|b| a <= b));
            y[at] = least.or_else(|| right.next()).unwrap();
        }
    }

    #[gpu_kernel(block_size = 256, threads = sums.len())]
    pub(super) fn escaped_sums(x: &[f32], sums: &mut [f32], n: u32) {
        let mut values = column(0, n, n).map(|at| x[at]);
        let mut sum = 0.0;
        while let Some(mut value) = values.next() {
            if value < 0.125 {
                value *= values.next().unwrap_or(1.0);
            }
            sum += value;
        }
        sums[thread()] = sum;
    }

    #[gpu_kernel(block_size = 256, threads = sums.len())]
    pub(super) fn ring_sums(x: &[f32], sums: &mut [f32], n: u32, first: u32) {
        let step = n / ROWS;
        let mut sum = 0.0;
        #[unroll(8)]
        for row in (first..n / step).chain(0..first) {
            sum = fma(sum, 0.5, x[row * step + thread()]);
        }
        sums[thread()] = sum;
    }

    /// The positions of a word's ones.
    struct Ones(u32);

    impl Iterator for Ones {
        type Item = u32;

        fn next(&mut self) -> Option<u32> {
            let position = (self.0 != 0).then(|| self.0.leading_zeros())?;
            self.0 ^= 1 << 31 >> position;
            Some(position)
        }
    }

    #[gpu_kernel(block_size = 256, threads = sums.len())]
    pub(super) fn chosen_sums(x: &[f32], sums: &mut [f32], n: u32) {
        let rows = Ones((thread() / 32).wrapping_mul(0x9e37_79b9));
        sums[thread()] = rows.map(|row| x[row * (n / ROWS) + thread()]).sum();
    }

    #[gpu_kernel(block_size = 256, threads = x.len())]
    pub(super) fn nearest_levels(x: &[f32], codes: &mut [u32]) {
        let found = LEVELS.binary_search(&((65536.0 * x[thread()]) as u32));
        codes[thread()] = found.unwrap_or_else(|above| above) as u32;
    }
}

/// Our time over nvcc's, for each kernel.
pub(crate) fn against_nvcc(bench: &Bench) -> Result<Vec<f64>> {
    let device = &bench.device;
    let n = bench.options.elements;
    let x = device.alloc_from(&random::<f32>(n))?;
    let columns = n / ROWS;
    let by_column = Dims::covering(columns, 256);

    let mut rng = fastrand::Rng::with_seed(1);
    let offsets: Vec<_> = (0..=4 * columns)
        .map(|row| (4 * row).saturating_sub(rng.u32(..4)))
        .collect();
    let offsets = device.alloc_from(&offsets)?;
    Ok(vec![
        bench.compare_with_twin(
            "segment_sums",
            columns,
            by_column,
            |sums| segment_sums::launch(device, &x, &offsets, sums),
            |args, sums| _ = args.value(x.address()).value(offsets.address()).value(sums),
        )?,
        bench.compare_with_twin(
            "sums_below",
            columns,
            by_column,
            |counts| sums_below::launch(device, &x, counts, n, 24.0),
            |args, counts| _ = args.value(x.address()).value(counts).value(n).value(24f32),
        )?,
        bench.compare_with_twin(
            "merged_columns",
            n,
            by_column,
            |y| merged_columns::launch(device, &x, y, n),
            |args, y| _ = args.value(x.address()).value(y).value(n),
        )?,
        bench.compare_with_twin(
            "escaped_sums",
            columns,
            by_column,
            |sums| escaped_sums::launch(device, &x, sums, n),
            |args, sums| _ = args.value(x.address()).value(sums).value(n),
        )?,
        bench.compare_with_twin(
            "ring_sums",
            columns,
            by_column,
            |sums| ring_sums::launch(device, &x, sums, n, 21),
            |args, sums| _ = args.value(x.address()).value(sums).value(n).value(21u32),
        )?,
        bench.compare_with_twin(
            "chosen_sums",
            columns,
            by_column,
            |sums| chosen_sums::launch(device, &x, sums, n),
            |args, sums| _ = args.value(x.address()).value(sums).value(n),
        )?,
        bench.compare_with_twin(
            "nearest_levels",
            n,
            Dims::covering(n, 256),
            |codes| nearest_levels::launch(device, &x, codes),
            |args, codes| _ = args.value(x.address()).value(codes),
        )?,
    ])
}
