//! Graphs built node by node, and their updates.

use std::ptr::null;

use anywarp_sys::*;

use crate::rig::*;

on_both!(
    a_child_graph_is_a_copy,
    bad_edges_are_refused,
    an_executable_keeps_some_flags_and_refuses_others,
    an_executable_changes_only_when_told,
    an_update_needs_the_same_shape,
    a_programmatic_edge_keeps_its_data,
    event_nodes_order_other_streams,
);

/// Calls `then` with the parameters of a node that adds to a word.
unsafe fn adding<T>(cu: &Rig, arguments: [u64; 2], then: impl FnOnce(&KernelNodeParams) -> T) -> T {
    let mut params = pointers_to(&arguments);
    let function = cu.function(c"add");
    let params = params.as_mut_ptr();
    let grid = [1; 3];
    let block = [1; 3];
    let launch = KernelNodeParamsV1 {
        function,
        grid,
        block,
        params,
        ..Default::default()
    };
    then(&KernelNodeParams {
        launch,
        ..Default::default()
    })
}

/// A chain of nodes that add to a word.
unsafe fn chain(cu: &Rig, word: DevicePtr, amounts: &[u64]) -> (Graph, Vec<GraphNode>) {
    let graph = get(|out| cu.graph_create(out, 0)).unwrap();
    let mut nodes = Vec::new();
    for &amount in amounts {
        let (after, count) = nodes
            .last()
            .map_or((null(), 0), |last| (last as *const _, 1));
        let add =
            |params: &_| get(|out| cu.graph_add_kernel_node(out, graph, after, count, params));
        nodes.push(adding(cu, [word, amount], add).unwrap());
    }
    (graph, nodes)
}

unsafe fn a_child_graph_is_a_copy(cu: &Rig) -> Outcome {
    let word = cu.upload(&[0]);
    let (parent, first) = chain(cu, word, &[1]);
    let (child, _) = chain(cu, word, &[10, 100]);
    get(|out| cu.graph_add_child_graph_node(out, parent, first.as_ptr(), 1, child))?;
    cu.graph_destroy(child)?;
    let clone = get(|out| cu.graph_clone(out, parent))?;
    cu.graph_destroy_node(get(|out| {
        cu.graph_node_find_in_clone(out, first[0], clone)
    })?)?;
    cu.graph_launch(cu.instantiate(parent), Stream::NULL)?;
    cu.graph_launch(cu.instantiate(clone), Stream::NULL)?;
    assert_eq!(cu.read(word), [221]);
    Ok(())
}

unsafe fn an_executable_keeps_some_flags_and_refuses_others(cu: &Rig) -> Outcome {
    const AUTO_FREE: u64 = 1;
    const UPLOAD: u64 = 2;
    const DEVICE_LAUNCH: u64 = 4;
    const NODE_PRIORITY: u64 = 8;
    let word = cu.upload(&[0]);
    let (graph, _) = chain(cu, word, &[1]);
    let instantiate = |graph, flags| get(|out| cu.graph_instantiate_with_flags(out, graph, flags));
    for flags in [UPLOAD, AUTO_FREE | DEVICE_LAUNCH, 16] {
        assert_fails!(instantiate(graph, flags), INVALID_VALUE);
    }
    let empty = get(|out| cu.graph_create(out, 0))?;
    assert_fails!(instantiate(empty, DEVICE_LAUNCH), INVALID_VALUE);

    for kept in [AUTO_FREE, DEVICE_LAUNCH] {
        let executable = instantiate(graph, kept | NODE_PRIORITY)?;
        assert_eq!(get(|out| cu.graph_exec_get_flags(executable, out))?, kept);
        cu.graph_launch(executable, Stream::NULL)?;
    }
    assert_eq!(cu.read(word), [2]);
    Ok(())
}

