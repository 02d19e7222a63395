//! Transfers between a device and the host, or another device, that leave the SMs to the model.
//!
//! A kernel with a full grid that reaches over the bus fills every SM with threads that wait for
//! memory, and so starves all other kernels. The copy engines use no SMs, but they cannot permute,
//! and they pause between copies. A [`Mover`] combines the two. It calls the cache on its own
//! device *local*, and the other one *remote*.
//!
//! # The routes
//!
//! | [`Route`] | an offload's path (an onboard's is the reverse) |
//! |---|---|
//! | `ZeroCopy` | local → a kernel of a few blocks → remote |
//! | `Staged` | local → kernel → staging buffer → copy engines → remote |
//! | `Bounced` | local → kernel → staging buffer → copy engines → bounce buffer → threads → remote |
//!
//! A staging buffer has the remote cache's order of axes with no gaps, so the copy engines get the
//! longest rows that the remote layout allows. Staging is the rule, and pageable memory is bounced.
//! Zero-copy is for pinned memory when staging would be slower: the transfer is small, its rows are
//! short and scattered, or it is an offload by slot. Where such a transfer also converts or
//! transposes, it is staged, and the kernel of a few blocks takes the copy engines' place. Every
//! threshold is in the [`BusProfile`].
//!
//! # The modules, in the order that a transfer passes through them
//!
//! 1. `remote` checks the transfer, chooses its route, and plans the zero-copy launches.
//! 2. `schedule` divides a staged transfer's layers into *groups*, and `chunks` cuts each group into
//!    *chunks*, which each fit one staging buffer. The first layers go first, so that a model can
//!    start on them.
//! 3. `pipeline` queues the steps of each chunk. Each kind of step has its own stream and there are
//!    three staging buffers, so one chunk is permuted while another crosses the bus.
//! 4. `rects` describes a chunk's remote bytes as *rectangles* of evenly spaced rows, and estimates
//!    their cost. `rect_copies` chooses a [`CopyCall`] for them, and queues it in *bursts*, between
//!    which other streams can use the copy engine (see the crate's `pacing` module).
//!
//! `job_queue` runs all that on a thread of its own.
//!
//! # An example
//!
//! An engine onboards 512 scattered blocks of Llama 3 8B from a pinned pool in `LMCACHE_FUSED`
//! (axes `BLTHPD`), with the default profile. A block has 32 layers of 64 KiB, so that is 1 GiB.
//!
//! With all the layers together, the copy engines' rows would have 2 MiB. At 3 KiB for each entry
//! of a batch, their estimated speed is 0.999. That beats zero-copy's 0.92, so the route is
//! `Staged`. Each group of layers takes 512 entries, and the profile allows 1,024, so a group has up
//! to 16 layers. A call for each row would cost 128 KiB in place of 3, so the call is `Batched`.
//!
//! Layer 0 would then arrive after half of the transfer. So it is a group by itself, of one chunk,
//! which the kernel carries. The other groups have 16 and 15 layers, in 16 chunks each. The
//! [`Arrival`] has 3 events, and reports "staged, 33 chunks, kernel copies, batched copies".

mod arrival;
mod chunks;
mod job;
mod job_queue;
mod pipeline;
mod rect_copies;
mod rects;
mod registrations;
mod remote;
mod route;
mod schedule;

use anywarp_runtime::raw::{Mode, SliceExt, StreamExt};
use anywarp_runtime::{Device, Event, Location, Slice, Stream};
use smallvec::{SmallVec, smallvec};

pub use self::arrival::Arrival;
use self::arrival::{LayerEvent, QueuedPass};
pub use self::job::{Job, JobStatus};
pub use self::job_queue::{JobContext, JobQueue};
use self::pipeline::StagingPipeline;
use self::remote::{PassPlan, RemoteTransfer, ZeroCopyChunk};
pub use self::route::{CopyCall, PassReport, Route};
use crate::cache::View;
use crate::profile::Direction;
use crate::{BusProfile, Cache, Error, Exclusive, Result, Transfer};

