//! Shuffles, votes and reductions.

use anywarp::Result;
use anywarp::prelude::*;

#[gpu_kernel(block_size = (X, Y), instances = [<1, 1>, <5, 3>, <32, 1>, <33, 1>, <7, 11>, <32, 3>, <16, 16>, <1000, 1>, <32, 32>])]
fn reduce<const X: u32, const Y: u32>(out: &mut [[f32; 4]], rounds: u32) {
    let rank = thread_idx_y() * X + thread_idx_x();
    let mut sum = 0.0;
    for round in 0..rounds {
        sum += block_reduce_sum((rank + round) as f32);
    }
    let least = block_reduce_min(f32::INFINITY);
    out[rank] = [
        sum,
        block_reduce_max(-1.0 - rank as f32),
        least,
        block_reduce_min(5 - rank as i8 % 2).into(),
    ];
}

#[anywarp::test]
fn reductions_fit_any_block(device: Device) -> Result<()> {
    macro_rules! check {
        ($(($x:literal, $y:literal)),*) => {$(
            let threads = $x * $y;
            let mut out = device.alloc_zeros(threads)?;
            reduce::launch::<$x, $y>(&device, &mut out, 3, 1)?;
            let sum = 3 * threads * (threads + 1) / 2;
            let expected = [sum as f32, -1.0, f32::INFINITY, if threads > 1 { 4.0 } else { 5.0 }];
            assert_eq!(out.to_host()?, vec![expected; threads]);
        )*};
    }
    check!(
        (1, 1),
        (5, 3),
        (32, 1),
        (33, 1),
        (7, 11),
        (32, 3),
        (16, 16),
        (1000, 1),
        (32, 32)
    );
    Ok(())
}

#[gpu_kernel(block_size = 64)]
fn reduce_some(out: &mut [u32], n: u32) {
    if thread_idx_x() >= n {
        return;
    }
    out[thread_idx_x()] = block_reduce_sum(1);
}

#[anywarp::test]
fn a_reduction_without_every_thread_faults(device: Device) -> Result<()> {
    reduce_some::launch(&device, &mut device.alloc_zeros(64)?, 32)?;
    let error = device.synchronize().unwrap_err().to_string();
    assert!(error.contains("needs every thread of the block"), "{error}");
    Ok(())
}

/// The second warp has only 12 lanes.
#[gpu_kernel(block_size = 44, blocks = 1)]
fn shuffle(out: &mut [[u32; 4]], amount: u32, width: u32) {
    let me = thread_idx_x();
    out[me] = [
        shfl_sync_down(me, amount, width),
        shfl_sync_up(me, amount, width),
        shfl_sync_bfly(me, amount % width, width),
        shfl_sync_idx(me, amount, width),
    ];
}

#[anywarp::test]
fn shuffles_keep_within_their_group(device: Device) -> Result<()> {
    let mut out = device.alloc_zeros(44)?;
    for (amount, width) in [(1, 32), (5, 8), (3, 4), (0, 1), (17, 32), (33, 32), (9, 8)] {
        shuffle::launch(&device, &mut out, amount, width)?;
        for (me, found) in (0u32..).zip(out.to_host()?) {
            let sources = [
                me + amount,
                me.wrapping_sub(amount),
                me ^ (amount % width),
                me / width * width + amount % width,
            ];
            let expected = sources.map(|it| {
                if it / width == me / width && it < 44 {
                    it
                } else {
                    me
                }
            });
            assert_eq!(
                found, expected,
                "thread {me}, amount {amount}, width {width}"
            );
        }
    }
    Ok(())
}

#[gpu_kernel(block_size = 32, blocks = 1)]
fn warp_wide(out: &mut [[f64; 11]]) {
    let me = lane_idx();
    let mine = (
        me as f64 + 0.1,
        -(me as i8),
        me == 1,
        [f16::from_f32(me as f32)],
        u64::MAX << me,
    );
    let (double, byte, flag, [half], long) = shfl_sync_bfly(mine, 1, 32);
    warp_sync();
    out[me] = [
        double,
        byte.into(),
        flag.into(),
        half.to_f64(),
        long.count_zeros().into(),
        vote_any(me == 7).into(),
        vote_all(me < 31).into(),
        vote_ballot(me % 2 == 0).into(),
        warp_reduce_sum(me).into(),
        warp_reduce_max(me as f32).into(),
        warp_reduce_min(me as f64 - 2.0),
    ];
}

#[anywarp::test]
fn any_type_crosses_lanes(device: Device) -> Result<()> {
    let mut out = device.alloc_zeros(32)?;
    warp_wide::launch(&device, &mut out)?;
    for (me, found) in (0u32..).zip(out.to_host()?) {
        let other = f64::from(me ^ 1);
        assert_eq!(
            found[..5],
            [other + 0.1, -other, f64::from(me == 0), other, other]
        );
        assert_eq!(
            found[5..],
            [1.0, 0.0, f64::from(0x5555_5555), 496.0, 31.0, -2.0]
        );
    }
    Ok(())
}

#[gpu_kernel(block_size = 64, blocks = 2)]
fn fail_midway(x: &[f32], out: &mut [f32]) {
    let tile = shared_mem![f32; 64];
    let me = thread_idx_x();
    tile[me] = x[me];
    bar_sync();
    let mixed = shfl_sync_down(tile[63 - me], 9, 32) + warp_reduce_max(tile[me]);
    out[block_idx_x() * 64 + me] = block_reduce_sum(mixed);
}

#[anywarp::test]
fn a_fault_before_collectives_leaves_the_device_usable(device: Device) -> Result<()> {
    let x = device.alloc_from(&[1.0; 64])?;
    let mut out = device.alloc_zeros(128)?;
    fail_midway::launch(&device, &x.slice(..40), &mut out)?;
    let error = device.synchronize().unwrap_err().to_string();
    assert!(error.contains("index out of bounds"), "{error}");
    fail_midway::launch(&device, &x, &mut out)?;
    assert_eq!(out.to_host()?, [128.0; 128]);
    Ok(())
}

#[gpu_kernel(block_size = 32, blocks = 1)]
fn fail_at_the_tensor_cores(rows: &[u32], out: &mut [f32]) {
    let tile = shared_mem![[f16; 8]; 32];
    tile[lane_idx()] = [f16::ONE; 8];
    warp_sync();
    let [a, b, c, d] = tile[rows[lane_idx()]].ldmatrix(0);
    out[lane_idx()] = mma_f16([a, b, c, d], [a, b], [0.0; 4])[0];
}

#[anywarp::test]
fn a_fault_in_one_lane_of_a_matrix_leaves_the_device_usable(device: Device) -> Result<()> {
    let mut rows = Vec::from_iter(0..32);
    let mut out = device.alloc_zeros(32)?;
    let good = device.alloc_from(&rows)?;
    rows[5] = 0x0765_4321;
    fail_at_the_tensor_cores::launch(&device, &device.alloc_from(&rows)?, &mut out)?;
    let error = device.synchronize().unwrap_err().to_string();
    assert!(error.contains("index out of bounds"), "{error}");
    fail_at_the_tensor_cores::launch(&device, &good, &mut out)?;
    assert_eq!(out.to_host()?, [16.0; 32]);
    Ok(())
}
