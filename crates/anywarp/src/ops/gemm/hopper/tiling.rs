//! The tiles that the kernel can work in, and the time that each should take.

use super::{MAX_STAGES, SLABS};
use crate::ops::gemm::choice::Room;
use crate::ops::gemm::problem::{Format, Operand, Problem};
use crate::prelude::*;

/// The operand whose slabs both blocks of a cluster need.
#[gpu]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shared {
    /// Their tiles are side by side.
    A,
    /// Their tiles are one below the other.
    B,
    /// Each block goes its own way.
    Neither,
}

impl Shared {
    /// The rows and the columns of the tiles that share it.
    fn span(self, [rows, columns]: [u32; 2]) -> [u32; 2] {
        match self {
            Self::A => [rows, 2 * columns],
            Self::B => [2 * rows, columns],
            Self::Neither => [rows, columns],
        }
    }
}

/// How the kernel covers the output, and divides its shared memory.
#[gpu]
#[derive(Clone, Copy, Debug)]
pub(in crate::ops::gemm) struct Tiling {
    /// A block's columns, and those that each of its consumers makes.
    pub(super) columns: u32,
    pub(super) width: u32,
    pub(super) consumers: u32,
    /// A block's rows and columns, in units of 64, rounded up.
    pub(super) a_slabs: u32,
    pub(super) b_slabs: u32,
    pub(super) shared: Shared,
    /// Whether `a` and `b` are read so seldom that they are not worth their room in the L2 cache.
    pub(super) is_streamed: [bool; 2],
    /// How many blocks have work, which each take a tile in every wave.
    pub(super) blocks: u32,
    pub(super) stages: u32,
    /// The slots that each warp has for its results, which is 1 or 2.
    pub(super) slots: u32,
    pub(super) element_bytes: u32,
    /// Whether the sums move out of the tensor cores after each step.
    pub(super) promotes_sums: bool,
}

#[gpu]
impl Tiling {
    /// The blocks that share slabs.
    pub(super) fn sharers(self) -> u32 {
        if self.shared == Shared::Neither { 1 } else { 2 }
    }
}

/// A block's rows and columns, and its consumers.
const TILES: [[u32; 3]; 10] = [
    [128, 256, 2],
    [128, 224, 2],
    [128, 192, 2],
    [128, 160, 2],
    [128, 128, 2],
    [128, 64, 2],
    [64, 256, 2],
    [64, 192, 1],
    [64, 128, 2],
    [64, 64, 1],
];

