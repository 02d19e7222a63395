//! Tokens that are packed by one set of ranks, and unpacked by another.

use anywarp::Device;
use anywarp::kv::{Cache, Dtype, Layout, PageFormat, Shape, Wire, rank_heads};

use crate::Result;
use crate::refusals::assert_refused;

const MODEL: Shape = Shape {
    layers: 2,
    parts: 2,
    heads: 6,
    block_size: 4,
    head_dim: 8,
    dtype: Dtype::F16,
};
/// They end inside a block on both sides.
const TOKENS: usize = 7;

/// One rank's pool, in the axes `LBTHPD` or `LBHTPD`. The element at each place of the sequence has
/// a value of its own, and the rest are zero.
fn pool(tp: usize, rank: usize, ids: [u32; 2], size: usize, heads_first: bool) -> Result<Vec<u16>> {
    let heads = rank_heads(MODEL.heads, tp, rank)?;
    let row = MODEL.parts * MODEL.head_dim;
    let mut pool = vec![0; MODEL.layers * 3 * size * heads.len() * row];
    for layer in 0..MODEL.layers {
        for token in 0..TOKENS {
            for (local, head) in heads.clone().enumerate() {
                let page = layer * 3 + ids[token / size] as usize;
                let in_page = match heads_first {
                    true => local * size + token % size,
                    false => token % size * heads.len() + local,
                };
                let first = ((layer * TOKENS + token) * MODEL.heads + head) * row + 1;
                let place = &mut pool[(page * size * heads.len() + in_page) * row..][..row];
                place.copy_from_slice(&Vec::from_iter((first as u16..).take(row)));
            }
        }
    }
    Ok(pool)
}

#[anywarp::test]
fn any_two_tensor_parallel_sizes_agree(device: Device) -> Result {
    let wire = Wire::new(MODEL, TOKENS)?;
    let share = |tp: usize, block_size| Shape {
        heads: MODEL.heads.div_ceil(tp),
        block_size,
        ..MODEL
    };
    for senders in [1, 2, 3, 12] {
        let mut sent = Vec::new();
        for rank in 0..senders {
            let pool = device.alloc_from(&pool(senders, rank, [2, 0], 4, false)?)?;
            let src = Cache::new(Layout::VLLM_LBNHC, share(senders, 4), 3, [&pool])?;
            let mut packed = device.alloc_zeros(wire.bytes(senders)? + 5)?;
            wire.pack(&device, src.blocks(&[2, 0]), &mut packed)?;
            sent.push(packed);
        }
        for receivers in [1, 2, 3, 6, 18] {
            for rank in 0..receivers {
                let mut packed = device.alloc_zeros(wire.bytes(receivers)?)?;
                for segment in wire.segments(senders, receivers, rank)? {
                    let from = sent[segment.sender].slice(segment.src);
                    device.stream().copy(from, packed.slice_mut(segment.dst))?;
                }
                let want = pool(receivers, rank, [1, 2], 5, true)?;
                let mut pool = device.alloc_zeros::<u16>(want.len())?;
                let dst = Cache::new(Layout::VLLM_LBHNC, share(receivers, 5), 3, [&mut pool])?;
                wire.unpack(&device, &packed, dst.blocks(&[1, 2]))?;
                assert_eq!(pool.to_host()?, want, "{senders} to {rank} of {receivers}");
            }
        }
    }
    Ok(())
}

#[test]
fn copies_of_a_head_share_the_work_of_sending_it() -> Result {
    let wire = Wire::new(MODEL, TOKENS)?;
    for rank in 0..12 {
        let segments = wire.segments(12, 12, rank)?;
        assert!(matches!(&segments[..], [only] if only.sender == rank));
    }
    Ok(())
}

#[anywarp::test]
fn int8_halves_the_wire(device: Device) -> Result {
    let wire = Wire::new(MODEL.int8(), 4)?.with_format(PageFormat::INT8)?;
    let len = MODEL.block_bytes() / 2;
    let pool = device.alloc_from(&vec![half::f16::ONE; len])?;
    let mut packed = device.alloc_zeros(len / 8 * 12)?;
    let mut back = device.alloc_zeros::<half::f16>(len)?;
    let src = Cache::new(Layout::VLLM_PAGED, MODEL, 1, [&pool])?;
    wire.pack(&device, src, &mut packed)?;
    let dst = Cache::new(Layout::LMCACHE, MODEL, 1, [&mut back])?;
    wire.unpack(&device, &packed, dst)?;
    assert_eq!(back.to_host()?, pool.to_host()?);
    Ok(())
}

#[test]
fn a_cache_that_does_not_fit_the_wire_is_refused() -> Result {
    let device = Device::cpu()?;
    let wire = Wire::new(MODEL, TOKENS)?;
    let pool = device.alloc_zeros::<u8>(3 * MODEL.block_bytes())?;
    let mut packed = device.alloc_zeros(wire.bytes(2)?)?;
    let all = Cache::new(Layout::UNIVERSAL, MODEL, 3, [&pool])?;
    let mut pack = |src| wire.pack(&device, src, &mut packed);
    assert_refused(pack(all.source()), "6 heads of 7 tokens need 2688");
    assert_refused(pack(all.source().heads(0..4)), "no rank's share");
    assert_refused(pack(all.source().heads(0..3)), "has 12 tokens");
    assert_refused(wire.segments(4, 1, 0), "among 4 ranks");
    let paged = Wire::new(MODEL.int8(), 4)?.with_format(PageFormat::SPARSE_INDEXER);
    assert_refused(paged, "bad layout");
    Ok(())
}
