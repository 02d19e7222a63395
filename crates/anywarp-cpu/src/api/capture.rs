//! Stream capture.

use super::graph::check_plain_edges;
use super::prelude::*;
use crate::capture::THREAD_MODE;
use crate::tensor;

const SET_DEPENDENCIES: u32 = 1;

pub(crate) fn stream_begin_capture(stream: Stream, mode: CaptureMode) -> Result {
    let (mut driver, target) = Driver::lock_stream(stream)?;
    driver.recorder().begin_capture(target, mode, None)
}

pub(crate) unsafe fn stream_begin_capture_to_graph(
    stream: Stream,
    graph: Graph,
    after: *const GraphNode,
    edges: *const GraphEdgeData,
    count: usize,
    mode: CaptureMode,
) -> Result {
    let (mut driver, target) = Driver::lock_stream(stream)?;
    // SAFETY: the caller gives the arrays' length.
    let after = unsafe { check_plain_edges(edges, count).and(array(after, count)) }?;
    driver
        .recorder()
        .begin_capture(target, mode, Some((graph, after.to_vec())))
}

pub(crate) fn stream_end_capture(stream: Stream, out: Option<Out<Graph>>) -> Result {
    let mut driver = Driver::lock()?;
    let target = driver.submitter().target(stream)?;
    out.set(Graph::NULL)?;
    out.set(driver.recorder().end_capture(target)?)
}

pub(crate) fn stream_is_capturing(stream: Stream, out: Out<CaptureStatus>) -> Result {
    if tensor::hides_fault(&*Driver::lock()?) {
        return out.set(CaptureStatus::NONE);
    }
    stream_get_capture_info_v1(stream, out, None)
}

pub(crate) fn stream_get_capture_info_v1(
    stream: Stream,
    status: Out<CaptureStatus>,
    id: Option<Out<u64>>,
) -> Result {
    stream_get_capture_info(stream, status, id, None, None, None)
}

pub(crate) fn stream_get_capture_info(
    stream: Stream,
    status: Out<CaptureStatus>,
    id: Option<Out<u64>>,
    graph: Option<Out<Graph>>,
    after: Option<Out<*const GraphNode>>,
    count: Option<Out<usize>>,
) -> Result {
    stream_get_capture_info_v3(stream, status, id, graph, after, None, count)
}

pub(crate) fn stream_get_capture_info_v3(
    stream: Stream,
    status: Out<CaptureStatus>,
    id: Option<Out<u64>>,
    graph: Option<Out<Graph>>,
    after: Option<Out<*const GraphNode>>,
    edges: Option<Out<*const GraphEdgeData>>,
    count: Option<Out<usize>>,
) -> Result {
    let (mut guard, target) = Driver::lock_stream(stream)?;
    let driver = &mut *guard;
    require(
        driver.recorder().captures_blocking(target).is_empty(),
        Status::STREAM_CAPTURE_IMPLICIT,
    )?;
    let Some(point) = &driver.streams.get(target.stream)?.capture else {
        return status.set(CaptureStatus::NONE);
    };
    let capture = driver.captures.get_mut(point.capture)?;
    if capture.invalidated {
        return status.set(CaptureStatus::INVALIDATED);
    }
    id.set(point.capture.0 as u64)?;
    graph.set(capture.graph)?;
    // As the API says, these last until the next call on the stream.
    after.set(point.after.as_ptr())?;
    count.set(point.after.len())?;
    if capture.plain_edges.len() < point.after.len() {
        capture
            .plain_edges
            .resize(point.after.len(), GraphEdgeData::default());
    }
    edges.set(capture.plain_edges.as_ptr())?;
    status.set(CaptureStatus::ACTIVE)
}

pub(crate) unsafe fn stream_update_capture_dependencies(
    stream: Stream,
    after: *const GraphNode,
    count: usize,
    flags: u32,
) -> Result {
    let (mut driver, target) = Driver::lock_stream(stream)?;
    valid(flags <= SET_DEPENDENCIES)?;
    // SAFETY: the caller gives the array's length. It may be the stream's own, so it is copied.
    let after = unsafe { array(after, count) }?.to_vec();
    let capture = driver.recorder().capture_point(target)?.capture;
    driver
        .graphs
        .check_members(driver.captures.get(capture)?.graph, &after)?;
    let mut recorder = driver.recorder();
    let point = recorder.capture_point(target)?;
    if flags == SET_DEPENDENCIES {
        point.after = after;
    } else {
        point.extend(&after);
    }
    Ok(())
}

pub(crate) unsafe fn stream_update_capture_dependencies_v2(
    stream: Stream,
    after: *const GraphNode,
    edges: *const GraphEdgeData,
    count: usize,
    flags: u32,
) -> Result {
    // SAFETY: the caller gives the arrays' length.
    unsafe {
        check_plain_edges(edges, count)?;
        stream_update_capture_dependencies(stream, after, count, flags)
    }
}

pub(crate) fn thread_exchange_stream_capture_mode(mode: &mut CaptureMode) -> Result {
    valid(mode.0 <= CaptureMode::RELAXED.0)?;
    *mode = THREAD_MODE.replace(*mode);
    Ok(())
}
