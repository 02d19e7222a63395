//! Tasks that are kept, to be run many times.
//!
//! If they run on one device and use each datum in one place, they become one CUDA graph, which the
//! flow sees as a single task. Otherwise each replay submits their launches again.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use anywarp_runtime::Function;
use anywarp_runtime::raw::{DeferredWork, DeviceExt};
use parking_lot::Mutex;

use super::kept::Executable;
use super::{Engine, Job, Running, Use};
use crate::dag::Dag;
use crate::error::Result;

/// A graph with thousands of roots runs slowly, so each follows the one this many before it.
const ROOTS: usize = 32;
/// How many graphs of dropped recordings a device keeps.
const SPARES: usize = 4;

pub(crate) type Recorded = Vec<(Job, Vec<DeferredWork>)>;

pub(crate) struct Replay {
    tasks: Recorded,
    whole: Option<(Job, Built)>,
    shelf: Arc<Spares>,
}

struct Built {
    graph: Executable,
    edges: Vec<Vec<usize>>,
    /// The kernels that it runs, and those that it was first made with.
    functions: [Vec<Function>; 2],
}

#[derive(Default)]
struct Spares(Mutex<VecDeque<Built>>);

impl Engine {
    /// Keeps a job's data, and so its addresses, until its replay is forgotten.
    pub(crate) fn hold(&mut self, job: &Job) {
        for using in &job.uses {
            self.data[using.slot].holders += 1;
        }
        self.names.add_recorded();
    }

    pub(crate) fn compile(&mut self, tasks: Recorded) -> Replay {
        let device = tasks.first().map_or(0, |(job, _)| job.device);
        let shelf = self.seats[device].device.attachment();
        // If the driver refuses the graph, replaying the tasks finds which of them is at fault.
        let whole = as_one_job(&tasks).filter(|_| self.options.batches());
        let whole = whole.and_then(|job| Some((job, self.build(&tasks, device, &shelf).ok()?)));
        Replay {
            tasks,
            whole,
            shelf,
        }
    }

    fn build(&mut self, tasks: &Recorded, device: usize, shelf: &Spares) -> Result<Built> {
        let device = &self.seats[device].device;
        let (mut graph, mut dag) = (Executable::new(device)?, Dag::default());
        let (mut roots, mut functions) = (VecDeque::new(), Vec::<Function>::new());
        for (index, (job, steps)) in (0..).zip(tasks) {
            // A task with no steps still orders others.
            let empty = steps.is_empty().then_some(None);
            for step in steps.iter().map(Some).chain(empty) {
                // The steps of a task are chained through a datum that no slot has.
                let chain = (steps.len() > 1).then_some((u64::MAX - index, true));
                let uses = job.uses.iter().map(|u| (u.slot as u64, u.mode.writes));
                let after = dag.add(uses.chain(chain)).iter();
                let mut after: Vec<_> = after.map(|&node| graph.nodes[node]).collect();
                if after.is_empty() {
                    let is_full = roots.len() == ROOTS;
                    let earlier = roots.pop_front_if(|_| is_full);
                    after.extend(earlier.map(|root| graph.nodes[root]));
                    roots.push_back(graph.nodes.len());
                }
                graph.add(step, &after, device.stream())?;
                if let Some(DeferredWork::Launch(launch)) = step {
                    functions.extend(launch.function().cloned());
                }
            }
        }
        functions.sort_unstable_by_key(Function::raw);
        functions.dedup_by_key(|function| function.raw());

        let mut spares = shelf.0.lock();
        let same = spares.iter().position(|spare| spare.edges == dag.edges);
        let spare = same.and_then(|index| spares.remove(index));
        drop(spares);
        if let Some(mut spare) = spare
            && spare.graph.update(&graph, device.stream()).is_ok()
        {
            spare.functions[0] = functions;
            return Ok(spare);
        }
        graph.instantiate(device.stream())?;
        self.stats.graphs_made += 1;
        Ok(Built {
            graph,
            edges: dag.edges,
            functions: [functions.clone(), functions],
        })
    }

    pub(crate) fn replay(&mut self, replay: &Replay) {
        self.flush();
        if self.listen().is_err() {
            return;
        }
        let mut running = Running::default();
        let is_sound = |job: &Job| job.uses.iter().all(|u| !self.data[u.slot].is_spoilt);
        if let Some((job, built)) = &replay.whole
            && is_sound(job)
            && let Ok(lane) = self.open(job, &mut running)
        {
            // SAFETY: the job has every use of the graph's tasks.
            let outcome = unsafe { built.graph.launch(self.lanes.stream(lane)) };
            self.stats.graph_launches += 1;
            return self.close(job, &mut running, outcome);
        }
        for (job, steps) in &replay.tasks {
            match self.listen() {
                Ok(()) => self.launch_now(job, steps),
                Err(_) => break,
            }
        }
    }

    pub(crate) fn forget(&mut self, replay: &Replay) {
        let uses = replay.tasks.iter().flat_map(|(job, _)| &job.uses);
        uses.for_each(|using| self.release(using.slot));
        self.names.remove_recorded(replay.tasks.len());
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        if let Some((_, built)) = self.whole.take() {
            let mut spares = self.shelf.0.lock();
            spares.push_front(built);
            spares.truncate(SPARES);
        }
    }
}

/// All that the tasks read before they write it, and all that they write, if one graph can run them.
fn as_one_job(tasks: &Recorded) -> Option<Job> {
    let mut whole = Job::default();
    whole.name = "a recorded flow".into();
    whole.device = tasks.first()?.0.device;
    let mut positions = HashMap::new();
    for (job, steps) in tasks {
        let is_cooperative =
            |s: &DeferredWork| matches!(s, DeferredWork::Launch(l) if l.dims().cooperative);
        if job.device != whole.device || steps.iter().any(is_cooperative) {
            return None;
        }
        for using in &job.uses {
            let position = *positions.entry(using.slot).or_insert_with(|| {
                whole.uses.push(*using);
                whole.uses.len() - 1
            });
            let first: &mut Use = &mut whole.uses[position];
            if first.copy != using.copy {
                return None;
            }
            first.mode.writes |= using.mode.writes;
        }
    }
    Some(whole)
}
