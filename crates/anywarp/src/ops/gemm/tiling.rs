//! Chooses a product's tiles, and into how many parts it is split along `k`.

use super::hopper::{MAX_STAGES, STAGE_SLABS};
use super::problem::{Format, Problem};
use crate::prelude::*;

/// What a product may use.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub(super) multiprocessors: u32,
    pub(super) may_split: bool,
}

/// Splits a product whose square tiles would leave most of the GPU idle.
pub(super) fn split(problem: Problem, side: u32, room: Room) -> Problem {
    /// A shorter part would spend its time on its ends.
    const LEAST_TERMS: u32 = 256;
    let (tiles, all) = (problem.tiles(side, side), u64::from(room.multiprocessors));
    if !room.may_split || tiles > all * 3 / 4 {
        return problem;
    }
    let wanted = (2 * all / tiles) as u32;
    problem.in_parts(wanted.min(problem.k / LEAST_TERMS).max(1))
}

/// How the kernel for Hopper covers the output, and divides its shared memory.
#[gpu]
#[derive(Clone, Copy, Debug)]
pub(super) struct Tiling {
    /// The columns that each consumer makes.
    pub(super) width: u32,
    pub(super) consumers: u32,
    /// A block's rows and columns, in units of 64.
    pub(super) a_slabs: u32,
    pub(super) b_slabs: u32,
    /// Whether a cluster's two tiles are one below the other, and not side by side.
    pub(super) shares_b: bool,
    /// The pairs of tiles down and across one matrix.
    pub(super) pairs: [u32; 2],
    pub(super) clusters: u32,
    pub(super) stages: u32,
}

#[gpu]
impl Tiling {
    /// The slabs in a stage that only one block of the cluster needs, and those that both do.
    pub(super) fn own_and_shared_slabs(self) -> [u32; 2] {
        match self.shares_b {
            true => [self.a_slabs, self.b_slabs],
            false => [self.b_slabs, self.a_slabs],
        }
    }
}

/// A block's rows and columns, and its consumers.
const TILES: [[u32; 3]; 8] = [
    [128, 256, 2],
    [128, 192, 2],
    [128, 128, 2],
    [128, 64, 2],
    [64, 192, 1],
    [64, 256, 2],
    [64, 128, 2],
    [64, 64, 1],
];

/// The numbers of parts that are worth trying.
const PARTS: [u32; 6] = [1, 2, 3, 4, 8, 16];

/// The tiling, and the split, that should take the least time.
pub(super) fn for_hopper(problem: Problem, format: Format, room: Room) -> (Tiling, Problem) {
    let parts = if room.may_split {
        &PARTS[..]
    } else {
        &PARTS[..1]
    };
    let mut best = None;
    for problem in parts.iter().map(|&parts| problem.in_parts(parts)) {
        let tilings = Tiling::all(problem, format, room.multiprocessors);
        // A split pays only if it puts idle multiprocessors to work.
        let tilings = tilings.filter(|it| problem.parts == 1 || it.waves(problem) == 1);
        let timed = tilings.map(|tiling| (tiling.microseconds(problem, format), tiling, problem));
        best = best
            .into_iter()
            .chain(timed)
            .min_by(|a, b| a.0.total_cmp(&b.0));
    }
    let (_, tiling, problem) = best.expect("every product has a tiling with one part");
    (tiling, problem)
}

impl Tiling {
    /// Those that the kernel has an instance for, and whose copies the producer has warps for.
    pub(super) fn all(
        problem: Problem,
        format: Format,
        multiprocessors: u32,
    ) -> impl Iterator<Item = Self> {
        let choices = TILES
            .into_iter()
            .flat_map(|tile| [(tile, true), (tile, false)]);
        let tilings = choices
            .map(move |(tile, shares_b)| Self::new(problem, tile, shares_b, multiprocessors));
        tilings.filter(move |it| {
            it.copies() <= 4 && !(it.width == 192 && problem.promotes_sums(format))
        })
    }

    fn new(
        problem: Problem,
        [rows, columns, consumers]: [u32; 3],
        shares_b: bool,
        multiprocessors: u32,
    ) -> Self {
        let (a_slabs, b_slabs) = (rows / 64, columns / 64);
        let [pair_rows, pair_columns] = if shares_b {
            [2 * rows, columns]
        } else {
            [rows, 2 * columns]
        };
        let most_clusters = u64::from(multiprocessors / 2).max(1);
        Self {
            width: columns * a_slabs / consumers,
            consumers,
            a_slabs,
            b_slabs,
            shares_b,
            pairs: [
                problem.m.div_ceil(pair_rows),
                problem.n.div_ceil(pair_columns),
            ],
            clusters: problem.tiles(pair_rows, pair_columns).min(most_clusters) as u32,
            stages: (STAGE_SLABS / (a_slabs + b_slabs)).min(MAX_STAGES as u32),
        }
    }

    /// The most copies that a block starts for one stage.
    fn copies(self) -> u32 {
        let [own, shared] = self.own_and_shared_slabs();
        own + shared.div_ceil(2)
    }

    /// The most tiles that a block takes.
    fn waves(self, problem: Problem) -> u64 {
        let counts = [self.pairs[0], self.pairs[1], problem.batches, problem.parts];
        let pairs: u64 = counts.into_iter().map(u64::from).product();
        pairs.div_ceil(self.clusters.into())
    }

    /// Estimates the time, apart from what every tiling needs. The figures are fitted to the times of
    /// every tiling on an H100, for shapes other than those of the benchmark's layers.
    fn microseconds(self, problem: Problem, format: Format) -> f32 {
        let steps = (problem.part_depth.min(problem.k) * format.bytes()).div_ceil(128) as f32;
        let area = (self.a_slabs * self.b_slabs) as f32;
        let multiplying = 0.049 + 0.071 * area;
        let copying = 0.055 + 0.06 * (self.a_slabs + self.b_slabs) as f32;
        let step = multiplying.max(copying) * if self.shares_b { 1.0 } else { 1.1 };
        let elements = (problem.m + problem.n) as f32 * problem.k as f32 * problem.batches as f32;
        let reading = 0.45e-6 * elements * format.bytes() as f32;
        let gathering = match problem.parts {
            1 => 0.0,
            _ => 2.5 + 0.49 * area,
        };
        let waves = self.waves(problem) as f32;
        (waves * steps * step).max(reading) + waves * 0.36 * area + gathering
    }
}
