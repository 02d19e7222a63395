//! Each route is forced and asserted, and must give the same bytes as the others.

use anywarp::Device;
use anywarp::kv::raw::{self, BatchRoute};
use anywarp::kv::{BusProfile, Cache, CopyCall, Layout, Mover, PassReport, Route, Shape};
use anywarp::{Slice, SliceMut};
use fastrand::Rng;

use crate::Result;
use crate::mover::{SHAPE, check_with_profile};

const BLOCKS: usize = 4;
const BYTES: usize = BLOCKS * SHAPE.layers * (64 << 10);

fn random_bytes(len: usize) -> Vec<u8> {
    let mut data = vec![0; len];
    Rng::with_seed(20).fill(&mut data);
    data
}

fn preferring(route: Route, call: Option<CopyCall>) -> BusProfile {
    let mut profile = BusProfile::default();
    profile.preferred_route = Some(route);
    profile.preferred_copy_call = call;
    profile
}

/// The call that a mover uses when it wants a batch.
fn batched_if_possible(device: &Device) -> CopyCall {
    match device.info().driver().table().entries().memcpy_batch_async {
        Some(_) => CopyCall::Batched,
        None => CopyCall::TwoDimensional,
    }
}

/// Offloads a cache that fills `remote` to scattered blocks there, and onboards it again. It checks
/// the bytes in both places, and returns the two reports.
fn round_trip(
    device: &Device,
    profile: BusProfile,
    shape: Shape,
    mut remote: SliceMut<'_, u8>,
) -> Result<[PassReport; 2]> {
    let data = random_bytes(remote.len());
    let blocks = data.len() / shape.block_bytes();
    let ids = Vec::from_iter((0..blocks as u32).rev());
    let layout = Layout::LMCACHE_FUSED;
    let pool = device.alloc_from(&data)?;
    let mut back = device.alloc_zeros::<u8>(data.len())?;
    let mut mover = Mover::new(device)?.with_profile(profile);

    let mut far = Cache::new(layout, shape, blocks, [remote.slice_mut(..)])?.blocks(&ids);
    let offload = mover.copy(
        device,
        Cache::new(layout, shape, blocks, [&pool])?,
        far.target(),
    )?;
    let onboard = mover.copy(device, far, Cache::new(layout, shape, blocks, [&mut back])?)?;
    assert!(back.to_host()? == data);
    let stored = Slice::from(remote).to_host()?;
    assert!(
        stored
            .chunks(shape.block_bytes())
            .rev()
            .eq(data.chunks(shape.block_bytes()))
    );
    Ok([offload, onboard].map(|arrival| match arrival.passes() {
        [only] => only.clone(),
        passes => panic!("a plain cache took {passes:?}"),
    }))
}

fn pinned_round_trip(device: &Device, profile: BusProfile) -> Result<[PassReport; 2]> {
    let mut pinned = device.alloc_pinned::<u8>(BYTES)?;
    round_trip(device, profile, SHAPE, pinned.slice_mut(..))
}

fn routes(reports: [PassReport; 2]) -> [Route; 2] {
    reports.map(|report| report.route)
}

#[anywarp::test]
fn pinned_memory_takes_each_preferred_route(device: Device) -> Result {
    for route in [Route::ZeroCopy, Route::Staged, Route::Bounced] {
        let reports = pinned_round_trip(&device, preferring(route, None))?;
        assert_eq!(routes(reports), [route; 2]);
    }
    Ok(())
}

#[anywarp::test]
fn staged_chunks_take_each_preferred_call(device: Device) -> Result {
    for (preferred, expected) in [
        (CopyCall::TwoDimensional, CopyCall::TwoDimensional),
        (CopyCall::Batched, batched_if_possible(&device)),
        (CopyCall::RowByRow, CopyCall::RowByRow),
        (CopyCall::Kernel, CopyCall::Kernel),
    ] {
        for report in pinned_round_trip(&device, preferring(Route::Staged, Some(preferred)))? {
            assert_eq!(report.copy_calls, [expected]);
        }
    }
    Ok(())
}

