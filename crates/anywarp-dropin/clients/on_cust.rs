//! A program on cust: a launch, a module variable, pinned and managed memory, and an event.

use cust::memory::{AsyncCopyDestination, LockedBuffer};
use cust::prelude::*;

const N: usize = 1000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let _context = cust::quick_init()?;
    let module = Module::from_ptx(include_str!("saxpy.ptx"), &[])?;
    let saxpy = module.get_function("saxpy")?;
    let (_, block) = saxpy.suggested_launch_configuration(0, 0.into())?;
    let grid = (N as u32).div_ceil(block);
    let compute = Stream::new(StreamFlags::NON_BLOCKING, None)?;
    let download = Stream::new(StreamFlags::NON_BLOCKING, None)?;

    let mut x = UnifiedBuffer::from_slice(&[2.0f32; N])?;
    let y = DeviceBuffer::from_slice(&[1.0f32; N])?;
    let mut result = LockedBuffer::new(&0.0f32, N)?;
    let done = Event::new(EventFlags::DEFAULT)?;
    let x_address = x.as_unified_ptr();
    let y_address = y.as_device_ptr();
    // SAFETY: the arguments match the kernel's, and the buffers outlive the streams' work.
    unsafe {
        launch!(saxpy<<<grid, block, 0, compute>>>(3.0f32, x_address, y_address, N as u32))?;
        done.record(&compute)?;
        download.wait_event(done, cust::stream::StreamWaitEventFlags::DEFAULT)?;
        y.async_copy_to(&mut result, &download)?;
    }
    download.synchronize()?;
    assert_eq!(result[..], [7.0; N]);

    let mut launches = 0u32;
    module.get_global(c"launches")?.copy_to(&mut launches)?;
    assert_eq!(launches, 1);
    println!("cust ran on {}", Device::get_device(0)?.name()?);
    Ok(())
}
