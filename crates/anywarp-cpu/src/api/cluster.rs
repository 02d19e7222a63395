//! The occupancy of clusters, and the attributes by which a graph's kernel nodes get them.

use std::sync::Arc;

use super::launch::{attributes_of, check_shape};
use super::prelude::*;
use crate::cluster::{blocks_in, resident_clusters};
use crate::graph::Operation;
use crate::launch_attributes::LaunchAttributes;
use crate::work::{KernelLaunch, Work};

pub(crate) fn occupancy_max_potential_cluster_size(
    out: Out<c_int>,
    function: Function,
    config: &LaunchConfig,
) -> Result {
    let mut driver = Driver::lock()?;
    let state = driver.loader().function(function)?;
    let threads = blocks_in(config.block).max(1);
    out.set(
        match state.resident_blocks(threads, config.shared_bytes as usize) {
            0 => 0,
            _ => state.tuning.cluster.device_limit(state.arch) as c_int,
        },
    )
}

pub(crate) unsafe fn occupancy_max_active_clusters(
    out: Out<c_int>,
    function: Function,
    config: &LaunchConfig,
) -> Result {
    // SAFETY: the contract is the same.
    let asked = unsafe { attributes_of(config) }?.cluster();
    let mut driver = Driver::lock()?;
    let state = driver.loader().function(function)?;
    let shape = state.tuning.cluster.choose(asked, state.arch)?;
    let shape = shape.ok_or(Status::INVALID_CLUSTER_SIZE)?;
    let threads = blocks_in(config.block);
    valid(threads > 0)?;
    let resident = state.resident_blocks(threads, config.shared_bytes as usize);
    out.set(resident_clusters(shape, resident) as c_int)
}

/// The launch of a kernel node.
pub(super) fn node_launch(driver: &Driver, node: GraphNode) -> Result<&KernelLaunch> {
    match &driver.graphs.node(node)?.operation {
        Operation::Work(Work::Kernel(launch)) => Ok(launch),
        _ => Err(Status::INVALID_VALUE),
    }
}

fn set_node_attributes(
    driver: &mut Driver,
    node: GraphNode,
    attributes: LaunchAttributes,
) -> Result {
    let mut launch = node_launch(driver, node)?.clone();
    launch.shape = check_shape(
        driver.code.function(launch.function)?,
        launch.shape,
        &attributes,
    )?;
    launch.attributes = attributes;
    let operation = Operation::Work(Work::Kernel(Arc::new(launch)));
    driver.graph_editor().set_operation(node, operation)
}

pub(crate) fn graph_kernel_node_get_attribute(
    node: GraphNode,
    id: LaunchAttributeId,
    out: Out<LaunchAttributeValue>,
) -> Result {
    out.set(node_launch(&*Driver::lock()?, node)?.attributes.get(id)?)
}

pub(crate) fn graph_kernel_node_set_attribute(
    node: GraphNode,
    id: LaunchAttributeId,
    value: &LaunchAttributeValue,
) -> Result {
    let mut driver = Driver::lock()?;
    let mut attributes = node_launch(&driver, node)?.attributes.clone();
    attributes.set(id, *value)?;
    set_node_attributes(&mut driver, node, attributes)
}

pub(crate) fn graph_kernel_node_copy_attributes(to: GraphNode, from: GraphNode) -> Result {
    let mut driver = Driver::lock()?;
    let attributes = node_launch(&driver, from)?.attributes.clone();
    set_node_attributes(&mut driver, to, attributes)
}
