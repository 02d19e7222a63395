//! Stream capture: work that goes into a graph, and the calls that invalidate a capture.

use std::cell::Cell;

use anywarp_sys::{
    CaptureMode, Context, Graph, GraphEdgeData, GraphNode, NodeType, Status, Stream,
};

use crate::graph::{GraphEditor, Operation};
use crate::registry::Registry;
use crate::stream::{CaptureId, CapturePoint, ResolvedStream, Streams};
use crate::thread_id::ThreadId;
use crate::work::Work;
use crate::{Result, require};

thread_local! {
    /// Decides which captures forbid this thread's unsafe calls, such as `cuMemAlloc`.
    pub(crate) static THREAD_MODE: Cell<CaptureMode> = const { Cell::new(CaptureMode::GLOBAL) };
}

pub(crate) struct Capture {
    pub(crate) context: Context,
    pub(crate) origin: Stream,
    pub(crate) graph: Graph,
    pub(crate) invalidated: bool,
    /// Zeros, for the caller who asks for the data of a stream's next edges.
    pub(crate) plain_edges: Vec<GraphEdgeData>,
    /// Whether the graph goes if the capture fails. One that the caller supplied does not.
    owns_graph: bool,
    /// The origin, and every stream that has waited for one of the capture's events.
    streams: Vec<Stream>,
    /// The nodes captured so far.
    nodes: Vec<GraphNode>,
    mode: CaptureMode,
    thread: ThreadId,
}

/// Borrows the parts of the driver that capturing changes.
pub(crate) struct CaptureRecorder<'a> {
    pub(crate) captures: &'a mut Registry<CaptureId, Capture>,
    pub(crate) streams: &'a mut Streams,
    pub(crate) editor: GraphEditor<'a>,
}

