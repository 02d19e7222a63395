//! Random transfers between layouts.

use anywarp::kv::{self, Cache, Dtype, Layout, Shape, Stride, Strides, Transfer};
use anywarp::{Device, Error};
use fastrand::Rng;

use crate::Result;
use crate::model::{Common, Model, ORDERS, assert_same, pick};

const DTYPES: [Dtype; 5] = [
    Dtype::F16,
    Dtype::Bf16,
    Dtype::F8E4M3,
    Dtype::F32,
    Dtype::F64,
];

/// Two random sides in these presets.
pub(crate) fn sides(rng: &mut Rng, presets: [&'static str; 2], dtypes: [Dtype; 2]) -> [Model; 2] {
    let common = Common::random(rng, presets);
    [0, 1].map(|side| match (presets[side], dtypes[side]) {
        // int8 needs a layout that ends with `Dim`.
        ("VLLM_PAGED", Dtype::U8) => Model::random(rng, "UNIVERSAL", common, Dtype::U8),
        (preset, dtype) => Model::random(rng, preset, common, dtype),
    })
}

/// Two presets, favouring those that take unusual paths.
pub(crate) fn presets(rng: &mut Rng) -> [&'static str; 2] {
    [(); 2].map(|()| match rng.u8(..3) {
        0 => pick(rng, &["VLLM_PAGED", "SGLANG_PAGE_UNIFIED"]),
        _ => pick(rng, ORDERS).0,
    })
}

/// Two element types, which differ one time in `odds`. Bytes stand for int8.
pub(crate) fn dtypes(rng: &mut Rng, odds: u8) -> [Dtype; 2] {
    if rng.u8(..odds) > 0 {
        return [pick(rng, &DTYPES); 2];
    }
    let mut pair = [
        pick(rng, &DTYPES[..2]),
        pick(rng, &[Dtype::F8E4M3, Dtype::F8E5M2, Dtype::U8]),
    ];
    rng.shuffle(&mut pair);
    pair
}

fn check(device: &Device, rng: &mut Rng, [src, dst]: [Model; 2]) -> Result {
    let from = src.random_arena(rng);
    let mut want = dst.random_arena(rng);
    let input = device.alloc_from(&from)?;
    let mut output = device.alloc_from(&want)?;
    let source = src.on(device)?;
    let target = dst.on(device)?;
    kv::copy(
        device,
        source.source(input.slice(..))?,
        target.target(output.slice_mut(..))?,
    )?;
    dst.receive(&mut want, &src, &from);
    assert_same(&output.to_host()?, &want, (src, dst));
    Ok(())
}

#[anywarp::test]
fn every_pair_of_presets(device: Device) -> Result {
    let names = |(name, _): &(&'static str, _)| *name;
    assert!(
        Layout::PRESETS
            .iter()
            .map(names)
            .eq(ORDERS.iter().map(|(name, _)| *name))
    );
    let rng = &mut Rng::with_seed(1);
    for from in Layout::PRESETS.iter().map(names) {
        for to in Layout::PRESETS.iter().map(names) {
            let dtype = pick(rng, &DTYPES);
            let sides = sides(rng, [from, to], [dtype; 2]);
            check(&device, rng, sides)?;
        }
    }
    Ok(())
}

#[anywarp::test]
fn packed_grouped_and_converted(device: Device) -> Result {
    let rng = &mut Rng::with_seed(2);
    for _ in 0..400 {
        let presets = presets(rng);
        let dtypes = dtypes(rng, 2);
        let sides = sides(rng, presets, dtypes);
        check(&device, rng, sides)?;
    }
    Ok(())
}

#[anywarp::test]
fn tokens_by_slot(device: Device) -> Result {
    let rng = &mut Rng::with_seed(3);
    for round in 0..300 {
        let presets = presets(rng);
        let dtypes = dtypes(rng, 4);
        let sides = match (sides(rng, presets, dtypes), round % 3) {
            ([src, dst], 0) => [src.with_slots(rng), dst],
            ([src, dst], 1) => [src, dst.with_slots(rng)],
            (both, _) => both.map(|side| side.with_slots(rng)),
        };
        check(&device, rng, sides)?;
    }
    Ok(())
}

#[anywarp::test]
fn kernels_reach_pinned_memory(device: Device) -> Result {
    let rng = &mut Rng::with_seed(4);
    for _ in 0..20 {
        let presets = presets(rng);
        let dtypes = dtypes(rng, 4);
        let [src, dst] = sides(rng, presets, dtypes);
        let from = src.random_arena(rng);
        let mut want = dst.random_arena(rng);
        let mut input = device.alloc_pinned(from.len())?;
        let mut output = device.alloc_pinned(want.len())?;
        input.write()?.copy_from_slice(&from);
        output.write()?.copy_from_slice(&want);
        let source = src.on(&device)?;
        let target = dst.on(&device)?;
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

/// Two tokens a block, each of one `u32`.
pub(crate) const TINY: Shape = Shape {
    layers: 1,
    parts: 1,
    heads: 1,
    block_size: 2,
    head_dim: 1,
    dtype: Dtype::F32,
};

#[anywarp::test]
fn a_graph_reads_new_slots_at_each_launch(device: Device) -> Result {
    let new = device.alloc_from(&[7u32, 8])?;
    let mut pool = device.alloc_zeros::<u32>(6)?;
    let mut slots = device.alloc_zeros::<i64>(2)?;
    let graph = device.capture(|stream| {
        let src = Cache::new(Layout::MLA, TINY, 1, [&new])?;
        kv::copy(
            stream,
            src,
            Cache::new(Layout::MLA, TINY, 3, [&mut pool])?.slots(&slots),
        )
    })?;
    device.stream().upload(&[5, -1], &mut slots)?;
    graph.launch(&device)?;
    assert_eq!(pool.to_host()?, [0, 0, 0, 0, 0, 7]);

    // Cut to 32 bits, the bad slot would be 1.
    device.stream().upload(&[(1 << 32) + 1, 2], &mut slots)?;
    graph.launch(&device)?;
    let error = device.synchronize().unwrap_err();
    assert!(matches!(error, Error::Kernel(message) if message.contains("slot past the end")));
    assert_eq!(pool.to_host()?, [0, 0, 8, 0, 0, 7]);
    Ok(())
}

#[anywarp::test]
fn strides_can_pad_and_put_values_first(device: Device) -> Result {
    let shape = Shape { parts: 2, ..TINY };
    let keys = Strides {
        start: Stride::bytes(12),
        block: Stride::bytes(28),
        token: 8,
        ..Strides::default()
    };
    let values = Strides {
        start: Stride::bytes(0),
        token: 4,
        ..keys
    };
    let src = device.alloc_from(&[1u32, 2, 3, 4, 5, 6, 7, 8])?;
    let mut dst = device.alloc_zeros::<u32>(14)?;
    let from = Cache::new(Layout::BLOCKS_NHD, shape, 2, [&src])?;
    kv::copy(
        &device,
        from,
        Cache::new(Layout::strided(keys, values), shape, 2, [&mut dst])?,
    )?;
    assert_eq!(dst.to_host()?, [3, 4, 0, 1, 0, 2, 0, 7, 8, 0, 5, 0, 6, 0]);
    Ok(())
}

#[anywarp::test]
fn blocks_are_copied_within_a_pool(device: Device) -> Result {
    let mut pool = device.alloc_from(&[0u32, 1, 2, 3, 4, 5, 6, 7])?;
    let mut cache = Cache::new(Layout::MLA, TINY, 4, [&mut pool])?;
    kv::copy_within(&device, cache.target(), &[2, 2], &[0, 3])?;
    let refused = kv::copy_within(&device, cache, &[0, 1], &[1, 2]).unwrap_err();
    assert_eq!(
        refused.to_string(),
        "overlapping destinations: block 1 is both read and written"
    );
    assert_eq!(pool.to_host()?, [4, 5, 2, 3, 4, 5, 4, 5]);
    Ok(())
}

#[anywarp::test]
fn a_graph_outlives_the_transfer_and_its_uploaded_lists(device: Device) -> Result {
    let data: Vec<u32> = (0..2000).collect();
    let backwards: Vec<u32> = (0..1000).rev().collect();
    let src = device.alloc_from(&data)?;
    let mut dst = device.alloc_zeros::<u32>(2000)?;
    let graph = device.capture(|stream| {
        let from = Cache::new(Layout::MLA, TINY, 1000, [&src])?.blocks(&backwards);
        Transfer::new(
            stream,
            from,
            Cache::new(Layout::MLA, TINY, 1000, [&mut dst])?,
        )?
        .launch(stream)
    })?;
    drop(src);
    let _reuser = device.alloc_zeros::<u64>(1000)?;
    graph.launch(&device)?;
    assert_eq!(
        dst.to_host()?,
        data.rchunks(2).flatten().copied().collect::<Vec<_>>()
    );
    Ok(())
}
