//! A mover's streams and staging buffers, and the steps that take each chunk through them.
//!
//! Chunks use the staging buffers in turn. Each step waits for the last step that used its buffer,
//! and for nothing else but its own stream, so the steps of neighbouring chunks overlap.

use anywarp_runtime::{Buffer, Device, Event, PinnedBuffer, Stream, Uses};

use super::arrival::{LayerEvent, QueuedPass};
use super::chunks::{Chunk, Chunks};
use super::rect_copies::RectCopies;
use super::remote::RemoteTransfer;
use super::{CopyCall, PassReport, Route};
use crate::Result;
use crate::profile::Direction::{self, Offload, Onboard};

/// Enough chunks in flight to keep every step busy.
const STAGING_BUFFERS: usize = 3;

#[derive(Debug)]
pub(super) struct StagingPipeline {
    kernels: Stream,
    offload_copies: Stream,
    onboard_copies: Stream,
    host_copies: Stream,
    /// The one that was used last is first.
    buffers: Vec<StagingBuffer>,
    /// The end of the last staged transfer, if `kernels` does not follow it yet.
    last_chunk: Option<Event>,
}

#[derive(Debug)]
struct StagingBuffer {
    memory: Buffer<u8>,
    /// As much pinned memory, allocated when a transfer is first bounced.
    bounce: Option<PinnedBuffer<u8>>,
    /// The end of the last step that used either.
    last_use: Option<Event>,
}

/// One thing that is done to a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum PipelineStep {
    /// A kernel, between the local cache and the staging buffer.
    Permute,
    /// The copy engines, between the staging buffer and the remote cache.
    RemoteCopy(Direction),
    /// The copy engines, between the staging buffer and the bounce buffer.
    BounceCopy(Direction),
    /// Host threads, between the bounce buffer and the remote cache.
    HostCopy(Direction),
}

impl PipelineStep {
    /// The steps that each chunk of a transfer takes.
    fn sequence(transfer: &RemoteTransfer<'_>, route: Route) -> Vec<Self> {
        let read_remote: &[Self] = match route {
            Route::Bounced => &[Self::HostCopy(Onboard), Self::BounceCopy(Onboard)],
            _ => &[Self::RemoteCopy(Onboard)],
        };
        let write_remote: &[Self] = match route {
            Route::Bounced => &[Self::BounceCopy(Offload), Self::HostCopy(Offload)],
            _ => &[Self::RemoteCopy(Offload)],
        };
        match transfer.direction() {
            Onboard => [read_remote, &[Self::Permute]].concat(),
            Offload if transfer.must_read_destination() => {
                [read_remote, &[Self::Permute], write_remote].concat()
            }
            Offload => [&[Self::Permute], write_remote].concat(),
        }
    }
}

impl StagingPipeline {
    pub(super) fn new(device: &Device, bytes: usize) -> Result<Self> {
        // Its kernels are brief, and the bus is idle for as long as they wait for SMs.
        let kernels = device.new_high_priority_stream()?;
        let buffer = |_| {
            Ok(StagingBuffer {
                memory: kernels.alloc(bytes / STAGING_BUFFERS)?,
                bounce: None,
                last_use: None,
            })
        };
        Ok(Self {
            buffers: (0..STAGING_BUFFERS).map(buffer).collect::<Result<_>>()?,
            kernels,
            offload_copies: device.new_high_priority_stream()?,
            onboard_copies: device.new_high_priority_stream()?,
            host_copies: device.new_stream()?,
            last_chunk: None,
        })
    }

    /// The stream that all of a mover's kernels run on, whatever their route.
    pub(super) fn kernels(&self) -> &Stream {
        &self.kernels
    }

    /// The bytes in one staging buffer.
    pub(super) fn chunk_capacity(&self) -> usize {
        self.buffers[0].memory.len()
    }

    /// Makes the kernels' stream follow `after`, and all earlier transfers.
    pub(super) fn begin_after(&mut self, after: &Event) -> Result<()> {
        self.forget_failures();
        for event in self.last_chunk.iter().chain([after]) {
            self.kernels.wait(event)?;
        }
        self.last_chunk = None;
        Ok(())
    }

    /// A timed event after all the work so far, even that of a transfer that failed midway. It
    /// carries no kernel's failure.
    pub(super) fn record_end(&self) -> Result<Event> {
        let record = || {
            for stream in &self.streams()[1..] {
                self.kernels.wait(&stream.record()?)?;
            }
            self.kernels.record_timed()
        };
        let mut end = record().inspect_err(|_| {
            // With no event to wait for, the caller must find the memory free already.
            for stream in self.streams() {
                let _ = stream.synchronize();
            }
        })?;
        end.forget_failures();
        Ok(end)
    }

    /// The kernels' stream is first.
    fn streams(&self) -> [&Stream; 4] {
        [
            &self.kernels,
            &self.offload_copies,
            &self.onboard_copies,
            &self.host_copies,
        ]
    }

    /// Transfers share the streams and the staging memory, but one that fails poisons no other.
    fn forget_failures(&mut self) {
        for stream in self.streams() {
            stream.forget_failures();
        }
        self.last_chunk.iter_mut().for_each(Event::forget_failures);
        for buffer in &mut self.buffers {
            buffer.memory.forget_failures();
            buffer.bounce.iter_mut().for_each(Buffer::forget_failures);
            buffer.last_use.iter_mut().for_each(Event::forget_failures);
        }
    }

