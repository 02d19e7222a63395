//! Executable graphs that are cached by their shape, and given new kernels for each batch.
//!
//! Making a graph costs more than launching its kernels one by one, but giving a node another kernel
//! costs only a quarter of a launch. So graphs outlive flows: a flow takes them from its device, and
//! returns them at its end. While the device has a graph, every node names an empty kernel, since
//! the program may unload its own.

use std::collections::hash_map::Entry as MapEntry;
use std::sync::Arc;

use anywarp_runtime::raw::{DeferredWork, DeviceExt, GraphExec, GraphTemplate, KernelLaunch};
use anywarp_runtime::{Device, Dims, Entry, Function, Module, Result, Stream};
use anywarp_sys::{self as sys, CallError, Table};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::driver::{launch_kernel, on_device, on_stream};
use super::window::Edges;
use crate::Stats;

/// Once a flow's graphs keep more kernels loaded than this, it returns the graphs and starts afresh.
const MAX_LOADED_FUNCTIONS: usize = 256;

static IDLE: Module = Module::new(
    "idle",
    &[".version 6.3\n.target sm_75\n.address_size 64\n.visible .entry idle()\n{\nret;\n}\n"],
);

/// The graphs that one flow is using on one device.
pub(super) struct GraphCache {
    device: Device,
    idle_graphs: Arc<IdleGraphs>,
    graphs: FxHashMap<Shape, BatchGraph>,
    /// The kernels that nodes may name, which must stay loaded.
    functions: Vec<Function>,
}

/// A device's graphs that no flow is using.
#[derive(Default)]
struct IdleGraphs(Mutex<FxHashMap<Shape, BatchGraph>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Shape {
    kernels: usize,
    edges: Edges,
    /// Tells apart graphs that are alike, and must be able to run at the same time.
    copy: Option<usize>,
}

struct BatchGraph {
    exec: GraphExec,
    nodes: Vec<sys::GraphNode>,
    /// The driver updates a node only while the template that it belongs to lives.
    _template: GraphTemplate,
}

impl GraphCache {
    pub(super) fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            idle_graphs: device.attachment(),
            graphs: FxHashMap::default(),
            functions: Vec::new(),
        }
    }

    /// Queues kernels with these edges, on a stream that the flow has ordered for them. After an
    /// error, none of them is queued. Unless `copy` is given, a single kernel needs no graph.
    pub(super) fn launch<'a>(
        &mut self,
        mut launches: impl ExactSizeIterator<Item = &'a KernelLaunch>,
        edges: Edges,
        copy: Option<usize>,
        stream: &Stream,
        stats: &mut Stats,
    ) -> Result<()> {
        let kernels = launches.len();
        if kernels == 1 && copy.is_none() {
            return launches.try_for_each(|launch| launch_kernel(launch, stream));
        }
        if self.functions.len() > MAX_LOADED_FUNCTIONS {
            self.return_to_device();
        }
        let shape = Shape {
            kernels,
            edges,
            copy,
        };
        let graph = match self.graphs.entry(shape) {
            MapEntry::Occupied(entry) => entry.into_mut(),
            MapEntry::Vacant(entry) => {
                entry.insert(self.idle_graphs.take_or_make(shape, &self.device, stats)?)
            }
        };
        let launches = launches.inspect(|launch| {
            if let Some(function) = launch.function()
                && !self.functions.iter().any(|f| f.raw() == function.raw())
            {
                self.functions.push(function.clone());
            }
        });
        // SAFETY: the context is current in the closure, `functions` keeps the kernels loaded, and
        // the flow has ordered the stream for them.
        unsafe {
            on_stream(stream, |driver, raw| {
                graph.set_kernels(launches)?;
                driver.graph_launch(graph.exec.raw(), raw)
            })?;
        }
        stats.graph_launches += 1;
        Ok(())
    }

    /// Leaves the graphs for later flows. Launches that are already queued are not affected.
    pub(super) fn return_to_device(&mut self) {
        if !self.graphs.is_empty()
            && let Ok(idle) = idle_launch(&self.device)
        {
            for (shape, mut graph) in self.graphs.drain() {
                // SAFETY: the context is current, and the device keeps the empty kernel loaded.
                let reset = |_: &Table| unsafe { graph.set_kernels(std::iter::repeat(&idle)) };
                if on_device(&self.device, reset).is_ok() {
                    self.idle_graphs.0.lock().insert(shape, graph);
                }
            }
        }
        self.graphs.clear();
        self.functions.clear();
    }
}

impl IdleGraphs {
    fn take_or_make(&self, shape: Shape, device: &Device, stats: &mut Stats) -> Result<BatchGraph> {
        let cached = self.0.lock().remove(&shape);
        if let Some(graph) = cached {
            log::debug!("taking a cached graph of {shape:?}");
            stats.graphs_reused += 1;
            return Ok(graph);
        }
        log::debug!("making a graph of {shape:?}");
        stats.graphs_made += 1;
        BatchGraph::new(shape, device)
    }
}

impl BatchGraph {
    fn new(shape: Shape, device: &Device) -> Result<Self> {
        let idle = DeferredWork::Launch(idle_launch(device)?);
        let mut template = GraphTemplate::new(device.context())?;
        let mut nodes = Vec::with_capacity(shape.kernels);
        for index in 0..shape.kernels {
            let after = index.checked_sub(shape.edges.chains());
            // SAFETY: the nodes are kernels of this graph, and the device keeps the empty one loaded. Only
            // kernels that start early are given to a graph with such edges.
            nodes.push(unsafe {
                match (shape.edges, after.map(|before| nodes[before])) {
                    (Edges::Early, Some(after)) => template.add_early_node(Some(&idle), after)?,
                    (_, after) => template.add_node(Some(&idle), after.as_slice())?,
                }
            });
        }
        Ok(Self {
            exec: template.instantiate()?,
            nodes,
            _template: template,
        })
    }

    /// # Safety
    ///
    /// The graph's context must be current, and the kernels stay loaded while the nodes name them.
    #[inline]
    unsafe fn set_kernels<'a>(
        &mut self,
        launches: impl Iterator<Item = &'a KernelLaunch>,
    ) -> Result<(), CallError> {
        for (&node, launch) in self.nodes.iter().zip(launches) {
            // SAFETY: the node is a kernel node of the live template. The caller vouches for the rest.
            unsafe { self.exec.set_kernel(node, launch)? };
        }
        Ok(())
    }
}

fn idle_launch(device: &Device) -> Result<KernelLaunch> {
    let raw = sys::Function::from_raw(Entry::new(&IDLE, "idle").load(device)?.raw());
    Ok(KernelLaunch::from_raw(raw, Dims::new(1, 1)))
}
