//! Transfers between a device and the host, or another device, that leave the SMs to the model.
//!
//! A whole grid that reaches over the bus fills the SMs with threads that wait for it, and starves
//! everything else. So most often a kernel only permutes, between the *near* cache, on the mover's
//! device, and a small staging buffer laid out like the *far* one. The copy engines carry that
//! over the bus. Each step has its own stream, and chunks of the transfer follow each other
//! through them, layer by layer.
//!
//! Where the copy engines would be slow, a kernel of a few blocks *trickles* the transfer straight
//! to or from pinned memory. `trip` chooses between the two.

mod carriage;
mod chunks;
mod rects;
mod registrations;
mod trip;

use anywarp_runtime::{Buffer, Device, Event, Location, PinnedBuffer, Slice, Stream, Uses};
use smallvec::SmallVec;

use self::carriage::Carriage;
use self::chunks::{Chunk, Chunks};
use self::trip::{Leg, Step, Trip};
use crate::cache::View;
use crate::engine::Way;
use crate::{Cache, Error, Exclusive, Result, Transfer};

/// Enough chunks in flight to keep every step busy.
const SLOTS: usize = 3;

/// Offloads and onboards KV blocks in the background.
///
/// It works on streams of its own, and its transfers run in the order that they are queued. To
/// use the bus in both directions at once, have a mover for each.
#[derive(Debug)]
pub struct Mover {
    kernels: Stream,
    /// For each [`Way`].
    copies: [Stream; 2],
    host: Stream,
    /// The next to be used is first.
    slots: Vec<Slot>,
    /// The end of the last staged transfer, if `kernels` does not follow it yet.
    last: Option<Event>,
}

#[derive(Debug)]
struct Slot {
    staging: Buffer<u8>,
    /// The staging buffer's twin on the host, made when pageable memory first needs it.
    bounce: Option<PinnedBuffer<u8>>,
    free: Option<Event>,
}

/// The events that say when a [`Mover`]'s transfer has arrived, layer by layer.
///
/// Neighbouring layers share an event when they are too small, or too finely interleaved, to be
/// sent apart at full speed. Dropping this does not stop the transfer.
#[derive(Clone, Debug)]
pub struct Arrival {
    /// In order, each with the number of layers that are complete after it. There is at least one.
    events: Vec<(usize, Event)>,
}

impl Arrival {
    /// The event after which a layer, and every earlier one, is in place. Layers are counted from
    /// the first that was chosen.
    ///
    /// # Panics
    ///
    /// If the transfer has no such layer.
    #[track_caller]
    pub fn layer(&self, layer: usize) -> &Event {
        let index = self.events.partition_point(|&(done, _)| done <= layer);
        assert!(
            index < self.events.len(),
            "the transfer has no layer {layer}"
        );
        &self.events[index].1
    }

    /// The event after the whole transfer.
    pub fn all(&self) -> &Event {
        &self.events[self.events.len() - 1].1
    }
}

impl Mover {
    /// A mover with 48 MiB of staging memory on `device`.
    pub fn new(device: &Device) -> Result<Self> {
        Self::with_staging(device, 48 << 20)
    }

    /// A mover with this much staging memory, which is all the device memory that it ever holds
    /// but for its lists. Pageable memory needs as much pinned memory too. A third of it must
    /// hold one token of one layer.
    pub fn with_staging(device: &Device, bytes: usize) -> Result<Self> {
        let kernels = device.new_stream()?;
        let slot = |_| {
            let staging = kernels.alloc(bytes / SLOTS)?;
            Ok(Slot {
                staging,
                bounce: None,
                free: None,
            })
        };
        Ok(Self {
            slots: (0..SLOTS).map(slot).collect::<Result<_>>()?,
            kernels,
            last: None,
            copies: [device.new_stream()?, device.new_stream()?],
            host: device.new_stream()?,
        })
    }

