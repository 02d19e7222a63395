//! Transfers with memory that other libraries have registered or allocated.

use anywarp::kv::{self, Cache, Dtype, Layout, Mover, Shape};
use anywarp::{CpuSettings, Device, PinnedBuffer, Platform};
use anywarp_runtime::raw::{CopyRoute, StreamExt};
use anywarp_stress::foreign::{self, PAGE_BYTES};
use fastrand::Rng;

use crate::model::assert_same;
use crate::refusals::assert_refused;
use crate::{Result, mover};

/// As a number of pages in each registration, this makes just one.
const WHOLE: usize = usize::MAX;

fn wsl() -> Result<Device> {
    Ok(Device::cpu_with(CpuSettings {
        platform: Platform::Wsl,
        ..CpuSettings::default()
    })?)
}

fn registered(device: &Device, data: &[u8], pages: usize) -> Result<PinnedBuffer<u8>> {
    let mut pool = foreign::registered(device, data.len(), pages)?;
    pool.write()?.copy_from_slice(data);
    Ok(pool)
}

#[anywarp::test]
fn a_mover_takes_a_pool_that_is_registered_in_pieces(device: Device) -> Result {
    mover::check(&device, 20, 40, |data| registered(&device, data, 1))
}

#[test]
fn a_mover_takes_registered_pools_on_wsl() -> Result {
    let device = wsl()?;
    mover::check(&device, 21, 40, |data| registered(&device, data, 1))?;
    mover::check(&device, 22, 40, |data| registered(&device, data, WHOLE))
}

/// Offloads over 16 MiB and brings it back, so that the copy engines carry it. The host's blocks
/// are in order, which takes a 2-D copy, and then scattered, which takes a batch.
fn check_the_copy_engines(device: &Device, pages: usize) -> Result {
    const BLOCKS: usize = 18;
    const SHAPE: Shape = Shape {
        layers: 4,
        parts: 2,
        heads: 4,
        block_size: 120,
        head_dim: 128,
        dtype: Dtype::F16,
    };
    let mut data = vec![0; BLOCKS * SHAPE.block_bytes()];
    Rng::with_seed(23).fill(&mut data);
    let pool = device.alloc_from(&data)?;
    let mut mover = Mover::new(device)?;
    let in_order = Vec::from_iter(0..BLOCKS as u32);
    let reversed = Vec::from_iter((0..BLOCKS as u32).rev());
    for ids in [in_order, reversed] {
        let mut host = foreign::registered::<u8>(device, data.len(), pages)?;
        let mut back = device.alloc_zeros::<u8>(data.len())?;
        let layout = Layout::LMCACHE_FUSED;
        let mut far = Cache::new(layout, SHAPE, BLOCKS, [&mut host])?.blocks(&ids);
        mover.copy(
            device,
            Cache::new(layout, SHAPE, BLOCKS, [&pool])?,
            far.target(),
        )?;
        mover.copy(device, far, Cache::new(layout, SHAPE, BLOCKS, [&mut back])?)?;
        assert_same(&back.to_host()?, &data, &ids);
        let blocks = Vec::from_iter(data.chunks(SHAPE.block_bytes()));
        let want = Vec::from_iter(ids.iter().map(|&id| blocks[id as usize])).concat();
        assert_same(&host.read()?, &want, &ids);
    }
    Ok(())
}

#[anywarp::test]
fn the_copy_engines_cross_registrations(device: Device) -> Result {
    check_the_copy_engines(&device, 333)
}

#[test]
fn the_copy_engines_reach_registered_memory_on_wsl() -> Result {
    check_the_copy_engines(&wsl()?, 333)?;
    check_the_copy_engines(&wsl()?, WHOLE)
}

#[test]
fn on_wsl_kernels_reach_registered_caches_slots_and_scales() -> Result {
    const SHAPE: Shape = Shape {
        layers: 2,
        parts: 1,
        heads: 1,
        block_size: 2,
        head_dim: 1,
        dtype: Dtype::F8E4M3,
    };
    let device = wsl()?;
    // These are 1, 2, 4 and 8 in e4m3.
    let layers = [
        registered(&device, &[0x38, 0x40], 1)?,
        registered(&device, &[0x48, 0x50], 1)?,
    ];
    let mut slots = foreign::registered::<i32>(&device, 2, 1)?;
    slots.write()?.copy_from_slice(&[1, 0]);
    let mut scales = foreign::registered::<f32>(&device, 1, 1)?;
    scales.write()?.fill(3.0);
    let mut out = foreign::registered::<half::f16>(&device, 4, 1)?;
    let src = Cache::new(Layout::MLA, SHAPE, 1, &layers)?
        .slots(&slots)
        .scales(&scales);
    let dtype = Dtype::F16;
    kv::copy(
        &device,
        src,
        Cache::new(Layout::MLA, Shape { dtype, ..SHAPE }, 1, [&mut out])?,
    )?;
    assert_eq!(
        *out.read()?,
        [6.0, 3.0, 24.0, 12.0].map(half::f16::from_f32)
    );
    Ok(())
}

#[test]
fn on_wsl_each_piece_of_a_kernels_copy_lies_in_one_registration() -> Result {
    let device = wsl()?;
    let pool = registered(&device, &[[1; PAGE_BYTES], [2; PAGE_BYTES]].concat(), 1)?;
    let mut out = device.alloc_zeros::<u8>(6)?;
    kv::copy_ranges(&device, &pool, &mut out, 2, &[(PAGE_BYTES, 0), (5, 2)])?;
    kv::copy_pairs(
        &device,
        [(pool.slice(PAGE_BYTES..PAGE_BYTES + 2), out.slice_mut(4..))],
    )?;
    let across = kv::copy_ranges(&device, &pool, &mut out, 2, &[(PAGE_BYTES - 1, 0)]);
    assert_refused(across, "within one registration");
    assert_eq!(out.to_host()?, [2, 2, 1, 1, 2, 2]);
    Ok(())
}

#[test]
fn a_mover_reaches_another_librarys_pool_on_another_device() -> Result {
    let here = Device::cpu()?;
    let there = Device::cpu()?;
    let near = here.alloc_zeros::<u8>(1)?;
    mover::check(&here, 24, 40, |data| {
        let mut buffer = foreign::on_device::<u8>(&there, foreign::Allocator::Pooled, data.len())?;
        there.stream().upload(data, &mut buffer)?;
        let route = here.stream().copy_route(near.slice(..), buffer.slice(..))?;
        assert_ne!(route, CopyRoute::Direct);
        Ok(buffer)
    })
}
