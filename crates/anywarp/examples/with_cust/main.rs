//! A cust program and anywarp, sharing one context, one stream, two buffers and a module.
//!
//! See `docs/cust.md` for how to build and run it, with a GPU or without.

use std::error::Error;
use std::sync::Arc;

use anywarp::param::{In, Out};
use anywarp::{CustBuffer, Device, Dims, Kernel, Module, Stream};
use cust::memory::DeviceBuffer;
use cust::stream::StreamFlags;

static PTX: Module = Module::new("axpy", &[include_str!("sm_75/axpy.ptx")]);

// SAFETY: axpy(float a, const float* x, float* y, unsigned n) touches only x[..n] and y[..n].
static AXPY: Kernel<(f32, In<f32>, Out<f32>, u32)> = unsafe {
    Kernel::declare(&PTX, "axpy", |_, (_, x, y, n)| {
        n as usize <= usize::min(x, y)
    })
};

fn main() -> Result<(), Box<dyn Error>> {
    // What the program already has.
    let context = cust::quick_init()?;
    let cust_stream = Arc::new(cust::stream::Stream::new(StreamFlags::DEFAULT, None)?);
    let x = DeviceBuffer::from_slice(&[1.0f32, 2.0, 3.0])?;
    let y = DeviceBuffer::from_slice(&[10.0f32, 20.0, 30.0])?;

    // anywarp takes all of it with no copy, and launches safely.
    let device = Device::from_cust(&context)?;
    let stream = Stream::from_cust(&device, Arc::clone(&cust_stream))?;
    let x = CustBuffer::new(&device, x)?;
    let mut y = CustBuffer::new(&device, y)?;
    AXPY.launch(&stream, Dims::covering(3, 32), (2.0, &x, &mut y, 3))?;

    // The other way: checked-in PTX as a cust module, launched by cust on the same stream.
    let module = PTX.to_cust(&device)?;
    let axpy = module.get_function("axpy")?;
    let x_pointer = x.as_device_ptr();
    let y_pointer = y.as_device_ptr();
    // SAFETY: both buffers hold three floats, and the work ends before either is used again.
    unsafe {
        cust::launch!(axpy<<<1, 32, 0, cust_stream>>>(100.0f32, x_pointer, y_pointer, 3u32))?
    };
    cust_stream.synchronize()?;

    let y = y.into_inner().map_err(|_| "the buffer is still in use")?;
    let result = y.as_host_vec()?;
    println!("on {device}: {result:?}");
    assert_eq!(result, [112.0, 224.0, 336.0]);
    Ok(())
}
