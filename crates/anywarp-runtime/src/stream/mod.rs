//! Streams, and the one path by which work enters them.
//!
//! A [`Stream`] is a handle to a [`Queue`], which owns the driver's stream and knows where its work
//! goes ([`Sink`]). Every launch, copy and fill ends in [`Stream::submit`], with the memory that it
//! uses. For a stream whose work the device runs, that call does three things:
//!
//! 1. It asks each allocation which queued work of other streams conflicts, and waits for an event
//!    on each such stream. The `Timeline` of a stream says how far it is known to have got, so
//!    finished work, and work that has been waited for before, cost no driver call.
//! 2. It makes the driver call.
//! 3. It notes the new work in each allocation, for the calls that come later, together with the
//!    kernels whose failure would poison it (see the `alarm` module).
//!
//! For example, stream `a` fills `x`, and then stream `b` copies `x` to `y` twice. The fill notes a
//! write of `x` in epoch 1 of `a`. The first copy finds that write, records an event on `a`, which
//! ends the epoch, and makes `b` wait for it. The second copy finds the same write, sees that `b`
//! already follows epoch 1 of `a`, and waits for nothing.

mod as_stream;
mod copy;
mod deferred;
mod event;
mod extensions;
mod failures;
mod future;
mod mode;
mod peers;
mod queue;
mod side_streams;
mod waking;

use std::any::Any;
use std::ffi::c_void;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anywarp_sys::{self as sys, CallError, Table};

pub use self::as_stream::AsStream;
pub(crate) use self::deferred::Deferred;
pub use self::event::Event;
pub use self::extensions::StreamExt;
pub use self::future::EventFuture;
pub use self::mode::Mode;
pub use self::peers::{CopyEnd, CopyRoute};
pub(crate) use self::queue::{Queue, Sink};
pub(crate) use self::side_streams::SideStreams;
use crate::alarm::{Provenance, Stamp};
use crate::device::DeviceState;
use crate::graph::Work;
use crate::memory::Use;
use crate::{Device, Result, Uses};

/// A queue of work that a device does in order, while the host goes on.
///
/// Clones share the queue. Dropping the last one neither waits for its work nor cancels it.
pub struct Stream {
    pub(crate) device_state: Arc<DeviceState>,
    pub(crate) queue: Arc<Queue>,
}

impl Stream {
    pub(crate) fn from_parts(device_state: &Arc<DeviceState>, queue: &Arc<Queue>) -> Self {
        Self {
            device_state: Arc::clone(device_state),
            queue: Arc::clone(queue),
        }
    }

    /// Queues work on a `CUstream` or `cudaStream_t` that other code made. Null is the null stream.
    ///
    /// `owner` is dropped with the last clone; pass `()` if there is none.
    ///
    /// # Safety
    ///
    /// - The stream must belong to `device`'s context, and live until the last clone is dropped.
    ///   The stream of a green context belongs to the primary context, that of [`Device::gpu`].
    /// - The per-thread stream must be used, and dropped, on this thread alone, and with no buffer
    ///   that another thread uses.
    /// - If other code captures the stream, the runtime cannot see that graph run. The caller must
    ///   then keep alive, and order, the buffers that the captured work uses, and should call
    ///   [`Device::synchronize`] first: earlier work cannot be waited for during the capture.
    pub unsafe fn borrow_raw(
        device: &Device,
        stream: *mut c_void,
        owner: impl Any + Send + Sync,
    ) -> Self {
        let device_state = &device.0.device_state;
        let raw = sys::Stream::from_raw(stream);
        Self {
            device_state: Arc::clone(device_state),
            queue: Queue::borrow(device_state, raw, Box::new(owner)),
        }
    }

    /// The `CUstream`, for other libraries. It is valid while this stream lives.
    pub fn raw(&self) -> *mut c_void {
        if let Sink::Scheduler(deferred) = &self.queue.sink {
            // The task fails when its steps are taken.
            let _ = deferred.expose(self);
        }
        self.queue.timeline.expose();
        self.queue.raw.as_raw()
    }

