//! A task's way through the engine: it is prepared, and then held in the window, opened on a stream,
//! or run on the host.

use std::borrow::Cow;
use std::mem::take;
use std::sync::Arc;
use std::time::Instant;

use anywarp_runtime::Device;
use anywarp_runtime::raw::{DeferredWork, FailureTag, SchedulerStream};

use super::driver::{launch_graph, launch_kernel, launch_work};
use super::ids::{StreamSlot, WorkId};
use super::tracer::Timestamp;
use super::window::{Batch, Window};
use super::{CompiledRecording, DataUse, Engine, RecordedTask};
use crate::error::{Cause, Result};
use crate::hazards::AccessMode;
use crate::{Backend, Chaining, Place};

/// A task whose data has been located. It has one use for each datum. One value serves task after
/// task, so that none allocates.
#[derive(Clone, Default)]
pub(crate) struct PreparedTask {
    pub(crate) name: Cow<'static, str>,
    /// Its device. A host task uses the streams of the first.
    pub(super) device: usize,
    pub(super) is_on_host: bool,
    pub(super) uses: Vec<DataUse>,
    /// Whether its arguments are Rust's: they must not alias, and its kernels can panic.
    pub(crate) is_typed: bool,
    pub(crate) tag: FailureTag,
}

/// A task that is queuing its work on a stream, or running on the host.
#[derive(Default)]
pub(crate) struct OpenTask {
    slot: Option<StreamSlot>,
    /// Whether it depends on the work just before it on its stream.
    is_serial: bool,
    /// Set if the flow is traced.
    start: Option<Timestamp>,
}

/// What becomes of a task whose work has been collected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dispatch {
    /// It is launched now, by itself.
    Immediate,
    /// It joins the window.
    Held,
}

impl Engine {
    /// Makes `task`, whose name is set, a task on a device or on the host. Its dependencies come next.
    pub(crate) fn begin(&mut self, task: &mut PreparedTask, device: Option<&Device>) -> Result<()> {
        task.uses.clear();
        task.is_on_host = device.is_none();
        if self.data.has_overdue_write_backs() {
            self.write_back_dropped();
        }
        task.device = device.map_or(Ok(0), |device| self.device_index(device))?;
        if task.is_typed && !task.is_on_host {
            task.tag = match self.failures.repeated_tag(task) {
                Some(tag) => tag,
                None => self.new_tag(task)?,
            };
        }
        self.failures.check_for_panic()
    }

    fn new_tag(&mut self, task: &PreparedTask) -> Result<FailureTag> {
        if self.failures.has_too_many_names() {
            self.synchronize()?;
            self.failures.forget_names();
        }
        Ok(self.failures.tag(task))
    }

    /// Locates datum `index` for one dependency, and gives its address. If the task has named the same
    /// datum already, the two share one instance.
    #[inline]
    pub(crate) fn add_dependency(
        &mut self,
        task: &mut PreparedTask,
        index: usize,
        mode: AccessMode,
        place: &Place,
    ) -> Result<u64> {
        let datum = &mut self.data[index];
        let earlier = task.uses.get_mut(datum.position_in_task);
        if let Some(first) = earlier.filter(|using| using.datum == index) {
            first.mode.reads |= mode.reads;
            first.mode.writes |= mode.writes;
            if task.is_typed && first.mode.writes {
                let advice = "it names data twice and writes it; name it once, with `read_write`";
                return Err(Cause::Misuse(advice));
            }
            return Ok(datum.address(first.instance));
        }
        if datum.is_poisoned {
            return Err(Cause::Skipped);
        }
        datum.position_in_task = task.uses.len();
        let device = (!task.is_on_host).then_some(task.device);
        let instance = match datum.affine_instance(place, device) {
            Some(instance) => instance,
            None => self.locate(index, place, device)?,
        };
        task.uses.push(DataUse {
            datum: index,
            instance,
            mode,
        });
        Ok(self.data[index].address(instance))
    }

    /// Orders a stream after the task's predecessors, for the task to queue its work on.
    pub(crate) fn open(
        &mut self,
        task: &PreparedTask,
        open: &mut OpenTask,
    ) -> Result<&Arc<SchedulerStream>> {
        self.flush();
        self.fetch_all(&task.uses)?;
        let after = || self.data.predecessors(&task.uses);
        let slot = self.streams.choose(task.device, after());
        open.is_serial = self.streams.follow(slot, after())?;
        open.slot = Some(slot);
        if task.is_on_host {
            for using in &task.uses {
                self.data[using.datum].has_queued_host_work = true;
            }
        }
        self.start_span(open)?;
        Ok(self.streams.scheduler_stream(slot))
    }

