//! A task without types: what it needs, and the calls that take it through a flow.

use std::borrow::Cow;
use std::sync::Arc;

use anywarp_runtime::Device;
use anywarp_runtime::raw::{DeferredWork, SchedulerStream};

use super::{Context, Datum, timer};
use crate::engine::{Engine, Job, Running};
use crate::{Backend, Cause, Place};

/// What a task does with a datum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    /// It needs the contents.
    pub reads: bool,
    /// It changes them.
    pub writes: bool,
}

impl Mode {
    pub(crate) const READ: Self = Self {
        reads: true,
        writes: false,
    };
}

/// One of a task's dependencies.
#[derive(Clone, Copy)]
pub struct Need<'a> {
    /// The data.
    pub datum: &'a Datum,
    /// What the task does with it.
    pub mode: Mode,
    /// Where the task wants it.
    pub place: &'a Place,
}

/// A task on its way through a flow. Use one value for task after task, and none allocates.
#[derive(Default)]
pub struct Task {
    pub(crate) job: Job,
    pub(crate) running: Running,
    addresses: Vec<u64>,
    lease: Option<Arc<SchedulerStream>>,
}

impl Task {
    /// Names it in errors and traces.
    #[inline]
    pub fn set_name(&mut self, name: Cow<'static, str>) {
        self.job.name = name;
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.job.name
    }

    /// Once it is prepared, an address for each need. Data of no bytes has zero.
    #[inline]
    pub fn addresses(&self) -> &[u64] {
        &self.addresses
    }

    /// The stream that it was last opened on.
    #[inline]
    pub fn lease(&self) -> Option<&SchedulerStream> {
        self.lease.as_deref()
    }
}

impl Context {
    /// Begins a task on a device, or on the host, and gives whether it may go on. If not, it has
    /// failed or is skipped.
    #[inline]
    pub fn prepare<'a>(
        &self,
        task: &mut Task,
        device: Option<&Device>,
        needs: impl Iterator<Item = Need<'a>> + Clone,
    ) -> bool {
        let engine = self.engine();
        engine.is_some_and(|mut engine| self.prepare_in(&mut engine, task, device, needs))
    }

    /// Like [`Context::prepare`], and also gives the task a [`Task::lease`] that follows all that
    /// it depends on.
    ///
    /// # Safety
    ///
    /// No task that conflicts with it may begin until it is closed.
    #[inline]
    pub unsafe fn open<'a>(
        &self,
        task: &mut Task,
        device: Option<&Device>,
        needs: impl Iterator<Item = Need<'a>> + Clone,
    ) -> bool {
        let Some(mut engine) = self.engine() else {
            return false;
        };
        if !self.prepare_in(&mut engine, task, device, needs) {
            return false;
        }
        match engine.open(&task.job, &mut task.running) {
            Ok(lane) => {
                let lease = engine.lease(lane);
                if !task.lease.as_ref().is_some_and(|l| Arc::ptr_eq(l, lease)) {
                    task.lease = Some(Arc::clone(lease));
                }
                true
            }
            Err(cause) => {
                engine.abandon(&task.job, cause);
                false
            }
        }
    }

    #[inline]
    fn prepare_in<'a>(
        &self,
        engine: &mut Engine,
        task: &mut Task,
        device: Option<&Device>,
        needs: impl Iterator<Item = Need<'a>> + Clone,
    ) -> bool {
        let is_ours = |need: &Need<'_>| self.owns(need.datum);
        let mut locate = || {
            task.addresses.clear();
            engine.begin(&mut task.job, device)?;
            for need in needs.clone() {
                if !is_ours(&need) {
                    return Err(Cause::Misuse("it uses another flow's data"));
                }
                task.addresses.push(engine.add_need(&mut task.job, need)?);
            }
            Ok(())
        };
        let Err(cause) = locate() else {
            return true;
        };
        let written = needs.filter(|need| need.mode.writes && is_ours(need));
        engine.refuse(task.name(), written.map(|need| need.datum.slot), cause);
        false
    }

    /// Fails a prepared task, and so all that depends on what it writes.
    ///
    /// # Safety
    ///
    /// This context must have prepared `task`, and its data must not have been dropped.
    pub unsafe fn abandon(&self, task: &Task, cause: Cause) {
        if let Some(mut engine) = self.engine() {
            engine.abandon(&task.job, cause);
        }
    }

    /// Ends a task that was opened.
    ///
    /// # Safety
    ///
    /// As for [`Context::abandon`].
    #[inline]
    pub unsafe fn close(&self, task: &mut Task, outcome: Result<(), Cause>) {
        if let Some(mut engine) = self.engine() {
            engine.close(&task.job, &mut task.running, outcome);
        }
    }

    /// Ends a prepared task by taking its work from `steps`. That may be held, to be launched with
    /// other tasks'.
    ///
    /// # Safety
    ///
    /// As for [`Context::abandon`]. The steps must be safe to run on the task's device, at any time
    /// that its needs allow.
    #[inline]
    pub unsafe fn submit(&self, task: &mut Task, steps: &mut Vec<DeferredWork>) {
        let Some(mut engine) = self.engine() else {
            return steps.clear();
        };
        let was_idle = engine.held_since().is_none();
        engine.submit(&mut task.job, steps);
        if was_idle && self.0.backend == Backend::Streams && engine.held_since().is_some() {
            match self.0.timer.get_or_init(|| timer::start(&self.0)) {
                Some(timer) => timer.unpark(),
                None => engine.flush(),
            }
        }
    }
}
