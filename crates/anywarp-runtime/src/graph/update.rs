//! New arguments for a graph that has been made.
//!
//! A capture keeps a list of its *steps*: its launches, copies and fills. An update runs the program's
//! closure as a *dry run*, which makes the same list and gives the driver none of it. If the two lists
//! agree in all but the launches' arguments, the nodes whose arguments differ are set, and the graph
//! takes the dry run's buffers. Otherwise the closure is captured.

use anywarp_sys::{self as sys, CallError, Table};
use smallvec::SmallVec;

use super::capture::{ActiveCapture, Captured, Purpose};
use super::{Graph, GraphTemplate, Runs};
use crate::access::Access;
use crate::module::KernelLaunch;
use crate::{Device, Error, Stream};

/// What a step does with its memory.
#[allow(clippy::large_enum_variant, reason = "nearly all steps are launches")]
pub(crate) enum Work {
    Launch(KernelLaunch),
    Copy,
    Fill(u8),
}

pub(super) struct Step {
    pub(super) work: Work,
    pub(super) memory: SmallVec<[Access; 4]>,
}

/// What a graph keeps so that it can be updated.
pub(super) struct Nodes {
    /// The driver sets a node only while the template that it belongs to lives.
    _template: GraphTemplate,
    /// One for each step.
    handles: Vec<sys::GraphNode>,
    /// Whether each step follows the one before it, whatever memory they use.
    is_linear: bool,
}

impl Graph {
    /// Makes later launches run what `record` queues. Launches so far are not affected.
    ///
    /// This is how a graph gets new scalar arguments, grids or buffers. If `record` launches the same
    /// kernels in the same order as before, between the same copies and fills, nothing is captured or
    /// instantiated, and only the launches that differ are changed. A graph with forks must also stay
    /// within the memory that each launch had. In any other case, and if the graph has another library's
    /// work, it is captured anew. `record` may therefore be called twice.
    ///
    /// If the driver refuses the new work, the graph may refuse to launch until an update succeeds.
    pub fn update<E: From<Error>>(
        &mut self,
        mut record: impl FnMut(&Stream) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.nodes.is_some() && !self.is_half_updated {
            let runs = self.exec.get_mut().runs.as_ref();
            let purpose = Purpose::DryRun {
                record: runs.map(Runs::record_address),
            };
            let dry_run = ActiveCapture::run(&self.device_state, purpose, &mut record)?;
            if self.take_arguments(dry_run) {
                return Ok(());
            }
        }
        *self = Device::from_state(&self.device_state).capture(record)?;
        Ok(())
    }

    /// Gives whether the graph now does what the dry run did.
    fn take_arguments(&mut self, dry_run: Captured) -> bool {
        let Some(nodes) = &self.nodes else {
            return false;
        };
        let pairs = || self.steps.iter().zip(&dry_run.steps);
        let has_same_shape = dry_run.runs.is_none()
            && dry_run.template.node_count() == Ok(0)
            && dry_run.steps.len() == self.steps.len()
            && pairs().all(|(old, new)| old.can_become(new, nodes.is_linear));
        if !has_same_shape {
            return false;
        }
        let graph = &mut self.exec.get_mut().graph;
        let set_nodes = |_: &Table| -> Result<(), CallError> {
            for (&node, (old, new)) in nodes.handles.iter().zip(pairs()) {
                if let Some(new) = new.launch().filter(|&new| old.launch() != Some(new)) {
                    // SAFETY: the context is current, the node is this launch's in the live template,
                    // and the steps keep the kernel loaded.
                    unsafe { graph.set_kernel(node, new)? };
                }
            }
            Ok(())
        };
        self.is_half_updated = self.device_state.call(set_nodes).is_err();
        if !self.is_half_updated {
            self.buffers = dry_run.buffers;
            self.steps = dry_run.steps;
        }
        !self.is_half_updated
    }
}

impl Nodes {
    /// There are none if the graph has work that is not among its steps, since that cannot be compared.
    pub(super) fn new(
        template: GraphTemplate,
        steps: &[Step],
        handles: Vec<sys::GraphNode>,
        is_linear: bool,
    ) -> Option<Self> {
        let is_complete = handles.len() == steps.len() && template.node_count() == Ok(steps.len());
        is_complete.then_some(Self {
            _template: template,
            handles,
            is_linear,
        })
    }
}

impl Step {
    fn launch(&self) -> Option<&KernelLaunch> {
        match &self.work {
            Work::Launch(launch) => Some(launch),
            Work::Copy | Work::Fill(_) => None,
        }
    }

    /// Whether this step's node can do `new`, with the edges that it has.
    fn can_become(&self, new: &Self, is_linear: bool) -> bool {
        let has_same_memory = || self.covers(new) && new.covers(self);
        match (&self.work, &new.work) {
            (Work::Copy, Work::Copy) => has_same_memory(),
            (Work::Fill(old), Work::Fill(byte)) => old == byte && has_same_memory(),
            (Work::Launch(old), Work::Launch(launch)) => {
                let kind = |l: &KernelLaunch| (l.function().map(|f| f.raw()), l.dims().cooperative);
                kind(old) == kind(launch)
                    && (launch.starts_early() || !old.starts_early())
                    && (is_linear || self.covers(new))
            }
            _ => false,
        }
    }

    /// Whether all that conflicts with `other` conflicts with this step too.
    fn covers(&self, other: &Self) -> bool {
        let is_covered = |&access: &Access| self.memory.iter().any(|own| own.covers(access));
        other.memory.iter().all(is_covered)
    }
}

/// The node of the work that has just been queued on a stream that is being captured.
pub(super) fn last_node(driver: &Table, stream: sys::Stream) -> Option<sys::GraphNode> {
    let (mut status, mut id, mut graph) = Default::default();
    let (mut after, mut count) = (std::ptr::null(), 0);
    // SAFETY: the stream is live, and the locals are valid for their writes. The driver's list stays
    // valid until the next call on the stream.
    unsafe {
        driver
            .stream_get_capture_info(
                stream,
                &mut status,
                &mut id,
                &mut graph,
                &mut after,
                &mut count,
            )
            .ok()?;
        (count == 1).then(|| *after)
    }
}
