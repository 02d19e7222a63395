//! Warpgroups, which are four adjacent warps: their roles, their registers and their matrix products.

use std::marker::PhantomData;

use crate::kernel::{Primitive, device_only};

/// This thread's warpgroup in its block, `warp_idx() / 4`. Every thread of the warp must call it,
/// and the addresses that are computed from it are then computed once for the warp.
#[track_caller]
pub fn warpgroup_idx() -> u32 {
    device_only("warpgroup_idx")
}

/// True in one thread of the warp, which is the same each time. All must call it. Needs sm_90.
#[track_caller]
pub fn elect_one() -> bool {
    device_only("elect_one")
}

/// Waits until `threads` threads, in whole warps, have reached the block's barrier `id`, which is
/// from 1 to 15. It makes their writes visible. Any GPU has it.
#[track_caller]
pub fn named_barrier_sync(id: u32, threads: u32) {
    device_only("named_barrier_sync")
}

/// Counts toward [`named_barrier_sync`], without waiting.
#[track_caller]
pub fn named_barrier_arrive(id: u32, threads: u32) {
    device_only("named_barrier_arrive")
}

/// Gives up this warpgroup's registers beyond `REGISTERS` a thread. All its threads must call it.
/// Needs sm_90a.
#[track_caller]
pub fn setmaxnreg_dec<const REGISTERS: u32>() {
    device_only("setmaxnreg_dec")
}

/// Waits until other warpgroups have given up enough registers, and takes `REGISTERS` a thread. A kernel
/// does not compile unless `warpgroup_idx()` and constants show that there will be enough.
#[track_caller]
pub fn setmaxnreg_inc<const REGISTERS: u32>() {
    device_only("setmaxnreg_inc")
}

/// Closes a group of this warpgroup's products.
#[track_caller]
pub fn wgmma_commit() {
    device_only("wgmma_commit")
}

/// Waits until at most `PENDING` groups of products are unfinished. The tiles of the others may then
/// be written again. To read the sums, call [`WgmmaAccumulator::wait`].
#[track_caller]
pub fn wgmma_wait<const PENDING: usize>() {
    device_only("wgmma_wait")
}

/// A matrix within a tile, as [`SharedTile::k_major`](super::SharedTile::k_major) and
/// [`SharedTile::mn_major`](super::SharedTile::mn_major) give it.
#[derive(Clone, Copy, Debug)]
pub struct WgmmaOperand<'tile, T>(PhantomData<&'tile T>);

/// The sums of a warpgroup's matrix products, while the tensor cores own their registers. The only way
/// to read them is [`Self::wait`]. It needs sm_90a, and all 128 threads make the same calls.
///
/// The matrix has 64 rows and `2 * N` columns, of which a thread holds `N` elements. `N` is a multiple
/// of 4 up to 128. With `w` as `warp_idx() % 4` and `l` as `lane_idx()`:
///
/// | elements | row | columns |
/// |---|---|---|
/// | `4 * j` and `4 * j + 1` | `16 * w + l / 4` | `8 * j + 2 * (l % 4)` and the next |
/// | `4 * j + 2` and `4 * j + 3` | `16 * w + l / 4 + 8` | the same |
///
/// `T` is `f32` for operands of `f16`, `bf16`, `f32` and 8-bit floats, and `i32` for those of `i8` and
/// `u8`. Operands of `f32` are cut to tf32, which has 10 bits of fraction.
///
/// Operands of `f16` and 8-bit floats can also be summed in `f16`, with half the registers. `T` is then
/// `f16x2`, and holds each two elements of that table, so the matrix has `4 * N` columns.
#[must_use = "call `wait` to get the sums"]
#[derive(Debug)]
pub struct WgmmaAccumulator<T, const N: usize>(PhantomData<[T; N]>);

impl<T: Primitive, const N: usize> WgmmaAccumulator<T, N> {
    /// Sums that start from these values.
    #[track_caller]
    pub fn new(values: [T; N]) -> Self {
        device_only("WgmmaAccumulator::new")
    }

    /// Sums that start from zero.
    #[track_caller]
    pub fn zeros() -> Self {
        device_only("WgmmaAccumulator::zeros")
    }

    /// Starts to add the product of `a`, which has 64 rows of 32 bytes, and `b`, which has `2 * N`
    /// columns. Their tiles must not be written until a wait has covered the product.
    #[track_caller]
    pub fn mma<A, B>(&mut self, a: WgmmaOperand<'_, A>, b: WgmmaOperand<'_, B>) {
        device_only("WgmmaAccumulator::mma")
    }

    /// Like [`Self::mma`], with `a` in registers and of the type of `b`. Each warp holds 16 rows, and
    /// each word holds the elements in four adjacent bytes of a row:
    ///
    /// | word | row | first byte |
    /// |---|---|---|
    /// | 0 | `16 * w + l / 4` | `4 * (l % 4)` |
    /// | 1 | `16 * w + l / 4 + 8` | `4 * (l % 4)` |
    /// | 2 | `16 * w + l / 4` | `16 + 4 * (l % 4)` |
    /// | 3 | `16 * w + l / 4 + 8` | `16 + 4 * (l % 4)` |
    #[track_caller]
    pub fn mma_registers<B>(&mut self, a: [u32; 4], b: WgmmaOperand<'_, B>) {
        device_only("WgmmaAccumulator::mma_registers")
    }

    /// Waits for this accumulator's products, and gives the sums. It commits them first if need be.
    /// Groups that were committed after them stay in flight.
    #[track_caller]
    pub fn wait(self) -> [T; N] {
        device_only("WgmmaAccumulator::wait")
    }
}
