//! A panic ends the launch, whatever the other threads are waiting for.

use std::ops::Range;

use anywarp::prelude::*;
use anywarp::{Error, Result};

/// The threads that panic, by their indices in the grid, and the place at which they do.
#[gpu]
#[derive(Clone, Copy)]
struct Culprits {
    first: u32,
    end: u32,
    place: u32,
}

#[gpu]
impl Culprits {
    fn pass(self, place: u32) {
        let thread = block_idx_x() * block_dim_x() + thread_idx_x();
        let is_culprit = (self.first..self.end).contains(&thread);
        assert!(!(is_culprit && place == self.place), "planned");
    }
}

/// Launches with each of these culprits, and then with none, which must give `expected`.
fn check(
    device: &Device,
    (threads, places): (&[Range<u32>], &[u32]),
    expected: &[u32],
    launch: impl Fn(Culprits, &mut Buffer<u32>) -> Result<()>,
) -> Result<()> {
    let run = |&Range { start: first, end }: &Range<u32>, place| {
        let mut out = device.alloc_zeros(expected.len())?;
        launch(Culprits { first, end, place }, &mut out)?;
        out.to_host()
    };
    for threads in threads {
        for &place in places {
            match run(threads, place) {
                Err(error @ Error::Kernel { .. }) if error.to_string().contains("planned") => {}
                other => panic!("threads {threads:?} at {place} gave {other:?}"),
            }
        }
    }
    assert_eq!(run(&(0..0), 0)?, expected);
    Ok(())
}

#[gpu_kernel(block_size = 64, blocks = 1, instances = [<false>, <true>])]
fn hand_over<const POLLS: bool>(culprits: Culprits, out: &mut [u32]) {
    let [ready] = shared_mem![Mbarrier; 1];
    let [value] = shared_mem![u32; 1];
    culprits.pass(0);
    if thread_idx_x() == 0 {
        ready.init(1);
    }
    bar_sync();
    if thread_idx_x() == 0 {
        culprits.pass(1);
        *value = 7;
        ready.arrive();
    } else if thread_idx_x() % 32 == 1 {
        match POLLS {
            true => while !ready.is_complete(0) {},
            false => ready.wait(0),
        }
        out[warp_idx()] = *value;
    }
}

#[anywarp::test]
fn a_panic_ends_waits_for_an_mbarrier(device: Device) -> Result<()> {
    let cases = (&[0..1, 0..32][..], &[0, 1][..]);
    check(&device, cases, &[7, 7], |culprits, out| {
        hand_over::launch::<false>(&device, culprits, out)
    })?;
    check(&device, cases, &[7, 7], |culprits, out| {
        hand_over::launch::<true>(&device, culprits, out)
    })
}

#[anywarp::test]
fn a_cancelled_thread_does_not_go_on(device: Device) -> Result<()> {
    let mut out = device.alloc_from(&[1, 1])?;
    let (first, end, place) = (0, 1, 1);
    hand_over::launch::<false>(&device, Culprits { first, end, place }, &mut out)?;
    assert!(device.stream().synchronize().is_err());
    assert_eq!(out.to_host()?, [1, 1]);
    Ok(())
}

/// Each block waits for the one before it. Its threads learn of that through shared memory.
#[gpu_kernel(block_size = 64, blocks = out.len())]
fn relay(culprits: Culprits, out: &mut [u32]) {
    let [seen] = shared_mem![u32; 1];
    let block = block_idx_x();
    let mut before = u32::from(block == 0);
    while before == 0 {
        if thread_idx_x() == 0 {
            *seen = atomic_load(&out[block - 1]);
        }
        bar_sync();
        before = *seen;
        bar_sync();
    }
    culprits.pass(0);
    if thread_idx_x() == 0 {
        atomic_store(&mut out[block], before + 1);
    }
}

/// Each warp's first thread takes a lock.
#[gpu_kernel(block_size = 64, blocks = 2)]
fn count_under_lock(culprits: Culprits, out: &mut [u32]) {
    if lane_idx() == 0 {
        while atomic_cas(&mut out[0], 0, 1) != 0 {}
        thread_fence();
        culprits.pass(0);
        out[1] += 1;
        atomic_store(&mut out[0], 0);
    }
}

#[anywarp::test]
fn a_panic_ends_spin_loops(device: Device) -> Result<()> {
    check(&device, (&[0..1, 64..128], &[0]), &[2, 3, 4], |it, out| {
        relay::launch(&device, it, out)
    })?;
    check(&device, (&[0..1, 0..128], &[0]), &[0, 4], |it, out| {
        count_under_lock::launch(&device, it, out)
    })
}

/// Two pairs of warps take turns, and a fifth warp has one thread that only signals.
#[gpu_kernel(block_size = 160, blocks = 1)]
fn take_turns(culprits: Culprits, out: &mut [u32]) {
    let pair = warp_idx() / 2;
    if pair == 2 {
        if lane_idx() == 0 {
            culprits.pass(0);
            culprits.pass(2);
            named_barrier_arrive(3, 96);
        }
        return;
    }
    if pair == 0 {
        named_barrier_sync(3, 96);
    }
    for round in 0..3 {
        culprits.pass(round);
        if round > 0 || pair == 1 {
            named_barrier_sync(1 + pair, 128);
        }
        if thread_idx_x() % 64 == 0 {
            out[0] = out[0] * 10 + 1 + pair;
        }
        if round < 2 || pair == 0 {
            named_barrier_arrive(2 - pair, 128);
        }
    }
    bar_sync();
}

