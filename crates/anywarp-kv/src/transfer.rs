//! Transfers on one stream: the checks on both sides together, and the prepared launches.

use anywarp_runtime::raw::StreamExt;
use anywarp_runtime::{Slice, Stream, Uses};

use crate::cache::{TokenOrder, View};
use crate::engine::{
    CopyJob, Extent, FirstIndex, Launch, List, Lists, MAX_LOOP_EXTENT, Scales, Side,
};
use crate::native::NativeTransfer;
use crate::overlap::require_apart;
use crate::{Cache, Dtype, Error, Exclusive, Result, Shape};

/// Queues a copy of what `src` chooses into what `dst` chooses, in one pass.
///
/// Layouts and block sizes may differ. So may the element types, if one cache is fp8 and has
/// [scales](Cache::scales), or is in [`PageFormat::INT8`](crate::PageFormat::INT8).
///
/// A kernel makes the copy, so each cache is in the stream's device memory or in pinned memory. Or
/// both are on the host and some of that is pageable: then the host's threads make it, when the
/// stream reaches it. Such a copy cannot be part of a graph.
pub fn copy<A>(
    on: &impl AsRef<Stream>,
    src: Cache<'_, A>,
    dst: Cache<'_, Exclusive>,
) -> Result<()> {
    Transfer::new(on, src, dst)?.launch(on)
}

/// Queues a copy of blocks to other blocks of the same cache, as when a shared prefix diverges.
pub fn copy_within(
    on: &impl AsRef<Stream>,
    cache: Cache<'_, Exclusive>,
    from: &[u32],
    to: &[u32],
) -> Result<()> {
    let src = cache.source().blocks(from).view;
    let dst = cache.source().blocks(to).view;
    let mut written = to.to_vec();
    written.sort_unstable();
    if let Some(id) = from.iter().find(|id| written.binary_search(id).is_ok()) {
        return Err(Error::Overlap(format!(
            "block {id} is both read and written"
        )));
    }
    require_apart([], dst.buffers.iter().copied())?;
    Transfer::between(on.as_ref(), &src, &dst)?.launch(on)
}

/// A transfer that is checked and planned, and whose lists are on the device. Launching it again
/// costs little more than a kernel's launch.
#[derive(Debug)]
pub struct Transfer<'a> {
    work: Work,
    uses: Uses<'a>,
    device: anywarp_runtime::Device,
}

#[derive(Debug)]
enum Work {
    Kernels { launches: Vec<Launch>, lists: Lists },
    Native(NativeTransfer),
}

impl<'a> Transfer<'a> {
    /// Prepares what [`copy`] does, for the streams of one device.
    pub fn new<A>(
        on: &impl AsRef<Stream>,
        src: Cache<'a, A>,
        dst: Cache<'a, Exclusive>,
    ) -> Result<Self> {
        dst.view.require_apart_from(&src.view)?;
        Self::between(on.as_ref(), &src.view, &dst.view)
    }

    fn between(stream: &Stream, src: &View<'a>, dst: &View<'a>) -> Result<Self> {
        let mut job = CopyJob::between(src, dst)?;
        let mut uses = Uses::new();
        for memory in src.all_memory().chain(dst.indices()) {
            uses.reads(memory);
        }
        for &buffer in &dst.buffers {
            uses.writes(buffer);
        }
        if NativeTransfer::suits(src, dst) {
            return Ok(Self {
                work: Work::Native(NativeTransfer::new(job, src, dst)?),
                uses,
                device: stream.device(),
            });
        }
        let mut lists = Lists::default();
        src.bind(&mut job.src, stream, &mut lists)?;
        dst.bind(&mut job.dst, stream, &mut lists)?;
        // SAFETY: both choices lie within their buffers, which `uses` lists and so borrows. Only
        // the holder of an exclusive cache gets here.
        unsafe { Self::from_job(stream, &job, lists, uses) }
    }

