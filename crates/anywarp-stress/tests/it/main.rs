//! The parts of a server under strain, alone and together: refused driver calls, many threads and async
//! tasks, and handles that are dropped or forgotten under their work.

mod flows;
mod futures;
mod graphs;
mod loans;
mod operators;
mod server;
mod tensor_maps;

use std::any::Any;
use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Waker};

use anywarp::graph::BoxError;
use anywarp::prelude::*;
use anywarp_stress::{DriverProxy, drop_in_every_order, refuse_each_call, stays_flat};
use futures_lite::future::block_on;

type Outcome<T = ()> = Result<T, BoxError>;
type Handles<const COUNT: usize> = Outcome<[Box<dyn Any>; COUNT]>;

/// Panics if there is no such token.
#[gpu_kernel(block_size = 1, blocks = 1)]
fn add_entry(table: &[u32], token: usize, sum: &mut [u32]) {
    launch_dependents();
    let entry = table[token];
    grid_dependency_wait();
    sum[0] += entry;
}

const TABLE: [u32; 4] = [1, 10, 100, 1000];

/// Starts a future that nothing will wake.
fn polled_once<F: Future>(future: F) -> Pin<Box<impl Future<Output = F::Output>>> {
    let mut future = Box::pin(future);
    let first = future
        .as_mut()
        .poll(&mut Context::from_waker(Waker::noop()));
    Box::pin(async move {
        match first {
            std::task::Poll::Ready(output) => output,
            std::task::Poll::Pending => future.await,
        }
    })
}

/// Runs `program` on eight threads that share a twin of the device, and checks that it leaks nothing.
fn on_many_threads(device: &Device, program: impl Fn(&Device) -> Outcome + Sync) -> Outcome {
    let proxy = DriverProxy::new(device);
    let twin = proxy.open(device)?;
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..3).for_each(|_| program(&twin).unwrap()));
        }
    });
    drop(twin);
    proxy.assert_released("by the threads");
    Ok(())
}

/// Checks a buffer's contents when it is dropped, whatever has been dropped before it.
struct Expectation<T: bytemuck::Pod + PartialEq>(Buffer<T>, Vec<T>);

impl<T: bytemuck::Pod + PartialEq> Drop for Expectation<T> {
    fn drop(&mut self) {
        assert!(self.0.to_host().unwrap() == self.1);
    }
}
