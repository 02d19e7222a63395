//! The task graph's tests. Those named `gpu` run the same bodies on a GPU.

#[allow(dead_code, unreachable_pub)]
#[path = "../../examples/cholesky.rs"]
mod cholesky;
mod early;
mod failures;
mod flows;
mod machines;
mod memory;
mod policy;
mod random;
mod serving;
#[allow(dead_code, unreachable_pub)]
#[path = "../../examples/stencil.rs"]
mod stencil;
mod stress;

use anywarp::graph::{Backend, BatchPolicy, BoxError, Data, Flow, Options};
use anywarp::prelude::*;

type Outcome = Result<(), BoxError>;

const N: usize = 32;

#[gpu_kernel(block_size = 32, blocks = 1)]
fn mix(to: &mut [u32], from: &[u32], salt: u32) {
    let i = thread_idx_x();
    to[i] = to[i]
        .wrapping_mul(3)
        .wrapping_add(from[i])
        .wrapping_add(salt);
}

fn mix_on_host(to: &mut [u32], from: &[u32], salt: u32) {
    for (to, from) in to.iter_mut().zip(from) {
        *to = to.wrapping_mul(3).wrapping_add(*from).wrapping_add(salt);
    }
}

#[gpu_kernel(block_size = 32, blocks = 1)]
fn bump(to: &mut [u32]) {
    to[thread_idx_x()] += 1;
}

fn bump_task(flow: &mut Flow<'_>, data: &Data<u32>) {
    flow.task("bump").kernels(data.read_write(), |stream, to| {
        bump::launch_on(stream, 1, to)
    });
}

/// It batches even the CPU device's tasks, which are slow.
fn always_batching() -> BatchPolicy {
    BatchPolicy {
        max_time_per_task: None,
        ..BatchPolicy::default()
    }
}

/// Both kinds of batch, and then the default, which may stop batching at any point.
fn backends() -> [Options; 3] {
    let [streams, graph] = [Backend::Streams, Backend::Graph].map(|backend| Options {
        backend,
        batch_policy: always_batching(),
        ..Options::default()
    });
    [streams, graph, Options::default()]
}

/// The device, and more like it if it is the CPU's.
fn several(device: &Device) -> Vec<Device> {
    let another = || match device.info().is_cpu() {
        true => Device::cpu().unwrap(),
        false => device.clone(),
    };
    vec![device.clone(), another(), another()]
}
