//! Stream capture.

use std::ptr::{null, null_mut};

use anywarp_sys::*;

use crate::rig::*;

on_both!(
    forks_and_joins_become_edges,
    an_unjoined_fork_fails_the_capture,
    a_wait_poisons_the_capture,
    only_a_relaxed_capture_lets_its_thread_allocate,
    a_graph_allocates_at_each_launch,
    a_node_is_spliced_into_a_capture,
    an_allocation_is_freed_before_the_next_launch,
    a_strict_capture_forbids_waits_on_other_streams,
);

unsafe fn begin(cu: &Rig, mode: CaptureMode) -> Stream {
    let stream = cu.stream();
    cu.stream_begin_capture(stream, mode).unwrap();
    stream
}

unsafe fn end(cu: &Rig, stream: Stream) -> Result<Graph, CallError> {
    get(|out| cu.stream_end_capture(stream, out))
}

unsafe fn forks_and_joins_become_edges(cu: &Rig) -> Outcome {
    let word = cu.upload(&[0]);
    let side = cu.stream();
    let main = begin(cu, CaptureMode::THREAD_LOCAL);
    cu.add(word, 1, main)?;
    cu.order(main, side);
    cu.add(word, 10, side)?;
    cu.add(word, 100, main)?;
    cu.order(side, main);
    cu.add(word, 1000, main)?;
    let graph = end(cu, main)?;
    assert_eq!(
        get(|count| cu.graph_get_edges(graph, null_mut(), null_mut(), count))?,
        4
    );
    assert_eq!(cu.read(word), [0]);

    let exec = cu.instantiate(graph);
    cu.graph_destroy(graph)?;
    cu.graph_launch(exec, main)?;
    cu.graph_launch(exec, side)?;
    cu.graph_exec_destroy(exec)?;
    assert_eq!(cu.read(word), [2222]);
    Ok(())
}

unsafe fn an_unjoined_fork_fails_the_capture(cu: &Rig) -> Outcome {
    let main = begin(cu, CaptureMode::THREAD_LOCAL);
    let side = cu.stream();
    cu.order(main, side);
    cu.launch(c"empty", 1, &[], side)?;
    assert_fails!(end(cu, main), STREAM_CAPTURE_UNJOINED);
    assert_eq!(
        get(|out| cu.stream_is_capturing(side, out))?,
        CaptureStatus::NONE
    );
    Ok(())
}

unsafe fn a_wait_poisons_the_capture(cu: &Rig) -> Outcome {
    let stream = begin(cu, CaptureMode::THREAD_LOCAL);
    assert_fails!(cu.stream_synchronize(stream), STREAM_CAPTURE_UNSUPPORTED);
    assert_fails!(
        cu.launch(c"empty", 1, &[], stream),
        STREAM_CAPTURE_INVALIDATED
    );
    assert_fails!(end(cu, stream), STREAM_CAPTURE_INVALIDATED);
    cu.launch(c"empty", 1, &[], stream)?;
    cu.stream_synchronize(stream)
}

unsafe fn only_a_relaxed_capture_lets_its_thread_allocate(cu: &Rig) -> Outcome {
    let stream = begin(cu, CaptureMode::THREAD_LOCAL);
    assert_fails!(get(|out| cu.mem_alloc(out, 4)), STREAM_CAPTURE_UNSUPPORTED);
    assert_fails!(end(cu, stream), STREAM_CAPTURE_INVALIDATED);
    let stream = begin(cu, CaptureMode::RELAXED);
    get(|out| cu.mem_alloc(out, 4))?;
    end(cu, stream).map(drop)
}

unsafe fn a_graph_allocates_at_each_launch(cu: &Rig) -> Outcome {
    let result = cu.pinned(1);
    let stream = begin(cu, CaptureMode::THREAD_LOCAL);
    let scratch = get(|out| cu.mem_alloc_async(out, 4, stream))?;
    cu.memset_d32_async(scratch, 5, 1, stream)?;
    cu.add(scratch, 2, stream)?;
    cu.memcpy_dtoh_async(result.cast(), scratch, 4, stream)?;
    cu.mem_free_async(scratch, stream)?;
    let graph = end(cu, stream)?;
    let exec = cu.instantiate(graph);
    assert_fails!(get(|out| cu.graph_clone(out, graph)), NOT_SUPPORTED);
    cu.graph_destroy(graph)?;
    for _ in 0..3 {
        *result = 0;
        cu.graph_launch(exec, stream)?;
        cu.stream_synchronize(stream)?;
        assert_eq!(*result, 7);
    }
    cu.graph_exec_destroy(exec)
}

unsafe fn an_allocation_is_freed_before_the_next_launch(cu: &Rig) -> Outcome {
    let stream = begin(cu, CaptureMode::THREAD_LOCAL);
    let address = get(|out| cu.mem_alloc_async(out, 4, stream))?;
    let exec = cu.instantiate(end(cu, stream)?);
    cu.graph_launch(exec, stream)?;
    assert_fails!(cu.graph_launch(exec, stream), INVALID_VALUE);
    cu.mem_free_async(address, stream)?;
    cu.graph_launch(exec, stream)?;
    cu.stream_synchronize(stream)?;
    cu.mem_free(address)
}

unsafe fn a_strict_capture_forbids_waits_on_other_streams(cu: &Rig) -> Outcome {
    let other = cu.stream();
    let stream = begin(cu, CaptureMode::THREAD_LOCAL);
    assert_fails!(cu.stream_query(other), STREAM_CAPTURE_UNSUPPORTED);
    assert_fails!(end(cu, stream), STREAM_CAPTURE_INVALIDATED);
    Ok(())
}

unsafe fn a_node_is_spliced_into_a_capture(cu: &Rig) -> Outcome {
    let word = cu.upload(&[0]);
    let stream = begin(cu, CaptureMode::THREAD_LOCAL);
    cu.add(word, 100, stream)?;
    let mut status = CaptureStatus::NONE;
    let mut graph = Graph::NULL;
    let mut after = null();
    let mut count = 0;
    cu.stream_get_capture_info(
        stream,
        &mut status,
        null_mut(),
        &mut graph,
        &mut after,
        &mut count,
    )?;
    assert_eq!((status, count), (CaptureStatus::ACTIVE, 1));

    let fill = MemsetNodeParams {
        dst: word,
        pitch: 0,
        value: 5,
        element_size: 4,
        width: 1,
        height: 1,
    };
    let node = get(|out| cu.graph_add_memset_node(out, graph, after, count, &fill, cu.context))?;
    cu.stream_update_capture_dependencies(stream, &node, 1, 1)?;
    cu.add(word, 1, stream)?;
    cu.graph_launch(cu.instantiate(end(cu, stream)?), stream)?;
    assert_eq!(cu.read(word), [6]);
    Ok(())
}