    /// Blocks until the task's predecessors have finished, so that the host can run it.
    pub(crate) fn open_on_host(&mut self, task: &PreparedTask, open: &mut OpenTask) -> Result<()> {
        self.flush();
        self.fetch_all(&task.uses)?;
        self.streams.wait(self.data.predecessors(&task.uses))?;
        self.failures.check_for_panic()?;
        open.slot = None;
        self.start_span(open)
    }

    #[inline]
    fn start_span(&self, open: &mut OpenTask) -> Result<()> {
        if let Some(tracer) = &self.tracer {
            open.start = Some(tracer.now(open.slot, &self.streams)?);
        }
        Ok(())
    }

    /// Ends an open task. Even one that failed may have queued work, so its uses count in any case.
    pub(crate) fn close(&mut self, task: &PreparedTask, open: &mut OpenTask, outcome: Result<()>) {
        let noted = self.note_end(task, open);
        if let Err(cause) = outcome {
            self.abandon(task, cause);
        } else if let Err(cause) = noted {
            self.abandon(task, cause);
        }
    }

    fn note_end(&mut self, task: &PreparedTask, open: &mut OpenTask) -> Result<()> {
        self.flush();
        let id = open.slot.map(|slot| self.streams.note_work(slot));
        for using in &task.uses {
            // A task that ran on the host has finished, so nothing need wait for its reads.
            if id.is_some() || using.mode.writes {
                self.data[using.datum].note_use(using.instance, using.mode, id.unwrap_or_default());
            }
        }
        let before = std::mem::replace(&mut self.last_launch, Instant::now());
        if self.last_launch - before > self.options.batch_policy.max_batch_delay {
            self.streams.reset_pace();
        }
        if let Some(id) = id {
            self.streams.note_launch(id, open.is_serial)?;
        }
        if let Some(tracer) = &mut self.tracer
            && let Some(start) = open.start.take()
        {
            let describe = |using: &DataUse| (self.data[using.datum].serial, using.mode);
            let uses = task.uses.iter().map(describe).collect();
            tracer.add_span(Some(&task.name), uses, start, &self.streams)?;
        }
        if self.options.stepwise {
            self.streams.wait(id)?;
        }
        Ok(())
    }

    /// Fails a prepared task, and so all that depends on what it writes.
    #[cold]
    pub(crate) fn abandon(&mut self, task: &PreparedTask, cause: Cause) {
        self.refuse(&task.name, written(&task.uses), cause);
    }

    /// Like [`Engine::abandon`], for a task that could not be prepared.
    #[cold]
    pub(crate) fn refuse(
        &mut self,
        name: &str,
        written: impl Iterator<Item = usize>,
        cause: Cause,
    ) {
        // The held tasks came earlier, and must not see this failure.
        self.flush();
        self.poison(name, written, cause);
    }

    fn poison(&mut self, task: &str, written: impl Iterator<Item = usize>, cause: Cause) {
        written.for_each(|datum| self.data[datum].is_poisoned = true);
        self.fail(Some(task), cause);
    }

    /// Ends a prepared task by taking its collected work. That leaves `work` empty.
    pub(crate) fn submit(&mut self, task: &mut PreparedTask, work: &mut Vec<DeferredWork>) {
        if let Err(cause) = self.fetch_all(&task.uses) {
            self.abandon(task, cause);
        } else if self.choose_dispatch(work) == Dispatch::Immediate {
            self.launch_now(task, work);
        } else if let Err(cause) = self.hold(task, work) {
            self.abandon(task, cause);
        }
        work.clear();
    }

    fn choose_dispatch(&mut self, work: &[DeferredWork]) -> Dispatch {
        let options = &self.options;
        let is_one_kernel = matches!(work, [DeferredWork::Launch(l)] if !l.dims().cooperative);
        let is_in_a_burst = || {
            self.window.held_since().is_some()
                || self.last_launch.elapsed() < options.batch_policy.max_batch_delay
        };
        let may_hold = is_one_kernel
            && options.batches()
            && (options.backend == Backend::Graph || is_in_a_burst());
        let dispatch = match may_hold {
            true => Dispatch::Held,
            false => Dispatch::Immediate,
        };
        if self.last_dispatch.replace(dispatch) != Some(dispatch) {
            log_dispatch(dispatch);
        }
        dispatch
    }

    fn launch_now(&mut self, task: &PreparedTask, work: &[DeferredWork]) {
        let mut open = OpenTask::default();
        match self.open(task, &mut open) {
            Ok(stream) => {
                let outcome = work
                    .iter()
                    .try_for_each(|w| launch_work(w, stream.stream()));
                self.stats.immediate_tasks += 1;
                self.close(task, &mut open, outcome.map_err(Cause::from));
            }
            Err(cause) => self.abandon(task, cause),
        }
    }

