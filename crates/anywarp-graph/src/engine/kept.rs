//! Executable graphs that are kept by their shape, and pointed at each new batch of kernels.
//!
//! Making a graph costs more than launching its kernels one by one; pointing a node elsewhere costs
//! a quarter of a launch. So graphs outlive flows, on their device's shelf. There, every node runs
//! an empty kernel, since the program may unload its own.

use std::collections::HashMap;
use std::sync::Arc;

use anywarp_runtime::raw::{DeferredWork, DeviceExt, KernelLaunch};
use anywarp_runtime::{Device, Dims, Entry, Function, Module, Stream};
use anywarp_sys::{self as sys, CallError, KernelNodeParams, KernelNodeParamsV1, Table};
use parking_lot::Mutex;

use super::lanes::call;
use crate::Stats;
use crate::error::Result;

/// The most kernels in one graph.
pub(super) const LARGEST: usize = 64;
/// The most chains that run side by side within one. With more than a GPU has queues in hardware,
/// some graphs run faster, and others three times as slowly.
pub(super) const BREADTH: usize = 8;
/// Past this many kernels kept loaded, a flow lets go of them all.
const MOST_FUNCTIONS: usize = 256;

static IDLE: Module = Module::new(
    "idle",
    &[".version 6.3\n.target sm_75\n.address_size 64\n.visible .entry idle()\n{\nret;\n}\n"],
);

/// By their number of nodes, and of chains.
type Graphs = HashMap<(usize, usize), Executable>;

#[derive(Default)]
struct Shelf(Mutex<Graphs>);

/// The graphs that one flow has taken from one device's shelf.
pub(super) struct Kept {
    device: Device,
    shelf: Arc<Shelf>,
    graphs: Graphs,
    functions: Vec<Function>,
}

impl Kept {
    pub(super) fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            shelf: device.attachment(),
            graphs: Graphs::new(),
            functions: Vec::new(),
        }
    }

    /// Queues kernels as `breadth` chains.
    pub(super) fn launch<'a>(
        &mut self,
        mut launches: impl ExactSizeIterator<Item = &'a KernelLaunch>,
        breadth: usize,
        stream: &Stream,
        stats: &mut Stats,
    ) -> Result<()> {
        if launches.len() == 1 {
            return launches.try_for_each(|launch| launch_kernel(launch, stream));
        }
        if self.functions.len() > MOST_FUNCTIONS {
            self.put_back();
        }
        let shape = (launches.len(), breadth);
        if !self.graphs.contains_key(&shape) {
            let shelved = self.shelf.0.lock().remove(&shape);
            stats.graphs_made += u64::from(shelved.is_none());
            let graph = shelved.map_or_else(|| self.make(shape), Ok)?;
            self.graphs.insert(shape, graph);
        }
        let (graph, functions) = (&self.graphs[&shape], &mut self.functions);
        let launch = |driver: &Table, stream| {
            for (&node, launch) in graph.nodes.iter().zip(launches) {
                if let Some(function) = launch.function()
                    && !functions.iter().any(|kept| kept.raw() == function.raw())
                {
                    functions.push(function.clone());
                }
                launch.with_params(|params| graph.point(node, params))?;
            }
            // SAFETY: the graph is live, and every node is one of the launches.
            unsafe { driver.graph_launch(graph.exec, stream) }
        };
        // SAFETY: the flow has ordered the stream for these launches.
        unsafe { call(stream, launch)? };
        stats.graph_launches += 1;
        Ok(())
    }

    fn idle(&self) -> Result<KernelLaunch> {
        let raw = sys::Function::from_raw(Entry::new(&IDLE, "idle").load(&self.device)?.raw());
        Ok(KernelLaunch::from_raw(raw, Dims::new(1, 1)))
    }

    fn make(&self, (len, breadth): (usize, usize)) -> Result<Executable> {
        let idle = DeferredWork::Launch(self.idle()?);
        let mut graph = Executable::new(&self.device)?;
        for index in 0..len {
            let after = index.checked_sub(breadth).map(|before| graph.nodes[before]);
            graph.add(Some(&idle), after.as_slice(), self.device.stream())?;
        }
        graph.instantiate(self.device.stream())?;
        Ok(graph)
    }

    /// Returns the graphs to the shelf. Launches that are already queued are not affected.
    pub(super) fn put_back(&mut self) {
        if !self.graphs.is_empty()
            && let Ok(idle) = self.idle()
        {
            for (shape, graph) in self.graphs.drain() {
                let point = |&node| idle.with_params(|params| graph.point(node, params));
                let park = |_: &Table, _| graph.nodes.iter().try_for_each(point);
                // SAFETY: nothing is queued.
                if unsafe { call(self.device.stream(), park) }.is_ok() {
                    self.shelf.0.lock().insert(shape, graph);
                }
            }
        }
        self.graphs.clear();
        self.functions.clear();
    }
}

