//! Tasks that are kept, to be run many times.
//!
//! If they run on one device and use each datum in one place, they become one CUDA graph, which the
//! flow sees as a single task. Otherwise each replay launches them one by one.
//!
//! A graph is costly to make, so a recording takes one of the same shape if it can. That of the
//! recording that it replaces needs only the nodes that differ to be set. A dropped recording's is
//! updated as a whole.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use anywarp_runtime::raw::{DeferredWork, DeviceExt, GraphExec, GraphTemplate, KernelLaunch};
use anywarp_runtime::{Device, Function, Result};
use anywarp_sys::{self as sys, CallError};
use parking_lot::Mutex;

use super::driver::on_device;
use super::failure::Poison;
use super::{DataUse, PreparedTask};
use crate::dag::Dag;
use crate::hazards::AccessMode;
use crate::{Options, Stats};

/// How many graphs of dropped recordings a device keeps.
const MAX_SPARE_GRAPHS: usize = 4;

pub(super) struct RecordedTask {
    pub(super) task: PreparedTask,
    /// Its work, or the failure that kept it from having any.
    pub(super) work: Result<Vec<DeferredWork>, Poison>,
}

pub(super) struct CompiledRecording {
    tasks: Vec<RecordedTask>,
    /// The one task that stands for them all, and its graph.
    merged: Option<(PreparedTask, RecordingGraph)>,
    spares: Arc<SpareGraphs>,
}

struct RecordingGraph {
    exec: GraphExec,
    /// What `exec` was first made from. It lives as long as `exec`, and so must its kernels.
    original: Description,
    edges: Edges,
    /// Keeps loaded the kernels that it runs now, if it has been updated.
    updated_functions: Vec<Function>,
}

/// One for each node.
type Edges = Vec<Predecessors>;

/// The nodes that a node follows.
#[derive(PartialEq)]
enum Predecessors {
    /// It starts when all of these have ended.
    Finished(Vec<usize>),
    /// It is a kernel that starts while this one ends.
    Ending(usize),
}

/// A graph that has not been instantiated, and the kernels that it names.
struct Description {
    template: GraphTemplate,
    nodes: Vec<sys::GraphNode>,
    functions: Vec<Function>,
}

/// A device's graphs of dropped recordings, newest first. Updating one costs less than making one.
#[derive(Default)]
struct SpareGraphs(Mutex<VecDeque<RecordingGraph>>);

impl CompiledRecording {
    /// `device` is that of the first task.
    pub(super) fn new(
        mut tasks: Vec<RecordedTask>,
        previous: Option<Self>,
        device: &Device,
        options: &Options,
        stats: &mut Stats,
    ) -> Self {
        let spares = device.attachment::<SpareGraphs>();
        // If the driver refuses the graph, replaying the tasks finds which of them is at fault.
        let merged = merge(&tasks)
            .filter(|_| options.batches())
            .and_then(|task| {
                let edges = edges(&tasks, options.batch_policy.max_recording_roots);
                let is_here = |previous: &Self| Arc::ptr_eq(&previous.spares, &spares);
                let previous = previous.filter(is_here);
                let graph =
                    match previous.and_then(|p| p.into_graph_for(&tasks, &edges, device, stats)) {
                        Some(graph) => graph,
                        None => {
                            let description = describe(&tasks, &edges, device).ok()?;
                            spares.update_or_make(description, edges, stats).ok()?
                        }
                    };
                Some((task, graph))
            });
        if merged.is_none() {
            log::debug!(
                "a recording of {} tasks will replay one by one",
                tasks.len()
            );
        }
        // Outside the graph, a kernel may follow one from before the replay that writes its inputs.
        let work = tasks.iter_mut().flat_map(|task| &mut task.work).flatten();
        for piece in work {
            if let DeferredWork::Launch(launch) = piece {
                launch.forbid_early_start();
            }
        }
        Self {
            tasks,
            merged,
            spares,
        }
    }

