//! The strided copies between a staging buffer and the remote cache, and what they cost.

use std::cmp::Reverse;
use std::ops::Range;

use anywarp_runtime::{Location, Slice};

use super::registrations::Registrations;
use crate::cache::View;
use crate::engine::{Loop, LoopNest, Offset};
use crate::profile::Direction;
use crate::rows::Rows;
use crate::{BusProfile, CopyCall, Result, Stride};

/// A driver call of its own takes the host as long as this many entries of a batch.
const ENTRIES_PER_CALL: usize = 4;
/// However long a sparse row is, it costs its length divided by this.
const SPARSE_ROW_SHARE: usize = 32;

/// Rows of bytes. In both offsets, the source is the staging buffer and the destination the remote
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
    pub(super) fn cover(mut nest: LoopNest, size: usize, rects: &mut Vec<Self>) {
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

    /// Which of the remote cache's buffers it lies in.
    pub(super) fn buffer(&self) -> usize {
        self.start.dst.buffers
    }

    /// The part of the staging buffer from its first byte to its last.
    pub(super) fn staged_span(&self) -> Range<usize> {
        self.span(self.start.src, self.pitch.src)
    }

    /// The same for the remote cache.
    pub(super) fn remote_span<'a>(&self, remote: &View<'a>) -> Slice<'a, u8> {
        remote.buffers[self.buffer()].slice(self.span(self.start.dst, self.pitch.dst))
    }

    fn span(&self, start: Stride, pitch: Stride) -> Range<usize> {
        start.bytes..start.bytes + pitch.bytes * (self.rows - 1) + self.width
    }

    /// The copy, given the addresses of its two spans.
    pub(super) fn placed(&self, staged: u64, remote: u64, direction: Direction) -> Rows {
        let (from, to) = direction.arrange(staged, remote);
        let (from_pitch, to_pitch) = direction.arrange(self.pitch.src.bytes, self.pitch.dst.bytes);
        Rows {
            from,
            to,
            from_pitch,
            to_pitch,
            width: self.width,
            count: self.rows,
        }
    }

    /// The pauses that a 2-D copy of it causes, in the bytes that the bus could carry meanwhile.
    fn call_cost(&self, direction: Direction, profile: &BusProfile) -> usize {
        let pitch = self.pitch.dst.bytes;
        let row_cost = if pitch >= profile.page_bytes {
            profile.toward(direction).batch_entry_cost_bytes
        } else if pitch >= 2 * self.width {
            let least = self.width / SPARSE_ROW_SHARE;
            profile.sparse_row_cost_bytes.clamp(least, self.width)
        } else {
            0
        };
        let rows_cost = row_cost.saturating_mul(self.rows);
        profile.call_cost_bytes.saturating_add(rows_cost)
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
    /// crosses a boundary. `bytes_to_end` tells how far the next one is from a place in the
    /// buffer.
    fn cut(
        &self,
        mut bytes_to_end: impl FnMut(usize) -> Result<usize>,
        parts: &mut Vec<Self>,
    ) -> Result<()> {
        let mut row = 0;
        let mut byte = 0;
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
    remote: &View<'_>,
    registrations: &mut Registrations,
) -> Result<Vec<Rect>> {
    let mut parts = Vec::with_capacity(rects.len());
    for rect in rects {
        let buffer = remote.buffers[rect.buffer()];
        match buffer.location() {
            Location::Pinned => {
                rect.cut(|at| registrations.bytes_to_end(buffer, at), &mut parts)?
            }
            Location::Device | Location::Pageable => parts.push(rect),
        }
    }
    Ok(parts)
}

/// What it takes to move some rectangles by one kind of driver call.
#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    pub(super) call: CopyCall,
    /// Roughly the share of the bus's speed that it reaches.
    pub(super) speed: f64,
    /// The host's work, counted in entries of a batch.
    pub(super) entries: usize,
}

impl Estimate {
    /// The estimate for the faster of a call for each rectangle and an entry for each row.
    pub(super) fn of(rects: &[Rect], direction: Direction, profile: &BusProfile) -> Self {
        let toward = profile.toward(direction);
        let bytes = rects.iter().map(|rect| rect.width * rect.rows).sum();
        let estimate = |call, cost, entries| Self {
            call,
            speed: toward.speed(bytes, cost, entries),
            entries,
        };
        let costs = rects.iter().map(|rect| rect.call_cost(direction, profile));
        let two_dimensional = estimate(
            CopyCall::TwoDimensional,
            costs.fold(0, usize::saturating_add),
            rects.len() * ENTRIES_PER_CALL,
        );
        let rows: usize = rects.iter().map(|rect| rect.rows).sum();
        let cost = rows.saturating_mul(toward.batch_entry_cost_bytes);
        let batched = estimate(CopyCall::Batched, cost, rows);
        match rects.len() > 1 && batched.speed > two_dimensional.speed {
            true => batched,
            false => two_dimensional,
        }
    }
}
