//! Streams for a scheduler that orders memory itself, such as the task graph.
//!
//! A lease makes slices that the runtime does not track, and that only its own stream accepts. So
//! the scheduler can hand them to safe code, and still knows where all the work on them is.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anywarp_sys::Table;
use parking_lot::Mutex;

use super::{Queue, Step, Stream};
use crate::device::outside_capture;
use crate::memory::Allocation;
use crate::{Device, Element, Result, Slice, SliceMut, Tag};

/// A stream, and the means to make slices that work on no other.
pub struct Lease {
    stream: Stream,
    allocation: Arc<Allocation>,
}

/// The idle streams of a device's past leases. Making a flow's dozen, and destroying them, would
/// take longer than a small flow runs.
#[derive(Default)]
struct Spares(Mutex<Vec<Arc<Queue>>>);

const MOST_SPARES: usize = 64;

impl Lease {
    /// A stream of its own, which queues work as any other does.
    pub fn new(device: &Device) -> Result<Self> {
        match Self::spare(device, false) {
            Some(lease) => Ok(lease),
            None => Ok(Self::of(device.new_stream()?)),
        }
    }

    /// A stream that queues nothing, and keeps its work for [`Lease::take_steps`]. That work
    /// may use no memory but this lease's.
    pub fn deferring(device: &Device) -> Result<Self> {
        if let Some(lease) = Self::spare(device, true) {
            return Ok(lease);
        }
        let core = &device.0.core;
        let queue = Queue::deferring(core).map_err(|error| core.explain(error))?;
        Ok(Self::of(Stream::from_parts(core, &queue)))
    }

    fn spare(device: &Device, defers: bool) -> Option<Self> {
        let spares = device.attachment::<Spares>();
        let mut spares = spares.0.lock();
        let index = spares
            .iter()
            .rposition(|q| q.deferred.is_some() == defers)?;
        let queue = spares.remove(index);
        queue.timeline.advance();
        Some(Self::of(Stream::from_parts(&device.0.core, &queue)))
    }

    fn of(stream: Stream) -> Self {
        let allocation = Allocation::leased(&stream);
        Self { stream, allocation }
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
    /// The tag's watch must live until those kernels have finished.
    #[inline]
    pub unsafe fn tag(&self, tag: Tag) {
        self.stream.queue.tag.store(tag.0, Ordering::Relaxed);
    }

    /// Replaces the contents of `steps` with the work deferred so far.
    #[inline]
    pub fn take_steps(&self, steps: &mut Vec<Step>) -> Result<()> {
        steps.clear();
        match &self.stream.queue.deferred {
            Some(deferred) => deferred.take(&self.stream, steps),
            None => Ok(()),
        }
    }

    /// `len` elements at `address`, for work on this lease's stream to read.
    ///
    /// # Safety
    ///
    /// The range must be aligned for `T`, within reach of the device's kernels, and valid until
    /// that work has finished. The caller must order the work with every other use of the range.
    #[inline]
    pub unsafe fn slice<T: Element>(&self, address: u64, len: usize) -> Slice<'_, T> {
        Slice::within(&self.allocation, address, len)
    }

    /// Like [`Lease::slice`], for work that writes.
    ///
    /// # Safety
    ///
    /// As for [`Lease::slice`], and no other slice of the range may be in use.
    #[inline]
    pub unsafe fn slice_mut<T: Element>(&self, address: u64, len: usize) -> SliceMut<'_, T> {
        SliceMut::within(&self.allocation, address, len)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = self.take_steps(&mut Vec::new());
        let Stream { core, queue } = &self.stream;
        // The lease holds the queue twice, and a buffer that was allocated on it holds it weakly.
        let is_ours_alone = (Arc::strong_count(queue), Arc::weak_count(queue)) == (2, 0)
            && Arc::strong_count(&self.allocation) == 1;
        // SAFETY: the stream is live.
        let query = |driver: &Table| unsafe { driver.stream_query(queue.raw) };
        if !is_ours_alone || outside_capture(&core.context, query).is_err() {
            return;
        }
        queue.tag.store(0, Ordering::Relaxed);
        queue.history.restart();
        // Until the next lease begins another epoch, the device's waits pass the stream by.
        queue.timeline.note_finished(queue.timeline.epoch());
        let spares = self.stream.device().attachment::<Spares>();
        let mut spares = spares.0.lock();
        if spares.len() < MOST_SPARES {
            spares.push(Arc::clone(queue));
        }
    }
}
