//! The flow without types, for bindings to other languages. Any thread may use a [`Context`].
//!
//! The context's lock is never held while a task's own code runs.

mod task;
mod timer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anywarp_runtime::raw::DeviceExt;
use anywarp_runtime::{Device, Stream};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

pub use self::task::{Dependency, Task};
use self::timer::{IdleTimers, Timer};
pub use crate::engine::BorrowedMemory;
use crate::engine::Engine;
pub use crate::hazards::AccessMode;
use crate::{Backend, Cause, Error, Options, Report};

/// A flow. Clones share it. It must be finalized, and then all calls do nothing.
#[derive(Clone)]
pub struct Context(Arc<Shared>);

struct Shared {
    engine: Mutex<Option<Engine>>,
    backend: Backend,
    max_batch_delay: Duration,
    has_failed: Arc<AtomicBool>,
    /// It is taken from `idle_timers` when a task is first held.
    timer: Mutex<Option<Timer>>,
    idle_timers: Arc<IdleTimers>,
}

/// Logical data. Once it has been dropped and written back, its copies are freed behind the tasks
/// that use them.
pub struct Datum {
    context: Context,
    pub(crate) index: usize,
}

impl Context {
    /// A flow with `device` as its first.
    pub fn new(device: &Device, options: Options) -> Result<Self, Error> {
        let engine = Engine::new(device, options)?;
        Ok(Self(Arc::new(Shared {
            has_failed: engine.failures().flag(),
            engine: Mutex::new(Some(engine)),
            backend: options.backend,
            max_batch_delay: options.batch_policy.max_batch_delay,
            timer: Mutex::default(),
            idle_timers: device.attachment(),
        })))
    }

    #[inline]
    pub(crate) fn engine(&self) -> Option<MappedMutexGuard<'_, Engine>> {
        MutexGuard::try_map(self.0.engine.lock(), Option::as_mut).ok()
    }

    /// Data with no contents yet. With no bytes, it is a token.
    pub fn empty(&self, bytes: usize) -> Datum {
        self.datum(bytes, None)
    }

    /// Data that starts in the program's memory.
    ///
    /// # Safety
    ///
    /// The memory must be as it is described, and be left to the flow until that is finalized,
    /// or the datum is dropped and written back, and its tasks have finished. Unless `writes_back` is
    /// set or the flow owns the memory, no task may write it.
    pub unsafe fn borrow_memory(&self, bytes: usize, memory: BorrowedMemory) -> Datum {
        self.datum(bytes, Some(memory))
    }

    fn datum(&self, bytes: usize, memory: Option<BorrowedMemory>) -> Datum {
        let index = self.engine().map_or(0, |mut e| e.add_datum(bytes, memory));
        let context = self.clone();
        Datum { context, index }
    }

    #[inline]
    pub(crate) fn owns(&self, datum: &Datum) -> bool {
        self.is(&datum.context)
    }

    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Queues all that is held, and gives a stream that follows every task so far.
    pub fn fence(&self) -> Option<Stream> {
        let mut engine = self.engine()?;
        engine.fence().map_err(|c| engine.fail(None, c)).ok()
    }

    /// Writes back the data that has been dropped, which otherwise waits for more, or for the end.
    pub fn write_back_dropped(&self) {
        if let Some(mut engine) = self.engine() {
            engine.write_back_dropped();
        }
    }

    /// Notes a failure that poisons no data, and the name of its task if it has one.
    pub fn fail(&self, task: Option<&str>, cause: Cause) {
        if let Some(mut engine) = self.engine() {
            // Held tasks came earlier, and so would their failures.
            engine.flush();
            engine.fail(task, cause);
        }
    }

    /// Shows `look` the first failure so far, if there is one.
    #[inline]
    pub fn with_error<T>(&self, look: impl FnOnce(&Error) -> T) -> Option<T> {
        if !self.0.has_failed.load(Ordering::Acquire) {
            return None;
        }
        self.engine()?.failures().first().map(look)
    }

    /// Writes all data back, waits for all work, and frees what the flow holds.
    pub fn finalize(&self) -> Result<Report, Error> {
        let cause = Cause::Misuse("the flow has already been finalized");
        self.take_engine().ok_or(cause)?.finalize()
    }

    /// Like [`Context::finalize`], for a caller that has no way to return an error.
    pub(crate) fn finish(&self) {
        if let Some(engine) = self.take_engine() {
            engine.finish();
        }
    }

    fn take_engine(&self) -> Option<Engine> {
        let engine = self.0.engine.lock().take();
        if let Some(timer) = self.0.timer.lock().take() {
            self.0.idle_timers.keep(timer);
        }
        engine
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // Without `finalize`, nothing says that the memory is still there, or the work has ended.
        std::mem::forget(self.engine.get_mut().take());
    }
}

impl Datum {
    /// Makes its tasks follow the work that is on its device's default stream now. Call this before
    /// any task uses it.
    pub fn follow_default_stream(&self) -> Result<(), Cause> {
        let engine = self.context.engine();
        engine.map_or(Ok(()), |mut engine| {
            engine.follow_default_stream(self.index)
        })
    }

    /// Names it in errors and traces.
    pub fn set_name(&self, name: String) {
        if let Some(mut engine) = self.context.engine() {
            engine.name_datum(self.index, name);
        }
    }
}

impl Drop for Datum {
    fn drop(&mut self) {
        if let Some(mut engine) = self.context.engine() {
            engine.release(self.index);
        }
    }
}
