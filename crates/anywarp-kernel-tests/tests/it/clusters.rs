//! Clusters, `Mbarrier`, bulk copies, named barriers and `stmatrix`.

use anywarp::prelude::*;
use anywarp::{Error, Result};

/// Each block reads its right neighbour's words, and counts itself in the first block.
#[gpu_kernel(block_size = 64, cluster_size = 4, threads = out.len() - 100)]
fn rotate(out: &mut [[u32; 2]]) {
    let words = shared_mem![u32; 64];
    let [count] = shared_mem![u32; 1];
    let thread = thread_idx_x();
    words[thread] = block_idx_x() * 64 + thread;
    if thread == 0 {
        *count = 0;
    }
    cluster_sync();
    let theirs = cluster_shared(words, (cluster_rank() + 1) % cluster_size())[thread];
    atomic_add(cluster_shared_mut(count, 0), 1);
    cluster_arrive();
    cluster_wait();
    out[block_idx_x() * 64 + thread] = [theirs, *cluster_shared(count, 0)];
    cluster_sync();
}

#[anywarp::test]
fn blocks_of_a_cluster_share_memory(device: Device) -> Result<()> {
    let mut out = device.alloc_zeros(512)?;
    rotate::launch(&device, &mut out)?;
    let expected = (0..512).map(|i| [i / 256 * 256 + (i + 64) % 256, 256]);
    assert_eq!(out.to_host()?, Vec::from_iter(expected));

    let partial = rotate::launch_on(device.stream(), 6, &mut out);
    assert!(matches!(partial, Err(Error::Launch { .. })), "{partial:?}");
    Ok(())
}

/// Block 0 hands block 1 four quarters of `x`, each in another way.
#[gpu_kernel(block_size = 32, cluster_size = 2, blocks = 2)]
fn hand_over(x: &[u32], out: &mut [u32]) {
    let [cast, sent, stored, written, own] = shared_mem![[u32; 32]; 5];
    let [for_cast, for_bytes, for_threads, done] = shared_mem![Mbarrier; 4];
    let lane = lane_idx();
    if elect_one() {
        for_cast.init(1);
        for_bytes.init(1);
        for_threads.init(32);
        done.init(32);
        for_cast.arrive_expect(128);
        for_bytes.arrive_expect(256);
    }
    cluster_sync();
    if cluster_rank() == 0 {
        own[lane] = x[32 + lane];
        fence_proxy_async();
        warp_sync();
        if elect_one() {
            bulk_load_multicast(cast, &x[..32], for_cast, 0b11);
            bulk_send(
                cluster_shared_mut(sent, 1),
                own,
                cluster_shared(for_bytes, 1),
            );
        }
        let word = &mut cluster_shared_mut(stored, 1)[lane];
        st_async(word, x[64 + lane], cluster_shared(for_bytes, 1));
        cluster_shared_mut(written, 1)[lane] = x[96 + lane];
        cluster_shared(for_threads, 1).arrive();
        for_cast.wait(0);
        done.wait(0);
    } else {
        for_cast.wait(0);
        for_bytes.wait_cluster(0);
        for_threads.wait_cluster(0);
        out.store_vector(
            4 * lane,
            [cast[lane], sent[lane], stored[lane], written[lane]],
        );
        done.arrive_at(0);
    }
    cluster_arrive_relaxed();
    cluster_wait();
}

#[anywarp::test]
fn barriers_hand_data_to_another_block(device: Device) -> Result<()> {
    let x = device.alloc_from(&Vec::from_iter(0..128))?;
    let mut out = device.alloc_zeros(128)?;
    hand_over::launch(&device, &x, &mut out)?;
    assert_eq!(
        out.to_host()?,
        Vec::from_iter((0..128).map(|i| i % 4 * 32 + i / 4))
    );
    Ok(())
}

