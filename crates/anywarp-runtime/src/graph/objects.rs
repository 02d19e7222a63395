//! Owners of the driver's graphs.

use std::sync::Arc;

use anywarp_sys::{self as sys, CallError, CaptureMode, GraphEdgeData, KernelNodeParams, Table};

use crate::driver::{Context, in_context};
use crate::module::KernelLaunch;

type Result<T> = std::result::Result<T, CallError>;

/// A `CUgraph`: a description of work, from which executable graphs are made.
pub struct GraphTemplate {
    context: Arc<Context>,
    raw: sys::Graph,
    /// They keep their kernels loaded.
    launches: Vec<KernelLaunch>,
}

/// Work that a deferring stream was given, and has not queued.
#[allow(clippy::large_enum_variant, reason = "nearly all steps are launches")]
pub enum DeferredWork {
    /// A kernel.
    Launch(KernelLaunch),
    /// Anything else, as the driver captured it.
    Captured(GraphTemplate),
}

/// Has the driver record a stream's work in place of running it, until [`GraphTemplate::end_capture`].
///
/// # Safety
///
/// `stream` must be live, and of this context.
pub(crate) unsafe fn begin_capture(context: &Context, stream: sys::Stream) -> Result<()> {
    // SAFETY: the caller vouches for the stream.
    in_context(context, |driver| unsafe {
        driver.stream_begin_capture(stream, CaptureMode::RELAXED)
    })
}

impl GraphTemplate {
    /// A graph with no nodes.
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        // SAFETY: the handle is valid for the write.
        Self::made_by(context, |driver, raw| unsafe {
            driver.graph_create(raw, 0)
        })
    }

    /// Takes a stream out of capture, whether or not that gives a graph.
    ///
    /// # Safety
    ///
    /// `stream` must be live, and of this context.
    pub(crate) unsafe fn end_capture(context: &Arc<Context>, stream: sys::Stream) -> Result<Self> {
        // SAFETY: the caller vouches for the stream, and the handle is valid for the write.
        Self::made_by(context, |driver, raw| unsafe {
            driver.stream_end_capture(stream, raw)
        })
    }

    fn made_by(
        context: &Arc<Context>,
        make: impl FnOnce(&Table, &mut sys::Graph) -> Result<()>,
    ) -> Result<Self> {
        let mut raw = sys::Graph::NULL;
        in_context(context, |driver| make(driver, &mut raw))?;
        Ok(Self {
            context: Arc::clone(context),
            raw,
            launches: Vec::new(),
        })
    }

    /// Keeps the kernels of these launches loaded for as long as the graph lives.
    pub(crate) fn keep(&mut self, launches: Vec<KernelLaunch>) {
        self.launches.extend(launches);
    }

    /// The handle, which is valid while this value lives.
    #[inline]
    pub fn raw(&self) -> sys::Graph {
        self.raw
    }

    pub(super) fn node_count(&self) -> Result<usize> {
        let mut count = 0;
        let driver = self.context.table();
        // SAFETY: the graph is live, and with no list the driver writes only the count.
        unsafe { driver.graph_get_nodes(self.raw, std::ptr::null_mut(), &mut count)? };
        Ok(count)
    }

    /// Adds a copy of `work` as a node that follows `after`. With no work, the node only orders others.
    ///
    /// # Safety
    ///
    /// The nodes must be of this graph. The work's kernels must be of its context, and stay loaded
    /// for as long as the graph is used.
    pub unsafe fn add_node(
        &mut self,
        work: Option<&DeferredWork>,
        after: &[sys::GraphNode],
    ) -> Result<sys::GraphNode> {
        let mut node = sys::GraphNode::NULL;
        let count = after.len();
        let after = after.as_ptr();
        // SAFETY: the caller vouches for the nodes and the work, and `node` is valid for the write.
        in_context(&self.context, |driver| unsafe {
            match work {
                None => driver.graph_add_empty_node(&mut node, self.raw, after, count),
                Some(DeferredWork::Launch(launch)) => with_node_params(launch, |params| {
                    driver.graph_add_kernel_node(&mut node, self.raw, after, count, params)
                }),
                Some(DeferredWork::Captured(child)) => {
                    driver.graph_add_child_graph_node(&mut node, self.raw, after, count, child.raw)
                }
            }
        })?;
        Ok(node)
    }

    /// Like [`GraphTemplate::add_node`], for a kernel that starts while the kernel `after` ends.
    ///
    /// # Safety
    ///
    /// As for [`GraphTemplate::add_node`]. Both nodes must be kernels, and each that this one is ever
    /// given must be able to [start early](KernelLaunch::starts_early) there.
    pub unsafe fn add_early_node(
        &mut self,
        work: Option<&DeferredWork>,
        after: sys::GraphNode,
    ) -> Result<sys::GraphNode> {
        // SAFETY: the caller vouches for the work.
        let node = unsafe { self.add_node(work, &[])? };
        // SAFETY: both nodes are of this graph, and the caller vouches for their overlap.
        in_context(&self.context, |driver| unsafe {
            let edge = GraphEdgeData::PROGRAMMATIC;
            driver.graph_add_dependencies_v2(self.raw, &after, &node, &edge, 1)
        })?;
        Ok(node)
    }

    /// Makes an executable graph, which may outlive this one.
    pub fn instantiate(&self) -> Result<GraphExec> {
        let mut raw = sys::GraphExec::NULL;
        // SAFETY: the graph is live, and the handle is valid for the write.
        in_context(&self.context, |driver| unsafe {
            driver.graph_instantiate_with_flags(&mut raw, self.raw, 0)
        })?;
        let context = Arc::clone(&self.context);
        Ok(GraphExec { context, raw })
    }
}

