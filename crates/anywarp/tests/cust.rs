//! The `cust` feature, on whichever `libcuda.so.1` the loader finds: NVIDIA's, or the drop-in.
//!
//! This is a binary of its own because, like any cust program, it cannot start without one.

use std::sync::Arc;

use anywarp::kv::{self, Cache, Dtype, Layout, Shape};
use anywarp::param::{In, Out};
use anywarp::{CustBuffer, Device, Dims, Entry, Error, Kernel, Module, Stream};
use cust::context::Context;
use cust::memory::DeviceBuffer;
use cust::stream::StreamFlags;

const PTX: &str = include_str!("../examples/with_cust/sm_75/axpy.ptx");
const LEN: u32 = 100_000;

fn open() -> (Context, Device) {
    let context = cust::quick_init().unwrap();
    let device = Device::from_cust(&context).unwrap();
    (context, device)
}

fn cust_stream() -> cust::stream::Stream {
    cust::stream::Stream::new(StreamFlags::DEFAULT, None).unwrap()
}

fn filled(device: &Device, value: f32) -> CustBuffer<f32> {
    let buffer = DeviceBuffer::from_slice(&vec![value; LEN as usize]).unwrap();
    CustBuffer::new(device, buffer).unwrap()
}

/// Queues `y += 2 * x`.
fn axpy(module: &Module, stream: &Stream, x: &CustBuffer<f32>, y: &mut CustBuffer<f32>) {
    // SAFETY: the kernel touches only x[..n] and y[..n].
    let kernel: Kernel<(f32, In<f32>, Out<f32>, u32)> = unsafe {
        Kernel::declare(module, "axpy", |_, (_, x, y, n)| {
            n as usize <= usize::min(x, y)
        })
    };
    let dims = Dims::covering(LEN, 256);
    kernel.launch(stream, dims, (2.0, x, y, LEN)).unwrap();
}

#[track_caller]
fn assert_all(buffer: CustBuffer<f32>, value: f32) {
    let values = buffer.into_inner().unwrap().as_host_vec().unwrap();
    assert!(values == vec![value; LEN as usize]);
}

#[test]
fn the_context_is_shared_and_outlives_custs_handle() {
    let (context, device) = open();
    assert_eq!(device.raw_context(), context.as_raw().cast());
    assert_eq!(device, Device::gpu(0).unwrap());
    drop(context);
    let buffer = device.alloc_from(&[7u8]).unwrap();
    assert_eq!(buffer.to_host().unwrap(), [7]);
}

#[test]
fn custs_objects_may_be_dropped_while_work_is_queued() {
    let (_context, device) = open();
    let loaded = Arc::new(cust::module::Module::from_ptx(PTX, &[]).unwrap());
    let module = Module::from_cust(&device, "axpy", Arc::clone(&loaded)).unwrap();
    let stream = Stream::from_cust(&device, cust_stream()).unwrap();
    let x = filled(&device, 1.0);
    let mut y = filled(&device, 0.5);
    for _ in 0..20 {
        axpy(&module, &stream, &x, &mut y);
    }
    drop((stream, x, module));
    assert_all(y, 40.5);
    assert_eq!(Arc::strong_count(&loaded), 1);
    assert!(loaded.get_function("axpy").is_ok());
}

#[test]
fn work_on_two_streams_is_ordered() {
    let (_context, device) = open();
    let module = Module::from_ptx("axpy", PTX);
    let stream = Stream::from_cust(&device, cust_stream()).unwrap();
    let mut x = filled(&device, 1.0);
    let mut y = filled(&device, 0.0);
    axpy(&module, &stream, &x, &mut y);
    axpy(&module, device.stream(), &y, &mut x);
    axpy(&module, &stream, &x, &mut y);
    assert_all(y, 12.0);
}

#[test]
fn a_graph_keeps_its_buffers_from_cust() {
    let (_context, device) = open();
    let x = filled(&device, 3.0);
    let mut y = filled(&device, 0.0);
    let graph = device.capture(|stream| stream.copy(&x, &mut y)).unwrap();
    let y = y.into_inner().unwrap_err();
    graph.launch(&device).unwrap();
    drop(graph);
    assert_all(y, 3.0);
}

#[test]
fn the_kv_engine_takes_cust_buffers() {
    let (_context, device) = open();
    let shape = Shape {
        layers: 2,
        parts: 1,
        heads: 2,
        block_size: 1,
        head_dim: 1,
        dtype: Dtype::F32,
    };
    let upload = |values: [f32; 4]| {
        CustBuffer::new(&device, DeviceBuffer::from_slice(&values).unwrap()).unwrap()
    };
    let by_layer = upload([1.0, 2.0, 3.0, 4.0]);
    let mut by_head = upload([0.0; 4]);
    let from = Cache::new(Layout::TRANSFORMERS, shape, 1, [by_layer.slice(..)]).unwrap();
    let to = Cache::new(Layout::UNIVERSAL, shape, 1, [by_head.slice_mut(..)]).unwrap();
    kv::copy(&device, from, to).unwrap();
    assert_eq!(by_head.to_host().unwrap(), [1.0, 3.0, 2.0, 4.0]);
}

#[test]
fn empty_buffers_and_missing_kernels() {
    let (_context, device) = open();
    let empty = CustBuffer::new(&device, DeviceBuffer::<u8>::from_slice(&[]).unwrap()).unwrap();
    assert!(empty.into_inner().unwrap().is_empty());

    let loaded = Module::from_ptx("axpy", PTX).to_cust(&device).unwrap();
    let module = Module::from_cust(&device, "axpy", loaded).unwrap();
    let missing = Entry::new(&module, "nothing").load(&device);
    assert!(matches!(missing, Err(Error::NoSuchKernel { .. })));
}

#[cfg(feature = "cpu")]
#[test]
fn an_in_process_cpu_device_refuses_custs_objects() {
    fn is_refused<T>(result: anywarp::Result<T>) -> bool {
        matches!(result, Err(Error::WrongDevice { .. }))
    }
    let (_context, device) = open();
    let cpu = Device::cpu().unwrap();
    let buffer = DeviceBuffer::from_slice(&[1u8]).unwrap();
    assert!(is_refused(CustBuffer::new(&cpu, buffer)));
    assert!(is_refused(Stream::from_cust(&cpu, cust_stream())));

    let ours = Module::from_ptx("axpy", PTX);
    assert!(is_refused(ours.to_cust(&cpu)));
    let module = Module::from_cust(&device, "axpy", ours.to_cust(&device).unwrap()).unwrap();
    assert!(is_refused(Entry::new(&module, "axpy").load(&cpu)));
}
