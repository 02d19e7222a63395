//! Vector accesses, and the kinds of shared memory.

use anywarp::Result;
use anywarp::prelude::*;

#[gpu_kernel(
    block_size = 1,
    blocks = 1,
    instances = [<u8, 4>, <i8, 16>, <i16, 2>, <f16, 8>, <bf16, 4>, <f32, 3>, <f32, 8>, <f64, 2>, <u8, 2>],
)]
fn reverse<T: Number, const N: usize>(x: &[T], y: &mut [T], at: usize) {
    let staged = shared_mem![T; N];
    let mut values = x.load_vector::<N>(at);
    values.reverse();
    staged.store_vector(0, values);
    y.store_vector(at, staged.load_vector::<N>(0));
}

#[anywarp::test]
fn vectors_keep_their_order(device: Device) -> Result<()> {
    macro_rules! check {
        ($(<$ty:ty, $n:literal>),*) => {$(
            let mut values: Vec<$ty> = (0..2 * $n).map(|i: i32| (3 - 2 * i).cast()).collect();
            let mut y = device.alloc_from(&values)?;
            reverse::launch::<$ty, $n>(&device, &device.alloc_from(&values)?, &mut y, $n)?;
            values[$n..].reverse();
            assert_eq!(y.to_host()?, values);
        )*};
    }
    check!(<u8, 4>, <i8, 16>, <i16, 2>, <f16, 8>, <bf16, 4>, <f32, 3>, <f32, 8>, <f64, 2>, <u8, 2>);
    Ok(())
}

#[anywarp::test]
fn a_bad_vector_is_an_error(device: Device) -> Result<()> {
    let x = device.alloc_zeros::<u8>(10)?;
    let mut y = device.alloc_zeros::<u8>(16)?;
    for (at, cause) in [
        (1, "aligned"),
        (8, "out of bounds"),
        (usize::MAX - 3, "out of bounds"),
    ] {
        reverse::launch::<u8, 4>(&device, &x, &mut y, at)?;
        let error = device.synchronize().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    reverse::launch::<u8, 4>(&device, &x.slice(..0), &mut y, 0)?;
    assert!(device.synchronize().is_err());
    Ok(())
}

#[gpu_kernel(block_size = 64, blocks = 1, shared_bytes = 4 * x.len())]
fn mirror(x: &mut [u32]) {
    let copy = dynamic_shared_mem![u32];
    for i in (thread_idx_x() as usize..x.len()).step_by(64) {
        copy[i] = x[i];
    }
    bar_sync();
    for i in (thread_idx_x() as usize..x.len()).step_by(64) {
        x[i] = copy[copy.len() - 1 - i];
    }
}

#[anywarp::test]
fn dynamic_shared_memory_has_the_launchs_size(device: Device) -> Result<()> {
    for len in [5, 15_000] {
        let mut x = device.alloc_from(&Vec::from_iter(0..len))?;
        mirror::launch(&device, &mut x)?;
        assert_eq!(x.to_host()?, Vec::from_iter((0..len).rev()));
        mirror::launch_on(device.stream(), Grid::new(1).shared(16), &mut x)?;
        assert!(device.synchronize().is_err());
    }
    Ok(())
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn poke(out: &mut [u32], at: i32) {
    let first = shared_mem![u32; 4];
    let second = shared_mem![u32; 12_288];
    let third = shared_mem![u32; 12_285];
    second[0] = 1;
    second[12_287] = 2;
    third[0] = 3;
    first[at] = 4;
    out.copy_from_slice(&[second[0], second[12_287], third[0], first[at]]);
}

#[anywarp::test]
fn each_shared_array_has_its_own_bounds(device: Device) -> Result<()> {
    let mut out = device.alloc_zeros(4)?;
    for at in [4, -1] {
        poke::launch(&device, &mut out, at)?;
        assert!(device.synchronize().is_err());
    }
    poke::launch(&device, &mut out, 3)?;
    assert_eq!(out.to_host()?, [1, 2, 3, 4]);
    Ok(())
}

/// Multiplies a 16×16 matrix by a 16×8 one that is given transposed.
#[gpu_kernel(block_size = 32, blocks = 1)]
fn one_tile(a: &[bf16], b: &[bf16], c: &mut [f32]) {
    let a_tile = shared_mem![bf16; 256];
    let b_tile = shared_mem![bf16; 128];
    let lane = lane_idx();
    a_tile.cp_async::<8>(8 * lane, a, 8 * lane);
    assert!(b.len() >= 128);
    // SAFETY: the 32 lanes cover 128 elements, and the test passes a whole buffer, which is aligned.
    unsafe { b_tile.cp_async_unchecked::<4>(4 * lane, b, 4 * lane) };
    cp_async_commit();
    cp_async_wait::<0>();
    warp_sync();
    let a = a_tile.ldmatrix(lane % 16 * 16 + lane / 16 * 8);
    let b = b_tile.ldmatrix(lane % 8 * 16 + lane / 8 % 2 * 8);
    let [c0, c1, c2, c3] = mma_bf16(a, b, [0.5; 4]);
    c.store_vector(2 * lane, [c0, c1]);
    c.store_vector(2 * lane + 64, [c2, c3]);
}

#[anywarp::test]
fn tensor_cores_multiply_bf16(device: Device) -> Result<()> {
    let values: Vec<bf16> = (0..256).map(|i| (i % 13).cast()).collect();
    let matrix = device.alloc_from(&values)?;
    let mut c = device.alloc_zeros(128)?;
    one_tile::launch(&device, &matrix, &matrix, &mut c)?;
    for (i, found) in c.to_host()?.into_iter().enumerate() {
        let products =
            (0..16).map(|k| values[i / 8 * 16 + k].to_f32() * values[i % 8 * 16 + k].to_f32());
        assert_eq!(found, products.sum::<f32>() + 0.5);
    }
    Ok(())
}
