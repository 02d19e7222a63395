//! Chooses a kernel for a loop nest, and divides the nest into runs, pieces and tiles.

use super::abi::{
    INTERLEAVED_TOKENS, QUAD, QUADS_PER_UNIT, ROW, SHORT_RUN, THREADS, UNIT_BYTES, UNITS_PER_THREAD,
};
use super::kernels::{self, Kernel};
use super::loop_nest::{Loop, LoopNest, MAX_LOOP_EXTENT, Offset};
use super::{CopyJob, Side};
use crate::{Dtype, Stride};

const WARP_SIZE: usize = 32;
/// The narrowest tile that a piece of several tiles may have.
const MIN_TILE_THREADS: usize = 16;

/// How threads divide one nest.
#[derive(Debug)]
pub(super) struct Tiling {
    pub(super) kernel: &'static Kernel,
    pub(super) unit: Unit,
    /// Bytes for a copy, and elements for a conversion.
    pub(super) run: usize,
    pub(super) units_per_run: usize,
    /// Between the rows of a square, or the elements of a column.
    pub(super) pitch: Offset,
    /// The threads in a tile.
    pub(super) tile_threads: usize,
    /// Neighbouring tiles are the same tile of this many pieces, which share memory sectors.
    pub(super) interleave: usize,
    /// Set for the throttled kernel, whose blocks loop until they have done all the tiles.
    pub(super) max_blocks: Option<usize>,
    pub(super) inner: [Loop; 2],
}

/// What a thread moves at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Bytes,
    Row,
    Element,
    /// A row on one side, and separate elements on the other.
    Column,
    Square,
    /// One thread's share of a head that converts to or from int8.
    HeadShare,
}

/// The axis of the groups of tokens, which is not in the nest.
pub(super) struct Tokens {
    /// Between blocks, and between the groups in one.
    pub(super) steps: [Offset; 2],
    /// Whether neighbouring groups lie in the same sectors.
    pub(super) share_sectors: bool,
}

impl Tiling {
    /// Leaves in `nest` only the outer loops, which choose a piece.
    pub(super) fn new(job: &CopyJob, part: usize, nest: &mut LoopNest, tokens: Tokens) -> Self {
        let selector = KernelSelector { job, tokens };
        nest.simplify();
        if let Some(wide) = job.wide_side_of_int8() {
            return selector.heads(nest, wide, part);
        }
        let run = nest.take_run(selector.element());
        let transposed = || selector.squares(nest).or_else(|| selector.columns(nest));
        let transposed = (run == 1).then(transposed).flatten();
        let mut tiling = transposed.unwrap_or_else(|| selector.runs(nest, run));
        tiling.tile_threads = tiling.widest_tile();
        if selector.tokens.share_sectors && tiling.unit != Unit::Element {
            tiling.tile_threads = WARP_SIZE / INTERLEAVED_TOKENS;
            tiling.interleave = INTERLEAVED_TOKENS;
        }
        if let Some(bytes_in_flight) = job.max_bytes_in_flight
            && tiling.unit == Unit::Bytes
            && !std::ptr::eq(tiling.kernel, &kernels::COPY_RUNS)
            && tiling.run >= SHORT_RUN
        {
            tiling.throttle(bytes_in_flight);
        }
        tiling
    }

    fn of(kernel: &'static Kernel, unit: Unit, inner: [Loop; 2]) -> Self {
        Self {
            kernel,
            unit,
            run: 1,
            units_per_run: 1,
            pitch: Offset::default(),
            tile_threads: 1,
            interleave: 1,
            max_blocks: None,
            inner,
        }
    }

    fn of_runs(
        kernel: &'static Kernel,
        unit: Unit,
        nest: &mut LoopNest,
        run: usize,
        units_per_run: usize,
    ) -> Self {
        let inner = nest.take_inner_pair(units_per_run);
        Self {
            run,
            units_per_run,
            ..Self::of(kernel, unit, inner)
        }
    }

    pub(super) fn runs_per_piece(&self) -> usize {
        self.inner[0].extent * self.inner[1].extent
    }

    pub(super) fn units_per_piece(&self) -> usize {
        match self.unit == Unit::Bytes && self.run <= SHORT_RUN {
            true => (self.run * self.runs_per_piece()).div_ceil(UNIT_BYTES),
            false => self.units_per_run * self.runs_per_piece(),
        }
    }

    pub(super) fn tiles_per_piece(&self) -> usize {
        self.units_per_piece()
            .div_ceil(self.tile_threads * self.unit.per_thread())
    }

    /// The thread blocks that so many pieces take.
    pub(super) fn blocks(&self, pieces: usize) -> usize {
        let tiles = pieces.next_multiple_of(self.interleave) * self.tiles_per_piece();
        tiles.div_ceil(THREADS / self.tile_threads)
    }

