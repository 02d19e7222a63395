//! The code that iterators, unrolled loops and tables become. `differential` tests their results.

use std::ops::Range;

use anywarp::Result;
use anywarp::prelude::*;

#[gpu_kernel(block_size = 1, blocks = 1)]
fn in_registers(x: &mut [f32]) {
    let (left, right) = (x.load_vector::<4>(0), x.load_vector::<4>(4));
    let mut values = left.iter().chain(&right).flat_map(|&it| [it, -it]);
    let first = values.next().unwrap();
    let rest = values
        .skip_while(|&it| it > first)
        .take_while(|&it| it != 0.0);
    x[0] = rest.zip(1..).map(|(it, count)| it / count as f32).sum();
}

#[test]
fn arrays_stay_in_registers_through_adapters() {
    assert!(!in_registers::ptx().contains(".local"));
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn unrolled(x: &[f32], y: &mut [f32]) {
    let mut sum = 0.0;
    #[unroll(6)]
    for i in (0..x.len()).chain(0..x.len()) {
        sum += x[i];
    }
    if let Some(total) = y.first_mut() {
        *total = sum;
    }
}

#[test]
fn each_part_of_a_chain_is_unrolled_and_needs_no_checks() {
    let ptx = unrolled::ptx();
    assert_eq!(ptx.matches("ld.global").count(), 2 * (6 + 1));
    assert!(!ptx.contains("call"), "{ptx}");
}

#[gpu]
static POWERS: [u32; 32] = {
    let mut powers = [1; 32];
    let mut i = 1;
    while i < powers.len() {
        powers[i] = 2 * powers[i - 1];
        i += 1;
    }
    powers
};

#[gpu_kernel(block_size = 1, blocks = 1)]
fn look_up(x: &mut [u32], rows: Range<u32>) {
    let offsets = [5, 7, 11];
    for i in rows {
        x[i] = POWERS[x[i]] + offsets[i % 3];
    }
}

#[anywarp::test]
fn tables_are_in_global_memory(device: Device) -> Result<()> {
    assert!(!look_up::ptx().contains(".local"));
    let mut x = device.alloc_from(&[0u32, 3, 10, 4])?;
    look_up::launch(&device, &mut x, 1..3)?;
    assert_eq!(x.to_host()?, [0, 8 + 7, 1024 + 11, 4]);
    Ok(())
}

/// Each thread goes from one part of the chain to the other at a different time.
#[gpu_kernel(block_size = 64, blocks = 1)]
fn rotate_and_sum(sums: &mut [u32]) {
    let start = thread_idx_x() % 4;
    for (step, value) in (start..4).chain(0..start).enumerate() {
        let sum = block_reduce_sum(value * thread_idx_x());
        if thread_idx_x() == 0 {
            sums[step] = sum;
        }
    }
}

#[anywarp::test]
fn threads_meet_at_the_barriers_of_a_loop_over_a_chain(device: Device) -> Result<()> {
    let mut sums = device.alloc_zeros::<u32>(4)?;
    rotate_and_sum::launch(&device, &mut sums)?;
    let sum_at = |step: u32| {
        (0..64)
            .map(|thread| (thread + step) % 4 * thread)
            .sum::<u32>()
    };
    assert_eq!(sums.to_host()?, [0, 1, 2, 3].map(sum_at));
    Ok(())
}
