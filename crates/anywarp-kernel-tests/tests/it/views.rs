//! Views of memory as another type, and asynchronous copies that fill with zeros.

use anywarp::Result;
use anywarp::prelude::*;

#[gpu_kernel(block_size = 4, blocks = 1, shared_bytes = 4 * 2 + 4 * 8)]
fn two_types_in_dynamic_memory(out: &mut [f64]) {
    let (doubles, halves) = dynamic_shared_mem![u8].split_at_mut(4 * 8);
    let (doubles, halves) = (doubles.view_mut::<f64>(), halves.view_mut::<f16>());
    let own = thread_idx_x();
    doubles[own] = 0.5 + f64::from(own);
    halves[own] = (100 * own).cast();
    bar_sync();
    out[own] = doubles[3 - own] + halves[3 - own].to_f64() + (1000 * halves.len()) as f64;
}

#[anywarp::test]
fn dynamic_shared_memory_holds_two_types(device: Device) -> Result<()> {
    let mut out = device.alloc_zeros(4)?;
    two_types_in_dynamic_memory::launch(&device, &mut out)?;
    assert_eq!(out.to_host()?, [4303.5, 4202.5, 4101.5, 4000.5]);
    Ok(())
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn increment_words(bytes: &mut [u8], start: usize, end: usize) {
    for word in bytes[start..end].view_mut::<u32>() {
        *word += 1;
    }
}

#[anywarp::test]
fn a_view_is_checked(device: Device) -> Result<()> {
    let mut bytes = device.alloc_from(&[255u8, 0, 0, 0, 255, 0, 0, 0, 7, 0, 0, 0])?;
    for (start, end, message) in [(2, 6, "aligned"), (4, 10, "whole number")] {
        increment_words::launch(&device, &mut bytes, start, end)?;
        let error = device.synchronize().unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    increment_words::launch(&device, &mut bytes, 4, 12)?;
    assert_eq!(bytes.to_host()?, [255, 0, 0, 0, 0, 1, 0, 0, 8, 0, 0, 0]);
    Ok(())
}

#[gpu]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Block {
    scale: f16,
    codes: [u8; 6],
}

#[gpu]
fn scaled<T: Half>(scale: T, word: u16) -> [f32; 2] {
    let [low, high] = reinterpret::<[u8; 2]>(word).map(|code| code.cast());
    (Half2::<T>::new(low, high) * Half2::<T>::splat(scale)).to_f32()
}

#[gpu_kernel(block_size = 3, blocks = 1)]
fn decode_second_block(file: &[u8], out: &mut [[f32; 2]]) {
    let block = &file.view::<Block>()[1];
    out[thread_idx_x()] = scaled(block.scale, block.codes.view()[thread_idx_x()]);
}

#[anywarp::test]
fn bytes_are_viewed_as_structs(device: Device) -> Result<()> {
    let block = Block {
        scale: f16::from_f32(0.5),
        codes: [1, 2, 3, 4, 5, 6],
    };
    let file = device.alloc_from([block; 2].view::<u8>())?;
    let mut out = device.alloc_zeros(3)?;
    decode_second_block::launch(&device, &file, &mut out)?;
    assert_eq!(out.to_host()?, [[0.5, 1.0], [1.5, 2.0], [2.5, 3.0]]);
    Ok(())
}

#[gpu_kernel(block_size = 4, blocks = 1, instances = [<2>, <4>, <8>])]
fn pad<const N: usize>(x: &[u16], len: i32, out: &mut [u16]) {
    let tile = shared_mem![u16; 32];
    let at = thread_idx_x() as usize * N;
    tile[at..at + N].fill(9);
    tile.cp_async_or_zero::<N>(at, x, at, len - at as i32);
    cp_async_commit();
    cp_async_wait::<0>();
    out[at..at + N].copy_from_slice(&tile[at..at + N]);
}

#[anywarp::test]
fn a_short_copy_fills_with_zeros(device: Device) -> Result<()> {
    macro_rules! check {
        ($($n:literal),*) => {$(
            let x = device.alloc_from(&[7u16; $n + 1])?;
            let mut out = device.alloc_zeros(4 * $n)?;
            pad::launch::<$n>(&device, &x, $n + 1, &mut out)?;
            let expected = Vec::from_iter((0..4 * $n).map(|at| if at <= $n { 7 } else { 0 }));
            assert_eq!(out.to_host()?, expected);

            pad::launch::<$n>(&device, &x, $n + 2, &mut out)?;
            let error = device.synchronize().unwrap_err().to_string();
            assert!(error.contains("out of bounds"), "{error}");
        )*};
    }
    check!(2, 4, 8);
    Ok(())
}
