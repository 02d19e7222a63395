//! Offload and onboard, and copies between devices.

use std::sync::mpsc;
use std::time::Duration;

use anywarp::kv::{BusProfile, Cache, Dtype, Layout, Mover, Shape};
use anywarp::place::Place;
use anywarp::{Buffer, Device, Slice, Uses};
use anywarp_stress::foreign::PAGE_BYTES;
use fastrand::Rng;

use crate::Result;
use crate::layouts::{dtypes, presets, sides};
use crate::model::{assert_same, pick};
use crate::refusals::assert_refused;

/// Moves random caches between `device` and the buffers that `far` makes, both ways.
pub(crate) fn check<P: Place>(
    device: &Device,
    seed: u64,
    rounds: usize,
    far: impl Fn(&[u8]) -> Result<Buffer<u8, P>>,
) -> Result {
    check_with_profile(device, &BusProfile::default(), seed, rounds, far)
}

pub(crate) fn check_with_profile<P: Place>(
    device: &Device,
    profile: &BusProfile,
    seed: u64,
    rounds: usize,
    far: impl Fn(&[u8]) -> Result<Buffer<u8, P>>,
) -> Result {
    let rng = &mut Rng::with_seed(seed);
    let mut roomy = Mover::new(device)?.with_profile(profile.clone());
    for round in 0..rounds {
        let presets = presets(rng);
        let dtypes = dtypes(rng, 4);
        let goes_out = round % 2 == 0;
        let by_slot = rng.u8(..5) == 0;
        let [src, dst] = match sides(rng, presets, dtypes) {
            [src, dst] if by_slot && goes_out => [src.with_slots(rng), dst],
            [src, dst] if by_slot => [src, dst.with_slots(rng)],
            both => both,
        };
        let from = src.random_arena(rng);
        let mut want = dst.random_arena(rng);
        let source = src.on(device)?;
        let target = dst.on(device)?;
        // Down to so little staging that a chunk is part of one block of one layer.
        let room = 3 * pick(rng, &[1, 7, 16, 40, 100]) * src.token_bytes().max(dst.token_bytes());
        let mut cramped = Mover::with_staging(device, room)?.with_profile(profile.clone());
        let mover = if rng.u8(..3) == 0 {
            &mut roomy
        } else {
            &mut cramped
        };
        let got = if goes_out {
            let input = device.alloc_from(&from)?;
            let mut output = far(&want)?;
            mover.copy(
                device,
                source.source(input.slice(..))?,
                target.target(output.slice_mut(..))?,
            )?;
            // One copy cannot cross from one registration of host memory to the next.
            let pages = output.slice(..).chunks(PAGE_BYTES).map(Slice::to_host);
            pages.collect::<anywarp::Result<Vec<_>>>()?.concat()
        } else {
            let input = far(&from)?;
            let mut output = device.alloc_from(&want)?;
            mover.copy(
                device,
                source.source(input.slice(..))?,
                target.target(output.slice_mut(..))?,
            )?;
            output.to_host()?
        };
        dst.receive(&mut want, &src, &from);
        assert_same(&got, &want, (round, src, dst));
    }
    Ok(())
}

#[anywarp::test]
fn to_and_from_pinned_memory(device: Device) -> Result {
    check(&device, 10, 150, |data| {
        let mut buffer = device.alloc_pinned(data.len())?;
        buffer.write()?.copy_from_slice(data);
        Ok(buffer)
    })
}

#[anywarp::test]
fn to_and_from_pageable_memory(device: Device) -> Result {
    check(&device, 11, 150, |data| Ok(device.pageable(data.to_vec())))
}

#[anywarp::test]
fn within_the_device(device: Device) -> Result {
    check(&device, 12, 150, |data| Ok(device.alloc_from(data)?))
}

#[test]
fn between_devices() -> Result {
    let other = Device::cpu()?;
    check(&Device::cpu()?, 13, 150, |data| Ok(other.alloc_from(data)?))
}

/// Llama 3 8B's, with few layers. A layer of a block has 64 KiB.
pub(crate) const SHAPE: Shape = Shape {
    layers: 4,
    parts: 2,
    heads: 8,
    block_size: 16,
    head_dim: 128,
    dtype: Dtype::F16,
};

