//! Divides one nest of loops among threads, and finds the lines that each of them moves.

use std::sync::atomic::{AtomicBool, Ordering};

use super::convert::{Conversion, Converter};
use super::side::{HostSide, Skipped};
use crate::engine::{CopyJob, Loop, LoopNest, Offset, TokenGroups};
use crate::host_copy::{self, Stores, TASK_BYTES};
use crate::rows::Rows;
use crate::{Stride, Strides};

/// A walk of this many bytes would push its own results out of the caches, so it writes past them.
const MIN_STREAMED_BYTES: usize = 16 << 20;

/// The runs of one nest, numbered with the inner loops first, then the groups, then the others.
#[derive(Debug)]
pub(super) struct Walk {
    strides: [Strides; 2],
    groups: TokenGroups,
    outer: LoopNest,
    inner: [Loop; 2],
    /// The elements in a run, and their bytes in the source.
    run: usize,
    run_bytes: usize,
    runs: usize,
    runs_per_task: usize,
    conversion: Option<Conversion>,
    scales: u64,
}

/// `count` runs of `run` elements, each `step` after the one before.
#[derive(Clone, Copy)]
pub(super) struct Line {
    pub(super) src: u64,
    pub(super) dst: u64,
    /// The address of the first run's fp8 scale.
    pub(super) scale: u64,
    pub(super) step: Offset,
    pub(super) run: usize,
    pub(super) count: usize,
}

impl Line {
    /// The rest of the line, from its `first` run on.
    pub(super) fn skip(self, first: usize) -> Self {
        let offset = self.step.times(first);
        Self {
            count: self.count - first,
            ..self.moved(offset)
        }
    }

    fn moved(self, offset: Offset) -> Self {
        Self {
            src: self.src + offset.src.bytes as u64,
            dst: self.dst + offset.dst.bytes as u64,
            scale: self.scale + (offset.scale * size_of::<f32>()) as u64,
            ..self
        }
    }
}

impl Walk {
    pub(super) fn new(
        job: &CopyJob,
        part: usize,
        nest: &mut LoopNest,
        groups: TokenGroups,
    ) -> Self {
        let size = job.src.dtype.size();
        let element = Offset::new(Stride::bytes(size), Stride::bytes(job.dst.dtype.size()));
        nest.simplify();
        let run = match job.wide_side_of_int8() {
            Some(wide) => wide.head_dim,
            None => {
                let whole = nest.take_run(element);
                // A long run is cut into equal ones, so that several threads can share it.
                let wanted = (whole * size / TASK_BYTES).max(1);
                let cuts = 1 << wanted.ilog2().min(whole.trailing_zeros());
                nest.push(cuts, element.times(whole / cuts));
                whole / cuts
            }
        };
        let inner = nest.take_inner_pair(1);
        let extents = nest.loops.iter().chain(&inner).map(|l| l.extent);
        Self {
            strides: [job.src.parts[part], job.dst.parts[part]],
            groups,
            inner,
            run,
            run_bytes: run * size,
            runs: groups.count * extents.product::<usize>(),
            runs_per_task: TASK_BYTES.div_ceil(run * size),
            outer: nest.clone(),
            conversion: Conversion::of(job, part),
            scales: job.scales.address,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.runs * self.run_bytes
    }

    pub(super) fn tasks(&self) -> usize {
        self.runs.div_ceil(self.runs_per_task)
    }

    /// Moves one task's runs, and sets `is_slot_bad` if it meets a slot that is past the end.
    ///
    /// # Safety
    ///
    /// The sides must be those of the walk's job. Their memory must be valid, nothing else may be
    /// using this task's part of the destination, and the thread must fence its streaming stores.
    pub(super) unsafe fn run_task(
        &self,
        task: usize,
        sides: [&HostSide; 2],
        is_slot_bad: &AtomicBool,
    ) {
        let [fast, slow] = self.inner;
        let runs_per_piece = fast.extent * slow.extent;
        let mut converter = self.conversion.map(Converter::new);
        let first = task * self.runs_per_task;
        let end = self.runs.min(first + self.runs_per_task);
        for piece in first / runs_per_piece..end.div_ceil(runs_per_piece) {
            // SAFETY: the piece is one of the walk's, and the caller vouches for the slots.
            let start = match unsafe { self.first_line(piece, sides) } {
                Ok(line) => line,
                Err(reason) => {
                    is_slot_bad.fetch_or(reason == Skipped::PastTheEnd, Ordering::Relaxed);
                    continue;
                }
            };
            let done = first.saturating_sub(piece * runs_per_piece);
            let mut left = runs_per_piece.min(end - piece * runs_per_piece) - done;
            let mut whole = start.moved(slow.step.times(done / fast.extent));
            let mut line = whole.skip(done % fast.extent);
            loop {
                line.count = line.count.min(left);
                // SAFETY: the line lies within the checked choices of both caches.
                unsafe {
                    match &mut converter {
                        Some(converter) => converter.convert(line),
                        None => self.copy(line),
                    }
                }
                left -= line.count;
                if left == 0 {
                    break;
                }
                whole = whole.moved(slow.step);
                line = whole;
            }
        }
    }

    /// # Safety
    ///
    /// As for [`HostSide::address`], with a piece of this walk.
    unsafe fn first_line(&self, piece: usize, sides: [&HostSide; 2]) -> Result<Line, Skipped> {
        let token = self.groups.first + piece % self.groups.count * self.groups.size;
        let mut rest = piece / self.groups.count;
        let mut offset = self.outer.start;
        for l in &self.outer.loops {
            offset = offset.plus(l.step.times(rest % l.extent));
            rest /= l.extent;
        }
        // SAFETY: the groups hold only chosen tokens, and the caller vouches for the slots.
        let src = unsafe { sides[0].address(&self.strides[0], token, offset.src) };
        // SAFETY: likewise.
        let dst = unsafe { sides[1].address(&self.strides[1], token, offset.dst) };
        if dst == Err(Skipped::PastTheEnd) {
            return Err(Skipped::PastTheEnd);
        }
        Ok(Line {
            src: src?,
            dst: dst?,
            scale: self.scales + (offset.scale * size_of::<f32>()) as u64,
            step: self.inner[0].step,
            run: self.run,
            count: self.inner[0].extent,
        })
    }

    /// # Safety
    ///
    /// As for [`host_copy::copy_here`].
    unsafe fn copy(&self, line: Line) {
        let rows = Rows {
            from: line.src,
            to: line.dst,
            from_pitch: line.step.src.bytes,
            to_pitch: line.step.dst.bytes,
            width: self.run_bytes,
            count: line.count,
        };
        let stores = match self.bytes() >= MIN_STREAMED_BYTES && rows.suits_streaming() {
            true => Stores::Streamed,
            false => Stores::Cached,
        };
        // SAFETY: the contract is the same.
        unsafe { host_copy::copy_here(rows, stores) }
    }
}
