//! Counts and offsets that overflow narrow integers.

use anywarp::Device;
use anywarp::kv::{self, Cache, Dtype, Layout, Shape};

use crate::Result;
use crate::layouts::TINY;

#[anywarp::test]
fn over_65_535_blocks(device: Device) -> Result {
    const BLOCKS: usize = 70_000;
    let shape = Shape { heads: 2, ..TINY };
    let data: Vec<u32> = (0..4 * BLOCKS as u32).collect();
    let src = device.alloc_from(&data)?;
    let mut dst = device.alloc_zeros::<u32>(data.len())?;
    let backwards: Vec<u32> = (0..BLOCKS as u32).rev().collect();
    kv::copy(
        &device,
        Cache::new(Layout::BLOCKS_NHD, shape, BLOCKS, src.slice(..).chunks(4))?,
        Cache::new(Layout::UNIVERSAL, shape, BLOCKS, [&mut dst])?.blocks(&backwards),
    )?;
    let want: Vec<u32> = data
        .rchunks(4)
        .flat_map(|b| [b[0], b[2], b[1], b[3]])
        .collect();
    assert!(dst.to_host()? == want);
    Ok(())
}

/// Both the step between blocks and that between layers take the pool's last block past 4 GiB.
#[anywarp::test]
fn offsets_past_4_gib(device: Device) -> Result {
    const BLOCKS: usize = 240_000;
    let shape = Shape {
        layers: 2,
        parts: 1,
        heads: 1,
        block_size: 16,
        head_dim: 576,
        dtype: Dtype::Bf16,
    };
    let bytes = shape.block_bytes();
    let last = [BLOCKS as u32 - 1];
    let data: Vec<u8> = (0..bytes).map(|n| (n % 251) as u8).collect();
    let src = device.alloc_from(&data)?;
    let mut back = device.alloc_zeros::<u8>(bytes)?;
    let mut pool = device.stream().alloc::<u8>(BLOCKS * bytes)?;

    let mut cache = Cache::new(Layout::MLA, shape, BLOCKS, [&mut pool])?.blocks(&last);
    kv::copy(
        &device,
        Cache::new(Layout::UNIVERSAL, shape, 1, [&src])?,
        cache.target(),
    )?;
    kv::copy(
        &device,
        cache,
        Cache::new(Layout::UNIVERSAL, shape, 1, [&mut back])?,
    )?;

    assert!(back.to_host()? == data);
    for (layer, want) in data.chunks(bytes / 2).enumerate() {
        let end = (layer + 1) * pool.len() / 2;
        assert!(end > 1 << 32 && pool.slice(end - want.len()..end).to_host()? == want);
    }
    Ok(())
}

#[anywarp::test]
fn one_pair_longer_than_a_run(device: Device) -> Result {
    const LEN: usize = (1 << 27) + 77;
    let mut src = device.alloc_zeros::<u8>(LEN)?;
    let mut dst = device.alloc_zeros::<u8>(LEN + 16)?;
    let tail: Vec<u8> = (1..=200).collect();
    device.stream().upload(&tail, src.slice_mut(LEN - 200..))?;
    kv::copy_ranges(&device, &src, &mut dst, LEN, &[(0, 0)])?;
    assert_eq!(
        dst.slice(LEN - 200..).to_host()?,
        [tail, vec![0; 16]].concat()
    );
    Ok(())
}