    /// Starts what [`copy`](crate::copy) does, once the work queued on `after` has finished, and
    /// returns without waiting for either. Nor does `after` wait for the transfer.
    ///
    /// One cache is on the mover's device. The other is anywhere: in pinned or pageable memory, or
    /// on any device of the same driver. Slots and scales must be where the mover's kernels can
    /// reach them, and only the cache on its device can be chosen by slots.
    ///
    /// If the driver fails midway, some of the destination may be written. The mover stays usable.
    pub fn copy<A>(
        &mut self,
        after: &impl AsRef<Stream>,
        src: Cache<'_, A>,
        dst: Cache<'_, Exclusive>,
    ) -> Result<Arrival> {
        let (after, layers) = (after.as_ref(), src.view.layers.len());
        if after.is_captured_elsewhere()? {
            let rule = "a mover's streams cannot be captured; use `kv::copy` in a graph";
            return Err(anywarp_runtime::Error::Capture(rule).into());
        }
        after.require_no_bypass_of_capture()?;
        let mut events = match [&src.view, &dst.view].map(|view| self.is_near(view)) {
            [true, false] => self.cross(after, &src.view, &dst.view, Way::Out)?,
            [false, true] => self.cross(after, &src.view, &dst.view, Way::In)?,
            [true, true] => {
                let mut transfer = Transfer::new(&self.kernels, src, dst)?;
                self.begin(after)?;
                transfer.launch(&self.kernels)?;
                Vec::new()
            }
            [false, false] => {
                let rule = "one of the caches must be on the mover's device";
                return Err(Error::Buffers(rule.into()));
            }
        };
        if events.is_empty() {
            events.push((layers, self.kernels.record()?));
        }
        Ok(Arrival { events })
    }

    fn is_near(&self, view: &View<'_>) -> bool {
        let device = self.kernels.device();
        let is_here = |b: &Slice<'_, u8>| b.location() == Location::Device && b.device() == device;
        view.buffers.iter().all(is_here)
    }

    /// Queues a transfer between a near cache and a far one, and returns an [`Arrival`]'s events.
    fn cross(
        &mut self,
        after: &Stream,
        src: &View<'_>,
        dst: &View<'_>,
        way: Way,
    ) -> Result<Vec<(usize, Event)>> {
        let mut trip = Trip::new(src, dst, way, &self.kernels)?;
        // All the passes are planned before any is queued, so that a refusal writes nothing.
        let mut passes = SmallVec::<[_; 1]>::new();
        for job in trip.job.passes()? {
            let chunks = Chunks::new(job, way, self.slots[0].staging.len())?;
            let legs = trip.legs(job, &chunks, &self.kernels)?;
            passes.push((chunks, legs));
        }
        // Each pass follows the one before, so the last one's events stand for all.
        let mut events = Vec::new();
        for (chunks, legs) in passes {
            self.begin(after)?;
            events = match legs {
                Some(legs) => self.trickle(&trip, legs)?,
                None => self.stage(&mut trip, &chunks)?,
            };
        }
        Ok(events)
    }

