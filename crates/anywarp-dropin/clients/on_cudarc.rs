//! A program on cudarc: stream-ordered memory, two streams, and a captured graph.

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

const N: u32 = 1000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let context = CudaContext::new(0)?;
    let module = context.load_module(Ptx::from_src(include_str!("saxpy.ptx")))?;
    let saxpy = module.load_function("saxpy")?;
    let config = LaunchConfig::for_num_elems(N);
    let upload = context.new_stream()?;
    let compute = context.new_stream()?;

    // cudarc orders the two streams with events of its own.
    let x = upload.clone_htod(&[2.0f32; N as usize])?;
    let mut y = upload.alloc_zeros::<f32>(N as usize)?;
    let mut launch = compute.launch_builder(&saxpy);
    // SAFETY: the arguments match the kernel's.
    unsafe {
        launch
            .arg(&3.0f32)
            .arg(&x)
            .arg(&mut y)
            .arg(&N)
            .launch(config)
    }?;
    assert_eq!(upload.clone_dtoh(&y)?, [6.0; N as usize]);

    // SAFETY: from here on, one stream does everything.
    unsafe { context.disable_event_tracking() };
    let x = compute.clone_htod(&[2.0f32; N as usize])?;
    let mut y = compute.alloc_zeros::<f32>(N as usize)?;
    compute.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    let mut launch = compute.launch_builder(&saxpy);
    // SAFETY: the arguments match the kernel's.
    unsafe {
        launch
            .arg(&1.0f32)
            .arg(&x)
            .arg(&mut y)
            .arg(&N)
            .launch(config)
    }?;
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = compute.end_capture(flags)?.ok_or("nothing was captured")?;
    for _ in 0..5 {
        graph.launch()?;
    }
    assert_eq!(compute.clone_dtoh(&y)?, [10.0; N as usize]);
    println!("cudarc ran on {}", context.name()?);
    Ok(())
}
