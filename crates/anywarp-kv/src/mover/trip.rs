//! One transfer between a near cache and a far one: its checks, and the choice of its route.

use anywarp_runtime::{Device, Location, Slice, Stream, Uses};

use super::chunks::{Chunks, SMALL_CHUNK};
use super::registrations::Registrations;
use crate::cache::{Order, View};
use crate::engine::{Extent, First, Job, Launch, Lists, Nest, Offset, Way};
use crate::{Error, Result, Shape, Stride};

/// Up to this size, starting and ending a pipeline costs more than the copy engines gain.
const SMALL_TRIP: usize = 16 << 20;
/// A trickling kernel reaches this share of the bus's speed, out and in.
const TRICKLE_SPEEDS: [f64; 2] = [0.94, 0.92];

/// What happens to a staged chunk. `Out` is away from the near cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// A kernel, between the near cache and the staging buffer.
    Permute,
    /// The copy engines, between the staging buffer and the far cache.
    Copy(Way),
    /// The copy engines, between the staging buffer and its pinned twin.
    Bounce(Way),
    /// The host, between that twin and the far cache.
    HostCopy(Way),
}

/// Some layers that kernels carry all the way.
pub(super) struct Leg<'a> {
    pub(super) launches: Vec<Launch>,
    pub(super) uses: Uses<'a>,
    /// How many layers are complete after it.
    pub(super) layers_done: usize,
}

/// What all the parts of a transfer share.
pub(super) struct Trip<'a> {
    pub(super) near: &'a View<'a>,
    pub(super) far: &'a View<'a>,
    pub(super) way: Way,
    /// The near side is published.
    pub(super) job: Job,
    pub(super) lists: Lists,
    /// Those of the far cache.
    pub(super) registrations: Registrations,
    /// The slots and scales.
    indices: Uses<'a>,
}

impl<'a> Trip<'a> {
    /// Checks a transfer whose kernels are to run on `kernels`.
    pub(super) fn new(
        src: &'a View<'a>,
        dst: &'a View<'a>,
        way: Way,
        kernels: &Stream,
    ) -> Result<Self> {
        let (near, far) = way.arrange(src, dst);
        let mut job = Job::between(src, dst)?;
        dst.require_apart_from(src)?;
        check_far(far, &kernels.device())?;
        let (mut indices, mut lists) = (Uses::new(), Lists::default());
        let converts = src.shape.dtype != dst.shape.dtype;
        for memory in near.indices().chain(far.indices().filter(|_| converts)) {
            indices.reads(memory);
        }
        indices.require_reachable_from(kernels)?;
        near.publish(
            way.arrange(&mut job.src, &mut job.dst).0,
            kernels,
            &mut lists,
        )?;
        Ok(Self {
            near,
            far,
            way,
            job,
            lists,
            registrations: Registrations::default(),
            indices,
        })
    }

