//! Random inputs, comparisons with `f64`, and the ways in which an operator can be queued.

use anywarp::graph::Flow;
use anywarp::prelude::*;
use anywarp::{CpuSettings, Result, SliceMut};
use fastrand::Rng;

/// Numbers between -1 and 1.
pub(crate) fn random<T: Number>(seed: u64, len: usize) -> Vec<T> {
    let mut rng = Rng::with_seed(seed);
    (0..len).map(|_| (2.0 * rng.f64() - 1.0).cast()).collect()
}

pub(crate) fn widened<T: Number>(values: &[T]) -> Vec<f64> {
    values.iter().map(|value| value.cast()).collect()
}

/// The greatest relative error of rounding once to `T`.
pub(crate) fn rounding<T: Float>() -> f64 {
    let mut step = 1.0;
    while (1.0 + step).cast::<T>() > T::ONE {
        step /= 2.0;
    }
    step
}

/// Each element may be off by `tolerance` times its expected size, or times the root mean square of
/// all, if that is greater. A sum that nearly cancels is thus judged by the size of its terms.
#[track_caller]
pub(crate) fn assert_close<T: Number>(found: &[T], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len(), "the lengths differ");
    let finite = expected.iter().filter(|it| it.is_finite());
    let typical = (finite.map(|it| it * it).sum::<f64>() / expected.len() as f64).sqrt();
    for (at, (found, &expected)) in widened(found).into_iter().zip(expected).enumerate() {
        let error = (found - expected).abs() / expected.abs().max(typical);
        assert!(
            found == expected || error <= tolerance,
            "element {at} is {found}, not {expected}: an error of {error:.1e}, over {tolerance:.1e}"
        );
    }
}

/// Runs `work` on a new stream, in a captured graph, and in a task. Each time its output starts as
/// `initial`, and what it ends as is given back.
pub(crate) fn in_each_way<T: Number>(
    device: &Device,
    initial: &[T],
    mut work: impl FnMut(&Stream, &mut SliceMut<T>) -> Result<()>,
) -> Result<[Vec<T>; 3]> {
    let mut on_stream = device.alloc_from(initial)?;
    work(&device.new_stream()?, &mut on_stream.slice_mut(..))?;

    let mut in_graph = device.alloc_from(initial)?;
    let graph = device.capture(|stream| work(stream, &mut in_graph.slice_mut(..)))?;
    graph.launch(device)?;

    let mut in_task = initial.to_vec();
    let mut flow = Flow::new(device)?;
    let data = flow.data(&mut in_task);
    flow.task("operator")
        .stream(data.read_write(), |stream, out| Ok(work(stream, out)?));
    flow.finalize()?;
    Ok([on_stream.to_host()?, in_graph.to_host()?, in_task])
}

/// A CPU device that stands for a GPU of this architecture.
pub(crate) fn cpu_as(arch: &str) -> Result<Device> {
    Device::cpu_with(CpuSettings {
        arch: arch.parse().unwrap(),
        ..CpuSettings::default()
    })
}
