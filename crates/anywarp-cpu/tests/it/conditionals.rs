//! Conditional nodes.

use anywarp_cpu::ReportKind;
use anywarp_sys::*;

use crate::races::finds;
use crate::rig::*;

on_both!(
    a_value_selects_a_body,
    a_loop_starts_from_its_default_at_each_launch,
    a_node_in_a_body_can_be_disabled,
    a_conditional_graph_has_limits,
);

const ASSIGN_DEFAULT: u32 = 1;
const MINUS_ONE: u64 = u32::MAX as u64;

unsafe fn graph_with_handle(cu: &Rig, default: u32) -> (Graph, ConditionalHandle) {
    let graph = get(|out| cu.graph_create(out, 0)).unwrap();
    let create =
        |out| cu.graph_conditional_handle_create(out, graph, cu.context, default, ASSIGN_DEFAULT);
    (graph, get(create).unwrap())
}

/// Adds a conditional node, and gives its bodies.
unsafe fn conditional(
    cu: &Rig,
    graph: Graph,
    after: &[GraphNode],
    handle: ConditionalHandle,
    kind: ConditionalType,
    size: u32,
) -> Result<Vec<Graph>, CallError> {
    let mut params = GraphNodeParams {
        kind: NodeType::CONDITIONAL,
        ..Default::default()
    };
    let general = &raw mut params;
    let own = (&raw mut (*general).params).cast::<ConditionalNodeParams>();
    own.write(ConditionalNodeParams {
        handle,
        kind,
        size,
        context: cu.context,
        ..Default::default()
    });
    get(|out| cu.graph_add_node(out, graph, after.as_ptr(), after.len(), general))?;
    Ok(std::slice::from_raw_parts((*own).bodies, size as usize).to_vec())
}

unsafe fn kernel(
    cu: &Rig,
    graph: Graph,
    after: &[GraphNode],
    name: &std::ffi::CStr,
    arguments: [u64; 2],
) -> GraphNode {
    let mut pointers = pointers_to(&arguments);
    let launch = KernelNodeParamsV1 {
        function: cu.function(name),
        grid: [1; 3],
        block: [1; 3],
        params: pointers.as_mut_ptr(),
        ..Default::default()
    };
    get(|out| cu.graph_add_kernel_node_v1(out, graph, after.as_ptr(), after.len(), &launch))
        .unwrap()
}

unsafe fn a_value_selects_a_body(cu: &Rig) -> Outcome {
    for (kind, size, expected) in [
        (ConditionalType::IF, 1, [0, 10, 10, 10]),
        (ConditionalType::IF, 2, [20, 10, 10, 10]),
        (ConditionalType::SWITCH, 3, [10, 20, 30, 0]),
    ] {
        let words = cu.upload(&[0; 2]);
        let (graph, handle) = graph_with_handle(cu, 0);
        let decide = kernel(cu, graph, &[], c"decide", [handle, words]);
        let bodies = conditional(cu, graph, &[decide], handle, kind, size)?;
        for (number, body) in (1..).zip(bodies) {
            kernel(cu, body, &[], c"add", [words + 4, 10 * number]);
        }
        let exec = cu.instantiate(graph);
        cu.graph_destroy(graph)?;
        for (value, sum) in (0..).zip(expected) {
            cu.memcpy_htod(words, [value, 0u32].as_ptr().cast(), 8)?;
            cu.graph_launch(exec, Stream::NULL)?;
            assert_eq!(cu.read(words), [value, sum], "{kind:?}");
        }
    }
    Ok(())
}

/// A loop that counts `words[0]` down to zero, and its node that counts `words[1]` up.
unsafe fn count_down(cu: &Rig, words: DevicePtr) -> (Graph, GraphNode) {
    let (graph, handle) = graph_with_handle(cu, 1);
    let body = conditional(cu, graph, &[], handle, ConditionalType::WHILE, 1).unwrap()[0];
    let down = kernel(cu, body, &[], c"add", [words, MINUS_ONE]);
    kernel(cu, body, &[down], c"decide", [handle, words]);
    (graph, kernel(cu, body, &[], c"add", [words + 4, 1]))
}

