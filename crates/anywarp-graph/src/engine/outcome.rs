//! How tasks turn out: the engine finds their failures, poisons their data, and answers the program's
//! questions about them.
//!
//! Each task of Rust's has a record in which its kernels report a panic. The engine reads those records
//! after it has waited, so the rule is: **after a wait, look for panics before trusting any data.**

use std::collections::VecDeque;

use anywarp_runtime::Event;
use anywarp_runtime::raw::FailureTag;

use super::failure::{Origin, Poison};
use super::ids::WorkId;
use super::journal::{Position, Source, Watched};
use super::streams::Checkpoint;
use super::{DataUse, Engine, PreparedTask};
use crate::error::{Cause, Error, Result};
use crate::hazards::AccessMode;

/// The journal is trimmed whenever it has had this many more entries.
const TRIM_PERIOD: u64 = 1024;

/// What keeps the journal short in a flow that never waits.
#[derive(Default)]
pub(super) struct Trimming {
    /// The journal's end at the last trimming.
    last: Position,
    /// One for each trimming whose work may not have finished, oldest first.
    checkpoints: VecDeque<Checkpoint>,
}

impl Engine {
    /// The tag under which a task's kernels report.
    #[inline]
    pub(super) fn next_tag(&mut self, task: &PreparedTask) -> Result<FailureTag> {
        match &mut self.recorder {
            Some(recorder) => Ok(recorder.tag(task)),
            None => Ok(self.monitor.next_tag()?),
        }
    }

    /// Adds to the journal a task that has been launched by itself, or has run on the host.
    #[inline]
    pub(super) fn note_outcome(&mut self, task: &PreparedTask, work: Option<WorkId>) {
        let watched = work.filter(|_| task.is_watched);
        if watched.is_some() || self.journal.is_watching() {
            self.journal.push(task.name.clone(), &task.uses);
        }
        if let Some(work) = watched {
            self.journal.watch(work, Source::Task(task.tag));
        }
    }

    /// Makes a datum's contents depend on no task so far.
    pub(crate) fn forget_failures(&mut self, datum: usize) {
        self.data[datum].poison = None;
        if self.journal.is_watching() || self.held_since().is_some() {
            let replaced = DataUse::of(datum, AccessMode::WRITE);
            self.journal.push("".into(), &[replaced]);
            self.trim_journal_if_due();
        }
    }

    /// Reports a failure that poisons no data, and gives it.
    #[cold]
    pub(super) fn report(&mut self, task: Option<&str>, cause: Cause) -> Poison {
        // A kernel's fault makes whichever driver call comes next fail, so it may be the real cause.
        self.look_for_fault(task.filter(|_| self.options.stepwise));
        if let Some(fault) = self.failures.fault() {
            return fault.clone();
        }
        let error = Error::new(task, cause);
        self.failures.add(self.journal.end(), error, Origin::Host)
    }

    /// Like [`Engine::report`]. What was skipped has had its cause reported already.
    pub(crate) fn fail(&mut self, task: Option<&str>, cause: Cause) {
        if !matches!(cause, Cause::Skipped) {
            self.report(task, cause);
        }
    }

    pub(super) fn look_for_fault(&mut self, task: Option<&str>) {
        if self.failures.fault().is_none()
            && let Err(fault) = self.streams.check_for_fault()
        {
            self.failures.add_fault(Error::new(task, fault.into()));
        }
    }

    /// Fails a prepared task, and so all that depends on what it writes.
    #[cold]
    pub(crate) fn abandon(&mut self, task: &PreparedTask, cause: Cause) {
        self.refuse(&task.name, &task.uses, cause);
    }

    /// Like [`Engine::abandon`], for a task that could not be prepared.
    #[cold]
    pub(crate) fn refuse(&mut self, name: &str, uses: &[DataUse], cause: Cause) {
        // The held tasks came earlier, and must not see this failure.
        self.flush();
        let poison = match (cause, self.data.first_poison(uses)) {
            (Cause::Skipped, Some(inherited)) => inherited.clone(),
            (cause, _) => self.report(Some(name), cause),
        };
        match self.recorder.is_some() {
            true => self.record_failure(uses, poison),
            false => self.data.poison_written(uses, &poison),
        }
    }

    /// Fails a task that is in the journal, and all that has been queued on its results.
    #[cold]
    pub(super) fn fail_queued(&mut self, position: Position, error: Error, origin: Origin) {
        self.look_for_fault(None);
        let poison = match (self.failures.fault(), &origin) {
            (Some(fault), Origin::Host) => fault.clone(),
            _ => self.failures.add(position, error, origin),
        };
        for datum in self.journal.spread(position) {
            self.data[datum]
                .poison
                .get_or_insert_with(|| poison.clone());
        }
    }

