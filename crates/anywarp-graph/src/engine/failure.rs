//! Failures, and what each keeps from running.
//!
//! A task that fails on the host spoils the data that it writes, and tasks that use spoilt data are
//! skipped. A kernel's panic is heard of later, and hides any that follow it. Nothing queued since
//! can be trusted then, so the whole flow halts.

use anywarp_runtime::raw::FailureTag;
use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::atomic::Ordering;

use super::{Engine, Job, Use};
use crate::error::{Cause, Error, Result};

/// After this many new names, a flow waits for its tasks, so that it can forget theirs.
const MOST_NAMES: usize = 1 << 14;

/// The names of the tasks whose kernels may yet panic, each with the number that stands for it.
#[derive(Default)]
pub(super) struct Names {
    /// Numbers are dense, and start from one.
    numbers: HashMap<Cow<'static, str>, u16>,
    latest: Option<(&'static str, u16)>,
    /// How many recorded tasks there are, and a number that is as high as any of theirs.
    recorded: usize,
    kept: usize,
}

impl Names {
    /// Gives zero if recordings have taken all the numbers.
    fn number(&mut self, Job { name, .. }: &Job) -> u16 {
        let number = self.numbers.get(name).copied().or_else(|| {
            let next = u16::try_from(self.numbers.len() + 1).ok()?;
            self.numbers.insert(name.clone(), next);
            Some(next)
        });
        if let (Cow::Borrowed(name), Some(number)) = (name, number) {
            self.latest = Some((name, number));
        }
        number.unwrap_or(0)
    }

    fn name(&self, number: u16) -> Option<String> {
        let mut all = self.numbers.iter();
        all.find_map(|(name, &known)| (known == number).then(|| name.to_string()))
    }

    pub(super) fn add_recorded(&mut self) {
        self.recorded += 1;
        self.kept = self.numbers.len();
    }

    pub(super) fn remove_recorded(&mut self, tasks: usize) {
        self.recorded -= tasks;
        if self.recorded == 0 {
            self.kept = 0;
        }
    }
}

impl Engine {
    /// The tag under which a job's kernels should report a panic.
    #[inline]
    pub(super) fn tag(&mut self, job: &Job) -> Result<FailureTag> {
        match self.names.latest {
            Some((name, number)) if std::ptr::eq(name, &*job.name) => Ok(self.watch.tag(number)),
            _ => self.new_tag(job),
        }
    }

    fn new_tag(&mut self, job: &Job) -> Result<FailureTag> {
        if self.names.numbers.len() >= self.names.kept + MOST_NAMES {
            self.settle()?;
            let Names { numbers, kept, .. } = &mut self.names;
            numbers.retain(|_, number| usize::from(*number) <= *kept);
            self.names.latest = None;
        }
        self.can_panic = true;
        Ok(self.watch.tag(self.names.number(job)))
    }

    /// Fails if a kernel is known to have panicked. Call it after a wait, before trusting results.
    #[inline]
    pub(super) fn listen(&mut self) -> Result<()> {
        let Some((number, error)) = self.watch.failure() else {
            return Ok(());
        };
        if !self.is_halted {
            self.halt(number.and_then(|number| self.names.name(number)), error);
        }
        Err(Cause::Skipped)
    }

    /// Fails a job, and so all that depends on what it writes.
    #[cold]
    pub(crate) fn abandon(&mut self, job: &Job, cause: Cause) {
        // Batched tasks came earlier, and must not see this failure.
        self.flush();
        self.spoil(&job.name, &job.uses, cause);
    }

    pub(super) fn spoil(&mut self, name: &str, uses: &[Use], cause: Cause) {
        let written = uses.iter().filter(|using| using.mode.writes);
        self.spoil_slots(name, written.map(|using| using.slot), cause);
    }

    /// Like [`Engine::abandon`], for a task that was never prepared, and writes these slots.
    #[cold]
    pub(crate) fn refuse(
        &mut self,
        name: &str,
        written: impl Iterator<Item = usize>,
        cause: Cause,
    ) {
        self.flush();
        self.spoil_slots(name, written, cause);
    }

    fn spoil_slots(&mut self, name: &str, slots: impl Iterator<Item = usize>, cause: Cause) {
        slots.for_each(|slot| self.data[slot].is_spoilt = true);
        self.fail(Some(name), cause);
    }

    pub(crate) fn fail(&mut self, task: Option<&str>, cause: Cause) {
        // A fault shows in whichever call comes next, and that may be any later task's.
        self.look_for_fault(task.filter(|_| self.options.stepwise));
        if self.error.is_none() {
            self.keep(task.map(str::to_owned), cause);
        }
    }

    /// Halts the flow if a kernel has panicked, or work has crashed; the latter in `task`'s name.
    pub(super) fn look_for_fault(&mut self, task: Option<&str>) {
        if self.listen().is_ok()
            && !self.is_halted
            && let Err(fault) = self.lanes.check()
        {
            self.halt(task.map(str::to_owned), fault);
        }
    }

    /// This takes the place of a milder failure, after which the other tasks would have run.
    #[cold]
    fn halt(&mut self, task: Option<String>, error: anywarp_runtime::Error) {
        self.is_halted = true;
        self.keep(task, error.into());
    }

    fn keep(&mut self, task: Option<String>, cause: Cause) {
        let cause = Box::new(cause);
        self.error = Some(Error { task, cause });
        self.has_failed.store(true, Ordering::Release);
    }
}
