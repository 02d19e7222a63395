//! `C = A * B` on the tensor cores, from `f16` into `f32`: `cp_async`, `ldmatrix` and `mma_f16`.

mod matrices;

use anywarp::DeviceAttribute;
use anywarp::prelude::*;

/// The kernel, with its constants and helpers.
#[gpu_kernel]
pub mod kernels {
    use anywarp::prelude::*;

    /// How far along `k` one step goes. It is multiplied in slices of 16.
    pub const DEPTH: usize = 64;
    /// Two pairs of tiles are on their way while a third is multiplied.
    pub const STAGES: usize = 3;

    /// A warp's operands for one slice: up to 64 rows of `A`, and 64 columns of `B`.
    type Fragments = ([[u32; 4]; 4], [[u32; 4]; 4]);

    /// Where a row's `chunk` of eight elements lies in it. Eight rows of one chunk share no bank.
    fn swizzled(row: u32, chunk: u32) -> u32 {
        (chunk ^ (row % 8)) * 8
    }

    /// Starts to copy a tile, of which a thread takes one chunk in each of several rows.
    /// `locate` gives its index for a row.
    ///
    /// # Safety
    ///
    /// Each chunk must lie within `source`, and be aligned.
    unsafe fn fetch<const ROWS: usize, const COLUMNS: usize>(
        tile: &mut [[f16; COLUMNS]; ROWS],
        source: &[f16],
        locate: impl Fn(u32) -> u32,
    ) {
        let chunks = COLUMNS as u32 / 8;
        let first_row = thread_idx_x() / chunks;
        let chunk = thread_idx_x() % chunks;
        for pass in (0..ROWS as u32).step_by((block_dim_x() / chunks) as usize) {
            let row = first_row + pass;
            let to = swizzled(row, chunk);
            let from = locate(row);
            // SAFETY: swizzling only permutes a row's chunks, and the caller vouches for the rest.
            unsafe { tile[row].cp_async_unchecked::<8>(to, source, from) };
        }
    }