    /// One pass as kernels that reach over the bus, if that is both faster than staging its
    /// chunks and gentle on other work.
    pub(super) fn legs(
        &mut self,
        pass: Job,
        chunks: &Chunks,
        kernels: &Stream,
    ) -> Result<Option<Vec<Leg<'a>>>> {
        let (extent, way) = (pass.extent, self.way);
        let layer_bytes = extent.tokens * extent.token_elements() * self.far.shape.dtype.size();
        // On WSL, a buffer that is registered in pieces has no one address for kernels.
        let is_reachable = |buffer: &Slice<'_, u8>| {
            buffer.location() == Location::Pinned && buffer.device_address().is_ok()
        };
        let is_faster = || {
            layer_bytes * extent.layers <= SMALL_TRIP
                || self.fetches_first()
                || chunks.speed(self.far) < TRICKLE_SPEEDS[way as usize]
        };
        if !self.far.buffers.iter().all(is_reachable) || extent.is_empty() || !is_faster() {
            return Ok(None);
        }
        let mut whole = Job {
            trickles: Some(way),
            ..pass
        };
        self.far.publish(
            way.arrange(&mut whole.src, &mut whole.dst).1,
            kernels,
            &mut self.lists,
        )?;
        let (mut legs, mut layers_done) = (Vec::new(), 0);
        while layers_done < extent.layers {
            // The bus pauses between legs, so each is as long as all those before it.
            let first = layers_done;
            layers_done = extent
                .layers
                .min(first + first.max(SMALL_CHUNK.div_ceil(layer_bytes)));
            let (job, mut launches) = (whole.layers(first..layers_done), Vec::new());
            job.plan(&self.lists, &mut launches)?;
            if !launches.iter().all(Launch::trickles) {
                return Ok(None);
            }
            let mut uses = self.near_uses(&job);
            let far = way.arrange(&job.src, &job.dst).1;
            self.far
                .declare(far.first, &job.extent, way == Way::Out, &mut uses);
            legs.push(Leg {
                launches,
                uses,
                layers_done,
            });
        }
        Ok(Some(legs))
    }

    /// The steps that each staged chunk takes.
    pub(super) fn route(&self) -> Vec<Step> {
        let (fetch, send): (&[Step], &[Step]) = match has_any(self.far, Location::Pageable) {
            true => (
                &[Step::HostCopy(Way::In), Step::Bounce(Way::In)],
                &[Step::Bounce(Way::Out), Step::HostCopy(Way::Out)],
            ),
            false => (&[Step::Copy(Way::In)], &[Step::Copy(Way::Out)]),
        };
        match self.way {
            Way::In => [fetch, &[Step::Permute]].concat(),
            Way::Out if self.fetches_first() => [fetch, &[Step::Permute], send].concat(),
            Way::Out => [&[Step::Permute], send].concat(),
        }
    }

    /// Only the device knows which slots are padding, and their places must keep what they hold.
    /// So a staged offload by slot starts from a copy of its destination.
    fn fetches_first(&self) -> bool {
        self.way == Way::Out && matches!(self.near.order, Order::Slots(_))
    }

    /// What the kernels of a part of this transfer use, but for their other side.
    pub(super) fn near_uses(&self, part: &Job) -> Uses<'a> {
        let (near, mut uses) = (
            self.way.arrange(&part.src, &part.dst).0,
            self.indices.clone(),
        );
        self.near
            .declare(near.first, &part.extent, self.way == Way::In, &mut uses);
        uses
    }
}

fn has_any(view: &View<'_>, location: Location) -> bool {
    view.buffers
        .iter()
        .any(|buffer| buffer.location() == location)
}

fn check_far(far: &View<'_>, device: &Device) -> Result<()> {
    let is_foreign = |b: &Slice<'_, u8>| b.device().info().driver() != device.info().driver();
    let rule = if far.buffers.iter().any(is_foreign) {
        "a mover cannot go between a GPU's memory and a CPU device's"
    } else if has_any(far, Location::Pageable) && has_any(far, Location::Device) {
        "a cache with pageable buffers must have all of them on the host"
    } else if matches!(far.order, Order::Slots(_)) {
        "only the cache on the mover's device can have slots"
    } else {
        return Ok(());
    };
    Err(Error::Buffers(rule.into()))
}

impl<'a> View<'a> {
    /// Declares slices that hold all of `extent` from `first` on, and as few other layers as can
    /// be, so that work on the layers that have arrived need not wait for the rest.
    fn declare(&self, first: First, extent: &Extent, writes: bool, uses: &mut Uses<'a>) {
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
                Order::Blocks(ids) if strides.block.buffers > 0 => {
                    let end = (first.token + extent.tokens).div_ceil(size);
                    (&ids[first.token / size..end], 1)
                }
                _ => (&[0][..], self.block_count),
            };
            let (mut across, mut span) = (Nest::default(), shape.dtype.size());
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
