//! Atomics, in global and shared memory.

use anywarp::Result;
use anywarp::prelude::*;

#[gpu_kernel(block_size = 64, threads = n, instances = [<u32>, <i32>, <u64>, <i64>, <f32>, <f64>])]
fn gather<T: Atomic>(cells: &mut [T], n: u32) {
    let value: T = (block_idx_x() * 64 + thread_idx_x()).cast();
    atomic_add(&mut cells[0], value);
    atomic_sub(&mut cells[1], T::ONE);
    atomic_max(&mut cells[2], value);
    atomic_min(&mut cells[3], value + n.cast());
}

#[anywarp::test(schedules = 3)]
fn arithmetic_on_every_type(device: Device) -> Result<()> {
    macro_rules! check {
        ($($ty:ty),*) => {$(
            let mut cells = device.alloc_from(&[0, 1000, 3, 9999].map(|it: i32| it as $ty))?;
            gather::launch(&device, &mut cells, 256)?;
            assert_eq!(cells.to_host()?, [255 * 128, 744, 255, 256].map(|it: i32| it as $ty));
        )*};
    }
    check!(u32, i32, u64, i64, f32, f64);
    Ok(())
}

#[gpu_kernel(block_size = 64, blocks = 1)]
fn bits(out: &mut [u64]) {
    let cells = shared_mem![u64; 5];
    if thread_idx_x() == 0 {
        *cells = [0, u64::MAX, 0, 0, 7];
    }
    bar_sync();
    let bit = 1 << thread_idx_x();
    atomic_or(&mut cells[0], bit & 0xff00);
    atomic_and(&mut cells[1], !bit | 1);
    atomic_xor(&mut cells[2], bit | 1);
    let winners = block_reduce_sum(u64::from(atomic_cas(&mut cells[3], 0, 5) == 0));
    let taken = block_reduce_sum(atomic_swap(&mut cells[4], 0));
    if thread_idx_x() == 0 {
        out.copy_from_slice(&[cells[0], cells[1], cells[2], winners, taken]);
    }
}

#[anywarp::test(schedules = 3)]
fn bitwise_operations_and_exchanges(device: Device) -> Result<()> {
    let mut out = device.alloc_zeros(5)?;
    bits::launch(&device, &mut out)?;
    assert_eq!(out.to_host()?, [0xff00, 1, u64::MAX - 1, 1, 7]);
    Ok(())
}

/// The last block to finish adds up what the others wrote; the checker sees whether that is ordered.
#[gpu_kernel(block_size = 1, blocks = parts.len())]
fn last_block(parts: &mut [u32], state: &mut [u32]) {
    parts[block_idx_x()] = block_idx_x();
    thread_fence();
    if atomic_add(&mut state[0], 1) == grid_dim_x() - 1 {
        thread_fence();
        let mut total = atomic_load(&state[1]);
        for part in parts.iter() {
            total += part;
        }
        atomic_store(&mut state[1], total);
    }
}

#[anywarp::test(schedules = 3)]
fn fences_order_plain_accesses(device: Device) -> Result<()> {
    let mut state = device.alloc_zeros(2)?;
    last_block::launch(&device, &mut device.alloc_zeros(20)?, &mut state)?;
    assert_eq!(state.to_host()?, [20, 190]);
    Ok(())
}
