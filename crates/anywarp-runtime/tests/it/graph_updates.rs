//! Graphs that take new arguments.

use anywarp::prelude::*;
use anywarp::{Error, Graph, Uses};

use crate::Result;

#[gpu_kernel(block_size = 1)]
fn add(from: &[u32], to: &mut [u32], amount: u32) {
    let i = block_idx_x();
    to[i] = from[i] + amount;
}

/// Updates the graph, and gives whether that took a new capture.
fn is_captured(graph: &mut Graph, record: impl FnMut(&Stream) -> Result) -> Result<bool> {
    // This names the driver's graph, which is still there when the next is made.
    let before = format!("{graph:?}");
    graph.update(record)?;
    Ok(format!("{graph:?}") != before)
}

#[anywarp::test(schedules = 4)]
fn scalars_and_grids_change_under_queued_launches(device: Device) -> Result {
    let mut sum = device.alloc_zeros::<u32>(3)?;
    let mut scratch = device.alloc_zeros::<u32>(3)?;
    let mut step = |stream: &Stream, blocks: u32| {
        stream.copy(&sum, &mut scratch)?;
        add::launch_on(stream, blocks, &scratch, &mut sum, 10u32.pow(blocks))?;
        stream.fill(&mut scratch, 0)
    };
    let mut graph = device.capture(|stream| step(stream, 1))?;
    for blocks in 1..=3 {
        assert!(!is_captured(&mut graph, |stream| step(stream, blocks))?);
        graph.launch(&device)?;
    }
    assert_eq!(sum.to_host()?, [1110, 1100, 1000]);
    Ok(())
}

#[anywarp::test(schedules = 4)]
fn new_buffers_are_kept_and_ordered(device: Device) -> Result {
    let mut old = device.alloc_zeros::<u32>(1)?;
    let mut new = device.alloc_zeros::<u32>(1)?;
    let ones = device.alloc_from(&[1])?;
    let mut graph = device.capture(|stream| add::launch_on(stream, 1, &ones, &mut old, 1))?;
    graph.launch(&device.new_stream()?)?;
    let tens = device.alloc_from(&[10])?;
    assert!(!is_captured(&mut graph, |s| add::launch_on(
        s, 1, &tens, &mut new, 2
    ))?);
    drop((ones, tens));
    graph.launch(&device.new_stream()?)?;
    assert_eq!([old.to_host()?, new.to_host()?], [[2], [12]]);
    Ok(())
}

#[anywarp::test(schedules = 4)]
fn forks_that_come_to_share_memory_are_captured_again(device: Device) -> Result {
    let zero = device.alloc_zeros::<u32>(1)?;
    let mut a = device.alloc_zeros::<u32>(1)?;
    let mut b = device.alloc_zeros::<u32>(1)?;
    let mut step = |stream: &Stream, amount, is_chain| {
        let fork = stream.fork()?;
        add::launch_on(stream, 1, &zero, &mut a, amount)?;
        add::launch_on(&fork, 1, if is_chain { &a } else { &zero }, &mut b, amount)
    };
    let mut graph = device.capture(|stream| step(stream, 1, false))?;
    assert!(!is_captured(&mut graph, |stream| step(stream, 2, false))?);
    assert!(is_captured(&mut graph, |stream| step(stream, 3, true))?);
    graph.launch(&device)?;
    assert_eq!(b.to_host()?, [6]);
    Ok(())
}

#[anywarp::test]
fn work_that_is_not_a_launch_is_never_left_as_it_was(device: Device) -> Result {
    let mut bytes = device.alloc_zeros::<u8>(2)?;
    let mut graph = device.capture(|stream| stream.fill(&mut bytes, 1))?;
    assert!(is_captured(&mut graph, |stream| stream.fill(&mut bytes, 2))?);
    assert!(is_captured(&mut graph, |stream| stream.fill(bytes.slice_mut(1..), 2))?);
    let address = bytes.address();
    for byte in [3, 4] {
        assert!(is_captured(&mut graph, |stream| {
            stream.fill(bytes.slice_mut(1..), 2)?;
            // SAFETY: the call writes the buffer's first byte, on the given stream.
            unsafe {
                stream.submit(Uses::new().writes(&mut bytes), |driver, raw| {
                    driver.memset_d8_async(address, byte, 1, raw)
                })
            }
        })?);
        graph.launch(&device)?;
        assert_eq!(bytes.to_host()?, [byte, 2]);
    }
    Ok(())
}

#[anywarp::test]
fn a_graph_goes_on_after_a_panic_and_after_a_refused_update(device: Device) -> Result {
    let from = device.alloc_from(&[1])?;
    let mut to = device.alloc_zeros::<u32>(1)?;
    let mut step =
        |stream: &Stream, grid: (u32, u32)| add::launch_on(stream, grid, &from, &mut to, 5);
    let mut graph = device.capture(|stream| step(stream, (1, 1)))?;
    assert!(!is_captured(&mut graph, |stream| step(stream, (2, 1)))?);
    graph.launch(&device)?;
    assert!(matches!(device.synchronize(), Err(Error::Kernel(_))));
    assert!(graph.update(|stream| step(stream, (1, 1 << 20))).is_err());
    assert!(matches!(graph.launch(&device), Err(Error::Capture(_))));
    graph.update(|stream| step(stream, (1, 1)))?;
    graph.launch(&device)?;
    device.synchronize()?;
    assert_eq!(to.to_host()?, [6]);
    Ok(())
}
