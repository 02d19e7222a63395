//! Batched copies, and tables that live on the device.

use anywarp::kv::{self, Dtype, Layout, Shape, raw};
use anywarp::{Device, Slice, SliceMut};
use fastrand::Rng;

use crate::Result;
use crate::model::{assert_same, pick};

fn random_bytes(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

#[anywarp::test]
fn any_size_at_any_alignment(device: Device) -> Result {
    let rng = &mut Rng::with_seed(5);
    for len in (0..70).chain([255, 256, 1020, 1024, 1028, 4097, 16_384, 70_001]) {
        let count = pick(rng, &[0, 1, 40, 300]).min(400_000 / len.max(1));
        let pitch = len + 48;
        let alignment = pick(rng, &[1, 1, 4, 16]);
        let from = random_bytes(rng, 2 * pitch);
        let mut want = random_bytes(rng, count * pitch + 16);
        let src = device.alloc_from(&from)?;
        let mut dst = device.alloc_from(&want)?;
        let mut near = |start: usize| (start + rng.usize(..16)).next_multiple_of(alignment);
        let starts: Vec<_> = (0..count)
            .rev()
            .map(|n| (near(n % 2 * pitch), near(n * pitch)))
            .collect();
        kv::copy_ranges(&device, &src, &mut dst, len, &starts)?;
        for &(a, b) in &starts {
            want[b..b + len].copy_from_slice(&from[a..a + len]);
        }
        assert_same(&dst.to_host()?, &want, (len, &starts));
    }
    Ok(())
}

/// Sources that end with their allocations, where the checker sees any byte read too many.
#[anywarp::test]
fn no_byte_outside_a_source_is_read(device: Device) -> Result {
    let rng = &mut Rng::with_seed(6);
    for (len, skew) in (1..80).flat_map(|len| (0..4).map(move |skew| (len, skew))) {
        let from = random_bytes(rng, skew + len);
        let src = device.alloc_from(&from)?;
        let mut dst = device.alloc_zeros::<u8>(len + 5)?;
        kv::copy_pairs(&device, [(src.slice(skew..), dst.slice_mut(5..))])?;
        assert_eq!(dst.slice(5..).to_host()?, from[skew..]);
    }
    Ok(())
}

#[anywarp::test]
fn tables_on_the_device(device: Device) -> Result {
    let shape = Shape {
        layers: 2,
        parts: 1,
        heads: 2,
        block_size: 2,
        head_dim: 1,
        dtype: Dtype::F32,
    };
    let chunks = device.alloc_from(&[0u32, 1, 2, 3, 4, 5, 6, 7])?;
    let block = device.alloc_zeros::<u32>(8)?;
    let second_first = device.alloc_from(&[chunks.address() + 16, chunks.address()])?;
    let halves = device.alloc_from(&[block.address(), block.address() + 16])?;
    let table = |layout, address, buffers| raw::Table {
        layout,
        address,
        buffers,
    };
    let src = table(Layout::BLOCKS_NHD, second_first.address(), 2);
    let dst = table(Layout::UNIVERSAL, halves.address(), 1);

    // SAFETY: the tables list buffers of the right sizes, which outlive the download.
    unsafe { raw::copy(device.stream(), &shape, 1, src, dst)? };
    assert_eq!(block.to_host()?, [4, 6, 0, 2, 5, 7, 1, 3]);
    // SAFETY: as above.
    unsafe { raw::copy_pairs(device.stream(), src.address, dst.address, 16, 2)? };
    assert_eq!(block.to_host()?, [4, 5, 6, 7, 0, 1, 2, 3]);
    Ok(())
}

/// Pieces that share the scratch memory, that each fill it several times, and that are batched.
#[anywarp::test]
fn batches_between_all_kinds_of_memory(device: Device) -> Result {
    let rng = &mut Rng::with_seed(7);
    for (bytes, count) in [(1, 9), (4096, 300), (300_001, 9), (2_500_000, 2)] {
        let pitch = bytes + 32;
        let len = count * (bytes + 32);
        let data = random_bytes(rng, len);
        let blank = random_bytes(rng, len);
        let mut want = blank.clone();
        for n in 0..count {
            want[(count - 1 - n) * pitch..][..bytes].copy_from_slice(&data[n * pitch..][..bytes]);
        }
        let check = |from: Slice<'_, u8>, mut to: SliceMut<'_, u8>| -> Result {
            let stream = device.stream();
            stream.upload(&blank, &mut to)?;
            let pieces = |start: u64| (start..).step_by(pitch).take(count).collect::<Vec<_>>();
            let src = pieces(from.address());
            let mut dst = pieces(to.address());
            dst.reverse();
            // SAFETY: the pieces lie in idle buffers, which outlive the download.
            unsafe { raw::copy_batch(stream, &src, &dst, bytes, raw::Order::Any)? };
            assert_same(&to.slice(..).to_host()?, &want, (bytes, from, &to));
            Ok(())
        };
        let near = device.alloc_from(&data)?;
        let mut near_target = device.alloc_from(&data)?;
        let mut pinned = device.alloc_pinned(len)?;
        let mut pageable = device.pageable(data.clone());
        pinned.write()?.copy_from_slice(&data);
        for mut far in [pinned.slice_mut(..), pageable.slice_mut(..)] {
            check(far.slice(..), near_target.slice_mut(..))?;
            check(near.slice(..), far.slice_mut(..))?;
        }
    }
    Ok(())
}

/// Kernels start while the one before them ends, and must yet see all that it wrote.
#[anywarp::test]
fn each_copy_sees_the_one_before(device: Device) -> Result {
    const PIECES: usize = 61;
    const LEN: usize = 4096;
    let mut want = random_bytes(&mut Rng::with_seed(8), PIECES * LEN);
    let mut buffers = [device.alloc_from(&want)?, device.alloc_zeros(want.len())?];
    let starts = Vec::from_iter((0..PIECES).map(|n| (n * LEN, (n + 1) % PIECES * LEN)));
    for _ in 0..if device.info().is_cpu() { 10 } else { 3000 } {
        let [from, to] = &mut buffers;
        kv::copy_ranges(&device, &*from, to, LEN, &starts)?;
        buffers.reverse();
        want.rotate_right(LEN);
    }
    assert!(buffers[0].to_host()? == want);
    Ok(())
}
