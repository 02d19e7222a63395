//! Tasks that are recorded once, and replayed many times.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::engine::Replayable;
use crate::raw::Context;
use crate::{Cause, Flow};

const FOREIGN: &str =
    "a recording can be used only in its own flow, and outside any other recording";

/// Tasks that [`Flow::replay`] can run many times.
pub struct Recording<'a> {
    context: Context,
    tasks: Option<Replayable>,
    borrows: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl<'a> Flow<'a> {
    /// Keeps the tasks that `tasks` submits, without running them. Their closures are called once,
    /// now. The recording keeps its data alive.
    pub fn record(&mut self, tasks: impl FnOnce(&mut Self)) -> Recording<'a> {
        let mut recording = Recording {
            context: self.context.clone(),
            tasks: None,
            borrows: PhantomData,
        };
        self.update(&mut recording, tasks);
        recording
    }

    /// Replaces a recording's tasks with those that `tasks` submits. Replays so far are not affected.
    ///
    /// This is how a recording gets new scalar arguments, grids or data. If the tasks depend on each
    /// other as before, the recording keeps its CUDA graph, and only the launches that differ are changed.
    pub fn update(&mut self, recording: &mut Recording<'a>, tasks: impl FnOnce(&mut Self)) {
        let context = &recording.context;
        let begun = match self.context.is(context) {
            true => context
                .engine()
                .map(|mut e| e.begin_recording(recording.tasks.as_ref())),
            false => Some(Err(Cause::Misuse(FOREIGN))),
        };
        if let Some(Err(cause)) = begun {
            return self.context.fail(None, cause);
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| tasks(self)));
        // The closure may have swapped the flow for another, so this goes by the recording's context.
        let previous = recording.tasks.take();
        recording.tasks = context.engine().and_then(|mut e| e.end_recording(previous));
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }

    /// Runs a recording's tasks at this point of the flow, on what their data holds by then.
    pub fn replay(&mut self, recording: &Recording<'a>) {
        if !self.context.is(&recording.context) || self.is_recording() {
            self.context.fail(None, Cause::Misuse(FOREIGN));
        } else if let Some(mut engine) = self.context.engine()
            && let Some(tasks) = &recording.tasks
        {
            engine.replay(tasks);
        }
    }

    pub(crate) fn is_recording(&self) -> bool {
        self.context.engine().is_some_and(|e| e.is_recording())
    }
}

impl Drop for Recording<'_> {
    fn drop(&mut self) {
        if let Some(mut engine) = self.context.engine()
            && let Some(tasks) = &self.tasks
        {
            engine.release_recording(tasks);
        }
    }
}
