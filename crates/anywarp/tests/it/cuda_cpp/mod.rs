//! Kernels in CUDA C++, launched through the declarations that `anywarp ptx` generated for them.

mod kernels;

use anywarp::kernel::f16;
use anywarp::param::Null;
use anywarp::{Device, Dims, Error, Kernel, Result};

use self::kernels::{Axis, Empty, Flags, Packed, Path_2, Point, Sign, Tagged, Word};
use self::kernels::{blas, float4, shapes};

fn one_thread() -> Dims {
    Dims::new(1, 1)
}

fn is_one_thread(dims: Dims) -> bool {
    dims.grid.count() == 1 && dims.block.count() == 1
}

// SAFETY: thread i touches x[i] and y[i], and the first element of any bias.
static SAXPY: Kernel<blas::saxpy> = unsafe {
    blas::saxpy
        .declare(|dims, (_, x, bias, y)| dims.block.x as usize <= x.min(y) && bias != Some(0))
};

// SAFETY: it touches 16 bytes of each buffer, and its signature demands their alignment.
static COPY_BYTES: Kernel<blas::copy_bytes> =
    unsafe { blas::copy_bytes.declare(|_, (from, to)| from.min(to) >= 16) };

// SAFETY: it reads that row, and writes one element.
static SUM_I64: Kernel<blas::sum_i64> = unsafe {
    blas::sum_i64.declare(|dims, (rows, row, out)| is_one_thread(dims) && row < rows && out > 0)
};

#[anywarp::test]
fn an_optional_pointer_may_be_null(device: Device) -> Result<()> {
    let x = device.alloc_from(&[1.0f32, 2.0])?;
    let bias = device.alloc_from(&[100.0f32])?;
    let empty = device.alloc_zeros::<f32>(0)?;
    let mut y = device.alloc_zeros::<f32>(2)?;
    let dims = Dims::new(1, 2);
    SAXPY.launch(&device, dims, (2.0, &x, Null, &mut y))?;
    SAXPY.launch(&device, dims, (2.0, &x, Some(&bias), &mut y))?;
    SAXPY.launch(&device, dims, (2.0, &x, Some(&empty), &mut y))?;
    assert_eq!(y.to_host()?, [106.0, 112.0]);

    let past_the_end = SAXPY.launch(&device, dims, (2.0, &x, Some(bias.slice(1..)), &mut y));
    assert!(matches!(past_the_end, Err(Error::Contract { .. })));
    Ok(())
}

#[anywarp::test]
fn a_misaligned_slice_is_refused(device: Device) -> Result<()> {
    let from = device.alloc_from(&Vec::from_iter(0..32u8))?;
    let mut to = device.alloc_zeros::<u8>(17)?;
    let refused = COPY_BYTES.launch(&device, one_thread(), (&from, to.slice_mut(1..)));
    let Err(Error::Misaligned {
        position,
        alignment,
        ..
    }) = refused
    else {
        panic!("{refused:?}");
    };
    assert_eq!((position, alignment), (1, 16));
    COPY_BYTES.launch(&device, one_thread(), (from.slice(16..), &mut to))?;
    assert_eq!(to.to_host()?[..16], Vec::from_iter(16..32));
    Ok(())
}

#[anywarp::test]
fn instances_and_mangled_names_are_found(device: Device) -> Result<()> {
    let rows = device.alloc_from(&[[1i64, 2, 3], [4, 5, 6]])?;
    let mut sum = device.alloc_zeros::<i64>(1)?;
    SUM_I64.launch(&device, one_thread(), (&rows, 1, &mut sum))?;
    assert_eq!(sum.to_host()?, [15]);

    let mut flag = device.alloc_zeros::<u8>(1)?;
    let mut point = device.alloc_from(&[Point { x: 1.0, y: 2.0 }])?;
    // SAFETY: each touches one element.
    unsafe {
        blas::hidden.launch(&device, one_thread(), (&mut flag, true))?;
        blas::swap_axes.launch(&device, one_thread(), (&mut point,))?;
    }
    assert_eq!(flag.to_host()?, [1]);
    assert_eq!(point.to_host()?, [Point { x: 2.0, y: 1.0 }]);
    Ok(())
}

#[anywarp::test]
fn halves_and_vectors_have_types(device: Device) -> Result<()> {
    let x = device.alloc_from(&[f16::from_f32(1.5)])?;
    let mut y = device.alloc_zeros::<f16>(1)?;
    let vector = float4 {
        w: 4.0,
        ..float4::default()
    };
    let index = device.alloc_from(&[1u32])?;
    let from = device.alloc_from(&[float4::default(), vector])?;
    let mut to = device.alloc_zeros::<float4>(1)?;
    // SAFETY: each touches one element of each buffer, and the index is in bounds.
    unsafe {
        blas::haxpy.launch(
            &device,
            one_thread(),
            (f16::from_f32(3.0), &x, Null, &mut y),
        )?;
        blas::gather.launch(&device, one_thread(), (&index, &from, &mut to))?;
    }
    assert_eq!(y.to_host()?, [f16::from_f32(4.5)]);
    assert_eq!(to.to_host()?, [vector]);
    Ok(())
}

#[anywarp::test]
fn structs_have_the_layouts_of_cpp(device: Device) -> Result<()> {
    let path = Path_2 {
        base: Tagged { type_: 7 },
        points: [Point::default(), Point { x: 1.0, y: 30.0 }],
        axis: Axis::Y,
        scale: 2.0,
        ..Path_2::default()
    };
    let origin = device.alloc_from(&[Point { x: 2.0, y: 10.0 }])?;
    let mut length = device.alloc_zeros::<f64>(1)?;
    let word = Word {
        bytes: [1, 0, 0, 0],
    };
    let flags = Flags {
        bytes: [0x2f, 0, 0, 0],
    };
    let packed = Packed {
        bytes: [9, 0, 1, 0, 0],
    };
    let mut sum = device.alloc_zeros::<u32>(1)?;
    // SAFETY: each touches one element of each buffer.
    unsafe {
        shapes::measure.launch(
            &device,
            one_thread(),
            (path, Sign::MINUS, &origin, &mut length),
        )?;
        shapes::unpack.launch(
            &device,
            one_thread(),
            (word, flags, packed, Empty::default(), &mut sum),
        )?;
    }
    assert_eq!(length.to_host()?, [-33.0]);
    assert_eq!(sum.to_host()?, [259]);
    Ok(())
}

#[anywarp::test]
fn a_long_signature_nests(device: Device) -> Result<()> {
    let mut out = device.alloc_zeros::<i32>(1)?;
    #[rustfmt::skip]
    let arguments = (
        &mut out, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
        0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, (0, 20),
    );
    // SAFETY: it writes one element.
    unsafe { shapes::many.launch(&device, one_thread(), arguments)? };
    assert_eq!(out.to_host()?, [21]);
    Ok(())
}
