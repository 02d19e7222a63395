//! Every call sees another library's capture of a borrowed stream. The driver API plays that library.

use std::sync::Arc;

use anywarp::{Device, Error, Stream, Uses};
use anywarp_sys::{self as sys, CallError, Table};

use crate::Result;
use crate::kernels::slow_increment;

/// A library that has lent us its stream.
pub(crate) struct Library {
    pub(crate) stream: Stream,
}

pub(crate) struct ItsGraph<'l> {
    library: &'l Library,
    exec: sys::GraphExec,
}

impl Library {
    pub(crate) fn new(device: &Device) -> Result<Self> {
        let owner = device.new_stream()?;
        // SAFETY: the owner keeps the stream, and each test waits for the graphs that it launches.
        let stream = unsafe { Stream::borrow_raw(device, owner.raw(), owner) };
        Ok(Self { stream })
    }

    fn call(
        &self,
        calls: impl FnOnce(&Table, sys::Stream) -> std::result::Result<(), CallError>,
    ) -> Result {
        // SAFETY: the calls touch no memory, but for the graphs', which the tests keep alive.
        unsafe { self.stream.submit(&Uses::new(), calls) }
    }

    /// Fails if `record` has ruined the capture.
    pub(crate) fn capture(&self, record: impl FnOnce(&Stream) -> Result) -> Result<ItsGraph<'_>> {
        // SAFETY: the stream is live.
        self.call(|driver, raw| unsafe {
            driver.stream_begin_capture(raw, sys::CaptureMode::GLOBAL)
        })?;
        let recorded = record(&self.stream);
        let mut graph = sys::Graph::NULL;
        let mut exec = sys::GraphExec::NULL;
        // SAFETY: the handles are valid for their writes, and the executable needs no graph.
        self.call(|driver, raw| unsafe {
            driver.stream_end_capture(raw, &mut graph)?;
            driver.graph_instantiate_with_flags(&mut exec, graph, 0)?;
            driver.graph_destroy(graph)
        })?;
        recorded.map(|()| ItsGraph {
            library: self,
            exec,
        })
    }
}

impl ItsGraph<'_> {
    pub(crate) fn launch(&self) -> Result {
        // SAFETY: the graph and the stream are live.
        self.library
            .call(|driver, raw| unsafe { driver.graph_launch(self.exec, raw) })
    }
}

impl Drop for ItsGraph<'_> {
    fn drop(&mut self) {
        // SAFETY: this owns the graph.
        let _ = self
            .library
            .call(|driver, _| unsafe { driver.graph_exec_destroy(self.exec) });
    }
}

#[anywarp::test]
fn calls_that_a_graph_cannot_hold_are_refused_and_the_capture_goes_on(device: Device) -> Result {
    let mut buffer = device.alloc_zeros::<u8>(1)?;
    let ours = device.capture(|stream| stream.fill(&mut buffer, 1))?;
    let owned = Arc::new(());
    let theirs = Library::new(&device)?;
    let graph = theirs.capture(|stream| {
        let branch = stream.fork()?;
        for stream in [stream, &branch] {
            let owned = Arc::clone(&owned);
            let event = stream.record()?;
            let refusals = [
                // SAFETY: the closure makes no CUDA call, and touches no buffer.
                unsafe { stream.submit_host(&Uses::new(), move || drop(owned)) },
                stream.upload(&[2], &mut buffer),
                stream.download(&buffer, &mut [0]),
                stream.synchronize(),
                stream.alloc_from(&[0u8]).map(drop),
                ours.launch(stream),
                event.synchronize(),
                event.is_reached().map(drop),
                device.stream().wait(&event),
            ];
            for (index, refusal) in refusals.into_iter().enumerate() {
                assert!(
                    matches!(refusal, Err(Error::Capture(_))),
                    "{index}: {refusal:?}"
                );
            }
        }
        device.synchronize()?;
        branch.fill(&mut buffer, 7)?;
        stream.wait(&branch.record()?)
    })?;
    assert_eq!(Arc::strong_count(&owned), 1);
    assert_eq!(buffer.to_host()?, [0]);
    graph.launch()?;
    graph.launch()?;
    theirs.stream.synchronize()?;
    assert_eq!(buffer.to_host()?, [7]);
    Ok(())
}

#[anywarp::test]
fn a_captured_stream_can_wait_for_an_event_from_before(device: Device) -> Result {
    let mut first = device.alloc_zeros(1)?;
    let mut second = device.alloc_zeros(1)?;
    slow_increment(device.stream(), &device.alloc_from(&[1])?, &mut first)?;
    let ready = device.stream().record()?;
    let theirs = Library::new(&device)?;
    let graph = theirs.capture(|stream| {
        stream.wait(&ready)?;
        stream.copy(&first, &mut second)
    })?;
    graph.launch()?;
    theirs.stream.synchronize()?;
    assert_eq!(second.to_host()?, [2]);
    Ok(())
}

#[anywarp::test]
fn a_host_closure_is_refused_while_our_own_stream_is_captured(device: Device) -> Result {
    let ours = device.new_stream()?;
    // SAFETY: the stream outlives the loan, and the graph is never launched.
    let stream = unsafe { Stream::borrow_raw(&device, ours.raw(), ()) };
    let theirs = Library { stream };
    theirs.capture(|_| {
        // SAFETY: the closure does nothing.
        let refusal = unsafe { ours.submit_host(&Uses::new(), || ()) };
        assert!(matches!(refusal, Err(Error::Capture(_))));
        Ok(())
    })?;
    Ok(())
}
