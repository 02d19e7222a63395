//! Mistakes that are refused before anything is queued.

use anywarp::kv::{self, Axis, Cache, Dtype, Exclusive, Layout, Shape, Stride, Strides};
use anywarp::{Buffer, Device, Element};
use half::{bf16, f16};

use crate::Result;

const SHAPE: Shape = Shape {
    layers: 2,
    parts: 2,
    heads: 2,
    block_size: 2,
    head_dim: 2,
    dtype: Dtype::F16,
};
const BYTES: usize = 4 * 64;

#[track_caller]
pub(crate) fn assert_refused<T: std::fmt::Debug>(result: kv::Result<T>, expected: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
}

#[test]
fn buffers_must_match_the_layout() -> Result {
    let buffer = Device::cpu()?.alloc_zeros::<u8>(BYTES)?;
    let cache = |layout, shape, blocks, pieces: usize| {
        Cache::new(
            layout,
            shape,
            blocks,
            buffer.slice(..).chunks(BYTES.div_ceil(pieces)),
        )
    };
    assert_refused(
        cache(Layout::UNIVERSAL, SHAPE, 5, 1),
        "has 256 bytes, but 5 blocks",
    );
    assert_refused(cache(Layout::UNIVERSAL, SHAPE, 3, 1), "need 192");
    assert_refused(
        cache(Layout::VLLM_LBNHC, SHAPE, 4, 3),
        "into [1, 2, 8] buffers, not 3",
    );
    assert_refused(cache(Layout::MLA, SHAPE, 4, 1), "must name Part once");
    assert_refused(cache(Layout::VLLM_PAGED, SHAPE, 4, 1), "whole groups of 8");
    assert_refused(
        cache(Layout::new(&[Axis::Block; 2]), SHAPE, 4, 1),
        "name Block once",
    );
    assert_refused(
        cache(Layout::UNIVERSAL.with_head_groups(0), SHAPE, 4, 1),
        "0 equal groups",
    );
    assert_refused(
        cache(Layout::UNIVERSAL, Shape { heads: 0, ..SHAPE }, 4, 1),
        "no extent of 0",
    );
    assert_refused(cache(Layout::UNIVERSAL, SHAPE, usize::MAX, 1), "too large");
    for block in [Stride::bytes(usize::MAX), Stride::buffers(1)] {
        let strides = Strides {
            block,
            ..Strides::default()
        };
        assert_refused(
            cache(Layout::strided(strides, strides), SHAPE, 4, 1),
            "wrong buffers",
        );
    }
    Ok(())
}

#[test]
fn a_buffer_of_other_numbers_than_the_dtype_is_refused() -> Result {
    fn describe<T: Element>(device: &Device, dtype: Dtype) -> kv::Result<()> {
        let shape = Shape { dtype, ..SHAPE };
        let buffer = device.alloc_zeros::<T>(shape.block_bytes() / size_of::<T>())?;
        Cache::new(Layout::UNIVERSAL, shape, 1, [&buffer]).map(drop)
    }

    let device = &Device::cpu()?;
    assert_refused(
        describe::<f16>(device, Dtype::Bf16),
        "says bf16, but the buffers hold half::",
    );
    assert_refused(describe::<bf16>(device, Dtype::F16), "says f16");
    assert_refused(describe::<f32>(device, Dtype::F16), "hold f32");
    assert_refused(describe::<f16>(device, Dtype::F8E4M3), "says fp8");
    assert_refused(describe::<i8>(device, Dtype::F8E5M2), "hold i8");
    describe::<f16>(device, Dtype::F16)?;
    describe::<bf16>(device, Dtype::Bf16)?;
    describe::<f64>(device, Dtype::F64)?;
    describe::<u16>(device, Dtype::Bf16)?;
    describe::<u32>(device, Dtype::F8E4M3)?;
    describe::<[u8; 16]>(device, Dtype::F32)?;
    describe::<f16>(device, Dtype::U8)?;
    Ok(())
}