/// A graph and its executable. Nodes can be updated only while both live.
pub(super) struct Executable {
    driver: &'static Table,
    graph: sys::Graph,
    pub(super) exec: sys::GraphExec,
    pub(super) nodes: Vec<sys::GraphNode>,
}

impl Executable {
    pub(super) fn new(device: &Device) -> Result<Self> {
        let mut graph = sys::Graph::NULL;
        // SAFETY: `graph` is valid for the write, and nothing is queued.
        unsafe {
            call(device.stream(), |driver, _| {
                driver.graph_create(&mut graph, 0)
            })?
        };
        Ok(Self {
            driver: device.info().driver().table(),
            graph,
            exec: sys::GraphExec::NULL,
            nodes: Vec::new(),
        })
    }

    /// Adds a node for the device of `on`. With no step, the node only orders others.
    pub(super) fn add(
        &mut self,
        step: Option<&DeferredWork>,
        after: &[sys::GraphNode],
        on: &Stream,
    ) -> Result<()> {
        let (mut node, graph) = (sys::GraphNode::NULL, self.graph);
        let (after, count) = (after.as_ptr(), after.len());
        // SAFETY: the nodes are of this graph, the step is copied, and nothing is queued.
        unsafe {
            call(on, |driver, _| match step {
                None => driver.graph_add_empty_node(&mut node, graph, after, count),
                Some(DeferredWork::Launch(launch)) => launch.with_params(|params| {
                    driver.graph_add_kernel_node(&mut node, graph, after, count, &widen(params))
                }),
                Some(DeferredWork::Captured(child)) => {
                    driver.graph_add_child_graph_node(&mut node, graph, after, count, child.raw())
                }
            })?;
        }
        self.nodes.push(node);
        Ok(())
    }

    pub(super) fn instantiate(&mut self, on: &Stream) -> Result<()> {
        // SAFETY: the graph is live, the handle is valid for the write, and nothing is queued.
        unsafe {
            call(on, |driver, _| {
                driver.graph_instantiate_with_flags(&mut self.exec, self.graph, 0)
            })?;
        }
        Ok(())
    }

    /// Makes this executable run `other`'s graph, which must have the same shape.
    pub(super) fn update(&self, other: &Self, on: &Stream) -> Result<()> {
        let mut info = sys::GraphUpdateInfo::default();
        // SAFETY: both are live, `info` is valid for the write, and nothing is queued.
        unsafe {
            call(on, |driver, _| {
                driver.graph_exec_update(self.exec, other.graph, &mut info)
            })?;
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The flow must have ordered `stream` for all that the graph does.
    pub(super) unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the graph is live, and the caller vouches for its work.
        unsafe {
            Ok(call(stream, |driver, raw| {
                driver.graph_launch(self.exec, raw)
            })?)
        }
    }

    #[inline]
    fn point(&self, node: sys::GraphNode, params: &KernelNodeParamsV1) -> Result<(), CallError> {
        let (driver, params) = (self.driver, widen(params));
        // SAFETY: the node is a kernel node of this graph, and the driver copies the values.
        unsafe { driver.graph_exec_kernel_node_set_params(self.exec, node, &params) }
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: this owns both. The driver keeps an executable until its launches have finished.
        unsafe {
            if !self.exec.is_null() {
                let _ = self.driver.graph_exec_destroy(self.exec);
            }
            let _ = self.driver.graph_destroy(self.graph);
        }
    }
}

fn widen(params: &KernelNodeParamsV1) -> KernelNodeParams {
    KernelNodeParams {
        launch: *params,
        ..KernelNodeParams::default()
    }
}

/// Queues one step on a stream that the flow has ordered for it.
pub(super) fn launch_alone(step: &DeferredWork, stream: &Stream) -> Result<()> {
    if let DeferredWork::Launch(launch) = step {
        return launch_kernel(launch, stream);
    }
    let mut graph = Executable::new(&stream.device())?;
    graph.add(Some(step), &[], stream)?;
    graph.instantiate(stream)?;
    // SAFETY: the stream is ordered for the step.
    unsafe { graph.launch(stream) }
}

/// Queues one kernel on a stream that the flow has ordered for it.
pub(super) fn launch_kernel(launch: &KernelLaunch, stream: &Stream) -> Result<()> {
    // SAFETY: whoever made the launch vouched for it, and the stream is ordered for it.
    Ok(unsafe { call(stream, |driver, raw| launch.queue(driver, raw)) }?)
}
