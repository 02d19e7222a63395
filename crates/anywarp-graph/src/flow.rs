//! The safe face of a flow.
//!
//! It is sound even if a flow is leaked: borrowed memory is read and written back only within the
//! flow's own methods, copies of host memory end before those return, and a borrowed buffer is
//! kept allocated.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anywarp_runtime::raw::{DeferredWork, SchedulerStream, SliceExt};
use anywarp_runtime::{Device, Location, Slice, SliceMut, Stream};
use bytemuck::Pod;

use crate::engine::{CompiledRecording, RecordedTask};
use crate::raw::{self, BorrowedMemory, Context};
use crate::{Cause, Data, Error, Input, Options, Place, Report, Task, Token};

/// Tasks that behave as if they ran one after another, in the order that they were written.
///
/// Memory lent to the flow stays borrowed until [`Flow::finalize`], which also gives the first
/// failure. Dropping the flow does the same, and discards the result.
///
/// ```compile_fail,E0503
/// # use anywarp::{Device, graph::Flow};
/// let mut values = [1, 2, 3];
/// let mut flow = Flow::new(&Device::auto().unwrap()).unwrap();
/// let data = flow.data(&mut values);
/// let early = values[0];
/// flow.finalize().unwrap();
/// ```
pub struct Flow<'a> {
    pub(crate) context: Context,
    pub(crate) device: Device,
    /// The task that is being submitted, and the work that it has collected.
    pub(crate) task: raw::Task,
    pub(crate) work: Vec<DeferredWork>,
    /// For each device, the stream that collects a task's launches.
    pub(crate) collectors: Vec<(Device, SchedulerStream)>,
    pub(crate) recorded: Option<Vec<RecordedTask>>,
    borrows: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl<'a> Flow<'a> {
    /// A flow on streams, whose tasks run on `device` unless they name another.
    pub fn new(device: &Device) -> Result<Self, Error> {
        Self::with_options(device, Options::default())
    }

    /// A flow with these settings.
    pub fn with_options(device: &Device, options: Options) -> Result<Self, Error> {
        let mut task = raw::Task::default();
        task.prepared.is_typed = true;
        Ok(Self {
            context: Context::new(device, options)?,
            task,
            device: device.clone(),
            collectors: Vec::new(),
            work: Vec::new(),
            recorded: None,
            borrows: PhantomData,
        })
    }

    /// Data that starts in host memory, and is written back there.
    pub fn data<T: Pod>(&mut self, host: &'a mut [T]) -> Data<T> {
        Data(self.borrow_host(host.as_mut_ptr(), host.len(), true))
    }

    /// Data in host memory that tasks only read.
    pub fn input<T: Pod>(&mut self, host: &'a [T]) -> Input<T> {
        self.borrow_host(host.as_ptr(), host.len(), false)
    }

    fn borrow_host<T: Pod>(&self, first: *const T, len: usize, writes_back: bool) -> Input<T> {
        let memory = BorrowedMemory {
            address: first as u64,
            place: Place::Host,
            writes_back,
            owner: None,
        };
        // SAFETY: the memory is borrowed for `'a`, exclusively if the handle can write it.
        let datum = unsafe { self.context.borrow_memory(len * size_of::<T>(), memory) };
        Input::new(datum, len)
    }

    /// Data that starts in a buffer, or part of one, and ends there. Its tasks follow the work that
    /// is already queued on the buffer. The host does not wait for copies of a pinned one.
    pub fn buffer<T: Pod>(&mut self, buffer: impl Into<SliceMut<'a, T>>) -> Data<T> {
        Data(self.borrow_buffer(buffer.into().into(), true))
    }

    /// Like [`Flow::buffer`], for data that tasks only read.
    pub fn input_buffer<T: Pod>(&mut self, buffer: impl Into<Slice<'a, T>>) -> Input<T> {
        self.borrow_buffer(buffer.into(), false)
    }

    fn borrow_buffer<T: Pod>(&mut self, slice: Slice<'a, T>, writes_back: bool) -> Input<T> {
        let advice = "a pageable buffer must be lent as a slice, through its guard";
        let place = match slice.location() {
            Location::Device => Ok(Place::Device(slice.device())),
            Location::Pinned => Ok(Place::Host),
            Location::Pageable => Err(Cause::Misuse(advice)),
        };
        let (place, owner) = match place.and_then(|place| Ok((place, slice.reserve(writes_back)?)))
        {
            Ok(both) => both,
            Err(cause) => {
                self.context.fail(None, cause);
                return self.empty(slice.len()).0;
            }
        };
        let memory = BorrowedMemory {
            address: slice.address(),
            place,
            writes_back,
            owner: Some(owner),
        };
        // SAFETY: the memory is borrowed for `'a`, exclusively if the handle can write it.
        let datum = unsafe { self.context.borrow_memory(slice.size_in_bytes(), memory) };
        if let Some(mut engine) = self.context.engine() {
            engine.follow_buffer(datum.index, slice.cast(), writes_back);
        }
        Input::new(datum, slice.len())
    }

    /// A temporary of `len` elements. Its first task must write it, and allocates it.
    pub fn empty<T: Pod>(&mut self, len: usize) -> Data<T> {
        let datum = self.context.empty(len.saturating_mul(size_of::<T>()));
        Data(Input::new(datum, len))
    }

    /// A new token.
    pub fn token(&mut self) -> Token {
        Token(self.context.empty(0))
    }

    /// Begins a task. Errors and traces call it `name`.
    pub fn task(&mut self, name: impl Into<Cow<'static, str>>) -> Task<'_, 'a> {
        self.task.set_name(name.into());
        Task {
            flow: self,
            device: None,
        }
    }

    /// Frees the memory that `data` takes on devices, until a task needs it there again. It goes
    /// back to where it started, or to pinned memory if it is a temporary.
    pub fn evict<T>(&mut self, data: &impl AsRef<Input<T>>) {
        let datum = &data.as_ref().datum;
        if !self.context.owns(datum) || self.recorded.is_some() {
            let rule = "data can be evicted only by its own flow, and outside any recording";
            self.context.fail(None, Cause::Misuse(rule));
        } else if let Some(mut engine) = self.context.engine() {
            let evicted = engine.evict(datum.index);
            evicted.unwrap_or_else(|cause| engine.fail(None, cause));
        }
    }

    /// Keeps the tasks that `tasks` submits, without running them. Their closures are called once,
    /// now. The recording keeps its data alive.
    pub fn record(&mut self, tasks: impl FnOnce(&mut Self)) -> Recording<'a> {
        let context = self.context.clone();
        if self.recorded.is_some() {
            context.fail(
                None,
                Cause::Misuse("a recording cannot be made within another"),
            );
            return Recording {
                context,
                compiled: None,
                borrows: PhantomData,
            };
        }
        self.recorded = Some(Vec::new());
        let outcome = catch_unwind(AssertUnwindSafe(|| tasks(self)));
        // The closure may have swapped the flow for another, whose tasks are not ours.
        let recorded = self
            .recorded
            .take_if(|_| context.is(&self.context))
            .unwrap_or_default();
        let recording = Recording {
            compiled: context.engine().map(|mut engine| engine.compile(recorded)),
            context,
            borrows: PhantomData,
        };
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        recording
    }

    /// Runs a recording's tasks at this point of the flow, on what their data holds by then.
    pub fn replay(&mut self, recording: &Recording<'a>) {
        if !self.context.is(&recording.context) || self.recorded.is_some() {
            let rule = "a recording replays only in its own flow, and outside any other recording";
            self.context.fail(None, Cause::Misuse(rule));
        } else if let Some(mut engine) = self.context.engine()
            && let Some(compiled) = &recording.compiled
        {
            engine.replay(compiled);
        }
    }

    /// Starts all tasks so far, and gives a stream that follows them. It neither waits nor writes
    /// data back.
    pub fn fence(&mut self) -> Stream {
        let stream = self.context.fence();
        stream.unwrap_or_else(|| self.device.stream().clone())
    }

    /// Waits for all tasks, and writes the data back. After a failure, the data that depends on it
    /// is not written back. The rest is, unless a kernel panicked or faulted.
    pub fn finalize(self) -> Result<Report, Error> {
        self.context.finalize()
    }
}

impl Drop for Flow<'_> {
    fn drop(&mut self) {
        self.context.finish();
    }
}

/// Tasks that [`Flow::replay`] can run many times.
pub struct Recording<'a> {
    context: Context,
    compiled: Option<CompiledRecording>,
    borrows: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl Drop for Recording<'_> {
    fn drop(&mut self) {
        if let Some(mut engine) = self.context.engine()
            && let Some(compiled) = &self.compiled
        {
            engine.release_recording(compiled);
        }
    }
}
