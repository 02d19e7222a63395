//! `C = A * transpose(B)` on Hopper: one warpgroup copies tiles with TMA, and two multiply them.

use anywarp::prelude::*;

/// The kernel, with its constants.
#[gpu_kernel]
pub mod kernels {
    use anywarp::prelude::*;

    /// The rows of a block's part of `C`.
    pub const ROWS: usize = 128;
    /// Its columns.
    pub const COLUMNS: usize = 256;
    /// How far along `k` one step goes.
    const DEPTH: usize = 64;
    /// How many steps' tiles shared memory holds.
    const STAGES: u32 = 4;

    /// `n` is the even length of a row of `c`. What lies past the edges of `a` and `b` reads as zero.
    #[gpu_kernel(block_size = (384, 1))]
    pub fn multiply(
        a: TensorMap<bf16, 2, ROWS, DEPTH>,
        b: TensorMap<bf16, 2, COLUMNS, DEPTH>,
        c: &mut [f32],
        [m, n, k]: [u32; 3],
    ) {
        let a_tiles = shared_mem![SharedTile<bf16, ROWS, DEPTH>; STAGES as usize];
        let b_tiles = shared_mem![SharedTile<bf16, COLUMNS, DEPTH>; STAGES as usize];
        let [full, empty] = shared_mem![[Mbarrier; STAGES as usize]; 2];
        if thread_idx_x() < STAGES {
            full[thread_idx_x()].init(1);
            empty[thread_idx_x()].init(2);
        }
        bar_sync();

        let top = block_idx_x() * ROWS as u32;
        let left = block_idx_y() * COLUMNS as u32;
        let steps = k.div_ceil(DEPTH as u32);
        let group = warpgroup_idx();
        if group == 2 {
            setmaxnreg_dec::<40>();
            if warp_idx() % 4 == 0 && elect_one() {
                for step in 0..steps {
                    let (stage, round) = (step % STAGES, step / STAGES);
                    // In round 0 this is phase -1, which counts as complete.
                    empty[stage].wait(round.wrapping_sub(1));
                    let (a_tile, b_tile) = (&mut a_tiles[stage], &mut b_tiles[stage]);
                    full[stage].arrive_expect(a_tile.size_in_bytes() + b_tile.size_in_bytes());
                    a.load([top, step * DEPTH as u32], a_tile, &full[stage]);
                    b.load([left, step * DEPTH as u32], b_tile, &full[stage]);
                }
            }
        } else {
            setmaxnreg_inc::<232>();
            let mut sums = WgmmaAccumulator::<f32, { COLUMNS / 2 }>::zeros();
            for step in 0..steps {
                let stage = step % STAGES;
                full[stage].wait(step / STAGES);
                for slice in (0..DEPTH as u32).step_by(16) {
                    let a = a_tiles[stage].k_major(64 * group, slice);
                    sums.mma(a, b_tiles[stage].k_major(0, slice));
                }
                wgmma_commit();
                // This step's products keep the tensor cores busy, and the last step's stage is free.
                wgmma_wait::<1>();
                if step > 0 && thread_idx_x() % 128 == 0 {
                    empty[(step - 1) % STAGES].arrive();
                }
            }

            let sums = sums.wait();
            for pair in 0..COLUMNS as u32 / 4 {
                let row = top + 16 * warp_idx() + lane_idx() / 4 + pair % 2 * 8;
                let column = left + pair / 2 * 8 + lane_idx() % 4 * 2;
                if row < m && column < n {
                    c.store_vector(row * n + column, sums.load_vector::<2>(2 * pair));
                }
            }
        }
    }
}

/// Multiplies row-major matrices of `m` by `k` and `n` by `k`. `n` is even, and `k` a multiple of 8.
pub fn multiply(
    device: &Device,
    a: &Buffer<bf16>,
    b: &Buffer<bf16>,
    c: &mut Buffer<f32>,
    shape: [u32; 3],
) -> anywarp::Result<()> {
    use kernels::{COLUMNS, ROWS};
    let [m, n, k] = shape.map(|size| size as usize);
    let a = TensorMap::new(a, [m, k])?;
    let b = TensorMap::new(b, [n, k])?;
    let grid = (m.div_ceil(ROWS) as u32, n.div_ceil(COLUMNS) as u32);
    kernels::multiply::launch(device, a, b, c, shape, grid)
}

/// Runs the kernel and checks its answer.
pub fn demo(device: Device) -> anywarp::Result<()> {
    let shape = [150, 270, 392];
    let [m, n, k] = shape.map(|size| size as usize);
    // Small whole numbers multiply and add up exactly in any order.
    let a: Vec<i32> = (-6..=6).cycle().take(m * k).collect();
    let b: Vec<i32> = (-5..=5).cycle().take(n * k).collect();
    let upload =
        |values: &[i32]| device.alloc_from(&Vec::from_iter(values.iter().map(|it| it.cast())));
    let mut c = device.alloc_from(&vec![f32::NAN; m * n])?;
    multiply(&device, &upload(&a)?, &upload(&b)?, &mut c, shape)?;

    for (i, value) in c.to_host()?.into_iter().enumerate() {
        let expected: i32 = (0..k).map(|p| a[i / n * k + p] * b[i % n * k + p]).sum();
        assert_eq!(value, expected as f32, "at {i}");
    }
    println!("the product of {m} by {k} and {k} by {n} is right on {device}");
    Ok(())
}

fn main() -> anywarp::Result<()> {
    demo(Device::auto()?)
}
