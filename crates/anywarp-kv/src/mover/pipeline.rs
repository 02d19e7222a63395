//! A mover's streams and staging buffers, and the steps that take each chunk through them.
//!
//! Chunks use the staging buffers in turn. Each step waits for the last step that used its buffer,
//! and for nothing else but its own stream, so the steps of neighbouring chunks overlap.

use anywarp_runtime::{Buffer, Device, Event, PinnedBuffer, Stream, Uses};

use super::arrival::{LayerEvent, QueuedPass};
use super::chunks::Chunk;
use super::rect_copies::RectCopies;
use super::remote::RemoteTransfer;
use super::schedule::{Carrier, Schedule};
use super::{CopyCall, PassReport, Route};
use crate::Result;
use crate::pacing::Pacer;
use crate::profile::Direction::{self, Offload, Onboard};
use crate::rows::Rows;

/// Enough chunks in flight to keep every step busy.
const STAGING_BUFFERS: usize = 3;

#[derive(Debug)]
pub(super) struct StagingPipeline {
    kernels: Stream,
    offload_copies: CopyStream,
    onboard_copies: CopyStream,
    host_copies: Stream,
    /// The one that was used last is first.
    buffers: Vec<StagingBuffer>,
    /// The end of the last staged transfer, if `kernels` does not follow it yet.
    last_chunk: Option<Event>,
}

/// A stream for the copies of one direction, which pauses between bursts of them.
#[derive(Debug)]
struct CopyStream {
    stream: Stream,
    /// What a pause writes.
    word: Buffer<u32>,
    unpaused_bytes: usize,
}

#[derive(Debug)]
struct StagingBuffer {
    memory: Buffer<u8>,
    /// Pinned memory for a chunk, allocated when a transfer is first bounced.
    bounce: Option<PinnedBuffer<u8>>,
    /// The end of the last step that used either.
    last_use: Option<Event>,
}

/// One thing that is done to a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum PipelineStep {
    /// A kernel, between the local cache and the staging buffer.
    Permute,
    /// The throttled kernel, between the staging buffer and the remote cache.
    RemoteKernel(Direction),
    /// The copy engines, between the staging buffer and the remote cache.
    RemoteCopy(Direction),
    /// The copy engines, between the staging buffer and the bounce buffer.
    BounceCopy(Direction),
    /// Host threads, between the bounce buffer and the remote cache.
    HostCopy(Direction),
}