/// Large enough for several threads to share the host's copies, and for batches to be split.
#[anywarp::test]
fn a_large_cache_comes_back_whole(device: Device) -> Result {
    const BLOCKS: usize = 160;
    let rng = &mut Rng::with_seed(14);
    let mut data = vec![0; BLOCKS * SHAPE.block_bytes()];
    rng.fill(&mut data);
    let mut ids: Vec<u32> = (0..BLOCKS as u32).collect();
    rng.shuffle(&mut ids);
    let engine = Layout::VLLM_LBNHC;
    let mut mover = Mover::new(&device)?;
    let mut pool = device.alloc_from(&data)?;
    let mut pinned = device.alloc_pinned::<u8>(data.len())?;
    let mut pageable = device.pageable(data.clone());
    pageable.write()?.fill(0);
    for (layout, mut host) in [
        (Layout::UNIVERSAL, pinned.slice_mut(..)),
        (Layout::LMCACHE, pageable.slice_mut(..)),
    ] {
        let mut far = Cache::new(layout, SHAPE, BLOCKS, [host.slice_mut(..)])?.blocks(&ids);
        mover.copy(
            &device,
            Cache::new(engine, SHAPE, BLOCKS, [&pool])?,
            far.target(),
        )?;
        device.stream().fill(&mut pool, 0)?;
        mover.copy(
            &device,
            far,
            Cache::new(engine, SHAPE, BLOCKS, [&mut pool])?,
        )?;
        assert!(pool.to_host()? == data);
    }
    Ok(())
}

/// This takes the zero-copy route, in two chunks of layers.
#[anywarp::test]
fn an_offload_by_slot_leaves_padding_alone(device: Device) -> Result {
    const BLOCKS: usize = 48;
    let rng = &mut Rng::with_seed(15);
    let tokens = BLOCKS * SHAPE.block_size;
    let mut data = vec![0; BLOCKS * SHAPE.block_bytes()];
    rng.fill(&mut data);
    let mut slots: Vec<i32> = (-20..tokens as i32 - 20).collect();
    rng.shuffle(&mut slots);
    let pool = device.alloc_from(&data)?;
    let on_device = device.alloc_from(&slots)?;
    let mut host = device.alloc_pinned::<u8>(data.len())?;
    let src = Cache::new(Layout::VLLM_LBNHC, SHAPE, BLOCKS, [&pool])?.slots(&on_device);
    let dst = Cache::new(Layout::VLLM_LBNHC, SHAPE, BLOCKS, [&mut host])?;
    let arrival = Mover::new(&device)?.copy(&device, src, dst)?;
    assert_ne!(arrival.layer(0).raw(), arrival.layer(3).raw());

    let row = data.len() / SHAPE.layers / tokens;
    for (n, got) in host.read()?.chunks(row).enumerate() {
        match usize::try_from(slots[n % tokens]) {
            Ok(slot) => assert!(got == &data[(n / tokens * tokens + slot) * row..][..row]),
            Err(_) => assert!(got == vec![0; row]),
        }
    }
    Ok(())
}

/// The last layer's source is held up by the host, and the first is used meanwhile.
#[anywarp::test]
fn the_first_layer_is_usable_before_the_last_arrives(device: Device) -> Result {
    // So many blocks that their list is uploaded, into a pool whose keys and values lie apart.
    let shape = Shape {
        head_dim: 8,
        ..SHAPE
    };
    let ids = Vec::from_iter(0..300);
    let layer_bytes = 300 * shape.block_bytes() / shape.layers;
    let mut host: Vec<_> = (0..4)
        .map(|_| device.alloc_pinned::<u8>(layer_bytes).unwrap())
        .collect();
    let mut pool = device.alloc_zeros::<u8>(4 * layer_bytes)?;
    host[0].write()?.fill(7);
    let mut mover = Mover::with_staging(&device, 3 * layer_bytes)?;
    let mut onboard = |host: &[_], pool: &mut Buffer<u8>| {
        let src = Cache::new(Layout::FLASHINFER_HND, shape, 300, host)?;
        mover.copy(
            &device,
            src,
            Cache::new(Layout::SGLANG_NHD, shape, 300, [pool])?.blocks(&ids),
        )
    };
    // Loading the kernel may wait for the whole device, so do that before holding it up.
    onboard(&host, &mut pool)?.all().synchronize()?;
    host[0].write()?.fill(8);

    let held = device.new_stream()?;
    let (open, gate) = mpsc::channel::<()>();
    let wait = move || _ = gate.recv_timeout(Duration::from_secs(20));
    // SAFETY: the closure touches no buffer and makes no CUDA call.
    unsafe { held.submit_host(&Uses::new(), wait)? };
    held.fill(&mut host[3], 9)?;
    let arrival = onboard(&host, &mut pool)?;

    device.stream().wait(arrival.layer(0))?;
    let half = layer_bytes / 2;
    assert!(pool.slice(4 * half..5 * half).to_host()? == vec![8; half]);
    assert!(!arrival.layer(3).is_reached()?);
    drop(open);
    arrival.all().synchronize()?;
    assert!(pool.slice(7 * half..).to_host()? == vec![9; half]);
    Ok(())
}