const DEFAULT_STAGING_BYTES: usize = 96 << 20;

/// Offloads and onboards KV blocks in the background.
///
/// It works on streams of its own, and its transfers run in the order that they are queued. To
/// use the bus in both directions at once, have a mover for each.
///
/// It chooses a [`Route`] for each transfer from its [`BusProfile`]. The choice is in
/// [`Arrival::passes`], and is logged at the debug level of the `log` crate.
#[derive(Debug)]
pub struct Mover {
    pipeline: StagingPipeline,
    profile: BusProfile,
}

impl Mover {
    /// A mover with 96 MiB of staging memory on `device`.
    pub fn new(device: &Device) -> Result<Self> {
        Self::with_staging(device, DEFAULT_STAGING_BYTES)
    }

    /// A mover with this much staging memory, which is all the device memory that it ever holds
    /// but for its lists. A third of it must hold one token of one layer. Pageable memory needs
    /// as much pinned memory too, up to 48 MiB.
    pub fn with_staging(device: &Device, bytes: usize) -> Result<Self> {
        Ok(Self {
            pipeline: StagingPipeline::new(device, bytes)?,
            profile: BusProfile::of(device),
        })
    }

    /// The same mover, choosing its routes from `profile` in place of the device's own.
    #[must_use]
    pub fn with_profile(self, profile: BusProfile) -> Self {
        Self { profile, ..self }
    }

    /// What it chooses its routes from.
    pub fn profile(&self) -> &BusProfile {
        &self.profile
    }

    /// Starts what [`copy`](crate::copy) does, once the work queued on `after` has finished, and
    /// returns without waiting for either. Nor does `after` wait for the transfer.
    ///
    /// One cache is on the mover's device. The other is anywhere: in pinned or pageable memory, or
    /// on any device of the same driver. Slots and scales must be where the mover's kernels can
    /// reach them, and only the cache on its device can be chosen by slots. Two caches on the host
    /// are copied as [`copy`](crate::copy) would, in their turn.
    ///
    /// If the driver fails midway, some of the destination may be written. The mover stays usable.
    pub fn copy<A>(
        &mut self,
        after: &impl AsRef<Stream>,
        src: Cache<'_, A>,
        dst: Cache<'_, Exclusive>,
    ) -> Result<Arrival> {
        self.copy_after(&starting_point(after.as_ref())?, src, dst)
    }

    fn copy_after<A>(
        &mut self,
        after: &Event,
        src: Cache<'_, A>,
        dst: Cache<'_, Exclusive>,
    ) -> Result<Arrival> {
        let layers = src.view.layers.len();
        let lent = lent_buffers([&src.view, &dst.view]);
        let mut arrival = match (self.is_local(&src.view), self.is_local(&dst.view)) {
            (true, false) => self.copy_remote(after, &src.view, &dst.view, Direction::Offload)?,
            (false, true) => self.copy_remote(after, &src.view, &dst.view, Direction::Onboard)?,
            (true, true) => self.copy_local(after, src, dst, Route::OnDevice)?,
            _ if is_on_host(&src.view) && is_on_host(&dst.view) => {
                self.copy_local(after, src, dst, Route::OnHost)?
            }
            (false, false) => {
                let rule = "one of the caches must be on the mover's device, or both on the host";
                return Err(Error::Buffers(rule.into()));
            }
        };
        // When a loan is dropped, its pool waits for this transfer, and must not for later ones.
        for buffer in lent {
            buffer.mark_ends(&self.pipeline.streams())?;
        }
        if arrival.events.is_empty() {
            arrival.events.push(LayerEvent {
                layers_done: layers,
                event: self.pipeline.kernels().record()?,
            });
        }
        Ok(arrival)
    }