    fn hold(&mut self, task: &mut PreparedTask, work: &mut Vec<DeferredWork>) -> Result<()> {
        let id = match self.window.id_on(task.device) {
            Some(id) => id,
            None => self.open_window(task)?,
        };
        self.streams
            .follow(id.slot, self.data.predecessors(&task.uses))?;
        let highest = self.data.highest_level_before(&task.uses);
        let level = self.window.level_after(highest);
        self.data.note_held(&task.uses, id, level);
        self.window.hold(task, level, work);
        if self.window.len() >= self.options.max_held_tasks() {
            self.flush_full();
        }
        Ok(())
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
            self.launch_window(window.id.slot, false);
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
        self.launch_window(window.id.slot, keeps_up);
        // A failure here shows again at the next wait.
        let _ = self.streams.record_event(window.id);
    }

    fn launch_window(&mut self, slot: StreamSlot, keeps_up: bool) {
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
        if self.failures.check_for_panic().is_ok() {
            let count = window.len();
            log::debug!("launching {count} held tasks; narrow levels are chained: {chains_levels}");
            self.stats.held_tasks += count as u64;
            self.stats.chained_flushes += u64::from(chains_levels);
            window.sort();
            let mut has_failed = false;
            window.batches(narrow, policy).for_each(|batch| {
                has_failed = has_failed || !self.launch_batch(&window, &batch, slot);
                if has_failed {
                    self.launch_one_by_one(&window, &batch, slot);
                }
            });
        }
        self.streams.end_reservation();
        window.clear().for_each(|datum| self.free(datum));
        self.window = window;
        self.last_launch = Instant::now();
    }

    /// Gives whether the batch was queued. If not, none of it was.
    fn launch_batch(&mut self, window: &Window, batch: &Batch<'_>, slot: StreamSlot) -> bool {
        let launches = batch.tasks.iter().map(|task| window.launch(task));
        let stream = self.streams.stream(slot);
        let graphs = &mut self.devices[slot.device()].graphs;
        let launched = graphs.launch(launches, batch.chains, stream, &mut self.stats);
        launched.is_ok()
    }

    /// Finds which task the driver refuses, and skips those that depend on it.
    #[cold]
    fn launch_one_by_one(&mut self, window: &Window, batch: &Batch<'_>, slot: StreamSlot) {
        log::debug!("a batch was refused, so held tasks are launched one by one");
        for task in batch.tasks {
            let uses = window.uses(task);
            let stream = self.streams.stream(slot);
            let outcome = match self.data.is_any_poisoned(uses) {
                true => Err(Cause::Skipped),
                false => launch_kernel(window.launch(task), stream).map_err(Cause::from),
            };
            outcome.unwrap_or_else(|cause| self.poison(window.name(task), written(uses), cause));
        }
    }

    /// Keeps a task's data, and so its addresses, until [`Engine::release_recording`].
    pub(crate) fn retain_for_recording(&mut self, task: &PreparedTask) {
        for using in &task.uses {
            self.data[using.datum].references += 1;
        }
        self.failures.add_recorded_task();
    }

    pub(crate) fn compile(&mut self, tasks: Vec<RecordedTask>) -> CompiledRecording {
        let device = tasks.first().map_or(0, |first| first.task.device);
        let device = &self.devices[device].device;
        CompiledRecording::new(tasks, device, &self.options, &mut self.stats)
    }

    pub(crate) fn replay(&mut self, recording: &CompiledRecording) {
        self.flush();
        if self.failures.check_for_panic().is_err() {
            return;
        }
        let mut open = OpenTask::default();
        if let Some((task, graph)) = recording.as_one_graph()
            && !self.data.is_any_poisoned(&task.uses)
            && let Ok(stream) = self.open(task, &mut open)
        {
            // SAFETY: the task has every use of the graph's tasks.
            let outcome = unsafe { launch_graph(graph, stream.stream()) };
            self.stats.graph_launches += 1;
            return self.close(task, &mut open, outcome.map_err(Cause::from));
        }
        for recorded in recording.tasks() {
            match self.failures.check_for_panic() {
                Ok(()) => self.launch_now(&recorded.task, &recorded.work),
                Err(_) => break,
            }
        }
    }

    pub(crate) fn release_recording(&mut self, recording: &CompiledRecording) {
        let tasks = recording.tasks();
        for using in tasks.iter().flat_map(|recorded| &recorded.task.uses) {
            self.release(using.datum);
        }
        self.failures.remove_recorded_tasks(tasks.len());
    }
}

fn written(uses: &[DataUse]) -> impl Iterator<Item = usize> {
    let writes = uses.iter().filter(|using| using.mode.writes);
    writes.map(|using| using.datum)
}

#[cold]
fn log_dispatch(dispatch: Dispatch) {
    match dispatch {
        Dispatch::Immediate => log::debug!("kernel tasks are now launched at once, one by one"),
        Dispatch::Held => log::debug!("kernel tasks are now held, to be launched in batches"),
    }
}
