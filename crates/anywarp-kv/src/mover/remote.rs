//! One transfer between a local cache and a remote one: its checks, and the choice of its route.

use anywarp_runtime::{Device, Location, Slice, Stream, Uses};

use super::Route;
use super::chunks::{Chunk, Chunks};
use super::rects::{self, Rect};
use super::registrations::Registrations;
use super::schedule::{CopyEnginePlan, Schedule};
use crate::cache::{TokenOrder, View};
use crate::engine::{CopyJob, Extent, FirstIndex, Launch, Lists, LoopNest, Offset, Side};
use crate::passes::Passes;
use crate::profile::Direction;
use crate::{BusProfile, Error, Result, Shape, Stride};

/// Larger chunks would take longer to pin, and leave the host's threads idle for longer at first.
const MAX_BOUNCED_CHUNK_BYTES: usize = 16 << 20;
/// A zero-copy chunk has at most this many times the layers of the first.
const MAX_ZERO_COPY_GROWTH: usize = 4;

/// A checked transfer, with what all its passes and chunks share.
pub(super) struct RemoteTransfer<'a> {
    local: &'a View<'a>,
    remote: &'a View<'a>,
    direction: Direction,
    profile: &'a BusProfile,
    /// Only its local side is bound to buffers.
    job: CopyJob,
    lists: Lists,
    /// The remote side, once a kernel has needed it bound to its buffers.
    bound_remote: Option<Side>,
    /// Those of the remote cache.
    registrations: Registrations,
    /// The slots and scales.
    indices: Uses<'a>,
}

/// One pass, with its route chosen and nothing queued yet.
#[expect(clippy::large_enum_variant, reason = "a transfer has at most two")]
pub(super) enum PassPlan<'a> {
    ZeroCopy(Vec<ZeroCopyChunk<'a>>),
    /// The route is [`Route::Staged`] or [`Route::Bounced`].
    Pipelined(Route, Schedule<'a>),
}

/// The launches that move some whole layers along [`Route::ZeroCopy`].
pub(super) struct ZeroCopyChunk<'a> {
    pub(super) launches: Vec<Launch>,
    pub(super) uses: Uses<'a>,
    /// How many layers are complete after it.
    pub(super) layers_done: usize,
}

impl<'a> RemoteTransfer<'a> {
    /// Checks a transfer whose kernels are to run on `kernels`.
    pub(super) fn new(
        src: &'a View<'a>,
        dst: &'a View<'a>,
        direction: Direction,
        profile: &'a BusProfile,
        kernels: &Stream,
    ) -> Result<Self> {
        let (local, remote) = direction.arrange(src, dst);
        let mut job = CopyJob::between(src, dst)?;
        // Chunks count a head as the remote cache does, which matters when one side is int8.
        job.extent.head_dim = remote.shape.head_dim;
        dst.require_apart_from(src)?;
        check_remote(remote, &kernels.device())?;
        let mut indices = Uses::new();
        let converts = src.shape.dtype != dst.shape.dtype;
        for memory in local.indices().chain(remote.indices().filter(|_| converts)) {
            indices.reads(memory);
        }
        indices.require_reachable_from(kernels)?;
        let mut lists = Lists::default();
        let (local_side, _) = direction.arrange(&mut job.src, &mut job.dst);
        local.bind(local_side, kernels, &mut lists)?;
        Ok(Self {
            local,
            remote,
            direction,
            profile,
            job,
            lists,
            bound_remote: None,
            registrations: Registrations::default(),
            indices,
        })
    }

    pub(super) fn remote(&self) -> &'a View<'a> {
        self.remote
    }

    pub(super) fn direction(&self) -> Direction {
        self.direction
    }