unsafe fn bad_edges_are_refused(cu: &Rig) -> Outcome {
    let (graph, nodes) = chain(cu, cu.upload(&[0]), &[1, 2]);
    let first = &nodes[0];
    let second = &nodes[1];
    assert_fails!(
        cu.graph_add_dependencies(graph, first, second, 1),
        INVALID_VALUE
    );
    assert_fails!(
        cu.graph_add_dependencies(graph, first, first, 1),
        INVALID_VALUE
    );
    assert_fails!(
        cu.graph_remove_dependencies(graph, second, first, 1),
        INVALID_VALUE
    );
    cu.graph_add_dependencies(graph, second, first, 1)?;
    assert_fails!(
        get(|out| cu.graph_instantiate_with_flags(out, graph, 0)),
        INVALID_VALUE
    );
    Ok(())
}

unsafe fn an_executable_changes_only_when_told(cu: &Rig) -> Outcome {
    let word = cu.upload(&[0]);
    let (graph, nodes) = chain(cu, word, &[1]);
    let exec = cu.instantiate(graph);
    let node = nodes[0];
    adding(cu, [word, 10], |params| {
        cu.graph_kernel_node_set_params(node, params)
    })?;
    let params = get(|out| cu.graph_kernel_node_get_params(node, out))?
        .launch
        .params;
    assert_eq!(*params.add(1).read().cast::<u64>(), 10);

    cu.graph_launch(exec, Stream::NULL)?;
    adding(cu, [word, 100], |params| {
        cu.graph_exec_kernel_node_set_params(exec, node, params)
    })?;
    cu.graph_launch(exec, Stream::NULL)?;
    cu.graph_node_set_enabled(exec, node, 0)?;
    cu.graph_launch(exec, Stream::NULL)?;
    assert_eq!(cu.read(word), [101]);
    Ok(())
}

unsafe fn an_update_needs_the_same_shape(cu: &Rig) -> Outcome {
    let word = cu.upload(&[0]);
    let exec = cu.instantiate(chain(cu, word, &[1, 2]).0);
    let mut info = GraphUpdateInfo::default();
    cu.graph_exec_update(exec, chain(cu, word, &[10, 20]).0, &mut info)?;
    let shorter = chain(cu, word, &[100]).0;
    assert_fails!(
        cu.graph_exec_update(exec, shorter, &mut info),
        GRAPH_EXEC_UPDATE_FAILURE
    );
    assert_eq!(info.result, UpdateResult::ERROR_TOPOLOGY_CHANGED);
    cu.graph_launch(exec, Stream::NULL)?;
    assert_eq!(cu.read(word), [30]);
    Ok(())
}

unsafe fn event_nodes_order_other_streams(cu: &Rig) -> Outcome {
    let word = cu.upload(&[0]);
    let seen = cu.upload(&[0]);
    let (graph, nodes) = chain(cu, word, &[5]);
    let event = get(|out| cu.event_create(out, 0))?;
    let reader = cu.stream();
    get(|out| cu.graph_add_event_record_node(out, graph, nodes.as_ptr(), 1, event))?;
    cu.graph_launch(cu.instantiate(graph), cu.stream())?;
    cu.stream_wait_event(reader, event, 0)?;
    cu.launch(c"copy", 1, &[seen, word], reader)?;
    assert_eq!(cu.read(seen), [5]);
    Ok(())
}

unsafe fn a_programmatic_edge_keeps_its_data(cu: &Rig) -> Outcome {
    let (graph, nodes) = chain(cu, cu.upload(&[0]), &[1, 2]);
    let data = GraphEdgeData::PROGRAMMATIC;
    cu.graph_remove_dependencies(graph, &nodes[0], &nodes[1], 1)?;
    cu.graph_add_dependencies_v2(graph, &nodes[0], &nodes[1], &data, 1)?;
    let clone = get(|out| cu.graph_clone(out, graph))?;
    let [mut from, mut to] = [GraphNode::NULL; 2];
    let found = get(|out| cu.graph_get_edges_v2(clone, &mut from, &mut to, out, &mut 1))?;
    assert_eq!(found, data);
    assert_fails!(
        cu.graph_get_edges(clone, &mut from, &mut to, &mut 1),
        LOSSY_QUERY
    );
    let empty = get(|out| cu.graph_add_empty_node(out, graph, null(), 0))?;
    let to_empty = cu.graph_add_dependencies_v2(graph, &nodes[1], &empty, &data, 1);
    assert_fails!(to_empty, INVALID_VALUE);
    Ok(())
}