    /// The most threads for a tile that leave at most a quarter of them idle over a piece. A piece
    /// too small for that is one tile, whose threads may take two units each in place of four, so
    /// that the tile still reads enough neighbouring bytes at once.
    fn widest_tile(&self) -> usize {
        let units = self.units_per_piece();
        let per_thread = self.unit.per_thread();
        let is_full = |tile_threads: &usize| {
            units.next_multiple_of(tile_threads * per_thread) * 3 <= units * 4
        };
        let mut widths = (MIN_TILE_THREADS.ilog2()..=THREADS.ilog2())
            .rev()
            .map(|log2| 1 << log2);
        let narrowest = if self.run.is_multiple_of(UNIT_BYTES) {
            4
        } else {
            8
        };
        let one_tile = units
            .div_ceil(per_thread)
            .max(units.div_ceil(2).min(narrowest));
        widths.find(is_full).unwrap_or(one_tile.next_power_of_two())
    }

    /// Switches to the throttled kernel, with just enough blocks to keep so many bytes in flight.
    fn throttle(&mut self, bytes_in_flight: usize) {
        let tile_bytes = UNIT_BYTES * self.units_per_piece() / self.tiles_per_piece();
        self.kernel = &kernels::COPY_RUNS_THROTTLED;
        let block_bytes = tile_bytes * (THREADS / self.tile_threads);
        self.max_blocks = Some(bytes_in_flight.div_ceil(block_bytes).max(1));
    }
}

impl Unit {
    fn per_thread(self) -> usize {
        match self {
            Self::Square => 1,
            Self::Bytes | Self::Row | Self::Element | Self::Column | Self::HeadShare => {
                UNITS_PER_THREAD
            }
        }
    }
}

/// Fits each kind of kernel to a job's nests.
struct KernelSelector<'a> {
    job: &'a CopyJob,
    tokens: Tokens,
}