#[anywarp::test]
fn a_preferred_route_that_cannot_carry_a_transfer_is_passed_over(device: Device) -> Result {
    let mut pageable = device.pageable(vec![0u8; BYTES]);
    let mut local = device.alloc_zeros::<u8>(BYTES)?;
    for route in [
        Route::OnDevice,
        Route::ZeroCopy,
        Route::Staged,
        Route::Bounced,
    ] {
        let reports = round_trip(
            &device,
            preferring(route, None),
            SHAPE,
            pageable.slice_mut(..),
        )?;
        assert_eq!(routes(reports), [Route::Bounced; 2]);
        let reports = round_trip(&device, preferring(route, None), SHAPE, local.slice_mut(..))?;
        assert_eq!(routes(reports), [Route::OnDevice; 2]);
    }
    // A block of this shape is one run of 6 bytes, which is too short for the zero-copy kernel.
    let tiny = Shape {
        layers: 1,
        parts: 1,
        heads: 1,
        block_size: 1,
        head_dim: 3,
        ..SHAPE
    };
    let mut pinned = device.alloc_pinned::<u8>(BLOCKS * tiny.block_bytes())?;
    let reports = round_trip(
        &device,
        preferring(Route::ZeroCopy, None),
        tiny,
        pinned.slice_mut(..),
    )?;
    assert_eq!(routes(reports), [Route::Staged; 2]);
    Ok(())
}

#[test]
fn another_device_is_always_staged() -> Result {
    let device = Device::cpu()?;
    let mut remote = Device::cpu()?.alloc_zeros::<u8>(BYTES)?;
    for route in [Route::ZeroCopy, Route::Bounced] {
        let reports = round_trip(
            &device,
            preferring(route, None),
            SHAPE,
            remote.slice_mut(..),
        )?;
        assert_eq!(routes(reports), [Route::Staged; 2]);
    }
    Ok(())
}

#[anywarp::test]
fn the_thresholds_choose_the_route_the_call_and_the_chunks(device: Device) -> Result {
    let mut profile = BusProfile::default();
    profile.small_transfer_bytes = BYTES;
    assert_eq!(
        routes(pinned_round_trip(&device, profile.clone())?),
        [Route::ZeroCopy; 2]
    );

    // Zero-copy chunks have 1, 1 and 2 layers.
    profile.min_chunk_bytes = BYTES / SHAPE.layers;
    let reports = pinned_round_trip(&device, profile.clone())?;
    assert_eq!(reports.map(|report| report.chunks), [3; 2]);

    profile.small_transfer_bytes = BYTES - 1;
    profile.offload.zero_copy_speed = 1.0;
    assert_eq!(
        routes(pinned_round_trip(&device, profile.clone())?),
        [Route::ZeroCopy, Route::Staged]
    );

    // Staged chunks have one layer each if any speed will do, and all layers if none will.
    profile.offload.zero_copy_speed = 0.0;
    profile.offload.host_entry_cost_bytes = 0;
    profile.offload.target_speed = 0.0;
    profile.onboard.target_speed = 1.0;
    profile.share_of_best_speed = 1.0;
    let reports = pinned_round_trip(&device, profile.clone())?;
    assert_eq!(reports[0].copy_calls, [batched_if_possible(&device)]);
    assert_eq!(reports.map(|report| report.chunks), [4, 1]);

    profile.call_cost_bytes = 0;
    let [offload, _] = pinned_round_trip(&device, profile)?;
    assert_eq!(offload.copy_calls, [CopyCall::TwoDimensional]);
    Ok(())
}

#[anywarp::test]
fn the_default_profile_stages_a_large_onboard_in_growing_chunks(device: Device) -> Result {
    let mut pinned = device.alloc_pinned::<u8>(128 * SHAPE.block_bytes())?;
    let [_, onboard] = round_trip(&device, BusProfile::default(), SHAPE, pinned.slice_mut(..))?;
    let call = batched_if_possible(&device);
    assert_eq!(onboard.to_string(), format!("staged, 4 chunks, {call}"));
    Ok(())
}

/// Makes every staged onboard want all its layers together, but for the first.
fn with_lead_groups() -> BusProfile {
    let mut profile = preferring(Route::Staged, None);
    profile.min_chunk_bytes = 0;
    profile.onboard.zero_copy_speed = 0.0;
    profile.onboard.target_speed = 1.0;
    profile.share_of_best_speed = 1.0;
    profile
}

#[anywarp::test]
fn a_kernel_carries_a_first_layer_that_would_be_late(device: Device) -> Result {
    let data = random_bytes(BYTES);
    let mut host = device.alloc_pinned::<u8>(BYTES)?;
    host.write()?.copy_from_slice(&data);
    for layer_by_layer in [true, false] {
        let mut pool = device.alloc_zeros::<u8>(BYTES)?;
        let mut profile = with_lead_groups();
        profile.layer_by_layer = layer_by_layer;
        let mut mover = Mover::with_staging(&device, 3 * BYTES / 2)?.with_profile(profile);
        let layout = Layout::LMCACHE_FUSED;
        let ids = [2, 0, 3, 1];
        let src = Cache::new(layout, SHAPE, BLOCKS, [&host])?.blocks(&ids);
        let dst = Cache::new(layout, SHAPE, BLOCKS, [&mut pool])?.blocks(&ids);
        let arrival = mover.copy(&device, src, dst)?;
        let events = [0, 1, 3].map(|layer| arrival.layer(layer).raw());
        assert_eq!(events[0] != events[1], layer_by_layer);
        assert_eq!(events[1], events[2]);
        let calls = &arrival.passes()[0].copy_calls;
        assert_eq!(calls[0] == CopyCall::Kernel, layer_by_layer);
        assert!(pool.to_host()? == data);
    }
    Ok(())
}

