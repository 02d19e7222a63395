//! The tensor cores' products of each type, with fragments that follow the documented table.

use std::array;

use anywarp::Result;
use anywarp::prelude::*;
use fastrand::Rng;

#[gpu_kernel]
mod kernels {
    use anywarp::prelude::*;

    /// The rows of `a` and the columns of `b` have eight words each.
    fn multiply<C: Number>(
        a: &[[u32; 8]],
        b: &[[u32; 8]],
        c: &mut [[C; 8]],
        mma: impl Fn([u32; 4], [u32; 2], [C; 4]) -> [C; 4],
    ) {
        let (g, t) = (lane_idx() / 4, lane_idx() % 4);
        let places = [
            (g, 2 * t),
            (g, 2 * t + 1),
            (g + 8, 2 * t),
            (g + 8, 2 * t + 1),
        ];
        let sums = mma(
            [a[g][t], a[g + 8][t], a[g][t + 4], a[g + 8][t + 4]],
            [b[g][t], b[g][t + 4]],
            places.map(|(row, column)| c[row][column]),
        );
        for ((row, column), sum) in places.into_iter().zip(sums) {
            c[row][column] = sum;
        }
    }

    #[gpu_kernel(block_size = 32, blocks = 1, instances = [<f16>, <bf16>])]
    pub fn halves<T: Half>(a: &[T], b: &[T], c: &mut [[f32; 8]]) {
        multiply(a.view(), b.view(), c, mma_half::<T>);
    }

    #[gpu_kernel(block_size = 32, blocks = 1)]
    pub fn short_halves(a: &[f16], b: &[f16], c: &mut [[f32; 8]]) {
        multiply(a.view(), b.view(), c, |a, b, c| {
            mma_f16_k8([a[2], a[3]], [b[1]], mma_f16_k8([a[0], a[1]], [b[0]], c))
        });
    }

    #[gpu_kernel(block_size = 32, blocks = 1)]
    pub fn singles(a: &[f32], b: &[f32], c: &mut [[f32; 8]]) {
        // Rounding takes the error away again, and cutting off the low bits would not.
        let round = |bits| to_tf32(f32::from_bits(bits) * 0.9999);
        multiply(a.view(), b.view(), c, |a, b, c| {
            mma_tf32(a.map(round), b.map(round), c)
        });
    }

    #[gpu_kernel(block_size = 32, blocks = 1, instances = [<i8, i8>, <u8, i8>, <i8, u8>, <u8, u8>])]
    pub fn bytes<A: Int8, B: Int8>(a: &[A], b: &[B], c: &mut [[i32; 8]]) {
        multiply(a.view(), b.view(), c, mma_int8::<A, B>);
    }

    #[gpu_kernel(
        block_size = 32,
        blocks = 1,
        instances = [<f8e4m3, f8e4m3>, <f8e4m3, f8e5m2>, <f8e5m2, f8e5m2>],
    )]
    pub fn fp8<A: Fp8, B: Fp8>(a: &[A], b: &[B], c: &mut [[f32; 8]]) {
        multiply(a.view(), b.view(), c, mma_fp8::<A, B>);
    }
}

type Launch<A, B, C> = fn(&Device, &Buffer<A>, &Buffer<B>, &mut Buffer<[C; 8]>) -> Result<()>;

/// The elements are small integers, so every sum is exact.
fn check<A: Number, B: Number, C: Number>(device: &Device, launch: Launch<A, B, C>) -> Result<()> {
    let depth = 32 / size_of::<A>();
    let mut rng = Rng::with_seed(1);
    let a: Vec<A> = (0..16 * depth).map(|_| rng.i32(-7..8).cast()).collect();
    let b: Vec<B> = (0..8 * depth).map(|_| rng.i32(-7..8).cast()).collect();
    let c: [[C; 8]; 16] = array::from_fn(|_| array::from_fn(|_| rng.i32(-99..99).cast()));
    let mut sums = device.alloc_from(&c)?;
    launch(
        device,
        &device.alloc_from(&a)?,
        &device.alloc_from(&b)?,
        &mut sums,
    )?;

    let expected: [[C; 8]; 16] = array::from_fn(|row| {
        array::from_fn(|column| {
            let terms = a[row * depth..].iter().zip(&b[column * depth..][..depth]);
            terms.fold(c[row][column], |sum, (a, b)| sum + a.cast::<C>() * b.cast())
        })
    });
    assert_eq!(sums.to_host()?, expected);
    Ok(())
}

macro_rules! check {
    ($device:ident, $kernel:ident $(<$($ty:ty),*>)?) => {
        check(&$device, |device, a, b, c| {
            kernels::$kernel::launch $(::<$($ty),*>)? (device, a, b, c)
        })
    };
}

#[anywarp::test]
fn products_of_halves(device: Device) -> Result<()> {
    check!(device, halves<f16>)?;
    check!(device, halves<bf16>)?;
    check!(device, short_halves)
}

#[anywarp::test]
fn products_of_tf32(device: Device) -> Result<()> {
    check!(device, singles)
}

#[anywarp::test]
fn products_of_bytes(device: Device) -> Result<()> {
    check!(device, bytes<i8, i8>)?;
    check!(device, bytes<u8, i8>)?;
    check!(device, bytes<i8, u8>)?;
    check!(device, bytes<u8, u8>)
}

#[anywarp::test]
fn products_of_fp8(device: Device) -> Result<()> {
    check!(device, fp8<f8e4m3, f8e4m3>)?;
    check!(device, fp8<f8e4m3, f8e5m2>)?;
    check!(device, fp8<f8e5m2, f8e5m2>)
}