impl PipelineStep {
    /// The steps that a chunk takes.
    fn sequence(transfer: &RemoteTransfer<'_>, route: Route, carrier: Carrier) -> Vec<Self> {
        let cross = match carrier {
            Carrier::Copies => Self::RemoteCopy,
            Carrier::Kernel => Self::RemoteKernel,
        };
        let read_remote: &[Self] = match route {
            Route::Bounced => &[Self::HostCopy(Onboard), Self::BounceCopy(Onboard)],
            _ => &[cross(Onboard)],
        };
        let write_remote: &[Self] = match route {
            Route::Bounced => &[Self::BounceCopy(Offload), Self::HostCopy(Offload)],
            _ => &[cross(Offload)],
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
            offload_copies: CopyStream::new(device)?,
            onboard_copies: CopyStream::new(device)?,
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
    pub(super) fn streams(&self) -> [&Stream; 4] {
        [
            &self.kernels,
            &self.offload_copies.stream,
            &self.onboard_copies.stream,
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
        schedule: &Schedule<'_>,
    ) -> Result<QueuedPass> {
        if route == Route::Bounced {
            // All at once, so that a lack of pinned memory leaves nothing half written.
            for buffer in &mut self.buffers {
                buffer.allocate_bounce(schedule.chunk_capacity())?;
            }
        }
        let steps = PipelineStep::sequence(transfer, route, Carrier::Copies);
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
        let queued = schedule.iter().try_for_each(|(chunk, carrier)| {
            let steps = PipelineStep::sequence(transfer, route, carrier);
            self.queue_chunk(transfer, &chunk, &steps, &mut pass)
        });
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
            if let Some(last_use) = &self.buffers[0].last_use {
                stream.wait(last_use)?;
            }
            if let Some(call) = self.queue_step(step, &stream, transfer, chunk)? {
                pass.report.add_copy_call(call);
            }
            self.buffers[0].last_use = Some(stream.record()?);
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
        use PipelineStep::{BounceCopy, HostCopy, Permute, RemoteCopy, RemoteKernel};
        match step {
            Permute => &self.kernels,
            RemoteKernel(Offload) | RemoteCopy(Offload) | BounceCopy(Offload) => {
                &self.offload_copies.stream
            }
            RemoteKernel(Onboard) | RemoteCopy(Onboard) | BounceCopy(Onboard) => {
                &self.onboard_copies.stream
            }
            HostCopy(_) => &self.host_copies,
        }
    }

    /// Queues one step, through the first staging buffer. If the step uses the remote cache from the
    /// device, this returns the call that it chose.
    fn queue_step(
        &mut self,
        step: PipelineStep,
        stream: &Stream,
        transfer: &mut RemoteTransfer<'_>,
        chunk: &Chunk,
    ) -> Result<Option<CopyCall>> {
        let profile = transfer.profile();
        let buffer = &mut self.buffers[0];
        let staging = buffer.memory.slice_mut(..chunk.staged_bytes);
        let bounce = buffer.bounce.as_mut();
        let bounce = || {
            let bounce = bounce.expect("a bounced pass allocates it first");
            bounce.slice_mut(..chunk.staged_bytes)
        };
        let offloads = &mut self.offload_copies;
        let onboards = &mut self.onboard_copies;
        let pacer = |direction: Direction| {
            let (copies, _) = direction.arrange(offloads, onboards);
            copies.pacer(profile.toward(direction).burst_bytes)
        };
        match step {
            PipelineStep::Permute => {
                let job = chunk.permute(staging.address(), transfer.direction());
                let mut launches = Vec::new();
                job.plan(&mut launches)?;
                let mut uses = transfer.local_uses(&job);
                uses.writes(staging);
                // SAFETY: the job lies within the staging buffer and the checked choice of the
                // local cache, whose holder has exclusive access in an onboard. `uses` covers both.
                unsafe { transfer.lists().queue(&mut launches, stream, &uses)? };
            }
            PipelineStep::RemoteKernel(direction) => {
                let mut job = chunk.crossing(staging.address(), direction, profile);
                transfer.bind_remote(&mut job, stream)?;
                let mut launches = Vec::new();
                job.plan(&mut launches)?;
                let mut uses = Uses::new();
                transfer.declare_remote(&job, &mut uses);
                uses.writes(staging);
                // SAFETY: the job lies within the staging buffer and the checked choice of the
                // remote cache, whose holder has exclusive access in an offload. `uses` covers both.
                unsafe { transfer.lists().queue(&mut launches, stream, &uses)? };
                return Ok(Some(CopyCall::Kernel));
            }
            PipelineStep::RemoteCopy(direction) => {
                let rects = transfer.rects(chunk)?;
                let mut copies = RectCopies::new(rects, staging, transfer.remote(), direction);
                if direction != transfer.direction() {
                    copies = copies.without_remote_uses();
                }
                let pacer = pacer(direction);
                // SAFETY: the chunk is of the remote cache, whose holder has exclusive access in an
                // offload. An offload's reads of it are declared by `StagingPipeline::queue`.
                let call = unsafe { copies.queue_on_copy_engines(stream, profile, pacer)? };
                return Ok(Some(call));
            }
            PipelineStep::BounceCopy(direction) => {
                let (from, to) = direction.arrange(staging, bounce());
                let rows = [Rows::one(from.address(), to.address(), chunk.staged_bytes)];
                let mut pacer = pacer(direction);
                let mut uses = Uses::new();
                uses.reads(from).writes(to);
                // SAFETY: both sides are ours and are listed, and the pacer is the stream's.
                unsafe {
                    stream.submit(&uses, |driver, raw| pacer.queue_in_calls(driver, raw, rows))?
                };
            }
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

impl StagingBuffer {
    fn allocate_bounce(&mut self, bytes: usize) -> Result<()> {
        if self.bounce.as_ref().is_none_or(|old| old.len() < bytes) {
            self.bounce = Some(self.memory.device().alloc_pinned(bytes)?);
        }
        Ok(())
    }
}

impl CopyStream {
    fn new(device: &Device) -> Result<Self> {
        let stream = device.new_high_priority_stream()?;
        Ok(Self {
            word: stream.alloc(1)?,
            stream,
            unpaused_bytes: 0,
        })
    }

    fn pacer(&mut self, burst_bytes: usize) -> Pacer<'_> {
        Pacer::new(self.word.address(), burst_bytes, &mut self.unpaused_bytes)
    }
}

impl Drop for CopyStream {
    fn drop(&mut self) {
        // Pauses do not list the word, so this keeps it from being freed before the last of them.
        let _ = self.stream.claim(Uses::new().writes(&mut self.word));
    }
}
