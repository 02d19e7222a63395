//! How held tasks join the window, and how they go to the device when it is flushed.

use std::mem::take;
use std::time::Instant;

use anywarp_runtime::raw::{DeferredWork, KernelLaunch};

use super::backlog::{GROUP_TASKS, TRIAL_TASKS};
use super::driver::{launch_kernel, launch_work};
use super::failure::Origin;
use super::ids::{StreamSlot, WorkId};
use super::journal::Source;
use super::window::{Batch, Edges, Window};
use super::{Engine, PreparedTask};
use crate::Chaining;
use crate::error::{Error, Result};

impl Engine {
    pub(super) fn hold(
        &mut self,
        task: &mut PreparedTask,
        work: &mut Vec<DeferredWork>,
    ) -> Result<()> {
        let id = match self.window.id_on(task.device) {
            Some(id) => id,
            None => self.open_window(task)?,
        };
        self.streams
            .follow(id.slot, self.data.predecessors(&task.uses))?;
        let highest = self.data.highest_level_before(&task.uses);
        let level = self.window.level_after(highest);
        self.data.note_held(&task.uses, id, level);
        let position = self.journal.push(take(&mut task.name), &task.uses);
        if task.is_watched {
            self.journal.watch(id, Source::Task(task.tag));
        }
        self.window.hold(position, level, work);
        if self.is_small_window_full(task.device) {
            self.flush();
        } else if self.window.len() >= self.options.max_held_tasks() {
            self.flush_full();
        }
        Ok(())
    }

    /// Whether the window is a group or a trial, and has all its tasks.
    #[inline]
    fn is_small_window_full(&self, device: usize) -> bool {
        let policy = &self.options.batch_policy;
        if self.is_one_by_one(device) {
            return self.window.len() >= GROUP_TASKS;
        }
        self.devices[device].backlog.needs_trial()
            && policy.max_time_per_task.is_some()
            && self.window.len() >= TRIAL_TASKS
            && self.window.has_parallelism()
    }

    fn open_window(&mut self, task: &PreparedTask) -> Result<WorkId> {
        // Another device's window may be open, and its flush may poison this task's data.
        self.flush();
        self.fetch_all(&task.uses)?;
        let after = self.data.predecessors(&task.uses);
        let slot = self.streams.choose(task.device, after);
        let id = self.streams.reserve_work(slot);
        self.window.open(id);
        Ok(id)
    }

    /// When the oldest held task came, if any task is held.
    #[inline]
    pub(crate) fn held_since(&self) -> Option<Instant> {
        self.window.held_since()
    }

    /// Launches all the held tasks.
    #[inline]
    pub(crate) fn flush(&mut self) {
        if let Some(window) = self.window.close() {
            self.window.replace_last_full(None);
            self.launch_window(window.id, false);
        }
    }

    /// If the device finished the last full window while this one filled, it keeps up with the host.
    fn flush_full(&mut self) {
        let Some(window) = self.window.close() else {
            return;
        };
        let pause = window.since.duration_since(self.last_launch);
        let previous = self.window.replace_last_full(Some(window.id));
        let keeps_up = pause < self.options.batch_policy.max_batch_delay
            && previous.is_some_and(|id| matches!(self.streams.has_finished(id), Ok(true)));
        self.launch_window(window.id, keeps_up);
        // A failure here shows again at the next wait.
        let _ = self.streams.record_event(window.id);
    }

    fn launch_window(&mut self, id: WorkId, keeps_up: bool) {
        let slot = id.slot;
        let policy = self.options.batch_policy;
        let chains_levels = match policy.chaining {
            Chaining::WhileDeviceKeepsUp => keeps_up,
            Chaining::Always => true,
            Chaining::Never => false,
        };
        // Levels of one task have nothing to overlap, so they are chained in any case.
        let narrow = match chains_levels {
            true => policy.max_narrow_level,
            false => 1,
        };
        let mut window = take(&mut self.window);
        let count = window.len();
        log::debug!("launching {count} held tasks; narrow levels are chained: {chains_levels}");
        self.stats.held_tasks += count as u64;
        self.stats.chained_flushes += u64::from(chains_levels);
        window.sort();
        let mut has_failed = false;
        let chains = self.most_chains(slot.device());
        let batches = window.batches(narrow, chains, policy.max_graph_kernels);
        batches.for_each(|batch| {
            let launches = batch.tasks.iter().map(|task| window.launch(task));
            has_failed = has_failed || !self.launch_batch(launches, batch.edges, slot);
            if has_failed {
                self.launch_one_by_one(&window, &batch, slot);
            }
        });
        self.streams.end_reservation();
        if window.has_parallelism() {
            self.note_parallel_window(id, count);
        }
        window.clear().for_each(|datum| self.free(datum));
        self.window = window;
        self.last_launch = Instant::now();
    }

    /// Queues the work of one task that is not held.
    pub(super) fn queue_work(&mut self, work: &[DeferredWork], slot: StreamSlot) -> Result<()> {
        if let [DeferredWork::Launch(launch)] = work
            && self.prefers_single_graphs(slot.device())
            && !launch.dims().cooperative
            && !launch.starts_early()
            && self.launch_batch([launch].into_iter(), Edges::Chains(1), slot)
        {
            return Ok(());
        }
        let stream = self.streams.stream(slot);
        Ok(work
            .iter()
            .try_for_each(|piece| launch_work(piece, stream))?)
    }

    /// Gives whether the batch was queued. If not, none of it was.
    fn launch_batch<'a>(
        &mut self,
        launches: impl ExactSizeIterator<Item = &'a KernelLaunch>,
        edges: Edges,
        slot: StreamSlot,
    ) -> bool {
        let stream = self.streams.stream(slot);
        // The launches of one graph run one after another, so each stream needs its own for small batches.
        let copy = self
            .is_one_by_one(slot.device())
            .then_some(slot.index_on_device());
        let graphs = &mut self.devices[slot.device()].graphs;
        let launched = graphs.launch(launches, edges, copy, stream, &mut self.stats);
        launched.is_ok()
    }

    /// Finds which task the driver refuses, and skips those that depend on it.
    #[cold]
    fn launch_one_by_one(&mut self, window: &Window, batch: &Batch<'_>, slot: StreamSlot) {
        log::debug!("a batch was refused, so held tasks are launched one by one");
        for task in batch.tasks {
            let position = window.position(task);
            if !self.journal.has_failed(position)
                && let Err(error) = launch_kernel(window.launch(task), self.streams.stream(slot))
            {
                let error = Error::new(Some(self.journal.name(position)), error.into());
                self.fail_queued(position, error, Origin::Host);
            }
        }
    }
}