    fn is_local(&self, view: &View<'_>) -> bool {
        let device = self.pipeline.kernels().device();
        let is_here = |b: &Slice<'_, u8>| b.location() == Location::Device && b.device() == device;
        view.buffers.iter().all(is_here)
    }

    /// Queues a transfer between two local caches, or two on the host. The result has no events yet.
    fn copy_local<A>(
        &mut self,
        after: &Event,
        src: Cache<'_, A>,
        dst: Cache<'_, Exclusive>,
        route: Route,
    ) -> Result<Arrival> {
        let mut transfer = Transfer::new(self.pipeline.kernels(), src, dst)?;
        self.pipeline.begin_after(after)?;
        transfer.launch(self.pipeline.kernels())?;
        log::debug!("Copy between local caches: {route}");
        Ok(Arrival {
            events: Vec::new(),
            passes: smallvec![PassReport::new(route, 1)],
        })
    }

    /// Queues a transfer between a local cache and a remote one. An empty one has no events.
    fn copy_remote(
        &mut self,
        after: &Event,
        src: &View<'_>,
        dst: &View<'_>,
        direction: Direction,
    ) -> Result<Arrival> {
        let kernels = self.pipeline.kernels();
        let mut transfer = RemoteTransfer::new(src, dst, direction, &self.profile, kernels)?;
        // All the passes are planned before any is queued, so that a refusal writes nothing.
        let mut plans = SmallVec::<[_; 1]>::new();
        for pass in transfer.passes()? {
            let plan = transfer.plan(pass, self.pipeline.chunk_capacity(), kernels)?;
            plans.push((transfer.remote_bytes(&pass), plan));
        }
        let mut events = Vec::new();
        let mut passes = SmallVec::new();
        for (bytes, plan) in plans {
            self.pipeline.begin_after(after)?;
            let queued = match plan {
                PassPlan::ZeroCopy(chunks) => {
                    queue_zero_copy(&transfer, chunks, self.pipeline.kernels())?
                }
                PassPlan::Pipelined(route, schedule) => {
                    self.pipeline.queue(&mut transfer, route, &schedule)?
                }
            };
            log::debug!("{direction:?} of {bytes} bytes: {}", queued.report);
            // Each pass follows the one before, so the last one's events stand for all.
            events = queued.events;
            passes.push(queued.report);
        }
        Ok(Arrival { events, passes })
    }
}

/// The buffers of those caches that come from loans.
fn lent_buffers<'a>(views: [&View<'a>; 2]) -> Vec<Slice<'a, u8>> {
    let lent = views.into_iter().filter(|view| view.lent.is_some());
    lent.flat_map(|view| &view.buffers).copied().collect()
}

fn is_on_host(view: &View<'_>) -> bool {
    let mut buffers = view.buffers.iter();
    buffers.all(|buffer| buffer.location() != Location::Device)
}

/// An event after the work queued on `after`, if a mover can follow that stream.
fn starting_point(after: &Stream) -> Result<Event> {
    if after.mode()? != Mode::Running {
        let rule = "a mover's streams cannot be captured; use `kv::copy` in a graph";
        return Err(anywarp_runtime::Error::Capture(rule).into());
    }
    after.require_no_bypass_of_capture()?;
    Ok(after.record()?)
}

fn queue_zero_copy(
    transfer: &RemoteTransfer<'_>,
    chunks: Vec<ZeroCopyChunk<'_>>,
    kernels: &Stream,
) -> Result<QueuedPass> {
    let report = PassReport::new(Route::ZeroCopy, chunks.len());
    let mut events = Vec::with_capacity(chunks.len());
    for mut chunk in chunks {
        let lists = transfer.lists();
        // SAFETY: the launches lie within the two checked choices, which the uses cover. The
        // holder of the destination has exclusive access.
        unsafe { lists.queue(&mut chunk.launches, kernels, &chunk.uses)? };
        events.push(LayerEvent {
            layers_done: chunk.layers_done,
            event: kernels.record()?,
        });
    }
    Ok(QueuedPass { events, report })
}
