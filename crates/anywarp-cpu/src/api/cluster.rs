//! The occupancy of clusters, and the attributes by which a graph's kernel nodes get them.

use std::sync::Arc;

use super::launch::{attributes_of, check_shape};
use super::prelude::*;
use crate::cluster::{blocks_in, require_whole_clusters, resident_clusters};
use crate::graph::Operation;
use crate::launch_attributes::LaunchAttributes;
use crate::work::{KernelLaunch, Work};

/// What the occupancy calls need to know of a launch.
struct Occupancy {
    cluster: Option<[u32; 3]>,
    /// How many of its blocks one multiprocessor holds.
    resident: u32,
    /// The most blocks that the device allows in a cluster of this function's.
    limit: u32,
}

impl Occupancy {
    /// # Safety
    ///
    /// `config` must have as many attributes as it says.
    unsafe fn of(function: Function, config: &LaunchConfig) -> Result<Self> {
        // SAFETY: the contract is the same.
        let asked = unsafe { attributes_of(config) }?.cluster();
        let mut driver = Driver::lock()?;
        let state = driver.loader().function(function)?;
        let tuning = state.tuning.cluster;
        valid(!config.grid.contains(&0))?;
        let cluster = tuning.choose_for_occupancy(asked, state.arch)?;
        if !state.info().cluster.counts_clusters {
            require_whole_clusters(config.grid, cluster)?;
        }
        let threads = blocks_in(config.block);
        valid(threads > 0)?;
        Ok(Self {
            cluster,
            resident: state.resident_blocks(threads, config.shared_bytes as usize),
            limit: tuning.device_limit(state.arch),
        })
    }
}

pub(crate) unsafe fn occupancy_max_potential_cluster_size(
    out: Out<c_int>,
    function: Function,
    config: &LaunchConfig,
) -> Result {
    // SAFETY: the contract is the same.
    let Occupancy {
        resident, limit, ..
    } = unsafe { Occupancy::of(function, config) }?;
    out.set(if resident == 0 { 0 } else { limit as c_int })
}

pub(crate) unsafe fn occupancy_max_active_clusters(
    out: Out<c_int>,
    function: Function,
    config: &LaunchConfig,
) -> Result {
    // SAFETY: the contract is the same.
    let Occupancy {
        cluster,
        resident,
        limit,
    } = unsafe { Occupancy::of(function, config) }?;
    let fitting = cluster.filter(|&shape| blocks_in(shape) <= limit);
    out.set(fitting.map_or(0, |shape| resident_clusters(shape, resident)) as c_int)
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
