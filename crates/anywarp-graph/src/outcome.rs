//! What a program can ask about its tasks while the flow goes on.

use std::pin::Pin;

use bytemuck::Pod;
use parking_lot::MappedMutexGuard;

use crate::access::DependencyList;
use crate::engine::{DataUse, Engine};
use crate::{Cause, Dependencies, Error, Flow, Input};

impl Flow<'_> {
    /// Waits for the tasks that a task with these dependencies would follow. Other tasks go on.
    ///
    /// The error is the failure that poisoned one of the data, with the name of the task that failed
    /// first. [`Flow::finalize`] does not give that failure again.
    pub fn wait(&mut self, dependencies: impl Dependencies) -> Result<(), Error> {
        let uses = self.uses(&dependencies)?;
        self.running_engine()?.outcome_of(&uses, true).map(drop)
    }

    /// Whether [`Flow::wait`] would return at once. This starts any tasks that are held, and does not block.
    pub fn is_ready(&mut self, dependencies: impl Dependencies) -> Result<bool, Error> {
        let uses = self.uses(&dependencies)?;
        self.running_engine()?.outcome_of(&uses, false)
    }

    /// A future that ends when the tasks that [`Flow::wait`] would now wait for have finished. That call
    /// then tells how they turned out. The future does not borrow the flow, which may go on meanwhile.
    pub fn ready(
        &mut self,
        dependencies: impl Dependencies,
    ) -> Result<Pin<Box<dyn Future<Output = ()> + Send>>, Error> {
        let uses = self.uses(&dependencies)?;
        let events = self.running_engine()?.events_before(&uses)?;
        let context = self.context.clone();
        Ok(Box::pin(async move {
            for (work, event) in events {
                // A failure shows again at the next wait.
                if event.await.is_ok()
                    && let Some(mut engine) = context.engine()
                {
                    engine.note_finished(work);
                }
            }
        }))
    }

    /// A copy of the contents, once the tasks that write them have finished. It fails as [`Flow::wait`] does.
    pub fn to_host<T: Pod>(&mut self, data: &impl AsRef<Input<T>>) -> Result<Vec<T>, Error> {
        let data = data.as_ref();
        self.wait(data.read())?;
        // If the task fails, the token says why.
        let done = self.token();
        let mut contents = Vec::new();
        let uses = (data.read(), done.write());
        self.task("to_host").host(uses, |(data, ())| {
            contents.try_reserve_exact(data.len())?;
            contents.extend_from_slice(data);
            Ok(())
        });
        self.wait(done.read())?;
        Ok(contents)
    }

    /// Takes the failures that are known so far and that the program has not been given, in the order of
    /// their tasks. This does not block. The flow keeps at most 1,024 such failures.
    pub fn take_errors(&mut self) -> Vec<Error> {
        let engine = self.context.engine();
        engine.map_or_else(Vec::new, |mut engine| engine.take_errors())
    }

    /// Lets later tasks use these data as they are, whether or not the tasks so far turn out to have
    /// failed. This is for data that unrelated requests update in turn, such as a pool of KV blocks. It
    /// does not wait, and the failures are still reported.
    pub fn forget_failures(&mut self, data: impl Dependencies) {
        let forgotten = self.uses(&data).and_then(|uses| {
            let mut engine = self.running_engine()?;
            uses.iter().for_each(|u| engine.forget_failures(u.datum));
            Ok(())
        });
        forgotten.unwrap_or_else(|cause| self.context.fail(None, cause));
    }

    fn uses(&self, dependencies: &impl Dependencies) -> Result<Vec<DataUse>, Cause> {
        let mut list = DependencyList::new();
        dependencies.list(&mut list);
        if !list.iter().all(|each| self.context.owns(each.datum)) {
            return Err(Cause::Misuse("the data is another flow's"));
        }
        let uses = list.iter().map(|d| DataUse::of(d.datum.index, d.mode));
        Ok(uses.collect())
    }

    fn running_engine(&self) -> Result<MappedMutexGuard<'_, Engine>, Cause> {
        let engine = self.context.engine().filter(|e| !e.is_recording());
        engine.ok_or(Cause::Misuse("a recording can hold only tasks"))
    }
}