    /// A block takes `ROWS` by `COLUMNS` of `C`, and a warp half of those rows by 64 columns. Its
    /// shared memory, of up to 144 KiB, needs no opting in. `matrices::Plan` explains `plan`.
    #[gpu_kernel(
        block_size = (COLUMNS, 1),
        min_blocks = 256 / COLUMNS,
        instances = [<32, 128>, <64, 128>, <128, 128>, <128, 256>],
    )]
    pub fn hgemm<const ROWS: usize, const COLUMNS: usize>(
        a: &[f16],
        b: &[f16],
        c: &mut [f32],
        plan: [u32; 5],
    ) {
        let [m, k, stride, pitch, share] = plan;
        let a_tiles = shared_mem![[[f16; DEPTH]; ROWS]; STAGES];
        let b_tiles = shared_mem![[[f16; COLUMNS]; DEPTH]; STAGES];
        let depth = DEPTH as u32;
        let stages = STAGES as u32;
        let top = block_idx_x() * ROWS as u32;
        let left = block_idx_y() * COLUMNS as u32;
        let down = warp_idx() % 2 * ROWS as u32 / 2;
        let across = warp_idx() / 2 * 64;
        let first_step = block_idx_z() * share;
        let end = min(first_step + share, k / depth);

        // Checking each copy would cost a tenth of the speed, so these checks stand for them all.
        assert!(m > 0 && stride >= 8 && stride % 8 == 0 && k % depth == 0 && first_step < end);
        assert!(m.checked_mul(k).and(k.checked_mul(stride)).is_some());
        a.load_vector::<8>(m * k - 8);
        b.load_vector::<8>(k * stride - 8);

        // Past an edge, rows, columns and steps are read again, and nobody stores the results.
        let a_column = 8 * thread_idx_x() % depth;
        let b_column = (left + 8 * thread_idx_x() % COLUMNS as u32) % stride;
        let start = |step| min(step, end - 1) * depth;
        let fetch_a = |tile: &mut _, step| {
            let locate = |row| min(top + row, m - 1) * k + start(step) + a_column;
            // SAFETY: these are whole chunks of `m` by `k`, whose last chunk is in bounds and aligned.
            unsafe { fetch::<ROWS, DEPTH>(tile, a, locate) };
        };
        let fetch_b = |tile: &mut _, step| {
            let locate = |row| (start(step) + row) * stride + b_column;
            // SAFETY: likewise, of `k` by `stride`.
            unsafe { fetch::<DEPTH, COLUMNS>(tile, b, locate) };
        };
        let load = |a: &[[f16; DEPTH]; ROWS], b: &[[f16; COLUMNS]; DEPTH], slice: u32| {
            let row = lane_idx() % 16;
            let chunk = lane_idx() / 16;
            let mut fragments = Fragments::default();
            for i in 0..ROWS as u32 / 32 {
                fragments.0[i] = a[down + 16 * i + row].ldmatrix(swizzled(row, 2 * slice + chunk));
            }
            for j in 0..4 {
                fragments.1[j] =
                    b[16 * slice + row].ldmatrix_trans(swizzled(row, across / 8 + 2 * j + chunk));
            }
            fragments
        };

        for step in first_step..first_step + stages - 1 {
            fetch_a(&mut a_tiles[step % stages], step);
            fetch_b(&mut b_tiles[step % stages], step);
            cp_async_commit();
        }
        cp_async_wait::<{ STAGES - 2 }>();
        bar_sync();

        // Each slice loads the next one's fragments, so the tensor cores also work through the barrier.
        let stage = first_step % stages;
        let mut next = load(&a_tiles[stage], &b_tiles[stage], 0);
        let mut sums = [[[0.0; 4]; 8]; 4];
        for step in first_step..end {
            let ahead = step + stages - 1;
            for slice in 0..4 {
                if slice == 3 {
                    cp_async_commit();
                    cp_async_wait::<{ STAGES - 2 }>();
                    bar_sync();
                }
                let (a_fragments, b_fragments) = next;
                let stage = (step + slice / 3) % stages;
                next = load(&a_tiles[stage], &b_tiles[stage], (slice + 1) % 4);
                for (j, [b0, b1, b2, b3]) in b_fragments.into_iter().enumerate() {
                    for (sums, a) in sums.iter_mut().zip(a_fragments).take(ROWS / 32) {
                        sums[2 * j] = mma_f16(a, [b0, b1], sums[2 * j]);
                        sums[2 * j + 1] = mma_f16(a, [b2, b3], sums[2 * j + 1]);
                    }
                }
                match slice {
                    0 => fetch_b(&mut b_tiles[ahead % stages], ahead),
                    1 => fetch_a(&mut a_tiles[ahead % stages], ahead),
                    _ => {}
                }
            }
        }
        cp_async_wait::<0>();

        for i in 0..ROWS as u32 / 16 {
            for j in 0..8 {
                let row = top + down + 8 * i + lane_idx() / 4;
                let column = left + across + 8 * j + lane_idx() % 4 * 2;
                if row < m && column < pitch {
                    let index = (block_idx_z() * m + row) * pitch + column;
                    c.store_vector(index, sums[i / 2][j].load_vector::<2>(i % 2 * 2));
                }
            }
        }
    }
}

/// Multiplies row-major matrices of `m` by `k` and `k` by `n`.
pub fn hgemm(
    device: &Device,
    a: &Buffer<f16>,
    b: &Buffer<f16>,
    c: &mut Buffer<f32>,
    [m, n, k]: [u32; 3],
) -> anywarp::Result<()> {
    use kernels::hgemm::launch;
    use kernels::{DEPTH, STAGES};
    // The L2 cache limits the speed, and a larger tile asks less of it. But there must be enough.
    let room = device
        .info()
        .attribute(DeviceAttribute::MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
    let fits_widest = room as usize >= STAGES * (128 + 256) * DEPTH * size_of::<f16>();
    let tiles = m.div_ceil(128) * n.div_ceil(128);
    let enough = matrices::multiprocessors(device)?;
    let (rows, columns, launch): (_, _, matrices::Launch<f16>) = match () {
        () if m <= 32 || tiles < enough / 4 => (32, 128, launch::<32, 128>),
        () if m <= 64 || tiles < enough => (64, 128, launch::<64, 128>),
        () if n <= 128 || tiles < 3 * enough / 2 || !fits_widest => (128, 128, launch::<128, 128>),
        () => (128, 256, launch::<128, 256>),
    };
    matrices::multiply(
        device,
        a,
        b,
        c,
        [m, n, k],
        [rows, columns, DEPTH as u32],
        launch,
    )
}

/// Runs the kernel and checks its answer.
pub fn demo(device: Device) -> anywarp::Result<()> {
    let shapes = [
        [256, 128, 320],
        [1, 1, 1],
        [70, 33, 21],
        [5, 136, 1100],
        [4300, 9, 200],
        [17_000, 8, 3],
        [13_000, 130, 3],
    ];
    shapes
        .into_iter()
        .try_for_each(|shape| matrices::check(&device, hgemm, shape))
}

fn main() -> anywarp::Result<()> {
    demo(Device::auto()?)
}
