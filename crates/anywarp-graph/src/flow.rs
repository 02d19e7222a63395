//! The safe face of a flow.
//!
//! It is sound even if a flow is leaked: borrowed memory is read and written back only within the
//! flow's own methods, copies of host memory end before those return, and a borrowed buffer is
//! kept allocated.

use std::any::Any;
use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::Arc;

use anywarp_runtime::place::Place as BufferPlace;
use anywarp_runtime::raw::{DeferredWork, SchedulerStream, SliceExt};
use anywarp_runtime::{Buffer, Device, Location, Slice, SliceMut, Stream};
use bytemuck::Pod;

use crate::raw::{self, BorrowedMemory, Context};
use crate::{Cause, Data, Error, Input, Options, Place, Report, Task, Token};

/// Tasks that behave as if they ran one after another, in the order that they were written.
///
/// Memory lent to the flow stays borrowed until [`Flow::finalize`], which also gives the first
/// failure. Dropping the flow does the same, and discards the result. A flow that [owns](Flow::own)
/// all its data is a `Flow<'static>`, and can be kept in a struct beside its handles.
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
        Data(self.add_buffer(buffer.into().into(), true, None))
    }

    /// Like [`Flow::buffer`], for data that tasks only read.
    pub fn input_buffer<T: Pod>(&mut self, buffer: impl Into<Slice<'a, T>>) -> Input<T> {
        self.add_buffer(buffer.into(), false, None)
    }

    /// Data that starts in a device buffer or a pinned one, which the flow takes over. The buffer is
    /// freed once the handle has been dropped and its tasks have finished.
    pub fn own<T: Pod, P: BufferPlace + 'static>(&mut self, buffer: Buffer<T, P>) -> Data<T> {
        let buffer = Arc::new(buffer);
        Data(self.add_buffer(buffer.slice(..), true, Some(buffer.clone())))
    }

    /// Like [`Flow::own`], for data that tasks only read. Other flows and streams may read it too.
    pub fn shared_input<T: Pod, P: BufferPlace + 'static>(
        &mut self,
        buffer: Arc<Buffer<T, P>>,
    ) -> Input<T> {
        self.add_buffer(buffer.slice(..), false, Some(buffer.clone()))
    }

    /// `slice` must be borrowed for `'a`, or else be kept by `owned`: exclusively, if tasks `may_write` it.
    fn add_buffer<T: Pod>(
        &mut self,
        slice: Slice<'_, T>,
        may_write: bool,
        owned: Option<Arc<dyn Any + Send + Sync>>,
    ) -> Input<T> {
        let advice = "a pageable buffer must be lent as a slice, through its guard";
        let place = match slice.location() {
            Location::Device => Ok(Place::Device(slice.device())),
            Location::Pinned => Ok(Place::Host),
            Location::Pageable => Err(Cause::Misuse(advice)),
        };
        let (place, reserved) = match place.and_then(|place| Ok((place, slice.reserve(may_write)?)))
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
            writes_back: may_write && owned.is_none(),
            owner: Some(match owned {
                Some(buffer) => Arc::new((reserved, buffer)),
                None => reserved,
            }),
        };
        // SAFETY: the memory is borrowed for `'a` or owned, exclusively if the handle can write it.
        let datum = unsafe { self.context.borrow_memory(slice.size_in_bytes(), memory) };
        if let Some(mut engine) = self.context.engine() {
            engine.follow_buffer(datum.index, slice.cast(), may_write);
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
        if !self.context.owns(datum) || self.is_recording() {
            let rule = "data can be evicted only by its own flow, and outside any recording";
            self.context.fail(None, Cause::Misuse(rule));
        } else if let Some(mut engine) = self.context.engine() {
            let evicted = engine.evict(datum.index);
            evicted.unwrap_or_else(|cause| engine.fail(None, cause));
        }
    }

    /// Starts all tasks so far, and gives a stream that follows them. It neither waits nor writes
    /// data back.
    pub fn fence(&mut self) -> Stream {
        let stream = self.context.fence();
        stream.unwrap_or_else(|| self.device.stream().clone())
    }

    /// Waits for all tasks, and writes back the data that depends on no failed task. The error is the
    /// first failure that the program has not been given already.
    pub fn finalize(self) -> Result<Report, Error> {
        self.context.finalize()
    }
}

impl Drop for Flow<'_> {
    fn drop(&mut self) {
        self.context.finish();
    }
}