unsafe fn a_loop_starts_from_its_default_at_each_launch(cu: &Rig) -> Outcome {
    let words = cu.upload(&[5, 0]);
    let exec = cu.instantiate(count_down(cu, words).0);
    cu.graph_launch(exec, Stream::NULL)?;
    cu.add(words, 3, Stream::NULL)?;
    cu.graph_launch(exec, Stream::NULL)?;
    assert_eq!(cu.read(words), [0, 8]);
    Ok(())
}

unsafe fn a_node_in_a_body_can_be_disabled(cu: &Rig) -> Outcome {
    let words = cu.upload(&[5, 0]);
    let (graph, up) = count_down(cu, words);
    let exec = cu.instantiate(graph);
    cu.graph_node_set_enabled(exec, up, 0)?;
    cu.graph_launch(exec, Stream::NULL)?;
    assert_eq!(cu.read(words), [0, 0]);
    Ok(())
}

unsafe fn a_conditional_graph_has_limits(cu: &Rig) -> Outcome {
    let (graph, handle) = graph_with_handle(cu, 0);
    let add = |kind, size| conditional(cu, graph, &[], handle, kind, size);
    let instantiate = || get(|out| cu.graph_instantiate_with_flags(out, graph, 0));
    assert!(instantiate().is_err(), "the handle has no node");
    assert_fails!(add(ConditionalType::WHILE, 2), INVALID_VALUE);
    let body = add(ConditionalType::IF, 1)?[0];
    assert!(add(ConditionalType::IF, 1).is_err(), "the handle is taken");
    assert_fails!(get(|out| cu.graph_clone(out, graph)), NOT_SUPPORTED);
    assert_fails!(cu.graph_destroy(body), INVALID_VALUE);
    instantiate()?;
    assert_fails!(instantiate(), NOT_SUPPORTED);
    Ok(())
}

#[test]
fn branches_of_a_body_race_without_an_edge() {
    for has_edge in [true, false] {
        let expected = (!has_edge).then_some(ReportKind::StreamRace);
        finds(expected, |cu, stage| unsafe {
            let (graph, handle) = graph_with_handle(cu, 1);
            let body = conditional(cu, graph, &[], handle, ConditionalType::IF, 1)?[0];
            let first = [kernel(cu, body, &[], c"copy", [stage.y, stage.x])];
            kernel(
                cu,
                body,
                &first[..has_edge.into()],
                c"copy",
                [stage.z, stage.y],
            );
            cu.graph_launch(cu.instantiate(graph), stage.one)
        });
    }
}

#[test]
fn a_body_races_with_a_stream_that_does_not_wait() {
    for waits in [true, false] {
        let expected = (!waits).then_some(ReportKind::StreamRace);
        finds(expected, |cu, stage| unsafe {
            cu.add(stage.x, 3, stage.one)?;
            cu.graph_launch(cu.instantiate(count_down(cu, stage.x).0), stage.one)?;
            if waits {
                cu.order(stage.one, stage.two);
            }
            cu.launch(c"copy", 1, &[stage.y, stage.x + 4], stage.two)
        });
    }
}

#[test]
fn a_condition_races_with_a_node_that_does_not_follow_its_kernel() {
    let text = finds(Some(ReportKind::StreamRace), |cu, stage| unsafe {
        let (graph, handle) = graph_with_handle(cu, 0);
        kernel(cu, graph, &[], c"decide", [handle, stage.x]);
        conditional(cu, graph, &[], handle, ConditionalType::IF, 1)?;
        cu.graph_launch(cu.instantiate(graph), stage.one)
    });
    assert!(text.unwrap().contains("the condition"));
}

#[test]
fn only_a_graphs_kernel_may_set_a_condition() {
    let cu = Rig::cpu();
    unsafe {
        let (_, handle) = graph_with_handle(&cu, 0);
        let arguments = [handle, cu.upload(&[1])];
        cu.launch(c"decide", 1, &arguments, Stream::NULL).unwrap();
        assert_fails!(cu.ctx_synchronize(), ILLEGAL_ADDRESS);
    }
    let report = anywarp_cpu::reports(cu.context).remove(0).to_string();
    assert!(report.contains("cudaGraphSetConditional"), "{report}");
}