    /// Reads the records of the watched tasks, and stops watching those that are known to have
    /// finished. No task may be held.
    pub(super) fn look_for_panics(&mut self) {
        if !self.journal.is_watching() {
            return;
        }
        // A kernel may panic on what a failed one left for it. Going backwards never finds the second
        // panic without the first.
        let mut found = Vec::new();
        let watched = self.journal.watched();
        for (index, Watched { source, .. }) in watched.iter().enumerate().rev() {
            let failure = match source {
                // SAFETY: a tag is released only once it is no longer watched.
                Source::Task(tag) | Source::Replay(tag, _) => unsafe {
                    self.monitor.take_failure(*tag)
                },
                Source::Input(kernels) => kernels.failure().map(|error| (0, error)),
            };
            found.extend(failure.map(|failure| (index, failure)));
        }
        let has_found_any = !found.is_empty();
        for (index, (number, error)) in found.into_iter().rev() {
            self.fail_watched(index, number, error.into());
        }
        let streams = &self.streams;
        let watched = self.journal.watched();
        watched.retain(|entry| !streams.is_known_finished(entry.work));
        if has_found_any {
            self.acknowledge();
        }
    }

    /// `number` is the one that came with the report.
    #[cold]
    fn fail_watched(&mut self, index: usize, number: u16, cause: Cause) {
        let watched = &mut self.journal.watched()[index];
        let position = watched.position;
        let (task, origin) = match &mut watched.source {
            Source::Task(_) => (Some(self.journal.name(position).to_owned()), Origin::Kernel),
            Source::Replay(_, reports) => (reports.name(number), Origin::Kernel),
            Source::Input(kernels) => (None, Origin::Input(kernels.clone())),
        };
        if !self.journal.has_failed(position) {
            let error = Error::new(task.as_deref(), cause);
            self.fail_queued(position, error, origin);
        }
    }

    /// Once the program has been given every panic, stops the runtime's waits from giving them again.
    fn acknowledge(&mut self) {
        if self.failures.unreported_panic().is_none() && self.monitor.acknowledge() {
            self.streams.cover_all(&self.monitor);
        }
    }

    /// No task may be between its preparation and its end with a tag of its own.
    #[inline]
    pub(super) fn trim_journal_if_due(&mut self) {
        if self.journal.end() - self.trimming.last >= TRIM_PERIOD && self.held_since().is_none() {
            self.trim_journal();
        }
    }

    fn trim_journal(&mut self) {
        self.trimming.last = self.journal.end();
        let checkpoints = &mut self.trimming.checkpoints;
        while checkpoints
            .pop_front_if(|c| self.streams.has_reached(c))
            .is_some()
        {}
        self.look_for_panics();
        if self.journal.is_watching() {
            // Without it, the entries only stay until the next checkpoint.
            self.trimming.checkpoints.extend(self.streams.checkpoint());
        }
        self.journal.trim();
        // SAFETY: a tag that is not watched has had no kernel, or its kernels have finished.
        unsafe { self.monitor.release_before(self.journal.oldest_tag()) };
    }

    /// Whether the tasks that these uses would follow have finished. If it `blocks`, this waits for them.
    /// The error is the failure that poisoned one of the data.
    pub(crate) fn outcome_of(&mut self, uses: &[DataUse], blocks: bool) -> Result<bool, Error> {
        self.flush();
        let after = || self.data.predecessors(uses);
        let streams = &mut self.streams;
        let has_finished = match blocks {
            true => streams.wait(after()).map(|()| true),
            false => after().try_fold(true, |all, id| Ok(streams.has_finished(id)? && all)),
        };
        self.look_for_panics();
        let poison = match has_finished {
            Err(error) => self.report(None, error.into()),
            Ok(has_finished) => {
                match uses.iter().find_map(|u| self.data[u.datum].poison.as_ref()) {
                    Some(poison) => poison.clone(),
                    None => return Ok(has_finished),
                }
            }
        };
        Err(self.take_error(&poison))
    }

    /// Events after the tasks that these uses would follow, each with the work that it comes after.
    pub(crate) fn events_before(&mut self, uses: &[DataUse]) -> Result<Vec<(WorkId, Event)>> {
        self.flush();
        Ok(self.streams.events_after(self.data.predecessors(uses))?)
    }

    pub(crate) fn note_finished(&mut self, work: WorkId) {
        self.streams.note_finished(work);
    }

    /// Gives the program a failure, which it is then not given again unless it asks about the same data.
    pub(super) fn take_error(&mut self, poison: &Poison) -> Error {
        let error = self.failures.take(poison);
        self.acknowledge();
        error
    }

    /// Gives the program every failure that is known by now, and that it has not been given.
    pub(crate) fn take_errors(&mut self) -> Vec<Error> {
        self.flush();
        self.look_for_panics();
        self.look_for_fault(None);
        let errors = self.failures.take_all();
        self.acknowledge();
        errors
    }
}