impl KernelSelector<'_> {
    fn sizes(&self) -> [usize; 2] {
        [self.job.src.dtype.size(), self.job.dst.dtype.size()]
    }

    fn element(&self) -> Offset {
        let [from, to] = self.sizes().map(Stride::bytes);
        Offset::new(from, to)
    }

    /// The alignment that each side's rows need.
    fn row_alignments(&self) -> [usize; 2] {
        self.sizes().map(|size| (ROW * size).min(UNIT_BYTES))
    }

    /// Whether every place in the nest is known to be aligned so, in the source and the
    /// destination. Only `copy_runs` looks at addresses for itself.
    fn is_aligned(&self, nest: &LoopNest, alignments: [usize; 2]) -> bool {
        let [src, dst] = alignments;
        let [from, to] = [&self.job.src, &self.job.dst].map(|side| side.address_bits as usize);
        let addresses = Offset::new(Stride::bytes(from), Stride::bytes(to));
        let [blocks, groups] = self.tokens.steps;
        let is_whole = |o: Offset| o.src.bytes & (src - 1) == 0 && o.dst.bytes & (dst - 1) == 0;
        [blocks, groups, nest.start, addresses]
            .into_iter()
            .all(is_whole)
            && nest.loops.iter().all(|l| is_whole(l.step))
    }

    /// One of two kernels, if the job converts.
    fn converter(
        &self,
        encode: &'static Kernel,
        decode: &'static Kernel,
    ) -> Option<&'static Kernel> {
        let from = self.job.src.dtype;
        let to = self.job.dst.dtype;
        (from != to).then_some(if to.size() == 1 { encode } else { decode })
    }

    /// Runs of `run` elements that are contiguous on both sides. This suits any nest.
    fn runs(&self, nest: &mut LoopNest, run: usize) -> Tiling {
        let Some(by_rows) = self.converter(&kernels::ENCODE_RUNS, &kernels::DECODE_RUNS) else {
            let bytes = run * self.job.src.dtype.size();
            let is_aligned =
                bytes.is_multiple_of(UNIT_BYTES) && self.is_aligned(nest, [UNIT_BYTES; 2]);
            let has_slots = self.job.src.slots.exists() || self.job.dst.slots.exists();
            let kernel = match (is_aligned, has_slots) {
                (true, false) => &kernels::COPY_ALIGNED_RUNS,
                (true, true) => &kernels::COPY_ALIGNED_SLOTS,
                (false, _) => &kernels::COPY_RUNS,
            };
            return Tiling::of_runs(kernel, Unit::Bytes, nest, bytes, bytes.div_ceil(UNIT_BYTES));
        };
        if run.is_multiple_of(ROW) && self.is_aligned(nest, self.row_alignments()) {
            return Tiling::of_runs(by_rows, Unit::Row, nest, run, run / ROW);
        }
        let kernel = match self.job.dst.dtype.is_fp8() {
            true => &kernels::ENCODE_ELEMENTS,
            false => &kernels::DECODE_ELEMENTS,
        };
        Tiling::of_runs(kernel, Unit::Element, nest, run, run)
    }

    /// Whole heads that convert to or from int8, each shared among some lanes of one warp.
    fn heads(&self, nest: &mut LoopNest, wide: &Side, part: usize) -> Tiling {
        let elements = wide.head_dim;
        let quad_lanes = elements.div_ceil(QUAD * QUADS_PER_UNIT);
        let has_quads = wide.parts[part].dim == wide.dtype.size()
            && wide.element_groups(part).size == elements
            && elements.is_multiple_of(QUAD)
            && quad_lanes <= WARP_SIZE
            && self.is_aligned(nest, self.sizes().map(|size| QUAD * size));
        let kernel = match (has_quads, self.job.dst.dtype == Dtype::U8) {
            (true, true) => &kernels::QUANTIZE_QUADS,
            (true, false) => &kernels::DEQUANTIZE_QUADS,
            (false, true) => &kernels::QUANTIZE_ELEMENTS,
            (false, false) => &kernels::DEQUANTIZE_ELEMENTS,
        };
        let lanes = if has_quads { quad_lanes } else { elements };
        let lanes = lanes.min(WARP_SIZE).next_power_of_two();
        let mut tiling = Tiling::of_runs(kernel, Unit::HeadShare, nest, elements, lanes);
        tiling.tile_threads = tiling.widest_tile().max(lanes);
        tiling
    }

    /// Cuts the loop that is contiguous in the source, and the one that is contiguous in the
    /// destination, into squares.
    fn squares(&self, nest: &mut LoopNest) -> Option<Tiling> {
        let element = self.element();
        let mut outer = nest.clone();
        let across = outer.take(|l| has_rows(l) && l.step.src == element.src, |_| ())?;
        let down = outer.take(|l| has_rows(l) && l.step.dst == element.dst, |_| ())?;
        let kernel = match (
            self.converter(&kernels::ENCODE_SQUARES, &kernels::DECODE_SQUARES),
            element.src.bytes,
        ) {
            (Some(kernel), _) => kernel,
            (None, 1) => &kernels::TRANSPOSE_1,
            (None, 2) => &kernels::TRANSPOSE_2,
            (None, 4) => &kernels::TRANSPOSE_4,
            (None, _) => return None,
        };
        let pitch = Offset::new(down.step.src, across.step.dst);
        let inner = [down, across].map(by_rows);
        let mut rows = outer.clone();
        rows.push(ROW, pitch);
        let fits = inner[0].extent.saturating_mul(inner[1].extent) <= MAX_LOOP_EXTENT;
        if !fits || !self.is_aligned(&rows, self.row_alignments()) {
            return None;
        }
        *nest = outer;
        Some(Tiling {
            pitch,
            ..Tiling::of(kernel, Unit::Square, inner)
        })
    }

    /// Cuts a loop that is contiguous on one side into rows.
    fn columns(&self, nest: &mut LoopNest) -> Option<Tiling> {
        if self.job.src.dtype != self.job.dst.dtype {
            return None;
        }
        let element = self.element();
        let mut outer = nest.clone();
        let is_contiguous = |l: &Loop| l.step.dst == element.dst || l.step.src == element.src;
        let along = outer.take(|l| has_rows(l) && is_contiguous(l), |l| l.step.dst)?;
        let size = element.src.bytes;
        let [row, _] = self.row_alignments();
        let (kernel, alignments) = match (along.step.dst == element.dst, size) {
            (true, 1) => (&kernels::GATHER_1, [size, row]),
            (true, 2) => (&kernels::GATHER_2, [size, row]),
            (false, 1) => (&kernels::SCATTER_1, [row, size]),
            (false, 2) => (&kernels::SCATTER_2, [row, size]),
            _ => return None,
        };
        let is_whole = (along.step.src.bytes | along.step.dst.bytes).is_multiple_of(size);
        if !is_whole || along.extent > MAX_LOOP_EXTENT || !self.is_aligned(&outer, alignments) {
            return None;
        }
        let rows = by_rows(along);
        let inner = [
            rows,
            outer.take_inner(rows.extent, |step| step.src.bytes + step.dst.bytes),
        ];
        *nest = outer;
        Some(Tiling {
            pitch: along.step,
            ..Tiling::of(kernel, Unit::Column, inner)
        })
    }
}

/// Whether a loop can be cut into whole rows, each with one scale.
fn has_rows(l: &Loop) -> bool {
    l.extent.is_multiple_of(ROW) && l.step.scale == 0 && l.step.times(ROW).is_short()
}

fn by_rows(l: Loop) -> Loop {
    Loop {
        extent: l.extent / ROW,
        step: l.step.times(ROW),
    }
}
