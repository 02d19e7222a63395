//! Owners of the driver's graphs.

use std::sync::Arc;

use anywarp_sys::{self as sys, CallError, CaptureMode, Table};

use super::{Context, KernelLaunch, in_context};

type Result<T> = std::result::Result<T, CallError>;

/// A `CUgraph`: a description of work, from which executable graphs are made.
pub struct GraphTemplate {
    context: Arc<Context>,
    raw: sys::Graph,
    /// They keep their kernels loaded.
    launches: Vec<KernelLaunch>,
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
    pub(super) fn keep(&mut self, launches: Vec<KernelLaunch>) {
        self.launches.extend(launches);
    }

    /// The handle, which is valid while this value lives.
    #[inline]
    pub fn raw(&self) -> sys::Graph {
        self.raw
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
