//! Strided copies between a staging buffer and the far cache, by the copy engines or by the host.

use std::cmp::Reverse;

use anywarp_runtime::{Device, Location, SliceMut, Stream, Uses};
use anywarp_sys::{self as sys, CallError, Table};

use crate::cache::View;
use crate::crew::{self, Stores};
use crate::engine::{Loop, Nest, Offset, Way};
use crate::rows::{self, CALL_COST, ENTRY_COSTS, Rows};
use crate::{Result, Stride};

const PAGE: usize = 2 << 20;

/// Rows of bytes. In both offsets, the source is the staging buffer and the destination the far
/// cache, whichever way the bytes go.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rect {
    start: Offset,
    pitch: Offset,
    width: usize,
    rows: usize,
}

impl Rect {
    /// Adds rectangles that cover `nest`, whose elements have `size` bytes.
    pub(super) fn cover(mut nest: Nest, size: usize, rects: &mut Vec<Self>) {
        let both = |bytes| Offset::new(Stride::bytes(bytes), Stride::bytes(bytes));
        nest.simplify();
        let width = nest.take_run(both(size)) * size;
        let is_pitch = |stride: Stride| (width..=i32::MAX as usize).contains(&stride.bytes);
        let suits = |l: &Loop| l.step.is_local() && is_pitch(l.step.src) && is_pitch(l.step.dst);
        let rows = nest.take(suits, |l| Reverse(l.extent));
        let (rows, pitch) = rows.map_or((1, both(width)), |l| (l.extent, l.step));
        nest.for_each(|start| {
            rects.push(Self {
                start,
                pitch,
                width,
                rows,
            })
        });
    }
}

/// Roughly the share of the bus's speed at which the driver can move these.
pub(super) fn speed(rects: &[Rect], way: Way) -> f64 {
    let bytes: usize = rects.iter().map(|rect| rect.width * rect.rows).sum();
    let (singly, batched) = costs(rects, way);
    bytes as f64 / (bytes + singly.min(batched)) as f64
}

/// What is lost with a call for each rectangle, and with an entry of a batch for each row.
fn costs(rects: &[Rect], way: Way) -> (usize, usize) {
    let entries = |rect: &Rect| rect.rows * ENTRY_COSTS[way as usize];
    // Rows that each lie in another page cost as much as entries, even within one call.
    let far_apart = rects
        .iter()
        .filter(|rect| rect.pitch.dst.bytes >= PAGE)
        .map(entries);
    (
        rects.len() * CALL_COST + far_apart.sum::<usize>(),
        rects.iter().map(entries).sum(),
    )
}

/// Rectangles with their addresses and direction.
pub(super) struct Carriage<'a> {
    rects: Vec<Rect>,
    rows: Vec<Rows>,
    way: Way,
    far: &'a View<'a>,
    far_uses: Uses<'a>,
    staging: SliceMut<'a, u8>,
}

impl<'a> Carriage<'a> {
    /// Slices both sides of each rectangle, which checks it, and lists the far sides as used.
    pub(super) fn new(
        rects: Vec<Rect>,
        staging: SliceMut<'a, u8>,
        far: &'a View<'a>,
        way: Way,
    ) -> Self {
        let mut far_uses = Uses::new();
        let place = |rect: &Rect| {
            let Rect {
                start,
                pitch,
                width,
                rows: count,
            } = *rect;
            let span = |start: Stride, pitch: Stride| {
                start.bytes..start.bytes + pitch.bytes * (count - 1) + width
            };
            let staged = staging.slice(span(start.src, pitch.src));
            let memory = far.buffers[start.dst.buffers].slice(span(start.dst, pitch.dst));
            match way {
                Way::Out => far_uses.writes(memory),
                Way::In => far_uses.reads(memory),
            };
            let (from, to) = way.arrange(staged.address(), memory.address());
            let (from_pitch, to_pitch) = way.arrange(pitch.src.bytes, pitch.dst.bytes);
            Rows {
                from,
                to,
                from_pitch,
                to_pitch,
                width,
                count,
            }
        };
        let rows = rects.iter().map(place).collect();
        Self {
            rects,
            rows,
            way,
            far,
            far_uses,
            staging,
        }
    }

    /// Leaves it to the caller to order this use of the far cache.
    pub(super) fn claimed(self) -> Self {
        Self {
            far_uses: Uses::new(),
            ..self
        }
    }

    /// Queues the rectangles on the copy engines, in a batch if that takes less of their time.
    ///
    /// # Safety
    ///
    /// On the way out, the caller must have exclusive access to the far cache.
    pub(super) unsafe fn by_driver(self, stream: &Stream) -> Result<()> {
        let (singly, batched) = costs(&self.rects, self.way);
        let detours = self.detours(stream)?;
        let Self {
            rows,
            far_uses: mut uses,
            staging,
            ..
        } = self;
        uses.writes(staging);
        let enqueue = |driver: &Table, stream| {
            let in_batches = rows.len() > 1 && batched < singly && rows::can_batch(driver);
            let mut rows = rows.into_iter();
            // SAFETY: every rectangle lies within memory that is listed or claimed.
            unsafe {
                match detours {
                    Some(contexts) => by_peer_calls(driver, stream, rows.zip(contexts)),
                    None if in_batches => rows::queue_batches(driver, stream, rows),
                    None => rows.try_for_each(|rows| rows.queue(driver, stream)),
                }
            }
        };
        // SAFETY: as above, and the caller vouches for what is written.
        Ok(unsafe { stream.submit(&uses, enqueue) }?)
    }

    /// Queues the rectangles for the host to copy.
    ///
    /// # Safety
    ///
    /// As for [`Carriage::by_driver`], and both sides must be in the host's memory.
    pub(super) unsafe fn by_host(self, stream: &Stream) -> Result<()> {
        let Self {
            rows,
            far_uses: mut uses,
            staging,
            ..
        } = self;
        uses.writes(staging);
        // SAFETY: the rows lie within memory that `uses` lists, and copying makes no CUDA call.
        Ok(unsafe { stream.submit_host(&uses, move || crew::copy(rows, Stores::Streamed)) }?)
    }

    /// The contexts of each rectangle's two ends, if any is on a device that is no peer.
    fn detours(&self, stream: &Stream) -> Result<Option<Vec<Contexts>>> {
        let (device, mut is_direct) = (stream.device(), true);
        let buffers = self
            .rects
            .iter()
            .map(|rect| self.far.buffers[rect.start.dst.buffers]);
        for buffer in buffers
            .clone()
            .filter(|buffer| buffer.location() == Location::Device)
        {
            is_direct &= device.open_peer(&buffer.device())?;
        }
        let context = |device: &Device| sys::Context::from_raw(device.raw_context());
        let ends = buffers.map(|far| self.way.arrange(context(&device), context(&far.device())));
        Ok((!is_direct).then(|| ends.collect()))
    }
}

/// Those of a source and of its destination.
type Contexts = (sys::Context, sys::Context);

/// # Safety
///
/// As for [`Rows::queue`], and each side must be of its context.
unsafe fn by_peer_calls(
    driver: &Table,
    stream: sys::Stream,
    copies: impl Iterator<Item = (Rows, Contexts)>,
) -> Result<(), CallError> {
    for (rows, (source, target)) in copies {
        for Rows {
            from, to, width, ..
        } in rows.each()
        {
            // SAFETY: the caller vouches for the memory and its contexts.
            unsafe { driver.memcpy_peer_async(to, target, from, source, width, stream)? };
        }
    }
    Ok(())
}
