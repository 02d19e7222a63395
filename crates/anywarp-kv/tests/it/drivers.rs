//! Transfers on drivers that lack something.

use std::sync::mpsc;
use std::time::Duration;

use anywarp::kv::{self, BusProfile, Cache, Dtype, Layout, Mover, Route, Shape, raw};
use anywarp::{Device, Uses};
use anywarp_stress::{DriverProxy, ObjectKind};
use anywarp_sys::{DeviceAttribute, Status};

use crate::Result;

#[anywarp::test]
fn a_batch_that_the_driver_refuses_is_copied_piece_by_piece(device: Device) -> Result {
    const PIECE: usize = 256 << 10;
    let proxy = DriverProxy::new(&device);
    let twin = proxy.open(&device)?;
    let data = Vec::from_iter((0..3 * PIECE).map(|n| (n % 251) as u8));
    let pool = twin.alloc_from(&data)?;
    let pieces = |start: u64| Vec::from_iter((start..).step_by(PIECE).take(3));
    for status in [
        Status::NOT_SUPPORTED,
        Status::INVALID_VALUE,
        Status::UNKNOWN,
    ] {
        proxy.fail("memcpy_batch_async", status);
        let host = twin.alloc_pinned::<u8>(data.len())?;
        let src = pieces(pool.address());
        let dst = pieces(host.address());
        // SAFETY: the pieces lie in idle buffers, which outlive the wait.
        let queued = unsafe { raw::copy_batch(twin.stream(), &src, &dst, PIECE, raw::Order::Any) };
        twin.synchronize()?;
        let has_batches = twin
            .info()
            .driver()
            .table()
            .entries()
            .memcpy_batch_async
            .is_some();
        if status == Status::UNKNOWN && has_batches {
            assert!(queued.unwrap_err().to_string().contains("Batch"));
        } else {
            queued?;
            assert!(*host.read()? == data);
        }
    }
    Ok(())
}

/// A pause writes one word, so a driver that fails such writes shows which transfers pause.
#[anywarp::test]
fn copies_over_the_bus_pause_after_each_burst(device: Device) -> Result {
    const BURST: usize = 64 << 10;
    const SHAPE: Shape = Shape {
        layers: 1,
        parts: 1,
        heads: 1,
        block_size: 1,
        head_dim: BURST / 2,
        dtype: Dtype::U8,
    };
    let mut profile = BusProfile::default();
    profile.preferred_route = Some(Route::Staged);
    profile.offload.burst_bytes = BURST;
    profile.offload.min_batched_piece_bytes = 0;
    profile.large_piece_bytes = 0;
    let data = Vec::from_iter((0..BURST).map(|n| (n % 251) as u8));
    for status in [Status::UNKNOWN, Status::NOT_SUPPORTED] {
        let proxy = DriverProxy::new(&device);
        let twin = proxy.open(&device)?;
        let pool = twin.alloc_from(&data)?;
        let mut mover = Mover::new(&twin)?.with_profile(profile.clone());
        proxy.fail("stream_write_value", status);
        let pieces = |start: u64| [start, start + BURST as u64 / 2];
        // The first transfer of each kind is one burst, so the second must start with a pause.
        for (is_batch, pauses) in [(false, false), (false, true), (true, false), (true, true)] {
            let mut host = twin.alloc_pinned::<u8>(BURST)?;
            twin.synchronize()?;
            let queued = if is_batch {
                let [src, dst] = [pool.address(), host.address()].map(pieces);
                let order = raw::Order::Any;
                // SAFETY: the pieces lie in idle buffers, which outlive the wait.
                unsafe {
                    raw::copy_batch_with(twin.stream(), &src, &dst, BURST / 2, order, &profile)
                }
                .map(drop)
            } else {
                let src = Cache::new(Layout::MLA, SHAPE, 2, [&pool])?;
                let dst = Cache::new(Layout::MLA, SHAPE, 2, [&mut host])?;
                mover.copy(&twin, src, dst).map(drop)
            };
            twin.synchronize()?;
            if pauses && status == Status::UNKNOWN {
                assert!(queued.unwrap_err().to_string().contains("WriteValue"));
            } else {
                queued?;
                assert!(*host.read()? == data);
            }
        }
    }
    Ok(())
}

/// The ids are too many for a launch's parameter, so each transfer allocates a list, and drops it.
#[anywarp::test]
fn without_memory_pools_a_transfer_does_not_wait_for_earlier_work(device: Device) -> Result {
    const BLOCKS: usize = 300;
    const SHAPE: Shape = Shape {
        layers: 1,
        parts: 2,
        heads: 1,
        block_size: 1,
        head_dim: 64,
        dtype: Dtype::F16,
    };
    let proxy = DriverProxy::new(&device);
    proxy.deny(DeviceAttribute::MEMORY_POOLS_SUPPORTED);
    {
        let twin = proxy.open(&device)?;
        let data = Vec::from_iter((0..BLOCKS * 128).map(|n| n as u16));
        let pool = twin.alloc_from(&data)?;
        let mut copy = twin.alloc_zeros::<u16>(data.len())?;
        let mut host = twin.alloc_pinned::<u16>(data.len())?;
        let mut mover = Mover::new(&twin)?;
        let ids = Vec::from_iter((0..BLOCKS as u32).rev());
        let mut reverse_twice = || {
            let layout = Layout::UNIVERSAL;
            let src = Cache::new(layout, SHAPE, BLOCKS, [&pool])?.blocks(&ids);
            kv::copy(&twin, src, Cache::new(layout, SHAPE, BLOCKS, [&mut copy])?)?;
            let src = Cache::new(layout, SHAPE, BLOCKS, [&copy])?.blocks(&ids);
            mover.copy(&twin, src, Cache::new(layout, SHAPE, BLOCKS, [&mut host])?)
        };
        // Loading the kernel may wait for the whole device, so do that before holding it up.
        reverse_twice()?;
        twin.synchronize()?;

        let (open, gate) = mpsc::channel::<()>();
        let wait = move || _ = gate.recv_timeout(Duration::from_secs(20));
        // SAFETY: the closure touches no buffer and makes no CUDA call.
        unsafe { twin.stream().submit_host(&Uses::new(), wait)? };
        let held = twin.stream().record()?;
        reverse_twice()?;
        reverse_twice()?;
        assert!(!held.is_reached()?);
        drop(open);

        twin.synchronize()?;
        let allocated = proxy.live()[&ObjectKind::DeviceMemory];
        reverse_twice()?;
        assert_eq!(proxy.live()[&ObjectKind::DeviceMemory], allocated);
        assert!(!proxy.live().contains_key(&ObjectKind::Pool));
        assert!(*host.read()? == data);
    }
    proxy.assert_released("without pools");
    Ok(())
}