    /// # Safety
    ///
    /// As for [`Lists::queue`], for as long as `'a`.
    pub(crate) unsafe fn from_job(
        stream: &Stream,
        job: &CopyJob,
        lists: Lists,
        uses: Uses<'a>,
    ) -> Result<Self> {
        uses.require_reachable_from(stream)?;
        let mut launches = Vec::with_capacity(1);
        job.for_each_pass(|pass| pass.plan(&mut launches))?;
        let device = stream.device();
        Ok(Self {
            work: Work::Kernels { launches, lists },
            uses,
            device,
        })
    }

    /// Queues the transfer.
    pub fn launch(&mut self, on: &impl AsRef<Stream>) -> Result<()> {
        let stream = on.as_ref();
        stream.require_device(&self.device, "the transfer")?;
        // SAFETY: `between` has checked this, or `from_job` was promised it.
        unsafe {
            match &mut self.work {
                Work::Kernels { launches, lists } => lists.queue(launches, stream, &self.uses),
                Work::Native(transfer) => transfer.queue(stream, &self.uses),
            }
        }
    }
}

impl CopyJob {
    /// Checks that `src` can be copied to `dst`. The sides have no buffers or lists yet.
    pub(crate) fn between(src: &View<'_>, dst: &View<'_>) -> Result<Self> {
        src.check_choice()?;
        dst.check_choice()?;
        dst.check_writable()?;
        let same = |what, count: fn(&View<'_>) -> usize| match (count(src), count(dst)) {
            (src, dst) if src == dst => Ok(src),
            (src, dst) => Err(Error::Mismatch { what, src, dst }),
        };
        let extent = Extent {
            tokens: same("tokens", |view| view.tokens().len())?,
            layers: same("layers", |view| view.layers.len())?,
            heads: same("heads", |view| view.heads.len())?,
            parts: same("parts", |view| view.shape.parts)?,
            head_dim: match (src.is_int8(), dst.is_int8()) {
                (true, false) if dst.page.is_none() => int8_row_bytes(src, dst)?,
                (false, true) if src.page.is_none() => int8_row_bytes(dst, src)?,
                _ => same("elements in a head", |view| view.shape.head_dim)?,
            },
        };
        let scales = match (src.shape.dtype, dst.shape.dtype) {
            (from, to) if from == to || src.is_int8() || dst.is_int8() => Scales::default(),
            (Dtype::F16 | Dtype::Bf16, to) if to.is_fp8() => scales_for(dst, src)?,
            (from, Dtype::F16 | Dtype::Bf16) if from.is_fp8() => scales_for(src, dst)?,
            (src, dst) => return Err(Error::Conversion { src, dst }),
        };
        Ok(Self {
            scales,
            ..Self::new(src.side(), dst.side(), extent)
        })
    }
}

/// Where kernels find each slice.
pub(crate) fn device_addresses<'s, 'a: 's>(
    slices: impl Iterator<Item = &'s Slice<'a, u8>>,
) -> Result<Vec<u64>> {
    let mut addresses = Vec::with_capacity(slices.size_hint().0);
    for slice in slices {
        addresses.push(slice.device_address()?);
    }
    Ok(addresses)
}

/// The bytes in a head of `int8`, if that can be converted to and from `wide`.
fn int8_row_bytes(int8: &View<'_>, wide: &View<'_>) -> Result<usize> {
    let Shape {
        dtype, head_dim, ..
    } = wide.shape;
    let needed = wide.shape.int8().head_dim;
    let mut groups = wide.parts[..wide.shape.parts]
        .iter()
        .filter_map(|part| part.dim_groups);
    let rule = if !matches!(dtype, Dtype::F16 | Dtype::Bf16) {
        format!(
            "only f16 and bf16 convert to int8 and back, and the other cache is {dtype}; copy \
             recurrent state, and caches that are already quantized, to a cache of their own type"
        )
    } else if int8.shape.head_dim != needed {
        format!(
            "a head of {head_dim} elements takes {needed} bytes as int8, but the int8 cache's \
             `head_dim` is {}; `Shape::int8` gives its shape",
            int8.shape.head_dim
        )
    } else if head_dim > MAX_LOOP_EXTENT || groups.any(|groups| groups.stride.buffers > 0) {
        "a head that converts to int8 lies in one buffer, and has at most 2^27 elements".into()
    } else {
        wide.require_aligned()?;
        return Ok(needed);
    };
    Err(Error::Layout(rule))
}