#[test]
fn choices_must_be_in_range_and_agree() -> Result {
    let device = Device::cpu()?;
    let input = device.alloc_from(&[1u8; BYTES])?;
    let mut output = device.alloc_zeros::<u8>(BYTES)?;
    let src = Cache::new(Layout::BLOCKS_NHD, SHAPE, 4, [&input])?;
    let mut dst = Cache::new(Layout::UNIVERSAL, SHAPE, 4, [&mut output])?;
    type Choose = for<'a> fn(Cache<'a, Exclusive>) -> Cache<'a, Exclusive>;
    let mistakes: [(Choose, &str); 6] = [
        (
            |dst| dst.blocks(&[0, 1, 2, 4]),
            "blocks 4..5 are not within the 4",
        ),
        (|dst| dst.blocks(&[0, 3, 2, 3]), "block 3 is chosen twice"),
        (
            |dst| dst.blocks(&[0]),
            "the source has 8 tokens, but the destination has 2",
        ),
        (|dst| dst.heads(1..3), "heads 1..3 are not within the 2"),
        (|dst| dst.layers(0..1), "the source has 2 layers"),
        (|dst| dst.tokens(1..9), "tokens 1..9 are not within the 8"),
    ];
    for (choose, message) in mistakes {
        assert_refused(
            kv::copy(&device, src.clone(), choose(dst.target())),
            message,
        );
    }
    assert_refused(
        kv::copy(&Device::cpu()?, src.clone(), dst.target()),
        "another device",
    );
    kv::copy(&device, src.clone().blocks(&[]), dst.blocks(&[]))?;

    let mut recast = |dtype: Dtype| {
        let half = output.slice_mut(..BYTES / 2 * dtype.size());
        let dst = Cache::new(Layout::UNIVERSAL, Shape { dtype, ..SHAPE }, 4, [half])?;
        kv::copy(&device, src.clone(), dst)
    };
    assert_refused(recast(Dtype::Bf16), "cannot convert f16 to bf16");
    assert_refused(recast(Dtype::F8E4M3), "needs the fp8 cache's scales");
    assert_eq!(output.to_host()?, [0; BYTES]);
    Ok(())
}

#[test]
fn destinations_must_not_overlap() -> Result {
    let device = Device::cpu()?;
    let input = device.alloc_from(&[1u8; BYTES])?;
    let mut output = device.alloc_zeros::<u8>(BYTES)?;
    let src = Cache::new(Layout::UNIVERSAL, SHAPE, 4, [&input])?;
    let [keys, values] = Layout::UNIVERSAL.strides(&SHAPE, 4, 1)?;
    for values in [
        keys,
        Strides { token: 2, ..values },
        Strides {
            start: Stride::bytes(4),
            ..values
        },
    ] {
        let dst = Cache::new(Layout::strided(keys, values), SHAPE, 4, [&mut output])?;
        assert_refused(kv::copy(&device, src.clone(), dst), "the same bytes");
    }
    // SAFETY: the memory outlives the alias, and no work is queued on it.
    let mut alias = unsafe { Buffer::<u8>::borrow_raw(&device, input.address(), BYTES) };
    let dst = Cache::new(Layout::UNIVERSAL, SHAPE, 4, [&mut alias])?;
    assert_refused(kv::copy(&device, src, dst), "or with a source");

    let mut ranges = |starts| kv::copy_ranges(&device, &input, &mut output, 8, starts);
    assert_refused(ranges(&[(0, 0), (0, 7)]), "overlapping destinations");
    assert_refused(
        ranges(&[(249, 0)]),
        "elements 249..257 are not within the 256",
    );
    assert_refused(ranges(&[(0, usize::MAX)]), "not within the 256");
    let uneven = [(input.slice(..4), output.slice_mut(..5))];
    assert_refused(kv::copy_pairs(&device, uneven), "4 bytes and 5");
    assert_eq!(output.to_host()?, [0; BYTES]);
    Ok(())
}