    /// The device that does this stream's work.
    pub fn device(&self) -> Device {
        Device::from_state(&self.device_state)
    }

    /// A new stream that starts after the work queued here so far. Within a capture, it is a
    /// parallel branch of the graph, and is joined when the capture ends.
    pub fn fork(&self) -> Result<Self> {
        let start = self.record()?;
        let fork = match &self.queue.sink {
            Sink::Capture(capture) => capture.new_stream(&self.device_state)?,
            _ => self.device().new_stream()?,
        };
        fork.wait(&start)?;
        if let Sink::Capture(capture) = &self.queue.sink {
            capture.add_branch(&fork)?;
        }
        Ok(fork)
    }

    /// Blocks until all the work queued so far has finished.
    pub fn synchronize(&self) -> Result<()> {
        self.require_running("the host cannot wait for a stream that is being captured")?;
        let stamp = self.finish()?;
        self.check(&stamp)
    }

    /// Waits, and gives the stamp of the work that has finished. A kernel's failure is left for a
    /// wait that the program asked for.
    ///
    /// The caller has checked that the stream is running, since a wait would ruin a capture.
    fn finish(&self) -> Result<Stamp> {
        let stamp = self.queue.history.stamp();
        let drained = self.queue.timeline.drain(self.queue.raw);
        drained.map_err(|error| self.device_state.explain(error))?;
        Ok(stamp)
    }

    /// Queues work by the driver API or another library, ordered like the runtime's own: after
    /// whatever conflicts with `uses`, and before whatever will. The context is current meanwhile.
    ///
    /// # Safety
    ///
    /// `enqueue` may queue work only on the stream that it is given, and must not unwind once it
    /// has. Of the runtime's memory, that work may touch only what `uses` lists, in the way listed.
    /// The caller must have exclusive access to what is listed as written.
    #[inline]
    pub unsafe fn submit(
        &self,
        uses: &Uses<'_>,
        enqueue: impl FnOnce(&Table, sys::Stream) -> Result<(), CallError>,
    ) -> Result<()> {
        self.require_no_bypass_of_capture()?;
        // SAFETY: the contract is the same.
        unsafe { self.submit_now(uses, enqueue) }
    }