    pub(super) fn profile(&self) -> &'a BusProfile {
        self.profile
    }

    pub(super) fn lists(&self) -> &Lists {
        &self.lists
    }

    pub(super) fn passes(&self) -> Result<Passes> {
        self.job.passes()
    }

    /// The bytes of the remote cache that a pass moves.
    pub(super) fn remote_bytes(&self, pass: &CopyJob) -> usize {
        self.layer_bytes(&pass.extent) * pass.extent.layers
    }

    fn layer_bytes(&self, extent: &Extent) -> usize {
        extent.tokens * extent.token_elements() * self.remote.shape.dtype.size()
    }

    /// Chooses the route of one pass, given staging buffers of `chunk_capacity` bytes.
    pub(super) fn plan(
        &mut self,
        pass: CopyJob,
        chunk_capacity: usize,
        kernels: &Stream,
    ) -> Result<PassPlan<'a>> {
        let chunks = Chunks::new(pass, self.direction, chunk_capacity, self.profile)?;
        let preferred = self.profile.preferred_route;
        let can_bounce = || !has_any(self.remote, Location::Device);
        if has_any(self.remote, Location::Pageable)
            || (preferred == Some(Route::Bounced) && can_bounce())
        {
            let chunks = chunks.at_most(MAX_BOUNCED_CHUNK_BYTES);
            let schedule = Schedule::new(chunks, self.remote, false);
            return Ok(PassPlan::Pipelined(Route::Bounced, schedule));
        }
        let wants_zero_copy = || match preferred {
            Some(Route::ZeroCopy) => true,
            Some(Route::Staged) => false,
            _ => self.is_zero_copy_faster(&pass, &chunks),
        };
        let kernels_reach = self.can_kernels_reach_remote();
        if kernels_reach
            && !pass.extent.is_empty()
            && wants_zero_copy()
            && let Some(chunks) = self.plan_zero_copy(pass, kernels)?
        {
            return Ok(PassPlan::ZeroCopy(chunks));
        }
        let may_use_kernel = kernels_reach && !self.must_read_destination();
        let schedule = Schedule::new(chunks, self.remote, may_use_kernel);
        Ok(PassPlan::Pipelined(Route::Staged, schedule))
    }

    fn can_kernels_reach_remote(&self) -> bool {
        // On WSL, a buffer that is registered in pieces has no one address for kernels.
        let is_reachable = |buffer: &Slice<'_, u8>| {
            buffer.location() == Location::Pinned && buffer.device_address().is_ok()
        };
        self.remote.buffers.iter().all(is_reachable)
    }

    fn is_zero_copy_faster(&self, pass: &CopyJob, chunks: &Chunks<'_>) -> bool {
        self.remote_bytes(pass) <= self.profile.small_transfer_bytes
            || self.must_read_destination()
            || CopyEnginePlan::new(chunks, self.remote).falls_short
    }

    /// Plans a pass as throttled kernels. It gives `None` if the data does not suit that kernel,
    /// since any other would fill the SMs while it waits for the bus.
    fn plan_zero_copy(
        &mut self,
        mut pass: CopyJob,
        kernels: &Stream,
    ) -> Result<Option<Vec<ZeroCopyChunk<'a>>>> {
        let direction = self.direction;
        pass.max_bytes_in_flight = Some(self.profile.toward(direction).bytes_in_flight);
        self.bind_remote(&mut pass, kernels)?;

        let layers = pass.extent.layers;
        let layer_bytes = self.layer_bytes(&pass.extent);
        let min_layers = self
            .profile
            .min_chunk_bytes
            .div_ceil(layer_bytes)
            .clamp(1, layers);
        let mut chunks = Vec::new();
        let mut layers_done = 0;
        while layers_done < layers {
            // The bus pauses between chunks, so the first ones are the only small ones.
            let first = layers_done;
            layers_done =
                layers.min(first + first.clamp(min_layers, MAX_ZERO_COPY_GROWTH * min_layers));
            let job = pass.layers(first..layers_done);
            let mut launches = Vec::new();
            job.plan(&mut launches)?;
            if !launches.iter().all(Launch::is_throttled) {
                log::debug!("Zero-copy needs aligned runs and no conversion, so staging instead");
                return Ok(None);
            }
            let mut uses = self.local_uses(&job);
            self.declare_remote(&job, &mut uses);
            chunks.push(ZeroCopyChunk {
                launches,
                uses,
                layers_done,
            });
        }
        Ok(Some(chunks))
    }

    /// Tells a job where kernels find the remote cache. Its lists are uploaded only once.
    pub(super) fn bind_remote(&mut self, job: &mut CopyJob, stream: &Stream) -> Result<()> {
        let (_, side) = self.direction.arrange(&mut job.src, &mut job.dst);
        match self.bound_remote {
            Some(bound) => {
                side.base = bound.base;
                side.table = bound.table;
                side.blocks = bound.blocks;
            }
            None => {
                self.remote.bind(side, stream, &mut self.lists)?;
                self.bound_remote = Some(*side);
            }
        }
        Ok(())
    }

    /// Adds what the kernels for part of this transfer use of the remote cache.
    pub(super) fn declare_remote(&self, part: &CopyJob, uses: &mut Uses<'a>) {
        let (_, side) = self.direction.arrange(&part.src, &part.dst);
        let writes = self.direction == Direction::Offload;
        self.remote.declare(side.first, &part.extent, writes, uses);
    }

    /// Whether staging must first fill each staging buffer from the destination. That is so in an
    /// offload by slot: a padding slot's place in the destination must keep its contents, and only
    /// the device knows which slots are padding.
    pub(super) fn must_read_destination(&self) -> bool {
        self.direction == Direction::Offload && matches!(self.local.order, TokenOrder::Slots(_))
    }

    /// What the kernels for part of this transfer use: the local cache, the slots and the scales.
    pub(super) fn local_uses(&self, part: &CopyJob) -> Uses<'a> {
        let (local_side, _) = self.direction.arrange(&part.src, &part.dst);
        let writes = self.direction == Direction::Onboard;
        let mut uses = self.indices.clone();
        self.local
            .declare(local_side.first, &part.extent, writes, &mut uses);
        uses
    }

    /// The rectangles between a chunk's staging buffer and the remote cache.
    pub(super) fn rects(&mut self, chunk: &Chunk) -> Result<Vec<Rect>> {
        let rects = chunk.rects(self.remote);
        rects::within_registrations(rects, self.remote, &mut self.registrations)
    }
}

