//! A flow's error, and the names of the tasks that may yet cause one.
//!
//! A failure that the host sees at once, such as a refused launch, poisons the data that the task
//! writes. Tasks that use poisoned data are skipped, and the others run. A kernel's panic or fault
//! is seen only later, and hides any that follow it. Nothing queued since then can be trusted, so
//! the whole flow *halts*.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anywarp_runtime::raw::{FailureMonitor, FailureTag};
use anywarp_runtime::{Device, Stream};

use super::PreparedTask;
use super::streams::StreamPool;
use crate::error::{Cause, Error, Result};

/// After this many new names, a flow waits for its tasks, so that it can forget their names.
const MAX_TASK_NAMES: usize = 1 << 14;

pub(crate) struct Failures {
    monitor: FailureMonitor,
    /// Whether there has been a task, or an input, with a kernel that can panic.
    can_panic: bool,
    /// Whether the flow waits for each task, so that a fault is the latest task's.
    is_stepwise: bool,
    names: TaskNames,
    is_halted: bool,
    error: Option<Error>,
    /// Whether there is an error. It can be read without locking the engine.
    has_failed: Arc<AtomicBool>,
}

/// A kernel reports its panic under a number, which stands for its task's name.
#[derive(Default)]
struct TaskNames {
    /// The numbers are consecutive, and start from one.
    numbers: HashMap<Cow<'static, str>, u16>,
    /// The last literal name, which the next task is likely to have too.
    latest: Option<(&'static str, u16)>,
    recorded_tasks: usize,
    /// Numbers up to this one may be in a live recording, so they are not forgotten.
    highest_recorded: usize,
}

impl Failures {
    pub(super) fn new(device: &Device, is_stepwise: bool) -> Result<Self> {
        Ok(Self {
            monitor: FailureMonitor::new(device)?,
            can_panic: false,
            is_stepwise,
            names: TaskNames::default(),
            is_halted: false,
            error: None,
            has_failed: Arc::default(),
        })
    }

    pub(super) fn monitor(&self) -> &FailureMonitor {
        &self.monitor
    }

    pub(super) fn can_panic(&self) -> bool {
        self.can_panic
    }

    pub(crate) fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    /// A flag that is set once there is an error.
    pub(crate) fn flag(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.has_failed)
    }

    /// Also watches the kernels outside the flow that `stream` has waited for.
    pub(super) fn inherit_from(&mut self, stream: &Stream) {
        self.can_panic |= self.monitor.follow(stream);
    }

    /// The tag for a task's kernels, if its name is the same literal as the last task's.
    #[inline]
    pub(super) fn repeated_tag(&self, task: &PreparedTask) -> Option<FailureTag> {
        let (name, number) = self.names.latest?;
        std::ptr::eq(name, &*task.name).then(|| self.monitor.tag(number))
    }

    /// The tag for a task's kernels. It names no task if recordings have taken all the numbers.
    pub(super) fn tag(&mut self, task: &PreparedTask) -> FailureTag {
        self.can_panic = true;
        self.monitor.tag(self.names.number(task).unwrap_or(0))
    }

    pub(super) fn has_too_many_names(&self) -> bool {
        self.names.numbers.len() >= self.names.highest_recorded + MAX_TASK_NAMES
    }

    /// Forgets the names that no recording needs. All tasks must have finished.
    pub(super) fn forget_names(&mut self) {
        let names = &mut self.names;
        let is_recorded = |number: u16| usize::from(number) <= names.highest_recorded;
        names.numbers.retain(|_, number| is_recorded(*number));
        names.latest = None;
    }

    pub(super) fn add_recorded_task(&mut self) {
        self.names.recorded_tasks += 1;
        self.names.highest_recorded = self.names.numbers.len();
    }

    pub(super) fn remove_recorded_tasks(&mut self, count: usize) {
        self.names.recorded_tasks -= count;
        if self.names.recorded_tasks == 0 {
            self.names.highest_recorded = 0;
        }
    }

    /// Fails if a kernel is known to have panicked. Call it after a wait, before trusting results.
    #[inline]
    pub(super) fn check_for_panic(&mut self) -> Result<()> {
        let Some((number, error)) = self.monitor.failure() else {
            return Ok(());
        };
        if !self.is_halted {
            self.halt(number.and_then(|number| self.names.name(number)), error);
        }
        Err(Cause::Skipped)
    }

    /// Halts the flow if a kernel has panicked or faulted. A fault is reported as `task`'s.
    pub(super) fn check_for_fault(&mut self, task: Option<&str>, streams: &StreamPool) {
        if self.check_for_panic().is_ok()
            && !self.is_halted
            && let Err(fault) = streams.check_for_fault()
        {
            self.halt(task.map(str::to_owned), fault);
        }
    }

    /// Makes a failure the flow's error, unless there is one already.
    pub(super) fn report(&mut self, task: Option<&str>, cause: Cause, streams: &StreamPool) {
        // A kernel's fault makes whichever driver call comes next fail, so it may be the real cause.
        self.check_for_fault(task.filter(|_| self.is_stepwise), streams);
        if self.error.is_none() {
            self.set_error(task.map(str::to_owned), cause);
        }
    }

    /// This replaces an earlier, milder error, which would not explain why the other tasks stopped.
    #[cold]
    fn halt(&mut self, task: Option<String>, error: anywarp_runtime::Error) {
        self.is_halted = true;
        self.set_error(task, error.into());
    }

    fn set_error(&mut self, task: Option<String>, cause: Cause) {
        let cause = Box::new(cause);
        self.error = Some(Error { task, cause });
        self.has_failed.store(true, Ordering::Release);
    }

    /// Takes the error for the program, so that the runtime does not report the same panic again.
    pub(super) fn take_error(&mut self) -> Option<Error> {
        self.monitor.acknowledge();
        self.error.take()
    }

    /// Leaves allocated the memory that kernels report to, since some may still be running.
    pub(super) fn leak(&mut self) {
        self.monitor.leak();
    }
}

impl TaskNames {
    fn number(&mut self, task: &PreparedTask) -> Option<u16> {
        let number = self.numbers.get(&task.name).copied().or_else(|| {
            let next = u16::try_from(self.numbers.len() + 1).ok()?;
            self.numbers.insert(task.name.clone(), next);
            Some(next)
        })?;
        if let Cow::Borrowed(name) = task.name {
            self.latest = Some((name, number));
        }
        Some(number)
    }

    fn name(&self, number: u16) -> Option<String> {
        let mut all = self.numbers.iter();
        all.find_map(|(name, &known)| (known == number).then(|| name.to_string()))
    }
}