/// One warpgroup fetches chunks through two stages. The other doubles each, and stores and adds it.
#[gpu_kernel(block_size = 256, blocks = 1, instances = [<f32>, <bf16>, <i32>])]
fn pipeline<T: Number>(x: &[T], doubled: &mut [T], total: &mut [T]) {
    let stages = shared_mem![[T; 128]; 2];
    let [full, empty] = shared_mem![[Mbarrier; 2]; 2];
    if thread_idx_x() < 2 {
        full[thread_idx_x()].init(1);
        empty[thread_idx_x()].init(1);
    }
    bar_sync();
    if warpgroup_idx() == 0 {
        setmaxnreg_dec::<24>();
        if thread_idx_x() == 0 {
            bulk_prefetch(&x[1..]);
            for (step, chunk) in x.chunks(128).enumerate() {
                let (stage, phase) = (step % 2, step as u32 / 2);
                empty[stage].wait(phase + 1);
                full[stage].arrive_expect(size_of::<[T; 128]>() as u32);
                bulk_load(&mut stages[stage], chunk, &full[stage]);
            }
        }
    } else {
        setmaxnreg_inc::<256>();
        for (step, chunk) in doubled.chunks_mut(128).enumerate() {
            let (stage, phase) = (step % 2, step as u32 / 2);
            full[stage].wait(phase);
            assert!(full[stage].is_complete(phase));
            stages[stage][thread_idx_x() - 128] *= T::ONE + T::ONE;
            fence_proxy_async();
            named_barrier_sync(1, 128);
            if thread_idx_x() == 128 {
                bulk_store(chunk, &stages[stage]);
                bulk_add(total, &stages[stage]);
                bulk_commit();
                bulk_wait_read::<0>();
                empty[stage].arrive();
            }
        }
        bulk_wait::<0>();
    }
}

fn check_pipeline<T: Number>(device: &Device) -> Result<()>
where
    pipeline::Instance<T>: anywarp::kernel::Listed,
{
    let numbers =
        |len, value: fn(u32) -> u32| Vec::from_iter((0..len).map(|i| value(i).cast::<T>()));
    let x = device.alloc_from(&numbers(7 * 128, |i| i % 16))?;
    let mut doubled = device.alloc_zeros(x.len())?;
    let mut total = device.alloc_zeros(128)?;
    pipeline::launch::<T>(device, &x, &mut doubled, &mut total)?;
    assert_eq!(doubled.to_host()?, numbers(7 * 128, |i| i % 16 * 2));
    assert_eq!(total.to_host()?, numbers(128, |i| i % 16 * 14));
    Ok(())
}

#[anywarp::test]
fn a_producer_feeds_a_consumer_through_bulk_copies(device: Device) -> Result<()> {
    check_pipeline::<f32>(&device)?;
    check_pipeline::<bf16>(&device)?;
    check_pipeline::<i32>(&device)
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn store_from(out: &mut [u32], start: usize, len: usize) {
    bulk_store(&mut out[start..start + len], shared_mem![u32; 4]);
}

#[anywarp::test]
fn a_bad_bulk_copy_panics(device: Device) -> Result<()> {
    for (start, len, message) in [(1, 4, "aligned pieces"), (0, 8, "differ in length")] {
        let mut out = device.alloc_zeros(8)?;
        store_from::launch(&device, &mut out, start, len)?;
        let error = out.to_host().unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    Ok(())
}

/// One warp fetches 16 by 16 elements and stores them transposed, and another writes those out.
#[gpu_kernel(block_size = 64, blocks = 1)]
fn transpose(x: &[u16], out: &mut [u16]) {
    let [from, to] = shared_mem![SharedTile<u16, 16, 16>; 2];
    let [fetched] = shared_mem![Mbarrier; 1];
    let (row, column) = (lane_idx() % 16, lane_idx() / 16 * 8);
    if thread_idx_x() == 0 {
        fetched.init(32);
    }
    bar_sync();
    if warp_idx() == 0 {
        from.vector_mut::<8>(row, column)
            .cp_async::<8>(0, x, 16 * row + column);
        fetched.arrive_after_cp_async();
        fetched.wait(0);
        let [a, b, c, d] = from.ldmatrix(row, column);
        to.stmatrix_trans(row, column, [a, c, b, d]);
        warp_sync();
        let fragments = to.ldmatrix::<4>(row, column);
        from.stmatrix(row, column, fragments);
        named_barrier_arrive(2, 64);
    } else {
        named_barrier_sync(2, 64);
        out.store_vector(16 * row + column, from.load::<8>(row, column));
    }
}

#[anywarp::test]
fn stmatrix_is_the_inverse_of_ldmatrix(device: Device) -> Result<()> {
    let x = device.alloc_from(&Vec::from_iter(0..256))?;
    let mut out = device.alloc_zeros(256)?;
    transpose::launch(&device, &x, &mut out)?;
    assert_eq!(
        out.to_host()?,
        Vec::from_iter((0..256).map(|i| i % 16 * 16 + i / 16))
    );
    Ok(())
}
