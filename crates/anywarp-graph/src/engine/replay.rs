//! How the engine records tasks, and runs them again.
//!
//! A recorded kernel has the same parameters in every replay, so all the kernels of a recording report
//! their panics to one record. A small kernel after each replay moves any report from there to a
//! record of that replay's own. So a replay fails as a whole, and leaves the next one alone.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use anywarp_runtime::raw::{DeferredWork, FailureTag, ReusedRecord};
use parking_lot::Mutex;

use super::driver::launch_graph;
use super::failure::Poison;
use super::ids::{WorkId, WorkIds};
use super::journal::Source;
use super::recording::{CompiledRecording, RecordedTask};
use super::{DataUse, Engine, OpenTask, PreparedTask};
use crate::error::{Cause, Result};
use crate::hazards::AccessMode;

/// A recording that is being made.
pub(super) struct Recorder {
    tasks: Vec<RecordedTask>,
    /// For each datum, whether any of the tasks writes it.
    written: Vec<bool>,
    reports: ReplayReports,
}

/// Where the kernels of a recording report, and under which numbers.
pub(super) struct ReplayReports {
    record: Arc<SharedRecord>,
    /// The numbers start from one.
    numbers: HashMap<Cow<'static, str>, u16>,
}

/// It outlasts the updates of a recording, so that they change no parameter but the program's own.
struct SharedRecord {
    record: ReusedRecord,
    /// The work that last moved a report out of it. The next replay must follow that.
    last_move: Mutex<WorkId>,
}

/// A recording, and where its kernels report.
pub(crate) struct Replayable {
    compiled: CompiledRecording,
    reports: Arc<ReplayReports>,
}

impl Recorder {
    pub(super) fn has_written(&self, datum: usize) -> bool {
        self.written.get(datum) == Some(&true)
    }

    /// The tag for a task's kernels. Past 65,535 different names, it names no task.
    pub(super) fn tag(&mut self, task: &PreparedTask) -> FailureTag {
        let numbers = &mut self.reports.numbers;
        let number = numbers.get(&task.name).copied().or_else(|| {
            let next = u16::try_from(numbers.len() + 1).ok()?;
            numbers.insert(task.name.clone(), next);
            Some(next)
        });
        self.reports.record.record.tag(number.unwrap_or(0))
    }
}

impl ReplayReports {
    pub(super) fn name(&self, number: u16) -> Option<String> {
        let mut all = self.numbers.iter();
        all.find_map(|(name, &known)| (known == number).then(|| name.to_string()))
    }
}

impl Engine {
    pub(crate) fn is_recording(&self) -> bool {
        self.recorder.is_some()
    }

    /// Keeps the tasks from now on, and runs none. They may be meant to replace those of `previous`.
    pub(crate) fn begin_recording(&mut self, previous: Option<&Replayable>) -> Result<()> {
        if self.is_recording() {
            return Err(Cause::Misuse("a recording cannot be made within another"));
        }
        let record = match previous {
            Some(previous) => Arc::clone(&previous.reports.record),
            None => Arc::new(SharedRecord {
                record: ReusedRecord::new(&self.devices[0].device)?,
                last_move: Mutex::default(),
            }),
        };
        let numbers = HashMap::new();
        self.recorder = Some(Recorder {
            tasks: Vec::new(),
            written: Vec::new(),
            reports: ReplayReports { record, numbers },
        });
        Ok(())
    }

    /// Adds a prepared task to the recording by taking its collected work.
    pub(super) fn record_task(&mut self, task: &PreparedTask, work: &mut Vec<DeferredWork>) {
        let mut exact = Vec::with_capacity(work.len());
        exact.append(work);
        self.keep(RecordedTask {
            task: task.clone(),
            work: Ok(exact),
        });
    }

    /// Adds a task that has failed. Each replay poisons what it would have written.
    pub(super) fn record_failure(&mut self, uses: &[DataUse], poison: Poison) {
        let task = PreparedTask {
            uses: uses.to_vec(),
            ..PreparedTask::default()
        };
        let work = Err(poison);
        self.keep(RecordedTask { task, work });
    }

    /// Keeps a task's data, and so its addresses, until [`Engine::release_recording`].
    fn keep(&mut self, recorded: RecordedTask) {
        if let Some(recorder) = &mut self.recorder {
            recorder.written.resize(self.data.indices().end, false);
            for using in &recorded.task.uses {
                self.data[using.datum].references += 1;
                recorder.written[using.datum] |= using.mode.writes;
            }
            recorder.tasks.push(recorded);
        }
    }

