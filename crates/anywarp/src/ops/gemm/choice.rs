//! Chooses a product's kernel, and into how many parts the product is split along `k`.

use anywarp_runtime::raw::{Mode, StreamExt};

use super::hopper::Tiling;
use super::problem::{Format, Operand, Problem};
use super::{Kernel, mma, simt, skinny};
use crate::ops::device::multiprocessors;
use crate::{DeviceAttribute, Result, Stream};

/// What a product may use.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub(super) sm: u32,
    pub(super) multiprocessors: u32,
    /// Those of the L2 cache.
    pub(super) cache_bytes: u32,
    pub(super) may_allocate: bool,
}

impl Room {
    pub(super) fn of(stream: &Stream) -> Result<Self> {
        let device = stream.device();
        let cache_bytes = device.info().attribute(DeviceAttribute::L2_CACHE_SIZE)?;
        Ok(Self {
            sm: device.info().compute_capability()?.sm(),
            multiprocessors: multiprocessors(&device)?,
            cache_bytes: cache_bytes.unsigned_abs(),
            // Another library's graph would outlive any memory that is allocated here.
            may_allocate: stream.mode()? != Mode::CapturedElsewhere,
        })
    }

    /// The blocks that run at one time in clusters of two.
    pub(super) fn paired(self) -> u32 {
        (self.multiprocessors / 2).max(1) * 2
    }

    pub(super) fn most_parts(self, problem: Problem) -> u32 {
        /// A shorter part would spend its time on its ends.
        const LEAST_TERMS: u32 = 256;
        match self.may_allocate {
            true => (problem.k / LEAST_TERMS).max(1),
            false => 1,
        }
    }
}

/// The type in which this GPU multiplies the operands fastest, and exactly.
pub(super) fn format(problem: Problem, [a, b]: [Operand<'_>; 2], room: Room) -> Format {
    match a.format {
        _ if problem.k == 0 || room.sm < 75 => Format::F32,
        Format::Bf16 if room.sm < 80 => Format::F32,
        Format::E4m3 if room.sm == 90 && a.is_k_major && b.is_k_major => Format::E4m3,
        Format::E4m3 | Format::E5m2 => Format::F16,
        format => format,
    }
}

/// Whether to copy an operand that the fast kernels cannot take as it is. The slowest kernel finishes a
/// tiny product in the time of that copy.
pub(super) fn copies(problem: Problem, room: Room) -> bool {
    let is_tiny = problem.k <= 64 && problem.tiles([64; 2]) <= room.multiprocessors;
    room.may_allocate && problem.k > 0 && !is_tiny
}

/// `format` is the fastest, which the operands have unless they were not copied.
pub(super) fn kernel(
    problem: Problem,
    operands: [Operand<'_>; 2],
    format: Format,
    room: Room,
) -> (Kernel, Problem) {
    let is_ready = operands.iter().all(|it| it.is_ready_as(format));
    if !is_ready || format == Format::F32 {
        // Large tiles are faster, where there are enough of them and they are not mostly empty.
        let is_large = is_ready
            && problem.m.min(problem.n) > 64
            && problem.tiles([128; 2]) >= room.multiprocessors / 4;
        (
            Kernel::Simt { is_large },
            split(problem, [simt::side(is_large); 2], room),
        )
    } else if skinny::takes(operands) && prefers_skinny(problem, room) {
        (Kernel::Skinny, split_skinny(problem, room))
    } else if room.sm == 90 {
        let (tiling, problem) = Tiling::choose(problem, operands, room);
        (Kernel::Hopper(tiling), problem)
    } else {
        (Kernel::Mma, split(problem, [mma::SIDE; 2], room))
    }
}

/// That kernel reads `b` once for each 8 rows. The others do better with more, unless the product is so
/// small that their start is most of its time.
fn prefers_skinny(problem: Problem, room: Room) -> bool {
    let is_small = problem.tiles(skinny::TILE) <= 3 * room.multiprocessors && problem.k <= 3072;
    problem.m <= skinny::TILE[0] || is_small
}

/// Its blocks already divide `k` among their warps, so only a long `k` gains.
fn split_skinny(problem: Problem, room: Room) -> Problem {
    match problem.k {
        ..=6144 => problem,
        _ => split(problem, skinny::TILE, room),
    }
}

/// Splits a product whose tiles would leave most of the GPU idle.
fn split(problem: Problem, tile: [u32; 2], room: Room) -> Problem {
    let (tiles, all) = (problem.tiles(tile), room.multiprocessors);
    match tiles > all * 3 / 4 {
        true => problem,
        false => problem.in_parts(room.most_parts(problem).min(2 * all / tiles)),
    }
}
