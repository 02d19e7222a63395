//! The strided copies between a staging buffer and the far cache, and what they cost.

use std::cmp::Reverse;
use std::ops::Range;

use anywarp_runtime::{Location, Slice};

use super::registrations::Registrations;
use crate::cache::View;
use crate::engine::{Loop, Nest, Offset, Way};
use crate::rows::{CALL_COST, ENTRY_COSTS, Rows};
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

    /// Which of the far cache's buffers it lies in.
    pub(super) fn buffer(&self) -> usize {
        self.start.dst.buffers
    }

    /// The part of the staging buffer from its first byte to its last.
    pub(super) fn staged_span(&self) -> Range<usize> {
        self.span(self.start.src, self.pitch.src)
    }

    /// The same for the far cache.
    pub(super) fn far_span<'a>(&self, far: &View<'a>) -> Slice<'a, u8> {
        far.buffers[self.buffer()].slice(self.span(self.start.dst, self.pitch.dst))
    }

    fn span(&self, start: Stride, pitch: Stride) -> Range<usize> {
        start.bytes..start.bytes + pitch.bytes * (self.rows - 1) + self.width
    }

    /// The copy, given the addresses of its two spans.
    pub(super) fn placed(&self, staged: u64, far: u64, way: Way) -> Rows {
        let (from, to) = way.arrange(staged, far);
        let (from_pitch, to_pitch) = way.arrange(self.pitch.src.bytes, self.pitch.dst.bytes);
        Rows {
            from,
            to,
            from_pitch,
            to_pitch,
            width: self.width,
            count: self.rows,
        }
    }

    /// Some of its rows, and some bytes of each.
    fn part(&self, rows: Range<usize>, bytes: Range<usize>) -> Self {
        let across = Offset::new(Stride::bytes(bytes.start), Stride::bytes(bytes.start));
        Self {
            start: self.start.plus(self.pitch.times(rows.start)).plus(across),
            pitch: self.pitch,
            width: bytes.len(),
            rows: rows.len(),
        }
    }

    /// Adds parts that each lie in one registration: whole rows, and the pieces of any row that
    /// crosses a boundary. `bytes_to_end` tells how far the next one is from a place in the buffer.
    fn cut(
        &self,
        mut bytes_to_end: impl FnMut(usize) -> Result<usize>,
        parts: &mut Vec<Self>,
    ) -> Result<()> {
        let (mut row, mut byte) = (0, 0);
        while row < self.rows {
            let room = bytes_to_end(self.start.dst.bytes + row * self.pitch.dst.bytes + byte)?;
            if byte == 0 && room >= self.width {
                let fitting = (room - self.width) / self.pitch.dst.bytes + 1;
                let end = row + fitting.min(self.rows - row);
                parts.push(self.part(row..end, 0..self.width));
                row = end;
            } else {
                let end = byte + room.min(self.width - byte);
                parts.push(self.part(row..row + 1, byte..end));
                row += end / self.width;
                byte = end % self.width;
            }
        }
        Ok(())
    }
}

/// The same bytes as rectangles of which none lies in two registrations of pinned memory.
pub(super) fn within_registrations(
    rects: Vec<Rect>,
    far: &View<'_>,
    registrations: &mut Registrations,
) -> Result<Vec<Rect>> {
    let mut parts = Vec::with_capacity(rects.len());
    for rect in rects {
        let buffer = far.buffers[rect.buffer()];
        match buffer.location() {
            Location::Pinned => {
                rect.cut(|at| registrations.bytes_to_end(buffer, at), &mut parts)?
            }
            Location::Device | Location::Pageable => parts.push(rect),
        }
    }
    Ok(parts)
}

/// Roughly the share of the bus's speed at which the driver can move these.
pub(super) fn speed(rects: &[Rect], way: Way) -> f64 {
    let bytes: usize = rects.iter().map(|rect| rect.width * rect.rows).sum();
    let (singly, batched) = costs(rects, way);
    bytes as f64 / (bytes + singly.min(batched)) as f64
}

/// What is lost with a call for each rectangle, and with an entry of a batch for each row.
pub(super) fn costs(rects: &[Rect], way: Way) -> (usize, usize) {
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
