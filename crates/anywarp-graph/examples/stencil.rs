//! Heat on a ring, split over several devices. Only the cells at each part's ends move between them.

use anywarp::graph::{BoxError, Flow};
use anywarp::prelude::*;

const CELLS: usize = 256;
const STEPS: usize = 20;

/// Copies out the first cell and the last.
#[gpu_kernel(block_size = 2, blocks = 1)]
fn ends(cells: &[f32], ends: &mut [f32]) {
    let i = thread_idx_x();
    ends[i] = cells[i * 255];
}

#[gpu_kernel(block_size = 256, blocks = 1)]
fn diffuse(left: &[f32], old: &[f32], right: &[f32], new: &mut [f32]) {
    let i = thread_idx_x();
    let before = if i == 0 { left[1] } else { old[i - 1] };
    let after = if i == 255 { right[0] } else { old[i + 1] };
    new[i] = (before + after) * 0.25 + old[i] * 0.5;
}

/// Gives each device one part, and checks the result against the host's.
pub fn demo(devices: &[Device]) -> Result<(), BoxError> {
    let parts = devices.len();
    let total = devices.len() * CELLS;
    let mut expected: Vec<f32> = (0..total).map(|i| (i % 100) as f32).collect();
    let mut heat = expected.clone();

    let mut flow = Flow::new(&devices[0])?;
    let mut old: Vec<_> = heat.chunks_mut(CELLS).map(|part| flow.data(part)).collect();
    let mut new: Vec<_> = (0..parts).map(|_| flow.empty::<f32>(CELLS)).collect();
    // The number of steps is even, so the last one writes the host's data.
    for _ in 0..STEPS {
        let halos: Vec<_> = (0..parts).map(|_| flow.empty::<f32>(2)).collect();
        for (p, device) in devices.iter().enumerate() {
            let uses = (old[p].read(), halos[p].write());
            flow.task("ends")
                .on(device)
                .kernels(uses, |stream, (cells, halo)| {
                    ends::launch_on(stream, 1, cells, halo)
                });
        }
        for (p, device) in devices.iter().enumerate() {
            let left = &halos[(p + parts - 1) % parts];
            let right = &halos[(p + 1) % parts];
            let uses = (left.read(), old[p].read(), right.read(), new[p].write());
            flow.task("diffuse")
                .on(device)
                .kernels(uses, |stream, (left, old, right, new)| {
                    diffuse::launch_on(stream, 1, left, old, right, new)
                });
        }
        std::mem::swap(&mut old, &mut new);
    }
    flow.finalize()?;

    for _ in 0..STEPS {
        let at = |i: usize| expected[i % total];
        let step = |i| (at(i + total - 1) + at(i + 1)) * 0.25 + at(i) * 0.5;
        expected = (0..total).map(step).collect();
    }
    assert!(
        heat.iter()
            .zip(&expected)
            .all(|(a, b)| (a - b).abs() < 1e-3)
    );
    Ok(())
}

fn main() -> Result<(), BoxError> {
    let first = Device::auto()?;
    let devices: Result<Vec<_>, _> = match first.info().is_cpu() {
        true => (0..4).map(|_| Device::cpu()).collect(),
        false => (0..first.info().driver().device_count()?)
            .map(Device::gpu)
            .collect(),
    };
    let devices = devices?;
    demo(&devices)?;
    println!("the stencil is right on {} of {first}", devices.len());
    Ok(())
}