    /// Like [`Stream::submit`], for work that a program may well want done during a capture: the
    /// making of buffers, and copies that the host waits for.
    ///
    /// # Safety
    ///
    /// As for [`Stream::submit`].
    #[inline]
    pub(crate) unsafe fn submit_now(
        &self,
        uses: &Uses<'_>,
        enqueue: impl FnOnce(&Table, sys::Stream) -> Result<(), CallError>,
    ) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.submit_step(uses, || None, enqueue) }
    }

    /// Like [`Stream::submit_now`]. A capture also calls `describe`, and if that says what the one
    /// node of this work does, [`Graph::update`](crate::Graph::update) can compare it.
    ///
    /// # Safety
    ///
    /// As for [`Stream::submit`].
    #[inline]
    pub(crate) unsafe fn submit_step(
        &self,
        uses: &Uses<'_>,
        describe: impl FnOnce() -> Option<Work>,
        enqueue: impl FnOnce(&Table, sys::Stream) -> Result<(), CallError>,
    ) -> Result<()> {
        uses.require_driver_of(&self.device_state)?;
        let timeline = &self.queue.timeline;
        let work = |driver: &Table| enqueue(driver, self.queue.raw);
        uses.require_allowed_on(self)?;
        match &self.queue.sink {
            Sink::Scheduler(deferred) => return deferred.capture(self, uses, work),
            Sink::Capture(capture) => return capture.submit(self, uses, describe(), work),
            Sink::Driver => {}
        }
        if uses.iter().next().is_some() && self.mode()? == Mode::CapturedElsewhere {
            // Another's graph cannot wait for our streams, and runs when we cannot see it.
            self.wait_on_host(uses, |earlier| !earlier.is_on(timeline))?;
            for (allocation, _) in uses.iter().filter(|(_, access)| access.writes) {
                allocation.state.lock().contents.is_written_by_foreign_graph = true;
            }
            return self.device_state.call(work);
        }
        self.device_state.call(|driver| {
            let mut queuing = Queuing {
                queue: &self.queue,
                uses,
                ordered: 0,
                inputs: Vec::new(),
            };
            for (allocation, access) in uses.iter() {
                let mut state = allocation.state.lock();
                state.order(&self.queue, access, &mut queuing.inputs)?;
                state.queuing[usize::from(access.writes)] += 1;
                queuing.ordered += 1;
            }
            work(driver)
        })
    }

    /// Blocks until those conflicts of `uses` that `matter` have finished.
    fn wait_on_host(&self, uses: &Uses<'_>, matter: impl Fn(&Use) -> bool) -> Result<()> {
        for (allocation, access) in uses.iter() {
            let waited = allocation.wait_for_some(access, &matter);
            waited.map_err(|error| self.device_state.explain(error))?;
        }
        Ok(())
    }

    /// Orders the stream as if work with these uses were queued here, and queues none.
    pub fn claim(&self, uses: &Uses<'_>) -> Result<()> {
        // SAFETY: nothing is queued.
        unsafe { self.submit_now(uses, |_, _| Ok(())) }
    }

    /// Runs `work` on a thread of the driver's when the stream reaches it. Later work waits for it.
    ///
    /// # Safety
    ///
    /// `work` must make no CUDA call, and so must not drop a buffer, stream or event either. What
    /// it touches is subject to the rules of [`Stream::submit`].
    pub unsafe fn submit_host<F>(&self, uses: &Uses<'_>, work: F) -> Result<()>
    where
        F: FnOnce() + Send + 'static,
    {
        unsafe extern "C" fn run<F: FnOnce()>(work: *mut c_void) {
            // SAFETY: this is the box made below, and a stream runs a host function once.
            let work = unsafe { Box::from_raw(work.cast::<F>()) };
            // The panic hook has reported it, and the driver has no way to hear of it.
            let _ = catch_unwind(AssertUnwindSafe(work));
        }

        self.require_running("a host closure runs once, so it cannot be part of a graph")?;
        let enqueue = |driver: &Table, stream| {
            let work = Box::into_raw(Box::new(work));
            // SAFETY: `run` takes over the box, unless the driver refuses it.
            unsafe {
                let queued = driver.launch_host_func(stream, Some(run::<F>), work.cast());
                queued.inspect_err(|_| drop(Box::from_raw(work)))
            }
        };
        // SAFETY: the caller vouches for what the closure touches.
        unsafe { self.submit(uses, enqueue) }
    }
}

/// Notes the first uses of some work when it is dropped. A failure or a panic may leave part of
/// the work queued, so they count in any case.
struct Queuing<'a> {
    queue: &'a Queue,
    uses: &'a Uses<'a>,
    ordered: usize,
    /// What the work inherits from other streams through its memory.
    inputs: Vec<Provenance>,
}

impl Drop for Queuing<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.ordered == 0 && !self.queue.history.stamps_all_work() {
            return;
        }
        let stamp = self.queue.history.note_work(&self.inputs);
        for (allocation, access) in self.uses.iter().take(self.ordered) {
            let mut state = allocation.state.lock();
            state.note(self.queue, access, &stamp);
            state.queuing[usize::from(access.writes)] -= 1;
        }
    }
}

impl Clone for Stream {
    fn clone(&self) -> Self {
        self.queue.is_cloned.store(true, Ordering::Release);
        Self::from_parts(&self.device_state, &self.queue)
    }
}

impl AsRef<Stream> for Stream {
    fn as_ref(&self) -> &Stream {
        self
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?} on {}",
            self.queue.raw,
            self.device_state.context.info()
        )
    }
}