#[test]
fn what_a_mover_cannot_do_is_refused() -> Result {
    let device = Device::cpu()?;
    let near = device.alloc_zeros::<u8>(SHAPE.block_bytes())?;
    let slots = device.alloc_zeros::<i32>(16)?;
    let input = device.pageable(vec![0u8; near.len()]);
    let mut output = device.pageable(vec![1u8; near.len()]);
    let mut far = Cache::new(Layout::UNIVERSAL, SHAPE, 1, [&mut output])?;
    let [near, input] = [near.slice(..), input.slice(..)]
        .map(|b| Cache::new(Layout::UNIVERSAL, SHAPE, 1, [b]).unwrap());
    let mut mover = Mover::with_staging(&device, 3000)?;
    assert_refused(
        mover.copy(&device, near.clone(), far.target()),
        "does not fit the mover's staging",
    );
    assert_refused(
        mover.copy(&device, near.clone(), far.target().slots(&slots)),
        "can have slots",
    );
    let other = Device::cpu()?;
    assert_refused(
        Mover::with_staging(&other, 3000)?.copy(&other, near, far),
        "must be on the mover's device",
    );
    assert!(output.read()?.iter().all(|&byte| byte == 1));

    let far = Cache::new(Layout::UNIVERSAL, SHAPE, 1, [&mut output])?;
    mover.copy(&device, input, far)?;
    assert!(output.read()?.iter().all(|&byte| byte == 0));
    Ok(())
}

#[anywarp::test(schedules = 4)]
fn a_copy_of_pageable_memory_follows_an_offload(device: Device) -> Result {
    let pool = device.alloc_from(&vec![5u8; SHAPE.block_bytes()])?;
    let mut host = device.pageable(vec![0u8; pool.len()]);
    let mut back = device.alloc_zeros(pool.len())?;
    let src = Cache::new(Layout::VLLM_LBNHC, SHAPE, 1, [&pool])?;
    let mut mover = Mover::new(&device)?;
    mover.copy(
        &device,
        src,
        Cache::new(Layout::UNIVERSAL, SHAPE, 1, [&mut host])?,
    )?;
    device.stream().copy(&host, &mut back)?;
    assert!(back.to_host()? == vec![5; pool.len()]);
    Ok(())
}

#[anywarp::test(schedules = 4)]
fn a_transfer_with_a_bad_slot_poisons_no_other(device: Device) -> Result {
    const ONE_TOKEN: Shape = Shape {
        block_size: 1,
        ..SHAPE
    };
    let bytes = ONE_TOKEN.block_bytes();
    let pool = device.alloc_from(&vec![7u8; bytes])?;
    let mut mover = Mover::new(&device)?;
    let mut offloads = Vec::new();
    for slot in [0i64, 5, 0, 6, 0] {
        let stream = device.new_stream()?;
        let slots = stream.alloc_from(&[slot])?;
        let mut host = device.pageable(vec![0u8; bytes]);
        let src = Cache::new(Layout::LMCACHE, ONE_TOKEN, 1, [&pool])?.slots(&slots);
        let arrival = mover.copy(
            &stream,
            src,
            Cache::new(Layout::LMCACHE, ONE_TOKEN, 1, [&mut host])?,
        )?;
        offloads.push((slot, arrival, host));
    }
    for (slot, arrival, host) in offloads.iter().rev() {
        assert_eq!(arrival.all().synchronize().is_ok(), *slot == 0);
        match host.read() {
            Ok(host) => assert_eq!((*slot, &*host), (0, &vec![7; bytes][..])),
            Err(error) => assert!(*slot != 0 && error.to_string().contains("slot past the end")),
        }
    }
    Ok(())
}
