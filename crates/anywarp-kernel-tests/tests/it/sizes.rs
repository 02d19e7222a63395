//! How much a launch starts, and where. `tests/refused/sizes.rs` has the kernels that must say.

use std::sync::{Arc, Mutex};

use anywarp::Result;
use anywarp::graph::Flow;
use anywarp::prelude::*;

/// Each kernel adds 1 to the first `n` elements, and finds them in its own way.
macro_rules! sized_by_n {
    ($($name:ident: |$x:ident, $n:ident $(, $i:ident)?| { $($body:tt)* })*) => {
        #[gpu_kernel]
        mod sized {
            fn index() -> u32 {
                block_idx_x() * block_dim_x() + thread_idx_x()
            }

            fn stride() -> u32 {
                grid_dim_x() * block_dim_x()
            }

            fn below(index: u32, limit: u32) -> Option<u32> {
                (index < limit).then_some(index)
            }

            $(
                #[gpu_kernel(block_size = 32)]
                pub(super) fn $name($x: &mut [u32], $n: u32) {
                    $(let $i = index();)?
                    $($body)*
                }
            )*
        }

        #[anywarp::test]
        fn a_lone_u32_that_bounds_the_index_is_the_size(device: Device) -> Result<()> {
            $(
                let mut x = device.alloc_zeros(140)?;
                sized::$name::launch(&device, &mut x, 100)?;
                let expected = Vec::from_iter((0..140).map(|i| u32::from(i < 100)));
                assert_eq!(x.to_host()?, expected, stringify!($name));
            )*
            Ok(())
        }
    };
}

sized_by_n! {
    guarded: |x, n, i| { if i < n { x[i] += 1; } }
    mirrored: |x, n, i| { if n > i && x[i] == 0 { x[i] += 1; } }
    early_return: |x, n, i| { if i >= n { return; } x[i] += 1; }
    widened: |x, n, i| { let i = i as usize; if i < n as usize { x[i] += 1; } }
    signed: |x, n, i| { if (i as i32) < n as i32 { x[i] += 1; } }
    wide_product: |x, n| {
        let i = block_idx_x() as usize * 32 + thread_idx_x() as usize;
        if i < x.len().min(n as usize) { x[i] += 1; }
    }
    flagged: |x, n, i| { let is_live = i < n && !x.is_empty(); bar_sync(); if is_live { x[i] += 1; } }
    through_helper: |x, n, i| { let Some(i) = below(i, n) else { return }; x[i] += 1; }
    through_slice: |x, n, i| { if let Some(x) = x[..n].get_mut(i) { *x += 1; } }
    in_range: |x, n, i| { if (0..n).contains(&i) { x[i] += 1; } }
    strided_for: |x, n, i| { for j in (i..n).step_by(stride() as usize) { x[j] += 1; } }
    strided_while: |x, n, i| { let mut j = i; while j < n { x[j] += 1; j += stride(); } }
    strided_skip: |x, n, i| {
        for j in (0..n).skip(i as usize).step_by(stride() as usize) { x[j] += 1; }
    }
    one_block: |x, n| { for j in (thread_idx_x()..n).step_by(32) { x[j] += 1; } }
    four_each: |x, n, i| { for k in 0..4 { if 4 * i + k < n { x[4 * i + k] += 1; } } }
    pairs: |x, n, i| { if i < n / 2 { x[2 * i] += 1; x[2 * i + 1] += 1; } }
    voted: |x, n, i| {
        let count = block_reduce_sum(u32::from(i < n));
        if thread_idx_x() == 0 { for k in 0..count { x[block_idx_x() * 32 + k] += 1; } }
    }
}

/// Each thread counts itself through shared memory, of which the attribute gives a word to each.
#[gpu_kernel(block_size = 4, threads = x.len(), shared_bytes = 4 * words)]
fn count(x: &mut [u32], words: u32) {
    let shared = dynamic_shared_mem![u32];
    assert!(words as usize <= shared.len());
    shared[thread_idx_x()] = shared.len() as u32;
    x[block_idx_x() * 4 + thread_idx_x()] += shared[thread_idx_x()];
}

#[anywarp::test]
fn launch_honours_the_attribute_on_any_stream(device: Device) -> Result<()> {
    let mut buffer = device.alloc_zeros(12)?;
    let x = &mut buffer;
    count::launch(&device.new_stream()?, x, 4)?;
    count::launch(&Arc::new(device.clone()), x, 4)?;
    count::launch(&Mutex::new(device.clone()).lock().unwrap(), x, 4)?;
    count::launch(&&device.stream(), x, 4)?;
    let graph = device.capture(|stream| count::launch(stream, x, 100))?;
    graph.launch(&device)?;
    graph.launch(&device)?;
    drop(graph);
    assert_eq!(buffer.to_host()?, [216; 12]);
    Ok(())
}

#[anywarp::test]
fn launch_works_in_a_task(device: Device) -> Result<()> {
    let mut output = [1; 12];
    let mut flow = Flow::new(&device)?;
    let x = flow.data(&mut output);
    flow.task("count").kernels(x.read_write(), |stream, mut x| {
        count::launch(stream, &mut x, 4)?;
        count::launch(stream, &mut x, 5)
    });
    flow.finalize()?;
    assert_eq!(output, [10; 12]);
    Ok(())
}

#[anywarp::test]
fn launch_on_keeps_the_attributes_shared_memory(device: Device) -> Result<()> {
    let mut x = device.alloc_zeros(8)?;
    count::launch_on(device.stream(), 1, &mut x, 5)?;
    count::launch_on(
        device.stream(),
        Grid::new(1).shared(28),
        &mut x.slice_mut(4..),
        5,
    )?;
    assert_eq!(x.to_host()?, [5, 5, 5, 5, 7, 7, 7, 7]);
    Ok(())
}

#[gpu_kernel(block_size = 4)]
fn add_position(x: &mut [u32], position: u32) {
    x[block_idx_x() * 4 + thread_idx_x()] += position;
}

#[anywarp::test]
fn a_kernel_with_no_size_can_be_given_a_grid(device: Device) -> Result<()> {
    let mut x = device.alloc_zeros(8)?;
    add_position::launch_on(device.stream(), 2, &mut x, 1)?;
    assert_eq!(x.to_host()?, [1; 8]);
    Ok(())
}