fn has_any(view: &View<'_>, location: Location) -> bool {
    view.buffers
        .iter()
        .any(|buffer| buffer.location() == location)
}

fn check_remote(remote: &View<'_>, device: &Device) -> Result<()> {
    let is_foreign = |b: &Slice<'_, u8>| b.device().info().driver() != device.info().driver();
    let rule = if remote.buffers.iter().any(is_foreign) {
        "a mover cannot go between a GPU's memory and a CPU device's"
    } else if has_any(remote, Location::Pageable) && has_any(remote, Location::Device) {
        "a cache with pageable buffers must have all of them on the host"
    } else if matches!(remote.order, TokenOrder::Slots(_)) {
        "only the cache on the mover's device can have slots"
    } else {
        return Ok(());
    };
    Err(Error::Buffers(rule.into()))
}

impl<'a> View<'a> {
    /// Declares slices that hold all of `extent` from `first` on, and as few other layers as can
    /// be, so that work on the layers that have arrived need not wait for the rest.
    fn declare(&self, first: FirstIndex, extent: &Extent, writes: bool, uses: &mut Uses<'a>) {
        if self.block_count == 0 {
            return;
        }
        let size = self.shape.block_size;
        let shape = Shape {
            layers: extent.layers,
            ..self.shape
        };
        for strides in &self.parts[..shape.parts] {
            uses.and_apart();
            let (ids, blocks) = match self.order {
                TokenOrder::Blocks(ids) if strides.block.buffers > 0 => {
                    let end = (first.token + extent.tokens).div_ceil(size);
                    (&ids[first.token / size..end], 1)
                }
                _ => (&[0][..], self.block_count),
            };
            let mut across = LoopNest::default();
            let mut span = shape.dtype.size();
            for (extent, stride) in strides.levels(&shape, blocks) {
                match stride.buffers {
                    0 => span += stride.bytes * (extent - 1),
                    _ => across.push(extent, Offset::new(stride, Stride::default())),
                }
            }
            for &id in ids {
                across.start.src =
                    strides.start + strides.layer * first.layer + strides.block * id as usize;
                across.for_each(|at| {
                    let memory = self.buffers[at.src.buffers]
                        .slice(at.src.bytes..)
                        .slice(..span);
                    match writes {
                        true => uses.writes(memory),
                        false => uses.reads(memory),
                    };
                });
            }
        }
    }
}
