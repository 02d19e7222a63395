//! The three kinds of task, with arguments typed by their access.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anywarp_runtime::raw::{FailureTag, SchedulerStream};
use anywarp_runtime::{Device, Stream};

use crate::access::Needs;
use crate::{BoxError, Cause, Dependencies, Flow, Place, raw};

/// A task that has a name, and still needs its dependencies and its work.
///
/// Its closure is called before the method that takes it returns, unless the task depends on one
/// that has failed. An error or a panic in it comes back from [`Flow::finalize`].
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

    /// A task that launches kernels on the stream that it is given, using no memory but its
    /// arguments. The launches are collected and batched, which is several times faster.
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
        if self.flow.recorded.is_some() {
            return self.collect(&dependencies, |stream, arguments| {
                queue(stream, arguments).map_err(Cause::Returned)
            });
        }
        let Flow { context, task, .. } = self.flow;
        let device = self.device.unwrap_or(&self.flow.device);
        let mut needs = Needs::new();
        dependencies.list(&mut needs);
        // SAFETY: the flow is borrowed until the task closes.
        if unsafe { context.open(task, Some(device), needs.iter().copied()) }
            && let Some(lease) = task.lease()
        {
            // SAFETY: the stream follows the task's predecessors, and later tasks will follow it.
            // The dependencies borrow the data.
            unsafe {
                let outcome = run_on(lease, task, &dependencies, |stream, arguments| {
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
        let mut needs = Needs::new();
        dependencies.list(&mut needs);
        needs.iter_mut().for_each(|need| need.place = &Place::Host);
        if !context.prepare(task, None, needs.iter().copied()) {
            return;
        }
        let opened = context.engine().and_then(|mut engine| {
            let opened = match self.flow.recorded {
                Some(_) => Err(Cause::Misuse("a host task cannot be recorded")),
                None => engine.open_on_host(&task.job, &mut task.running),
            };
            opened.map_err(|c| engine.abandon(&task.job, c)).ok()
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
        let (context, task, steps) = (&flow.context, &mut flow.task, &mut flow.steps);
        let device = self.device.unwrap_or(&flow.device);
        let mut needs = Needs::new();
        dependencies.list(&mut needs);
        if !context.prepare(task, Some(device), needs.iter().copied()) {
            return;
        }
        let outcome = collector(&mut flow.collectors, device).and_then(|lease| {
            // SAFETY: the stream queues nothing, and the flow orders the steps that it collects.
            let outcome = unsafe { run_on(lease, task, dependencies, work) };
            let taken = lease.take_steps(steps);
            outcome?;
            Ok(taken?)
        });
        match (outcome, &mut flow.recorded) {
            // SAFETY: the dependencies borrow the data.
            (Err(cause), _) => unsafe { context.abandon(task, cause) },
            // SAFETY: as above, and the steps use only the task's arguments.
            (Ok(()), None) => unsafe { context.submit(task, steps) },
            (Ok(()), Some(recorded)) => {
                if let Some(mut engine) = context.engine() {
                    engine.hold(&task.job);
                }
                steps.shrink_to_fit();
                recorded.push((task.job.clone(), std::mem::take(steps)));
            }
        }
    }
}

/// Calls a task's closure with its arguments, and has its kernels report under its name.
///
/// # Safety
///
/// `task` must be prepared with these dependencies, and the flow must order the lease's work.
#[inline]
unsafe fn run_on<D: Dependencies>(
    lease: &SchedulerStream,
    task: &raw::Task,
    dependencies: &D,
    work: impl for<'t> FnOnce(&'t Stream, D::OnDevice<'t>) -> Result<(), Cause>,
) -> Result<(), Cause> {
    // SAFETY: the caller vouches for the addresses. A flow keeps its watch until its work ends.
    unsafe {
        let arguments = dependencies.on_device(lease, &mut task.addresses().iter());
        lease.tag(task.job.tag);
        let outcome = guard(|| work(lease.stream(), arguments));
        lease.tag(FailureTag::default());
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
