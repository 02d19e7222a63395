//! Tensor maps, whose addresses are hidden in a parameter, in every way of launching.

use anywarp::graph::Flow;
use anywarp::{Slice, SliceMut};

use super::*;

const SHAPE: [usize; 2] = [8, 32];
const LEN: usize = 8 * 32;

#[gpu_kernel(block_size = 1, blocks = 1)]
fn add_tile(from: TensorMap<f32, 2, 8, 32>, mut to: TensorMapMut<f32, 2, 8, 32>) {
    let [tile] = shared_mem![SharedTile<f32, 8, 32>; 1];
    let [loaded] = shared_mem![Mbarrier; 1];
    launch_dependents();
    loaded.init(1);
    loaded.arrive_expect(tile.size_in_bytes());
    from.load([0, 0], tile, loaded);
    loaded.wait(0);
    grid_dependency_wait();
    to.add([0, 0], tile);
    bulk_commit();
    bulk_wait::<0>();
}

fn add<'a>(
    stream: &Stream,
    from: impl Into<Slice<'a, f32>>,
    to: impl Into<SliceMut<'a, f32>>,
) -> anywarp::Result<()> {
    let (from, to) = (TensorMap::new(from, SHAPE)?, TensorMapMut::new(to, SHAPE)?);
    add_tile::launch(stream, from, to)
}

/// Each source is dropped while its kernel is queued.
fn add_in_every_way(device: &Device) -> Outcome {
    let filled = |value| device.alloc_from(&[value; LEN]);
    let mut sum = filled(0.0)?;
    add(&device.new_stream()?, &filled(1.0)?, &mut sum)?;
    let mut graph = device.capture(|stream| add(stream, &filled(10.0)?, &mut sum))?;
    graph.launch(device)?;
    graph.update(|stream| add(stream, &filled(100.0)?, &mut sum))?;
    graph.launch(device)?;

    let mut flow = Flow::new(device)?;
    let [a, b] = [flow.buffer(&mut sum), flow.own(filled(1000.0)?)];
    let both_ways = |flow: &mut Flow<'_>| {
        for (from, to) in [(&a, &b), (&b, &a)] {
            let uses = (from.read(), to.read_write());
            flow.task("add")
                .kernels(uses, |stream, (from, to)| add(stream, from, to));
        }
    };
    both_ways(&mut flow);
    let recording = flow.record(both_ways);
    flow.replay(&recording);
    drop((recording, b));
    flow.finalize()?;
    assert_eq!(sum.to_host()?, [3555.0; LEN]);
    Ok(())
}

#[anywarp::test]
fn any_refusal_is_survived_with_no_leak(device: Device) {
    assert!(refuse_each_call(&device, add_in_every_way) > 100);
}

#[anywarp::test]
fn many_threads_share_a_device(device: Device) -> Outcome {
    on_many_threads(&device, add_in_every_way)
}