fn extreme_profile(size: usize, speed: f64) -> BusProfile {
    let mut profile = BusProfile::default();
    for direction in [&mut profile.offload, &mut profile.onboard] {
        direction.zero_copy_speed = speed;
        direction.target_speed = speed;
        direction.bytes_in_flight = size;
        direction.batch_entry_cost_bytes = size;
        direction.host_entry_cost_bytes = size;
        direction.max_entries_per_gib = size;
        direction.burst_bytes = size;
    }
    profile.share_of_best_speed = speed;
    profile.call_cost_bytes = size;
    profile.page_bytes = size;
    profile.sparse_row_cost_bytes = size;
    profile.small_transfer_bytes = 0;
    profile.min_chunk_bytes = size;
    profile.first_chunk_bytes = size;
    profile
}

#[anywarp::test]
fn random_caches_arrive_whole_under_any_profile(device: Device) -> Result {
    let profiles = [
        preferring(Route::Staged, Some(CopyCall::TwoDimensional)),
        preferring(Route::Staged, Some(CopyCall::Batched)),
        preferring(Route::Staged, Some(CopyCall::RowByRow)),
        preferring(Route::Staged, Some(CopyCall::Kernel)),
        preferring(Route::Bounced, None),
        with_lead_groups(),
        extreme_profile(0, 2.0),
        extreme_profile(0, f64::NAN),
        extreme_profile(usize::MAX, f64::INFINITY),
        extreme_profile(usize::MAX, -1.0),
    ];
    for (seed, profile) in (30..).zip(profiles) {
        check_with_profile(&device, &profile, seed, 20, |data| {
            let mut buffer = device.alloc_pinned(data.len())?;
            buffer.write()?.copy_from_slice(data);
            Ok(buffer)
        })?;
    }
    Ok(())
}

#[anywarp::test]
fn the_thresholds_choose_the_route_of_a_batch(device: Device) -> Result {
    const PIECE: usize = 1024;
    const PIECES: usize = 4;
    let stream = device.new_stream()?;
    let data = random_bytes(PIECES * PIECE);
    let pool = device.alloc_from(&data)?;
    let pieces = |start: u64| Vec::from_iter((start..).step_by(PIECE).take(PIECES));
    let copy_to = |address, profile: &BusProfile| -> Result<BatchRoute> {
        let src = pieces(pool.address());
        let dst = pieces(address);
        device.synchronize()?;
        // SAFETY: the pieces lie in idle buffers, which outlive the wait.
        let route =
            unsafe { raw::copy_batch_with(&stream, &src, &dst, PIECE, raw::Order::Any, profile)? };
        stream.synchronize()?;
        Ok(route)
    };
    let to_pinned = |profile: &BusProfile| -> Result<BatchRoute> {
        let host = device.alloc_pinned::<u8>(data.len())?;
        let route = copy_to(host.address(), profile)?;
        assert!(*host.read()? == data);
        Ok(route)
    };
    let to_pageable = |profile: &BusProfile| -> Result<BatchRoute> {
        let mut host = vec![0u8; data.len()];
        let route = copy_to(host.as_mut_ptr() as u64, profile)?;
        assert!(host == data);
        Ok(route)
    };

    let mut profile = BusProfile::default();
    assert_eq!(to_pinned(&profile)?, BatchRoute::Kernel);
    assert_eq!(to_pageable(&profile)?, BatchRoute::OneByOne);
    profile.min_packed_pieces = PIECES;
    assert_eq!(to_pageable(&profile)?, BatchRoute::Packed);
    profile.large_piece_bytes = PIECE;
    assert_eq!(to_pinned(&profile)?, BatchRoute::OneByOne);
    profile.offload.min_batched_piece_bytes = PIECE;
    let expected = match batched_if_possible(&device) {
        CopyCall::Batched => BatchRoute::Batched,
        _ => BatchRoute::OneByOne,
    };
    assert_eq!(to_pinned(&profile)?, expected);
    Ok(())
}
