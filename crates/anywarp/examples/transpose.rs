//! A matrix transpose through a shared tile, so that both reads and writes are coalesced.

use anywarp::prelude::*;

/// Each block moves a tile of 32 by 32. With a tuple as `block_size`, `launch` takes the grid.
#[gpu_kernel(block_size = (32, 8))]
pub fn by_tiles(x: &[f32], y: &mut [f32], rows: u32, columns: u32) {
    // The extra column puts the elements of a column in different banks.
    let tile = shared_mem![[f32; 33]; 32];
    let across = thread_idx_x();
    let down = thread_idx_y();
    // A grid is at most 65,535 blocks high, so its x runs along the longer side.
    let long = block_idx_x() * 32;
    let short = block_idx_y() * 32;
    let (top, left) = if rows > columns {
        (long, short)
    } else {
        (short, long)
    };

    let mut loaded = [0.0; 4];
    for k in 0..4 {
        let row = top + down + 8 * k;
        let column = left + across;
        if row < rows && column < columns {
            loaded[k] = x[row * columns + column];
        }
    }
    for k in 0..4 {
        tile[down + 8 * k][across] = loaded[k];
    }
    bar_sync();
    for k in 0..4 {
        let row = top + across;
        let column = left + down + 8 * k;
        if row < rows && column < columns {
            y[column * rows + row] = tile[across][down + 8 * k];
        }
    }
}

/// For a matrix with one `short` side, which would leave a tile mostly empty. A block moves 256
/// lines along that side. Its writes are coalesced, and the cache gathers its reads.
#[gpu_kernel(block_size = 256, threads = long)]
pub fn by_lines(x: &[f32], y: &mut [f32], long: u32, short: u32, is_tall: bool) {
    let first = block_idx_x() * 256;
    let thread = thread_idx_x();
    let lines = min(256, long - first);
    if thread >= lines {
        return;
    }
    if is_tall {
        for i in 0..short {
            y[i * long + first + thread] = x[(first + thread) * short + i];
        }
    } else {
        for i in (0..short).map(|pass| pass * lines + thread) {
            y[first * short + i] = x[i % short * long + first + i / short];
        }
    }
}

/// Transposes a row-major matrix of under 2³² elements.
pub fn transpose(
    device: &Device,
    x: &Buffer<f32>,
    y: &mut Buffer<f32>,
    [rows, columns]: [u32; 2],
) -> anywarp::Result<()> {
    assert!(
        rows.checked_mul(columns).is_some(),
        "the kernels index with `u32`"
    );
    let long = rows.max(columns);
    let short = rows.min(columns);
    if short < 12 {
        return by_lines::launch(device, x, y, long, short, rows > columns);
    }
    let grid = (long.div_ceil(32), short.div_ceil(32));
    by_tiles::launch(device, x, y, rows, columns, grid)
}

/// Runs the kernels and checks their answers.
pub fn demo(device: Device) -> anywarp::Result<()> {
    for [rows, columns] in [[70, 45], [33, 100], [1000, 3], [5, 300]] {
        let x: Vec<f32> = (0..rows * columns).map(|i| i as f32).collect();
        let mut y = device.alloc_zeros::<f32>(x.len())?;
        transpose(&device, &device.alloc_from(&x)?, &mut y, [rows, columns])?;

        let expected: Vec<f32> = (0..rows * columns)
            .map(|i| (i % rows * columns + i / rows) as f32)
            .collect();
        assert_eq!(y.to_host()?, expected);
        println!("the transpose of {rows} by {columns} is right on {device}");
    }
    Ok(())
}

fn main() -> anywarp::Result<()> {
    demo(Device::auto()?)
}