fn scales_for(fp8: &View<'_>, wide: &View<'_>) -> Result<Scales> {
    let missing = || Error::Scales("a conversion needs the fp8 cache's scales".into());
    let scales = fp8.scales.ok_or_else(missing)?;
    fp8.require_aligned()?;
    wide.require_aligned()?;
    let shape = &fp8.shape;
    let per_part = shape.layers * shape.parts;
    let per_head = shape.layers * shape.parts * shape.heads;
    let (part, head) = match scales.len() {
        1 => (0, 0),
        len if len == per_part => (1, 0),
        len if len == per_head && u32::try_from(len).is_ok() => (shape.heads, 1),
        len => {
            return Err(Error::Scales(format!(
                "there are {len}, but this cache takes 1, {per_part} or {per_head}"
            )));
        }
    };
    let layer = part * shape.parts;
    let first = layer * fp8.layers.start + head * fp8.heads.start;
    let address = scales.device_address()? + (first * size_of::<f32>()) as u64;
    Ok(Scales {
        address,
        layer,
        part,
        head,
    })
}

impl<'a> View<'a> {
    #[inline]
    fn side(&self) -> Side {
        let first = FirstIndex {
            token: self.tokens().start,
            layer: self.layers.start,
            head: self.heads.start,
        };
        Side {
            first,
            page: self.page,
            slot_count: self.block_count * self.shape.block_size,
            address_bits: self
                .buffers
                .iter()
                .fold(0, |bits, buffer| bits | buffer.address()),
            ..Side::new(&self.shape, self.parts)
        }
    }

    /// Tells `side` where kernels find the buffers, and the blocks or slots.
    pub(crate) fn bind(&self, side: &mut Side, stream: &Stream, lists: &mut Lists) -> Result<()> {
        match &self.buffers[..] {
            [only] => side.base = only.device_address()?,
            buffers => side.table = lists.add(stream, device_addresses(buffers.iter())?)?,
        }
        match self.order {
            TokenOrder::Natural => {}
            TokenOrder::Blocks(ids) => {
                side.blocks = lists.add(stream, ids.iter().map(|&id| id.into()))?
            }
            TokenOrder::Slots(slots) => {
                side.slots = List::in_memory(slots.bytes.device_address()?, slots.width)
            }
        }
        Ok(())
    }

    /// The slots and scales.
    pub(crate) fn indices(&self) -> impl Iterator<Item = Slice<'a, u8>> + use<'a> {
        let slots = match self.order {
            TokenOrder::Slots(slots) => Some(slots.bytes),
            TokenOrder::Natural | TokenOrder::Blocks(_) => None,
        };
        slots.into_iter().chain(self.scales.map(Slice::cast))
    }

    /// Checks that a transfer from `src` would read none of the buffers that it writes.
    pub(crate) fn require_apart_from(&self, src: &Self) -> Result<()> {
        require_apart(
            src.all_memory().chain(self.indices()),
            self.buffers.iter().copied(),
        )
    }

    fn all_memory(&self) -> impl Iterator<Item = Slice<'a, u8>> {
        self.buffers.iter().copied().chain(self.indices())
    }

    fn is_int8(&self) -> bool {
        self.page.is_some_and(|page| page.is_int8)
    }

    fn require_aligned(&self) -> Result<()> {
        let strides = self.parts[..self.shape.parts].iter().flat_map(|part| {
            let levels = part.levels(&self.shape, self.block_count);
            let moving = levels.into_iter().filter(|&(extent, _)| extent > 1);
            moving.map(|(_, stride)| stride).chain([part.start])
        });
        let addresses = self.buffers.iter().map(|buffer| buffer.address() as usize);
        let mut offsets = strides.map(|stride| stride.bytes).chain(addresses);
        match offsets.all(|offset| offset.is_multiple_of(self.shape.dtype.size())) {
            true => Ok(()),
            false => Err(Error::Buffers(
                "elements to convert must be aligned to their size".into(),
            )),
        }
    }
}
