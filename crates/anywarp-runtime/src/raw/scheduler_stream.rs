//! Streams for a scheduler that orders memory itself, such as the task graph.
//!
//! A [`SchedulerStream`] makes slices that the runtime does not track, and that only its own stream accepts. So
//! the scheduler can hand them to safe code, and still knows where all the work on them is.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anywarp_sys::Table;
use parking_lot::Mutex;

use crate::alarm::FailureTag;
use crate::device::DeviceExt;
use crate::driver::outside_capture;
use crate::graph::DeferredWork;
use crate::memory::Allocation;
use crate::stream::{Deferred, Queue, Sink, Stream};
use crate::{Buffer, Device, Element, Result, Slice, SliceMut};

/// A stream whose work a scheduler orders. It makes slices that the runtime does not track, and that
/// no other stream accepts.
pub struct SchedulerStream {
    stream: Stream,
    allocation: Arc<Allocation>,
    /// Whether none of the scheduler's own work is left on it.
    is_idle: AtomicBool,
}

/// The idle streams that a device's schedulers have finished with. Making a flow's dozen, and destroying them, would
/// take longer than a small flow runs.
#[derive(Default)]
struct IdleStreams(Mutex<Vec<Arc<Queue>>>);

const MOST_IDLE_STREAMS: usize = 128;

impl SchedulerStream {
    /// A stream of its own, which queues work as any other does.
    pub fn new(device: &Device) -> Result<Self> {
        match Self::take_idle(device, false) {
            Some(reused) => Ok(reused),
            None => Ok(Self::of(device.new_stream()?)),
        }
    }

    /// A stream that queues nothing, and keeps its work for [`SchedulerStream::take_steps`]. That work
    /// may use no memory but this value's slices, and buffers that are allocated on the stream.
    pub fn deferring(device: &Device) -> Result<Self> {
        if let Some(reused) = Self::take_idle(device, true) {
            return Ok(reused);
        }
        let device_state = &device.0.device_state;
        let queue = Queue::open(&device_state.context, Sink::Scheduler(Deferred::default()))
            .map_err(|error| device_state.explain(error))?;
        Ok(Self::of(Stream::from_parts(device_state, &queue)))
    }

    fn take_idle(device: &Device, defers: bool) -> Option<Self> {
        let idle = device.attachment::<IdleStreams>();
        let mut idle = idle.0.lock();
        let index = idle
            .iter()
            .rposition(|q| matches!(q.sink, Sink::Scheduler(_)) == defers)?;
        let queue = idle.remove(index);
        queue.timeline.advance();
        Some(Self::of(Stream::from_parts(&device.0.device_state, &queue)))
    }

    fn of(stream: Stream) -> Self {
        let allocation = Allocation::scheduled(&stream);
        let is_idle = AtomicBool::new(matches!(stream.queue.sink, Sink::Scheduler(_)));
        Self {
            stream,
            allocation,
            is_idle,
        }
    }

    /// The stream.
    #[inline]
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Makes the kernels that are launched from now on report their failures under `tag`. The
    /// default tag ends that.
    ///
    /// # Safety
    ///
    /// The tag's monitor must live until those kernels have finished.
    #[inline]
    pub unsafe fn tag(&self, tag: FailureTag) {
        self.stream.queue.tag.store(tag.0, Ordering::Relaxed);
    }

    /// Lets the kernels that are launched from now on [start early](crate::Function::launch_early) if
    /// they touch only these ranges before their wait.
    ///
    /// # Safety
    ///
    /// No kernel that comes before them on the stream that runs them may still be writing the ranges, and
    /// they must only read them.
    #[inline]
    pub unsafe fn set_settled(&self, ranges: &[Range<u64>]) {
        ranges.clone_into(&mut self.stream.queue.settled.lock());
    }

    /// Spares the driver a question when this value is dropped.
    ///
    /// # Safety
    ///
    /// All that has been queued through this value must have finished, and no more may be.
    pub unsafe fn note_idle(&self) {
        let Queue {
            timeline,
            is_cloned,
            ..
        } = &*self.stream.queue;
        let epoch = timeline.advance();
        if !is_cloned.load(Ordering::Acquire) {
            timeline.note_finished(epoch);
            self.is_idle.store(true, Ordering::Release);
        }
    }

    /// Whether the stream has no work left, and is in no capture.
    fn can_be_reused(&self) -> bool {
        let Stream {
            device_state,
            queue,
        } = &self.stream;
        // A buffer that was allocated on it is freed on it, even after `note_idle`.
        if self.is_idle.load(Ordering::Acquire) && queue.timeline.has_finished_all_stamped() {
            return queue.timeline.is_captured_elsewhere(queue.raw) == Ok(false);
        }
        // SAFETY: the stream is live.
        let query = |driver: &Table| unsafe { driver.stream_query(queue.raw) };
        outside_capture(&device_state.context, query).is_ok()
    }

    /// Replaces the contents of `steps` with the work deferred so far, and gives the buffers that were
    /// allocated for it. The stream that runs the work must [claim](Stream::claim) those, before and after.
    #[inline]
    pub fn take_steps(&self, steps: &mut Vec<DeferredWork>) -> Result<Vec<Buffer<u8>>> {
        steps.clear();
        match &self.stream.queue.sink {
            Sink::Scheduler(deferred) => deferred.take(&self.stream, steps),
            _ => Ok(Vec::new()),
        }
    }

    /// `len` elements at `address`, for work on this stream to read.
    ///
    /// # Safety
    ///
    /// The range must be aligned for `T`, within reach of the device's kernels, and valid until
    /// that work has finished. The caller must order the work with every other use of the range.
    #[inline]
    pub unsafe fn slice<T: Element>(&self, address: u64, len: usize) -> Slice<'_, T> {
        Slice::within(&self.allocation, address, len)
    }

    /// Like [`SchedulerStream::slice`], for work that writes.
    ///
    /// # Safety
    ///
    /// As for [`SchedulerStream::slice`], and no other slice of the range may be in use.
    #[inline]
    pub unsafe fn slice_mut<T: Element>(&self, address: u64, len: usize) -> SliceMut<'_, T> {
        SliceMut::within(&self.allocation, address, len)
    }
}

impl Drop for SchedulerStream {
    fn drop(&mut self) {
        let _ = self.take_steps(&mut Vec::new());
        let queue = &self.stream.queue;
        // This value holds the queue twice, and a buffer that was allocated on it holds it weakly.
        let is_ours_alone = (Arc::strong_count(queue), Arc::weak_count(queue)) == (2, 0)
            && Arc::strong_count(&self.allocation) == 1;
        if !is_ours_alone || !self.can_be_reused() {
            return;
        }
        queue.tag.store(0, Ordering::Relaxed);
        queue.is_cloned.store(false, Ordering::Relaxed);
        queue.settled.lock().clear();
        queue.history.restart();
        // Until the next scheduler begins another epoch, the device's waits pass the stream by.
        queue.timeline.note_finished(queue.timeline.epoch());
        let idle = self.stream.device().attachment::<IdleStreams>();
        let mut idle = idle.0.lock();
        if idle.len() < MOST_IDLE_STREAMS {
            idle.push(Arc::clone(queue));
        }
    }
}