    fn trickle(&self, trip: &Trip<'_>, legs: Vec<Leg<'_>>) -> Result<Vec<(usize, Event)>> {
        let queue = |mut leg: Leg<'_>| {
            // SAFETY: the launches lie within the two checked choices, which the uses cover. The
            // holder of the destination has exclusive access.
            unsafe {
                trip.lists
                    .queue(&mut leg.launches, &self.kernels, &leg.uses)?
            };
            Ok((leg.layers_done, self.kernels.record()?))
        };
        legs.into_iter().map(queue).collect()
    }

    /// Makes the kernels' stream follow `after`, and all earlier transfers.
    fn begin(&mut self, after: &Stream) -> Result<()> {
        self.forget_failures();
        let start = after.record()?;
        for event in self.last.iter().chain([&start]) {
            self.kernels.wait(event)?;
        }
        self.last = None;
        Ok(())
    }

    /// Transfers share the streams and the staging memory, but one that fails spoils no other.
    fn forget_failures(&mut self) {
        let streams = self.copies.iter().chain([&self.kernels, &self.host]);
        streams.for_each(Stream::forget_failures);
        self.last.iter_mut().for_each(Event::forget_failures);
        for slot in &mut self.slots {
            slot.staging.forget_failures();
            slot.bounce.iter_mut().for_each(Buffer::forget_failures);
            slot.free.iter_mut().for_each(Event::forget_failures);
        }
    }

    fn stage(&mut self, trip: &mut Trip<'_>, chunks: &Chunks) -> Result<Vec<(usize, Event)>> {
        let route = trip.route();
        if route.contains(&Step::Bounce(trip.way)) {
            // All at once, so that a lack of pinned memory leaves nothing half written.
            self.slots.iter_mut().try_for_each(Slot::pin_bounce)?;
        }
        let first = self.stream(route[0]).clone();
        if route[0] != Step::Permute {
            first.wait(&self.kernels.record()?)?;
        }
        // A fetch on the way out is of bytes that no other chunk writes, which the runtime could
        // not tell from their range. So they are declared once, before and after, and not by chunk.
        let mut fetched = Uses::new();
        if route[0] == Step::Copy(Way::In) && trip.way == Way::Out {
            for buffer in &trip.far.buffers {
                fetched.reads(buffer);
            }
        }
        first.claim(&fetched)?;
        let mut events: Vec<(usize, Event)> = Vec::new();
        let carried = chunks.iter(trip.far).try_for_each(|chunk| {
            let end = self.carry(trip, &chunk, &route)?;
            self.last = Some(end.clone());
            if events.last().map_or(0, |last| last.0) < chunk.layers_done {
                events.push((chunk.layers_done, end));
            }
            Ok(())
        });
        first.claim(&fetched)?;
        carried.map(|()| events)
    }

    /// Queues one chunk's steps, each after the one before, and returns the event after the last.
    fn carry(&mut self, trip: &mut Trip<'_>, chunk: &Chunk, route: &[Step]) -> Result<Event> {
        self.slots.rotate_left(1);
        for &step in route {
            let (stream, slot) = (self.stream(step).clone(), &mut self.slots[0]);
            if let Some(before) = &slot.free {
                stream.wait(before)?;
            }
            slot.take_step(step, &stream, trip, chunk)?;
            slot.free = Some(stream.record()?);
        }
        Ok(self.slots[0].free.clone().expect("a route has steps"))
    }

    fn stream(&self, step: Step) -> &Stream {
        match step {
            Step::Permute => &self.kernels,
            Step::Copy(way) | Step::Bounce(way) => &self.copies[way as usize],
            Step::HostCopy(_) => &self.host,
        }
    }
}

impl Slot {
    fn pin_bounce(&mut self) -> Result<()> {
        if self.bounce.is_none() {
            self.bounce = Some(self.staging.device().alloc_pinned(self.staging.len())?);
        }
        Ok(())
    }

    fn take_step(
        &mut self,
        step: Step,
        stream: &Stream,
        trip: &mut Trip<'_>,
        chunk: &Chunk,
    ) -> Result<()> {
        let staging = self.staging.slice_mut(..chunk.staged_bytes);
        let bounce = self
            .bounce
            .as_mut()
            .map(|twin| twin.slice_mut(..chunk.staged_bytes));
        let bounce = || bounce.expect("`stage` has pinned it");
        let mut carriage = |memory, way| -> Result<_> {
            let rects = rects::within_registrations(
                chunk.rects(trip.far),
                trip.far,
                &mut trip.registrations,
            )?;
            Ok(Carriage::new(rects, memory, trip.far, way))
        };
        match step {
            Step::Bounce(Way::Out) => Ok(stream.copy(&staging, bounce())?),
            Step::Bounce(Way::In) => Ok(stream.copy(bounce(), staging)?),
            // SAFETY: the chunk is of the far cache, whose holder has exclusive access on the way
            // out. The route has this step only when that cache is on the host.
            Step::HostCopy(way) => unsafe { carriage(bounce(), way)?.by_host(stream) },
            // SAFETY: as above.
            Step::Copy(way) if way == trip.way => unsafe {
                carriage(staging, way)?.by_driver(stream)
            },
            // SAFETY: it only reads the far cache, and `stage` has claimed that.
            Step::Copy(way) => unsafe { carriage(staging, way)?.claimed().by_driver(stream) },
            Step::Permute => {
                let (job, mut launches) = (chunk.permute(staging.address(), trip.way), Vec::new());
                job.plan(&trip.lists, &mut launches)?;
                let mut uses = trip.near_uses(&job);
                uses.writes(staging);
                // SAFETY: the job lies within the staging buffer and the checked choice of the near
                // cache, whose holder has exclusive access on the way in. `uses` covers both.
                unsafe { trip.lists.queue(&mut launches, stream, &uses) }
            }
        }
    }
}
