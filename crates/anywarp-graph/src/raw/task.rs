//! A task without types: its dependencies, and the calls that take it through a flow.

use std::borrow::Cow;
use std::sync::Arc;

use anywarp_runtime::Device;
use anywarp_runtime::raw::{DeferredWork, SchedulerStream};

use super::{AccessMode, Context, Datum};
use crate::engine::{DataUse, Engine, OpenTask, PreparedTask};
use crate::{Backend, Cause, Place};

/// One of a task's dependencies.
#[derive(Clone, Copy)]
pub struct Dependency<'a> {
    /// The data.
    pub datum: &'a Datum,
    /// What the task does with it.
    pub mode: AccessMode,
    /// Where the task wants it.
    pub place: &'a Place,
}

/// A task on its way through a flow. Use one value for task after task, and none allocates.
#[derive(Default)]
pub struct Task {
    pub(crate) prepared: PreparedTask,
    pub(crate) open: OpenTask,
    addresses: Vec<u64>,
    stream: Option<Arc<SchedulerStream>>,
}

impl Task {
    /// Names it in errors and traces.
    #[inline]
    pub fn set_name(&mut self, name: Cow<'static, str>) {
        self.prepared.name = name;
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.prepared.name
    }

    /// Once it is prepared, an address for each dependency. Data of no bytes has zero.
    #[inline]
    pub fn addresses(&self) -> &[u64] {
        &self.addresses
    }

    /// The stream that it was last opened on.
    #[inline]
    pub fn stream(&self) -> Option<&SchedulerStream> {
        self.stream.as_deref()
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
        dependencies: impl Iterator<Item = Dependency<'a>> + Clone,
    ) -> bool {
        let engine = self.engine();
        engine.is_some_and(|mut engine| self.prepare_in(&mut engine, task, device, dependencies))
    }

    /// Like [`Context::prepare`], and also gives the task a [`Task::stream`] that follows all that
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
        dependencies: impl Iterator<Item = Dependency<'a>> + Clone,
    ) -> bool {
        let Some(mut engine) = self.engine() else {
            return false;
        };
        if !self.prepare_in(&mut engine, task, device, dependencies) {
            return false;
        }
        match engine.open(&task.prepared, &mut task.open) {
            Ok(stream) => {
                if !task
                    .stream
                    .as_ref()
                    .is_some_and(|last| Arc::ptr_eq(last, stream))
                {
                    task.stream = Some(Arc::clone(stream));
                }
                true
            }
            Err(cause) => {
                engine.abandon(&task.prepared, cause);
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
        dependencies: impl Iterator<Item = Dependency<'a>> + Clone,
    ) -> bool {
        let is_ours = |dependency: &Dependency<'_>| self.owns(dependency.datum);
        let mut locate = || {
            task.addresses.clear();
            engine.begin(&mut task.prepared, device)?;
            for dependency in dependencies.clone() {
                if !is_ours(&dependency) {
                    return Err(Cause::Misuse("it uses another flow's data"));
                }
                let Dependency { datum, mode, place } = dependency;
                let address =
                    engine.add_dependency(&mut task.prepared, datum.index, mode, place)?;
                task.addresses.push(address);
            }
            Ok(())
        };
        let Err(cause) = locate() else {
            return true;
        };
        let ours = dependencies.filter(is_ours);
        let uses: Vec<_> = ours.map(|d| DataUse::of(d.datum.index, d.mode)).collect();
        engine.refuse(task.name(), &uses, cause);
        false
    }

    /// Fails a prepared task, and so all that depends on what it writes.
    ///
    /// # Safety
    ///
    /// This context must have prepared `task`, and its data must not have been dropped.
    pub unsafe fn abandon(&self, task: &Task, cause: Cause) {
        if let Some(mut engine) = self.engine() {
            engine.abandon(&task.prepared, cause);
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
            engine.close(&task.prepared, &mut task.open, outcome);
        }
    }

    /// Ends a prepared task by emptying `work`. That work may be held, to be launched with
    /// other tasks'.
    ///
    /// # Safety
    ///
    /// As for [`Context::abandon`]. The work must be safe to run on the task's device, at any time
    /// that its dependencies allow.
    #[inline]
    pub unsafe fn submit(&self, task: &mut Task, work: &mut Vec<DeferredWork>) {
        let Some(mut engine) = self.engine() else {
            return work.clear();
        };
        let was_idle = engine.held_since().is_none();
        engine.submit(&mut task.prepared, work);
        if was_idle && self.0.backend == Backend::Streams && engine.held_since().is_some() {
            let mut timer = self.0.timer.lock();
            if timer.is_none() {
                *timer = self.0.idle_timers.take(&self.0);
            }
            match &*timer {
                Some(timer) => timer.wake(),
                None => engine.flush(),
            }
        }
    }
}
