//! Graph nodes.
//!
//! Each kind has a call to add one, a call to change one, and a call to change one in an
//! executable. All three take the same parameters, which [`Params`] turns into an operation.

use std::sync::Arc;

use super::cluster::node_launch;
use super::copy::{CopyRequest, check_memset};
use super::graph::edge_data;
use super::launch::{check_launch, host_work};
use super::mem_op::check_batch;
use super::pool::device_at;
use super::prelude::*;
use crate::graph::Operation;
use crate::launch_attributes::LaunchAttributes;
use crate::memory::AllocationKind;
use crate::transfer::{MemorySpace, Transfer, TransferSide, TransferSource};
use crate::work::{HostCall, LaunchShape, Work};

/// A node's parameters, as the caller gives them.
enum Params<'a> {
    Empty,
    Kernel(&'a KernelNodeParams),
    KernelV1(&'a KernelNodeParamsV1),
    Memcpy(&'a Memcpy3d),
    Memset(&'a MemsetNodeParams),
    Host(&'a HostNodeParams),
    Child(Graph),
    Record(Event),
    Wait(Event),
    Allocate(&'a mut MemAllocNodeParams),
    Free(DevicePtr),
    MemOps(&'a BatchMemOpNodeParams),
    Conditional(&'a mut ConditionalNodeParams),
}

impl<'a> Params<'a> {
    /// Selects the member of the general structure's union.
    fn of(general: &'a mut GraphNodeParams) -> Result<Self> {
        let first_word = general.params[0];
        let union = general.params.as_mut_ptr();
        // SAFETY: each member is no larger, nor more aligned, than the union, and any bits are
        // valid.
        Ok(unsafe {
            match general.kind {
                NodeType::EMPTY => Self::Empty,
                NodeType::KERNEL => Self::Kernel(&*union.cast()),
                // The copy follows some flags and a context.
                NodeType::MEMCPY => Self::Memcpy(&*union.add(2).cast()),
                NodeType::MEMSET => Self::Memset(&*union.cast()),
                NodeType::HOST => Self::Host(&*union.cast()),
                NodeType::GRAPH => Self::Child(Graph(first_word as usize)),
                NodeType::EVENT_RECORD => Self::Record(Event(first_word as usize)),
                NodeType::WAIT_EVENT => Self::Wait(Event(first_word as usize)),
                NodeType::MEM_ALLOC => Self::Allocate(&mut *union.cast()),
                NodeType::MEM_FREE => Self::Free(first_word),
                NodeType::BATCH_MEM_OP => Self::MemOps(&*union.cast()),
                NodeType::CONDITIONAL => Self::Conditional(&mut *union.cast()),
                _ => return Err(Status::NOT_SUPPORTED),
            }
        })
    }

    /// Checks the parameters in `context`, or in the current one if that is null.
    unsafe fn check(
        self,
        driver: &mut Driver,
        context: Context,
        attributes: LaunchAttributes,
    ) -> Result<Operation> {
        let context = if context.is_null() {
            driver.contexts.current_regular()
        } else {
            driver.contexts.regular(context)
        };
        let moving =
            |found: Option<Transfer>| found.map(Work::Transfer).ok_or(Status::INVALID_VALUE);
        Ok(Operation::Work(match self {
            Self::Empty => return Ok(Operation::Empty),
            Self::Child(graph) => return Ok(Operation::Child(graph)),
            Self::MemOps(params) => {
                // SAFETY: the caller gives the operations.
                return unsafe { check_batch(driver, params) }.map(Operation::MemOps);
            }
            // Such a node can be added, but not changed.
            Self::Conditional(_) => return Err(Status::INVALID_VALUE),
            Self::Record(event) => {
                return driver.events.get(event).map(|_| Operation::Record(event));
            }
            Self::Wait(event) => return driver.events.get(event).map(|_| Operation::Wait(event)),
            Self::Kernel(params) if params.launch.function.is_null() => {
                let function = Function(params.kernel.0);
                let launch = KernelNodeParamsV1 {
                    function,
                    ..params.launch
                };
                // SAFETY: the contract is the same.
                return unsafe {
                    Params::KernelV1(&launch).check(driver, params.context, attributes)
                };
            }
            Self::Kernel(KernelNodeParams { launch, .. }) | Self::KernelV1(launch) => {
                // SAFETY: the caller gives the kernel's arguments.
                Work::Kernel(unsafe { check_launch(driver, context, launch, attributes) }?)
            }
            Self::Memcpy(copy) => moving(CopyRequest::boxed(copy)?.check(driver, context)?)?,
            Self::Memset(memset) => moving(check_memset(driver, context, memset)?)?,
            Self::Host(params) => host_work(params.function, params.data)?,
            Self::Allocate(params) => {
                let device = device_at(driver, params.pool_props.location)?;
                let reservation = driver
                    .allocator()
                    .allocate_for_graph(context, params.bytes)?;
                require(device == Some(reservation.device), Status::NOT_SUPPORTED)?;
                params.address = reservation.address;
                Work::Allocate(reservation)
            }
            Self::Free(address) => {
                valid(matches!(
                    driver.allocations.at(address)?.kind,
                    AllocationKind::Graph(_)
                ))?;
                Work::Free(address)
            }
        }))
    }
}

/// Defines the calls that add a node, set its parameters, and set them in an executable.
macro_rules! node_calls {
    ($($kind:ident($ty:ty) $(in $context:ident)?: $add:ident, $set:tt, $set_in_exec:tt;)*) => {$(
        pub(crate) unsafe fn $add(
            out: Out<GraphNode>,
            graph: Graph,
            after: *const GraphNode,
            count: usize,
            params: $ty,
            $($context: Context)?
        ) -> Result {
            let context = Context::NULL;
            $(let context = if $context.is_null() { context } else { $context };)?
            // SAFETY: the contract is the same.
            unsafe { add(out, graph, array(after, count)?, Params::$kind(params), context) }
        }

        node_calls!(@set $set $kind $ty);
        node_calls!(@set_in_exec $set_in_exec $kind $ty, $($context)?);
    )*};
    (@set _ $($unused:tt)*) => {};
    (@set $name:ident $kind:ident $ty:ty) => {
        pub(crate) unsafe fn $name(node: GraphNode, params: $ty) -> Result {
            // SAFETY: the contract is the same.
            unsafe { set(None, node, Params::$kind(params)) }
        }
    };
    (@set_in_exec _ $($unused:tt)*) => {};
    (@set_in_exec $name:ident $kind:ident $ty:ty, $($context:ident)?) => {
        pub(crate) unsafe fn $name(
            exec: GraphExec,
            node: GraphNode,
            params: $ty,
            $($context: Context)?
        ) -> Result {
            $(Driver::lock()?.contexts.or_current($context)?;)?
            // SAFETY: the contract is the same.
            unsafe { set(Some(exec), node, Params::$kind(params)) }
        }
    };
}

node_calls! {
    Kernel(&KernelNodeParams):
        graph_add_kernel_node, graph_kernel_node_set_params, graph_exec_kernel_node_set_params;
    KernelV1(&KernelNodeParamsV1): graph_add_kernel_node_v1,
        graph_kernel_node_set_params_v1, graph_exec_kernel_node_set_params_v1;
    Memcpy(&Memcpy3d) in context:
        graph_add_memcpy_node, graph_memcpy_node_set_params, graph_exec_memcpy_node_set_params;
    Memset(&MemsetNodeParams) in context:
        graph_add_memset_node, graph_memset_node_set_params, graph_exec_memset_node_set_params;
    Host(&HostNodeParams):
        graph_add_host_node, graph_host_node_set_params, graph_exec_host_node_set_params;
    Child(Graph): graph_add_child_graph_node, _, graph_exec_child_graph_node_set_params;
    Record(Event): graph_add_event_record_node,
        graph_event_record_node_set_event, graph_exec_event_record_node_set_event;
    Wait(Event): graph_add_event_wait_node,
        graph_event_wait_node_set_event, graph_exec_event_wait_node_set_event;
    MemOps(&BatchMemOpNodeParams): graph_add_batch_mem_op_node,
        graph_batch_mem_op_node_set_params, graph_exec_batch_mem_op_node_set_params;
    Allocate(&mut MemAllocNodeParams): graph_add_mem_alloc_node, _, _;
    Free(DevicePtr): graph_add_mem_free_node, _, _;
}

unsafe fn add(
    out: Out<GraphNode>,
    graph: Graph,
    after: &[GraphNode],
    params: Params,
    context: Context,
) -> Result {
    let mut driver = Driver::lock()?;
    // SAFETY: the contract is the same.
    out.set(unsafe { add_locked(&mut driver, graph, after, params, context) }?)
}

unsafe fn add_locked(
    driver: &mut Driver,
    graph: Graph,
    after: &[GraphNode],
    params: Params,
    context: Context,
) -> Result<GraphNode> {
    driver.graphs.check_members(graph, after)?;
    let operation = match params {
        Params::Conditional(params) => {
            let node = driver.graphs.create_conditional(graph, params)?;
            params.bodies = node.bodies.as_ptr();
            Operation::Conditional(Arc::new(node))
        }
        // SAFETY: the contract is the same.
        _ => unsafe { params.check(driver, context, LaunchAttributes::default()) }?,
    };
    driver.graph_editor().add_node(graph, after, operation)
}

unsafe fn set(exec: Option<GraphExec>, node: GraphNode, params: Params) -> Result {
    let mut driver = Driver::lock()?;
    // A kernel's attributes outlast its parameters.
    let attributes = node_launch(&driver, node).map(|launch| launch.attributes.clone());
    // SAFETY: the contract is the same.
    let operation =
        unsafe { params.check(&mut driver, Context::NULL, attributes.unwrap_or_default()) }?;
    match exec {
        Some(exec) => driver.graphs.set_executable_node(exec, node, operation),
        None => driver.graph_editor().set_operation(node, operation),
    }
}

pub(crate) unsafe fn graph_add_empty_node(
    out: Out<GraphNode>,
    graph: Graph,
    after: *const GraphNode,
    count: usize,
) -> Result {
    // SAFETY: the caller gives the array's length.
    unsafe {
        add(
            out,
            graph,
            array(after, count)?,
            Params::Empty,
            Context::NULL,
        )
    }
}

pub(crate) unsafe fn graph_add_node(
    out: Out<GraphNode>,
    graph: Graph,
    after: *const GraphNode,
    count: usize,
    params: &mut GraphNodeParams,
) -> Result {
    // SAFETY: the contract is the same.
    unsafe {
        add(
            out,
            graph,
            array(after, count)?,
            Params::of(params)?,
            Context::NULL,
        )
    }
}

pub(crate) unsafe fn graph_add_node_v2(
    out: Out<GraphNode>,
    graph: Graph,
    after: *const GraphNode,
    edges: *const GraphEdgeData,
    count: usize,
    params: &mut GraphNodeParams,
) -> Result {
    let mut driver = Driver::lock()?;
    // SAFETY: the caller gives the array's length.
    let after = unsafe { array(after, count) }?;
    // SAFETY: as above.
    let edges = after.iter().zip(unsafe { edge_data(edges, count) });
    for (&from, &data) in edges.clone() {
        driver.graphs.check_edge(from, params.kind, data)?;
    }
    // SAFETY: the contract is the same.
    let node = unsafe {
        add_locked(
            &mut driver,
            graph,
            after,
            Params::of(params)?,
            Context::NULL,
        )
    }?;
    for (&from, &data) in edges {
        driver.graphs.set_edge_data(from, node, data)?;
    }
    out.set(node)
}

pub(crate) unsafe fn graph_node_set_params(
    node: GraphNode,
    params: &mut GraphNodeParams,
) -> Result {
    // SAFETY: the contract is the same.
    unsafe { set(None, node, Params::of(params)?) }
}

pub(crate) unsafe fn graph_exec_node_set_params(
    exec: GraphExec,
    node: GraphNode,
    params: &mut GraphNodeParams,
) -> Result {
    // SAFETY: the contract is the same.
    unsafe { set(Some(exec), node, Params::of(params)?) }
}

/// Reads a node's parameters with a function that gives `None` for other kinds of node.
pub(super) fn get<T>(
    node: GraphNode,
    out: Out<T>,
    read: impl FnOnce(&Operation) -> Option<T>,
) -> Result {
    out.set(read(&Driver::lock()?.graphs.node(node)?.operation).ok_or(Status::INVALID_VALUE)?)
}

pub(crate) fn graph_node_get_type(node: GraphNode, out: Out<NodeType>) -> Result {
    get(node, out, |operation| Some(operation.kind()))
}

fn kernel_params(node: GraphNode) -> Result<KernelNodeParams> {
    let mut driver = Driver::lock()?;
    let node = driver.graphs.node_mut(node)?;
    let kernel = match &node.operation {
        Operation::Work(Work::Kernel(kernel)) => kernel,
        // Programs look through a captured graph for their own kernels, and this is none of them.
        Operation::Work(Work::Routine(routine)) => {
            return Ok(KernelNodeParams {
                context: routine.context,
                ..KernelNodeParams::default()
            });
        }
        _ => return Err(Status::INVALID_VALUE),
    };
    let buffer = kernel.params.as_ptr().expose_provenance();
    node.argument_addresses.clear();
    node.argument_addresses.extend(
        kernel
            .info()
            .params
            .iter()
            .map(|param| buffer + param.offset),
    );
    let params = node.argument_addresses.as_mut_ptr().cast();
    let extra = std::ptr::null_mut();
    let function = kernel.function;
    let LaunchShape {
        grid,
        block,
        shared_bytes,
        ..
    } = kernel.shape;
    let launch = KernelNodeParamsV1 {
        function,
        grid,
        block,
        shared_bytes,
        params,
        extra,
    };
    Ok(KernelNodeParams {
        launch,
        kernel: Kernel::NULL,
        context: kernel.context,
    })
}

pub(crate) fn graph_kernel_node_get_params(node: GraphNode, out: Out<KernelNodeParams>) -> Result {
    out.set(kernel_params(node)?)
}

pub(crate) fn graph_kernel_node_get_params_v1(
    node: GraphNode,
    out: Out<KernelNodeParamsV1>,
) -> Result {
    out.set(kernel_params(node)?.launch)
}

pub(crate) fn graph_memcpy_node_get_params(node: GraphNode, out: Out<Memcpy3d>) -> Result {
    let describe = |TransferSide {
                        address,
                        pitch,
                        layer_pitch,
                        space,
                    }| {
        let height = layer_pitch.checked_div(pitch).unwrap_or(0);
        let side = Memcpy3dSide {
            pitch,
            height,
            ..Default::default()
        };
        match space {
            MemorySpace::Device => Memcpy3dSide {
                memory_type: MemoryType::DEVICE,
                device: address,
                ..side
            },
            _ => Memcpy3dSide {
                memory_type: MemoryType::HOST,
                host: pointer(address),
                ..side
            },
        }
    };
    get(node, out, |operation| {
        let Operation::Work(Work::Transfer(copy)) = operation else {
            return None;
        };
        let src = describe(copy.source_side()?);
        let dst = describe(copy.dst);
        let extent = copy.extent;
        let width_bytes = extent.width;
        let height = extent.height;
        let depth = extent.depth;
        Some(Memcpy3d {
            src,
            dst,
            width_bytes,
            height,
            depth,
        })
    })
}

pub(crate) fn graph_memset_node_get_params(node: GraphNode, out: Out<MemsetNodeParams>) -> Result {
    get(node, out, |operation| {
        let Operation::Work(Work::Transfer(fill)) = operation else {
            return None;
        };
        let TransferSource::Pattern { value, size } = fill.src else {
            return None;
        };
        let dst = fill.dst.address;
        let pitch = fill.dst.pitch;
        let element_size = size as u32;
        let width = fill.extent.width / size;
        let height = fill.extent.height;
        Some(MemsetNodeParams {
            dst,
            pitch,
            value,
            element_size,
            width,
            height,
        })
    })
}

pub(crate) fn graph_host_node_get_params(node: GraphNode, out: Out<HostNodeParams>) -> Result {
    get(node, out, |operation| match *operation {
        Operation::Work(Work::Host(HostCall::Function(function, data))) => Some(HostNodeParams {
            function: Some(function),
            data: pointer(data),
        }),
        _ => None,
    })
}

pub(crate) fn graph_child_graph_node_get_graph(node: GraphNode, out: Out<Graph>) -> Result {
    get(node, out, |operation| match *operation {
        Operation::Child(graph) => Some(graph),
        _ => None,
    })
}

pub(crate) fn graph_event_record_node_get_event(node: GraphNode, out: Out<Event>) -> Result {
    get(node, out, |operation| match *operation {
        Operation::Record(event) => Some(event),
        _ => None,
    })
}

pub(crate) fn graph_event_wait_node_get_event(node: GraphNode, out: Out<Event>) -> Result {
    get(node, out, |operation| match *operation {
        Operation::Wait(event) => Some(event),
        _ => None,
    })
}

pub(crate) fn graph_mem_alloc_node_get_params(
    node: GraphNode,
    out: Out<MemAllocNodeParams>,
) -> Result {
    get(node, out, |operation| {
        let Operation::Work(Work::Allocate(reservation)) = operation else {
            return None;
        };
        let alloc_type = AllocationType::PINNED;
        let location = MemLocation::device(reservation.device);
        let pool_props = MemPoolProps {
            alloc_type,
            location,
            ..Default::default()
        };
        let bytes = reservation.bytes;
        let address = reservation.address;
        Some(MemAllocNodeParams {
            pool_props,
            bytes,
            address,
            ..Default::default()
        })
    })
}

pub(crate) fn graph_mem_free_node_get_params(node: GraphNode, out: Out<DevicePtr>) -> Result {
    get(node, out, |operation| match *operation {
        Operation::Work(Work::Free(address)) => Some(address),
        _ => None,
    })
}
