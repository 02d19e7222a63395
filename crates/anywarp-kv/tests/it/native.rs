//! Transfers between caches in pageable memory, which the host makes itself.

use anywarp::kv::{self, Cache, Dtype, Layout, PageFormat, Shape, Transfer};
use anywarp::{Device, Error};
use fastrand::Rng;

use crate::Result;
use crate::layouts::{dtypes, presets, sides};
use crate::model::assert_same;
use crate::refusals::assert_refused;

const TINY: Shape = Shape {
    layers: 1,
    parts: 1,
    heads: 1,
    block_size: 2,
    head_dim: 1,
    dtype: Dtype::F32,
};

#[anywarp::test]
fn any_layouts_types_and_choices(device: Device) -> Result {
    let rng = &mut Rng::with_seed(1);
    for round in 0..600 {
        let presets = presets(rng);
        let dtypes = dtypes(rng, 2);
        let [src, dst] = match (sides(rng, presets, dtypes), round % 5) {
            ([src, dst], 0) => [src.with_slots(rng), dst],
            ([src, dst], 1) => [src, dst.with_slots(rng)],
            (both, _) => both,
        };
        let from = src.random_arena(rng);
        let mut want = dst.random_arena(rng);
        let input = device.pageable(from.clone());
        let mut output = device.pageable(want.clone());
        let source = src.on_host(&device);
        let target = dst.on_host(&device);
        kv::copy(
            &device,
            source.source(input.slice(..))?,
            target.target(output.slice_mut(..))?,
        )?;
        dst.receive(&mut want, &src, &from);
        assert_same(&output.read()?, &want, (src, dst));
    }
    Ok(())
}

/// These are large enough for threads to share, and the first for streaming stores.
#[anywarp::test]
fn large_copies_agree_with_the_kernels(device: Device) -> Result {
    let shape = Shape {
        layers: 3,
        parts: 2,
        heads: 5,
        block_size: 48,
        head_dim: 96,
        dtype: Dtype::Bf16,
    };
    let fp8 = Shape {
        dtype: Dtype::F8E4M3,
        ..shape
    };
    let int8 = Layout::UNIVERSAL.with_format(PageFormat::INT8);
    for (layout, to, blocks) in [
        (Layout::VLLM_LBNHC, shape, 64),
        (Layout::VLLM_PAGED, shape, 2),
        (Layout::VLLM_LBNHC, fp8, 2),
        (int8, shape.int8(), 2),
    ] {
        let mut input = device.alloc_pinned(blocks * shape.block_bytes())?;
        Rng::with_seed(2).fill(&mut input.write()?);
        let mut scale = device.alloc_pinned(1)?;
        scale.write()?[0] = 0.3;
        let mut by_kernel = device.alloc_zeros::<u8>(blocks * to.block_bytes())?;
        let mut by_host = device.pageable(vec![0u8; by_kernel.len()]);
        for output in [by_kernel.slice_mut(..), by_host.slice_mut(..)] {
            let src = Cache::new(Layout::VLLM_LBNHC, shape, blocks, [&input])?;
            let dst = Cache::new(layout, to, blocks, [output])?;
            kv::copy(&device, src, dst.scales(&scale))?;
        }
        assert_same(&by_host.read()?, &by_kernel.to_host()?, layout);
    }
    Ok(())
}

#[anywarp::test]
fn a_slot_past_the_end_is_skipped_and_reported(device: Device) -> Result {
    let new = device.pageable(vec![7u32, 8]);
    let mut pool = device.pageable(vec![0u32; 6]);
    let mut slots = device.pageable(vec![5i64, -1]);
    for (next, is_ok) in [([1 << 32, 2], true), ([0, 0], false), ([0, 0], true)] {
        let src = Cache::new(Layout::MLA, TINY, 1, [&new])?;
        let dst = Cache::new(Layout::MLA, TINY, 3, [&mut pool])?.slots(&slots);
        Transfer::new(&device, src, dst)?.launch(&device)?;
        match device.synchronize() {
            Err(Error::Kernel(message)) => assert!(!is_ok && message.contains("past the end")),
            other => assert!(is_ok && other.is_ok()),
        }
        slots.write()?.copy_from_slice(&next);
    }
    assert!(matches!(pool.to_host()?[..], [7 | 8, 0, 8, 0, 0, 7]));
    Ok(())
}

#[anywarp::test]
fn blocks_are_copied_within_a_cache_in_stream_order(device: Device) -> Result {
    let mut pool = device.pageable(vec![0u32; 4]);
    let filled = device.alloc_from(&[1u32, 2])?;
    device.new_stream()?.copy(&filled, pool.slice_mut(..2))?;
    let cache = Cache::new(Layout::MLA, TINY, 2, [&mut pool])?;
    kv::copy_within(&device, cache, &[0], &[1])?;
    assert_eq!(*pool.read()?, [1, 2, 1, 2]);
    Ok(())
}

#[test]
fn slots_on_the_device_are_refused() -> Result {
    let device = Device::cpu()?;
    let new = device.pageable(vec![7u32, 8]);
    let mut pool = device.pageable(vec![0u32; 2]);
    let slots = device.alloc_from(&[1, 0])?;
    let src = Cache::new(Layout::MLA, TINY, 1, [&new])?;
    let dst = Cache::new(Layout::MLA, TINY, 1, [&mut pool])?.slots(&slots);
    assert_refused(kv::copy(&device, src, dst), "must be on the host too");
    Ok(())
}
