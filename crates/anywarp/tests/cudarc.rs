//! The `cudarc` feature. These need a `libcuda.so.1`: a GPU's, or the drop-in of `anywarp exec`, which
//! reports any work that is left unordered.

use std::sync::Arc;

use anywarp::cudarc::Bridge;
use anywarp::prelude::*;
use anywarp::{Error, Slice};
use cudarc::driver::{CudaContext, CudaStream};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[gpu_kernel(block_size = 2, blocks = 1)]
fn add(x: &[u32], y: &mut [u32]) {
    y[thread_idx_x()] += x[thread_idx_x()];
}

/// One stream of each kind, in contexts that cudarc tracks apart.
fn streams() -> Result<[Arc<CudaStream>; 3]> {
    let context = || CudaContext::new(0);
    Ok([
        context()?.default_stream(),
        context()?.per_thread_stream(),
        context()?.new_stream()?,
    ])
}

#[test]
fn work_on_any_stream_lies_between_cudarcs() -> Result {
    for theirs in streams()? {
        let bridge = Bridge::new(&theirs)?;
        let other = bridge.stream().device().new_stream()?;
        let x = theirs.clone_htod(&[0u32, 1, 2])?;
        let mut y = theirs.alloc_zeros::<u32>(4)?;
        bridge.run(
            (&x.slice(1..), &mut y.slice_mut(2..)),
            |stream, (x, mut y)| {
                add::launch(&other, &x, &mut y)?;
                add::launch(stream, &x, &mut y)?;
                add::launch(&other, &x, &mut y)
            },
        )?;
        drop(x);
        assert_eq!(theirs.clone_dtoh(&y)?, [0, 0, 3, 6]);
    }
    Ok(())
}

#[test]
fn cudarcs_other_streams_are_ordered_too() -> Result {
    let context = CudaContext::new(0)?;
    let (home, bridged) = (context.new_stream()?, context.new_stream()?);
    let x = home.clone_htod(&[1u32, 2])?;
    let mut y = home.alloc_zeros::<u32>(2)?;
    Bridge::new(&bridged)?.run((&x, &mut y), |stream, (x, mut y)| {
        add::launch(stream, &x, &mut y)
    })?;
    assert_eq!(home.clone_dtoh(&y)?, [1, 2]);
    Ok(())
}

#[test]
fn threads_share_a_bridge_to_their_own_streams() -> Result {
    let theirs = CudaContext::new(0)?.per_thread_stream();
    let bridge = Bridge::new(&theirs)?;
    let double = |value: u32| -> Result {
        let x = theirs.clone_htod(&[value; 2])?;
        let mut y = theirs.clone_htod(&[value; 2])?;
        bridge.run((&x, &mut y), |stream, (x, mut y)| {
            add::launch(stream, &x, &mut y)
        })?;
        assert_eq!(theirs.clone_dtoh(&y)?, [2 * value; 2]);
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads = [1, 2, 3, 4].map(|value| scope.spawn(move || double(value)));
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })
}

#[test]
fn work_before_an_error_is_still_ordered() -> Result {
    for theirs in streams()? {
        let bridge = Bridge::new(&theirs)?;
        let other = bridge.stream().device().new_stream()?;
        let mut y = theirs.alloc_zeros::<u8>(2)?;
        let outcome = bridge.run(&mut y, |_, y| {
            other.fill(y, 7)?;
            Err::<(), _>(Error::Pageable)
        });
        assert!(matches!(outcome, Err(Error::Pageable)));
        assert_eq!(theirs.clone_dtoh(&y)?, [7, 7]);
    }
    Ok(())
}

#[test]
fn a_later_run_gives_a_kernels_panic_once() -> Result {
    for theirs in streams()? {
        let bridge = Bridge::new(&theirs)?;
        let short = theirs.alloc_zeros::<u32>(1)?;
        let mut y = theirs.alloc_zeros::<u32>(2)?;
        bridge.run((&short, &mut y), |stream, (x, mut y)| {
            add::launch(stream, &x, &mut y)
        })?;
        theirs.synchronize()?;
        let length = || bridge.run(&y, |_, y: Slice<'_, u32>| anywarp::Result::Ok(y.len()));
        assert!(matches!(length(), Err(Error::Kernel(_))));
        assert_eq!(length()?, 2);
        bridge.stream().synchronize()?;
    }
    Ok(())
}

#[test]
fn a_graph_cannot_use_the_memory_after_its_run() -> Result {
    let theirs = CudaContext::new(0)?.default_stream();
    let bridge = Bridge::new(&theirs)?;
    let device = bridge.stream().device();
    let mut y = theirs.alloc_zeros::<u8>(2)?;
    let graph = bridge.run(&mut y, |stream, y| {
        let graph = device.capture(|captured| captured.fill(y, 5))?;
        graph.launch(stream).map(|()| graph)
    })?;
    assert_eq!(theirs.clone_dtoh(&y)?, [5, 5]);
    assert!(matches!(graph.launch(&device), Err(Error::Capture(_))));
    Ok(())
}

/// Both are the GPU's primary context, but cudarc keeps no events for a context with one stream.
#[test]
fn a_slice_of_another_cudarc_context_is_refused() -> Result {
    let bridge = Bridge::new(&CudaContext::new(0)?.new_stream()?)?;
    let foreign = CudaContext::new(0)?.default_stream().alloc_zeros::<u8>(1)?;
    let refused = bridge.run(&foreign, |_, _| Ok(()));
    assert!(matches!(refused, Err(Error::WrongDevice { .. })));
    Ok(())
}

#[test]
fn a_leaked_flow_ends_the_process_before_cudarc_frees_its_memory() -> Result {
    if std::env::var_os("LEAK_A_FLOW").is_none() {
        let test = std::thread::current().name().map(String::from);
        let mut again = std::process::Command::new(std::env::current_exe()?);
        again.args(["--nocapture", "--exact"]).args(test);
        let output = again.env("LEAK_A_FLOW", "1").output()?;
        let said = String::from_utf8(output.stderr)?;
        assert!(
            !output.status.success() && said.contains("a leaked `Flow`"),
            "{said}"
        );
        return Ok(());
    }
    let theirs = CudaContext::new(0)?.new_stream()?;
    let mut y = theirs.alloc_zeros::<u32>(2)?;
    Bridge::new(&theirs)?.run(&mut y, |stream, y| -> anywarp::Result<()> {
        let mut flow = anywarp::graph::Flow::new(&stream.device())?;
        drop(flow.buffer(y));
        std::mem::forget(flow);
        Ok(())
    })?;
    Ok(())
}
