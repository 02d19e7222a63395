//! Tasks that are kept, to be run many times.
//!
//! If they run on one device and use each datum in one place, they become one CUDA graph, which the
//! flow sees as a single task. Otherwise each replay launches them one by one.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use anywarp_runtime::raw::{DeferredWork, DeviceExt, GraphExec, GraphTemplate};
use anywarp_runtime::{Device, Function, Result};
use parking_lot::Mutex;

use super::{DataUse, PreparedTask};
use crate::dag::Dag;
use crate::hazards::AccessMode;
use crate::{Options, Stats};

/// How many graphs of dropped recordings a device keeps.
const MAX_SPARE_GRAPHS: usize = 4;

pub(crate) struct RecordedTask {
    pub(crate) task: PreparedTask,
    pub(crate) work: Vec<DeferredWork>,
}

pub(crate) struct CompiledRecording {
    tasks: Vec<RecordedTask>,
    /// The one task that stands for them all, and its graph.
    merged: Option<(PreparedTask, RecordingGraph)>,
    spares: Arc<SpareGraphs>,
}

struct RecordingGraph {
    exec: GraphExec,
    /// What `exec` was first made from. It lives as long as `exec`, and so must its kernels.
    _original: Description,
    edges: Vec<Vec<usize>>,
    /// Keeps loaded the kernels that it runs now, if it has been updated.
    updated_functions: Vec<Function>,
}

/// A graph that has not been instantiated, and the kernels that it names.
struct Description {
    template: GraphTemplate,
    functions: Vec<Function>,
}

/// A device's graphs of dropped recordings, newest first. Updating one costs less than making one.
#[derive(Default)]
struct SpareGraphs(Mutex<VecDeque<RecordingGraph>>);

impl CompiledRecording {
    /// `device` is that of the first task.
    pub(super) fn new(
        tasks: Vec<RecordedTask>,
        device: &Device,
        options: &Options,
        stats: &mut Stats,
    ) -> Self {
        let spares = device.attachment::<SpareGraphs>();
        // If the driver refuses the graph, replaying the tasks finds which of them is at fault.
        let merged = merge(&tasks)
            .filter(|_| options.batches())
            .and_then(|task| {
                let max_roots = options.batch_policy.max_recording_roots;
                let (description, edges) = describe(&tasks, device, max_roots).ok()?;
                Some((task, spares.update_or_make(description, edges, stats).ok()?))
            });
        if merged.is_none() {
            log::debug!(
                "a recording of {} tasks will replay one by one",
                tasks.len()
            );
        }
        Self {
            tasks,
            merged,
            spares,
        }
    }

    pub(super) fn tasks(&self) -> &[RecordedTask] {
        &self.tasks
    }

    pub(super) fn as_one_graph(&self) -> Option<(&PreparedTask, &GraphExec)> {
        let (task, graph) = self.merged.as_ref()?;
        Some((task, &graph.exec))
    }
}

impl Drop for CompiledRecording {
    fn drop(&mut self) {
        if let Some((_, graph)) = self.merged.take() {
            let mut spares = self.spares.0.lock();
            spares.push_front(graph);
            spares.truncate(MAX_SPARE_GRAPHS);
        }
    }
}

impl SpareGraphs {
    fn update_or_make(
        &self,
        description: Description,
        edges: Vec<Vec<usize>>,
        stats: &mut Stats,
    ) -> Result<RecordingGraph> {
        if let Some(mut spare) = self.take(&edges)
            && spare.exec.update(&description.template).is_ok()
        {
            log::debug!("a recording takes a cached graph of {} nodes", edges.len());
            stats.graphs_reused += 1;
            spare.updated_functions = description.functions;
            return Ok(spare);
        }
        log::debug!("making a graph of {} nodes for a recording", edges.len());
        let exec = description.template.instantiate()?;
        stats.graphs_made += 1;
        Ok(RecordingGraph {
            exec,
            _original: description,
            edges,
            updated_functions: Vec::new(),
        })
    }

    fn take(&self, edges: &[Vec<usize>]) -> Option<RecordingGraph> {
        let mut spares = self.0.lock();
        let index = spares.iter().position(|spare| spare.edges == edges)?;
        spares.remove(index)
    }
}

/// Makes a node of each piece of the tasks' work. Also gives the nodes that each must follow.
fn describe(
    tasks: &[RecordedTask],
    device: &Device,
    max_roots: usize,
) -> Result<(Description, Vec<Vec<usize>>)> {
    let mut template = GraphTemplate::new(device.context())?;
    let mut dag = Dag::default();
    let mut nodes = Vec::new();
    let mut roots = VecDeque::new();
    let mut functions = Vec::<Function>::new();
    for (number, RecordedTask { task, work }) in (0..).zip(tasks) {
        // A task with no work still orders others, so it gets an empty node.
        let empty = work.is_empty().then_some(None);
        // The pieces of one task stay in order by all writing a datum that does not exist.
        let own_datum = (work.len() > 1).then_some((u64::MAX - number, AccessMode::WRITE));
        for piece in work.iter().map(Some).chain(empty) {
            let uses = task.uses.iter().map(|u| (u.datum as u64, u.mode));
            let after = dag.add(uses.chain(own_datum)).iter();
            let mut after: Vec<_> = after.map(|&node| nodes[node]).collect();
            if after.is_empty() {
                let is_full = roots.len() == max_roots;
                after.extend(roots.pop_front_if(|_| is_full).map(|root| nodes[root]));
                roots.push_back(nodes.len());
            }
            // SAFETY: the nodes are of this graph. The recording keeps its work, and so its kernels.
            nodes.push(unsafe { template.add_node(piece, &after)? });
            if let Some(DeferredWork::Launch(launch)) = piece {
                functions.extend(launch.function().cloned());
            }
        }
    }
    functions.sort_unstable_by_key(Function::raw);
    functions.dedup_by_key(|function| function.raw());
    let description = Description {
        template,
        functions,
    };
    Ok((description, dag.into_edges()))
}

/// One task that reads all that the tasks read before they write it, and writes all that they write.
/// There is none if one graph cannot run them.
fn merge(tasks: &[RecordedTask]) -> Option<PreparedTask> {
    let mut merged = PreparedTask {
        name: "a recorded flow".into(),
        device: tasks.first()?.task.device,
        ..PreparedTask::default()
    };
    let is_cooperative =
        |work: &DeferredWork| matches!(work, DeferredWork::Launch(l) if l.dims().cooperative);
    let mut positions = HashMap::new();
    for RecordedTask { task, work } in tasks {
        if task.device != merged.device || work.iter().any(is_cooperative) {
            return None;
        }
        for using in &task.uses {
            let position = *positions.entry(using.datum).or_insert_with(|| {
                merged.uses.push(*using);
                merged.uses.len() - 1
            });
            let first: &mut DataUse = &mut merged.uses[position];
            if first.instance != using.instance {
                return None;
            }
            first.mode.writes |= using.mode.writes;
        }
    }
    Some(merged)
}
