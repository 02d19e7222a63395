//! A warpgroup's products, against the layouts that the manual gives.

use anywarp::Result;
use anywarp::kernel::Listed;
use anywarp::prelude::*;

/// Which way a product takes its operands.
const K_MAJOR: u32 = 0;
const A_IN_REGISTERS: u32 = 1;

#[gpu_kernel]
mod kernels {
    use anywarp::prelude::*;

    /// Copies a row-major matrix into a tile, with the whole block.
    fn fill<T: Number, const ROWS: usize, const COLUMNS: usize>(
        tile: &mut SharedTile<T, ROWS, COLUMNS>,
        matrix: &[T],
    ) {
        let columns = COLUMNS as u32;
        for i in (thread_idx_x()..ROWS as u32 * columns).step_by(block_dim_x() as usize) {
            tile.store(i / columns, i % columns, [matrix[i]]);
        }
        fence_proxy_async();
        bar_sync();
    }

    fn write<S: Number, const N: usize>(sums: [S; N], c: &mut [S]) {
        for i in 0..N as u32 {
            let row = 16 * warp_idx() + lane_idx() / 4 + i / 2 % 2 * 8;
            let column = i / 4 * 8 + lane_idx() % 4 * 2 + i % 2;
            c[row * 2 * N as u32 + column] = sums[i];
        }
    }

    /// `a` is 64 by `K`, and `b` is 48 by `K`. The sums start from 1.
    #[gpu_kernel(block_size = 128, blocks = 1, instances = [
        <f16, f16, f32, 16, 0>, <f16, f16, f32, 96, 0>, <bf16, bf16, f32, 128, 0>,
        <f32, f32, f32, 32, 0>, <i8, i8, i32, 128, 0>, <u8, i8, i32, 64, 0>,
        <f8e4m3, f8e4m3, f32, 128, 0>, <f8e5m2, f8e4m3, f32, 32, 0>, <f8e4m3, f8e4m3, f32, 64, 1>,
        <bf16, bf16, f32, 64, 1>, <f32, f32, f32, 16, 1>, <i8, i8, i32, 64, 1>,
    ])]
    pub(super) fn k_major<A: Number, B: Number, S: Number, const K: usize, const FORM: u32>(
        a: &[A],
        b: &[B],
        c: &mut [S],
    ) {
        let [a_tile] = shared_mem![SharedTile<A, 64, K>; 1];
        let [b_tile] = shared_mem![SharedTile<B, 48, K>; 1];
        fill(a_tile, a);
        fill(b_tile, b);
        let depth = 32 / size_of::<A>() as u32;
        let mut sums = WgmmaAccumulator::new([S::ONE; 24]);
        for k in (0..K as u32).step_by(depth as usize) {
            if FORM == 0 {
                sums.mma(a_tile.k_major(0, k), b_tile.k_major(0, k));
            } else {
                let row = 16 * warp_idx() + lane_idx() % 16;
                let fragment = a_tile.ldmatrix::<4>(row, k + lane_idx() / 16 * depth / 2);
                sums.mma_registers(fragment, b_tile.k_major(0, k));
            }
        }
        write(sums.wait(), c);
    }

    /// `a` is 32 by 128, and `b` is 32 by `COLUMNS`. Each of two warpgroups takes 64 rows of `c`.
    #[gpu_kernel(block_size = 256, blocks = 1, instances = [<16, 8>, <96, 48>, <256, 128>])]
    pub(super) fn mn_major<const COLUMNS: usize, const N: usize>(
        a: &[f16],
        b: &[f16],
        c: &mut [f32],
    ) {
        let [a_tile] = shared_mem![SharedTile<f16, 32, 128>; 1];
        let [b_tile] = shared_mem![SharedTile<f16, 32, COLUMNS>; 1];
        fill(a_tile, a);
        fill(b_tile, b);
        let top = 64 * warpgroup_idx();
        let mut sums = WgmmaAccumulator::<f32, N>::zeros();
        for k in [0, 16] {
            sums.mma(a_tile.mn_major(k, top), b_tile.mn_major(k, 0));
        }
        write(sums.wait(), c);
    }

    /// Reads one accumulator in each round while another is in flight, as attention does.
    #[gpu_kernel(block_size = 128, blocks = 1)]
    pub(super) fn overlapped(a: &[f16], c: &mut [f32], rounds: u32) {
        let [tile] = shared_mem![SharedTile<f16, 64, 16>; 1];
        fill(tile, a);
        let operand = tile.k_major(0, 0);
        let mut carried = WgmmaAccumulator::<f32, 32>::zeros();
        let mut totals = [0.0; 32];
        for _ in 0..rounds {
            let mut fresh = WgmmaAccumulator::<f32, 32>::zeros();
            fresh.mma(operand, operand);
            wgmma_commit();
            carried.mma(operand, operand);
            wgmma_commit();
            let sums = fresh.wait();
            totals = std::array::from_fn(|i| totals[i] + 2.0 * sums[i]);
        }
        let sums = carried.wait();
        write::<f32, 32>(std::array::from_fn(|i| totals[i] + sums[i]), c);
    }
}

