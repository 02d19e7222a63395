//! A task's way through the engine: it is prepared, and then held in the window, opened on a stream,
//! or run on the host.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use anywarp_runtime::raw::{DeferredWork, FailureTag, SchedulerStream};
use anywarp_runtime::{Buffer, Device, Uses};

use super::ids::{StreamSlot, WorkId};
use super::tracer::Timestamp;
use super::{DataUse, Engine};
use crate::error::{Cause, Result};
use crate::hazards::AccessMode;
use crate::{Backend, Place};

/// A task whose data has been located. It has one use for each datum. One value serves task after
/// task, so that none allocates.
#[derive(Clone, Default)]
pub(crate) struct PreparedTask {
    pub(crate) name: Cow<'static, str>,
    /// Its device. A host task uses the streams of the first.
    pub(super) device: usize,
    pub(super) is_on_host: bool,
    pub(super) uses: Vec<DataUse>,
    /// The buffers that its collected work has allocated. The runtime orders them, and frees them.
    pub(crate) temporaries: Vec<Arc<Buffer<u8>>>,
    /// The memory that its kernels may read early. See `early.rs`.
    pub(crate) settled: Vec<Range<u64>>,
    /// Whether its arguments are Rust's: they must not alias, and its kernels can panic.
    pub(crate) is_typed: bool,
    pub(crate) tag: FailureTag,
    /// Whether the tag is its alone. That of a recorded task is shared with the whole recording.
    pub(super) is_watched: bool,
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
        task.settled.clear();
        task.is_on_host = device.is_none();
        if self.data.has_overdue_write_backs() {
            self.write_back_dropped();
        }
        task.device = device.map_or(Ok(0), |device| self.device_index(device))?;
        self.trim_journal_if_due();
        let can_panic = task.is_typed && !task.is_on_host;
        task.is_watched = can_panic && !self.is_recording();
        if can_panic {
            task.tag = self.next_tag(task)?;
        }
        Ok(())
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
        // A recorded task reads what the data holds when it is replayed.
        if datum.poison.is_some() && mode.reads && self.recorder.is_none() {
            return Err(Cause::Skipped);
        }
        datum.position_in_task = task.uses.len();
        let device = (!task.is_on_host).then_some(task.device);
        let instance = match datum.affine_instance(place, device) {
            Some(instance) => instance,
            None => self.locate(index, place, device)?,
        };
        let using = DataUse {
            datum: index,
            instance,
            mode,
        };
        task.uses.push(using);
        self.note_if_settled(task, using);
        Ok(self.data[index].address(instance))
    }

    /// Orders a stream after the task's predecessors, for the task to queue its work on.
    #[inline]
    pub(crate) fn open(
        &mut self,
        task: &PreparedTask,
        open: &mut OpenTask,
    ) -> Result<&Arc<SchedulerStream>> {
        let slot = self.open_after(task, open, WorkId::default())?;
        Ok(self.streams.scheduler_stream(slot))
    }

    /// Like [`Engine::open`], and the stream follows `also` too.
    pub(super) fn open_after(
        &mut self,
        task: &PreparedTask,
        open: &mut OpenTask,
        also: WorkId,
    ) -> Result<StreamSlot> {
        self.flush();
        self.fetch_all(&task.uses)?;
        let after = || self.data.predecessors(&task.uses);
        let slot = self.streams.choose(task.device, after());
        open.is_serial = self.streams.follow(slot, after().chain([also]))?;
        open.slot = Some(slot);
        self.claim_temporaries(task, slot)?;
        if task.is_on_host {
            for using in &task.uses {
                self.data[using.datum].has_queued_host_work = true;
            }
        }
        self.start_span(open)?;
        Ok(slot)
    }

    /// Before a task's work, this orders it after its temporaries' allocation and earlier replays. After the
    /// work, it keeps them from being freed too soon.
    #[inline]
    fn claim_temporaries(&self, task: &PreparedTask, slot: StreamSlot) -> Result<()> {
        let claim = |buffer: &Arc<Buffer<u8>>| {
            self.streams
                .stream(slot)
                .claim(Uses::new().writes(&**buffer))
        };
        Ok(task.temporaries.iter().try_for_each(claim)?)
    }

    /// Blocks until the task's predecessors have finished, so that the host can run it.
    pub(crate) fn open_on_host(&mut self, task: &PreparedTask, open: &mut OpenTask) -> Result<()> {
        if self.is_recording() {
            return Err(Cause::Misuse("a host task cannot be recorded"));
        }
        self.flush();
        self.fetch_all(&task.uses)?;
        self.streams.wait(self.data.predecessors(&task.uses))?;
        self.look_for_panics();
        self.require_unpoisoned(&task.uses)?;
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

    /// Ends an open task, and gives its work unless it ran on the host. Even one that failed may have
    /// queued work, so its uses count in any case.
    pub(crate) fn close(
        &mut self,
        task: &PreparedTask,
        open: &mut OpenTask,
        outcome: Result<()>,
    ) -> Option<WorkId> {
        self.flush();
        let id = open.slot.map(|slot| self.streams.note_work(slot));
        let claimed = open
            .slot
            .map_or(Ok(()), |slot| self.claim_temporaries(task, slot));
        let noted = self.note_end(task, open, id);
        if let Err(cause) = outcome.and(claimed).and(noted) {
            self.abandon(task, cause);
        }
        id
    }

    fn note_end(
        &mut self,
        task: &PreparedTask,
        open: &mut OpenTask,
        id: Option<WorkId>,
    ) -> Result<()> {
        self.note_outcome(task, id);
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
            self.note_single_launch(id, open.is_serial)?;
        }
        if let Some(tracer) = &mut self.tracer
            && let Some(start) = open.start.take()
        {
            let describe = |using: &DataUse| (self.data[using.datum].serial, using.mode);
            let uses = task.uses.iter().map(describe).collect();
            tracer.add_span(Some(&task.name), uses, start, &self.streams)?;
        }
        self.wait_if_stepwise(id)
    }

    #[inline]
    pub(super) fn wait_if_stepwise(&mut self, id: Option<WorkId>) -> Result<()> {
        if self.options.stepwise {
            self.streams.wait(id)?;
            self.look_for_panics();
        }
        Ok(())
    }

    /// Ends a prepared task by taking its collected work. That leaves `work` empty.
    pub(crate) fn submit(&mut self, task: &mut PreparedTask, work: &mut Vec<DeferredWork>) {
        if self.is_recording() {
            self.record_task(task, work);
        } else if let Err(cause) = self.fetch_all(&task.uses) {
            self.abandon(task, cause);
        } else if self.choose_dispatch(task, work) == Dispatch::Immediate {
            self.launch_now(task, work, WorkId::default());
        } else if let Err(cause) = self.hold(task, work) {
            self.abandon(task, cause);
        }
        work.clear();
        task.temporaries.clear();
    }

    fn choose_dispatch(&mut self, task: &PreparedTask, work: &[DeferredWork]) -> Dispatch {
        let options = &self.options;
        let is_one_kernel = matches!(work, [DeferredWork::Launch(l)] if !l.dims().cooperative);
        let is_in_a_burst = || {
            self.window.held_since().is_some()
                || self.last_launch.elapsed() < options.batch_policy.max_batch_delay
        };
        let may_hold = is_one_kernel
            && task.temporaries.is_empty()
            && options.batches()
            && (options.backend == Backend::Graph || is_in_a_burst());
        let dispatch = match may_hold && self.holding_pays(task) {
            true => Dispatch::Held,
            false => Dispatch::Immediate,
        };
        if self.last_dispatch.replace(dispatch) != Some(dispatch) {
            log_dispatch(dispatch);
        }
        dispatch
    }

    /// Launches a task by itself, after its predecessors and `also`. Gives its work, if it had its turn.
    pub(super) fn launch_now(
        &mut self,
        task: &PreparedTask,
        work: &[DeferredWork],
        also: WorkId,
    ) -> Option<WorkId> {
        let mut open = OpenTask::default();
        match self.open_after(task, &mut open, also) {
            Ok(slot) => {
                let outcome = self.queue_work(work, slot);
                self.stats.immediate_tasks += 1;
                self.close(task, &mut open, outcome)
            }
            Err(cause) => {
                self.abandon(task, cause);
                None
            }
        }
    }
}

#[cold]
fn log_dispatch(dispatch: Dispatch) {
    match dispatch {
        Dispatch::Immediate => log::debug!("kernel tasks are now launched at once, one by one"),
        Dispatch::Held => log::debug!("kernel tasks are now held, to be launched in batches"),
    }
}
