//! Driver calls that the runtime does not order, because the flow has ordered them itself.

use anywarp_runtime::raw::{
    DeferredWork, DeviceExt, GraphExec, GraphTemplate, KernelLaunch, OwnedEvent,
};
use anywarp_runtime::{Device, Result, Stream, Uses};
use anywarp_sys::{self as sys, CallError, Table};

/// Makes driver calls on `stream`, with its context current. An error comes back with what the
/// runtime knows of its cause.
///
/// # Safety
///
/// The work queued must touch only memory that the flow orders and keeps alive.
#[inline]
pub(super) unsafe fn on_stream(
    stream: &Stream,
    calls: impl FnOnce(&Table, sys::Stream) -> Result<(), CallError>,
) -> Result<()> {
    // SAFETY: the caller vouches for the memory.
    unsafe { stream.submit(&Uses::new(), calls) }
}

/// Makes driver calls that queue no work, with the context of `device` current.
pub(super) fn on_device(
    device: &Device,
    calls: impl FnOnce(&Table) -> Result<(), CallError>,
) -> Result<()> {
    // SAFETY: `calls` has no stream to queue work on.
    unsafe { on_stream(device.stream(), |driver, _| calls(driver)) }
}

/// Makes `stream` follow the work on its device's default stream. Gives whether there was any.
pub(super) fn follow_default_stream(stream: &Stream) -> Result<bool> {
    let mut is_busy = false;
    // SAFETY: the event is live, and a wait touches no memory.
    unsafe {
        on_stream(stream, |driver, raw| {
            is_busy = driver.stream_query(sys::Stream::NULL).is_err();
            if is_busy {
                let event = OwnedEvent::new(stream.device().context(), false)?;
                driver.event_record(event.raw(), sys::Stream::NULL)?;
                driver.stream_wait_event(raw, event.raw(), 0)?;
            }
            Ok(())
        })?;
    }
    Ok(is_busy)
}

/// Queues one kernel on a stream that the flow has ordered for it.
pub(super) fn launch_kernel(launch: &KernelLaunch, stream: &Stream) -> Result<()> {
    // SAFETY: whoever made the launch vouched for it, and the stream is ordered for it.
    unsafe { on_stream(stream, |driver, raw| launch.queue(driver, raw)) }
}

/// # Safety
///
/// The flow must have ordered `stream` for all that the graph does.
pub(super) unsafe fn launch_graph(graph: &GraphExec, stream: &Stream) -> Result<()> {
    // SAFETY: the graph is live, and the caller vouches for its work.
    unsafe { on_stream(stream, |driver, raw| driver.graph_launch(graph.raw(), raw)) }
}

/// Queues a kernel, or captured work, on a stream that the flow has ordered for it.
pub(super) fn launch_work(work: &DeferredWork, stream: &Stream) -> Result<()> {
    if let DeferredWork::Launch(launch) = work {
        return launch_kernel(launch, stream);
    }
    let device = stream.device();
    // SAFETY: `work` keeps its kernels loaded, and the stream is ordered for it.
    unsafe {
        on_stream(stream, |driver, raw| {
            let mut template = GraphTemplate::new(device.context())?;
            template.add_node(Some(work), &[])?;
            let graph = template.instantiate()?;
            driver.graph_launch(graph.raw(), raw)
        })
    }
}