/// Small whole numbers, which every type multiplies and adds exactly.
fn matrix(len: usize, least: i32) -> Vec<i32> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| random.i32(least..=8)).collect()
}

fn upload<T: Number>(device: &Device, values: &[i32]) -> Result<Buffer<T>> {
    device.alloc_from(&Vec::from_iter(values.iter().map(|it| it.cast::<T>())))
}

fn assert_product<S: Number>(
    c: &Buffer<S>,
    columns: usize,
    expected: impl Fn(usize, usize) -> i32,
) -> Result<()> {
    for (i, found) in c.to_host()?.into_iter().enumerate() {
        let (row, column) = (i / columns, i % columns);
        assert_eq!(found, expected(row, column).cast(), "at {row}, {column}");
    }
    Ok(())
}

fn check_k_major<A: Number, B: Number, S: Number, const K: usize, const FORM: u32>(
    device: &Device,
) -> Result<()>
where
    kernels::k_major::Instance<A, B, S, K, FORM>: Listed,
{
    let a = matrix(64 * K, A::MIN.cast::<i32>().max(-8));
    let b = matrix(48 * K, -8);
    let mut c = device.alloc_zeros::<S>(64 * 48)?;
    let (on_a, on_b) = (upload::<A>(device, &a)?, upload::<B>(device, &b)?);
    kernels::k_major::launch::<A, B, S, K, FORM>(device, &on_a, &on_b, &mut c)?;
    assert_product(&c, 48, |row, column| {
        1 + (0..K)
            .map(|k| a[row * K + k] * b[column * K + k])
            .sum::<i32>()
    })
}

#[anywarp::test]
fn every_type_multiplies_with_every_swizzle(device: Device) -> Result<()> {
    check_k_major::<f16, f16, f32, 16, K_MAJOR>(&device)?;
    check_k_major::<f16, f16, f32, 96, K_MAJOR>(&device)?;
    check_k_major::<bf16, bf16, f32, 128, K_MAJOR>(&device)?;
    check_k_major::<f32, f32, f32, 32, K_MAJOR>(&device)?;
    check_k_major::<f8e4m3, f8e4m3, f32, 128, K_MAJOR>(&device)?;
    check_k_major::<f8e5m2, f8e4m3, f32, 32, K_MAJOR>(&device)?;
    check_k_major::<i8, i8, i32, 128, K_MAJOR>(&device)?;
    check_k_major::<u8, i8, i32, 64, K_MAJOR>(&device)
}

#[anywarp::test]
fn a_can_be_in_registers(device: Device) -> Result<()> {
    check_k_major::<bf16, bf16, f32, 64, A_IN_REGISTERS>(&device)?;
    check_k_major::<f32, f32, f32, 16, A_IN_REGISTERS>(&device)?;
    check_k_major::<f8e4m3, f8e4m3, f32, 64, A_IN_REGISTERS>(&device)?;
    check_k_major::<i8, i8, i32, 64, A_IN_REGISTERS>(&device)
}

fn check_mn_major<const COLUMNS: usize, const N: usize>(device: &Device) -> Result<()>
where
    kernels::mn_major::Instance<COLUMNS, N>: Listed,
{
    let (a, b) = (matrix(32 * 128, -8), matrix(32 * COLUMNS, -8));
    let mut c = device.alloc_zeros(128 * COLUMNS)?;
    let (on_a, on_b) = (upload(device, &a)?, upload(device, &b)?);
    kernels::mn_major::launch::<COLUMNS, N>(device, &on_a, &on_b, &mut c)?;
    assert_product(&c, COLUMNS, |row, column| {
        (0..32)
            .map(|k| a[k * 128 + row] * b[k * COLUMNS + column])
            .sum()
    })
}

#[anywarp::test]
fn halves_can_be_transposed(device: Device) -> Result<()> {
    check_mn_major::<16, 8>(&device)?;
    check_mn_major::<96, 48>(&device)?;
    check_mn_major::<256, 128>(&device)
}

#[anywarp::test]
fn a_wait_leaves_later_groups_in_flight(device: Device) -> Result<()> {
    assert!(kernels::overlapped::ptx().contains("wgmma.wait_group.sync.aligned 1;"));
    let a = matrix(64 * 16, -8);
    let mut c = device.alloc_zeros(64 * 64)?;
    for rounds in [0, 1, 5] {
        kernels::overlapped::launch(&device, &upload(&device, &a)?, &mut c, rounds)?;
        assert_product(&c, 64, |row, column| {
            let sum: i32 = (0..16).map(|k| a[row * 16 + k] * a[column * 16 + k]).sum();
            3 * rounds as i32 * sum
        })?;
    }
    Ok(())
}

#[anywarp::test]
fn one_thread_of_a_warpgroup_can_panic(device: Device) -> Result<()> {
    let mut c = device.alloc_zeros(64 * 64 - 1)?;
    kernels::overlapped::launch(&device, &device.alloc_zeros(64 * 16)?, &mut c, 1)?;
    let error = c.to_host().unwrap_err().to_string();
    assert!(error.contains("the index is 4095"), "{error}");
    Ok(())
}