impl CaptureRecorder<'_> {
    /// Starts to capture, into a new graph or after some nodes of the given one.
    pub(crate) fn begin_capture(
        &mut self,
        target: ResolvedStream,
        mode: CaptureMode,
        into: Option<(Graph, Vec<GraphNode>)>,
    ) -> Result {
        crate::valid(mode.0 <= CaptureMode::RELAXED.0)?;
        require(!target.is_legacy, Status::STREAM_CAPTURE_UNSUPPORTED)?;
        require(!self.streams.is_capturing(target), Status::ILLEGAL_STATE)?;
        let owns_graph = into.is_none();
        let (graph, after) =
            into.unwrap_or_else(|| (self.editor.graphs.create_graph(target.context), vec![]));
        self.editor.graphs.check_members(graph, &after)?;
        let capture = self.captures.add(Capture {
            context: target.context,
            origin: target.stream,
            graph,
            invalidated: false,
            plain_edges: Vec::new(),
            owns_graph,
            streams: vec![target.stream],
            nodes: Vec::new(),
            mode,
            thread: ThreadId::current(),
        });
        self.streams.get_mut(target.stream)?.capture = Some(CapturePoint { capture, after });
        Ok(())
    }

    pub(crate) fn end_capture(&mut self, target: ResolvedStream) -> Result<Graph> {
        let point = self.streams.get(target.stream)?.capture.clone();
        let CapturePoint { capture: id, after } = point.ok_or(Status::ILLEGAL_STATE)?;
        let capture = self.captures.get(id)?;
        if capture.origin != target.stream {
            return Err(self.invalidate_capture(id, Status::STREAM_CAPTURE_UNMATCHED));
        }
        let error = if capture.mode != CaptureMode::RELAXED && capture.thread != ThreadId::current()
        {
            Status::STREAM_CAPTURE_WRONG_THREAD
        } else if capture.invalidated {
            Status::STREAM_CAPTURE_INVALIDATED
        } else if self.has_unjoined_work(capture, &after) {
            Status::STREAM_CAPTURE_UNJOINED
        } else {
            return self.close_capture(id).map(|capture| capture.graph);
        };
        self.abandon_capture(id);
        Err(error)
    }

    /// Whether another stream ends at a node that the origin, ending at `ends`, does not follow.
    fn has_unjoined_work(&self, capture: &Capture, ends: &[GraphNode]) -> bool {
        let joined = std::cell::LazyCell::new(|| self.editor.graphs.ancestors(ends));
        let others = capture
            .streams
            .iter()
            .filter(|&&stream| stream != capture.origin);
        others
            .filter_map(|&stream| self.streams.get(stream).ok()?.capture.as_ref())
            .flat_map(|point| &point.after)
            .any(|node| !joined.contains(node))
    }

    pub(crate) fn abandon_capture(&mut self, id: CaptureId) {
        let Ok(capture) = self.close_capture(id) else {
            return;
        };
        if capture.owns_graph {
            self.editor.remove_graph(capture.graph);
        } else {
            self.editor.remove_nodes(capture.graph, &capture.nodes);
        }
    }

    pub(crate) fn abandon_captures_in(&mut self, context: Context) {
        for capture in self.captures.select(|capture| capture.context == context) {
            self.abandon_capture(capture);
        }
    }

    fn close_capture(&mut self, id: CaptureId) -> Result<Capture> {
        let capture = self.captures.remove(id)?;
        for &stream in &capture.streams {
            if let Ok(stream) = self.streams.get_mut(stream) {
                stream.capture = None;
            }
        }
        Ok(capture)
    }

    /// Where a capturing stream stands, if its capture is still good.
    pub(crate) fn capture_point(&mut self, target: ResolvedStream) -> Result<&mut CapturePoint> {
        let stream = self.streams.get_mut(target.stream)?;
        let point = stream.capture.as_mut().ok_or(Status::ILLEGAL_STATE)?;
        let invalidated = self.captures.get(point.capture)?.invalidated;
        require(!invalidated, Status::STREAM_CAPTURE_INVALIDATED)?;
        Ok(point)
    }

    /// Adds a node where a capturing stream stands, and moves the stream on to it.
    pub(crate) fn capture_node(&mut self, target: ResolvedStream, operation: Operation) -> Result {
        let CapturePoint { capture, after } = self.capture_point(target)?.clone();
        let starts_early =
            matches!(&operation, Operation::Work(Work::Kernel(it)) if it.attributes.starts_early());
        let node = self
            .editor
            .add_node(self.captures.get(capture)?.graph, &after, operation)?;
        let graphs = &mut self.editor.graphs;
        for &before in after.iter().filter(|_| starts_early) {
            if graphs.node(before)?.operation.kind() == NodeType::KERNEL {
                graphs.set_edge_data(before, node, GraphEdgeData::PROGRAMMATIC)?;
            }
        }
        self.captures.get_mut(capture)?.nodes.push(node);
        self.capture_point(target)?.after = vec![node];
        Ok(())
    }

    /// Makes a stream wait for a captured event, which draws the stream into that capture.
    pub(crate) fn join_capture(&mut self, target: ResolvedStream, event: CapturePoint) -> Result {
        let id = event.capture;
        self.captures.get(id).map_err(|_| Status::INVALID_VALUE)?;
        if target.is_legacy {
            return Err(self.invalidate_capture(id, Status::STREAM_CAPTURE_IMPLICIT));
        }
        if !self.streams.is_capturing(target) {
            self.captures.get_mut(id)?.streams.push(target.stream);
            self.streams.get_mut(target.stream)?.capture = Some(event);
            return Ok(());
        }
        let point = self.capture_point(target)?;
        if point.capture != id {
            let both = vec![point.capture, id];
            return self.invalidate_all(both, Status::STREAM_CAPTURE_MERGE);
        }
        point.extend(&event.after);
        Ok(())
    }

    /// Invalidates a capture, and returns `error` for the call that did so.
    pub(crate) fn invalidate_capture(&mut self, id: CaptureId, error: Status) -> Status {
        if let Ok(capture) = self.captures.get_mut(id) {
            capture.invalidated = true;
        }
        error
    }

    /// Like [`invalidate_capture`](Self::invalidate_capture), for a stream that may be in one.
    pub(crate) fn fail_capture_of(&mut self, target: ResolvedStream, error: Status) -> Status {
        let capture = self.capture_point(target).map(|point| point.capture);
        capture.map_or(error, |id| self.invalidate_capture(id, error))
    }

    /// Checks a call that cannot be captured. If the stream is capturing, the call fails and the
    /// capture is invalidated.
    pub(crate) fn forbid_if_capturing(&mut self, target: ResolvedStream) -> Result {
        self.check_legacy_use(target)?;
        if !self.streams.is_capturing(target) {
            return Ok(());
        }
        let id = self.capture_point(target)?.capture;
        Err(self.invalidate_capture(id, Status::STREAM_CAPTURE_UNSUPPORTED))
    }

    /// Refuses a use of the legacy stream while a blocking stream is capturing, because it would
    /// have to wait for work that has not been queued.
    pub(crate) fn check_legacy_use(&mut self, target: ResolvedStream) -> Result {
        let affected = self.captures_blocking(target);
        self.invalidate_all(affected, Status::STREAM_CAPTURE_IMPLICIT)
    }

    /// If `target` is a legacy stream, the captures that hold one of its blocking streams.
    pub(crate) fn captures_blocking(&self, target: ResolvedStream) -> Vec<CaptureId> {
        let blocks = |&stream: &Stream| {
            let stream = self.streams.get(stream);
            stream.is_ok_and(|stream| stream.context == target.context && stream.is_blocking())
        };
        self.captures
            .select(|capture| target.is_legacy && capture.streams.iter().any(blocks))
    }

    /// Checks a call that waits for the whole context, which invalidates every capture there.
    pub(crate) fn forbid_during_any_capture(&mut self, context: Context) -> Result {
        let affected = self.captures.select(|capture| capture.context == context);
        self.invalidate_all(affected, Status::STREAM_CAPTURE_UNSUPPORTED)
    }

    /// Checks a call such as `cuMemAlloc`, which a capture would silently leave out of its graph.
    ///
    /// A global capture on an independent device binds other threads only on that device.
    pub(crate) fn forbid_unsafe_call(&mut self, context: Context) -> Result {
        let own_mode = THREAD_MODE.get();
        let thread = ThreadId::current();
        if own_mode == CaptureMode::RELAXED {
            return Ok(());
        }
        let is_listed = |context| {
            let state = self.editor.allocator.contexts.get(context);
            state.is_ok_and(|state| !crate::device::is_independent(state.device))
        };
        let affected = self.captures.select(|capture| {
            let related =
                capture.context == context || (is_listed(capture.context) && is_listed(context));
            let global = own_mode == CaptureMode::GLOBAL && capture.mode == CaptureMode::GLOBAL;
            let ours = capture.thread == thread && capture.mode != CaptureMode::RELAXED;
            ours || (global && related)
        });
        self.invalidate_all(affected, Status::STREAM_CAPTURE_UNSUPPORTED)
    }

    fn invalidate_all(&mut self, captures: Vec<CaptureId>, error: Status) -> Result {
        for &id in &captures {
            self.invalidate_capture(id, error);
        }
        require(captures.is_empty(), error)
    }
}