    /// Ends the recording. It takes the place of `previous`, and its graph if that has the same shape.
    pub(crate) fn end_recording(&mut self, previous: Option<Replayable>) -> Option<Replayable> {
        let Recorder { tasks, reports, .. } = self.recorder.take()?;
        if let Some(previous) = &previous {
            self.release_recording(previous);
        }
        let device = tasks.first().map_or(0, |first| first.task.device);
        let compiled = CompiledRecording::new(
            tasks,
            previous.map(|previous| previous.compiled),
            &self.devices[device].device,
            &self.options,
            &mut self.stats,
        );
        let reports = Arc::new(reports);
        Some(Replayable { compiled, reports })
    }

    pub(crate) fn release_recording(&mut self, recording: &Replayable) {
        let tasks = recording.compiled.tasks();
        for using in tasks.iter().flat_map(|recorded| &recorded.task.uses) {
            self.release(using.datum);
        }
    }

    pub(crate) fn replay(&mut self, recording: &Replayable) {
        self.flush();
        self.trim_journal_if_due();
        let Replayable { compiled, reports } = recording;
        let mut open = OpenTask::default();
        let last_move = *reports.record.last_move.lock();
        if let Some((task, graph)) = compiled.as_one_graph()
            && let Ok(slot) = self.open_after(task, &mut open, last_move)
        {
            // SAFETY: the task has every use of the graph's tasks.
            let outcome = unsafe { launch_graph(graph, self.streams.stream(slot)) };
            self.stats.graph_launches += 1;
            let work = self.close(task, &mut open, outcome.map_err(Cause::from));
            return self.watch_replay([task].into_iter(), work.into_iter().collect(), reports);
        }
        let tasks = compiled.tasks();
        let watched_together = if self.options.stepwise {
            1
        } else {
            tasks.len()
        };
        for tasks in tasks.chunks(watched_together.max(1)) {
            let last_move = *reports.record.last_move.lock();
            let mut launched = WorkIds::new();
            for RecordedTask { task, work } in tasks {
                match work {
                    Ok(work) => launched.extend(self.launch_now(task, work, last_move)),
                    Err(poison) => self.data.poison_written(&task.uses, poison),
                }
            }
            let tasks = tasks.iter().map(|recorded| &recorded.task);
            self.watch_replay(tasks, launched, reports);
        }
    }

    /// Moves the report of replayed tasks, which were queued as `launched`, to a record of their own.
    /// That move then counts as the last writer of all that they write.
    fn watch_replay<'a>(
        &mut self,
        tasks: impl Iterator<Item = &'a PreparedTask>,
        launched: WorkIds,
        reports: &Arc<ReplayReports>,
    ) {
        let Some(last) = launched.last() else {
            return;
        };
        let written = tasks.flat_map(|task| &task.uses).filter(|u| u.mode.writes);
        let update = |using: &DataUse| DataUse::of(using.datum, AccessMode::READ_WRITE);
        let uses: Vec<_> = written.map(update).collect();
        let mut queue_move = || -> Result<()> {
            let after = self.data.predecessors(&uses).chain(launched.clone());
            self.streams.follow(last.slot, after)?;
            let tag = self.monitor.next_tag()?;
            let stream = self.streams.stream(last.slot);
            // SAFETY: the stream follows this replay, the next will follow `last_move`, and the tag is
            // watched until this work has finished.
            unsafe { reports.record.record.move_report(stream, tag)? };
            let work = self.streams.note_work(last.slot);
            *reports.record.last_move.lock() = work;
            for using in &uses {
                self.data[using.datum].follow_earlier_work(work);
            }
            self.journal.push("".into(), &uses);
            self.journal
                .watch(work, Source::Replay(tag, Arc::clone(reports)));
            self.wait_if_stepwise(Some(work))
        };
        if let Err(cause) = queue_move() {
            // Nothing will tell whether its kernels panicked, so it fails. The next replay must not.
            let last_move = *reports.record.last_move.lock();
            match self.streams.wait(launched.into_iter().chain([last_move])) {
                // SAFETY: this replay has finished, and it followed all the earlier ones.
                Ok(()) => unsafe { reports.record.record.clear() },
                Err(_) => self.unwatched_replays.push(Arc::clone(reports)),
            }
            self.refuse("a recorded flow", &uses, cause);
        }
    }
}