    /// Queues one pass along [`Route::Staged`] or [`Route::Bounced`].
    pub(super) fn queue(
        &mut self,
        transfer: &mut RemoteTransfer<'_>,
        route: Route,
        chunks: &Chunks<'_>,
    ) -> Result<QueuedPass> {
        if route == Route::Bounced {
            // All at once, so that a lack of pinned memory leaves nothing half written.
            for buffer in &mut self.buffers {
                buffer.allocate_bounce()?;
            }
        }
        let steps = PipelineStep::sequence(transfer, route);
        let first_stream = self.stream(steps[0]).clone();
        if steps[0] != PipelineStep::Permute {
            first_stream.wait(&self.kernels.record()?)?;
        }
        // When an offload reads its destination, each chunk reads bytes that no other chunk writes.
        // Their ranges interleave, though, so the runtime would run the chunks one at a time. The
        // reads are therefore declared for the whole pass, before it and after it.
        let mut destination_reads = Uses::new();
        if steps[0] == PipelineStep::RemoteCopy(Onboard) && transfer.direction() == Offload {
            for buffer in &transfer.remote().buffers {
                destination_reads.reads(buffer);
            }
        }
        first_stream.claim(&destination_reads)?;
        let mut pass = QueuedPass {
            events: Vec::new(),
            report: PassReport::new(route, 0),
        };
        let queued = chunks
            .iter(transfer.remote())
            .try_for_each(|chunk| self.queue_chunk(transfer, &chunk, &steps, &mut pass));
        first_stream.claim(&destination_reads)?;
        queued.map(|()| pass)
    }

    /// Queues one chunk's steps, each after the one before, and adds the chunk to `pass`.
    fn queue_chunk(
        &mut self,
        transfer: &mut RemoteTransfer<'_>,
        chunk: &Chunk,
        steps: &[PipelineStep],
        pass: &mut QueuedPass,
    ) -> Result<()> {
        log::trace!("chunk of {} bytes: {steps:?}", chunk.staged_bytes);
        self.buffers.rotate_left(1);
        for &step in steps {
            let stream = self.stream(step).clone();
            let buffer = &mut self.buffers[0];
            if let Some(last_use) = &buffer.last_use {
                stream.wait(last_use)?;
            }
            if let Some(call) = buffer.queue_step(step, &stream, transfer, chunk)? {
                pass.report.add_copy_call(call);
            }
            buffer.last_use = Some(stream.record()?);
        }
        let end = self.buffers[0].last_use.clone().expect("a chunk has steps");
        self.last_chunk = Some(end.clone());
        pass.report.chunks += 1;
        if pass.events.last().map_or(0, |last| last.layers_done) < chunk.layers_done {
            pass.events.push(LayerEvent {
                layers_done: chunk.layers_done,
                event: end,
            });
        }
        Ok(())
    }

    fn stream(&self, step: PipelineStep) -> &Stream {
        use PipelineStep::{BounceCopy, HostCopy, Permute, RemoteCopy};
        match step {
            Permute => &self.kernels,
            RemoteCopy(Offload) | BounceCopy(Offload) => &self.offload_copies,
            RemoteCopy(Onboard) | BounceCopy(Onboard) => &self.onboard_copies,
            HostCopy(_) => &self.host_copies,
        }
    }
}

impl StagingBuffer {
    fn allocate_bounce(&mut self) -> Result<()> {
        if self.bounce.is_none() {
            self.bounce = Some(self.memory.device().alloc_pinned(self.memory.len())?);
        }
        Ok(())
    }

    /// Queues one step. For a [`PipelineStep::RemoteCopy`], it returns the call that it chose.
    fn queue_step(
        &mut self,
        step: PipelineStep,
        stream: &Stream,
        transfer: &mut RemoteTransfer<'_>,
        chunk: &Chunk,
    ) -> Result<Option<CopyCall>> {
        let staging = self.memory.slice_mut(..chunk.staged_bytes);
        let bounce = self.bounce.as_mut();
        let bounce = || {
            let bounce = bounce.expect("a bounced pass allocates it first");
            bounce.slice_mut(..chunk.staged_bytes)
        };
        match step {
            PipelineStep::Permute => {
                let job = chunk.permute(staging.address(), transfer.direction());
                let mut launches = Vec::new();
                job.plan(transfer.lists(), &mut launches)?;
                let mut uses = transfer.local_uses(&job);
                uses.writes(staging);
                // SAFETY: the job lies within the staging buffer and the checked choice of the
                // local cache, whose holder has exclusive access in an onboard. `uses` covers both.
                unsafe { transfer.lists().queue(&mut launches, stream, &uses)? };
            }
            PipelineStep::RemoteCopy(direction) => {
                let rects = transfer.rects(chunk)?;
                let mut copies = RectCopies::new(rects, staging, transfer.remote(), direction);
                if direction != transfer.direction() {
                    copies = copies.without_remote_uses();
                }
                // SAFETY: the chunk is of the remote cache, whose holder has exclusive access in an
                // offload. An offload's reads of it are declared by `StagingPipeline::queue`.
                return unsafe { copies.queue_on_copy_engines(stream, transfer.profile()) }
                    .map(Some);
            }
            PipelineStep::BounceCopy(Offload) => stream.copy(&staging, bounce())?,
            PipelineStep::BounceCopy(Onboard) => stream.copy(bounce(), staging)?,
            PipelineStep::HostCopy(direction) => {
                let rects = transfer.rects(chunk)?;
                let copies = RectCopies::new(rects, bounce(), transfer.remote(), direction);
                // SAFETY: the chunk is of the remote cache, whose holder has exclusive access in an
                // offload. A transfer is bounced only when all of that cache is on the host.
                unsafe { copies.queue_on_host(stream)? };
            }
        }
        Ok(None)
    }
}
