//! `C = A * B` in `f32`: tiles in shared memory, and a square of results in each thread's registers.

mod matrices;

use anywarp::prelude::*;

/// The kernel, with its constants and helpers.
#[gpu_kernel]
pub mod kernels {
    use anywarp::prelude::*;

    /// The side of a block's tile of `C`, and how far along `k` one step goes, if each thread holds
    /// `held` by `held` results. A step's tile of `A` or `B` is always four elements a thread.
    pub const fn tiling(held: usize) -> [u32; 2] {
        [16 * held as u32, 64 / held as u32]
    }

    /// Each row has four elements more, which keep the transposing stores of `A` in different banks.
    type Tile = [f32; 16 * (64 + 4)];

    /// A thread's rows or columns are groups of four, 64 apart.
    fn fragment<const HELD: usize>(tile: &Tile, first: u32) -> [f32; HELD] {
        let mut values = [0.0; HELD];
        for group in 0..HELD as u32 / 4 {
            values.store_vector(4 * group, tile.load_vector::<4>(first + 64 * group));
        }
        values
    }

    /// While it multiplies one pair of tiles, it fetches the next. `matrices::Plan` explains `plan`.
    #[gpu_kernel(block_size = (256, 1), min_blocks = 2, instances = [<4>, <8>])]
    pub fn sgemm<const HELD: usize>(a: &[f32], b: &[f32], c: &mut [f32], plan: [u32; 5]) {
        let [m, k, stride, pitch, share] = plan;
        let a_tiles = shared_mem![Tile; 2];
        let b_tiles = shared_mem![Tile; 2];
        let [side, depth] = tiling(HELD);
        let thread = thread_idx_x();
        let line = side + 4;
        let top = block_idx_x() * side;
        let left = block_idx_y() * side;
        let first_step = block_idx_z() * share;
        let end = min(first_step + share, k / depth);
        // A warp covers 4 by 8 groups, which lets shared memory broadcast best.
        let down = 4 * (warp_idx() / 2 * 4 + lane_idx() / 8);
        let across = 4 * (warp_idx() % 2 * 8 + lane_idx() % 8);

        // Past an edge, the last row or columns are read again, for results that nobody stores.
        let a_row = 4 * thread / depth;
        let a_column = 4 * thread % depth;
        let b_row = 4 * thread / side;
        let b_column = 4 * thread % side;
        let mut a_index = min(top + a_row, m - 1) * k + first_step * depth + a_column;
        let mut b_index = (first_step * depth + b_row) * stride + min(left + b_column, stride - 4);
        let mut a_next = a.load_vector::<4>(a_index);
        let mut b_next = b.load_vector::<4>(b_index);

        let mut sums = [[0.0; HELD]; HELD];
        for step in first_step..end {
            let a_tile = &mut a_tiles[step % 2];
            let b_tile = &mut b_tiles[step % 2];
            for i in 0..4 {
                a_tile[(a_column + i) * line + a_row] = a_next[i];
            }
            b_tile.store_vector(b_row * line + b_column, b_next);
            bar_sync();
            // The last step fetches its own tiles again, which saves a branch.
            let advance = if step + 1 < end { depth } else { 0 };
            a_index += advance;
            b_index += advance * stride;
            a_next = a.load_vector(a_index);
            b_next = b.load_vector(b_index);

            for row in 0..depth {
                let a = fragment::<HELD>(a_tile, row * line + down);
                let b = fragment::<HELD>(b_tile, row * line + across);
                for i in 0..HELD {
                    for j in 0..HELD {
                        sums[i][j] = fma(a[i], b[j], sums[i][j]);
                    }
                }
            }
        }

        for i in 0..HELD as u32 {
            for group in 0..HELD as u32 / 4 {
                let row = top + i / 4 * 64 + down + i % 4;
                let column = left + 64 * group + across;
                if row < m && column < pitch {
                    let index = (block_idx_z() * m + row) * pitch + column;
                    c.store_vector(index, sums[i].load_vector::<4>(4 * group));
                }
            }
        }
    }
}

/// Multiplies row-major matrices of `m` by `k` and `k` by `n`.
pub fn sgemm(
    device: &Device,
    a: &Buffer<f32>,
    b: &Buffer<f32>,
    c: &mut Buffer<f32>,
    [m, n, k]: [u32; 3],
) -> anywarp::Result<()> {
    use kernels::sgemm::launch;
    // Large tiles are faster, where there are enough of them and they are not mostly empty.
    let is_large = m.min(n) > 64
        && m.div_ceil(128) * n.div_ceil(128) >= matrices::multiprocessors(device)? / 4;
    let (held, launch): (_, matrices::Launch<f32>) = if is_large {
        (8, launch::<8>)
    } else {
        (4, launch::<4>)
    };
    let [side, depth] = kernels::tiling(held);
    matrices::multiply(device, a, b, c, [m, n, k], [side, side, depth], launch)
}

/// Runs the kernel and checks its answer.
pub fn demo(device: Device) -> anywarp::Result<()> {
    let shapes = [
        [256, 128, 48],
        [1, 1, 1],
        [3, 5, 0],
        [70, 33, 21],
        [5, 68, 700],
        [4300, 66, 20],
        [4300, 65, 130],
    ];
    shapes
        .into_iter()
        .try_for_each(|shape| matrices::check(&device, sgemm, shape))
}

fn main() -> anywarp::Result<()> {
    demo(Device::auto()?)
}