impl Drop for GraphTemplate {
    fn drop(&mut self) {
        // SAFETY: this owns the graph, and neither copies nor executables refer to it.
        let _ = unsafe { self.context.table().graph_destroy(self.raw) };
    }
}

/// A `CUgraphExec`. The driver does not let two threads use one at once.
pub struct GraphExec {
    context: Arc<Context>,
    raw: sys::GraphExec,
}

impl GraphExec {
    /// The handle, which is valid while this value lives.
    #[inline]
    pub fn raw(&self) -> sys::GraphExec {
        self.raw
    }

    /// Makes one node run another kernel in later launches.
    ///
    /// # Safety
    ///
    /// The graph's context must be current, and `node` be a kernel node of the template that it was
    /// made from, which must still live. The kernel must stay loaded while the node names it.
    #[inline]
    pub unsafe fn set_kernel(&mut self, node: sys::GraphNode, launch: &KernelLaunch) -> Result<()> {
        let driver = self.context.table();
        // SAFETY: the caller vouches for the node and the kernel, and the driver copies the values.
        with_node_params(launch, |params| unsafe {
            driver.graph_exec_kernel_node_set_params(self.raw, node, params)
        })
    }

    /// Makes one node run another graph, which must have the same shape, in later launches.
    ///
    /// # Safety
    ///
    /// As for [`GraphExec::set_kernel`], with a node that is a child graph.
    pub unsafe fn set_child(&mut self, node: sys::GraphNode, child: &GraphTemplate) -> Result<()> {
        let driver = self.context.table();
        // SAFETY: the caller vouches for the node and the kernels, and the driver copies the graph.
        unsafe { driver.graph_exec_child_graph_node_set_params(self.raw, node, child.raw) }
    }

    /// Makes later launches run `template`, which must have the same shape.
    pub fn update(&mut self, template: &GraphTemplate) -> Result<()> {
        let mut info = sys::GraphUpdateInfo::default();
        // SAFETY: both are live, and `info` is valid for the write.
        in_context(&self.context, |driver| unsafe {
            driver.graph_exec_update(self.raw, template.raw, &mut info)
        })
    }
}

impl Drop for GraphExec {
    fn drop(&mut self) {
        // SAFETY: this owns the graph. The driver keeps it until its launches have finished.
        let _ = in_context(&self.context, |driver| unsafe {
            driver.graph_exec_destroy(self.raw)
        });
    }
}

#[inline]
fn with_node_params<T>(launch: &KernelLaunch, call: impl FnOnce(&KernelNodeParams) -> T) -> T {
    launch.with_params(|params| {
        call(&KernelNodeParams {
            launch: *params,
            ..KernelNodeParams::default()
        })
    })
}