impl Tiling {
    /// The tiling, and the split, that should take the least time.
    pub(in crate::ops::gemm) fn choose(
        problem: Problem,
        operands: [Operand<'_>; 2],
        room: Room,
    ) -> (Self, Problem) {
        let splits = |tiling: Self| {
            // A split pays only if it puts idle multiprocessors to work.
            let most = room.most_parts(problem).min(room.paired() / tiling.blocks);
            let parts = [most, most * 2 / 3].into_iter().filter(|&it| it > 1);
            let split = parts.map(move |parts| {
                let problem = problem.in_parts(parts);
                let blocks = tiling.blocks * problem.parts;
                (Self { blocks, ..tiling }, problem)
            });
            split.chain([(tiling, problem)])
        };
        Self::all(problem, operands, room)
            .flat_map(splits)
            .map(|(tiling, problem)| (tiling.microseconds(problem, room), (tiling, problem)))
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .expect("every product has a tiling")
            .1
    }

    /// Those for which the consumers have a loop.
    pub(in crate::ops::gemm) fn all(
        problem: Problem,
        [a, b]: [Operand<'_>; 2],
        room: Room,
    ) -> impl Iterator<Item = Self> {
        let format = a.format;
        let is_linear = format.bytes() == 2 && a.is_k_major && b.is_k_major;
        TILES
            .into_iter()
            .flat_map(move |tile| {
                [Shared::B, Shared::A, Shared::Neither]
                    .map(|shared| Self::new(problem, format, tile, shared, room))
            })
            .filter(move |it| match it.promotes_sums {
                true => it.width.is_power_of_two(),
                false => it.width.is_multiple_of(64) || is_linear,
            })
    }

    fn new(
        problem: Problem,
        format: Format,
        [rows, columns, consumers]: [u32; 3],
        shared: Shared,
        room: Room,
    ) -> Self {
        let (a_slabs, b_slabs) = (rows / 64, columns.div_ceil(64));
        let span = shared.span([rows, columns]);
        // Clusters that read the same slab must do so at about the same time. And the hint slows a copy
        // that is several times as large as the cache.
        let is_streamed = |outers: u32, readers: u32, most_readers: u32| {
            let counts = [readers, problem.batches, outers, problem.k, format.bytes()];
            let bytes = counts
                .map(u64::from)
                .into_iter()
                .fold(1, u64::saturating_mul);
            readers <= most_readers && bytes <= 4 * u64::from(room.cache_bytes)
        };
        let [down, across] = [problem.m.div_ceil(span[0]), problem.n.div_ceil(span[1])];
        // The stages must last as long as a copy takes. One more of them is worth a slower store.
        let stages =
            |slots: u32| ((SLABS as u32 - 2 * slots) / (a_slabs + b_slabs)).min(MAX_STAGES as u32);
        let slots = if stages(1) > stages(2) { 1 } else { 2 };
        let sharers = span[0] * span[1] / (rows * columns);
        Self {
            columns,
            width: columns * a_slabs / consumers,
            consumers,
            a_slabs,
            b_slabs,
            shared,
            is_streamed: [
                problem.m > problem.n && is_streamed(problem.m, across, 1),
                is_streamed(problem.n, down, if shared == Shared::B { 3 } else { 1 }),
            ],
            blocks: (sharers * problem.tiles(span)).min(room.paired()),
            stages: stages(slots),
            slots,
            element_bytes: format.bytes(),
            promotes_sums: format == Format::E4m3 && !problem.fast_fp8_sums,
        }
    }

    /// The rows and the columns of the tiles whose blocks share slabs.
    pub(super) fn span(self) -> [u32; 2] {
        self.shared.span([64 * self.a_slabs, self.columns])
    }

    /// Estimates the time, apart from what every tiling needs. The figures are fitted to the times of
    /// all tilings on an H100, for random shapes and for the benchmark's `gemm_fitted_layers`.
    fn microseconds(self, problem: Problem, room: Room) -> f32 {
        let tiles = self.sharers() * problem.tiles(self.span());
        let waves = tiles.div_ceil(self.blocks) as f32;
        let busy = tiles as f32 / waves / room.paired() as f32;
        let steps = (problem.part_depth.min(problem.k) * self.element_bytes).div_ceil(128) as f32;
        let area = (self.a_slabs * self.columns) as f32 / 64.0;
        let slabs = (self.a_slabs + self.b_slabs) as f32;
        let fetched = match self.shared {
            Shared::A => slabs - self.a_slabs as f32 / 2.0,
            Shared::B => slabs - self.b_slabs as f32 / 2.0,
            Shared::Neither => slabs,
        };
        let [m, n, k, batches] =
            [problem.m, problem.n, problem.k, problem.batches].map(|it| it as f32);

        // A lone consumer has no other to cover its waits, and two on different rows both read all of `b`.
        let stalling = match (self.consumers, self.a_slabs) {
            (1, _) => 0.09,
            (_, 2) => 0.06,
            _ => 0.0,
        };
        let multiplying = 0.06 * area + stalling;
        // A multiprocessor takes in only so much, and all of them share the L2 cache.
        let overfetching = 0.05 * f32::from(!self.width.is_multiple_of(64));
        let copying = 0.062 * slabs + (0.035 * fetched + overfetching) * busy;
        let reading = 0.37e-6 * (m + n) * k * batches * self.element_bytes as f32;
        let gathering = match problem.parts {
            1 => 0.0,
            parts => 2.9 + 1.9e-6 * m * n * batches * parts as f32,
        };
        let looping = waves * steps * overlapped(multiplying, copying);
        overlapped(looping, reading) + waves * 0.29 * area + gathering
    }
}

/// The time of two things that go on together. Where they are about as long, each delays the other.
fn overlapped(first: f32, second: f32) -> f32 {
    (first * first).hypot(second * second).sqrt()
}
