//! The three kinds of task, with arguments typed by their access.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anywarp_runtime::raw::{FailureTag, SchedulerStream};
use anywarp_runtime::{Device, Stream};

use crate::access::DependencyList;
use crate::{BoxError, Cause, Dependencies, Flow, Place, raw};

/// A task that has a name, and still lacks its dependencies and its work.
///
/// Its closure is called before the method that takes it returns, unless the task depends on one
/// that has failed. An error or a panic in it comes back from [`Flow::wait`] or [`Flow::finalize`].
#[must_use]
pub struct Task<'f, 'a> {
    pub(crate) flow: &'f mut Flow<'a>,
    pub(crate) device: Option<&'f Device>,
}

impl<'f> Task<'f, '_> {
    /// Runs the task on this device.
    pub fn on(mut self, device: &'f Device) -> Self {
        self.device = Some(device);
        self
    }

    /// A task that launches kernels on the stream that it is given, using no memory but its arguments
    /// and what it allocates there. The launches are collected and batched, which is several times faster.
    pub fn kernels<D: Dependencies>(
        self,
        dependencies: D,
        launch: impl for<'t> FnOnce(&'t Stream, D::OnDevice<'t>) -> anywarp_runtime::Result<()>,
    ) {
        self.collect(&dependencies, |stream, arguments| {
            Ok(launch(stream, arguments)?)
        });
    }

    /// A task that queues any work on the stream that it is given: copies, libraries, kernels.
    pub fn stream<D: Dependencies>(
        self,
        dependencies: D,
        queue: impl for<'t> FnOnce(&'t Stream, D::OnDevice<'t>) -> Result<(), BoxError>,
    ) {
        if self.flow.is_recording() {
            return self.collect(&dependencies, |stream, arguments| {
                queue(stream, arguments).map_err(Cause::Returned)
            });
        }
        let Flow { context, task, .. } = self.flow;
        let device = self.device.unwrap_or(&self.flow.device);
        let mut list = DependencyList::new();
        dependencies.list(&mut list);
        // SAFETY: the flow is borrowed until the task closes.
        if unsafe { context.open(task, Some(device), list.iter().copied()) }
            && let Some(stream) = task.stream()
        {
            // SAFETY: the stream follows the task's predecessors, and later tasks will follow it.
            // The dependencies borrow the data.
            unsafe {
                let outcome = run_on(stream, task, &dependencies, |stream, arguments| {
                    queue(stream, arguments).map_err(Cause::Returned)
                });
                context.close(task, outcome);
            }
        }
    }

    /// A task that runs on this thread. The call waits for the tasks that it depends on, while
    /// the others go on.
    pub fn host<D: Dependencies>(
        self,
        dependencies: D,
        run: impl for<'t> FnOnce(D::OnHost<'t>) -> Result<(), BoxError>,
    ) {
        let Flow { context, task, .. } = self.flow;
        let mut list = DependencyList::new();
        dependencies.list(&mut list);
        list.iter_mut()
            .for_each(|dependency| dependency.place = &Place::Host);
        if !context.prepare(task, None, list.iter().copied()) {
            return;
        }
        let opened = context.engine().and_then(|mut engine| {
            let opened = engine.open_on_host(&task.prepared, &mut task.open);
            opened.map_err(|c| engine.abandon(&task.prepared, c)).ok()
        });
        if opened.is_some() {
            // SAFETY: the data is in host memory, all work that conflicts has finished, no datum
            // that is written is named twice, and the flow is borrowed until the task closes.
            unsafe {
                let arguments = dependencies.on_host(&mut task.addresses().iter());
                context.close(task, guard(|| run(arguments).map_err(Cause::Returned)));
            }
        }
    }

    /// Runs `work` on a stream that queues nothing, and hands what it was given to the flow.
    fn collect<D: Dependencies>(
        self,
        dependencies: &D,
        work: impl for<'t> FnOnce(&'t Stream, D::OnDevice<'t>) -> Result<(), Cause>,
    ) {
        let flow = self.flow;
        let context = &flow.context;
        let task = &mut flow.task;
        let collected = &mut flow.work;
        let device = self.device.unwrap_or(&flow.device);
        let mut list = DependencyList::new();
        dependencies.list(&mut list);
        if !context.prepare(task, Some(device), list.iter().copied()) {
            return;
        }
        let outcome = collector(&mut flow.collectors, device).and_then(|stream| {
            // SAFETY: the stream queues nothing, and the flow orders the work that it collects.
            let outcome = unsafe { run_on(stream, task, dependencies, work) };
            let taken = stream.take_steps(collected);
            outcome?;
            task.prepared
                .temporaries
                .extend(taken?.into_iter().map(Arc::new));
            Ok(())
        });
        match outcome {
            // SAFETY: the dependencies borrow the data.
            Err(cause) => unsafe { context.abandon(task, cause) },
            // SAFETY: as above, and the work uses only the task's arguments and temporaries.
            Ok(()) => unsafe { context.submit(task, collected) },
        }
    }
}

/// Calls a task's closure with its arguments, and has its kernels report under its name.
///
/// # Safety
///
/// `task` must be prepared with these dependencies, and the flow must order the stream's work.
#[inline]
unsafe fn run_on<D: Dependencies>(
    stream: &SchedulerStream,
    task: &raw::Task,
    dependencies: &D,
    work: impl for<'t> FnOnce(&'t Stream, D::OnDevice<'t>) -> Result<(), Cause>,
) -> Result<(), Cause> {
    let mut slots = D::Slots::default();
    // SAFETY: the caller vouches for the addresses, and the engine for what is settled. A flow keeps its
    // monitor until its work ends.
    unsafe {
        let arguments = dependencies.on_device(stream, &mut task.addresses().iter(), &mut slots);
        stream.tag(task.prepared.tag);
        stream.set_settled(&task.prepared.settled);
        let outcome = guard(|| work(stream.stream(), arguments));
        stream.tag(FailureTag::default());
        outcome
    }
}

#[inline]
fn collector<'c>(
    all: &'c mut Vec<(Device, SchedulerStream)>,
    device: &Device,
) -> Result<&'c SchedulerStream, Cause> {
    let index = all.iter().position(|(known, _)| known == device);
    if index.is_none() {
        all.push((device.clone(), SchedulerStream::deferring(device)?));
    }
    Ok(&all[index.unwrap_or(all.len() - 1)].1)
}

#[inline]
fn guard(work: impl FnOnce() -> Result<(), Cause>) -> Result<(), Cause> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(Cause::from_panic(panic)))
}