    /// Its graph, made to run `tasks` by setting the nodes that differ. If that cannot be done, the
    /// graph becomes a spare.
    fn into_graph_for(
        mut self,
        tasks: &[RecordedTask],
        edges: &Edges,
        device: &Device,
        stats: &mut Stats,
    ) -> Option<RecordingGraph> {
        let (_, graph) = self.merged.as_mut().filter(|(_, g)| g.edges == *edges)?;
        let pairs = || pieces(&self.tasks).zip(pieces(tasks));
        let kind = |piece: Option<&DeferredWork>| piece.map(std::mem::discriminant);
        if pairs().any(|(old, new)| kind(old) != kind(new)) {
            return None;
        }
        // Some nodes may name the new kernels even if a later one is refused.
        graph.updated_functions.extend(functions(tasks));
        let set_nodes = |_: &_| -> Result<(), CallError> {
            for (&node, pair) in graph.original.nodes.iter().zip(pairs()) {
                // SAFETY: the context is current, the node is of the live template and of the same
                // kind as the work, and the recording keeps the kernels loaded.
                unsafe {
                    match pair {
                        (Some(DeferredWork::Launch(a)), Some(DeferredWork::Launch(b)))
                            if a == b =>
                        {
                            continue;
                        }
                        (_, Some(DeferredWork::Launch(new))) => graph.exec.set_kernel(node, new)?,
                        (_, Some(DeferredWork::Captured(new))) => {
                            graph.exec.set_child(node, new)?
                        }
                        (_, None) => continue,
                    }
                }
                stats.updated_nodes += 1;
            }
            Ok(())
        };
        on_device(device, set_nodes).ok()?;
        graph.updated_functions = functions(tasks);
        self.merged.take().map(|(_, graph)| graph)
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
        edges: Edges,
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
            original: description,
            edges,
            updated_functions: Vec::new(),
        })
    }

    fn take(&self, edges: &[Predecessors]) -> Option<RecordingGraph> {
        let mut spares = self.0.lock();
        let index = spares.iter().position(|spare| spare.edges == edges)?;
        spares.remove(index)
    }
}

impl RecordedTask {
    /// What becomes its nodes. A task with no work still orders others, so it gets an empty node.
    fn pieces(&self) -> impl Iterator<Item = Option<&DeferredWork>> {
        let work = self.work.as_deref().unwrap_or_default();
        work.iter().map(Some).chain(work.is_empty().then_some(None))
    }
}

fn pieces(tasks: &[RecordedTask]) -> impl Iterator<Item = Option<&DeferredWork>> {
    tasks.iter().flat_map(RecordedTask::pieces)
}

fn edges(tasks: &[RecordedTask], max_roots: usize) -> Edges {
    let mut dag = Dag::default();
    for (number, recorded) in (0..).zip(tasks) {
        // The pieces of one task stay in order by all writing a datum that does not exist.
        let count = recorded.pieces().count();
        let own_datum = (count > 1).then_some((u64::MAX - number, AccessMode::WRITE));
        for _ in 0..count {
            let uses = recorded.task.uses.iter().map(|u| (u.datum as u64, u.mode));
            dag.add(uses.chain(own_datum));
        }
    }
    let mut edges = dag.into_edges();
    let mut roots = VecDeque::new();
    for (node, after) in edges.iter_mut().enumerate() {
        if after.is_empty() {
            let is_full = roots.len() == max_roots;
            after.extend(roots.pop_front_if(|_| is_full));
            roots.push_back(node);
        }
    }
    let launches: Vec<_> = pieces(tasks).map(as_launch).collect();
    let classify = |(after, launch): (Vec<usize>, &Option<&KernelLaunch>)| match after[..] {
        [only] if launches[only].is_some() && launch.is_some_and(KernelLaunch::starts_early) => {
            Predecessors::Ending(only)
        }
        _ => Predecessors::Finished(after),
    };
    edges.into_iter().zip(&launches).map(classify).collect()
}

fn as_launch(piece: Option<&DeferredWork>) -> Option<&KernelLaunch> {
    match piece? {
        DeferredWork::Launch(launch) => Some(launch),
        DeferredWork::Captured(_) => None,
    }
}

/// The kernels that the tasks launch, each once.
fn functions(tasks: &[RecordedTask]) -> Vec<Function> {
    let all = pieces(tasks).filter_map(|piece| as_launch(piece)?.function());
    let mut functions: Vec<_> = all.collect();
    functions.sort_unstable_by_key(|function| function.raw());
    functions.dedup_by_key(|function| function.raw());
    functions.into_iter().cloned().collect()
}

fn describe(tasks: &[RecordedTask], edges: &Edges, device: &Device) -> Result<Description> {
    let mut template = GraphTemplate::new(device.context())?;
    let mut nodes = Vec::new();
    for (piece, after) in pieces(tasks).zip(edges) {
        // SAFETY: the nodes are of this graph. The recording keeps its work, and so its kernels. The graph
        // is given other kernels only if they have the same edges.
        nodes.push(unsafe {
            match after {
                Predecessors::Finished(all) => {
                    let all: Vec<_> = all.iter().map(|&node| nodes[node]).collect();
                    template.add_node(piece, &all)?
                }
                Predecessors::Ending(kernel) => template.add_early_node(piece, nodes[*kernel])?,
            }
        });
    }
    Ok(Description {
        template,
        nodes,
        functions: functions(tasks),
    })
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
        let work = work.as_ref().ok()?;
        if task.device != merged.device || work.iter().any(is_cooperative) {
            return None;
        }
        merged.temporaries.extend_from_slice(&task.temporaries);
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