#[anywarp::test]
fn a_panic_ends_waits_at_named_barriers(device: Device) -> Result<()> {
    let threads = [5..6, 0..32, 64..96, 32..96, 16..112, 128..129];
    check(&device, (&threads, &[0, 2]), &[121212], |it, out| {
        take_turns::launch(&device, it, out)
    })
}

/// In each round, each block adds to its neighbour's total.
#[gpu_kernel(block_size = 64, cluster_size = 2, blocks = 2)]
fn exchange(culprits: Culprits, rounds: u32, out: &mut [u32]) {
    let [total] = shared_mem![u32; 1];
    if thread_idx_x() == 0 {
        *total = 0;
    }
    culprits.pass(0);
    cluster_arrive();
    culprits.pass(1);
    cluster_wait();
    for round in 0..rounds {
        atomic_add(cluster_shared_mut(total, 1 - cluster_rank()), 1);
        culprits.pass(2 + round);
        cluster_sync();
    }
    if thread_idx_x() == 0 {
        out[cluster_rank()] = *total;
    }
}

#[anywarp::test]
fn a_block_that_has_panicked_keeps_its_memory_for_the_others(device: Device) -> Result<()> {
    let cases = (&[0..64, 96..128][..], &[0, 1, 3][..]);
    // The other block either ends by itself, or is cancelled.
    for rounds in [5, 5000] {
        check(&device, cases, &[64 * rounds; 2], |it, out| {
            exchange::launch(&device, it, rounds, out)
        })?;
    }
    Ok(())
}

/// Each block's producer fetches half of each tile for both, and its two consumers square the tile.
#[gpu_kernel(block_size = 384, cluster_size = 2, blocks = 2)]
fn pipeline(culprits: Culprits, map: TensorMap<f16, 2, 32, 64>, out: &mut [u32]) {
    const STEPS: u32 = 6;
    let tiles = shared_mem![SharedTile<f16, 64, 64>; 2];
    let [full, empty] = shared_mem![[Mbarrier; 2]; 2];
    if thread_idx_x() < 2 {
        full[thread_idx_x()].init(1);
        empty[thread_idx_x()].init(4);
    }
    let group = warpgroup_idx();
    cluster_sync();
    culprits.pass(0);
    if group == 0 {
        setmaxnreg_dec::<40>();
        if thread_idx_x() == 0 {
            for step in 0..STEPS {
                let (stage, row) = (step % 2, 32 * cluster_rank());
                empty[stage].wait(step / 2 + 1);
                culprits.pass(1 + step);
                full[stage].arrive_expect(tiles[stage].size_in_bytes());
                map.load_multicast([row, 0], tiles[stage].part_mut(row, 0), &full[stage], 0b11);
            }
        }
    } else {
        setmaxnreg_inc::<232>();
        let mut sums = WgmmaAccumulator::<f32, 32>::zeros();
        #[unroll(1)]
        for step in 0..STEPS {
            let stage = step % 2;
            full[stage].wait(step / 2);
            sums.mma(tiles[stage].k_major(0, 0), tiles[stage].k_major(0, 0));
            wgmma_commit();
            culprits.pass(1 + step);
            wgmma_wait::<0>();
            named_barrier_sync(group, 128);
            if thread_idx_x() % 128 < 2 {
                empty[stage].arrive_at(thread_idx_x() % 2);
            }
        }
        atomic_max(&mut out[0], sums.wait()[0] as u32);
    }
    cluster_sync();
}

fn check_pipeline(device: &Device, threads: &[Range<u32>], places: &[u32]) -> Result<()> {
    let ones = device.alloc_from(&[f16::ONE; 64 * 64])?;
    let map = TensorMap::new(&ones, [64, 64])?;
    check(device, (threads, places), &[6 * 16], |it, out| {
        pipeline::launch(device, it, map, out)
    })
}

#[anywarp::test]
fn a_panic_ends_a_pipeline(device: Device) -> Result<()> {
    check_pipeline(&device, &[0..1, 128..256, 384..768], &[1, 4])
}

#[anywarp::test]
fn a_producer_may_panic_before_it_gives_up_its_registers(device: Device) -> Result<()> {
    check_pipeline(&device, &[0..1, 32..64, 0..128, 0..384], &[0])
}

#[test]
fn some_threads_of_a_warp_may_panic_before_its_products() -> Result<()> {
    check_pipeline(&Device::cpu()?, &[133..134, 161..223], &[0])
}

#[gpu_kernel(block_size = 32, blocks = 1)]
fn wait_for_nobody(out: &mut [u32]) {
    let [ready] = shared_mem![Mbarrier; 1];
    if thread_idx_x() == 0 {
        ready.init(1);
    }
    bar_sync();
    ready.wait(0);
    out[thread_idx_x()] = 1;
}

/// On a GPU, this would never end.
#[test]
fn a_deadlock_with_no_panic_is_still_reported() -> Result<()> {
    let device = Device::cpu()?;
    let mut out = device.alloc_zeros(32)?;
    let ran = wait_for_nobody::launch(&device, &mut out).and_then(|()| out.to_host());
    let error = ran.unwrap_err().to_string();
    assert!(error.contains("which lacks 1 arrival"), "{error}");
    Ok(())
}
